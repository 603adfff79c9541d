"""The tests in the paper's footnotes, a limit on the last visit, and cohorts side by side."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxgrowth as jg

YEAR = {"start": 0, "end": 365.25}


def test_the_footnotes_tests(cohort):
    tables = jg.velocity_tables(
        cohort.select_children(np.arange(cohort.n_children) < 40), **YEAR, densities=3
    )
    children, row = (
        tables.at(3).children,
        tables.agreement.join(tables.agreement_p).loc[(3, "crs", "delta")],
    )
    expected = stats.pearsonr(children["delta"], children["baseline"]).pvalue
    assert tables.baseline_p.loc[3, "delta"] == pytest.approx(expected, rel=1e-6, abs=0)
    expected = stats.pearsonr(children["crs"], children["delta"]).pvalue
    assert row["r_p"] == pytest.approx(expected, rel=1e-6, abs=0)
    # Fleiss, Cohen and Everitt's error of kappa under independence.
    p, q = ((x < x.quantile(0.1)).mean() for x in (children["crs"], children["delta"]))
    chance = p * q + (1 - p) * (1 - q)
    variance = chance + chance**2 - p * q * (p + q) - (1 - p) * (1 - q) * (2 - p - q)
    z = row["kappa"] * (1 - chance) * np.sqrt(len(children) / variance)
    assert row["kappa_p"] == pytest.approx(2 * stats.norm.sf(abs(z)), rel=1e-6, abs=0)


def test_children_last_seen_early_are_counted_or_left_out(cohort):
    short = cohort.select((cohort.child >= 7) | (cohort.ages < 200))
    every = jg.fit_velocity(short, **YEAR)
    limited = jg.fit_velocity(short, **YEAR, follow_up_from=274)
    gone = every.children.index.difference(limited.children.index)
    last = short.to_frame().query(f"{short.age} <= 365.25").groupby("id")[short.age].max()
    assert len(gone) >= 5 and set(gone) == set(
        every.children.index[last[every.children.index] < 274]
    )
    assert set(limited.left_out["reason"][gone]) == {"a last visit before 274 days"}
    assert f"less than the interval: {len(gone)}." in " ".join(every.notes)


def test_cohorts_side_by_side_are_each_their_own_analysis(cohort, tmp_path):
    frame = cohort.to_frame().assign(site=np.where(cohort.child % 2, "B", "A"))
    both = jg.read_cohort(frame, id="id", age=cohort.age, age_unit="days", outcome=cohort.outcome)
    found = jg.compare_velocity(both, by="site", **YEAR, densities=[2, "all"])
    half = cohort.select_children(np.arange(cohort.n_children) % 2 == 1)
    alone = jg.velocity_tables(half, **YEAR, densities=[2, "all"])
    pd.testing.assert_frame_equal(found.baseline_correlation.loc["B"], alone.baseline_correlation)
    assert "| item | A | B |" in jg.write_tables(found, tmp_path / "t.md")[0].read_text()
    with pytest.raises(jg.DataError, match="In tiny: Velocities need 5"):
        jg.compare_velocity({"A": half, "tiny": half.select(half.child < 2)}, **YEAR)
