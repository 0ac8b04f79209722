"""Rotate the factors of an exploratory model, and with them every coefficient that they touch."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Bools, Floats, Ints
from pymc_glvm.errors import ModelError, listing, suggest, warn
from pymc_glvm.results import criteria
from pymc_glvm.results.criteria import CRITERIA, Criterion
from pymc_glvm.spec import symmetry
from pymc_glvm.spec.structure import Structure


class Rotation:
    """A criterion for one structure. `values` may have leading axes wherever a matrix has them."""

    def __init__(
        self, structure: Structure, method: str, target: Any = None, oblique: bool | None = None
    ) -> None:
        _check_options(method, target, oblique)
        _check_free(structure)
        self.structure, self.method = structure, method
        self.items = np.flatnonzero((structure.loading_positions() >= 0).all(axis=1))
        """Those with `mu` loadings, which the criterion judges."""
        if len(self.items) < structure.n_factors:
            raise ModelError(
                "A rotation simplifies the loadings of mu, but too few items have any."
            )
        self.target = None if target is None else _read_target(structure, target)[self.items]
        self.criterion = (
            CRITERIA[method]
            if self.target is None
            else Criterion.to_target(self.target, oblique is None or bool(oblique))
        )
        vectors = symmetry.factor_vectors(structure, range(structure.n_factors))
        of_item = np.array([structure.table.entries[at].of_item for at in vectors[:, 0]])
        self._loadings, self._slopes = vectors[of_item], vectors[~of_item]
        self._corr = structure.table.of_kind("corr")

    @property
    def shown(self) -> Bools:
        """The entries other than structural zeros, after the rotation."""
        shown = np.ones(len(self.structure.table), dtype=bool)
        shown[self._corr] = self.criterion.correlates
        return shown

    def standardized(self, values: Floats) -> Floats:
        found = symmetry.standardized_loadings(self.structure, values)[self.items]
        if (undefined := self.items[~np.isfinite(found).all(axis=1)]).size:
            item = self.structure.items[undefined[0]]
            raise ModelError(
                f"Rotation works on standardised loadings, but item {item.name!r} has none. Give "
                f"{item.family.name} a noise_sd method."
            )
        return found

    def mix(self, values: Floats, matrix: Floats) -> Floats:
        """The coefficients of the factors `matrix @ z`. Unlike `apply` it is linear in `values`."""
        shape = (*np.broadcast_shapes(values.shape[:-1], matrix.shape[:-2]), values.shape[-1])
        mixed = np.broadcast_to(values, shape).astype(matrix.dtype)
        mixed[..., self._loadings] = values[..., self._loadings] @ np.linalg.inv(matrix)
        mixed[..., self._slopes] = values[..., self._slopes] @ matrix.mT
        return mixed

    def apply(self, values: Floats, matrix: Floats) -> Floats:
        """The same distribution of answers, written in the factors `matrix @ z`."""
        mixed = self.mix(values, matrix)
        corr = matrix @ self.structure.correlation(values) @ matrix.mT
        upper = corr[..., *np.triu_indices(self.structure.n_factors, 1)]
        mixed[..., self._corr] = upper if self.criterion.correlates else 0
        return mixed

    def minimum(self, loadings: Floats) -> Floats:
        """The best matrix for uncorrelated factors' standardised loadings, in a stable order and
        sign. `criterion.finish` completes it."""
        criterion = self.criterion
        matrix, _, converged = criteria.best_minimum(criterion, loadings)
        whole = criterion.finish(loadings, matrix)
        is_flat = np.linalg.cond(criteria.stiffness(criterion, loadings, matrix)) > 1e9
        if is_flat or not converged or np.linalg.eigvalsh(whole @ whole.T)[0] < 1e-6:
            remedy = "Use fewer factors" if self.target is None else "Specify more of its cells"
            raise ModelError(
                f"The {self.method} rotation has no clear optimum: it leaves the factors "
                f"undetermined, or merges some of them. {remedy}, or rotate another way."
            )
        rotated = loadings @ np.linalg.inv(whole)
        signs = np.where(rotated.sum(axis=0) < 0, -1.0, 1.0)
        if self.target is not None:
            return np.where(np.nan_to_num(self.target).any(axis=0), 1, signs)[:, None] * matrix
        return (signs[:, None] * matrix)[np.argsort(-(rotated**2).sum(axis=0), kind="stable")]


class Solution:
    """A rotation of unrotated estimates, with its derivative for the delta method."""

    def __init__(self, rotation: Rotation, values: Floats) -> None:
        self.rotation, self._start = rotation, values
        self._loadings = rotation.standardized(values)
        self._minimum = rotation.minimum(self._loadings)
        self.matrix = rotation.criterion.finish(self._loadings, self._minimum)
        self.values = rotation.apply(values, self.matrix)

    def push(self, changes: Floats) -> Floats:
        """What rows of small changes in the estimates do to the rotated ones. The best matrix
        changes too, and to hold it fixed would leave in the noise of the anchor items."""
        by_matrix = criteria.rate(self.rotation.apply(self._start, criteria.nudges(self.matrix)))
        return self.rotation.mix(changes, self.matrix) + changes @ self._matrix_rates @ by_matrix

    @cached_property
    def _matrix_rates(self) -> Floats:
        """Entries by cells of the matrix."""
        rotation, values = self.rotation, self._start
        by_loading = criteria.sensitivity(rotation.criterion, self._loadings, self._minimum)
        entries = rotation.structure.table.entries
        owner = np.array([e.owner if e.of_item and e.kind != "cut" else -1 for e in entries])
        own: list[Ints] = [np.flatnonzero(owner == i) for i in rotation.items]
        units = abs(rotation.structure.loadings(values)).max(axis=1)
        steps = 1e-5 * np.array([units[e.owner] if e.kind == "mu" else 1.0 for e in entries])
        rates = np.zeros((len(values), self.matrix.size))
        # An item's standardised loadings depend on its own entries alone, so all can move at once.
        for k in range(max(map(len, own))):
            rows = [row for row, positions in enumerate(own) if k < len(positions)]
            at, change = [own[row][k] for row in rows], np.zeros(len(values))
            change[at] = steps[at]
            gap = rotation.standardized(values + change) - rotation.standardized(values - change)
            rates[at] = np.einsum("ik,ikm->im", gap[rows], by_loading[rows]) / (2 * steps[at, None])
        return rates


def rotate_draws(rotation: Rotation, values: Floats) -> tuple[Floats, Floats]:
    """Rotate each draw to its own optimum, with the order and signs of the mean's.

    `values` has any leading axes, and may be unaligned or already rotated. Returns the new values,
    and each draw's matrix: its factors, respondents by factors, become `z @ matrix.mT`.
    """
    from scipy.optimize import linear_sum_assignment

    criterion, draws = rotation.criterion, values.reshape(-1, values.shape[-1])
    roots = np.linalg.cholesky(rotation.structure.correlation(draws))
    loadings = np.array([rotation.standardized(draw) for draw in draws]) @ roots
    mean = loadings[0]
    for _ in range(3):
        turns = criteria.nearest_orthogonal(loadings.mT @ mean)
        mean = (loadings @ turns).mean(axis=0)
    centre = rotation.minimum(mean)
    found = criteria.descend(criterion, loadings, centre @ turns.mT)
    if not found.converged.all():
        warn(f"The rotation found no optimum in {(~found.converged).sum()} of {len(draws)} draws.")
    matrices = criterion.finish(loadings, found.matrix)
    if rotation.target is None:
        reference = mean @ np.linalg.inv(criterion.finish(mean, centre))
        overlaps = reference.T @ loadings @ np.linalg.inv(matrices)
        for matrix, overlap in zip(matrices, overlaps, strict=True):
            pairs = linear_sum_assignment(abs(overlap), maximize=True)
            matrix[:] = np.copysign(1, overlap[pairs])[:, None] * matrix[pairs[1]]
    matrices = (matrices @ np.linalg.inv(roots)).reshape(*values.shape[:-1], *roots.shape[1:])
    return rotation.apply(values, matrices), matrices


def _check_options(method: Any, target: Any, oblique: bool | None) -> None:
    methods = [*CRITERIA, "target"]
    if not isinstance(method, str):
        raise ModelError(f"method must be one of {listing(methods)}. Pass a table as target=.")
    if method not in methods:
        raise ModelError(
            f"method must be one of {listing(methods)}, not {method!r}.{suggest(method, methods)}"
        )
    if method == "target" and target is None:
        raise ModelError(f"Name a method ({listing(CRITERIA)}), or pass loadings as target=.")
    if method != "target" and (target is not None or oblique is not None):
        kind = "oblique" if CRITERIA[method].correlates else "orthogonal"
        raise ModelError(f"{method} is always {kind} and has no target. Drop target= and oblique=.")


def _check_free(structure: Structure) -> None:
    free = max(symmetry.rotatable_sets(structure), key=len, default=[])
    if not structure.exploratory:
        reason = "their lists of items pin them. Pass a number as factors= to explore"
    elif structure.n_factors == 1:
        return
    elif structure.groups:
        reason = "each group's own factor sds pin them. Drop groups=, or use latent= for the means"
    elif len(free) < structure.n_factors:
        pinned = (name for k, name in enumerate(structure.factors) if k not in free)
        reason = (
            f"the model tells {listing(pinned)} apart, through a constraint, a non-linear term or "
            "a formula that names some factors only. Write '.' in the formulas, and leave the "
            "loadings free"
        )
    else:
        return
    raise ModelError(f"The factors cannot be rotated without changing the fit: {reason}.")


def _read_target(structure: Structure, target: Any) -> Floats:
    """Items by factors, with NaN where the loading is left open."""
    names, q = [item.name for item in structure.items], structure.n_factors
    if isinstance(target, pd.DataFrame):
        target = target.set_axis([str(name) for name in target.index])
        if unknown := [name for name in target.index if name not in names]:
            raise ModelError(
                f"The target's row {unknown[0]!r} is not an item. Index it by the items' names."
                + suggest(unknown[0], names)
            )
        if not target.index.is_unique:
            twice = target.index[target.index.duplicated()][0]
            raise ModelError(f"The target has two rows for item {twice!r}. Drop one.")
        if set(target.columns) == set(structure.factors):
            target = target[list(structure.factors)]
        target = target.reindex(names)
    try:
        cells: Floats = pd.DataFrame(target).to_numpy(dtype=float, na_value=np.nan)
    except TypeError, ValueError:
        raise ModelError(
            "The target must be a table of numbers, with NaN for open cells."
        ) from None
    if cells.shape != (len(names), q):
        raise ModelError(
            f"The target must be {len(names)} items by {q} factors, not of shape {cells.shape}."
        )
    if np.isinf(cells).any():
        raise ModelError("The target contains an infinite value. Write NaN for open cells.")
    return cells
