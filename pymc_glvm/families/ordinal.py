"""Items with ordered categories."""

from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import DataError, ModelError
from pymc_glvm.families import coding
from pymc_glvm.families.base import Start
from pymc_glvm.families.tails import log_expit, log_ndtr, log_one_minus_exp
from pymc_glvm.families.threshold import ThresholdFamily, cut_above

MAX_CATEGORIES = 101
OUTER_CUT = 1e15
"""Stands for the infinite cut beyond an end category. Infinity would make derivatives NaN."""


class Ordinal(ThresholdFamily):
    """Ordered categories: P(y <= k) = F((cut_k - mu) / sigma), the graded response model.

    `link` is `"logit"` or `"probit"`. `categories` lists the values from lowest to highest. Neither
    predictor has an intercept, so `sigma` is 1 unless its formula has terms.
    """

    links = {"mu": "logit", "sigma": "log"}
    has_cuts = True

    def logp(self, y: TensorVariable, *inputs: Any) -> TensorVariable:
        mu, sigma, lower, upper = inputs
        precision = pt.exp(-sigma)
        low, high = (lower - mu) * precision, (upper - mu) * precision
        if self.link == "logit":
            width = (upper - lower) * precision
            return log_expit(high) + log_expit(-low) + log_one_minus_exp(-width)
        # Mirror the interval into the left tail, where the CDF has full relative precision.
        mirror = low + high > 0
        outer = log_ndtr(pt.switch(mirror, -high, low))
        inner = log_ndtr(pt.switch(mirror, -low, high))
        return inner + log_one_minus_exp(outer - inner)

    def log_density(self, y: Any, *inputs: Any) -> Floats:
        mu, sigma, cuts = inputs
        y, cuts = np.asarray(y, dtype=float), np.asarray(cuts, dtype=float)
        around = (cut_above(code, cuts, OUTER_CUT) for code in (y - 1, y))
        return super().log_density(y, mu, sigma, *around)

    def response(self, *inputs: Any) -> tuple[Any, Any, Any]:
        mu, sigma, cuts = inputs
        return mu, sigma, cuts

    def start_from_counts(self, counts: Floats, communality: Any) -> Start:
        cuts, spread = self.marginal_cuts(counts, communality)
        return Start({}, spread, tuple(cuts))

    def find_categories(self, name: str, column: pd.Series | None) -> tuple[Any, ...]:
        if column is None:
            if self.categories is None:
                raise ModelError(
                    f"Without data, Ordinal item {name!r} needs categories=, such as [1, 2, 3]."
                )
            return self.categories
        if (n_values := coding.n_distinct(column)) > MAX_CATEGORIES:
            raise DataError(
                f"Item {name!r} has at least {n_values} distinct values, but Ordinal takes at "
                f"most {MAX_CATEGORIES}. Leave it out if it is an ID, or choose a continuous "
                "family."
            )
        return coding.find_categories(name, column, self.categories)
