"""Monte Carlo EM: its maximum, its errors, its options and its record."""

import numba
import numpy as np
import pytest
from oracles import binary_items, binary_loglik, normal_items, normal_loglik
from scipy import stats

import pymc_glvm as glvm
from pymc_glvm.estimation import mixing, monte_carlo, regression
from pymc_glvm.estimation.e_step import EStep
from pymc_glvm.estimation.inference import posterior_rule
from pymc_glvm.estimation.loglik import importance_loglik
from pymc_glvm.estimation.m_step import Expansion
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.kernels.chains import Schedule
from pymc_glvm.posterior.conditional import Conditional

QUIET = {"progressbar": False, "random_seed": 0}
LOADINGS = np.repeat([[0.9, 0.2], [0.1, 0.8]], 5, axis=0)
FACTORS = {"a": [f"y{i}" for i in range(6)], "b": [f"y{i}" for i in range(5, 10)]}


@pytest.fixture(scope="module")
def probit():
    frame = binary_items(800, LOADINGS, link="probit")
    frame = frame.mask(np.random.default_rng(2).random(frame.shape) < 0.1)
    model = glvm.Model(frame, glvm.Bernoulli(link="probit"), factors=2)
    return frame, model, model.fit("quadrature")


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("mmcem", {}),
        ("mcem", {}),
        ("mmcem", {"step": glvm.LatentLangevin}),
        ("mmcem", {"rao_blackwell": "factors"}),
        ("mmcem", {"rao_blackwell": False}),
        ("mmcem", {"accelerate": False}),
        ("mmcem", {"draws": 20, "burn": 2, "thin": 2}),
    ],
)
def test_every_variant_reaches_the_maximum(probit, method, options):
    frame, model, exact = probit
    fit = model.fit(method, **QUIET, **options)
    assert (fit.converged, fit.method) == (True, method)
    assert exact.loglik - binary_loglik(frame, fit, stats.norm) < 0.5
    summary = fit.summary()
    assert summary.index.equals(exact.params.index)
    assert (summary["mcse"] < 0.1 * summary["se"]).all()
    assert ((summary["estimate"] - exact.params).abs() < 0.4 * summary["se"]).all()


def test_a_confirmatory_probit_model(probit):
    model = glvm.Model(probit[0], glvm.Bernoulli(link="probit"), factors=FACTORS)
    exact, fit = model.fit("quadrature").summary(), model.fit("mmcem", **QUIET).summary()
    assert ((fit["estimate"] - exact["estimate"]).abs() < 0.4 * exact["se"]).all()
    assert (fit["se"] / exact["se"]).between(0.9, 1.1).all()


def test_the_plain_m_step_is_least_squares_on_the_draws():
    model = glvm.Model(
        binary_items(60, np.ones((4, 1)), link="probit"), glvm.Bernoulli(link="probit")
    )
    problem, values = Problem(model.structure), np.tile([0.1, 0.8], 4)

    def start():
        rng = np.random.default_rng(0)
        return EStep(problem, model.data, values, glvm.MengSchillingGibbs, "nothing", rng)

    (sums,) = start()(values, Schedule(0, 5), order=2)
    step, _ = Expansion(problem, values, sums, expand=False).solve(problem.gradient(values, sums))
    (chains,) = start().chains.items
    record = chains.step.augment(
        Conditional(problem, values, model.data), chains.state, Schedule(0, 5)
    )
    design = np.column_stack([np.ones(300), record.z.ravel()])
    regression = np.linalg.lstsq(design, record.responses.reshape(4, -1).T)[0]
    assert values + step == pytest.approx(regression.T.ravel(), abs=1e-8)


@pytest.mark.parametrize("averaged", ["factors", "nothing"])
def test_a_sparse_design_keeps_only_the_responses_to_its_cells(averaged):
    frame = binary_items(700, np.ones((12, 1)), link="probit")
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.8)
    frame.iloc[:300, 3] = np.nan  # So that a whole tile lacks an item.
    model = glvm.Model(frame, glvm.Bernoulli(link="probit"))
    conditional = Conditional(Problem(model.structure), np.tile([0.1, 0.8], 12), model.data)
    present, weights, found = model.data.y.present.tocsr(), np.linspace(0.5, 2, 700), []
    for own in (present.toarray(), present):
        step = glvm.MengSchillingGibbs.detached(model.structure, 0)
        record = step.augment(conditional, np.zeros((1, 700)), Schedule(1, 3), present=own)
        found.append(regression.augmented_sums(conditional, record, weights, averaged, own))
    assert record.responses.size == 3 * frame.count().sum()
    np.testing.assert_allclose(found[1].gradient, found[0].gradient)
    np.testing.assert_allclose(found[1].hessian, found[0].hessian)

    problem, values, rng = Problem(model.structure), conditional.values, np.random.default_rng(0)
    e_step = EStep(problem, model.data, values, glvm.MengSchillingGibbs, averaged, rng)
    drawn = [problem.gradient(values, *e_step(values, Schedule(5, 2), 2)) for _ in range(40)]
    truth = problem.gradient(values, posterior_rule(problem, model.data, values, 0).sums(values))
    assert stats.ttest_1samp(drawn, truth[None]).pvalue.min() > 0.001 / len(truth)


