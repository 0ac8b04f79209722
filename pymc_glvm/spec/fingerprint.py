"""A digest by which fits to the same answers recognise each other."""

import hashlib
from functools import partial

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.spec.data import Data, Respondents
from pymc_glvm.spec.distinct import distinct_columns
from pymc_glvm.spec.structure import Item, Structure

PARTITIONED = "partitions:"
"""Starts the fingerprint of partitioned data, which depends on how they are split."""


def fingerprint(structure: Structure, data: Respondents) -> str:
    """Equal when two likelihoods are of the same answers, in any order of the rows and items,
    and take the same answers as point masses and not densities. Saved fits hold it, so what it
    digests must not change."""
    order = sorted(range(len(structure.items)), key=lambda i: structure.items[i].name)
    if isinstance(data, Data):
        return _digest(structure, order, data.counted())
    own = data.counted().partitions.map(partial(_partition_digest, structure, order))
    return PARTITIONED + hashlib.sha256(b"".join(own)).hexdigest()


def _kind(item: Item, y: Floats) -> bytes:
    support = item.family.support
    atoms = [float(atom) for atom in support.atoms if (y == atom).any()]
    return repr((support.discrete, atoms)).encode()


def _from_zero(item: Item, y: Floats) -> Floats:
    """Categories count from 0, and counts may not."""
    return y - np.fmin.reduce(y, initial=np.inf) if item.family.support.discrete else y + 0.0


def _partition_digest(structure: Structure, order: list[int], data: Data) -> bytes:
    """It takes the rows in their order, and so needs only the present cells."""
    digest = hashlib.sha256(data.weights.astype(np.float32).tobytes())
    for i in order:
        item, (rows, y) = structure.items[i], data.y.of_item(i)
        digest.update(_kind(item, y := _from_zero(item, y)) + y.tobytes())
        digest.update(b"" if isinstance(rows, slice) else rows.tobytes())
    return digest.digest()


def _digest(structure: Structure, order: list[int], data: Data) -> str:
    def answers(i: int) -> Floats:
        return _from_zero(structure.items[i], data.y[i])

    first, place = distinct_columns(map(answers, order))
    digest = hashlib.sha256(np.bincount(place, data.weights).astype(np.float32).tobytes())
    for i in order:
        digest.update(_kind(structure.items[i], y := answers(i)))
        digest.update(np.nan_to_num(y[first] + 0.0, nan=np.inf).tobytes())
    return digest.hexdigest()
