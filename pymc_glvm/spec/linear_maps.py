"""The small linear maps of the factors that a model's constraints leave open.

Replacing z by (I + A) z changes no likelihood if each vector of coefficients on z loses Aᵀ times
itself, and the factors' means and covariances follow the map. That has to leave every constant as
it is and every tie whole, which is a set of linear equations in A.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.spec.parameters import ParameterTable
from pymc_glvm.spec.predictors import FactorDistribution
from pymc_glvm.spec.structure import Structure
from pymc_glvm.spec.symmetry import factor_vectors


def open_directions(structure: Structure, table: ParameterTable, values: Floats) -> Floats:
    """Free parameters by maps: directions in which the likelihood is exactly flat."""
    if structure.n_factors == 1:
        return np.empty((table.n_free, 0))
    blocks, positions = zip(*_changes(structure, values), strict=True)
    changes = sparse.vstack(blocks, "csr")
    places = np.append(table.free, -1)[np.concatenate(positions)]
    used, first, kind = np.unique(places, return_index=True, return_inverse=True)
    # Each free parameter moves as its first entry does, and a constant not at all.
    moves = sparse.diags_array(1.0 * (used >= 0)) @ changes[first]
    broken = changes - moves[kind]
    broken = sparse.diags_array(1 / np.sqrt((broken**2).sum(axis=1) + 1e-300)) @ broken
    sizes, maps = np.linalg.eigh((broken.T @ broken).toarray())
    found = moves @ maps[:, sizes < 1e-12 * max(sizes[-1], 1)]
    directions = np.zeros((table.n_free, found.shape[1]))
    directions[used[used >= 0]] = found[used >= 0]
    return directions


def _changes(structure: Structure, values: Floats) -> Iterator[tuple[Any, Ints]]:
    """Numbers of the model by the cells of A, with each one's entry, or -1 if it has none."""
    q = structure.n_factors
    cells, unit = np.arange(q * q).reshape(q, q), sparse.eye_array(q)
    vectors = factor_vectors(structure, range(q)).reshape(-1, q).astype(int)
    of_items = vectors.max(axis=1) < structure.n_item_entries
    by_vector = sparse.kron(np.append(values, 0.0)[vectors], unit, "csr")
    yield -by_vector[of_items.repeat(q)], vectors[of_items].ravel()
    yield by_vector[~of_items.repeat(q)][:, cells.T.ravel()], vectors[~of_items].ravel()
    held = cells[list(structure.curved_factors)].ravel()
    yield sparse.eye_array(q * q, format="csr")[held], np.full(len(held), -1)

    factors, correlation = FactorDistribution(structure), structure.correlation(values)
    j, k = np.triu_indices(q, 1)
    for sds, of_sds in zip(factors.sds(values), factors.sd_positions, strict=True):
        # A times the covariance, over the sds of its row and column.
        half = sparse.kron(sparse.diags_array(1 / sds), correlation * sds, "csr")
        growth = half[cells.diagonal()]
        yield sparse.diags_array(sds) @ growth, of_sds
        shrinking = sparse.diags_array(correlation[j, k]) @ (growth[j] + growth[k])
        yield half[cells[j, k]] + half[cells[k, j]] - shrinking, structure.corr_positions[j, k]
