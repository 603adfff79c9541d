"""The likelihood of children and of cohorts, with the random effects integrated out."""
