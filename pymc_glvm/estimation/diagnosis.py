"""Name the estimates that have run to a boundary."""

from collections.abc import Sized
from functools import cache
from itertools import cycle

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.errors import listing
from pymc_glvm.estimation.m_step import Expansion
from pymc_glvm.spec.data import Data, Respondents
from pymc_glvm.spec.parameters import ParameterTable
from pymc_glvm.spec.predictors import FactorDistribution, term_values
from pymc_glvm.spec.structure import Structure

_STEEPEST = {"logit": 12.0, "probit": 7.0, "log": 5.0}
"""By link, the sd of a predictor over the factors beyond which an item is a step, not a curve."""
_STEEPEST_SCALE = 2.0
"""The same for `sigma`. It is the lowest of them."""
_WIDEST_SE = 3.0
_ROWS = 400


def boundary_problems(
    structure: Structure, table: ParameterTable, data: Respondents, values: Floats
) -> list[str]:
    """Steps, spikes, collapsed scales and factors that coincide."""
    if structure.covariates:
        sample = data.spread(_ROWS)
        sizes = sample.partitions.total(lambda own: len(own) * _sizes(structure, values, own.x))
        sizes /= len(sample)
    else:
        sizes = _sizes(structure, values, np.empty((0, 1)))
    own, links = structure.coefficients, [item.family.links for item in structure.items]
    typical = [dict.fromkeys(item.predictors, 0.0) for item in structure.items]
    clauses: dict[int, str | None] = {}
    for (i, name), (mean, spread) in zip(own.predictors, sizes.tolist(), strict=True):
        typical[i][name] = mean
        if spread > _STEEPEST_SCALE and (table.free[at := structure.positions(i, name)] >= 0).any():
            terms = structure.items[i].predictors[name]
            labels = [table.labels[a] for a, t in zip(at, terms, strict=True) if t.curves]
            clauses[i] = clauses.get(i) or _steepness(name, links[i][name], spread, labels)
    for i, (item, margin) in enumerate(zip(structure.items, data.margins, strict=True)):
        has_no_bounds = item.categories and item.family.is_built_in
        if not (has_no_bounds or clauses.get(i)) and len(margin.values) > 1:
            held = [
                n for n in typical[i] if n != "mu" and _is_held(table, structure.positions(i, n))
            ]
            y = margin.repeated()[0]
            if held:  # What the user has fixed has run nowhere, so the start's value stands in.
                ordinary = item.family.start(y, 0.5).intercepts
                typical[i] |= {name: ordinary.get(name, 0.0) for name in held}
            clauses[i] = item.family.degeneracy(y, **typical[i])
    problems = [
        f"Item {structure.items[i].name!r}: {clause.rstrip('.')}."
        for i, clause in sorted(clauses.items())
        if clause
    ]
    return problems + _factor_problems(structure, table, values)


@cache
def _noise(n_factors: int) -> Floats:
    return np.random.default_rng(0).standard_normal((_ROWS, n_factors))


