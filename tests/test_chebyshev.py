"""Interpolation spares users' own families most of their integrals."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known import gaussian
from scipy import stats
from test_families_custom import DISTRIBUTIONS

from pymc_glvm.families.chebyshev import interpolated
from pymc_glvm.results import missing


@given(st.integers(0, 999), st.integers(0, 2))
def test_a_smooth_function_needs_few_evaluations(seed, rank):
    rng, sizes = np.random.default_rng(seed), []
    inputs = rng.normal(size=(3, 1)) + rng.uniform(-0.5, 0.5, (3, rank)) @ rng.random((rank, 9000))

    def function(a, b, c):
        sizes.append(len(a))
        return np.array([np.sin(a * b), np.tanh(c) + a])

    found = interpolated(function, list(inputs))
    assert sum(sizes) < 9000 / 4
    np.testing.assert_allclose(found, function(*inputs), atol=1e-6)


@pytest.mark.parametrize("function", [np.abs, np.sign, lambda x: np.where(x > 0.9, np.nan, x)])
def test_a_rough_function_is_left_to_direct_evaluation(function):
    assert interpolated(function, [np.linspace(-1, 1.3, 5000)]) is None


@pytest.mark.parametrize("name", ["a CDF from PyMC", "only a density", "counts with no CDF"])
def test_many_moments_match_scipy(name):
    (family, frozen), z = DISTRIBUTIONS[name], np.linspace(-3, 3, 2000).reshape(2, -1)
    mean, variance, skewness = frozen(0.3 + z, 0.3 * z).stats("mvs")
    found = family.moments(0.3 + z, 0.3 * z)
    np.testing.assert_allclose(found, [mean, variance**0.5, skewness], atol=1e-6)


def test_many_draws_from_a_density_are_its_quantiles():
    (family, _), z = DISTRIBUTIONS["only a density"], np.linspace(-3, 3, 30_000)
    p = np.random.default_rng(0).random(len(z))
    drawn = family._many_quantiles(p, [z, 0.2 * z])
    np.testing.assert_allclose(drawn, stats.hypsecant(z, np.exp(0.2 * z)).ppf(p), atol=1e-5)


def test_chunks_and_batches_put_each_prediction_in_its_cell(monkeypatch):
    data, fit, *_ = gaussian(60)
    new = data.mask(np.random.default_rng(0).random(data.shape) < 0.3)
    whole = fit.predict_missing(new)
    monkeypatch.setattr(missing, "_HELD", 100_000)
    monkeypatch.setattr(missing, "_BATCH", 50_000)
    pieces = fit.predict_missing(new)
    pd.testing.assert_frame_equal(pieces[["mean", "sd"]], whole[["mean", "sd"]], atol=0.02)
