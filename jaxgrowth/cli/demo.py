"""`jaxgrowth demo`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jaxgrowth import progress
from jaxgrowth.cli.fit import NOT_CONVERGED, write_page
from jaxgrowth.cli.model_options import DeviceOption
from jaxgrowth.cli.output import JsonFlag, show, show_json, tell
from jaxgrowth.files import check_output, unused_name


def demo(
    children: Annotated[int, typer.Option(help="How many to simulate.")] = 460,
    seed: int = 0,
    report: Annotated[
        Path | None, typer.Option(help="The page to write. By default a new jaxgrowth-demo.html.")
    ] = None,
    no_report: Annotated[bool, typer.Option("--no-report", help="Write no page.")] = False,
    device: DeviceOption = "auto",
    json: JsonFlag = False,
) -> None:
    """Simulate a two-site cohort, fit the published model, and show it beside the truth."""
    import jaxgrowth as jg
    from jaxgrowth.inference.results.summary import Summary
    from jaxgrowth.storage.results import fit_summary

    page = None if no_report else check_output(report or unused_name("jaxgrowth-demo.html"))
    truth = dict(jg.datasets.TWO_SITE_PARAMS)
    with progress.spinner():
        cohort = jg.datasets.two_site(children, seed)
        result = jg.fit(jg.datasets.TWO_SITE_MODEL, cohort, device=device)
    if json:
        show_json(fit_summary(result) | {"simulated": True, "truth": truth})
    else:
        summary = result.summary()
        table = summary.table.drop(columns="p")
        table.insert(0, "truth", table.index.map(truth))
        lead = ["The data are simulated.", *summary.lead]
        shown: dict[str, Any] = {"lead": lead, "parts": summary.parts, "glosses": summary.glosses}
        show(Summary.of(summary.heading, summary.lines, table, summary.remarks, **shown))
    if page:
        with progress.spinner():
            write_page(result, page)
        tell(f"Wrote {page}: open it in a browser.")
    if not result.converged:
        raise typer.Exit(NOT_CONVERGED)
