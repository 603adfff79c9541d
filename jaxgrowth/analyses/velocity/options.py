"""What a velocity analysis can be asked for."""

from dataclasses import dataclass, fields
from typing import Any

from jaxgrowth.errors import JaxgrowthError, require_choice, require_count, require_number

Density = int | str


@dataclass(frozen=True)
class Options:
    """Those of `velocity`, which describes them. The defaults are the paper's primary analysis."""

    start: float
    end: float
    min_visits: int = 5
    z_limit: float | None = 6.0
    baseline_by: float | None = None
    follow_up_from: float | None = None
    covariance: str = "independent"
    baseline_effect: bool = False
    residual: str = "independent"

    @classmethod
    def of(cls, **given: Any) -> "Options":
        for name in given:
            require_choice("velocity option", name, [option.name for option in fields(cls)])
        return cls(**given)

    def __post_init__(self) -> None:
        require_choice("covariance", self.covariance, ["independent", "unstructured"])
        require_choice("residual", self.residual, ["independent", "ar1"])
        require_choice("baseline_effect", self.baseline_effect, [False, True])
        require_number("start", self.start)
        require_number("end", self.end, above=self.start)
        if self.z_limit is not None:
            require_number("z_limit", self.z_limit, above=0)
        if self.baseline_by is not None:
            require_number("baseline_by", self.baseline_by)
        latest = self.end if self.follow_up_from is None else self.follow_up_from
        if require_number("follow_up_from", latest) > self.end:
            raise JaxgrowthError(f"follow_up_from cannot be after the end, {self.end:g}.")
        require_count("min_visits", self.min_visits, 2)


def read_density(density: Density) -> Density:
    """ "all", or a number of visits, which may come as text."""
    text = str(density).strip()
    if text == "all":
        return text
    if not (text.isdecimal() and len(text) < 10 and int(text) >= 2):
        raise JaxgrowthError(f"density is 'all' or a whole number from 2, not {density!r}.")
    return int(text)
