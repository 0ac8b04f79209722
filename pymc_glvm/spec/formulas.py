"""Read a formula's right-hand side into terms.

Formulaic does the algebra and gives the names. The pieces are then interpreted here, because
factors have no data for Formulaic to evaluate, and because stored terms must not be code.
"""

import ast
import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import DataError, ModelError, listing, suggest
from pymc_glvm.families import coding
from pymc_glvm.spec import expressions, splines
from pymc_glvm.spec.contrasts import Spanned
from pymc_glvm.spec.distinct import Frequencies
from pymc_glvm.spec.tables import Table
from pymc_glvm.spec.terms import INTERCEPT, Covariate, FactorCurve, Term, covariate_column, multiply

MAX_LEVELS = 200
MAX_TERMS = 1000


@lru_cache(maxsize=256)
def _products(formula: str, dot: tuple[str, ...]) -> tuple[dict[str, str], ...]:
    """Each term's pieces, from name to expression. The intercept has none."""
    if formula.strip() in ("1", "."):  # The defaults do without Formulaic's slow import.
        return ({}, *({name: expressions.quote(name)} for name in dot if "." in formula))
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos.tokenize import tokenize

    context: Any = {"__formulaic_variables_available__": list(dot)}
    try:
        parsed = Formula.from_spec(formula.strip().removeprefix("~"), context=context)
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0]
        raise ModelError(f"Cannot read the formula {formula!r}: {reason}") from None
    if not isinstance(parsed, SimpleFormula):
        raise ModelError(f"Give only the right-hand side of a formula, not {formula!r}.")
    # The formula language reads these without complaint, but not as they are meant.
    for base, operator in pairwise(tokenize(formula)):
        is_single = base.kind.value in ("name", "python") and base.token != "."
        if is_single and operator.token in ("**", "^"):
            raise ModelError(
                f"In {formula!r}, {operator.token} crosses {base.token} with itself, which changes "
                f"nothing. For a power write I({base.token}**2)."
            )
    for part in (part for term in parsed for part in term.factors):
        if part.eval_method.value == "literal" and part.expr != "1":
            raise ModelError(f"In {formula!r}, put the arithmetic with {part.expr} inside I().")
    return tuple(
        {
            part.expr: expressions.quote(part.expr)
            if part.eval_method.value == "lookup"
            else part.expr
            for part in term.factors
            if part.expr != "1"
        }
        for term in parsed
    )


def names_in(formula: str) -> set[str]:
    """The columns and factors that a formula spells out."""
    pieces = (piece for term in _products(formula, ("",)) for piece in term.values())
    found = (expressions.names_in(expressions.parse(p)) for p in pieces if p != "``")
    return {name for names in found for name in names}


