"""Quadrature against closed forms and finite differences."""

from dataclasses import replace
from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
from known import held
from oracles import binary_items, binary_loglik, normal_items, normal_loglik, normal_moments
from scipy import stats
from scipy.optimize import approx_fprime

import pymc_glvm as glvm
from pymc_glvm.estimation import choice
from pymc_glvm.estimation.adaptive import GaussHermite, Importance
from pymc_glvm.estimation.grid import Grid
from pymc_glvm.estimation.information import information
from pymc_glvm.estimation.lattice import Lattice
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.quadrature import Climb
from pymc_glvm.estimation.start import starting_values
from pymc_glvm.estimation.triangle import flat_directions
from pymc_glvm.progress import silent

NAMES = "abcd"


def simple_structure(n_factors, per_factor=3):
    items = np.arange(n_factors * per_factor).reshape(n_factors, -1)
    factors = {name: [f"y{i}" for i in own] for name, own in zip(NAMES, items, strict=False)}
    return np.repeat(np.eye(n_factors), per_factor, axis=0), factors


@pytest.mark.parametrize("n_factors", [1, 2, 3, 4])
def test_normal_items_match_the_closed_form(n_factors):
    loadings, factors = simple_structure(n_factors)
    frame = normal_items(300, loadings, 0.3 + 0.7 * np.eye(n_factors), missing=0.1)
    fit = glvm.Model(frame, glvm.Normal(), factors=factors).fit("quadrature")
    assert fit.converged
    assert abs(fit.loglik - normal_loglik(frame, fit)) < 0.01
    assert fit.loglik_se < 0.01

    mean, covariance = normal_moments(fit)
    complete = frame.dropna()
    cross = fit.loadings().to_numpy() @ fit.factor_corr.to_numpy()
    weights = np.linalg.solve(covariance, cross)
    scores = fit.scores().loc[complete.index].to_numpy()
    assert scores[:, :n_factors] == pytest.approx((complete - mean).to_numpy() @ weights, abs=1e-3)
    assert scores[0, n_factors:] ** 2 == pytest.approx(1 - np.diag(cross.T @ weights), abs=1e-3)


def test_an_exactly_identified_model_reproduces_the_sample_covariance():
    frame = normal_items(400, [[1.0], [0.7], [-0.5]])
    mean, covariance = normal_moments(glvm.Model(frame, glvm.Normal()).fit())
    assert mean == pytest.approx(frame.mean().to_numpy(), abs=1e-4)
    assert covariance == pytest.approx(frame.cov(ddof=0).to_numpy(), abs=1e-4)


def test_a_long_test_with_narrow_posteriors():
    frame = binary_items(300, np.full((300, 1), 2.0))
    fit = glvm.Model(frame, glvm.Bernoulli()).fit()
    assert fit.converged
    assert abs(fit.loglik - binary_loglik(frame, fit, stats.logistic, n_nodes=801)) < 0.01


def test_an_outlier_beyond_the_usual_grid():
    frame = normal_items(500, np.ones((5, 1)), sd=0.4)
    frame.iloc[0] = 15.0
    fit = glvm.Model(frame, glvm.Normal()).fit()
    assert fit.scores().loc[0, "F1"] > 10
    assert abs(fit.loglik - normal_loglik(frame, fit)) < 0.01


@pytest.fixture(scope="module")
def mixed():
    """A constrained model of several families, away from its maximum."""
    families = [
        glvm.Ordinal(["o1", "o2"], sigma=".", categories=[1, 2, 3]),
        glvm.Normal(["n1", "n2"], sigma="a"),
        glvm.ZeroInflatedPoisson(["c1", "c2"], pi="."),
    ]
    options = {
        "factors": {"a": ["o1", "o2", "c1"], "b": ["n1", "n2", "c1", "c2"]},
        "fixed": {"mu[n1, b]": 0.7},
        "equal": ["sigma[*, a]"],
    }
    truth = {"mu[*, a]": 0.7, "mu[*, b]": 0.7, "mu[*, Intercept]": 1.0, "corr[a, b]": 0.4}
    truth |= {"sigma[*, *]": 0.15, "pi[*, *]": -0.5, "cut[*, 1]": -0.5, "cut[*, 2]": 0.8}
    frame = glvm.Model(None, *families, **options).simulate(truth, 80, random_seed=0)
    model = glvm.Model(
        frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1), *families, **options
    )
    start = starting_values(model.structure, model.data)
    return Problem(model.structure, start.table), model.data.counted(), start.values


