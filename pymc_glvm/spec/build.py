"""From a user's arguments to a structure, with an error for each way to misstate one."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import repeat
from numbers import Integral
from typing import Any

import pandas as pd

from pymc_glvm.errors import DataError, ModelError, listing, suggest
from pymc_glvm.families.base import Family, as_names
from pymc_glvm.spec import expressions, formulas
from pymc_glvm.spec.formulas import FormulaReader
from pymc_glvm.spec.structure import Groups, Item, Structure, Weighting
from pymc_glvm.spec.tables import Table
from pymc_glvm.spec.terms import INTERCEPT, Covariate, Term, covariate_column

MAX_FACTORS = 30


def build_structure(
    frame: Table | None,
    families: Sequence[Family],
    factors: int | Mapping[str, Iterable[Hashable]],
    *,
    fixed: Mapping[str, float] | None = None,
    equal: Iterable[str | Iterable[str]] | None = None,
    anchors: Iterable[Hashable] | None = None,
    latent: str | None = None,
    groups: Hashable | None = None,
    weighting: Weighting,
) -> Structure:
    _check_families(families)
    names, members = _read_factors(factors)
    spelt = {
        n for f in families for formula in f.formulas.values() for n in formulas.names_in(formula)
    }
    spelt |= formulas.names_in(latent or "1")
    columns = set() if frame is None else set(map(str, frame.columns.tolist()))
    if both := spelt & set(names) & columns:
        raise ModelError(f"{listing(both)} is both a factor and a column. Rename the factor.")
    taken = spelt | {
        str(c) for c in (groups, weighting.column, weighting.clusters) if c is not None
    }
    known = (_known_term(source, frame) for f in families for source in f.known_expressions)
    taken |= {name for term in known for name in term.covariates[0].columns}
    assigned = _assign_columns(frame, families, members, taken)

    # A frame with none of the items holds covariates to simulate from.
    has_answers = frame is not None and any(column in frame.item_columns for column in assigned)
    if frame is not None and not has_answers and not taken & columns:
        frame.require_item(next(iter(assigned)))
    reader = FormulaReader(
        names, frame, weighting.column if weighting.kind == "frequency" else None
    )
    items = []
    values = frame.item_values(assigned) if frame is not None and has_answers else repeat(None)
    for (column, family), answers in zip(assigned.items(), values, strict=False):
        own = names if members is None else [name for name in names if column in members[name]]
        items.append(_build_item(column, family, own, answers, reader))
    _check_members(members, assigned, frame)

    if fixed is not None and not hasattr(fixed, "items"):
        raise ModelError("fixed must map labels to values, as in {'corr[a, b]': 0}.")
    ties = [equal] if isinstance(equal, str) else equal or []
    structure = Structure(
        tuple(items),
        tuple(names),
        exploratory=members is None,
        latent=_latent_terms(latent, reader),
        groups=None if groups is None else _read_groups(frame, groups),
        weighting=weighting,
        fixed={} if fixed is None else dict(fixed.items()),
        equal=tuple((tie,) if isinstance(tie, str) else tuple(tie) for tie in ties),
        anchors=None if anchors is None else tuple(map(str, as_names(anchors))),
    )
    _check_structure(structure)
    return structure


def _check_families(families: Sequence[Any]) -> None:
    if not families:
        raise ModelError("Give at least one family, as in Model(data, Bernoulli(), factors=1).")
    for family in families:
        if isinstance(family, type) and issubclass(family, Family):
            raise ModelError(f"Call the family: {family.__name__}(), not {family.__name__}.")
        if not isinstance(family, Family):
            raise ModelError(
                f"{family!r} is not a family such as Bernoulli(). Pass factors= by keyword."
            )
        if family.items == []:
            raise ModelError(f"{family.name} has an empty list of items. Name some, or omit it.")
    if sum(family.items is None for family in families) > 1:
        raise ModelError("Only one family can stand for all other columns. Name the others' items.")


def _read_factors(factors: Any) -> tuple[list[str], dict[str, list[Hashable]] | None]:
    """The factors' names and, for a confirmatory model, each one's items."""
    is_count = isinstance(factors, Integral) and not isinstance(factors, bool)
    count = int(factors) if is_count else len(factors) if isinstance(factors, Mapping) else 0
    if not 1 <= count <= MAX_FACTORS:
        raise ModelError(
            f"factors must be a number from 1 to {MAX_FACTORS}, or a dict from up to that many "
            f"names to their items, not {factors!r}."
        )
    if is_count:
        return [f"F{k + 1}" for k in range(count)], None
    for name in factors:
        if f"{name}_sd" in factors:
            raise ModelError(
                f"'{name}_sd' is the column for the sd of {name!r}. Rename that factor."
            )
        if not isinstance(name, str) or name in ("", "*", "Intercept") or "`" in name:
            raise ModelError(f"{name!r} cannot be a factor's name. Choose a word such as 'speed'.")
    return list(factors), {name: as_names(items) for name, items in factors.items()}


def _assign_columns(
    frame: Table | None,
    families: Sequence[Family],
    members: dict[str, list[Hashable]] | None,
    taken: set[str],
) -> dict[Hashable, Family]:
    named = [column for family in families for column in family.items or []]
    if twice := [column for column, count in Counter(named).items() if count > 1]:
        raise ModelError(f"Item {twice[0]!r} is listed twice. Give each item one family.")
    assigned: dict[Hashable, Family] = {}
    for family in families:
        columns = family.items
        if columns is None:
            if members is not None:
                pool = [column for columns in members.values() for column in columns]
            elif frame is not None:
                pool = as_names(frame.item_columns.tolist())
                if not pool:
                    raise DataError("The data have no answers.")
            else:
                raise ModelError(f"Without data, name the items: {family.name}(['a', 'b', ...]).")
            columns = [c for c in pool if c not in named and str(c) not in taken]
            if not columns:
                raise ModelError(f"No column is left for {family.name}(). Remove that family.")
        assigned |= dict.fromkeys(columns, family)
    if same := [name for name, count in Counter(map(str, assigned)).items() if count > 1]:
        raise ModelError(f"Two items are both written {same[0]!r}. Rename one of the columns.")
    if both := [column for column in assigned if str(column) in taken - set(members or ())]:
        raise ModelError(f"{both[0]!r} is both an item and a covariate. It can only be one.")
    return assigned


def _known_term(source: str, frame: Table | None) -> Term:
    is_column = frame is not None and source in map(str, frame.columns)
    return Term(source, covariates=(Covariate(expressions.quote(source) if is_column else source),))


def _build_item(
    column: Hashable,
    family: Family,
    own_factors: list[str],
    answers: pd.Series | None,
    reader: FormulaReader,
) -> Item:
    family = family.for_item(str(column), answers)
    predictors = {}
    for parameter, formula in family.formulas.items():
        terms = reader.terms(formula, own_factors)
        predictors[parameter] = (
            tuple(t for t in terms if t.curves or t.covariates) if family.has_cuts else terms
        )
    known = {
        name: (_known_term(source, reader.frame), 1.0)
        if isinstance(source, str)
        else (INTERCEPT, float(source))
        for name, source in family.known(column).items()
    }
    item = Item(column, family, family.find_categories(str(column), answers), predictors, known)
    if not own_factors and family.formulas["mu"].strip() == "." and not item.factors:
        raise ModelError(
            f"Item {column!r} is in no factor's list. Add it to one, leave it out of "
            f"{family.name}, or pass mu='1' to keep it independent of the factors."
        )
    return item


def _check_members(
    members: dict[str, list[Hashable]] | None,
    assigned: Mapping[Hashable, Family],
    frame: Table | None,
) -> None:
    for factor, columns in (members or {}).items():
        for column in columns:
            if column not in assigned:
                exists = frame is not None and column in frame.columns
                hint = " Add it to a family's items." if exists else suggest(column, assigned)
                raise ModelError(f"Factor {factor!r} lists {column!r}, which has no family.{hint}")


def _latent_terms(formula: str | None, reader: FormulaReader) -> tuple[Term, ...]:
    terms = tuple(term for term in reader.terms(formula or "1") if term != INTERCEPT)
    if on_factors := [term.name for term in terms if term.curves]:
        raise ModelError(f"latent takes columns of the data, but {on_factors[0]!r} has a factor.")
    return terms


def _read_groups(frame: Table | None, column: Hashable) -> Groups:
    if frame is None:
        raise ModelError(f"groups={column!r} needs data. Give the model a frame with that column.")
    return Groups(column, formulas.find_levels(covariate_column(frame, column)))


def _check_structure(structure: Structure) -> None:
    used = {factor for item in structure.forms.examples for factor in item.factors}
    for k, factor in enumerate(structure.factors):
        if k not in used:
            raise ModelError(f"No item depends on factor {factor!r}. Give it items, or remove it.")
    if structure.anchors is not None:
        names, q = [item.name for item in structure.items], structure.n_factors
        if not structure.exploratory:
            raise ModelError("anchors identify exploratory factors; a dict of factors needs none.")
        for anchor in structure.anchors:
            if anchor not in names:
                raise ModelError(f"The anchor {anchor!r} is not an item.{suggest(anchor, names)}")
        if not q - 1 <= len(set(structure.anchors)) == len(structure.anchors) <= q:
            raise ModelError(f"{q} factors need {q} different anchors, not {structure.anchors}.")
    table = structure.table
    if twice := [label for label, count in Counter(table.labels).items() if count > 1]:
        raise ModelError(f"Two parameters are both labelled {twice[0]}. Rename a column.")
