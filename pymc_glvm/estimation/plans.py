"""Which way to the covariance of the scores on a shared grid is fastest: over points, by roots or
by pairs. Costs are rough nanoseconds."""

from typing import NamedTuple

import numpy as np

from pymc_glvm.estimation.distinct import MOST_BUNDLED, Distinct, factor_sets
from pymc_glvm.estimation.grid_part import GridPart
from pymc_glvm.estimation.roots import squaring_costs
from pymc_glvm.kernels.lanes import LANES
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.spec.cells import SparseCells

_MOST_UNITS = 2600
"""Their pairs take 200 MiB."""
_MOST_CELLS = 40_000_000
_BUNDLES = MOST_BUNDLED, 9, 1
_LEAST_COST = 5e7
"""A model below this is spared the compiling."""


class Plan(NamedTuple):
    distinct: Distinct
    by_pairs: bool
    """Otherwise by roots."""


def plan(part: GridPart, conditional: Conditional) -> Plan | None:
    """A way from tables of the scores, if one beats the pass over points."""
    problem, data, n_free = part.problem, part.data, part.problem.table.n_free
    n_scores = n_free * data.present_share
    if isinstance(data.y, SparseCells):
        per_point = (0.3 + n_free / 1000) * n_scores**2 + 3 * n_scores
    else:
        per_point = 0.03 * n_free**2 + 3 * n_free
    if len(data) * per_point * part.n_nodes < _LEAST_COST:
        return None
    is_active = next(part.posteriors(conditional, 50))[2] > 0
    n_lanes = is_active.reshape(-1, LANES).any(axis=1).sum() / len(is_active)
    by_points = len(data) * (1.3 * per_point + 100) * is_active.sum() / len(is_active)

    sets, block = factor_sets(problem.structure)
    q, dimensions = len(sets[-1]), np.array([*map(len, sets)])[block]
    widths = np.append(np.diff(problem.layout.items["slots"]), len(problem.prior.free))
    n_cells = (part.distinct.lengths * widths) @ part.n_nodes ** (dimensions / q)
    if n_cells > _MOST_CELLS:
        return None
    # One product of each score with the posterior.
    own_lanes = ((LANES * n_lanes) ** (dimensions[:-1] / q)).mean() / LANES
    one_row = n_scores * (own_lanes + 3) + n_lanes * (2 + len(sets))
    rank = 4 * q * np.sqrt(q * max(dimensions[:-1].mean(), 1))
    by_roots = len(data) * ((rank + 2) * one_row + min(squaring_costs(rank, n_scores, n_free)))

    best, least = None, by_points - 15 * n_cells
    if by_roots < least:
        best, least = Plan(part.distinct, False), by_roots
    least -= len(data) * (one_row + min(squaring_costs(1, n_scores, n_free)))
    paired = _paired(part, n_scores, n_lanes, least)
    return best if paired is None else Plan(paired, True)


def _paired(part: GridPart, n_scores: float, n_lanes: float, to_beat: float) -> Distinct | None:
    """The part's rows in the bundles that suit pairs best, unless those are too slow. Larger
    bundles cost less for each respondent, and more for each node."""
    problem, data, n_free, best = part.problem, part.data, part.problem.table.n_free, None
    n_cells = len(part.distinct.examples) * part.n_nodes * problem.most_slots
    least = to_beat - 10 * n_cells
    for most in _BUNDLES if n_cells <= _MOST_CELLS and least > 0 else ():
        own = part.distinct if most == _BUNDLES[0] else Distinct(problem, data, most)
        length, n_units = len(own.rows) / len(data), int(np.count_nonzero(own.uses()))
        by_rows = len(data) * n_lanes * (0.5 * length**2 + 10) * (1.5 + min(n_units, 1000) / 500)
        by_rows += len(data) * part.n_nodes / LANES * (length + 5)
        by_nodes = (
            part.n_nodes / LANES * n_units * n_scores / length * (0.3 * n_units + 0.6 * n_free)
        )
        by_nodes += part.n_nodes / LANES * n_units**2  # Looking for the pairs that occur.
        if n_units <= _MOST_UNITS and by_rows + by_nodes < least:
            best, least = own, by_rows + by_nodes
        is_last = n_units <= _MOST_UNITS and by_nodes < by_rows
        if is_last or by_rows > least or not len(own.bundles):
            break
    return best
