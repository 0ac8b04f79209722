"""Hold a climb off the rotations of exploratory factors, along which the likelihood is flat."""

from typing import NamedTuple

from pymc_glvm.arrays import Floats
from pymc_glvm.estimation.linalg import positive_inverse
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.triangle import flat_directions


class Turns(NamedTuple):
    directions: Floats
    """Free parameters by rotations."""
    pulls: Floats
    """Likewise: the gradient of a penalty on each, in the parameters' own units."""
    amounts: Floats
    """Rotations by free parameters: how much of each there is in a step."""

    @classmethod
    def at(cls, problem: Problem, values: Floats, units: Floats) -> Turns:
        return cls.along(flat_directions(problem.structure, problem.table, values), units)

    @classmethod
    def along(cls, directions: Floats, units: Floats) -> Turns:
        pulls = directions / units[:, None] ** 2
        return cls(directions, pulls, positive_inverse(directions.T @ pulls, pulls.T))

    @property
    def penalty(self) -> Floats:
        """A curvature along the rotations, and none across them."""
        return self.pulls @ self.amounts

    def off_step(self, step: Floats) -> Floats:
        return step - self.directions @ (self.amounts @ step)

    def off_gradient(self, gradient: Floats) -> Floats:
        """The gradient for steps without rotation."""
        return gradient - (gradient @ self.directions) @ self.amounts
