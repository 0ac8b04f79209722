"""Products of the scores on a shared grid, for tables with few rows. See `estimation/pairs.py`."""

import math
from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.jit import kernel
from pymc_glvm.kernels.lanes import (
    LANES,
    above,
    copies,
    is_zero,
    load,
    plus,
    relative_exp,
    store,
    times,
    total,
)
from pymc_glvm.kernels.roots import Lists
from pymc_glvm.kernels.tables import NEGLIGIBLE

_DEPTH = -math.log(NEGLIGIBLE)


class Units(NamedTuple):
    """The rows of the grid's tables that respondents use, with the scores that each adds."""

    of_respondent: Lists
    """In rising order."""
    entries: Lists
    """By unit."""
    places: Ints
    """By entry: the free parameter."""
    scores: Floats
    """Entries by nodes."""
    logs: Floats
    """Units by nodes."""


@kernel
def score_products(
    units: Units, loglik: Floats, weights: Floats, half: Floats, pairs: Floats, scratch: Floats
) -> None:
    """Add the weighted posterior mean of score times score to `half`, which is then to be added to
    its transpose.

    It takes one lane of nodes at a time. `pairs` has a lane for each entry of a lower triangle of
    units, and `scratch` one for each free parameter, entry and unit. Both start at zero.
    """
    (n_units, n_nodes), places, n_free = units.logs.shape, units.places, len(half)
    (row_ends, used), (ends, entries) = units.of_respondent, units.entries
    sums, scores, logs = scratch, scratch[n_free * LANES :], scratch[-n_units * LANES :]
    for j in range(0, n_nodes, LANES):
        for e in range(len(places)):
            store(scores, e * LANES, load(units.scores, e * n_nodes + j))
        for g in range(n_units):
            store(logs, g * LANES, load(units.logs, g * n_nodes + j))
        for n in range(len(loglik)):
            own, joint = used[row_ends[n] : row_ends[n + 1]], copies(0.0)
            for g in own:
                joint = plus(joint, load(logs, g * LANES))
            if is_zero(above(plus(joint, copies(_DEPTH - loglik[n])), copies(0.0))):
                continue
            posterior = above(relative_exp(joint, copies(loglik[n])), copies(NEGLIGIBLE))
            posterior = times(posterior, copies(weights[n]))
            for a in range(len(own)):
                row = np.int64(own[a]) * (own[a] + 1) // 2
                for b in range(a + 1):
                    at = (row + own[b]) * LANES
                    store(pairs, at, plus(posterior, load(pairs, at)))

        for g in range(n_units):
            row, own = g * (g + 1) // 2, entries[ends[g] : ends[g + 1]]
            alone = load(pairs, (row + g) * LANES)
            if is_zero(alone):
                continue
            store(pairs, (row + g) * LANES, times(alone, copies(0.5)))
            for h in range(g + 1):
                both = load(pairs, (row + h) * LANES)
                if not is_zero(both):
                    store(pairs, (row + h) * LANES, copies(0.0))
                    for e in entries[ends[h] : ends[h + 1]]:
                        at = places[np.uint64(e)] * LANES
                        store(sums, at, plus(times(both, load(scores, e * LANES)), load(sums, at)))
            for p in range(n_free):
                weighted, target = load(sums, p * LANES), half[p]
                if not is_zero(weighted):
                    store(sums, p * LANES, copies(0.0))
                    for e in own:
                        product = times(weighted, load(scores, e * LANES))
                        target[np.uint64(places[np.uint64(e)])] += total(product)
