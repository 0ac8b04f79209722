"""Predict the cells that respondents left out, from the ones they answered."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Floats, Seed
from pymc_glvm.errors import ModelError
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.rules import Nodes, Part
from pymc_glvm.parallel import serial_blas
from pymc_glvm.progress import progress
from pymc_glvm.results.answers import Answers, category_quantiles, category_values
from pymc_glvm.results.posteriors import (
    generator,
    importance_rule,
    posterior_draws,
    resample,
    respondents,
)
from pymc_glvm.results.predictions import item_index
from pymc_glvm.spec import simulation
from pymc_glvm.spec.predictors import item_inputs

if TYPE_CHECKING:
    from pymc_glvm.results.fit import Fit


def predict_missing(fit: "Fit", data: Any = None, level: float = 0.95) -> pd.DataFrame:
    """A row for each missing cell, by (respondent, item): `mean`, `sd`, `lower` and `upper`.

    They describe the answer that the respondent would have given, with the uncertainty of the
    factors included and the parameters taken as known. Categories count as in `predict`.
    """
    if not 0 < level <= 0.999:
        raise ModelError(f"level must lie between 0 and 0.999, such as 0.95, not {level!r}.")
    structure, values = fit.structure, fit.values
    everyone = respondents(fit, data, "predict missing cells")
    who, what = np.nonzero(np.isnan(everyone.y.dense().T))
    rows = everyone.take(np.unique(who))
    levels = np.array([1 - level, 1 + level]) / 2
    n_draws = int(np.clip(5e6 / max(len(who), 1), 5 / levels[0], 20_000))
    problem, rng = Problem(structure), np.random.default_rng([fit.record.random_seed, 3])

    def run(part: Part, stream: np.random.Generator) -> Floats:
        own, found = part.data, []
        for nodes in part.nodes(part.given(values)):
            absent = np.isnan(own.y.take(slice(nodes.rows[0], nodes.rows[-1] + 1)).dense())
            table = np.empty((*absent.T.shape, 4))
            for i in np.flatnonzero(absent.any(axis=1)).tolist():
                keep = absent[i, nodes.rows - nodes.rows[0]]
                some = Nodes(
                    nodes.rows[keep], nodes.z[:, keep], nodes.weights[keep], nodes.loglik[absent[i]]
                )
                answers = Answers(structure, values, i, some.z.T, own.x[:, some.rows])
                table[absent[i], i] = _mixture(answers, some, levels, n_draws, stream).T
            found.append(table[absent.T])
            report("", None)
        return np.vstack(found)

    with serial_blas(), progress("Predicting", delay=2) as report:
        rule = importance_rule(problem, rows, values, rng, 128)
        streams = rng.spawn(len(rule.parts))
        table = np.vstack([np.empty((0, 4)), *rule.parts.map(run, streams)])
    people = everyone.index[who]
    index = pd.MultiIndex.from_arrays(
        [
            *(people.get_level_values(k) for k in range(people.nlevels)),
            item_index(structure, range(len(structure.items)))[what],
        ]
    )
    return pd.DataFrame(table, index, ["mean", "sd", "lower", "upper"])


def _mixture(
    answers: Answers, nodes: Nodes, levels: Floats, n_draws: int, rng: np.random.Generator
) -> Floats:
    """The mean, sd and quantiles over each respondent's nodes."""
    if answers.item.categories is not None:
        shares, numbers = nodes.mean(answers.probabilities()), category_values(answers.item)
        mean = numbers @ shares
        sd = np.sqrt((shares * (numbers[:, None] - mean) ** 2).sum(axis=0))
        return np.vstack([mean, sd, category_quantiles(answers.item, shares, levels)])
    means, sds, _ = answers.moments()
    mean = nodes.mean(means)
    centres = mean.repeat(np.diff(nodes.starts, append=len(means)))
    sd = np.sqrt(nodes.mean(sds**2 + (means - centres) ** 2))
    # Draws are far cheaper than inverting the mixture's CDF.
    picks = resample(nodes, (np.arange(n_draws) + rng.random((len(mean), 1))) / n_draws)
    y = answers.family.draw(rng, *(values[picks] for values in answers.inputs))
    method: Any = "inverted_cdf" if answers.family.support.discrete else "weibull"
    return np.vstack([mean, sd, np.quantile(y, levels, axis=1, method=method)])


def impute(fit: "Fit", data: Any = None, random_seed: Seed = None) -> pd.DataFrame:
    """The items in their original coding, with a random draw in each missing cell.

    A respondent's cells share one draw of the factors. Call it repeatedly for multiple imputation.
    """
    structure, values, rng = fit.structure, fit.values, generator(random_seed)
    rows = respondents(fit, data, "impute missing cells")
    y, incomplete = rows.y.dense().copy(), np.flatnonzero(rows.y.counts < len(rows.y))
    with serial_blas(), progress("Imputing", delay=2):
        (z,) = posterior_draws(Problem(structure), rows.take(incomplete), values, 1, rng)
    for i, item in enumerate(structure.items):
        absent = np.isnan(y[i, incomplete])
        inputs = item_inputs(structure, values, i, z[absent], rows.x[:, incomplete[absent]])
        y[i, incomplete[absent]] = item.family.draw(rng, *inputs)
    columns = zip(structure.items, y, strict=True)
    return pd.DataFrame({i.column: simulation.decode(i, row) for i, row in columns}, rows.index)
