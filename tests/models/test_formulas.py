import ast
import gc
import inspect
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline

import jaxgrowth as jg
from jaxgrowth.models.formulas import encode, rare_levels, variables

RNG, N = np.random.default_rng(0), 60
FRAME = pd.DataFrame(
    {
        "t": RNG.uniform(0.03, 2, N),
        "mother": RNG.integers(17, 44, N),
        "group": np.arange(N) % 3,
        "site": RNG.choice(["north", "east", "south"], N),
        "flag": np.arange(N) % 2 == 0,
        "birth weight": RNG.normal(3200, 450, N),
    }
)
T, MOTHER = FRAME["t"].to_numpy(), FRAME["mother"].to_numpy()


def matrix(formula, frame=FRAME):
    return encode(formula, frame)[1]


@pytest.mark.parametrize(
    "formula",
    [
        *["1", "t * group", "0 + t:group + flag", "site * C(group)", "0 + site", "site / t"],
        *["(t + site + flag)**2", "site * t - site", "C(site, Sum) + {t**2}", "C(group + 1):t"],
        "C(site, Treatment('south')) + scale(`birth weight`) + poly(t, 3)",
        "C(site, levels=['south', 'north', 'east']) + C(flag) + np.log(t) + center(mother)",
        "bs(t, knots=[0.5, 1], lower_bound=0, upper_bound=2):flag",
        "cr(t, knots=[1], lower_bound=0, upper_bound=2, constraints='center')",
        "cc(t, knots=[0.5, 1], lower_bound=0, upper_bound=2)",
    ],
)
def test_ordinary_formulas_are_formulaics_on_any_rows(formula):
    frame = pd.concat([FRAME, FRAME[:20]], ignore_index=True)
    expected = formulaic.model_matrix(formula, frame)
    encoding, found = encode(formula, frame)
    assert encoding.columns == tuple(expected.columns)
    np.testing.assert_allclose(found.T, expected.astype(float), atol=1e-12)
    np.testing.assert_allclose(encode(formula, frame[7:8], encoding)[1], found[:, 7:8], atol=1e-12)


@pytest.mark.parametrize(
    "kind", ["int8", "uint8", "Int8", "int8[pyarrow]", "float16", "float32", "int64", object]
)
def test_the_type_of_a_number_does_not_matter(kind):
    formula = "0 + I(mother**2) + I(20 - mother) + I(mother**13) + log(mother) + mother:group"
    found = matrix(formula, FRAME.astype({"mother": kind, "group": kind}))
    x = MOTHER.astype(float)
    np.testing.assert_allclose(found, [x**2, 20 - x, x**13, np.log(x), x * FRAME["group"]], 1e-14)


def test_decimals_are_numbers():
    column = pd.Series([Decimal(int(x)) / 10 for x in MOTHER])
    for kg in (column, pd.Series(column).convert_dtypes(dtype_backend="pyarrow")):
        np.testing.assert_allclose(matrix("0 + kg", FRAME.assign(kg=kg))[0], MOTHER / 10)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I((t > 0.2) + (t > 0.5))", 1 * (T > 0.2) + (T > 0.5)),
        ("I((t > 0.2) - (t > 0.5))", (T > 0.2) & (T <= 0.5)),
        ("I(flag + flag)", 2 * FRAME["flag"]),
        ("I(-flag)", -1 * FRAME["flag"]),
        ("I(1 + t^2 * 3)", 1 + T**2 * 3),
        ("I(mother^-1)", 1 / MOTHER),
        ("I(mother > 20 & mother < 30 | !flag)", (MOTHER > 20) & (MOTHER < 30) | ~FRAME["flag"]),
        ("I(20 < mother < 30)", (MOTHER > 20) & (MOTHER < 30)),
        ("I(site %in% c('east', 'north'))", FRAME["site"] != "south"),
        ("I(flag == TRUE)", FRAME["flag"]),
        ("I(mother %% 10 + mother %/% 10)", MOTHER % 10 + MOTHER // 10),
        ("sin(2 * pi * t)", np.sin(2 * np.pi * T)),
        ("I(np.pi * sqrt(t))", np.pi * T**0.5),
        ("log(mother, 2)", np.log2(MOTHER)),
        ("pmax(t - 1, 0)", np.maximum(T - 1, 0)),
        ("ifelse(site == 'east', t, 0)", T * (FRAME["site"] == "east")),
        ("as.numeric(factor(mother))", MOTHER),
        ("sqrt(`t`)", T**0.5),
    ],
)
def test_a_factor_has_its_value_in_r(term, expected):
    np.testing.assert_allclose(matrix(f"0 + {term}")[0], np.asarray(expected, float))


