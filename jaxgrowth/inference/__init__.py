"""Fitting, sampling and comparing models."""
