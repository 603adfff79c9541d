"""Simulated example cohorts."""

from jaxgrowth.datasets.length_and_weight import length_and_weight, length_and_weight_fit
from jaxgrowth.datasets.length_for_age import length_for_age
from jaxgrowth.datasets.two_site import (
    TWO_SITE_DESIGN,
    TWO_SITE_MODEL,
    TWO_SITE_PARAMS,
    two_site,
    two_site_fit,
)

__all__ = [
    "TWO_SITE_DESIGN",
    "TWO_SITE_MODEL",
    "TWO_SITE_PARAMS",
    "length_and_weight",
    "length_and_weight_fit",
    "length_for_age",
    "two_site",
    "two_site_fit",
]
