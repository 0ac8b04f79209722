"""Respondents' numbers, checked against a structure: in this process, or in partitions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Bools, Floats, Ints, Seed
from pymc_glvm.parallel import Parts, added, split_rows
from pymc_glvm.spec.cells import Cells, Rows
from pymc_glvm.spec.distinct import Frequencies, distinct_columns


class Totals(NamedTuple):
    rows: int
    nbytes: int
    cells: int
    """Those that are present."""
    size: int
    """All cells."""
    weight: float
    square_weight: float
    answered: int
    """The rows that count. The rest are weighted sums over those."""
    n_obs: float
    x: Floats
    x_squares: Floats
    """About each partition's own means."""


class Respondents:
    """All that a fit may ask of its data. No row leaves its partition."""

    @property
    def partitions(self) -> Parts[Data]:
        raise NotImplementedError

    def _from(self, partitions: Parts[Data]) -> Self:
        raise NotImplementedError

    def changed(self, function: Callable[..., Data], *columns: Sequence[Any]) -> Self:
        """With `function` of each partition in its place."""
        return self._from(self.partitions.derive(function, *columns))

    def _rearranged(self, function: Callable[[Data], list[Data]]) -> Self:
        """The same answers in other rows, so that their margins still hold."""
        new = self._from(self.partitions.expand(function))
        if "margins" in vars(self):
            vars(new)["margins"] = self.margins
        return new

    @cached_property
    def _partition_totals(self) -> list[Totals]:
        return self.partitions.map(_totals)

    @cached_property
    def totals(self) -> Totals:
        return Totals._make(added(map(tuple, self._partition_totals)))

    @cached_property
    def margins(self) -> list[Frequencies]:
        """Each item's answers."""
        return list(map(Frequencies.merged, zip(*self.partitions.map(_margins), strict=True)))

    def __len__(self) -> int:
        return self.totals.rows

    @property
    def n_obs(self) -> float:
        return self.totals.n_obs

    @property
    def present_share(self) -> float:
        return self.totals.cells / max(self.totals.size, 1)

    @property
    def x_means(self) -> Floats:
        return self.totals.x / self.n_obs

    @property
    def x_sds(self) -> Floats:
        parts = (own for own in self._partition_totals if own.n_obs)
        between = sum(own.n_obs * (own.x / own.n_obs - self.x_means) ** 2 for own in parts)
        return np.sqrt((self.totals.x_squares + between) / self.n_obs)

    def split(self, least: int, most: int) -> Parts[Data]:
        """Chunks of neighbouring rows, which share the partitions' memory."""
        return self.partitions.expand(partial(Data.chunks, least=least, most=most))

    def counted(self) -> Self:
        """Without the rows that add nothing to the likelihood."""
        is_whole = all(0 < own.answered == own.rows for own in self._partition_totals)
        return self if is_whole else self._rearranged(_counted)

    def merged(self) -> Self:
        """With a partition's equal rows as one, of their total weight."""
        return self._rearranged(_merged)

    def uncrowded(self) -> Self:
        """With heavy rows split into copies. Random nodes then give a common pattern as many
        independent errors as it has respondents, within reason."""
        share = min(1, max(20_000, len(self)) / self.totals.weight)
        return self._rearranged(partial(_uncrowded, share=share))

    def sample(self, most: int, seed: Seed) -> Self:
        """About `most` rows that stand in for all, with the same total weight."""
        if len(self) <= most:
            return self
        weights = np.array([own.weight for own in self._partition_totals])
        sizes = np.ceil(most * weights / weights.sum()).astype(int)
        return self.changed(_sample, sizes.tolist(), np.random.default_rng(seed).spawn(len(sizes)))

    def spread(self, most: int) -> Self:
        """About `most` rows at even steps, whatever their weights."""
        return self if len(self) <= most else self.changed(partial(_spread, most / len(self)))

    def scaled(self, factor: float) -> Self:
        """With every weight multiplied."""
        return self.changed(partial(_scaled, factor))


