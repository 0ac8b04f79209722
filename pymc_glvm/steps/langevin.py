"""The Langevin step, for any mix of families."""

import sys
from typing import Any

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.kernels.chains import Schedule
from pymc_glvm.kernels.langevin import Record, Scratch, Tuning, langevin_sweeps
from pymc_glvm.kernels.random import new_key
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.posterior.modes import Modes, find_modes, hop
from pymc_glvm.steps.base import Draws, LatentStep


class LatentLangevin(LatentStep):
    """A Metropolis-adjusted Langevin step in which each respondent accepts or rejects alone.

    While tuning, it sets each respondent's preconditioner to the curvature at the posterior mode,
    and adapts each step size to its acceptance rate. Build it inside `with model.to_pymc():`, and
    pass it to `pm.sample(step=...)`.

    Parameters
    ----------
    vars
        The variable `z`, which is the default.
    model
        A PyMC model from `Model.to_pymc`; by default the one in context.
    """

    name = "latent_langevin"
    stats_dtypes_shapes: dict[str, Any] = {
        "acceptance_rate": (np.float64, []),
        "step_size": (np.float64, []),
        "nonfinite": (np.float64, []),
    }

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self._geometry: Modes | None = None
        self._step_sizes = np.empty(0)
        self._tuned_sweeps = self._next_geometry = 0

    def adopt(self, geometry: Modes) -> None:
        if self._geometry is None:
            self._step_sizes = np.ones(geometry.main.modes.shape[1])
        self._geometry, self._next_geometry = geometry, sys.maxsize

    def draw(self, conditional: Conditional, state: Floats, schedule: Schedule) -> Draws:
        q, n = state.shape
        if self._geometry is None:
            self._geometry, self._step_sizes = find_modes(conditional), np.ones(n)
            self._next_geometry = 10
        elif self.tune and self._tuned_sweeps >= self._next_geometry:
            self._geometry = find_modes(conditional, self._geometry.main.modes)
            self._next_geometry = 10 + self._tuned_sweeps * 3 // 2
        rate = 2.0 / np.sqrt(4 + self._tuned_sweeps) if self.tune else 0.0
        self._tuned_sweeps += (schedule.burn + schedule.draws * schedule.thin) * self.tune

        jumps = np.array(conditional.model.structure.curved_factors, dtype=np.int64)
        if len(self._geometry.rows):
            hop(conditional, self._geometry, state, self.rng)
            jumps = np.union1d(jumps, self._geometry.rough_factors)
        if not self.may_overshoot:
            self._step_sizes.clip(max=1.0, out=self._step_sizes)
        tuning = Tuning(self._geometry.main.roots, self._step_sizes, rate, jumps)
        record = Record(np.empty((q, schedule.draws, n)), *np.zeros((2, schedule.draws)))
        langevin_sweeps(
            conditional.model.layout,
            conditional.target,
            state,
            schedule,
            new_key(self.rng),
            tuning,
            record,
            conditional.space,
            Scratch.for_factors(q),
        )
        stats = {
            "acceptance_rate": record.acceptance / n,
            "step_size": np.full(schedule.draws, self._step_sizes.mean()),
            "nonfinite": record.nonfinite,
        }
        return Draws(record.z, stats)
