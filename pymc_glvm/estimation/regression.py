"""The sums for binary probit items, whose M-step regresses latent responses on the factors."""

from typing import Any, Literal

import numpy as np
from scipy import sparse

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.problem import Sums
from pymc_glvm.kernels.gibbs import Record
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.spec.structure import Structure
from pymc_glvm.spec.terms import INTERCEPT

type Averaged = Literal["responses", "factors", "nothing"]
"""What a probit E-step integrates out exactly, given the draws of the other."""


def is_regression(structure: Structure) -> bool:
    """Whether the M-step is least squares: binary probit items, with plain loadings only."""
    return not structure.mean_terms and all(
        item.family.normal_response == "thresholded"
        and not item.family.has_cuts
        and all(term == INTERCEPT or term.loading is not None for term in item.terms)
        for item in structure.items
    )


def response_matrix(record: Record, draw: int, present: Any) -> Any:
    """One draw's responses, as items by respondents with zeros for missing. It is sparse if
    `present` is, and takes over the record's memory."""
    responses = record.responses[:, draw]
    np.putmask(responses, np.isnan(responses), 0.0)
    if sparse.issparse(present):
        return sparse.csr_array((responses[0], present.indices, present.indptr), present.shape)
    return responses


def augmented_sums(
    conditional: Conditional, record: Record, weights: Floats, averaged: Averaged, present: Any
) -> Sums:
    """From drawn responses, with the factors drawn or integrated out."""
    z = record.means if averaged == "factors" else record.z
    own = _squares(z, weights)
    if averaged == "factors":
        roots = record.roots.transpose(2, 0, 1)
        variances = np.linalg.inv(roots @ roots.transpose(0, 2, 1))
        own[:, 1:, 1:] += (z.shape[1] * weights)[:, None, None] * variances
    design = np.concatenate([np.ones((1, *z.shape[1:])), z]) * weights
    gram = _gram(present, own)
    cross = sum(response_matrix(record, d, present) @ design[:, d].T for d in range(z.shape[1]))
    slots = _slot_items(conditional), conditional.model.layout.slots["row"]
    coefficients = np.zeros_like(cross)
    coefficients[slots] = conditional.coef
    gradient = cross - np.einsum("iab,ib->ia", gram, coefficients)
    return Sums(0.0, gradient[slots], _by_slot(conditional, gram), own.sum(axis=0)[None])


def _squares(z: Floats, weights: Floats) -> Floats:
    """By respondent, the weighted sum over draws of [1, z] [1, z]ᵀ."""
    design = np.concatenate([np.ones((1, *z.shape[1:])), z]).transpose(2, 0, 1).copy()
    return weights[:, None, None] * (design @ design.transpose(0, 2, 1))


def hessian(conditional: Conditional, z: Floats, weights: Floats, present: Any) -> Floats:
    return _by_slot(conditional, _gram(present, _squares(z, weights)))


def _by_slot(conditional: Conditional, gram: Floats) -> Floats:
    """Minus each item's Gram matrix, laid out by slot."""
    model, items = conditional.model, _slot_items(conditional)
    first, rows = model.layout.items["slots"][items, :1], model.layout.slots["row"]
    siblings = np.minimum(first + np.arange(max(map(len, model.slots))), len(rows) - 1)
    return -gram[items[:, None], rows[:, None], rows[siblings]]


def _gram(present: Any, squares: Floats) -> Floats:
    """By item, the sum of `squares` over those who answered it."""
    totals: Floats = present @ squares.reshape(len(squares), -1)
    return totals.reshape(-1, *squares.shape[1:])


def _slot_items(conditional: Conditional) -> Ints:
    slots = conditional.model.slots
    return np.repeat(np.arange(len(slots)), [len(own) for own in slots])
