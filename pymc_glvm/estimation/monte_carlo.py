"""Monte Carlo EM: a warm-up of EM steps, then accelerated steps whose results are averaged."""

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.estimation import diagnosis, identification
from pymc_glvm.estimation.averaging import Average, Averager, Control
from pymc_glvm.estimation.curvature import LEAST_SHARE, POINTS, Curvature
from pymc_glvm.estimation.e_step import EStep
from pymc_glvm.estimation.m_step import Expansion
from pymc_glvm.estimation.outcome import History, Outcome
from pymc_glvm.estimation.problem import Problem, Sums
from pymc_glvm.estimation.settings import Settings
from pymc_glvm.estimation.stride import Stride
from pymc_glvm.kernels.chains import Schedule
from pymc_glvm.progress import Report
from pymc_glvm.spec.data import Respondents
from pymc_glvm.steps import LatentLangevin

_WARMUP = (6, 60)
_APPROACHES = 15
_FIRST_DRAWS, _FIRST_POINTS, _MOST_DRAWS = (3, 8), 12_000, 512
_NARROW = 100.0
_LONG_RUN = 800
"""After this many draws a better curvature costs little. With skewed scores the first one's
standard errors can be far too large, and the loop would stop too soon."""
_WEAK = 0.15
"""Along a direction with less than this share of the information, the curvature changes much
within a standard error. A long run takes it again each time that its draws have quadrupled."""
_PATIENCE = 5
"""How many checks in a row must find a boundary or a flat direction before the loop gives up."""


