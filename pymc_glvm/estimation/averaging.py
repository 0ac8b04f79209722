"""The average of noisy iterates, its Monte Carlo error, and when it is good enough.

Each iteration gives a point and a noisy gradient there. The point plus a Newton step, with the
observed information, is an estimate of the maximum that does not depend on how far the iterates
have crept towards it. Those targets are nearly independent, so their spread gives an honest error
where the iterates' own spread would mistake slow drift for convergence.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats

MCSE_SHARE = 0.1
"""The largest Monte Carlo error of any estimate, as a share of its standard error."""
EXPECTED_LOSS = 0.2
"""The largest expected shortfall of the log-likelihood from its maximum."""
_LEAST_ITERATIONS = 24
_BATCHES = 32
_MOST_CORRELATION = 0.6
_DISCARDED = 0.15


class Average(NamedTuple):
    centre: Floats
    """The mean of the iterates."""
    target: Floats
    """The mean of their Newton targets."""
    errors: Floats
    """Rows whose sum of outer products is the Monte Carlo covariance."""
    draws: float
    shortfall: float
    """How many times these draws the noise alone calls for."""
    drifting: bool


class Control:
    """Adds as much of a control variate as has served best so far. Where posteriors are far from
    normal, all of it would add noise."""

    def __init__(self) -> None:
        self._sums = np.zeros(2)

    def __call__(self, gradient: Floats, variate: Floats, covariance: Floats) -> Floats:
        cross, square = self._sums
        share = np.clip(-cross / square, 0, 1) if square else 0.5
        self._sums = 0.9 * self._sums + np.array([gradient, variate]) @ (covariance @ variate)
        return gradient + share * variate


@dataclass
class Averager:
    points: list[Floats] = field(default_factory=list)
    gradients: list[Floats] = field(default_factory=list)
    draws: list[int] = field(default_factory=list)

    def add(self, point: Floats, gradient: Floats, draws: int) -> None:
        self.points.append(point)
        self.gradients.append(gradient)
        self.draws.append(draws)

    def average(self, information: Floats, covariance: Floats) -> Average:
        """By batch means, of which there must be two or more."""
        ends = np.cumsum(self.draws)
        first = min(int(np.searchsorted(ends, _DISCARDED * ends[-1], "right")), len(ends) // 2)
        draws = np.array(self.draws[first:], dtype=float)
        points, gradients = np.array(self.points[first:]), np.array(self.gradients[first:])
        targets = points + gradients @ covariance
        centre, target = (draws @ rows / draws.sum() for rows in (points, targets))
        errors = _batch_errors(targets - target, draws, min(_BATCHES, len(draws)))

        def loss(deviations: Floats) -> float:
            return float(0.5 * ((deviations @ information) * deviations).sum())

        # Slow chains tie neighbouring batches together. Their correlation shows by how much, and
        # pooling over the parameters makes up for their being so few.
        lagged = 0.5 * ((errors[1:] @ information) * errors[:-1]).sum()
        errors *= np.sqrt(_inflation(lagged / (loss(errors) or 1.0), len(errors)))
        half = len(draws) // 2
        late = draws[half:] @ targets[half:] / draws[half:].sum()
        limit = 2 * max(loss(errors), 0.1 * EXPECTED_LOSS)
        drifting = loss(late - target) > limit or loss(target - centre) > EXPECTED_LOSS / 2
        # Three long batches show a longer memory, such as that of a chain stuck in a tail.
        long = _batch_errors(targets - target, draws, 3)
        errors *= np.sqrt(np.clip(loss(long) / (loss(errors) or 1.0), 1, 4))
        worst = ((errors**2).sum(axis=0) / np.diag(covariance)).max()
        # The margin allows for the rough standard errors that the rule works with.
        shortfall = max(worst / (0.85 * MCSE_SHARE) ** 2, loss(errors) / EXPECTED_LOSS)
        return Average(
            centre,
            target,
            errors,
            draws.sum(),
            shortfall,
            drifting or len(draws) < _LEAST_ITERATIONS,
        )


def _inflation(correlation: float, count: int) -> float:
    """The variance of the mean of an autoregression, over what its spread suggests. Measuring
    from the series' own mean lowers both that spread and the correlation."""
    count = max(count, _LEAST_ITERATIONS)  # With fewer, the error only sets the next draws.
    correlation = np.clip(correlation + (1 + 3 * correlation) / (count - 3), 0, _MOST_CORRELATION)
    time = (1 + correlation) / (1 - correlation)
    return float(time * (count - 1) / (count - time))


def _batch_errors(deviations: Floats, draws: Floats, count: int) -> Floats:
    """`Average.errors`, from about `count` batches."""
    places = ((np.cumsum(draws) - draws / 2) * count / draws.sum()).astype(int)
    starts = np.unique(places, return_index=True)[1]
    sizes = np.add.reduceat(draws, starts)
    totals = np.add.reduceat(draws[:, None] * deviations, starts)
    return totals / np.sqrt(sizes * draws.sum() * max(len(sizes) - 1, 1))[:, None]
