"""A linear Gaussian state-space model of one child, given the child's nonlinear parameters."""
