"""Degenerate, unidentified, badly scaled and oversized problems."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import binary_items, binary_loglik, normal_items, normal_loglik
from scipy import stats

import pymc_glvm as glvm
from pymc_glvm import memory
from pymc_glvm.estimation import driver
from pymc_glvm.estimation.inference import posterior_rule

from random_models import random_model

QUIET = {"progressbar": False, "random_seed": 0}
FIVE = normal_items(400, np.ones((5, 1)))


def separated():
    frame = binary_items(300, np.full((5, 1), 1.5))
    return glvm.Model(frame.assign(y4=1 - frame["y0"]), glvm.Bernoulli())


def separated_by_a_covariate():
    frame = binary_items(300, np.full((5, 1), 1.5)).assign(trained=np.arange(300) < 40)
    frame.loc[frame["trained"], "y0"] = 1
    return glvm.Model(frame, glvm.Bernoulli(["y0"], mu=". + trained"), glvm.Bernoulli())


def heywood():
    corr = [[1, 0.8, 0.7], [0.8, 1, 0.45], [0.7, 0.45, 1]]
    return glvm.Model(normal_items(400, np.eye(3), np.array(corr), sd=0), glvm.Normal())


def too_skewed():
    frame = FIVE.assign(y0=np.random.default_rng(0).exponential(size=400) ** 2)
    return glvm.Model(frame, glvm.SkewNormal(["y0"], mu="1"), glvm.Normal())


def one_factor_stated_as_two():
    # Errors shared across the two halves push the factors' correlation past one.
    loadings = np.hstack([np.ones((6, 1)), 0.4 * np.tile(np.eye(3), (2, 1))])
    factors = {"a": ["y0", "y1", "y2"], "b": ["y3", "y4", "y5"]}
    return glvm.Model(normal_items(400, loadings), glvm.Normal(), factors=factors)


def heaped():
    frame = FIVE.assign(y0=FIVE["y0"].where(FIVE["y1"] + FIVE["y2"] > 0.5, 0.0))
    return glvm.Model(frame, glvm.Normal(["y0"], sigma="."), glvm.Normal())


def lone_pair():
    factors = {"a": ["y0", "y1", "y2"], "b": ["y3", "y4"]}
    frame = normal_items(400, np.eye(2)[[0, 0, 0, 1, 1]])
    return glvm.Model(frame, glvm.Normal(), factors=factors, fixed={"corr[a, b]": 0})


def too_many_factors():
    frame = binary_items(1000, [[1.5, 0.3], [1.2, 0.6], [0.4, 1.4], [0.5, 1.2]])
    return glvm.Model(frame, glvm.Bernoulli(link="probit"), factors=2)


@pytest.mark.parametrize("method", ["quadrature", "mmcem"])
@pytest.mark.parametrize(
    ("build", "message"),
    [
        (separated, r"'y0': the factors separate its answers perfectly"),
        (separated_by_a_covariate, r"Covariates separate .*mu\[y0, trained"),
        (heywood, r"'y0': its scale has collapsed|flat along 'sigma\[y0, Intercept\]'.*scale of 0"),
        (too_skewed, "'y0': .*skewness"),
        (one_factor_stated_as_two, r"'a', 'b' correlate at 1|flat along 'corr\[a, b\]'"),
        (heaped, "in any of . starts.*'y0': its scale"),
        (lone_pair, r"flat along .*mu\[y[34], b\]"),
        (too_many_factors, r"flat along .*mu\[y., F.\].*fewer factors"),
    ],
)
def test_degenerate_fits_are_named(build, message, method):
    with pytest.warns(glvm.ConvergenceWarning, match=message):
        fit = build().fit(method, starts=None if build is heaped else 1, **QUIET)
    assert not fit.converged
    assert np.isfinite([fit.loglik, *fit.params]).all()
    assert fit.record.problems[0][:30] in str(fit)


def with_correlations(corr, n=300):
    """Normal items whose sample correlations are exactly these."""
    noise = np.random.default_rng(0).standard_normal((n, len(corr)))
    white = np.linalg.qr(noise - noise.mean(axis=0))[0] * np.sqrt(n)
    return pd.DataFrame(white @ np.linalg.cholesky(corr).T).add_prefix("y")


@pytest.mark.parametrize(("high", "low"), [(0.5, 0.24), (0.7, 0.45)])
def test_a_mild_heywood_case_is_named_and_its_likelihood_is_right(high, low):
    frame = with_correlations([[1, high, high], [high, 1, low], [high, low, 1]])
    with pytest.warns(glvm.ConvergenceWarning, match="'y0': its scale has collapsed"):
        fit = glvm.Model(frame, glvm.Normal()).fit(**QUIET)
    assert fit.loglik == pytest.approx(normal_loglik(frame, fit), abs=0.01)


def test_reliable_items_and_fixed_scales_have_not_collapsed():
    assert glvm.Model(normal_items(300, np.ones((4, 1)), sd=0.05), glvm.Normal()).fit().converged
    factors = {"a": ["y0", "y1", "y2", "y3"], "b": ["y4"]}
    single = glvm.Model(FIVE, glvm.Normal(), factors=factors, fixed={"sigma[y4, Intercept]": -6})
    assert single.fit(**QUIET).converged


def test_factors_that_nobody_answered_together_have_no_correlation():
    frame = normal_items(
        400, np.eye(3)[[0, 0, 0, 0, 0, 0, 1, 1, 1, 2, 2, 2]], 0.4 + 0.6 * np.eye(3)
    )
    frame.iloc[:200, 6:9] = frame.iloc[200:, 9:] = np.nan
    factors = {"a": frame.columns[:6], "b": frame.columns[6:9], "c": frame.columns[9:]}
    with pytest.warns(glvm.ConvergenceWarning, match=r"flat along 'corr\[b, c\]'"):
        glvm.Model(frame, glvm.Normal(), factors=factors).fit(starts=1, **QUIET)


@pytest.mark.parametrize(
    "constraint",
    [
        {"fixed": {"corr[a, b]": 0.4}},
        {"fixed": {"sigma[*, b]": 0.3}},
        {"equal": [["sigma[*, a]", "sigma[*, b]"]]},
    ],
)
def test_a_constraint_that_sets_a_factor_s_direction_gets_the_better_one(constraint):
    factors = {"a": ["y0", "y1", "y2"], "b": ["y3", "y4", "y5"]}
    family = glvm.Normal(sigma=".")
    truth = {"mu[*, *]": 1.0, "sigma[*, *]": 0.3, "sigma[*, Intercept]": -0.5, "corr[a, b]": 0.4}
    frame = glvm.Model(None, family, factors=factors).simulate(truth, 400, random_seed=0)
    one, other = (
        glvm.Model(f, family, factors=factors, **constraint).fit(**QUIET)
        for f in (frame, frame * [1, 1, 1, -1, -1, -1])
    )
    assert other.loglik == pytest.approx(one.loglik, abs=0.01)
    # Both factors may turn together, but the reversed items must oppose the others.
    products = [fit.loadings().sum().prod() for fit in (one, other)]
    assert products[1] == pytest.approx(-products[0], abs=0.05)


def test_a_start_that_runs_into_a_spike_is_discarded(monkeypatch):
    frame = FIVE.assign(y0=FIVE["y0"].where(FIVE["y1"] + FIVE["y2"] > -2, 0.0))
    model = glvm.Model(frame, glvm.Normal(["y0"], sigma="."), glvm.Normal())
    interior = model.fit(starts=1)
    usual = driver.starting_values

    def near_the_spike(structure, data):
        start = usual(structure, data)
        start.values[:4] = [0, 0, -1, 4.0]
        return start

    monkeypatch.setattr(driver, "starting_values", near_the_spike)
    with pytest.warns(glvm.ConvergenceWarning, match="spike"):
        model.fit(starts=1)
    fit = model.fit()
    assert fit.converged
    assert fit.loglik == pytest.approx(interior.loglik, abs=0.01)


def test_further_starts_can_run_on_an_executor():
    model = glvm.Model(FIVE, glvm.Normal(sigma="."))
    with ThreadPoolExecutor(2) as pool:
        fit = model.fit(starts=4, executor=pool)
    assert fit.record.settings["starts"] == 4
    assert fit.params.equals(model.fit(starts=4).params)


@pytest.mark.parametrize("first", [[0.0, 0.0], [-1.0, 0.0]])
def test_a_weak_or_reversed_first_item_does_no_harm(first):
    loadings = np.array([first, *np.repeat([[1.0, 0.0], [0.3, 0.9]], 4, axis=0)])
    fit = glvm.Model(normal_items(1000, loadings), glvm.Normal(), factors=2).fit()
    found = fit.loadings().to_numpy()
    assert fit.converged
    assert found @ found.T == pytest.approx(loadings @ loadings.T, abs=0.2)
    assert fit.summary()["se"].max() < 0.1


@settings(max_examples=12)
@given(
    family=st.sampled_from([glvm.Normal, glvm.SkewNormal]),
    column=st.sampled_from(list(FIVE)),
    change=st.sampled_from([(1e6, 0), (1e-6, 0), (1, 1e6), (1e6, 1e6)]),
)
def test_results_follow_a_change_of_units(family, column, change):
    scale, shift = change
    frame = FIVE + 0.3 * np.random.default_rng(0).exponential(size=FIVE.shape) ** 1.3
    one, other = (
        glvm.Model(f, family(sigma="."), factors=1).fit()
        for f in (frame, frame.assign(**{column: scale * frame[column] + shift}))
    )
    assert other.loglik + 400 * np.log(scale) == pytest.approx(one.loglik, abs=1e-3)
    expected = one.summary()[["estimate", "se"]]
    expected.loc[[f"mu[{column}, Intercept]", f"mu[{column}, F1]"]] *= scale
    expected.loc[f"mu[{column}, Intercept]", "estimate"] += shift
    expected.loc[f"sigma[{column}, Intercept]", "estimate"] += np.log(scale)
    errors = (other.summary()[["estimate", "se"]] - expected).div(expected["se"], axis=0)
    assert errors.abs().to_numpy().max() < 0.01
    assert (one.scores() - other.scores()).abs().to_numpy().max() < 1e-3


def test_monte_carlo_follows_a_change_of_units():
    frame = FIVE * [1e6, 1e-6, 1, 1, 1] + [0, 0, 1e6, 0, 0]
    model = glvm.Model(frame, glvm.Normal(sigma="."))
    exact, fit = model.fit().summary(), model.fit("mmcem", **QUIET)
    assert ((fit.params - exact["estimate"]).abs() < 0.4 * exact["se"]).all()


def test_two_thousand_items_and_fewer_rows():
    frame = binary_items(400, np.ones((2000, 1)))
    fit = glvm.Model(frame, glvm.Bernoulli()).fit(**QUIET)
    assert fit.converged
    assert abs(fit.loglik - binary_loglik(frame, fit, stats.logistic, n_nodes=801)) < 0.01
    assert fit.loadings()["F1"].mean() == pytest.approx(1, abs=0.12)  # The factor's sample sd.


def test_ninety_percent_missing_by_design():
    frame = normal_items(3000, np.ones((60, 1)))
    booklet = np.arange(3000)[:, None] % 20
    frame = frame.where((np.arange(60) - 3 * booklet) % 60 < 6)
    fit = glvm.Model(frame, glvm.Normal()).fit()
    assert fit.converged
    assert abs(fit.loglik - normal_loglik(frame, fit)) < 0.01
    slopes = fit.summary().filter(like="F1", axis=0)
    assert ((slopes["estimate"] - 1).abs() < 4 * slopes["se"]).all()


@pytest.mark.parametrize("method", ["auto", "mmcem"])
def test_counts_in_the_millions(method):
    """Such counts fix each respondent's factor to four digits, which no shared grid resolves."""
    rng, slopes = np.random.default_rng(0), np.array([0.3, 0.4, 0.5, 0.6])
    z = rng.standard_normal(300)
    z = (z - z.mean()) / z.std()
    counts = rng.poisson(np.exp(15 + np.outer(z, slopes))) * (rng.random((300, 4)) > 0.1)
    fit = glvm.Model(pd.DataFrame(counts), glvm.ZeroInflatedPoisson()).fit(method, **QUIET)
    assert fit.converged
    # The maximum is at the truth, up to the Monte Carlo error in the factor's scale.
    assert fit.loadings()["F1"].to_numpy() == pytest.approx(slopes, rel=0.01)
    assert fit.summary().loc["mu[0, F1]", "se"] == pytest.approx(0.3 / np.sqrt(600), rel=0.05)


