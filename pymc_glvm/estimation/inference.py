"""What follows from the estimates and is costly: computed on first use, and kept."""

from functools import cached_property

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import warn
from pymc_glvm.estimation import choice, identification
from pymc_glvm.estimation.adaptive import Importance, power_of_two
from pymc_glvm.estimation.information import Information, information, score_variance
from pymc_glvm.estimation.linalg import sandwich
from pymc_glvm.estimation.loglik import Loglik, importance_loglik
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.quadrature import refine
from pymc_glvm.estimation.ripples import without_ripples
from pymc_glvm.estimation.rules import Quadrature, Rule
from pymc_glvm.parallel import serial_blas
from pymc_glvm.progress import progress
from pymc_glvm.spec.data import Respondents

_MOST_AT_A_BOUNDARY = 2**9


def posterior_rule(
    problem: Problem, data: Respondents, values: Floats, seed: int, share: float = 1.0
) -> Rule:
    """A rule that is accurate for each respondent: quadrature if that is affordable. `share` is
    that of `choice.lattice_cost`."""
    cost = choice.sampling_cost(problem, data)
    # For one pass. Checking the rule takes several more.
    budget = min(max(2e8, 64 * cost), max(1e7, 512 * cost))
    # Stretching is harmless to a sum, but its error all falls on the few who lie far out.
    if lattice := choice.affordable_lattice(problem, data, values, budget, share, is_even=True):
        return refine(choice.quadrature_rule(problem, data, values, None, lattice, share), values)[
            0
        ]
    n_nodes = power_of_two(1e9 / cost, 128, 2048)
    # A rare heavy node would throw a score far off. With many factors, the cure costs more.
    is_wide = problem.structure.n_factors <= 10
    return Importance(problem, data, values, n_nodes, np.random.default_rng(seed), is_wide)


class Inference:
    """The log-likelihood and the covariance of the estimates, at a maximum."""

    def __init__(
        self,
        problem: Problem,
        data: Respondents,
        values: Floats,
        seed: int,
        rule: Quadrature | None = None,
        loglik: Loglik | None = None,
        patterns: Respondents | None = None,
        *,
        is_degenerate: bool = False,
        shows_progress: bool = False,
    ) -> None:
        """`data` has the rows that count. Quadrature passes on its log-likelihood, and its
        rule if that suits `values`."""
        self.problem, self.data, self.values, self.seed = problem, data, values, seed
        self._rule, self._loglik = rule, loglik
        self.patterns = data.merged() if patterns is None else patterns
        self._has_warned, self._is_degenerate, self._shows_progress = (
            False,
            is_degenerate,
            shows_progress,
        )

    def note_degeneracy(self) -> None:
        """The user is being told that this is no proper maximum."""
        self._has_warned = self._is_degenerate = True

    @cached_property
    def loglik(self) -> Loglik:
        if self._loglik is not None:
            return self._loglik
        # At a boundary the posteriors have edges, and accuracy would cost minutes for nothing.
        most = [_MOST_AT_A_BOUNDARY] if self._is_degenerate else []
        with serial_blas(), progress("Log-likelihood", self._shows_progress, delay=1.5):
            rng = np.random.default_rng([self.seed, 1])
            return importance_loglik(self.problem, self.patterns, self.values, rng, *most)

    def _information_rule(self) -> Rule:
        if self._loglik is not None:
            where = self.problem, self.patterns, self.values
            rule = self._rule or refine(choice.quadrature_rule(*where), self.values)[0]
            return rule.sharpened()
        rows = self.patterns.uncrowded()
        n_nodes = power_of_two(100_000 / len(rows), 16 if len(rows) > 50_000 else 64, 4096)
        n_nodes *= 8 if self.problem.structure.curved_factors else 1  # Two modes need more.
        rng = np.random.default_rng([self.seed, 2])
        return Importance(self.problem, rows, self.values, n_nodes, rng, is_wide=True)

    @cached_property
    def _information(self) -> tuple[Information, Floats | None]:
        with serial_blas(), progress("Standard errors", self._shows_progress, delay=1.5):
            found, variance = information(rule := self._information_rule(), self.values), None
            if isinstance(rule, Quadrature) and not self._is_degenerate:
                found = without_ripples(found, rule, self.values)
            if self.problem.structure.weighting.is_survey:
                variance = score_variance(
                    rule.on(self.data, self.values), self.values, found.expansion
                )
        return found, variance

    @property
    def information(self) -> Information:
        return self._information[0]

    @property
    def score_variance(self) -> Floats | None:
        """In a survey design, the middle of the sandwich."""
        return self._information[1]

    @cached_property
    def _inverse(self) -> tuple[Floats, list[int]]:
        with serial_blas():
            covariance, lost = identification.invert_information(self.information)
            if self.score_variance is not None:
                covariance = sandwich(covariance, self.score_variance)
        covariance[lost, :] = covariance[:, lost] = np.nan
        return covariance, lost

    def undetermined(self) -> list[str]:
        """What the observed information says is undetermined. Asking counts as telling the user."""
        self._has_warned, (covariance, lost), table = True, self._inverse, self.problem.table
        small = identification.small_scales(self.problem.structure, self.values)
        # With this error in its log, a variance is less than one standard error above zero.
        vague = [at for at in small if not np.diag(covariance)[table.free[at]] < 0.5**2]
        if vague and set(lost) <= set(table.free[vague]):
            return [identification.collapsed(table.entries[at].row) for at in vague]
        return [identification.undetermined(table, lost)] if lost else []

    @cached_property
    def covariance(self) -> Floats:
        """Entries by entries, with zeros for those that are fixed."""
        if not self._has_warned:
            for problem in self.undetermined():
                warn(problem)
        free = self.problem.table.free
        return np.pad(self._inverse[0], (0, 1))[np.ix_(free, free)]
