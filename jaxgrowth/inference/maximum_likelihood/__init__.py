"""From a model and a cohort to a Fit."""
