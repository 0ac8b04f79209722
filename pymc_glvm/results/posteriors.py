"""Respondents' posteriors in the forms that predictions and checks need."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pymc_glvm.arrays import Floats, Ints, Seed
from pymc_glvm.estimation.adaptive import Importance, power_of_two
from pymc_glvm.estimation.choice import lattice_cost, sampling_cost
from pymc_glvm.estimation.grid import Grid
from pymc_glvm.estimation.inference import posterior_rule
from pymc_glvm.estimation.lattice import Lattice
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.quadrature import refine
from pymc_glvm.estimation.rules import LOGLIK_TOLERANCE, Nodes, Part, Rule
from pymc_glvm.parallel import Parts
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.progress import Report
from pymc_glvm.spec.cells import Rows
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.encoding import local_answers

if TYPE_CHECKING:
    from pymc_glvm.results.fit import Fit

_OTHER_SWEEPS = 24
"""What importance sampling costs besides its nodes, such as finding the modes."""
ROWS_IN_TOTAL = 100_000
"""A grid bounds the error in the total of all rows, which asks ever more of each as they grow.
The accuracy that so many need is enough for any number."""
_CROWD = 4
_BLOCK = 16_384


def respondents(fit: "Fit", data: Any, action: str) -> Data:
    """New data, or by default the fit's own."""
    if data is None:
        return fit.require_data(action)
    return local_answers(fit.structure, data, action)


def generator(random_seed: Seed) -> np.random.Generator:
    """A stream apart from the one that `simulate` draws from the same seed."""
    return np.random.default_rng(random_seed).spawn(1)[0]


def affordable_nodes(problem: Problem, data: Data, least: int) -> int:
    """As many for each respondent as a fraction of a second buys."""
    return power_of_two(1e8 / max(sampling_cost(problem, data), 1), least, 2048)


def cheaper_grid(problem: Problem, data: Data, values: Floats, least: int = 64) -> Grid | None:
    """An accurate grid, where the rows are so many that importance sampling is coarse and slow."""
    structure, n_nodes = problem.structure, affordable_nodes(problem, data, least)
    is_discrete = all(item.family.support.discrete for item in structure.forms.examples)
    if not is_discrete or n_nodes > max(least, 64):
        return None
    return grid_within(problem, data, values, n_nodes)


def grid_within(problem: Problem, data: Data, values: Floats, n_nodes: int = 64) -> Grid | None:
    """An accurate grid, if it costs no more than importance sampling with so many nodes."""
    structure, lattice = problem.structure, Lattice.for_posteriors(problem, data, values)
    # Rough nanoseconds. Covariates and large counts may give everyone tables of their own.
    cost = 12 * lattice.size() * len(data)
    if structure.covariates or not structure.is_categorical:
        cost += 3 * lattice_cost(problem, data, lattice)
    if cost > (n_nodes + _OTHER_SWEEPS) * sampling_cost(problem, data):
        return None
    grid, error = refine(Grid(problem, data, lattice), values)
    return grid if isinstance(grid, Grid) and error <= LOGLIK_TOLERANCE else None


class AllNodes:
    """The nodes of all of a rule's rows in one piece, from which to take those of some rows."""

    def __init__(self, rule: Rule, values: Floats) -> None:
        blocks = [b for part in rule.map(values, lambda _, own: list(own)) for b in part]
        sizes = np.concatenate([np.diff(b.starts, append=len(b.rows)) for b in blocks])
        self.z = np.hstack([nodes.z for nodes in blocks])
        self.weights = np.concatenate([nodes.weights for nodes in blocks])
        self.rows = np.arange(len(sizes)).repeat(sizes)
        self.bounds = np.append(0, sizes.cumsum())
        """Where each row's nodes start, and where the last one's end."""

    def places(self, rows: Rows) -> tuple[Rows, Ints]:
        """Those of some rows' nodes, and their `bounds` among themselves. A slice means all."""
        if isinstance(rows, slice):
            return rows, self.bounds
        sizes = self.bounds[rows + 1] - self.bounds[rows]
        bounds = np.append(0, sizes.cumsum())
        return np.repeat(self.bounds[rows] - bounds[:-1], sizes) + np.arange(bounds[-1]), bounds


