"""The search over starts for the best interior maximum."""

from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from pymc_glvm.errors import ModelError
from pymc_glvm.estimation.job import Estimate, Job
from pymc_glvm.estimation.start import Start, feasible, starting_values
from pymc_glvm.parallel import refits
from pymc_glvm.progress import Report
from pymc_glvm.spec import symmetry
from pymc_glvm.spec.structure import Structure

_BATCH, _MOST_STARTS, _AGREEING = 3, 10, 4
_CLEAR_MARKER = 0.3


class Search:
    def __init__(self, job: Job, executor: Executor | None, report: Report) -> None:
        self.job, self.executor, self.report = job, executor, report
        self.found: list[Estimate] = []
        self.tried = 0

    def run(self, start: Start, starts: int | None) -> Estimate:
        """From `starts` starts or, by default, until enough of them agree."""
        self._keep(self.job.attempt(start, 0, self.report))
        if not (self.job.is_refit or any(f.outcome.is_cut_short for f in self.found)):
            try:
                self._scatter(starts)
                self._reverse_factors()
            except KeyboardInterrupt:
                if not self.found:
                    raise
                outcome = self.best.outcome
                outcome.converged, outcome.interrupted, outcome.is_cut_short = False, True, True
                outcome.message = "it was interrupted. This is the best start so far"
        if not self.found:
            raise ModelError(
                "The log-likelihood overflowed from every start. Look for extreme values in the "
                "data and in fixed=, and rescale covariates that are very large."
            )
        self.best.outcome.settings["starts"] = self.tried
        return self.best

    @property
    def best(self) -> Estimate:
        return self.found[0] if len(self.found) == 1 else max(self.found, key=_merit)

    def _keep(self, result: Estimate | None) -> None:
        self.tried += 1
        self.found += [] if result is None else [result]

    def _climb(self, starts: list[Start]) -> None:
        numbers = range(self.tried, self.tried + len(starts))
        self.report(f"start {self.tried + 1}", None)
        job = self.job
        if self.found and not self.best.outcome.problems and job.settings is None:
            job = replace(job, to_beat=self.best.inference.loglik.value)
        for result in refits(self.executor, job.attempt, starts, numbers):
            if result is not None and result.outcome.interrupted:
                raise KeyboardInterrupt
            self._keep(result)

    def _scatter(self, starts: int | None) -> None:
        structure, patterns = self.job.structure, self.job.patterns
        is_sure = self.found and not self.found[0].outcome.problems and _has_one_peak(structure)
        most = starts or (1 if is_sure else _MOST_STARTS)
        while self.tried < most and (starts or not self._agree()):
            numbers = range(self.tried, min(self.tried + (starts or _BATCH), most))
            self._climb([starting_values(structure, patterns, number) for number in numbers])

    def _agree(self) -> bool:
        if len(self.found) < _AGREEING:
            return False
        if self.best.outcome.problems:
            return True
        return sum(self._is_as_good(other, self.best) for other in self.found) >= _AGREEING

    def _is_as_good(self, one: Estimate, best: Estimate) -> bool:
        (is_interior, loglik), (best_is_interior, top) = _merit(one), _merit(best)
        margin = 0.1 if self.job.settings is None else 0.5 + 3 * best.inference.loglik.se
        return is_interior == best_is_interior and top - loglik < margin

    def _reverse_factors(self) -> None:
        """A constraint can give a factor's two directions a maximum each, and no climb crosses
        from one to the other. So reverse each such factor in turn, for as long as that gains."""
        while self.found and (signs := _reversals(self.best)):
            before, table = self.best, self.best.inference.problem.table
            turned = (before.outcome.values * flip for flip in signs)
            values = (feasible(self.job.structure, table, v, reflect=False) for v in turned)
            self._climb([Start(table, v, before.anchors) for v in values])
            if self.best.outcome.problems or self._is_as_good(before, self.best):
                return


def _merit(result: Estimate) -> tuple[bool, float]:
    """A spike's likelihood can be as high as it likes, so any boundary ranks below the interior."""
    loglik = result.inference.loglik
    assured = loglik.value - (loglik.se if result.outcome.problems else 0.0)
    return not result.outcome.problems, float(np.nan_to_num(assured, nan=-np.inf))


def _has_one_peak(structure: Structure) -> bool:
    """Whether every factor has one best direction, in which the start could point it."""
    on_mu = (structure.loading_positions() >= 0).any(axis=0)
    free_to_turn = sum(map(len, symmetry.rotatable_sets(structure)))
    is_pinned = structure.exploratory and 1 < structure.n_factors != free_to_turn
    return bool(on_mu.all()) and not (is_pinned or structure.curved_factors)


def _reversals(result: Estimate) -> list[np.ndarray]:
    """The entries' signs for reversing each factor whose direction matters and is in doubt."""
    structure, values = result.inference.problem.structure, result.outcome.values
    sets = symmetry.reflectable_sets(structure)
    # Of a pair that can turn together, reversing one is as good as reversing the other.
    settled = {factors[-1] for factors in sets if len(factors) <= 2}
    if len(settled) == structure.n_factors:
        return []
    at = structure.loading_positions()
    is_marker = (at >= 0) & (structure.table.free[at] < 0)
    strength = np.abs(symmetry.standardized_loadings(structure, values)) * is_marker
    settled |= set(np.flatnonzero(strength.max(axis=0) > _CLEAR_MARKER).tolist())
    signs = enumerate(symmetry.parities(structure))
    return [flip for k, flip in signs if k not in settled and not np.isnan(flip).any()]
