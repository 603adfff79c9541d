import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jaxgrowth as jg
from jaxgrowth.analyses.epidemiology.rates import Curve, rate
from tests.oracles import as_cohort, simulate_ou


def cohort_of(children, **options):
    """Each child is its ages, and which visits are low."""
    rows = [(k, x, -2 - low) for k, child in enumerate(children) for x, low in zip(*child)]
    frame = pd.DataFrame(rows, columns=["id", "agedays", "zwfl"])
    return as_cohort(frame, trust_values=True, **options)


def figure(found, measure, age_from=None):
    table = found.figures[found.figures["measure"] == measure]
    rows = table["age_from"].isna() if age_from is None else table["age_from"] == age_from
    return table[rows].iloc[0]


MONTHLY = np.arange(10) * 30
CASES = [
    (MONTHLY, [0, 1, 0, 0, 0, 1, 1, 0, 0, 0]),  # two recoveries, the second confirmed in 75 days
    (MONTHLY, [1, 1, 0, 1, 0, 0, 1, 0, 0, 0]),  # low at entry; up for 30 days, then for exactly 60
    (MONTHLY, [0, 0, 0, 0, 0, 0, 0, 1, 0, 0]),  # up for only 45 days when last seen
    (MONTHLY, [0] * 10),
    ([100], [1]),
]


def test_cases_worked_by_hand():
    found = jg.episodes(cohort_of(CASES), bands=[0, 150, 270])
    assert found.table[["id", "onset", "end", "recovered"]].to_numpy().tolist() == [
        [0, 15, 45, True],
        [0, 135, 195, True],
        [1, 0, 105, True],
        [1, 165, 195, True],
        [2, 195, 270, False],
        [4, 100, 100, False],
    ]
    assert found.table["relapse"].tolist() == [False, True, False, True, False, False]
    at_risk = (15 + 30 + 15) + (0 + 15) + 195 + 270
    assert figure(found, "incidence")["estimate"] == pytest.approx(4 / at_risk * 365.25)
    assert figure(found, "incidence", 0)["estimate"] == pytest.approx(2 / 345 * 365.25)
    assert figure(found, "relapse incidence")["estimate"] == pytest.approx(2 / 60 * 365.25)
    assert figure(found, "low at first visit")["estimate"] == 0.4
    assert figure(found, "cumulative incidence", 0)["estimate"] == pytest.approx(0.6)
    # The third child could have been seen to recover only in its first 15 days.
    assert figure(found, "recovered within 30 days")["estimate"] == pytest.approx(2 / 3)
    assert figure(found, "median duration")["estimate"] == 30
    assert "Episodes of wasting in 5 children" in str(found)


def test_late_entrants_neither_dilute_nor_swell_the_share_ever_low():
    early = [([0, 100], [k < 2, k < 3]) for k in range(10)]
    late = [([500], [k < 4]) for k in range(10)]
    found = jg.episodes(cohort_of(early + late), bands=[0, 100, 500])
    shares = [figure(found, "cumulative incidence", age)["estimate"] for age in (0, 100)]
    assert shares == pytest.approx([3 / 10, 7 / 20])


def plain_loop(ages, low, recovery):
    """The episodes, and the days at risk."""
    found, onset, at_risk, since = [], ages[0] if low[0] else None, 0, ages[0]
    for k in range(1, len(ages)):
        middle = (ages[k - 1] + ages[k]) / 2
        if onset is None and low[k]:
            onset, at_risk = middle, at_risk + middle - since
        elif onset is not None and low[k - 1] and not low[k]:
            falls = [(ages[j - 1] + ages[j]) / 2 for j in range(k + 1, len(ages)) if low[j]]
            if [*falls, ages[-1]][0] >= middle + recovery:
                found.append([onset, middle, True])
                onset, since = None, middle + recovery
    if onset is None:
        return found, at_risk + ages[-1] - since
    return [*found, [onset, ages[-1], False]], at_risk


VISITS = st.lists(st.tuples(st.integers(1, 5), st.booleans()), min_size=1, max_size=14)


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(st.lists(VISITS, min_size=1, max_size=6), st.sampled_from([0, 30, 60]), st.booleans())
def test_it_is_a_plain_loop(drawn, recovery, in_months):
    children = [(np.cumsum([15 * x[0] for x in own]), [x[1] for x in own]) for own in drawn]
    days = 30.4375 if in_months else 1
    scaled = [(ages / days, low) for ages, low in children]
    cohort = cohort_of(scaled, age_unit="months" if in_months else "days", whole_ages="exact")
    found = jg.episodes(cohort, recovery_days=recovery)
    each = [plain_loop(*child, recovery) for child in children]
    expected = [[k, *row] for k, (rows, _) in enumerate(each) for row in rows]
    listed = found.table[["id", "onset", "end", "recovered"]].to_numpy(float) * [1, days, days, 1]
    np.testing.assert_allclose(listed, np.reshape(expected, (-1, 4)))
    incidence = figure(found, "incidence")
    assert incidence["of"] * 365.25 == pytest.approx(sum(time for _, time in each), abs=1e-6)
    assert incidence["events"] == len(expected) - sum(low[0] for _, low in children)


