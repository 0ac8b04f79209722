"""Compare exploratory models with different numbers of factors."""

from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Seed
from pymc_glvm.errors import ModelError
from pymc_glvm.families.base import Family
from pymc_glvm.model import Model
from pymc_glvm.parallel import one_of, serial_blas
from pymc_glvm.posterior.compiled import CompiledModel
from pymc_glvm.progress import progress
from pymc_glvm.results.comparison import compare
from pymc_glvm.results.fit import Fit
from pymc_glvm.results.record import refuse_survey


@dataclass(frozen=True, repr=False)
class FactorComparison:
    """The result of `compare_factors`."""

    table: pd.DataFrame
    """That of `compare`, by number of factors, with a count of each fit's `problems`."""
    fits: dict[int, Fit]

    @property
    def best(self) -> Fit:
        """The fit with the lowest BIC."""
        return self.fits[self.table["bic"].idxmin()]

    def __repr__(self) -> str:
        return self.table.round(2).to_string()

    def _repr_html_(self) -> str:
        return str(self.table.round(2).to_html(border=0))


def compare_factors(
    data: Any,
    *families: Family,
    factors: Iterable[int] = (1, 2, 3),
    method: str = "auto",
    random_seed: Seed = None,
    progressbar: bool = True,
    executor: Executor | None = None,
    **options: Any,
) -> FactorComparison:
    """Fit an exploratory model with each number of factors, and compare the fits.

    Parameters
    ----------
    data, *families, **options
        As for `Model`.
    factors
        The numbers to try, such as `range(1, 6)`.
    method, random_seed, progressbar
        As for `Model.fit`.
    executor
        Where to run the fits, such as a `ProcessPoolExecutor`. It does not change the result.
    """
    if isinstance(data, Model | Fit):
        raise ModelError("Pass the data and families, as in compare_factors(data, Ordinal()).")
    counts = list(factors) if isinstance(factors, Iterable) else []
    if not counts or not all(isinstance(count, Integral) for count in counts):
        raise ModelError(f"factors must list numbers, such as range(1, 5), not {factors!r}.")
    models = {int(q): Model(data, *families, factors=q, **options) for q in sorted(set(counts))}
    first = next(iter(models.values()))
    structure = first.structure
    executor = first.data.partitions.beside(executor) if first.data is not None else executor
    refuse_survey(structure, "An information criterion")
    CompiledModel(structure)  # Compile once, before several workers try to.
    seed = int(np.random.default_rng(random_seed).integers(2**63))

    fits: dict[int, Fit] = {}
    with progress("Fitting", progressbar, 1.0) as report, serial_blas(), ExitStack() as cleanup:
        jobs = {}
        for q, model in reversed(models.items()):  # The longest jobs start first.
            jobs[q] = partial(_fit, model, method, seed)
            if executor is not None:
                future = executor.submit(one_of, len(models), jobs[q])
                cleanup.callback(future.cancel)
                jobs[q] = partial(future.result)
        for q in models:
            report(f"factors={q}", len(fits) / len(models))
            fits[q] = jobs[q]()
    table = compare(fits).rename_axis("factors")
    problems = [len(fit.record.problems) for fit in fits.values()]
    return FactorComparison(table.assign(problems=problems), fits)


def _fit(model: Model, method: str, seed: int) -> Fit:
    fit = model.fit(method, seed, progressbar=False)
    _ = fit.loglik  # It is computed on first use, which should be on the worker.
    return fit
