"""Draws from respondents' posteriors: weighted nodes, resampled and then moved apart."""

from dataclasses import replace
from functools import partial

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.adaptive import AdaptivePart, Importance, power_of_two
from pymc_glvm.estimation.grid_part import GridPart, Subgrids
from pymc_glvm.estimation.lattice import Lattice
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.separable import fastest_part
from pymc_glvm.estimation.standard_nodes import least_to_shape
from pymc_glvm.kernels.lanes import LANES
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.results.posteriors import ROWS_IN_TOTAL, affordable_nodes, cheaper_grid, resample
from pymc_glvm.spec.data import Data

_METROPOLIS_STEPS = 12
_NODES_PER_DRAW = 32
"""After the steps, half as many leave no bias that 100,000 draws can show."""
_SLICE_STEPS, _SLICE_WIDTH = 2, 2
"""The width counts spacings of the grid. A whole number of them covers every place equally."""
_MOST_SHRINKS, _POINTS = 100, 16_384


def posterior_draws(
    problem: Problem,
    data: Data,
    values: Floats,
    n: int,
    rng: np.random.Generator,
    may_tie: bool = False,
) -> Floats:
    """Draws by respondents by factors.

    Resampling nodes finds every mode. Steps that leave the exact posterior as it is then separate
    draws that picked the same node, and wear down the bias that a finite number of nodes leaves.
    An accurate grid leaves none, so if respondents `may_tie` they stay on its nodes.
    """
    q = problem.structure.n_factors
    if not len(data):
        return np.empty((n, 0, q))
    least = 64 if problem.structure.curved_factors else max(16, least_to_shape(q))
    least = power_of_two(4 * n, least, 2048)
    evenly = replace(data, weights=np.full(len(data), min(1, ROWS_IN_TOTAL / len(data))))
    # Categories alone put nobody far from the others, so a sample shows what grid all need.
    if problem.structure.is_categorical and not problem.structure.covariates:
        evenly = data.spread(ROWS_IN_TOTAL).unweighted()
    if (grid := cheaper_grid(problem, evenly, values, least)) is not None:
        parts = (grid if len(evenly) == len(data) else grid.on(data, values)).parts
        shifts = (rng.random(q) + np.arange(len(parts))[:, None] / len(parts)) % 1 - 0.5
        draw = partial(_from_grid, grid.lattice, values, n, may_tie)
        return np.concatenate(parts.map(draw, list(shifts), rng.spawn(len(parts))), axis=1)
    n_nodes = affordable_nodes(problem, data, least)
    if not problem.structure.curved_factors:
        n_nodes = min(n_nodes, power_of_two(_NODES_PER_DRAW * n, least, 2048))
    parts = Importance(problem, data, values, n_nodes, rng).parts
    found = parts.map(partial(_from_importance, values, n), rng.spawn(len(parts)))
    return np.concatenate(found, axis=1)


def _from_importance(
    values: Floats, n: int, part: AdaptivePart, rng: np.random.Generator
) -> Floats:
    conditional, found = part.given(values), []
    for nodes in part.nodes(conditional):
        picks = resample(nodes, rng.random((len(nodes.loglik), n))).ravel()
        z, rows, q = nodes.z[:, picks], nodes.rows[picks], len(nodes.z)
        steps = 2 / np.sqrt(q) * part.frames.scales[rows[::n]]
        logp = conditional.logp(z, rows)
        for _ in range(_METROPOLIS_STEPS):
            moves = steps @ rng.standard_normal((len(steps), q, n))
            trial = z + moves.transpose(1, 0, 2).reshape(q, -1)
            trial_logp = conditional.logp(trial, rows)
            accept = trial_logp - logp > -rng.standard_exponential(len(rows))
            z, logp = np.where(accept, trial, z), np.where(accept, trial_logp, logp)
        found.append(z.reshape(q, -1, n).T)
    return np.concatenate(found, axis=1)


def _from_grid(
    lattice: Lattice,
    values: Floats,
    n: int,
    may_tie: bool,
    part: GridPart,
    shift: Floats,
    rng: np.random.Generator,
) -> Floats:
    """On an accurate grid that is shifted at random, a node picked by weight is a posterior draw
    already. But a part's respondents share the nodes, and two short steps take them off those."""
    from pymc_glvm.kernels.picks import pick_nodes

    lattice = replace(lattice, centre=lattice.centre + shift * lattice.spacing)
    part = fastest_part(Subgrids(part.problem.structure, lattice), part.distinct)
    conditional, width = part.given(values), _SLICE_WIDTH * lattice.spacing[:, None]
    picks, scratch = np.empty((len(part.data), n), np.int64), np.empty(part.n_nodes // LANES)
    for span, _, weights in part.posteriors(conditional):
        pick_nodes(weights, rng.random((len(span), n)), scratch, picks[span.start : span.stop])
    z, rows = part.full_nodes.take(picks.ravel(), axis=1), np.arange(len(picks)).repeat(n)
    if not may_tie:
        for first in range(0, len(rows), _POINTS):
            own, who = z[:, first : first + _POINTS], rows[first : first + _POINTS]
            logp = conditional.logp(own, who)
            for _ in range(_SLICE_STEPS):
                _slice_step(conditional, own, who, logp, width, rng)
    return z.reshape(len(z), -1, n).T


def _slice_step(
    conditional: Conditional,
    z: Floats,
    rows: Ints,
    logp: Floats,
    width: Floats,
    rng: np.random.Generator,
) -> None:
    """Slice sampling in a box that shrinks towards each point. Unlike a Metropolis step it always
    moves. It updates `z` and `logp`."""
    levels, left = logp - rng.standard_exponential(len(rows)), np.arange(len(rows))
    low = -width * rng.random(z.shape)
    high = low + width
    for _ in range(_MOST_SHRINKS):
        if not len(left):
            return
        move = low + (high - low) * rng.random(low.shape)
        trial = z.take(left, axis=1) + move
        found = conditional.logp(trial, rows[left])
        is_out = found < levels[left]
        inside, out = np.flatnonzero(~is_out), np.flatnonzero(is_out)
        z[:, left[inside]], logp[left[inside]] = trial.take(inside, axis=1), found[inside]
        left, (move, low, high) = left[out], (a.take(out, axis=1) for a in (move, low, high))
        low, high = np.where(move < 0, move, low), np.where(move < 0, high, move)
