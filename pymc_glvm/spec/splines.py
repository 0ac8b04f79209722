"""Read a call of `bs` or `cr` into a basis of curves."""

import ast
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import ModelError
from pymc_glvm.spec import curves, expressions
from pymc_glvm.spec.curves import Curve

_FACTOR_RANGE = 3.0
_MOST_DF = 30


def factor_quantiles(shares: Floats) -> Floats:
    """Where a factor's knots go: at normal quantiles, with the outer ones at -3 and 3."""
    return np.clip(ndtri(shares), -_FACTOR_RANGE, _FACTOR_RANGE)


def quantiles(x: Floats, counts: Floats, shares: Floats) -> Floats:
    """Where a column's knots go: near the quantiles of `x` repeated `counts` times. They are
    rounded because a saved model keeps them, and an exact one is some respondent's value."""
    order = np.argsort(x)
    ends = np.cumsum(counts[order])
    ranks = np.column_stack([ends - counts[order], ends - 1]).ravel()
    exact = np.interp(shares * ranks[-1], ranks, x[order].repeat(2))
    sd = math.sqrt(np.cov(x, fweights=counts.astype(int), ddof=0))
    return _rounded(exact, sd) if np.ptp(x) else exact


def _rounded(knots: Floats, sd: float) -> Floats:
    """Each to a step of 1, 2 or 5 times a power of ten, and the outer ones outwards. The step is at
    most half the sd, and half the way to the next distinct knot, so the knots keep their order."""
    distinct, place = np.unique(knots, return_inverse=True)
    gaps = np.pad(np.diff(distinct), 1, constant_values=np.inf)
    rounders: list[Any] = [math.floor, *[round] * (len(distinct) - 2), math.ceil]
    found = []
    for at, (knot, rounder) in enumerate(zip(distinct, rounders, strict=True)):
        most = min(sd, gaps[at], gaps[at + 1]) / 2
        power = math.floor(math.log10(most))
        digit = max((d for d in (2, 5) if d * 10.0**power <= most), default=1)
        found.append(float(f"{rounder(knot / (digit * 10.0**power)) * digit}e{power}"))
    return np.array(found)[place]


def basis(name: str, call: ast.Call, quantiles: Callable[[Floats], Floats]) -> list[Curve]:
    """`quantiles` are those of the spline's variable."""
    natural = expressions.function_of(call) == "cr"
    options = _options(name, call, natural)
    degree = options.get("degree", 3)
    least = 1 if natural else degree
    if (n_inner := options.get("df", 3 if natural else degree) - least) < 0:
        raise ModelError(f"The df in {name!r} must be at least {least}.")
    low, *inner, high = quantiles(np.linspace(0, 1, n_inner + 2))
    low, high = options.get("lower_bound", low), options.get("upper_bound", high)
    knots = np.array([low, *options.get("knots", inner), high], dtype=float)
    if not (np.isfinite(knots).all() and (np.diff(knots) > 0).all()):
        raise ModelError(
            f"The knots of {name!r}, bounds included, must rise, unlike {knots.round(3).tolist()}. "
            "Lower its df, or choose knots within the variable's range."
        )
    return curves.natural_splines(knots) if natural else curves.b_splines(knots, degree)


def _options(name: str, call: ast.Call, natural: bool) -> dict[str, Any]:
    def is_count(value: Any) -> bool:
        return isinstance(value, int) and 1 <= value <= _MOST_DF

    def is_number(value: Any) -> bool:
        return isinstance(value, int | float)

    def is_list(value: Any) -> bool:
        return (
            isinstance(value, list | tuple)
            and len(value) <= _MOST_DF
            and all(map(is_number, value))
        )

    checks = {"df": is_count, "knots": is_list, "degree": is_count}
    checks |= {"lower_bound": is_number, "upper_bound": is_number}
    if natural:
        del checks["degree"]
    given = dict(zip(checks, call.args[1:], strict=False))
    given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    try:
        options = {key: ast.literal_eval(value) for key, value in given.items()}
    except ValueError, TypeError:
        options = {"unreadable": None}
    is_valid = all(key in checks and checks[key](value) for key, value in options.items())
    if not is_valid or {"df", "knots"} <= set(options):
        raise ModelError(
            f"The spline {name!r} takes either df, a whole number up to {_MOST_DF}, or a list of "
            f"knots, and plain numbers for {', '.join(list(checks)[2:])}."
        )
    return options
