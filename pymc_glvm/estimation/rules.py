"""Every integral over the factors is weighted nodes for each respondent."""

from collections.abc import Callable, Iterable, Iterator
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.problem import Problem, Sums
from pymc_glvm.parallel import Parts, added, split_rows
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.spec.data import Data, Respondents

LOGLIK_TOLERANCE = 0.004
"""The estimated error at which quadrature stops refining: well inside the promised 0.01."""


class Nodes(NamedTuple):
    """The posterior of some neighbouring respondents of a part, each with at least one node."""

    rows: Ints
    """Each node's respondent within the part, in rising order."""
    z: Floats
    """Factors by nodes."""
    weights: Floats
    """They sum to one for each respondent."""
    loglik: Floats
    """By respondent."""

    @property
    def starts(self) -> Ints:
        """Each respondent's first node, as `np.add.reduceat` wants it."""
        return np.flatnonzero(np.append(self.rows[:1] >= 0, self.rows[1:] != self.rows[:-1]))

    def mean(self, quantity: Floats) -> Floats:
        """Each respondent's posterior mean of a quantity with the nodes on its last axis."""
        return np.add.reduceat(quantity * self.weights, self.starts, axis=-1)

    def split(self, most: int) -> Iterator[Nodes]:
        """Into blocks of at most so many respondents."""
        for own in split_rows(len(self.loglik), most, most):
            at = slice(*self.rows.searchsorted(self.rows[0] + [own.start, own.stop]))
            yield Nodes(self.rows[at], self.z[:, at].copy(), self.weights[at], self.loglik[own])


class Part:
    """A way to place the nodes of one chunk of respondents."""

    problem: Problem
    data: Data

    def nodes(self, conditional: Conditional) -> Iterator[Nodes]:
        """In blocks of bounded size."""
        raise NotImplementedError

    def given(self, values: Floats) -> Conditional:
        return Conditional(self.problem, values, self.data)

    def apply[R](self, values: Floats, function: Callable[[Conditional, Iterator[Nodes]], R]) -> R:
        conditional = self.given(values)
        return function(conditional, self.nodes(conditional))

    def row_loglik(self, values: Floats) -> Floats:
        return np.concatenate([nodes.loglik for nodes in self.nodes(self.given(values))])

    def sums(self, values: Floats, order: int) -> Sums:
        conditional = self.given(values)
        return added(
            node_sums(self.problem, conditional, b, order) for b in self.nodes(conditional)
        )

    def means_and_sds(self, values: Floats) -> Floats:
        """Respondents by the factors' posterior means and then their sds."""
        found = []
        for nodes in self.nodes(self.given(values)):
            mean = nodes.mean(nodes.z)
            variance = nodes.mean((nodes.z - mean[:, nodes.rows - nodes.rows[0]]) ** 2)
            found.append(np.vstack([mean, np.sqrt(variance)]).T)
        return np.vstack(found)

    def gaps(self, values: Floats, others: Iterable[Part]) -> Floats:
        """For each of other rules: the sum of its differences from this one's log-likelihoods,
        and that of their squares."""
        here = self.row_loglik(values)
        gaps = np.array([other.row_loglik(values) - here for other in others]) * self.data.weights
        return np.array([gaps.sum(axis=1), (gaps * gaps).sum(axis=1)])


class Rule:
    """Nodes for all respondents, in parts that are one task each."""

    problem: Problem
    data: Respondents
    parts: Parts[Any]
    follows_posterior = False
    """Whether the nodes are placed on each posterior, and so reach as far into its tails."""

    def map[R](
        self, values: Floats, function: Callable[[Conditional, Iterator[Nodes]], R]
    ) -> list[R]:
        """`function` of each part's nodes."""
        return self.parts.map(methodcaller("apply", values, function))

    def total[R](self, values: Floats, function: Callable[[Conditional, Iterator[Nodes]], R]) -> R:
        """The sum of what `map` gives."""
        return self.parts.total(methodcaller("apply", values, function))

    def on(self, data: Respondents, values: Floats) -> Rule:
        """The same kind and number of nodes, for other respondents."""
        raise NotImplementedError

    def row_loglik(self, values: Floats) -> Floats:
        return np.concatenate(self.parts.map(methodcaller("row_loglik", values)))

    def loglik(self, values: Floats) -> float:
        return float(self.parts.total(lambda part: part.row_loglik(values) @ part.data.weights))

    def sums(self, values: Floats, order: int = 1) -> Sums:
        """The log-likelihood and what gives its gradient; at order 2, the M-step's curvature."""
        return self.parts.total(methodcaller("sums", values, order))


def node_sums(problem: Problem, conditional: Conditional, nodes: Nodes, order: int) -> Sums:
    row_weights = conditional.data.weights
    weights = nodes.weights * row_weights[nodes.rows]
    sums = problem.point_sums(conditional, nodes.z, nodes.rows, weights, order)
    loglik = float(nodes.loglik @ row_weights[nodes.rows[0] : nodes.rows[-1] + 1])
    return Sums(loglik, sums.gradient, sums.hessian, sums.moments)


def significant(weights: Floats, least: float) -> tuple[Ints, Ints, Floats]:
    """From respondents by nodes: the row, column and renormalised weight of those that matter."""
    keep = weights > least
    keep[:, 0] |= ~keep.any(axis=1)
    # Flat places and repeats are several times as fast as masks and indices in two dimensions.
    (n, width), places = weights.shape, np.flatnonzero(keep)
    bounds = places.searchsorted(width * np.arange(n + 1))
    sizes, kept = np.diff(bounds), weights.take(places)
    kept /= np.add.reduceat(kept, bounds[:-1]).repeat(sizes)
    rows = np.arange(n).repeat(sizes)
    places -= width * rows
    return rows, places, kept


type Verdict = tuple[float, Quadrature | None]


class Quadrature(Rule):
    """A deterministic rule that can judge and improve its own accuracy."""

    description: str

    def sharpened(self) -> Quadrature:
        """A rule that is as accurate for second derivatives as this one is for the value."""
        return self

    def check(self, values: Floats) -> Verdict:
        """The error of the log-likelihood, and a finer rule if it needs and can afford one."""
        raise NotImplementedError


def discrepancy(gaps: Floats) -> Floats:
    """From the total of `Part.gaps`. The root sum of squares guards against luck in which large
    errors cancel."""
    return np.nan_to_num(np.maximum(np.abs(gaps[0]), np.sqrt(gaps[1])), nan=np.inf)