@pytest.mark.parametrize(
    ("term", "later", "values"),
    [
        ("factor(group)", ["1", "2"], FRAME["group"]),
        ("relevel(as.factor(group), ref='2')", ["0", "1"], FRAME["group"]),
        ("relevel(site, 'south')", ["east", "north"], FRAME["site"]),
        ("factor(flag, c(1, 0), labels=c('True', 'False'))", ["False"], FRAME["flag"]),
        ("cut(mother, c(17, 30, Inf), include.lowest=T)", ["(30,inf]"], None),
        ("ifelse(t > 1, 'old', 'baby')", ["old"], np.where(T > 1, "old", "baby")),
    ],
)
def test_levels_are_made_as_in_r(term, later, values):
    values = np.where(MOTHER > 30, "(30,inf]", "") if values is None else values
    encoding, found = encode(term, FRAME)
    assert [name.partition("[T.")[2][:-1] for name in encoding.columns[1:]] == later
    np.testing.assert_array_equal(found[1:], [np.asarray(values).astype(str) == x for x in later])
    np.testing.assert_array_equal(encode(term, FRAME[:1], encoding)[1], found[:, :1])


@pytest.mark.parametrize("term", ["arm", "C(arm)", "factor(arm)"])
def test_a_categorical_keeps_its_order_and_loses_its_empty_levels(term):
    arm = pd.Categorical.from_codes(FRAME["group"] + 1, ["none", "placebo", "low", "high"])
    encoding, found = encode(term, FRAME.assign(arm=arm))
    assert encoding.columns[1:] == (f"{term}[T.low]", f"{term}[T.high]")
    as_text = FRAME.assign(arm=arm.astype(str))
    np.testing.assert_array_equal(encode(term, as_text, encoding)[1], found)


@pytest.mark.parametrize(
    "name", ["Treatment", "Sum", "C", "I", "log", "np", "pi", "c", "T", "b.w", "class"]
)
def test_a_column_may_be_named_like_a_function(name):
    formula = f"{name} + I(log({name})) + C({name}, Sum) + C({name}, Treatment(2))"
    assert variables(formula) == [name]
    x = FRAME["group"] + 1
    expected = matrix("x + I(log(x)) + C(x, Sum) + C(x, Treatment(2))", pd.DataFrame({"x": x}))
    np.testing.assert_array_equal(matrix(formula, pd.DataFrame({name: x})), expected)


def test_ns_is_the_natural_spline_through_its_knots():
    encoding, found = encode("0 + splines::ns(t, knots=c(0.5, 1), Boundary.knots=c(0, 2))", FRAME)
    curves = CubicSpline([0, 0.5, 1, 2], np.eye(4)[:, 1:], bc_type="natural")
    np.testing.assert_allclose(found.T, curves(T), atol=1e-12)
    beyond = encode(encoding.formula, pd.DataFrame({"t": [3.0]}), encoding)[1]
    np.testing.assert_allclose(beyond[:, 0], curves(2) + curves(2, 1))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    st.sampled_from(["bs(x, df=5)", "ns(x, 5)", "cr(x, df=5)", "cr(x, 5, constraints='center')"]),
    st.integers(-4, 4),
    st.integers(0, 1000),
)
def test_bounds_and_knots_are_no_childs_value(spline, power, seed):
    x = np.random.default_rng(seed).lognormal(size=61) * 10.0**power
    x[: seed % 40] = x.min()  # as when many are seen at birth
    encoding, found = encode(f"0 + {spline}", pd.DataFrame({"x": x}))
    (state,) = encoding.state.values()
    knots = np.unique(state["knots"])
    assert np.abs(knots[:, None] / x - 1).min() > 1e-9
    assert knots[0] < x.min() and x.max() < knots[-1] < x.max() + np.ptp(x) / 10
    assert np.linalg.matrix_rank(found) == len(found) == 5


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        *((square, r"I\(t\*\*2\)") for square in ["t + t*t", "t:t", "(t + site) * t", "t + t^2"]),
        ("t + (t - 1)^2", r"inside I\(\)"),
        ("t - mother", "there is no mother"),
        ("t + (-mother)", "there is no mother"),
        ("`birth weight` / mother", "for the ratio"),
        ("C(group, levels=[0, 1])", "does not list: 2"),
        ("factor(site, levels=c('north', 'East', 'south'))", "does not list: east"),
        ("relevel(site, ref='west')", "no level 'west'"),
        ("C(site, Treatment('west'))", "west"),
        ("I(site == 'east' | site == 'nroth')", "no level 'nroth'"),
        ("I(group %in% c('1', '2'))", "no level '1'"),
        ("cut(mother, c(17, 30, 50))", "no band holds 17"),
        ("C(floor(log(t - 1)))", "no level in row"),
        ("I(log(t - 1) > 0)", "undefined"),
        ("I(flag & mother)", "needs a condition"),
        ("log(site)", "needs numbers"),
        ("exp(t, mother)", "does not suit"),
        ("log(group)", "not finite in row 0"),
        ("I(t * 9**9**9)", "not finite"),
        ("factor(t > 5)", "constant"),
        ("I(2)", "reads no column"),
        ("Intercept + t", "Write 1"),
        ("ns(t, knots=c(90, 180))", "in years"),
        ("cc(t, df=3)", "cycle's ends"),
        ("s(t)", r"use ns\("),
        ("t + .", "Name the columns"),
        ("t mother", "between `t` and `mother`"),
        ("(t + site)**40", "more than 10,000 terms"),
        ("zlen ~ t + site", r"alone, 't \+ site'"),
        ("t + (1 | id)", r"LMM\('t', random='1'\)"),
        ("z ~ t + (1 + t || id) + site", r"LMM\('t \+ site', random='1 \+ t', correlated=False\)"),
        ("~ t | id", "random='t'"),
    ],
)
def test_what_would_mislead_is_refused(formula, message):
    with pytest.raises(jg.JaxgrowthError, match=message):
        encode(formula, FRAME)


