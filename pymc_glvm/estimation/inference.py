"""What follows from the estimates and is costly: computed on first use, and kept."""

import math
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import warn
from pymc_glvm.estimation import choice, identification
from pymc_glvm.estimation.adaptive import AdaptivePart, Importance, Sobol, power_of_two
from pymc_glvm.estimation.information import Information, information, score_variance
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.quadrature import refine
from pymc_glvm.estimation.rules import Quadrature, Rule
from pymc_glvm.kernels.random import new_key
from pymc_glvm.parallel import serial_blas
from pymc_glvm.progress import progress
from pymc_glvm.spec.data import Respondents

LOGLIK_SE, MOST_LOGLIK_SE = 0.35, 0.5
"""The error that importance sampling aims at, and accepts. Small problems end far below both."""
_PILOT_ROWS, _PILOT_NODES = 500, 128
_MOST_NODES, _MOST_AT_A_BOUNDARY = 2**16, 2**9


class Loglik(NamedTuple):
    value: float
    se: float


def importance_loglik(
    problem: Problem,
    data: Respondents,
    values: Floats,
    rng: np.random.Generator,
    most_nodes: int = _MOST_NODES,
) -> Loglik:
    """The log-likelihood from independent replicates of each respondent's integral.

    A pilot says how many nodes it takes. Its draws are then discarded, because stopping when the
    error looks small would favour runs that missed the large weights.
    """
    data = data.uncrowded()
    trial = data.spread(_PILOT_ROWS)
    n_nodes, n_replicates = _PILOT_NODES, 2
    found = _replicated(Importance(problem, trial, values, n_nodes, rng), values, 2, rng)
    se = found.se * math.sqrt(data.totals.square_weight / trial.totals.square_weight)

    rule = Importance(problem, data, values, n_nodes, rng)
    least = min(6e7 / choice.sampling_cost(problem, data), 8192)
    while True:
        # Quasi-random points shrink the variance a little faster than their number grows.
        wanted = max(n_nodes * n_replicates * (se / LOGLIK_SE) ** (2 / 1.2), least)
        n_nodes = power_of_two(wanted / 4, 16, most_nodes)
        n_replicates = int(np.clip(math.ceil(wanted / n_nodes), 2, 4))
        found = _replicated(rule.redrawn(n_nodes), values, n_replicates, rng)
        if not (se := found.se) > MOST_LOGLIK_SE or n_nodes == most_nodes:
            return found


def _replicated(rule: Importance, values: Floats, count: int, rng: np.random.Generator) -> Loglik:
    keys = [[new_key(rng) for _ in range(count)] for _ in range(len(rule.parts))]
    value, variance = rule.parts.total(partial(_replicate, values, rule.n_nodes), keys)
    return Loglik(value, math.sqrt(variance))


def _replicate(
    values: Floats, n_nodes: int, part: AdaptivePart, keys: list[int]
) -> tuple[float, float]:
    logs = np.array([part.using(Sobol(n_nodes, key)).row_loglik(values) for key in keys])
    ratios, weights = np.exp(logs - (peak := logs.max(axis=0))), part.data.weights
    variances = ratios.var(axis=0, ddof=1) / len(keys) / ratios.mean(axis=0) ** 2
    # The log of an unbiased estimate is too low by half its relative variance.
    rows = peak + np.log(ratios.mean(axis=0)) + 0.5 * variances
    return float(weights @ rows), float(weights**2 @ variances)


def _accurate_rule(problem: Problem, data: Respondents, values: Floats) -> Quadrature:
    return refine(choice.quadrature_rule(problem, data, values), values)[0]


def posterior_rule(problem: Problem, data: Respondents, values: Floats, seed: int) -> Rule:
    """A rule that is accurate for each respondent: quadrature if that is affordable."""
    n_nodes = power_of_two(4e9 / choice.sampling_cost(problem, data), 128, 2048)
    budget = max(1e8, 2 * n_nodes * choice.sampling_cost(problem, data))
    if choice.is_affordable(problem, data, values, budget / 8):
        return _accurate_rule(problem, data, values)
    return Importance(problem, data, values, n_nodes, np.random.default_rng(seed))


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
    ) -> None:
        """`data` has the rows that count. Quadrature passes on its log-likelihood, and its
        rule if that suits `values`."""
        self.problem, self.data, self.values, self.seed = problem, data, values, seed
        self._rule, self._loglik = rule, loglik
        self.patterns = data.merged() if patterns is None else patterns
        self.has_warned = self.is_degenerate = self.shows_progress = False

    @cached_property
    def loglik(self) -> Loglik:
        if self._loglik is not None:
            return self._loglik
        # At a boundary the posteriors have edges, and accuracy would cost minutes for nothing.
        most = _MOST_AT_A_BOUNDARY if self.is_degenerate else _MOST_NODES
        with serial_blas(), progress("Log-likelihood", self.shows_progress, delay=1.5):
            rng = np.random.default_rng([self.seed, 1])
            return importance_loglik(self.problem, self.patterns, self.values, rng, most)

    def _information_rule(self) -> Rule:
        if self._loglik is not None:
            rule = self._rule or _accurate_rule(self.problem, self.patterns, self.values)
            return rule.sharpened()
        rows = self.patterns.uncrowded()
        n_nodes = power_of_two(100_000 / len(rows), 16 if len(rows) > 50_000 else 64, 4096)
        n_nodes *= 8 if self.problem.structure.curved_factors else 1  # Two modes need more.
        rng = np.random.default_rng([self.seed, 2])
        return Importance(self.problem, rows, self.values, n_nodes, rng)

    @cached_property
    def _information(self) -> tuple[Information, Floats | None]:
        with serial_blas(), progress("Standard errors", self.shows_progress, delay=1.5):
            found, variance = information(rule := self._information_rule(), self.values), None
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
        covariance, lost = identification.invert_information(self.information)
        if self.score_variance is not None:
            covariance = covariance @ self.score_variance @ covariance
        covariance[lost, :] = covariance[:, lost] = np.nan
        return covariance, lost

    def undetermined(self) -> list[str]:
        """What the observed information says is undetermined. Asking counts as telling the user."""
        self.has_warned, (covariance, lost), table = True, self._inverse, self.problem.table
        small = identification.small_scales(self.problem.structure, self.values)
        # With this error in its log, a variance is less than one standard error above zero.
        vague = [at for at in small if not np.diag(covariance)[table.free[at]] < 0.5**2]
        if vague and set(lost) <= set(table.free[vague]):
            return [identification.collapsed(table.entries[at].row) for at in vague]
        return [identification.undetermined(table, lost)] if lost else []

    @cached_property
    def covariance(self) -> Floats:
        """Entries by entries, with zeros for those that are fixed."""
        if not self.has_warned:
            for problem in self.undetermined():
                warn(problem)
        free = self.problem.table.free
        return np.pad(self._inverse[0], (0, 1))[np.ix_(free, free)]
