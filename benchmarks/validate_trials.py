"""Power for an effect against its closed forms, and null rejections in few, unequal villages."""

import argparse
from dataclasses import replace

import numpy as np
from scipy import stats

import jaxgrowth as jg

MODEL, PARAMS = jg.LMM("1"), {"Intercept": -1, "sd(Intercept)": 0.8, "residual_sd": 0.6}
EFFECT = jg.Effect(0.4, at=18, start=6)
CHILDREN = jg.Design(100, [6, 18], "months")
VILLAGES = replace(CHILDREN, n_children=200, clusters=20, icc=0.1)
# The design, the method, and the number and variance of the units that a t test would compare.
CASES = {
    "100 children": (CHILDREN, "last_visit", 100, 1.0),
    "100 children, by change": (CHILDREN, "change", 100, 0.72),
    "100 children, by ANCOVA": (CHILDREN, "ancova", 99, 1 - 0.64**2),
    "20 villages of 10": (VILLAGES, "last_visit", 20, (1 + 9 * 0.1) / 10 / 0.9),
    "with trends, by change": (replace(VILLAGES, cluster_trend=0.3), "change", 20, 0.072 + 0.09),
}
METHODS = ["last_visit", "change", "ancova", "conditional_delta", "crs"]


def closed_form(units: int, variance: float) -> float:
    shift, critical = EFFECT.size / np.sqrt(4 * variance / units), stats.t.ppf(0.975, units - 2)
    return stats.nct.sf(critical, units - 2, shift) + stats.nct.sf(critical, units - 2, -shift)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    given, failures = parser.parse_args(), []
    count = given.replicates
    for name, (design, method, *units) in CASES.items():
        options = {"method": method, "n_children": design.n_children, **vars(given)}
        found = jg.power(MODEL, design, PARAMS, effect=EFFECT, **options).table["power"][0]
        expected = closed_form(*units)
        error = np.sqrt(expected * (1 - expected) / count)
        print(f"{name}: {found:.1%} ({error:.1%}), closed form {expected:.1%}")
        failures += [name] * bool(abs(found - expected) > 3 * error)

    uneven = replace(VILLAGES, ages=[6, 12, 18], cluster_cv=0.6, cluster_trend=0.3)
    designs = {
        f"{k} villages": replace(uneven, n_children=20 * k, clusters=k) for k in (12, 20, 60)
    }
    null = replace(EFFECT, size=0)
    scenarios = {k: jg.Scenario(MODEL, x, PARAMS, effect=null) for k, x in designs.items()}
    rates = jg.study(scenarios, METHODS, **vars(given)).table["rejection"].droplevel("term")
    print(rates.unstack().to_string())
    failures += list(rates.index[~rates.between(0.03, 0.065)])
    raise SystemExit(f"Outside their limits: {failures}" if failures else 0)


if __name__ == "__main__":
    main()
