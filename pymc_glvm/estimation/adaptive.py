"""Nodes placed on each respondent's own posterior: Gauss-Hermite rules and importance sampling."""

import copy
import math
from collections.abc import Iterator
from functools import partial
from operator import methodcaller
from typing import NamedTuple, Self

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.rules import (
    LOGLIK_TOLERANCE,
    Nodes,
    Part,
    Quadrature,
    Rule,
    discrepancy,
    significant,
)
from pymc_glvm.estimation.standard_nodes import (
    BLOCK,
    MAX_NODES,
    Hermite,
    Sobol,
    Standard,
    fitted_shapes,
    hermite_size,
    least_to_shape,
)
from pymc_glvm.kernels.random import new_key
from pymc_glvm.kernels.tables import NEGLIGIBLE
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.posterior.laplace import Laplace
from pymc_glvm.posterior.modes import Modes, find_modes, log_densities
from pymc_glvm.spec.data import Data, Respondents

ORDERS = (5, 7, 9, 11, 15, 19, 25, 33, 45, 61, 81)


class Frames(NamedTuple):
    """For each respondent of a part, the map z = centre + scale @ u from standard nodes."""

    centres: Floats
    """Respondents by factors."""
    scales: Floats
    modes: Modes | None = None
    """If some have a second."""


class AdaptivePart(Part):
    """Standard nodes, mapped onto each respondent's posterior."""

    def __init__(self, problem: Problem, values: Floats, data: Data, standard: Standard) -> None:
        self.problem, self.data = problem, data
        self.frames, self._placed_at = _frames(self.given(values)), values
        self._shapes: Floats | None = None
        self._use(standard)

    def _use(self, standard: Standard) -> None:
        structure = self.problem.structure
        if isinstance(standard, Sobol) and not structure.curved_factors:
            if self._shapes is None and standard.n_nodes >= least_to_shape(structure.n_factors):
                centres, scales, modes = self.frames
                given = self.given(self._placed_at)
                scales, self._shapes = fitted_shapes(given, centres, scales, standard.n_nodes)
                self.frames = Frames(centres, scales, modes and modes.stretched(given))
            standard = standard._replace(shapes=self._shapes)
        self.standard = standard

    def using(self, standard: Standard) -> Self:
        other = copy.copy(self)
        other._use(standard)
        return other

    def weighted(self, conditional: Conditional) -> Iterator[tuple[range, Floats, Floats]]:
        """Blocks of respondents, with their nodes and the log of each one's term in the sum."""
        # The nodes follow the values. Left behind, they would miss a narrow posterior after the
        # smallest step, and an optimiser would take that for the top.
        if isinstance(self.standard, Hermite) and (self._placed_at != conditional.values).any():
            self.frames, self._placed_at = _frames(conditional, self.frames), conditional.values
        return _weighted(conditional, self.frames, self.standard)

    def row_loglik(self, values: Floats) -> Floats:
        return np.concatenate([normalise(t)[0] for _, _, t in self.weighted(self.given(values))])

    def nodes(self, conditional: Conditional) -> Iterator[Nodes]:
        for span, z, terms in self.weighted(conditional):
            loglik, posterior = normalise(terms)
            rows, columns, weights = significant(posterior, NEGLIGIBLE)
            kept = z.take(rows * terms.shape[1] + columns, axis=1)
            yield Nodes(span.start + rows, kept, weights, loglik)


def _frames(conditional: Conditional, near: Frames | None = None) -> Frames:
    curved = list(conditional.model.structure.curved_factors)
    found = find_modes(conditional, None if near is None or curved else near.centres.T)
    frames = _frames_of(found.main)
    if curved:
        return _cover_all_modes(conditional, frames, curved)
    return frames._replace(modes=found) if len(found.rows) else frames


def _frames_of(fitted: Laplace) -> Frames:
    return Frames(fitted.modes.T, np.linalg.inv(fitted.roots.transpose(2, 1, 0)))


