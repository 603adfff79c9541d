"""JointSDE beside the brute force of benchmarks/peers/joint_exact.py."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import softmax

import jaxgrowth as jg
from benchmarks.peers import joint_exact
from benchmarks.peers.joint_exact import Truth, covariance

NORMAL = Truth(share=0, powers=(0.2, -0.3))
ROBUST = NORMAL._replace(share=0.1)
MODEL = jg.JointSDE("1", measurement_error=True)


def cohort_of(frame, **options):
    outcomes = [name for name in joint_exact.NAMES if name in frame]
    return jg.read_cohort(
        frame, id="id", age="agedays", age_unit="days", outcome=outcomes, **options
    )


def for_openmx():
    truth = Truth(share=0, age_offset=None, start=covariance([0.5, 0.72], 0.1))
    return joint_exact.simulate(200, 1, truth, visits=20, gap=24, missing=0.1)


@cache
def frame():
    visits = joint_exact.simulate(250, 3, NORMAL, visits=13, gap=45, missing=0.1)
    visits["sex"] = np.where(visits["id"] % 2, "M", "F")
    return visits.assign(village=visits["id"] % 25)


@cache
def fit():
    return jg.fit(MODEL, cohort_of(frame()))


def known(truth):
    """A fit whose estimates are the `truth`."""
    spec = fit().spec
    spec = replace(
        spec, model=replace(spec.model, measurement_error="robust" if truth.share else True)
    )
    vector = spec.parameters.vector(truth.params())
    errors = 1e-12 * np.eye(len(vector))
    bound = fit().bound._replace(spec=spec)
    return replace(fit(), spec=spec, bound=bound, vector=vector, vector_covariance=errors)


def given(truth, days, values, age):
    """For each set of outliers: its chance, and the true values' mean and covariance at `age`."""
    t, y = np.append(days, age) / 365.25, np.vstack([values, np.full(2, np.nan)])
    seen, true = ~np.isnan(y.ravel()), joint_exact.true_covariance(truth, t)[-2:]
    odd, densities, wholes = zip(*joint_exact.cases(truth, t, y))
    gains = [true[:, seen] @ np.linalg.inv(whole[seen][:, seen]) for whole in wholes]
    means = [truth.mean + gain @ (y - truth.mean).ravel()[seen] for gain in gains]
    left = [true[:, -2:] - gain @ true[:, seen].T for gain in gains]
    return np.array(odd), softmax(densities), np.array(means), np.array(left)
