"""From weighted sums over points to the gradient in the free parameters."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.prior import Prior
from pymc_glvm.kernels.layout import Outputs
from pymc_glvm.posterior.compiled import CompiledModel
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.spec.terms import Term


@dataclass(frozen=True)
class Sums:
    """Sums over respondents of posterior expectations. They are all that an engine needs."""

    loglik: float
    gradient: Floats
    """Of the complete-data log-density, by slot. By Fisher's identity it is the score."""
    hessian: Floats
    """Empty unless asked for."""
    moments: Floats

    def __add__(self, other: "Sums") -> "Sums":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Sums(*(a + b for a, b in pairs))


class Problem(CompiledModel):
    """A model to estimate under a given table of constraints."""

    @cached_property
    def prior(self) -> Prior:
        return Prior(self)

    def empty_outputs(self, order: int) -> Outputs:
        """Where a pass adds the items' gradient and, at order 2, their Hessian."""
        shape = (len(self.layout.slots), max(map(len, self.slots))) if order == 2 else (0, 0)
        return Outputs(gradient=np.zeros(len(self.layout.slots)), hessian=np.zeros(shape))

    def point_sums(
        self,
        conditional: Conditional,
        z: Floats,
        rows: Ints,
        weights: Floats,
        order: int,
        slope: Floats | None = None,
    ) -> Sums:
        """The sums over weighted points, whether they are nodes or draws. `slope` gains the
        gradient in the factors of the items' log-densities."""
        out = self.empty_outputs(order)
        conditional.add_items(z, rows, out if slope is None else out._replace(slope=slope), weights)
        return Sums(
            0.0, out.gradient, out.hessian, self.prior.moments(conditional, z, rows, weights)
        )

    def gradient(self, values: Floats, sums: Sums) -> Floats:
        """The gradient of the log-likelihood in `theta`."""
        gradient = np.bincount(self.layout.slots["free"] + 1, sums.gradient, self.table.n_free + 1)[
            1:
        ]
        if len(self.prior.free):
            own = self.prior.gradient(values, sums.moments, self.prior.directions(values))
            np.add.at(gradient, self.prior.free, own)
        return gradient

    def moved(self, z: Floats, amounts: Floats) -> Floats:
        """`z` (factors by respondents) under the affine map with these amounts of each move."""
        matrix = np.zeros((len(z), 1 + len(z)))
        matrix[*self.moves[: len(amounts)].T] = amounts
        return z + matrix[:, :1] + matrix[:, 1:] @ z

    @property
    def moves(self) -> Ints:
        """The pairs (k, j) for which adding one (j = 0) or factor j - 1 to factor k amounts to a
        change of the slots' coefficients."""
        return self._moves_and_transfers[0]

    @property
    def transfers(self) -> Ints:
        """Rows of (target slot, source slot, move): a move adds source to target."""
        return self._moves_and_transfers[1]

    @cached_property
    def _moves_and_transfers(self) -> tuple[Ints, Ints]:
        q = self.structure.n_factors
        uses: list[list[dict[int, int]]] = [[] for _ in range(q)]
        first = 0
        for slots in self.slots:
            siblings: dict[Any, dict[int, int]] = {}
            for s, (name, term, _, _) in enumerate(slots, start=first):
                if isinstance(term, Term) and (term.linear_factor is not None or not term.curves):
                    row = siblings.setdefault((name, term.covariates), {})
                    row[0 if term.linear_factor is None else 1 + term.linear_factor] = s
                    if term.linear_factor is not None:
                        uses[term.linear_factor].append(row)
            first += len(slots)
        linear = [k for k in range(q) if k not in self.structure.curved_factors]
        moves = [(k, j) for k in linear for j in range(q + 1) if all(j in row for row in uses[k])]
        transfers = [(row[j], row[1 + k], m) for m, (k, j) in enumerate(moves) for row in uses[k]]
        return np.array(moves, dtype=int).reshape(-1, 2), np.array(transfers, dtype=int).reshape(
            -1, 3
        )

    @cached_property
    def item_blocks(self) -> list[tuple[Ints, Ints, Ints]]:
        """The slots' Hessian has a block for each item. For all blocks of one size: where the
        entries lie in `Sums.hessian` (items by slots by slots), and their rows and columns."""
        width, (first, last) = max(map(len, self.slots)), self.layout.items["slots"].T
        blocks = []
        for size in np.unique(last - first):
            a, b = np.indices((size, size))
            start = first[last - first == size, None, None]
            stored = (start + np.maximum(a, b)) * width + np.minimum(a, b)
            blocks.append((stored, (start + a).ravel(), (start + b).ravel()))
        return blocks
