"""What a search found."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.errors import JaxgrowthError, listing, require_choice
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.inference.results.summary import Shown, Summary
from jaxgrowth.models.base import Model

_SHOWN = ["family", "degree", "random", "covariance", "errors", "covariates", "n_params"]


@dataclass(frozen=True, eq=False, repr=False)
class Search(Shown):
    """What `search` found. Print it for every model tried.

    Attributes
    ----------
    table : DataFrame
        Every model tried, best first and failures last. The index is the order of trying.
    models : dict
        By the table's index. `fit(models[k], cohort)` repeats a row.
    fits : dict
        The best Fit of each family in which one converged.
    criterion : str
        What decided: "bic" or "aic".
    cohort : Cohort
        The visits that every model was given.
    audit : DataFrame
        The rows that were left out of all of them.

    Examples
    --------
    >>> cohort = jg.datasets.two_site(200)
    >>> small = {"max_degree": 1, "residuals": "independent", "measurement_error": False}
    >>> found = jg.search(cohort, families="lmm", **small)
    >>> found.table[["degree", "random", "delta_bic"]].head(2).round(1)
           degree random  delta_bic
    model
    4           1    1 t        0.0
    3           1    1 t        4.5
    """

    table: pd.DataFrame
    models: Mapping[int, Model]
    fits: Mapping[str, Fit]
    criterion: str
    cohort: Cohort
    audit: pd.DataFrame

    @property
    def best(self) -> Fit:
        """The best fit of all."""
        return self.best_of(self.table["family"].iloc[0])

    def best_of(self, family: str) -> Fit:
        """The best fit of one family.

        Parameters
        ----------
        family : {"growth", "sde", "lmm"}
            One of those searched.

        Returns
        -------
        Fit
            Its best by the search's criterion.
        """
        require_choice("family", family, self.table["family"].unique())
        if family not in self.fits:
            reasons = self.table.loc[self.table["family"] == family, "status"].unique()
            raise JaxgrowthError(f"No {family.upper()} could be fitted: {listing(reasons, 2)}")
        return self.fits[family]

    def to_dict(self) -> dict[str, Any]:
        """In plain types, ready for `json.dumps`."""
        models = json.loads(self.table.reset_index().to_json(orient="records", double_precision=15))
        return {
            "criterion": self.criterion,
            "best": models[0] if self.fits else None,
            "models": models,
            "n_children": self.cohort.n_children,
            "n_visits": self.cohort.n_visits,
            "left_out": self.audit["reason"].value_counts().to_dict(),
        }

    def _shown(self) -> Summary:
        table, name = self.table, self.criterion
        first_visit = next(iter(self.models.values())).first_visit
        heading = (
            f"{len(table)} models by {name.upper()}, on {self.cohort.n_children:,} children and "
            f"{self.cohort.n_visits:,} visits, with first_visit={first_visit!r}."
        )
        shown = table[[*_SHOWN, name, f"delta_{name}"]].copy()
        remarks = [
            f"Best {family.upper()}: model {rows.index[0]}, {name.upper()} {rows[name].min():.1f}."
            for family, rows in table[table["converged"]].groupby("family", sort=False)
        ]
        failures = table.loc[~table["converged"], "status"]
        remarks += [f"Model {k} failed: {why}" for k, why in failures.items()]
        left_out = self.audit["reason"].value_counts()
        remarks += [f"Left out {count:,} rows: {why}." for why, count in left_out.items()]
        digits = {"n_params": 0, name: 1, f"delta_{name}": 1}
        for column, places in digits.items():
            shown[column] = ["" if pd.isna(x) else f"{x:.{places}f}" for x in shown[column]]
        return Summary.of(heading, [], shown.rename_axis(None), remarks)
