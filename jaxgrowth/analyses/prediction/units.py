"""Z-scores as centimetres and kilograms."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.analyses.joint.together import interval_of
from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort, require_cohort
from jaxgrowth.data.standards import children, scores
from jaxgrowth.data.standards.words import known_score
from jaxgrowth.errors import DataError
from jaxgrowth.inference.estimands.visits import latest_visits

UNITS = {"zlen": "cm", "zwei": "kg", "zwfl": "kg", "zbmi": "bmi", "zhc": "cm", "zac": "cm"}
_VALUES = ("mean", "value", "lower", "upper")


def in_units(
    table: pd.DataFrame,
    history: Cohort,
    *,
    sex: str | None = None,
    male: str | int | None = None,
    length: float | np.ndarray | pd.Series | None = None,
) -> pd.DataFrame:
    """Add centimetres or kilograms to a table of z-scores.

    Parameters
    ----------
    table : DataFrame
        From `forecast`, `smooth` or `draw_trajectories`.
    history : Cohort
        The visits behind it. The standards are those that scored them, a preterm infant's included.
    sex : str, optional
        The history's column of sex, if it was not read with one.
    male : str or int, optional
        The boys' code in that column.
    length : float or array, optional
        For weight-for-length: a length in cm, or one for each row. By default a child keeps its
        length-for-age z-score from its nearest visits.

    Returns
    -------
    DataFrame
        The table, with `cm`, `kg` or `bmi`: the measurement that has the mean or drawn z-score. Its
        limits are `lower_cm` and so on. For weight-for-length, `at_cm` is the length.

    Examples
    --------
    >>> visits = jg.datasets.two_site(200).to_frame().query("id == 1").assign(sex="F")
    >>> history = jg.read_cohort(visits, id="id", age="agedays", age_unit="days", outcome="zwfl")
    >>> table = jg.smooth(jg.datasets.two_site_fit(), history, 365)
    >>> jg.in_units(table, history, length=74)[["mean", "at_cm", "kg"]].round(1)
       mean  at_cm   kg
    0  -0.2   74.0  8.8
    """
    require_cohort(history)
    if not (isinstance(table, pd.DataFrame) and {"id", "age"} < set(table.columns)):
        raise DataError("in_units takes a table from forecast, smooth or draw_trajectories.")
    if "outcome" in table:
        if length is not None:
            raise DataError("A joint table has its own lengths. Leave `length` out.")
        return _jointly(table, history, sex, male)
    history.require_one_outcome()
    if (score := known_score(history.outcome)) is None:
        raise DataError(
            f"{history.outcome} is not known as a WHO z-score, so it has no centimetres or "
            "kilograms. If it is one, name its column zlen, zwei, zwfl, zbmi, zhc or zac."
        )
    child = history.ids.to_flat_index().get_indexer(pd.Index(table["id"]).to_flat_index())
    if (child < 0).any():
        raise DataError(f"The history has no child {table['id'].iloc[child.argmin()]!r}.")
    ages, who = table["age"].to_numpy(float), children.visits_of(history, sex, male)[history.first]
    visits = replace(who[child], days=ages * DAYS_PER_UNIT[history.age_unit])
    added, lengths = {}, np.full(len(table), np.nan)
    if score == "zwfl":
        if length is None:
            z = _lengths_kept(history, children.score_of(history, "zlen", sex, male), child, ages)
            length = scores.measurement("zlen", z, visits, lengths)
        elif np.shape(length) not in ((), lengths.shape):
            raise DataError(f"length is one number, or one for each of {len(table):,} rows.")
        lengths = added["at_cm"] = np.asarray(length, float) + np.zeros(len(table))
    for name in (name for name in _VALUES if name in table):
        found = scores.measurement(score, table[name].to_numpy(float), visits, lengths)
        label = f"{name}_{UNITS[score]}" if name in ("lower", "upper") else UNITS[score]
        added[label] = np.where(found > 0, found, np.nan)
    last = {name: table[name].array for name in ("extrapolated", "note") if name in table}
    return table.drop(columns=list(last)).assign(**added, **last)


def _jointly(table: pd.DataFrame, history: Cohort, sex: str | None, male: Any) -> pd.DataFrame:
    """Each outcome's rows in its own unit. A weight-for-length takes the length beside it."""

    def convert(name: str, rows: pd.DataFrame, length: Any = None) -> pd.DataFrame:
        own = replace(history, outcome=name)
        return in_units(rows.drop(columns="outcome"), own, sex=sex, male=male, length=length)

    each = dict(list(table.reset_index(drop=True).groupby("outcome", sort=False)))
    lengths = next((name for name in each if known_score(name) == "zlen"), None)
    for name, rows in (parts := dict(each)).items():
        if known_score(name) != "zwfl":
            parts[name] = convert(name, rows)
            continue
        beside = rows[["id", "age"]].merge(each[lengths], how="left") if lengths else None
        if beside is None or beside["outcome"].isna().any():
            raise DataError(f"The rows of {name} need those of length-for-age, for kilograms.")

        def weight(z: Any, z_length: Any, name: str = name, beside: Any = beside) -> np.ndarray:
            keys = beside[["id", "age", "outcome"]]
            at = convert(str(lengths), keys.assign(mean=z_length))["cm"].to_numpy()
            return convert(name, keys.assign(mean=z), at)["kg"].to_numpy()

        parts[name] = convert(name, rows, convert(str(lengths), beside)["cm"].to_numpy())
        if "lower" in rows:
            parts[name][["lower_kg", "upper_kg"]] = interval_of(weight, rows, beside).T
    joined = pd.concat(parts.values()).sort_index()
    last = [name for name in ("extrapolated", "note") if name in table]
    added = [*joined.columns.difference(table.columns, sort=False), *last]
    return table.drop(columns=last).assign(**{name: joined[name].array for name in added})


def _lengths_kept(
    history: Cohort, z: np.ndarray | None, child: np.ndarray, ages: np.ndarray
) -> np.ndarray:
    """Length-for-age, straight between a child's visits and level beyond them."""
    if z is None or np.isnan(z).all():
        raise DataError(
            "A weight-for-length has no kilograms without a length. Read the history with its "
            "lengths or a column zlen, or give `length` in cm."
        )
    known = history.select(has := ~np.isnan(z))
    own = pd.Index(np.unique(history.child[has])).get_indexer(child)
    before = latest_visits(known, own.clip(0), ages[:, None])[:, 0]
    after, z = np.minimum(before + 1, known.last[own]), z[has]
    gap = known.ages[after] - known.ages[before]
    share = ((ages - known.ages[before]) / np.where(gap > 0, gap, np.inf)).clip(0, 1)
    return np.where(own < 0, np.nan, z[before] + share * (z[after] - z[before]))
