"""One climb, from a start to an estimate, by either engine."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pymc_glvm.estimation import choice, quadrature
from pymc_glvm.estimation.inference import Inference
from pymc_glvm.estimation.loglik import Loglik
from pymc_glvm.estimation.outcome import Outcome
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.start import Start
from pymc_glvm.estimation.triangle import Triangle
from pymc_glvm.parallel import serial_blas
from pymc_glvm.progress import Report, silent
from pymc_glvm.spec import symmetry
from pymc_glvm.spec.data import Respondents
from pymc_glvm.spec.structure import Structure

if TYPE_CHECKING:
    from pymc_glvm.estimation.mixing import Mixing
    from pymc_glvm.estimation.settings import Settings

_SUBSAMPLE = 10_000


class Estimate(NamedTuple):
    method: str
    anchors: tuple[str, ...]
    outcome: Outcome
    inference: Inference
    mixing: "Mixing | None" = None


@dataclass(frozen=True)
class Job:
    """All that a climb from one start needs. It can be sent to another process."""

    problem: Problem
    """Under the structure's own constraints."""
    data: Respondents
    patterns: Respondents
    method: str
    seed: int
    max_iter: int
    settings: "Settings | None"
    is_refit: bool
    shows_progress: bool
    to_beat: float = -np.inf

    @property
    def structure(self) -> Structure:
        return self.problem.structure

    def attempt(self, start: Start, number: int, report: Report = silent) -> Estimate | None:
        """The climb from one of several starts, or None if it overflowed."""
        with serial_blas():
            try:
                return self.climb(start, number, report)
            except FloatingPointError:
                return None

    def climb(self, start: Start, number: int, report: Report) -> Estimate:
        structure, patterns = self.structure, self.patterns
        is_turnable = bool(start.anchors) and not self.is_refit
        problem = self.problem if is_turnable else self.problem.under(start.table)
        values, rule = start.values, None
        rows, lattice = self.data if self.method == "mmcem" else patterns, start.lattice
        if len(rows) > 4 * _SUBSAMPLE:
            values, lattice = self._on_subsample(problem, start, report), None
        if self.settings is None:
            first = choice.quadrature_rule(problem, rows, values, lattice=lattice)
            outcome, rule = quadrature.maximise(first, values, self.max_iter, report, self.to_beat)
        else:
            from pymc_glvm.estimation.monte_carlo import MonteCarloEM

            rng = np.random.default_rng([self.seed, 0, number])
            loop = MonteCarloEM(problem, rows, patterns, values, self.settings, rng, report)
            outcome = loop.run()
        anchors = start.anchors
        if is_turnable:
            loadings = symmetry.standardized_loadings(structure, outcome.values)
            triangle = Triangle.choose(structure, loadings, anchors)
            triangle.impose_on(outcome)
            problem, anchors, rule = problem.under(triangle.table), triangle.anchors, None
        loglik = None if outcome.loglik is None else Loglik(*outcome.loglik)
        inference = Inference(
            *(problem, self.data, outcome.values, self.seed, rule, loglik, self.patterns),
            is_degenerate=bool(outcome.problems),
            shows_progress=self.shows_progress,
        )
        return Estimate(self.method, anchors, outcome, inference)

    def _on_subsample(self, problem: Problem, start: Start, report: Report) -> np.ndarray:
        """Far from the maximum, a sample points the way as well as all rows do."""
        sample = self.patterns.sample(_SUBSAMPLE, 0)
        sample = sample.scaled(len(sample) / sample.totals.weight)
        if self.settings is None:
            rule = choice.quadrature_rule(problem, sample, start.values)
            climb = quadrature.Climb(rule, start.values, 8, report)
            climb.em()
            values = climb.point.values
        else:
            from pymc_glvm.estimation.monte_carlo import MonteCarloEM

            settings, rng = replace(self.settings, max_iter=16), np.random.default_rng(self.seed)
            loop = MonteCarloEM(problem, sample, sample, start.values, settings, rng, report)
            if (outcome := loop.run()).interrupted:
                raise KeyboardInterrupt
            values = outcome.values
        # A category or level that the sample lacks sends its parameters far off.
        is_rare = np.abs(values - start.values) > 3 * (1 + np.abs(start.values))
        return start.values if is_rare.any() else values
