"""Which analysis of a growth trial is unbiased, covers its truth, and has the most power?

Simulated children are seen every two months from 6 to 18 months, and half are treated from the
first visit. Every method estimates the difference in z at 18 months, under each of several truths.
The velocity metrics only test it, so a trial with no effect shows whether their tests are valid.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import jaxgrowth as jg
from jaxgrowth.datasets import TWO_SITE_MODEL, TWO_SITE_PARAMS

DESIGN = jg.Design(200, range(6, 19, 2), "months", jitter=0.2, missed=0.05, entry=0)
EFFECT = jg.Effect(0.2, at=18, start=6, shape="early")

# Like length-for-age: a child keeps close to a track.
GROWTH = jg.GrowthSDE(mean="log(t + 0.08)")
LENGTH = {"mean": -1.0, "mean:log(t + 0.08)": -0.3, "sd(level)": 0.4, "sd(start)": 0.9}
LENGTH |= {"rate": 0.25, "age_offset": 0.1, "deviation_sd": 0.9}
LENGTH |= {"measurement_sd": 0.2, "measurement_power": 0.0}
OUTLIERS = {"outlier_share": 0.03, "outlier_sd": 2.0}
# Weight-for-length, which is far less steady, as published for the first site.
PAPER = replace(TWO_SITE_MODEL, covariates={}, first_visit="model")
WEIGHT = {label: value for label, value in TWO_SITE_PARAMS.items() if "site" not in label}
LINES = {"Intercept": -0.7, "t": -0.4, "sd(Intercept)": 1.0, "sd(t)": 0.4}
LINES |= {"cor(Intercept,t)": -0.3, "residual_sd": 0.3}

TRUTHS = {
    "GrowthSDE": (GROWTH, DESIGN, LENGTH),
    "paper's SDE": (PAPER, replace(DESIGN, n_children=400), WEIGHT),
    "LMM": (jg.LMM("t", "1 + t"), DESIGN, LINES),
    "outliers": (GROWTH, DESIGN, LENGTH | OUTLIERS),
    "dropout": (GROWTH, replace(DESIGN, dropout=0.15, dropout_ratio=2), LENGTH),
    "clusters": (
        GROWTH,
        replace(DESIGN, n_children=400, clusters=20, icc=0.05, cluster_cv=0.5, cluster_trend=0.1),
        LENGTH,
    ),
}
VELOCITIES = ["delta", "conditional_delta", "fixed_slope", "random_slope", "crs"]
METHODS = ["last_visit", "change", "ancova", "growth", "sde", "ou", "lmm", *VELOCITIES]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--replicates", type=int, default=20)
parser.add_argument("--truths", nargs="+", choices=TRUTHS, default=list(TRUTHS))
parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
parser.add_argument("--checkpoints", type=Path, help="a folder from which a stopped run resumes")
parser.add_argument("--plot", help="a file for the figure")
options = parser.parse_args()
if options.checkpoints:
    options.checkpoints.mkdir(parents=True, exist_ok=True)


def run(name: str, effect: jg.Effect, methods: list[str]) -> Any:
    scenarios = {truth: jg.Scenario(*TRUTHS[truth], effect=effect) for truth in options.truths}
    checkpoint = options.checkpoints and options.checkpoints / f"{name}.ckpt"
    return jg.study(scenarios, methods, replicates=options.replicates, checkpoint=checkpoint)


result = run("benefit", EFFECT, options.methods)
print(result)
table = result.table.droplevel("term").rename(columns={"rejection": "power"})
measures = {name: table[name] for name in ["bias", "rmse", "model_se", "coverage", "power"]}
if velocities := [name for name in options.methods if name in VELOCITIES]:
    null = run("null", replace(EFFECT, size=0), velocities)
    measures["false positives"] = null.table.droplevel("term")["rejection"]
for name, values in measures.items():
    wide = values.unstack("scenario").reindex(options.methods, columns=options.truths)
    print(f"\n{name}\n{wide.dropna(how='all').to_string(float_format='{:.3f}'.format)}")
if options.plot:
    jg.plot.performance(result).savefig(options.plot, dpi=150)
