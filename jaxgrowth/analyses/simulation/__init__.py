"""Simulated cohorts: a design, the outcomes drawn on it, and a fit checked against them."""
