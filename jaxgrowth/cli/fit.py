"""`jaxgrowth fit`."""

import textwrap
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxgrowth import progress
from jaxgrowth.cli.arguments import numbers
from jaxgrowth.cli.model_options import DeviceOption, ModelChoice, takes_model
from jaxgrowth.cli.output import JsonFlag, TableOutput, show, show_json, tell
from jaxgrowth.cli.reading import Source, reads_file
from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.files import check_output
from jaxgrowth.importing import without_collecting

if TYPE_CHECKING:
    from jaxgrowth.data.cohort import Cohort
    from jaxgrowth.inference.results.fit import Fit

NOT_CONVERGED = 3  # the exit status


def _option(text: str, panel: str) -> Any:
    return typer.Option(help=text, rich_help_panel=panel)


@reads_file()
@takes_model()
def fit(
    source: Source,
    model: ModelChoice,
    integration: Annotated[str, _option("quadrature (exact) | laplace.", "Method")] = "quadrature",
    reml: Annotated[bool, _option("Restricted maximum likelihood, for an LMM.", "Method")] = False,
    compare: Annotated[
        list[str] | None, _option("Also the best growth, sde, ou or lmm, or a saved fit.", "Method")
    ] = None,
    search: Annotated[bool, _option("Search among the families of model.", "Method")] = False,
    criterion: Annotated[str, _option("What --search ranks by: aic | bic.", "Method")] = "bic",
    bayes: Annotated[bool, _option("Sample the posterior too.", "Method")] = False,
    draws: Annotated[int, _option("For --bayes, in each chain.", "Method")] = 1000,
    chains: Annotated[int, _option("For --bayes.", "Method")] = 4,
    seed: Annotated[int, _option("For --bayes.", "Method")] = 0,
    device: DeviceOption = "auto",
    ages: Annotated[
        list[str] | None, _option("The results' ages, in the age unit, as in 365,730.", "Output")
    ] = None,
    save: Annotated[Path | None, _option("Write the fit as JSON.", "Output")] = None,
    allow_rare_levels: Annotated[
        bool, _option("Let --save write a level of only one or two children.", "Output")
    ] = False,
    report: Annotated[Path | None, _option("Write a page of HTML.", "Output")] = None,
    tables: Annotated[
        Path | None, _option("Write the results: all in one .md, or each in a .csv.", "Output")
    ] = None,
    effects: Annotated[Path | None, _option("Write the children's effects.", "Output")] = None,
    audit: Annotated[Path | None, _option("Write every row left out or merged.", "Output")] = None,
    json: JsonFlag = False,
) -> None:
    """Fit a model by maximum likelihood. With no model options, GrowthSDE."""
    with without_collecting():
        import jaxgrowth as jg
        from jaxgrowth.data.files.writing import check_table_output
        from jaxgrowth.engine.compiling.options import fitted_once
        from jaxgrowth.engine.runtime import side_by_side
        from jaxgrowth.inference.results.visits import errors_in_words
        from jaxgrowth.storage.results import fit_summary, posterior_summary

    inputs = [*source.paths, *map(Path, compare or [])]
    outputs = [check_output(path, inputs).resolve() for path in (save, report) if path]
    for table in filter(None, (effects, audit)):
        check_table_output(table, inputs)
        outputs.append(table.resolve())
    if len(set(outputs)) < len(outputs):
        raise JaxgrowthError("Two of the outputs have the same name.")
    results = TableOutput(tables, [*inputs, *outputs])
    if (search or bayes) and (reml or integration != "quadrature"):
        raise JaxgrowthError("--search and --bayes use the exact likelihood, without --reml.")

    cohort, asked = source.cohort(), numbers(ages)
    if save and not allow_rare_levels:
        _check_saving(model, cohort, search)
    record: dict[str, Any] = {}
    comparison = None
    with progress.spinner():
        if search:
            found = jg.search(cohort, criterion=criterion, device=device, **model.search_options())
            result, comparison, record["search"] = found.best, found.table, found.to_dict()
        else:
            chosen = model.build(cohort)
            with fitted_once(cohort.n_visits):
                result = jg.fit(chosen, cohort, integration=integration, reml=reml, device=device)
        if compare:
            fits = _rivals(result, compare)
            models = [" ".join(each.spec.in_words()) for each in fits.values()]
            comparison = record["comparison"] = jg.compare(fits).assign(description=models)
    result, posterior = _at_ages(result, asked), None
    if bayes:
        posterior = jg.sample(
            result.model, cohort, draws=draws, chains=chains, seed=seed, device=device
        )
        posterior = _at_ages(posterior, asked)
        record["posterior"] = posterior_summary(posterior)

    with progress.spinner(), result.done_once():
        is_robust = result.converged and result.spec.layout.memory
        summary, errors, _ = side_by_side(
            result.summary,
            lambda: result.likely_errors() if is_robust else None,
            lambda: report and result.converged and result.residuals,  # which the page will want
        )
    if json:
        shown = {} if (posterior or result).failure else (posterior or result).results().parts()
        record["results"] = {name: part.numbers for name, part in shown.items()}
        show_json(fit_summary(result) | record | {"likely_errors": errors})
    else:
        ranking = _ranking(record["comparison"]) if compare else None
        listed = None if errors is None else errors_in_words(errors, cohort)
        parts = [
            found if search else None,
            summary,
            listed,
            ranking,
            posterior and posterior.describe(),
        ]
        show("\n\n".join(str(part) for part in parts if part is not None))
    with progress.spinner():
        if save:
            (posterior or result).save(save, allow_rare_levels=allow_rare_levels)
        _write_tables(result, effects, audit)
        if report:
            write_page(result, report, comparison, posterior)
    if outputs:
        tell(f"Wrote {', '.join(str(p) for p in (save, report, effects, audit) if p)}.")
    if not (posterior or result).failure:
        results.write(posterior or result)
    if not (result.converged and (posterior or result).converged):
        raise typer.Exit(NOT_CONVERGED)