def test_the_curve_is_kaplan_and_meiers_and_copies_add_nothing():
    rng = np.random.default_rng(0)
    times, events = rng.integers(1, 40, 200) * 1.0, rng.random(200) < 0.7
    exact = stats.ecdf(stats.CensoredData(times[events], right=times[~events])).sf
    limits = exact.confidence_interval()
    se = (limits.high.evaluate(20) - limits.low.evaluate(20)) / (2 * stats.norm.ppf(0.975))
    for copies in (1, 3):
        curve = Curve(*(np.tile(x, copies) for x in (times, events, np.arange(200))))
        assert curve.by(20, 0.95)[:2] == pytest.approx((1 - exact.evaluate(20), se))
        median = curve.median(0.95)
        assert median.estimate == exact.quantiles[np.argmax(exact.probabilities <= 0.5)]
        assert median.lower < median.estimate < median.upper
    assert Curve(times[:2], np.ones(2, bool), np.arange(2)).median(0.95)[2:4] == (0, np.inf)
    assert np.isnan(Curve(times, events & (times < 30), np.arange(200)).by(50, 0.95).estimate)


def test_a_rate_is_less_sure_where_few_children_have_all_its_events():
    spread, bunched = (np.bincount(np.arange(40) % k, minlength=100) for k in (40, 4))
    even, uneven = (rate(x, np.ones(100), np.arange(100), 0.95) for x in (spread, bunched))
    assert even[2:4] == pytest.approx(stats.gamma(40.5).ppf([0.025, 0.975]) / 100)
    assert uneven.se == pytest.approx(np.std(bunched) / 10)


def test_groups_are_apart_and_the_overlap_is_counted():
    frame = simulate_ou(0, 200, between=1.5)
    frame["zlen"] = np.where(frame["x"] > 0, -2.5, 0)
    found = jg.episodes(as_cohort(frame), by="group")
    alone = jg.episodes(as_cohort(frame.query("group == 1")), bands=[0, 400])
    for measure in ("incidence", "recovered within 60 days"):
        own = found.figures.query("group == 1 and measure == @measure").iloc[0]
        assert own["upper"] == pytest.approx(figure(alone, measure)["upper"])
    both = (frame["zwfl"] < -2) & (frame["zlen"] < -2)
    expected = both[frame["group"] == 0].mean()
    assert figure(found, "low in both at a visit")["estimate"] == pytest.approx(expected)
    assert "overlap" not in jg.episodes(as_cohort(frame), other=None).parts()


def test_a_fit_implies_what_its_simulations_show_and_sparse_visits_miss_episodes(trial, trial_fit):
    monthly = jg.Design(20_000, range(13), "months", groups=trial[1].groups)
    direct = jg.episodes(jg.simulate(trial_fit, monthly, seed=5))
    often, seldom = (jg.episodes(trial_fit, schedule=x, draws=10) for x in (1, [0, 6, 12]))
    for measure in ("incidence", "episodes per child", "recovered within 60 days"):
        own = figure(often, measure)
        assert own["estimate"] == pytest.approx(figure(direct, measure)["estimate"], rel=0.05)
        assert own["lower"] < 0.93 * own["estimate"] and own["upper"] > 1.07 * own["estimate"]
    missed = [figure(x, "episodes per child") for x in (seldom, often)]
    assert missed[0]["events"] < 0.6 * missed[1]["events"] and missed[0]["of"] == pytest.approx(60)
    with pytest.raises(jg.JaxgrowthError, match="no real child's episodes"):
        _ = often.table
    with pytest.raises(jg.JaxgrowthError, match="at the ages fitted"):
        jg.episodes(trial_fit, schedule=[0, 365])


@pytest.mark.parametrize(
    ("gap", "edges"), [(1, [0, 3, 6, 12, 18]), (6, [0, 6, 12, 18]), (12, [0, 12])]
)
def test_no_default_band_is_narrower_than_the_gap_between_visits(gap, edges):
    months = np.arange(0, 25, gap)
    frame = pd.DataFrame({"id": np.arange(30).repeat(len(months)), "age": np.tile(months, 30)})
    frame["z"] = np.random.default_rng(0).normal(-1.5, 1, len(frame))
    cohort = jg.read_cohort(frame, id="id", age="age", age_unit="months", outcome="z")
    assert jg.episodes(cohort).figures["age_from"].dropna().unique().tolist() == edges
