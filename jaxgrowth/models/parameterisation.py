"""Between the labelled parameters that users see and the vector that the engine works on.

The vector holds the terms' coefficients, then the clusters' SD if there are any, then the free
entries of the random effects' Cholesky factor. Every vector is valid, and an SD of zero is an
ordinary point of it.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.engine.likelihood.marginal import SlotMap
from jaxgrowth.errors import ModelError, listing, unknown
from jaxgrowth.models.parameters import CLUSTER_SD, LINKS, Link, Structure, Term

# With no floor, a start of no variance would give a child seen at entry a density of 0 / 0.
LEAST_FLOOR = 1e-5


def jacobian(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    """By the complex step, which is exact. `function` maps over leading axes, as this does."""
    steps = np.expand_dims(np.eye(x.shape[-1]), tuple(range(1, x.ndim)))
    return np.moveaxis(function(x + 1e-30j * steps).imag, 0, -1) * 1e30


def _canonical(label: str) -> str:
    """A label, whatever its spaces and the order of a correlation's pair."""
    label = label.replace(" ", "")
    pair = re.fullmatch(r"cor\((.*)\)", label)
    return f"cor({','.join(sorted(pair[1].split(',')))})" if pair else label


@dataclass(frozen=True, eq=False)
class Parameterisation:
    """Methods that take `xp` work on NumPy or JAX arrays, and map over leading axes.

    `floor` is the least SD of the start given the other effects.
    """

    structure: Structure

    @property
    def n_terms(self) -> int:
        return len(self.structure.terms)

    @cached_property
    def cluster(self) -> list[int]:
        """The element of `sd(cluster)`, if there is one."""
        return [] if self.structure.cluster is None else [self.n_terms]

    @cached_property
    def n_columns(self) -> int:
        """Of the covariates. `sd(cluster)` multiplies one more, the cluster's standard normal."""
        return 1 + max(term.column for term in self.structure.terms)

    @property
    def first_entry(self) -> int:
        return self.n_terms + len(self.cluster)

    @property
    def size(self) -> int:
        return self.first_entry + len(self.structure.layout.entries)

    @cached_property
    def slot_map(self) -> SlotMap:
        terms, layout = self.structure.terms, self.structure.layout
        entries = range(layout.n_parameters, layout.n_parameters + len(layout.entries))
        pairs = [(term.parameter, term.column) for term in terms]
        if self.structure.cluster is not None:
            pairs.append((self.structure.cluster, self.n_columns))
        return SlotMap(*np.transpose([*pairs, *((slot, 0) for slot in entries)]))

    @cached_property
    def unknown_cluster_map(self) -> SlotMap:
        """For a child of no particular cluster: `sd(cluster)` is then a slot, after the others."""
        slot, column = map(np.copy, self.slot_map)
        slot[self.cluster], column[self.cluster] = self.structure.layout.n_slots, 0
        return SlotMap(slot, column)

    def by_element(self, by_column: Any, for_cluster: float) -> np.ndarray:
        """A value for each element, from one for each covariate."""
        return np.append(by_column, for_cluster)[self.slot_map.column]

    @cached_property
    def owner(self) -> np.ndarray:
        """The child's parameter that each element of the vector moves."""
        layout = self.structure.layout
        rows = [layout.random[i] for i, _ in layout.entries]
        return np.array([*self.slot_map.slot[: self.first_entry], *rows], dtype=int)

    @cached_property
    def links(self) -> list[Link | None]:
        """For each element, the link that results show it behind, if any."""
        own = ((self.structure.parameters[k], column) for _, k, column in self.structure.terms)
        links = [LINKS[p.link] if p.natural and not column else None for p, column in own]
        return links + [None] * (self.size - self.n_terms)

    def with_role(self, *roles: str) -> np.ndarray:
        """Which elements belong to a parameter that has one of `roles`."""
        return np.array([p.role in roles for p in self.structure.parameters])[self.owner]

    @cached_property
    def anchored(self) -> np.ndarray:
        """Which elements belong to a parameter that declares an anchor."""
        return np.array([p.anchor > 0 for p in self.structure.parameters])[self.owner]

    @cached_property
    def is_term(self) -> np.ndarray:
        return np.arange(self.size) < self.n_terms

    @cached_property
    def linear(self) -> np.ndarray:
        """The elements that only move the mean, and do so linearly."""
        return self.is_term & self.with_role("linear", "start")

    @cached_property
    def errors(self) -> np.ndarray:
        """The terms of the measurement SD, which may all change sign together."""
        return np.flatnonzero(self.is_term & self.with_role("error"))

    @cached_property
    def roots(self) -> np.ndarray:
        """The elements that act through their squares, so that zero is their boundary."""
        entries = enumerate(self.structure.layout.entries, self.first_entry)
        diagonal = [k for k, (i, j) in entries if i == j]
        return np.array(diagonal + self.error_root + self.cluster, int)

    @cached_property
    def error_root(self) -> list[int]:
        """The measurement SD's element, if there is one and it has no covariates."""
        return self.errors.tolist() if len(self.errors) == 1 else []

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The correlated effects, as positions in the factor. The start leads its pairs."""
        layout = self.structure.layout
        shown = [layout.random.index(p) for p in self.structure.shown]
        start = len(shown) - 1 if layout.has_start else None
        free = {*layout.entries, *((j, i) for i, j in layout.entries)}
        pairs = [(j, i) if j == start else (i, j) for i, j in combinations(shown, 2)]
        return sorted((pair for pair in pairs if pair in free), key=lambda pair: pair[0] == start)

    @cached_property
    def _listed(self) -> list[tuple[str, str]]:
        """Each label and its kind, in the order terms, SDs, correlations."""
        structure = self.structure
        names = [structure.names[p] for p in structure.layout.random]

        def kind(term: Term) -> str:
            parameter = structure.parameters[term.parameter]
            if term.column or not (parameter.natural or parameter.role == "error"):
                return "fixed"
            return "rho" if parameter.link in ("atanh", "loglog") else "sd"

        return [
            *((term.label, kind(term)) for term in structure.terms),
            *((CLUSTER_SD, "sd") for _ in self.cluster),
            *((f"sd({structure.names[p]})", "sd") for p in structure.shown),
            *((f"cor({names[i]},{names[j]})", "cor") for i, j in self.pairs),
        ]

    @cached_property
    def _order(self) -> np.ndarray:
        """Terms that describe the errors are shown last."""
        last = [kind != "fixed" and k < self.n_terms for k, (_, kind) in enumerate(self._listed)]
        return np.argsort(last, kind="stable")

    @cached_property
    def labels(self) -> list[str]:
        return [self._listed[k][0] for k in self._order]

    @property
    def index(self) -> pd.Index:
        return self._index.copy()

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.labels)

    @cached_property
    def kinds(self) -> np.ndarray:
        """For each label: "fixed", "sd" (or anything else that is positive), "cor" or "rho"."""
        return np.array([self._listed[k][1] for k in self._order])

    @cached_property
    def elements(self) -> np.ndarray:
        """For each label, the element of the vector that stands for it most directly."""
        layout = self.structure.layout
        diagonal = [(layout.random.index(p),) * 2 for p in self.structure.shown]
        entries = [*diagonal, *((max(pair), min(pair)) for pair in self.pairs)]
        rest = [self.first_entry + layout.entries.index(entry) for entry in entries]
        return np.array([*range(self.first_entry), *rest])[self._order]

    def label_of(self, element: int | np.integer) -> str:
        return self.labels[list(self.elements).index(int(element))]

    def factor(self, vector: Any, xp: Any = np) -> Any:
        """The random effects' Cholesky factor, in the layout's order, without the floor."""
        layout = self.structure.layout
        basis = np.zeros((len(layout.entries), len(layout.random), len(layout.random)))
        for k, entry in enumerate(layout.entries):
            basis[k][entry] = 1
        return xp.tensordot(vector[..., self.first_entry :], basis, 1)

    def covariance(self, vector: Any, floor: float, xp: Any = np) -> Any:
        """Of the random effects, in the layout's order."""
        factor = self.factor(vector, xp)
        extra = np.zeros((1,) * (factor.ndim - 2) + factor.shape[-2:])
        extra[..., -1:, -1:] = floor**2 * self.structure.layout.has_start
        return factor @ xp.swapaxes(factor, -1, -2) + extra

    def report(self, vector: Any, floor: float, xp: Any = np) -> Any:
        """The values that go with `labels`. A correlation with an effect of no variance is 0."""
        structure = self.structure
        links = enumerate(self.links[: self.n_terms])
        values = [link.report(vector[..., k], xp) if link else vector[..., k] for k, link in links]
        for k in self.errors:
            values[k] = values[k] * xp.where(vector[..., self.errors[0]].real < 0, -1, 1)
        values += [vector[..., k] * xp.where(vector[..., k].real < 0, -1, 1) for k in self.cluster]
        covariance = self.covariance(vector, floor, xp)
        sd = xp.sqrt(xp.diagonal(covariance, axis1=-2, axis2=-1))
        safe = xp.where(sd.real > 0, sd, 1)
        values += [sd[..., structure.layout.random.index(p)] for p in structure.shown]
        values += [covariance[..., i, j] / (safe[..., i] * safe[..., j]) for i, j in self.pairs]
        return xp.stack([values[k] for k in self._order], axis=-1)

    def ordered(self, params: Mapping[str, Any]) -> list[Any]:
        """The values of `labels`, however `params` spaces them."""
        known = set(map(_canonical, self.labels))
        if extra := [label for label in dict(params) if _canonical(label) not in known]:
            raise ModelError(unknown("parameter", extra[0], self.labels))
        given = {_canonical(label): value for label, value in dict(params).items()}
        if missing := [label for label in self.labels if _canonical(label) not in given]:
            raise ModelError(f"These parameters have no value: {listing(missing, 20)}.")
        return [given[_canonical(label)] for label in self.labels]

    def unreported(self, values: Any, cholesky: Callable, xp: Any = np) -> Any:
        """The vector behind the values of `labels`."""
        own, layout = values[np.argsort(self.elements)], self.structure.layout
        pairs = zip(self.links[: self.first_entry], own)
        terms = [link.unbound(value, xp) if link else value for link, value in pairs]
        spreads = self.factor(own, xp)  # with SDs on the diagonal, and correlations below it
        sd, lower = xp.diag(spreads), xp.tril(spreads, -1)
        factor = sd[:, None] * cholesky(lower + lower.T + xp.eye(len(sd)))
        return xp.array([*terms, *(factor[entry] for entry in layout.entries)])

    @np.errstate(all="ignore")
    def vector(self, params: Mapping[str, float]) -> np.ndarray:
        """From values keyed by `labels`. It goes with a floor of `LEAST_FLOOR`."""
        values = np.array(self.ordered(params), float)
        for label, kind, k, value in zip(self.labels, self.kinds, self.elements, values):
            bad = {"sd": value < 0, "cor": abs(value) > 1 + 1e-12}.get(kind, False)
            if bad or not np.isfinite((self.links[k] or LINKS["identity"]).unbound(value, np)):
                raise ModelError(f"{label} cannot be {value:g}.")
        return self.unreported(values, semidefinite_factor)


def semidefinite_factor(correlation: np.ndarray) -> np.ndarray:
    """A Cholesky factor that allows for correlations on their boundary, as fitted ones can be."""
    factor = np.zeros_like(correlation)
    for j in range(len(factor)):
        column = correlation[j:, j] - factor[j:, :j] @ factor[j, :j]
        if column[0] > 1e-14:
            factor[j:, j] = column / np.sqrt(column[0])
    if not np.allclose(factor @ factor.T, correlation, rtol=0, atol=1e-4):
        raise ModelError("No random effects can have all of these correlations at once.")
    return factor
