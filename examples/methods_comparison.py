"""Three comparisons of methods, on simulated children whose truth is known.

"models": an SDE against an LMM. "integration": the exact likelihood against Laplace's
approximation. "velocity": the five velocity metrics. For firm answers, use 1,000 replicates.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import jaxgrowth as jg
from jaxgrowth.datasets import TWO_SITE_DESIGN, TWO_SITE_MODEL, TWO_SITE_PARAMS

ARMS = {"arm": ["control", "treated"]}


def models(children: int) -> tuple[dict, dict]:
    """Children move toward their arm's level, while the LMM takes the arms to differ throughout."""
    sde = jg.OU(covariates={"beta": "arm"}, first_visit="condition", measurement_error=False)
    params = {"alpha": 6.0, "beta": -0.5, "log_sigma": 0.7, "sd(beta)": 0.7}
    design = jg.Design(children, range(13), "months", groups=ARMS, jitter=0.2, start=(-0.5, 1.0))
    scenarios = {
        f"effect {effect}": jg.Scenario(
            sde, design, params | {"beta:arm[T.treated]": effect}, truth={"effect": effect}
        )
        for effect in (0.0, 0.3)
    }
    methods = {
        "SDE": jg.Method(sde, terms={"effect": "beta:arm[T.treated]"}),
        "LMM": jg.Method(jg.LMM("arm", residual="car1"), terms={"effect": "arm[T.treated]"}),
    }
    return scenarios, methods


def integration(children: int) -> tuple[dict, dict]:
    """The approximation matters most for the SDs of the nonlinear effects."""
    design = replace(TWO_SITE_DESIGN, n_children=children)
    terms = ["a1", "sd(a1)", "sd(log_sigma)"]
    methods = {
        "exact": jg.Method(TWO_SITE_MODEL, terms=terms),
        "Laplace": jg.Method(TWO_SITE_MODEL, terms=terms, integration="laplace"),
    }
    return {"two sites": jg.Scenario(TWO_SITE_MODEL, design, TWO_SITE_PARAMS)}, methods


def velocity(children: int) -> tuple[dict, list]:
    """How often each metric finds that one arm grows faster, when it does and when it does not."""
    model = jg.LMM("t + t:arm", "1 + t", residual="car1")
    params = {"Intercept": -0.8, "t": -0.9, "sd(Intercept)": 0.9, "sd(t)": 0.6}
    params |= {"cor(Intercept,t)": -0.4, "residual_sd": 0.6, "rho": 0.02}
    design = jg.Design(children, range(13), "months", groups=ARMS, jitter=0.2, missed=0.1)
    scenarios = {
        f"effect {effect}": jg.Scenario(model, design, params | {"t:arm[T.treated]": effect})
        for effect in (0.0, 0.3)
    }
    return scenarios, ["delta", "conditional_delta", "fixed_slope", "random_slope", "crs"]


COMPARISONS = {"models": models, "integration": integration, "velocity": velocity}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--replicates", type=int, default=30)
parser.add_argument("--children", type=int, default=200)
parser.add_argument("--only", nargs="+", choices=COMPARISONS, default=list(COMPARISONS))
parser.add_argument("--plots", type=Path, help="a folder for a figure of each comparison")
options = parser.parse_args()

for name in options.only:
    result = jg.study(*COMPARISONS[name](options.children), replicates=options.replicates)
    print(f"\n== {name} ==\n{result}")
    if options.plots:
        options.plots.mkdir(parents=True, exist_ok=True)
        jg.plot.performance(result).savefig(options.plots / f"{name}.png", dpi=150)
