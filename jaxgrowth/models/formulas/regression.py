"""A formula over visits, with its columns that only describe a child kept apart.

Those are applied outside the kernel, so fifty sites cost no more than two.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.errors import ModelError
from jaxgrowth.models.formulas.encoding import Encoding, encode_by_child


def encode_regression(
    formula: str, frame: pd.DataFrame, cohort: Cohort, names: Sequence[str], known: Encoding | None
) -> tuple[Encoding, dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Its columns by child and by visit. The encoding learns which of `names` describe a child."""
    constant = [name for name in names if not len(cohort.per_child(name)[1])]
    own = known.child_level if known else constant
    if changing := set(own) - set(constant):
        raise ModelError(
            f"The column {changing.pop()!r} changes within a child here, but the model was "
            "fitted with it as a trait of the child."
        )
    encoding, by_child, by_visit = encode_by_child(formula, frame, known, set(own), cohort.first)
    return replace(encoding, child_level=tuple(own)), by_child, by_visit


def trait_terms(encoding: Encoding) -> list[str]:
    """The columns that only move a child's intercept."""
    pairs = zip(encoding.columns, map(set, encoding.reads))
    return [column for column, reads in pairs if reads and reads <= set(encoding.child_level)]
