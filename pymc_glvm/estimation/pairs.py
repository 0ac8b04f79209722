"""The posterior covariance of the scores, for many respondents who give few distinct answers.

Louis's formula multiplies every two scores at every node of every respondent. But a score depends
on the respondent only through a row of the grid's tables. So it is enough to add up the posteriors
of those who share each two rows, and to multiply once for each such pair. With bundles, that is
one addition in place of about a hundred products.
"""

import copy
import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.distinct import MOST_BUNDLED, Distinct
from pymc_glvm.estimation.grid_part import GridPart
from pymc_glvm.kernels.lanes import LANES, aligned_empty, aligned_zeros
from pymc_glvm.kernels.layout import Outputs
from pymc_glvm.kernels.pairs import Lists, Units, mean_scores, score_products
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.spec.cells import SparseCells, gram_of_columns
from pymc_glvm.spec.data import Data

_MOST_UNITS = 2600
"""Their pairs take 200 MiB."""
_MOST_CELLS = 32_000_000
_BUNDLES = MOST_BUNDLED, 9, 1
_LEAST_COST = 5e7
"""Costs are rough nanoseconds. A model below this one is spared the compiling."""


def plan(part: GridPart, conditional: Conditional) -> Distinct | None:
    """The part's rows in the bundles that suit this way, if it beats the pass over points. Larger
    bundles cost less for each respondent, and more for each node."""
    problem, data, n_free = part.problem, part.data, part.problem.table.n_free
    n_scores, speed = float(n_free), 0.03
    if isinstance(data.y, SparseCells):
        n_scores, speed = n_scores * data.present_share, 0.4
    per_point = len(data) * (speed * n_scores**2 + 3 * n_scores)
    n_cells = len(part.distinct.examples) * part.n_nodes * problem.most_slots
    if per_point * part.n_nodes < _LEAST_COST or n_cells > _MOST_CELLS:
        return None
    is_active = next(part.posteriors(conditional, 50))[2] > 0
    n_lanes = is_active.reshape(-1, LANES).any(axis=1).sum() / len(is_active)

    best, least = None, per_point * is_active.sum() / len(is_active) - 8 * n_cells
    for most in _BUNDLES:
        own = part.distinct if most == _BUNDLES[0] else Distinct(problem, data, most)
        length, n_units = len(own.rows) / len(data), np.count_nonzero(own.uses())
        by_rows = len(data) * n_lanes * (0.5 * length**2 + 1.5 * n_scores)
        by_nodes = (
            part.n_nodes / LANES * n_units * n_scores / length * (0.3 * n_units + 0.6 * n_free)
        )
        if n_units <= _MOST_UNITS:
            if by_rows + by_nodes < least:
                best, least = own, by_rows + by_nodes
            if by_nodes < by_rows:
                break
        if not len(own.bundles):
            break
    return best


def score_covariance(part: GridPart, conditional: Conditional, distinct: Distinct) -> Floats:
    """The weighted sum over the part's respondents."""
    units, weights, n_free = (
        _units(part, conditional, distinct),
        part.data.weights,
        part.problem.table.n_free,
    )
    (squares, half), loglik = np.zeros((2, n_free, n_free)), np.empty(len(weights))
    for rows, own, means in _means(part, conditional, units):
        loglik[rows] = own
        squares += gram_of_columns(means, weights[rows])
    sizes = math.comb(len(units.logs) + 1, 2), n_free + len(units.places) + len(units.logs)
    score_products(units, loglik, weights, half, *(aligned_zeros(size * LANES) for size in sizes))
    return half + half.T - squares


def score_means(
    part: GridPart, conditional: Conditional, distinct: Distinct
) -> Iterator[tuple[slice, Floats]]:
    """Blocks of respondents and their gradients."""
    for rows, _, means in _means(part, conditional, _units(part, conditional, distinct)):
        yield rows, means.T.toarray()