class FormulaReader:
    """Expands formulas for one model's factors and data."""

    def __init__(
        self, factors: Sequence[str], frame: Table | None, counts: Hashable | None = None
    ) -> None:
        """`counts` names the frequency weights, which means, sds and knots must allow for."""
        self.factors, self.frame, self.counts = list(factors), frame, counts
        self._read: dict[tuple[str, tuple[str, ...]], tuple[Term, ...]] = {}

    def terms(self, formula: str, dot: Sequence[str] = ()) -> tuple[Term, ...]:
        """The formula's terms, with `"."` standing for the factors in `dot`."""
        key = (formula, tuple(dot))
        if key not in self._read:
            spanned = Spanned()
            found = (term for pieces in _products(*key) for term in self._expand(pieces, spanned))
            self._read[key] = tuple(dict.fromkeys(found))
        return self._read[key]

    def _expand(self, pieces: dict[str, str], spanned: Spanned) -> list[Term]:
        if not pieces:
            return [INTERCEPT]
        nodes = {name: expressions.parse(code) for name, code in pieces.items()}
        groupings = {name: self._grouping(name, node) for name, node in nodes.items()}
        found: list[Term] = []
        for part in spanned.add({name: bool(grouping) for name, grouping in groupings.items()}):
            columns = [
                self._dummies(name, *grouping, drop_level)
                if (grouping := groupings[name])
                else self._columns(name, nodes[name])
                for name, drop_level in part.items()
            ]
            if (count := math.prod(map(len, columns))) > MAX_TERMS:
                raise ModelError(
                    f"{':'.join(pieces)!r} has {count} columns, but a term takes at most "
                    f"{MAX_TERMS}. Merge some levels, or drop the interaction."
                )
            # The first piece varies fastest, as in Formulaic.
            found += [multiply(parts[::-1]) for parts in product(*columns[::-1])]
        return found

    def _grouping(self, name: str, node: ast.expr) -> tuple[str, Any] | None:
        """The column and the chosen reference level, if a piece stands for dummies."""
        if isinstance(node, ast.Call) and expressions.function_of(node) == "C":
            if not node.args or (source := expressions.name_of(node.args[0])) is None:
                raise ModelError(f"C() takes the name of a column, unlike in {name!r}.")
            self._data(name, node)
            return source, _reference_level(node)
        source = expressions.name_of(node)
        if source is None or source in self.factors or self.frame is None:
            return None
        return (source, None) if _is_categorical(self._data(name, node), source) else None

    def _columns(self, name: str, node: ast.expr) -> list[Term]:
        match node:
            case ast.Call(args=[variable, *_]) if expressions.function_of(node) in ("bs", "cr"):
                if (source := expressions.name_of(variable)) in self.factors:
                    factor = self.factors.index(str(source))
                    basis = splines.basis(name, node, splines.factor_quantiles)
                    return [
                        Term(f"{name}[{at}]", (FactorCurve(factor, curve),))
                        for at, curve in enumerate(basis, start=1)
                    ]
                code = self._frozen(name, variable)
                quantiles = partial(splines.quantiles, *self._sample(name, code))
                return [
                    Term(f"{name}[{at}]", covariates=(Covariate(code, curve),))
                    for at, curve in enumerate(splines.basis(name, node, quantiles), start=1)
                ]
        return [self._monomial(name, node)]

    def _frozen(self, name: str, node: ast.expr) -> str:
        """An expression in columns, with this data's mean and sd in place of `center` and
        `scale`, so that new data are coded in the same way."""
        if self.frame is not None:
            self._data(name, node)

        def moments(inner: ast.expr) -> tuple[float, float]:
            found = self._summaries(name, expressions.unparse(inner), _moments)
            counts, means, squares, lows, highs = np.transpose(found)
            mean = float(counts / counts.sum() @ means)
            if lows.min() == highs.max():
                return mean, 1.0
            return mean, math.sqrt(
                (squares.sum() + counts @ (means - mean) ** 2) / (counts.sum() - 1)
            )

        return expressions.unparse(expressions.standardised(node, moments))

    def _sample(self, name: str, code: str) -> tuple[Floats, Floats]:
        """An expression's values in the rows that count, and how often each counts."""
        if self._data(name, expressions.parse(code)).partitions.is_local:
            return self._summaries(name, code, lambda x, counts: (x, counts))[0]
        table = Frequencies.merged(self._summaries(name, code, lambda x, n: Frequencies.of([x], n)))
        return table.values, table.weights

    def _summaries[R](self, name: str, code: str, summary: Callable[..., R]) -> list[R]:
        """Of those two arrays, for each partition in which some rows count."""
        table = self._data(name, expressions.parse(code))
        found = table.partitions.map(partial(_summary, code, self.counts, summary))
        if not (found := [own for own in found if own is not None]):
            raise DataError(f"The term {name!r} needs data, but no row has a positive weight.")
        return found

    def _data(self, term: str, node: ast.expr) -> Table:
        """The frame, once it is known to have the columns that a term needs."""
        if self.frame is None:
            raise ModelError(f"The term {term!r} needs data. Give the model a frame of covariates.")
        known = [str(column) for column in self.frame.columns]
        for name in expressions.names_in(node):
            if name in self.factors:
                raise ModelError(f"The term {term!r} works on columns, but {name!r} is a factor.")
            if name not in known:
                raise ModelError(
                    f"{name!r} in a formula is neither a factor ({listing(self.factors)}) nor a "
                    f"column of the data.{suggest(name, [*self.factors, *known])}"
                )
        return self.frame

    def _dummies(self, name: str, source: str, reference: Any, drop_level: bool) -> list[Term]:
        assert self.frame is not None
        levels = find_levels(covariate_column(self.frame, source))
        if reference is not None and reference not in levels:
            raise ModelError(f"Column {source!r} has no level {reference!r}: {listing(levels)}.")
        dropped = levels[0] if reference is None else reference
        return [
            Term(
                f"{name}[{'T.' if drop_level else ''}{level}]",
                covariates=(Covariate(expressions.quote(source), levels=levels, level=at),),
            )
            for at, level in enumerate(levels)
            if not (drop_level and level == dropped)
        ]

    def _monomial(self, name: str, node: ast.expr) -> Term:
        """A product of whole powers of factors and of expressions in columns."""
        if not set(expressions.names_in(node)) & set(self.factors):
            return Term(name, covariates=(Covariate(self._frozen(name, node)),))
        match node:
            case ast.Name():
                return Term(
                    name, (FactorCurve(self.factors.index(str(expressions.name_of(node)))),)
                )
            case ast.Call(args=[inner]) if expressions.function_of(node) == "I":
                return self._monomial(name, inner)
            case ast.BinOp(left, ast.Mult(), right):
                return multiply([self._monomial(name, left), self._monomial(name, right)], name)
            case ast.BinOp(base, ast.Pow(), ast.Constant(value=int(power))) if 1 <= power <= 6:
                return multiply([self._monomial(name, base)] * power, name)
        raise ModelError(
            f"Cannot use the term {name!r}. Factors enter as powers up to 6, as in I(f**2), as "
            "products, as in f:g or f:age, or as splines, as in bs(f, df=4)."
        )


