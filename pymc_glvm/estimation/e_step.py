"""The Monte Carlo E-step: warm chains for every respondent, and the sums over their draws."""

from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.estimation import regression
from pymc_glvm.estimation.problem import Problem, Sums
from pymc_glvm.estimation.regression import Averaged
from pymc_glvm.kernels.chains import Schedule
from pymc_glvm.kernels.triangles import solve_lower, solve_upper
from pymc_glvm.parallel import added
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.posterior.modes import find_modes
from pymc_glvm.spec.cells import SparseCells
from pymc_glvm.spec.data import Data, Respondents
from pymc_glvm.steps import MengSchillingGibbs
from pymc_glvm.steps.base import LatentStep

_POINTS = 32_768
_NUDGE = 1e-5
_DRAWS_PER_HOP = 4
_LOST = 25.0


class Request(NamedTuple):
    """One E-step, and what the chains must do before it."""

    values: Floats
    schedule: Schedule
    order: int
    moves: list[Floats]
    """The amounts of parameter expansion since the last, which keep the chains in equilibrium."""
    restart: bool
    recentre: bool
    tune: bool
    control: bool


class Chains:
    """One part's respondents, their current factors, and the step that moves them."""

    def __init__(
        self,
        problem: Problem,
        values: Floats,
        averaged: Averaged | None,
        step: type[LatentStep],
        data: Data,
        rng: np.random.Generator,
    ) -> None:
        if 0.3 < data.present_share < 0.7:
            # Neighbours who skipped the same items let the kernels skip them too.
            data = data.take(np.argsort(np.sin(np.arange(len(data.y))) @ data.y.present))
        self.problem, self.averaged, self.data = problem, averaged, data
        self._new_step = partial(step.detached, problem.structure, rng)
        # A full table of these would double the memory that the data take.
        is_kept = averaged and isinstance(data.y, SparseCells)
        self._present = data.y.present.tocsr() if is_kept else None
        self._start(Conditional(problem, values, data))

    @property
    def present(self) -> Any:
        return self.data.y.present if self._present is None else self._present

    def _start(self, conditional: Conditional) -> None:
        self.step = self._new_step()
        self._centre(conditional, None)
        self.state = self._modes.copy()
        self.step.draw(conditional, self.state, Schedule(burn=5, draws=0))

    def _centre(self, conditional: Conditional, near: Floats | None) -> None:
        self.geometry = find_modes(conditional, near, tolerance=0.03)
        self.step.adopt(self.geometry)
        self._centred_at, self._modes = conditional.values, self.geometry.main.modes
        self._at_modes: Sums | None = None

    def run(self, request: Request) -> tuple[Sums, ...]:
        """The sums and, if it is asked for, their control variate."""
        problem, data, schedule = self.problem, self.data, request.schedule
        conditional = Conditional(problem, request.values, data)
        for amounts in request.moves:
            self.state, self._modes = (problem.moved(z, amounts) for z in (self.state, self._modes))
        if request.restart:
            self._start(conditional)
        elif request.recentre:
            self._centre(conditional, before := self._modes)
            # A chain cannot leave a mode that has dwindled away.
            is_lost = self.geometry.main.distances(before[:, :, None])[:, 0] > _LOST
            is_lost[self.geometry.rows] = False
            self.state[:, is_lost] = self._modes[:, is_lost]
        self.step.tune, self.step.may_overshoot = request.tune, not request.control
        batch, parts = max(1, _POINTS // len(data)), []
        if len(self.geometry.rows):  # The step hops between modes once for each batch.
            batch = min(batch, _DRAWS_PER_HOP)
        slope = np.zeros_like(self.state) if request.control else None
        for done in range(0, schedule.draws, batch):
            draws = min(batch, schedule.draws - done)
            piece = Schedule(0 if done else schedule.burn, draws, schedule.thin)
            parts.append(self._sums(conditional, piece, schedule.draws, request.order, slope))
        sums = added(parts)
        return (sums,) if slope is None else (sums, self._control(slope / schedule.draws))

    def _sums(
        self,
        conditional: Conditional,
        piece: Schedule,
        total: int,
        order: int,
        slope: Floats | None,
    ) -> Sums:
        """Those of some of the `total` draws. `slope` gains their log posteriors' gradients."""
        problem, data, weights = self.problem, self.data, self.data.weights / total
        if self.averaged in ("factors", "nothing"):
            assert isinstance(self.step, MengSchillingGibbs)
            record = self.step.augment(conditional, self.state, piece, present=self._present)
            return regression.augmented_sums(
                conditional, record, weights, self.averaged, self.present
            )
        z = self.step.draw(conditional, self.state, piece).z
        points = z.reshape(len(z), -1), np.tile(np.arange(len(data)), piece.draws)
        slopes = None if slope is None else -conditional.deviations(*points)[1]
        own_order = order if self.averaged is None else 1
        sums = problem.point_sums(
            conditional, *points, np.tile(weights, piece.draws), own_order, slopes
        )
        if slope is not None and slopes is not None:
            slope += slopes.reshape(z.shape).sum(axis=1)
        if own_order == order:
            return sums
        # A probit item's score given z is the regression's, with each latent response replaced by
        # its conditional mean.
        return replace(sums, hessian=regression.hessian(conditional, z, weights, self.present))

    def _control(self, slope: Floats) -> Sums:
        """A control variate, from each respondent's mean gradient of the log posterior.

        That gradient has mean zero, and a Newton step along it undoes a draw's offset from the
        mode. So the sums' derivative along that step, at a fixed point, adds no bias and cancels
        the part of their noise that is linear in the factors, which is usually most of it.
        """
        data, (modes, roots) = self.data, self.geometry.main
        slope[:, self.geometry.rows] = 0.0  # In the other mode it would be nothing but noise.
        solve_lower(roots, slope, len(data))
        solve_upper(roots, slope, len(data))
        conditional, rows = Conditional(self.problem, self._centred_at, data), np.arange(len(data))
        at = partial(self.problem.point_sums, conditional, rows=rows, weights=data.weights, order=1)
        here = self._at_modes = self._at_modes or at(modes)
        there = at(modes + _NUDGE * slope)
        gradient, moments = there.gradient - here.gradient, there.moments - here.moments
        return replace(here, gradient=gradient / _NUDGE, moments=moments / _NUDGE)


class EStep:
    def __init__(
        self,
        problem: Problem,
        data: Respondents,
        values: Floats,
        step: type[LatentStep],
        averaged: Averaged | None,
        rng: np.random.Generator,
    ) -> None:
        """`averaged` is None unless the complete data include probit items' latent responses."""
        chunks = data.split(max(min(len(data) // 2, 2000), 50), 50_000)
        start = partial(Chains, problem, values, averaged, step)
        self.chains = chunks.derive(start, rng.spawn(len(chunks)))
        self.tune = True
        self.restart = self.recentre = False
        """Whether the next E-step first starts the chains afresh, or finds their modes anew."""
        self.moves: list[Floats] = []

    def __call__(
        self, values: Floats, schedule: Schedule, order: int, control: bool = False
    ) -> tuple[Sums, ...]:
        flags = self.restart, self.recentre, self.tune, control
        request = Request(values, schedule, order, self.moves, *flags)
        self.moves, self.restart, self.recentre = [], False, False
        return self.chains.advance(methodcaller("run", request))