def make_rule(kind, problem, data, values):
    if kind == "grid":
        lattice = Lattice.for_posteriors(problem, data, values)
        return Grid(problem, data, replace(lattice, spacing=lattice.spacing / 2, radius=8.0))
    if kind == "hermite":
        return GaussHermite(problem, data, values, order=25)
    return Importance(problem, data, values, 4096, np.random.default_rng(0))


@pytest.mark.parametrize("kind", ["grid", "hermite", "importance"])
def test_score_and_information_match_finite_differences(mixed, kind):
    problem, data, values = mixed
    table, rule = problem.table, make_rule(kind, *mixed)
    exact = make_rule("hermite", *mixed)
    theta = table.reduce(values)

    def gradient(theta, rule=exact):
        return problem.gradient(table.expand(theta), rule.sums(table.expand(theta)))

    assert rule.sums(values).loglik == pytest.approx(exact.sums(values).loglik, abs=0.02)
    slope = approx_fprime(theta, lambda t: rule.row_loglik(table.expand(t)) @ data.weights, 1e-7)
    assert gradient(theta, rule) == pytest.approx(slope, abs=1e-3)
    hessian = approx_fprime(theta, gradient, 1e-6)
    scale = np.sqrt(np.abs(np.outer(np.diag(hessian), np.diag(hessian))))
    tolerance = 0.03 if kind == "importance" else 0.003
    assert np.abs((information(rule, values).observed + hessian) / scale).max() < tolerance


def test_fixed_and_tied_correlations_among_four_factors():
    loadings, factors = simple_structure(4)
    corr = np.array([[1, 0.4, 0.2, 0.5], [0.4, 1, 0.5, 0.3], [0.2, 0.5, 1, 0], [0.5, 0.3, 0, 1]])
    frame = normal_items(800, loadings, corr)
    model = glvm.Model(
        frame,
        glvm.Normal(),
        factors=factors,
        fixed={"corr[c, d]": 0, "corr[d, b]": 0.3},
        equal=[["corr[a, d]", "corr[b, c]"]],
    )
    fit = model.fit("quadrature")
    found = fit.factor_corr
    assert (found.loc["c", "d"], found.loc["b", "d"]) == (0, 0.3)
    assert found.loc["a", "d"] == found.loc["b", "c"]
    assert fit.n_params == 36 + 3
    estimates = fit.summary().filter(like="corr", axis=0)
    assert (abs(estimates["estimate"] - corr[np.triu_indices(4, 1)]) <= 4 * estimates["se"]).all()
    assert abs(fit.loglik - normal_loglik(frame, fit)) < 0.01

    # No move along the constraints raises the closed-form likelihood.
    mean, covariance = normal_moments(fit)
    slopes = fit.loadings().to_numpy()
    for pairs in ([(0, 1)], [(0, 2)], [(0, 3), (1, 2)]):
        for nudge in (-0.005, 0.005):
            change = np.zeros((4, 4))
            change[tuple(np.transpose(pairs))] = nudge
            moved = covariance + slopes @ (change + change.T) @ slopes.T
            assert stats.multivariate_normal(mean, moved).logpdf(frame).sum() < normal_loglik(
                frame, fit
            )

    sampled = model.fit("mmcem", random_seed=0, progressbar=False)
    assert sampled.params["corr[a, d]"] == sampled.params["corr[b, c]"]
    assert fit.loglik - normal_loglik(frame, sampled) < 0.5


def test_criteria_and_intervals():
    frame = binary_items(500, np.ones((5, 1)))
    fit = glvm.Model(frame, glvm.Bernoulli(), fixed={"mu[y0, F1]": -1.0}).fit()
    assert (fit.n_params, fit.params["mu[y0, F1]"]) == (9, -1.0)
    assert (fit.loadings()["F1"] < 0).all()  # The constraint decides the sign.
    assert fit.aic == pytest.approx(-2 * fit.loglik + 18)
    assert fit.bic == pytest.approx(-2 * fit.loglik + 9 * np.log(500))
    summary = fit.summary()
    assert list(summary) == ["estimate", "se", "lower", "upper"]
    assert summary.loc["mu[y0, F1]", "se"] == 0
    assert (summary["upper"] - summary["estimate"]).to_numpy() == pytest.approx(
        1.959964 * summary["se"]
    )


def test_the_iteration_limit_is_not_convergence():
    model = glvm.Model(binary_items(500, np.ones((5, 1))), glvm.Bernoulli())
    with pytest.warns(glvm.ConvergenceWarning, match="limit of 2 iterations. Raise max_iter"):
        assert not model.fit(max_iter=2).converged


