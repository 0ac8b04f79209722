"""The conjugate update of sparse cells is that of a full table."""

from dataclasses import replace

import numpy as np
import pytest
from oracles import normal_items
from scipy import stats

import pymc_glvm as glvm
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.regression import response_matrix
from pymc_glvm.graph.priors import Priors
from pymc_glvm.kernels.chains import Schedule
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.spec.cells import DenseCells, SparseCells, as_array
from pymc_glvm.steps.conjugate import Regression


@pytest.fixture(scope="module")
def fit():
    frame = normal_items(1100, np.full((16, 1), 0.9), missing=0.75).dropna(how="all")
    binary, normal = list(frame.columns[::2]), list(frame.columns[1::2])
    frame[binary] = (frame[binary] > 0).where(frame[binary].notna()).astype(float)
    frame["age"] = np.random.default_rng(1).normal(size=len(frame))
    families = glvm.Bernoulli(binary, link="probit"), glvm.Normal(normal, mu=". + age")
    tied = [f"mu[{name}, F1]" for name in binary[:2]]
    model = glvm.Model(frame, *families, equal=[tied], latent="age", fixed={"latent[*, *]": 1})
    assert isinstance(model.data.y, SparseCells)
    return model.fit("quadrature")


def drawn(fit, data, burn):
    conditional, z = Conditional(Problem(fit.structure), fit.values, data), np.zeros((1, len(data)))
    present = Regression(fit.structure, data, Priors(fit.structure, data, None)).present
    step = glvm.MengSchillingGibbs.detached(fit.structure, 0)
    record = step.augment(conditional, z, Schedule(burn, 1), present=present)
    return z, response_matrix(record, 0, present)


@pytest.mark.parametrize("is_full", [False, True])
def test_each_cell_gets_its_own_response_and_each_row_its_factors(fit, is_full):
    data = replace(fit.data, y=DenseCells(fit.data.y.dense())) if is_full else fit.data
    z, found = drawn(fit, data, 30)
    found, y = as_array(found), data.y.dense()
    is_binary = np.array([[item.categories is not None] for item in fit.structure.items])
    np.testing.assert_allclose(np.where(is_binary, found > 0, found), np.nan_to_num(y), atol=1e-9)
    np.testing.assert_array_equal(found == 0, np.isnan(y))
    mean, sd = fit.scores().to_numpy().T
    assert stats.kstest((z[0] - mean) / sd, "norm").pvalue > 1e-3


def test_the_regression_on_listed_responses_is_that_on_a_full_table(fit):
    data, structure = fit.data, fit.structure
    z, listed = drawn(fit, data, 2)
    priors, theta = Priors(structure, data, None), structure.table.reduce(fit.values)
    one, other = (
        Regression(structure, rows, priors).update(theta, z, own, np.random.default_rng(1))
        for rows, own in [
            (data, listed),
            (replace(data, y=DenseCells(data.y.dense())), listed.toarray()),
        ]
    )
    assert not np.allclose(one, theta)
    np.testing.assert_allclose(one, other, atol=1e-10)
