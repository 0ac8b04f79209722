"""Faster passes for two common kinds of model, whose posteriors differ only axis by axis.

They multiply probabilities where `GridPart` adds logs. In a very long test a product can
underflow, and the part then goes back to logs.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.distinct import Distinct
from pymc_glvm.estimation.grid_part import GridPart, Subgrids
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.kernels.grid import Lines
from pymc_glvm.kernels.lanes import LANES, aligned_empty, aligned_zeros
from pymc_glvm.kernels.layout import Outputs
from pymc_glvm.kernels.separable import Product, axes_posterior, tilted_posterior
from pymc_glvm.kernels.tables import Tables
from pymc_glvm.posterior.conditional import Conditional

_LEAST_TOTAL = 1e-250
_ROWS_A_PRIOR = 100
"""Each distinct prior takes a call of its own, which fewer rows would not repay."""
_NONE, _ONES = np.empty(0), np.ones(LANES)


def fastest_part(subgrids: Subgrids, distinct: Distinct) -> GridPart:
    problem, data, n_priors = distinct.problem, distinct.data, len(distinct.prior_examples)
    if problem.structure.n_factors > 1:
        is_simple = all(len(item.factors) == 1 for item in problem.structure.forms.examples)
        if is_simple and n_priors <= max(len(data) // _ROWS_A_PRIOR, 2):
            return AxesPart(subgrids, distinct)
        is_complete = data.totals.cells == data.totals.size
        if is_complete and n_priors == 1 and _has_linear_logits(problem):
            return TiltedPart(subgrids, distinct)
    return GridPart(subgrids, distinct)


def _has_linear_logits(problem: Problem) -> bool:
    items = problem.structure.forms.examples
    return not len(problem.layout.terms) and all(item.family.is_binary_logit for item in items)


class _SeparablePart(GridPart):
    is_in_range = True

    def _integrals(self, conditional: Conditional, out: Outputs) -> tuple[Floats, Floats]:
        if self.is_in_range:
            try:
                return self._by_products(conditional, out)
            except FloatingPointError:
                self.is_in_range = False
        return super()._integrals(conditional, out)

    def _by_products(self, conditional: Conditional, out: Outputs) -> tuple[Floats, Floats]:
        raise NotImplementedError


def _multiplied(
    run: Callable[[Product], None],
    lines: Lines,
    starts: Ints,
    log_shared: Floats,
    row_weights: Floats,
    out: Outputs,
) -> tuple[Floats, Floats]:
    """`run` a kernel. Returns the log-likelihoods and, if `out` has sums, the nodes' weights."""
    n, peak, is_summed = len(row_weights), log_shared.max(), bool(out.gradient.size)
    weights, peaks, totals = np.zeros((3, n + -n % LANES))
    weights[:n] = row_weights
    counts = aligned_zeros(is_summed * len(log_shared) * LANES)
    scratch = aligned_empty(2 * (starts[-1] + len(lines.runs)) * LANES).reshape(2, -1)
    weights, shared = weights if is_summed else _NONE, np.exp(log_shared - peak)
    run(Product(lines, starts, shared, weights, peaks, totals, counts, *scratch))
    if not totals[:n].min() > _LEAST_TOTAL:
        raise FloatingPointError
    return peak + peaks[:n] + np.log(totals[:n]), counts.reshape(-1, LANES) @ _ONES


class AxesPart(_SeparablePart):
    """Each item depends on one factor, so only the prior links the axes."""

    def _by_products(self, conditional: Conditional, out: Outputs) -> tuple[Floats, Floats]:
        table, counts = self._log_table_and_counts(conditional, out)
        lines, starts, tables = self.subgrids.lines, self.subgrids.starts, self._tables
        assert lines is not None

        def run(who: Ints, work: Product) -> None:
            axes_posterior(work, who, tables, table, counts, aligned_empty(len(work.factors)))

        loglik, weights = np.empty(len(self.data)), []
        for who, prior in zip(self._by_prior, self.log_prior(conditional), strict=True):
            loglik[who], own = _multiplied(
                partial(run, who), lines, starts, prior, self.data.weights[who], out
            )
            weights.append(own)
        self._add_counts(conditional, counts, out)
        return loglik, np.concatenate(weights)

    @cached_property
    def _by_prior(self) -> list[Ints]:
        """The respondents in each row of the prior's table, which is the last that they list."""
        tables = self._tables
        rows = tables.rows[tables.pointers[len(tables.blocks) :: len(tables.blocks)] - 1]
        return np.split(rows.argsort(kind="stable"), np.bincount(rows).cumsum()[:-1])


class TiltedPart(_SeparablePart):
    """Complete answers to binary items with logits that are linear in the factors. A log-density
    is that of answering 0, plus the answer times the logit. So respondents differ only by a linear
    function of the factors, and the items' derivatives only by its coefficients."""

    def _by_products(self, conditional: Conditional, out: Outputs) -> tuple[Floats, Floats]:
        (lines, starts, z), tables, data = self.subgrids.axes, self._of_zeros, self.data
        y, n, nodes = data.y.dense(), len(data), self.full_nodes
        table = np.empty((len(y), self.n_nodes))
        self._over_tables(conditional, tables, table.ravel(), Outputs())
        coef = np.bincount(self._places, conditional.coef, len(y) * (1 + len(nodes)))
        logits = np.zeros((1 + len(nodes), n + -n % LANES))
        np.matmul(coef.reshape(len(y), -1).T, y, out=logits[:, :n])
        # About the mean slopes, the products stay in range for a test of twice the length.
        centre = logits[1:].sum(axis=1) / n
        logits[1:] -= centre[:, None]
        shared = self.log_prior(conditional)[0] + table.sum(axis=0) + centre @ nodes

        def run(work: Product) -> None:
            tilted_posterior(work, z, logits[1:])

        loglik, weights = _multiplied(run, lines, starts, shared, data.weights, out)
        loglik += logits[0, :n]
        if out.gradient.size:
            table[:], logits[0, :n] = weights, data.weights
            self._over_tables(conditional, tables, table.ravel(), out)
            out.gradient[:] += (y @ logits[:, :n].T).take(self._places)
        return loglik, weights

    @cached_property
    def _places(self) -> Ints:
        """Of the slots, in a matrix of items by 1 and the factors."""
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
