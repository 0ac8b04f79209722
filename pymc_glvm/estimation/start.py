"""Starting values from a linear factor analysis of the items' normal scores."""

from functools import partial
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
from pymc_glvm.spec import symmetry
from pymc_glvm.spec.cells import as_array
from pymc_glvm.spec.correlations import interior_correlations
from pymc_glvm.spec.data import Data, Respondents
from pymc_glvm.spec.distinct import Frequencies
from pymc_glvm.spec.parameters import ParameterTable
from pymc_glvm.spec.predictors import known_inputs
from pymc_glvm.spec.structure import Structure
from pymc_glvm.spec.terms import INTERCEPT

_PAIRS = 5000
"""About how many respondents each correlation rests on, in a large sample."""
_MOST_COMMUNALITY = 0.85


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
    triangle, rng = Triangle.choose(structure, loadings), np.random.default_rng(attempt)
    if attempt:
        values = _values(structure, data, *_scattered(structure, loadings, corr, rng))
        _scatter_scales_and_curves(structure, data, values, rng)
    else:
        values = _values(structure, data, loadings, corr)
    values = feasible(structure, triangle.table, triangle.imposed(values))
    return Start(triangle.table, values, triangle.anchors)


def _correlations(data: Respondents) -> tuple[Floats, Floats]:
    """The latent responses' correlations over complete pairs, and the weight behind each."""
    scores = [(margin.values, _normal_scores(margin.weights)) for margin in data.margins]
    sample = data.sample(int(_PAIRS / max(data.present_share**2, 0.1)), np.random.default_rng(0))
    products, counts = sample.partitions.total(partial(_cross_products, scores))
    np.fill_diagonal(counts, 0)
    corr = np.clip(products / np.maximum(counts, 1e-9), -0.95, 0.95)
    return np.where(counts > 0, corr, 0.0), counts / max(counts.max(), 1e-9)


def _normal_scores(weights: Floats) -> Floats:
    """The mean of a standard normal within each of the slices that have these weights."""
    shares = weights / weights.sum()
    edges = ndtri(np.clip(np.cumsum(shares)[:-1], 1e-12, 1 - 1e-12))
    density = np.concatenate([[0], np.exp(-0.5 * edges**2) / np.sqrt(2 * np.pi), [0]])
    means = (density[:-1] - density[1:]) / shares
    # Dividing by the variance undoes, to first order, the attenuation by coarse categories.
    return means / max(shares @ means**2, 0.3)


def _cross_products(scores: list[tuple[Floats, Floats]], data: Data) -> tuple[Floats, Floats]:
    own = (np.interp(y, *table) for (_, y), table in zip(data.y.columns(), scores, strict=True))
    scored, present = data.y.matrix(own), data.y.present
    products, counts = (as_array((m * data.weights) @ m.T) for m in (scored, present))
    return products, counts


def _pattern(structure: Structure) -> Bools:
    """Items by factors: which loadings may be other than zero."""
    table, at = structure.table, structure.loading_positions()
    pattern = np.zeros(at.shape, dtype=bool)
    for i, item in enumerate(structure.items):
        pattern[i, list(item.factors)] = True
    on_mu = np.zeros_like(pattern)
    for i, item in enumerate(structure.items):
        on_mu[i, [k for term in item.predictors["mu"] for k in term.factors]] = True
    on_mu &= (at < 0) | (table.free[at] >= 0) | (table.constants[at] != 0)
    return np.where(on_mu.any(axis=0), on_mu, pattern)


