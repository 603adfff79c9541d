"""Cross-validated forecast scores on the CONTENT cohort, which is not part of this repository.

python -m benchmarks.validate_forecasts [--file content.csv] [--children 40] [--folds 2]
"""

import argparse
from pathlib import Path

import numpy as np

import jaxgrowth as jg
from benchmarks.common import SHARED
from jaxgrowth.inference.search.rivals import best_rival

# A line between each pair of breaks, with a random height at each (van Buuren, 2023).
STICKS = "bs(t, knots=c(0.08, 0.25, 0.5, 1, 1.5), degree=1, lower_bound=0, upper_bound=2)"
MODELS = {
    "GrowthSDE": jg.GrowthSDE(),
    "The paper's SDE": jg.PolynomialSDE(
        3, random=["a1", "a2", "a3", "log_sigma"], measurement_error=False
    ),
    "Broken stick": jg.LMM(STICKS, STICKS),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file", type=Path, default=SHARED / "data" / "content.csv")
    parser.add_argument("--outcome", default="zwfl")
    parser.add_argument("--children", type=int, default=197)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--origins", type=int, default=12)
    options = parser.parse_args()
    cohort = jg.read_cohort(
        options.file, id="id", age="agedays", age_unit="days", outcome=options.outcome
    )
    cohort = cohort.select_children(np.arange(cohort.n_children) < options.children)
    rival = best_rival("lmm", jg.fit(jg.GrowthSDE(), cohort)).model
    print("The LMM:", rival.equation())
    scores = jg.cross_validate(
        MODELS | {"LMM": rival},
        cohort,
        horizons=[14, 30, 91, 183, 365],
        folds=options.folds,
        origins=options.origins,
    )
    print(cohort)
    print(scores.to_string(index=False, float_format="{:.4f}".format))


if __name__ == "__main__":
    main()
