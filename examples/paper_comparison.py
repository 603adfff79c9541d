"""The model comparisons of Lewis et al. (2020), "Introducing a drift and diffusion framework for
childhood growth research": fits to single children, Table 1, and the best SDE against the best LMM.

    python examples/paper_comparison.py
    python examples/paper_comparison.py visits.csv --id id --age agedays --age-unit days \\
        --outcome zwfl --site site

With no file it uses a cohort simulated from the paper's best SDE, which therefore wins.
"""

import argparse
from dataclasses import replace

import pandas as pd

import jaxgrowth as jg

TWO_YEARS = 730.5  # the paper's time runs from 0 to 1
AS_PUBLISHED = {"first_visit": "condition", "measurement_error": False, "time_scale": TWO_YEARS}


def show(title: str, table: pd.DataFrame) -> None:
    formats = {"df": "{:.0f}".format, "p": "{:.2g}".format}
    table = table.mask(table == "").dropna(axis=1, how="all")
    text = table.to_string(float_format="{:.2f}".format, formatters=formats, na_rep="")
    print(f"\n{title}\n\n{text}")


def single_children(cohort: jg.Cohort) -> None:
    """Example 1. Both models condition on the first visit, so their AICs can be compared."""
    line = jg.LMM("t", None, first_visit="condition", time_scale=TWO_YEARS)
    ou, linear = jg.fit_each(jg.OU(time_scale=TWO_YEARS), cohort), jg.fit_each(line, cohort)
    table = ou[["alpha", "beta", "log_sigma", "aic"]].join(linear["aic"].rename("aic of a line"))
    both = table.dropna()
    show("Example 1: an OU process for each of three children", both.head(3))
    wins = (both["aic"] < both["aic of a line"]).sum()
    print(f"\nThe OU process beats a line in {wins} of the {len(both)} children that have both.")
    print(ou["status"].value_counts().to_string(header=False))


def both_ways(title: str, models: dict, cohort: jg.Cohort) -> None:
    """The paper's LMMs drop each first visit, while its SDEs condition on it."""
    fits = {name: jg.fit(model, cohort) for name, model in models.items()}
    published = {
        name: jg.fit(replace(model, first_visit="drop"), cohort)
        for name, model in models.items()
        if isinstance(model, jg.LMM)
    }
    table = jg.compare(fits | published, force=True)
    show(f"{title}, as in the paper (not like for like)", table.loc[:, :"delta_bic"])
    show(f"{title}, with every model given the first visit", jg.compare(fits))


def table_1(cohort: jg.Cohort) -> None:
    linear = jg.LMM("t", None, first_visit="condition", time_scale=TWO_YEARS)
    models = {
        "OU": jg.OU(random=[], **AS_PUBLISHED),
        "Linear regression": linear,
        "Mixed OU": jg.OU(random=["alpha", "beta"], correlated=True, **AS_PUBLISHED),
        "Mixed linear": replace(linear, random="1 + t"),
    }
    both_ways("Table 1", models, cohort)


def best_models(cohort: jg.Cohort, site: str | None) -> None:
    covariates = dict.fromkeys(["a1", "a4", "log_sigma"], f"C(`{site}`)") if site else {}
    cubic = "t + I(t**2) + I(t**3)"
    models = {
        "Best SDE": jg.PolynomialSDE(
            3, covariates=covariates, random=["a1", "a2", "a3", "log_sigma"], **AS_PUBLISHED
        ),
        "Best LMM": jg.LMM(
            f"{cubic} + I(t**2):C(`{site}`)" if site else cubic,
            cubic,
            residual="ar1",
            first_visit="condition",
            time_scale=TWO_YEARS,
        ),
    }
    both_ways("The best SDE and the best LMM", models, cohort)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", nargs="?")
    parser.add_argument("--id", default="id")
    parser.add_argument("--age", default="agedays")
    parser.add_argument("--age-unit", choices=["days", "weeks", "months", "years"])
    parser.add_argument("--outcome", default="zwfl")
    parser.add_argument("--site", help="the column of sites, if there are several")
    parser.add_argument("--children", type=int, default=460, help="to simulate, with no file")
    options = parser.parse_args(arguments)
    if options.file is None:
        cohort, site = jg.datasets.two_site(options.children), "site"
        one_site = cohort.select((cohort.column(site) == "TZ").to_numpy())
        print("Simulated data. As in the paper, Example 1 and Table 1 use the Tanzanian site.")
    else:
        if options.age_unit is None:
            parser.error("a file needs --age-unit")
        columns = {name: getattr(options, name) for name in ("id", "age", "age_unit", "outcome")}
        cohort = one_site = jg.read_cohort(options.file, **columns)
        site = options.site
    print(cohort)
    single_children(one_site)
    table_1(one_site)
    best_models(cohort, site)


if __name__ == "__main__":
    try:
        main()
    except jg.JaxgrowthError as error:
        raise SystemExit(str(error)) from None
