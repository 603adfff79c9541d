"""The paper's streams: the most likely future path from each age and z-score."""

import textwrap
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxgrowth.analyses.prediction import schedule
from jaxgrowth.data.cohort import DAYS_PER_UNIT
from jaxgrowth.data.limits import MAX_AGES, require_rows
from jaxgrowth.engine.prediction.streams import TILE, Front, Steps, advance
from jaxgrowth.engine.runtime import computing
from jaxgrowth.errors import JaxgrowthError, ModelError, require_number
from jaxgrowth.inference.estimands.groups import By, group_children
from jaxgrowth.inference.estimands.numbers import Numbers, checked_numbers
from jaxgrowth.inference.estimands.visits import latest_visits, varying_columns
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.models.specification import Bound

COLUMNS = ("start_age", "start_z", "fold", "age", "z", "extrapolated")
CAVEAT = (
    "A stream follows whichever single child best explains each point. Streams appear even where "
    "all children are of one kind, and their ends hang on a few children. They are no estimate "
    "of a group's mean or of the difference between groups."
)
FOLDS = 10
PAPER_DAYS = 730.5
PAPER_STARTS = np.array([0.1, 0.2, 0.35, 0.5, 0.7, 0.9])
PAPER_Z = tuple(np.arange(-4, 2.25, 0.5).tolist())
PATHS, STEPS = 80, 23  # in one call. The paper's grid has 78 paths of up to 91 steps.


class _Grid(NamedTuple):
    starts: np.ndarray
    z: np.ndarray
    step: float
    end: float


def streams(
    fit: Fit,
    *,
    by: By = None,
    seed: int = 0,
    start_ages: Numbers | None = None,
    start_z: Numbers = PAPER_Z,
    step: float | None = None,
    end: float | None = None,
    extrapolate: bool = False,
    device: str | None = None,
) -> pd.DataFrame:
    """The paper's streams: the most likely path from each starting age and value.

    At each step, the child whose own slice density is highest at the present point moves it on. No
    path starts before a child of its group has been seen.

    Parameters
    ----------
    fit : Fit
        Of an SDE, with its data.
    by : str or list of str, optional
        Columns that describe a child. Each of their groups has its own rows.
    seed : int
        Decides the folds.
    start_ages : float or list of float, optional
        In the cohort's unit. The default is 0.1, 0.2, 0.35, 0.5, 0.7 and 0.9 of 24 months, where
        these are supported, or if none is, the same shares of the cohort's own ages.
    start_z : float or list of float
        The values to start from: by default -4 to 2, by 0.5.
    step : float, optional
        The default is a hundredth of 24 months.
    end : float, optional
        The default is the oldest supported age, and without `start_ages` at most 24 months.
    extrapolate : bool
        Whether to answer at ages far from those at which children were seen.
    device : {"auto", "cpu", "gpu"}, optional
        Where to compute. The default is where the fit was made.

    Returns
    -------
    DataFrame
        `z` by `start_age`, `start_z`, `fold` and `age`. Fold 0 is the path. Folds 1 to 10 are the
        same step by the heaviest child of each random tenth. `extrapolated` marks ages near which
        few children were seen.

    Examples
    --------
    >>> paths = jg.streams(jg.datasets.two_site_fit(), start_ages=183, start_z=-2)
    >>> paths.query("fold == 0")[["age", "z"]].head(3).round(1)
         age    z
    0  183.0 -2.0
    1  190.3 -2.0
    2  197.6 -2.1
    """
    if not (isinstance(fit, Fit) and fit.model.has_slice_density):
        raise ModelError("Streams follow each child's slice density, so they need an SDE's Fit.")
    if len(fit.spec.outcomes) > 1:
        raise ModelError(
            "Streams have no joint meaning, since where one outcome goes depends on the others. "
            "See `response`, or fit a model to one outcome."
        )
    fit.require_converged()
    groups = group_children(fit.data.cohort, by, COLUMNS)
    grid = _grid(fit, start_ages, start_z, step, end)
    for age in (grid.starts[0], grid.end):
        if not extrapolate and fit.support.is_far_from(np.array(age)):
            raise JaxgrowthError(
                f"Too few children were seen near the age {age:g}. The fit covers {fit.support}. "
                "extrapolate=True follows the paths all the same."
            )
    lengths = np.floor((grid.end - grid.starts) / grid.step + 1e-6) + 1
    require_rows(int(lengths.sum()) * len(grid.z) * (FOLDS + 1) * len(groups.keys), "The result")

    parameters = fit.population.child_means(fit.data_at_levels.covariates)
    for name, effects in fit.random_effects.items():
        parameters[fit.spec.structure.names.index(str(name))] += effects.to_numpy()
    with computing(device or fit.device):
        members = (np.flatnonzero(groups.codes == k) for k in range(len(groups.keys)))
        table = groups.label([_group(fit, parameters, who, grid, seed) for who in members])
    if table.empty:
        raise JaxgrowthError("No child had been seen before any of the starting ages.")
    return table.assign(extrapolated=fit.support.lacks(table["age"].to_numpy()))


