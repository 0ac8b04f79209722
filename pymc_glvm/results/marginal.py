"""An item's distribution in the population, with the factors integrated out."""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from pymc_glvm.arrays import Floats
from pymc_glvm.families.chebyshev import interpolated
from pymc_glvm.results.answers import Answers
from pymc_glvm.spec.predictors import FactorDistribution, item_inputs

if TYPE_CHECKING:
    from pymc_glvm.results.fit import Fit


@lru_cache(maxsize=4)
def _points(n_factors: int, n: int) -> tuple[Floats, Floats]:
    """Quasi-random standard normal points, and a uniform number for each."""
    from scipy.stats import qmc

    points = qmc.Sobol(n_factors + 1, rng=0).random(n) + 2.0**-31
    return ndtri(points[:, :-1]), points[:, -1]


def marginal_cdf(fit: "Fit", i: int, y: Floats) -> Floats:
    """P(Y <= y) for encoded answers, averaged over the covariates of those who answered."""
    structure, data = fit.structure, fit.require_data("compute a marginal distribution")
    factors = FactorDistribution(structure)
    n = 1024 if len(y) > 16 else 8192
    normals, uniforms = _points(structure.n_factors, n)
    rows = np.zeros(n, int)
    if structure.covariates or structure.groups:
        # With the rows in order of location, the last coordinate picks among them evenly too.
        means = factors.means(fit.values, data.x).T
        order = np.lexsort([item_inputs(structure, fit.values, i, means, data.x)[0], data.group])
        reached = np.cumsum((data.weights * ~np.isnan(data.y[i]))[order])
        rows = order[np.searchsorted(reached, uniforms * reached[-1])]
    roots, x = (
        np.linalg.cholesky(factors.covariances(fit.values))[data.group[rows]],
        data.x[:, rows],
    )
    z = factors.means(fit.values, x).T + np.einsum("njk,nk->nj", roots, normals)
    answers = Answers(structure, fit.values, i, z, x)

    def cdfs(*inputs: Floats) -> Floats:
        return np.exp(answers.family.log_cdf(answers.leading(y), *inputs))

    found = None if answers.item.categories else interpolated(cdfs, answers.inputs)
    return (cdfs(*answers.inputs) if found is None else found.clip(0, 1)).mean(axis=1)
