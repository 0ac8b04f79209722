"""Posteriors with a second mode, as a scale that depends on the factor gives them."""

import numpy as np
import pandas as pd
import pytest
from regressions import assert_engines_agree, names
from scipy import stats
from scipy.special import logsumexp

import pymc_glvm as glvm
from pymc_glvm.estimation.adaptive import GaussHermite, Importance
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.kernels.chains import Schedule
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.posterior.modes import find_modes, hop
from pymc_glvm.spec.simulation import read_values

TRUTH = {"mu[*, Intercept]": 0, "mu[*, F1]": 1, "sigma[*, Intercept]": -0.7, "sigma[*, F1]": 0.5}
FAMILY = glvm.Normal(names(4), sigma=".")
GRID = np.linspace(-7, 7, 14_001)


def log_joint(frame):
    """Respondents by `GRID`."""
    items = stats.norm(GRID, np.exp(-0.7 + 0.5 * GRID)).logpdf(frame.to_numpy()[:, :, None])
    return items.sum(axis=1) + stats.norm.logpdf(GRID)


def given(rows):
    frame = pd.DataFrame(rows, columns=names(4))
    model = glvm.Model(frame, FAMILY)
    return frame, Problem(model.structure), model.data, read_values(model.structure, TRUTH)


@pytest.fixture(scope="module")
def awkward():
    """Answers far below the mean, from close together to so far apart that a large scale wins."""
    return given(-2.8 + np.linspace(0.02, 0.7, 40)[:, None] * [-1, -0.3, 0.4, 1])


def test_the_main_mode_is_the_one_with_the_mass(awkward):
    frame, problem, data, values = awkward
    joint, found = log_joint(frame), find_modes(Conditional(problem, values, data))
    odds = logsumexp(joint[:, GRID < 0], axis=1) - logsumexp(joint[:, GRID >= 0], axis=1)
    assert odds.min() < -10 < 10 < odds.max()
    is_clear = np.abs(odds) > 1
    np.testing.assert_array_equal((found.main.modes[0] < 0)[is_clear], (odds > 0)[is_clear])
    assert set(np.flatnonzero(np.abs(odds) < 7)) <= set(found.rows)


def test_a_main_mode_far_out_is_found():
    frame = pd.DataFrame([[-1.89, -1.93, -1.87], [0.1, 0.5, -1.0]], columns=names(3))
    model = glvm.Model(frame, glvm.Normal(names(3), sigma="."))
    truth = TRUTH | {"mu[*, F1]": 0.5, "sigma[*, Intercept]": 0, "sigma[*, F1]": 0.9}
    values = read_values(model.structure, truth)
    items = stats.norm(0.5 * GRID, np.exp(0.9 * GRID)).logpdf(frame.to_numpy()[:, :, None])
    peaks = GRID[(items.sum(axis=1) + stats.norm.logpdf(GRID)).argmax(axis=1)]
    assert peaks[0] < -3.5
    found = find_modes(Conditional(Problem(model.structure), values, model.data))
    np.testing.assert_allclose(found.main.modes[0], peaks, atol=0.01)


@pytest.mark.parametrize("kind", ["hermite", "importance"])
def test_nodes_cover_both_modes(awkward, kind):
    frame, problem, data, values = awkward
    rule = GaussHermite(problem, data, values, 25)
    if kind == "importance":
        rule = Importance(problem, data, values, 2048, np.random.default_rng(0))
    exact = logsumexp(log_joint(frame), axis=1) + np.log(GRID[1] - GRID[0])
    np.testing.assert_allclose(rule.row_loglik(values), exact, atol=0.01)


def test_hops_give_each_mode_its_share(awkward):
    frame, problem, data, values = awkward
    joint = log_joint(frame)
    shares = np.exp(logsumexp(joint[:, GRID < 0], axis=1) - logsumexp(joint, axis=1))
    row, n = int(np.abs(shares - 0.5).argmin()), 4000
    conditional = Conditional(problem, values, data.take(np.full(n, row)))
    step, modes = glvm.LatentLangevin.detached(problem.structure, 0), find_modes(conditional)
    state = modes.main.modes.copy()
    step.adopt(modes)
    for _ in range(30):
        step.draw(conditional, state, Schedule(0, 2))
    for _ in range(2):  # An odd number of hops too, so that the chains cannot merely alternate.
        assert stats.binomtest(int((state < 0).sum()), n, shares[row]).pvalue > 0.001
        hop(conditional, modes, state, step.rng)


def test_a_monte_carlo_fit_and_its_draws_agree_with_quadrature():
    frame = glvm.Model(None, FAMILY).simulate(TRUTH, 1000, random_seed=0)
    model = glvm.Model(frame, FAMILY)
    exact = model.fit("quadrature")
    assert_engines_agree(model.fit("mmcem", random_seed=0, progressbar=False), exact)
    scores, draws = exact.scores(), exact.plausible_values(1, random_seed=0)[0]
    distances = (draws["F1"] - scores["F1"]) / scores["F1_sd"]
    assert abs((distances**2).mean() - 1) < 4 * stats.sem(distances**2)
