"""Factor scores: each respondent's posterior mean and sd, draws from it, and reliability."""

from functools import partial
from numbers import Integral
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Floats, Ints, Seed
from pymc_glvm.errors import ModelError
from pymc_glvm.estimation import choice
from pymc_glvm.estimation.inference import posterior_rule
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.parallel import serial_blas
from pymc_glvm.progress import progress
from pymc_glvm.results.draws import posterior_draws
from pymc_glvm.results.posteriors import generator, respondents
from pymc_glvm.spec.data import Data, Partitioned
from pymc_glvm.spec.distinct import distinct_columns
from pymc_glvm.spec.structure import Structure

if TYPE_CHECKING:
    from pymc_glvm.results.fit import Fit


def factor_scores(structure: Structure, values: Floats, data: Data | Partitioned, seed: int) -> Any:
    """A pandas frame or, for data on a cluster, a Dask frame that stays there."""
    if isinstance(data, Data):
        with serial_blas(), progress("Scores", delay=2):
            return _scores(structure, values, seed, data)
    from pymc_glvm.spec.dask_table import as_dask_frame

    return as_dask_frame(
        data.partitions.derive(partial(_scores, structure, values, seed)), data.divisions
    )


def _scores(structure: Structure, values: Floats, seed: int, data: Data) -> pd.DataFrame:
    problem = Problem(structure)
    # Those without answers keep the prior, exactly.
    variances = np.diagonal(problem.factors.covariances(values), axis1=1, axis2=2)[data.group]
    table = np.hstack([problem.factors.means(values, data.x).T, np.sqrt(variances)])
    if (answered := np.flatnonzero(data.y.counts)).size:
        patterns, place = _patterns(structure, data.unweighted().counted())
        rule = posterior_rule(problem, patterns, values, seed, choice.PRODUCTS_ALONE)
        parts = rule.parts.map(methodcaller("means_and_sds", values))
        table[answered] = np.vstack(parts)[place]
    names = [*structure.factors, *(f"{factor}_sd" for factor in structure.factors)]
    return pd.DataFrame(table, data.index, names)


def _patterns(structure: Structure, data: Data) -> tuple[Data, Ints | slice]:
    """With one factor, finding a few repeats among many rows takes longer than scoring them."""
    if structure.n_factors == 1 and len(data) > 100_000:
        sample = data.take(slice(len(data) // 16))
        if len(distinct_columns([*sample.y.keys(), *sample.x])[0]) > 0.9 * len(sample):
            return data, slice(None)
    return data.patterns()


def plausible_values(
    fit: "Fit", n: int = 5, data: Any = None, random_seed: Seed = None
) -> pd.DataFrame:
    """`n` draws from each respondent's posterior, on the data's index.

    The columns are (draw, factor), so `values[0]` is one complete set. Unlike scores, the draws
    have the factors' own spread. They take the parameters as known.
    """
    if not (isinstance(n, Integral) and n >= 1):
        raise ModelError(f"n must be a whole number from 1 up, not {n!r}.")
    rows = respondents(fit, data, "draw plausible values")
    with serial_blas(), progress("Plausible values", delay=2):
        z = posterior_draws(Problem(fit.structure), rows, fit.values, n, generator(random_seed))
    columns = pd.MultiIndex.from_product(
        [range(n), fit.structure.factors], names=["draw", "factor"]
    )
    return pd.DataFrame(np.hstack(list(z)), rows.index, columns)


def reliability(fit: "Fit") -> pd.Series:
    """Each factor's empirical reliability: the variance of its scores, over that plus the mean
    posterior variance. Rows count by their weights, and not at all if they have no answers."""
    data = fit.require_data("compute reliability")
    means, sds = np.hsplit(fit.scores().to_numpy(), 2)
    shares = data.weights * data.answered / data.n_obs
    between = shares @ (means - shares @ means) ** 2
    index = pd.Index(fit.structure.factors, name="factor")
    return pd.Series(between / (between + shares @ sds**2), index, name="reliability")
