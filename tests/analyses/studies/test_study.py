import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxgrowth as jg
from jaxgrowth import Method, Scenario, VelocityMethod
from jaxgrowth.analyses.studies import replicates
from jaxgrowth.inference.maximum_likelihood import fitting

ARM = "arm[T.treated]"


@pytest.fixture(scope="module")
def result(trial, difference):
    model, design, params = trial
    scenarios = {"effect": Scenario(*trial), "null": Scenario(model, design, params | {ARM: 0})}
    return jg.study(scenarios, difference, replicates=300)


def test_performance_agrees_with_theory(result):
    se = np.sqrt((0.8**2 + 0.6**2 / 5) * 4 / 60)
    expected = {"bias": 0, "empirical_se": se, "model_se": se, "rmse": se, "coverage": 0.945}
    for scenario, rejection in [("null", 0.055), ("effect", stats.nct.sf(1.96, 58, 0.5 / se))]:
        row = result.table.loc[scenario, "difference", ARM]
        for name, value in (expected | {"rejection": rejection}).items():
            assert abs(row[name] - value) < 3.5 * row[f"{name}_mcse"], name


def test_monte_carlo_errors_agree_with_resampling(result):
    rows = result.replicates.query("scenario == 'effect'")
    picks = np.random.default_rng(0).integers(300, size=(2000, 300))
    error, se, p = (x.to_numpy()[picks] for x in (rows["estimate"] - 0.5, rows["se"], rows["p"]))
    resampled = {
        "bias": error.mean(1),
        "empirical_se": error.std(1),
        "model_se": np.sqrt((se**2).mean(1)),
        "rmse": np.sqrt((error**2).mean(1)),
        "coverage": (abs(error) < 1.96 * se).mean(1),
        "rejection": (p < 0.05).mean(1),
    }
    row = result.table.loc["effect", "difference", ARM]
    for name, values in resampled.items():
        assert row[f"{name}_mcse"] == pytest.approx(values.std(), rel=0.15), name


def test_a_replicate_is_the_fit_of_that_simulation_whatever_the_batch(trial):
    rows = jg.study(trial, replicates=7, seed=5).replicates
    pd.testing.assert_frame_equal(
        rows, jg.study(trial, replicates=7, seed=5, batch_size=3).replicates, check_exact=True
    )
    alone = jg.fit(trial[0], jg.simulate(*trial, seed=5, replicate=6)).table()
    last = rows[rows["replicate"] == 6].set_index("term")
    assert np.array_equal(last[alone.columns], alone, equal_nan=True)
    assert last["truth"].to_dict() == pytest.approx(trial[2])


def test_batches_on_several_threads_keep_their_order_and_a_users_function_its_thread(
    trial, monkeypatch
):
    monkeypatch.setattr(replicates, "_LEAST_BATCH", 2)
    monkeypatch.setattr(replicates, "n_threads", lambda: 2)
    threads, seen = set(), []

    def first(cohort):
        threads.add(threading.get_ident())
        return cohort.values[0]

    options = {"methods": [trial[0], first, "change"], "replicates": 7}
    rows = jg.study(trial, **options, progress=lambda done, total: seen.append(done)).replicates
    assert (seen, threads) == ([0, 2, 4, 6, 7], {threading.get_ident()})
    assert rows.equals(jg.study(trial, **options, batch_size=7).replicates)


def test_remembering_the_children_changes_no_replicate():
    design = jg.Design(20, [0, 1, 2], "months", groups={"arm": ["a", "b"]}, jitter=0.4, missed=0.2)
    params = {"alpha": 3, "beta": 0, "beta:arm[T.b]": 1, "log_sigma": 0, "sd(beta)": 1}
    params |= {"start": 0, "start:arm[T.b]": 0, "sd(start)": 1, "cor(start,beta)": 0.3}
    scenario = (jg.OU(covariates={"beta": "arm"}), design, params)
    sums = jg.study(scenario, lambda cohort: cohort.values.sum(), replicates=4).replicates
    alone = [jg.simulate(*scenario, replicate=k).values.sum() for k in range(4)]
    assert list(sums["estimate"]) == alone