def _grid(
    fit: Fit, starts: Numbers | None, z: Numbers, step: float | None, end: float | None
) -> _Grid:
    unit = fit.spec.age_unit
    low, high = fit.support.low, fit.support.high
    origin, span = 0.0, PAPER_DAYS / DAYS_PER_UNIT[unit]
    if not ((low < PAPER_STARTS * span) & (PAPER_STARTS * span + span / 100 <= high)).any():
        origin, span = low, high - low  # the paper's ages miss this cohort, but its shape serves
    step = span / 100 if step is None else require_number("step", step)
    if starts is None:
        end = min(high, origin + span) if end is None else require_number("end", end)
        starts = origin + PAPER_STARTS * span
        usable = (starts + step <= end + 1e-6 * step) & ~fit.support.lacks(starts)
        starts = starts[usable] if usable.any() else starts[:1]
    starts = checked_numbers(starts, "start_ages")
    end = high if end is None else require_number("end", end)
    if not step > 0 or (end - low) / step > 10 * MAX_AGES:
        raise JaxgrowthError(f"step must be positive, and make at most {10 * MAX_AGES:,} steps.")
    if starts[-1] + step > end + 1e-6 * step:
        raise JaxgrowthError(
            f"A path from {starts[-1]:g} {unit} has no room for a step before its end at {end:g}."
        )
    return _Grid(starts, checked_numbers(z, "start_z"), step, end)


def _group(
    fit: Fit, parameters: np.ndarray, who: np.ndarray, grid: _Grid, seed: int
) -> pd.DataFrame:
    cohort = fit.data.cohort
    who = who[np.argsort(cohort.ages[cohort.first[who]], kind="stable")]
    starts = grid.starts[grid.starts > cohort.ages[cohort.first[who[0]]]]
    # Starts that are a whole number of steps apart share their ages, and so their work.
    phases = np.round((starts - grid.starts[0]) / grid.step, 6) % 1
    parts = {}
    for phase in np.unique(phases.round(6)):
        together = starts[phases.round(6) == phase]
        ages, paths = _follow(fit, parameters, who, grid._replace(starts=together), seed)
        for k, start in enumerate(together):
            begun = ages > start - grid.step / 2
            z = paths[begun, :, k].T
            origin, fold, moves = np.ogrid[: len(z), : FOLDS + 1, : z.shape[2]]
            columns = (start, grid.z[origin], fold, start + grid.step * moves, z)
            parts[start] = np.broadcast_arrays(*columns)
    joined = [np.concatenate(x, None) for x in zip(*(parts[start] for start in starts))]
    table = pd.DataFrame(dict(zip(COLUMNS, joined or [np.zeros(0, int)] * 5)), copy=False)
    empty = table["z"].isna()  # a fold with no child makes no prediction
    return table[~empty] if empty.any() else table


def dealing(seed: int, age: float) -> np.random.Generator:
    """What deals the folds at an age. One stream for all would tie a path to the other starts."""
    return np.random.default_rng([seed, int(np.float32(age).view(np.uint32))])


