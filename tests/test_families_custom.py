"""Users' own families, from PyMC distributions that each need something different."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from oracles import binary_items
from scipy import stats
from test_families_densities import run_kernel

import pymc_glvm as glvm
from pymc_glvm.estimation.diagnosis import boundary_problems
from pymc_glvm.estimation.start import starting_values

from family_cases import CASES, ITEMS

EXP = np.exp


def own(links, distribution, *arguments, **formulas):
    class Own(glvm.PyMCFamily):
        def distribution(self, **parameters):
            return distribution(*parameters.values())

    Own.links = dict(zip(["mu", "sigma", "nu"], links.split(), strict=False))
    return Own(*arguments, **formulas)


def hyperbolic_secant(y, mu, sigma):
    return -pt.log(np.pi * sigma * pt.cosh((y - mu) / sigma))


DISTRIBUTIONS = {
    "a CDF from PyMC": (
        own("identity log", pm.Gumbel.dist),
        lambda mu, sigma: stats.gumbel_r(mu, EXP(sigma)),
    ),
    "only a density": (
        own("identity log", lambda *x: pm.CustomDist.dist(*x, logp=hyperbolic_secant)),
        lambda mu, sigma: stats.hypsecant(mu, EXP(sigma)),
    ),
    "a Bessel function": (
        own("log log", lambda mu, sigma: pm.Rice.dist(nu=mu, sigma=sigma)),
        lambda mu, sigma: stats.rice(EXP(mu - sigma), scale=EXP(sigma)),
    ),
    "two bounds": (
        own("identity log", lambda *x: pm.TruncatedNormal.dist(*x, lower=-1, upper=3)),
        lambda mu, s: stats.truncnorm((-1 - mu) / EXP(s), (3 - mu) / EXP(s), mu, EXP(s)),
    ),
    "counts with no CDF": (
        own("log log", lambda a, b: pm.BetaBinomial.dist(n=10, alpha=a, beta=b)),
        lambda a, b: stats.betabinom(10, EXP(a), EXP(b)),
    ),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_matches_scipy(name):
    (family, frozen), inputs = DISTRIBUTIONS[name], np.array([0.3, -0.2])
    oracle, p = frozen(*inputs), np.array([1e-4, 0.1, 0.5, 0.7, 0.9999])
    y = oracle.ppf(p)
    np.testing.assert_allclose(family.quantile(p, *inputs), y, rtol=1e-7)
    np.testing.assert_allclose(EXP(family.log_cdf(y, *inputs)), oracle.cdf(y), rtol=1e-7)
    mean, variance, skewness = oracle.stats("mvs")
    np.testing.assert_allclose(family.moments(*inputs), [mean, variance**0.5, skewness], atol=1e-7)
    drawn = family.draw(np.random.default_rng(0), *np.repeat(inputs[:, None], 1000, axis=1))
    assert abs(drawn.mean() - mean) < 4.5 * np.sqrt(variance / 1000)

    def f(*steps):
        there = frozen(*inputs + h * sum(steps))
        return there.logpmf(y) if family.support.discrete else there.logpdf(y)

    h, (a, b) = 1e-4, np.eye(2)
    expected = [f(), *((f(u) - f(-u)) / (2 * h) for u in (a, b))]
    for u, v in [(a, a), (b, a), (b, b)]:
        expected.append((f(u, v) - f(u, -v) - f(-u, v) + f(-u, -v)) / (4 * h * h))
    found = run_kernel(family, np.column_stack([y, np.tile(inputs, (len(y), 1))]), 2)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_a_mixture_fits_as_the_built_in_family_does():
    frame = CASES["ZeroInflatedPoisson"].simulate(500, seed=0)
    options = {"offset": "log(hours)", "sigma": "."}
    family = own("log logit", lambda mu, pi: pm.ZeroInflatedPoisson.dist(1 - pi, mu), **options)
    found, expected = (
        model.fit("quadrature", progressbar=False)
        for model in (glvm.Model(frame, family), CASES["ZeroInflatedPoisson"].model(frame))
    )
    assert found.loglik == pytest.approx(expected.loglik, abs=0.02)
    np.testing.assert_allclose(found.summary(), expected.summary(), atol=0.005)


def test_censoring_and_hurdles_give_point_masses():
    tobit = own("identity log", lambda *x: pm.Censored.dist(pm.Normal.dist(*x), 0, None))
    mu = np.array([-1.0, 0.5])
    np.testing.assert_allclose(tobit.log_mass(0, mu, 0), stats.norm.logcdf(-mu))
    np.testing.assert_allclose(tobit.quantile(0.5, mu, 0), [0, 0.5])
    mean = mu * stats.norm.cdf(mu) + stats.norm.pdf(mu)
    np.testing.assert_allclose(tobit.moments(mu, 0)[0], mean, rtol=1e-6)
    hurdle = own("identity log logit", lambda m, s, p: pm.HurdleLogNormal.dist(p, m, s))
    np.testing.assert_allclose(EXP(hurdle.log_mass([0, 1], 0, 0, 0)), [0.5, 0])
    np.testing.assert_allclose(hurdle.moments(0, 0, 0)[0], 0.5 * EXP(0.5), rtol=1e-6)


def test_heavy_tails_far_out():
    y = np.array([1e3, 1e8, 1e40])
    found = own("identity log", pm.Cauchy.dist).log_sf(y, 0, 0)
    np.testing.assert_allclose(found, stats.cauchy.logsf(y), rtol=1e-6)


def test_the_logit_link_stays_exact_in_the_tails():
    family = own("logit", pm.Bernoulli.dist)
    np.testing.assert_allclose(family.log_density([0, 1], [80, -80]), -80)


def test_a_count_that_the_distribution_rules_out_is_named():
    frame = pd.DataFrame({"a": [1, 2, 3, 4], "b": [0, 11, 3, 1], "c": [2, 2, 5, 0]})
    with pytest.raises(glvm.DataError, match="'b' contains 11 in row 1"):
        glvm.Model(frame, DISTRIBUTIONS["counts with no CDF"][0])


@pytest.mark.parametrize(
    ("links", "distribution", "words"),
    [
        ("identity sqrt", pm.Normal.dist, "links must map"),
        ("identity log", lambda mu, sigma: pm.Normal.dist(mu), "does not use 'sigma'"),
        ("identity", lambda mu: pm.MvNormal.dist([mu, mu], np.eye(2)), "univariate"),
        ("identity", lambda mu: pm.Normal, "univariate"),
        ("identity", lambda mu: 2 * mu, "cannot be written"),
        ("log log", pm.Pareto.dist, "range of Own moves"),
    ],
)
def test_misstated_families(links, distribution, words):
    with pytest.raises(glvm.ModelError, match=words):
        glvm.Model(CASES["Gamma"].simulate(50, seed=0), own(links, distribution, ITEMS))


def censored(kind, lower, upper):
    return own("identity log", lambda *x: pm.Censored.dist(kind.dist(*x), lower, upper))


@pytest.mark.parametrize(("lower", "upper"), [(0, None), (0, 1), (None, 1)])
def test_censored_tails_hold_where_an_atom_has_nearly_all_or_none_of_the_mass(lower, upper):
    y, mu = np.array([[0.0], [1e-3], [0.5], [0.99]]), np.array([-2, -0.5, 0.4, 1.5, 3])
    family, inputs = censored(pm.Normal, lower, upper), (mu, np.log(0.12))
    expected = [f(y, mu, 0.12) for f in (stats.norm.logcdf, stats.norm.logsf)]
    np.testing.assert_allclose(family.log_tails(y, *inputs), expected, rtol=1e-9)
    y, *inputs = np.broadcast_arrays(y, *inputs)
    with np.errstate(all="ignore"):
        integrated = family._integrals(*inputs).log_tails(y)
    np.testing.assert_allclose(integrated, expected, rtol=1e-4, atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "oracle"), [(pm.Normal, stats.norm), (pm.Logistic, stats.logistic)]
)
def test_censored_quantiles_need_no_search(kind, oracle, monkeypatch):
    monkeypatch.delattr("pymc_glvm.families.numeric.search_quantile")
    p, mu = np.array([[1e-5], [0.3], [0.9999]]), np.linspace(-3, 4, 15)
    found = censored(kind, 0, 1).quantile(p, mu, np.log(0.12))
    np.testing.assert_allclose(found, oracle.ppf(p, mu, 0.12).clip(0, 1), atol=1e-9)


def test_a_hurdle_that_is_hardly_ever_cleared():
    hurdle = own("identity log logit", lambda m, s, p: pm.HurdleLogNormal.dist(p, m, s))
    y = np.array([0.0, 0.1, 5.0])
    expected = -40 + stats.lognorm(1).logsf(y)
    np.testing.assert_allclose(hurdle.log_sf(y, 0, 0, -40), expected, rtol=1e-6)


def test_bounded_counts_share_one_sum_among_their_points():
    family, frozen = DISTRIBUTIONS["counts with no CDF"]
    a, y = np.array([[-2.0], [0.3], [4.0]]), np.array([-1, 0, 4, 9, 10, 12, np.nan])
    oracle, p = frozen(a, 0.5), np.array([1e-6, 0.2, 0.97, 1, np.nan])
    np.testing.assert_allclose(
        EXP(family.log_tails(y, a, 0.5)), [oracle.cdf(y), oracle.sf(y)], rtol=1e-8
    )
    np.testing.assert_array_equal(family.quantile(p, a, 0.5), oracle.ppf(p))


def test_checks_of_a_censored_fit_are_finite():
    family = censored(pm.Normal, 0, 1)
    rng = np.random.default_rng(0)
    answers = 0.5 + 0.5 * rng.normal(size=(300, 1)) + 0.2 * rng.normal(size=(300, 4))
    fit = glvm.Model(pd.DataFrame(answers.clip(0, 1), columns=list("abcd")), family).fit(
        progressbar=False
    )
    for table in (fit.item_fit(), fit.residual_dependence()):
        assert (table["pvalue"] > 1e-3).all()
    assert fit.person_fit()["mean_square"].mean() == pytest.approx(1, abs=0.15)


def test_subclasses_of_categorical_families_give_their_own_starts_and_warnings():
    class Guessing(glvm.Bernoulli):
        links = {"mu": "logit", "nu": "logit"}

        def logp(self, y, mu, nu):
            wrong = pt.sigmoid(-nu) * pt.sigmoid(-mu)
            return pt.log(pt.switch(y, 1 - wrong, wrong))

        def start(self, y, communality):
            start = super().start(y, communality)
            return start._replace(intercepts=start.intercepts | {"nu": -2.0})

        def degeneracy(self, y, mu, nu):
            return "nobody guesses" if nu < -1 else None

    class Rating(glvm.Ordinal):
        pass

    frame = binary_items(300, np.ones((6, 1))).eval("y4 = y4 + y0").eval("y5 = y5 + y1")
    own, usual = (
        glvm.Model(frame, Guessing(["y0", "y1", "y2", "y3"]), kind())
        for kind in (Rating, glvm.Ordinal)
    )
    values, table = starting_values(own.structure, own.data).values, own.structure.table
    assert (values[table.of_kind("nu")] == -2).all()
    assert values == pytest.approx(starting_values(usual.structure, usual.data).values)
    assert boundary_problems(own.structure, table, own.data, values) == [
        f"Item 'y{i}': nobody guesses." for i in range(4)
    ]
