"""Where each answer lies in its distribution given the factors."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri_exp

from pymc_glvm.arrays import Floats, Seed
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.families.base import Family
from pymc_glvm.parallel import Parts, serial_blas
from pymc_glvm.progress import progress
from pymc_glvm.results.draws import posterior_draws
from pymc_glvm.results.posteriors import generator, respondents
from pymc_glvm.results.predictions import item_index
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.predictors import item_inputs

if TYPE_CHECKING:
    from pymc_glvm.results.fit import Fit

_BLOCK = 2**15
"""So many cells stay in the cache."""


class Position:
    """The stretch of probabilities from P(Y < y) to P(Y <= y), for one item's answers `y`.

    A point drawn evenly from it is uniform under the model. Off an atom it has no length.
    """

    def __init__(
        self, family: Family, y: Floats, inputs: list[Floats], place: Floats | None = None
    ) -> None:
        self.place = inputs[0] if place is None else place
        """What trends in the residuals run along."""
        self._below, self._above = family.log_tails(y, *inputs)
        self._mass = family.log_mass(y, *inputs)

    @np.errstate(all="ignore")
    def normal_score(self, share: Any) -> Floats:
        """The normal quantile of the point that lies this share of the stretch below its top.
        The smaller tail gives it, on the log scale, so it never saturates."""
        fraction = np.nan_to_num(np.exp(np.minimum(self._mass - self._below, 0)))
        below = self._below + np.log1p(-share * fraction)
        above = np.logaddexp(self._above, self._mass + np.log(share))
        return np.where(below < above, 1, -1) * ndtri_exp(np.minimum(below, above))

    @np.errstate(all="ignore")
    def mean_square(self) -> Floats:
        """The mean of the squared normal score over the stretch."""
        top = self.normal_score(0.0)
        wide = self._mass - np.minimum(self._below, self._above) > -12
        if not wide.any():
            return top**2
        low, high = (
            np.where(np.isinf(edge), 0, edge * np.exp(-0.5 * edge**2 - self._mass))
            for edge in (self.normal_score(1.0), top)
        )
        return np.where(wide, 1 + (low - high) / np.sqrt(2 * np.pi), top**2)

    def flattened(self) -> Floats:
        """What averaging over the stretch takes from the first polynomial's second and third
        moments, which are otherwise 1 and 0."""
        square = np.exp(3 * self._mass)
        return np.nan_to_num([square, 3 * square * self.polynomials(1)[0]])

    def polynomials(self, degree: int) -> Floats:
        """The means of `legendre` over the stretch."""
        half = np.exp(self._mass)
        return legendre(2 * np.exp(self._below) - half - 1, degree, half)


def normal_scores(family: Family, y: Floats, inputs: list[Floats], share: Floats) -> Floats:
    """`Position.normal_score`. A family with `signed_tails` needs its log scale only far out."""
    y = np.ascontiguousarray(y)
    if not family.is_built_in or (tails := family.signed_tails(y, share, *inputs)) is None:
        return Position(family, y, inputs).normal_score(share)
    from pymc_glvm.kernels.residuals import scores_of_tails

    scores_of_tails(tails, scores := np.empty(len(y)), np.empty(256))
    if (far := np.flatnonzero(np.isnan(scores))).size:
        own = [array[far] for array in inputs[: len(family.links)]] + inputs[len(family.links) :]
        scores[far] = Position(family, y[far], own).normal_score(share[far])
    return scores


def legendre(centre: Floats, degree: int, half: Any = 0.0) -> Floats:
    """The orthonormal polynomials on [-1, 1] of degrees 1 to at most 4, on the first axis, each
    averaged from `centre - half` to `centre + half`."""
    found = [np.sqrt(3) * centre]
    if degree > 1:
        c2, h2 = centre * centre, half * half
        square, fourth = c2 + h2 / 3, c2 * c2 + 2 * c2 * h2 + h2 * h2 / 5
        found += [
            np.sqrt(5) / 2 * (3 * square - 1),
            np.sqrt(7) / 2 * centre * (5 * (c2 + h2) - 3),
            3 / 8 * (35 * fourth - 30 * square + 3),
        ]
    return np.array(found[:degree])


def residuals(fit: "Fit", data: Any = None, random_seed: Seed = None) -> pd.DataFrame:
    """Quantile residuals, respondents by items, with NaN for missing answers.

    They are taken at one posterior draw of each respondent's factors, and randomised where an
    answer has positive probability. Under the model they are independent standard normal numbers.
    """
    rows = respondents(fit, data, "compute residuals")
    chosen = list(range(len(fit.structure.items)))
    table = residual_table(fit, rows, chosen, generator(random_seed))
    return pd.DataFrame(table.T, rows.index, item_index(fit.structure, chosen), copy=False)


def residual_table(fit: "Fit", data: Data, chosen: list[int], rng: np.random.Generator) -> Floats:
    """The chosen items by respondents."""
    with serial_blas(), progress("Residuals", delay=2):
        # Residuals are standard normal given any factors, so respondents who share them stay
        # independent.
        (z,) = posterior_draws(Problem(fit.structure), data, fit.values, 1, rng, may_tie=True)
        table, z = np.empty((len(chosen), len(data))), np.asfortranarray(z)

        def fill(i: int, row: Floats, stream: np.random.Generator) -> None:
            (rows, y), family = data.y.of_item(i), fit.structure.items[i].family
            own, x = z[rows], data.x[:, rows]
            scores = row if len(y) == len(row) else np.empty(len(y))
            for first in range(0, len(y), _BLOCK):
                at = slice(first, first + _BLOCK)
                inputs = item_inputs(fit.structure, fit.values, i, own[at], x[:, at])
                scores[at] = normal_scores(family, y[at], inputs, stream.random(len(y[at])))
            if scores is not row:
                row[:] = np.nan
                row[rows] = scores

        Parts(chosen).map(fill, list(table), rng.spawn(len(chosen)))
    return table
