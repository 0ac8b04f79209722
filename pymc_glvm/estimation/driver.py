"""One maximum-likelihood fit: the choice of engine, its starts, and the verdict on the result."""

from concurrent.futures import Executor
from contextlib import suppress
from typing import Any

import numpy as np

from pymc_glvm.arrays import Seed
from pymc_glvm.errors import ModelError, suggest, warn, whole_number
from pymc_glvm.estimation import choice, identification, limits
from pymc_glvm.estimation.job import Estimate, Job
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.search import Search
from pymc_glvm.estimation.start import Start, starting_values
from pymc_glvm.parallel import serial_blas
from pymc_glvm.progress import progress
from pymc_glvm.spec.data import Respondents
from pymc_glvm.spec.structure import Structure

METHODS = ("auto", "quadrature", "mmcem", "mcem")


def estimate(
    structure: Structure,
    data: Respondents,
    method: str,
    random_seed: Seed,
    progressbar: bool,
    max_iter: int | None = None,
    start: Start | None = None,
    starts: int | None = None,
    executor: Executor | None = None,
    **sampling: Any,
) -> Estimate:
    """`sampling` holds the Monte Carlo options, with None for those that were not given.

    A refit passes its own `start`, whose table may hold more constraints than the structure's.
    """
    method = _checked_method(structure, method, [k for k, v in sampling.items() if v is not None])
    limits.check_size(structure, data)
    max_iter = None if max_iter is None else whole_number("max_iter", max_iter)
    is_refit = start is not None
    starts = None if starts is None else whole_number("starts", starts)
    title, delay = (method.upper(), 0.0) if method.endswith("mcem") else ("Fitting", 1.0)
    with serial_blas(), progress(title, progressbar, delay) as report:
        seed, data = _root_seed(random_seed), data.counted()
        patterns = data.merged()
        start = start or starting_values(structure, patterns)
        if not start.table.n_free:
            raise ModelError("Every parameter is fixed, so there is nothing to fit. Free one.")
        problem = Problem(structure)
        if method == "auto":
            method, start = _faster_method(problem, patterns, data, start)
        settings = None
        if method != "quadrature":
            # The step methods import PyMC, which takes a second that quadrature need not spend.
            from pymc_glvm.estimation.settings import Settings

            settings = Settings.resolve(structure, max_iter=max_iter, **sampling)
        job = Job(
            problem, data, patterns, method, seed, max_iter or 1000, settings, is_refit, progressbar
        )
        best = Search(job, data.partitions.beside(executor), report).run(start, starts)
        with suppress(KeyboardInterrupt):  # The estimates are there; the rest is diagnosis.
            if settings is not None:
                from pymc_glvm.estimation.mixing import watch_chains

                problem, rng = best.inference.problem, np.random.default_rng([seed, 3])
                mixing = watch_chains(problem, data, best.outcome.values, settings.step, rng)
                best = best._replace(mixing=mixing)
        _pass_verdict(best)
    return best


def _faster_method(
    problem: Problem, patterns: Respondents, data: Respondents, start: Start
) -> tuple[str, Start]:
    budget, share = choice.monte_carlo_pass(problem, data), choice.fit_share(problem, patterns)
    lattice = choice.affordable_lattice(problem, patterns, start.values, budget, share)
    if lattice is None:
        return "mmcem", start
    return "quadrature", start._replace(lattice=lattice)


def _pass_verdict(result: Estimate) -> None:
    outcome, inference = result.outcome, result.inference
    structure = inference.problem.structure
    is_clean = outcome.converged and identification.is_plainly_identified(structure, inference.data)
    is_clean = is_clean and not identification.small_scales(structure, outcome.values)
    if not (outcome.problems or is_clean or outcome.is_cut_short):
        outcome.problems = tuple(inference.undetermined())
    if outcome.problems and not outcome.is_cut_short:
        inference.note_degeneracy()
        tried = outcome.settings["starts"]
        outcome.converged = False
        outcome.message = "there is no single interior maximum"
        outcome.message += f", in any of {tried} starts" if tried > 1 else ""
    if not outcome.converged:
        shown = " ".join(outcome.problems[:3])
        more = " See fit.record.problems for the rest." if len(outcome.problems) > 3 else ""
        warn(f"The fit did not converge: {outcome.message}. {shown}{more}".rstrip())
    elif result.mixing is not None and (complaint := result.mixing.complaint):
        warn(complaint)


def _checked_method(structure: Structure, method: str, given: list[str]) -> str:
    if method not in METHODS:
        hint = suggest(method, METHODS)
        raise ModelError(f"method must be one of {METHODS}, not {method!r}.{hint}")
    if method == "quadrature":
        limits.check_quadrature(structure)
        if given:
            raise ModelError(f"{given[0]} is an option of the methods 'mmcem' and 'mcem' only.")
    return "mmcem" if method == "auto" and given else method


def _root_seed(random_seed: Seed) -> int:
    """An integer that reproduces the fit when it is passed back as `random_seed`."""
    if isinstance(random_seed, int | np.integer) and random_seed >= 0:
        return int(random_seed)
    return int(np.random.default_rng(random_seed).integers(2**63))
