"""From a user's table to a structure's numbers."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import DataError, listing
from pymc_glvm.families import coding
from pymc_glvm.spec.cells import Column, SparseCells, gathered
from pymc_glvm.spec.data import Data, Partitioned, Respondents
from pymc_glvm.spec.predictors import known_inputs
from pymc_glvm.spec.structure import Structure
from pymc_glvm.spec.tables import Table, as_table
from pymc_glvm.spec.terms import covariate_column


def encode_covariates(structure: Structure, table: Table) -> Data:
    """The respondents of a table, with every answer missing and equal weights."""
    n = len(table.index)
    x = np.ones((len(structure.covariates), n))
    for covariates, row in structure.covariates.items():
        for covariate in covariates:
            x[row] *= covariate(table)
    group = np.zeros(n, dtype=np.int64)
    if structure.groups:
        for g in range(1, structure.n_groups):
            group[x[structure.covariates[structure.groups.dummy(g).covariates]] == 1] = g
    nothing = np.empty(0), np.empty(0, np.int32), np.zeros(n + 1, np.int64)
    return Data(SparseCells(*nothing, len(structure.items)), x, group, np.ones(n), table.index)


def encode_answers(structure: Structure, table: Table) -> Data | Partitioned:
    """A table's answers and covariates. Items that it lacks are missing."""
    if not any(item.column in table.item_columns for item in structure.items):
        raise DataError(
            "The data have none of the model's items "
            f"({listing(item.column for item in structure.items)}). Columns are matched by name."
        )
    return _encoded(table, partial(_answers, structure))


def local_answers(structure: Structure, data: Any, action: str) -> Data:
    """The same from what a user passed, for work that cannot run on a cluster."""
    return local(encode_answers(structure, as_table(data)), action)


def local(data: Respondents, action: str) -> Data:
    if not isinstance(data, Data):
        raise DataError(
            f"Cannot {action} while the data are on a Dask cluster. That takes rows in this "
            "process, such as frame.sample(frac=0.01).compute(): build a model on those or, where "
            "the call has data=, pass them."
        )
    return data


def encode(structure: Structure, table: Table) -> Data | Partitioned:
    """The data to fit a model to, with their weights and clusters."""
    data = _encoded(table, partial(_weighted_answers, structure))
    if structure.weighting.kind == "sampling" and data.totals.answered:
        return data.scaled(data.totals.answered / data.n_obs)
    return data


def _encoded(table: Table, function: Any) -> Data | Partitioned:
    held = table.partitions.derive(function)
    return held.items[0] if held.is_local else Partitioned(held, table.divisions)


def _answers(structure: Structure, table: Table) -> Data:
    data = encode_covariates(structure, table)
    found = [
        table.answers(i.column) if i.column in table.item_columns else None for i in structure.items
    ]

    def column(i: int) -> Column:
        if (own := found[i]) is None:
            return slice(0), np.empty(0)
        item, (rows, values) = structure.items[i], own
        known = known_inputs(structure, item, data.x[:, rows]) if item.known else {}
        return rows, item.family.encode(item.name, values, item.categories, **known)

    n_cells = sum(coding.n_present(own[1]) for own in found if own is not None)
    return replace(data, y=gathered(map(column, range(len(found))), data.y.shape, n_cells))


def _weighted_answers(structure: Structure, table: Table) -> Data:
    data, weighting = _answers(structure, table), structure.weighting
    if weighting.column is not None:
        data = replace(data, weights=_weights(structure, table))
    if weighting.clusters is not None:
        # A hash numbers a cluster alike in every partition, even if 3 is 3.0 in some.
        codes, labels = pd.factorize(covariate_column(table, weighting.clusters))
        hashes = pd.util.hash_array(np.array([repr(coding.plain(v)) for v in labels], object))
        data = replace(data, cluster=hashes.view(np.int64)[codes])
    return data


def _weights(structure: Structure, table: Table) -> Floats:
    name = structure.weighting.column
    column = covariate_column(table, name)
    weights = coding.numbers(f"Column {name!r}", column)
    are_counts = structure.weighting.kind == "frequency"
    if (bad := (weights < 0) | (are_counts & (weights != np.round(weights)))).any():
        raise DataError(
            f"Column {name!r} contains the weight {weights[bad][0]} in row "
            f"{coding.row_name(column, bad)}. Weights cannot be negative, and frequency "
            "weights are whole numbers; pass survey weights as sampling_weights=."
        )
    return weights