def test_awkward_columns_are_refused():
    with pytest.raises(jg.DataError, match="as a number and as text"):
        encode("x", pd.DataFrame({"x": [1, "1", "a"]}))
    with pytest.raises(jg.DataError, match="holds dates"):
        encode("x", pd.DataFrame({"x": pd.to_timedelta([1, 2], "D")}))


def rare(formula, **columns):
    """Each child has three visits."""
    child = np.repeat(np.arange(N), 3)
    frame = FRAME.assign(**columns).iloc[child].assign(t=np.tile([0.1, 0.5, 1], N))
    return rare_levels(encode(formula, frame)[0], frame, child)


def test_rare_levels_are_counted_in_children_and_named():
    k = np.arange(N)
    assert rare("t * site + flag * C(group) + bs(mother, df=4) + poly(t, 2)") == []
    assert rare("t + x", x=np.where(k < 3, "a", "b")) == []
    assert rare("t + x", x=np.where(k < 2, "a", "b")) == ["x = a (2 children)"]
    assert rare("t:x", x=np.where(k < 1, "b", "a")) == ["x = b (1 child)"]
    assert rare("x", x=1 * (k > 0)) == ["x = 0 (1 child)"]
    assert rare("I(x > 58)", x=k) == ["I(x > 58) = 1 (1 child)"]
    assert rare("flag + x", x=(k % 2) | (k < 3)) == ["flag = True, x = 1 (2 children)"]
    assert rare("flag * x", x=(k % 2) * (k > 9) | (k < 3)) == ["flag = 1 and x = 1 (2 children)"]
    assert rare("pmax(x - 57, 0)", x=k) == ["pmax(x - 57, 0) other than 0 (2 children)"]
    assert rare("t + poly(x, 2)", x=np.where(k, k % 2, 5)) == ["x = 5 (1 child)"]


def test_a_natural_spline_with_no_inner_knot_is_a_line():
    known, matrix = encode("ns(x, df=1)", pd.DataFrame({"x": [0.0, 1, 4]}))
    np.testing.assert_allclose(matrix[1], [0, 0.25, 1])
    np.testing.assert_allclose(encode(known.formula, pd.DataFrame({"x": [6.0]}), known)[1][1], 1.5)


def test_threads_may_encode_at_once_whenever_garbage_is_collected():
    """Python 3.11's parser fails if a collection lets in a thread that is at another depth."""
    frame, threshold = pd.DataFrame({"x": [1.0, 2.0, 4.0]}), gc.get_threshold()

    def shifted(shift, depth=0):
        if depth < shift:
            return shifted(shift, depth + 1)
        return encode(f"I(x + {shift})", frame)[1][1]

    def pause(*_):
        if (caller := inspect.currentframe().f_back) and caller.f_code is ast.parse.__code__:
            time.sleep(0.001)

    shifted(0)
    gc.callbacks.append(pause)
    gc.set_threshold(1)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(shifted, range(12)))
    finally:
        gc.set_threshold(*threshold)
        gc.callbacks.remove(pause)
    np.testing.assert_array_equal(found, np.add.outer(range(12), frame["x"].to_numpy()))
