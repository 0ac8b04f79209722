"""Stating a model: labels, constraints, simulation, and errors for each way to get it wrong."""

import inspect
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from oracles import binary_items, normal_items

import pymc_glvm as glvm

FRAME = normal_items(200, np.repeat(np.eye(2), 3, axis=0))
FACTORS = {"a": ["y0", "y1", "y2"], "b": ["y3", "y4", "y5"]}


def test_labels_and_printout():
    frame = FRAME.assign(y0=(FRAME["y0"] > 0) + 1, y1=FRAME["y1"].round().clip(-1, 1), id="x")
    model = glvm.Model(
        frame,
        glvm.Bernoulli(["y0"], link="probit"),
        glvm.Ordinal(["y1"], sigma="b"),
        glvm.SkewNormal(nu="."),
        factors=FACTORS,
        fixed={"corr[b, a]": 0},
        equal=["mu[*, b]"],
    )
    assert model.labels[:6] == [
        *("mu[y0, Intercept]", "mu[y0, a]", "mu[y1, a]", "sigma[y1, b]"),
        *("cut[y1, -1]", "cut[y1, 0]"),
    ]
    assert model.labels[-1] == "corr[a, b]"
    for line in (
        "200 respondents, 6 items, 24 free parameters",
        "probit(mu) ~ 1 + a",
        "categories: 1 < 2",
        "SkewNormal(): y3, y4, y5",
        "logit(nu) ~ 1 + b",
        "corr[b, a] = 0",
        "equal: mu[*, b]",
    ):
        assert line in str(model)


def test_ties_and_fixed_values_spread_through_each_other():
    model = glvm.Model(
        FRAME,
        glvm.Normal(),
        factors=FACTORS,
        equal=[["mu[y0, a]", "mu[y1,a]"], ["mu[y1, a]", "mu[y2, a]"], "sigma[*, Intercept]"],
        fixed={"mu[y2, a]": 0.9},
    )
    fit = model.fit()
    assert (fit.loadings()["a"].iloc[:3] == 0.9).all()
    assert fit.params.filter(like="sigma").nunique() == 1
    assert fit.n_params == 6 + 3 + 1 + 1
    with pytest.raises(glvm.ModelError, match="cannot be reversed"):
        fit.reflect("a")
    assert fit.reflect("b").params["corr[a, b]"] == -fit.params["corr[a, b]"]


def test_anchors_carry_the_triangle():
    model = glvm.Model(FRAME, glvm.Normal(), factors=2, anchors=["y4", "y1"])
    fit = model.fit()
    assert fit.loadings().loc["y4", "F2"] == 0
    assert "mu[y4, F2]" not in fit.params
    assert fit.loglik == pytest.approx(
        glvm.Model(FRAME, glvm.Normal(), factors=2).fit().loglik, abs=0.01
    )
    assert model.simulate(fit.params, random_seed=0).shape == FRAME.shape


def test_a_scale_on_one_factor_pins_the_rotation():
    fit_free = glvm.Model(FRAME, glvm.Normal(sigma="."), factors=2)
    pinned = glvm.Model(FRAME, glvm.Normal(sigma="F1"), factors=2)
    assert "35 free parameters" in str(fit_free)
    assert "30 free parameters" in str(pinned)


