"""Streams against vectorised NumPy, and forecasting against fitting."""

import numpy as np

import jaxgrowth as jg
from benchmarks.common import COLUMNS, best_of, paper_cohort, paper_model
from benchmarks.peers import streams_numpy


def _streams(n_children: int, target: float) -> dict:
    cohort = jg.read_cohort(paper_cohort(n_children), **COLUMNS)
    fit = jg.fit(paper_model(), cohort)
    second, params = (cohort.per_child("site")[0] == "TZ").to_numpy(), fit.params
    effects = fit.random_effects.reindex(columns=[p.name for p in fit.model.own], fill_value=0.0)
    own = {
        name: params[name] + params.get(f"{name}:site[T.TZ]", 0) * second + effect.to_numpy()
        for name, effect in effects.items()
    }
    first = (cohort.days[cohort.first] / fit.model.time_scale, cohort.values[cohort.first])
    ours, theirs = jg.streams(fit), streams_numpy.streams(own, *first, 0)
    np.testing.assert_allclose(*(t.query("fold == 0")["z"] for t in (ours, theirs)), atol=1e-6)
    return {
        "work": f"Streams, the paper's grid, {n_children:,} children",
        "peer": "vectorised NumPy",
        "peer_seconds": best_of(lambda: streams_numpy.streams(own, *first, 0)),
        "seconds": best_of(lambda: jg.streams(fit)),
        "target": target,
    }


def _forecast(n_children: int) -> dict:
    cohort = jg.read_cohort(paper_cohort(n_children), **COLUMNS)
    fit, history = jg.fit(paper_model(), cohort), cohort.select(cohort.days < 380)
    return {
        "work": f"Forecast 12 ages from the first year, {n_children:,} children",
        "peer": "fitting them",
        "peer_seconds": best_of(lambda: jg.fit(paper_model(), cohort), 2),
        "seconds": best_of(lambda: jg.forecast(fit, history, np.arange(13, 25) * 30.4375), 2),
        "target": 1.0,
    }


def run(small: int = 236, large: int = 23_600, forecast: int = 46_000) -> list[dict]:
    return [_streams(small, 1.0), _streams(large, 3.0), _forecast(forecast)]


if __name__ == "__main__":
    for row in run():
        print(row)
