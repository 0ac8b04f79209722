"""Compressed HDF5 arrays, written and read on several threads. The library itself would use one."""

import zlib
from collections.abc import Iterator
from itertools import batched
from typing import Any

import numpy as np

from pymc_glvm.parallel import map_parts

LEVEL = 1
_TASK, _TASKS = 16, 64
"""Chunks in a task, and tasks whose results are held at a time."""
_SAMPLE = 2000

type Tile = tuple[slice, ...]


def would_shrink(array: np.ndarray) -> bool:
    """Measurements and covariances would take long to compress, and hardly shrink."""
    if array.size <= _SAMPLE:
        return False
    starts = np.linspace(0, array.size - _SAMPLE, min(8, array.size // _SAMPLE)).astype(int)
    sample = b"".join(array.flat[start : start + _SAMPLE].tobytes() for start in starts)
    return len(zlib.compress(sample, LEVEL)) < 0.8 * len(sample)


def _rounds(dataset: Any) -> Iterator[tuple[tuple[Tile, ...], ...]]:
    return batched(batched(dataset.iter_chunks(), _TASK), _TASKS)


def _corner(tile: Tile) -> tuple[int, ...]:
    return tuple(axis.start for axis in tile)


def write(dataset: Any, array: np.ndarray) -> None:
    """Fill an empty dataset whose only filter is gzip."""
    shape, dtype = dataset.chunks, dataset.dtype

    def packed(tile: Tile) -> bytes:
        own = array[tile]
        if own.shape != shape:  # A chunk at the edge is stored whole.
            own = np.pad(own, [(0, whole - n) for whole, n in zip(shape, own.shape, strict=True)])
        return zlib.compress(np.ascontiguousarray(own, dtype).data, LEVEL)

    for tasks in _rounds(dataset):
        found = map_parts(lambda tiles: [(tile, packed(tile)) for tile in tiles], tasks)
        for tile, chunk in (pair for task in found for pair in task):
            dataset.id.write_direct_chunk(_corner(tile), chunk)


def read(dataset: Any) -> np.ndarray:
    """Any dataset. A chunk of the wrong size raises an error."""
    if dataset.compression != "gzip" or dataset.id.get_create_plist().get_nfilters() > 1:
        return np.asarray(dataset[()])
    array, shape = np.empty(dataset.shape, dataset.dtype), dataset.chunks
    size = int(np.prod(shape)) * array.itemsize

    def unpack(task: list[Any]) -> None:
        for tile, is_plain, chunk in task:
            content = chunk if is_plain else zlib.decompress(chunk, bufsize=size)
            whole, own = np.frombuffer(content, array.dtype).reshape(shape), array[tile]
            own[...] = whole[tuple(map(slice, own.shape))]

    fetch = dataset.id.read_direct_chunk
    for tasks in _rounds(dataset):
        map_parts(unpack, ([(tile, *fetch(_corner(tile))) for tile in tiles] for tiles in tasks))
    return array
