"""Stochastic differential equations whose drift is linear in the state."""