def test_failures_are_counted_and_never_taken_as_not_significant(trial):
    def fragile(cohort):
        if cohort.values[0] < -1:
            raise ZeroDivisionError("too low")
        return {ARM: (10.0, 1.0)}

    methods = [fragile, jg.LMM("arm + I(t * 0)"), lambda cohort: {ARM: (np.nan, 1.0)}]
    result = jg.study(trial, methods, replicates=10)
    low = sum(jg.simulate(*trial, replicate=k).values[0] < -1 for k in range(10))
    assert 0 < low < 10
    assert list(result.table["failed"]) == [low, 10, 10]
    assert result.table["rejection"].tolist() == pytest.approx([1, np.nan, np.nan], nan_ok=True)
    assert result.failures["count"].sum() == low + 20
    assert f"{low + 20} analyses FAILED" in str(result)
    assert "ZeroDivisionError: too low" in str(result)


def test_a_fit_that_did_not_converge_gives_no_estimates(trial, trial_fit, monkeypatch):
    monkeypatch.setattr(
        fitting, "conclude", lambda *_, **__: replace(trial_fit, failure="it stalled")
    )
    rows = jg.study(trial, replicates=2).replicates
    assert list(rows["failure"]) == ["did not converge: it stalled"] * 2
    assert rows[["estimate", "p"]].isna().all(axis=None)


def test_terms_are_renamed_and_matched_to_their_truth(trial):
    methods = {
        "renamed": Method(trial[0], terms={"effect": ARM}, reml=True),
        "given": lambda cohort: pd.DataFrame({"estimate": [1.0], "p": [0.01]}, ["other"]),
        "rescaled": Method(replace(trial[0], time_scale=30), terms=[ARM]),
    }
    table = jg.study(Scenario(*trial, truth={"other": 0.25}), methods, replicates=2).table
    assert list(table.index.get_level_values("term")) == ["effect", "other", ARM]
    assert table["truth"].tolist() == pytest.approx([0.5, 0.25, np.nan], nan_ok=True)
    assert table.iloc[1][["bias", "rejection"]].tolist() == [0.75, 1]


def test_a_velocity_metric_compares_the_arms_by_welchs_error(trial):
    methods = [VelocityMethod("delta", "arm", standardised=False), "fixed_slope", "crs"]
    rows = jg.study(trial, methods, replicates=2).replicates.set_index(["method", "replicate"])
    assert set(rows["term"]) == {f"velocity:{ARM}"}
    frame = jg.simulate(*trial, replicate=1).to_frame()
    wide = frame.pivot(index=["arm", "id"], columns="age", values="z")
    change = wide[12] - wide[0]
    test = stats.ttest_ind(change["treated"], change["control"], equal_var=False)
    row = rows.loc["delta", 1]
    assert row["estimate"] == pytest.approx(change["treated"].mean() - change["control"].mean())
    assert row["estimate"] / row["se"] == pytest.approx(test.statistic)
    assert row["p"] == pytest.approx(test.pvalue, abs=0.002)


def test_progress_is_reported(trial, difference):
    seen = []
    jg.study(trial, difference, replicates=5, batch_size=2, progress=lambda *at: seen.append(at))
    assert seen == [(0, 5), (2, 5), (4, 5), (5, 5)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replicates": 0}, "replicates is a whole number"),
        ({"replicates": 10**9}, "the limit is"),
        ({"seed": -1}, "seed is a whole number"),
        ({"level": 95}, "level must be a finite number"),
        ({"client": "local"}, "dask.distributed Client"),
        ({"methods": "crss"}, "Did you mean 'crs'"),
        ({"methods": jg.OU}, "A method is a model"),
        ({"methods": []}, "at least one method"),
        ({"methods": [jg.LMM("t"), jg.LMM("arm")]}, "share a name"),
    ],
)
def test_a_bad_study_is_refused(trial, options, message):
    with pytest.raises(jg.JaxgrowthError, match=message):
        jg.study(trial, **options)
