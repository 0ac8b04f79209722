"""Counts whose variance equals their mean, with and without extra zeros."""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_glvm.arrays import Floats
from pymc_glvm.families.base import Start
from pymc_glvm.families.counts import CountFamily, ZeroInflated, log_rate_moments
from pymc_glvm.families.incomplete import gamma_tails
from pymc_glvm.families.numeric import Tails

_LARGEST_RATE = 1e18  # NumPy refuses rates near the largest integer.


def draw_counts(rng: np.random.Generator, rate: Floats) -> Floats:
    return np.asarray(rng.poisson(np.minimum(rate, _LARGEST_RATE)), dtype=float)


class Poisson(CountFamily):
    """Counts with mean `mu` (log link). `offset` is added to its predictor."""

    links = {"mu": "log"}

    def logp(self, y: TensorVariable, *inputs: Any) -> TensorVariable:
        (mu,) = inputs
        return y * mu - pt.exp(mu) - pt.gammaln(y + 1.0)

    def draw(self, rng: np.random.Generator, *inputs: Any) -> Floats:
        return draw_counts(rng, np.exp(inputs[0]))

    def _log_tails(self, y: Floats, *inputs: Any) -> Tails:
        return gamma_tails(y + 1, np.exp(inputs[0]))[::-1]

    def signed_tails(self, y: Floats, share: Floats, *inputs: Any) -> Floats | None:
        from pymc_glvm.kernels.residuals import poisson_tails

        poisson_tails(y, inputs[0], tails := share.copy(), np.empty((4, 256)))
        return tails

    def _moments(self, *inputs: Any) -> tuple[Any, Any, Any]:
        sd = np.exp(inputs[0] / 2)
        return sd * sd, sd, 1 / sd

    def start(self, y: Floats, communality: float, **known: Floats) -> Start:
        mean, variance, count = log_rate_moments(y, known.get("mu", 0.0))
        spread = math.sqrt(variance + math.log1p(1 / count))
        return Start({"mu": mean}, min(spread, math.sqrt(2 * variance / max(communality, 1e-3))))

    def noise_sd(self, **intercepts: float) -> float:
        return math.sqrt(np.logaddexp(0, -intercepts["mu"]))


class ZeroInflatedPoisson(ZeroInflated):
    """A structural zero with probability `pi` (logit link), otherwise Poisson(`mu`) (log link).

    `offset` is added to the predictor of `mu`.
    """

    links = {"mu": "log", "pi": "logit"}
    count = Poisson()
