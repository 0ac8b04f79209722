"""Covariates, latent regression and curves in the factors."""

import numpy as np
import pandas as pd
import pytest
from regressions import (
    NEUROTICISM,
    REFERENCE,
    assert_engines_agree,
    assert_matches,
    assert_recovers,
    bfi,
    names,
    people,
)
from scipy import special, stats

import pymc_glvm as glvm
from pymc_glvm.estimation.adaptive import GaussHermite
from pymc_glvm.estimation.choice import quadrature_rule
from pymc_glvm.estimation.information import information
from pymc_glvm.estimation.loglik import importance_loglik
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.quadrature import refine
from pymc_glvm.spec.simulation import read_values


def fitted(model, method="quadrature"):
    return model.fit(method, random_seed=1, progressbar=False, starts=1)


def everything(frame):
    return glvm.Model(
        frame,
        glvm.Normal(["n"], mu="f + k + I(f**2) + f:k + x", sigma="k + k:x + g"),
        glvm.Bernoulli(["b"], mu="f*x"),
        glvm.Ordinal(["o"], mu="k + C(g)", sigma="f", categories=[1, 2, 3]),
        factors={"f": ["n", "b"], "k": ["n", "o"]},
        latent="x",
        groups="h",
        weights="count",
    )


def brute_force(p, frame):
    """The model `everything` by hand: the grid's factors, and each row's log integrand on it."""
    axis = np.linspace(-7, 7, 85)
    f, k = (part.ravel() for part in np.meshgrid(axis, axis))
    x, h, n, b, o = (frame[[c]].to_numpy(float) for c in "xhnbo")
    is_b, is_c = (frame[["g"]].to_numpy() == level for level in "bc")

    def predictor(prefix, terms):
        return sum(p[f"{prefix}, {name}]"] * value for name, value in terms.items())

    mu = predictor(
        "mu[n", {"Intercept": 1, "f": f, "k": k, "I(f ** 2)": f**2, "f:k": f * k, "x": x}
    )
    sigma = predictor(
        "sigma[n", {"Intercept": 1, "k": k, "k:x": k * x, "g[T.b]": is_b, "g[T.c]": is_c}
    )
    logs = [-0.5 * ((n - mu) / np.exp(sigma)) ** 2 - sigma - 0.5 * np.log(2 * np.pi)]
    mu = predictor("mu[b", {"Intercept": 1, "f": f, "x": x, "f:x": f * x})
    logs.append(special.log_expit((2 * b - 1) * mu))
    mu = predictor("mu[o", {"k": k, "C(g)[T.b]": is_b, "C(g)[T.c]": is_c})
    cuts = np.array([-np.inf, p["cut[o, 1]"], p["cut[o, 2]"], np.inf])
    below, above = (
        special.expit((cuts[o.astype(int) - step] - mu) / np.exp(p["sigma[o, f]"] * f))
        for step in (1, 0)
    )
    logs.append(np.log(above - below + 1e-300))
    standard = []
    for name, z in (("f", f), ("k", k)):
        sd = np.where(h == 1, p[f"sd[{name}, 1]"], 1.0)
        standard.append((z - p[f"latent[{name}, x]"] * x - p[f"mean[{name}, 1]"] * h) / sd)
        logs.append(-np.log(sd * np.sqrt(2 * np.pi) / (axis[1] - axis[0])))
    (u, v), r = standard, p["corr[f, k]"]
    logs.append(-0.5 * ((u**2 - 2 * r * u * v + v**2) / (1 - r**2) + np.log(1 - r**2)))
    return np.array([f, k]), sum(np.nan_to_num(log, nan=0.0) for log in logs)


@pytest.fixture(scope="module")
def by_hand():
    blank = everything(people(24).assign(count=1))
    rng = np.random.default_rng(3)
    params = pd.Series(rng.uniform(-0.2, 0.2, len(blank.labels)), blank.labels)
    params[["cut[o, 1]", "cut[o, 2]", "sd[f, 1]", "sd[k, 1]"]] = [-0.6, 0.5, 0.8, 1.1]
    params[["mu[b, f]", "mu[o, k]", "mu[n, f]", "sigma[n, Intercept]"]] = [1.2, 1.0, 0.5, 0.4]
    frame = blank.simulate(params, random_seed=0).assign(count=rng.integers(1, 4, 24))
    frame = frame.astype({"b": float})
    frame.loc[[0, 5], "n"] = frame.loc[[5, 9], "b"] = np.nan
    return everything(frame), params, frame


