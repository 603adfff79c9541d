"""Coverage of the cubic SDE's 95% intervals, and its rejection of an effect that is absent.

usage: python -m benchmarks.validate_coverage [--replicates 1000] [--children 460]
"""

import argparse
from dataclasses import replace

import jaxgrowth as jg
from jaxgrowth.datasets import TWO_SITE_DESIGN, TWO_SITE_MODEL, TWO_SITE_PARAMS

NULL_TERM = "a4:site[T.TZ]"
COVERAGE, REJECTION = (0.92, 0.975), (0.03, 0.075)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--children", type=int, default=460)
    parser.add_argument("--checkpoint")
    options = parser.parse_args()

    design = replace(TWO_SITE_DESIGN, n_children=options.children)
    scenarios = {
        "published": (TWO_SITE_MODEL, design, TWO_SITE_PARAMS),
        "null": (TWO_SITE_MODEL, design, TWO_SITE_PARAMS | {NULL_TERM: 0.0}),
    }
    result = jg.study(scenarios, replicates=options.replicates, checkpoint=options.checkpoint)
    table = result.table.droplevel("method")
    print("| Term | Truth | Bias (MC error) | Empirical SE | Model SE | Coverage |")
    print("|---|--:|--:|--:|--:|--:|")
    for row in table.loc["published"].itertuples():
        print(
            f"| `{row.Index}` | {row.truth:.4g} | {row.bias:.2g} ({row.bias_mcse:.2g}) "
            f"| {row.empirical_se:.3g} | {row.model_se:.3g} | {row.coverage:.1%} |"
        )
    print("", *result.summary().remarks, sep="\n")
    fixed = [term for term in TWO_SITE_PARAMS if not term.startswith("sd(")]
    coverage = table.loc["published"].loc[fixed, "coverage"]
    rejection = table.loc[("null", NULL_TERM), "rejection"]
    print(f"The fixed effects' intervals cover {coverage.min():.1%} to {coverage.max():.1%}.")
    print(f"The null effect, {NULL_TERM}, is rejected {rejection:.1%} of the time.")
    if not (coverage.between(*COVERAGE).all() and REJECTION[0] <= rejection <= REJECTION[1]):
        raise SystemExit(f"Expected coverage within {COVERAGE} and rejection within {REJECTION}.")


if __name__ == "__main__":
    main()
