"""A stepwise search among polynomial SDEs and linear mixed models, like for like."""

from jaxgrowth.inference.search.driver import search
from jaxgrowth.inference.search.result import Search

__all__ = ["Search", "search"]
