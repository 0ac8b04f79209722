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
    signs = np.ones((structure.n_factors, len(structure.table)))
    for at, entry in enumerate(structure.table.entries):
        if entry.kind == "corr":
            signs[[entry.owner, entry.position], at] = -1
        elif entry.kind in ("latent", "mean"):
            signs[entry.owner, at] = -1
        elif entry.term is not None:
            for factor in entry.term.factors:
                signs[factor, at] = entry.term.parity(factor) or np.nan
    return signs


@_once
def reflectable_sets(structure: Structure) -> list[list[int]]:
    """Disjoint sets of factors, each of which can be reversed as a whole under the constraints."""
    table, signs = structure.table, parities(structure)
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
    for at, entry in enumerate(table.entries):
        if entry.term is None:
            continue
        pinned = table.free[at] < 0 or table.tied[at]
        pinned |= entry.of_item and entry.term.linear_factor is None
        for factor in entry.term.factors if entry.of_item else [entry.owner]:
            if (use := uses[factor]) is None or pinned:
                uses[factor] = None
            elif entry.of_item:
                use.add((entry.kind, entry.owner, entry.term.covariates))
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


def standardized_loadings(structure: Structure, values: Floats) -> Floats:
    """The `mu` loadings over the sd of each item's response on the scale of its predictor."""
    loadings, corr = structure.loadings(values), structure.correlation(values)
    common = np.einsum("ij,jk,ik->i", loadings, corr, loadings)
    scale = structure.loadings(values, "sigma")
    scale_variance = np.einsum("ij,jk,ik->i", scale, corr, scale)
    noise = np.empty(len(loadings))
    for i, item in enumerate(structure.items):
        inputs = structure.typical_inputs(values, i)
        if item.family.links.get("sigma") == "log":
            # The root mean square of a log-normal scale, kept finite at a spike.
            inputs["sigma"] += min(scale_variance[i], 25.0)
        noise[i] = item.family.noise_sd(**inputs)
    return loadings / np.sqrt(common + noise**2)[:, None]


def orientation(structure: Structure, values: Floats) -> Floats:
    """The signs, one for each factor, that make standardised `mu` loadings sum above zero."""
    totals = standardized_loadings(structure, values).sum(axis=0)
    others = dict.fromkeys(name for item in structure.items for name in item.predictors)
    for parameter in others:  # A factor with no `mu` loadings follows its other loadings.
        totals = np.where(totals == 0, structure.loadings(values, parameter).sum(axis=0), totals)
    signs = np.ones(structure.n_factors)
    for factors in reflectable_sets(structure):
        if totals[factors].sum() < 0:
            signs[factors] = -1
    return signs


def entry_signs(structure: Structure, factor_signs: Floats) -> Floats:
    """What each entry is multiplied by when the factors are multiplied by `factor_signs`."""
    return parities(structure)[factor_signs < 0].prod(axis=0)
