"""Correlation matrices under fixed and tied entries."""

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import ModelError, listing
from pymc_glvm.spec.structure import Structure


def interior_correlations(structure: Structure) -> Floats:
    """`corr` entries that meet the constraints and form a positive definite matrix.

    The set of such entries is convex, so any other point can be pulled towards this one.
    """
    table = structure.table
    at = table.of_kind("corr")
    if not table.constants[at].any():
        return np.zeros(len(at))
    places = np.unique(table.free[at][table.free[at] >= 0])

    def values(free: Floats) -> Floats:
        theta = np.zeros(table.n_free)
        theta[places] = free
        return table.expand(theta)

    def smallest(free: Floats) -> float:
        return float(np.linalg.eigvalsh(structure.correlation(values(free)))[0])

    def soft_deficit(free: Floats) -> float:
        eigenvalues = np.linalg.eigvalsh(structure.correlation(values(free)))
        return float(np.logaddexp.reduce(-500 * eigenvalues) / 500)

    free = np.zeros(len(places))
    if smallest(free) < 0.05 and len(places):
        from scipy.optimize import minimize

        free = minimize(soft_deficit, free).x
    if smallest(free) <= 1e-6:
        fixed = (f"{table.labels[k]} = {table.constants[k]}" for k in at if table.free[k] < 0)
        raise ModelError(
            f"No positive definite correlation matrix has {listing(fixed)}. Free or change some "
            "of these; two factors that correlate at 1 are one factor."
        )
    return values(free)[at]
