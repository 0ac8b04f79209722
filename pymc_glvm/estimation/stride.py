"""How far a step moves the predictors, in units that do not depend on the data's."""

import math

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.spec.data import Respondents
from pymc_glvm.spec.structure import Structure


def location_units(structure: Structure, data: Respondents) -> Floats:
    """By item, a large change of `mu`'s predictor: the answers' sd, or 1 on a link scale."""
    units = np.ones(len(structure.items))
    for i, (item, margin) in enumerate(zip(structure.items, data.margins, strict=True)):
        if item.family.links["mu"] == "identity":
            with np.errstate(divide="ignore"):  # Censored answers lie on an end.
                line = item.family.support.to_line(margin.repeated()[0])
            if len(line := line[np.isfinite(line)]) > 1:
                units[i] = line.std() or 1.0
    return units


class Stride:
    """Far out on a log or logit scale the likelihood is flat, so a step that lands there does not
    come back. The engines shorten any step whose stride is more than a unit or two."""

    def __init__(self, problem: Problem, data: Respondents) -> None:
        structure, self._own = problem.structure, problem.structure.coefficients
        own, moments = self._own, [*zip(data.x_means.tolist(), data.x_sds.tolist(), strict=True)]
        rows = (structure.covariates.get(term.covariates) for term in own.terms)
        by_term = [
            (0.0, math.hypot(mean, sd)) if term.curves else (mean, sd)
            for term, row in zip(own.terms, rows, strict=True)
            for mean, sd in [(1.0, 0.0) if row is None else moments[row]]
        ]
        units, items = location_units(structure, data).tolist(), structure.items
        # Cuts take up a common shift.
        by_predictor = [
            ((not items[i].family.has_cuts) / unit, 1 / unit)
            for i, name in own.predictors
            for unit in [units[i] if name == "mu" else 1.0]
        ]
        self._means, self._sds = (
            np.array(by_term)[own.term] * np.array(by_predictor)[own.predictor]
        ).T
        self._free = problem.table.free[own.at]

    def __call__(self, step: Floats) -> float:
        """The largest root mean square change of a predictor, were its terms uncorrelated."""
        change, totals = step[self._free] * (self._free >= 0), self._own.totals
        return math.sqrt(
            (totals(change * self._means) ** 2 + totals((change * self._sds) ** 2)).max()
        )
