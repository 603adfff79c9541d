"""Maximising on a ladder of ever finer quadrature rules, and judging convergence.

Rung 0 is a rough rule to get near, rung 1 a fine one for the Hessian, and the rest check it.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxgrowth.engine.integration.refinement import refine
from jaxgrowth.inference.optimise.ascent import Points, climb, newton_step
from jaxgrowth.inference.optimise.batches import apply, inner, is_definite, put
from jaxgrowth.inference.optimise.objective import REACH, Objective
from jaxgrowth.progress import report

MAX_HESSIANS = 12
# A gain is the squared length of the Newton step, in standard errors.
ROUGH_GAIN = 0.5
STEADY_GAIN = 0.01
FINAL_GAIN = 4e-4
MEMORY_SLACK = 25  # a longer memory usually cuts the error by far more than finer nodes do
NOT_FINITE = "the likelihood is not finite beside the optimum"
NOT_ZERO = "the gradient is not yet zero"


class Optima(NamedTuple):
    points: Points
    """The last evaluations, which are one small Newton step short of `x`."""
    x: np.ndarray
    loglik: np.ndarray
    failure: np.ndarray
    """Why each did not converge, or nothing."""
    unsettled: np.ndarray
    """How far the log-likelihood moved between the two finest rules, if that was not negligible."""


def _logliks(points: Points) -> np.ndarray:
    return np.array([detail.loglik for detail in points.detail])


def approach(objective: Objective, points: Points, enough: Any = None) -> Points:
    """Get near the optima cheaply, from the curvature that the scores suggest."""
    if enough is None:
        # The rough rule's own bias grows with the cohort, and there is no use in getting closer.
        enough = ROUGH_GAIN * np.maximum(1, objective.n_children[points.problem] / 1000)
    points, usable = points.copy(), points.finite
    if usable.any():
        points.curvature[usable] = objective.rough_curvature(points[usable])
    return climb(objective, points, enough, far=True)[0]


def maximise(objective: Objective, vectors: Any) -> Optima:
    """The whole ascent, from a vector for each problem."""
    return converge(objective, approach(objective, objective.begin(vectors)))


def make_definite(objective: Objective, points: Points) -> np.ndarray:
    """Mend the points' curvature. Gives a direction in which it was clearly not positive, or 0."""
    rough, direction = objective.rough_curvature(points), 0 * points.x
    for k, (usual, curvature) in enumerate(zip(rough, points.curvature)):
        if is_definite(curvature - 1e-7 * usual):
            continue
        size = np.sqrt(np.abs(np.diag(usual)))[:, None]
        values, axes = np.linalg.eigh(usual / size / size.T)
        lengths = np.sqrt(np.maximum(values, 1e-14))
        root, inverse = size * axes * lengths, axes / lengths / size
        values, axes = np.linalg.eigh(inverse.T @ curvature @ inverse)
        curvature[:] = (root @ axes * np.maximum(np.abs(values), 1e-7)) @ (root @ axes).T
        direction[k] = inverse @ axes[:, 0] * (values[0] < -1e-3)
    return direction


def _escape(objective: Objective, points: Points, direction: np.ndarray) -> np.ndarray:
    """Move points off saddles, and say which. An SD of zero is stationary, maximum or not."""
    direction = direction * np.copysign(1, inner(direction, points.gradient))[:, None]
    size = np.max(np.abs(direction) / objective.own(points)[0].scale, axis=1)
    step = direction * (REACH / np.maximum(size, REACH / 4))[:, None]
    least, moved = np.where(objective.noise(points)[1], 5e-3, 1e-3), np.zeros(len(step), bool)
    for shrink in 3.0 ** np.arange(4 * size.any()):
        who = np.flatnonzero((size > 0) & ~moved)
        trial = objective.at(points[who], points.x[who] + step[who] / shrink)
        moved[who] = higher = trial.value > points.value[who] + least[who]
        put(points, who[higher], trial[higher])
    return moved


