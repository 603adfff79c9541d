"""An audit of a cohort: what was read, when children were seen, and what looks wrong."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data import names, nesting, values
from jaxgrowth.data.cleaning import repeats
from jaxgrowth.data.cleaning.visits import FLAGGED
from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort
from jaxgrowth.data.options import CM_PER_UNIT
from jaxgrowth.errors import require_choice

SHRINK_CM = 1.5
JUMP_Z = 2.5
JUMP_SDS = 6
GAP_FACTOR = 2.5
_LENGTH_NAMES = ("length", "height", "hgt", "len", "ht", "length_cm", "height_cm")
_TITLES = {
    "duplicate": "Duplicates",
    "flagged": "Values flagged by WHO",
    "shrinking": f"Lengths that shrink by more than {SHRINK_CM} cm",
    "jump": "Implausible jumps",
    "error": "Likely recording errors, by GrowthSDE",
    "gap": "Long gaps between visits",
    "unusable": "Other rows left out",
    "other": "Other notes",
}
_AUDIT_KINDS = {
    **dict.fromkeys(repeats.REASONS, "duplicate"),
    **dict.fromkeys([FLAGGED, f"{FLAGGED}, but kept"], "flagged"),
}


@dataclass(frozen=True, eq=False, repr=False)
class CohortCheck:
    """What `check_cohort` found. Print it for a report.

    Attributes
    ----------
    findings : DataFrame
        One line a finding: `check`, input `row`, `id`, `age` and `detail`.
    counts : dict
        Input rows used, merged and dropped, children, and the findings of each check made.
    spread : DataFrame
        The minimum, quartiles and maximum of visits a child, ages, gaps and the outcome.
    schedule : DataFrame
        Visits and children seen, by band of age.
    constant_within : dict
        By column that may name clusters, the others that are constant within its levels.
    cohort : Cohort
        What was checked.
    """

    cohort: Cohort
    counts: dict[str, int]
    spread: pd.DataFrame
    schedule: pd.DataFrame
    findings: pd.DataFrame
    constant_within: dict[str, list[str]]

    def with_errors(self, errors: pd.DataFrame) -> "CohortCheck":
        """With the `likely_errors` of a fit to this cohort."""
        keys = [*self.cohort.id, self.cohort.age]  # in a wide file, a row is several visits
        visits = self.cohort.visits.set_index(keys).index.get_indexer(errors.set_index(keys).index)
        parts = zip(errors[self.cohort.outcome], errors["expected"], errors["probability"])
        name = self.cohort.outcome
        details = [
            f"{name} is {x:.4g}, where {mean:.3g} is expected ({p:.0%})" for x, mean, p in parts
        ]
        found = [self.findings, _findings(self.cohort, "error", visits, details)]
        findings = pd.concat([part for part in found if len(part)] or found[:1], ignore_index=True)
        return replace(self, counts=self.counts | {"error": len(errors)}, findings=findings)

    def to_dict(self) -> dict[str, Any]:
        return {
            "counts": self.counts,
            "notes": list(self.cohort.notes),
            "spread": self.spread.to_dict("index"),
            "schedule": self.schedule.to_dict("records"),
            "findings": self.findings.to_dict("records"),
            "constant_within": self.constant_within,
        }

    def __repr__(self) -> str:
        parts = [
            reading_report(self.cohort),
            self.spread.to_string(float_format="{:.4g}".format),
            f"Visit schedule (ages in {self.cohort.age_unit})\n"
            + self.schedule.to_string(index=False, float_format="{:.4g}".format),
        ]
        for check, title in _TITLES.items():
            if check not in self.counts:
                parts += [f"{title}: not checked; name the length column"] * (check == "shrinking")
                continue
            lines = [f"{title}: {self.counts[check]:,}"]
            for found in self.findings[self.findings["check"] == check].head(5).itertuples():
                who = "" if pd.isna(found.age) else f" (child {found.id}, age {found.age:g})"
                lines.append(f"  row {found.row}{who}: {found.detail}")
            if self.counts[check] > 5:
                lines.append(f"  and {self.counts[check] - 5:,} more")
            parts.append("\n".join(lines))
        parts += [nesting.in_words(*found) for found in self.constant_within.items()]
        return "\n\n".join(parts)


def _row_counts(cohort: Cohort) -> dict[str, int]:
    merged, dropped = (int((cohort.audit["action"] == a).sum()) for a in ("merged", "dropped"))
    used = cohort.n_visits
    return {"rows": used + merged + dropped, "used": used, "merged": merged, "dropped": dropped}


def reading_report(cohort: Cohort) -> str:
    """What reading did, in a few lines that account for every input row."""
    rows = _row_counts(cohort)
    total = (
        f"Read {rows['rows']:,} rows: {rows['used']:,} used, {rows['merged']:,} merged, "
        f"{rows['dropped']:,} dropped. {cohort.n_children:,} children."
    )
    reasons = cohort.audit.groupby(["action", "reason"]).size()
    lines = [f"  {count:,} {action}: {reason}" for (action, reason), count in reasons.items()]
    return "\n".join([*cohort.notes, total, *lines])


def check_cohort(
    cohort: Cohort, *, length: str | None = None, length_unit: str = "cm"
) -> CohortCheck:
    """Audit a cohort's counts, schedule, gaps, duplicates, flags, lengths and jumps.

    Nothing is removed: the findings are for a person to look up. For the visits that a model takes
    for recording errors, see `Fit.likely_errors`.

    Parameters
    ----------
    cohort : Cohort
        The visits to check.
    length : str, optional
        The column of lengths or heights, if its header is not a usual one.
    length_unit : {"cm", "mm", "m", "in"}
        The unit of that column.

    Returns
    -------
    CohortCheck
        Print it for a report. Its `findings` has a row for each.

    Examples
    --------
    >>> check = jg.check_cohort(jg.datasets.two_site(200))
    >>> check.counts["children"], check.counts["jump"]
    (200, 22)
    """
    require_choice("length_unit", length_unit, CM_PER_UNIT)
    later = np.delete(np.arange(cohort.n_visits), cohort.first)
    gaps = cohort.ages[later] - cohort.ages[later - 1]
    found = [_from_audit(cohort), _jumps(cohort, later), _long_gaps(cohort, later, gaps)]
    if (lengths := _lengths(cohort, length)) is not None:
        found.append(_shrinking(cohort, lengths * CM_PER_UNIT[length_unit]))
    findings = pd.concat([part for part in found if len(part)] or found[:1])
    findings = findings.sort_values("row", kind="stable", ignore_index=True)
    unmade = ["error", *["shrinking"] * (lengths is None)]
    made = [check for check in _TITLES if check not in unmade]
    counts = _row_counts(cohort) | {
        "children": cohort.n_children,
        "children_with_one_visit": int((cohort.counts == 1).sum()),
        **{check: int((findings["check"] == check).sum()) for check in made},
    }
    unit = cohort.age_unit
    described = {
        "visits a child": cohort.counts,
        f"age at first visit ({unit})": cohort.ages[cohort.first],
        f"age at last visit ({unit})": cohort.ages[cohort.last],
        f"gap between visits ({unit})": gaps,
        cohort.outcome: cohort.values,
    }
    spread = pd.DataFrame(
        {name: np.quantile(x, np.linspace(0, 1, 5)) for name, x in described.items() if len(x)},
        index=["min", "25%", "median", "75%", "max"],
    ).T
    nested = nesting.constant_within(cohort)
    return CohortCheck(cohort, counts, spread, _schedule(cohort), findings, nested)


def _findings(cohort: Cohort, check: Any, visits: np.ndarray, details: Any) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "check": check,
            "row": cohort.visits.index[visits],
            "id": pd.Series([_label(i) for i in cohort.ids[cohort.child[visits]]], dtype=object),
            "age": cohort.ages[visits],
            "detail": details,
        }
    )


def _label(child: Any) -> Any:
    return "/".join(map(str, child)) if isinstance(child, tuple) else child


def _from_audit(cohort: Cohort) -> pd.DataFrame:
    audit = cohort.audit
    lines = pd.DataFrame(
        {
            "check": [
                _AUDIT_KINDS.get(reason, "unusable" if action == "dropped" else "other")
                for reason, action in zip(audit["reason"], audit["action"])
            ],
            "row": audit["row"],
            "id": None,
            "age": np.nan,
            "detail": audit["reason"].astype(object),
        }
    )
    if cohort.visits.index.is_unique:  # in a wide file, a row is several visits
        visits = cohort.visits.index.get_indexer(audit["row"])
        kept = _findings(cohort, "", visits[visits >= 0], "")
        for name in ("id", "age"):
            lines.loc[visits >= 0, name] = kept[name].to_numpy()
    return lines


def _schedule(cohort: Cohort) -> pd.DataFrame:
    """About a dozen bands of age, each a round number of months wide."""
    month = DAYS_PER_UNIT["months"] / DAYS_PER_UNIT[cohort.age_unit]
    oldest = cohort.ages.max() / month
    width = month * next((n for n in (0.25, 1, 2, 3, 6, 12) if oldest / n < 14), 24)
    seen = pd.DataFrame({"band": np.floor(cohort.ages / width + 1e-9), "child": cohort.child})
    table = seen.groupby("band")["child"].agg(visits="size", children="nunique")
    table.insert(0, "from", table.index * width)
    table.insert(1, "to", (table.index + 1) * width)
    return table.reset_index(drop=True)


def _long_gaps(cohort: Cohort, later: np.ndarray, gaps: np.ndarray) -> pd.DataFrame:
    """Gaps far longer than is usual after a visit at that age, since schedules thin out."""
    usual = values.usual_at(cohort.ages[later - 1], gaps)
    long = gaps > GAP_FACTOR * usual
    details = [
        f"{gap:.4g} {cohort.age_unit} since the last visit, where {typical:.4g} is usual"
        for gap, typical in zip(gaps[long], usual[long])
    ]
    return _findings(cohort, "gap", later[long], details)


def _jumps(cohort: Cohort, later: np.ndarray) -> pd.DataFrame:
    """Changes far from those of other children at that age, given the time between visits."""
    before, after = cohort.values[later - 1], cohort.values[later]
    months = (cohort.days[later] - cohort.days[later - 1]) / DAYS_PER_UNIT["months"]
    if names.score_in(cohort.outcome):
        odd = np.abs(after - before) > JUMP_Z * np.clip(months / 3, 1, 4) ** 0.5
    else:
        ages = cohort.ages[later - 1]
        expected = values.usual_at(ages, (after - before) / months) * months
        surprise = np.abs(after - before - expected) / np.maximum(months, 1) ** 0.5
        sd = values.SD_PER_MAD * values.usual_at(ages, surprise)
        odd = (surprise > JUMP_SDS * sd) & (sd > 0)
    details = [f"{cohort.outcome} from {a:.4g} to {b:.4g}" for a, b in zip(before[odd], after[odd])]
    return _findings(cohort, "jump", later[odd], details)


def _lengths(cohort: Cohort, length: str | None) -> np.ndarray | None:
    columns = cohort.visits.columns
    if length is not None:
        found = [names.require(length.replace("*", "").strip(" _.-"), columns)]
    else:
        usual = (*names.RECOGNISED["length"], *names.RECOGNISED["height"], *_LENGTH_NAMES)
        found = [c for c in ("length_median", "height_median") if c in columns] or [
            c for c in columns if names.key(c) in usual and values.is_numeric(cohort.visits[c])
        ]
    if not found:
        return None
    lengths = np.full(cohort.n_visits, np.nan)
    for name in found:
        stated = values.floats(values.require_numbers(cohort.visits[name]))
        lengths = np.where(np.isnan(lengths), stated, lengths)
    return lengths


def _shrinking(cohort: Cohort, lengths: np.ndarray) -> pd.DataFrame:
    measured = np.flatnonzero(np.isfinite(lengths))
    before, after = measured[:-1], measured[1:]
    loss = (lengths[before] - lengths[after]).round(6)
    shrank = (loss > SHRINK_CM) & (cohort.child[before] == cohort.child[after])
    pairs = zip(lengths[before[shrank]], lengths[after[shrank]])
    return _findings(cohort, "shrinking", after[shrank], [f"{a:g} to {b:g} cm" for a, b in pairs])
