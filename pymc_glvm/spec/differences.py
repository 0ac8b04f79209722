"""A model with groups, enlarged so that items may work differently in each group."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from pymc_glvm.arrays import Bools, Floats
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.structure import Item, Structure
from pymc_glvm.spec.terms import INTERCEPT, Term, multiply


def knows_groups(structure: Structure, item: Item) -> bool:
    """Whether the item's formulas already use the grouping column."""
    assert structure.groups is not None
    terms = (term for terms in item.predictors.values() for term in terms)
    columns = (name for term in terms for c in term.covariates for name in c.columns)
    return str(structure.groups.column) in columns


def seen_by(structure: Structure, data: Data) -> Bools:
    """Items by groups: whether anyone answered. In a booklet design not all do."""
    members = (data.group[:, None] == np.arange(structure.n_groups)) & data.answered[:, None]
    return data.y.present @ members > 0


def with_differences(
    structure: Structure, data: Data, items: Collection[int], parameters: Collection[str]
) -> tuple[Structure, Data]:
    """These items get their own intercepts and coefficients of factors in each group after the
    first that answered them."""
    assert structure.groups is not None
    groups, table = structure.groups, structure.table
    rows: dict[object, Floats] = {c: data.x[row] for c, row in structure.covariates.items()}
    enlarged, seen = list(structure.items), seen_by(structure, data)
    for i in items:
        predictors = dict(structure.items[i].predictors)
        for parameter in predictors.keys() & set(parameters):
            for term in _varying_terms(structure, i, parameter):
                for g in np.flatnonzero(seen[i])[1:].tolist():
                    dummy = f"C({groups.column})[T.{groups.levels[g]}]"
                    name = dummy if term == INTERCEPT else f"{term.name}:{dummy}"
                    added = multiply([term, groups.dummy(g)], name)
                    predictors[parameter] += (added,)
                    if added.covariates not in rows:
                        rows[added.covariates] = rows.get(term.covariates, 1.0) * (data.group == g)
        enlarged[i] = replace(structure.items[i], predictors=predictors)
    # Constraints are spelt out, or their patterns would catch the new terms too.
    larger = replace(
        structure,
        items=tuple(enlarged),
        fixed={table.labels[at]: v for p, v in structure.fixed.items() for at in table.match(p)},
        equal=tuple(
            tuple(table.labels[at] for pattern in tie for at in table.match(pattern))
            for tie in structure.equal
        ),
    )
    return larger, replace(data, x=np.array([rows[c] for c in larger.covariates]))


def _varying_terms(structure: Structure, i: int, parameter: str) -> list[Term]:
    item, table, at = structure.items[i], structure.table, structure.positions(i, parameter)
    is_absent = (table.free[at] < 0) & (table.constants[at] == 0)
    terms = zip(item.predictors[parameter], is_absent, strict=True)
    # With one cut, a wider scale is the same as flatter loadings.
    is_redundant = parameter != "mu" and len(structure.positions(i, "cut")) == 1
    on_factors = [term for term, absent in terms if term.curves and not absent]
    return on_factors if is_redundant else [INTERCEPT, *on_factors]


def carried_over(source: Structure, values: Floats, target: Structure) -> Floats:
    """`values` by label, with zeros for what `source` lacks."""
    known = dict(zip(source.table.labels, values, strict=True))
    return np.array([known.get(label, 0.0) for label in target.table.labels])
