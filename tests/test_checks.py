import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known import every_family, gaussian, held
from scipy import integrate, stats

import pymc_glvm as glvm
from pymc_glvm.results.residuals import Position
from pymc_glvm.spec.predictors import item_inputs

from published import TIMES, pisa_model

ITEMS = [f"y{i}" for i in range(6)]


@pytest.fixture(scope="module")
def mixed():
    return every_family()


def binary(n, seed, items=ITEMS):
    truth = {"mu[*, F1]": 1.5, **{f"mu[{y}, Intercept]": i % 3 - 1 for i, y in enumerate(items)}}
    return glvm.Model(None, glvm.Bernoulli(items)).simulate(truth, n, random_seed=seed)


def fitted(data, *families, **options):
    model = glvm.Model(data, *(families or [glvm.Bernoulli()]), **options)
    return model.fit(random_seed=1, progressbar=False)


def test_residuals_are_independent_standard_normal_for_every_family(mixed):
    _, data, fit = mixed
    residuals = fit.residuals(random_seed=1)
    pd.testing.assert_frame_equal(
        residuals.isna(), data[residuals.columns].isna(), check_names=False
    )
    for item in residuals:
        assert stats.kstest(residuals[item].dropna(), "norm").pvalue > 1e-4, item
    correlations = residuals.corr().to_numpy() - np.eye(residuals.shape[1])
    assert np.abs(correlations).max() < 4.2 / np.sqrt(0.64 * len(data))


def test_residuals_do_not_saturate_far_in_the_tails():
    families = glvm.Normal("far", mu="1"), glvm.Poisson("count", mu="1"), glvm.Normal(list("abc"))
    truth = {"mu[*, Intercept]": 0, "mu[*, F1]": 1, "sigma[*, *]": 0}
    data = glvm.Model(None, *families).simulate(truth, 50, random_seed=1)
    new = pd.DataFrame({"far": [-60.0, 45.0], "count": [60, 120]})
    found = held(data, *families, truth=truth).residuals(new, 1)
    np.testing.assert_allclose(found["far"], new["far"])
    assert (found["count"] > stats.norm.isf(stats.poisson.sf(new["count"] - 1, 1))).all()
    assert (found["count"] < stats.norm.isf(stats.poisson.sf(new["count"], 1))).all()


@given(y=st.integers(0, 12), z=st.floats(-2, 2))
def test_means_over_an_atom_match_numerical_integrals(mixed, y, z):
    fit = mixed[2]
    i = [item.name for item in fit.structure.items].index("Poisson")
    inputs = item_inputs(fit.structure, fit.values, i, np.array([[z]]), np.ones((2, 1)))
    at = Position(fit.structure.items[i].family, np.array([1.0 * y]), inputs)
    low, high = stats.poisson.sf([y, y - 1], np.exp(0.6 + 0.6 * z))

    def mean(function):
        return integrate.quad(lambda share: function(low + share * (high - low)), 0, 1)[0]

    assert at.mean_square()[0] == pytest.approx(mean(lambda p: stats.norm.isf(p) ** 2), rel=1e-4)
    for k, found in enumerate(at.polynomials(4)[:, 0], start=1):
        basis = np.polynomial.Legendre.basis(k, domain=[1, 0]) * np.sqrt(2 * k + 1)
        assert found == pytest.approx(mean(basis), abs=1e-8)


def test_checks_hold_their_size_with_estimated_parameters():
    rates = []
    for seed in range(100):
        fit = fitted(binary(800, seed))
        tables = fit.item_fit(), fit.residual_dependence()
        rates.append([(t.pvalue.dropna() < level).mean() for t in tables for level in (0.05, 0.5)])
    errors = np.mean(rates, axis=0) - [0.05, 0.5, 0.05, 0.5]
    assert (np.abs(errors) < 3.5 * stats.sem(rates)).all()


def test_checks_pass_the_true_model_for_every_family(mixed):
    fit = mixed[2]
    for table in (fit.item_fit(), fit.residual_dependence(), fit.person_fit().dropna()):
        assert stats.kstest(table.pvalue, "uniform").pvalue > 1e-4
        assert table.pvalue.min() > 1e-3 / len(table)


