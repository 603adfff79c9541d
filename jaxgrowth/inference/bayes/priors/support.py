"""The interval on which a NumPyro distribution has density.

Its own `support` can be far wider. A transformed distribution declares only its last transform's
range, and a mixture only its first part's, and `log_prob` may be finite outside the true interval.
"""

from typing import Any

import numpy as np

from jaxgrowth.errors import ModelError


def support(distribution: Any) -> tuple[float, float]:
    """The two ends. It raises if the distribution is not a density on one interval."""
    import numpyro.distributions as dist

    wrappers = (dist.ExpandedDistribution, dist.Independent, dist.MaskedDistribution)
    if isinstance(distribution, wrappers):
        return support(distribution.base_dist)
    if isinstance(distribution, dist.Delta):
        raise ModelError("is a single point. To hold a parameter, give it a narrow prior")
    if isinstance(distribution, dist.FoldedDistribution):
        low, high = support(distribution.base_dist)
        return max(low, -high, 0.0), max(-low, high)
    if isinstance(distribution, dist.TransformedDistribution):
        ends = support(distribution.base_dist)
        for transform in distribution.transforms:
            ends = _through(transform, ends)
        return _within(ends, distribution.support)
    if isinstance(distribution, dist.MixtureGeneral):
        return _mixed(distribution.component_distributions)
    if isinstance(distribution, dist.MixtureSameFamily):
        return support(distribution.component_distribution)
    return _declared(distribution.support)


def _one(bound: Any) -> float:
    if len(values := np.unique(np.asarray(bound, float))) > 1:
        raise ModelError("mixes parts with different supports. Use MixtureGeneral for it")
    return float(values[0])


def _declared(constraint: Any) -> tuple[float, float]:
    while hasattr(constraint, "base_constraint"):
        constraint = constraint.base_constraint
    low = getattr(constraint, "lower_bound", -np.inf)
    return _one(low), _one(getattr(constraint, "upper_bound", np.inf))


def _within(ends: tuple[float, float], constraint: Any) -> tuple[float, float]:
    low, high = np.clip(ends, *_declared(constraint))
    return float(low), float(high)


def _through(transform: Any, ends: tuple[float, float]) -> tuple[float, float]:
    """The image of an interval. A transform with a density is monotone, so its ends decide."""
    from numpyro.distributions import transforms

    if isinstance(transform, transforms.ComposeTransform):
        for part in transform.parts:
            ends = _through(part, ends)
        return ends
    if isinstance(transform, transforms.AbsTransform):
        raise ModelError("has no density under AbsTransform. Use FoldedDistribution")
    images = [_one(transform(np.float64(end))) for end in _within(ends, transform.domain)]
    return min(images), max(images)


def _mixed(parts: list) -> tuple[float, float]:
    """The union of the parts' intervals. NumPyro confines each to the one that it declares."""
    intervals = [support(part) for part in parts]
    lows, highs = np.transpose(sorted(intervals))
    if (lows[1:] > np.maximum.accumulate(highs)[:-1]).any():
        raise ModelError("has a gap, which a sampler cannot cross. Sample under each part in turn")
    whole = float(lows[0]), float(highs.max())
    for part, ends in zip(parts, intervals):
        if not np.allclose(ends, _within(whole, part.support)):
            raise ModelError("has a part that hides its bounds. Give its transform a `domain`")
    return whole
