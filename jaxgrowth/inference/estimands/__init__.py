"""What an estimate implies in the outcome's units: means, differences, recovery and prevalence."""
