"""Simulated example cohorts."""
