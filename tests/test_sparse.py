"""Cells that are listed give what a full table of them gives."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import binary_items, normal_items, normal_loglik
from regressions import assert_engines_agree

import pymc_glvm as glvm
from pymc_glvm.estimation.adaptive import GaussHermite
from pymc_glvm.estimation.information import information, row_scores
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.kernels.layout import Outputs
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.spec import cells
from pymc_glvm.spec.cells import DenseCells, SparseCells, gathered
from pymc_glvm.spec.distinct import distinct_columns

QUIET = {"random_seed": 0, "progressbar": False}


@given(st.integers(0, 999), st.integers(1, 6), st.integers(1, 40))
def test_both_kinds_of_cells_agree(seed, n_items, n_rows):
    rng = np.random.default_rng(seed)
    table = rng.choice([0.0, 1.0, 2.5, np.nan, np.nan], (n_items, n_rows))
    listed = gathered(((slice(None), y) for y in table), table.shape, n_cells=0)
    assert isinstance(listed, SparseCells)
    for rows in (slice(None), slice(n_rows // 3, n_rows - 1), rng.integers(n_rows, size=9)):
        one, other = listed.take(rows), DenseCells(table).take(rows)
        np.testing.assert_array_equal(one.dense(), table[:, rows])
        np.testing.assert_array_equal(one.counts, other.counts)
        np.testing.assert_array_equal(one.present.toarray(), other.present)
        places = [distinct_columns(own.keys())[1] for own in (one, other)]
        np.testing.assert_array_equal(*(place[:, None] == place for place in places))


@pytest.fixture(scope="module")
def frame():
    frame = normal_items(
        900, np.tile([[0.9, 0], [0, 0.9]], (8, 1)), [[1, 0.4], [0.4, 1]], missing=0.75
    )
    return frame.assign(age=np.random.default_rng(1).normal(size=900))


def mixed(frame, link="logit", **formulas):
    names = list(frame.columns[:16])
    frame = frame.assign(**{name: frame[name].round().clip(-1, 1) for name in names[:8]})
    families = glvm.Ordinal(names[:8], link=link), glvm.Normal(names[8:], **formulas)
    return glvm.Model(frame, *families, factors={"f": names[::2], "g": names[1::2]})


def test_a_pass_over_listed_cells_gives_every_output_of_a_full_one(frame):
    model = mixed(frame, mu="f + g + I(f**2) + g:age", sigma=". + age")
    assert isinstance(model.data.y, SparseCells)
    problem, rng = Problem(model.structure), np.random.default_rng(0)
    values = rng.normal(0, 0.3, len(problem.table))
    values[problem.table.of_kind("cut")] = np.tile([-0.5, 0.5], 8)
    rows, z, weights = rng.integers(900, size=700), rng.normal(size=(2, 700)), rng.random(700)
    found = []
    for data in (model.data, replace(model.data, y=DenseCells(model.data.y.dense()))):
        sums, by_point = problem.empty_outputs(2), (np.zeros((*k, 700)) for k in ((), (2,), (2, 2)))
        scores = np.zeros((problem.table.n_free, 700))
        found.append(Outputs(*by_point, sums.gradient, sums.hessian, scores, np.zeros(16)))
        Conditional(problem, values, data).add_items(z, rows, found[-1], weights)
    for one, other in zip(*found, strict=True):
        assert np.abs(other).max() > 0
        np.testing.assert_allclose(one, other, atol=1e-9)


@pytest.mark.parametrize("order", [5, 19])  # The second takes several tiles for each respondent.
def test_the_scores_of_listed_cells_are_those_of_a_full_table(frame, order):
    model = mixed(frame, sigma=".")
    values, problem = model.fit().values, Problem(model.structure)
    found = []
    for data in (model.data, replace(model.data, y=DenseCells(model.data.y.dense()))):
        rule = GaussHermite(problem, data.counted().merged(), values, order)
        found.append(
            (information(rule, values).observed, row_scores(rule.on(data, values), values))
        )
    for one, other in zip(*found, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-7)


def test_normal_items_match_the_closed_form(frame):
    answers = frame.drop(columns="age").dropna(how="all")
    fit = glvm.Model(
        answers, glvm.Normal(), factors={"f": answers.columns[::2], "g": answers.columns[1::2]}
    ).fit()
    assert fit.loglik == pytest.approx(normal_loglik(answers, fit), abs=0.01)


@pytest.mark.parametrize("step", ["gibbs", "langevin"])
def test_the_samplers_agree_with_quadrature(frame, step):
    model = mixed(frame, "probit")
    assert_engines_agree(model.fit(step=step, **QUIET), model.fit("quadrature"))


def test_all_that_follows_a_fit_is_as_with_a_full_table(frame, monkeypatch, tmp_path):
    def results():
        model = mixed(frame, mu=". + age")
        fit = model.fit("quadrature", **QUIET)
        fit.save(tmp_path / "fit.nc")
        graph = model.to_pymc(fit.params.round(0) + np.linspace(0, 0.1, len(fit.params)))
        logp = graph.compile_logp()({"z": np.full((900, 2), 0.3)})
        assert glvm.load(tmp_path / "fit.nc").scores().equals(fit.scores())
        tables = fit.summary(), fit.scores().iloc[:, :2], fit.impute(random_seed=0)
        return type(model.data.y), fit.fingerprint, logp, *tables

    listed = results()
    monkeypatch.setattr(cells, "SPARSE_SHARE", 0)
    full = results()
    assert listed[:3] == (SparseCells, full[1], pytest.approx(full[2]))
    assert full[0] is DenseCells
    for one, other in zip(listed[3:], full[3:], strict=True):
        pd.testing.assert_frame_equal(one, other, atol=0.01)


def test_booklets_that_share_no_item_are_fitted_as_they_are_apart():
    frame = binary_items(1200, np.ones((12, 1)))
    booklets = frame.iloc[::2, :6], frame.iloc[1::2, 6:]
    whole, *apart = (
        glvm.Model(d, glvm.Bernoulli()).fit() for d in (pd.concat(booklets), *booklets)
    )
    assert whole.loglik == pytest.approx(sum(fit.loglik for fit in apart), abs=0.01)


def test_factors_that_one_respondent_links_are_not_identified():
    frame = normal_items(800, np.repeat(np.eye(2), 4, axis=0))
    frame.iloc[1:400, 4:] = frame.iloc[400:, :4] = np.nan
    frame.iloc[0] = frame.mean()
    model = glvm.Model(
        frame, glvm.Normal(), factors={"f": frame.columns[:4], "g": frame.columns[4:]}
    )
    with pytest.warns(glvm.ConvergenceWarning):
        assert not model.fit().converged


def test_a_file_whose_cells_point_outside_is_refused(frame, tmp_path):
    fit = mixed(frame).fit()
    beyond = replace(fit.data.y, items=fit.data.y.items + 1)
    replace(fit, data=replace(fit.data, y=beyond)).save(tmp_path / "fit.nc")
    with pytest.raises(glvm.DataError, match="damaged"):
        glvm.load(tmp_path / "fit.nc")
