"""The shortcuts that make the model checks cheap change none of their results."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import binary_items, normal_items

import pymc_glvm as glvm
from pymc_glvm.estimation.information import row_scores
from pymc_glvm.kernels.interpolation import add_interpolated
from pymc_glvm.progress import silent
from pymc_glvm.results import item_nodes, reference
from pymc_glvm.results.reference import ScoreTest
from pymc_glvm.spec import cells
from pymc_glvm.spec.cells import DenseCells, SparseCells

CHECKS = "item_fit", "residual_dependence", "person_fit"


@pytest.fixture(scope="module")
def listed():
    """Booklets of five, with an item that has no factor, tied slopes and a covariate."""
    frame, rng = normal_items(900, np.full((20, 1), 0.9)), np.random.default_rng(0)
    names = list(frame.columns)
    frame[names[::2]] = frame[names[::2]].round().clip(-1, 1)
    frame = frame.where((np.arange(20) - rng.integers(20, size=(900, 1))) % 20 < 5)
    model = glvm.Model(
        frame.assign(age=rng.normal(size=900)),
        glvm.Ordinal(names[::2]),
        glvm.Normal(names[1:-1:2]),
        glvm.Normal(names[-1], mu="1"),
        latent="age",
        equal=[[f"mu[{name}, F1]" for name in names[:6:2]]],
    )
    assert isinstance(model.data.y, SparseCells)
    return model.fit("quadrature", random_seed=0, progressbar=False)


def in_full(fit, monkeypatch):
    monkeypatch.setattr(cells, "SPARSE_SHARE", 0)
    return replace(fit, data=replace(fit.data, y=DenseCells(fit.data.y.dense())))


@pytest.mark.parametrize("check", CHECKS)
def test_listed_cells_give_the_checks_of_a_full_table(listed, monkeypatch, check):
    # Each storage orders the distinct rows in its own way, and so would draw other nodes.
    monkeypatch.setattr(SparseCells, "keys", lambda self: list(self.dense()))
    one = getattr(listed, check)()
    other = getattr(in_full(listed, monkeypatch), check)()
    assert one.pvalue.notna().sum() >= 20
    pd.testing.assert_frame_equal(one, other, atol=0.01, rtol=0.002)


@pytest.mark.parametrize("is_full", [False, True])
def test_projections_match_weighted_least_squares(listed, monkeypatch, is_full):
    test = ScoreTest(in_full(listed, monkeypatch) if is_full else listed, "test", 0, silent)
    assert test.is_sparse != is_full
    ranks = test.held(list(range(20)), lambda position: position.polynomials(1))
    answered, products = ranks.products(3, np.arange(4, 20))
    table, weights = np.zeros((len(test.data), 16)), test.data.weights
    table[answered] = products
    scores, root = row_scores(test.rule, test.values), np.sqrt(weights)[:, None]
    slopes, _, rank, _ = np.linalg.lstsq(root * scores, root * table)
    rest = table - scores @ slopes
    shifts = test.counts @ (table - rest) / np.sqrt(test.n)
    covariance = np.cov(rest.T, fweights=weights.astype(int), ddof=rank)
    found = test.projection.apart(answered, products)
    np.testing.assert_allclose(found[:2], [shifts, covariance.diagonal()], atol=1e-6)
    rows = np.flatnonzero(table.any(axis=1))
    (joint,) = test.projection.together([(rows, table[rows].T)])
    np.testing.assert_allclose(joint.shifts, shifts, atol=1e-9)
    np.testing.assert_allclose(joint.covariance, covariance, atol=1e-9)


@given(st.integers(0, 999))
def test_interpolation_is_exact_for_cubics(seed):
    rng = np.random.default_rng(seed)
    cubics, sizes = rng.normal(size=(4, 2, 3)), rng.integers(1, 5, size=6)
    codes, bounds = rng.integers(3, size=6), np.append(0, sizes.cumsum())
    places, weights = rng.uniform(1, 8, bounds[-1]), rng.random(bounds[-1])
    table, out = np.polynomial.polynomial.polyval(np.arange(10.0), cubics), np.zeros((2, 6))
    add_interpolated(np.ascontiguousarray(table), codes, places, weights, bounds, out)
    exact = np.polynomial.polynomial.polyval(places, cubics[..., codes.repeat(sizes)], tensor=False)
    np.testing.assert_allclose(out, np.add.reduceat(exact * weights, bounds[:-1], 1), atol=1e-9)


@pytest.mark.parametrize("check", CHECKS)
def test_tables_of_residuals_give_what_direct_evaluation_does(monkeypatch, check):
    fit = glvm.Model(binary_items(500, np.ones((18, 1))), glvm.Bernoulli()).fit()
    used = []
    monkeypatch.setattr(reference, "grid_within", lambda *given: None)
    monkeypatch.setattr(
        item_nodes, "add_interpolated", lambda *given: used.append(add_interpolated(*given))
    )
    tabled = getattr(fit, check)()
    monkeypatch.setattr(item_nodes, "_TOLERANCE", 0)
    pd.testing.assert_frame_equal(tabled, getattr(fit, check)(), atol=1e-3, rtol=1e-5)
    assert len(used) >= 18


def test_new_respondents_may_all_skip_an_item():
    frame = binary_items(400, np.ones((6, 1)))
    fit, new = glvm.Model(frame, glvm.Bernoulli()).fit(), frame.astype(float)
    new.iloc[:, 0] = np.nan
    assert (table := fit.person_fit(new)).pvalue.between(0, 1).all()
    assert (table.n == 5).all()


def test_item_fit_of_an_item_bank_never_holds_rows_by_parameters():
    rng, (n, n_items, each) = np.random.default_rng(0), (20_000, 300, 6)
    item = (rng.integers(n_items, size=(n, 1)) + np.arange(each) ** 2) % n_items
    answer = rng.normal(size=(n, 1)) + rng.normal(size=item.shape)
    frame = pd.DataFrame({"who": np.arange(n).repeat(each), "q": item.ravel(), "y": answer.ravel()})
    fit = glvm.Model(glvm.Long(frame, "who", "q", "y"), glvm.Normal()).fit(progressbar=False)
    test = ScoreTest(fit, "test", 0, silent)
    tracemalloc.start()
    try:
        assert test.projection is not None
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * n * len(fit.params) / 3