@pytest.mark.parametrize("step", ["gibbs", "langevin"])
def test_six_normal_factors_match_the_closed_form(step):
    frame = normal_items(500, np.repeat(np.eye(6), 3, axis=0), 0.3 + 0.7 * np.eye(6))
    factors = {f"f{k}": frame.columns[3 * k : 3 * k + 3] for k in range(6)}
    fit = glvm.Model(frame, glvm.Normal(), factors=factors).fit(step=step, **QUIET)
    assert fit.converged
    assert fit.loglik_se <= 0.5
    assert abs(fit.loglik - normal_loglik(frame, fit)) < 4 * fit.loglik_se


@pytest.mark.parametrize("step", [glvm.MengSchillingGibbs, glvm.LatentLangevin])
def test_the_control_variate_cuts_the_noise_and_adds_no_bias(probit, step):
    _, model, exact = probit
    problem, values, data = Problem(model.structure), exact.values, model.data.counted()
    e_step = EStep(problem, data, values, step, None, np.random.default_rng(0))
    e_step(values, Schedule(30, 1), 1)
    e_step.tune = False
    found = (e_step(values, Schedule(4, 4), 1, control=True) for _ in range(100))
    plain, control = np.swapaxes(
        [[problem.gradient(values, s) for s in two] for two in found], 0, 1
    )
    truth = problem.gradient(values, posterior_rule(problem, data, values, 0).sums(values))
    errors = plain + control - truth
    assert errors.var(axis=0).sum() < 0.3 * plain.var(axis=0).sum()
    limit = stats.t.isf(0.0005 / len(truth), 99)
    assert np.abs(errors.mean(axis=0) / stats.sem(errors)).max() < limit


def test_gibbs_takes_ordinal_and_normal_items():
    frame = normal_items(600, np.full((6, 1), 0.8), missing=0.1)
    frame[["y0", "y1", "y2"]] = frame[["y0", "y1", "y2"]].round().clip(-1, 2)
    model = glvm.Model(frame, glvm.Ordinal(["y0", "y1", "y2"], link="probit"), glvm.Normal())
    exact, fit = model.fit().summary(), model.fit("mmcem", **QUIET)
    assert fit.record.settings["step"] == "MengSchillingGibbs"
    assert ((fit.params - exact["estimate"]).abs() < 0.4 * exact["se"]).all()


def test_monte_carlo_errors_match_the_spread_over_seeds(probit):
    frame, model, exact = probit
    fits = [model.fit("mmcem", random_seed=seed, progressbar=False) for seed in range(20)]
    spread = np.std([fit.values for fit in fits], axis=0, ddof=1)[exact.shown]
    mcse = np.median([np.linalg.norm(fit.mc_errors, axis=0) for fit in fits], axis=0)[exact.shown]
    assert 1 / 1.5 < np.median(spread / mcse) < 1.5

    problem, patterns = Problem(model.structure), model.data.counted().patterns()[0]
    streams = np.random.default_rng(0).spawn(100)
    logliks, errors = np.transpose(
        [importance_loglik(problem, patterns, exact.values, s) for s in streams]
    )
    assert 1 / 1.5 < logliks.std(ddof=1) / np.median(errors) < 1.5
    truth = binary_loglik(frame, exact, stats.norm)
    assert abs(logliks.mean() - truth) < 4 * np.median(errors) / np.sqrt(100)


@pytest.mark.parametrize("step", ["gibbs", "langevin"])
def test_a_seed_fixes_the_result_whatever_the_threads(probit, monkeypatch, step):
    results = []
    for n_threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", n_threads)
        fit = probit[1].fit(step=step, **QUIET)
        results.append(
            (fit.summary().to_numpy().tolist(), fit.loglik, fit.trace.posterior.z.values.tolist())
        )
    assert results[0] == results[1]


def test_the_recorded_seed_repeats_a_fit(probit):
    fit = probit[1].fit("mmcem", random_seed=np.random.default_rng(5), progressbar=False)
    again = probit[1].fit("mmcem", random_seed=fit.record.random_seed, progressbar=False)
    assert fit.params.equals(again.params)


