"""A symmetric matrix with a block for each item and a thin border, as an M-step's curvature is."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats, Ints

_RIDGE = 1e-11


class Stack(NamedTuple):
    """Blocks of one size."""

    places: Ints
    """Blocks by rows: where each row stands in the whole matrix. A row of zeros has -1."""
    blocks: Floats
    edges: Floats
    """Blocks by rows by the border's columns."""


class Bordered:
    """Solving with it costs time linear in the number of blocks."""

    def __init__(self, stacks: list[Stack], border: Ints, corner: Floats, size: int) -> None:
        """`border` has the places of the rows in no block, and `corner` their own entries."""
        self.stacks, self.border, self.corner, self.size = stacks, border, corner, size

    @cached_property
    def diagonal(self) -> Floats:
        diagonal = np.zeros(self.size + 1)
        for places, blocks, _ in self.stacks:
            diagonal[places] = blocks.diagonal(0, 1, 2)
        diagonal[self.border] = self.corner.diagonal()
        return diagonal[:-1]

    def last_columns(self, count: int) -> Floats:
        """Those of the border's last `count` rows."""
        columns, last = np.zeros((self.size + 1, count)), slice(len(self.border) - count, None)
        for places, _, edges in self.stacks:
            columns[places] = edges[..., last]
        columns[self.border] = self.corner[:, last]
        return columns[:-1]

    def dense(self) -> Floats:
        matrix = np.zeros((self.size + 1, self.size + 1))
        for places, blocks, _ in self.stacks:
            matrix[places[:, :, None], places[:, None]] = blocks
        matrix[:-1, self.border] = columns = self.last_columns(len(self.border))
        matrix[self.border, :-1] = columns.T
        return matrix[:-1, :-1]

    @cached_property
    def _inverses(self) -> tuple[list[tuple[Floats, Floats]], Floats]:
        """Each stack's inverse, alone and times its edges; and the inverse Schur complement."""
        found, complement = [], self.corner
        for _, blocks, edges in self.stacks:
            inverse = _inverse(blocks, blocks)
            found.append((inverse, reach := inverse @ edges))
            complement = complement - flattened(edges).T @ flattened(reach)
        return found, _inverse(complement, self.corner)

    def solve(self, vector: Floats) -> Floats:
        (inverses, last), padded = self._inverses, np.zeros(self.size + 1)
        padded[:-1], rest, solution = vector, vector[self.border], np.zeros(self.size + 1)
        owns = [padded[stack.places] for stack in self.stacks]
        for own, (_, reach) in zip(owns, inverses, strict=True):
            rest -= own.ravel() @ flattened(reach)
        solution[self.border] = rest = last @ rest
        for stack, own, (inverse, reach) in zip(self.stacks, owns, inverses, strict=True):
            solution[stack.places] = (inverse @ own[..., None])[..., 0] - reach @ rest
        return solution[:-1]


def flattened(stack: Floats) -> Floats:
    """The matrices one below another."""
    return stack.reshape(stack.shape[0] * stack.shape[1], stack.shape[2])


def _inverse(matrices: Floats, like: Floats) -> Floats:
    """With a ridge in the units of `like`'s diagonal, so that a singular matrix has one too."""
    diagonal = like.diagonal(0, -2, -1)
    scale = np.where(diagonal > 0, diagonal, 1.0) ** -0.5
    outer = scale[..., None] * scale[..., None, :]
    return np.linalg.inv(matrices * outer + _RIDGE * np.eye(scale.shape[-1])) * outer