def _summary(code: str, weights: Hashable, summary: Callable[..., Any], table: Table) -> Any:
    x, counts = Covariate(code)(table), np.ones(len(table.index))
    if weights in table.columns:
        counts = np.ceil(coding.numbers(f"Column {weights!r}", covariate_column(table, weights)))
    return summary(x[counts > 0], counts[counts > 0]) if (counts > 0).any() else None


def _moments(x: Floats, counts: Floats) -> list[Any]:
    mean = counts @ x / counts.sum()
    return [counts.sum(), mean, counts @ (x - mean) ** 2, x.min(), x.max()]


def find_levels(column: pd.Series) -> tuple[Any, ...]:
    """The values of a grouping column, sorted, or in a categorical's own order."""
    levels = pd.Categorical(column).remove_unused_categories().categories
    if not 2 <= len(levels) <= MAX_LEVELS:
        count = len(levels) if len(levels) < 2 else f"at least {len(levels)}"
        raise ModelError(
            f"Column {column.name!r} has {count} distinct values, but a grouping needs "
            f"between 2 and {MAX_LEVELS}. Leave it out, or merge its levels."
        )
    return tuple(map(coding.plain, levels))


def _is_categorical(frame: Table, name: str) -> bool:
    column = covariate_column(frame, name)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if column.dtype.kind in "mM":
        raise DataError(
            f"Column {name!r} holds dates or durations. Convert it to a number, such as years "
            f"since the first date, or write C({name}) for a dummy for each value."
        )
    if coding.is_numeric(column):
        return False
    # Numbers that arrived as text must raise their error, not become hundreds of dummies.
    as_numbers = pd.to_numeric(column.astype(str).str.replace(",", "."), errors="coerce")
    return bool(as_numbers.notna().mean() < 0.5)


def _reference_level(call: ast.Call) -> Any:
    """The level that `C(x, contr.treatment(level))` names."""
    match [*call.args[1:], *(keyword.value for keyword in call.keywords)]:
        case []:
            return None
        case [ast.Call() as contrast] if expressions.function_of(contrast) in (
            "contr.treatment",
            "Treatment",
        ):
            match [*contrast.args, *(keyword.value for keyword in contrast.keywords)]:
                case [ast.Constant(value=level)]:
                    return level
    raise ModelError(
        f"Cannot use {expressions.unparse(call)!r}. Write C(column), or "
        "C(column, contr.treatment('level')) to choose the reference level."
    )