@settings(max_examples=10)
@given(seed=st.integers(0, 2**16))
def test_random_models_reach_the_best_of_several_starts(seed):
    model = random_model(seed, ("Bernoulli", "Ordinal", "Normal", "Beta"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "warn", lambda message: None)
        fit, best = model.fit(**QUIET), model.fit(starts=3, **QUIET)
    assert np.isfinite([fit.loglik, *fit.params]).all()
    assert fit.record.problems or best.loglik - fit.loglik < 0.5


def test_an_item_that_is_nearly_a_step_still_has_standard_errors():
    """Grids that are accurate for this log-likelihood make its information indefinite."""
    fit = random_model(3).fit(**QUIET)
    assert fit.params.abs().max() > 8
    assert fit.summary()["se"].notna().all()

    # The log-likelihood falls by a half at one standard error along any line, were it quadratic.
    inference = fit.uncertainty.base
    rule = posterior_rule(inference.problem, inference.patterns, inference.values, 0).sharpened()
    for at in np.argsort(-np.abs(inference.values))[:3]:
        step = 0.1 * inference.covariance[at] / np.sqrt(inference.covariance[at, at])
        around = [rule.loglik(inference.values + side * step) for side in (-1, 0, 1)]
        assert np.diff(around, 2)[0] / 0.1**2 == pytest.approx(-1, abs=0.3)


def test_requests_that_cannot_fit_are_refused(monkeypatch):
    wide = glvm.Model(normal_items(100, np.ones((40, 1))), glvm.Normal(), factors=12)
    with pytest.raises(glvm.ModelError, match=r"at most 5 factors.*Use method='mmcem'"):
        wide.fit("quadrature")
    huge = glvm.Model(normal_items(20, np.ones((600, 1))), glvm.Normal(), factors=20)
    with pytest.raises(glvm.ModelError, match=r"13,200 free parameters.*equal="):
        huge.fit()
    monkeypatch.setattr(memory, "installed", lambda: 2**20)
    with pytest.raises(glvm.ModelError, match="GiB"):
        wide.fit()


def test_factors_that_coincide_are_named_without_a_costly_rule():
    frame = binary_items(300, np.full((16, 1), 2.0))
    factors = {f"F{k}": frame.columns[k::4] for k in range(4)}
    with pytest.warns(glvm.ConvergenceWarning, match="linearly dependent"):
        fit = glvm.Model(frame, glvm.Bernoulli(), factors=factors).fit("quadrature", starts=1)
    count, kind = fit.record.settings["nodes"].split()[:2]
    assert (kind, int(count) < 3000) == ("adaptive", True)


def test_a_start_that_runs_into_an_edge_does_not_end_the_search():
    """The second start takes a skew-normal item so far that some posteriors have no curvature."""
    model = random_model(3052)
    fit = model.fit("quadrature", starts=2, **QUIET)
    assert fit.converged
    assert fit.loglik == pytest.approx(model.fit(**QUIET).loglik)