@pytest.mark.parametrize("kind", ["grid", "adaptive"])
def test_loglik_gradient_and_information_match_brute_force(by_hand, kind):
    model, params, frame = by_hand

    def loglik(shift=0.0):
        return special.logsumexp(brute_force(params + shift, frame)[1], axis=1) @ frame["count"]

    problem, values = Problem(model.structure), params.to_numpy()
    if kind == "grid":
        rule = refine(quadrature_rule(problem, model.data, values), values)[0]
    else:
        rule = GaussHermite(problem, model.data, values, 45)
    found, sums = information(rule, values), rule.sums(values)
    here = loglik()
    assert sums.loglik == pytest.approx(here, abs=0.005)
    steps = 1e-3 * np.random.default_rng(0).normal(size=(8, len(values)))
    up, down = (np.array([loglik(sign * step) for step in steps]) for sign in (1, -1))
    np.testing.assert_allclose(steps @ problem.gradient(values, sums), (up - down) / 2, atol=1e-4)
    curvatures = np.einsum("si,ij,sj->s", steps, found.observed, steps)
    np.testing.assert_allclose(curvatures, 2 * here - up - down, rtol=0.01)


def test_scores_of_new_rows_match_brute_force(by_hand):
    _, params, frame = by_hand
    model = glvm.Model(
        frame,
        *(item.family for item in by_hand[0].structure.items),
        factors={"f": ["n", "b"], "k": ["n", "o"]},
        latent="x",
        groups="h",
        fixed=params.drop("mu[b, Intercept]"),
    )
    fit = fitted(model)
    # One level of each grouping, in another order, must be coded as it was in the fit.
    new = frame.query("g == 'c' and h == 1").iloc[::-1].assign(x=lambda rows: rows["x"] + 1)
    z, logs = brute_force(fit.params, new)
    weights = special.softmax(logs, axis=1)
    means = weights @ z.T
    expected = np.hstack([means, np.sqrt(weights @ z.T**2 - means**2)])
    np.testing.assert_allclose(fit.scores(new), expected, atol=0.005)
    with pytest.raises(glvm.DataError, match="no column 'x'"):
        fit.scores(new.drop(columns="x"))
    with pytest.raises(glvm.DataError, match="'g' contains 'd'"):
        fit.scores(new.assign(g="d"))


def test_latent_regression_matches_mirt():
    fit = fitted(glvm.Model(bfi(), glvm.Ordinal(NEUROTICISM), latent="decades + female"))
    assert fit.loglik == pytest.approx(REFERENCE["latent"]["loglik"], abs=0.05)
    assert_matches(fit, "latent")


def test_normal_model_matches_lavaan():
    model = glvm.Model(
        bfi(),
        glvm.Normal([*NEUROTICISM[:4], "C1", "C2", "C3"]),
        glvm.Normal(["N5"], mu=". + female"),
        factors={"N": NEUROTICISM, "C": ["C1", "C2", "C3"]},
        latent="decades + female",
    )
    fit = fitted(model)
    assert fit.loglik == pytest.approx(REFERENCE["normal"]["loglik"], abs=0.05)
    assert_matches(fit, "normal", se_within=0.005)


