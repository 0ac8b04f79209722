"""Models that leave their factors free to turn, against counts from theory and the likelihood."""

import numpy as np
import pytest
from oracles import binary_items

import pymc_glvm as glvm
from pymc_glvm.estimation.choice import quadrature_rule
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.quadrature import refine
from pymc_glvm.spec.linear_maps import open_directions

LOADINGS = np.tile([[1.4, 0.2], [0.2, 1.4]], (6, 1))
ITEMS = list(binary_items(5, LOADINGS))
NESTED = {"A": ITEMS, "B": ITEMS[:-1]}
BIFACTOR = {"G": ITEMS, "A": ITEMS[:6], "B": ITEMS[6:]}
FIRST, LAST = ITEMS[0], ITEMS[-1]
CASES = {
    "simple": (0, {"factors": {"A": ITEMS[:6], "B": ITEMS[6:]}}),
    "an item each": (0, {"factors": {"A": ITEMS[1:], "B": ITEMS[:-1]}}),
    "nested": (1, {"factors": NESTED}),
    "nested, uncorrelated": (0, {"factors": NESTED, "fixed": {"corr[A, B]": 0}}),
    "nested, one loading fixed": (0, {"factors": NESTED, "fixed": {f"mu[{FIRST}, A]": 1}}),
    "nested, fixed on its own item": (1, {"factors": NESTED, "fixed": {f"mu[{LAST}, A]": 1}}),
    "nested, tied on B": (1, {"factors": NESTED, "equal": ["mu[*, B]"]}),
    "nested, tied on A": (0, {"factors": NESTED, "equal": ["mu[*, A]"]}),
    "nested, regressed": (1, {"factors": NESTED, "latent": "x"}),
    "nested, in groups": (0, {"factors": NESTED, "groups": "g"}),
    "correlated bifactor": (2, {"factors": BIFACTOR}),
    "bifactor": (0, {"factors": BIFACTOR, "fixed": {"corr[*, *]": 0}}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_likelihood_is_flat_in_as_many_directions_as_theory_says(case):
    count, options = CASES[case]
    rng = np.random.default_rng(0)
    frame = binary_items(40, LOADINGS).assign(x=rng.normal(size=40), g=np.arange(40) % 2)
    model = glvm.Model(frame, glvm.Bernoulli(ITEMS), **options)
    problem, table = Problem(model.structure), model.structure.table
    theta = rng.uniform(0.1, 0.4, table.n_free) + 0.6 * np.strings.startswith(
        table.free_labels, "sd"
    )
    values = table.expand(theta)
    directions = open_directions(model.structure, table, values)
    assert directions.shape[1] == count
    if count:
        rule = refine(quadrature_rule(problem, model.data, values), values)[0]
        gradient = problem.gradient(values, rule.sums(values))
        assert np.linalg.matrix_rank(directions) == count
        assert (abs(gradient @ directions) < 1e-3 * abs(gradient) @ abs(directions)).all()


@pytest.mark.parametrize(("method", "seed"), [("quadrature", 0), ("quadrature", 1), ("mmcem", 2)])
def test_a_fit_names_all_that_turns(method, seed):
    model = glvm.Model(binary_items(800, LOADINGS, seed=seed), glvm.Bernoulli(), factors=NESTED)
    with pytest.warns(glvm.ConvergenceWarning, match="not identified"):
        fit = model.fit(method, random_seed=seed, progressbar=False)
    assert not fit.converged
    errors = fit.summary()["se"]
    assert set(errors.dropna().index) == {f"mu[{LAST}, A]", *errors.filter(like="Intercept").index}