def _weighted(
    conditional: Conditional, frames: Frames, standard: Standard
) -> Iterator[tuple[range, Floats, Floats]]:
    n, q = frames.centres.shape
    size = max(1, BLOCK // standard.size(q))
    for first in range(0, n, size):
        span = range(first, min(first + size, n))
        own = Frames(frames.centres[first : span.stop], frames.scales[first : span.stop])
        z, terms = _integrand(conditional, own, np.arange(first, span.stop), *standard(q, span))
        if frames.modes is not None:
            z, terms = _with_rivals(conditional, frames.modes, standard, span, z, terms)
        yield span, z.reshape(q, -1), terms


def _integrand(
    conditional: Conditional, frames: Frames, rows: Ints, u: Floats, log_weights: Floats
) -> tuple[Floats, Floats]:
    """Factors by respondents by nodes, and the log of each node's term."""
    z: Floats = np.empty((u.shape[-2], len(rows), u.shape[-1]))
    np.matmul(frames.scales, u, out=z.transpose(1, 0, 2))
    z += frames.centres.T[:, :, None]
    logp = conditional.logp(z.reshape(len(z), -1), rows.repeat(u.shape[-1]))
    log_volumes = np.linalg.slogdet(frames.scales)[1][:, None]
    return z, logp.reshape(len(rows), -1) + log_weights + log_volumes


def _with_rivals(
    conditional: Conditional,
    modes: Modes,
    standard: Standard,
    span: range,
    z: Floats,
    terms: Floats,
) -> tuple[Floats, Floats]:
    """A second mode gets as many nodes again, and the two share each point by their densities."""
    at = np.arange(*np.searchsorted(modes.rows, [span.start, span.stop]))
    if not len(at):
        return z, terms
    pair, rows = modes.pairs(at), modes.rows[at]
    nodes = standard.for_rivals()(len(z), range(at[0], at[-1] + 1))
    own, both_z = rows - span.start, np.stack([z, z], axis=2)
    both = np.stack([terms, np.full_like(terms, -np.inf)], axis=1)
    both_z[:, own, 1], both[own, 1] = _integrand(conditional, _frames_of(pair[1]), rows, *nodes)
    for k in range(2):
        densities = log_densities(pair, both_z[:, own, k])
        both[own, k] += densities[k] - np.logaddexp(*densities)
    return both_z, both.reshape(len(terms), -1)


def normalise(terms: Floats) -> tuple[Floats, Floats]:
    """The log of the sum along the last axis, and each term's share, from the terms' logs."""
    peak = terms.max(axis=-1, keepdims=True)
    shares = np.exp(terms - peak)
    total = shares.sum(axis=-1, keepdims=True)
    return (peak + np.log(total))[..., 0], shares / total


class GaussHermite(Quadrature):
    """For posteriors too narrow, or factors too many, for a shared grid."""

    follows_posterior = True

    def __init__(
        self, problem: Problem, data: Respondents, values: Floats, order: int = ORDERS[0]
    ) -> None:
        self.problem, self.data, self.order = problem, data, order
        place = partial(AdaptivePart, problem, values, standard=Hermite(order))
        self.parts = data.split(100, 20_000).derive(place)

    @property
    def description(self) -> str:  # type: ignore[override]
        n_nodes = Hermite(self.order).size(self.problem.structure.n_factors)
        return f"{n_nodes} adaptive nodes for each respondent"

    def on(self, data: Respondents, values: Floats) -> GaussHermite:
        return GaussHermite(self.problem, data, values, self.order)

    def check(self, values: Floats) -> tuple[float, GaussHermite | None]:
        q, at = self.problem.structure.n_factors, ORDERS.index(self.order)
        can_refine = at + 1 < len(ORDERS) and hermite_size(ORDERS[at + 1], q) <= MAX_NODES
        other = Hermite(ORDERS[at + 1 if can_refine else at - 1])
        gaps = self.parts.total(lambda part: part.gaps(values, map(part.using, [other])))
        # The next rule has an error of its own, usually with the same sign.
        error = 1.5 * float(discrepancy(gaps)[0])
        if not can_refine or error <= LOGLIK_TOLERANCE:
            return error, None
        finer = copy.copy(self)
        finer.order, finer.parts = other.order, self.parts.derive(methodcaller("using", other))
        return error, finer


def _cover_all_modes(conditional: Conditional, frames: Frames, curved: list[int]) -> Frames:
    """Match the posterior's moments, starting from a proposal as wide as the prior wherever a
    second mode could hide."""
    local = frames.scales @ frames.scales.transpose(0, 2, 1)
    q = frames.centres.shape[1]
    mask = np.isin(np.arange(q), curved)
    prior = conditional.covariances[conditional.data.group] * np.outer(mask, mask)
    centres = np.where(mask, conditional.means.T, frames.centres)
    frames = Frames(centres, np.linalg.cholesky(local + 1.5 * prior))
    for key in range(2):
        standard = Sobol(128 * 2 ** min(len(curved), 4), key)
        for rows, z, terms in _weighted(conditional, frames, standard):
            at = slice(rows.start, rows.stop)
            z, weights = z.reshape(q, len(rows), -1).swapaxes(0, 1), normalise(terms)[1][:, None]
            frames.centres[at] = (z * weights).sum(axis=2)
            z = z - frames.centres[at, :, None]
            spread = (z * weights) @ z.transpose(0, 2, 1)
            # A minor mode that these nodes missed would lie near the mirror image of the main one.
            offset = (frames.centres[at] - conditional.means.T[at]) * mask
            reach = 0.3 * prior[at] + 0.5 * offset[:, :, None] * offset[:, None]
            frames.scales[at] = np.linalg.cholesky(spread + 0.25 * local[at] + reach)
    return frames


class Importance(Rule):
    """Importance sampling with quasi-random points, at any number of factors."""

    follows_posterior = True

    def __init__(
        self,
        problem: Problem,
        data: Respondents,
        values: Floats,
        n_nodes: int,
        rng: np.random.Generator,
        is_wide: bool = False,
    ) -> None:
        self.problem, self.data, self._rng, self._is_wide = problem, data, rng, is_wide
        chunks = data.split(100, 20_000)
        standards = self._standards(n_nodes, len(chunks))
        self.parts = chunks.derive(partial(AdaptivePart, problem, values), standards)

    def _standards(self, n_nodes: int, count: int) -> list[Sobol]:
        self.n_nodes = n_nodes
        return [Sobol(n_nodes, new_key(self._rng), self._is_wide) for _ in range(count)]

    def redrawn(self, n_nodes: int) -> Importance:
        """With new, independent nodes."""
        other = copy.copy(self)
        standards = other._standards(n_nodes, len(self.parts))
        other.parts = self.parts.derive(AdaptivePart.using, standards)
        return other

    def on(self, data: Respondents, values: Floats) -> Importance:
        return Importance(self.problem, data, values, self.n_nodes, self._rng, self._is_wide)


def power_of_two(least: float, low: int, high: int) -> int:
    return int(np.clip(2 ** math.ceil(math.log2(max(least, 1))), low, high))