Y, W = names(5), names(4, "w")
CASES = {
    "covariates": (
        [glvm.Normal(Y, mu=". + x + g", sigma=". + x"), glvm.Bernoulli(W)],
        {},
        {"mu[*, x]": 0.4, "mu[*, g[T.b]]": -0.5, "sigma[*, x]": 0.2, "sigma[*, F1]": 0.2},
    ),
    "ordinal dummies": (
        [glvm.Ordinal(Y, mu=". + g", sigma="h", categories=[1, 2, 3])],
        {},
        {"cut[*, 1]": -1, "cut[*, 2]": 1, "mu[*, g[T.c]]": 0.6, "sigma[*, h]": 0.3},
    ),
    "latent regression": (
        [glvm.Bernoulli(Y, link="probit"), glvm.Normal(W)],
        {"factors": {"F1": Y, "F2": W}, "latent": "h + g"},
        {"mu[*, F2]": 0.8, "latent[F1, h]": 0.5, "latent[F2, g[T.b]]": -0.4, "corr[F1, F2]": 0.4},
    ),
    "factor by covariate": (
        [glvm.Normal(Y, mu=". + F1:x", sigma="F1:h")],
        {"latent": "x"},
        {"mu[*, F1:x]": 0.3, "sigma[*, F1:h]": 0.25, "latent[F1, x]": 0.3},
    ),
    "product": (
        [glvm.Normal(Y[:3] + W), glvm.Normal(Y[3:], mu="F1*F2")],
        {"factors": {"F1": Y[:3], "F2": W}},
        {"mu[*, F2]": 0.8, "mu[*, F1:F2]": 0.4, "corr[F1, F2]": 0.3},
    ),
    "spline": (
        [glvm.Normal(Y), glvm.Normal(["w"], mu="cr(F1, df=2) + bs(x, df=4)")],
        {},
        {"mu[w, cr(F1, df=2)[1]]": 3, "mu[w, cr(F1, df=2)[2]]": 4, "mu[w, bs(x, df=4)[2]]": 1},
    ),
    "square": (
        [glvm.Normal(W[:2], mu=". + I(F1**2)"), glvm.Bernoulli(Y)],
        {},
        {
            "mu[*, I(F1 ** 2)]": 0.6,
            "mu[w0, F1]": 0.5,
            "mu[w1, F1]": 0.3,
            "sigma[*, Intercept]": -0.4,
        },
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_both_engines_recover_the_truth(case):
    families, options, patterns = CASES[case]
    covariates = None if case in ("product", "square") else people(1200)
    blank = glvm.Model(covariates, *families, **options)
    truth = dict.fromkeys(blank.labels, 0.0)
    for pattern, value in ({"mu[*, F1]": 1.0} | patterns).items():
        table = blank.structure.table
        truth |= {table.labels[at]: value for at in table.match(pattern)}
    frame = blank.simulate(truth, 1200, random_seed=2)
    frame.loc[::7, "y1"] = np.nan
    model = glvm.Model(frame, *families, **options)
    exact, sampled = fitted(model), fitted(model, "mmcem")
    assert_recovers(exact, truth)
    assert_engines_agree(sampled, exact)
    if case == "square":
        assert share_with_two_modes(frame) > 0.1


def share_with_two_modes(frame):
    """Of the true posteriors in the case "square"."""
    z = np.linspace(-5, 5, 201)
    logs = stats.norm.logpdf(z) + sum(
        np.nan_to_num(special.log_expit((2 * frame[[item]].to_numpy() - 1) * z)) for item in Y
    )
    for item, slope in (("w0", 0.5), ("w1", 0.3)):
        logs += stats.norm.logpdf(frame[[item]].to_numpy(), slope * z + 0.6 * z**2, np.exp(-0.4))
    peaks = np.diff(np.sign(np.diff(logs))) < 0
    return (peaks.sum(axis=1) > 1).mean()


def test_importance_sampling_finds_distant_minor_modes():
    families = glvm.Normal(W, mu=". + I(F1**2)"), glvm.Bernoulli(Y)
    truth = {"mu[*, Intercept]": 0, "mu[*, F1]": 1, "mu[*, I(F1**2)]": 0.8}
    truth |= {"sigma[*, Intercept]": -0.4} | {f"mu[{item}, F1]": 0.1 for item in W}
    model = glvm.Model(glvm.Model(None, *families).simulate(truth, 1200, random_seed=2), *families)
    problem, values = Problem(model.structure), read_values(model.structure, truth)
    exact = refine(quadrature_rule(problem, model.data, values), values)[0].sums(values).loglik
    sampled = importance_loglik(problem, model.data, values, np.random.default_rng(0))
    assert abs(sampled.value - exact) < 4 * sampled.se


def test_simulation_follows_new_covariates():
    family = glvm.Normal(["y"], mu=". + scale(x) + g", sigma="h")
    model = glvm.Model(fitting := people(300), family, latent="h")
    params = dict(zip(model.labels, [1.0, 0.6, 2.0, -1.0, 3.0, -0.5, 0.4, 0.7], strict=True))
    new = pd.DataFrame({"x": 5.0, "g": "c", "h": 1}, index=range(10, 4010))
    drawn = model.simulate(params, data=new, random_seed=0)
    mean = 1 + 0.6 * 0.7 + 2 * (5 - fitting["x"].mean()) / fitting["x"].std() + 3
    assert drawn.index.equals(new.index)
    assert stats.kstest(drawn["y"], stats.norm(mean, np.hypot(0.6, np.exp(-0.1))).cdf).pvalue > 1e-3


@pytest.mark.parametrize("method", ["quadrature", "mmcem"])
def test_a_covariates_units_do_not_matter(method):
    frame = bfi().head(600).assign(seconds=lambda rows: 6e10 - 3.15e7 * rows["age"])

    def fit(column, method):
        families = glvm.Normal(NEUROTICISM[:4]), glvm.Normal("N5", sigma=column)
        return fitted(glvm.Model(frame, *families, latent=f"center({column})"), method)

    tame, wild = fit("decades", "quadrature"), fit("seconds", method)
    assert wild.loglik == pytest.approx(tame.loglik, abs=0.01 if method == "quadrature" else 1)
    for label in ("latent[F1, center({})]", "sigma[N5, {}]"):
        se = 3.15e8 * wild.summary().loc[label.format("seconds"), "se"]
        assert se == pytest.approx(tame.summary().loc[label.format("decades"), "se"], rel=0.05)


def test_latent_regression_refuses_a_covariate_far_from_zero():
    with pytest.raises(glvm.ModelError, match=r"center\(born\)"):
        glvm.Model(bfi().eval("born = 2010 - age"), glvm.Normal(NEUROTICISM), latent="born")
