"""What a model says of each of a child's parameters, and the structure that follows from that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxgrowth.engine.integration.rules import USUAL_MEMORY
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.state_space.transition import Process
from jaxgrowth.errors import ModelError, require_choice


class Link(NamedTuple):
    """To a natural scale and back. Each way takes an array and its module, NumPy or JAX's."""

    report: Callable
    unbound: Callable


LINKS = {
    "identity": Link(lambda x, xp: x, lambda x, xp: x),
    "log": Link(lambda x, xp: xp.exp(x), lambda x, xp: xp.log(x)),
    "square": Link(lambda x, xp: xp.sqrt(x), lambda x, xp: x**2),
    "atanh": Link(lambda x, xp: xp.tanh(x), lambda x, xp: xp.arctanh(x)),
    "logit": Link(lambda x, xp: 1 / (1 + xp.exp(-x)), lambda x, xp: xp.log(x / (1 - x))),
    "loglog": Link(lambda x, xp: xp.exp(-xp.exp(x)), lambda x, xp: xp.log(-xp.log(x))),
}
ROLES = ("rate", "shape", "noise", "error", "outlier", "linear", "start")
"""In the engine's order."""
_SIGNS = {"real": 0.0, "positive": 1.0, "negative": -1.0}


@dataclass(frozen=True)
class Parameter:
    """One of a child's parameters, as your own `SDE` declares it.

    Covariates and a normal random effect add to it as it stands, on the scale of its link.

    Parameters
    ----------
    name : str
        Its label in results.
    role : {"rate", "shape", "noise", "linear"}
        "rate" is that of reversion, and "shape" anything else that the transition depends on
        nonlinearly. "noise" only scales the variance, and "linear" only moves the mean. The roles
        "error", "outlier" and "start" belong to the parameters that jaxgrowth adds.
    link : {"identity", "log", "square"}
        The parameter is this function of the rate, or of the noise's SD, divided by `factor`.
    support : {"real", "positive", "negative"}
        Only children within it are predicted and simulated.
    factor : float
        As under `link`: -1 for a parameter that is minus the rate.
    natural : bool
        Whether results show the value behind the link. Its covariates' effects and its random
        effect stay on the link's scale.
    anchor : float
        The SD of a weak normal penalty about the starting value, for what some cohorts barely
        identify. Zero is none.
    near : str
        Another parameter's name, to put that penalty on the difference from it.

    Examples
    --------
    >>> jg.Parameter("log_rate", "rate", link="log").role
    'rate'
    """

    name: str
    role: str
    link: str = "identity"
    support: str = "real"
    factor: float = 1.0
    natural: bool = False
    anchor: float = 0.0
    near: str = ""

    def __post_init__(self) -> None:
        for option, choices in (("role", ROLES), ("link", LINKS), ("support", _SIGNS)):
            require_choice(option, getattr(self, option), choices)
        links = {"rate": ("identity", "log"), "noise": ("log", "square")}
        allowed = links.get(self.role, LINKS if self.role in ("shape", "outlier") else ["identity"])
        require_choice(f"link for a {self.role} parameter", self.link, allowed)

    @property
    def sign(self) -> float:
        """Of its support. A rate that is not linked is positive, whatever was declared."""
        is_cut = self.role == "rate" and self.link == "identity"
        return float(np.sign(self.factor)) if is_cut else _SIGNS[self.support]

    @property
    def rank(self) -> int:
        """The engine cuts only its first parameter at zero, so one with a sign goes first."""
        return 0 if self.role == "shape" and self.sign else ROLES.index(self.role)

    def value(self, parameter: Any) -> Any:
        """The rate or the SD that `parameter` stands for."""
        return self.factor * LINKS[self.link].report(parameter, np)

    def standing_for(self, value: float) -> float:
        return float(LINKS[self.link].unbound(value / self.factor, np))


MEASUREMENT_SD = Parameter("measurement_sd", "error", support="positive")
OUTLIERS = (
    Parameter("outlier_share", "outlier", "logit", natural=True, anchor=1.5),
    Parameter("outlier_sd", "outlier", "log", natural=True, anchor=1.0),
)
START = Parameter("start", "start")
CLUSTER_SD = "sd(cluster)"


