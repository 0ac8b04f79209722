"""Starting values from a linear factor analysis of the items' normal scores."""

import math
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtri

from pymc_glvm.arrays import Bools, Floats, Ints
from pymc_glvm.errors import ModelError
from pymc_glvm.estimation.lattice import Lattice
from pymc_glvm.estimation.stride import location_units
from pymc_glvm.estimation.triangle import Triangle
from pymc_glvm.families import base
from pymc_glvm.spec import symmetry
from pymc_glvm.spec.correlations import interior_correlations
from pymc_glvm.spec.data import Data, Respondents
from pymc_glvm.spec.distinct import Frequencies
from pymc_glvm.spec.parameters import ParameterTable
from pymc_glvm.spec.predictors import known_inputs
from pymc_glvm.spec.structure import Item, Structure
from pymc_glvm.spec.terms import INTERCEPT
from pymc_glvm.tallies import recode

_PAIRS = 5000
"""About how many respondents each correlation rests on, in a large sample."""
_MOST_COMMUNALITY = 0.85
_RIDGE = 0.02


class Start(NamedTuple):
    table: ParameterTable
    """The structure's table, plus the zeros that identify an exploratory model."""
    values: Floats
    anchors: tuple[str, ...]
    lattice: Lattice | None = None
    """One that suits the values, if it has been found already."""


def starting_values(structure: Structure, data: Respondents, attempt: int = 0) -> Start:
    """The first attempt is the best guess. Later ones scatter around it, the same way each time."""
    loadings, corr = _factor_analysis(structure, *_correlations(data))
    triangle = Triangle.choose(structure, loadings)
    if attempt:
        rng = np.random.default_rng(attempt)
        values = _values(structure, data, *_scattered(structure, loadings, corr, rng))
        _scatter_scales_and_curves(structure, data, values, rng)
    else:
        values = _values(structure, data, loadings, corr)
    values = feasible(structure, triangle.table, triangle.imposed(values))
    return Start(triangle.table, values, triangle.anchors)


def _correlations(data: Respondents) -> tuple[Floats, Floats]:
    """The latent responses' correlations over complete pairs, and the weight behind each."""
    sample = data.sample(int(_PAIRS / max(data.present_share**2, 0.1)), 0)
    scores = partial(_cross_products, _normal_scores(data.margins))
    products, counts = sample.partitions.total(scores)
    np.fill_diagonal(counts, 0)
    corr = np.clip(products / np.maximum(counts, 1e-9), -0.95, 0.95)
    return np.where(counts > 0, corr, 0.0), counts / max(counts.max(), 1e-9)


def _normal_scores(margins: list[Frequencies]) -> list[tuple[Floats, Floats]]:
    """Each item's values, and the mean of a standard normal within the slice that each takes."""
    lengths = np.array([len(margin.weights) for margin in margins])
    weights, items = np.concatenate([m.weights for m in margins]), np.arange(len(margins))
    items = items.repeat(lengths)
    shares = weights / np.bincount(items, weights)[items]
    above = shares.cumsum() - items
    edges = ndtri(np.clip([above - shares, above], 1e-12, 1 - 1e-12))
    density = np.exp(-0.5 * edges**2) / np.sqrt(2 * np.pi)
    means = np.clip((density[0] - density[1]) / shares, *edges)
    # Dividing by the variance undoes, to first order, the attenuation by coarse categories.
    means /= np.maximum(np.bincount(items, shares * means**2), 0.3)[items]
    spans = pairwise([0, *lengths.cumsum().tolist()])
    return [(m.values, means[a:b]) for m, (a, b) in zip(margins, spans, strict=True)]


def _cross_products(scores: list[tuple[Floats, Floats]], data: Data) -> tuple[Floats, Floats]:
    own = (
        np.interp(y, *table) if (coded := recode(y, *table)) is None else coded
        for (_, y), table in zip(data.y.columns(), scores, strict=True)
    )
    return data.y.gram(data.weights, own), data.y.gram(data.weights)


def _pattern(structure: Structure) -> Bools:
    """Items by factors: which loadings may be other than zero."""
    table, at, forms = structure.table, structure.loading_positions(), structure.forms
    factors = range(structure.n_factors)
    pattern = forms.spread([[k in item.factors for k in factors] for item in forms.examples])
    on_mu = forms.spread([[k in _mu_factors([item]) for k in factors] for item in forms.examples])
    on_mu &= (at < 0) | (table.free[at] >= 0) | (table.constants[at] != 0)
    return np.where(on_mu.any(axis=0), on_mu, pattern)


def _mu_factors(items: list[Item]) -> set[int]:
    return {k for item in items for term in item.predictors["mu"] for k in term.factors}


