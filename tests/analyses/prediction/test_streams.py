import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import jaxgrowth as jg
from jaxgrowth.analyses.prediction.streams import dealing
from tests.oracles import as_cohort, simulate_ou
from tests.prediction_cases import cubic_fit, lmm_fit


def plain_loop(fit, own, first, start, z, step, end, folds=None):
    """The definition, a step at a time. `first` holds each child's first age and value."""
    scale, path, age = fit.model.time_scale, [z], start
    while age + step <= end + 1e-6:
        seen = first["agedays"].to_numpy() < age
        mean, variance = fit.model.transition(
            own, first["agedays"] / scale, age / scale, first["zwfl"]
        )
        weight = np.where(seen, norm.logpdf(z, mean, np.sqrt(np.where(seen, variance, 1))), -np.inf)
        following = fit.model.transition(own, age / scale, (age + step) / scale, z)[0]
        if folds is not None:
            folds.append((weight, following))
        z, age = following[np.argmax(weight)], age + step
        path.append(z)
    return path


def children_of(fit, site):
    first = fit.data.cohort.to_frame().groupby("id").first().query("site == @site")
    effects, p = fit.random_effects.loc[first.index], fit.params
    own = {
        name: p[name] + p.get(f"{name}:site[T.{site}]", 0) + effects.get(name, 0 * effects["a1"])
        for name in ("a1", "a2", "a3", "a4", "a5", "log_sigma")
    }
    return own, first


@pytest.fixture(scope="module")
def paths():
    return jg.streams(cubic_fit(), by="site")


def test_the_default_grid_is_the_papers(paths):
    assert list(paths.columns) == [
        "site",
        "start_age",
        "start_z",
        "fold",
        "age",
        "z",
        "extrapolated",
    ]
    np.testing.assert_allclose(paths["start_age"].unique() / 730.5, [0.1, 0.2, 0.35, 0.5, 0.7, 0.9])
    assert paths["start_z"].unique().tolist() == list(np.arange(-4, 2.1, 0.5))
    assert paths["fold"].unique().tolist() == list(range(11))
    np.testing.assert_allclose(paths["age"][:91], np.arange(10, 101) * 7.305)


@pytest.mark.parametrize("site", ["SA", "TZ"])
def test_main_paths_equal_a_plain_loop(paths, site):
    own, first = children_of(cubic_fit(), site)
    main = paths.query("site == @site and fold == 0 and start_z in (-4, -0.5, 2)")
    for (start, z), path in main.groupby(["start_age", "start_z"]):
        expected = plain_loop(cubic_fit(), own, first, start, z, 7.305, 730.5)
        np.testing.assert_allclose(path["z"], expected, atol=1e-9)


def test_folds_equal_a_plain_loop_and_unseen_children_are_left_out():
    options = {"start_ages": 2.5, "start_z": -1, "step": 1.25, "end": 20}
    found = jg.streams(cubic_fit(), by="site", seed=4, **options).query("site == 'SA'")
    own, first = children_of(cubic_fit(), "SA")
    steps = []
    plain_loop(cubic_fit(), own, first, 2.5, -1, 1.25, 20, steps)
    order = np.argsort(first["agedays"].to_numpy(), kind="stable")
    assert 10 < np.isfinite(steps[0][0]).sum() < len(first) / 2
    table = found.pivot(index="age", columns="fold", values="z").to_numpy()[1:]
    for k, (row, (weight, following)) in enumerate(zip(table, steps, strict=True)):
        dealt = order[dealing(4, 2.5 + 1.25 * k).permutation(np.isfinite(weight).sum())]
        folds = [dealt, *(dealt[k::10] for k in range(10))]
        np.testing.assert_allclose(row, [following[f[weight[f].argmax()]] for f in folds])


def test_the_seed_moves_only_the_folds(paths):
    pd.testing.assert_frame_equal(paths, jg.streams(cubic_fit(), by="site"))
    other, main = jg.streams(cubic_fit(), by="site", seed=1), paths["fold"] == 0
    pd.testing.assert_frame_equal(paths[main], other[main])
    assert (paths["z"] != other["z"])[~main].mean() > 0.5


