"""Where the nodes of a shared grid lie."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import chdtri

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.posterior.laplace import laplace
from pymc_glvm.spec.data import Data, Respondents


@dataclass(frozen=True)
class Lattice:
    """The points of a rectangular lattice within an ellipsoid around the factors' population."""

    spacing: Floats
    radius: float
    centre: Floats
    covariance: Floats

    @classmethod
    def for_posteriors(cls, problem: Problem, data: Respondents, values: Floats) -> "Lattice":
        """Spacing from the narrowest posteriors of a sample, and radius from the farthest."""
        found = data.spread(400).partitions.map(partial(_posteriors, problem, values))
        means, modes, precisions = map(np.hstack, zip(*found, strict=True))
        precision, centre = np.quantile(precisions, 0.9, axis=1), means.mean(axis=1)
        between, covariances = means - centre[:, None], problem.factors.covariances(values)
        widest = np.trace(covariances, axis1=1, axis2=2).argmax()
        covariance = covariances[widest] + between @ between.T / means.shape[1]
        offsets = modes - centre[:, None]
        farthest = math.sqrt((offsets * np.linalg.solve(covariance, offsets)).sum(axis=0).max())
        radius = max(
            math.sqrt(chdtri(len(centre), 2e-4 / max(data.totals.weight, 100))), farthest + 1.5
        )
        return cls(np.minimum(1.25 / np.sqrt(precision), 0.6), radius, centre, covariance)

    @property
    def half_counts(self) -> Floats:
        return np.floor(self.radius * np.sqrt(np.diag(self.covariance)) / self.spacing)

    def size(self, factors: tuple[int, ...] | None = None) -> float:
        """About how many nodes it, or its projection on some factors, has."""
        at = np.arange(len(self.spacing)) if factors is None else np.array(factors, dtype=int)
        ball = (math.sqrt(math.pi) * self.radius) ** len(at) / math.gamma(len(at) / 2 + 1)
        volume = ball * math.sqrt(np.linalg.det(self.covariance[np.ix_(at, at)]))
        return volume / self.spacing[at].prod()

    @cached_property
    def steps(self) -> Ints:
        """Factors by nodes: each node in multiples of the spacing from the centre."""
        steps = np.zeros((0, 1), dtype=np.int64)
        for k, half in enumerate(self.half_counts.astype(int)):
            # Pruning on the leading factors' marginal never lists the whole box.
            axis = np.arange(-half, half + 1)
            steps = np.vstack([steps.repeat(len(axis), axis=1), np.tile(axis, steps.shape[1])])
            z = steps * self.spacing[: k + 1, None]
            precision = np.linalg.inv(self.covariance[: k + 1, : k + 1])
            steps = steps[:, (z * (precision @ z)).sum(axis=0) <= self.radius**2]
        return steps

    @cached_property
    def nodes(self) -> Floats:
        return self.centre[:, None] + self.steps * self.spacing[:, None]

    def serves_for(self, other: "Lattice") -> bool:
        """Whether it is about as fine and as wide, and not much larger."""
        return bool(
            (self.spacing < 1.02 * other.spacing).all()
            and self.radius > 0.98 * other.radius
            and np.allclose(self.centre, other.centre, 0, 0.05)
            and np.allclose(self.covariance, other.covariance, 0.05, 0.03)
            and self.size() < 1.2 * other.size()
        )

    def probes(self) -> "list[Lattice]":
        """Finer along each axis in turn, and then wider."""
        units = np.eye(len(self.spacing))
        finer = [replace(self, spacing=self.spacing / (1 + 0.5 * unit)) for unit in units]
        return [*finer, replace(self, radius=self.radius + 1.25)]


def _posteriors(problem: Problem, values: Floats, data: Data) -> tuple[Floats, Floats, Floats]:
    """Factors by respondents: the prior means, the posterior modes and their precisions."""
    conditional = Conditional(problem, values, data)
    modes, roots = laplace(conditional, tolerance=0.03)
    return conditional.means, modes, (roots**2).sum(axis=1)
