"""The conditional random slope paper's analysis, on a simulated cohort.

It prints the tables, and writes velocities.csv and velocity.html to the current folder.
"""

import jaxgrowth as jg
from jaxgrowth.report.velocity import write_velocity_report

cohort = jg.datasets.length_for_age()
first_year = {"start": 0, "end": 365.25}

tables = jg.velocity_tables(cohort, **first_year)
print(tables)
tables.at("all").children.to_csv("velocities.csv")
write_velocity_report(tables, "velocity.html")

sensitivity = {
    "primary analysis": {},
    "unstructured covariance": {"covariance": "unstructured"},
    "baseline main effect": {"baseline_effect": True},
    "baseline in the first month": {"baseline_by": 30},
    "AR(1) errors": {"residual": "ar1"},
}
print("\nOdds of stunting for one SD of slower growth, from all visits")
for name, options in sensitivity.items():
    varied = jg.velocity_tables(cohort, **first_year, densities=["all"], **options)
    odds = varied.association.loc["all", "odds_ratio"]
    print(f"{name:<28} random slope {odds['random_slope']:.2f}, CRS {odds['crs']:.2f}")
