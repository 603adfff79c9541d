"""Power for an effect, against the closed forms for individual and cluster randomisation."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import optimize, stats

import jaxgrowth as jg

MODEL, PARAMS = jg.LMM("1"), {"Intercept": -1, "sd(Intercept)": 0.8, "residual_sd": 0.6}
CHILDREN = jg.Design(100, [6, 18], "months")
VILLAGES = replace(CHILDREN, n_children=200, clusters=20, icc=0.1)
EFFECT = jg.Effect(0.4, at=18, start=6)


def t_power(effect, variance, units):
    """Of two arms that share `units`, each with this `variance`."""
    shift, critical = effect / np.sqrt(4 * variance / units), stats.t.ppf(0.975, units - 2)
    return stats.nct.sf(critical, units - 2, shift) + stats.nct.sf(critical, units - 2, -shift)


def village_variance(size=10, icc=0.1):
    """Of a village's mean: the total variance, times the design effect, over its size."""
    return 1 / (1 - icc) * (1 + (size - 1) * icc) / size


@pytest.mark.parametrize(
    ("design", "method", "variance", "units"),
    [
        (CHILDREN, "last_visit", 1, 100),
        (CHILDREN, "change", 2 * 0.36, 100),
        (CHILDREN, None, 1 - 0.64**2, 100),
        (VILLAGES, "last_visit", village_variance(), 20),
        (replace(VILLAGES, cluster_trend=0.3), "change", 0.72 / 10 + 0.09, 20),
        (replace(VILLAGES, randomise="child", n_children=120, clusters=60), "last_visit", 1, 120),
    ],
)
@pytest.mark.optimised
def test_power_matches_the_closed_forms(design, method, variance, units):
    sizes = {"n_children": design.n_children, "replicates": 200}
    result = jg.power(MODEL, design, PARAMS, effect=EFFECT, method=method, **sizes)
    expected = t_power(0.4, variance, units)
    assert abs(result.table["power"][0] - expected) < 3 * np.sqrt(expected * (1 - expected) / 200)
    assert np.mean(result.replicates["se"] ** 2) == pytest.approx(4 * variance / units, rel=0.06)


@pytest.mark.optimised
def test_the_search_finds_the_closed_forms_clusters(tmp_path):
    options = {"effect": EFFECT, "method": "last_visit", "checkpoint": tmp_path / "saved"}
    result = jg.power(MODEL, VILLAGES, PARAMS, replicates=80, **options)
    needed = next(k for k in range(4, 99) if t_power(0.4, village_variance(), k) >= 0.8)
    found = result.sample_size().iloc[0]
    assert found["lower"] <= needed <= found["upper"] < 2 * found["lower"]
    assert found["n_children"] == 10 * found["clusters"]
    assert (
        f"Clusters for 80% power, with 2 visits and an effect of 0.4: {found['clusters']} ("
        in str(result)
    )
    assert jg.power(MODEL, VILLAGES, PARAMS, replicates=80, **options).table.equals(result.table)
    ax = jg.plot.power_curves(result, ax=Figure().add_subplot())
    assert np.array_equal(ax.lines[0].get_xydata(), result.table[["clusters", "power"]])


def test_the_search_finds_the_closed_forms_smallest_effect():
    options = {"effect": replace(EFFECT, size=-0.25), "method": "change", "replicates": 120}
    result = jg.power(MODEL, CHILDREN, PARAMS, find="effect", **options)
    smallest = optimize.brentq(lambda size: t_power(size, 0.72, 100) - 0.8, 0.1, 1)
    found = result.detectable().iloc[0]
    assert 1.5 * found["lower"] < found["upper"] < -smallest < found["lower"]
    assert "Smallest effect for 80% power, with 2 visits and 100 children: -0." in str(result)


def test_children_are_sought_within_fixed_clusters_and_may_never_be_enough():
    options = {"effect": EFFECT, "method": "last_visit", "replicates": 10, "max_children": 800}
    result = jg.power(MODEL, replace(VILLAGES, icc=0.5), PARAMS, find="n_children", **options)
    assert set(result.table["clusters"]) == {20}
    assert result.sample_size()["note"][0] == "not reached by 800"


def test_without_a_baseline_the_default_is_the_last_visit_and_the_summary_says_why():
    effect = jg.Effect(0.3, at=24)
    text = str(jg.power(MODEL, CHILDREN, PARAMS, effect=effect, n_children=20, replicates=2))
    for words in ("already differ by 25%", "when only 75% has built", "the last visit alone"):
        assert words in " ".join(text.split())
    assert "a start of 9" in EFFECT.in_words(replace(CHILDREN, enrolment=3))[1]


@pytest.mark.parametrize(
    ("design", "options", "message"),
    [
        (CHILDREN, {"effect": None}, "Say what to detect"),
        (CHILDREN, {"effect": 0.3}, "effect is an Effect"),
        (CHILDREN, {"clusters": 10}, "give the design `clusters`"),
        (CHILDREN, {"find": "villages"}, "quantity to find"),
        (CHILDREN, {"find": "effect", "effect": replace(EFFECT, size=0)}, "may not be zero"),
        (CHILDREN, {"method": "ancova", "effect": jg.Effect(1, 18)}, "No child has a baseline"),
        (replace(VILLAGES, icc=None), {}, "Give `icc`"),
        (VILLAGES, {"find": "clusters", "n_children": 100}, "Leave n_children out"),
        (VILLAGES, {"clusters": 2}, "each needs two"),
    ],
)
def test_a_bad_plan_is_refused(design, options, message):
    with pytest.raises(jg.JaxgrowthError, match=message):
        jg.power(MODEL, design, PARAMS, **{"effect": EFFECT, "replicates": 2} | options)
