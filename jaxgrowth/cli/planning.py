"""What `simulate` and `power` share: a plan's options, and a TOML file that can hold them."""

import inspect
import tomllib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxgrowth.cli.model_options import ModelChoice
from jaxgrowth.errors import JaxgrowthError, unknown

if TYPE_CHECKING:
    from jaxgrowth.analyses.simulation.design import Design
    from jaxgrowth.analyses.simulation.effect import Effect
    from jaxgrowth.analyses.studies.study import Scenario

Command = Callable[..., None]
_MAX_PLAN_BYTES = 1_000_000
_MAX_RANGE = 100_000
_SECTIONS = ("model", "design", "power")
_EFFECT = "effect_"


def _read_plan(context: typer.Context, path: Path | None) -> Path | None:
    """Make the file's values the options' defaults, so that both are checked alike."""
    if path is None:
        return None
    try:
        if path.stat().st_size > _MAX_PLAN_BYTES:
            raise ValueError(f"a plan has at most {_MAX_PLAN_BYTES:,} bytes")
        plan = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise typer.BadParameter(f"{path} cannot be read as TOML: {error}") from None
    options: dict[str, Any] = {
        o.opts[0].lstrip("-"): o for o in context.command.params if o.name != "plan"
    }
    sections = [plan.pop(name) for name in _SECTIONS if isinstance(plan.get(name), Mapping)]
    entries = [entry for part in (plan, *sections) for entry in _entries(part)]
    plan = dict(entries)
    if len(plan) < len(entries):
        repeated = Counter(key for key, _ in entries).most_common(1)[0][0]
        raise typer.BadParameter(f"In {path}: {repeated} is given twice.")
    # A file that someone else wrote must not choose what is overwritten, or whom to trust.
    if typed := plan.keys() & {"output", "plot", "scheduler"}:
        raise typer.BadParameter(f"In {path}: give --{min(typed)} on the command line instead.")
    context.default_map = {}
    for key, value in plan.items():
        if (option := options.get(key)) is None:
            if key in _POWER_ONLY:
                continue
            raise typer.BadParameter(f"In {path}: {unknown('option', key, options)}")
        texts = _texts(value)
        if key in ("fit", "checkpoint"):
            texts = [str(path.parent / Path(text).expanduser()) for text in texts]
        context.default_map[str(option.name)] = texts if option.multiple else ",".join(texts)
    return path


