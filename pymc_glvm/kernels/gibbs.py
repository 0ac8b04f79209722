"""Meng and Schilling's Gibbs sampler, for items that reveal a normal latent response.

Given the factors, each response is a truncated normal. Given the responses, the factors are
normal, with precision Φ⁻¹ + Σ a aᵀ / σ² summed over the items that the respondent answered.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.answers import list_items, load_answers
from pymc_glvm.kernels.chains import Schedule, Target, is_kept, load_prior, load_tile, prior_slope
from pymc_glvm.kernels.densities import TILE
from pymc_glvm.kernels.jit import inner, kernel
from pymc_glvm.kernels.layout import Bench, Layout, Space
from pymc_glvm.kernels.points import load_basis, load_inputs
from pymc_glvm.kernels.random import fill_normal, normal_below, normal_between, uniform
from pymc_glvm.kernels.special import exp, select
from pymc_glvm.kernels.triangles import cholesky, solve_lower, solve_upper
from pymc_glvm.kernels.vectors import add_at, add_scaled, copy, multiply


class Record(NamedTuple):
    """Where the kept sweeps go. The optional ones are skipped if empty."""

    z: Floats
    """Factors by draws by respondents."""
    responses: Floats = np.empty((0, 0, 0))
    """Items by draws by respondents, from which each `z` was drawn. NaN where missing."""
    means: Floats = np.empty((0, 0, 0))
    """Like `z`: the mean of the factors given the responses."""
    roots: Floats = np.empty((0, 0, 0))
    """Factors by factors by respondents: the lower Cholesky factor of their precision."""
    cursors: Ints = np.empty(0, np.int64)
    """With sparse cells: where each item's begin, if `responses` is one by draws by the present
    cells, in the order of their items. The sweeps use them up."""


class Scratch(NamedTuple):
    """For one tile, whose respondents run along the last axis."""

    rows: Ints
    z: Floats
    means: Floats
    pull: Floats
    noise: Floats
    prior: Floats
    root: Floats
    inverse_sd: Floats
    residual: Floats
    weight: Floats

    @classmethod
    def for_factors(cls, q: int) -> Scratch:
        vectors, matrices = np.zeros((4, q, TILE)), np.zeros((2, q, q, TILE))
        return cls(np.zeros(TILE, np.int64), *vectors, *matrices, *np.zeros((3, TILE)))


@inner
def _load_scale(layout: Layout, i: int, work: Floats, inverse_sd: Floats, size: int) -> None:
    """One over the sd of an item's response, or zero where the answer is missing."""
    answers, sigma = work[0], layout.items[i].sigma
    for j in range(size):
        inverse_sd[j] = select(math.isnan(answers[j]), 0.0, 1.0)
    if sigma >= 0:
        log_sd = work[1 + sigma]
        for j in range(size):
            inverse_sd[j] *= exp(-log_sd[j])


@inner
def _draw_residuals(
    layout: Layout, i: int, work: Floats, inverse_sd: Floats, key: int, counter: int, out: Floats
) -> None:
    """Draw (response - mu) / sd given the answer, or zero where it is missing."""
    item, answers = layout.items[i], work[0]
    mu = work[1 + item.mu]
    if not item.thresholded:
        for j in range(len(out)):
            out[j] = (answers[j] - mu[j]) * inverse_sd[j]
    elif item.lower < 0:
        for j in range(len(out)):
            side = 2.0 * answers[j] - 1.0
            out[j] = -side * normal_below(side * mu[j], uniform(key, counter + j))
    else:
        lower, upper = work[1 + item.lower], work[2 + item.lower]
        for j in range(len(out)):
            low, high = (lower[j] - mu[j]) * inverse_sd[j], (upper[j] - mu[j]) * inverse_sd[j]
            out[j] = normal_between(low, high, uniform(key, counter + j))
    for j in range(len(out)):
        out[j] = select(inverse_sd[j] == 0.0, 0.0, out[j])