def test_slow_drift_is_not_convergence(probit):
    """Plain EM with many draws makes small, smooth changes while it is still far off."""
    frame = binary_items(600, np.full((6, 1), 3.0), link="probit")
    model = glvm.Model(frame, glvm.Bernoulli(link="probit"))
    with pytest.warns(glvm.ConvergenceWarning, match="limit of 100 iterations.*Raise max_iter"):
        fit = model.fit(draws=100, accelerate=False, max_iter=100, **QUIET)
    assert not fit.converged
    assert fit.trace.history["largest_change"][-1] < 0.01
    assert model.fit().loglik - binary_loglik(frame, fit, stats.norm, 201) > 0.5


@pytest.mark.parametrize("iteration", [0, 3, 35])
def test_an_interrupt_returns_the_fit_so_far(probit, monkeypatch, iteration):
    sums = monte_carlo.MonteCarloEM._sums

    def interrupted(loop, *arguments, **options):
        if len(loop.history) == iteration:
            raise KeyboardInterrupt
        return sums(loop, *arguments, **options)

    monkeypatch.setattr(monte_carlo.MonteCarloEM, "_sums", interrupted)
    with pytest.warns(glvm.ConvergenceWarning, match="interrupted"):
        fit = probit[1].fit("mmcem", **QUIET)
    assert (fit.converged, fit.trace.history.sizes["iteration"]) == (False, iteration)
    assert probit[2].loglik - 50 < fit.loglik < probit[2].loglik + 1


@pytest.mark.parametrize("seed", range(3))
def test_a_long_run_does_not_rest_on_an_early_curvature(monkeypatch, seed):
    """One steep item among weak ones has a curvature that changes much within a standard error."""
    update, iterations = monte_carlo.MonteCarloEM._update_curvature, []

    def noted(loop, theta):
        iterations.append(len(loop.history))
        return update(loop, theta)

    monkeypatch.setattr(monte_carlo.MonteCarloEM, "_update_curvature", noted)
    frame = binary_items(500, np.array([[3.2, 1.2, 1.0, 1.4, 0.9]]).T)
    model = glvm.Model(frame, glvm.Bernoulli())
    fit = model.fit("mmcem", draws=200, random_seed=seed, progressbar=False)
    assert fit.converged
    assert iterations[-1] > fit.trace.history.sizes["iteration"] / 2
    exact = model.fit("quadrature").summary()
    assert ((fit.params - exact["estimate"]).abs() < 0.4 * exact["se"]).all()


def test_the_trace_and_the_progress_bar(probit, capsys):
    fit = probit[1].fit("mmcem", random_seed=0)
    assert "MMCEM" in capsys.readouterr().out
    z, history = fit.trace.posterior["z"], fit.trace.history
    assert z.dims == ("chain", "draw", "respondent", "factor")
    assert z.sizes["chain"] >= 2
    assert list(fit.trace.sample_stats) == ["mean_square_jump"]
    scores = fit.scores().loc[z["respondent"].to_numpy(), ["F1", "F2"]]
    assert z.mean(["chain", "draw"]).to_numpy() == pytest.approx(scores.to_numpy(), abs=0.15)
    assert list(history["label"]) == list(fit.params.index)
    assert history["params"][-1].to_numpy() == pytest.approx(fit.params.to_numpy(), abs=0.1)
    changes = abs(history["params"].diff("iteration")).max("label")
    assert history["largest_change"][1:].to_numpy() == pytest.approx(changes.to_numpy())
    assert (history["draws"] >= 1).all()


def test_poor_mixing_is_reported():
    """Very steep items tie the latent responses to the factor, which slows the Gibbs step."""
    model = glvm.Model(
        binary_items(300, np.full((30, 1), 4.0), link="probit"), glvm.Bernoulli(link="probit")
    )
    values, rng = np.tile([0.0, 4.0], 30), np.random.default_rng(0)
    arguments = Problem(model.structure), model.data, values
    assert "mix poorly" in mixing.watch_chains(*arguments, glvm.MengSchillingGibbs, rng).complaint
    assert mixing.watch_chains(*arguments, glvm.LatentLangevin, rng).complaint is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "mmcm"}, "Did you mean 'mmcem'"),
        ({"method": "quadrature", "draws": 5}, "draws is an option of"),
        ({"draws": 0}, "draws must be a whole number"),
        ({"thin": 1.5}, "thin must be a whole number"),
        ({"max_iter": -1}, "max_iter must be a whole number"),
        ({"step": "nuts"}, "step must be"),
        ({"step": "gibbs"}, "item 'y0' is Bernoulli.*Use LatentLangevin"),
        ({"rao_blackwell": False}, "needs the Gibbs step"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(glvm.ModelError, match=message):
        glvm.Model(binary_items(100, np.ones((4, 1))), glvm.Bernoulli()).fit(**options)
