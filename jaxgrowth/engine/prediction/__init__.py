"""Distributions of values that have not been measured."""
