"""`jaxgrowth power`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxgrowth.cli.model_options import DeviceOption, ModelChoice, takes_model
from jaxgrowth.cli.output import JsonFlag, show, show_json, tell
from jaxgrowth.cli.planning import Plan, numbers, takes_plan
from jaxgrowth.errors import JaxgrowthError, require_choice
from jaxgrowth.files import atomic_output, check_output


def _help(text: str) -> Any:
    return typer.Option(help=text)


@takes_model()
@takes_plan
def power(
    plan: Plan,
    model: ModelChoice,
    term: Annotated[
        str | None, _help("The label of a parameter to detect, in place of an effect.")
    ] = None,
    find: Annotated[str | None, _help("What to search for: children | clusters | effect.")] = None,
    sizes: Annotated[
        str | None, _help("Numbers of children. By default they are searched.")
    ] = None,
    cluster_counts: Annotated[str | None, _help("Numbers of clusters, as in 20,40.")] = None,
    visits: Annotated[str | None, _help("Numbers of evenly spaced visits, as in 5,13.")] = None,
    effects: Annotated[str | None, _help("Sizes of the effect, as in 0.1,0.2.")] = None,
    method: Annotated[
        str | None,
        _help(
            "last_visit | ancova | change | growth | sde | ou | lmm, a velocity metric, or an "
            "LMM's fixed formula. By default ANCOVA for an effect, and the model for a term."
        ),
    ] = None,
    test: Annotated[str | None, _help("The method's label for the term, if it differs.")] = None,
    target: Annotated[float, _help("The power to reach.")] = 0.8,
    max_children: Annotated[int, _help("Where the search stops.")] = 10_000,
    alpha: Annotated[float, _help("The two-sided significance level.")] = 0.05,
    replicates: Annotated[int, _help("At each point.")] = 1000,
    seed: int = 0,
    checkpoint: Annotated[Path | None, _help("Keep results in this file, and resume.")] = None,
    scheduler: Annotated[str | None, _help("The address of a running Dask scheduler.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the table to this file.")
    ] = None,
    plot: Annotated[Path | None, _help("Draw the curves in this .png, .svg or .pdf file.")] = None,
    device: DeviceOption = "auto",
    json: JsonFlag = False,
) -> None:
    """Find power by simulation, and the children, clusters or effect that reach a target."""
    from jaxgrowth.analyses.studies.estimand.choice import BUILT_IN
    from jaxgrowth.analyses.studies.power import power as find_power
    from jaxgrowth.data.files.writing import check_table_output, write_table
    from jaxgrowth.models.lmm import LMM

    if output:
        check_table_output(output, plan.paths)
    if plot:
        require_choice(
            "plot format", check_output(plot, plan.paths).suffix, [".png", ".svg", ".pdf"]
        )
    if checkpoint and checkpoint.resolve() in [path.resolve() for path in (output, plot) if path]:
        raise JaxgrowthError(f"Will not write over the checkpoint {checkpoint}.")
    grid: dict[str, Any] = {"n_children": sizes and numbers(sizes, "sizes")}
    grid["visits"] = visits and numbers(visits, "visits")
    grid["effects"] = effects and numbers(effects, "effects")
    grid["clusters"] = cluster_counts and numbers(cluster_counts, "cluster-counts")
    # A search may begin anywhere, but clusters and a smallest effect depend on the size.
    usual = None if find == "effect" or "clusters" in plan.options else 100
    scenario = plan.scenario(model, grid["n_children"][0] if sizes else usual)
    if not (term or scenario.effect):
        raise typer.BadParameter("Say what to detect: --effect-size and --effect-at, or --term.")
    with _connect(scheduler) if scheduler else nullcontext() as client:
        result = find_power(
            scenario.source,
            scenario.design,
            scenario.params,
            effect=scenario.effect,
            term=term,
            find="n_children" if find == "children" else find,
            method=LMM(method, "1 + t") if method and method not in BUILT_IN else method,
            test=test,
            target=target,
            max_children=max_children,
            alpha=alpha,
            replicates=replicates,
            seed=seed,
            checkpoint=checkpoint,
            client=client,
            device=device,
            **grid,
        )
    if json:
        found = {"term": result.term, "alpha": alpha, "target": target, "power": result.table}
        found |= {"sample_size": result.sample_size(), "detectable": result.detectable()}
        show_json(found | {"failures": result.failures, "notes": list(result.notes)})
    else:
        show(result)
    if output:
        write_table(result.table, output, plan.paths)
        tell(f"Wrote {output}.")
    if plot:
        from jaxgrowth.plot.studies import power_curves
        from jaxgrowth.plot.style import figure_of

        with atomic_output(plot, plan.paths) as partial:
            figure_of(power_curves(result)).savefig(partial, dpi=150)
        tell(f"Wrote {plot}.")


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise JaxgrowthError("A cluster needs Dask: pip install 'dask[distributed]'") from None
    return Client(address)
