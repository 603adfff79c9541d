"""Formulas. formulaic expands their terms and codes the levels; each factor is computed here."""

from jaxgrowth.models.formulas.encoding import Encoding, encode
from jaxgrowth.models.formulas.rare import rare_levels
from jaxgrowth.models.formulas.syntax import variables

__all__ = ["Encoding", "encode", "rare_levels", "variables"]
