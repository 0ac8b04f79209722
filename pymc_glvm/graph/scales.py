"""The centre and sd of each parameter's default prior, from the scales of the data."""

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.predictors import known_inputs
from pymc_glvm.spec.structure import Item, Structure
from pymc_glvm.spec.terms import INTERCEPT, Term

_LINK_UNITS = {"logit": 1.7}
"""One unit of a predictor that has no units of its own; 1 on other links."""


def default_scales(structure: Structure, data: Data) -> tuple[Floats, Floats]:
    """By entry. They apply to the log of a factor's sd, and correlations get an infinite sd.

    `data` has a row for each respondent, so that frequency weights act as repeated rows.
    """
    table = structure.table
    loc, scale = np.zeros(len(table)), np.full(len(table), np.inf)
    x = data.x[:, data.answered]
    means, sds = x.mean(axis=1), x.std(axis=1)
    # An indicator's unit is the step from 0 to 1, however rare that is.
    sds[((x == 0) | (x == 1)).all(axis=1) | (sds == 0)] = 1.0

    def spread(term: Term) -> float:
        return sds[structure.covariates[term.covariates]] if term.covariates else 1.0

    def offset(term: Term) -> float:
        """How far the covariate's mean is from zero, in its own units."""
        row = structure.covariates.get(term.covariates)
        return 0.0 if row is None else means[row] / sds[row]

    scale[table.of_kind("sd")] = 0.5
    for at, entry in enumerate(table.entries):
        if not entry.of_item and entry.term is not None:
            scale[at] = 1 / spread(entry.term)
    factor_offset = sum(offset(term) ** 2 for term in structure.latent)

    for i, item in enumerate(structure.items):
        for name, (centre, level, slope) in _item_scales(structure, data, i, item).items():
            terms, positions = item.predictors[name], structure.positions(i, name)
            # An intercept absorbs the effects of covariates whose means are far from zero.
            drift = {term.curves: 0.0 for term in (INTERCEPT, *terms)}
            for term in terms:
                drift[term.curves] += (slope * offset(term)) ** 2
                drift[()] += slope**2 * factor_offset * (term.loading is not None)
            for at, term in zip(positions, terms, strict=True):
                own = level if term == INTERCEPT else slope / spread(term)
                scale[at] = own if term.covariates else np.sqrt(own**2 + drift[term.curves])
                loc[at] = centre * (term == INTERCEPT)
            if name == "mu":
                scale[structure.positions(i, "cut")] = np.sqrt(level**2 + drift[()])
    return loc, scale


def _item_scales(
    structure: Structure, data: Data, i: int, item: Item
) -> dict[str, tuple[float, float, float]]:
    """For each of the family's parameters: the intercept's centre and sd, and a slope's sd."""
    present, y = data.y.of_item(i)
    known = known_inputs(structure, item, data.x[:, present])
    start = item.family.start(y, 0.5, **known)
    found = {}
    for name, link in item.family.links.items():
        in_data_units = name == "mu" and link == "identity"
        unit = start.spread if in_data_units else _LINK_UNITS.get(link, 1.0)
        centre = start.intercepts.get(name, 0.0) if in_data_units or link == "log" else 0.0
        if name == "mu":
            level, slope = 2.5, 1.0 if link == "log" else 1.5
        else:
            level, slope = 1.5, 0.5 if name == "sigma" else 1.0
        found[name] = (centre, level * unit, slope * unit)
    return found