def _factor_analysis(
    structure: Structure, target: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """Standardised loadings and factor correlations, by damped alternating least squares."""
    pattern, table, at = _pattern(structure), structure.table, structure.corr_positions
    loadings = _principal_axes(pattern, target, weights)
    n_items, eye = len(pattern), np.eye(len(at))
    # One that is fixed away from zero is estimated too, since its sign orients the factors.
    is_free = ((table.free[at] >= 0) | (table.constants[at] != 0)) & (at >= 0)
    both, weighted, corr = pattern[:, :, None] & pattern[:, None], weights * target, eye
    for _ in range(12):
        before = loadings, corr
        if is_free.any():
            filled = np.where(weights > 0, target, loadings @ corr @ loadings.T)
            inverse = np.linalg.solve(loadings.T @ loadings + _RIDGE * eye, loadings.T)
            corr = np.where(is_free, np.clip(inverse @ filled @ inverse.T, -0.85, 0.85), corr)
            corr = eye + (corr - eye) * min(1, 0.9 / max(1 - np.linalg.eigvalsh(corr)[0], 0.9))
        paths = loadings @ corr
        gram = weights @ (paths[:, :, None] * paths[:, None]).reshape(n_items, -1)
        gram = gram.reshape(both.shape) * both + _RIDGE * eye
        moments = (weighted @ paths) * pattern + _RIDGE * loadings
        loadings = 0.5 * (loadings + np.linalg.solve(gram, moments[:, :, None])[:, :, 0])
        loadings = _tempered(loadings, corr)
        if max(abs(loadings - before[0]).max(), abs(corr - before[1]).max()) < 0.005:
            break
    return loadings * np.where(loadings.sum(axis=0) < 0, -1, 1), corr


def _principal_axes(pattern: Bools, target: Floats, weights: Floats) -> Floats:
    """Each factor's in turn, on its own items, from what the earlier ones have left."""
    loadings, residual = np.zeros(pattern.shape), target + np.diag(np.abs(target).max(axis=1))
    for k in np.argsort(-pattern.sum(axis=0), kind="stable"):
        # One eigenvector would leave all but one of several unlinked booklets at a saddle.
        for rows in _linked(np.flatnonzero(pattern[:, k]), weights):
            own, n = residual.take(rows, 0).take(rows, 1), len(rows)
            size, axis = linalg.lapack.dsyevr(own.T, range="I", il=n, iu=n)[:2]
            loadings[rows, k] = axis[:, 0] * math.copysign(
                max(size[0], 0.02 * n) ** 0.5, axis.sum()
            )
        residual -= loadings[:, k, None] * loadings[:, k]
    return loadings


def _linked(rows: Ints, weights: Floats) -> list[Ints]:
    """These items, in sets that no respondent joins."""
    links = (weights > 0).take(rows, 0).take(rows, 1)
    if np.count_nonzero(links) >= len(rows) * (len(rows) - 1):
        return [rows] if len(rows) else []
    count, labels = connected_components(links, directed=False)
    return [rows[labels == k] for k in range(count)]


def _scattered(
    structure: Structure, loadings: Floats, corr: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    if structure.exploratory:
        loadings = loadings @ linalg.qr(rng.standard_normal(corr.shape))[0]
    loadings = (0.8 * loadings + 0.25 * rng.standard_normal(loadings.shape)) * _pattern(structure)
    corr = 0.5 * (corr + np.eye(len(corr)))
    return _tempered(loadings, corr), corr


def _tempered(loadings: Floats, corr: Floats) -> Floats:
    """Standardised loadings, shrunk where they would leave an item too little noise."""
    communality = ((loadings @ corr) * loadings).sum(axis=1)
    return loadings / np.sqrt(np.maximum(communality / _MOST_COMMUNALITY, 1.0))[:, None]


def _scatter_scales_and_curves(
    structure: Structure, data: Respondents, values: Floats, rng: np.random.Generator
) -> None:
    units = location_units(structure, data)
    for at, entry in enumerate(structure.table.entries):
        if (term := entry.term) and term.curves and not term.covariates:
            if entry.kind != "mu":
                values[at] += rng.normal(0, 0.25)
            elif term.loading is None:
                values[at] += rng.normal(0, 0.25 * units[entry.owner])


def _values(structure: Structure, data: Respondents, loadings: Floats, corr: Floats) -> Floats:
    table, forms, pairs = structure.table, structure.forms, structure.corr_positions
    values, on_mu = np.zeros(len(table)), _mu_factors(forms.examples)
    values[pairs[pairs >= 0]], values[table.of_kind("sd")] = corr[pairs >= 0], 1.0
    loadings = loadings * [k in on_mu for k in range(structure.n_factors)]
    communalities = ((loadings @ corr) * loadings).sum(axis=1)
    for form, item in enumerate(forms.examples):
        members = forms.members(form)
        at = structure.first_entries[members]
        start = _starts(structure, data, members, communalities[members])
        slopes = start.spread * loadings[members].T
        for name, terms in item.predictors.items():
            for term in terms:
                if term == INTERCEPT:
                    values[at] = start.intercepts[name]
                elif name == "mu" and term.loading is not None:
                    values[at] = slopes[term.loading]
                elif term.loading is not None and term.loading not in on_mu:
                    values[at] = 0.2  # Zero would be a saddle point.
                at = at + 1
        for k, cut in enumerate(start.cuts):
            values[at + k] = cut
        if _stand_ins(item):
            for i, own in zip(members, slopes.T, strict=True):
                _start_curves(structure, values, i, own)
    return values


def _starts(
    structure: Structure, data: Respondents, items: Ints, communalities: Floats
) -> base.Start:
    """Those of items of one form, side by side."""
    item = structure.items[items[0]]
    if item.categories:
        keys, weights = zip(*(data.margins[i] for i in items.tolist()), strict=True)
        columns = np.arange(len(items)).repeat([*map(len, weights)])
        counts = np.zeros((len(item.categories), len(items)))
        counts[np.concatenate(keys, axis=1)[0].astype(int), columns] = np.concatenate(weights)
        return item.family.start_from_counts(counts, communalities)
    answers = (_typical_answers(structure, data, i) for i in items.tolist())
    pairs = zip(answers, communalities.tolist(), strict=True)
    found = [item.family.start(y, communality, **known) for (y, known), communality in pairs]
    intercepts = {name: [own.intercepts[name] for own in found] for name in found[0].intercepts}
    return base.Start(intercepts, np.array([own.spread for own in found]))


def _typical_answers(
    structure: Structure, data: Respondents, i: int
) -> tuple[Floats, dict[str, Floats]]:
    """A bounded number of an item's answers, with their offsets or trials."""
    item, table = structure.items[i], data.margins[i]
    rows = [structure.covariates[t.covariates] for t, _ in item.known.values() if t.covariates]
    if rows:
        table = Frequencies.merged(data.partitions.map(partial(_joint_frequencies, i, rows)))
    y, *known = table.repeated()
    x = np.zeros((len(structure.covariates) * bool(rows), len(y)))
    for row, own in zip(rows, known, strict=True):
        x[row] = own
    return y, known_inputs(structure, item, x)


def _joint_frequencies(i: int, x_rows: list[int], data: Data) -> Frequencies:
    rows, y = data.y.of_item(i)
    return Frequencies.of([y, *(data.x[row, rows] for row in x_rows)], data.weights[rows])


def _stand_ins(item: Item) -> list[int]:
    """The places in `mu` of its curves in any factor on which it has no plain loading."""
    terms = item.predictors["mu"]
    plain = {term.loading for term in terms}
    return [at for at, term in enumerate(terms) if term.factors - plain and not term.covariates]


def _start_curves(structure: Structure, values: Floats, i: int, slopes: Floats) -> None:
    """Let such curves mimic that loading."""
    terms, positions = structure.items[i].predictors["mu"], structure.positions(i, "mu")
    plain, curves = {term.loading for term in terms}, _stand_ins(structure.items[i])
    z = np.random.default_rng(0).standard_normal((500, structure.n_factors))
    line = z @ np.where([k in plain for k in range(len(slopes))], 0.0, slopes)
    design = np.column_stack([*(terms[at].factor_part(z) for at in curves), np.ones(len(z))])
    # The square term keeps an even curve, which cannot follow a line, off its saddle at zero.
    fitted = np.linalg.lstsq(design, line + 0.2 * line**2 / (line.std() + 1e-300))[0]
    values[positions[curves]] = fitted[:-1]
    if INTERCEPT in terms:
        values[positions[terms.index(INTERCEPT)]] += fitted[-1]
    values[structure.positions(i, "cut")] -= fitted[-1]


def feasible(
    structure: Structure, table: ParameterTable, values: Floats, reflect: bool = True
) -> Floats:
    """A point near `values`, or near a reflection of them, that meets the constraints."""

    def project(point: Floats) -> Floats:
        return table.expand(table.reduce(point))

    def distance(point: Floats) -> float:
        return float(np.linalg.norm(project(point) - point))

    if reflect and (table.tied.any() or table.constants.any()):
        for signs in np.nan_to_num(symmetry.parities(structure), nan=1.0):
            if distance(values * signs) < distance(values) * (1 - 1e-9):
                values = values * signs
    values = project(values)

    at, interior = structure.table.of_kind("corr"), interior_correlations(structure)
    for _ in range(50):
        if not values[at].any() or np.linalg.eigvalsh(structure.correlation(values))[0] > 0.05:
            break
        values[at] = interior + 0.8 * (values[at] - interior)
    lower, upper = structure.cut_pairs
    for _ in range(500):
        if not (crossed := values[upper] <= values[lower] + 1e-6).any():
            break
        push = 0.5 * (values[lower] - values[upper] + 0.05) * crossed
        values[lower] -= push
        values[upper] += push
        values = project(values)
    if reason := structure.violation(values):
        raise ModelError(f"The constraints cannot be met: {reason}. Check fixed= and equal=.")
    return values
