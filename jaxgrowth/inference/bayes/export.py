"""A Posterior in ArviZ's form."""

from typing import Any

import numpy as np

from jaxgrowth.errors import JaxgrowthError

MAX_LOGLIKS = 2**28
_TYPES = {"diverging": bool, "n_steps": int}


def to_arviz(posterior: Any, log_likelihood: bool) -> Any:
    """An `InferenceData` under ArviZ 0.x, and a `DataTree` under 1.x."""
    try:
        import arviz
    except ImportError as error:
        raise JaxgrowthError("This needs ArviZ. Install it with: pip install arviz") from error

    # A DataTree reads a slash as a path, so one in a label becomes the division sign.
    names = [label.replace("/", "÷") for label in posterior.spec.parameters.labels]
    groups: Any = {"posterior": dict(zip(names, np.moveaxis(posterior.values, -1, 0)))}
    if posterior.statistics:
        statistics = posterior.statistics.items()
        groups["sample_stats"] = {k: v.astype(_TYPES.get(k, float)) for k, v in statistics}
    options: dict[str, Any] = {}
    if log_likelihood:
        ids = posterior.data.cohort.cluster_ids
        unit, units = ("cluster", "clusters") if posterior.n_clusters else ("child", "children")
        if len(ids) * len(posterior.pooled) > MAX_LOGLIKS:
            raise JaxgrowthError(
                f"{len(ids):,} {units} by {len(posterior.pooled):,} draws is over the limit of "
                f"{MAX_LOGLIKS:,} log-likelihoods. Take fewer draws, or pass log_likelihood=False."
            )
        children = [" ".join(map(str, key)) for key in ids] if ids.nlevels > 1 else ids.tolist()
        groups["log_likelihood"] = {"visits": posterior.log_likelihood}
        options = {"coords": {unit: children}, "dims": {"visits": [unit]}}
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, **options)
    return arviz.from_dict(groups, **options)