def test_a_users_grid_may_be_large_and_out_of_step():
    grid = {"start_z": np.linspace(-3, 3, 50), "step": 10, "end": 200}
    found = jg.streams(cubic_fit(), by="site", start_ages=[100, 133, 150], **grid)
    own, first = children_of(cubic_fit(), "TZ")
    for start, path in found.query("site == 'TZ' and fold == 0 and start_z == 3").groupby(
        "start_age"
    ):
        np.testing.assert_allclose(
            path["z"], plain_loop(cubic_fit(), own, first, start, 3, 10, 200)
        )
        np.testing.assert_allclose(path["age"], np.arange(start, 200.1, 10))


def test_the_grid_is_cut_to_the_ages_seen_and_inputs_follow_the_child():
    frame = simulate_ou(3, 8, 12, enrol=(100, 130)).assign(x=lambda f: f["id"] % 2)
    frame.loc[frame["id"] == 0, "x"] = (frame["agedays"] > 300) * 1
    fit = jg.fit(
        jg.OU(inputs="x", first_visit="condition", measurement_error=False), as_cohort(frame)
    )
    found = jg.streams(fit)
    np.testing.assert_allclose(found["start_age"].unique() / 730.5, [0.2, 0.35, 0.5])
    third_oldest = frame.groupby("id")["agedays"].max().nlargest(3).min()
    assert abs(found["age"].max() - third_oldest) < 7.305 and not found["extrapolated"].any()
    assert found.query("age > start_age")["fold"].max() == 8

    p, z = fit.params, found.query("fold == 0 and start_z == 0")["z"].to_numpy()[:2]
    levels = p["beta"] + fit.random_effects["beta"] + np.arange(8) % 2 * p["input:x"] / p["alpha"]
    assert np.isclose(z[1], levels * -np.expm1(-p["alpha"] * 0.02)).any()


def test_paths_that_merge_are_one_stream():
    ages, rows = np.arange(30.0), []
    for start in (0, 10):
        for z in (-3.0, -2.0, 1.0, 2.0, 3.0):
            level = -2.5 if z < 0 else 1.5
            path = {"age": ages[start:], "z": level + (z - level) * 0.5 ** (ages[start:] - start)}
            rows.append(pd.DataFrame({"start_age": start, "start_z": z, "fold": 0, **path}))
    groups = jg.stream_groups(pd.concat(rows))
    assert groups.count == 2
    np.testing.assert_allclose(
        groups.summary[["end_z", "share"]], [[-2.5, 0.4], [1.5, 0.6]], atol=1e-5
    )
    np.testing.assert_allclose(groups.courses.query("stream == 2")["z"], 1.5 + 0.5 * 0.5**ages)
    assert groups.starts["stream"].tolist() == [1, 1, 2, 2, 2] * 2


def test_streams_are_counted_within_each_group(paths):
    groups = jg.stream_groups(paths)
    assert groups.count.index.tolist() == ["SA", "TZ"]
    np.testing.assert_allclose(groups.summary.groupby("site")["share"].sum(), 1)
    assert (jg.stream_groups(paths, tolerance=99).count == 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "zwfl"}, "changes within"),
        ({"by": "sight"}, "Did you mean 'site'"),
        ({"step": 0}, "step must be positive"),
        ({"step": [1, 2]}, "a finite number"),
        ({"start_ages": [900]}, "no room"),
        ({"end": 1500}, "Too few children were seen near the age 1500"),
        ({"start_ages": [0]}, "No child had been seen"),
    ],
)
def test_bad_grids_are_refused(options, message):
    with pytest.raises(jg.JaxgrowthError, match=message):
        jg.streams(cubic_fit(), **options)


def test_paths_beyond_the_data_are_marked():
    found = jg.streams(cubic_fit(), start_ages=600, step=100, end=1500, extrapolate=True)
    assert (found["extrapolated"] == (found["age"] > 740)).all()


def test_an_lmm_has_no_streams():
    with pytest.raises(jg.ModelError, match="need an SDE"):
        jg.streams(lmm_fit())
