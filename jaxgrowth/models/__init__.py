"""What is assumed: each model gives its transition and says which parameters are linear."""
