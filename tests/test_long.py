"""A row for each answer gives what its pivot gives."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import binary_items

import pymc_glvm as glvm


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    frame = binary_items(300, np.ones((5, 1))).set_axis([f"p{n:03}" for n in range(300)])
    frame = frame.mask(rng.random(frame.shape) < 0.2).dropna(how="all")
    frame = frame.assign(
        age=rng.uniform(20, 70, len(frame)), sex=rng.choice(["f", "m"], len(frame))
    )
    return frame.rename_axis("respondent")


def melted(wide, seed=0):
    long = wide.reset_index().melt(["respondent", "age", "sex"], None, "item", "answer")
    return long.dropna(subset="answer").sample(frac=1, random_state=seed)


def model(data):
    return glvm.Model(data, glvm.Bernoulli(mu=". + scale(age)"), groups="sex")


def assert_same_data(one, other):
    assert one.labels == other.labels
    np.testing.assert_array_equal(one.data.y.dense(), other.data.y.dense())
    np.testing.assert_allclose(one.data.x, other.data.x)
    assert list(one.data.index) == list(other.data.index)


def test_it_fits_and_scores_as_its_pivot(wide):
    long = glvm.Long(melted(wide))
    ours, theirs = model(long).fit(), model(wide).fit()
    pd.testing.assert_frame_equal(ours.summary(), theirs.summary())
    pd.testing.assert_frame_equal(ours.scores(), theirs.scores())
    pd.testing.assert_frame_equal(theirs.scores(long), theirs.scores())
    pd.testing.assert_frame_equal(*(theirs.residuals(d, random_seed=0) for d in (long, wide)))
    pd.testing.assert_frame_equal(
        *(model(d).simulate(ours.params, random_seed=0) for d in (long, wide))
    )
    assert ours.fingerprint == theirs.fingerprint


@given(st.integers(0, 999))
def test_the_order_of_its_rows_does_not_matter(wide, seed):
    assert_same_data(model(glvm.Long(melted(wide, seed))), model(wide))


FORMS = {
    "index": lambda long: long.set_index(["respondent", "item"]),
    "categorical": lambda long: long.astype({"respondent": "category", "item": "category"}),
    "nullable": lambda long: long.convert_dtypes(),
    "arrow": lambda long: long.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "stated once": lambda long: long.assign(age=long["age"].mask(long["respondent"].duplicated())),
    "blank repeats": lambda long: pd.concat([long, long.assign(answer=np.nan)]),
    "unused columns": lambda long: long.assign(seconds=range(len(long)), notes=[[]] * len(long)),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_that_users_have(wide, form):
    assert_same_data(model(glvm.Long(FORMS[form](melted(wide)))), model(wide))


def test_one_column_holds_text_numbers_and_covariates(wide):
    wide = wide.assign(y0=wide["y0"].map({0: "no", 1: "yes"}), y1=wide["y1"] + wide["age"])
    long = wide.reset_index().melt("respondent", None, "question", "value")
    families = (
        glvm.Bernoulli(["y0"], categories=["no", "yes"]),
        glvm.Normal(["y1"]),
        glvm.Bernoulli(),
    )
    one, other = (
        glvm.Model(data, *families, latent="age + sex")
        for data in (glvm.Long(long, item="question", answer="value"), wide)
    )
    assert_same_data(one, other)


FAULTS = {
    r"'p0\d\d' answered item 'y\d' more than once": lambda d: pd.concat(
        [d, d.sort_values("respondent").head(1)]
    ),
    "'age' is both .* for respondent": lambda d: d.assign(age=range(len(d))),
    "'item' is missing in row": lambda d: d.assign(item=d["item"].where(d["item"] != "y2")),
    "no column 'answer'. Say which it is with answer=": lambda d: d.rename(columns={"answer": "y"}),
    "'age' is both an item and a column": lambda d: d.replace({"item": {"y0": "age"}}),
    "'y1' has the values 0, 1, 2": lambda d: d.assign(
        answer=d["answer"] + ((d["item"] == "y1") & (d["sex"] == "f"))
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named(wide, message):
    with pytest.raises(glvm.DataError, match=message):
        model(glvm.Long(FAULTS[message](melted(wide))))


def test_a_column_never_stands_in_for_an_item_of_its_name(wide):
    long = melted(wide).assign(y0=1)
    fit, rest = model(glvm.Long(long)).fit(), long[long["item"] != "y0"]
    scores = fit.scores(glvm.Long(rest))
    pd.testing.assert_frame_equal(scores, fit.scores(wide.loc[scores.index].drop(columns="y0")))
    with pytest.raises(glvm.DataError, match="no item 'y0'"):
        glvm.Model(glvm.Long(rest), glvm.Bernoulli(["y1", "y2", "y0"]))


def test_an_item_that_the_model_leaves_out_may_repeat(wide):
    long = pd.concat([melted(wide), melted(wide).assign(item="comment")])
    assert len(glvm.Model(glvm.Long(long), glvm.Bernoulli(["y0", "y1", "y2"])).labels) == 6


def test_an_item_bank_is_never_pivoted():
    n_rows, n_items, n_answers = 20_000, 1000, 10
    rng = np.random.default_rng(0)
    items = (rng.integers(n_items, size=(n_rows, 1)) + 7 * np.arange(n_answers)) % n_items
    answers = rng.logistic(size=items.shape) < rng.standard_normal((n_rows, 1))
    who = np.arange(n_rows).repeat(n_answers)
    long = pd.DataFrame({"respondent": who, "item": items.ravel(), "answer": answers.ravel()})

    def fit(rows):
        return glvm.Model(glvm.Long(rows), glvm.Bernoulli(), equal=["mu[*, F1]"]).fit()

    fit(long[long["item"] < 30])  # Compiling takes memory too.
    tracemalloc.start()
    found = fit(long)
    found.scores()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * 8 * n_rows * n_items
    assert abs(found.params["mu[0, F1]"] - 1) < 4 * found.summary().loc["mu[0, F1]", "se"]
