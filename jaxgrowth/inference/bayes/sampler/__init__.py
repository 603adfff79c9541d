"""The algorithms that draw from a posterior."""