def test_simulation_has_the_model_s_moments_and_coding():
    model = glvm.Model(
        None,
        glvm.Normal(["x", "w"]),
        glvm.Ordinal(["o"], link="probit", categories=["low", "mid", "high"]),
        glvm.Bernoulli(["b"], categories=[False, True]),
        factors={"f": ["x", "o", "b"], "g": ["w"]},
    )
    params = {"mu[*, *]": 1.0, "mu[x, Intercept]": 5.0, "sigma[*, *]": 0.0, "corr[f, g]": 0.5}
    params |= {"cut[o, low]": 0.0, "cut[o, mid]": np.sqrt(2)}
    frame = model.simulate(params, 40_000, random_seed=0)
    assert frame[["x", "w"]].mean().to_numpy() == pytest.approx([5, 1], abs=0.03)
    assert frame[["x", "w"]].cov().to_numpy().ravel() == pytest.approx([2, 0.5, 0.5, 2], abs=0.06)
    shares = frame["o"].value_counts(normalize=True, sort=False)
    assert shares.to_dict() == pytest.approx({"low": 0.5, "mid": 0.3413, "high": 0.1587}, abs=0.01)
    assert frame["b"].dtype == bool
    assert frame.equals(model.simulate(params, 40_000, random_seed=0))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"mu[*, *]": 1}, r"no value for 'cut\[o, 1\]'"),
        ({"mu[*, *]": 1, "cut[o, 1]": 1, "cut[o, 2]": 0}, r"cut\[o, 1\] must be below cut\[o, 2\]"),
        ({"mu[o, F2]": 1}, r"Did you mean 'mu\[o, F1\]'"),
        ({"mu[*, *]": np.nan}, "finite number"),
    ],
)
def test_bad_simulation_parameters(params, message):
    with pytest.raises(glvm.ModelError, match=message):
        glvm.Model(None, glvm.Ordinal(["o"], categories=[1, 2, 3])).simulate(params, 10)


THREE = {"a": ["y0", "y1"], "b": ["y2", "y3"], "c": ["y4", "y5"]}


@pytest.mark.parametrize(
    ("families", "options", "message"),
    [
        ([], {}, "at least one family"),
        ([glvm.Normal], {}, "Call the family"),
        ([glvm.Normal(), 2], {}, "factors= by keyword"),
        ([glvm.Normal(), glvm.Beta()], {}, "Only one family"),
        ([glvm.Normal(["y0", "y1"]), glvm.Beta(["y1"])], {}, "'y1' is listed twice"),
        ([glvm.Normal(["y0", "Y1", "y2"])], {}, "no column 'Y1'. Did you mean 'y1'"),
        ([glvm.Normal(["q", "r"])], {}, "no column 'q'"),
        ([glvm.Normal()], {"factors": 0}, "factors must be"),
        ([glvm.Normal()], {"factors": ["a"]}, "factors must be"),
        ([glvm.Normal(["y0", "y1"])], {"factors": {"a": ["y0", "y1", "y2"]}}, "'y2', which has no"),
        (
            [glvm.Normal(["y0", "y1", "y2"])],
            {"factors": {"a": ["y0", "y1"]}},
            "'y2' is in no factor",
        ),
        ([glvm.Normal()], {"factors": {"a": ["y0"], "b": []}}, "No item depends on factor 'b'"),
        ([glvm.Normal(sigma="c")], {"factors": FACTORS}, "'c' in a formula is neither"),
        ([glvm.Normal()], {"fixed": {"mu[y0, F2]": 0}}, "has no parameter"),
        ([glvm.Normal()], {"fixed": {"mu[y*, F1]": 0}}, "has no parameter"),
        ([glvm.Normal()], {"factors": 2, "fixed": {"corr[F1, F2]": 0.3}}, "exploratory"),
        ([glvm.Normal()], {"equal": ["mu[y0, F1]", "mu[y1, F1]"]}, "nested list"),
        (
            [glvm.Normal()],
            {"equal": ["mu[*, F1]"], "fixed": {"mu[y0, F1]": 1, "mu[y1, F1]": 2}},
            r"clash on mu\[y1, F1\]: 'mu\[y0, F1\]' holds it at 1",
        ),
        (
            [glvm.Normal()],
            {"factors": THREE, "fixed": {"corr[a, *]": 0.9, "corr[b, c]": -0.9}},
            r"No positive definite .*corr\[b, c\] = -0.9",
        ),
        ([glvm.Normal()], {"factors": 2, "anchors": ["y0", "y9"]}, "anchor 'y9' is not an item"),
    ],
)
def test_misstated_models(families, options, message):
    with pytest.raises(ValueError, match=message):
        glvm.Model(FRAME, *families, **options)


def test_strong_fixed_correlations_leave_room_for_a_free_one():
    corr = np.array([[1, 0.8, 0.8], [0.8, 1, 0.7], [0.8, 0.7, 1]])
    frame = normal_items(400, np.repeat(np.eye(3), 2, axis=0), corr)
    fit = glvm.Model(frame, glvm.Normal(), factors=THREE, fixed={"corr[a, *]": 0.8}).fit(
        random_seed=0
    )
    assert fit.params["corr[b, c]"] == pytest.approx(0.7, abs=0.1)


