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
from pymc_glvm.estimation.grid import GridPart
from pymc_glvm.kernels.lanes import LANES, aligned_empty, aligned_zeros
from pymc_glvm.kernels.layout import Outputs
from pymc_glvm.kernels.pairs import Lists, Units, mean_scores, score_products
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.spec.cells import SparseCells, gram_of_columns
from pymc_glvm.spec.data import Data

_MOST_ROWS = 2600
"""Their pairs take 200 MiB."""
_MOST_CELLS = 32_000_000
_LEAST_SAVING = 3e7
"""In nanoseconds. It spares a small model the compiling."""


def suits(part: GridPart) -> bool:
    """Whether this way is the faster, by rough costs in nanoseconds."""
    n_rows, data, problem = int(part.distinct.block_lengths.sum()), part.data, part.problem
    if n_rows > _MOST_ROWS or len(part.distinct.examples) * part.n_nodes * problem.most_slots > _MOST_CELLS:
        return False
    n_scores, speed = float(problem.table.n_free), 0.03
    if isinstance(data.y, SparseCells):
        n_scores, speed = n_scores * data.present_share, 0.4
    n_points = len(data) * min(part.n_nodes, 20**problem.structure.n_factors)
    by_points = n_points * (speed * n_scores**2 + 3 * n_scores)
    return bool(by_points > _LEAST_SAVING + 0.5 * part.n_nodes * n_rows**2)


def score_covariance(part: GridPart, conditional: Conditional) -> Floats:
    """The weighted sum over the part's respondents."""
    units, weights, n_free = _units(part, conditional), part.data.weights, part.problem.table.n_free
    (squares, half), loglik = np.zeros((2, n_free, n_free)), np.empty(len(weights))
    for rows, own, means in _means(part, conditional, units):
        loglik[rows] = own
        squares += gram_of_columns(means, weights[rows])
    sizes = math.comb(len(units.logs) + 1, 2), n_free + len(units.places) + len(units.logs)
    score_products(units, loglik, weights, half, *(aligned_zeros(size * LANES) for size in sizes))
    return half + half.T - squares


def score_means(part: GridPart, conditional: Conditional) -> Iterator[tuple[slice, Floats]]:
    """Blocks of respondents and their gradients."""
    for rows, _, means in _means(part, conditional, _units(part, conditional)):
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
        mean_scores(units, span.start, posterior, lists, means)
        columns = sparse.csc_array((means, lists.members, lists.pointers), (n_free, len(span)))
        yield slice(span.start, span.stop), loglik, columns


def _units(part: GridPart, conditional: Conditional) -> Units:
    logs, scores, rows, places = _table_rows(part, conditional)
    pointers, used, members = part.distinct.units()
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
