"""The paths that calls after a fit take on large data, against slow and plain ones."""

import io

import h5py
import numpy as np
import pandas as pd
import pytest
from known import held
from scipy import special, stats

import pymc_glvm as glvm
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.parallel import threads
from pymc_glvm.results import chunks
from pymc_glvm.results.posteriors import cheaper_grid, respondents
from pymc_glvm.results.residuals import Position, normal_scores

ITEMS = [f"y{i}" for i in range(12)]
SHIFTS = np.linspace(-1.5, 1.5, 12)
TRUTH = {"mu[*, F1]": 2.0} | {f"mu[{y}, Intercept]": b for y, b in zip(ITEMS, SHIFTS, strict=True)}
CUTS = np.array([-1.5, 0.0, 1e-3, 2.0])


def takes_a_grid(fit, data=None):
    rows = respondents(fit, data, "draw")
    return cheaper_grid(Problem(fit.structure), rows, fit.values, 16) is not None


def test_blocks_of_simulated_rows_are_independent_whatever_the_threads():
    model = glvm.Model(None, glvm.Normal(ITEMS[:3]))
    truth = {"mu[*, F1]": 0.0, "mu[*, Intercept]": 0.0, "sigma[*, *]": 0.0}
    with threads(1):
        alone = model.simulate(truth, 400_000, random_seed=1)
    with threads(2):
        pd.testing.assert_frame_equal(model.simulate(truth, 400_000, random_seed=1), alone)
    assert len(np.unique(alone)) == alone.size
    assert stats.kstest(np.ravel(alone), "norm").pvalue > 0.001


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize("reach", [3, 40, 900])
def test_categorical_residuals_agree_with_the_log_scale(link, reach):
    rng = np.random.default_rng(reach)
    mu, sigma, share = rng.uniform(-reach, reach, 3000), rng.normal(0, 0.3, 3000), rng.random(3000)
    for family, n_codes, inputs in (
        (glvm.Bernoulli(link=link), 2, [mu]),
        (glvm.Ordinal(link=link), 5, [mu, sigma, CUTS]),
    ):
        y = 1.0 * rng.integers(n_codes, size=3000)
        expected = Position(family, y, inputs).normal_score(share)
        found = normal_scores(family, y, inputs, share)
        assert np.isfinite(found).all()
        np.testing.assert_allclose(found, expected, 1e-11, 1e-11)


@pytest.mark.parametrize("largest_rate", [1, 30, 2000])
def test_poisson_residuals_agree_with_scipy(largest_rate):
    rng = np.random.default_rng(largest_rate)
    rate = largest_rate * np.exp(-rng.exponential(2, 6000))
    y = 1.0 * rng.poisson(rate * np.repeat([1, 0.7, 1.5], 2000)) + (rng.random(6000) < 0.1)
    share = rng.random(6000)
    share[::10], share[1::10] = 1e-9 * share[::10], 1 - 1e-9 * share[1::10]
    counts = stats.poisson(rate)
    below = counts.cdf(y - 1) + (1 - share) * counts.pmf(y)
    above = counts.sf(y) + share * counts.pmf(y)
    expected = np.where(below < above, stats.norm.ppf(below), stats.norm.isf(above))
    found = normal_scores(glvm.Poisson(), y, [np.log(rate)], share)
    np.testing.assert_allclose(found, expected, 1e-11, 1e-11)


def test_poisson_residuals_never_saturate():
    y, mu, share = np.array([0.0, 400, 3, 1]), np.array([8.0, -5, 30, -800]), np.full(4, 0.3)
    expected = Position(glvm.Poisson(), y, [mu]).normal_score(share)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(normal_scores(glvm.Poisson(), y, [mu], share), expected)


def test_draws_from_a_grid_follow_each_posterior_and_never_tie():
    patterns = np.array([[1.0] * 12, [0.0] * 12, [0.0, 1.0] * 3 + [np.nan] * 6, [np.nan] * 12])
    data = pd.DataFrame(np.tile(patterns, (15_000, 1)), columns=ITEMS)
    family = glvm.Bernoulli(ITEMS)
    fit = held(glvm.Model(None, family).simulate(TRUTH, 200, random_seed=1), family, truth=TRUTH)
    assert takes_a_grid(fit, data)
    with threads(2):
        draws = fit.plausible_values(2, data, 1).to_numpy()
    with threads(1):
        np.testing.assert_array_equal(fit.plausible_values(2, data, 1), draws)
    assert len(np.unique(draws)) == draws.size
    z = np.linspace(-8, 8, 16_001)
    for k, y in enumerate(patterns):
        logp = np.nansum(special.log_expit((2 * y - 1) * (2 * z[:, None] + SHIFTS)), axis=1)
        density = stats.norm.pdf(z) * np.exp(logp)
        u = np.interp(draws[k::4], z, (density.cumsum() - density / 2) / density.sum())
        assert stats.kstest(u.ravel(), "uniform").pvalue > 1e-3
        assert stats.chisquare(np.histogram(u, 100, (0, 1))[0]).pvalue > 1e-3
        assert abs(np.corrcoef(u.T)[0, 1]) < 4 / np.sqrt(len(u))


