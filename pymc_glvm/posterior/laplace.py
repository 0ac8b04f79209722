"""A normal approximation to each respondent's posterior."""

from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.triangles import cholesky, solve_lower, solve_upper
from pymc_glvm.posterior.conditional import Conditional

_LEAST_PIVOT = 0.2
"""Where the posterior is flat or convex, it is taken to be a little wider than the prior."""
_LONGEST_STEP = 2.0


class Laplace(NamedTuple):
    modes: Floats
    """Factors by respondents."""
    roots: Floats
    """Factors by factors by respondents: the lower Cholesky factor of the precision."""

    def take(self, rows: Ints | slice) -> Laplace:
        return Laplace(self.modes[:, rows], self.roots[:, :, rows])

    def put(self, rows: Ints, other: Laplace) -> None:
        self.modes[:, rows], self.roots[:, :, rows] = other

    @property
    def log_determinants(self) -> Floats:
        """Of the roots."""
        return np.log(np.diagonal(self.roots)).sum(axis=1)

    def distances(self, z: Floats) -> Floats:
        """Squared and standardised, from the modes to `z` (factors by respondents by points)."""
        return (np.einsum("jkn,jnp->knp", self.roots, z - self.modes[:, :, None]) ** 2).sum(axis=0)


def laplace(
    conditional: Conditional,
    start: Floats | None = None,
    tolerance: float = 1e-4,
    who: Ints | None = None,
) -> Laplace:
    """Newton's method for the respondents `who`, or all, each with its own step length. It ends
    where the squared distance from the mode, in posterior sds, is below `tolerance`."""
    modes = (conditional.means if start is None else start).copy()
    q, n = modes.shape
    roots = np.repeat(np.eye(q)[:, :, None], n, axis=2)
    best, steps = np.full(n, -np.inf), np.zeros((q, n))
    rows = np.arange(n)
    for _ in range(60):
        trial = modes[:, rows] + steps[:, rows]
        out = conditional.derivatives(trial, rows if who is None else who[rows])
        cholesky(out.curvature, _LEAST_PIVOT, len(rows))
        solve_lower(out.curvature, out.slope, len(rows))
        gain = np.einsum("kn,kn->n", out.slope, out.slope)
        solve_upper(out.curvature, out.slope, len(rows))

        better = (out.logp >= best[rows]) & np.isfinite(gain)
        moved, step = rows[better], out.slope[:, better]
        modes[:, moved], best[moved] = trial[:, better], out.logp[better]
        roots[:, :, moved] = out.curvature[:, :, better]
        steps[:, moved] = step / np.maximum(np.abs(step).max(axis=0) / _LONGEST_STEP, 1.0)
        steps[:, rows[~better]] *= 0.3
        rows = rows[np.where(better, gain > tolerance, np.abs(steps[:, rows]).max(axis=0) > 1e-6)]
        if not len(rows):
            break
    return Laplace(modes, roots * np.tri(q)[:, :, None])
