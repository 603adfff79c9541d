"""Cross-validated forecast scores on the CONTENT cohort, which is not part of this repository.

python -m benchmarks.validate_forecasts [--file content.csv] [--children 40] [--folds 2]
"""

import argparse
import os
from pathlib import Path

import numpy as np

import jaxgrowth as jg
from jaxgrowth.inference.search.rivals import best_rival

SHARED = Path(os.environ.get("JAXGROWTH_SHARED", Path(__file__).parents[2] / "shared"))
SDE = {"degree": 3, "random": ["a1", "a2", "a3", "log_sigma"]}
MODELS = {
    "SDE with measurement error": jg.PolynomialSDE(**SDE, measurement_error=True),
    "SDE without": jg.PolynomialSDE(**SDE, measurement_error=False),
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
    rival = best_rival("lmm", jg.fit(jg.PolynomialSDE(3), cohort)).model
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
