"""Prior distributions, and coordinates that respect their limits."""
