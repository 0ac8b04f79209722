"""Name the estimates that the data cannot determine."""

from functools import partial

import numpy as np
from scipy.sparse.csgraph import connected_components

from pymc_glvm.arrays import Bools, Floats
from pymc_glvm.errors import listing
from pymc_glvm.estimation.information import Information
from pymc_glvm.estimation.linalg import relative_spectrum, trusted_inverse
from pymc_glvm.estimation.turns import Turns
from pymc_glvm.spec import symmetry
from pymc_glvm.spec.data import Data, Respondents
from pymc_glvm.spec.linear_maps import open_directions
from pymc_glvm.spec.parameters import ParameterTable
from pymc_glvm.spec.structure import Structure
from pymc_glvm.spec.terms import INTERCEPT

_FLAT, _FLAT_IF_TOO_MANY = 1e-4, 0.02
_LEAST_LINKS = 20


def is_plainly_identified(structure: Structure, data: Respondents) -> bool:
    """Whether textbook rules vouch for the model, so that fitting need not check."""
    has_covariates = any(t.covariates for item in structure.forms.examples for t in item.terms)
    if structure.curved_factors or (has_covariates and structure.mean_terms):
        return False
    on_mu = structure.loading_positions() >= 0
    if data.present_share < 0.7 and not _is_well_linked(structure, data, on_mu):
        return False
    is_shared = (on_mu.T @ on_mu).all()  # An item that is on two factors shows them together.
    if not (is_shared or data.spread(5000).partitions.total(partial(_seen_together, on_mu)).all()):
        return False
    if structure.exploratory and not structure.fixed and not structure.equal:
        return bool(on_mu.all(axis=1).sum() >= 3 * structure.n_factors)
    on_mu &= structure.table.free[structure.loading_positions()] >= 0
    return bool((on_mu[on_mu.sum(axis=1) == 1].sum(axis=0) >= 3).all())


def _is_well_linked(structure: Structure, data: Respondents, loads: Bools) -> bool:
    """Where few items are seen together, only the simplest designs are safe."""
    if structure.mean_terms or structure.shape_factors or (loads.sum(axis=1) != 1).any():
        return False
    # What a few rows show, all would.
    for cells in 5 * _LEAST_LINKS * len(loads), 1e6:
        sample = data.spread(int(cells / (data.present_share * len(loads))))
        triples, items, factors = sample.partitions.total(partial(_links, loads))
        n_parts = connected_components((items > 0) & (loads @ loads.T), directed=False)[0]
        if n_parts == structure.n_factors and min(triples.min(), factors.min()) >= _LEAST_LINKS:
            return True
    return False


def _links(loads: Bools, data: Data) -> tuple[Floats, Floats, Floats]:
    """How many answered each item and two more of its factor; each two items; and three items of
    each of two factors."""
    present = data.y.present
    threes = 1.0 * (1.0 * loads.T @ present >= 3)
    return (present @ threes.T)[loads], data.y.gram(np.ones(len(data))), threes @ threes.T


def _seen_together(loads: Bools, data: Data) -> Floats:
    """Factors by factors: positive if somebody answered items of both."""
    seen = 1.0 * loads.T @ data.y.present
    return seen @ seen.T


def flatness(structure: Structure, table: ParameterTable) -> float:
    """The share of the complete information below which a direction counts as undetermined.

    Where loadings and correlations outnumber the pairs of items, only the shape of the families
    can identify them, and that must then be more than a trace.
    """
    at = structure.loading_positions()
    loads = (at >= 0) & ((table.free[at] >= 0) | (table.constants[at] != 0))
    linked = structure.correlation(np.where(table.free >= 0, 1.0, table.constants)) != 0
    n_parts, part = connected_components(linked | (loads.T @ loads))
    for members in (part == k for k in range(n_parts)):
        corr = [a for a in table.of_kind("corr") if members[table.entries[a].owner]]
        places = table.free[np.concatenate([at[loads & members], corr]).astype(int)]
        n_items = int(loads[:, members].any(axis=1).sum())
        if len(set(places) - {-1}) > n_items * (n_items - 1) // 2:
            return _FLAT_IF_TOO_MANY
    return _FLAT


def invert_information(found: Information) -> tuple[Floats, list[int]]:
    """The covariance of the free parameters, and those that it cannot be given for, worst first."""
    observed, expansion = found
    problem, complete = expansion.problem, expansion.information
    least = flatness(problem.structure, problem.table)
    if (directions := open_directions(problem.structure, problem.table, expansion.values)).any():
        # Along these, both matrices hold only the error of integration, so their ratio is chance.
        turns = Turns.along(directions, expansion.units)
        observed = turns.off_gradient(turns.off_gradient(observed).T)
        complete = complete + turns.penalty
    elif (covariance := trusted_inverse(observed, complete, least)) is not None:
        return covariance, []
    shares, axes = relative_spectrum(observed, complete)
    flat = shares < least
    reach = np.linalg.norm(axes[:, flat], axis=1) / np.linalg.norm(axes, axis=1)
    turning = np.linalg.norm(directions, axis=1) / expansion.units
    is_lost = (reach > 0.1 * reach.max()) | (turning > 1e-6 * turning.max())
    lost = [int(k) for k in np.argsort(-reach, kind="stable") if is_lost[k]]
    return (axes[:, ~flat] / shares[~flat]) @ axes[:, ~flat].T, lost


def least_determined(axis: Floats, units: Floats, table: ParameterTable) -> str:
    """For a Monte Carlo fit, which stalls before it reaches a boundary."""
    reach = np.abs(axis / units)
    labels = (table.free_labels[k] for k in np.argsort(-reach)[:4] if reach[k] > 0.3 * reach.max())
    return (
        f"The log-likelihood is nearly flat along {listing(labels)}: they are not identified, or "
        "are heading for a boundary such as a scale of 0 or a correlation of 1. Use fewer "
        "factors, drop a near-duplicate item, or fix one of these."
    )


def undetermined(table: ParameterTable, lost: list[int]) -> str:
    return (
        f"The model is not identified: the log-likelihood is flat along "
        f"{listing((table.free_labels[k] for k in lost), 8)}. Use fewer factors, give each at "
        "least three items, or fix or tie some of these."
    )


def small_scales(structure: Structure, values: Floats) -> list[int]:
    """The free `sigma` intercepts of continuous items that the factors almost wholly explain. A
    climb stalls short of a scale of zero, where only its standard error gives it away."""
    if all(item.family.support.discrete for item in structure.forms.examples):
        return []
    loadings, table = symmetry.standardized_loadings(structure, values), structure.table
    communalities = ((loadings @ structure.correlation(values)) * loadings).sum(axis=1)
    entries = ((int(at), table.entries[at]) for at in table.of_kind("sigma") if table.free[at] >= 0)
    return [
        at
        for at, entry in entries
        if entry.term == INTERCEPT
        and not structure.items[entry.owner].family.support.discrete
        and communalities[entry.owner] > 0.85
    ]


def collapsed(name: str) -> str:
    return (
        f"Item {name!r}: its scale has collapsed, or cannot be told from zero. Drop a "
        "near-duplicate item, use fewer factors, or hold the scale with fixed=."
    )
