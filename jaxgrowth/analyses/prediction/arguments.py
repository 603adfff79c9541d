"""Checks of the arguments that the predictions share."""

from collections.abc import Collection

from jaxgrowth.errors import JaxgrowthError, require_count, require_number
from jaxgrowth.inference.estimands.groups import By
from jaxgrowth.inference.estimands.profiles import Setting
from jaxgrowth.inference.estimands.tables import Query
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.models.specification import Population


def populations_of(fit: Estimate, draws: int) -> list[Population]:
    if not hasattr(fit, "populations"):
        raise JaxgrowthError(f"Expected a Fit or a Posterior first, but got {type(fit).__name__}.")
    require_count("draws", draws)
    return fit.populations(draws)


def query_of(
    fit: Estimate,
    columns: Collection[str],
    by: By,
    at: Setting | None,
    level: float,
    extrapolate: bool,
    draws: int,
    device: str | None,
) -> Query:
    """From the options of `population_mean`, for a result that has `columns`."""
    require_count("draws", draws)
    populations_of(fit, 1)
    basis, at = fit.basis(draws)._replace(device=device or fit.device), {} if at is None else at
    groups = basis.groups(by, columns, at)
    return Query(basis, groups, at, require_number("level", level, 0, 1), bool(extrapolate))
