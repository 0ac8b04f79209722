"""The compiled and blockwise stand-ins for NumPy's routines, against those routines."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from pymc_glvm.estimation.bordered import Bordered, Stack
from pymc_glvm.kernels import lanes
from pymc_glvm.spec.cells import gram_of_columns
from pymc_glvm.spec.distinct import distinct_columns
from pymc_glvm.tallies import MOST_VALUES, recode, tally

SEEDS = st.integers(0, 2**32)


def column(rng, n_values, n):
    pool = np.array([np.nan, 0.0, -0.0, 0.5, -3, 1e18, np.inf, *rng.normal(size=40)])
    return rng.choice(rng.permutation(pool)[:n_values], n)


@given(SEEDS, st.integers(1, 45), st.integers(0, 300))
def test_tally_and_recode(seed, n_values, n):
    rng = np.random.default_rng(seed)
    values, weights = column(rng, n_values, n), rng.random(n)
    present = ~np.isnan(values)
    keys, place, counts = np.unique(values[present], return_inverse=True, return_counts=True)
    if len(keys) > MOST_VALUES:
        assert tally(values) is None
        assert recode(values, keys, keys) is None
        return
    assert np.array_equal(tally(values), [keys, counts])
    assert tally(values, weights)[1] == pytest.approx(np.bincount(place, weights[present]))
    expected = np.full(n, -1.0)
    expected[present] = place
    assert np.array_equal(recode(values, keys, np.arange(float(len(keys))), -1.0), expected)
    assert not len(keys) or recode(values, keys[1:], keys[1:].copy()) is None


@given(SEEDS, st.integers(1, 45), st.integers(1, 70))
def test_distinct_columns(seed, n_values, n_rows):
    rng = np.random.default_rng(seed)
    table = np.array([column(rng, n_values, 60) for _ in range(n_rows)])[
        :, rng.integers(60, size=200)
    ]
    sortable = np.where(np.isnan(table), -np.inf, table + 0.0)
    _, first, place = np.unique(sortable, axis=1, return_index=True, return_inverse=True)
    found = distinct_columns(table)
    assert np.array_equal(found[0], first)
    assert np.array_equal(found[1], place)


@pytest.mark.parametrize("density", [0.05, 0.6])
def test_gram_of_columns_adds_repeated_entries(density):
    rng = np.random.default_rng(0)
    pointers = np.append(0, rng.binomial(40, density, 200).cumsum())
    entries = rng.normal(size=pointers[-1]), rng.integers(40, size=pointers[-1]), pointers
    matrix, weights = sparse.csc_array(entries, (40, 200)), rng.random(200)
    expected = (matrix.toarray() * weights) @ matrix.toarray().T
    assert gram_of_columns(matrix, weights) == pytest.approx(expected)


@given(SEEDS, st.integers(0, 4))
def test_a_bordered_matrix_solves_as_its_dense_form(seed, n_border):
    rng, size = np.random.default_rng(seed), 9 + n_border
    order = rng.permutation(size)
    groups = [order[:6].reshape(3, 2), np.array([[order[6], -1, order[7]], [-1, order[8], -1]])]
    border, dense = order[9:], np.zeros((size + 1, size + 1))
    for places in (own for group in groups for own in group):
        at = np.append(places[places >= 0], border)
        root = rng.normal(size=(len(at), 9))
        dense[np.ix_(at, at)] += root @ root.T
    units = np.append(10.0 ** rng.integers(-6, 7, size), 0)
    dense *= np.outer(units, units)
    stacks = [Stack(g, dense[g[:, :, None], g[:, None]], dense[g][..., border]) for g in groups]
    matrix = Bordered(stacks, border, dense[np.ix_(border, border)], size)
    solution = rng.normal(size=size)
    assert np.array_equal(matrix.dense(), dense[:-1, :-1])
    assert matrix.solve(matrix.dense() @ (solution / units[:-1])) * units[:-1] == pytest.approx(
        solution, abs=1e-6
    )


def test_the_exponential_of_lanes():
    @numba.njit(fastmath={"reassoc", "contract", "nsz"})
    def run(values, peak):
        for j in range(0, len(values), lanes.LANES):
            lanes.store(values, j, lanes.relative_exp(lanes.load(values, j), lanes.copies(peak)))
        return values

    x = np.append(-np.geomspace(1e-9, 680, 798), [0.0, -np.inf])
    assert run(x + 3.0, 3.0) == pytest.approx(np.exp((x + 3.0) - 3.0), rel=1e-13, abs=1e-299)
