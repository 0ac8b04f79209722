"""A structure in the form that the kernels take."""

from functools import lru_cache
from typing import Any, Self

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.families.base import Family
from pymc_glvm.families.ordinal import OUTER_CUT
from pymc_glvm.kernels.densities import Density
from pymc_glvm.kernels.layout import ITEM, PARTIAL, SLOT, Layout
from pymc_glvm.spec.parameters import ParameterTable
from pymc_glvm.spec.predictors import FactorDistribution
from pymc_glvm.spec.structure import Item, Structure
from pymc_glvm.spec.terms import INTERCEPT, FactorCurve, Term

type Slot = tuple[str, Term | int, int, float]
"""An input, a term or a category, the entry with the coefficient (or -1), and a constant."""


@lru_cache(maxsize=128)
def _addresses(family: Family, active: tuple[str, ...], passive: tuple[str, ...]) -> list[int]:
    density = Density(family, active, passive)
    return [density.address(order) for order in range(3)]


class CompiledModel:
    """The layout of a structure's items, with the maps between slots and the parameter table."""

    def __init__(self, structure: Structure, table: ParameterTable | None = None) -> None:
        self.structure = structure
        self.factors = FactorDistribution(structure)
        self.slots = [self._slots(i, item) for i, item in enumerate(structure.items)]
        """By item."""
        flat = [slot for slots in self.slots for slot in slots]
        self._entries: Ints = np.array([slot[2] for slot in flat], dtype=np.int64)
        self._constants: Floats = np.array([slot[3] for slot in flat])
        self.layout = self._layout()
        self._constrain(structure.table if table is None else table)

    def under(self, table: ParameterTable) -> Self:
        """With other constraints. It costs far less than a new model."""
        if table is self.table:
            return self
        other = object.__new__(type(self))
        shared = ("structure", "factors", "slots", "_entries", "_constants", "layout")
        vars(other).update({name: getattr(self, name) for name in shared})
        other._constrain(table)
        return other

    def _constrain(self, table: ParameterTable) -> None:
        slots = self.layout.slots.copy()
        slots["free"] = np.where(self._entries >= 0, table.free[self._entries], -1)
        self.table, self.layout = table, self.layout._replace(slots=slots)

    def __reduce__(self) -> tuple[Any, ...]:
        # The layout holds addresses of machine code, which mean nothing in another process.
        return type(self), (self.structure, self.table)

    def coef(self, values: Floats) -> Floats:
        """Each slot's coefficient."""
        return np.where(self._entries >= 0, values[self._entries], self._constants)

    def _slots(self, i: int, item: Item) -> list[Slot]:
        slots: list[Slot] = []
        for name, terms in item.predictors.items():
            positions = self.structure.positions(i, name)
            slots += [(name, term, at, 0.0) for term, at in zip(terms, positions, strict=True)]
            if name in item.known:
                slots.append((name, item.known[name][0], -1, item.known[name][1]))
            if INTERCEPT not in terms and any(term.curves for term in terms):
                # Parameter expansion needs the derivative in the intercept, even a missing one.
                slots.append((name, INTERCEPT, -1, 0.0))
        if item.family.has_cuts:
            cuts = self.structure.positions(i, "cut")
            slots.append(("lower", 0, -1, -OUTER_CUT))
            slots += [("lower", k + 1, at, 0.0) for k, at in enumerate(cuts)]
            slots += [("upper", k, at, 0.0) for k, at in enumerate(cuts)]
            slots.append(("upper", len(cuts), -1, OUTER_CUT))
        passive = (pair for pair in item.known.items() if pair[0] not in item.predictors)
        return slots + [(name, term, -1, constant) for name, (term, constant) in passive]

    def _layout(self) -> Layout:
        structure = self.structure
        basis = _Basis(structure)
        items: list[tuple[Any, ...]] = []
        slots: list[tuple[int, int, int]] = []
        partials: list[tuple[int, int, int]] = []
        for item, own in zip(structure.items, self.slots, strict=True):
            inputs = list(dict.fromkeys(slot[0] for slot in own))
            passive = tuple(n for n in inputs if n in item.known and n not in item.predictors)
            active = tuple(inputs[: len(inputs) - len(passive)])
            first_slot, first_partial = len(slots), len(partials)
            for name, term, _, _ in own:
                if isinstance(term, Term):
                    partials += [(len(slots), k, basis.row(t)) for k, t in _derivatives(term)]
                # Categories count from the end of the basis.
                row = basis.row(term) if isinstance(term, Term) else -1 - term
                slots.append((inputs.index(name), row, -1))
            items.append(
                (
                    _addresses(item.family, active, passive),
                    (first_slot, len(slots)),
                    (first_partial, len(partials)),
                    len(inputs),
                    len(active),
                    len(item.categories or ()) if item.family.has_cuts else 0,
                    item.family.normal_response == "thresholded",
                    *(inputs.index(n) if n in inputs else -1 for n in ("mu", "sigma", "lower")),
                )
            )
        return Layout(
            np.array(items, ITEM),
            np.array(slots, SLOT),
            np.array(partials, PARTIAL),
            *basis.arrays(),
        )


@lru_cache(maxsize=1024)
def _derivatives(term: Term) -> list[tuple[int, Term]]:
    """The summands of a term's gradient in the factors, by the product rule."""
    found = []
    for at, (factor, curve) in enumerate(term.curves):
        slope = () if curve.power == 1 else (FactorCurve(factor, curve.derivative()),)
        curves = (*term.curves[:at], *slope, *term.curves[at + 1 :])
        found.append((factor, Term(term.name, curves, term.covariates)))
    return found


class _Basis:
    """Numbers the terms as they are met: ones, the factors, then all others."""

    def __init__(self, structure: Structure) -> None:
        self._covariates = structure.covariates
        fixed = [INTERCEPT, *(INTERCEPT.on_factor(k) for k in range(structure.n_factors))]
        self._rows = {term: row for row, term in enumerate(fixed)}
        self._n_fixed = len(fixed)

    def row(self, term: Term) -> int:
        return self._rows.setdefault(term, len(self._rows))

    def arrays(self) -> tuple[Ints, Ints, Floats, Floats]:
        others = list(self._rows)[self._n_fixed :]
        parts = list(dict.fromkeys(part for term in others for part in term.curves))
        terms = np.full((len(others), 1 + max((len(t.curves) for t in others), default=0)), -1)
        for row, term in zip(terms, others, strict=True):
            row[0] = self._covariates.get(term.covariates, -1)
            row[1 : 1 + len(term.curves)] = [parts.index(part) for part in term.curves]
        shapes = [np.shape(part.curve.pieces) for part in parts]
        pieces = np.zeros((len(parts), *np.max([(1, 1), *shapes], axis=0)))
        origins = np.full(pieces.shape[:2], np.inf)
        for at, (part, (n_pieces, n_powers)) in enumerate(zip(parts, shapes, strict=True)):
            pieces[at, :n_pieces, :n_powers] = part.curve.pieces
            origins[at, :n_pieces] = part.curve.origins
        return terms, np.array([part.factor for part in parts], dtype=np.int64), origins, pieces
