"""Standard errors from pairs of table rows, against finite differences and the pass over points."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime

import pymc_glvm as glvm
from pymc_glvm.estimation import pairs
from pymc_glvm.estimation.distinct import Distinct
from pymc_glvm.estimation.grid import Grid
from pymc_glvm.estimation.information import information, row_scores
from pymc_glvm.estimation.lattice import Lattice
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
}


def grid_of(families, options, missing):
    rng, n = np.random.default_rng(0), 900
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


@pytest.mark.parametrize(("case", "most"), [*((case, 36) for case in CASES), ("bundles", 1)])
def test_pairs_give_the_information_and_the_gradients(case, most, monkeypatch):
    grid, values = grid_of(*CASES[case])
    problem, table = grid.problem, grid.problem.table
    found = {}
    for by_pairs in (False, True):
        monkeypatch.setattr(
            pairs, "plan", lambda part, _, on=by_pairs: on and Distinct(problem, part.data, most)
        )
        found[by_pairs] = information(grid, values).observed, row_scores(grid, values)
    observed, scores = found[True]
    scale = np.sqrt(np.abs(np.outer(np.diag(observed), np.diag(observed))))
    assert np.abs((observed - found[False][0]) / scale).max() < 1e-5
    assert scores == pytest.approx(found[False][1], abs=1e-7)

    def gradient(theta):
        return problem.gradient(table.expand(theta), grid.sums(table.expand(theta)))

    hessian = approx_fprime(table.reduce(values), gradient, 1e-6)
    assert np.abs((observed + hessian) / scale).max() < 1e-3


def test_only_many_rows_of_few_answers_go_by_pairs():
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(8000, 1)) + rng.normal(size=(8000, 30))

    def goes_by_pairs(frame, family):
        model = glvm.Model(frame, family)
        problem, values = (
            Problem(model.structure),
            starting_values(model.structure, model.data).values,
        )
        grid = Grid(problem, model.data, Lattice.for_posteriors(problem, model.data, values))
        return all(grid.parts.map(lambda part: pairs.plan(part, part.given(values))))

    assert goes_by_pairs(latent > 0, glvm.Bernoulli())
    assert not goes_by_pairs(latent[:300] > 0, glvm.Bernoulli())
    assert not goes_by_pairs(latent, glvm.Normal())
