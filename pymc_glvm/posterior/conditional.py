"""The joint density of answers and factors, as a function of the factors."""

from functools import cached_property

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.chains import Target
from pymc_glvm.kernels.layout import Layout, Outputs, Space
from pymc_glvm.kernels.points import over_points
from pymc_glvm.posterior.compiled import CompiledModel
from pymc_glvm.spec.data import Data

_NO_WEIGHTS = np.empty(0)


def add_items(
    layout: Layout,
    coef: Floats,
    data: Data,
    z: Floats,
    rows: Ints,
    weights: Floats,
    out: Outputs,
    space: Space,
) -> None:
    y, z = data.y.flat, np.ascontiguousarray(z)
    to_list = space.listing if y.pointers.size else None
    over_points(layout, coef, y, data.x, z, rows, weights, to_list, out, space)


class Conditional:
    """One model, some respondents and one set of values. It belongs to one thread.

    Methods take points: `z` is factors by points, and `rows` gives each point's respondent.
    """

    def __init__(self, model: CompiledModel, values: Floats, data: Data) -> None:
        self.model, self.values, self.data = model, values, data
        self.coef = model.coef(values)
        self.covariances = model.factors.covariances(values)
        self.means = model.factors.means(values, data.x)

    @cached_property
    def precisions(self) -> Floats:
        return np.linalg.inv(self.covariances)

    @cached_property
    def space(self) -> Space:
        return Space.for_layout(self.model.layout, len(self.means), self.data.y.flat)

    @cached_property
    def _log_constants(self) -> Floats:
        return -0.5 * np.linalg.slogdet(2 * np.pi * self.covariances)[1]

    @property
    def target(self) -> Target:
        data = self.data
        return Target(self.coef, data.y.flat, data.x, self.means, self.precisions, data.group)

    def add_items(self, z: Floats, rows: Ints, out: Outputs, weights: Floats = _NO_WEIGHTS) -> None:
        """Add the items' share of whatever `out` asks for."""
        add_items(self.model.layout, self.coef, self.data, z, rows, weights, out, self.space)

    def deviations(self, z: Floats, rows: Ints) -> tuple[Floats, Floats]:
        """The factors less their prior mean, and that times the prior precision."""
        deviation = z - self.means[:, rows] if len(self.model.factors.x_rows) else z
        pull = self.precisions[0] @ deviation
        for g in range(1, len(self.precisions)):
            members = self.data.group[rows] == g
            pull[:, members] = self.precisions[g] @ deviation[:, members]
        return deviation, pull

    def log_prior(self, z: Floats, rows: Ints) -> Floats:
        return self._log_prior(rows, *self.deviations(z, rows))

    def _log_prior(self, rows: Ints, deviation: Floats, pull: Floats) -> Floats:
        squares = np.einsum("kp,kp->p", deviation, pull)
        return self._log_constants[self.data.group[rows]] - 0.5 * squares

    def logp(self, z: Floats, rows: Ints) -> Floats:
        logp = self.log_prior(z, rows)
        self.add_items(z, rows, Outputs(logp=logp))
        return np.where(logp < np.inf, logp, -np.inf)

    def derivatives(self, z: Floats, rows: Ints) -> Outputs:
        """`logp`, `slope` and `curvature`."""
        precision = self.precisions.transpose(1, 2, 0).take(self.data.group[rows], axis=2)
        deviation, pull = self.deviations(z, rows)
        out = Outputs(self._log_prior(rows, deviation, pull), -pull, precision)
        self.add_items(z, rows, out)
        return out
