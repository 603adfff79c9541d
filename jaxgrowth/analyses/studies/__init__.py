"""Many simulated cohorts, each analysed: methods compared, power, and the bootstrap."""
