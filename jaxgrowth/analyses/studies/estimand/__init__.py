"""One estimand for every method: the difference between arms at an age."""
