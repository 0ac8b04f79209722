"""The log-likelihood by importance sampling: its control variate, its plans and its error."""

import numpy as np
import pytest
from regressions import names
from scipy import stats
from scipy.special import log_expit, logsumexp

import pymc_glvm as glvm
from pymc_glvm.estimation import loglik
from pymc_glvm.estimation.axial import Axial
from pymc_glvm.estimation.loglik import Plan, importance_loglik
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.standard_nodes import Sobol
from pymc_glvm.posterior import modes
from pymc_glvm.spec.simulation import read_values

GRID = np.linspace(-7, 7, 701)


def simulated(family, truth, n_rows, **options):
    frame = glvm.Model(None, family, **options).simulate(truth, n_rows, random_seed=0)
    model = glvm.Model(frame, family, **options)
    problem, values = Problem(model.structure), read_values(model.structure, truth)
    return frame.to_numpy(dtype=float), (problem, model.data, values)


@pytest.fixture(scope="module")
def binary():
    """Two correlated factors with eight items each, and the log-likelihood on a dense grid."""
    factors = {"a": names(16)[:8], "b": names(16)[8:]}
    truth = {"mu[*, Intercept]": 0.5, "mu[*, a]": 1.5, "mu[*, b]": 1.5, "corr[a, b]": 0.4}
    y, case = simulated(glvm.Bernoulli(names(16)), truth, 400, factors=factors)
    eta, right = 0.5 + 1.5 * GRID, y.reshape(-1, 2, 8).sum(axis=2).T[:, :, None]
    a, b = np.exp(right * log_expit(eta) + (8 - right) * log_expit(-eta))
    prior = stats.multivariate_normal(cov=[[1, 0.4], [0.4, 1]]).pdf(
        np.dstack(np.meshgrid(GRID, GRID))
    )
    return case, np.log(((a @ prior) * b).sum(axis=1) / prior.sum()).sum()


def assert_honest(logliks, variances, exact):
    errors = np.asarray(logliks) - exact
    assert stats.ttest_1samp(errors, 0).pvalue > 0.001
    # The median, since an error that is right only on average is usually too small.
    low, high = stats.chi2(len(errors)).ppf([0.0005, 0.9995])
    assert low < (errors**2).sum() / np.median(variances) < high


@pytest.mark.parametrize("n_factors", [1, 3, 6])
def test_any_control_has_mean_zero(n_factors):
    n_rows, rng = 20_000, np.random.default_rng(n_factors)
    polynomials = np.eye(1, 7) + rng.normal(size=(n_factors, 7)) * 0.3 * 0.4 ** np.arange(7)
    control = Axial(np.zeros(n_rows), np.tile(polynomials, (n_rows, 1, 1)))
    totals = control(Sobol(16, 5), range(n_rows), np.zeros(n_rows)).sum(axis=1)
    assert stats.ttest_1samp(totals, 0).pvalue > 0.001


@pytest.mark.parametrize("count", [1, 2])
def test_the_control_cuts_the_variance_and_both_errors_are_honest(binary, count):
    (case, exact), plan = binary, Plan(32, count, has_control=True, checked=0.25)
    found = [loglik._run(*case, plan, rng) for rng in np.random.default_rng(0).spawn(50)]
    logliks, variances = np.transpose(found, (1, 2, 0))
    for k in range(2):
        assert_honest(logliks[k], variances[k], exact)
    assert variances[1].mean() < 0.25 * variances[0].mean()


def test_a_checked_sample_finds_a_row_that_holds_most_of_the_error(binary):
    problem, data, values = binary[0]
    data = data.scaled(1.0)
    data.weights[7] = 300.0
    variances = [
        np.mean(
            [
                loglik._run(problem, data, values, plan, rng)[1]
                for rng in np.random.default_rng(0).spawn(40)
            ]
        )
        for plan in (Plan(32, 1, False, checked=0.05), Plan(32, 2, False))
    ]
    assert 0.3 < variances[0] / (2 * variances[1]) < 3


def test_a_pilot_that_is_too_hopeful_is_followed_by_more_nodes(binary, monkeypatch):
    (case, exact), run, plans = binary, loglik._run, []

    def hopeful(problem, data, values, plan, rng):
        plans.append(plan)
        logliks, variances = run(problem, data, values, plan, rng)
        return logliks, variances * (len(plans) > 1)

    monkeypatch.setattr(loglik, "_run", hopeful)
    monkeypatch.setattr(loglik, "LOGLIK_SE", 7e-4)
    monkeypatch.setattr(loglik, "MOST_LOGLIK_SE", 1e-3)
    found = importance_loglik(*case, np.random.default_rng(0))
    assert len(plans) > 2
    assert abs(found.value - exact) < 4 * found.se <= 4e-3


def test_the_error_is_honest_in_funnels():
    truth = {"mu[*, Intercept]": 0, "mu[*, F1]": 0.4, "sigma[*, Intercept]": -0.5}
    y, case = simulated(glvm.Normal(names(3), sigma="."), truth | {"sigma[*, F1]": 0.8}, 600)
    items = stats.norm(0.4 * GRID, np.exp(-0.5 + 0.8 * GRID)).logpdf(y[:, :, None]).sum(axis=1)
    prior = stats.norm.logpdf(GRID)
    exact = logsumexp(items + prior - logsumexp(prior), axis=1).sum()
    plan = Plan(64, 2, has_control=False)
    found = [loglik._run(*case, plan, rng) for rng in np.random.default_rng(0).spawn(40)]
    logliks, variances = np.transpose(found)[0]
    assert_honest(logliks, variances, exact)
    assert np.mean(variances) < 0.1**2


def test_stretched_rivals_cost_no_accuracy_with_two_factors(monkeypatch):
    factors = {"a": names(10)[:5], "b": names(10)[5:]}
    family = glvm.Ordinal(names(10), sigma=".", link="probit", categories=range(4))
    truth = {"mu[*, *]": 1.2, "sigma[*, *]": 0.25, "corr[a, b]": 0.5}
    truth |= {"cut[*, 0]": -1, "cut[*, 1]": 0.2, "cut[*, 2]": 1.3}
    _, case = simulated(family, truth, 1000, factors=factors)

    def variance():
        plan = Plan(256, 6, has_control=False)
        return loglik._run(*case, plan, np.random.default_rng(0))[1][0]

    stretched = variance()
    monkeypatch.setattr(modes, "_STRETCH", 1.0)
    assert stretched < 1.25 * variance()
