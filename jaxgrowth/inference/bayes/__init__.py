"""Bayesian inference on the population's parameters, with the random effects integrated out."""
