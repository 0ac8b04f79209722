"""Faults in data or constraints that are visible before fitting."""

from collections import Counter
from functools import partial

import numpy as np
from scipy.linalg import qr

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import DataError, ModelError, listing
from pymc_glvm.families.coding import plain
from pymc_glvm.spec.data import Data, Respondents
from pymc_glvm.spec.distinct import Frequencies
from pymc_glvm.spec.predictors import term_values
from pymc_glvm.spec.structure import Item, Structure
from pymc_glvm.spec.terms import INTERCEPT, Term

type Design = tuple[int | None, tuple[Term, ...]]
"""Terms, among those who answered an item, or any item."""


def check_data(structure: Structure, data: Respondents) -> None:
    """Refuse items and terms that the data cannot inform."""
    if not len(data):
        raise DataError("The data have no rows.")
    if not data.totals.weight:
        raise DataError(f"Every weight in {structure.weighting.column!r} is 0.")
    if structure.weighting.clusters is not None and _n_distinct(data, None) == 1:
        raise DataError(
            f"Column {structure.weighting.clusters!r} has one cluster, and standard errors need "
            "many. Leave clusters= out."
        )
    for item, margin in zip(structure.items, data.margins, strict=True):
        _check_item(item, margin)
    _check_copies(structure, data)
    for term in structure.latent:
        row = structure.covariates[term.covariates]
        mean, sd = data.x_means[row], data.x_sds[row]
        if abs(mean) > 15 * sd and _n_distinct(data, row) > 2:
            raise ModelError(
                f"In latent, {term.name!r} has a mean of {mean:.4g} and an sd of "
                f"{sd:.3g}, and the factors would be zero where it is, far from any "
                f"respondent. Write center({term.name})."
            )
    _check_ranks(structure, data)


def _n_distinct(data: Respondents, row: int | None) -> int:
    """Of a covariate's values, or of the clusters. It is exact up to three."""

    def some(own: Data) -> list[float]:
        values = own.cluster if row is None else own.x[row]
        assert values is not None
        return list(np.unique(values[own.answered])[:3])

    return len({value for found in data.partitions.map(some) for value in found})


def _check_item(item: Item, margin: Frequencies) -> None:
    seen = margin.values
    if not len(seen):
        raise DataError(f"Item {item.name!r} has no answers. Leave it out of the model.")
    if len(seen) == 1:
        value = item.categories[int(seen[0])] if item.categories else seen[0]
        raise DataError(
            f"Item {item.name!r} is constant: every answer is {plain(value)!r}. It says "
            "nothing about the factors, so leave it out of the model."
        )
    if item.categories and len(seen) < len(item.categories):
        unseen = next(value for code, value in enumerate(item.categories) if code not in seen)
        raise DataError(
            f"In item {item.name!r}, {unseen!r} occurs only in rows of weight 0. Drop those rows."
        )


def _check_copies(structure: Structure, data: Respondents) -> None:
    keys = [hash((margin.keys.tobytes(), margin.weights.tobytes())) for margin in data.margins]
    if len(shared := Counter(keys)) == len(keys):
        return
    # Short binary columns coincide by chance; continuous ones never do.
    suspects = [
        i
        for i, (item, margin) in enumerate(zip(structure.items, data.margins, strict=True))
        if shared[keys[i]] > 1 and (not item.family.support.discrete or _bits(margin, data) > 60)
    ]
    if not suspects:
        return
    first: dict[tuple[int, ...], int] = {}
    hashes = zip(*data.partitions.map(partial(_hashes, suspects)), strict=True)
    for i, own in zip(suspects, hashes, strict=True):
        if (twin := first.setdefault(own, i)) != i:
            raise DataError(
                f"Items {structure.items[twin].name!r} and {structure.items[i].name!r} have the "
                "same answers in every row. Leave one of them out."
            )


def _bits(margin: Frequencies, data: Respondents) -> float:
    """The information in an item's rows."""
    counts = margin.weights * data.totals.answered / data.n_obs
    return float(-counts @ np.log2(counts / counts.sum()))


def _hashes(items: list[int], data: Data) -> list[int]:
    everyone, columns = np.arange(len(data)), map(data.y.of_item, items)
    return [hash((everyone[rows].tobytes(), y.tobytes())) for rows, y in columns]


def _check_ranks(structure: Structure, data: Respondents) -> None:
    designs: dict[str, Design] = {}
    usual = {INTERCEPT, *map(INTERCEPT.on_factor, range(structure.n_factors))}
    items = () if usual.issuperset(structure.coefficients.terms) else structure.items
    for i, item in enumerate(items):
        for parameter, terms in item.predictors.items():
            is_free = (structure.table.free[structure.positions(i, parameter)] >= 0).all()
            if is_free and not usual.issuperset(terms):
                design = (INTERCEPT, *terms) if item.family.has_cuts else terms
                designs[f"{parameter} of {item.name!r}"] = i, design
    if structure.mean_terms:
        designs["the factors' mean"] = None, (INTERCEPT, *structure.mean_terms)
    if not designs:
        return
    # Stacked triangles have the same triangle as stacked rows.
    found = data.counted().partitions.map(partial(_triangles, structure, list(designs.values())))
    for (where, (_, terms)), *triangles in zip(designs.items(), *found, strict=True):
        stacked = np.vstack(triangles)
        stacked /= np.maximum(np.linalg.norm(stacked, axis=0), 1e-300)
        pivots = np.abs(np.diag(qr(stacked, mode="r")[0]))
        if redundant := [t.name for t, pivot in zip(terms, pivots, strict=False) if pivot < 1e-10]:
            raise ModelError(
                f"In {where}, {listing(redundant[:1])} is constant or follows from the other "
                "terms, among the rows with answers. Remove it from the formula."
            )


def _triangles(structure: Structure, designs: list[Design], data: Data) -> list[Floats]:
    known: dict[tuple[tuple[Term, ...], bytes | None], Floats] = {}
    found = []
    for i, terms in designs:
        rows = slice(None) if i is None else data.y.of_item(i)[0]
        if (key := (terms, None if isinstance(rows, slice) else rows.tobytes())) not in known:
            known[key] = _triangle(structure, terms, data.x[:, rows])
        found.append(known[key])
    return found


def _triangle(structure: Structure, terms: tuple[Term, ...], x: Floats) -> Floats:
    """The R of the terms' QR decomposition, at random factors."""
    x = np.tile(x, max(1, 500 // max(x.shape[1], 1)))
    # A spawned stream, because users' own covariates may well come from a plain seed.
    (rng,) = np.random.default_rng(0).spawn(1)
    z = 1.5 * rng.standard_normal((x.shape[1], structure.n_factors))
    columns = [np.broadcast_to(term_values(structure, term, z, x), len(z)) for term in terms]
    return np.array(qr(np.column_stack(columns), mode="r")[0][: len(terms)])
