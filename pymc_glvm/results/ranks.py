"""The residuals' ranks at all nodes, laid out for products of pairs of items."""

from functools import partial
from itertools import batched
from typing import Any

import numpy as np
from scipy import sparse

from pymc_glvm.arrays import Floats
from pymc_glvm.results.reference import ScoreTest
from pymc_glvm.results.residuals import Position
from pymc_glvm.spec.cells import Column

_PANEL = 32
"""Items in one panel of a full table. Products skip the panels of earlier items."""


def rank(position: Position) -> Floats:
    return position.polynomials(1)


class Ranks:
    """Its tables are sparse if the cells are, so a product visits only those who answered both."""

    def __init__(self, test: ScoreTest, chosen: list[int]) -> None:
        self._bounds, self._is_sparse = test.all_nodes.bounds, test.is_sparse
        self._width = len(chosen) if test.is_sparse else _PANEL
        self._panels: list[Any] = []
        """Nodes by items, times the roots of the nodes' weights."""
        self._columns: list[Column] = []
        for columns in batched(test.map("residuals", partial(_of_item, test), chosen), self._width):
            self._panels.append(panel := self._table(list(columns), self._bounds[-1]))
            self._columns += columns if test.is_sparse else [(slice(None), own) for own in panel.T]

    def _table(self, columns: list[Column], length: int) -> Any:
        if self._is_sparse:
            places, values = map(np.concatenate, zip(*columns, strict=True))
            pointers = np.cumsum([0, *(len(own) for _, own in columns)])
            return sparse.csc_array((values, places, pointers), (length, len(columns))).tocsr()
        full = np.zeros((len(columns), length), columns[0][1].dtype)
        for row, (at, own) in zip(full, columns, strict=True):
            row[at] = own
        return np.ascontiguousarray(full.T)

    def with_later(self, k: int) -> Any:
        """Rows by the items after the `k`th: the posterior means of their products with it."""
        (at, values), bounds = self._columns[k], self._bounds
        shape = len(bounds) - 1, bounds[-1]
        if isinstance(at, slice):
            own = sparse.csr_array((values.copy(), np.arange(bounds[-1]), bounds), shape)
        else:
            own = sparse.csr_array((values, at, np.searchsorted(at, bounds)), shape)
        skipped, first = divmod(k + 1, self._width)
        products = [own @ panel for panel in self._panels[skipped:]]
        products[0] = products[0][:, first:]
        return products[0] if self._is_sparse else np.hstack(products)


def _of_item(test: ScoreTest, i: int) -> Column:
    nodes = test.nodes(i)
    return nodes.at, nodes.singly(np.sqrt(nodes.weights)).means(rank)[0].astype(np.float32)
