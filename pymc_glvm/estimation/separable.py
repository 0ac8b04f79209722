"""Faster passes for two common kinds of model, whose posteriors differ only axis by axis.

They multiply probabilities where `GridPart` adds logs. If a product underflows, the part goes back
to logs.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.distinct import Distinct, factor_sets
from pymc_glvm.estimation.grid_part import GridPart, Subgrids, Weigher
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.kernels.grid import Axes, normalise
from pymc_glvm.kernels.lanes import LANES, aligned_empty, aligned_zeros
from pymc_glvm.kernels.layout import Outputs
from pymc_glvm.kernels.separable import Product, axes_posterior, tilted_posterior
from pymc_glvm.kernels.tables import Tables
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.spec.data import Respondents
from pymc_glvm.spec.distinct import distinct_columns

_LEAST_TOTAL = 1e-250
_CELL_RANGE = 550.0
"""Across the grid, the logs of products within one cell differ by less than this."""
_NONE, _ONES = np.empty(0), np.ones(LANES)


def part_class(problem: Problem, data: Respondents) -> type[GridPart]:
    structure, items = problem.structure, problem.structure.forms.examples
    if structure.n_factors == 1 or structure.latent:
        return GridPart
    if all(len(item.factors) == 1 for item in items):
        return AxesPart
    is_linear = not len(problem.layout.terms) and all(i.family.is_binary_logit for i in items)
    is_alike = data.present_share == 1 and not structure.groups
    return TiltedPart if is_linear and is_alike else GridPart


def fastest_part(subgrids: Subgrids, distinct: Distinct) -> GridPart:
    return part_class(distinct.problem, distinct.data)(subgrids, distinct)


class _Pass(NamedTuple):
    loglik: Floats
    counts: Floats
    """The weights of the prior's table."""
    moments: Floats
    """As in `Product`, in the order of the factors. Both need weights."""


def _multiplied(
    run: Callable[[Product], None], axes: Axes, log_shared: Floats, n: int, weights: Floats
) -> _Pass:
    """`run` a kernel on `n` respondents."""
    peak, q = log_shared.max(), len(axes.starts) - 1
    by_row = np.zeros((3 + 2 * q, n + -n % LANES))
    (padded, peaks, totals), moments = by_row[:3], by_row[3:]
    padded[: len(weights)] = weights
    counts = aligned_zeros(len(log_shared) * LANES if len(weights) else 0)
    scratch = aligned_empty(2 * (len(axes.z) + len(axes.lines.runs)) * LANES).reshape(2, -1)
    given = axes, np.exp(log_shared - peak), padded if len(weights) else _NONE
    run(Product(*given, peaks, totals, moments, counts, *scratch))
    if not totals[:n].min() > _LEAST_TOTAL:
        raise FloatingPointError
    loglik = peak + peaks[:n] + np.log(totals[:n])
    return _Pass(loglik, counts.reshape(-1, LANES) @ _ONES, moments[:, :n])


class _SeparablePart(GridPart):
    is_in_range = True

    def _by_products(self, conditional: Conditional, weights: Floats, out: Outputs) -> _Pass:
        raise NotImplementedError

    def _attempt(self, conditional: Conditional, weights: Floats, out: Outputs) -> _Pass | None:
        if self.is_in_range:
            with suppress(FloatingPointError):
                return self._by_products(conditional, weights, out)
        self.is_in_range = False
        return None

    def _integrals(self, conditional: Conditional, out: Outputs) -> tuple[Floats, Floats]:
        found = self._attempt(conditional, self.data.weights if out.gradient.size else _NONE, out)
        return super()._integrals(conditional, out) if found is None else found[:2]

    def means_and_sds(self, values: Floats) -> Floats:
        if (found := self._attempt(self.given(values), np.ones(len(self.data)), Outputs())) is None:
            return super().means_and_sds(values)
        means, squares = np.vsplit(found.moments, 2)
        return np.vstack([means, np.sqrt(np.maximum(squares - means**2, 0))]).T


class AxesPart(_SeparablePart):
    """Each item depends on one factor, so only the prior links the axes."""

    def _by_products(self, conditional: Conditional, weights: Floats, out: Outputs) -> _Pass:
        table, counts = self._log_table_and_counts(conditional, out)
        (axes, factors), n = self._axes, len(self.data)

        def run(who: Ints, work: Product) -> None:
            axes_posterior(work, who, self._tables, table, counts, aligned_empty(len(work.factors)))

        loglik, moments, by_group = np.empty(n), np.empty((2 * len(factors), n)), []
        rows = np.append(factors, len(factors) + factors)[:, None]
        for who, prior in zip(self._groups, self.log_prior(conditional), strict=True):
            own = weights[who] if len(weights) else _NONE
            found = _multiplied(partial(run, who), axes, prior, len(who), own)
            loglik[who], moments[rows, who] = found.loglik, found.moments
            by_group.append(found.counts)
        self._add_counts(conditional, counts, out)
        return _Pass(loglik, np.concatenate(by_group), moments)

    @cached_property
    def _axes(self) -> tuple[Axes, Ints]:
        """As the tables have them, and the factor of each."""
        subgrids, factors = self.subgrids, np.ravel(factor_sets(self.problem.structure)[0][:-1])
        assert subgrids.lines is not None
        z = subgrids.nodes[factors.repeat(subgrids.sizes[:-1]), np.arange(subgrids.starts[-1])]
        return Axes(subgrids.lines, subgrids.starts, z), factors

    @cached_property
    def _groups(self) -> list[Ints]:
        """The respondents in each row of the prior's table."""
        group = self.data.group
        return [np.flatnonzero(group == g) for g in group[self.distinct.prior_examples]]


