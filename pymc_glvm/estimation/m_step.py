"""The Newton M-step, with parameter expansion.

An affine map of the factors is fitted along with the parameters, and then dropped. The likelihood
does not depend on that map, but EM is much faster for it: shifting, scaling or turning all items
at once is otherwise its slowest direction. Unlike the classic form, this needs no constraint to be
invariant under the map.
"""

from functools import cached_property
from typing import Any

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.bordered import Bordered, Stack, flattened
from pymc_glvm.estimation.linalg import positive_blocks, positive_inverse
from pymc_glvm.estimation.prior import Directions
from pymc_glvm.estimation.problem import Problem, Sums


class Expansion:
    """The complete-data information in the parameters and then the moves of the affine map."""

    def __init__(self, problem: Problem, values: Floats, sums: Sums, expand: bool = True) -> None:
        self.problem, self.values = problem, values
        self.moves = problem.moves if expand else problem.moves[:0]
        self.n_free = problem.table.n_free
        self.size = float(sums.moments[:, 0, 0].sum())
        """The total weight of the respondents."""
        along = problem.prior.directions(values, self.moves)
        prior = problem.prior.expected_information(values, sums.moments, along)
        self._joint = self._assemble(sums, prior, positive_blocks)

    def resist_turning(self) -> None:
        """Penalise the moves above the diagonal. Without them the map cannot undo a rotation of
        the loadings, which then has the curvature of complete data and not none."""
        (k, j), corner = self.moves.T, self._joint.corner
        above = np.flatnonzero(j > k + 1) - len(self.moves)
        corner[above, above] *= 11

    def _assemble(self, sums: Sums, prior: Floats, repair: Any) -> Bordered:
        problem, size = self.problem, self.n_free + len(self.moves)
        (shared, ties, blocks), (target, source, move) = problem.blocks, self._transfers.T
        border = np.concatenate([shared, np.arange(self.n_free, size)])
        jacobian = np.zeros((len(sums.gradient), len(border)))
        jacobian[ties] = 1.0
        jacobian[target, len(shared) + move] = problem.coef(self.values)[source]

        own = border.searchsorted(np.concatenate([problem.prior.free, border[len(shared) :]]))
        corner, stacks = np.zeros((len(border), len(border))), []
        np.add.at(corner, (own[:, None], own), prior)
        for slots, stored, places, selection in blocks:
            hessian, outer = repair(-sums.hessian.take(stored)), jacobian[slots]
            mixed = hessian @ outer
            stacks.append(Stack(places, selection @ hessian @ selection.mT, selection @ mixed))
            corner += flattened(outer).T @ flattened(mixed)
        return Bordered(stacks, border, corner, size)

    @property
    def _transfers(self) -> Ints:
        return self.problem.transfers if len(self.moves) else self.problem.transfers[:0]

    @cached_property
    def _scale(self) -> Floats:
        diagonal = self._joint.diagonal
        return 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))

    @property
    def units(self) -> Floats:
        """For each parameter, its standard error if the factors and all else were known."""
        return self._scale[: self.n_free]

    @property
    def narrowness(self) -> float:
        """About the largest ratio of a factor's posterior precision to its prior precision."""
        return float((self._scale[self.n_free :] ** -2).max(initial=0) / self.size)

    def solve(self, gradient: Floats, move_gradient: Floats | None = None) -> tuple[Floats, Floats]:
        """The M-step in the parameters, and the amount of each move."""
        noise = np.zeros(len(self.moves)) if move_gradient is None else move_gradient
        step = self._joint.solve(np.concatenate([gradient, noise]))
        return step[: self.n_free], step[self.n_free :]

    def complete_se(self) -> Floats:
        """The standard errors if the factors were known, up to the affine map."""
        return np.sqrt(np.diag(positive_inverse(self.information)))

    def move_gradient(self, values: Floats, sums: Sums) -> Floats:
        """The gradient in the moves. Exact integrals make it zero, so for draws it is pure noise,
        and serves as a control variate."""
        prior, (target, source, move) = self.problem.prior, self._transfers.T
        weighted = sums.gradient[target] * self.problem.coef(values)[source]
        along = Directions(*(d[len(prior.free) :] for d in prior.directions(values, self.moves)))
        own = prior.gradient(values, sums.moments, along)
        return np.bincount(move, weighted, len(self.moves)) + own

    @cached_property
    def coupling(self) -> Floats:
        """Moves by parameters: minus the best change of the map for a unit change of each."""
        border = self._joint.last_columns(len(self.moves)).T
        return positive_inverse(border[:, self.n_free :], border[:, : self.n_free])

    def profiled(self, joint: Floats) -> Floats:
        """The information along the parameters when the map follows them by `coupling`. It
        overwrites `joint`."""
        n, coupling = self.n_free, self.coupling
        border = joint[:, n:]
        half = (border[:n] - 0.5 * coupling.T @ border[n:]) @ coupling
        information = joint[:n, :n]
        information -= half
        information -= half.T
        return information

    @cached_property
    def information(self) -> Floats:
        """Dense, for the parameters alone. It is never indefinite."""
        return self.profiled(self._joint.dense())

    def exact_information(self, sums: Sums, expanded: bool) -> Floats:
        """The same from other sums, as Louis's formula needs it: with every second derivative
        as it is, and none replaced by its expectation or made positive. Unless `expanded`, the
        map stays put."""
        problem = self.problem
        prior = -problem.prior.hessian(self.values, sums.moments, self.moves)
        joint = self._assemble(sums, prior, np.asarray).dense()
        if not expanded:
            return joint[: self.n_free, : self.n_free]
        # A move adds one slot's coefficient to another, so it has a cross derivative with it.
        target, source, move = self._transfers.T
        free = problem.layout.slots["free"][source]
        target, free, move = (own[free >= 0] for own in (target, free, move))
        # `profiled` reads the border's columns only.
        np.subtract.at(joint, (free, self.n_free + move), sums.gradient[target])
        return self.profiled(joint)