@pytest.mark.parametrize("kind", [glvm.Bernoulli, glvm.Poisson])
def test_residuals_on_a_grids_nodes_are_independent_and_standard_normal(kind):
    family, n = kind(ITEMS), 60_000
    truth = TRUTH | ({"mu[*, F1]": 0.6} if kind is glvm.Poisson else {})
    data = glvm.Model(None, family).simulate(truth, n, random_seed=1)
    fit = held(data.head(200), family, truth=truth)
    assert takes_a_grid(fit, data)
    found = fit.residuals(data, 1).to_numpy()
    assert stats.kstest(found.ravel(), "norm").pvalue > 1e-3
    # Error in the factors would show in each respondent's sum, and shared error in the total.
    sums = found.sum(axis=1) / np.sqrt(len(ITEMS))
    assert stats.kstest(sums, "norm").pvalue > 1e-3
    assert abs(sums.var() - 1) < 4 * np.sqrt(2 / n)
    assert abs(sums.mean()) < 4 / np.sqrt(n)


def test_scores_of_many_distinct_rows_match_a_plain_integral():
    items = [f"y{i}" for i in range(24)]
    family, truth = glvm.Bernoulli(items), {"mu[*, F1]": 0.8, "mu[*, Intercept]": 0.2}
    data = glvm.Model(None, family).simulate(truth, 101_000, random_seed=1)
    found = held(data[:200], family, truth=truth).scores(data).to_numpy()
    z, right = np.linspace(-9, 9, 2001), np.arange(25)[:, None]
    weights = stats.norm.pdf(z) * stats.binom.pmf(right, 24, special.expit(0.8 * z + 0.2))
    mean, square = (weights @ z**k / weights.sum(axis=1) for k in (1, 2))
    expected = np.c_[mean, np.sqrt(square - mean**2)][data.sum(axis=1)]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_residuals_on_a_grid_are_independent_standard_normal():
    items = [f"y{i}" for i in range(40)]
    family = glvm.Ordinal(items, categories=range(3))
    truth = {"mu[*, *]": 0.7, "cut[*, 0]": -1, "cut[*, 1]": 0.5, "corr[*, *]": 0.5}
    truth |= {"mean[*, *]": 0.5, "sd[*, *]": 1.2}
    people = pd.DataFrame({"site": np.arange(6000) % 2})
    for own in {"factors": {"A": items[::2], "B": items[1::2]}}, {"groups": "site"}:
        model = glvm.Model(people if "groups" in own else None, family, **own)
        known = {k: v for k, v in truth.items() if any(k[:3] == s[:3] for s in model.labels)}
        data = model.simulate(known, 6000, random_seed=1)
        fit = held(data, family, truth=known, **own)
        assert takes_a_grid(fit)
        residuals = fit.residuals(random_seed=1).to_numpy()
        assert stats.kstest(residuals.ravel(), "norm").pvalue > 1e-3
        totals = residuals.sum(axis=1) / np.sqrt(40)
        assert stats.kstest(totals, "norm").pvalue > 1e-3


@pytest.mark.parametrize(("link", "noise"), [("logit", "logistic"), ("probit", "normal")])
def test_categories_are_drawn_by_cutting_numpys_own_noise(link, noise):
    mu, sigma = np.random.default_rng(0).normal(size=(2, 4, 500))
    response = mu + np.exp(sigma) * getattr(np.random.default_rng(1), noise)(size=mu.shape)
    found = glvm.Ordinal(link=link).draw(np.random.default_rng(1), mu, sigma, CUTS)
    np.testing.assert_array_equal(found, np.searchsorted(CUTS, response))


@pytest.mark.parametrize("dtype", ["f8", ">f8", "i4"])
def test_chunks_are_what_hdf5_itself_writes_and_reads(dtype):
    array = np.random.default_rng(0).integers(3, size=(7, 5003)).astype(dtype)
    options = {"compression": "gzip", "chunks": (2, 17)}
    with h5py.File(io.BytesIO(), "w") as file, threads(2):
        chunks.write(file.create_dataset("ours", array.shape, dtype, **options), array)
        np.testing.assert_array_equal(file["ours"][()], array)
        for shuffle in False, True:
            theirs = file.create_dataset(str(shuffle), data=array, shuffle=shuffle, **options)
            np.testing.assert_array_equal(chunks.read(theirs), array)
    assert chunks.would_shrink(array)
    assert not chunks.would_shrink(np.random.default_rng(0).normal(size=array.shape))
