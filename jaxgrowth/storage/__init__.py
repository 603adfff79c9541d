"""Saved results: versioned JSON that holds no child's data, and from which no code is run.

Nothing here imports a result's class or computes a likelihood, so results can save themselves.
`inference.loading` builds them again.
"""
