"""How far a step moves the predictors, in units that do not depend on the data's."""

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
            line = item.family.support.to_line(margin.repeated()[0])
            if len(line := line[np.isfinite(line)]) > 1:
                units[i] = line.std() or 1.0
    return units


class Stride:
    """Far out on a log or logit scale the likelihood is flat, so a step that lands there does not
    come back. The engines shorten any step whose stride is more than a unit or two."""

    def __init__(self, problem: Problem, data: Respondents) -> None:
        structure, self._table = problem.structure, problem.table
        means, sds = np.append(data.x_means, 1.0), np.append(data.x_sds, 0.0)
        units = location_units(structure, data)
        predictors: dict[tuple[int, str], int] = {}
        rows = []
        for at, entry in enumerate(self._table.entries):
            if entry.of_item and entry.term is not None:
                family, row = structure.items[entry.owner].family, entry.term.covariates
                mean, sd = (moment[structure.covariates.get(row, -1)] for moment in (means, sds))
                if entry.term.curves:
                    mean, sd = 0.0, np.hypot(mean, sd)
                elif family.has_cuts:
                    mean = 0.0  # The cuts take up a common shift.
                unit = units[entry.owner] if entry.kind == "mu" else 1.0
                predictor = predictors.setdefault((entry.owner, entry.kind), len(predictors))
                rows.append((at, predictor, mean / unit, sd / unit))
        at_column, predictor_column, self._means, self._sds = np.transpose(rows)
        self._entries, self._predictors = at_column.astype(int), predictor_column.astype(int)

    def __call__(self, step: Floats) -> float:
        """The largest root mean square change of a predictor, were its terms uncorrelated."""
        change = np.append(step, 0.0)[self._table.free[self._entries]]
        shifts = np.bincount(self._predictors, change * self._means)
        variances = np.bincount(self._predictors, (change * self._sds) ** 2)
        return float(np.sqrt((shifts**2 + variances).max()))
