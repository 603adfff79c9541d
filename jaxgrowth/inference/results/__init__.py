"""What fitting returns, and what it has in common with a posterior."""
