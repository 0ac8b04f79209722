"""From weighted sums over points to the gradient in the free parameters."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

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
    """May be empty, unless the Hessian is asked for or the prior has free parameters."""

    def __add__(self, other: Sums) -> Sums:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Sums(*(a + b for a, b in pairs))


class ItemBlocks(NamedTuple):
    """The items with one number of slots."""

    slots: Ints
    """Items by slots."""
    stored: Ints
    """Items by slots by slots: where the entries lie in `Sums.hessian`."""
    places: Ints
    """Items by slots: the places in `theta` of the item's own parameters, each once, and -1."""
    selection: Floats
    """Items by those places by slots: 1 where the parameter is the slot's coefficient."""


class Blocks(NamedTuple):
    """How the free parameters divide among the items."""

    shared: Ints
    """The places in `theta` that belong to no item, or to several."""
    ties: tuple[Ints, Ints]
    """The slots that have one of those as their coefficient, and which of them."""
    items: list[ItemBlocks]


class Problem(CompiledModel):
    """A model to estimate under a given table of constraints."""

    @cached_property
    def prior(self) -> Prior:
        return Prior(self)

    @cached_property
    def most_slots(self) -> int:
        return max(map(len, self.form_slots))

    def empty_outputs(self, order: int) -> Outputs:
        """Where a pass adds the items' gradient and, at order 2, their Hessian."""
        shape = (len(self.layout.slots), self.most_slots) if order == 2 else (0, 0)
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
        free = self.layout.slots["free"]
        gradient = np.bincount(free + 1, sums.gradient, self.table.n_free + 1)[1:]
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
        uses: list[list[tuple[Ints, dict[int, int]]]] = [[] for _ in range(q)]
        for form, slots in enumerate(self.form_slots):
            firsts = self.layout.items["slots"][self.structure.forms.members(form), :1]
            siblings: dict[Any, dict[int, int]] = {}
            for s, (name, term, _, _) in enumerate(slots):
                if isinstance(term, Term) and (term.linear_factor is not None or not term.curves):
                    row = siblings.setdefault((name, term.covariates), {})
                    row[0 if term.linear_factor is None else 1 + term.linear_factor] = s
                    if term.linear_factor is not None:
                        uses[term.linear_factor].append((firsts * (1, 1, 0), row))
        linear = [k for k in range(q) if k not in self.structure.curved_factors]
        pairs = ((k, j) for k in linear for j in range(q + 1))
        moves = [(k, j) for k, j in pairs if all(j in row for _, row in uses[k])]
        transfers = [
            firsts + np.array([row[j], row[1 + k], m])
            for m, (k, j) in enumerate(moves)
            for firsts, row in uses[k]
        ]
        nothing = np.empty((0, 3), dtype=int)
        return np.array(moves, dtype=int).reshape(-1, 2), np.concatenate([nothing, *transfers])

    @cached_property
    def blocks(self) -> Blocks:
        free, (first, last) = self.layout.slots["free"], self.layout.items["slots"].T
        sizes, owner = last - first, np.full(self.table.n_free + 1, -1)
        items = np.arange(len(sizes)).repeat(sizes)
        owner[free] = items
        owner[free[owner[free] != items]] = owner[self.prior.free] = -1
        shared, is_shared = np.flatnonzero(owner[:-1] < 0), (owner[free] < 0) & (free >= 0)
        ties = np.flatnonzero(is_shared), shared.searchsorted(free[is_shared])
        stacks = []
        for size in set(sizes.tolist()):
            a, start = np.arange(size), first[sizes == size, None]
            slots, high, low = start + a, np.maximum.outer(a, a), np.minimum.outer(a, a)
            places = np.where(is_shared, -1, free)[slots]
            # A parameter with several slots, such as a cut point, takes the row of its first.
            is_same = places[:, :, None] == places[:, None]
            is_kept = (is_same.argmax(axis=2) == a) & (places >= 0)
            stored = (start[:, None] + high) * self.most_slots + low
            selection = 1.0 * (is_same & is_kept[:, :, None])
            stacks.append(ItemBlocks(slots, stored, np.where(is_kept, places, -1), selection))
        return Blocks(shared, ties, stacks)