class TiltedPart(_SeparablePart):
    """Complete answers to binary items with logits that are linear in the factors. A log-density
    is that of answering 0, plus the answer times the logit. So respondents differ only by a linear
    function of the factors, and the items' derivatives only by its coefficients."""

    _needs_cells = False

    def _by_products(self, conditional: Conditional, weights: Floats, out: Outputs) -> _Pass:
        y, q, table = self.data.y.dense(), len(self.full_nodes), self.log_zeros(conditional)
        shared, logits = self.tilts(conditional, table)
        found = self._tilted(shared, logits[1:], weights)
        found.loglik[:] += logits[0]
        if out.gradient.size:
            table[:] = found.counts
            self._over_tables(conditional, self._of_zeros, table.ravel(), out)
            out.gradient[:] += (y @ np.vstack([weights, found.moments[:q]]).T).take(self.places)
        return found

    def _weigher(self, conditional: Conditional) -> Weigher:
        shared, logits = self.tilts(conditional, self.log_zeros(conditional))
        # BLAS need not keep the padding's infinities apart from its own zeros.
        by_node = np.vstack([np.maximum(shared, -1e300), self.full_nodes])
        by_row = np.vstack([np.ones(len(self.data)), logits[1:]]).T

        def weigh(span: range) -> tuple[Floats, Floats]:
            at, joint = slice(span.start, span.stop), aligned_empty(len(span) * self.n_nodes)
            posterior = np.matmul(by_row[at], by_node, out=joint.reshape(len(span), -1))
            normalise(joint, self.n_nodes, loglik := logits[0, at].copy())
            return loglik, posterior

        return weigh

    def tilts(self, conditional: Conditional, log_zeros: Floats) -> tuple[Floats, Floats]:
        """By node, the log joint density of answering 0 throughout; and by respondent, the
        coefficients of the linear function that the answers add to it."""
        shared = self.log_prior(conditional)[0] + log_zeros.sum(axis=0)
        return shared, self.coefficients(conditional).T @ self.data.y.dense()

    def _tilted(self, shared: Floats, slopes: Floats, weights: Floats) -> _Pass:
        """Products stay in range only near some central slopes. So in a long test, respondents go
        in cells of similar slopes, each about its own centre."""
        if not self._needs_cells:
            with suppress(FloatingPointError):
                return self._about_centre(shared, slopes, weights)
            self._needs_cells = True
        spans = np.ptp(self.full_nodes, axis=1, keepdims=True)
        cell = distinct_columns(np.floor(slopes * spans * len(spans) / _CELL_RANGE))[1]
        n, counts = len(cell), np.zeros(len(shared) if len(weights) else 0)
        loglik, moments = np.empty(n), np.empty((2 * len(slopes), n))
        for who in np.split(cell.argsort(), np.bincount(cell).cumsum()[:-1]):
            own = weights[who] if len(weights) else _NONE
            found = self._about_centre(shared, slopes[:, who], own)
            loglik[who], moments[:, who] = found.loglik, found.moments
            counts += found.counts
        return _Pass(loglik, counts, moments)

    def _about_centre(self, shared: Floats, slopes: Floats, weights: Floats) -> _Pass:
        q, n = slopes.shape
        centre, offsets = slopes.sum(axis=1) / n, np.zeros((q, n + -n % LANES))
        np.subtract(slopes, centre[:, None], out=offsets[:, :n])

        def run(work: Product) -> None:
            tilted_posterior(work, offsets)

        return _multiplied(run, self.subgrids.axes, shared + centre @ self.full_nodes, n, weights)

    def log_zeros(self, conditional: Conditional) -> Floats:
        """Items by nodes: the log-probability of answering 0."""
        table = np.empty((len(self.data.y), self.n_nodes))
        self._over_tables(conditional, self._of_zeros, table.ravel(), Outputs())
        return table

    def coefficients(self, conditional: Conditional) -> Floats:
        """Items by 1 and the factors."""
        shape = len(self.data.y), 1 + len(self.full_nodes)
        return np.bincount(self.places, conditional.coef, shape[0] * shape[1]).reshape(shape)

    @cached_property
    def places(self) -> Ints:
        """Of the slots, among the `coefficients`."""
        layout, width = self.problem.layout, 1 + len(self.full_nodes)
        first, last = layout.items["slots"].T
        return width * np.arange(len(first)).repeat(last - first) + layout.slots["row"]

    @cached_property
    def _of_zeros(self) -> Tables:
        """One row for each item, on the full grid."""
        bounds = np.tile([0, 1, 0, self.n_nodes, self.n_nodes], (len(self.data.y), 1))
        bounds[:, -1] *= np.arange(len(bounds))
        row = np.zeros(1, np.int64), np.zeros(1)
        return Tables(bounds, *row, self.full_nodes, *self._tables[4:])