def test_an_endpoint_in_a_beta_item_is_never_squeezed():
    frame = pd.DataFrame({"trust": [0.2, 1.0, 0.4], "hope": [0.3, 0.5, 0.6]}, index=list("pqr"))
    with pytest.raises(glvm.DataError, match=r"'trust' contains 1.0 in row 'q'.*InflatedBeta"):
        glvm.Model(frame, glvm.Beta())


def test_simulation_counts_rows_by_their_weights():
    frame = FRAME.assign(old=np.arange(200) < 50, n=np.where(np.arange(200) < 50, 9, 1))
    model = glvm.Model(frame, glvm.Normal(), latent="old", weights="n")
    params = dict.fromkeys(model.labels, 0.5)
    assert model.simulate(params)["old"].value_counts().to_dict() == {True: 450, False: 150}
    drawn = model.simulate(params, 4000, random_seed=0)
    assert drawn["old"].mean() == pytest.approx(0.75, abs=0.03)


def test_standardised_loadings_ignore_units_of_offsets_and_origins_of_covariates():
    rng = np.random.default_rng(0)
    frame = FRAME.assign(hours=rng.uniform(1, 3, 200), age=rng.uniform(20, 70, 200))
    frame["count"] = rng.poisson(
        frame["hours"] * np.exp(0.5 + 0.15 * frame[FACTORS["a"]].sum(axis=1))
    )
    families = glvm.Poisson(["count"], offset="log(hours)"), glvm.Normal(FACTORS["a"], sigma="age")
    moved = frame.assign(hours=3600 * frame["hours"], age=2020 - frame["age"])
    one, other = (glvm.Model(f, *families).fit().communalities for f in (frame, moved))
    assert one.to_numpy() == pytest.approx(other.to_numpy(), abs=1e-3)


def test_only_likelihoods_of_the_same_answers_compare():
    frame = FRAME[FACTORS["a"]]
    counts, shares = (2 * frame + 4).round().clip(1, 8), (0.5 + frame / 4).clip(0, 1)
    poisson, ordinal = (glvm.Model(counts, f()).fit() for f in (glvm.Poisson, glvm.Ordinal))
    assert len(glvm.compare({"poisson": poisson, "ordinal": ordinal})) == 2
    stretched = counts.assign(y0=counts["y0"].replace(counts["y0"].max(), 12))
    for fits in (
        (poisson, glvm.Model(stretched, glvm.Poisson()).fit()),
        (glvm.Model(shares, f()).fit() for f in (glvm.Normal, glvm.InflatedBeta)),
    ):
        with pytest.raises(glvm.ModelError, match="cannot be compared"):
            glvm.compare(dict(enumerate(fits)))


@pytest.mark.parametrize("name", glvm.__all__)
def test_editors_can_read_every_public_signature(name):
    public = getattr(glvm, name)
    members = [public, *(member for _, member in inspect.getmembers(public))]
    for function in filter(inspect.isfunction, members):
        if function.__module__.startswith("pymc_glvm"):
            assert isinstance(inspect.signature(function), inspect.Signature)


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere, processes cannot be forked.")
def test_a_script_samples_on_two_cores_without_a_main_guard(tmp_path):
    binary_items(200, np.ones((4, 1))).to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "script.py").write_text("""
import pandas, pymc_glvm as glvm
model = glvm.Model(pandas.read_csv("data.csv"), glvm.Bernoulli())
print(model.sample(draws=5, tune=5, chains=2, cores=2, quiet=True).posterior.sizes["chain"])
""")
    run = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.stdout.split() == ["2"], run.stderr


def test_a_quadrature_fit_does_not_import_pymc(tmp_path):
    binary_items(200, np.ones((4, 1))).to_csv(tmp_path / "data.csv", index=False)
    script = """
import sys, pandas, pymc_glvm as glvm
glvm.Model(pandas.read_csv("data.csv"), glvm.Bernoulli()).fit().summary()
print([name for name in ("pymc", "arviz", "xarray", "matplotlib") if name in sys.modules])
"""
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.stdout.splitlines()[-1] == "[]", run.stderr