@dataclass(frozen=True, eq=False)
class Data(Respondents):
    """Respondents run along the last axis of every array."""

    y: Cells
    x: Floats
    """One row for each of `Structure.covariates`."""
    group: Ints
    weights: Floats
    index: pd.Index
    cluster: Ints | None = None
    """Equal numbers for the members of a cluster."""

    @property
    def partitions(self) -> Parts[Data]:
        return Parts([self])

    def _from(self, partitions: Parts[Data]) -> Data:
        return partitions.items[0] if len(partitions) else self.take(slice(0))

    def __len__(self) -> int:
        return self.y.shape[1]

    @property
    def nbytes(self) -> int:
        return self.y.nbytes + self.x.nbytes

    @cached_property
    def answered(self) -> Bools:
        """The rows that count: those with an answer and a positive weight."""
        return (self.y.counts > 0) & (self.weights > 0)

    def take(self, rows: Rows) -> Self:
        cluster = None if self.cluster is None else self.cluster[rows]
        y, x = self.y.take(rows), np.ascontiguousarray(self.x[:, rows])
        return type(self)(y, x, self.group[rows], self.weights[rows], self.index[rows], cluster)

    def chunks(self, least: int, most: int) -> list[Self]:
        spans = split_rows(len(self), least, most)
        return [self] if len(spans) == 1 else [self.take(rows) for rows in spans]

    def unweighted(self) -> Self:
        return replace(self, weights=np.ones(len(self)))

    def patterns(self) -> tuple[Self, Ints]:
        """The distinct rows with their total weights, and each row's place among them."""
        first, place = distinct_columns([*self.y.keys(), *self.x])
        if len(first) > max(0.98 * len(self), 20_000):  # So few repeats are not worth a copy.
            return self, np.arange(len(self))
        weights = np.bincount(place, self.weights, len(first))
        return replace(self.take(first), weights=weights, cluster=None), place


@dataclass(frozen=True, eq=False)
class Partitioned(Respondents):
    """Data on the workers of a cluster."""

    held: Parts[Data]
    divisions: tuple[Any, ...] | None = None
    """The bounds of the partitions' indexes, if Dask knows them."""

    @property
    def partitions(self) -> Parts[Data]:
        return self.held

    def _from(self, partitions: Parts[Data]) -> Self:
        return type(self)(partitions, self.divisions if len(partitions) == len(self.held) else None)


def _totals(data: Data) -> Totals:
    weights, counted = data.weights, data.weights * data.answered
    return Totals(
        len(data),
        data.nbytes,
        int(data.y.counts.sum()),
        len(data.y) * len(data),
        float(weights.sum()),
        float(weights @ weights),
        int(data.answered.sum()),
        float(counted.sum()),
        x := data.x @ counted,
        (data.x - x[:, None] / (counted.sum() or 1)) ** 2 @ counted,
    )


def _margins(data: Data) -> list[Frequencies]:
    return [Frequencies.of([y], data.weights[rows]) for rows, y in data.y.columns()]


def _counted(data: Data) -> list[Data]:
    if not data.answered.any():
        return []
    return [data if data.answered.all() else data.take(np.flatnonzero(data.answered))]


def _merged(data: Data) -> list[Data]:
    return [data.patterns()[0]]


def _uncrowded(data: Data, share: float) -> list[Data]:
    copies = np.maximum(np.ceil(data.weights * share - 1e-9), 1).astype(int)
    if copies.max() == 1:
        return [data]
    return [replace(data, weights=data.weights / copies).take(np.arange(len(data)).repeat(copies))]


def _sample(data: Data, size: int, rng: np.random.Generator) -> Data:
    if len(data) <= size:
        return data
    total = data.weights.sum()
    # Systematic sampling by weight keeps every row that carries a large share.
    marks = (np.arange(size) + rng.random()) * total / size
    order = rng.permutation(len(data))
    hits = order[np.searchsorted(np.cumsum(data.weights[order]), marks).clip(max=len(data) - 1)]
    rows, counts = np.unique(hits, return_counts=True)
    return replace(data.take(rows), weights=counts * total / size)


def _spread(share: float, data: Data) -> Data:
    count = math.ceil(share * len(data))
    return data.take(np.arange(count) * (len(data) - 1) // max(count - 1, 1))


def _scaled(factor: float, data: Data) -> Data:
    return replace(data, weights=data.weights * factor)