def test_checks_pass_a_true_model_with_groups_and_a_latent_regression():
    rng = np.random.default_rng(1)
    people = pd.DataFrame({"age": rng.normal(size=1500), "site": rng.choice(["a", "b"], 1500)})
    family, options = glvm.Normal(ITEMS, sigma="."), {"latent": "age", "groups": "site"}
    truth = {"mu[*, *]": 0.8, "sigma[*, *]": -0.2, "latent[*, *]": 0.7, "mean[*, *]": 1}
    data = glvm.Model(people, family, **options).simulate(truth | {"sd[*, *]": 0.6}, random_seed=1)
    fit = fitted(data, family, **options)
    assert fit.item_fit().pvalue_holm.min() > 1e-3
    assert fit.residual_dependence().pvalue_holm.min() > 1e-3
    assert stats.kstest(fit.residuals(random_seed=1).to_numpy().ravel(), "norm").pvalue > 1e-3


def test_pisa_times_are_not_normal(shared):
    table = pisa_model(shared("pisa2018"), 2).fit(random_seed=1, progressbar=False).item_fit()
    assert (table.loc[TIMES, "pvalue_holm"] < 0.01).all()
    assert not table.loc[TIMES, "departure"].isin(["location", "slope", "spread"]).any()


def test_a_planted_pair_stands_out():
    data = binary(1000, 1, [f"y{i}" for i in range(10)])
    data["y7"] = data["y7"].where(np.arange(1000) % 4 > 0, data["y1"])
    table = fitted(data).residual_dependence()
    assert table.z.idxmax() == ("y1", "y7")
    assert table.loc[("y1", "y7"), "pvalue_holm"] < 1e-3
    assert table.loc[("y1", "y7"), "correlation"] > 0.1


def test_item_fit_names_the_departure():
    rng = np.random.default_rng(1)
    z = rng.normal(size=1500)
    noise = 0.6 * rng.normal(size=(8, 1500))
    noise[0] *= np.exp(0.3 * z)
    noise[1] = 0.3 * (rng.gamma(4, size=1500) - 4)
    noise[2] += 0.15 * z**2
    table = fitted(pd.DataFrame((z + noise).T), glvm.Normal()).item_fit()
    assert list(table.departure[:3]) == ["spread trend", "skewness", "curvature"]
    assert (table.pvalue_holm[:3] < 1e-3).all()


def test_person_fit_finds_careless_respondents():
    items = [f"y{i}" for i in range(30)]
    fit = fitted(binary(600, 1, items))
    honest = binary(600, 2, items)
    careless = pd.DataFrame(np.random.default_rng(1).integers(2, size=(200, 30)), columns=items)
    honest.iloc[:300, 8:] = np.nan
    pvalues = fit.person_fit(pd.concat([honest, careless])).pvalue.to_numpy()
    for half in np.split(pvalues[:600], 2):
        assert abs((half < 0.2).mean() - 0.2) < 4 * np.sqrt(0.16 / 300)
    assert (pvalues[600:] < 0.05).mean() > 0.5


def test_frequency_weights_equal_repeated_rows():
    data = binary(2000, 1)
    weighted = fitted(data.value_counts().reset_index(), glvm.Bernoulli(ITEMS), weights="count")
    one, other = (fit.residual_dependence() for fit in (weighted, fitted(data)))
    pd.testing.assert_series_equal(one.n, other.n)
    np.testing.assert_allclose(one.z, other.z, atol=0.1, rtol=0.05)


def test_with_one_degree_of_freedom_every_check_is_pearsons():
    data = binary(3000, 1, ITEMS[:3])
    fit = fitted(data)
    z, weights = np.polynomial.hermite_e.hermegauss(61)
    p = fit.predict({"F1": z}).xs("mean", axis=1, level=1).to_numpy()
    counts = data.value_counts()
    shares = np.array([weights @ np.where(y, p, 1 - p).prod(axis=1) for y in counts.index])
    pearson = stats.chisquare(counts, 3000 * shares / shares.sum()).statistic
    # The variance comes from 7,000 pooled respondents.
    np.testing.assert_allclose(fit.item_fit().statistic, pearson, rtol=0.1)
    z = fit.residual_dependence().z.dropna()
    assert len(z)
    np.testing.assert_allclose(z.abs(), np.sqrt(pearson), atol=0.1)