def _at_ages(estimate: Any, ages: Any) -> Any:
    """With its results at `ages`, which are refused if it says nothing of them."""
    if not ages or estimate.failure:
        return estimate
    estimate.results(ages)
    return replace(estimate, result_ages=tuple(ages))


def _check_saving(model: ModelChoice, cohort: "Cohort", search: bool) -> None:
    """Refuse before the work of fitting. A search may keep any of its covariates."""
    from jaxgrowth.models.lmm import LMM
    from jaxgrowth.models.specification import bind
    from jaxgrowth.storage.privacy import require_no_rare_levels

    if search:
        options = model.search_options()
        every = " + ".join(["1", *(f"`{name}`" for name in options["covariates"])])
        widest = LMM(every, first_visit=options.get("first_visit", "model"))
        require_no_rare_levels(bind(widest, cohort))
    else:
        require_no_rare_levels(bind(model.build(cohort), cohort))


def _rivals(result: "Fit", names: list[str]) -> dict[str, "Fit"]:
    import jaxgrowth as jg
    from jaxgrowth.inference.search.rivals import best_rival

    fits = {f"{result.model.describe()} (above)": result}
    for name in names:
        if Path(name).suffix:
            fits[name] = jg.load(name)
            continue
        for kind in name.lower().replace(",", " ").split():
            rival = best_rival(kind, result)
            fits[rival.model.describe()] = rival
    return fits


def _ranking(comparison: Any) -> str:
    table = comparison.drop(columns="description").to_string(
        na_rep="", float_format="{:.3f}".format
    )
    rivals = comparison["description"].iloc[1:].items()
    lines = (textwrap.fill(f"{name}: {text}", 96, subsequent_indent="  ") for name, text in rivals)
    return "\n".join([table, "", *lines])


def _write_tables(result: "Fit", effects: Path | None, audit: Path | None) -> None:
    import pandas as pd

    from jaxgrowth.data.files.writing import write_table

    cohort = result.data.cohort
    if audit:
        lines = pd.concat([cohort.audit, result.audit]).sort_values("row", kind="stable")
        write_table(lines, audit, cohort.sources)
    if effects:
        result.require_converged()
        both = result.random_effects.join(result.random_effects_sd.add_suffix("_sd"))
        write_table(both.reset_index(), effects, cohort.sources)


def write_page(result: "Fit", path: Path, comparison: Any = None, posterior: Any = None) -> None:
    """The report, with every section that applies."""
    from jaxgrowth.report.fit import write_report
    from jaxgrowth.report.posterior import posterior_sections
    from jaxgrowth.report.predictive import predictive_section

    with result.done_once():
        sections = [predictive_section(x) for x in result.each_outcome().values() if x.converged]
    sections += posterior_sections(posterior) if posterior else []
    write_report(result, path, comparison=comparison, sections=sections)
