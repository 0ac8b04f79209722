"""Draw data from a model."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import ModelError, listing
from pymc_glvm.parallel import Parts, map_parts, split_rows, threads
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.parameters import finite_number
from pymc_glvm.spec.predictors import FactorDistribution, item_inputs
from pymc_glvm.spec.structure import Item, Structure
from pymc_glvm.spec.symmetry import rotatable_sets

_BLOCK = 2**17


def read_values(structure: Structure, params: Mapping[str, float] | pd.Series) -> Floats:
    """A value for every entry, from labels and patterns. A label overrides a pattern."""
    if not hasattr(params, "items"):
        raise ModelError("params must map labels to values, as fit.params does.")
    table = structure.table
    hidden = {table.labels[at]: [int(at)] for at in np.flatnonzero(table.structural)}
    values = np.full(len(table), np.nan)
    given = [(hidden.get(str(k)) or table.match(str(k)), k, v) for k, v in params.items()]
    for positions, label, value in sorted(given, key=lambda match: -len(match[0])):
        values[positions] = finite_number(str(label), value)

    for at in np.flatnonzero(np.isnan(values) & (table.free < 0)):
        values[at] = table.constants[at]
    for at in np.flatnonzero(np.isnan(values) & table.tied):
        values[at] = np.fmax.reduce(values[table.free == table.free[at]])
    # An exploratory fit's params leave out the zeros on its anchor items.
    for factors in rotatable_sets(structure):
        loadings = np.concatenate(
            [
                structure.loading_positions(p)[:, factors].ravel()
                for p in {e.kind for e in table.entries if e.of_item}
            ]
        )
        absent = loadings[(loadings >= 0) & np.isnan(values[loadings])]
        if len(absent) <= len(factors) * (len(factors) - 1) // 2:
            values[absent] = 0.0

    if np.isnan(values).any():
        missing = (table.labels[at] for at in np.flatnonzero(np.isnan(values)))
        raise ModelError(
            f"params has no value for {listing(missing)}. A pattern such as "
            "'mu[*, Intercept]' sets many at once."
        )
    expected = table.expand(table.reduce(values))
    if (off := ~np.isclose(expected, values, rtol=1e-9, atol=0) & ~table.structural).any():
        broken = (table.labels[at] for at in np.flatnonzero(off))
        raise ModelError(f"params breaks the model's fixed= or equal= at {listing(broken)}.")
    if reason := structure.violation(values):
        raise ModelError(f"In params, {reason}.")
    return values


def respondents(
    structure: Structure,
    frame: pd.DataFrame,
    weights: Floats | None,
    n: int | None,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """The covariates to simulate for: the frame's rows, or `n` drawn from them by weight."""
    if weights is not None and structure.weighting.kind == "frequency":
        if n in (None, weights.sum()):
            return frame.iloc[np.arange(len(frame)).repeat(weights.astype(int))].reset_index(
                drop=True
            )
    elif n in (None, len(frame)):
        return frame
    if frame.columns.empty:
        return pd.DataFrame(index=pd.RangeIndex(n))
    rows = rng.choice(len(frame), n, p=None if weights is None else weights / weights.sum())
    return frame.iloc[rows].reset_index(drop=True)


def draw_factors(
    structure: Structure, values: Floats, data: Data, rng: np.random.Generator
) -> Floats:
    """Respondents by factors."""
    factors = FactorDistribution(structure)
    # A child stream, or covariates that were drawn with the same seed would equal the factors.
    z = np.random.default_rng(rng.integers(2**63, size=2)).standard_normal(
        (len(data), structure.n_factors)
    )
    for g, root in enumerate(np.linalg.cholesky(factors.covariances(values))):
        z[data.group == g] = z[data.group == g] @ root.T
    return z + factors.means(values, data.x).T


def draw_answers(
    structure: Structure, values: Floats, z: Floats, x: Floats, rng: np.random.Generator
) -> Floats:
    """Items by respondents, as the families encode them."""
    y, z = np.empty((len(structure.items), len(z))), np.asfortranarray(z)

    def fill(at: slice, stream: np.random.Generator) -> None:
        for i, item in enumerate(structure.items):
            y[i, at] = item.family.draw(stream, *item_inputs(structure, values, i, z[at], x[:, at]))

    # Each further block of respondents has a stream of its own, so that threads can share them.
    spans = split_rows(len(z), _BLOCK, _BLOCK) or [slice(None)]
    others = map(np.random.default_rng, rng.integers(2**63, size=(len(spans) - 1, 2)))
    # A user's family may compile a graph as it draws, which threads cannot do side by side.
    with nullcontext() if all(i.family.is_built_in for i in structure.items) else threads(1):
        Parts(spans).map(fill, [rng, *others])
    return y


def decoded(structure: Structure, y: Floats, index: pd.Index) -> pd.DataFrame:
    """Complete answers, items by respondents, as a frame in the user's own coding. It may take
    over the memory of `y`, since fresh memory on this scale costs more than the draws do."""
    items = structure.items
    if all(decode(item, np.empty(0)).dtype == np.int64 for item in items) and y.flags.c_contiguous:
        numbers = y.view(np.int64)

        def convert(i: int) -> None:
            numbers[i] = decode(items[i], y[i])

        map_parts(convert, range(len(items)))
        columns = pd.DataFrame(dict.fromkeys((item.column for item in items), ())).columns
        return pd.DataFrame(numbers.T, index, columns, copy=False)
    return pd.DataFrame({i.column: decode(i, row) for i, row in zip(items, y, strict=True)}, index)


def decode(item: Item, y: Floats) -> Any:
    """Complete answers in the user's own coding."""
    if item.categories is None:
        return y.astype(np.int64) if item.family.support.discrete else y
    categories = pd.Index(item.categories)
    if categories.is_monotonic_increasing and not any(isinstance(v, str) for v in item.categories):
        return np.asarray(item.categories).take(y.astype(int))
    return pd.Categorical.from_codes(y.astype(int), categories, ordered=True)
