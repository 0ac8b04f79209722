"""Functions of one item's answers, at the nodes of those who gave them."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.interpolation import add_interpolated
from pymc_glvm.kernels.lookups import item_means
from pymc_glvm.results.residuals import Position
from pymc_glvm.spec.structure import Item

type Quantities = Callable[[Position], Floats]
"""Gives one or more functions of the answers, on the first axis."""

_BLOCK = 16_384
_KNOTS = 512
_TOLERANCE = 1e-6


def tabulate(
    item: Item, inputs: list[Floats], quantities: Quantities, along: Floats | None = None
) -> Floats:
    """Quantities by a categorical item's codes by the points that `inputs` are for."""
    n_codes, n_varying = len(item.categories or ()), len(inputs) - item.family.has_cuts
    codes = np.arange(float(n_codes)).repeat(len(inputs[0]))
    tiled = [*(np.tile(a, n_codes) for a in inputs[:n_varying]), *inputs[n_varying:]]
    place = None if along is None else np.tile(along, n_codes)
    table = quantities(Position(item.family, codes, tiled, place))
    return np.ascontiguousarray(table).reshape(-1, n_codes, len(inputs[0]))


class ItemNodes(NamedTuple):
    item: Item
    rows: Ints
    """Those who answered."""
    y: Floats
    bounds: Ints
    """Where each one's nodes start, and where the last one's end."""
    at: Ints | slice
    """The nodes' places among everyone's."""
    weights: Floats
    z: Floats
    """Points by factors."""
    inputs: list[Floats]
    points: Ints | None = None
    """Each node's place in `z` and `inputs`, if nodes share them."""

    def singly(self, weights: Floats) -> ItemNodes:
        """Each node as a respondent of its own, with a new weight."""
        sizes = np.diff(self.bounds)
        rows, y = self.rows.repeat(sizes), self.y.repeat(sizes)
        return self._replace(rows=rows, y=y, bounds=np.arange(len(y) + 1), weights=weights)

    def means(self, quantities: Quantities, along: Floats | None = None) -> Floats:
        """Quantities by respondents. Positions have the place `along`, by default the location."""
        if self.points is not None:
            return self.looked_up(tabulate(self.item, self.inputs, quantities, along))
        if along is None and (found := self._interpolated(quantities)) is not None:
            return found
        family, bounds = self.item.family, self.bounds
        n_varying = len(self.inputs) - family.has_cuts
        ends = np.unique(np.searchsorted(bounds, np.arange(_BLOCK, bounds[-1], _BLOCK)))
        blocks = []
        for first, last in pairwise([0, *ends[ends < len(self.y)], len(self.y)]):
            at, own = slice(bounds[first], bounds[last]), bounds[first : last + 1]
            inputs = [*(a[at] for a in self.inputs[:n_varying]), *self.inputs[n_varying:]]
            y, place = self.y[first:last].repeat(np.diff(own)), None if along is None else along[at]
            values = quantities(Position(family, y, inputs, place)) * self.weights[at]
            blocks.append(np.add.reduceat(values, own[:-1] - own[0], axis=1))
        return np.hstack(blocks)

    def looked_up(self, table: Floats) -> Floats:
        """`means`, from what `tabulate` gives at the shared points."""
        out = np.empty((len(table), len(self.y)))
        item_means(table, self.y.astype(np.int64), self.bounds, self.points, self.weights, out)
        return out

    def _interpolated(self, quantities: Quantities) -> Floats | None:
        """With few possible answers and only the location varying, a small table is far quicker."""
        family, n_codes = self.item.family, len(self.item.categories or ())
        location, *others = self.inputs[: len(self.inputs) - family.has_cuts]
        if not 0 < 2 * n_codes * _KNOTS < len(location) or any(map(np.ptp, others)):
            return None
        low = location.min()
        if not (step := (location.max() - low) / (_KNOTS - 5)) > 0:
            return None
        knots = low + step * np.arange(-1, _KNOTS - 1)
        inputs = [knots, *(np.full_like(knots, a[0]) for a in others)]
        table = tabulate(self.item, inputs + self.inputs[len(inputs) :], quantities)
        errors = 3 / 128 * np.abs(np.diff(table, 4)) / (1 + np.abs(table[..., 2:-2]))
        if not errors.max() < _TOLERANCE:
            return None
        out, places = np.zeros((len(table), len(self.y))), 1 + (location - low) / step
        add_interpolated(table, self.y.astype(np.int64), places, self.weights, self.bounds, out)
        return out
