"""A child's own details, such as sex: given on one row only, or not the same on all."""

import numpy as np
import pandas as pd

from jaxgrowth.data import values
from jaxgrowth.data.cleaning import ids
from jaxgrowth.data.cleaning.records import Records
from jaxgrowth.data.options import OR_TRUST, spelled
from jaxgrowth.errors import DataError, listing


def settle(
    records: Records, name: str, meanings: np.ndarray, times: np.ndarray, *, needed: bool = True
) -> np.ndarray:
    """Give all of a child's rows the value of column `name` that most of them have.

    `meanings` are its cells as numbers, with NaN for missing, and are returned as settled. `times`
    tell a child's visits apart. Where no value is commonest, a `needed` one becomes missing.
    """
    child = records.child
    steps = np.diff(child)
    if (steps >= 0).all() and ((steps > 0) | (meanings[1:] == meanings[:-1])).all():
        return meanings
    known = ~np.isnan(meanings) & (child >= 0)
    source = _one_of_each(child, known)
    source_or_own = np.where(source < 0, np.arange(len(child)), source)
    differs = known & (meanings != meanings[source_or_own])
    rows = np.where(known, np.arange(len(child)), source_or_own)
    if differs.any():
        torn = np.flatnonzero(np.isin(child, child[differs]))
        votes = pd.DataFrame({"child": child, "value": meanings, "time": times}).iloc[torn]
        winners = _commonest(records, name, votes.dropna(subset="value"), needed)
        if winners is None:
            rows[torn] = torn
        else:
            chosen = winners.reindex(child[torn], fill_value=-1).to_numpy()
            tied, overruled = chosen < 0, known[torn] & (meanings[torn] != meanings[chosen])
            rows[torn] = np.where(tied, -1 if needed else torn, chosen)
            reason = f"the child's rows are evenly split on {name}"
            records.mark("dropped" if needed else "noted", reason, torn[tied])
            reason = f"{name} was set to that of the child's other rows"
            records.mark("noted", reason, torn[overruled & ~tied])
    if (rows == np.arange(len(rows))).all():
        return meanings
    settled = np.append(meanings, np.nan)[rows]
    if filled := np.count_nonzero(np.isnan(meanings) & ~np.isnan(settled)):
        records.notes.append(f"Took {name} from the child's other rows in {filled:,} rows.")
    records.frame[name] = values.copied(records.frame[name], rows)
    return settled


def _one_of_each(child: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each row, one of its child's rows that is `among` these, or -1."""
    rows = np.full(child.max(initial=-1) + 2, -1)
    rows[child[among]] = np.flatnonzero(among)
    return rows[child]


def _commonest(records: Records, name: str, votes: pd.DataFrame, needed: bool) -> pd.Series | None:
    """By child, a row with the commonest value, unless it ties. None if the column is no detail."""
    votes = votes.drop_duplicates()
    many = votes["child"].nunique() > max(3, (records.child.max() + 1) / 4)
    if not records.options.trust_values:
        _refuse_two_children(records, name, votes)
        if many and needed:
            raise DataError(
                f"{name!r} changes within {votes['child'].nunique():,} children, such as "
                f"{records.child_in(votes.index[0])}. Check that it is the right column, and that "
                f"{listing(records.options.id)} identifies a child. If it takes several columns, "
                f"name them all, as in {spelled('id', ['site', *records.options.id])}. {OR_TRUST}"
            )
    if many:
        return None
    tally = votes.reset_index().groupby(["child", "value"])["index"].agg(["size", "first"])
    best = tally[tally["size"] == tally.groupby("child")["size"].transform("max")].droplevel(1)
    return best["first"][~best.index.duplicated(keep=False)]


def _refuse_two_children(records: Records, name: str, votes: pd.DataFrame) -> None:
    """Refuse two values at one visit, or a value that changes along with the site or the twin."""
    at_once = votes[votes.duplicated(["child", "time"]) & votes["time"].notna()]
    for other, column in records.frame.items():
        if other in (name, *records.options.id) or not ids.may_identify(other):
            continue
        pairs = votes.assign(other=values.distinct(column)[0][votes.index]).query("other >= 0")
        pairs = pairs.drop_duplicates(["child", "value", "other"]).groupby("child")
        counts = pairs["other"].agg(["size", "nunique"])
        if (apart := (counts["size"] == counts["nunique"]) & (counts["size"] > 1)).any():
            child = records.child_in((records.child == apart.idxmax()).argmax())
            finding = (
                f"The id {child} is used with more than one {other}, each with its own {name}."
            )
            raise ids.shared(records, finding, other)
    if len(at_once):
        row = at_once.index[0]
        finding = (
            f"The id {records.child_in(row)} has more than one {name} at one visit, in row "
            f"{records.frame.index[row]}, as twins would."
        )
        raise ids.shared(records, finding, name)


def spread_baseline(records: Records) -> None:
    """Copy to a child's other rows the columns that are filled in at enrolment alone."""
    frame, child, options = records.frame, records.child, records.options
    children = child.max(initial=-1) + 1
    earliest, spread = None, []
    for name, column in frame.items():
        if (
            name in (*options.id, *options.columns())
            or not children / 2 < column.count() <= children
        ):
            continue
        if earliest is None:
            days = pd.Series(records.days)
            earliest = ~(days > days.groupby(child).transform("min")).to_numpy()
        known = column.notna().to_numpy() & (child >= 0)
        once = earliest[known].all() and np.bincount(child[known]).max(initial=0) == 1
        source = np.where(child < 0, np.arange(len(child)), _one_of_each(child, known))
        if once and (source[~known & (child >= 0)] >= 0).any():
            frame[name] = values.copied(column, source)
            spread.append(name)
    if spread:
        records.notes.append(
            f"Given on a child's first row only, and copied to the others: {listing(spread)}."
        )
