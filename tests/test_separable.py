"""The passes that multiply probabilities, against sums over every node and finite differences."""

import numpy as np
import pytest
from oracles import binary_items, binary_loglik
from scipy import stats
from scipy.optimize import approx_fprime

import pymc_glvm as glvm
from pymc_glvm.estimation import separable, tilts
from pymc_glvm.estimation.grid import Grid
from pymc_glvm.estimation.grid_part import GridPart
from pymc_glvm.estimation.information import _score_covariance, information
from pymc_glvm.estimation.lattice import Lattice
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.rules import Part
from pymc_glvm.estimation.separable import AxesPart, TiltedPart
from pymc_glvm.estimation.start import starting_values


def binary(rng, n_factors, n_items=9):
    loadings = rng.uniform(-0.5, 1.5, (n_items, n_factors))
    frame = binary_items(rng.integers(60, 90), loadings, seed=rng.integers(1000))
    return frame.assign(w=rng.integers(1, 4, len(frame)))


def explored(rng, n_factors):
    return glvm.Model(binary(rng, n_factors), glvm.Bernoulli(), factors=n_factors, weights="w")


def cross_loaded(rng, n_factors):
    frame, items = binary(rng, n_factors), [f"y{i}" for i in range(9)]
    factors = {f"F{k}": [*items[1 + k :: n_factors], "y0"] for k in range(n_factors)}
    constraints = {"fixed": {"mu[y1, F0]": 0.8}, "equal": ["mu[*, F1]"]}
    families = glvm.Bernoulli(items[:-1]), glvm.Bernoulli(items[-1:], mu="0 + .")
    return glvm.Model(frame, *families, factors=factors, **constraints)


def simple(rng, n_factors, groups=None):
    names = {kind: [f"{kind}{k}" for k in range(n_factors)] for kind in "obnc"}
    families = (
        glvm.Ordinal(names["o"], categories=[1, 2, 3]),
        glvm.Bernoulli(names["b"], link="probit"),
        glvm.Normal(names["n"], sigma="."),
        glvm.Poisson(names["c"]),
    )
    factors = {f"F{k}": [own[k - 1] for own in names.values()] for k in range(n_factors)}
    truth = {"mu[*, *]": 0.7, "sigma[*, *]": 0.1, "corr[*, *]": 0.4}
    truth |= {"cut[*, 1]": -0.5, "cut[*, 2]": 0.8}
    model = glvm.Model(None, *families, factors=factors)
    frame = model.simulate(truth, int(rng.integers(60, 90)), random_seed=rng)
    frame = frame.mask(rng.random(frame.shape) < 0.2).assign(w=rng.integers(1, 4, len(frame)))
    frame["g"] = rng.integers(2, size=len(frame))
    return glvm.Model(frame, *families, factors=factors, weights="w", groups=groups)


def grouped(rng, n_factors):
    return simple(rng, n_factors, "g")