def test_saturated_models_and_unpaired_items_have_no_test():
    fit = fitted(binary(1000, 1, ITEMS[:2]), equal=["mu[*, F1]"])
    assert fit.item_fit().pvalue.isna().all()
    assert fit.residual_dependence().pvalue.isna().all()
    data = binary(1000, 1).astype(float)
    data.iloc[:500, 0], data.iloc[500:, 1] = np.nan, np.nan
    table = fitted(data).residual_dependence()
    assert list(table.index[table.pvalue.isna()]) == [("y0", "y1")]


def test_rotation_changes_no_check():
    factors = {"f": ITEMS[:3], "g": ITEMS[3:]}
    truth = {"mu[*, *]": 1, "sigma[*, *]": -0.3, "corr[f, g]": 0.4}
    data = glvm.Model(None, glvm.Normal(ITEMS), factors=factors).simulate(truth, 400, random_seed=1)
    fit = fitted(data, glvm.Normal(), factors=2)
    rotated = fit.rotate("oblimin")
    pd.testing.assert_frame_equal(rotated.residual_dependence(), fit.residual_dependence())
    assert stats.kstest(rotated.residuals(random_seed=1).to_numpy().ravel(), "norm").pvalue > 1e-3


@pytest.mark.parametrize("design", ["sampling_weights", "clusters"])
def test_survey_designs_are_refused_where_the_reference_fails(design):
    data = binary(300, 1).assign(w=1 + np.arange(300) % 30)
    fit = fitted(data, glvm.Bernoulli(ITEMS), **{design: "w"})
    for check in (fit.item_fit, fit.residual_dependence):
        with pytest.raises(glvm.ModelError, match="sampling weights or clusters"):
            check()
    assert fit.person_fit().pvalue.between(0, 1).all()


def test_a_fit_without_data_checks_only_new_respondents(tmp_path):
    data, fit, *_ = gaussian(100)
    fit.save(tmp_path / "fit.nc", include_data=False)
    loaded = glvm.load(tmp_path / "fit.nc")
    for check in (loaded.item_fit, loaded.residuals, loaded.reliability, loaded.person_fit):
        with pytest.raises(glvm.DataError):
            check()
    pd.testing.assert_frame_equal(loaded.residuals(data, 1), fit.residuals(random_seed=1))


def test_rare_answers_do_not_feign_dependence():
    """Under a true model, about 1 data set in 20 has a discovery after Holm's correction."""
    chances, discoveries = np.linspace(-7, 1.5, 24), 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        answers = rng.logistic(size=(5000, 24)) < chances + 1.2 * rng.normal(size=(5000, 1))
        frame = pd.DataFrame(answers[:, answers.sum(axis=0) > 4])
        table = glvm.Model(frame, glvm.Bernoulli()).fit(random_seed=0).residual_dependence()
        discoveries += (table["pvalue_holm"] < 0.05).any()
        for item in frame.columns[frame.sum() < 10]:
            assert table["z"].loc[item].isna().all()
    assert discoveries <= stats.binom.ppf(0.999, 20, 0.05)


def never_meeting(n, rarest):
    """The first pair's tests under 20 seeds, and the model's chance that its ones never meet."""
    rng, slopes = np.random.default_rng(0), np.append([0.5, 0.5], np.full(10, 1.2))
    logits = np.append(rarest, np.linspace(-1, 1, 10)) + slopes * rng.normal(size=(n, 1))
    answers = rng.logistic(size=logits.shape) < logits
    met = np.flatnonzero(answers[:, :2].all(axis=1))
    answers[met, rng.integers(2, size=len(met))] = False
    fit, z = fitted(pd.DataFrame(answers)), np.linspace(-6, 6, 101)
    shifts, slopes = fit.params.to_numpy().reshape(-1, 2)[:2].T
    chances = stats.logistic.cdf(shifts + np.outer(z, slopes)).prod(axis=1)
    tests = pd.DataFrame(fit.residual_dependence(random_seed=seed).iloc[0] for seed in range(20))
    return tests, np.exp(-n * np.average(chances, weights=stats.norm.pdf(z)))


def test_rare_answers_that_should_have_met_often_are_found():
    tests, chance = never_meeting(100_000, [-4, -4])
    np.testing.assert_allclose(tests["z"], stats.norm.ppf(chance), rtol=0.15)


def test_rare_answers_that_may_well_not_meet_raise_no_alarm():
    tests, chance = never_meeting(3000, [-5.2, -2])
    assert chance > 0.05
    assert (tests["pvalue"] > 0.01).all()
