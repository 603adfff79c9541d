"""A random level that the children of a cluster share, as one more integral around theirs."""
