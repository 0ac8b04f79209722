"""A control variate for importance sampling, from the weights along each axis of the nodes.

Most of the weights' variation is a product of one function of each coordinate. Those are
interpolated from a few points on the axes, and their product has a known mean. Taking it off leaves
only what the axes do together, and adds no bias, however poor the interpolation.
"""

from functools import cache
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.polynomial.polynomial import polyvander
from scipy.special import ndtr

from pymc_glvm.arrays import Floats
from pymc_glvm.estimation.adaptive import AdaptivePart
from pymc_glvm.estimation.standard_nodes import Sobol, sobol_points
from pymc_glvm.kernels.importance import SOBOL_BITS, SQUASH, UNSHIFTED, polynomial_products
from pymc_glvm.posterior.conditional import Conditional

_STOPS = np.array([1.15, 2.37, 3.75])
"""On either side of the centre, as in the Gauss-Hermite rule of seven points."""
_HEAVIEST = 3.0
"""A weight far above the centre's is a spike that no polynomial would follow."""


def n_probes(n_factors: int) -> int:
    return 2 * (1 + len(_STOPS) * n_factors)


@cache
def _interpolation() -> tuple[Floats, Floats]:
    """The map from values at the centre and the stops to coefficients, and the powers' means."""
    u, weights = hermegauss(101)
    at_stops, at_nodes = (
        polyvander(x / np.hypot(1, x / SQUASH), 2 * len(_STOPS))
        for x in (np.r_[0, _STOPS, -_STOPS], u)
    )
    return np.linalg.inv(at_stops).T, weights @ at_nodes / weights.sum()


class Axial(NamedTuple):
    levels: Floats
    """By respondent, the log of the weight at the centre."""
    polynomials: Floats
    """Respondents by factors by powers: the weight along an axis, over that at the centre."""

    @classmethod
    def fitted(cls, part: AdaptivePart, conditional: Conditional) -> Self:
        q = part.problem.structure.n_factors
        u, count = np.hstack([np.zeros((q, 1)), np.kron(np.eye(q), _STOPS)]), n_probes(q)
        probes = Sobol(count, UNSHIFTED, points=(ndtr(u) * 2**SOBOL_BITS).astype(np.int64))
        logs = np.vstack([own[:, :count] for _, _, own in part.using(probes).weighted(conditional)])
        ratios = np.fmin(np.exp(logs - logs[:, :1]), _HEAVIEST)
        ups, downs = (side[:, 1:].reshape(len(logs), q, -1) for side in np.hsplit(ratios, 2))
        along = np.concatenate([np.ones((len(logs), q, 1)), ups, downs], axis=2)
        return cls(logs[:, 0] + np.log(count), along @ _interpolation()[0])

    def __call__(self, nodes: Sobol, rows: range, log_unit: Floats) -> Floats:
        """Respondents by nodes: terms with mean zero, in each respondent's unit."""
        at, half = slice(rows.start, rows.stop), nodes.n_nodes // 2
        polynomials, products = self.polynomials[at], np.ones((len(rows), nodes.n_nodes))
        points = sobol_points(polynomials.shape[1], half)
        polynomial_products(points, nodes.key, rows.start, polynomials, products, np.empty(half))
        products -= (polynomials @ _interpolation()[1]).prod(axis=1, keepdims=True)
        return products * (np.exp(self.levels[at] - log_unit) / nodes.n_nodes)[:, None]
