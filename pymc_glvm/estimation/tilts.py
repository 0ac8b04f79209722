"""The posterior moments of the scores of a `TiltedPart`, in closed form.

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


class _Terms:
    """x, y and p, the posteriors, and the map from x ⊗ (y - p) to the free parameters."""

    def __init__(self, part: TiltedPart, conditional: Conditional) -> None:
        prior, free = part.problem.prior, part.problem.layout.slots["free"]
        self.x = x = np.vstack([np.ones(part.n_nodes), part.full_nodes])
        self.y = part.data.y.dense()
        own = prior.scores(conditional, *part.prior_points(), prior.directions(conditional.values))
        self.p = np.hstack([expit(x.T @ part.coefficients(conditional).T), -own.T])
        shared, logits = part.tilts(conditional, part.log_zeros(conditional))
        self.posteriors = _posteriors(x[1:], shared, logits[1:])

        (item, row), width = np.divmod(part.places[free >= 0], len(x)), self.p.shape[1]
        places = np.append(row * width + item, np.arange(len(self.y), width))
        pairs = np.append(free[free >= 0], prior.free), places
        shape = part.problem.table.n_free, len(x) * width
        self.to_free = sparse.csr_array((np.ones(len(places)), pairs), shape)


def row_scores(part: TiltedPart, conditional: Conditional) -> Floats:
    """Respondents by free parameters: each one's gradient."""
    terms = _Terms(part, conditional)
    scores = np.empty((len(part.data), part.problem.table.n_free))
    for who, active, posterior in terms.posteriors:
        weighted = posterior / posterior.sum(axis=1, keepdims=True, dtype=float)
        weighted = weighted * terms.x[:, None, active]
        own = weighted @ -terms.p[active]
        own[..., : len(terms.y)] += weighted.sum(axis=2, keepdims=True) * terms.y.T[who]
        scores[who] = np.hstack(list(own)) @ terms.to_free.T
    return scores


def score_covariance(part: TiltedPart, conditional: Conditional) -> Floats:
    """The weighted sum over the part's respondents."""
    terms = _Terms(part, conditional)
    total = _summed(terms.posteriors, part.data.weights, terms.x, terms.y, terms.p)
    return terms.to_free @ (terms.to_free @ total).T


def _summed(
    posteriors: Iterator[tuple[Ints, Ints, Floats]],
    weights: Floats,
    x: Floats,
    y: Floats,
    p: Floats,
) -> Floats:
    """The covariance of x ⊗ (y - p), as the symmetric part of a matrix. `p` is nodes by items.

    The covariances of the centred answers with `p` are in single precision. Those of `p` with
    itself are small differences of large terms, and in a long test they would not survive that.
    """
    (n_items, n), q, (n_nodes, width) = y.shape, len(x) - 1, p.shape
    level = y @ weights / weights.sum()
    p[:, :n_items] -= level
    y = y - level[:, None]
    total, counts = np.zeros((len(x) * width,) * 2), np.zeros(n_nodes)
    # By node: the answers, weighted by the posterior, and by that times each factor's mean.
    pulls, spreads = np.zeros((n_nodes, len(x) * n_items), np.float32), np.empty((q, q, n))
    for who, active, posterior in posteriors:
        near, exact, theirs = x[:, active], posterior.astype(float), p[active]
        moments = (near[:, None] * near) @ exact.T
        moments /= (masses := moments[0, 0].copy())
        centres, own = moments[0], weights[who] / masses
        spreads[..., who] = moments[1:, 1:] - centres[1:, None] * centres[1:]
        counts[active] += own @ exact
        answers = np.multiply((own * centres)[:, None], y[:, who], dtype=np.float32)
        pulls[active] += posterior.T @ answers.reshape(-1, len(who)).T
        means = np.hstack([exact * row @ theirs for row in near]) * np.sqrt(own / masses)[:, None]
        total -= means.T @ means

    of_answers = total.reshape(len(x), width, len(x), width)[1:, :n_items]
    for k, j in zip(*np.tril_indices(q), strict=True):
        of_answers[k, :, 1 + j, :n_items] += y * ((1 + (j < k)) * weights * spreads[k, j]) @ y.T
    used = np.flatnonzero(counts)
    for span in split_rows(len(used), _NODES, _NODES):
        at = used[span]
        near, pulled = x.T[at, :, None], pulls[at].reshape(len(at), len(x), n_items)
        about_means = (near[:, 1:] * pulled[:, :1] - pulled[:, 1:]).reshape(len(at), -1)
        common = (near * p[at, None]).reshape(len(at), -1)
        crosses = np.matmul(about_means.T, common, dtype=np.float32)
        of_answers -= 2 * crosses.reshape(of_answers.shape)
        common *= np.sqrt(counts[at, None])
        total += common.T @ common
    return total


def _posteriors(z: Floats, shared: Floats, slopes: Floats) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Some respondents, the nodes that matter to any of them, and their weights there, up to a
    factor for each."""
    most, least = min(_RESPONDENTS, max(_CELLS // len(shared), 8)), math.log(NEGLIGIBLE)
    for who in _neighbours(slopes, np.arange(slopes.shape[1]), most):
        own = slopes[:, who]
        centre = (own.min(axis=1) + own.max(axis=1)) / 2
        central, offsets = centre @ z + shared, own.T - centre
        central -= central[peak := central.argmax()]
        away = z - z[:, peak, None]
        near = np.flatnonzero(central + offsets.max(axis=0) @ abs(away) > least)
        logs = offsets.astype(np.float32) @ away[:, near].astype(np.float32)
        logs += central[near].astype(np.float32)
        logs -= logs.max(axis=1, keepdims=True)
        active = np.flatnonzero(logs.max(axis=0) > least)
        # Products of far smaller weights would be subnormal, which is slow.
        yield who, near[active], np.exp(np.maximum(logs.take(active, axis=1), 2 * least))


def _neighbours(slopes: Floats, who: Ints, most: int) -> list[Ints]:
    """Blocks of respondents whose posteriors lie close together."""
    if len(who) <= most:
        return [who]
    own = slopes[:, who]
    halves = np.array_split(who[own[own.var(axis=1).argmax()].argsort()], 2)
    return [block for half in halves for block in _neighbours(slopes, half, most)]
