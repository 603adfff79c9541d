"""Power curves: their points, what is read off them, and where to look next."""
