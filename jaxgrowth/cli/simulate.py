"""`jaxgrowth simulate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from jaxgrowth import progress
from jaxgrowth.cli.model_options import DeviceOption, ModelChoice, takes_model
from jaxgrowth.cli.output import JsonFlag, show_json, tell
from jaxgrowth.cli.planning import Plan, takes_plan


@takes_model()
@takes_plan
def simulate(
    plan: Plan,
    model: ModelChoice,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write to this .csv, .tsv, .xlsx or .parquet file."),
    ] = None,
    seed: int = 0,
    replicate: Annotated[int, typer.Option(help="Which of a study's replicates to make.")] = 0,
    device: DeviceOption = "auto",
    json: JsonFlag = False,
) -> None:
    """Simulate a cohort from a model or a saved fit. With neither, from the two-site example."""
    from jaxgrowth.data.files.writing import check_table_output, write_csv, write_table

    if output:
        check_table_output(output, plan.paths)
    with progress.spinner():
        progress.report("Simulating")
        simulator = plan.scenario(model).simulator(device)
        cohort = simulator.draw(seed, replicate).cohort
        if output:
            progress.report(f"Writing {output}")
            write_table(cohort.to_frame(), output, plan.paths)
    size = f"{cohort.n_children:,} children, {cohort.n_visits:,} visits"
    tell(f"Simulated {size} ({simulator.model.describe()}; {cohort.age} in {cohort.age_unit}).")
    effect = simulator.effect
    for line in (*simulator.notes, *(effect.in_words(simulator.design) if effect else ())):
        tell(line)
    if cohort.cluster:
        tell(f"They are in {cohort.n_clusters:,} clusters: fit with --cluster {cohort.cluster}.")
    if (rule := simulator.true_model.first_visit) != "model":
        tell(f"The model that made them is fitted with --first-visit {rule}.")
    if json:
        show_json(cohort.to_frame())
    if output:
        tell(f"Wrote {output}.")
    elif not json:
        write_csv(cohort.to_frame(), sys.stdout)
