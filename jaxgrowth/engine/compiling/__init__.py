"""Compiling each kernel once, for this run and for later ones."""
