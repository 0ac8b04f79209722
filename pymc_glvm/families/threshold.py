"""What binary and ordinal items share: a latent response, cut into ordered categories."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
from pytensor.tensor import TensorVariable
from scipy import special

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import ModelError
from pymc_glvm.families.base import Family, Start
from pymc_glvm.families.coding import plain
from pymc_glvm.families.numeric import Tails, mixture_moments
from pymc_glvm.families.support import COUNTS
from pymc_glvm.families.tails import log_expit, log_ndtr


class Noise(NamedTuple):
    """The distribution of the latent response around `mu`."""

    log_cdf: Callable[[Any], TensorVariable]
    numpy_log_cdf: Callable[[Any], Floats]
    quantile: Callable[[Any], Floats]
    draw: Callable[..., Floats]
    sd: float
    normal_sd: float
    """That of the normal with nearly the same CDF."""


@np.errstate(divide="ignore")
def _logistic(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """The numbers that `rng.logistic` gives, to rounding, by a vectorised logarithm."""
    u = rng.random(shape)
    u /= 1.0 - u
    return np.log(u, out=u)


NOISE = {
    "logit": Noise(
        log_expit,
        special.log_expit,
        special.logit,
        _logistic,
        math.pi / math.sqrt(3),
        1.68,
    ),
    "probit": Noise(
        log_ndtr, special.log_ndtr, special.ndtri, np.random.Generator.standard_normal, 1.0, 1.0
    ),
}


def cut_above(y: Floats, cuts: Floats, outer: float) -> Floats:
    """The cut just above each code; `outer`, with its sign, beyond the end categories."""
    shape, n_cuts = np.broadcast_shapes(np.shape(y), cuts.shape[:-1]), cuts.shape[-1]
    at = np.broadcast_to(np.fmin(np.fmax(y, 0), n_cuts - 1).astype(int), shape)
    found = np.take_along_axis(np.broadcast_to(cuts, (*shape, n_cuts)), at[..., None], -1)[..., 0]
    return np.select([y < 0, y < n_cuts, y >= n_cuts], [-outer, found, outer], np.nan)


def _count_below(cuts: Floats, x: Any) -> Floats:
    return np.asarray((np.expand_dims(x, -1) > cuts).sum(axis=-1), dtype=float)


class ThresholdFamily(Family):
    support = COUNTS

    def __init__(
        self,
        items: Iterable[Hashable] | None = None,
        *,
        link: str = "logit",
        categories: Iterable[Any] | None = None,
        **formulas: str,
    ) -> None:
        if link not in NOISE:
            raise ModelError(f"{self.name}'s link must be 'logit' or 'probit', not {link!r}.")
        self.link = link
        self.links = {**self.links, "mu": link}
        self.categories = None if categories is None else self._checked(categories)
        super().__init__(items, **formulas)

    def _checked(self, categories: Any) -> tuple[Any, ...]:
        is_list = isinstance(categories, Iterable) and not isinstance(categories, str | set)
        values = tuple(map(plain, categories)) if is_list else ()
        if len(values) < 2 or len(set(values)) < len(values):
            raise ModelError(
                f"categories must list at least two distinct values from lowest to highest, "
                f"such as [1, 2, 3], not {categories!r}."
            )
        return values

    @property
    def noise(self) -> Noise:
        return NOISE[self.link]

    @property
    def options(self) -> dict[str, Any]:
        return {"link": self.link}

    @property
    def normal_response(self) -> Literal["thresholded"] | None:
        return "thresholded" if self.link == "probit" else None

    def response(self, *inputs: Any) -> tuple[Any, Any, Any]:
        """The latent response's location and log scale, and the cuts on a trailing axis."""
        raise NotImplementedError

    def _standard_cuts(self, *inputs: Any, y: Floats | None = None) -> Floats:
        """The cuts in units of the noise around `mu`, on a trailing axis. Given codes `y`, that
        holds only the cut just above each."""
        mu, sigma, cuts = self.response(*inputs)
        cuts = cuts if y is None else cut_above(y, np.asarray(cuts), np.inf)[..., None]
        return np.asarray((cuts - np.expand_dims(mu, -1)) * np.expand_dims(np.exp(-sigma), -1))

    def draw(self, rng: np.random.Generator, *inputs: Any) -> Floats:
        mu, sigma, cuts = map(np.asarray, self.response(*inputs))
        shape = np.broadcast_shapes(mu.shape, sigma.shape, cuts.shape[:-1])
        response = self.noise.draw(rng, shape)
        if sigma.any():
            response *= np.exp(sigma)
        response += mu
        codes = np.zeros(shape, np.min_scalar_type(cuts.shape[-1]))
        for k in range(cuts.shape[-1]):
            codes += response > cuts[..., k]
        response[...] = codes
        return response

    def _quantile(self, p: Floats, *inputs: Any) -> Any:
        # The margin lets a rounded value of the CDF find its own category.
        return _count_below(self._standard_cuts(*inputs), self.noise.quantile(p) - 1e-12) + 0 * p

    def _log_tails(self, y: Floats, *inputs: Any) -> Tails:
        x = self._standard_cuts(*inputs, y=y)[..., 0]
        return self.noise.numpy_log_cdf(x), self.noise.numpy_log_cdf(-x)

    def signed_tails(self, y: Floats, share: Floats, *inputs: Any) -> Floats | None:
        from pymc_glvm.kernels.residuals import interval_tails

        (mu, sigma, cuts), tails = self.response(*inputs), share.copy()
        sigma = sigma if np.any(sigma) else np.empty(0)
        edges, is_normal = np.hstack([-np.inf, cuts, np.inf]), self.normal_response is not None
        interval_tails(y, mu, sigma, edges, is_normal, tails, np.empty((4, 256)))
        return tails

    def _moments(self, *inputs: Any) -> tuple[Any, Any, Any]:
        cuts = np.moveaxis(self._standard_cuts(*inputs), -1, 0)
        # Differences of the smaller tails keep a small share's precision.
        tails = np.exp(self.noise.numpy_log_cdf(-np.abs(cuts)))
        signed = np.diff(np.where(cuts > 0, -tails, tails), axis=0, prepend=0, append=0)
        shares = signed + np.diff(1.0 * (cuts > 0), axis=0, prepend=0, append=1)
        return mixture_moments(shares, [(k, 0.0, 0.0) for k in range(len(shares))])

    def noise_sd(self, **intercepts: float) -> float:
        return self.noise.sd * math.exp(intercepts.get("sigma", 0.0))

    def start(self, y: Floats, communality: float, **known: Floats) -> Start:
        return self.start_from_counts(
            np.bincount(y.astype(int), minlength=2).astype(float), communality
        )

    def marginal_cuts(self, counts: Floats, communality: Any) -> tuple[Floats, Any]:
        """The cuts that give each category its observed share, and the latent response's sd."""
        spread, below = self.noise.normal_sd / np.sqrt(1 - communality), (counts + 0.5).cumsum(0)
        return spread * special.ndtri(below[:-1] / below[-1]), spread
