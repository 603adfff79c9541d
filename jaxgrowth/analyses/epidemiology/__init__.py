"""The results of a study: differences between groups, recovery, prevalence and episodes."""
