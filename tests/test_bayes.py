"""`Model.sample` and what follows from its draws."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from bayes_cases import everything, four_factors, names, simulated
from hypothesis import given
from hypothesis import strategies as st
from oracles import binary_items
from scipy import stats

import pymc_glvm as glvm
from pymc_glvm.spec.simulation import read_values

SHORT = {"draws": 60, "tune": 40, "chains": 2, "cores": 1, "random_seed": 0, "quiet": True}
ITEMS = names("t", 7)


@pytest.fixture(scope="module")
def exploratory():
    signs = {f"mu[{item}, F2]": (-1.0) ** k for k, item in enumerate(ITEMS)}
    model, _, frame = simulated([glvm.Normal(ITEMS)], 300, missing=0.1, factors=2, set_to=signs)
    options = SHORT | {"draws": 1000, "tune": None}
    return model, frame, model.sample(scores=True, **options)


def as_raw(model, values, z):
    """The draws as `pm.sample` would have returned them."""
    posterior = {"params": values, "z": z}
    dims = {"params": ["label"], "z": ["respondent", "factor"]}
    return az.from_dict({"posterior": posterior}, coords={"label": model.labels}, dims=dims)


def table(model, idata):
    return np.stack([idata.posterior[label].values for label in model.labels], axis=-1)


def test_draws_are_identified_and_close_to_the_fit(exploratory):
    model, _, idata = exploratory
    fit = model.fit(progressbar=False)
    summary = az.summary(idata, var_names="~z", round_to="none")
    assert list(summary.index) == model.labels
    assert summary["r_hat"].max() < 1.03
    assert (np.abs(summary["mean"] - fit.params) / fit.summary()["se"]).max() < 0.75
    loadings = model.loadings(idata)
    assert loadings.dims == ("chain", "draw", "item", "factor")
    assert (loadings.sel(item="t3", factor="F2") == idata.posterior["mu[t3, F2]"]).all()

    scores, expected = model.scores(idata, random_seed=0), fit.scores()
    assert scores.index.equals(expected.index)
    assert np.abs(scores - expected).mean().max() < 0.04
    kept = idata.posterior["z"].mean(("chain", "draw")).values
    assert np.abs(kept - scores[["F1", "F2"]]).mean().max() < 0.03


@given(st.integers(0, 2**32))
def test_alignment_undoes_any_rotation_of_parameters_and_scores(exploratory, seed):
    model, _, idata = exploratory
    idata = model.align(idata.isel(draw=slice(20)))
    turns = stats.ortho_group(2, seed).rvs(40).reshape(2, 20, 2, 2)
    values, z = table(model, idata), idata.posterior["z"].values
    at = np.array([[model.labels.index(f"mu[{i}, {f}]") for f in ("F1", "F2")] for i in ITEMS])
    values[..., at] = values[..., at] @ turns
    restored = model.align(as_raw(model, values, z @ turns))
    np.testing.assert_allclose(table(model, restored), table(model, idata), atol=1e-6)
    np.testing.assert_allclose(restored.posterior["z"], z, atol=1e-6)


def test_alignment_reflects_correlations_curves_and_group_means_but_not_pinned_factors():
    model, params, _ = everything()
    rng = np.random.default_rng(0)
    values = params.to_numpy() + rng.normal(0, 1e-3, (2, 10, len(params)))
    z = rng.standard_normal((2, 10, 60, 2))
    odd = [
        label.endswith(", g]") or label[:-1].split(",")[0].endswith("[g") for label in params.index
    ]
    odd = np.array(odd) & ~params.index.str.startswith("sd")
    flipped, flipped_z = values.copy(), z.copy()
    flipped[1][:, odd] *= -1
    flipped_z[1, ..., 1] *= -1
    restored = model.align(as_raw(model, flipped, flipped_z))
    np.testing.assert_array_equal(table(model, restored), values)
    np.testing.assert_array_equal(restored.posterior["z"], z)

    backwards = values * np.where(params.index.str.endswith(", f]"), -1, 1)  # fixed= pins f
    np.testing.assert_array_equal(table(model, model.align(as_raw(model, backwards, z))), backwards)


def test_alignment_leaves_a_users_variables_and_their_factors_alone(exploratory):
    model, _, idata = exploratory
    values = table(model, idata)
    values[1] *= np.where(["F1" in label for label in model.labels], -1, 1)
    raw = as_raw(model, values, idata.posterior["z"].values)
    raw.posterior["beta_coef"] = raw.posterior["params"].isel(label=0, drop=True)
    with pytest.warns(glvm.ConvergenceWarning, match="'beta_coef' may have to turn"):
        result = model.align(raw)
    np.testing.assert_array_equal(table(model, result), values)
    assert "beta_coef" in result.posterior


def test_rotation_keeps_each_draws_predictions(exploratory):
    model, _, idata = exploratory
    idata = idata.isel(draw=slice(30))
    rotated = model.rotate(idata, "geomin")
    assert rotated.posterior["corr[F1, F2]"].std() > 0

    def predicted(draws):
        return xr.dot(model.loadings(draws), draws.posterior["z"], dim="factor")

    xr.testing.assert_allclose(predicted(rotated), predicted(idata))
    with pytest.raises(glvm.ModelError, match="already aligned"):
        model.align(rotated)


def test_a_prior_that_pins_the_factors_is_not_aligned_away(exploratory):
    model = exploratory[0]
    idata = model.sample(priors={"mu[*, F1]": pm.Normal.dist(-1, 0.2)}, **SHORT)
    assert idata.posterior.sampler == "gibbs"
    assert (model.loadings(model.align(idata)).sel(factor="F1").mean("item") < 0).all()
    with pytest.raises(glvm.ModelError, match="tell the factors apart"):
        model.rotate(idata, "varimax")


@pytest.mark.parametrize("case", ["two factors", "four factors"])
def test_the_pointwise_log_likelihood_is_the_marginal_one(exploratory, case):
    if case == "two factors":
        model, frame, idata = exploratory
    else:
        model, _, frame = four_factors(200)
        idata = model.sample(**SHORT)
    idata = idata.isel(draw=slice(0, None, idata.posterior.sizes["draw"] // 6))
    found = model.compute_log_likelihood(idata, progressbar=False).log_likelihood["answers"]
    assert found.dims == ("chain", "draw", "respondent")
    draw, items = idata.posterior.isel(chain=1, draw=3), list(frame.columns)
    values = read_values(model.structure, {label: float(draw[label]) for label in model.labels})
    loadings = model.structure.loadings(values)
    mean, sd = (np.array([draw[f"{p}[{i}, Intercept]"] for i in items]) for p in ("mu", "sigma"))
    covariance = loadings @ model.structure.correlation(values) @ loadings.T + np.diag(
        np.exp(2 * sd)
    )
    expected = [
        stats.multivariate_normal.logpdf(y[own], mean[own], covariance[np.ix_(own, own)])
        for y, own in zip(frame.to_numpy(), frame.notna().to_numpy(), strict=True)
    ]
    errors = found[1, 3].values - expected
    assert np.sqrt(np.mean(errors**2)) < (1e-3 if case == "two factors" else 0.03)


def test_loo_prefers_the_true_number_of_factors(exploratory):
    model, frame, idata = exploratory
    two = model.compute_log_likelihood(idata.isel(draw=slice(0, None, 10)), progressbar=False)
    one = glvm.Model(frame, glvm.Normal()).sample(log_likelihood=True, **SHORT | {"draws": 100})
    assert az.compare({"one": one, "two": two}).index[0] == "two"
    assert az.loo(two).p == pytest.approx(len(model.labels) - 1, rel=0.25)


def test_predictive_draws_resemble_the_data_and_can_be_plotted_and_saved(exploratory, tmp_path):
    model, frame, idata = exploratory
    idata = model.sample_posterior_predictive(idata, 60, random_seed=0)
    drawn = idata.posterior_predictive["Normal"]
    assert drawn.shape == (2, 30, frame.notna().sum().sum())
    own = drawn.where(drawn["Normal_item"] == "t2")
    assert float(own.std()) == pytest.approx(frame["t2"].std(), rel=0.1)
    assert az.plot_ppc_dist(idata, num_samples=5).viz["figure"].item().axes
    idata.to_netcdf(tmp_path / "draws.nc")
    xr.testing.assert_equal(
        model.loadings(az.from_netcdf(tmp_path / "draws.nc")), model.loadings(idata)
    )

    prior = model.sample_prior_predictive(20, 0, priors={"mu[*, Intercept]": pm.Normal.dist(50, 1)})
    assert list(prior.prior.data_vars) == model.labels
    assert float(prior.prior_predictive["Normal"].mean()) == pytest.approx(50, abs=1)


@pytest.mark.parametrize("sampler", ["gibbs", "marginal"])
def test_weights_are_repeated_rows_and_workers_change_nothing(sampler):
    family = glvm.Bernoulli(names("b", 5), link="probit")
    frame = simulated([family], 80)[2].assign(w=np.arange(80) % 3)
    weighted = glvm.Model(frame, family, weights="w")
    repeated = glvm.Model(frame.loc[frame.index.repeat(frame["w"])], family)
    options = SHORT | {"sampler": sampler, "draws": 20, "tune": 10}
    one, other = weighted.sample(**options), repeated.sample(**options | {"cores": 2})
    np.testing.assert_allclose(table(weighted, one), table(weighted, other), atol=1e-6)
    assert not np.allclose(*table(weighted, one))


def test_the_sampler_suits_the_model():
    options = SHORT | {"draws": 5, "tune": 5}
    binary = names("b", 12)
    halves = {"u": binary[:6], "v": binary[6:]}
    for family, factors, sweeps, expected in (
        (glvm.Bernoulli(binary, link="probit"), 4, None, "gibbs"),
        (glvm.Bernoulli(binary, link="probit"), halves, None, "marginal"),
        (glvm.Bernoulli(binary, link="probit"), 1, 2, "gibbs"),
        (glvm.Bernoulli(binary, link="probit"), 1, None, "marginal"),
        (glvm.Bernoulli(binary), 1, None, "marginal"),
        (glvm.Bernoulli(binary), 4, None, "langevin"),
    ):
        model = simulated([family], 100, factors=factors)[0]
        idata = model.sample(sweeps=sweeps, **options)
        assert idata.posterior.sampler == expected
        assert "z" not in idata.posterior
    for loadings, expected in (np.eye(2), "marginal"), (np.ones((2, 1)), "gibbs"):
        frame = binary_items(1000, loadings.repeat(6, axis=0), link="probit")
        model = glvm.Model(frame, glvm.Bernoulli(link="probit"), factors=2)
        assert model.sample(**options).posterior.sampler == expected


def test_scores_are_drawn_after_marginal_sampling_and_for_new_rows():
    model, _, frame = simulated([glvm.Bernoulli(names("b", 8))], 400, missing=0.1)
    idata = model.sample(scores=True, **SHORT | {"draws": 150})
    expected = model.fit(progressbar=False).scores()
    z = idata.posterior["z"].sel(factor="F1")
    assert np.abs(z.mean(("chain", "draw")).values - expected["F1"]).mean() < 0.05
    assert np.abs(z.std(("chain", "draw")).values - expected["F1_sd"]).mean() < 0.04
    rows = frame.iloc[10:20]
    assert np.abs(model.scores(idata, rows, 0) - expected.iloc[10:20]).max().max() < 0.12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": "gibs"}, "Did you mean 'gibbs'"),
        ({"sampler": "gibbs"}, "Use LatentLangevin"),
        ({"sampler": "langevin", "priors": {"mu[*, f]": pm.Laplace.dist(0, 1)}}, "Normal priors"),
        ({"draws": 0}, "draws must be"),
        ({"sweeps": 1.5}, "sweeps must be"),
        ({"initvals": {}}, "cannot take initvals"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    families = [glvm.Bernoulli(names("b", 4))]
    model = simulated(families, 50, factors={"f": names("b", 4)})[0]
    with pytest.raises(glvm.ModelError, match=message):
        model.sample(**SHORT | options)


def test_draws_of_another_model_are_refused(exploratory):
    with pytest.raises(glvm.ModelError, match="must come from this model"):
        four_factors()[0].loadings(exploratory[2])
    with pytest.raises(glvm.ModelError, match="DataTree"):
        exploratory[0].align(pd.DataFrame())


def test_a_lopsided_prior_of_any_form_chooses_the_orientation():
    items = names("b", 5)
    model = simulated([glvm.Bernoulli(items)], 200, factors={"F1": items})[0]
    priors = {"mu[*, F1]": pm.StudentT.dist(5, mu=-1, sigma=0.3)}
    idata = model.sample(priors=priors, compile_kwargs={"mode": "FAST_COMPILE"}, **SHORT)
    assert (model.loadings(model.align(idata)).mean(("chain", "draw")) < 0).all()