def _features(bound: Bound, who: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """`[age, feature, child]`. Inputs stay as at a child's latest visit, or else at its first."""
    cohort, counts = bound.cohort, np.full(len(who), len(ages))
    rows = latest_visits(cohort, who, ages).ravel()
    varying = {x: cohort.column(x).array.take(rows) for x in varying_columns(bound.spec, cohort)}
    since = np.maximum(ages, cohort.ages[cohort.first[who], None]).ravel()
    flat = schedule.features_at(bound, who, counts, since, cohort.ages[rows], varying)
    return np.reshape(flat, (-1, len(who), len(ages))).transpose(2, 0, 1)


def _follow(
    fit: Fit, parameters: np.ndarray, who: np.ndarray, grid: _Grid, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The ages, and the paths `[age, fold, start, z]`. `who` is in order of first visit."""
    spec, cohort, features = fit.spec, fit.data.cohort, fit.data.visits.features
    entered = cohort.ages[cohort.first[who]]
    # The slices are carried from before any first visit: in one step, unless inputs change on it.
    lead = int(np.ceil((grid.starts[0] - entered[0]) / grid.step))
    steps = np.arange(-lead, int((grid.end - grid.starts[0]) / grid.step + 1e-6) + 1)
    steps = steps if spec.model.holds_inputs else steps[(steps >= 0) | (steps == -lead)]
    ages = grid.starts[0] + grid.step * steps
    times, seen = spec.model_time(ages), np.searchsorted(entered, ages - 1e-9 * grid.step)

    size = TILE * FOLDS
    while size < len(who):
        size += -(-size // (4 * TILE * FOLDS)) * TILE * FOLDS  # so that few shapes are compiled
    who = np.pad(who, (0, size - len(who)), mode="edge")
    first = cohort.first[who]
    own = jax.device_put((parameters[:, who], features[0][first]))

    begins = np.repeat(np.rint((grid.starts - grid.starts[0]) / grid.step), len(grid.z))
    origins = np.where(steps[:, None] == begins, np.tile(grid.z, len(grid.starts)), np.nan)
    sets = np.pad(origins, ((0, 0), (0, -len(begins) % PATHS))).reshape(len(ages), -1, PATHS)
    front = Front(*jax.device_put((cohort.values[first], np.zeros(size), np.zeros(PATHS))))
    fronts = [front] * sets.shape[1]
    reached = []
    for at in range(0, len(ages) - 1, STEPS):
        some = np.minimum(at + np.arange(STEPS), len(ages) - 2)
        order = np.full((STEPS, size), -1, np.int32)
        for row, count, age in zip(order, seen[at:-1], ages[at:]):
            row[:count] = dealing(seed, age).permutation(count)
        others = np.zeros((STEPS, 2, len(features) - 1, size))
        if len(features) > 1:
            others = _features(
                fit.data, who, ages[np.minimum(at + np.arange(STEPS + 1), len(ages) - 1)]
            )[:, 1:]
            others = np.stack([others[:-1], others[1:]], 1)
        given = (times[some[:, None] + [0, 1]], others, order.reshape(STEPS, TILE, -1, FOLDS))
        for k, front in enumerate(fronts):
            fronts[k], points = advance(spec.layout, *own, front, Steps(*given, sets[some, k]))
            reached.append(points)
    by_set = [np.concatenate(reached[k :: len(fronts)]) for k in range(len(fronts))]
    moved = np.concatenate(by_set, 2)[: len(ages) - 1, :, : len(begins)]
    paths = np.repeat(origins[:, None], FOLDS + 1, 1)
    np.copyto(paths[1:], moved, where=np.isnan(origins[1:, None]))
    return ages, paths.reshape(len(ages), -1, len(grid.starts), len(grid.z))


@dataclass(frozen=True, eq=False, repr=False)
class StreamGroups:
    """The streams into which paths merge, numbered from 1 upward in z within each group.

    Attributes
    ----------
    summary : DataFrame
        One row a stream: its `end_z`, and the number and `share` of the `starts` that reach it.
        Those count points of the grid, and not children.
    courses : DataFrame
        Each stream's `z` by `age`: the median of its longest paths.
    starts : DataFrame
        The stream that each start reaches.
    by : tuple of str
        The columns that define the groups.
    """

    summary: pd.DataFrame
    courses: pd.DataFrame
    starts: pd.DataFrame
    by: tuple[str, ...]

    @property
    def count(self) -> int | pd.Series:
        """The number of streams, by group if there are groups."""
        if not self.by:
            return len(self.summary)
        return self.summary.groupby(list(self.by), dropna=False, observed=True).size()

    def __repr__(self) -> str:
        shown = self.summary.drop(columns=["starts", "share"])
        table = shown.to_string(index=False, float_format="{:.3f}".format)
        return f"{table}\n\n{textwrap.fill(CAVEAT, 96)}"


def stream_groups(paths: pd.DataFrame, *, tolerance: float = 0.25) -> StreamGroups:
    """Join the paths that merge into streams.

    Streams appear even where all children are of one kind, so they are no test of clustering.

    Parameters
    ----------
    paths : DataFrame
        What `streams` returned.
    tolerance : float
        All the paths of a stream end within this of each other. The count depends on it.

    Returns
    -------
    StreamGroups
        Their `count`, a `summary`, their `courses` and their `starts`.

    Examples
    --------
    >>> paths = jg.streams(jg.datasets.two_site_fit(), start_ages=183, start_z=[-3, 2])
    >>> jg.stream_groups(paths).count
    2
    """
    from scipy.cluster.hierarchy import complete, fcluster

    if not (isinstance(paths, pd.DataFrame) and set(COLUMNS[:5]) <= set(paths.columns)):
        raise JaxgrowthError("stream_groups takes the table that `streams` returns.")
    require_number("tolerance", tolerance, 0)
    by = [name for name in paths.columns if name not in COLUMNS]
    start, stream = [*by, "start_age", "start_z"], [*by, "stream"]

    def grouped(table: pd.DataFrame, keys: list[str]) -> pd.api.typing.DataFrameGroupBy:
        return table.groupby(keys or np.zeros(len(table)), dropna=False, observed=True)

    def number(z: pd.Series) -> pd.Series:
        if len(z) == 1:
            return pd.Series(1, z.index)
        labels = fcluster(complete(z.to_numpy()[:, None]), tolerance, "distance")
        return z.groupby(labels).transform("min").rank(method="dense").astype(int)

    main = paths[paths["fold"] == 0].sort_values([*start, "age"])
    ends = grouped(main, start).tail(1).reset_index(drop=True)
    ends["stream"] = grouped(ends, by)["z"].transform(number)
    summary = grouped(ends, stream)["z"].agg(end_z="median", starts="size").reset_index()
    summary["share"] = summary["starts"] / grouped(summary, by)["starts"].transform("sum")
    longest = ends[ends["start_age"] == grouped(ends, stream)["start_age"].transform("min")]
    courses = grouped(main.merge(longest[[*start, "stream"]]), [*stream, "age"])["z"].median()
    return StreamGroups(summary, courses.reset_index(), ends[[*start, "stream"]], tuple(by))
