"""A linear factor analysis of the items' normal scores."""

import math
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import linalg
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtri

from pymc_glvm.arrays import Bools, Floats, Ints
from pymc_glvm.spec.data import Data, Respondents
from pymc_glvm.spec.distinct import Frequencies
from pymc_glvm.spec.structure import Item, Structure
from pymc_glvm.tallies import recode

_PAIRS = 5000
"""About how many respondents each correlation rests on, in a large sample."""
_MOST_COMMUNALITY = 0.85
_RIDGE = 0.02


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
    on_mu = forms.spread([[k in mu_factors([item]) for k in factors] for item in forms.examples])
    on_mu &= (at < 0) | (table.free[at] >= 0) | (table.constants[at] != 0)
    return np.where(on_mu.any(axis=0), on_mu, pattern)


def mu_factors(items: list[Item]) -> set[int]:
    return {k for item in items for term in item.predictors["mu"] for k in term.factors}


def factor_analysis(structure: Structure, data: Respondents) -> tuple[Floats, Floats]:
    """Standardised loadings and factor correlations, by damped alternating least squares."""
    target, weights = _correlations(data)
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


def scattered(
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
