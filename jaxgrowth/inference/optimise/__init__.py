"""Maximising likelihoods, many at a time."""
