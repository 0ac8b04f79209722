"""The curvature that steers Monte Carlo EM."""

from dataclasses import dataclass

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.estimation.adaptive import Importance, power_of_two
from pymc_glvm.estimation.information import information
from pymc_glvm.estimation.linalg import relative_spectrum
from pymc_glvm.estimation.m_step import Expansion
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.turns import Turns
from pymc_glvm.spec.data import Respondents

_LAG = 3.0
"""About how many sweeps the chains take to follow a change of the parameters."""
LEAST_SHARE = 0.004
_CURVATURE_ROWS = 20_000
POINTS = (30_000, 80_000)
"""The nodes of all respondents together: at first, and in a long run."""


@dataclass(frozen=True)
class Curvature:
    """A rough observed information, for the accelerated step and the stopping rule."""

    theta: Floats
    expansion: Expansion
    shares: Floats
    axes: Floats
    information: Floats
    covariance: Floats
    n_points: int

    @classmethod
    def at(
        cls,
        problem: Problem,
        data: Respondents,
        theta: Floats,
        rng: np.random.Generator,
        n_points: int = POINTS[0],
    ) -> Curvature:
        values, data = problem.table.expand(theta), data.sample(_CURVATURE_ROWS, rng).uncrowded()
        n_nodes = power_of_two(n_points / len(data), 16, 1024)
        rule = Importance(problem, data, values, n_nodes, rng, is_wide=True)
        for attempt in range(2):
            found = information(rule, values)
            # Rotations are flat in both matrices. A penalty on turning holds the iterates aligned.
            penalty = Turns.at(problem, values, found.expansion.units).penalty
            shares, axes = relative_spectrum(
                found.observed + penalty, found.expansion.information + penalty
            )
            if attempt or np.abs(shares).min() > 0.06:
                break
            rule = rule.redrawn(8 * n_nodes)  # A small share is a small difference of large sums.
        order = np.argsort(np.abs(shares))
        shares, axes = np.maximum(np.abs(shares[order]), LEAST_SHARE), axes[:, order]
        inverse_axes = np.linalg.inv(axes)
        observed = (inverse_axes.T * shares) @ inverse_axes
        covariance, n_points = (axes / shares) @ axes.T, rule.n_nodes * len(data)
        return cls(theta, found.expansion, shares, axes, observed, covariance, n_points)

    def step(self, gradient: Floats, sweeps: int, gain: float) -> Floats:
        """Aitken's extrapolation of the EM step, which is a Newton step. Chains that lag behind
        the parameters feel the complete-data curvature, so few sweeps call for damping."""
        return self.axes @ (gain * (self.axes.T @ gradient) / (self.shares + _LAG / sweeps))

    def is_stale(self, theta: Floats, errors: float = 0.6) -> bool:
        """Whether `theta` is far from here, both in standard errors and in what one respondent
        can tell. The second keeps a large sample from asking again after every small step."""
        distance, n = np.abs(theta - self.theta), self.expansion.size
        is_far = distance > errors * np.sqrt(np.diag(self.covariance))
        return bool((is_far & (distance > 0.04 * np.sqrt(n) * self.expansion.units)).any())
