"""Intervals and tests for a fit's parameters."""
