"""The reflections and rotations of the factors that leave a model's likelihood unchanged."""

from collections.abc import Callable, Iterable
from functools import wraps
from weakref import WeakKeyDictionary

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.spec.structure import Structure


def _once[R](function: Callable[[Structure], R]) -> Callable[[Structure], R]:
    """For each structure. Callers share the result, and must not change it."""
    found: WeakKeyDictionary[Structure, R] = WeakKeyDictionary()

    @wraps(function)
    def lookup(structure: Structure) -> R:
        if structure not in found:
            found[structure] = function(structure)
        return found[structure]

    return lookup


@_once
def parities(structure: Structure) -> Floats:
    """Factors by entries: what reversing a factor multiplies an entry by, or NaN if no sign
    change can absorb it."""
    q, own, first = structure.n_factors, structure.coefficients, structure.n_item_entries
    signs = np.ones((q, len(structure.table)))
    by_term = np.ones((q, len(own.terms)))
    for t, term in enumerate(own.terms):
        for factor in term.factors:
            by_term[factor, t] = term.parity(factor) or np.nan
    signs[:, own.at] = by_term[:, own.term]
    for at, entry in enumerate(structure.table.entries[first:], first):
        if entry.kind != "sd":
            signs[entry.owner, at] = -1
        if entry.kind == "corr":
            signs[entry.position, at] = -1
    return signs


@_once
def reflectable_sets(structure: Structure) -> list[list[int]]:
    """Disjoint sets of factors, each of which can be reversed as a whole under the constraints."""
    table, signs = structure.table, parities(structure)
    if not (structure.fixed or structure.equal):
        return [[k] for k in np.flatnonzero(~np.isnan(signs.sum(axis=1))).tolist()]
    generic = table.generic_values

    def is_free(factors: list[int]) -> bool:
        return table.allows(generic * signs[factors].prod(axis=0))

    singles = [[k] for k in range(structure.n_factors) if is_free([k])]
    # A tie across factors, or a fixed correlation, binds factors so that they turn together.
    bound = [{k} for k in range(structure.n_factors) if [k] not in singles]
    links = [table.free == place for place in np.unique(table.free[table.tied])]
    links += [np.arange(len(table)) == at for at in table.of_kind("corr") if table.constants[at]]
    for members in links:
        touched = set(np.flatnonzero((signs[:, members] < 0).any(axis=1)).tolist())
        joined = {k for group in bound if group & touched for k in group}
        bound = [group for group in bound if not group & touched] + ([joined] if joined else [])
    return singles + [sorted(group) for group in bound if is_free(sorted(group))]


@_once
def rotatable_sets(structure: Structure) -> list[list[int]]:
    """Sets of two or more uncorrelated factors that the model cannot tell apart."""
    table = structure.table
    if not structure.exploratory or structure.groups or structure.n_factors == 1:
        return []
    uses: list[set[object] | None] = [set() for _ in structure.factors]
    are_held = ((table.free < 0) | table.tied).tolist()
    for entry, is_held in zip(table.entries, are_held, strict=True):
        if (term := entry.term) is None:
            continue
        of_item = entry.of_item
        for factor in term.factors if of_item else [entry.owner]:
            if (use := uses[factor]) is None or is_held or (of_item and term.linear_factor is None):
                uses[factor] = None
            elif of_item:
                use.add((entry.kind, entry.owner, term.covariates))
    sets: dict[frozenset[object], list[int]] = {}
    for factor, use in enumerate(uses):
        if use is not None:
            sets.setdefault(frozenset(use), []).append(factor)
    return [factors for factors in sets.values() if len(factors) > 1]


def factor_vectors(structure: Structure, factors: Iterable[int]) -> np.ndarray:
    """The positions of the coefficients that a rotation of `factors` mixes: a row for each
    vector (an item's loadings on one parameter, say) and a column for each factor."""
    column = {factor: at for at, factor in enumerate(factors)}
    rows: dict[object, list[int]] = {}
    for at, entry in enumerate(structure.table.entries):
        if entry.term is not None:
            factor = entry.term.linear_factor if entry.of_item else entry.owner
            if factor in column:
                key = (entry.kind, entry.of_item and entry.owner, entry.term.covariates)
                rows.setdefault(key, [-1] * len(column))[column[factor]] = at
    return np.array(list(rows.values()))


@_once
def rotatable_vectors(structure: Structure) -> list[np.ndarray]:
    """The `factor_vectors` of each of the `rotatable_sets`."""
    return [factor_vectors(structure, factors) for factors in rotatable_sets(structure)]


def standardized_loadings(structure: Structure, values: Floats) -> Floats:
    """The `mu` loadings over the sd of each item's response on the scale of its predictor."""
    loadings, corr = structure.loadings(values), structure.correlation(values)
    common, inputs = ((loadings @ corr) * loadings).sum(axis=1), structure.typical_inputs(values)
    if structure.shape_factors:
        scale = structure.loadings(values, "sigma")
        variances = ((scale @ corr) * scale).sum(axis=1).tolist()
        for item, own, variance in zip(structure.items, inputs, variances, strict=True):
            if item.family.links.get("sigma") == "log":
                # The root mean square of a log-normal scale, kept finite at a spike.
                own["sigma"] += min(variance, 25.0)
    noise = [i.family.noise_sd(**own) for i, own in zip(structure.items, inputs, strict=True)]
    return loadings / np.sqrt(common + np.square(noise))[:, None]


def orientation(structure: Structure, values: Floats) -> Floats:
    """The signs, one for each factor, that make standardised `mu` loadings sum above zero."""
    totals = standardized_loadings(structure, values).sum(axis=0)
    others = dict.fromkeys(name for item in structure.forms.examples for name in item.predictors)
    for parameter in () if totals.all() else others:  # With no `mu` loadings, follow the others.
        totals = np.where(totals == 0, structure.loadings(values, parameter).sum(axis=0), totals)
    signs = np.ones(structure.n_factors)
    for factors in reflectable_sets(structure):
        if totals[factors].sum() < 0:
            signs[factors] = -1
    return signs


def entry_signs(structure: Structure, factor_signs: Floats) -> Floats:
    """What each entry is multiplied by when the factors are multiplied by `factor_signs`."""
    return parities(structure)[factor_signs < 0].prod(axis=0)
