"""Data as people have them give the fit that clean data give, or an error that says why not."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from oracles import binary_items, normal_items

import pymc_glvm as glvm

RATINGS = normal_items(300, np.ones((4, 1)), missing=0.1).round().clip(-2, 2) + 3
BINARY = binary_items(300, np.full((4, 1), 1.5)).mask(RATINGS.isna())
WORDS = ["never", "rarely", "sometimes", "often", "always"]


@pytest.fixture(scope="module")
def ratings_fit():
    return glvm.Model(RATINGS, glvm.Ordinal()).fit()


def as_words(frame):
    return frame.apply(
        lambda c: pd.Categorical(c.map(dict(enumerate(WORDS, 1))), WORDS, ordered=True)
    )


def as_polars(frame):
    return pl.DataFrame({name: [None if pd.isna(v) else v for v in frame[name]] for name in frame})


@pytest.mark.parametrize(
    "convert",
    [
        lambda f: f.astype("Int8"),
        lambda f: f.astype("Float32"),
        lambda f: f.astype("int64[pyarrow]"),
        lambda f: f.astype("category"),
        lambda f: f.astype(object).where(f.notna(), None),
        lambda f: f.astype(object).where(f.notna(), pd.NA),
        lambda f: f.astype("Sparse[float]"),
        lambda f: f.to_numpy(),
        lambda f: np.ma.masked_invalid(f.to_numpy()),
        lambda f: f.to_dict("list"),
        lambda f: f.to_xarray(),
        lambda f: xr.DataArray(f),
        lambda f: pa.Table.from_pandas(f.astype("Int64")),
        lambda f: as_polars(f).cast(pl.Int16),
        lambda f: pl.DataFrame({name: f[name].to_numpy() for name in f}),
        lambda f: as_polars(as_words(f)).cast(pl.Enum(WORDS)),
        as_words,
        lambda f: pa.Table.from_pandas(as_words(f).set_axis([f"p{i}" for i in f.index])),
        lambda f: pa.Table.from_pandas(as_words(f)).to_pandas(types_mapper=pd.ArrowDtype),
        lambda f: f.to_xarray().assign_coords(person=("index", f.index % 7)),
        lambda f: f - 3,
        lambda f: f * 25 + 1000,
        lambda f: f / 2,
        lambda f: f.replace(5, 6),
    ],
)
def test_any_container_and_coding_gives_the_same_fit(ratings_fit, convert):
    fit = glvm.Model(convert(RATINGS), glvm.Ordinal()).fit()
    assert fit.loglik == pytest.approx(ratings_fit.loglik, abs=1e-8)
    assert fit.params.to_numpy() == pytest.approx(ratings_fit.params.to_numpy(), abs=1e-8)


@pytest.mark.parametrize(
    ("convert", "one"),
    [
        (lambda f: f + 1, 2),
        (lambda f: 2 * f - 1, 1),
        (lambda f: f.astype("boolean"), True),
        (lambda f: f.astype("boolean").astype(object), True),
        (lambda f: f.astype("boolean").astype("bool[pyarrow]"), True),
        (lambda f: as_polars(f).cast(pl.Boolean), True),
        (lambda f: as_words(f + 2), "sometimes"),
    ],
)
def test_two_valued_items_record_which_value_counts_as_one(convert, one):
    fit = glvm.Model(convert(BINARY), glvm.Bernoulli()).fit()
    assert fit.params.equals(glvm.Model(BINARY, glvm.Bernoulli()).fit().params)
    assert repr(fit.categories["y0"][1]) == repr(one)


def test_categories_give_text_an_order(ratings_fit):
    text = as_words(RATINGS).astype("string")
    fit = glvm.Model(text, glvm.Ordinal(categories=[*WORDS, "unused"])).fit()
    assert fit.params["cut[y0, rarely]"] == ratings_fit.params["cut[y0, 2]"]


@pytest.mark.parametrize(
    "names",
    [
        ["a b", "a.b", "a, b", "a[1]"],
        ["доверие", "信頼", "ثقة", "$x_1$"],
        [0, 1, 2, 3],
        [10, "10a", 2.5, "*x"],
    ],
)
def test_any_column_names(ratings_fit, names):
    frame = RATINGS.set_axis(names, axis=1)
    fit = glvm.Model(frame, glvm.Ordinal(names), factors={"my factor": names}).fit()
    assert list(fit.loadings().index) == names
    assert fit.params[f"mu[{names[2]}, my factor]"] == pytest.approx(
        ratings_fit.params["mu[y2, F1]"]
    )
    held = glvm.Model(frame, glvm.Ordinal(), fixed={f"mu[{names[2]}, *]": 2.0}).fit()
    assert held.loadings().loc[names[2], "F1"] == 2.0


def with_value(frame, value, dtype=object):
    frame = frame.astype({"y1": dtype})
    frame.loc[7, "y1"] = value
    return frame


@pytest.mark.parametrize(
    ("frame", "family", "message"),
    [
        (
            RATINGS.astype("Int64").astype("string"),
            glvm.Ordinal,
            "'y0' holds numbers as text.*to_numeric",
        ),
        (with_value(RATINGS, "n/a"), glvm.Normal, "'y1' mixes numbers with text, such as 'n/a'"),
        (with_value(RATINGS, " "), glvm.Ordinal, "'y1' mixes numbers with text, such as ' '"),
        (RATINGS.assign(y1=["1,5", "2"] * 150), glvm.Normal, "'y1' .*comma.*decimal="),
        (as_words(RATINGS).astype(object), glvm.Ordinal, "'y0' contains text.*categories="),
        (as_words(RATINGS).astype(object).astype("category"), glvm.Ordinal, "has no order"),
        (with_value(RATINGS, np.inf, float), glvm.Normal, "'y1' contains inf in row 7"),
        (RATINGS.assign(y1=pd.Timestamp("2020-01-01")), glvm.Normal, "'y1' .*not a number"),
        (RATINGS.set_axis(["a", "b", "a", "c"], axis=1), glvm.Ordinal, "2 columns named 'a'"),
        (with_value(RATINGS, 99, float), glvm.Ordinal, "'y1' contains 99.*categories="),
        (
            with_value(RATINGS, 99, float).astype(pd.CategoricalDtype(ordered=True)),
            glvm.Ordinal,
            "'y1' contains 99",
        ),
        (RATINGS.assign(y1=[50, 99, *RATINGS["y1"][2:]]), glvm.Ordinal, "'y1' contains 50"),
        ({"a": 1, "b": 2}, glvm.Normal, "not a table"),
        (with_value(RATINGS, -9, float), glvm.Ordinal, "'y1' contains -9.*NaN"),
        (with_value(RATINGS, -1, float), glvm.Ordinal, "'y1' contains -1"),
        (with_value(BINARY, 9, float), glvm.Bernoulli, "'y1' contains 9"),
        (with_value(BINARY, 2, float), glvm.Bernoulli, "'y1' has the values 0, 1, 2.*Ordinal"),
        (with_value(RATINGS, -1, float), glvm.ZeroInflatedPoisson, "'y1' contains -1.0 in row 7"),
        (with_value(RATINGS, 1.5, float), glvm.ZeroInflatedPoisson, "'y1' contains 1.5"),
        (RATINGS.assign(y1=3), glvm.Ordinal, "'y1' is constant: every answer is 3"),
        (RATINGS.assign(y1=np.nan), glvm.Ordinal, "'y1' has no answers"),
        (RATINGS.assign(y1=None), glvm.Normal, "'y1' has no answers"),
        (RATINGS.assign(y3=RATINGS["y1"]), glvm.Ordinal, "'y1' and 'y3' have the same answers"),
        (RATINGS.assign(id=range(300)), glvm.Ordinal, "'id' has at least 300 distinct values"),
        (RATINGS.assign(id=2**62 + np.arange(300)), glvm.Ordinal, "'id' has at least 300"),
        (RATINGS.iloc[:0], glvm.Normal, "no rows"),
        (np.zeros(5), glvm.Normal, "respondents by items"),
        ("data.csv", glvm.Normal, "Read a file with pandas"),
    ],
)
def test_bad_data_name_the_item_the_value_and_the_remedy(frame, family, message):
    with pytest.raises(glvm.DataError, match=message):
        glvm.Model(frame, family())


def test_a_listed_category_may_lie_apart(ratings_fit):
    fit = glvm.Model(RATINGS.replace(5, 99), glvm.Ordinal(categories=[1, 2, 3, 4, 99])).fit()
    assert fit.loglik == ratings_fit.loglik


def test_the_frame_is_neither_changed_nor_watched(ratings_fit):
    frame = RATINGS.copy()
    model = glvm.Model(frame, glvm.Ordinal())
    model.fit().scores(frame)
    assert frame.equals(RATINGS)
    frame.iloc[:100] = 1.0
    assert model.fit().loglik == ratings_fit.loglik


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([f"p{i}" for i in range(302)][::-1], name="person"),
        pd.Index([7] * 302),
        pd.MultiIndex.from_product([range(151), ["a", "b"]]),
    ],
)
def test_rows_stay_aligned_and_empty_rows_do_not_count(ratings_fit, index):
    frame = RATINGS.reindex([-1, *range(300), -2]).set_axis(index)
    fit = glvm.Model(frame, glvm.Ordinal()).fit()
    scores = fit.scores()
    assert scores.index.equals(index)
    assert fit.residuals(random_seed=0).index.equals(index)
    assert scores.iloc[[0, -1]].to_numpy().tolist() == [[0, 1], [0, 1]]
    assert scores.iloc[1:-1].to_numpy() == pytest.approx(ratings_fit.scores().to_numpy())
    assert fit.bic == ratings_fit.bic


def test_new_data_may_lack_items_but_not_invent_categories(ratings_fit):
    new = RATINGS.iloc[:20]
    lacking = ratings_fit.scores(new[["y3", "y0"]].assign(other="x"))
    assert lacking.equals(ratings_fit.scores(new.assign(y1=np.nan, y2=np.nan)))
    assert ratings_fit.scores(new).to_numpy() == pytest.approx(
        ratings_fit.scores().iloc[:20].to_numpy(), abs=1e-3
    )
    assert ratings_fit.scores(new.iloc[:0]).shape == (0, 2)
    with pytest.raises(glvm.DataError, match="'y1' contains 6 in row 7, which is not among"):
        ratings_fit.scores(with_value(new, 6, float))
    with pytest.raises(glvm.DataError, match="none of the model's items"):
        ratings_fit.scores(new.add_prefix("x"))


TWO_FACTORS = normal_items(300, np.repeat([[1.2, 0.2], [0.1, 0.9]], 4, axis=0), missing=0.05)


@given(seed=st.integers(0, 2**16))
def test_the_order_of_rows_and_columns_does_not_matter(seed):
    shuffled = TWO_FACTORS.sample(frac=1, random_state=seed).sample(
        frac=1, axis=1, random_state=seed
    )
    one, other = (glvm.Model(f, glvm.Normal(), factors=2).fit() for f in (TWO_FACTORS, shuffled))
    assert one.loglik == pytest.approx(other.loglik, abs=1e-3)
    one, other = one.rotate("oblimin"), other.rotate("oblimin")
    assert (one.loadings() - other.loadings()).abs().to_numpy().max() < 1e-3
    assert (one.scores() - other.scores()).abs().to_numpy().max() < 1e-3