def _factor_analysis(
    structure: Structure, target: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """Standardised loadings and factor correlations, by damped alternating least squares."""
    pattern = _pattern(structure)
    n_items, q = pattern.shape
    loadings, corr = np.zeros((n_items, q)), np.eye(q)
    residual = target + np.diag(np.abs(target).max(axis=1))
    for k in np.argsort(-pattern.sum(axis=0), kind="stable"):
        # One eigenvector would leave all but one of several unlinked booklets at a saddle.
        for rows in _linked(np.flatnonzero(pattern[:, k]), weights):
            size, axis = linalg.eigh(
                residual[np.ix_(rows, rows)], subset_by_index=[len(rows) - 1] * 2
            )
            length = np.sqrt(max(size[0], 0.02 * len(rows)))
            loadings[rows, k] = axis[:, 0] * np.copysign(length, axis.sum())
        residual -= np.outer(loadings[:, k], loadings[:, k])

    at, upper = structure.table.of_kind("corr"), np.triu_indices(q, 1)
    is_free = np.zeros((q, q), dtype=bool)
    # One that is fixed away from zero is estimated too, since its sign orients the factors.
    is_free[upper] = (structure.table.free[at] >= 0) | (structure.table.constants[at] != 0)
    is_free |= is_free.T
    both, ridge = pattern[:, :, None] & pattern[:, None], 0.02 * np.eye(q)
    for _ in range(12):
        if is_free.any():
            filled = np.where(weights > 0, target, loadings @ corr @ loadings.T)
            inverse = np.linalg.solve(loadings.T @ loadings + ridge, loadings.T)
            corr = np.where(is_free, np.clip(inverse @ filled @ inverse.T, -0.85, 0.85), corr)
            corr = np.eye(q) + (corr - np.eye(q)) * min(
                1, 0.9 / max(1 - linalg.eigvalsh(corr)[0], 0.9)
            )
        paths = loadings @ corr
        gram = np.tensordot(weights, paths[:, :, None] * paths[:, None], 1) * both + ridge
        moments = ((weights * target) @ paths) * pattern + 0.02 * loadings
        loadings = 0.5 * (loadings + np.linalg.solve(gram, moments[:, :, None])[:, :, 0])
        loadings = _tempered(loadings, corr)
    return loadings * np.where(loadings.sum(axis=0) < 0, -1, 1), corr


def _linked(rows: Ints, weights: Floats) -> list[Ints]:
    """These items, in sets that no respondent joins."""
    links = weights[np.ix_(rows, rows)] > 0
    if links.sum() >= len(rows) * (len(rows) - 1):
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
    communality = np.einsum("ij,jk,ik->i", loadings, corr, loadings)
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
    table, q = structure.table, structure.n_factors
    values = np.zeros(len(table))
    values[table.of_kind("corr")] = corr[np.triu_indices(q, 1)]
    values[table.of_kind("sd")] = 1.0
    on_mu = {k for item in structure.items for t in item.predictors["mu"] for k in t.factors}
    loadings = loadings * np.isin(np.arange(q), list(on_mu))
    for i, (item, own) in enumerate(zip(structure.items, loadings, strict=True)):
        y, known = _typical_answers(structure, data, i)
        start = item.family.start(y, float(own @ corr @ own), **known)
        values[structure.positions(i, "cut")] = start.cuts
        for name, terms in item.predictors.items():
            for at, term in zip(structure.positions(i, name), terms, strict=True):
                if term == INTERCEPT:
                    values[at] = start.intercepts[name]
                elif name == "mu" and term.loading is not None:
                    values[at] = start.spread * own[term.loading]
                elif term.loading is not None and term.loading not in on_mu:
                    values[at] = 0.2  # Zero would be a saddle point.
        _start_curves(structure, values, i, start.spread * own)
    return values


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


def _start_curves(structure: Structure, values: Floats, i: int, slopes: Floats) -> None:
    """Where `mu` has curves in a factor but no plain loading, let them mimic that loading."""
    terms, positions = structure.items[i].predictors["mu"], structure.positions(i, "mu")
    plain = {term.loading for term in terms}
    curves = [at for at, t in enumerate(terms) if t.factors - plain and not t.covariates]
    if curves:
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

    at, interior = table.of_kind("corr"), interior_correlations(structure)
    for _ in range(50):
        if np.linalg.eigvalsh(structure.correlation(values))[0] > 0.05:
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