def converge(objective: Objective, points: Points) -> Optima:
    """From near the optima, with each answer checked against finer rules."""
    points, count = points.copy(), len(points.x)
    rung, top = np.maximum(points.rung, 1), objective.top[points.problem]
    # A Hessian taken this near the optimum is good to a fraction of a percent.
    near = np.minimum(4e-6 * objective.n_children[points.problem], 1.0)
    step, unsettled, last = 0 * points.x, np.zeros(count), np.full(count, -np.inf)
    failure = np.full(count, NOT_ZERO, object)
    failure[~points.finite] = "the likelihood is not finite at the starting values"
    waiting = points.finite

    def keep(who: np.ndarray, usable: np.ndarray) -> np.ndarray:
        failure[who[~usable]], waiting[who[~usable]] = NOT_FINITE, False
        return who[usable]

    for _ in range(MAX_HESSIANS):
        moving = waiting & (points.rung != rung)
        put(points, moving, objective.at(points.replace(rung=rung)[moving], points.x[moving]))
        if len(who := keep(np.flatnonzero(waiting), points.finite[waiting])) == 0:
            break
        here, stalled = climb(objective, points[who], near[who] / 2)
        put(points, who, here)
        too_coarse = stalled & objective.noise(here)[1] & (rung[who] < top[who] - 1)
        rung[who[too_coarse]] += 1
        if len(who := who[~too_coarse]) == 0:
            continue

        report("Computing standard errors")
        points.curvature[who] = objective.curvature(points[who])
        if len(who := keep(who, np.isfinite(points.curvature[who]).all((1, 2)))) == 0:
            continue
        escaped = _escape(objective, here := points[who], make_definite(objective, here))
        put(points, who, here)
        gain = newton_step(objective, here)[1]
        # Along a flat, bending valley the promised gain is never had.
        creeping = (here.value < last[who] + 5e-3) & (gain < 1)
        last[who[~escaped]] = here.value[~escaped]
        ready = ~escaped & ((gain <= 4 * near[who]) | creeping)
        if len(who := who[ready]) == 0:
            continue

        here = here[ready]
        found, step[who], verdict, change = _check(objective, here)
        away, climbed = found.x + step[who] - here.x, found.rung - here.rung
        moved = inner(away, apply(here.curvature, away))
        stale = (moved > np.maximum(100 * near[who], 0.1 * creeping[ready])) | (climbed > 2)
        waiting[who] = stale = (stale & (verdict == "")) | (verdict == NOT_ZERO)
        failure[who], step[who[stale]] = np.where(stale, NOT_ZERO, verdict), 0
        unsettled[who] = np.where(climbed > 0, change, unsettled[who])
        # Where even the finest rule moved the answer, going back a rung would only undo that.
        rung[who] += np.where(unsettled[who] > 0, climbed, np.maximum(climbed - 1, 0))
        put(points, who, found)
    loglik = _logliks(points) + np.nan_to_num(inner(step, points.gradient) / 2)
    return Optima(points, points.x + step, loglik, failure, unsettled)


def _trusted(objective: Objective, points: Points) -> np.ndarray:
    """The gain of a last step that needs no check. Slopes are exact where no node moves."""
    return np.where(objective.noise(points)[1], 4 * FINAL_GAIN, 4 * STEADY_GAIN)


def _check(objective: Objective, points: Points) -> tuple[Points, Any, np.ndarray, np.ndarray]:
    """Take Newton steps on finer rules until two agree. The finer is then far closer still.

    Gives the points, a last small step, any failure, and any change that was not negligible.
    """
    report("Checking the quadrature")
    found, top = points.copy(), objective.top[points.problem]
    tolerance = np.maximum(0.01, 3e-5 * objective.n_children[points.problem])
    (gain, change), lost = np.zeros((2, len(top))), np.zeros(len(top), bool)
    finer, memory = (
        np.flatnonzero(points.rung < top),
        np.array([x.memory for x in objective.ladder]),
    )

    def attempt(_: int, cases: np.ndarray) -> np.ndarray:
        here = found[who := finer[cases]]
        step, promised = newton_step(objective, here)
        # A step that is long in a flat valley would leave it, and the finer rule would be blamed.
        short = (np.abs(step) < objective.reach(here) / (4 * REACH)).all(1)
        step, promised = step * short[:, None], promised * short
        trial = objective.at(here.replace(rung=here.rung + 1), here.x + step)
        climbed, lost[who] = (
            climb(objective, trial, _trusted(objective, trial) / 4)[0],
            ~trial.finite,
        )
        put(found, who[trial.finite], climbed.replace(curvature=here.curvature)[trial.finite])
        with np.errstate(invalid="ignore"):
            change[who] = np.abs(trial.value - here.value - promised / 2)
            # The gain that was had, since along a flat valley noise in the gradient promises more.
            gain[who] = 2 * (climbed.value - trial.value)
        slack = np.where(memory[trial.rung] > memory[here.rung], MEMORY_SLACK, 1)
        change[who] /= slack
        most = np.clip(2e-4 * objective.n_children[here.problem], STEADY_GAIN, slack * STEADY_GAIN)
        steady = (gain[who] < most) & (change[who] < tolerance[who])
        return steady | lost[who] | (trial.rung == top[who])

    refine(range(len(objective.ladder)), len(finer), attempt)
    here = points[finest := points.rung == top]
    enough = np.where(objective.noise(here)[1], FINAL_GAIN, FINAL_GAIN / 1000)
    put(found, finest, climb(objective, here, enough)[0].replace(curvature=here.curvature))
    step, left = newton_step(objective, found)
    moving = (gain > 1) & (change > 10 * tolerance)
    reasons = [NOT_FINITE, NOT_ZERO, "the estimates still move when the quadrature is refined"]
    failure = np.select([lost, left > 1, moving], reasons, "")  # type: ignore[arg-type]
    trusted = (left < _trusted(objective, found))[:, None]
    return found, np.where(trusted, step, 0), failure, np.where(change > tolerance, change, 0)
