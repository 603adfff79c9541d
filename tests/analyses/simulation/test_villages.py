from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import jaxgrowth as jg
from jaxgrowth.analyses.simulation import design as design_module

MODEL, PARAMS = jg.LMM("1"), {"Intercept": -1, "sd(Intercept)": 0.8, "residual_sd": 0.6}
ARMS = {"arm": ["control", "treated"]}
VILLAGES = jg.Design(20_000, [6, 18], "months", groups=ARMS, clusters=2000, icc=0.2)


def between(cohort, weights):
    """The variance between clusters of a combination of two visits, by analysis of variance."""
    groups = pd.Series(cohort.values.reshape(-1, 2) @ weights).groupby(cohort.cluster_codes)
    return groups.mean().var() - (groups.var() / groups.size()).mean()


def children(design, **options):
    return jg.simulate(MODEL, design, PARAMS, **options).to_frame().drop_duplicates("id")


@pytest.mark.parametrize("start", [None, (-2, 1)])
def test_villages_have_the_icc_and_the_trends_asked_for(start):
    cohort = jg.simulate(MODEL, replace(VILLAGES, cluster_trend=0.3, start=start), PARAMS)
    assert (cohort.cluster, cohort.n_clusters) == ("cluster", 2000)
    assert between(cohort, [1, 0]) / cohort.values[::2].var() == pytest.approx(0.2, abs=0.025)
    assert between(cohort, [-1, 1]) == pytest.approx(0.3**2, abs=0.02)
    assert between(cohort, [0, 1]) == pytest.approx(0.25 + 0.3**2, abs=0.05)


def test_the_clusters_sd_may_be_a_parameter_and_the_icc_replaces_it():
    params = PARAMS | {"sd(cluster)": 1.0}
    own = jg.simulate(MODEL, replace(VILLAGES, icc=None), params)
    assert between(own, [1, 0]) == pytest.approx(1, abs=0.12)
    assert np.array_equal(*(jg.simulate(MODEL, VILLAGES, p).values for p in (params, PARAMS)))
    apart = jg.simulate(MODEL, replace(VILLAGES, clusters=None, icc=None), params)
    assert apart.cluster is None and apart.values.var() == pytest.approx(2, abs=0.06)


def test_sizes_vary_and_whole_clusters_are_allotted():
    design = replace(VILLAGES, cluster_cv=0.6)
    frame = children(design)
    sizes = frame.groupby("cluster").size()
    assert (len(frame), len(sizes)) == (20_000, 2000)
    assert sizes.std() / sizes.mean() == pytest.approx(0.6, abs=0.04)
    assert frame.drop_duplicates(["cluster", "arm"])["arm"].value_counts().tolist() == [1000, 1000]
    small = replace(design, n_children=100, clusters=10, icc=0)
    assert not children(small)["cluster"].equals(children(small, replicate=1)["cluster"])


@pytest.mark.parametrize("randomise", ["child", {"arm": "child"}])
def test_children_may_be_randomised_within_their_clusters(randomise):
    groups = ARMS if randomise == "child" else {"site": ["north", "south"]} | ARMS
    design = jg.Design(300, [0], "days", groups=groups, clusters=20, cluster_cv=0.5)
    frame = children(replace(design, randomise=randomise))
    counts = pd.crosstab(frame["cluster"], frame["arm"])
    assert (counts["treated"] - counts["control"]).abs().max() <= 1
    assert all(frame.groupby("cluster")[x].nunique().max() == 1 for x in groups.keys() - {"arm"})


def test_a_cluster_that_spans_two_pieces_has_one_level(monkeypatch):
    monkeypatch.setattr(design_module, "_PIECE_VISITS", 50)
    design = jg.Design(120, [0, 1], "years", clusters=3)
    cohort = jg.simulate(MODEL, design, PARAMS | {"sd(cluster)": 1000})
    assert cohort.visits.groupby("cluster")["z"].std().max() < 2 < cohort.values.std()


def test_a_copy_keeps_its_clusters_or_resamples_them_whole():
    design = replace(VILLAGES, n_children=60, clusters=6, icc=0, cluster_cv=0.5)
    cohort = jg.simulate(MODEL, design, PARAMS)
    copy = jg.simulate(MODEL, jg.Design.like(cohort, icc=0.3), PARAMS)
    assert np.array_equal(copy.visits["cluster"], cohort.visits["cluster"])
    assert np.array_equal(copy.values[copy.first], cohort.values[cohort.first])
    frame = children(jg.Design.like(cohort, 500, groups={"new": ["a", "b"]}))
    whole = {tuple(sorted(z)) for _, z in cohort.visits[::2].groupby("cluster")["z"]}
    *drawn, _ = (tuple(sorted(z)) for _, z in frame.groupby("cluster")["z"])
    assert len(frame) == 500 and set(drawn) == whole
    assert frame.groupby("cluster")["new"].nunique().max() == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"clusters": None}, "need a number of `clusters`"),
        ({"clusters": 1}, "at least 2"),
        ({"n_children": 20}, "20 children cannot fill 2,000 clusters"),
        ({"icc": 5}, "below 1"),
        ({"cluster_cv": -1}, "cluster_cv must be"),
        ({"randomise": "village"}, "unit of randomisation"),
        ({"randomise": {"sex": "child"}}, "no group 'sex'"),
        ({"groups": {"cluster": [1, 2]}}, "Two columns"),
    ],
)
def test_bad_clusters_are_refused(change, message):
    with pytest.raises(jg.JaxgrowthError, match=message):
        replace(VILLAGES, **change)


@pytest.fixture(scope="module")
def village_fit():
    design = replace(VILLAGES, n_children=3000, clusters=300, icc=0.4)
    return jg.fit(MODEL, jg.simulate(MODEL, design, PARAMS))


def test_a_fit_returns_the_icc_and_its_bootstrap_respects_the_clusters(village_fit):
    lower, upper = village_fit.icc_interval(0.99)
    assert lower < 0.4 < upper
    table = (found := jg.bootstrap(village_fit, replicates=12)).table
    assert "clusters differ in their level alone" in str(found)
    assert (table["bias"].abs() < table["se"]).all() and "sd(cluster)" in table.index
    # Independent children would give 0.02.
    assert table["se"]["Intercept"] == pytest.approx(village_fit.se["Intercept"], rel=0.4)


@pytest.mark.parametrize("source", ["own", "copied", "new", "regrouped"])
def test_a_fits_clusters_keep_their_variance_on_any_design(village_fit, source):
    cohort = village_fit.data.cohort
    design = {
        "own": None,
        "copied": jg.Design.like(cohort),
        "new": replace(VILLAGES, n_children=3000, clusters=300, icc=None),
        "regrouped": jg.Design.like(cohort, clusters=300),
    }[source]
    again = jg.simulate(village_fit, design)
    assert between(again, [0, 1]) == pytest.approx(village_fit.params["sd(cluster)"] ** 2, rel=0.25)
    assert between(again, [-1, 1]) == pytest.approx(0, abs=0.03)
