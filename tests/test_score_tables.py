"""Standard errors from tables of scores, against finite differences and the pass over points."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime

import pymc_glvm as glvm
from pymc_glvm.estimation import plans, roots
from pymc_glvm.estimation.distinct import Distinct
from pymc_glvm.estimation.grid import Grid
from pymc_glvm.estimation.information import information, row_scores, score_variance
from pymc_glvm.estimation.lattice import Lattice
from pymc_glvm.estimation.linalg import positive_inverse, sandwich
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.start import starting_values

ITEMS = list("abcdefgh")
HALVES = {"u": ITEMS[:5], "v": ITEMS[4:]}
CASES = {
    "bundles": ([glvm.Bernoulli(ITEMS)], {}, 0.0),
    "missing": ([glvm.Ordinal(ITEMS, link="probit", sigma=".")], {"weights": "count"}, 0.2),
    "sparse": ([glvm.Ordinal(ITEMS)], {"equal": ["cut[*, 0]"]}, 0.75),
    "confirmatory": (
        [glvm.Bernoulli(ITEMS[:3]), glvm.Poisson(ITEMS[3:])],
        {"factors": HALVES, "fixed": {"mu[a, u]": 0.8}, "equal": ["mu[*, v]"]},
        0.1,
    ),
    "groups": ([glvm.Ordinal(ITEMS[:1], mu=". + C(sex)"), glvm.Ordinal()], {"groups": "sex"}, 0.1),
    "three": (
        [glvm.Ordinal(ITEMS[:6]), glvm.Normal(ITEMS[6:], sigma=".")],
        {"factors": {"u": [*"abcg"], "v": [*"cde"], "w": [*"fgh"]}, "weights": "count"},
        0.1,
    ),
}


def grid_of(families, options, missing):
    rng, n = np.random.default_rng(0), 60 if len(options.get("factors", ())) > 2 else 900
    latent = rng.normal(size=(n, 1)) + rng.normal(size=(n, len(ITEMS)))
    frame = pd.DataFrame(np.digitize(latent, [-0.7, 0.6]), columns=ITEMS)
    for family in families:
        if isinstance(family, glvm.Bernoulli):
            frame[family.items] //= 2
    frame = frame.mask(rng.random(frame.shape) < missing)
    frame = frame.assign(count=rng.integers(1, 4, n), sex=rng.integers(2, size=n))
    model = glvm.Model(
        frame.drop(columns=set(frame) - {*ITEMS, *map(str, options.values())}), *families, **options
    )
    data, problem = model.data.counted(), Problem(model.structure)
    values = starting_values(model.structure, data).values
    return Grid(
        problem, data, Lattice.for_posteriors(problem, data, values).improved(1.3, 1)
    ), values


def follow(monkeypatch, way, most=36):
    def plan(part, _):
        return way and plans.Plan(Distinct(part.problem, part.data, most), way == "pairs")

    monkeypatch.setattr(plans, "plan", plan)


@pytest.mark.parametrize(("case", "most"), [*((case, 36) for case in CASES), ("bundles", 1)])
def test_tables_give_the_information_and_the_gradients(case, most, monkeypatch):
    grid, values = grid_of(*CASES[case])
    problem, table = grid.problem, grid.problem.table
    follow(monkeypatch, None)
    (exact, expansion), scores = information(grid, values), row_scores(grid, values)
    middle = score_variance(grid, values, expansion)
    scale = np.sqrt(np.abs(np.outer(np.diag(exact), np.diag(exact))))

    def gradient(theta):
        return problem.gradient(table.expand(theta), grid.sums(table.expand(theta)))

    hessian = approx_fprime(table.reduce(values), gradient, 1e-6)
    for way, is_dense in product(("pairs", "roots"), (True, False)):
        follow(monkeypatch, way, most)
        monkeypatch.setattr(roots, "squaring_costs", lambda *_, cost=float(is_dense): (0.5, cost))
        observed = information(grid, values).observed
        assert np.abs((observed - exact) / scale).max() < 1e-5
        assert np.abs((observed + hessian) / scale).max() < 1e-3
        assert np.abs((score_variance(grid, values, expansion) - middle) / scale).max() < 1e-5
    assert row_scores(grid, values) == pytest.approx(scores, abs=1e-7)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-5])
def test_roots_of_a_long_test_leave_out_no_more_than_their_bound(tolerance, monkeypatch):
    rng, items = np.random.default_rng(0), [f"y{i}" for i in range(80)]
    latent = 1.5 * rng.normal(size=(300, 2)).repeat(40, axis=1) + rng.logistic(size=(300, 80))
    frame = pd.DataFrame(latent > 0, columns=items)
    model = glvm.Model(frame, glvm.Bernoulli(), factors={"u": items[:40], "v": items[40:]})
    problem, values = Problem(model.structure), starting_values(model.structure, model.data).values
    grid = Grid(problem, model.data, Lattice.for_posteriors(problem, model.data, values))
    follow(monkeypatch, "pairs")  # The pass over points also differs in the prior's grid error.
    exact, expansion = information(grid, values)
    follow(monkeypatch, "roots")
    monkeypatch.setattr(roots, "_TOLERANCE", tolerance)
    left_out = information(grid, values).observed - exact
    shares = np.linalg.eigvalsh(left_out * np.outer(expansion.units, expansion.units))
    assert shares[0] > -1e-7
    assert tolerance / 1000 < shares[-1] < tolerance


def test_long_data_go_by_pairs_wide_by_roots_and_small_over_points():
    rng = np.random.default_rng(0)

    def ways(n_rows, n_items):
        latent = rng.normal(size=(n_rows, 1)) + rng.normal(size=(n_rows, n_items))
        model = glvm.Model(latent > 0, glvm.Bernoulli())
        problem = Problem(model.structure)
        values = starting_values(model.structure, model.data).values
        grid = Grid(problem, model.data, Lattice.for_posteriors(problem, model.data, values))
        found = grid.parts.map(lambda part: plans.plan(part, part.given(values)))
        return {plan and ("pairs" if plan.by_pairs else "roots") for plan in found}

    assert ways(8000, 30) == {"pairs"}
    assert ways(1000, 400) == {"roots"}
    assert ways(300, 30) == {None}


def test_inverse_and_sandwich_of_a_matrix_in_several_strips():
    rng = np.random.default_rng(0)
    units = 10 ** rng.uniform(-4, 4, 450)
    a, b = (np.cov(rng.normal(size=(450, 900))) for _ in range(2))
    inverse = positive_inverse(a * np.outer(units, units)) * np.outer(units, units)
    assert np.abs(inverse - np.linalg.inv(a)).max() < 1e-9
    assert np.abs(sandwich(a, b) - a @ b @ a).max() < 1e-12
