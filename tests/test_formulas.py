"""Formulas, against Formulaic's own model matrices."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from regressions import people

import pymc_glvm as glvm
from pymc_glvm.spec.formulas import FormulaReader
from pymc_glvm.spec.tables import Table

RNG = np.random.default_rng(5)
FRAME = people(90).assign(
    age=RNG.uniform(18, 70, 90),
    flag=RNG.random(90) < 0.5,
    size=pd.Categorical(RNG.choice(["small", "medium", "large"], 90), ["small", "medium", "large"]),
    when=pd.date_range("2020", periods=90),
    text=[str(number) for number in range(90)],
    gap=[np.nan, *range(89)],
    **{"my col": RNG.normal(size=90), "a.b": RNG.normal(size=90)},
)
FACTORS = pd.DataFrame(RNG.uniform(-3, 3, (90, 2)), columns=["f", "k"])


def matrix(formula, rows=slice(None)):
    terms = FormulaReader(["f", "k"], Table(FRAME)).terms(formula, ["f", "k"])
    frame, z = FRAME.iloc[rows], FACTORS.iloc[rows].to_numpy()
    columns = {
        t.name: t.factor_part(z) * np.prod([c(Table(frame)) for c in t.covariates], axis=0)
        for t in terms
    }
    return pd.DataFrame(columns, frame.index)


def assert_same(formula, theirs=None):
    expected = formulaic.model_matrix(theirs or formula, FRAME.join(FACTORS)).astype(float)
    ours = matrix(formula)
    assert theirs or list(ours) == list(expected)
    np.testing.assert_allclose(ours, expected, atol=1e-9)
    # New data are coded by the original data's levels, means and knots.
    pd.testing.assert_frame_equal(matrix(formula, slice(2)), ours.head(2))


@pytest.mark.parametrize(
    "formula",
    [
        "age + g + flag + size + C(h)",
        "g*C(h) + g:size",
        "g:size:C(h)",
        "g/age",
        "f*g + k:g",
        "(f + k + x)**2",
        "I(f**2) + {k**3} + I(f*k*age)",
        "`my col` + a.b + log(`my col` + 10) + np.sqrt(age)",
        "I(age > 40) + I((age > 30) & (x < 0)) + I(-age/10 % 2)",
        "scale(age) + center(x):f + I(scale(log(age))**2)",
        "C(g, contr.treatment('b'))",
        "bs(age, knots=[30, 50], degree=1, lower_bound=10, upper_bound=80)",
        "bs(scale(age), knots=[-1, 0.5], degree=2, lower_bound=-3, upper_bound=3):g",
    ],
)
def test_names_and_values_match_formulaic(formula):
    assert_same(formula)


PIECES = st.sampled_from(["g", "size", "C(h)", "age", "f", "I(k**2)"])


@settings(max_examples=40)
@given(st.lists(st.lists(PIECES, min_size=1, max_size=3, unique=True), min_size=1, max_size=4))
def test_any_sum_of_products_matches_formulaic(products):
    assert_same(" + ".join(map(":".join, products)))


def test_a_factors_knots_are_normal_quantiles():
    assert_same("bs(f, df=4)", "bs(f, knots=[0], lower_bound=-3, upper_bound=3)")


def test_a_columns_knots_are_rounded_quantiles():
    low, *inner, high = FRAME["age"].quantile([0, 1 / 3, 2 / 3, 1]) / 5  # The sd is about 15.
    knots = f"knots={[5 * round(knot) for knot in inner]}"
    bounds = f"lower_bound={5 * np.floor(low)}, upper_bound={5 * np.ceil(high)}"
    assert_same("bs(age, df=5)", f"bs(age, {knots}, {bounds})")


@given(st.integers(0, 99), st.integers(3, 12), st.floats(0.1, 3), st.integers(-6, 6))
def test_no_knot_is_a_respondents_value(seed, df, skew, power):
    x = np.random.default_rng(seed).lognormal(0, skew, 101) * 10.0**power
    terms = FormulaReader(["f"], Table(pd.DataFrame({"x": x}))).terms(f"cr(x, df={df})")
    knots = np.array(terms[1].covariates[0].curve.knots)
    assert not np.isin(knots, x).any()
    assert knots[0] < x.min() < x.max() < knots[-1]
    assert np.histogram(x, knots)[0].min() > 0


def test_natural_splines_drop_the_column_that_the_intercept_covers():
    formula = "cr(age, knots=[30, 50], lower_bound=15, upper_bound=70)"
    expected = formulaic.model_matrix(formula, FRAME)
    np.testing.assert_allclose(matrix(formula).iloc[:, 1:], expected.iloc[:, 2:], atol=1e-9)


def test_splines_go_on_as_straight_lines():
    for term in FormulaReader(["f"], None).terms("bs(f, df=5)")[1:]:
        curve = term.curves[0].curve
        for edge in (-3, 3):
            slope = (curve(edge * 1.0) - curve(edge * (1 - 1e-7))) / 1e-7
            assert curve(edge * 3.0) == pytest.approx(curve(edge * 1.0) + 2 * slope, abs=1e-4)


def test_the_dot_stands_for_the_items_factors():
    assert list(matrix(".*x - k:x")) == ["Intercept", "f", "k", "x", "f:x"]


def test_dummies_drop_a_level_without_an_intercept():
    assert list(matrix("0 + g")) == ["g[T.b]", "g[T.c]"]
    model = glvm.Model(FRAME, glvm.Ordinal(["y"], mu=". + g", categories=[1, 2]))
    assert model.labels == ["mu[y, F1]", "mu[y, g[T.b]]", "mu[y, g[T.c]]", "cut[y, 1]"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("agee", "Did you mean 'age'"),
        ("y ~ age", "only the right-hand side"),
        ("age +", "Cannot read"),
        ("F1**2", r"write I\(F1\*\*2\)"),
        ("age^2", r"write I\(age\*\*2\)"),
        ("2:age", "inside I"),
        ("exp(F1)", "Factors enter as powers"),
        ("C(F1)", "'F1' is a factor"),
        ("scale(F1)", "Factors enter as powers"),
        ("C(age > 3)", "name of a column"),
        ("C(g, contr.sum)", "contr.treatment"),
        ("C(g, contr.treatment('z'))", "no level 'z'"),
        ("C(age):C(x)", "at most 1000"),
        ("I(g == 'a')", "compare only numbers"),
        ("log(x)", "is nan in row"),
        ("gap", "missing in 1 rows"),
        ("text", "numbers as text"),
        ("when", "dates or durations"),
        ("bs(age, df=2)", "at least 3"),
        ("bs(age, knots=3)", "list of knots"),
        ("bs(age, df=4, knots=[30])", "either df"),
        ("bs(age, knots=[99])", "must rise"),
        ("age + I(2*age)", "follows from the other terms"),
        ("I(age.sum())", "cannot contain"),
        ("print(age)", "cannot contain"),
    ],
)
def test_bad_formulas_say_what_is_wrong(formula, message):
    with pytest.raises((glvm.ModelError, glvm.DataError), match=message):
        glvm.Model(FRAME.assign(y=FACTORS["f"]), glvm.Normal(["y"], mu=f". + {formula}"))
