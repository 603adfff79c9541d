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
    term: Annotated[str, _help("The label of the parameter to detect.")],
    sizes: Annotated[
        str | None, _help("Numbers of children. By default they are searched.")
    ] = None,
    visits: Annotated[str | None, _help("Numbers of evenly spaced visits, as in 5,13.")] = None,
    effects: Annotated[str | None, _help("Values of the term, as in 0.1,0.2.")] = None,
    method: Annotated[
        str | None, _help("A velocity metric, or an LMM's fixed formula. By default, the model.")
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
    """Find power by simulation, and the fewest children that reach a target."""
    from jaxgrowth.analyses.studies.power import power as find_power
    from jaxgrowth.analyses.velocity.metrics import METRICS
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
    scenario = plan.scenario(model, grid["n_children"][0] if sizes else 100)
    with _connect(scheduler) if scheduler else nullcontext() as client:
        result = find_power(
            scenario.source,
            scenario.design,
            scenario.params,
            term=term,
            method=LMM(method, "1 + t") if method and method not in METRICS else method,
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
        tables = {"power": result.table, "sample_size": result.sample_size()}
        show_json(
            {"term": term, "alpha": alpha, "target": target, **tables, "failures": result.failures}
        )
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
