"""The posterior moments of the complete-data score, from a block of nodes.

The scores are those of the free parameters and then, on request, of the moves of the factors.
"""

from typing import cast

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.rules import Nodes
from pymc_glvm.kernels.layout import Outputs
from pymc_glvm.kernels.scores import Moments, Scratch, sparse_moments
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.spec.cells import SparseCells

_SLICE = 512


class Scorer:
    """For one part. `out` gains the sums that it asks for."""

    def __init__(self, conditional: Conditional, moves: Ints, out: Outputs) -> None:
        self.conditional, self.moves, self.out = conditional, moves, out
        self.problem = problem = cast(Problem, conditional.model)
        self.count = problem.table.n_free + len(moves)
        self._along = problem.prior.directions(conditional.values)
        self._places = np.append(problem.prior.free, np.arange(problem.table.n_free, self.count))
        self._scratch = None
        if isinstance(conditional.data.y, SparseCells):
            self._scratch = Scratch.for_scores(self.count, problem.structure.n_factors)

    def means(self, nodes: Nodes) -> Floats:
        """Respondents by scores."""
        moments = Moments(means=np.zeros((len(nodes.loglik), self.count)))
        self.add(nodes, moments)
        return moments.means

    def add(self, nodes: Nodes, moments: Moments) -> None:
        conditional, data = self.conditional, self.conditional.data
        weights = nodes.weights * data.weights[nodes.rows]
        if self._scratch is None:
            self._add_dense(nodes, weights, moments)
            return
        others = self._pass(nodes.z, nodes.rows, weights, self.out)
        arrays = data.y.flat, data.x, np.ascontiguousarray(nodes.z), nodes.rows, nodes.weights
        rest = data.weights, self._places, others, moments, conditional.space, self._scratch
        sparse_moments(self.problem.layout, conditional.coef, *arrays, *rest)

    def _pass(self, z: Floats, rows: Ints, weights: Floats, out: Outputs) -> Floats:
        """Run over the items, and return the scores that are not theirs."""
        conditional, found = self.conditional, [np.empty((0, len(rows)))]
        slope = -conditional.deviations(z, rows)[1] if len(self.moves) else out.slope
        if slope.size or any(own.size for own in out):
            conditional.add_items(z, rows, out._replace(slope=slope), weights)
        if len(self.problem.prior.free):
            found.append(self.problem.prior.scores(conditional, z, rows, self._along))
        if len(self.moves):
            (k, j), design = self.moves.T, np.vstack([np.ones(len(rows)), z])
            found.append(slope[k] * design[j] + (j == k + 1)[:, None])
        return np.vstack(found)

    def _add_dense(self, nodes: Nodes, weights: Floats, moments: Moments) -> None:
        first, covariance = nodes.rows[0], moments.covariance
        means = moments.means if moments.means.size else np.zeros((len(nodes.loglik), self.count))
        is_tied = len(set(self._places)) < len(self._places)
        for start in range(0, len(weights), _SLICE):
            at = slice(start, start + _SLICE)
            rows = nodes.rows[at]
            scores = np.zeros((self.count, len(rows)))
            others = self._pass(nodes.z[:, at], rows, weights[at], self.out._replace(scores=scores))
            if is_tied:
                np.add.at(scores, self._places, others)
            else:
                scores[self._places] += others
            membership = np.zeros((rows[-1] - rows[0] + 1, len(rows)))
            membership[rows - rows[0], np.arange(len(rows))] = nodes.weights[at]
            means[rows[0] - first : rows[-1] - first + 1] += membership @ scores.T
            if covariance.size:
                scores *= np.sqrt(weights[at])
                covariance += scores @ scores.T
        if covariance.size:
            scaled = means * np.sqrt(
                self.conditional.data.weights[first : nodes.rows[-1] + 1, None]
            )
            covariance -= scaled.T @ scaled
