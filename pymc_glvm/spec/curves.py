"""Piecewise polynomials: the one form in which powers, rescalings and splines are kept."""

from dataclasses import dataclass
from functools import cached_property
from math import factorial
from typing import Any, Self

import numpy as np

from pymc_glvm.arrays import Floats


@dataclass(frozen=True)
class Curve:
    """A piece before the first knot and one after each knot.

    A piece lists the coefficients of the powers of x - origin, lowest first. The origin is the
    knot where the piece begins, the first knot for the first piece, or zero without knots.
    """

    knots: tuple[float, ...]
    pieces: tuple[tuple[float, ...], ...]

    @classmethod
    def monomial(cls, power: int) -> Self:
        return cls((), ((0.0,) * power + (1.0,),))

    @classmethod
    def from_spline(cls, spline: Any, knots: Floats, degree: int) -> Self:
        """A SciPy spline, continued as a straight line so that far tails stay tame."""

        def taylor(at: float, order: int) -> tuple[float, ...]:
            known = (float(spline(at, nu)) / factorial(nu) for nu in range(order + 1))
            return (*known, *[0.0] * (degree - order))

        inner = (taylor(knot, degree) for knot in knots[:-1])
        return cls(tuple(map(float, knots)), (taylor(knots[0], 1), *inner, taylor(knots[-1], 1)))

    @cached_property
    def power(self) -> int | None:
        """The exponent, if the curve is a plain power."""
        power = len(self.pieces[0]) - 1
        return power if self == self.monomial(power) else None

    @property
    def origins(self) -> tuple[float, ...]:
        return (self.knots[0], *self.knots) if self.knots else (0.0,)

    def derivative(self) -> Curve:
        pieces = (tuple(k * c for k, c in enumerate(piece))[1:] for piece in self.pieces)
        return Curve(self.knots, tuple(pieces))

    def __call__(self, x: Any, xp: Any = np) -> Any:
        """The curve at `x`; `xp` is NumPy or `pytensor.tensor`."""
        if self.power is not None:
            return x if self.power == 1 else x**self.power
        result = None
        for origin, piece in zip(self.origins, self.pieces, strict=True):
            value: Any = 0.0
            for coefficient in reversed(piece):
                value = value * (x - origin) + coefficient
            result = value if result is None else xp.where(x >= origin, value, result)
        return result


LINEAR = Curve.monomial(1)


def b_splines(knots: Floats, degree: int) -> list[Curve]:
    """The B-spline basis between the outer knots, less the first, which the intercept covers."""
    from scipy.interpolate import BSpline

    padded = np.pad(knots, degree, mode="edge")
    units = np.eye(len(knots) + degree - 1)[1:]
    return [Curve.from_spline(BSpline(padded, unit, degree), knots, degree) for unit in units]


def natural_splines(knots: Floats) -> list[Curve]:
    """Natural cubic splines that are 1 at one knot and 0 at the others, less the first."""
    from scipy.interpolate import CubicSpline

    splines = (CubicSpline(knots, unit, bc_type="natural") for unit in np.eye(len(knots))[1:])
    return [Curve.from_spline(spline, knots, 3) for spline in splines]
