"""One step method for the whole posterior: the factors, the items, and the factors' scale."""

import math
from typing import Any

import numpy as np
from pymc.blocking import PointType, StatsType
from pymc.step_methods.compound import BlockedStep

from pymc_glvm.arrays import Floats
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.regression import response_matrix
from pymc_glvm.graph.priors import Priors
from pymc_glvm.kernels.chains import Schedule
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.posterior.modes import find_modes
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.symmetry import factor_vectors
from pymc_glvm.steps.base import LatentStep
from pymc_glvm.steps.conjugate import Regression, is_conjugate
from pymc_glvm.steps.expansion import FactorMove
from pymc_glvm.steps.gibbs import MengSchillingGibbs
from pymc_glvm.steps.items import ItemMetropolis

_TUNING_SWEEPS = 2
_MOST_SWEEPS = 30
_DRAWS_PER_EFFECTIVE = 2.0
_GIBBS_SCHEDULE = Schedule(2, 1)
"""The responses hold the factors back, and a further pass costs little beside the rest."""


class FactorModelSweeps(BlockedStep):
    """Sweeps over the factors and the parameters, several to a draw.

    `vars` are the free parameters and, if their draws are wanted, the factors. Otherwise the step
    keeps the factors to itself. Tuning ends by choosing how many sweeps a draw needs.
    """

    name = "factor_model_sweeps"
    default_tune_steps = 250
    stats_dtypes_shapes: dict[str, Any] = {
        "sweeps": (np.int64, []),
        "item_acceptance": (np.float64, []),
        "expansion_acceptance": (np.float64, []),
    }

    def __init__(
        self,
        vars: Any,
        data: Data,
        priors: Priors,
        latent: type[LatentStep],
        sweeps: int | None = None,
        **_: Any,
    ) -> None:
        self.vars, self.var_names = vars, tuple(variable.name for variable in vars)
        self.data, self.priors, self.problem = data, priors, Problem(priors.structure)
        self._latent, self._given_sweeps = latent.detached(priors.structure), sweeps
        self._sets = [(s, factor_vectors(priors.structure, s)) for s in priors.rotatable_sets]
        self._schedule = _GIBBS_SCHEDULE if latent is MengSchillingGibbs else Schedule(0, 1)
        self._regression = None
        if latent is MengSchillingGibbs and is_conjugate(priors.structure):
            self._regression = Regression(priors.structure, data, priors)
        self.setup_chain(np.random.default_rng(0), 0, 0)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self._latent.setup_chain(self.rng, tune, draws)
        self.tune, self._sweeps = True, self._given_sweeps or _TUNING_SWEEPS
        self._z, self._chances, self._count = np.empty((0, 0)), np.ones(2), 0
        self._history: list[Floats] = []

    def _begin(self, theta: Floats) -> None:
        # Made here, in the worker, because they hold the addresses of machine code.
        self._items = ItemMetropolis(self.problem, self.data, self.priors)
        self._factors = FactorMove(self.problem, self.priors)
        conditional = self._conditional(theta)
        self._z = find_modes(conditional).main.modes
        self._latent.draw(conditional, self._z, Schedule(4, 1))
        self._home = theta, self._z.copy()
        self._items.observe(conditional, self._z, 1.0)

    def _conditional(self, theta: Floats) -> Conditional:
        return Conditional(self.problem, self.problem.table.expand(theta), self.data)

    def step(self, point: PointType) -> tuple[PointType, StatsType]:
        theta, done = point[self.var_names[0]], len(self._history)
        rate = self.tune / math.sqrt(2 + done)
        self._latent.tune = self.tune
        with np.errstate(all="ignore"):  # A proposal that overflows is rejected.
            if not self._z.size:
                self._begin(theta)
            for _ in range(self._sweeps):
                theta = self._sweep(theta, rate)
            if self.tune:
                if done < 10 or done % 8 == 0:
                    share = max(0.1, min(1.0, 10 / (done + 1)))
                    self._items.observe(self._conditional(theta), self._z, share)
                self._history.append(theta)
        drawn = dict(zip(self.var_names, (theta, self._z.T.copy()), strict=False))
        stats = (self._sweeps, *self._chances)
        return {**point, **drawn}, [dict(zip(self.stats_dtypes_shapes, stats, strict=True))]

    def _sweep(self, theta: Floats, rate: float) -> Floats:
        conditional = self._conditional(theta)
        if self._regression is None:
            self._latent.draw(conditional, self._z, self._schedule)
        else:
            assert isinstance(self._latent, MengSchillingGibbs)
            present = self._regression.present
            record = self._latent.augment(conditional, self._z, self._schedule, present=present)
            responses = response_matrix(record, 0, present)
            theta = self._regression.update(theta, self._z, responses, self.rng)
        theta = self._turned(theta, by_factors=True)
        theta, self._chances[0] = self._items.update(theta, self._z, self.rng, rate)
        self._count += 1
        # With no parameter of its own to update, the affine map is worth every other sweep.
        if len(self._factors.places) or (self._factors.size and self._count % 2):
            theta, self._z, self._chances[1] = self._factors.update(
                theta, self._z, conditional, self.rng, rate
            )
        return self._turned(theta, by_factors=False)

    def _turned(self, theta: Floats, by_factors: bool) -> Floats:
        """Turn exploratory factors back to where the preconditioners were made.

        An update stays valid if the turn before it depends only on what it conditions on: on the
        factors before the items' update, and on the parameters before the factors'.
        """
        for factors, vectors in self._sets:
            at, theta = self.problem.table.free[vectors], theta.copy()
            if by_factors:
                overlap = self._z[factors] @ self._home[1][factors].T
            else:
                overlap = (theta[at] / self.priors.scale[at] ** 2).T @ self._home[0][at]
            left, _, right = np.linalg.svd(overlap)
            turn = left @ right
            theta[at], self._z[factors] = theta[at] @ turn, turn.T @ self._z[factors]
        return theta

    def stop_tuning(self) -> None:
        self.tune, draws = False, np.array(self._history[len(self._history) // 4 :])
        if self._given_sweeps is None and len(draws) >= 20:
            slowest = _TUNING_SWEEPS * _autocorrelation_time(draws).max()
            self._sweeps = min(math.ceil(slowest / _DRAWS_PER_EFFECTIVE), _MOST_SWEEPS)


def _autocorrelation_time(draws: Floats) -> Floats:
    """Of each column, as if it were a first-order autoregression, which few draws can estimate."""

    def from_lag(lag: int) -> Floats:
        jumps = ((draws[lag:] - draws[:-lag]) ** 2).mean(axis=0)
        return lag * np.maximum(4 * draws.var(axis=0) / np.maximum(jumps, 1e-300) - 1, 1.0)

    # Neighbouring draws hide a slow drift under fast noise. The longer lag sees it, but is itself
    # noise unless its autocorrelation is over a half.
    near, far = from_lag(1), from_lag(4)
    return np.where(far > 12, np.maximum(near, far), near)
