"""A structure in the form that the kernels take."""

from functools import lru_cache, partial
from itertools import count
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
"""An input; a term or a category; which of the item's entries is the coefficient, or -1; and a
constant."""


@lru_cache(maxsize=128)
def _addresses(family: Family, active: tuple[str, ...], passive: tuple[str, ...]) -> list[int]:
    density = Density(family, active, passive)
    return [density.address(order) for order in range(3)]


class CompiledModel:
    """The layout of a structure's items, with the maps between slots and the parameter table."""

    def __init__(self, structure: Structure, table: ParameterTable | None = None) -> None:
        self.structure = structure
        self.factors = FactorDistribution(structure)
        self.form_slots = [_slots(item) for item in structure.forms.examples]
        self.slots = [self.form_slots[form] for form in structure.forms.of_item.tolist()]
        """By item."""
        self.layout, self._entries, self._constants = _layout(structure, self.form_slots)
        self._constrain(structure.table if table is None else table)

    def under(self, table: ParameterTable) -> Self:
        """With other constraints. It costs far less than a new model."""
        if table is self.table:
            return self
        other = object.__new__(type(self))
        shared = ("structure", "factors", "form_slots", "slots", "_entries", "_constants", "layout")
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


def _slots(item: Item) -> list[Slot]:
    slots: list[Slot] = []
    entries = count()
    for name, terms in item.predictors.items():
        slots += [(name, term, next(entries), 0.0) for term in terms]
        if name in item.known:
            slots.append((name, item.known[name][0], -1, item.known[name][1]))
        if INTERCEPT not in terms and any(term.curves for term in terms):
            # Parameter expansion needs the derivative in the intercept, even a missing one.
            slots.append((name, INTERCEPT, -1, 0.0))
    if item.family.has_cuts:
        cuts = [next(entries) for _ in (item.categories or ())[1:]]
        slots.append(("lower", 0, -1, -OUTER_CUT))
        slots += [("lower", k + 1, at, 0.0) for k, at in enumerate(cuts)]
        slots += [("upper", k, at, 0.0) for k, at in enumerate(cuts)]
        slots.append(("upper", len(cuts), -1, OUTER_CUT))
    passive = (pair for pair in item.known.items() if pair[0] not in item.predictors)
    return slots + [(name, term, -1, constant) for name, (term, constant) in passive]


def _layout(structure: Structure, form_slots: list[list[Slot]]) -> tuple[Layout, Ints, Floats]:
    """With each slot's entry in the table, or -1, and its constant."""
    basis, forms = _Basis(structure), structure.forms
    laid = zip(
        *map(partial(_laid_out, basis), forms.examples, form_slots, strict=True), strict=True
    )
    items, slots, partials, entries, constants = (
        np.concatenate([own[form] for form in forms.of_item.tolist()]) for own in laid
    )
    # Each item has counted its slots, partials and entries from zero.
    n_slots, n_partials = items[:, 4].copy(), items[:, 6].copy()
    items[:, 3:5] += (n_slots.cumsum() - n_slots)[:, None]
    items[:, 5:7] += (n_partials.cumsum() - n_partials)[:, None]
    partials[:, 0] += items[:, 3].repeat(n_partials)
    entries = np.where(entries < 0, -1, structure.first_entries.repeat(n_slots) + entries)
    items, slots = items.view(ITEM)[:, 0], slots.view(SLOT)[:, 0]
    return Layout(items, slots, partials.view(PARTIAL)[:, 0], *basis.arrays()), entries, constants


def _laid_out(basis: _Basis, item: Item, own: list[Slot]) -> tuple[Any, ...]:
    """A lone item's rows of a `Layout`'s items, slots and partials; and its slots' entries and
    constants."""
    names, _, entries, constants = zip(*own, strict=True)
    inputs = list(dict.fromkeys(names))
    passive = tuple(n for n in inputs if n in item.known and n not in item.predictors)
    active = tuple(inputs[: len(inputs) - len(passive)])
    slots: list[tuple[int, int, int]] = []
    partials: list[tuple[int, int, int]] = []
    for name, term, _, _ in own:
        if isinstance(term, Term):
            partials += [(len(slots), k, basis.row(t)) for k, t in _derivatives(term)]
        # Categories count from the end of the basis.
        row = basis.row(term) if isinstance(term, Term) else -1 - term
        slots.append((inputs.index(name), row, -1))
    record = (
        *_addresses(item.family, active, passive),
        *(0, len(slots), 0, len(partials), len(inputs), len(active)),
        len(item.categories or ()) if item.family.has_cuts else 0,
        item.family.normal_response == "thresholded",
        *(inputs.index(n) if n in inputs else -1 for n in ("mu", "sigma", "lower")),
    )
    tables = (np.array(rows, np.int64).reshape(-1, 3) for rows in (slots, partials))
    return np.array([record], np.int64), *tables, np.array(entries), np.array(constants)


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
        pieces = np.zeros((len(parts), *map(max, zip((1, 1), *shapes, strict=True))))
        origins = np.full(pieces.shape[:2], np.inf)
        for at, (part, (n_pieces, n_powers)) in enumerate(zip(parts, shapes, strict=True)):
            pieces[at, :n_pieces, :n_powers] = part.curve.pieces
            origins[at, :n_pieces] = part.curve.origins
        return terms, np.array([part.factor for part in parts], dtype=np.int64), origins, pieces
