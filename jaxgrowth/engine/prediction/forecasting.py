"""Summaries of predictive mixtures, on as many nodes as each child turns out to need.

A child climbs a ladder of rules until two agree. Each rung also improves the last one's quantiles,
so that they cost no pass of their own. Nothing that is done for a child depends on the others.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from jaxgrowth.engine.blocks import CPU_WIDTH, Visits
from jaxgrowth.engine.integration.refinement import refine
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.prediction.estimation import EstimationError
from jaxgrowth.engine.prediction.mixture import Mixture, Rung, Table
from jaxgrowth.engine.runtime import devices_for, n_cores, spread

LADDER = tuple(map(Rung, (3, 6, 9, 12, 17, 26, 40, 64), (1, 3, 5, 6, 8, 11, 16, 24)))
"""The first rung only guesses the quantiles."""
TOLERANCE = 1e-3  # between two rungs, in SDs. The finer one is several times closer.
LAST_TOLERANCE = 2e-2
MOST_NODES = 50_000
MOST_ITERATIONS = 80
LEAST_ROWS = 12  # shapes grow fourfold from here, so that few are ever compiled
CHUNK_VALUES = 400_000
COLUMNS = ("mean", "sd", "p_below", "lower", "upper")


class Cases(NamedTuple):
    """Histories, each with at least one visit to predict, as runs of two sets of visits."""

    history: Visits
    history_first: np.ndarray
    history_counts: np.ndarray
    future: Visits
    future_first: np.ndarray
    future_counts: np.ndarray
    covariates: np.ndarray
    """`[column, case]`."""
    asked: np.ndarray
    """Which of the future visits are wanted. The others are only stepped through."""
    level: tuple[int, np.ndarray] | None = None
    """With clusters: the slot that holds a case's level, and the SD of what is unknown of it."""


class Request(NamedTuple):
    threshold: float
    level: float
    any_below: bool = False
    scores: bool = False
    """Whether to score against the future's values."""
    nodes: int | None = None
    """A fixed number in each dimension, in place of the ladder."""


def predict(
    layout: Layout,
    matrices: np.ndarray,
    error: EstimationError | None,
    cases: Cases,
    request: Request,
    device: str,
) -> dict[str, np.ndarray]:
    """By name, a value for each future visit that is asked for: NaN where no two rules agreed.

    `matrices` is `[population, slot, column]`.
    """
    offsets = np.concatenate([[0], np.cumsum(cases.future_counts)])
    names = [*COLUMNS, *["p_below_any"] * request.any_below]
    names += ["crps", "log_score"] * request.scores
    result, devices = np.empty((len(names), offsets[-1])), devices_for(device, len(offsets) - 1)

    def one(chunk: tuple[np.ndarray, int]) -> None:
        who, size = chunk
        first, counts = cases.history_first[who], cases.history_counts[who]
        step, remaining = np.arange(size)[:, None], cases.future_counts[who]
        rows, live = cases.future_first[who] + np.minimum(step, remaining - 1), step < remaining
        pairs = zip(cases.history.features, cases.future.features)
        ahead = np.stack([np.vstack([was[first + counts - 1], x[rows]]) for was, x in pairs], 1)
        slots = np.einsum("psc,ck->spk", matrices, cases.covariates[:, who])
        live &= cases.asked[rows]
        past, doubt = (cases.history, first, counts), np.zeros(live.shape)
        mixture = Mixture(layout, devices, *past, ahead, live, slots, doubt)
        if error:
            mixture.add_error(Rung(1, 1), error, cases.covariates[:, who])
        with np.errstate(all="ignore"):
            if cases.level:
                mixture.add_level(LADDER[0], cases.level[0], cases.level[1][who])
            found = _answer(mixture, request, cases.future.values[rows])
        result[:, (offsets[who] + step)[live]] = found[:, live]

    spread(one, _chunks(cases, len(matrices)))
    return dict(zip(names, result if cases.asked.all() else result[:, cases.asked]))


