"""The options that describe a model, which several commands share."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxgrowth.errors import ModelError, require_choice

if TYPE_CHECKING:
    from jaxgrowth.data.cohort import Cohort
    from jaxgrowth.models.base import Model

Command = Callable[..., None]
DeviceOption = Annotated[str, typer.Option(help="Where to compute: auto | cpu | gpu.")]

_SEARCH_OPTIONS = {"covariates", "families", "max_degree", "first_visit", "time_scale"}
_SEARCH_OPTIONS |= {"measurement_error"}
_POLYNOMIAL_OPTIONS = {"degree", "diffusion_degree", "noise"}
_POLYNOMIAL = re.compile(r"[ag]\d+|log_sigma|sigma2|start")
_SWITCH: dict[str, bool | str] = {"auto": "auto", "robust": "robust", "true": True, "yes": True}
_SWITCH |= {"false": False, "no": False}


def _option(kind: Any, text: str, *flags: str) -> Any:
    return Annotated[kind | None, typer.Option(*flags, help=text, rich_help_panel="Model")]


_OPTIONS = {
    "model": _option(
        str,
        "growth (the default) | sde (the paper's polynomial drift) | ou | lmm | joint (the "
        "default for several outcomes).",
    ),
    "mean": _option(str, "GrowthSDE's formula in t and the columns. The default is a spline."),
    "degree": _option(int, "Of a polynomial in age. The default is 3, or what the ages allow."),
    "covariates": _option(
        list[str],
        "PARAMETER=FORMULA, as in rate=site. A formula alone acts on the mean. Repeatable.",
    ),
    "random": _option(
        list[str], "Parameters, as in level,rate. For an LMM a formula, as in '1 + t'."
    ),
    "correlated": _option(bool, "Of the random effects.", "--correlated/--independent"),
    "measurement_error": _option(str, "auto | robust (with outliers) | true (normal) | false."),
    "first_visit": _option(str, "auto | model | given | condition; for an LMM also drop."),
    "inputs": _option(str, "A formula of time-varying terms added to the drift."),
    "without": _option(
        list[str], "A joint model's cross-effect to leave out: 'zlen<-zwfl', or all."
    ),
    "pace": _option(str, "A joint model's pace of growth: falling | constant."),
    "noise": _option(str, "log_sigma | sigma2."),
    "diffusion_degree": _option(int, "Of a polynomial in age for the noise."),
    "fixed": _option(str, "An LMM's formula in t and the columns. It implies --model lmm."),
    "residual": _option(str, "An LMM's errors: independent | ar1 | car1."),
    "time_scale": _option(float, "Days in one unit of model time t. The default is 365.25."),
}


@dataclass(frozen=True)
class ModelChoice:
    """The model options that were given."""

    options: dict[str, Any]

    def build(self, cohort: "Cohort | None" = None) -> "Model":
        from jaxgrowth.models.default import KINDS, LEVELS, default_degree
        from jaxgrowth.models.lmm import polynomial_formula

        options = dict(self.options)
        is_joint = cohort.is_joint if cohort else options.keys() & {"without", "pace"}
        kind = options.pop("model", "joint" if is_joint else self._implied_kind()).lower()
        require_choice("model", kind, KINDS)
        if kind == "lmm":
            if "fixed" not in options:
                options["fixed"] = polynomial_formula(
                    options.pop("degree", default_degree(kind, cohort))
                )
            random = " + ".join(options.get("random", ["1 + t"]))
            options["random"] = None if random.lower() == "none" else random
        else:
            options = _sde_options(options, level=LEVELS[kind])
            if kind == "sde":
                options.setdefault("degree", default_degree(kind, cohort))
        if foreign := options.keys() - {field.name for field in fields(KINDS[kind])}:
            flag = min(foreign).replace("_", "-")
            raise ModelError(f"--{flag} does not go with --model {kind} and the other options.")
        return KINDS[kind](**options)

    def _implied_kind(self) -> str:
        """An option or a parameter that only one family has chooses that family."""
        options = _sde_options(dict(self.options), level="")
        if "fixed" in options:
            return "lmm"
        names = [*options["covariates"], *options.get("random", [])]
        is_polynomial = options.keys() & _POLYNOMIAL_OPTIONS or any(
            map(_POLYNOMIAL.fullmatch, names)
        )
        return "sde" if is_polynomial else "growth"

    def search_options(self) -> dict[str, Any]:
        """The options as `search` takes them. It chooses the rest of each model itself."""
        options = _sde_options(dict(self.options), level="")
        formulas = options.pop("covariates")
        options["covariates"] = ",".join(formulas.pop("", [])).split(",")
        options["covariates"] = [name.strip() for name in options["covariates"] if name]
        if "model" in options:
            options["families"] = [options.pop("model").lower()]
        if "degree" in options:
            options["max_degree"] = options.pop("degree")
        if formulas or options.keys() - _SEARCH_OPTIONS:
            raise ModelError(
                "--search chooses the terms itself. It takes --covariates as plain columns, "
                "--model, --degree, --first-visit, --measurement-error and --time-scale."
            )
        return options


def _sde_options(options: dict[str, Any], level: str) -> dict[str, Any]:
    if "random" in options:
        listed = ",".join(options["random"]).replace(",", " ").split()
        options["random"] = [name for name in listed if name.lower() != "none"]
    formulas: dict[str, list[str]] = {}
    for item in options.get("covariates", []):
        names, _, formula = item.partition("=")
        if not formula or "(" in names.replace("sd(start)", ""):
            names, formula = level, item
        for name in names.split(","):
            formulas.setdefault(name.strip(), []).append(formula.strip())
    return options | {"covariates": formulas}


def takes_model() -> Callable[[Command], Command]:
    """Give a command the model options, which reach it as `model: ModelChoice`."""
    keyword = inspect.Parameter.KEYWORD_ONLY
    shared = [
        inspect.Parameter(k, keyword, default=None, annotation=v) for k, v in _OPTIONS.items()
    ]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in _OPTIONS}
            chosen = {name: value for name, value in given.items() if value not in (None, [])}
            if word := chosen.get("measurement_error"):
                require_choice("measurement_error", word.lower(), _SWITCH)
                chosen["measurement_error"] = _SWITCH[word.lower()]
            command(model=ModelChoice(chosen), **arguments)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "model"]
        run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        run.__annotations__ = {item.name: item.annotation for item in [*own, *shared]}
        return run

    return decorate
