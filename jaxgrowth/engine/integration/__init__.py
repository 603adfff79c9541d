"""Integrals over the random effects that enter a model nonlinearly."""