def _chunks(cases: Cases, n_populations: int) -> Iterator[tuple[np.ndarray, int]]:
    """Cases that share a shape, in even shares for the cores, and few enough to bound memory."""
    shapes = np.ceil(np.log2(np.maximum(cases.future_counts / LEAST_ROWS, 1)) / 2)
    for shape in np.unique(shapes):
        who, size = np.flatnonzero(shapes == shape), LEAST_ROWS * 4 ** int(shape)
        lanes = len(who) * n_populations
        count = n_cores() * -(-lanes * size // (CHUNK_VALUES * n_cores()))
        for part in np.array_split(who, min(count, len(who), -(-lanes // CPU_WIDTH))):
            yield part, size


def ladder_for(layout: Layout, nodes: int | None) -> Sequence[Rung]:
    if nodes or layout.n_nonlinear == 0:
        return [LADDER[0], Rung(nodes or 1, nodes or 1)]
    affordable = [r for r in LADDER if r.first * r.other ** (layout.n_nonlinear - 1) <= MOST_NODES]
    return LADDER[: max(len(affordable), 3)]


def _answer(mixture: Mixture, request: Request, observed: np.ndarray) -> np.ndarray:
    """`[name, row, child]`."""
    ladder = ladder_for(mixture.layout, request.nodes)
    summary, reached = _climb(mixture, request, ladder)
    extra = np.full((request.any_below + 2 * request.scores, *observed.shape), np.nan)
    for k in np.unique(reached) if len(extra) else ():
        who = reached == k
        part, own = mixture.take(who), summary[..., who]
        if request.any_below:
            # The single visits' probabilities are exact, and bound the simulated one.
            single = np.where(part.live, own[2], 0)
            least, most = np.maximum.accumulate(single), np.minimum(np.cumsum(single, 0), 1)
            extra[0][:, who] = np.clip(part.ever_below(ladder[k], request.threshold), least, most)
        if request.scores:
            extra[-2:, :, who] = _scores(part, ladder[k], own, observed[:, who], request.level)
    return np.concatenate([summary, extra])


def _climb(
    mixture: Mixture, request: Request, ladder: Sequence[Rung]
) -> tuple[np.ndarray, np.ndarray]:
    """`COLUMNS` `[column, row, child]`, and the rung that each child reached."""
    targets = ndtri((1 + request.level) / 2) * np.array([-1, 1])[:, None, None]
    rough = mixture.evaluate(ladder[0], np.full((3, *mixture.live.shape), request.threshold))
    last = np.array([rough.mean, rough.sd, rough.below[0], *(rough.mean + targets * rough.sd)])
    summary, waiting = last.copy(), mixture.live.copy()

    def attempt(k: int, who: np.ndarray) -> Any:
        top, part = k + 1 == len(ladder), mixture.take(np.isin(np.arange(len(last.T)), who))
        # Below the top, the next rung checks the quantiles, so a longer last step is safe.
        near = 0.02 if top else 0.2
        found = _summarise(part, ladder[k], request.threshold, targets, last[3:, :, who], near)
        moved, last[..., who] = np.abs(found - last[..., who]), found
        moved[:2] /= found[1]
        moved[2] *= 2.5  # as the shift in SDs that could cause it
        moved[3:] /= (found[4] - found[3]) / (2 * targets[1])
        tolerance = LAST_TOLERANCE if top else TOLERANCE
        if k == 1:
            tolerance = np.inf if top else -1.0
        # A row that has settled stays, however far the child's other rows must climb.
        summary[..., who] = np.where(waiting[:, who], found, summary[..., who])
        waiting[:, who] &= ~(moved.max(0) <= tolerance)
        return ~waiting[:, who].any(0)

    reached = 1 + refine(range(1, len(ladder)), len(last.T), attempt)[0]
    return np.where(waiting, np.nan, summary), reached


def _summarise(
    mixture: Mixture, rung: Rung, threshold: float, targets: Any, guess: np.ndarray, near: float
) -> np.ndarray:
    """`COLUMNS` on one rung. The few children whose guess was poor iterate, within a bracket."""

    def evaluate(points: np.ndarray) -> Table:
        return mixture.evaluate(rung, np.array([np.full_like(points[0], threshold), *points]))

    table, who = evaluate(guess), np.arange(guess.shape[-1])
    found = np.array([table.mean, table.sd, table.below[0], *guess])
    # By Cantelli's inequality no distribution has its quantiles farther out.
    reach = table.sd * np.exp(targets**2 / 4) * np.sqrt(2 + 3 * np.abs(targets))
    low, high = table.mean - reach, table.mean + reach
    for _ in range(MOST_ITERATIONS):
        miss, step = _toward(targets, table)
        close = np.abs(miss) < near
        low, high = np.where(miss > 0, guess, low), np.where(miss < 0, guess, high)
        guess = guess + step
        guess = np.where(close | ((low < guess) & (guess < high)), guess, (low + high) / 2)
        found[3:, :, who] = guess
        again = (~close & mixture.live & np.isfinite(table.sd)).any((0, 1))
        if not again.any():
            break
        mixture, who = mixture.take(again), who[again]
        guess, low, high = guess[..., again], low[..., again], high[..., again]
        table = evaluate(guess)
    return found


def _toward(targets: np.ndarray, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The miss on the probit scale, where a mixture is nearly linear, and a third-order step."""
    probit, density = ndtri(np.clip(table.below[1:], 0, 1)), table.density
    miss, width = targets - probit, np.exp(-(probit**2) / 2) / (np.sqrt(2 * np.pi) * density)
    bend = table.slope * width / density + probit
    return miss, width * miss * (1 - np.clip(miss * bend / 2, -0.5, 0.5))


def _scores(
    mixture: Mixture, rung: Rung, summary: np.ndarray, observed: np.ndarray, level: float
) -> np.ndarray:
    """The CRPS, integrated on either side of the observed value, and minus the log density."""
    centre = (summary[3] + summary[4]) / 2
    scale = (summary[4] - summary[3]) / (2 * ndtri((1 + level) / 2))
    # In the inverse sinh of the distance from the centre, heavy tails take few nodes.
    seen, nodes = np.arcsinh((observed - centre) / scale), np.polynomial.legendre.leggauss(15)
    inner = np.clip(seen, -3.5, 3.5)
    crps = scale * np.abs(np.sinh(seen) - np.sinh(inner))
    for end in (-3.5, 3.5):
        for unit, weight in zip(*(part.reshape(-1, 3, 1, 1) for part in nodes)):
            x = inner + (end - inner) * (unit + 1) / 2
            wrong = mixture.evaluate(rung, centre + scale * np.sinh(x)).below - (end > 0)
            crps += (weight * wrong**2 * np.cosh(x)).sum(0) * scale * np.abs(end - inner) / 2
    density = mixture.evaluate(rung, np.array([observed] * 3)).density[0]
    return np.array([crps, -np.log(density)])
