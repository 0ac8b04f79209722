"""Predict the cells that respondents left out, from the ones they answered."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Floats, Ints, Seed
from pymc_glvm.errors import ModelError
from pymc_glvm.estimation.adaptive import Importance
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.rules import Nodes
from pymc_glvm.parallel import Parts, serial_blas, split_rows
from pymc_glvm.progress import progress
from pymc_glvm.results.answers import Answers, category_quantiles, category_values
from pymc_glvm.results.draws import posterior_draws
from pymc_glvm.results.posteriors import (
    AllNodes,
    affordable_nodes,
    generator,
    resample,
    respondents,
)
from pymc_glvm.results.predictions import item_index
from pymc_glvm.spec import simulation
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.predictors import item_inputs
from pymc_glvm.spec.structure import Structure

if TYPE_CHECKING:
    from pymc_glvm.results.fit import Fit

_HELD = 2**24
"""How many numbers the nodes of a chunk of respondents may take."""
_BATCH = 2**20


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

    table, n_nodes = np.empty((len(who), 4)), affordable_nodes(problem, rows, 128)

    def predict(own: Data, nodes: AllNodes, i: int, absent: Ints, stream: Any) -> Floats:
        at, _ = nodes.places(absent)
        some = Nodes(nodes.rows[at], nodes.z[:, at], nodes.weights[at], np.zeros(len(absent)))
        answers = Answers(structure, values, i, some.z.T, own.x[:, some.rows])
        report("", None)
        return _mixture(answers, some, levels, n_draws, stream).T

    done, width = 0, structure.n_factors + 2
    with serial_blas(), progress("Predicting", delay=2) as report:
        # An item takes many cells at once, because a user's family has a high cost for each call.
        for own in rows.chunks(len(rows), _HELD // (n_nodes * width)):
            nodes = AllNodes(Importance(problem, own, values, n_nodes, rng), values)
            cells = slice(done, done + len(own) * len(own.y) - own.y.counts.sum())
            jobs = list(
                _jobs(structure, what[cells], max(n_nodes * (len(own.x) + 1) // 2, n_draws))
            )
            person = np.arange(len(own)).repeat(len(own.y) - own.y.counts)
            found = Parts(i for i, _ in jobs).map(
                partial(predict, own, nodes), [person[at] for _, at in jobs], rng.spawn(len(jobs))
            )
            table[cells][np.concatenate([at for _, at in jobs])] = np.vstack(found)
            done = int(cells.stop)
    people = everyone.index[who]
    index = pd.MultiIndex.from_arrays(
        [
            *(people.get_level_values(k) for k in range(people.nlevels)),
            item_index(structure, range(len(structure.items)))[what],
        ]
    )
    return pd.DataFrame(table, index, ["mean", "sd", "lower", "upper"])


def _jobs(structure: Structure, items: Ints, size: int) -> Iterator[tuple[int, Ints]]:
    """From the item of each cell, which takes `size` numbers: batches of one item's cells."""
    ends = np.bincount(items, minlength=len(structure.items)).cumsum()
    for i, cells in enumerate(np.split(np.argsort(items, kind="stable"), ends[:-1])):
        most = _BATCH // (size * len(structure.items[i].categories or [0]))
        yield from ((i, cells[span]) for span in split_rows(len(cells), len(cells), most))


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
    return simulation.decoded(structure, y, rows.index)
