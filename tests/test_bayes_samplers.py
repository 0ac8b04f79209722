"""Every sampler targets one posterior: that which plain NUTS finds on the graph."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from bayes_cases import everything, four_factors, names, simulated
from bayes_ranks import CASES, RANKED, composed_ranks, ranks, smallest_pvalue

import pymc_glvm as glvm
from pymc_glvm.bayes.marginal import Marginal
from pymc_glvm.bayes.start import chain_start
from pymc_glvm.graph.priors import Priors

RUN = {"chains": 2, "cores": 1, "random_seed": 1, "quiet": True}
NUTS = {"nuts_sampler": "pymc", "init": "adapt_diag", "tune": 300, **RUN}


def assert_same_posterior(one, other):
    """Means and mean absolute deviations, within the Monte Carlo errors of both runs."""
    shared = [v for v in one.posterior.data_vars if v != "z" and one.posterior[v].std() > 1e-12]
    pair = [xr.concat([i.posterior[v] for v in shared], "k").rename("x") for i in (one, other)]
    centre = pair[0].mean(("chain", "draw"))
    for both in (pair, [abs(draws - centre) for draws in pair]):
        means = [draws.mean(("chain", "draw")) for draws in both]
        error = np.hypot(*(az.mcse(draws.to_dataset())["x"] for draws in both))
        scores = pd.Series((means[0] - means[1]) / error, shared)
        assert scores.abs().max() < 4.5, scores.abs().nlargest(3)


@pytest.fixture(scope="module")
def survey():
    """So few respondents that the priors and every Jacobian matter."""
    b, o, t = names("b", 2), names("o", 2), names("t", 3)
    families = (
        glvm.Bernoulli(b, link="probit", mu=". + I(age - 38)"),
        glvm.Ordinal(o, link="probit", categories=[1, 2, 3]),
        glvm.Normal(t),
    )
    model = simulated(
        families,
        50,
        missing=0.1,
        factors={"f": b + o, "g": t},
        groups="site",
        equal=[["mu[t0, g]", "mu[t1, g]"]],
    )[0]
    priors = {
        "mu[*, f]": pm.Normal.dist(1, 0.3),
        "mu[*, g]": pm.Normal.dist(0.9, 0.25),
        "sigma[*, *]": pm.Normal.dist(0, 0.2),
        "sd[*, *]": pm.LogNormal.dist(0, 0.15),
        "corr[*, *]": pm.LKJCorr.dist(n=2, eta=6),
    }
    return model, priors, model.sample(700, sampler="nuts", priors=priors, **NUTS)


@pytest.mark.parametrize(
    ("sampler", "draws"), [("gibbs", 700), ("langevin", 700), ("marginal", 300)]
)
def test_samplers_agree_with_nuts_on_a_constrained_model(survey, sampler, draws):
    model, priors, reference = survey
    sweeps = None if sampler == "marginal" else 2
    idata = model.sample(draws, 100, sampler=sampler, priors=priors, sweeps=sweeps, **RUN)
    assert_same_posterior(reference, idata)


@pytest.fixture(scope="module")
def exploratory():
    items = names("b", 7)
    signs = {f"mu[{item}, F2]": (-1.0) ** k for k, item in enumerate(items)}
    model = simulated([glvm.Bernoulli(items, link="probit")], 100, factors=2, set_to=signs)[0]
    priors = {"mu[*, *]": pm.Normal.dist(0, 0.7)}
    with model.to_pymc(priors=priors):
        return model, priors, model.align(pm.sample(700, **NUTS))


@pytest.mark.parametrize(("sampler", "draws"), [("gibbs", 1000), ("marginal", 400)])
def test_samplers_agree_with_nuts_on_an_exploratory_model(exploratory, sampler, draws):
    model, priors, reference = exploratory

    def invariants(idata):
        loadings = model.loadings(idata).values
        products = (loadings @ loadings.mT)[..., *np.triu_indices(7)]
        found = {f"product {k}": products[..., k] for k in range(28)}
        found |= {k: idata.posterior[k].values for k in model.labels if "Intercept" in k}
        return az.from_dict({"posterior": found})

    idata = model.sample(draws, 100, sampler=sampler, priors=priors, **RUN)
    assert_same_posterior(invariants(reference), invariants(idata))


@pytest.mark.parametrize(("n_own", "sampler"), [(2, "gibbs"), (4, "marginal")])
def test_a_factor_of_two_items_is_left_to_gibbs(n_own, sampler):
    rng, loadings = np.random.default_rng(0), np.repeat([[1, 0], [0.3, 1.3]], [8, n_own], axis=0)
    answers = rng.normal(size=(1000, 2)) @ loadings.T > rng.normal(size=(1000, 8 + n_own))
    model = glvm.Model(answers, glvm.Bernoulli(link="probit"), factors=2)
    assert model.sample(10, 10, **RUN).posterior.sampler == sampler


def test_a_hierarchical_prior_is_sampled_as_it_was_stated():
    model = simulated([glvm.Bernoulli(names("b", 5), link="probit")], 150)[0]

    def as_a_hierarchy(dims):
        # Two independent normals add up to one, whose posterior the Gibbs sampler can give.
        return pm.Normal("first", 1, 0.3, dims=dims) + pm.Normal("second", 0, 0.4, dims=dims)

    idata = model.sample(400, 200, priors={"mu[*, F1]": as_a_hierarchy}, **RUN)
    assert idata.posterior.sampler == "marginal"
    assert_same_posterior(
        model.sample(800, priors={"mu[*, F1]": pm.Normal.dist(1, 0.5)}, sampler="gibbs", **RUN),
        idata,
    )


@pytest.mark.parametrize("step", [glvm.MengSchillingGibbs])
def test_a_composed_model_agrees_with_nuts(step):
    model, _, frame = simulated([glvm.Normal(names("t", 3))], 40)
    outcome = 0.5 * frame.mean(axis=1) + np.random.default_rng(0).normal(0, 0.8, 40)
    priors = {"mu[*, F1]": pm.Normal.dist(1, 0.2), "sigma[*, *]": pm.Normal.dist(0, 0.2)}
    with model.to_pymc(priors=priors) as pm_model:
        pm.Normal("outcome", pm.Normal("slope") * pm_model["z"][:, 0], 0.8, observed=outcome)
        reference = model.align(pm.sample(800, **NUTS))
        composed = model.align(pm.sample(800, tune=200, step=step(), **RUN))
    assert "slope" in composed.posterior
    assert_same_posterior(reference, composed)


def test_the_marginal_graph_has_the_fits_likelihood_in_every_orientation():
    factors = {"f": names("a", 4), "g": names("b", 4)}
    families = [glvm.Bernoulli([*factors["f"], *factors["g"]])]
    model = simulated(families, 400, factors=factors, set_to={"corr[f, g]": 0.7})[0]
    fit, pm_model = model.fit(progressbar=False), model.to_pymc(marginalize=True)
    assert "z" not in pm_model.named_vars
    for params in (fit.params, fit.reflect("g").params):
        found = pm_model["answers"].eval(
            {pm_model["params"]: params.to_numpy()}, mode="FAST_COMPILE"
        )
        assert found == pytest.approx(fit.loglik, abs=0.05)


def test_the_marginal_posterior_has_the_gradient_of_its_density():
    model = everything(100)[0]
    priors, patterns = Priors(model.structure, model.data, None), model.data.patterns()[0]
    marginal = Marginal(priors, patterns, chain_start(priors, patterns))
    w, nudge = np.random.default_rng(0).standard_normal((2, len(marginal.centre))) * [[0.3], [1e-5]]
    change = marginal(w + nudge)[0] - marginal(w - nudge)[0]
    assert change == pytest.approx(2 * marginal(w)[1] @ nudge, rel=1e-3)


def test_constrained_correlations_of_four_factors_are_close_to_the_fit():
    model = four_factors(600)[0]
    fit, posterior = model.fit(progressbar=False).summary(), model.sample(200, 80, **RUN).posterior
    assert (posterior["corr[a, b]"] == 0.6).all()
    assert (posterior["corr[a, c]"] == posterior["corr[b, d]"]).all()
    for label in ("corr[a, c]", "corr[a, d]", "corr[c, d]"):
        estimate, se = fit.loc[label, ["estimate", "se"]]
        assert float(posterior[label].mean()) == pytest.approx(estimate, abs=0.5 * se)
        assert float(posterior[label].std()) == pytest.approx(se, rel=0.25)


@pytest.mark.parametrize(
    ("sampler", "case", "repeats"),
    [
        ("gibbs", "exploratory probit", 25),
        ("langevin", "ordinal logit and heteroscedastic Normal", 25),
        ("marginal", "covariates, groups and constraints", 10),
    ],
)
def test_samplers_are_calibrated(sampler, case, repeats):
    assert smallest_pvalue(ranks(CASES[case], sampler, repeats, seed=0)) > 0.001


def test_a_composed_model_is_calibrated():
    assert smallest_pvalue(composed_ranks(glvm.LatentLangevin, 10, seed=0)) > 0.001


def test_calibration_detects_a_posterior_that_is_too_narrow():
    rng = np.random.default_rng(0)
    truth, draws = rng.standard_normal((25, 18)), rng.standard_normal((RANKED, 25, 18))
    assert smallest_pvalue(pd.DataFrame((draws < truth).sum(axis=0))) > 0.001
    assert smallest_pvalue(pd.DataFrame((0.6 * draws < truth).sum(axis=0))) < 0.001
