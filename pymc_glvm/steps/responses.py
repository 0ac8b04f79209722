"""The Gibbs step's latent responses, as a matrix that is sparse if the cells are."""

from typing import Any

import numpy as np
from scipy import sparse

from pymc_glvm.arrays import Floats
from pymc_glvm.kernels.chains import Schedule
from pymc_glvm.kernels.densities import TILE
from pymc_glvm.kernels.gibbs import Record, Scratch, gibbs_sweeps
from pymc_glvm.kernels.random import new_key
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.spec.cells import SparseCells
from pymc_glvm.spec.data import Data

_CELLS = 2**19


class Responses:
    """The kernel writes a table of items by respondents. Of sparse cells it touches only those
    present, so one small table serves each chunk of rows in turn and is never cleared."""

    def __init__(self, data: Data, n_factors: int) -> None:
        y, self._data, self._scratch = data.y, data, Scratch.for_factors(n_factors)
        width = len(data)
        if isinstance(y, SparseCells):
            width = min(width, TILE * max(_CELLS // (TILE * len(y)), 1))
            self._cells = y.items * np.int64(width) + (np.arange(len(data)) % width).repeat(
                y.counts
            )
        else:
            self._missing = np.flatnonzero(np.isnan(y.dense()))
        self._table = np.zeros((len(y), 1, width))
        self._spans = [slice(first, first + width) for first in range(0, len(data), width)]
        self._chunks = [data] if width == len(data) else list(map(data.take, self._spans))

    def draw(
        self, conditional: Conditional, state: Floats, schedule: Schedule, rng: np.random.Generator
    ) -> Any:
        """Advance `state` by a schedule of one draw. Returns the responses that it was drawn from,
        as items by respondents with zeros for missing; they last until the next call."""
        y, whole, listed = self._data.y, conditional.target, []
        for span, chunk in zip(self._spans, self._chunks, strict=True):
            z, means = (np.ascontiguousarray(own[:, span]) for own in (state, whole.means))
            target = whole._replace(y=chunk.y.flat, x=chunk.x, means=means, group=chunk.group)
            record = Record(np.empty((len(z), 1, len(chunk))), self._table)
            rest = schedule, new_key(rng), record, conditional.space, self._scratch
            gibbs_sweeps(conditional.model.layout, target, z, *rest)
            state[:, span] = z
            if isinstance(y, SparseCells):
                bounds = y.pointers[span.start : span.stop + 1]
                listed.append(self._table.take(self._cells[bounds[0] : bounds[-1]]))
        if isinstance(y, SparseCells):
            return sparse.csc_array((np.concatenate(listed), y.items, y.pointers), y.shape)
        self._table.ravel()[self._missing] = 0.0
        return self._table[:, 0]