def test_groups_far_apart_have_the_standard_errors_of_a_fine_even_grid():
    rng, (loadings, factors) = np.random.default_rng(0), simple_structure(2, 8)
    group = rng.integers(0, 3, 2000)
    z = rng.normal(size=(2000, 2)) + 3.5 * (group[:, None] - 1)
    response = 1.5 * z @ loadings.T + rng.normal(size=16) + rng.logistic(size=(2000, 16))
    frame = pd.DataFrame(np.digitize(response, [-0.7, 0.7])).add_prefix("y").assign(group=group)
    fit = glvm.Model(frame, glvm.Ordinal(), factors=factors, groups="group").fit("quadrature")
    problem, data, values = attrgetter("problem", "patterns", "values")(fit.uncertainty.base)
    lattice = replace(Lattice.for_posteriors(problem, data, values), is_stretched=False)
    observed = information(Grid(problem, data, lattice.improved(1.8, 1)), values).observed
    se = np.sqrt(np.diag(np.linalg.inv(observed)))
    assert fit.summary()["se"].to_numpy() == pytest.approx(se, rel=1e-3)


def straight_liners():
    """Two exploratory factors, and a few who give the top answer to every item."""
    rng = np.random.default_rng(0)
    response = rng.normal(size=(1000, 2)) @ np.repeat(np.eye(2), 20, axis=1)
    answers = np.digitize(0.6 * response + rng.logistic(size=response.shape), [-4, -1, 1, 4])
    answers[1:4] = 4
    return glvm.Model(pd.DataFrame(answers).add_prefix("y"), glvm.Ordinal(), factors=2)


def test_a_rim_that_cuts_posteriors_off_is_widened_and_no_more():
    model = straight_liners()
    problem, values = Problem(model.structure), model.fit().values
    lattice = replace(Lattice.for_posteriors(problem, model.data, values), radius=6.0)
    error, finer = Grid(problem, model.data, lattice).check(values)
    assert error > 0.1
    assert finer.lattice.radius > lattice.radius
    assert (finer.lattice.spacing == lattice.spacing).all()


def test_a_climb_does_not_chase_the_grids_error_along_rotations():
    model = straight_liners()
    problem, start = Problem(model.structure), starting_values(model.structure, model.data)
    lattice = Lattice.for_posteriors(problem, model.data, start.values).improved(0.5, 0)
    climb = Climb(Grid(problem, model.data, lattice), start.values, 1000, silent)
    climb.em()
    before = climb.point
    assert climb.bfgs()
    assert len(climb.history) < 20
    (turn,) = flat_directions(model.structure, problem.table, before.values).T
    assert abs(turn @ (climb.point.theta - before.theta) / (turn @ turn)) < 0.002


@pytest.mark.parametrize("limit", [2000, 20_000])
def test_tables_past_their_limit_lose_bundles_and_keep_their_rows(monkeypatch, limit):
    model = glvm.Model(binary_items(900, np.ones((20, 2))), glvm.Bernoulli(), factors=2)
    problem, values = Problem(model.structure), starting_values(model.structure, model.data).values
    lattice = Lattice.for_posteriors(problem, model.data, values)
    whole = Grid(problem, model.data, lattice)
    monkeypatch.setattr("pymc_glvm.estimation.grid._TABLE_CELLS", limit)
    small = Grid(problem, model.data, lattice)
    assert len(small.parts) == len(whole.parts)
    assert len(small.parts.items[0].distinct.bundles) < len(whole.parts.items[0].distinct.bundles)
    assert small.sums(values).gradient == pytest.approx(whole.sums(values).gradient)


def test_no_sampled_score_is_far_off(monkeypatch):
    """The factors are independent, so that a score is an integral over one of them."""
    monkeypatch.setattr(choice, "affordable_lattice", lambda *_, **__: None)
    loadings, factors = simple_structure(4, 6)
    frame, truth = binary_items(12_000, 1.8 * loadings), {"mu[*, Intercept]": 0.3, "corr[*, *]": 0}
    truth |= {f"mu[{item}, {name}]": 1.8 for name, own in factors.items() for item in own}
    scores = held(frame, glvm.Bernoulli(), truth=truth, factors=factors).scores()
    z = np.linspace(-8, 8, 401)
    for name, own in factors.items():
        right = frame[own].sum(axis=1).to_numpy()[:, None]
        weights = stats.binom.pmf(right, 6, stats.logistic.cdf(0.3 + 1.8 * z)) * stats.norm.pdf(z)
        weights /= weights.sum(axis=1, keepdims=True)
        mean = weights @ z
        assert scores[name].to_numpy() == pytest.approx(mean, abs=0.02)
        sd = np.sqrt(weights @ z**2 - mean**2)
        assert scores[f"{name}_sd"].to_numpy() == pytest.approx(sd, abs=0.04)
