"""What the two samplers of the factors share."""

from typing import NamedTuple

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.densities import TILE
from pymc_glvm.kernels.jit import inner
from pymc_glvm.kernels.vectors import copy, fill
from pymc_glvm.spec.cells import Flat


class Target(NamedTuple):
    """The factors' posterior for some respondents, at given parameters."""

    coef: Floats
    y: Flat
    x: Floats
    means: Floats
    """Factors by respondents, a priori."""
    precisions: Floats
    """Groups by factors by factors, a priori."""
    group: Ints


class Schedule(NamedTuple):
    burn: int
    draws: int
    thin: int = 1


@inner
def is_kept(schedule: Schedule, sweep: int) -> int:
    """The place of a sweep among the kept draws, or -1."""
    done = sweep + 1 - schedule.burn
    return done // schedule.thin - 1 if done > 0 and done % schedule.thin == 0 else -1


@inner
def load_tile(state: Floats, start: int, rows: Ints, z: Floats) -> int:
    """Copy the respondents from `start` on, and their factors, into a tile. Returns its size."""
    size = min(TILE, state.shape[1] - start)
    for j in range(size):
        rows[j] = start + j
    for k in range(len(state)):
        copy(z[k], state[k, start:], size)
    return size


@inner
def load_prior(target: Target, rows: Ints, means: Floats, precision: Floats) -> None:
    """Copy a tile's prior means and precisions."""
    for a in range(len(means)):
        for j in range(len(rows)):
            means[a, j] = target.means[a, rows[j]]
        for b in range(len(means)):
            for j in range(len(rows)):
                precision[a, b, j] = target.precisions[target.group[rows[j]], a, b]


@inner
def prior_slope(z: Floats, means: Floats, precision: Floats, slope: Floats, size: int) -> None:
    """Write the gradient of the log prior."""
    for a in range(len(z)):
        total = slope[a]
        fill(total, 0.0, size)
        for b in range(len(z)):
            weight, mean, value = precision[a, b], means[b], z[b]
            for j in range(size):
                total[j] += weight[j] * (mean[j] - value[j])
