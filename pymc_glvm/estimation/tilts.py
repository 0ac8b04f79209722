"""The posterior covariance of the scores of a `TiltedPart`, in closed form.

With x = (1, z) and the items' probabilities p(z), the scores are x ⊗ y - x ⊗ p. The second term
is the same for everyone, so the answers enter only through covariances with z, and every sum is a
matrix product. A parameter of the prior passes as one more item, with y = 0 and its score as -p.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.special import expit

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.separable import TiltedPart
from pymc_glvm.kernels.tables import NEGLIGIBLE
from pymc_glvm.parallel import split_rows
from pymc_glvm.posterior.conditional import Conditional

_RESPONDENTS, _NODES, _CELLS = 160, 1000, 1_000_000
"""The most at a time: of each, and of their pairs."""


def score_covariance(part: TiltedPart, conditional: Conditional) -> Floats:
    """The weighted sum over the part's respondents."""
    prior, free = part.problem.prior, part.problem.layout.slots["free"]
    y, coef = part.data.y.dense(), part.coefficients(conditional)
    x = np.vstack([np.ones(part.n_nodes), part.full_nodes])
    logits = x.T @ coef.T
    shared = part.log_prior(conditional)[0] - np.logaddexp(0, logits).sum(axis=1)
    own = prior.scores(conditional, *part.prior_points(), prior.directions(conditional.values))
    p = np.hstack([expit(logits, out=logits), -own.T])
    total = _summed(_posteriors(x[1:], shared, coef[:, 1:].T @ y), part.data.weights, x, y, p)

    item, row = np.divmod(part.places[free >= 0], len(x))
    places = np.append(row * p.shape[1] + item, np.arange(len(y), p.shape[1]))
    pairs = np.append(free[free >= 0], prior.free), places
    to_free = sparse.csr_array((np.ones(len(places)), pairs), (pairs[0].max() + 1, len(total)))
    return to_free @ (to_free @ total).T


def _summed(
    posteriors: Iterator[tuple[Ints, Ints, Floats]],
    weights: Floats,
    x: Floats,
    y: Floats,
    p: Floats,
) -> Floats:
    """The covariance of x ⊗ (y - p), as the symmetric part of a matrix. `p` is nodes by items."""
    (n_items, n), q, (n_nodes, width) = y.shape, len(x) - 1, p.shape
    total, counts = np.zeros((len(x) * width,) * 2), np.zeros(n_nodes)
    # By factor and node: the answers, weighted by the posterior times z less its mean.
    pulls, spreads = np.zeros((q, n_nodes, n_items)), np.empty((q, q, n))
    for who, active, posterior in posteriors:
        own, near = weights[who, None], x[:, active]
        z, answers = near[1:], own * y.T[who]
        centres = z @ posterior.T
        spreads[..., who] = (z[:, None] * z) @ posterior.T - centres[:, None] * centres
        counts[active] += weights[who] @ posterior
        about_zero = z[..., None] * (posterior.T @ answers)
        pulls[:, active] += about_zero - posterior.T @ (centres[..., None] * answers)
        means = np.sqrt(own) * np.hstack([posterior * row @ p[active] for row in near])
        total -= means.T @ means

    of_answers = total.reshape(len(x), width, len(x), width)[1:, :n_items]
    for k, j in zip(*np.tril_indices(q), strict=True):
        of_answers[k, :, 1 + j, :n_items] += y * ((1 + (j < k)) * weights * spreads[k, j]) @ y.T
    for at in split_rows(n_nodes, _NODES, _NODES):
        common = np.hstack([row[at, None] * p[at] for row in x])
        of_answers -= 2 * (pulls[:, at].mT @ common).reshape(of_answers.shape)
        common *= np.sqrt(counts[at, None])
        total += common.T @ common
    return total


def _posteriors(z: Floats, shared: Floats, slopes: Floats) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Some respondents, the nodes that matter to any of them, and their weights there."""
    most = min(_RESPONDENTS, max(_CELLS // len(shared), 8))
    for who in _neighbours(slopes, np.arange(slopes.shape[1]), most):
        logs = slopes[:, who].T @ z + shared
        logs -= logs.max(axis=1, keepdims=True)
        active = np.flatnonzero(logs.max(axis=0) > math.log(NEGLIGIBLE))
        # Products of far smaller weights would be subnormal, which is slow.
        posterior = np.exp(np.maximum(logs.take(active, axis=1), -100.0))
        yield who, active, posterior / posterior.sum(axis=1, keepdims=True)


def _neighbours(slopes: Floats, who: Ints, most: int) -> list[Ints]:
    """Blocks of respondents whose posteriors lie close together."""
    if len(who) <= most:
        return [who]
    own = slopes[:, who]
    halves = np.array_split(who[own[own.var(axis=1).argmax()].argsort()], 2)
    return [block for half in halves for block in _neighbours(slopes, half, most)]
