"""Penalised fits: a penalty chooses the zeros, and maximum likelihood estimates the rest."""

import math
import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pymc_glvm import parallel
from pymc_glvm.arrays import Floats, Ints, Seed
from pymc_glvm.errors import ConvergenceWarning, ModelError, warn
from pymc_glvm.estimation.driver import estimate
from pymc_glvm.estimation.inference import Inference
from pymc_glvm.estimation.job import Estimate
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.quadratic import Quadratic
from pymc_glvm.estimation.sparsity import Step, penalty_path, sparse_rotation
from pymc_glvm.estimation.start import Start
from pymc_glvm.progress import Report, progress
from pymc_glvm.results.fit import Fit
from pymc_glvm.spec import symmetry
from pymc_glvm.spec.data import Data, Partitioned
from pymc_glvm.spec.parameters import ParameterTable
from pymc_glvm.spec.penalties import Penalty
from pymc_glvm.spec.structure import Structure

_MARGIN = 1.0
"""An approximate BIC this near the best could hide a better fit."""
_BATCH, _ROUNDS = 2, 5


def penalised_fit(
    structure: Structure,
    data: Data | Partitioned,
    penalty: Penalty,
    method: str,
    random_seed: Seed,
    progressbar: bool,
    max_iter: int | None = None,
    executor: Executor | None = None,
    **options: Any,
) -> Fit:
    positions = _checked_positions(structure, penalty)
    is_turned = _turns_factors(structure, positions)
    pilot = estimate(
        structure, data, method, random_seed, progressbar, max_iter, executor=executor, **options
    )
    inference = _sparsely_rotated(pilot) if is_turned else pilot.inference
    table, values = inference.problem.table, inference.values
    positions = positions[table.free[positions] >= 0]
    places = np.unique(table.free[positions])
    others = np.setdiff1d(np.arange(table.n_free), places)
    seed, price, theta = pilot.inference.seed, 0.5 * math.log(data.n_obs), table.reduce(values)

    def start(step: Step) -> tuple[Structure, Floats]:
        point = theta.copy()
        point[places] = step.relaxed
        point[others] += follow @ (step.relaxed - theta[places])
        if structure.violation(table.expand(point)):
            point[others] = theta[others]
        zeros = np.isin(table.free, places[step.penalised == 0]) | table.structural
        return _with_zeros(structure, np.flatnonzero(zeros)), table.expand(point)

    with parallel.serial_blas(), progress("Penalty", progressbar, delay=1.0) as report:
        report("finding the path", None)
        whole = Quadratic(np.zeros(len(theta)), inference.information.observed)
        quadratic, follow = whole.profiled(places, others)
        steps = penalty_path(penalty, quadratic, theta[places], price)
        if is_turned:  # Too few zeros leave a rotation free.
            n_turns = table.n_free - pilot.inference.problem.table.n_free
            steps = [s for s in steps if (s.penalised == 0).sum() >= n_turns] or _too_weak(penalty)
        refit = partial(_refit, data, pilot.method, seed, max_iter, options)

        def run(numbers: list[int]) -> list[Estimate]:
            starts = [start(steps[number]) for number in numbers]
            return list(parallel.refits(data.partitions.beside(executor), refit, starts))

        sizes = np.array([len(others) + np.count_nonzero(step.penalised) for step in steps])
        logliks = pilot.inference.loglik.value - np.array([step.drop for step in steps])
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            if penalty.strength is None:
                chosen, refits = _search(logliks, price * sizes, run, report)
            else:
                chosen = len(steps) - 1
                refits = {chosen: run([chosen])[0]}

    for number, found in refits.items():
        logliks[number] = found.inference.loglik.value
    criteria = {"n_params": sizes, "loglik": logliks, "bic": 2 * (price * sizes - logliks)}
    if structure.weighting.is_survey:
        del criteria["bic"]
    criteria["refitted"] = np.isin(np.arange(len(steps)), list(refits))
    path = _path_frame(table, positions, steps, criteria)
    return _result(penalty, pilot, refits[chosen], data, path, chosen)


def _checked_positions(structure: Structure, penalty: Any) -> Ints:
    if not isinstance(penalty, Penalty):
        raise ModelError(
            f"penalty must be MCP(...) or AdaptiveLasso(...), as in MCP('sigma'), not {penalty!r}."
        )
    if penalty.strength is None and structure.weighting.is_survey:
        raise ModelError(
            "BIC is not valid with sampling weights or clusters, so it cannot choose the "
            "penalty's strength. Pass strength=, such as 3."
        )
    return penalty.positions(structure)


