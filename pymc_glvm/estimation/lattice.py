"""Where the nodes of a shared grid lie."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.posterior.laplace import laplace
from pymc_glvm.spec.data import Data, Respondents

_ROWS = 256
_STRETCHED_SHARE = 0.8
"""Of the nodes along an axis, about how many a stretched lattice keeps."""


class Points(NamedTuple):
    steps: Floats
    """Factors by nodes: how many nodes each lies from the centre."""
    nodes: Floats
    weights: Floats
    """The volume around each node, but for a constant."""


@dataclass(frozen=True)
class Lattice:
    """The points of a rectangular lattice within an ellipsoid around the factors' population."""

    spacing: Floats
    radius: float
    centre: Floats
    covariance: Floats
    is_stretched: bool = False
    """Whether the spacing grows towards the rim, where it is then 2.6 times as wide. That suits
    categorical items, which say little about the few who lie far out. In a model with groups,
    a whole group might."""

    @classmethod
    def for_posteriors(cls, problem: Problem, data: Respondents, values: Floats) -> Lattice:
        """Spacing from the narrowest posteriors of a sample, and radius from the farthest."""
        found = data.spread(_ROWS).partitions.map(partial(_posteriors, problem, values))
        means, modes, precisions = (np.concatenate(own, axis=1) for own in zip(*found, strict=True))
        n, structure = means.shape[1], problem.structure
        precision, centre = np.sort(precisions)[:, int(0.9 * n)], means.sum(axis=1) / n
        between, covariances = means - centre[:, None], problem.factors.covariances(values)
        covariance = max(covariances, key=np.trace) + between @ between.T / n
        offsets = modes - centre[:, None]
        farthest = math.sqrt((offsets * (np.linalg.inv(covariance) @ offsets)).sum(axis=0).max())
        radius = max(
            math.sqrt(chdtri(len(centre), 2e-4 / max(data.totals.weight, 100))), farthest + 1.5
        )
        is_stretched = structure.is_categorical and not (
            structure.shape_factors or structure.curved_factors or structure.mean_terms
        )
        spacing = np.minimum(1.25 / np.sqrt(precision), 0.6)
        # The errors of many rows add up, and a twentieth less spacing leaves a third of them.
        spacing /= 1 + 0.04 * math.log10(max(len(centre) * data.totals.weight / 20_000, 1))
        return cls(spacing, radius, centre, covariance, is_stretched)

    def size(self, factors: tuple[int, ...] | None = None) -> float:
        """About how many nodes it, or its projection on some factors, has."""
        at = list(range(len(self.spacing)) if factors is None else factors)
        radius = self.radius * (_STRETCHED_SHARE if self.is_stretched else 1.0)
        ball = (math.sqrt(math.pi) * radius) ** len(at) / math.gamma(len(at) / 2 + 1)
        volume = ball * math.sqrt(np.linalg.det(self.covariance[at][:, at]))
        return float(volume / math.prod(self.spacing[at]))

    @cached_property
    def points(self) -> Points:
        # Each factor has rows for its steps, their offsets and their weights.
        found, q = np.empty((0, 1)), len(self.spacing)
        for k, spacing in enumerate(self.spacing.tolist()):
            reach = self.radius * math.sqrt(self.covariance[k, k])
            steps = np.arange(-(half := reach // spacing), half + 1)
            # The trapezoid rule in u stays as exact under the smooth map z = u + u^5 / reach^4.
            extra = self.is_stretched * (steps * (spacing / reach)) ** 4
            axis = np.array([steps, steps * spacing * (1 + extra), 1 + 5 * extra])
            # Pruning on the leading factors' marginal never lists the whole box.
            whitened = self._whitener[: k + 1, :k] @ found[1::3]
            last = whitened[k, :, None] + self._whitener[k, k] * axis[1]
            room = self.radius**2 - (whitened[:k] ** 2).sum(axis=0)
            old, new = np.nonzero(last**2 <= room[:, None])
            found = np.concatenate([found.take(old, axis=1), axis.take(new, axis=1)])
        steps, offsets, weights = found.reshape(q, 3, -1).swapaxes(0, 1)
        return Points(steps, self.centre[:, None] + offsets, weights.prod(axis=0))

    @cached_property
    def line_bounds(self) -> Ints:
        """Where each run of points along the last factor begins, and the last ends."""
        steps = self.points.steps
        changes = np.flatnonzero((steps[:-1, 1:] != steps[:-1, :-1]).any(axis=0))
        return np.concatenate([[0], 1 + changes, steps.shape[1:]])

    @cached_property
    def _whitener(self) -> Floats:
        return np.linalg.inv(np.linalg.cholesky(self.covariance))

    def serves_for(self, other: Lattice) -> bool:
        """Whether it is about as fine and as wide, and not much larger."""
        return bool(
            (self.spacing < 1.02 * other.spacing).all()
            and self.radius > 0.98 * other.radius
            and np.allclose(self.centre, other.centre, 0, 0.05)
            and np.allclose(self.covariance, other.covariance, 0.05, 0.03)
            and self.size() < 1.2 * other.size()
        )

    def improved(self, finer: Any, wider: float) -> Lattice:
        """With the spacing divided by `finer`, and that much more radius."""
        return replace(self, spacing=self.spacing / finer, radius=self.radius + wider)

    def probes(self) -> list[Lattice]:
        """Finer along each axis in turn, and then wider."""
        finer = [self.improved(1 + 0.5 * unit, 0) for unit in np.eye(len(self.spacing))]
        return [*finer, self.improved(1, 1.25)]


def _posteriors(problem: Problem, values: Floats, data: Data) -> tuple[Floats, Floats, Floats]:
    """Factors by respondents: the prior means, the posterior modes and their precisions."""
    conditional = Conditional(problem, values, data)
    modes, roots = laplace(conditional, tolerance=0.1)
    return conditional.means, modes, (roots**2).sum(axis=1)
