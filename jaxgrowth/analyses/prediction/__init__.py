"""What a fit predicts: a child's future, the mean by age, streams and correlations."""
