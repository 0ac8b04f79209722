"""Binary items."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pytensor.tensor import TensorVariable

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import DataError, ModelError, listing
from pymc_glvm.families import coding
from pymc_glvm.families.base import Start
from pymc_glvm.families.support import COUNTS
from pymc_glvm.families.threshold import ThresholdFamily


class Bernoulli(ThresholdFamily):
    """Two-valued items: the higher value has probability `mu`.

    `link` is `"logit"` or `"probit"`. `categories=[no, yes]` says which value counts as 1.
    """

    links = {"mu": "logit"}
    support = replace(COUNTS, high=1.0)

    @property
    def is_binary_logit(self) -> bool:
        return self.is_built_in and self.links["mu"] == "logit"

    def logp(self, y: TensorVariable, *inputs: Any) -> TensorVariable:
        (mu,) = inputs
        return self.noise.log_cdf((2.0 * y - 1.0) * mu)

    def response(self, *inputs: Any) -> tuple[Any, Any, Any]:
        (mu,) = inputs
        return mu, 0.0, np.zeros(1)

    def start_from_counts(self, counts: Floats, communality: Any) -> Start:
        cuts, spread = self.marginal_cuts(counts, communality)
        return Start({"mu": -cuts[0]}, spread)

    def find_categories(self, name: str, column: pd.Series | None) -> tuple[Any, ...]:
        if self.categories is not None and len(self.categories) != 2:
            raise ModelError(f"Bernoulli takes two categories, not {list(self.categories)}.")
        if column is None:
            return self.categories or (0, 1)
        found = coding.find_categories(name, column, self.categories)
        if len(found) > 2:
            raise DataError(
                f"Item {name!r} has the values {listing(found)}, but Bernoulli needs two. "
                "Replace codes for missing answers with NaN, or use Ordinal."
            )
        return found
