"""Both tails of the gamma, beta and skew-normal distributions, as logs that never underflow."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from pymc_glvm.arrays import Floats
from pymc_glvm.families.numeric import Tails, from_smaller

_TINY = 1e-250
_DEPTH = 30  # Where a tail is below _TINY, its continued fraction needs far fewer terms.
_LEGENDRE = np.polynomial.legendre.leggauss(16)
_LAGUERRE = np.polynomial.laguerre.laggauss(16)


def _patch(values: Any, where: Any, function: Callable[..., Any], *arguments: Any) -> Floats:
    """`values`, with `function` of the arguments in the places that `where` marks."""
    values = np.asarray(values)
    if np.any(where):
        values[where] = function(*(np.broadcast_to(a, values.shape)[where] for a in arguments))
    return values


def _tails(functions: tuple[Callable[..., Any], ...], *arguments: Any) -> Tails:
    cdf, sf, far_log_cdf, far_log_sf = functions
    lower = cdf(*arguments)
    upper = _patch(1 - lower, lower > 0.99, sf, *arguments)
    return from_smaller(
        _patch(np.log(lower), lower < _TINY, far_log_cdf, *arguments),
        _patch(np.log(upper), upper < _TINY, far_log_sf, *arguments),
    )


def _log_fraction(a: Floats, scaled: Callable[[Any], Floats]) -> Floats:
    """The continued fraction of DLMF 8.17.22, given `scaled(k)` = (b + k) x."""
    rest: Any = 1.0
    for m in range(_DEPTH, 0, -1):
        rest = 1 + m * scaled(-m) / ((a + 2 * m - 1) * (a + 2 * m) * rest)
        k = m - 1
        rest = 1 - (a + k) * scaled(a + k) / ((a + 2 * k) * (a + 2 * k + 1) * rest)
    return np.asarray(-np.log(rest))


def _far_gamma_cdf(a: Floats, x: Floats) -> Floats:
    return np.asarray(a * np.log(x) - x - special.gammaln(a + 1) + _log_fraction(a, lambda k: x))


def _far_gamma_sf(a: Floats, x: Floats) -> Floats:
    """By Legendre's continued fraction."""
    rest = x + 2 * _DEPTH + 1 - a
    for m in range(_DEPTH, 0, -1):
        rest = x + 2 * m - 1 - a - m * (m - a) / rest
    return np.where(np.isinf(x), -np.inf, a * np.log(x) - x - special.gammaln(a) - np.log(rest))


def gamma_tails(a: Any, x: Any) -> Tails:
    """At `x`, for the shape `a` and a scale of 1."""
    return _tails((special.gammainc, special.gammaincc, _far_gamma_cdf, _far_gamma_sf), a, x)


def _far_beta(a: Floats, b: Floats, x: Floats, log_x: Floats, log_rest: Floats) -> Floats:
    front = a * log_x + b * log_rest - np.log(a) - special.betaln(a, b)
    return np.asarray(front + _log_fraction(a, lambda k: (b + k) * x))


def _beta_sf(a: Floats, b: Floats, x: Floats) -> Floats:
    """SciPy's own takes twelve times as long, and is needed only where 1 - x would round."""
    return _patch(special.betainc(b, a, 1 - x), x < 1e-5, special.betaincc, a, b, x)


_BETA = (
    special.betainc,
    _beta_sf,
    lambda a, b, x: _far_beta(a, b, x, np.log(x), np.log1p(-x)),
    lambda a, b, x: _far_beta(b, a, 1 - x, np.log1p(-x), np.log(x)),
)


def beta_tails(a: Any, b: Any, x: Any, rest: Any) -> Tails:
    """At `x`. `rest` is 1 - x, which has the more digits when it is the smaller."""
    swap = x > rest
    one, other = _tails(_BETA, np.where(swap, b, a), np.where(swap, a, b), np.minimum(x, rest))
    return np.where(swap, other, one), np.where(swap, one, other)


def _scaled_owen(h: Floats, a: Floats) -> Floats:
    """Owen's 2 T(h, a) exp(h² / 2), for a <= 1 and a h <= 3."""
    squares = ((0.25 * (node + 1) ** 2 * a * a, w) for node, w in zip(*_LEGENDRE, strict=True))
    rate = -0.5 * h * h
    return np.asarray(a / (2 * math.pi) * sum(w * np.exp(rate * t) / (1 + t) for t, w in squares))


def _short_tail_far(h: Floats, alpha: Floats) -> Floats:
    """The integral of exp(-h² (1 + t²) / 2) / (π (1 + t²)) from alpha up, by Gauss–Laguerre."""
    squares = ((alpha**2 + 2 * node / (h * h), w) for node, w in zip(*_LAGUERRE, strict=True))
    total = sum(w / (np.sqrt(t) * (1 + t)) for t, w in squares)
    return np.asarray(np.log(total / (math.pi * h * h)) - 0.5 * h * h * (1 + alpha**2))


def _short_tail_mild(h: Floats, alpha: Floats) -> Floats:
    scaled = 0.5 * special.erfcx(h * math.sqrt(0.5)) - _scaled_owen(h, alpha)
    return np.asarray(np.log(scaled) - 0.5 * h * h)


def _short_tail_steep(h: Floats, alpha: Floats) -> Floats:
    """By the identity between T(h, a) and T(a h, 1 / a), with the large terms cancelled."""
    k = alpha * h
    both = 0.5 * special.erf(h * math.sqrt(0.5)) * special.erfcx(k * math.sqrt(0.5))
    return np.asarray(np.log(_scaled_owen(k, 1 / alpha) - both) - 0.5 * k * k)


def skew_normal_tails(u: Any, alpha: Any) -> Tails:
    """At `u`, for the density 2 φ(u) Φ(alpha u). All follows from the short tail beyond |u|."""
    mirror = alpha < 0
    u, alpha = np.where(mirror, -u, u), np.abs(alpha)
    h = np.abs(u)
    far = h * alpha > 3
    short = _patch(np.full(h.shape, np.nan), far, _short_tail_far, h, alpha)
    short = _patch(short, ~far & (alpha <= 1), _short_tail_mild, h, alpha)
    short = _patch(short, ~far & (alpha > 1), _short_tail_steep, h, alpha)
    outside = math.log(2) + special.log_ndtr(-h)
    lower, upper = from_smaller(
        np.where(u > 0, np.log(np.exp(short) + special.erf(h * math.sqrt(0.5))), short),
        np.where(u <= 0, 0.0, outside + np.log1p(-np.exp(short - outside))),
    )
    return np.where(mirror, upper, lower), np.where(mirror, lower, upper)