class MonteCarloEM:
    def __init__(
        self,
        problem: Problem,
        data: Respondents,
        patterns: Respondents,
        values: Floats,
        settings: Settings,
        rng: np.random.Generator,
        report: Report,
    ) -> None:
        """`data` has the rows that get chains, and `patterns` the distinct ones."""
        self.problem, self.data, self.patterns = problem, data, patterns
        self.settings, self.rng, self.report = settings, rng, report
        self.theta = problem.table.reduce(values)
        self.history, self._stride = History(), Stride(problem, data)
        self._control, self._points = Control(), POINTS[0]
        self.average: Average | None = None
        self.curvature: Curvature | None = None
        # A chain that stands for many rows has that much more noise to average away.
        self._crowding = data.totals.square_weight / data.totals.weight

    @property
    def _first_draws(self) -> int:
        """Few, unless an iteration's fixed costs or a slow sampler would swamp them."""
        least, most = _FIRST_DRAWS
        if not (self.settings.accelerate and issubclass(self.settings.step, LatentLangevin)):
            least = most
        return self.settings.draws or int(
            np.clip(_FIRST_POINTS * self._crowding / len(self.data), least, most)
        )

    @property
    def values(self) -> Floats:
        return self.problem.table.expand(self.theta)

    def run(self) -> Outcome:
        step, averaged = self.settings.step, self.settings.averaged
        try:
            self.e_step = EStep(self.problem, self.data, self.values, step, averaged, self.rng)
            self._warm_up()
            if self.settings.accelerate:
                self._approach()
            return self._average()
        except KeyboardInterrupt:
            outcome = self._outcome("it was interrupted. These are the estimates so far")
            outcome.interrupted = outcome.is_cut_short = True
            return outcome

    def _warm_up(self) -> None:
        """EM steps, until successive ones stop pointing the same way."""
        draws = self.settings.draws or int(np.clip(4000 * self._crowding / len(self.data), 2, 64))
        previous, reversals = np.zeros_like(self.theta), 0
        while len(self.history) < min(_WARMUP[1], self.settings.max_iter):
            self.e_step.recentre = len(self.history) in (2, 5, 10, 20, 40)
            gradient, step = self._em_iteration("warm-up", draws)
            reversals += bool(gradient @ previous < 0.3 * gradient @ step)
            previous = step
            self.report(f"iteration {len(self.history)}: warming up", 0.0)
            if len(self.history) >= _WARMUP[0] and reversals >= 3:
                return

    def _approach(self) -> None:
        """Accelerated steps along EM's slow directions, until they stop gaining. The curvature
        changes on the way, and one that is far too small would make the steps oscillate."""
        draws, recent = self._first_draws, [self.theta]
        for number in range(_APPROACHES):
            centre = np.mean(recent, axis=0)
            if self.curvature and not self.curvature.is_stale(centre):
                return
            if self.curvature and number >= 2 and not self.curvature.is_stale(centre, errors=1.5):
                break  # A few draws leave this much noise.
            if number >= 2 and self._problems(self.problem.table.expand(centre)):
                break
            curvature, recent = self._update_curvature(centre), []
            for count in range(min(8, self.settings.max_iter - len(self.history))):
                self._accelerated_iteration("warm-up", curvature, draws, gain=0.7)
                recent += [self.theta] if count >= 3 else []
            if not recent:
                return
            self.report(f"iteration {len(self.history)}: warming up", 0.0)
        self._update_curvature(np.mean(recent, axis=0))

    def _average(self) -> Outcome:
        """Iterate until the average is accurate, with draws enough to get there soon."""
        settings, averager, strikes, due = self.settings, Averager(), 0, _LONG_RUN / 8
        draws, spread_over = self._first_draws, 32 if settings.accelerate else 256
        while len(self.history) < settings.max_iter:
            curvature = self.curvature or self._update_curvature(self.theta)
            self.e_step.tune = len(averager.draws) < 4
            theta = self.theta
            if settings.accelerate:
                gradient = self._accelerated_iteration("averaging", curvature, draws, gain=0.3)
            else:
                gradient, _ = self._em_iteration("averaging", draws)
            averager.add(theta, gradient, draws)
            if len(averager.draws) % 4:
                continue

            average = self.average = averager.average(curvature.information, curvature.covariance)
            is_rough = False
            # A poor curvature can itself be what calls for a very long run.
            if average.draws > due and average.draws * max(average.shortfall / 5, 1) > _LONG_RUN:
                self._points, due = POINTS[1], 4 * average.draws
                is_rough = curvature.n_points < 0.75 * POINTS[1] or curvature.shares[0] < _WEAK
            if is_rough or curvature.is_stale(average.centre):
                self._update_curvature(average.centre)
            elif average.shortfall <= 1 and not average.drifting:
                self.report(f"iteration {len(self.history)}: converged", 1.0)
                return self._outcome("the Monte Carlo error is small enough", converged=True)
            if curvature.shares[0] < 0.02 or len(averager.draws) > 40:
                strikes = strikes + 1 if self._is_hopeless(curvature) else 0
                if strikes >= _PATIENCE:
                    return self._give_up()
            if settings.draws is None and not strikes:
                wanted = average.draws * max(average.shortfall, 1) / spread_over
                draws = int(np.clip(wanted, draws, min(2 * draws, _MOST_DRAWS * self._crowding)))
            share = min(0.99, 1 / average.shortfall)
            self.report(f"iteration {len(self.history)}: {draws} draws", share)
        outcome = self._outcome(
            f"it reached the limit of {settings.max_iter} iterations with too much drift or Monte "
            "Carlo error. Raise max_iter or draws, and see plot_diagnostics(fit)",
        )
        outcome.is_cut_short = True
        return outcome

    def _give_up(self) -> Outcome:
        assert self.curvature is not None
        outcome = self._outcome("the log-likelihood has no clear maximum")
        flattest = self.curvature.axes[:, 0], self.curvature.expansion.units, self.problem.table
        outcome.problems = outcome.problems or (identification.least_determined(*flattest),)
        return outcome

    def _update_curvature(self, theta: Floats) -> Curvature:
        self.curvature = Curvature.at(self.problem, self.patterns, theta, self.rng, self._points)
        self.e_step.recentre = True
        return self.curvature

    def _is_hopeless(self, curvature: Curvature) -> bool:
        """Whether the iterates sit at a boundary, or wander along a ridge."""
        assert self.average is not None
        if self._problems(self.problem.table.expand(self.average.centre)):
            return True
        # A saddle on the way up is flat too, but only for a while.
        flat = max(LEAST_SHARE, identification.flatness(self.problem.structure, self.problem.table))
        return curvature.shares[0] <= flat and self._update_curvature(self.theta).shares[0] <= flat

    def _problems(self, values: Floats) -> list[str]:
        structure, table = self.problem.structure, self.problem.table
        found = diagnosis.boundary_problems(structure, table, self.data, values)
        if structure.covariates and self.curvature and not found:
            return diagnosis.separation_problems(self.curvature.expansion, self.data)
        return found

    def _sums(self, draws: int, order: int, control: bool = False) -> tuple[Sums, ...]:
        schedule = Schedule(self.settings.burn, draws, self.settings.thin)
        return self.e_step(self.values, schedule, order, control)

    def _em_iteration(self, stage: str, draws: int) -> tuple[Floats, Floats]:
        """An E-step, and a Newton M-step. For a regression on latent responses that is exact."""
        values, (sums,) = self.values, self._sums(draws, order=2)
        expansion = Expansion(self.problem, values, sums, self.settings.accelerate)
        gradient, noise = self.problem.gradient(values, sums), expansion.move_gradient(values, sums)
        step, amounts = expansion.solve(gradient, noise)
        gradient -= noise @ expansion.coupling
        self._take(stage, step, amounts, draws)
        if stage == "warm-up" and expansion.narrowness > _NARROW:
            self.e_step.restart = True  # Early steps move such posteriors beyond reach.
        return gradient, step

    def _accelerated_iteration(
        self, stage: str, curvature: Curvature, draws: int, gain: float
    ) -> Floats:
        # With very narrow posteriors the moves' control variate is so large that its coefficients
        # must be those of the current values.
        is_narrow = curvature.expansion.narrowness > _NARROW
        has_control = self.settings.averaged in (None, "responses")
        values, (sums, *control) = self.values, self._sums(draws, 1 + is_narrow, has_control)
        expansion = Expansion(self.problem, values, sums) if is_narrow else curvature.expansion
        gradient, *variate = (
            self.problem.gradient(values, own)
            - expansion.move_gradient(values, own) @ expansion.coupling
            for own in (sums, *control)
        )
        if variate:
            gradient = self._control(gradient, variate[0], curvature.covariance)
        step = curvature.step(gradient, self.settings.burn + draws * self.settings.thin, gain)
        self._take(stage, step, -expansion.coupling @ step, draws)
        return gradient

    def _take(self, stage: str, step: Floats, amounts: Floats, draws: int) -> None:
        """Take as much of a step as is safe, and move the chains along."""
        if not np.isfinite(step).all():
            raise FloatingPointError("The gradient is not finite.")
        before, table = self.values, self.problem.table
        length = 1 / max(1.0, self._stride(step) / 0.6, np.abs(amounts).max(initial=0) / 0.3)
        # Staying within half the way to a boundary keeps cuts and correlations away from it.
        while self.problem.structure.violation(table.expand(self.theta + 2 * length * step)):
            length /= 2
        self.theta = self.theta + length * step
        self.e_step.moves.append(length * amounts)
        self.history.add(stage, before, self.values, draws=draws)

    def _outcome(self, message: str, converged: bool = False) -> Outcome:
        table, settings = self.problem.table, self.settings
        values, errors = self.values, np.full((1, table.n_free), np.nan)
        if (average := self.average) is not None:
            errors, values = average.errors, table.expand(average.target)
            if not (converged and settings.accelerate) or self.problem.structure.violation(values):
                values = table.expand(average.centre)
        outcome = Outcome(values, self.history, converged, message, tuple(self._problems(values)))
        outcome.mc_errors = np.where(table.free >= 0, errors[:, table.free], 0.0)
        outcome.settings = {
            "step": settings.step.__name__,
            "burn": settings.burn,
            "thin": settings.thin,
            "accelerate": settings.accelerate,
            "rao_blackwell": settings.averaged or "",
        }
        return outcome
