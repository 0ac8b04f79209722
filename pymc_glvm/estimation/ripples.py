"""Repair an observed information that a grid has made indefinite.

Where an item is nearly a step, a node that happens to lie on the step adds a spike of curvature to
the log-likelihood, far narrower than a standard error. A finer grid makes it smaller or misses it,
and a difference of gradients steps over what is left.
"""

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.estimation.information import Information, information
from pymc_glvm.estimation.linalg import is_positive, relative_spectrum
from pymc_glvm.estimation.rules import Quadrature

_CLEARLY_NEGATIVE = -0.02
_STEP = 0.5
"""In standard errors of complete data."""
_MOST_SPIKES = 10


def without_ripples(found: Information, rule: Quadrature, values: Floats) -> Information:
    if is_positive(found.observed):
        return found
    if (finer := rule.sharpened().sharpened()) is not rule:
        rule, found = finer, information(finer, values)
    problem, (observed, expansion) = rule.problem, found
    theta = problem.table.reduce(values)
    for _ in range(_MOST_SPIKES):
        if is_positive(observed):
            break
        shares, axes = relative_spectrum(observed, expansion.information)
        axis = axes[:, 0]
        ends = [problem.table.expand(theta + side * _STEP * axis) for side in (-1, 1)]
        if shares[0] > _CLEARLY_NEGATIVE or any(map(problem.structure.violation, ends)):
            break
        below, above = (problem.gradient(end, rule.sums(end)) for end in ends)
        change = (below - above) / (2 * _STEP)
        if not change @ axis > 0:  # Then the saddle is real.
            break
        # A spike has rank one, so the symmetric rank-one update removes just it.
        missed = change - observed @ axis
        observed = observed + np.outer(missed, missed) / (missed @ axis)
    return Information(observed, expansion)
