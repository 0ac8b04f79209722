"""Chains of the E-step at the final estimates, for diagnosis."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Floats
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.kernels.chains import Schedule
from pymc_glvm.parallel import map_parts
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.posterior.modes import find_modes
from pymc_glvm.spec.data import Data, Respondents
from pymc_glvm.steps.base import Draws, LatentStep

N_CHAINS, N_DRAWS = 4, 400
_WATCHED = 32
_PANELS = 40
"""ArviZ refuses to plot more than this many variables at once."""
SLOW_SWEEPS = 30


class Mixing(NamedTuple):
    z: Floats
    """Chains by draws by respondents by factors, for a few respondents."""
    respondents: pd.Index
    stats: dict[str, Floats]
    """Chains by draws."""
    sweeps_per_draw: float
    """How many sweeps give one effective draw, at the upper decile of those watched."""

    @property
    def complaint(self) -> str | None:
        if self.sweeps_per_draw <= SLOW_SWEEPS:
            return None
        return (
            f"The E-step's chains mix poorly: some take {self.sweeps_per_draw:.0f} sweeps for one "
            "effective draw, so mcse may be too small. Raise thin or choose another step, and see "
            "plot_diagnostics(fit)."
        )


def watch_chains(
    problem: Problem,
    data: Respondents,
    values: Floats,
    step: type[LatentStep],
    rng: np.random.Generator,
) -> Mixing:
    """Run unthinned chains for a random sample, and keep some that span the factors' range."""
    # The chains run beside their data, so they come from one partition: the largest.
    largest = int(np.argmax(data.partitions.map(len)))
    streams = [rng if k == largest else None for k in range(len(data.partitions))]
    return data.partitions.map(partial(_watch, problem, values, step), streams)[largest]


def _watch(
    problem: Problem,
    values: Floats,
    step: type[LatentStep],
    data: Data,
    rng: np.random.Generator | None,
) -> Any:
    if rng is None:
        return None
    sample = data.take(np.sort(rng.choice(len(data), min(_WATCHED, len(data)), replace=False)))

    def run(stream: np.random.Generator) -> Draws:
        conditional, sampler = (
            Conditional(problem, values, sample),
            step.detached(problem.structure, stream),
        )
        state = find_modes(conditional).main.modes
        for _ in range(3):
            sampler.draw(conditional, state, Schedule(burn=20, draws=0))
        sampler.tune = False
        return sampler.draw(conditional, state, Schedule(0, N_DRAWS))

    draws = map_parts(run, rng.spawn(N_CHAINS))
    z = np.stack([chain.z for chain in draws]).transpose(0, 2, 3, 1)
    stats = {name: np.stack([chain.stats[name] for chain in draws]) for name in draws[0].stats}
    # An AR(1) chain has this autocorrelation time. Pooled moments count stuck chains as slow.
    jumps = (np.diff(z, axis=1) ** 2).mean(axis=(0, 1))
    times = 4 * z.var(axis=(0, 1)) / np.maximum(jumps, 1e-300) - 1
    times = np.where(jumps > 0, times, np.inf).max(axis=1)

    n_kept = int(np.clip(_PANELS // z.shape[-1], 1, min(8, len(sample))))
    order = np.argsort(z.mean(axis=(0, 1, 3)))
    kept = np.sort(order[np.linspace(0, len(order) - 1, n_kept).round().astype(int)])
    return Mixing(
        np.ascontiguousarray(z[:, :, kept]),
        sample.index[kept],
        stats,
        float(np.quantile(times, 0.9, method="lower")),
    )