def _turns_factors(structure: Structure, positions: Ints) -> bool:
    """Whether the penalty, in place of the anchors' zeros, pins a free rotation."""
    sets = [] if structure.anchors else symmetry.rotatable_sets(structure)
    if not any(np.isin(symmetry.factor_vectors(structure, f), positions).any() for f in sets):
        return False
    on_mu = structure.loading_positions()[:, [k for factors in sets for k in factors]]
    if not np.isin(on_mu[on_mu >= 0], positions).all():
        raise ModelError(
            "Exploratory factors can be rotated, so these zeros would depend on an arbitrary "
            "choice. Penalise 'mu' too, name the factors' items in a dict, or pass anchors=."
        )
    return True


def _too_weak(penalty: Penalty) -> list[Step]:
    raise ModelError(
        f"{penalty!r} sets too few loadings to zero to pin the factors' rotation. Raise strength."
    )


def _sparsely_rotated(pilot: Estimate) -> Inference:
    """The likelihood is flat along rotations, so the penalty alone decides among them."""
    old = pilot.inference
    structure, values = old.problem.structure, old.values.copy()
    standardised = symmetry.standardized_loadings(structure, values)
    for factors in symmetry.rotatable_sets(structure):
        vectors = symmetry.factor_vectors(structure, factors)
        values[vectors] = values[vectors] @ sparse_rotation(standardised[:, factors])
    loglik = old.loglik if pilot.method == "quadrature" else None
    return Inference(Problem(structure), old.data, values, old.seed, loglik=loglik)


def _with_zeros(structure: Structure, zeros: Ints) -> Structure:
    """As constraints, the zeros are seen by all that later counts, rotates or refits."""
    labels = (structure.table.labels[at] for at in zeros if not structure.table.structural[at])
    return replace(structure, fixed={**structure.fixed, **dict.fromkeys(labels, 0.0)})


def _refit(
    data: Data | Partitioned,
    method: str,
    seed: int,
    max_iter: int | None,
    options: dict[str, Any],
    start: tuple[Structure, Floats],
) -> Estimate:
    structure, values = start
    exactly = Start(structure.table, values, ())
    return estimate(structure, data, method, seed, False, max_iter, exactly, **options)


def _search(
    logliks: Floats, costs: Floats, run: Callable[[list[int]], list[Estimate]], report: Report
) -> tuple[int, dict[int, Estimate]]:
    """Refit the steps that look best until none looks better than the best that was refitted."""
    refits: dict[int, Estimate] = {}
    bic = 2 * (costs - logliks)
    for _ in range(_ROUNDS):
        near = [int(k) for k in np.argsort(bic) if bic[k] <= bic.min() + _MARGIN]
        if not (batch := [k for k in near if k not in refits][:_BATCH]):
            break
        report(f"refitting {len(refits) + len(batch)} of the path's {len(bic)} models", None)
        refits |= zip(batch, run(batch), strict=True)
        # The approximation's error grows along the path, so refits correct their neighbours.
        errors = {0: 0.0} | {k: f.inference.loglik.value - logliks[k] for k, f in refits.items()}
        known = sorted(errors)
        corrections = np.interp(np.arange(len(bic)), known, [errors[k] for k in known])
        bic = 2 * (costs - logliks - corrections)
    return min(refits, key=lambda k: (bool(refits[k].outcome.problems), bic[k])), refits


def _path_frame(
    table: ParameterTable, positions: Ints, steps: list[Step], criteria: dict[str, Any]
) -> pd.DataFrame:
    columns = np.unique(table.free[positions], return_inverse=True)[1]
    estimates = np.array([step.penalised for step in steps])[:, columns]
    by_label = dict(zip((table.labels[at] for at in positions), estimates.T, strict=True))
    return pd.DataFrame(criteria | by_label, pd.Index([s.strength for s in steps], name="strength"))


def _result(
    penalty: Penalty,
    pilot: Estimate,
    found: Estimate,
    data: Data | Partitioned,
    path: pd.DataFrame,
    chosen: int,
) -> Fit:
    structure = found.inference.problem.structure
    fit = Fit.from_estimate(structure, data, found)
    row = path.iloc[chosen, path.columns.get_loc("refitted") + 1 :]
    details = {
        "by": repr(penalty),
        "strength": float(path.index[chosen]),
        "zeros": f"{(row == 0).sum()} of {len(row)}",
        "path": path,
    }
    signs = symmetry.entry_signs(structure, symmetry.orientation(structure, found.outcome.values))
    record = replace(fit.record, penalty=details)
    record = record.reflected(structure.table.labels, signs)
    if not pilot.outcome.converged:
        message = f"the zeros rest on an unpenalised fit where {pilot.outcome.message}"
        record = replace(record, converged=False, message=message)
    elif not fit.converged:
        problems = " ".join(record.problems[:3])
        warn(
            f"The fit with the chosen zeros did not converge: {record.message}. {problems}".strip()
        )
    return replace(fit, record=record)
