"""The Newton M-step, with parameter expansion.

An affine map of the factors is fitted along with the parameters, and then dropped. The likelihood
does not depend on that map, but EM is much faster for it: shifting, scaling or turning all items
at once is otherwise its slowest direction. Unlike the classic form, this needs no constraint to be
invariant under the map.
"""

from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse.linalg import splu

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.linalg import positive_blocks, positive_inverse
from pymc_glvm.estimation.prior import Directions
from pymc_glvm.estimation.problem import Problem, Sums
from pymc_glvm.spec.cells import as_array

_MOST_DENSE = 200
"""With up to this many slots, a sparse matrix takes longer to make than a dense one to use."""


class Expansion:
    """The complete-data information in the parameters and then the moves of the affine map.

    It is block diagonal by item, with a thin border, so solving costs time linear in the items.
    """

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
        k, j = self.moves.T
        penalty = self._joint.diagonal() * np.append(np.zeros(self.n_free), 10.0 * (j > k + 1))
        self._joint = self._joint + self._diagonal(penalty)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_factor"}

    def _matrix(self, entries: Floats, rows: Ints, columns: Ints, shape: tuple[int, int]) -> Any:
        if len(self.problem.layout.slots) > _MOST_DENSE:
            return sparse.csc_array((entries, (rows, columns)), shape)
        flat = np.bincount(rows * shape[1] + columns, entries, shape[0] * shape[1])
        return flat.reshape(shape).astype(float, copy=False)

    def _diagonal(self, entries: Floats) -> Any:
        at = np.arange(len(entries))
        return self._matrix(entries, at, at, (len(at), len(at)))

    def _assemble(self, sums: Sums, prior: Floats, repair: Any) -> Any:
        problem, size = self.problem, self.n_free + len(self.moves)
        blocks = [repair(-sums.hessian.ravel()[stored]) for stored, _, _ in problem.item_blocks]
        rows, columns = (np.concatenate([b[k] for b in problem.item_blocks]) for k in (1, 2))
        slots = problem.layout.slots["free"]
        entries = np.concatenate([block.ravel() for block in blocks])
        hessian = self._matrix(entries, rows, columns, (len(slots), len(slots)))

        free = np.flatnonzero(slots >= 0)
        target, source, move = self._transfers.T
        weights = np.concatenate([np.ones(len(free)), problem.coef(self.values)[source]])
        places = np.concatenate([free, target]), np.concatenate([slots[free], self.n_free + move])
        jacobian = self._matrix(weights, *places, (len(slots), size))

        own = np.concatenate([problem.prior.free, np.arange(self.n_free, size)])
        pairs = own.repeat(len(own)), np.tile(own, len(own))
        joint = jacobian.T @ (hessian @ jacobian)
        return joint + self._matrix(prior.ravel(), *pairs, joint.shape)

    @property
    def _transfers(self) -> Ints:
        return self.problem.transfers if len(self.moves) else self.problem.transfers[:0]

    @cached_property
    def _scale(self) -> Floats:
        diagonal = self._joint.diagonal()
        return 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))

    @property
    def units(self) -> Floats:
        """For each parameter, its standard error if the factors and all else were known."""
        return self._scale[: self.n_free]

    @property
    def narrowness(self) -> float:
        """About the largest ratio of a factor's posterior precision to its prior precision."""
        return float((self._scale[self.n_free :] ** -2).max(initial=0) / self.size)

    @cached_property
    def _factor(self) -> Any:
        scale = self._scale
        unit = self._joint * scale * scale[:, None] + self._diagonal(np.full(len(scale), 1e-11))
        if not sparse.issparse(unit):
            return partial(lu_solve, lu_factor(unit, check_finite=False), check_finite=False)
        options = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
        return splu(unit.tocsc(), "MMD_AT_PLUS_A", **options).solve

    def solve(self, gradient: Floats, move_gradient: Floats | None = None) -> tuple[Floats, Floats]:
        """The M-step in the parameters, and the amount of each move."""
        noise = np.zeros(len(self.moves)) if move_gradient is None else move_gradient
        step = self._scale * self._factor(self._scale * np.concatenate([gradient, noise]))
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
        border = as_array(self._joint[:, self.n_free :]).T
        return positive_inverse(border[:, self.n_free :], border[:, : self.n_free])

    def profiled(self, joint: Any) -> Floats:
        """The information along the parameters when the map follows them by `coupling`. It
        overwrites a dense `joint`."""
        n, coupling = self.n_free, self.coupling
        border = as_array(joint[:, n:])
        half = (border[:n] - 0.5 * coupling.T @ border[n:]) @ coupling
        information = as_array(joint[:n, :n])
        information -= half
        information -= half.T
        return information

    @cached_property
    def information(self) -> Floats:
        """Dense, for the parameters alone. It is never indefinite."""
        return self.profiled(self._joint.copy())

    def exact_information(self, sums: Sums, expanded: bool) -> Floats:
        """The same from other sums, as Louis's formula needs it: with every second derivative
        as it is, and none replaced by its expectation or made positive. Unless `expanded`, the
        map stays put."""
        problem = self.problem
        prior = -problem.prior.hessian(self.values, sums.moments, self.moves)
        joint = self._assemble(sums, prior, np.asarray)
        if not expanded:
            return as_array(joint[: self.n_free, : self.n_free])
        # A move adds one slot's coefficient to another, so it has a cross derivative with it.
        target, source, move = self._transfers.T
        free = problem.layout.slots["free"][source]
        target, free, move = (own[free >= 0] for own in (target, free, move))
        cross = self._matrix(sums.gradient[target], free, self.n_free + move, joint.shape)
        return self.profiled(joint - cross - cross.T)