def _means(
    part: GridPart, conditional: Conditional, units: Units
) -> Iterator[tuple[slice, Floats, sparse.csc_array]]:
    """Blocks of respondents, their log-likelihoods, and their gradients as columns."""
    (pointers, used), n_free = units.of_respondent, part.problem.table.n_free
    longest = np.add.reduceat(np.diff(units.entries.pointers)[used], pointers[:-1]).max()
    for span, loglik, posterior in part.posteriors(conditional, max(500_000 // n_free, n_free)):
        lists = Lists(np.zeros(len(span) + 1, np.int64), np.empty(len(span) * longest, np.int32))
        means = np.empty(len(lists.members))
        mean_scores(units, span.start, posterior, lists, means, np.empty(part.n_nodes, np.int64))
        columns = sparse.csc_array((means, lists.members, lists.pointers), (n_free, len(span)))
        yield slice(span.start, span.stop), loglik, columns


def _units(part: GridPart, conditional: Conditional, distinct: Distinct) -> Units:
    logs, scores, rows, places = _table_rows(part, conditional)
    pointers, used, members = distinct.units()
    by_row = sparse.csr_array(
        (np.ones(len(rows)), (rows, np.arange(len(rows)))), (len(logs), len(rows))
    )
    entries = members @ by_row
    return Units(
        Lists(pointers, used),
        Lists(entries.indptr.astype(np.int64), entries.indices.astype(np.int32)),
        places,
        _aligned(scores),
        _aligned(members @ logs),
    )


def _table_rows(part: GridPart, conditional: Conditional) -> tuple[Floats, Floats, Ints, Ints]:
    """On the full grid: each row's log-density, and every score that is not zero throughout. Then
    the row and the free parameter of each of those."""
    problem, distinct, n_nodes = part.problem, part.distinct, part.n_nodes
    (first, last), free = problem.layout.items["slots"].T, problem.layout.slots["free"]
    items = np.arange(len(first)).repeat(distinct.lengths[:-1])
    count, examples = len(items), distinct.examples[: len(items)]

    # Each row becomes a respondent with that one answer, whose scores go by the item's slots.
    cells = SparseCells(
        distinct.answers[:count], items.astype(np.int32), np.arange(count + 1), len(first)
    )
    x, group = np.ascontiguousarray(part.data.x[:, examples]), part.data.group[examples]
    by_slot, slots = copy.copy(problem), problem.layout.slots.copy()
    slots["free"] = np.where(free < 0, -1, np.arange(len(free)) - first.repeat(last - first))
    by_slot.layout = problem.layout._replace(slots=slots)
    out = Outputs(np.zeros(count * n_nodes), scores=np.zeros((problem.most_slots, count * n_nodes)))
    alone = Conditional(
        by_slot, conditional.values, Data(cells, x, group, np.ones(count), pd.RangeIndex(count))
    )
    alone.add_items(np.tile(part.full_nodes, count), np.arange(count).repeat(n_nodes), out)
    of_items = out.scores.reshape(-1, count, n_nodes)
    rows, own = np.nonzero(of_items.any(axis=2).T)

    prior, n_examples = problem.prior, len(distinct.prior_examples)
    of_prior = prior.scores(conditional, *part.prior_points(), prior.directions(conditional.values))
    logs = np.vstack([out.logp.reshape(count, n_nodes), part.log_prior(conditional)])
    scores = np.vstack([of_items[own, rows], of_prior.reshape(-1, n_nodes)])
    # An overflow far out on the grid gives NaN where the density is zero.
    return (
        np.where(logs < np.inf, logs, -np.inf),
        np.nan_to_num(scores, posinf=0.0, neginf=0.0),
        np.concatenate([rows, np.tile(count + np.arange(n_examples), len(prior.free))]),
        np.concatenate([free[first[items[rows]] + own], prior.free.repeat(n_examples)]),
    )


def _aligned(table: Floats) -> Floats:
    aligned = aligned_empty(table.size).reshape(table.shape)
    aligned[:] = table
    return aligned
