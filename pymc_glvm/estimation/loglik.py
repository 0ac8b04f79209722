"""The log-likelihood by importance sampling, with an honest error."""

import math
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.estimation import choice
from pymc_glvm.estimation.adaptive import AdaptivePart, normalise, power_of_two
from pymc_glvm.estimation.axial import Axial, n_probes
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.standard_nodes import Sobol, least_to_shape
from pymc_glvm.kernels.random import new_key
from pymc_glvm.spec.data import Data, Respondents

LOGLIK_SE, MOST_LOGLIK_SE = 0.35, 0.5
"""The error that importance sampling aims at, and accepts. Small problems end far below both."""
_PILOT_ROWS, _PILOT_NODES, _PILOT_SHARE = (150, 500), 64, 0.01
_RATE = 1.5
"""Quasi-random points shrink the variance by about this power of their number."""
_CHECKED_ROWS, _CHECKED_SHARE = 1500, 0.04


class Loglik(NamedTuple):
    value: float
    se: float


class Plan(NamedTuple):
    n_nodes: int
    replicates: int
    """Quasi-random points do most in a single one."""
    has_control: bool
    checked: float = 0.0
    """With a single one, the share of the rows that get a second, to measure the error."""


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
    data, least = data.uncrowded(), least_to_shape(problem.structure.n_factors)
    trial = data.spread(int(max(np.clip(len(data) / 10, *_PILOT_ROWS), _PILOT_SHARE * len(data))))
    plan = Plan(max(_PILOT_NODES, least), 2, has_control=True)
    least = power_of_two(2e7 / choice.sampling_cost(problem, data), max(least, 32), 4096)
    cheapest = partial(_cheapest, problem, len(data), min(least, most_nodes), most_nodes)
    for _ in range(2):
        pilot = plan._replace(replicates=2, has_control=True)
        variances = _run(problem, trial, values, pilot, rng)[1]
        plan = cheapest(pilot, variances * data.totals.square_weight / trial.totals.square_weight)
        # The rate is rough, so a long run is not staked on a far extrapolation.
        if plan.n_nodes <= 2 * pilot.n_nodes or len(trial) > 2 * _PILOT_SHARE * len(data):
            break
    while True:
        logliks, variances = _run(problem, data, values, plan, rng)
        found = Loglik(float(logliks[-1]), math.sqrt(variances[-1]))
        if not found.se > MOST_LOGLIK_SE or plan.n_nodes == most_nodes:
            return found
        plan = cheapest(plan, variances)


def _cheapest(
    problem: Problem, n_rows: int, least: int, most: int, tried: Plan, variances: Floats
) -> Plan:
    """From the variances that a plan gave, without the control variate and perhaps with it."""
    checked, plans = max(_CHECKED_SHARE, _CHECKED_ROWS / n_rows), []
    for (has_control, variance), count in product(enumerate(variances), (1, 2, 3)):
        if count == 1 and checked > 0.5:
            continue
        excess = np.nan_to_num(variance / LOGLIK_SE**2, nan=0, posinf=1e9)
        wanted = tried.n_nodes * (excess * tried.replicates / count) ** (1 / _RATE)
        plan = Plan(power_of_two(wanted, least, most), count, bool(has_control), checked)
        cost = count * plan.n_nodes + has_control * n_probes(problem.structure.n_factors)
        cost *= 1 + checked if count == 1 else 1
        plans.append((max(wanted / most, 1), cost, plan))
    return min(plans)[-1]


def _run(
    problem: Problem, data: Respondents, values: Floats, plan: Plan, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The log-likelihood and its variance: without the control variate, and then with any."""
    chunks = data.split(100, 20_000)
    keys = [new_key(rng) for _ in range(len(chunks))]
    return chunks.total(partial(_chunk, problem, values, plan), keys)


def _chunk(
    problem: Problem, values: Floats, plan: Plan, data: Data, key: int
) -> tuple[Floats, Floats]:
    rng, weights = np.random.default_rng(key), data.weights
    logs, roughness = _replicates(problem, values, plan, data, rng)
    if plan.replicates > 1:
        rows, variances = _pooled(logs)
    else:
        # A few rows may hold most of the error. So those with uneven weights are checked more
        # often, and each then stands for the rows that were not.
        risk = np.nan_to_num(weights**2 * roughness)
        chances = np.minimum(plan.checked * (1 + risk / (risk.mean() or 1)) / 2, 1)
        rows, variances = logs[0], np.zeros_like(logs[0])
        if (at := np.flatnonzero(rng.random(len(data)) < chances)).size:
            again = _replicates(problem, values, plan, data.take(at), rng)[0]
            variances[:, at] = 2 * _pooled(np.vstack([logs[:, :, at], again]))[1] / chances[at]
    # The log of an unbiased estimate is too low by half its relative variance.
    return (rows + 0.5 * variances) @ weights, variances @ weights**2


def _pooled(logs: Floats) -> tuple[Floats, Floats]:
    """The log of the mean of replicates, and its variance."""
    ratios = np.exp(logs - (peak := logs.max(axis=0)))
    mean = ratios.mean(axis=0)
    return peak + np.log(mean), ratios.var(axis=0, ddof=1) / len(logs) / mean**2


def _replicates(
    problem: Problem, values: Floats, plan: Plan, data: Data, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The logs of the integrals, as replicates by estimators by respondents; and for a single
    replicate, the variance among each respondent's terms."""
    standards = [Sobol(plan.n_nodes, new_key(rng)) for _ in range(plan.replicates)]
    part = AdaptivePart(problem, values, data, standards[0])
    conditional = part.given(values)
    control = Axial.fitted(part, conditional) if plan.has_control else None
    logs, roughness = (
        np.empty((plan.replicates, 1 + plan.has_control, len(data))),
        np.empty(len(data)),
    )
    for own, nodes in zip(logs, standards, strict=True):
        for rows, _, terms in part.using(nodes).weighted(conditional):
            at, (plain, shares) = slice(rows.start, rows.stop), normalise(terms)
            own[:, at], shares = plain, shares.reshape(len(rows), -1, plan.n_nodes).sum(axis=1)
            if control is not None:
                shares -= control(nodes, rows, plain)
                # The bounds keep it positive, and bind only where the weights are hopeless.
                own[1, at] += np.log(np.nan_to_num(shares.sum(axis=1), nan=1).clip(0.5, 2))
            if plan.replicates == 1:
                roughness[at] = shares.var(axis=1)
    return logs, roughness
