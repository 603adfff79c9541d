"""How many children does a trial need, to show that a supplement raises weight-for-length?

The children are simulated. Each reverts to a level of their own, which the supplement raises.
For a real plan, use at least 1,000 replicates.
"""

import argparse

import jaxgrowth as jg

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--replicates", type=int, default=40)
parser.add_argument("--children", type=int, nargs="+", default=[100, 250, 600])
parser.add_argument("--visits", type=int, nargs="+", default=[4, 13])
parser.add_argument("--effects", type=float, nargs="+", default=[0.3], help="in z-scores")
parser.add_argument("--checkpoint", help="a file from which a stopped run resumes")
parser.add_argument("--plot", help="a file for the power curves")
options = parser.parse_args()

EFFECT = "beta:arm[T.supplement]"
# The arms are randomised, so they do not differ at the start.
model = jg.OU(covariates={"beta": "arm", "start": "1"})
params = {
    "alpha": 6.0,  # a half-life of six weeks
    "beta": -0.8,
    "log_sigma": 0.6,
    "sd(beta)": 0.8,
    "start": -0.5,
    "sd(start)": 1.0,
    "cor(start,beta)": 0.6,
    "measurement_sd": 0.3,
}
design = jg.Design(
    n_children=200,
    ages=range(6, 19),
    age_unit="months",
    groups={"arm": ["control", "supplement"]},
    jitter=0.2,
    missed=0.05,
    dropout=0.1,
    dropout_ratio=1.3,  # thinner children leave sooner
)

result = jg.power(
    model,
    design,
    params,
    term=EFFECT,
    n_children=options.children,
    visits=options.visits,
    effects=options.effects,
    replicates=options.replicates,
    checkpoint=options.checkpoint,
)
print(result)
if options.plot:
    jg.plot.power_curves(result).figure.savefig(options.plot, dpi=150)
