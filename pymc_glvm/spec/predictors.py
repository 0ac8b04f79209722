"""Predictors and the factors' distribution as plain arrays, for simulation and reporting."""

from typing import Any

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.spec.structure import Item, Structure
from pymc_glvm.spec.terms import Term


def term_values(structure: Structure, term: Term, z: Any, x: Floats, xp: Any = np) -> Any:
    """A term at factors `z` (..., respondents, factors) and covariates `x` (rows, respondents)."""
    value = term.factor_part(z, xp)
    return value * x[structure.covariates[term.covariates]] if term.covariates else value


def known_inputs(structure: Structure, item: Item, x: Floats) -> dict[str, Floats]:
    """An item's offset or trials, for each respondent."""
    return {
        name: np.full(x.shape[1], constant) * term_values(structure, term, None, x)
        for name, (term, constant) in item.known.items()
    }


def _predictor(structure: Structure, parts: list[tuple[Term, Any]], z: Floats, x: Floats) -> Floats:
    total = np.zeros(z.shape[:-1])
    for term, coefficient in parts:
        k = term.loading
        part = coefficient * (term_values(structure, term, z, x) if k is None else z[..., k])
        total = np.add(total, part, out=total if np.shape(part) in ((), total.shape) else None)
    return total


def item_inputs(structure: Structure, values: Floats, i: int, z: Floats, x: Floats) -> list[Floats]:
    """The arguments of the family's `draw` for one item."""
    item = structure.items[i]
    names = item.family.links if item.family.has_cuts else item.family.inputs
    inputs = []
    for name in names:
        parts = list(
            zip(item.predictors.get(name, ()), values[structure.positions(i, name)], strict=True)
        )
        if name in item.known:
            parts.append(item.known[name])
        inputs.append(_predictor(structure, parts, z, x))
    return [*inputs, values[structure.positions(i, "cut")]] if item.family.has_cuts else inputs


class FactorDistribution:
    """z ~ N(slopes @ x, covariance of the group), where x holds the mean's covariates."""

    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        first = structure.n_item_entries
        terms = structure.mean_terms
        self.x_rows = np.array([structure.covariates[t.covariates] for t in terms], dtype=int)
        self.slope_positions = np.zeros((structure.n_factors, len(terms)), dtype=int)
        self.sd_positions = np.full((structure.n_groups, structure.n_factors), -1)
        for at, entry in enumerate(structure.table.entries[first:], first):
            if entry.kind == "sd":
                self.sd_positions[entry.position, entry.owner] = at
            elif entry.kind in ("latent", "mean"):
                self.slope_positions[entry.owner, terms.index(entry.term)] = at

    def slopes(self, values: Floats) -> Floats:
        return values[..., self.slope_positions]

    def means(self, values: Floats, x: Floats) -> Floats:
        """Factors by respondents."""
        return self.slopes(values) @ x[self.x_rows]

    def sds(self, values: Floats) -> Floats:
        """Groups by factors."""
        return np.where(self.sd_positions >= 0, values[..., self.sd_positions], 1.0)

    def covariances(self, values: Floats) -> Floats:
        """Groups by factors by factors."""
        corr = self.structure.correlation(values)[..., None, :, :]
        if not self.structure.groups:
            return corr
        sds = self.sds(values)
        return sds[..., :, None] * corr * sds[..., None, :]
