"""GrowthSDE for two or three outcomes together, each of which may move the others."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, replace
from itertools import combinations, permutations
from typing import Any, Self

import numpy as np

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.data.options import spelled
from jaxgrowth.data.outcomes import as_joint
from jaxgrowth.errors import ModelError, listing, require_choice
from jaxgrowth.models.base import Encoded, Encodings
from jaxgrowth.models.parameters import OUTLIERS, Parameter, Structure, cluster_ratio
from jaxgrowth.models.sde.growth import GrowthSDE, curve_names
from jaxgrowth.models.sde.joint_process import JointGrowth, Key
from jaxgrowth.models.starting_values import Guess, Typical

_CLUSTER = "~cluster"
_KINDS = {
    # The link, the anchor and the meaning, of which {0} and {1} are outcomes.
    "drift": ("identity", 2.0, "how fast {0} rises, a year, while {1} is one unit above its level"),
    "rate": ("log", 2.0, "the speed at which a deviation in {0} fades of itself"),
    "age_offset": ("log", 3.0, GrowthSDE.glosses["age_offset"]),
    "deviation_sd": ("log", 1.5, "the SD that {0}'s own shocks would give its deviation"),
    "shock_cor": ("atanh", 1.5, "the correlation between true changes in {0} and {1}"),
    "start_sd": ("log", 0.5, "the SD of the deviation in {0} at the cohort's entry"),
    "start_cor": ("atanh", 1.0, "the correlation between the deviations at entry"),
    "measurement_sd": ("log", 1.5, "the SD of the error of measurement in {0}"),
    "measurement_power": ("identity", 0.5, "the power of age in the SD of {0}'s error"),
    "measurement_cor": ("atanh", 1.5, "the correlation between the errors in {0} and {1}"),
    "outlier_sd": ("log", 1.0, "the SD of a gross error in {0}"),
    "outlier_cor": ("atanh", 1.0, "the correlation between gross errors in {0} and {1}"),
    "cluster_ratio": ("identity", 2.0, "what a cluster's level adds to {0}, for each unit of it"),
}
_TAKE_COVARIATES = ["mean", "level", "drift", "rate", "age_offset", "deviation_sd", "start_sd"]
_TAKE_COVARIATES += ["measurement_sd", "outlier_sd", "outlier_share"]


class JointSDE(GrowthSDE):
    """`GrowthSDE` for two or three outcomes, whose deviations may move each other.

    The deviations follow `dD = A D pace dt + G sqrt(pace) dW` on one clock. `drift(zlen<-zwfl)` is
    the entry of `A` by which weight-for-length moves length, and `response` gives its meaning in z.
    The levels, starts, shocks, errors and outliers are each correlated between the outcomes, so a
    length that two scores share does not pass for a lead. A visit may lack some outcomes.

    Parameters
    ----------
    mean : str, optional
        A formula in `t`, the age in years, and the columns. Each outcome has its own coefficients.
        The default is a natural spline in `log(t + 0.08)`.
    covariates : dict, optional
        Formulas in columns that describe a child, by what they act on: "mean", "level", "drift",
        "rate", "age_offset", "deviation_sd", "start_sd", "measurement_sd", "outlier_sd" or
        "outlier_share". Each acts on every outcome, with coefficients of its own.
    without : str or list of str
        Cross-effects to leave out, as in "zlen<-zwfl", or "all". `compare` then tests them.
    pace : {"falling", "constant"}
        With "constant" neither the pace of growth nor the errors' SDs change with age.
    outcomes : list of str, optional
        The default is the cohort's, or in a simulation those that the parameters name.
    random : list of str, optional
        `["level"]`, the default, gives each child a level in each outcome, and `[]` none.
    correlated : bool
        Whether those levels are correlated.
    measurement_error : {"auto", "robust", True, False}
        True is a normal error, and "robust" adds outliers to it, as "auto" does. With False, a
        measurement that two outcomes share can manufacture a lead.
    first_visit : {"auto", "model", "given", "condition"}
        As for `GrowthSDE`. "auto" looks for a cut-off in each outcome.
    time_scale : float
        The days in one unit of the formulas' `t`. It changes nothing else.
    inputs, noise, declared
        Inherited from `SDE`. Leave them out.

    Examples
    --------
    >>> jg.JointSDE(covariates={"level": "sex"}, without="zwfl<-zlen").describe()
    'JointSDE without zwfl<-zlen'
    """

    _: KW_ONLY
    without: Sequence[str] = ()
    pace: str = "falling"
    outcomes: Sequence[str] = ()
    correlated: bool = True

    # From small levels, a fit can end on a far lower peak, with none and very slow deviations.
    _deviation_share = 0.5
    meaning = (
        "A child's {outcome} are each the population's curve, plus a lasting level of the child's "
        "own, plus a deviation D. The deviations drift back to zero, and each may push the others. "
        "Each visit adds errors of measurement, which are correlated, and a few add gross ones."
    )

    def __post_init__(self) -> None:
        require_choice("pace", self.pace, ["falling", "constant"])
        if self.inputs:
            raise ModelError("JointSDE has no inputs. Put a time-varying column in its `mean`.")
        listed = [self.without] if isinstance(self.without, str) else self.without
        self.without = tuple(
            re.sub(r"^drift\((.*)\)$", r"\1", x.replace(" <- ", "<-")) for x in listed
        )
        self.outcomes = tuple(self.outcomes)
        super().__post_init__()
        links = [f"{a}<-{b}" for a, b in permutations(self.outcomes, 2)]
        for link in self.without if links else ():
            require_choice("cross-effect", link, [*links, "all"])

    def _require_known(self, parameters: list[Parameter], inputs_to_come: bool = False) -> None:
        for name in self.covariates:
            require_choice("parameter", name, _TAKE_COVARIATES)
        for name in self.random or ():
            require_choice("random effect of JointSDE", name, ["level"])

    @property
    def joint_outcomes(self) -> tuple[str, ...]:
        return tuple(self.outcomes)

    def view_of(self, cohort: Cohort) -> Cohort:
        return as_joint(cohort, cohort.outcomes)

    def suited_to(self, cohort: Cohort) -> tuple[Self, tuple[str, ...]]:
        if self.outcomes and self.first_visit != "auto":
            return self, ()
        if not cohort.is_joint:
            both = spelled("outcome", ["zlen", "zwfl"])
            raise ModelError(f"JointSDE needs a cohort of two or three outcomes, as from {both}.")
        if self.outcomes and set(self.outcomes) != set(cohort.outcomes):
            raise ModelError(f"The model is for {listing(self.outcomes)}, not {cohort.outcome}.")
        model = replace(self, outcomes=self.outcomes or cohort.outcomes)
        each = (GrowthSDE.suited_to(model, own) for own in cohort.each_outcome().values())
        return max(each, key=lambda suited: suited[0].first_visit == "given")

    def described_by(self, labels: Iterable[str]) -> Self:
        labels = list(labels)
        named = [found[1] for x in labels if (found := re.fullmatch(r"rate\((.*)\)", x))]
        if len(self.outcomes or named) < 2:
            raise ModelError(
                "Give a value to each outcome's rate, as in rate(zlen) and rate(zwfl)."
            )
        flat = None if any("):ns(" in label for label in labels) else "1"
        return replace(self, outcomes=self.outcomes or named, mean=self.mean or flat)

    def encode(self, cohort: Cohort, known: Encodings) -> Encoded:
        """The weights pick the cohort's one outcome or, in a joint cohort, those measured."""
        if not (cohort.is_joint or cohort.outcome in self.outcomes):
            raise ModelError(
                f"This is of one outcome at a time: use fit.only({self.outcomes[0]!r})."
            )
        values = np.full((len(self.outcomes), cohort.n_visits), np.nan)
        for row, name in zip(values, self.outcomes):
            if name in (cohort.outcome, *cohort.outcomes) and name in cohort.visits:
                row[:] = cohort.visits[name].to_numpy(float)
        is_asked = np.equal(self.outcomes, cohort.outcome)[:, None]
        weights = 1.0 * (is_asked | (cohort.is_joint & ~np.isnan(values)))
        encoded = super().encode(cohort, known)
        return encoded._replace(features=[*encoded.features, *weights, *values])

    def _shape(self, clustered: bool) -> dict[Key, Parameter]:
        """The parameters of the process. A cross-effect that is left out is one with no term."""
        size, names, ages = range(len(self.outcomes)), self.outcomes, self.pace == "falling"
        who: dict[str, list] = {kind: [(k,) for k in size] for kind in _KINDS}
        who |= {kind: list(combinations(size, 2)) for kind in _KINDS if kind.endswith("_cor")}
        who |= {"drift": list(permutations(size, 2)), "age_offset": [()]}
        who["cluster_ratio"].pop(0)
        has = {"age_offset": ages, "cluster_ratio": clustered, "measurement_power": ages}
        has |= {"measurement": bool(self.error_parameters)}
        has |= {"outlier": self.measurement_error == "robust"}
        parameters = {}
        for kind, (link, anchor, _) in _KINDS.items():
            for own in who[kind] * (has.get(kind, True) and has.get(kind.split("_")[0], True)):
                about = ("<-" if kind == "drift" else ",").join(names[k] for k in own)
                about += f"|{names[0]}" * (link == "atanh" and own[0] > 0)
                near = f"deviation_sd({about})" * (kind == "start_sd")
                name = cluster_ratio(about) if kind == "cluster_ratio" else f"{kind}({about})"
                options: Any = {"natural": link != "identity", "anchor": anchor, "near": near}
                parameters[kind, *own] = Parameter(name if own else kind, "shape", link, **options)
        return parameters

    def structure(self, encodings: Encodings, clustered: bool = False) -> Structure:
        shape, curves = self._shape(clustered), curve_names(encodings)
        alone = [Parameter(name, "linear") for name in ["level", *(f"mean:{x}" for x in curves)]]
        linear = [Parameter(_of(p.name, name), "linear") for name in self.outcomes for p in alone]
        # The engine's own noise and outlier SD get no terms, so they stay at 1.
        outliers = [OUTLIERS[0], Parameter("", "outlier", "log")]
        outliers *= self.measurement_error == "robust"
        parameters = [*shape.values(), Parameter("", "noise", "log"), *outliers, *linear]
        parameters += [Parameter(_CLUSTER, "linear")] * clustered
        position = {parameter.name: k for k, parameter in enumerate(parameters)}

        covariates, terms = self._covariates(encodings), []
        left_out = [f"drift({link})" for link in self.without]
        for name in (parameter.name for parameter in [*shape.values(), *outliers[:1]]):
            kind = name.partition("(")[0]
            if not (name in left_out or (kind == "drift" and "all" in self.without)):
                terms.append((name, name, 0))
                terms += [(f"{name}:{label}", name, k) for k, label in covariates.get(kind, [])]
        # The cross-effects are shown first, and then each outcome's mean.
        n_drifts = sum(label.startswith("drift(") for label, *_ in terms)
        means = self._terms(alone, encodings)
        terms[n_drifts:n_drifts] = [
            (_of(label, name), _of(owner, name), k)
            for name in self.outcomes
            for label, owner, k in means
        ]
        structure = Structure.of(
            JointGrowth(tuple(shape), size := len(self.outcomes), len(curves), self._years),
            parameters,
            [(label, position[name], k) for label, name, k in terms],
            [position[_of("level", name)] for name in self.outcomes if self.random],
            correlated=self.correlated,
            first_visit="stationary",
            given=self.first_visit_rule.conditioned,
        )
        layout = replace(structure.layout, n_states=size, n_outcomes=size)
        return structure._replace(layout=layout, cluster=position.get(_CLUSTER))

    def structure_in_clusters(self, encodings: Encodings) -> Structure:
        """A cluster has one level, of which each outcome after the first takes its own multiple."""
        return self.structure(encodings, clustered=True)

    def mean_basis(self, structure: Structure, features: Sequence[np.ndarray]) -> np.ndarray:
        size = len(self.outcomes)
        curves = super().mean_basis(structure, features[: -2 * size])
        return np.vstack([weight * curves for weight in features[-2 * size : -size]])

    def basis_units(
        self, basis: np.ndarray, guess: Guess, structure: Structure, spread: float
    ) -> Any:
        count = len(basis) // len(self.outcomes)
        return guess.scale[structure.layout.linear[: len(basis) : count]].repeat(count)

    def guess(self, structure: Structure, cohort: Cohort, features: Sequence[np.ndarray]) -> Guess:
        """Each outcome's own, with no cross-effects, and as correlated as their changes are."""
        size, names, typical = len(self.outcomes), structure.names, {}
        first = structure.layout.linear.start
        linear = names[first : first + structure.layout.n_linear // size]
        linear = tuple(x.replace(f"({self.outcomes[0]})", "", 1) for x in linear)
        residuals, curves = [], super().mean_basis(structure, features[: -2 * size])
        for name, values in zip(self.outcomes, features[-size:]):
            own = [feature[~np.isnan(values)] for feature in features[: -2 * size]]
            for key, value in self._typical(cohort.only(name), own, linear).items():
                # The bare names serve for what the outcomes share.
                typical[_of(key.replace("sd(start)", "start_sd"), name)] = typical[key] = value
            residuals.append(values - [typical[x].mean for x in linear] @ curves)
            mean, scale, _ = typical[key := _of("level", name)]
            typical[key] = Typical(mean, 1.7 * scale)
            error = typical[key := f"measurement_sd({name})"].mean
            typical[key] = Typical(np.log(error or 1), 0.25)
        rates, sds = (
            np.exp([typical[_of(kind, name)].mean for name in self.outcomes])
            for kind in ("rate", "deviation_sd")
        )
        units, partial = np.ones(len(names)), _partial_correlations(np.array(residuals), cohort)
        for k, (kind, *own) in enumerate(self._shape(_CLUSTER in names)):
            if kind == "drift":
                units[k] = rates[own].max() * sds[own[0]] / sds[own[1]]
                typical[names[k]] = Typical(0, units[k] / 6)
            elif kind in ("shock_cor", "measurement_cor"):
                typical[names[k]] = Typical(np.arctanh(partial[own[1], own[0]]), 0.25)
            elif kind == "cluster_ratio":
                units[k] = sds[own[0]] / sds[0]
                typical[names[k]] = Typical(units[k] / 2, units[k] / 4)
        typical[_CLUSTER] = Typical(0, sds[0] / 2)
        found = np.transpose([typical.get(name, Typical(0, 0.25)) for name in names])
        return Guess(*found)._replace(anchor_units=units)

    @property
    def glosses(self) -> Mapping[str, str]:  # type: ignore[override]
        found = {_of("level", name): f"the level of {name}" for name in self.outcomes}
        for (kind, *own), parameter in self._shape(clustered=True).items():
            given = f", given {self.outcomes[0]}" * ("|" in parameter.name)
            found[parameter.name] = _KINDS[kind][2].format(*(self.outcomes[k] for k in own)) + given
        return found

    @property
    def usual_zeros(self) -> Mapping[str, str]:  # type: ignore[override]
        levels = [_of("level", name) for name in self.outcomes]
        found = {f"sd({level})": GrowthSDE.usual_zeros["sd(level)"] for level in levels}
        weak = "slow deviations leave little to say about the levels"
        return found | {f"cor({a},{b})": weak for a, b in combinations(levels, 2)}

    def transition(self, params: Mapping[str, Any], t0: Any, t1: Any, x0: Any) -> tuple[Any, Any]:
        """Not for this model, whose transition is a matrix. See `response`.

        Parameters
        ----------
        params, t0, t1, x0
            As for `GrowthSDE`.
        """
        raise ModelError("JointSDE has no slice density of one outcome alone. See `response`.")

    def remedy(self, tails: bool) -> str:
        if tails and self.measurement_error != "robust":
            return super().remedy(tails)
        if self.pace == "constant":
            return "the default pace, which falls with age"
        return "covariates on deviation_sd or measurement_sd, or a fit to a narrower range of ages"

    def family(self, mixed: bool) -> tuple[object, Mapping[str, str]]:
        return JointSDE, {_of("level", name): _of("mean", name) for name in self.outcomes}

    def describe(self) -> str:
        return "JointSDE" + f" without {listing(self.without)}".replace(
            " all", " cross-effects"
        ) * bool(self.without)

    def equation(self) -> str:
        mean = f"mean ~ {self.mean}" if self.mean else "a spline for the mean"
        pace = "1" if self.pace == "constant" else "(age_offset + 0.5) / (age_offset + years)"
        return (
            f"y = mean(t) + level + D(t) + error in each outcome, with {mean}, "
            f"dD = A D pace dt + G sqrt(pace) dW and pace = {pace}"
        )


def _partial_correlations(residuals: np.ndarray, cohort: Cohort) -> np.ndarray:
    """Of the changes between visits, below the diagonal, as `JointGrowth` takes them."""
    changes = np.nan_to_num(np.delete(np.diff(residuals), cohort.last[:-1], axis=1))
    reach = 2 * np.quantile(np.abs(changes), 0.9, axis=1, keepdims=True)
    gram = (changes := changes.clip(-reach, reach)) @ changes.T
    factor = np.linalg.cholesky(gram + np.diag(0.05 * np.diag(gram) + 1e-300))
    return factor / np.sqrt(np.cumsum(factor[:, ::-1] ** 2, axis=1)[:, ::-1] + 1e-300)


def _of(label: str, outcome: str) -> str:
    """One outcome's version of a label: mean(zlen):sex, from mean:sex."""
    head, colon, rest = label.partition(":")
    return f"{head}({outcome}){colon}{rest}"