def on_grid(model):
    problem, data = Problem(model.structure), model.data.counted()
    values = starting_values(model.structure, data).values
    return Grid(problem, data, Lattice.for_posteriors(problem, data, values)).parts.items[0], values


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_factors", [2, 3])
@pytest.mark.parametrize(
    ("build", "kind"),
    [(explored, TiltedPart), (cross_loaded, TiltedPart), (simple, AxesPart), (grouped, AxesPart)],
)
def test_products_give_the_sums_over_all_nodes(build, kind, n_factors, seed):
    part, values = on_grid(build(np.random.default_rng(seed), n_factors))
    assert type(part) is kind
    assert part.row_loglik(values) == pytest.approx(Part.row_loglik(part, values), abs=1e-10)
    found, expected = part.sums(values, 2), Part.sums(part, values, 2)
    assert part.means_and_sds(values) == pytest.approx(Part.means_and_sds(part, values), abs=1e-6)
    assert part.is_in_range
    assert found.loglik == pytest.approx(expected.loglik, abs=1e-8)
    assert found.gradient == pytest.approx(expected.gradient, abs=1e-4)
    assert found.hessian == pytest.approx(expected.hessian, abs=1e-3)

    problem, table = part.problem, part.problem.table
    slope = approx_fprime(
        table.reduce(values), lambda t: part.row_loglik(table.expand(t)) @ part.data.weights, 1e-7
    )
    assert problem.gradient(values, found) == pytest.approx(slope, abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_factors", [2, 3])
@pytest.mark.parametrize("build", [explored, cross_loaded])
def test_the_closed_form_gives_the_curvature_of_the_likelihood(build, n_factors, seed, monkeypatch):
    monkeypatch.setattr(tilts, "_RESPONDENTS", 16)
    monkeypatch.setattr(tilts, "_NODES", 200)
    part, values = on_grid(build(np.random.default_rng(seed), n_factors))
    problem, table = part.problem, part.problem.table
    grid = Grid(
        problem, part.data, Lattice.for_posteriors(problem, part.data, values).improved(1.3, 2.5)
    )

    def gradient(theta):
        return problem.gradient(table.expand(theta), grid.sums(table.expand(theta)))

    hessian = approx_fprime(table.reduce(values), gradient, 1e-6)
    assert information(grid, values).observed == pytest.approx(-hessian, abs=5e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_factors", [2, 3])
@pytest.mark.parametrize("build", [explored, cross_loaded])
def test_tilts_give_each_respondents_posterior_and_gradient(build, n_factors, seed, monkeypatch):
    monkeypatch.setattr(tilts, "_RESPONDENTS", 16)
    part, values = on_grid(build(np.random.default_rng(seed), n_factors))
    plain, conditional = GridPart(part.subgrids, part.distinct), part.given(values)
    blocks = (own.posteriors(conditional, 25) for own in (part, plain))
    for found, expected in zip(*blocks, strict=True):
        assert found[0] == expected[0]
        np.testing.assert_allclose(found[1], expected[1], atol=1e-10)
        np.testing.assert_allclose(found[2], expected[2], atol=2e-10)

    table = part.problem.table
    slopes = approx_fprime(table.reduce(values), lambda t: plain.row_loglik(table.expand(t)), 1e-7)
    assert tilts.row_scores(part, conditional) == pytest.approx(slopes, abs=1e-3)


def test_rounding_spares_the_standard_errors_of_a_long_test():
    loadings = np.tile([[1.6, 0.3], [0.3, 1.6]], (150, 1))
    model = glvm.Model(binary_items(1000, loadings), glvm.Bernoulli(), factors=2)
    part, values = on_grid(model)
    conditional = part.given(values)
    found = tilts.score_covariance(part, conditional)
    expected = _score_covariance(False, conditional, part.nodes(conditional))[1]
    # A shift of all intercepts is the direction in which the large terms cancel most.
    shift = np.array(["Intercept" in label for label in part.problem.table.free_labels])
    assert shift @ found @ shift == pytest.approx(shift @ expected @ shift, rel=2e-5)


@pytest.mark.parametrize("shape", [(3000, 400, 2), (5000, 60, 3)])
def test_complete_binary_items_get_a_grid(shape):
    n_rows, n_items, n_factors = shape
    loadings = 0.1 + 1.3 * np.tile(np.eye(n_factors), (n_items // n_factors, 1))
    model = glvm.Model(binary_items(n_rows, loadings), glvm.Bernoulli(), factors=n_factors)
    assert model.fit().record.settings["nodes"].startswith("a grid")


@pytest.mark.parametrize(("n_items", "is_in_range"), [(12, True), (400, True), (12, False)])
def test_long_tests_and_the_way_back_to_logs_are_as_exact(monkeypatch, n_items, is_in_range):
    if not is_in_range:
        monkeypatch.setattr(separable, "_LEAST_TOTAL", np.inf)
    loadings = np.tile([[1.6, 0.3], [0.3, 1.6]], (n_items // 2, 1))
    frame = binary_items(300, loadings)
    model = glvm.Model(frame, glvm.Bernoulli(), factors=2)
    part, values = on_grid(model)
    found, expected = part.sums(values, 1), Part.sums(part, values, 1)
    assert (part.is_in_range, part._needs_cells) == (is_in_range, n_items > 12 or not is_in_range)
    assert found.gradient == pytest.approx(expected.gradient, abs=1e-4)
    assert part.means_and_sds(values) == pytest.approx(Part.means_and_sds(part, values), abs=1e-6)
    fit = model.fit("quadrature")
    assert fit.converged
    assert fit.loglik == pytest.approx(binary_loglik(frame, fit, stats.logistic, 121), abs=0.01)


def test_four_factors_go_by_quadrature_only_in_simple_structure():
    loadings = 1.3 * np.linalg.cholesky(0.8 + 0.2 * np.eye(4)).repeat(5, axis=0)
    frame = binary_items(450, loadings)
    simple = {f"F{k}": frame.columns[5 * k : 5 * k + 5] for k in range(4)}
    for factors, expected in (simple, "quadrature"), (4, "mmcem"):
        model = glvm.Model(frame, glvm.Bernoulli(), factors=factors)
        with pytest.warns(UserWarning, match="did not converge"):
            assert model.fit(max_iter=1, random_seed=0).method == expected


class Guessing(glvm.Bernoulli):
    def logp(self, y, mu):
        return super().logp(y, mu.clip(-1, np.inf))


@pytest.mark.parametrize(
    ("family", "options"),
    [
        (glvm.Bernoulli(link="probit"), {}),
        (glvm.Bernoulli(mu=". + w"), {}),
        (glvm.Bernoulli(mu=". + F1:F2"), {}),
        (Guessing(), {}),
        (glvm.Bernoulli(), {"latent": "w"}),
        (glvm.Bernoulli(), {"groups": "w"}),
    ],
)
def test_other_models_keep_to_logs(family, options):
    frame = binary(np.random.default_rng(0), 2)
    frame = frame if options or "w" in family.formulas["mu"] else frame.drop(columns="w")
    assert type(on_grid(glvm.Model(frame, family, factors=2, **options))[0]) is GridPart
