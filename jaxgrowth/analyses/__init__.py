"""What is done with models and fits: prediction, velocity and simulation studies."""