def _sizes(structure: Structure, values: Floats, x: Floats) -> Floats:
    """For each predictor of each item: its mean, and how far the factors typically move it."""
    x, own = x[:, np.arange(_ROWS) * x.shape[1] // _ROWS], structure.coefficients
    centre = FactorDistribution(structure).means(values, x).T
    z = centre + _noise(structure.n_factors) @ np.linalg.cholesky(structure.correlation(values)).T
    coefficients = np.zeros((len(own.predictors), len(own.terms)))
    coefficients[own.predictor, own.term] = values[own.at]
    here, there = np.empty((2, len(own.terms), _ROWS))
    for at, term in enumerate(own.terms):
        here[at], there[at] = (term_values(structure, term, point, x) for point in (centre, z))
    # A quantile, because a square or a spline has heavy tails even when it is tame.
    rank, spreads = int(0.68 * _ROWS), np.abs(coefficients @ (there - here))
    spreads.partition(rank)
    return np.array([coefficients @ here.sum(axis=1) / _ROWS, spreads[:, rank]]).T


def _is_held(table: ParameterTable, positions: Ints) -> bool:
    return len(positions) > 0 and bool((table.free[positions] < 0).all())


def _steepness(parameter: str, link: str, spread: float, labels: list[str]) -> str | None:
    if parameter == "sigma" and spread > _STEEPEST_SCALE:
        return (
            f"its scale shrinks to a spike ({listing(labels)}), as it does on heaped values. "
            "Give it a constant sigma, or a family for discrete or inflated answers"
        )
    if spread > _STEEPEST.get(link, np.inf):
        return (
            f"the factors separate its answers perfectly, so {listing(labels)} grows without "
            "bound. Drop the item or a near copy of it, use fewer factors, or use model.sample()"
        )
    return None


def _factor_problems(structure: Structure, table: ParameterTable, values: Floats) -> list[str]:
    problems = [
        f"{table.labels[at]} has collapsed to {values[at]:.2g}. Fix it, or merge that group."
        for at in structure.table.of_kind("sd")
        if table.free[at] >= 0 and values[at] < 0.03
    ]
    if not (table.free[structure.table.of_kind("corr")] >= 0).any():
        return problems
    if involved := dependent_factors(structure, values):
        how = "correlate at 1 or -1" if len(involved) == 2 else "are linearly dependent"
        problems.append(f"The factors {listing(involved)} {how}. Merge them, or drop one.")
    return problems


def dependent_factors(structure: Structure, values: Floats) -> list[str]:
    """Those of which a combination has next to no variance."""
    sizes, axes = np.linalg.eigh(structure.correlation(values))
    weights = zip(structure.factors, np.abs(axes[:, 0]), strict=True)
    return [factor for factor, w in weights if w > 0.2] if sizes[0] < 0.005 else []


def separation_problems(expansion: Expansion, data: Respondents) -> list[str]:
    """Coefficients that would have no information even if the factors were known, as when a
    covariate or group predicts an answer perfectly."""
    structure, table = expansion.problem.structure, expansion.problem.table
    se, sds, loose, candidates = expansion.complete_se(), data.x_sds, [], []
    for i, item in enumerate(structure.items):
        for name, terms in item.predictors.items():
            columns = {
                table.labels[at]: (table.free[at], structure.covariates[term.covariates])
                for at, term in zip(structure.positions(i, name), terms, strict=True)
                if term.covariates
                and not term.curves
                and table.free[at] >= 0
                and not table.tied[at]
            }
            if item.family.links[name] != "identity":
                loose += [k for k, (at, row) in columns.items() if se[at] * sds[row] > _WIDEST_SE]
            if name == "mu" and item.family.support.discrete and columns:
                candidates.append((i, {label: row for label, (_, row) in columns.items()}))
    loose += _pure_levels(structure, data, candidates) if candidates else []
    loose = list(dict.fromkeys(loose))
    if not loose:
        return []
    return [
        f"Covariates separate the answers perfectly, so {listing(loose)} grows without bound. "
        "Merge rare levels, drop the term, or use model.sample()."
    ]


def _pure_levels(
    structure: Structure, data: Respondents, candidates: list[tuple[int, dict[str, int]]]
) -> list[str]:
    """The dummies of levels, the reference level included, in which every answer is extreme.
    `candidates` are items, with their labels' rows of covariates."""
    is_dummy = data.partitions.total(lambda own: ((own.x != 0) & (own.x != 1)).sum(axis=1)) == 0
    dummies = [(i, {k: row for k, row in own.items() if is_dummy[row]}) for i, own in candidates]
    asked = [(i, [*own.values()], structure.items[i].categories) for i, own in dummies]
    counts = data.partitions.total(lambda own: tuple(_level_counts(own, *one) for one in asked))
    # The reference level has no label of its own, and takes the first dummy's.
    return [
        label
        for (_, own), found in zip(dummies, counts, strict=True)
        for label, (n, *at_ends) in zip(cycle(own), found)
        if n and n in at_ends
    ]


def _level_counts(data: Data, i: int, x_rows: list[int], categories: Sized | None) -> Floats:
    """For each dummy and then the reference level: its answers, and those at either end."""
    rows, y = data.y.of_item(i)
    levels = data.x[x_rows][:, rows]
    top = len(categories) - 1 if categories else 0  # A count has only a lower end.
    kinds = np.array([np.ones(len(y)), y == 0, y == top])
    return np.vstack([levels, ~levels.any(axis=0)]) @ kinds.T
