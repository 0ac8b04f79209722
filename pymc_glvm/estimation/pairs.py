"""The posterior covariance of the scores, for many respondents who give few distinct answers.

Louis's formula multiplies every two scores at every node of every respondent. But a score depends
on the respondent only through a row of the grid's tables. So it is enough to add up the posteriors
of those who share each two rows, and to multiply once for each such pair. With bundles, that is
one addition in place of about a hundred products.
"""

import math

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.estimation.roots import squared_means
from pymc_glvm.estimation.score_tables import ScoreTables
from pymc_glvm.kernels.lanes import LANES, aligned_zeros
from pymc_glvm.kernels.pairs import Units, score_products


def score_covariance(tables: ScoreTables) -> Floats:
    """The weighted sum over the part's respondents."""
    part, units = tables.part, Units(*tables.scores[:3], *tables.on_full_grid())
    n_free, loglik = part.problem.table.n_free, part.row_loglik(tables.conditional.values)
    sizes = math.comb(len(units.logs) + 1, 2), n_free + len(units.places) + len(units.logs)
    half, scratch = np.zeros((n_free, n_free)), (aligned_zeros(size * LANES) for size in sizes)
    score_products(units, loglik, part.data.weights, half, *scratch)
    return half + half.T - squared_means(tables, part.data.weights)