def cluster_ratio(outcome: str) -> str:
    """The name of the parameter by which a later outcome multiplies a cluster's level."""
    return f"cluster_ratio({outcome})"


class Term(NamedTuple):
    """A population coefficient: it adds `column` of the covariates to a child's `parameter`."""

    label: str
    parameter: int
    column: int


class Structure(NamedTuple):
    """A model's parameters, once its formulas have met data."""

    layout: Layout
    parameters: tuple[Parameter, ...]
    """A child's, in the layout's order."""
    terms: tuple[Term, ...]
    """In the order that they are shown."""
    shown: tuple[int, ...]
    """The parameters with a random effect, in the order that they are shown."""
    cluster: int | None = None
    """With clusters, the parameter that a cluster's level adds to."""

    @classmethod
    def of(
        cls,
        process: Process,
        parameters: Sequence[Parameter],
        terms: Sequence[tuple[str, int, int]],
        random: Sequence[int],
        *,
        correlated: bool,
        first_visit: Any,
        given: bool,
    ) -> "Structure":
        """The start, if there is one, is correlated with every other effect."""
        roles, size = [parameter.role for parameter in parameters], len(random)
        n_shape = roles.index("noise")
        if roles.count("noise") > 1 or sum(p.rank == 0 for p in parameters) > 1:
            raise ModelError("A model has one noise, and at most one rate or signed shape.")
        full = range(size) if correlated else [size - 1] * ("start" in roles)
        layout = Layout(
            process,
            n_shape=n_shape,
            n_linear=roles.count("linear"),
            log_noise=parameters[n_shape].link == "log",
            measured="error" in roles,
            first_visit=first_visit,
            given=given,
            random=tuple(sorted(random)),
            entries=tuple((i, j) for i in range(size) for j in range(i + 1) if i == j or i in full),
            rate_sign=parameters[0].sign if n_shape else 0.0,
            memory=USUAL_MEMORY * ("outlier" in roles),
        )
        return cls(layout, tuple(parameters), tuple(Term(*term) for term in terms), tuple(random))

    def in_clusters(self, level: str | None) -> "Structure":
        """`level` is a parameter that adds to every value. Lacking one, the model is given one."""
        if level in self.names:
            return self._replace(cluster=self.names.index(level))
        layout, new = self.layout, self.layout.linear.stop

        def moved(position: int) -> int:
            return position + (position >= new)

        random = tuple(map(moved, layout.random))
        return Structure(
            replace(layout, n_linear=layout.n_linear + 1, random=random, shifted=True),
            (*self.parameters[:new], Parameter("~cluster", "linear"), *self.parameters[new:]),
            tuple(term._replace(parameter=moved(term.parameter)) for term in self.terms),
            tuple(map(moved, self.shown)),
            new,
        )

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)

    def slots_among(self, larger: "Structure") -> np.ndarray | None:
        """Where its slots are, if `larger` only adds linear parameters and correlations."""
        own, other = self.layout, larger.layout

        def shared(structure: "Structure") -> tuple:
            layout, names = structure.layout, structure.names
            effects = [names[k] for k in layout.random]
            return names[: layout.linear.start], effects, layout.first_visit, layout.given

        is_within = {*self.names} <= {*larger.names} and {*own.entries} <= {*other.entries}
        if not is_within or shared(self) != shared(larger):
            return None
        entries = (other.n_parameters + other.entries.index(entry) for entry in own.entries)
        floor = [other.n_slots - 1] * own.has_start
        return np.array([*map(larger.names.index, self.names), *entries, *floor])

    def same_outcome(self, linear: Any) -> np.ndarray:
        """For each pair of these positions among the linear parameters: is the outcome one?"""
        outcome = np.asarray(linear) // max(self.layout.n_linear // self.layout.n_outcomes, 1)
        return np.equal.outer(outcome, outcome)

    @property
    def rate(self) -> Parameter | None:
        """The rate of reversion, if it is a constant. It is always the first parameter."""
        return self.parameters[0] if self.parameters[0].role == "rate" else None
