"""A digest by which fits to the same answers recognise each other."""

import hashlib
from functools import partial

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.spec.data import Data, Respondents
from pymc_glvm.spec.distinct import distinct_columns
from pymc_glvm.spec.structure import Structure

PARTITIONED = "partitions:"
"""Starts the fingerprint of partitioned data, which depends on how they are split."""


def fingerprint(structure: Structure, data: Respondents) -> str:
    """Equal when two likelihoods are of the same answers, in any order of the rows and items,
    and take the same answers as point masses and not densities. Saved fits hold it, so what it
    digests must not change."""
    own = data.counted().partitions.map(partial(_digest, structure))
    if len(own) == 1:
        return own[0]
    return PARTITIONED + hashlib.sha256(repr(sorted(own)).encode()).hexdigest()


def _digest(structure: Structure, data: Data) -> str:
    order = sorted(range(len(structure.items)), key=lambda i: structure.items[i].name)

    def answers(i: int) -> Floats:
        y = data.y[i]  # Categories count from 0, counts may not.
        return y - np.fmin.reduce(y) if structure.items[i].family.support.discrete else y

    first, place = distinct_columns(map(answers, order))
    digest = hashlib.sha256(np.bincount(place, data.weights).astype(np.float32).tobytes())
    for i in order:
        y, support = answers(i), structure.items[i].family.support
        atoms = [float(atom) for atom in support.atoms if (y == atom).any()]
        digest.update(repr((support.discrete, atoms)).encode())
        digest.update(np.nan_to_num(y[first] + 0.0, nan=np.inf).tobytes())
    return digest.hexdigest()
