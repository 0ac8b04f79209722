"""A term of a predictor: a product of curves in the factors and of covariates. All plain data."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import DataError
from pymc_glvm.families import coding
from pymc_glvm.spec import expressions
from pymc_glvm.spec.curves import LINEAR, Curve
from pymc_glvm.spec.tables import Table


def covariate_column(table: Table, name: Hashable) -> pd.Series:
    """A column that every respondent needs. Formulas know integer names only as text."""
    if name not in table.columns:
        name = next((known for known in table.columns if str(known) == name), name)
    column = table.column(name)
    if (missing := column.isna().to_numpy()).any():
        raise DataError(
            f"Column {name!r} is missing in {missing.sum()} rows, the first being "
            f"{coding.row_name(column, missing)}. Only items may be missing: drop those rows or "
            "fill them in."
        )
    return column


@dataclass(frozen=True)
class Covariate:
    """A curve in an expression of columns or, with `levels`, the dummy for one level."""

    expression: str
    curve: Curve = LINEAR
    levels: tuple[Any, ...] = ()
    level: int = 0

    @property
    def columns(self) -> list[str]:
        return expressions.names_in(expressions.parse(self.expression))

    def __call__(self, table: Table) -> Floats:
        if self.levels:
            (name,) = self.columns
            column = covariate_column(table, name)
            return 1.0 * (coding.category_codes(name, column, self.levels, "Column") == self.level)

        def lookup(name: str) -> Floats:
            return coding.numbers(f"Column {name!r}", covariate_column(table, name))

        values = expressions.evaluate(expressions.parse(self.expression), lookup)
        values = np.broadcast_to(values, len(table.index))
        if (bad := ~np.isfinite(values)).any():
            row = coding.row_name(table.index.to_series(), bad)
            raise DataError(
                f"{self.expression} is {values[bad][0]} in row {row}. Drop such rows, or change "
                "the formula."
            )
        return self.curve(values)


class FactorCurve(NamedTuple):
    factor: int
    curve: Curve = LINEAR


@dataclass(frozen=True)
class Term:
    """Terms are equal when they compute the same thing, whatever their names."""

    name: str = field(compare=False)
    curves: tuple[FactorCurve, ...] = ()
    covariates: tuple[Covariate, ...] = ()

    @cached_property
    def _hash(self) -> int:
        return hash((self.curves, self.covariates))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        # Without the hash, which differs in another process.
        return type(self), (self.name, self.curves, self.covariates)

    @cached_property
    def factors(self) -> frozenset[int]:
        return frozenset(part.factor for part in self.curves)

    @cached_property
    def linear_factor(self) -> int | None:
        """The factor, if the term is that factor times covariates (or times nothing)."""
        is_linear = len(self.curves) == 1 and self.curves[0].curve == LINEAR
        return self.curves[0].factor if is_linear else None

    @cached_property
    def loading(self) -> int | None:
        """The factor, if the term is nothing but that factor."""
        return None if self.covariates else self.linear_factor

    def on_factor(self, factor: int | None) -> Term:
        """This term's covariates times another factor, or alone."""
        return Term(self.name, () if factor is None else (FactorCurve(factor),), self.covariates)

    def parity(self, factor: int) -> int | None:
        """What reversing a factor multiplies the term by; None for a spline, which has no sign."""
        powers = [part.curve.power for part in self.curves if part.factor == factor]
        return None if None in powers else (-1) ** sum(power or 0 for power in powers)

    def factor_part(self, z: Any, xp: Any = np) -> Any:
        """The product of the curves at `z`, which has the factors on its last axis."""
        result: Any = 1.0
        for factor, curve in self.curves:
            result = result * curve(z[..., factor], xp)
        return result


INTERCEPT = Term("Intercept")


def multiply(parts: Sequence[Term], name: str | None = None) -> Term:
    """The product of terms, in one order so that equal products compare equal."""
    factor_curves = [curve for part in parts for curve in part.curves]
    powers: Counter[int] = Counter()
    for factor, curve in factor_curves:
        powers[factor] += curve.power or 0
    merged = [FactorCurve(k, Curve.monomial(power)) for k, power in sorted(powers.items()) if power]
    splines = [part for part in factor_curves if part.curve.power is None]
    covariates = sorted((c for part in parts for c in part.covariates), key=repr)
    name = name or ":".join(part.name for part in parts)
    return Term(name, (*merged, *splines), tuple(covariates))
