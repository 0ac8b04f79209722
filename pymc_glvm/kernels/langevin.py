"""A Metropolis-adjusted Langevin sampler with its own geometry for each respondent.

In coordinates whitened by the respondent's posterior precision, the proposal is
z + δ·slope + √(δ(2 - δ))·noise. That is exact for a normal posterior at every δ, and δ = 1 draws
from it independently, so acceptance falls only with the posterior's departure from normality.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.answers import list_items
from pymc_glvm.kernels.chains import Schedule, Target, is_kept, load_prior, load_tile, prior_slope
from pymc_glvm.kernels.densities import TILE
from pymc_glvm.kernels.jit import inner, kernel
from pymc_glvm.kernels.layout import Layout, Outputs, Space
from pymc_glvm.kernels.points import over_points
from pymc_glvm.kernels.random import fill_normal, random_bits, uniform
from pymc_glvm.kernels.special import exp, select
from pymc_glvm.kernels.triangles import solve_lower, solve_upper
from pymc_glvm.kernels.vectors import add_product, add_scaled, copy, fill

TARGET_ACCEPTANCE = 0.65
STEP_RANGE = (0.02, 1.3)
_JUMP_SHARE = 0.3
_SHORT_SHARE = 0.3
"""This share of the moves is shortened at random. Long moves are nearly independent normal draws,
which seldom enter a heavy tail and then stick there; short ones walk in and out."""


class Tuning(NamedTuple):
    roots: Floats
    """Factors by factors by respondents: the lower Cholesky factor of the preconditioner."""
    step_sizes: Floats
    rate: float
    """How fast the step sizes adapt. They only leave the target invariant at zero."""
    jumps: Ints
    """Factors that are sometimes proposed afresh from the prior, to cross between modes."""


class Record(NamedTuple):
    z: Floats
    """Factors by draws by respondents."""
    acceptance: Floats
    """By draw: the sum over respondents of the acceptance probabilities."""
    nonfinite: Floats
    """By draw: the proposals rejected because their density or its gradient was not finite."""


class Scratch(NamedTuple):
    """For one tile, whose respondents run along the last axis."""

    out: Outputs
    rows: Ints
    means: Floats
    precision: Floats
    root: Floats
    z: Floats
    slope: Floats
    proposal: Floats
    move: Floats
    logp: Floats
    step_size: Floats
    delta: Floats
    """The step size of the current move."""
    ratio: Floats
    taken: Floats
    norm: Floats

    @classmethod
    def for_factors(cls, q: int) -> Scratch:
        out = Outputs(logp=np.zeros(TILE), slope=np.zeros((q, TILE)))
        means, *vectors = np.zeros((5, q, TILE))
        rows = np.zeros(TILE, np.int64)
        return cls(out, rows, means, *np.zeros((2, q, q, TILE)), *vectors, *np.zeros((6, TILE)))


@inner
def _evaluate(
    layout: Layout, target: Target, z: Floats, rows: Ints, space: Space, scratch: Scratch
) -> None:
    """Put the log posterior at `z`, and its whitened gradient, in `scratch.out`."""
    out, size, n_factors = scratch.out, len(rows), len(z)
    means, norm = scratch.means, scratch.norm
    prior_slope(z, means, scratch.precision, out.slope, size)
    fill(out.logp, 0.0, size)
    for k in range(n_factors):
        add_product(out.logp, 0.5, out.slope[k], z[k], size)
        add_product(out.logp, -0.5, out.slope[k], means[k], size)
    over_points(layout, target.coef, target.y, target.x, z, rows, norm, None, out, space)
    solve_lower(scratch.root, out.slope, size)

    # Beside a steep wall a full gradient step overshoots every time, and the chain sticks.
    fill(norm, 0.0, size)
    for k in range(n_factors):
        add_product(norm, 1.0, out.slope[k], out.slope[k], size)
    limit = math.sqrt(n_factors) + 2.0
    for k in range(n_factors):
        slope = out.slope[k]
        for j in range(size):
            slope[j] *= select(norm[j] > limit * limit, limit / math.sqrt(norm[j]), 1.0)


@inner
def _langevin_move(
    layout: Layout,
    target: Target,
    rows: Ints,
    key: int,
    length: float,
    space: Space,
    scratch: Scratch,
) -> None:
    """Propose, evaluate, and leave the log ratio of the proposal densities in `ratio`."""
    z, slope, proposal, step = scratch.z, scratch.slope, scratch.proposal, scratch.move
    delta, ratio, size = scratch.delta, scratch.ratio, len(rows)
    for j in range(size):
        delta[j] = length * scratch.step_size[j]
    fill(ratio, 0.0, size)
    for k in range(len(z)):
        move, drift = step[k], slope[k]
        fill_normal(move, key, k * size, size)
        add_product(ratio, 0.5, move, move, size)
        for j in range(size):
            move[j] = delta[j] * drift[j] + math.sqrt(delta[j] * (2.0 - delta[j])) * move[j]
        copy(proposal[k], move, size)
    solve_upper(scratch.root, proposal, size)
    for k in range(len(z)):
        add_scaled(proposal[k], 1.0, z[k], size)
    _evaluate(layout, target, proposal, rows, space, scratch)
    for k in range(len(z)):
        move, drift = step[k], scratch.out.slope[k]
        for j in range(size):
            back = move[j] + delta[j] * drift[j]
            ratio[j] -= 0.5 * back * back / (delta[j] * (2.0 - delta[j]))


@inner
def _jump_move(
    layout: Layout,
    target: Target,
    rows: Ints,
    key: int,
    factor: int,
    space: Space,
    scratch: Scratch,
) -> None:
    """The same, for a draw of one factor from its prior given the others."""
    z, proposal, pull = scratch.z, scratch.proposal, scratch.move
    ratio, size, precision = scratch.ratio, len(rows), scratch.precision[factor, factor]
    prior_slope(z, scratch.means, scratch.precision, pull, size)
    for k in range(len(z)):
        copy(proposal[k], z[k], size)
    fill_normal(ratio, key, np.int64(0), size)
    for j in range(size):
        current = pull[factor, j] / math.sqrt(precision[j])
        proposal[factor, j] += (current + ratio[j]) / math.sqrt(precision[j])
        ratio[j] = 0.5 * (ratio[j] * ratio[j] - current * current)
    _evaluate(layout, target, proposal, rows, space, scratch)


@inner
def _replace_where(taken: Floats, target: Floats, source: Floats, size: int) -> None:
    for j in range(size):
        target[j] = select(taken[j] != 0.0, source[j], target[j])


@kernel
def langevin_sweeps(
    layout: Layout,
    target: Target,
    state: Floats,
    schedule: Schedule,
    key: int,
    tuning: Tuning,
    record: Record,
    space: Space,
    scratch: Scratch,
) -> None:
    """Advance `state` (factors by respondents) in place, and record the kept draws."""
    n_factors, n_rows = state.shape
    z, slope, proposal, out = scratch.z, scratch.slope, scratch.proposal, scratch.out
    logp, delta, ratio, taken = scratch.logp, scratch.step_size, scratch.ratio, scratch.taken
    counter = 0
    for start in range(0, n_rows, TILE):
        size = load_tile(state, start, scratch.rows, z)
        rows = scratch.rows[:size]
        list_items(target.y, rows, space.listing)
        load_prior(target, rows, scratch.means, scratch.precision)
        copy(delta, tuning.step_sizes[start:], size)
        for k in range(n_factors):
            for b in range(k + 1):
                copy(scratch.root[k, b], tuning.roots[k, b, start:], size)
        _evaluate(layout, target, z, rows, space, scratch)
        for j in range(size):
            logp[j] = select(math.isnan(out.logp[j]), -math.inf, out.logp[j])
        for k in range(n_factors):
            for j in range(size):
                slope[k, j] = select(math.isfinite(out.slope[k, j]), out.slope[k, j], 0.0)

        for sweep in range(schedule.burn + schedule.draws * schedule.thin):
            move_key, accept_key = random_bits(key, counter), random_bits(key, counter + 1)
            choice = uniform(key, counter + 2) / _JUMP_SHARE
            length = min(1.0, 0.1 + 0.9 * uniform(key, counter + 3) / _SHORT_SHARE)
            counter += 4
            jumping = len(tuning.jumps) > 0 and choice < 1.0
            if jumping:
                factor = tuning.jumps[int(choice * len(tuning.jumps))]
                _jump_move(layout, target, rows, move_key, factor, space, scratch)
            else:
                _langevin_move(layout, target, rows, move_key, length, space, scratch)

            accepted, nonfinite, rate = 0.0, 0.0, 0.0 if jumping or length < 1.0 else tuning.rate
            for j in range(size):
                log_ratio = ratio[j] + out.logp[j] - logp[j]
                usable = (abs(out.logp[j]) < math.inf) & (log_ratio == log_ratio)
                chance = select(usable, exp(select(log_ratio < 0.0, log_ratio, 0.0)), 0.0)
                taken[j] = select(uniform(accept_key, j) < chance, 1.0, 0.0)
                accepted += chance
                nonfinite += select(usable, 0.0, 1.0)
                tuned = delta[j] * exp(rate * (chance - TARGET_ACCEPTANCE))
                delta[j] = min(max(tuned, STEP_RANGE[0]), STEP_RANGE[1])
            _replace_where(taken, logp, out.logp, size)
            kept = is_kept(schedule, sweep)
            for k in range(n_factors):
                _replace_where(taken, z[k], proposal[k], size)
                _replace_where(taken, slope[k], out.slope[k], size)
                if kept >= 0:
                    copy(record.z[k, kept, start:], z[k], size)
            if kept >= 0:
                record.acceptance[kept] += accepted
                record.nonfinite[kept] += nonfinite

        copy(tuning.step_sizes[start:], delta, size)
        for k in range(n_factors):
            copy(state[k, start:], z[k], size)
