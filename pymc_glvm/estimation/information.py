"""The observed information by Louis's formula, on the nodes of any rule."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation import pairs, plans, roots, tilts
from pymc_glvm.estimation.grid_part import GridPart
from pymc_glvm.estimation.m_step import Expansion
from pymc_glvm.estimation.problem import Problem, Sums
from pymc_glvm.estimation.rules import Nodes, Part, Rule
from pymc_glvm.estimation.score_tables import ScoreTables
from pymc_glvm.estimation.scores import Scorer
from pymc_glvm.estimation.separable import TiltedPart
from pymc_glvm.kernels.layout import Outputs
from pymc_glvm.kernels.scores import Moments
from pymc_glvm.parallel import added
from pymc_glvm.posterior.conditional import Conditional


class Information(NamedTuple):
    observed: Floats
    expansion: Expansion
    """Its `information` is what complete data would hold: the yardstick for `observed`."""


def information(rule: Rule, values: Floats) -> Information:
    """The complete-data information, less the posterior variance of the complete-data score.

    On adaptive nodes, both terms are those of the expanded model. The difference is the same, but
    the terms are smaller, by far in a long test, so it survives the noise of sampled nodes. That
    rests on integrating by parts, which the edge of a shared grid would spoil.
    """
    problem, is_expanded = rule.problem, rule.follows_posterior
    sums, covariance = rule.parts.total(partial(_louis_sums, values, is_expanded))
    expansion, n = Expansion(problem, values, sums), problem.table.n_free
    observed = expansion.exact_information(sums, is_expanded)
    covariance += covariance.T
    covariance /= 2
    observed -= expansion.profiled(covariance) if is_expanded else covariance[:n, :n]
    return Information(observed, expansion)


def _louis_sums(values: Floats, is_expanded: bool, part: Part) -> tuple[Sums, Floats]:
    conditional = part.given(values)
    if isinstance(part, TiltedPart):
        return part.sums(values, 2), tilts.score_covariance(part, conditional)
    if not (isinstance(part, GridPart) and (plan := plans.plan(part, conditional))):
        return _score_covariance(is_expanded, conditional, part.nodes(conditional))
    sums, tables = part.sums(values, 2), ScoreTables(part, conditional, plan.distinct)
    if plan.by_pairs:
        return sums, pairs.score_covariance(tables)
    units = Expansion(part.problem, values, sums, expand=False).units
    return sums, roots.score_covariance(tables, units)


def _scorer(is_expanded: bool, conditional: Conditional, order: int = 0) -> Scorer:
    problem = cast(Problem, conditional.model)
    out = problem.empty_outputs(order) if order else Outputs()
    return Scorer(conditional, problem.moves if is_expanded else problem.moves[:0], out)


def _score_covariance(
    is_expanded: bool, conditional: Conditional, blocks: Iterator[Nodes]
) -> tuple[Sums, Floats]:
    scorer, moments = _scorer(is_expanded, conditional, order=2), []
    covariance = np.zeros((scorer.count, scorer.count))
    for nodes in blocks:
        scorer.add(nodes, Moments(covariance=covariance))
        weights = nodes.weights * conditional.data.weights[nodes.rows]
        moments.append(scorer.problem.prior.moments(conditional, nodes.z, nodes.rows, weights))
    return Sums(0.0, scorer.out.gradient, scorer.out.hessian, added(moments)), covariance


def _tables(part: Part, conditional: Conditional) -> ScoreTables | None:
    """For the respondents' gradients, if tables of the scores are worth making."""
    if isinstance(part, GridPart) and plans.plan(part, conditional):
        return ScoreTables(part, conditional, part.distinct)
    return None


def _mean_scores(
    values: Floats, coupling: Floats | None, part: Part
) -> Iterator[tuple[slice, Floats]]:
    """Blocks of respondents and their gradients. Those in the moves are a control variate."""
    conditional = part.given(values)
    if tables := _tables(part, conditional):
        yield from roots.score_means(tables)
        return
    scorer = _scorer(coupling is not None, conditional)
    for nodes in part.nodes(conditional):
        means, moves = np.hsplit(scorer.means(nodes), [scorer.problem.table.n_free])
        rows = slice(nodes.rows[0], nodes.rows[-1] + 1)
        yield rows, means if coupling is None else means - moves @ coupling


def row_scores(rule: Rule, values: Floats) -> Floats:
    """Respondents by free parameters: each one's gradient, unweighted."""

    def run(part: Part) -> Floats:
        if isinstance(part, TiltedPart):
            return tilts.row_scores(part, part.given(values))
        return np.vstack([scores for _, scores in _mean_scores(values, None, part)])

    return np.vstack(rule.parts.map(run))


def score_variance(rule: Rule, values: Floats, expansion: Expansion) -> Floats:
    """The middle of a survey design's sandwich: the total score's variance over clusters or,
    without them, over the rule's rows."""
    coupling = expansion.coupling if rule.follows_posterior else None
    if rule.problem.structure.weighting.clusters is None:
        total, squares = rule.parts.total(partial(_score_moments, values, coupling))
        count = len(rule.data)
    else:
        found = zip(*rule.parts.map(partial(_cluster_scores, values, coupling)), strict=True)
        _, scores = _by_cluster(*map(np.concatenate, found))
        total, squares, count = scores.sum(axis=0), scores.T @ scores, len(scores)
    return (squares - np.outer(total, total) / count) * count / (count - 1)


def _score_moments(values: Floats, coupling: Floats | None, part: Part) -> tuple[Floats, Floats]:
    weights = part.data.weights[:, None]
    if tables := _tables(part, part.given(values)):
        total = part.problem.gradient(values, part.sums(values, 1))
        return total, roots.squared_means(tables, part.data.weights**2)
    weighted = (weights[rows] * own for rows, own in _mean_scores(values, coupling, part))
    return added((own.sum(axis=0), own.T @ own) for own in weighted)


def _cluster_scores(values: Floats, coupling: Floats | None, part: Part) -> tuple[Ints, Floats]:
    data = part.data
    assert data.cluster is not None
    labels, place = np.unique(data.cluster, return_inverse=True)
    totals = np.zeros((len(labels), part.problem.table.n_free))
    for rows, scores in _mean_scores(values, coupling, part):
        met, own = _by_cluster(place[rows], data.weights[rows, None] * scores)
        totals[met] += own
    return labels, totals


def _by_cluster(cluster: Ints, scores: Floats) -> tuple[Ints, Floats]:
    labels, place = np.unique(cluster, return_inverse=True)
    members = sparse.csr_array((np.ones(len(place)), (place, np.arange(len(place)))))
    return labels, members @ scores