def _entries(table: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """By the options' names, so that `size` under `[effect]` is `effect-size`."""
    pairs = list(table.items())
    if isinstance(effect := table.get("effect"), Mapping):
        pairs.remove(("effect", effect))
        pairs += [(f"effect-{key}", value) for key, value in effect.items()]
    return [(key.replace("_", "-"), value) for key, value in pairs]


# One plan serves both commands, and `simulate` has no use for these.
_POWER_ONLY = {"term", "sizes", "visits", "effects", "method", "test", "target", "alpha"}
_POWER_ONLY |= {"max-children", "replicates", "checkpoint", "find", "cluster-counts"}


def _with_the_plans(context: typer.Context, typed: list[str] | None) -> list[str]:
    """A typed value replaces the plan's for its own label, and leaves the plan's others."""
    return [*(context.default_map or {}).get("params", []), *(typed or [])]


def _texts(value: Any, joiner: str = "=") -> list[str]:
    """A TOML value as it would be typed: `{a = [1, 2]}` is `a=1,2`."""
    if isinstance(value, Mapping):
        return [f"{key}{joiner}{','.join(_texts(item, ':'))}" for key, item in value.items()]
    items = value if isinstance(value, list) else [value]
    return [str(item).lower() if isinstance(item, bool) else str(item) for item in items]


def _option(kind: Any, panel: str, text: str, *flags: str, **more: Any) -> Any:
    return Annotated[kind | None, typer.Option(*flags, help=text, rich_help_panel=panel, **more)]


_PLAN = Annotated[
    Path | None,
    typer.Argument(
        help="A TOML file of options, by their names. Those typed here override it.",
        callback=_read_plan,
        is_eager=True,
    ),
]
_OPTIONS = {
    "fit": _option(Path, "Population", "A saved fit or posterior, in place of a model."),
    "params": _option(
        list[str], "Population", "LABEL=VALUE, as in a1=-12. Repeatable.", callback=_with_the_plans
    ),
    "n_children": _option(int, "Design", "In all groups together."),
    "ages": _option(str, "Design", "Planned visits: 0,3,6 or FIRST:LAST:STEP, as in 0:24:3."),
    "age_unit": _option(str, "Design", "days | weeks | months | years."),
    "groups": _option(list[str], "Design", "As in arm=control,treated or site=SA:2,TZ:1."),
    "traits": _option(list[str], "Design", "A child's normal covariate: NAME=MEAN,SD."),
    "exposures": _option(list[str], "Design", "A 0/1 column by visit: NAME=CHANCE."),
    "jitter": _option(float, "Design", "How far a visit may fall from its planned age."),
    "enrolment": _option(float, "Design", "How far a child's schedule may be put back."),
    "whole_days": _option(bool, "Design", "Round the ages.", "--whole-days/--exact-ages"),
    "missed": _option(float, "Design", "The chance of missing a visit after the first."),
    "dropout": _option(float, "Design", "The chance of leaving within a year, at z = 0."),
    "dropout_ratio": _option(float, "Design", "Multiplies its rate, for each unit lower z."),
    "start": _option(str, "Design", "MEAN,SD of first visits, in place of the model's own."),
    "entry": _option(float, "Design", "The age that a model's start describes, if younger."),
    "clusters": _option(int, "Clusters", "The number of villages or clinics."),
    "icc": _option(float, "Clusters", "The share of the variance that lies between them."),
    "cluster_cv": _option(float, "Clusters", "The SD of their sizes, over the mean."),
    "cluster_trend": _option(float, "Clusters", "The SD of their own changes in z a year."),
    "randomise": _option(list[str], "Clusters", "By cluster | child, or as in sex=child."),
    "effect_size": _option(float, "Effect", "The treated arms' gain in z."),
    "effect_at": _option(float, "Effect", "The age by which they have gained it."),
    "effect_start": _option(float, "Effect", "The age at which treatment starts. By default, 0."),
    "effect_column": _option(str, "Effect", "The group of arms. By default, arm."),
    "effect_shape": _option(str, "Effect", "linear | early | late | immediate."),
    "age": _option(str, "Design", "The name of the column of ages."),
    "outcome": _option(str, "Design", "The name of the simulated column."),
}


def number(text: str, option: str) -> Any:
    """An integer where the text is one."""
    try:
        return int(text) if text.strip().isdecimal() else float(text)
    except ValueError:
        raise JaxgrowthError(f"--{option} takes numbers, and {text!r} is not one.") from None


def numbers(text: str, option: str) -> list[Any]:
    """From a list with commas, whose items may be ranges FIRST:LAST:STEP that include the last."""
    found = []
    for item in text.split(","):
        first, *rest = (number(part, option) for part in item.split(":"))
        if not rest:
            found.append(first)
        elif len(rest) == 2 and rest[1] > 0 and 0 <= (rest[0] - first) / rest[1] < _MAX_RANGE:
            count = int((rest[0] - first) / rest[1] + 1e-9) + 1
            found += [round(first + k * rest[1], 12) for k in range(count)]
        else:
            raise JaxgrowthError(f"--{option} takes a range as in 0:24:3, not {item!r}.")
    return found


def _pairs(items: list[str], option: str) -> dict[str, str]:
    """A label may itself hold an equals sign, so the value follows the last."""
    pairs = {}
    for item in items:
        name, _, value = item.rpartition("=")
        if not name.strip():
            raise JaxgrowthError(f"--{option} takes NAME=VALUE, not {item!r}.")
        pairs[name.strip()] = value
    return pairs


def _levels(text: str) -> Any:
    levels = [item.strip().partition(":") for item in text.split(",")]
    if not any(share for _, _, share in levels):
        return [name for name, _, _ in levels]
    return {name: number(share or "1", "groups") for name, _, share in levels}


def _as_labelled(model: ModelChoice, params: Mapping[str, float]) -> ModelChoice:
    """Unless the model is named, the label of the rate says which kind it is."""
    kinds = [kind for rate, kind in {"a1": "sde", "alpha": "ou"}.items() if rate in params]
    is_named = model.options.keys() & {"model", "fixed"}
    return model if is_named or not kinds else ModelChoice(model.options | {"model": kinds[0]})


@dataclass(frozen=True)
class Plan:
    """The population and design options that were given."""

    file: Path | None
    options: dict[str, Any]

    @property
    def paths(self) -> list[Path | None]:
        """The inputs, which no output may replace."""
        return [self.file, self.options.get("fit")]

    def scenario(self, model: ModelChoice, n_children: int | None = None) -> "Scenario":
        """With no model or fit, it is the two-site example, as changed by the other options."""
        from jaxgrowth.analyses.studies.study import Scenario
        from jaxgrowth.datasets import TWO_SITE_DESIGN, TWO_SITE_MODEL, TWO_SITE_PARAMS
        from jaxgrowth.inference.loading import load

        given = _pairs(self.options.get("params", []), "params")
        params = {label: number(value, "params") for label, value in given.items()}
        if "fit" in self.options and model.options:
            raise JaxgrowthError("A saved fit has its own model. Leave out the model options.")
        if model.options and not params:
            raise JaxgrowthError("Give the model's values, as in --params mean=-1 --params rate=2.")
        if "fit" in self.options:
            source: Any = load(self.options["fit"])
        elif model.options or params.keys() & {"mean", "rate", "deviation_sd"}:
            source = _as_labelled(model, params).build()
        else:
            design, params = self._design(TWO_SITE_DESIGN, n_children), TWO_SITE_PARAMS | params
            return Scenario(TWO_SITE_MODEL, design, params, effect=self._effect())
        return Scenario(source, self._design(None, n_children), params, effect=self._effect())

    def _effect(self) -> "Effect | None":
        from jaxgrowth.analyses.simulation.effect import Effect

        given = {k[len(_EFFECT) :]: v for k, v in self.options.items() if k.startswith(_EFFECT)}
        if given and (missing := [name for name in ("size", "at") if name not in given]):
            raise JaxgrowthError(f"The effect needs its {missing[0]}: --effect-{missing[0]}.")
        return Effect(**given) if given else None

    def _design(self, example: "Design | None", n_children: int | None) -> "Design":
        from jaxgrowth.analyses.simulation.design import Design

        options = {k: v for k, v in self.options.items() if k not in ("fit", "params")}
        options = {k: v for k, v in options.items() if not k.startswith(_EFFECT)}
        if how := options.get("randomise"):
            is_one = len(how) == 1 and "=" not in how[0]
            options["randomise"] = how[0] if is_one else _pairs(how, "randomise")
        options |= {k: numbers(options[k], k) for k in ("ages", "start") if k in options}
        readers: dict[str, tuple[str, Callable[[str], Any]]] = {
            "groups": ("groups", _levels),
            "traits": ("covariates", lambda text: numbers(text, "traits")),
            "exposures": ("inputs", lambda text: number(text, "exposures")),
        }
        for flag, (name, read) in readers.items():
            if flag in options:
                options[name] = {k: read(v) for k, v in _pairs(options.pop(flag), flag).items()}
        if example and not options.keys() & {"ages", "age_unit"}:
            return replace(example, **options)
        if example:
            kept = ("n_children", "groups", "start", "outcome")
            options = {name: getattr(example, name) for name in kept} | options
        elif n_children:
            options.setdefault("n_children", n_children)
        if missing := [name for name in ("n_children", "ages", "age_unit") if name not in options]:
            flags = " and ".join("--" + name.replace("_", "-") for name in missing)
            raise JaxgrowthError(f"The design needs {flags}.")
        return Design(**options)


def takes_plan(command: Command) -> Command:
    """Give a command the file PLAN and the plan's options, which reach it as `plan: Plan`."""
    keyword = inspect.Parameter.KEYWORD_ONLY
    shared = [
        inspect.Parameter(name, keyword, default=None, annotation=annotation)
        for name, annotation in ({"plan": _PLAN} | _OPTIONS).items()
    ]

    @wraps(command)
    def run(plan: Path | None, **arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _OPTIONS}
        command(
            plan=Plan(plan, {k: v for k, v in given.items() if v not in (None, [])}), **arguments
        )

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "plan"]
    run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    run.__annotations__ = {item.name: item.annotation for item in [*own, *shared]}
    return run
