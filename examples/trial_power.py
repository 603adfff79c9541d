"""How large a trial shows that a supplement raises length-for-age by 18 months?

A simulated pilot, followed from birth and with no arms, describes the children. The trial enrols
them at 6 months, in 30 villages. For a real plan, use at least 1,000 replicates.
"""

import argparse

import jaxgrowth as jg

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--replicates", type=int, default=200)
parser.add_argument("--find", choices=["clusters", "n_children", "effect"], default="n_children")
parser.add_argument("--children", type=int, nargs="+", help="by default they are searched")
parser.add_argument("--method", default="ancova", help="or, for one, growth")
parser.add_argument("--checkpoint", help="a file from which a stopped run resumes")
parser.add_argument("--plot", help="a file for the power curves")
options = parser.parse_args()

pilot = jg.fit(jg.GrowthSDE(), jg.datasets.length_for_age())
design = jg.Design(
    n_children=600,
    ages=range(6, 19, 3),
    age_unit="months",
    groups={"arm": ["control", "supplement"]},
    jitter=0.2,
    missed=0.05,
    dropout=0.1,
    dropout_ratio=1.3,  # shorter children leave sooner
    clusters=30,
    icc=0.05,
    cluster_cv=0.4,
    cluster_trend=0.1,
)

result = jg.power(
    pilot,
    design,
    effect=jg.Effect(0.3, at=18, start=6),
    find=options.find,
    n_children=options.children,
    method=options.method,
    replicates=options.replicates,
    checkpoint=options.checkpoint,
)
print(result)
if options.plot:
    jg.plot.power_curves(result).figure.savefig(options.plot, dpi=150)