@inner
def _add_precision(
    layout: Layout,
    coef: Floats,
    i: int,
    weight: Floats,
    places: Ints,
    precision: Floats,
    bench: Bench,
) -> None:
    first, last = layout.items[i].partials
    for one in layout.partials[first:last]:
        multiply(bench.spare[0], weight, bench.basis[one.row], len(weight))
        for other in layout.partials[first:last]:
            if other.factor <= one.factor:
                total = precision[one.factor, other.factor]
                scale = coef[one.slot] * coef[other.slot]
                add_at(total, places, scale, bench.spare[0], bench.basis[other.row], len(weight))


@kernel
def gibbs_sweeps(
    layout: Layout,
    target: Target,
    state: Floats,
    schedule: Schedule,
    key: int,
    record: Record,
    space: Space,
    scratch: Scratch,
) -> None:
    """Advance `state` (factors by respondents) in place, and record the kept draws."""
    n_factors, n_rows = state.shape
    z, means, pull, noise = scratch.z, scratch.means, scratch.pull, scratch.noise
    prior, root = scratch.prior, scratch.root
    inverse_sd, residual, weight = scratch.inverse_sd, scratch.residual, scratch.weight
    bench, bounds, cursors, counter = space.bench, space.listing.bounds, record.cursors, 0
    for start in range(0, n_rows, TILE):
        size = load_tile(state, start, scratch.rows, z)
        rows = scratch.rows[:size]
        list_items(target.y, rows, space.listing)
        load_prior(target, rows, means, prior)
        load_prior(target, rows, means, root)

        for sweep in range(schedule.burn + schedule.draws * schedule.thin):
            kept = is_kept(schedule, sweep)
            load_basis(layout, target.x, z, rows, np.int64(0), space.tile_basis)
            prior_slope(z, means, prior, pull, size)
            for listed in range(space.listing.n_items[0]):
                i, count, places = load_answers(layout, target.y, listed, rows, space)
                item = layout.items[i]
                if item.mu < 0 or not load_inputs(item, layout.slots, target.coef, count, bench):
                    continue
                _load_scale(layout, i, bench.work, inverse_sd, count)
                _draw_residuals(layout, i, bench.work, inverse_sd, key, counter, residual[:count])
                counter += count
                if sweep == 0:
                    multiply(weight, inverse_sd, inverse_sd, count)
                    _add_precision(layout, target.coef, i, weight[:count], places, root, bench)
                multiply(weight, residual, inverse_sd, count)
                for one in layout.partials[item.partials[0] : item.partials[1]]:
                    scale = target.coef[one.slot]
                    add_at(pull[one.factor], places, scale, weight, bench.basis[one.row], count)
                if kept >= 0 and record.responses.size:
                    row, first = (0, cursors[i]) if cursors.size else (i, start)
                    response, mu = record.responses[row, kept, first:], bench.work[1 + item.mu]
                    for j in range(count):
                        at = places[j] if places.size and not cursors.size else j
                        response[at] = mu[j] + residual[j] / inverse_sd[j]
            if sweep == 0:
                cholesky(root, 1e-300, size)

            # The conditional is normal, so one Newton step from the current factors is its mean.
            solve_lower(root, pull, size)
            solve_upper(root, pull, size)
            for k in range(n_factors):
                fill_normal(noise[k], key, counter, size)
                counter += size
            solve_upper(root, noise, size)
            for k in range(n_factors):
                add_scaled(z[k], 1.0, pull[k], size)
                if kept >= 0 and record.means.size:
                    copy(record.means[k, kept, start:], z[k], size)
                add_scaled(z[k], 1.0, noise[k], size)
                if kept >= 0:
                    copy(record.z[k, kept, start:], z[k], size)

        for listed in range(space.listing.n_items[0] if cursors.size else 0):
            cursors[space.listing.items[listed]] += bounds[listed + 1] - bounds[listed]
        for k in range(n_factors):
            copy(state[k, start:], z[k], size)
            if record.roots.size:
                for b in range(k + 1):
                    copy(record.roots[k, b, start:], root[k, b], size)
