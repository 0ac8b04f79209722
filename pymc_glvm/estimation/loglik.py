"""The log-likelihood by importance sampling, with an honest error."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.estimation import choice
from pymc_glvm.estimation.adaptive import AdaptivePart, Importance, power_of_two
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.standard_nodes import Sobol, least_to_shape
from pymc_glvm.kernels.random import new_key
from pymc_glvm.spec.data import Respondents

LOGLIK_SE, MOST_LOGLIK_SE = 0.35, 0.5
"""The error that importance sampling aims at, and accepts. Small problems end far below both."""
_PILOT_ROWS, _PILOT_NODES = 500, 64
_RATE = 1.5
"""Quasi-random points shrink the variance by about this power of their number."""


class Loglik(NamedTuple):
    value: float
    se: float


def importance_loglik(
    problem: Problem,
    data: Respondents,
    values: Floats,
    rng: np.random.Generator,
    most_nodes: int = 2**16,
) -> Loglik:
    """From independent replicates of each respondent's integral.

    A pilot says how many nodes it takes. Its draws are then discarded, because stopping when the
    error looks small would favour runs that missed the large weights.
    """
    data = data.uncrowded()
    trial, least = (
        data.spread(max(_PILOT_ROWS, len(data) // 50)),
        least_to_shape(problem.structure.n_factors),
    )
    n_nodes, count = max(_PILOT_NODES, least), 2
    se = _replicated(Importance(problem, trial, values, n_nodes, rng), values, count, rng).se
    se *= math.sqrt(data.totals.square_weight / trial.totals.square_weight)
    least = power_of_two(2e7 / choice.sampling_cost(problem, data), max(least, 32), 4096)
    while True:
        wanted = n_nodes * (count / 2 * (se / LOGLIK_SE) ** 2) ** (1 / _RATE)
        n_nodes = power_of_two(
            np.nan_to_num(wanted / 1.3, nan=0), min(least, most_nodes), most_nodes
        )
        count = 2 if n_nodes >= wanted else 3
        found = _replicated(Importance(problem, data, values, n_nodes, rng), values, count, rng)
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