def resample(nodes: Nodes, uniforms: Floats) -> Ints:
    """The node that each uniform number picks by weight; both are respondents by draws."""
    starts = nodes.starts[:, None]
    picks = np.searchsorted(np.cumsum(nodes.weights), np.arange(len(starts))[:, None] + uniforms)
    return np.clip(picks, starts, np.vstack([starts[1:], [len(nodes.rows)]]) - 1)


class Thinned(Rule):
    """A few nodes for each distinct row, kept in memory, for quantities that are costly at a node.

    The rows are those of `patterns` in the order `order`. Everyone with one pattern shares its
    error, so a crowded pattern gets an accurate rule and keeps nearly all its nodes.
    """

    data: Data

    def __init__(
        self,
        problem: Problem,
        patterns: Data,
        values: Floats,
        n_draws: int,
        rng: np.random.Generator,
        report: Report,
    ) -> None:
        crowded = patterns.weights >= _CROWD
        self.order = np.argsort(crowded, kind="stable")
        self.problem, self.data = problem, patterns.take(self.order)
        self.parts = Parts([])
        rules: list[Rule] = []
        if not crowded.all():
            rare = patterns.take(np.flatnonzero(~crowded)) if crowded.any() else patterns
            n_nodes = affordable_nodes(problem, rare, 64)
            # Along one factor a grid's nodes are in order, and thinning them adds far less noise.
            is_line = problem.structure.n_factors == 1
            grid = (grid_within if is_line else cheaper_grid)(problem, rare, values, 64)
            rules.append(grid or Importance(problem, rare, values, n_nodes, rng))
        if crowded.any():
            crowds = patterns.take(np.flatnonzero(crowded))
            rules.append(posterior_rule(problem, crowds, values, int(rng.integers(2**62))))
        for rule in rules:
            report("integrating", None)
            thin = partial(ThinnedPart, values, n_draws)
            self.parts.items += rule.parts.map(thin, rng.spawn(len(rule.parts)))


class ThinnedPart(Part):
    def __init__(self, values: Floats, n_draws: int, part: Part, rng: np.random.Generator) -> None:
        self.problem, self.data = part.problem, part.data
        counts = n_draws * np.minimum(np.ceil(part.data.weights), 1e3) ** 2
        offsets = rng.random(len(part.data))
        self._blocks = _joined([_thin(b, counts, offsets) for b in part.nodes(part.given(values))])

    def nodes(self, conditional: Conditional) -> Iterator[Nodes]:
        return iter(self._blocks)


def _thin(nodes: Nodes, counts: Floats, offsets: Floats) -> Nodes:
    """Systematic resampling, with repeated nodes merged. Every mean stays unbiased."""
    rows, n = nodes.rows, counts[nodes.rows]
    reached = np.clip(np.cumsum(nodes.weights) - (rows - rows[0]), 0, 1)
    taken = np.floor(reached * n + offsets[rows])
    times = np.diff(taken, prepend=0)
    times[nodes.starts] = taken[nodes.starts]
    keep = times > 0
    return Nodes(rows[keep], nodes.z[:, keep], (times / n)[keep], nodes.loglik)


def _joined(blocks: list[Nodes]) -> list[Nodes]:
    """Neighbouring blocks, merged until they are large enough to be worth a call to NumPy."""
    places = np.cumsum([len(nodes.rows) for nodes in blocks]) // _BLOCK
    runs = np.split(np.arange(len(blocks)), np.flatnonzero(np.diff(places)) + 1)
    return [
        Nodes(*(np.concatenate(f, axis=-1) for f in zip(*(blocks[k] for k in run), strict=True)))
        for run in runs
    ]
