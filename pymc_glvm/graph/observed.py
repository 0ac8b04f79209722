"""One observed variable for each family block, over its present cells."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.errors import ModelError
from pymc_glvm.families.base import Family
from pymc_glvm.families.ordinal import OUTER_CUT
from pymc_glvm.memory import check_memory
from pymc_glvm.spec.cells import SparseCells
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.predictors import term_values
from pymc_glvm.spec.structure import Structure


def respondents(structure: Structure, data: Data) -> Data:
    """A row for each respondent: one with a frequency weight appears that many times."""
    if structure.weighting.is_survey:
        raise ModelError(
            "Sampling weights and clusters have no likelihood, so they have no posterior. Use "
            "fit(), whose standard errors allow for the design, or build the model without them."
        )
    count = data.weights.sum() * (data.totals.nbytes / 8 / len(data) + structure.n_factors)
    check_memory(4 * count, "A row for each of these respondents", "Use fit(), which needs none.")
    return data.take(np.repeat(np.arange(len(data)), data.weights.astype(int))).unweighted()


def respondent_labels(data: Data) -> pd.Index:
    if isinstance(data.index, pd.MultiIndex):
        return data.index.to_flat_index().map(str)
    return pd.Index(np.asarray(data.index))  # netCDF cannot store pandas' own types.


class Block(NamedTuple):
    """The items of one family, and their present cells."""

    name: str
    family: Family
    items: Ints
    members: Ints
    """Each cell's place among `items`."""
    rows: Ints
    observed: Any

    @property
    def dim(self) -> str:
        return f"{self.name}_cell"


def blocks(structure: Structure, data: Data) -> list[Block]:
    found, seen, everyone = [], Counter[str](), np.arange(len(data))
    for family in dict.fromkeys(item.family for item in structure.items):
        items = np.flatnonzero([item.family is family for item in structure.items])
        seen[family.name] += 1
        name = family.name + f"_{seen[family.name]}" * (seen[family.name] > 1)
        present, answers = zip(*map(data.y.of_item, items.tolist()), strict=True)
        members = np.arange(len(items)).repeat([len(y) for y in answers])
        rows = np.concatenate([everyone[own] for own in present])
        observed = np.concatenate(answers).astype(np.int64 if family.support.discrete else float)
        found.append(Block(name, family, items, members, rows, observed))
    return found


def add_observed(structure: Structure, data: Data, block: Block, values: Any, z: Any) -> None:
    family = block.family
    pm.modelcontext(None).add_coord(block.dim, length=len(block.rows))
    pm.Data(f"{block.name}_item", block.items[block.members], dims=block.dim)
    pm.Data(f"{block.name}_respondent", block.rows, dims=block.dim)
    names = family.links if family.has_cuts else family.inputs
    inputs = [_input(structure, data, block, name, values, z) for name in names]
    signature = ["()"] * len(inputs)
    if family.has_cuts:
        inputs.append(_cuts(structure, block, values))
        signature.append("(i,k)")

    def logp(value: Any, *inputs: Any) -> Any:
        if family.has_cuts:
            cuts, y = inputs[-1][(0,) * (inputs[-1].ndim - 2)], value.astype("int64")
            inputs = (*inputs[:-1], cuts[block.members, y], cuts[block.members, y + 1])
        return family.logp(value.astype("float64"), *inputs)

    def random(*inputs: Any, rng: np.random.Generator, size: Any = None) -> Floats:
        if family.has_cuts:
            cuts = inputs[-1].reshape(inputs[-1].shape[-2:])
            inputs = (*inputs[:-1], cuts[block.members, 1:-1])
        return family.draw(rng, *inputs)

    pm.CustomDist(
        block.name,
        *inputs,
        logp=logp,
        random=random,
        signature=f"{','.join(signature)}->()",
        dtype="int64" if family.support.discrete else "float64",
        class_name=family.name,
        observed=block.observed,
        dims=block.dim,
    )


def _input(structure: Structure, data: Data, block: Block, name: str, values: Any, z: Any) -> Any:
    """One argument of the family's density, at each cell."""
    items = [structure.items[i] for i in block.items]
    used = [term for item in items for term in item.predictors.get(name, ())]
    used += [item.known[name][0] for item in items if name in item.known]
    column = {term: at for at, term in enumerate(dict.fromkeys(used))}
    if not column:
        return pt.zeros(len(block.rows))
    positions = np.full((len(items), len(column)), -1)
    known = np.zeros(positions.shape)
    for row, (i, item) in enumerate(zip(block.items, items, strict=True)):
        own = [column[term] for term in item.predictors.get(name, ())]
        positions[row, own] = structure.positions(i, name)
        if name in item.known:
            known[row, column[item.known[name][0]]] = item.known[name][1]
    ones = np.ones(len(data))
    basis = pt.stack([ones * term_values(structure, term, z, data.x, pt) for term in column])
    coefficients = values[positions] * (positions >= 0) + known
    if isinstance(data.y, SparseCells):
        return (coefficients[block.members] * basis.T[block.rows]).sum(axis=1)
    table = coefficients @ basis
    is_complete = len(block.rows) == len(items) * len(data)
    return table.ravel() if is_complete else table.ravel()[block.members * len(data) + block.rows]


def _cuts(structure: Structure, block: Block, values: Any) -> Any:
    """Items by cuts, padded with the outer ones on both sides."""
    own = [structure.positions(i, "cut") for i in block.items]
    positions = np.full((len(own), max(map(len, own)) + 2), -1)
    for row, at in zip(positions, own, strict=True):
        row[1 : 1 + len(at)] = at
    outer = np.where(np.arange(positions.shape[1]) == 0, -OUTER_CUT, OUTER_CUT)
    return pt.where(positions >= 0, values[positions], outer)
