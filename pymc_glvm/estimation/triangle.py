"""The triangle of zeros that identifies exploratory factors.

The engines climb without it, and it is imposed on their result. Under it, turning all loadings at
once is a narrow, curved valley whose width hangs on a few items; without it, that direction is
exactly flat and can be ignored.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
from scipy import linalg

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.errors import ModelError
from pymc_glvm.estimation.outcome import Outcome
from pymc_glvm.spec import symmetry
from pymc_glvm.spec.parameters import ParameterTable
from pymc_glvm.spec.structure import Structure


@dataclass(frozen=True)
class Triangle:
    table: ParameterTable
    """The structure's table, with the zeros."""
    anchors: tuple[str, ...]
    vectors: list[Ints]
    """For each set of factors that can turn: the positions of the coefficients that it mixes."""
    corners: list[Ints]
    """For each set: the positions of its anchors' loadings, a row for each anchor."""

    @classmethod
    def choose(
        cls, structure: Structure, loadings: Floats, preferred: tuple[str, ...] = ()
    ) -> Self:
        """Anchors for standardised `loadings`: the user's, else the `preferred` if they are nearly
        as good as any, else those that best span the factors."""
        table, all_vectors = structure.table, symmetry.rotatable_vectors(structure)
        anchors, corners = [], []
        for factors, vectors in zip(symmetry.rotatable_sets(structure), all_vectors, strict=True):
            firsts = [at for at in vectors[:, 0].tolist() if at < structure.n_item_entries]
            own = {table.entries[at].owner: row for row, at in [*enumerate(firsts)][::-1]}
            rows = _anchor_rows(structure, loadings[:, factors], sorted(own), preferred)
            anchors += [structure.items[i].name for i in rows]
            corners.append(corner := vectors[[own[i] for i in rows]])
            table = table.with_zeros([at for k, row in enumerate(corner) for at in row[k + 1 :]])
        return cls(table, tuple(anchors), all_vectors, corners)

    def turned(self, values: Floats, like: Floats | None = None) -> Floats:
        """`values` (with any leading axes) under the rotation that gives `like` its zeros."""
        turned = values.copy()
        for vectors, corner in zip(self.vectors, self.corners, strict=True):
            square = np.zeros((corner.shape[1],) * 2)
            square[: len(corner)] = (values if like is None else like)[corner]
            upper, reflectors = linalg.lapack.dgeqrf(square.T)[:2]
            rotation = linalg.lapack.dorgqr(upper, reflectors)[0] * np.where(
                upper.diagonal() < 0, -1, 1
            )
            if len(corner) < len(rotation):
                rotation[:, -1] *= np.sign(linalg.det(rotation))
            turned[..., vectors] = values[..., vectors] @ rotation
        return turned

    def imposed(self, values: Floats) -> Floats:
        return np.where(self.table.structural, 0.0, self.turned(values))

    def impose_on(self, outcome: Outcome) -> None:
        """Turn an engine's estimates, their Monte Carlo errors and their history."""
        values, history = outcome.values, outcome.history
        turned = self.turned(np.array([*history.values, values]), like=values)
        outcome.values, iterates = np.where(self.table.structural, 0.0, turned[-1]), turned[:-1]
        if outcome.mc_errors is not None and np.isfinite(outcome.mc_errors).all():
            nudged = [self.imposed(values + 1e-3 * row) for row in outcome.mc_errors]
            outcome.mc_errors = 1e3 * (np.array(nudged) - outcome.values)
        if len(history):
            history.values = list(iterates)
            changes = np.abs(np.diff(iterates[:, ~self.table.structural], axis=0)).max(axis=1)
            history.columns["largest_change"][1:] = changes.tolist()


def _anchor_rows(
    structure: Structure, loadings: Floats, usable: list[int], preferred: tuple[str, ...]
) -> list[int]:
    places = {structure.items[i].name: i for i in usable}
    size = loadings.shape[1]
    pivots = linalg.lapack.dgeqp3(loadings[usable].T)[1] - 1
    best = [usable[pivot] for pivot in pivots[:size]]
    rows = [places[name] for name in structure.anchors or preferred if name in places][:size]
    if structure.anchors is None and rows != best:
        is_weak = len(rows) < len(best) or _span(loadings[rows]) < 0.3 * _span(loadings[best])
        rows = best if is_weak else rows
    if len(rows) < size - 1:
        raise ModelError(f"{size} factors need as many anchor items that depend on them all.")
    return rows


def _span(loadings: Floats) -> float:
    """The smallest of the anchors' loadings on the diagonal, which say how well they identify."""
    return float(
        np.abs(linalg.lapack.dgeqrf(loadings.T)[0].diagonal())[: loadings.shape[1] - 1].min()
    )


def free_turns(structure: Structure, table: ParameterTable) -> list[tuple[Ints, Ints]]:
    """The positions of the coefficients of each two factors that `table` leaves free to turn."""
    sets = symmetry.rotatable_vectors(structure)
    pairs = (pair for vectors in sets for pair in combinations(vectors.T, 2))
    return [(a, b) for a, b in pairs if min(table.free[a].min(), table.free[b].min()) >= 0]


def flat_directions(structure: Structure, table: ParameterTable, values: Floats) -> Floats:
    """Free parameters by rotations: how each of the `free_turns` moves them."""
    turns = free_turns(structure, table)
    directions = np.zeros((len(turns), table.n_free))
    for direction, (a, b) in zip(directions, turns, strict=True):
        direction[table.free[a]], direction[table.free[b]] = values[b], -values[a]
    return directions.T
