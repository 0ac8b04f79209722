"""Solving with information matrices, in ways that do not depend on the parameters' units."""

import numpy as np
from scipy import linalg

from pymc_glvm.arrays import Floats
from pymc_glvm.parallel import map_parts, split_rows


def positive_inverse(matrix: Floats, rhs: Floats | None = None) -> Floats:
    """The inverse of a symmetric matrix, times `rhs` if given.

    An indefinite matrix has its negative eigenvalues reversed, so that the result still turns a
    gradient into a step uphill.
    """
    if not len(matrix):
        return matrix if rhs is None else rhs
    diagonal = np.abs(np.diag(matrix))
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    unit = matrix * scale * scale[:, None]
    unit.flat[:: len(unit) + 1] += 1e-12
    # The transpose is in LAPACK's order, which spares a slow copy.
    root, failure = linalg.lapack.dpotrf(unit.T, lower=True)
    if failure:
        sizes, axes = linalg.eigh(unit)
        inverse = (axes / np.maximum(np.abs(sizes), 0.01)) @ axes.T
    elif rhs is not None:
        return (linalg.cho_solve((root, True), (rhs.T * scale).T, check_finite=False).T * scale).T
    else:
        triangle = linalg.lapack.dpotri(root, lower=True, overwrite_c=True)[0].T
        inverse = triangle + triangle.T
        np.fill_diagonal(inverse, triangle.diagonal())
    inverse *= scale
    inverse *= scale[:, None]
    return inverse if rhs is None else inverse @ rhs


def positive_blocks(blocks: Floats) -> Floats:
    """A stack of symmetric matrices, with their negative eigenvalues reversed."""
    diagonal = np.abs(np.einsum("ijj->ij", blocks))
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    outer = scale[:, :, None] * scale[:, None]
    try:
        np.linalg.cholesky(blocks / outer + 1e-12 * np.eye(blocks.shape[-1]))
    except np.linalg.LinAlgError:
        sizes, axes = np.linalg.eigh(blocks / outer)
        sizes = np.where(sizes < -1e-9, np.maximum(-sizes, 0.01), np.abs(sizes))
        return (axes * sizes[:, None]) @ axes.transpose(0, 2, 1) * outer
    return blocks


def trusted_inverse(observed: Floats, complete: Floats, least: float) -> Floats | None:
    """The inverse of `observed`, if it holds at least this share of `complete` along every axis.
    Two Cholesky factors tell that far more cheaply than the spectrum does."""
    return positive_inverse(observed) if is_positive(observed - least * complete) else None


def sandwich(bread: Floats, middle: Floats) -> Floats:
    """`bread @ middle @ bread` for symmetric matrices. Each strip stops at the diagonal."""
    product = np.empty_like(bread)

    def fill(rows: slice) -> None:
        strip = (bread[rows] @ middle) @ bread[:, : rows.stop]
        product[rows, : rows.stop], product[: rows.stop, rows] = strip, strip.T

    map_parts(fill, split_rows(len(bread), 200, len(bread)))
    return product


def is_positive(matrix: Floats) -> bool:
    try:
        linalg.cholesky(matrix)
    except linalg.LinAlgError:
        return False
    return True


def relative_spectrum(observed: Floats, complete: Floats) -> tuple[Floats, Floats]:
    """The share of `complete` that `observed` holds along each axis, and the axes as columns.

    With axes V and shares s, the inverse of `observed` is V diag(1 / s) Vᵀ.
    """
    inverse = positive_inverse(complete)
    scale = np.sqrt(np.diag(inverse))
    unit = inverse / scale / scale[:, None] + 1e-13 * np.eye(len(scale))
    root = scale[:, None] * linalg.cholesky(unit, lower=True)
    shares, axes = np.linalg.eigh(root.T @ observed @ root)
    return shares, root @ axes
