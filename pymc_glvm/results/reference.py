"""The reference for model checks: the respondents, pooled with others drawn from the fit."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Floats, Ints, Seed
from pymc_glvm.errors import ModelError
from pymc_glvm.estimation.information import row_scores
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.rules import Nodes
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.progress import Report
from pymc_glvm.results.posteriors import Thinned, generator
from pymc_glvm.results.residuals import Position
from pymc_glvm.spec import simulation
from pymc_glvm.spec.cells import gathered
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.predictors import item_inputs

if TYPE_CHECKING:
    from pymc_glvm.results.fit import Fit

_CELLS = 2e6
"""How many CDFs a check evaluates, unless that leaves a respondent too few nodes."""


def check_generator(fit: "Fit", random_seed: Seed) -> np.random.Generator:
    """By default a fit's checks repeat exactly."""
    default = np.random.default_rng([fit.record.random_seed, 4])
    return default if random_seed is None else generator(random_seed)


def representatives(weights: Floats, n: int, rng: np.random.Generator) -> Ints:
    """`n` rows in proportion to their weights, with as little chance in the counts as can be."""
    order = rng.permutation(len(weights))
    reached = np.cumsum(weights[order])
    return order[np.searchsorted(reached, (np.arange(n) + rng.random()) / n * reached[-1])]


class Reference:
    """Distinct rows of answers, observed or simulated, with nodes for their posteriors.

    Each simulated respondent has the covariates and missing cells of one of the rows `like`.
    """

    def __init__(
        self, fit: "Fit", data: Data, like: Ints, rng: np.random.Generator, report: Report
    ) -> None:
        # Checks do not depend on rotation, and only the unrotated values have free parameters.
        self.structure, self.values = structure, values = fit.structure, fit.unrotated.values
        self.report, twins = report, data.take(like)
        self.z, self.x = simulation.draw_factors(structure, values, twins, rng), twins.x
        """The simulated respondents' factors and covariates."""
        columns = []
        for i, (item, (rows, y)) in enumerate(zip(structure.items, data.y.columns(), strict=True)):
            own = np.arange(len(twins))[twins.y.of_item(i)[0]]
            drawn = item.family.draw(
                rng, *item_inputs(structure, values, i, self.z[own], self.x[:, own])
            )
            columns.append(
                (np.append(np.arange(len(data))[rows], len(data) + own), np.append(y, drawn))
            )
        shape = len(structure.items), len(data) + len(twins)
        patterns, place = Data(
            gathered(columns, shape, data.totals.cells + twins.totals.cells),
            np.hstack([data.x, twins.x]),
            np.append(data.group, twins.group),
            np.append(data.weights, np.ones(len(like))),
            pd.RangeIndex(len(data) + len(like)),
        ).patterns()
        costs = np.array([item.family.tail_cost for item in structure.items])
        n_draws = int(np.clip(_CELLS / (costs @ patterns.y.present).sum(), 8, 256))
        self.rule = Thinned(Problem(structure), patterns, values, n_draws, rng, report)
        self.observed, self.simulated = np.split(np.argsort(self.rule.order)[place], [len(data)])
        """Each respondent's place among the distinct rows."""
        self.counts = np.bincount(self.observed, data.weights, len(patterns))
        """How many observed respondents each distinct row has."""

    def map[R](
        self, chosen: Iterable[int], function: Callable[[Nodes, Iterator[Position]], R]
    ) -> list[R]:
        """`function` of each block of nodes and the chosen items' positions at them."""

        def run(conditional: Conditional, blocks: Iterator[Nodes]) -> list[R]:
            data, found = conditional.data, []
            for nodes in blocks:
                z, x = nodes.z.T, data.x[:, nodes.rows]
                positions = (
                    Position(self.structure, self.values, i, data.y[i][nodes.rows], z, x)
                    for i in chosen
                )
                found.append(function(nodes, positions))
                self.report("residuals", None)
            return found

        return [block for part in self.rule.map(self.values, run) for block in part]


class ScoreTest(Reference):
    """Tests whether quantities with mean zero under the model sum to zero over the respondents.

    Estimation has already pushed some of each sum to zero. So a quantity first loses its
    regression on the respondents' gradients of the log-likelihood, as in Neyman's C(alpha) test.

    Moments come from the pooled rows. The observed ones alone would give a rare event that did not
    happen no variance, and the simulated ones alone might miss one that did.
    """

    def __init__(self, fit: "Fit", action: str, random_seed: Seed, report: Report) -> None:
        data, rng = fit.require_data(action), check_generator(fit, random_seed)
        if fit.structure.weighting.is_survey:
            raise ModelError(
                f"Cannot {action} under sampling weights or clusters: the reference assumes "
                "independent, equally weighted respondents. Look at residuals() instead."
            )
        data = data.take(np.flatnonzero(data.answered))
        like = representatives(data.weights, self.n_simulated(fit), rng)
        super().__init__(fit, data, like, rng, report)
        self.n = data.n_obs
        self.shares = self.rule.data.weights / self.rule.data.weights.sum()

    @staticmethod
    def n_simulated(fit: "Fit") -> int:
        return max(4000, 4 * fit.structure.table.n_free)

    @cached_property
    def _basis(self) -> Floats:
        """Rows by orthonormal combinations of the gradients."""
        scores = row_scores(self.rule, self.values)
        scores /= np.maximum(np.sqrt(self.shares @ scores**2), 1e-150)
        # An exploratory model's rotations leave some combinations with nothing but rounding.
        sizes, axes = np.linalg.eigh((scores.T * self.shares) @ scores)
        return scores @ (axes[:, sizes > 1e-9] / np.sqrt(sizes[sizes > 1e-9]))

    def project(self, quantities: Floats) -> tuple[Floats, Floats]:
        """From quantities by rows: their totals over root n, and the rows' contributions, whose
        moments under `shares` give the totals' distribution."""
        basis = self._basis
        rest = quantities - ((quantities * self.shares) @ basis) @ basis.T
        size = self.rule.data.weights.sum()
        centred = rest - (rest @ self.shares)[:, None]
        return rest @ self.counts / np.sqrt(self.n), centred * np.sqrt(
            size / (size - basis.shape[1])
        )
