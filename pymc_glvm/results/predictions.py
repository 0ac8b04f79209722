"""What a fit says about the items at given values of the factors."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import DataError, ModelError, listing, suggest
from pymc_glvm.families import coding
from pymc_glvm.results.answers import Answers, find_items
from pymc_glvm.spec import frames
from pymc_glvm.spec.encoding import encode_covariates
from pymc_glvm.spec.structure import Structure
from pymc_glvm.spec.tables import Table

if TYPE_CHECKING:
    from pymc_glvm.results.fit import Fit

_SLICES = ndtr(np.linspace(-5.5, 5.5, 111))
_SUBSLICES = 5
_ROWS_AT_ONCE = 700
_NUDGE = 1e-4


def predict(
    fit: "Fit", at: Any, items: Any = None, quantiles: Iterable[float] = (0.05, 0.5, 0.95)
) -> pd.DataFrame:
    """Each item's `mean`, `sd`, `skewness` and quantiles (as `"5%"`) given the factors.

    Parameters
    ----------
    at
        A dict or frame of factor values, with the covariates that the items use, as in
        `{"speed": [-1, 0, 1], "age": 40}`. Factors that it leaves out are 0.
    items
        One name or several; by default all.
    quantiles
        Probabilities between 0 and 1.

    Returns
    -------
    A row for each row of `at`, and columns (item, statistic). Numeric categories count as their
    values, and text categories as 0, 1, 2, ...
    """
    levels = np.unique(np.asarray(quantiles if np.isscalar(quantiles) else [*quantiles], float))
    if (outside := ~((levels > 0) & (levels < 1))).any():
        raise ModelError(f"Quantiles lie between 0 and 1, such as 0.05, not {levels[outside][0]}.")
    chosen = find_items(fit.structure, items)
    index, z, x = read_points(fit.structure, at, chosen)
    names = ["mean", "sd", "skewness", *(f"{100 * level:.10g}%" for level in levels)]
    tables = {}
    for i in chosen:
        answers = Answers(fit.structure, fit.values, i, z, x)
        table = np.vstack([*answers.moments(), answers.quantiles(levels)]).T
        tables[answers.item.column] = pd.DataFrame(table, index, names)
    return _side_by_side(tables, "statistic")


def category_probabilities(fit: "Fit", at: Any, items: Any = None) -> pd.DataFrame:
    """The probabilities of binary and ordinal items' categories, in columns (item, category).

    `at` and `items` are as in `predict`.
    """
    structure = fit.structure
    asked = find_items(structure, items)
    chosen = [i for i in asked if structure.items[i].categories is not None]
    if not chosen or (items is not None and chosen != asked):
        others = listing(structure.items[i].column for i in asked if i not in chosen)
        raise ModelError(f"There are no categories in {others}. Use predict for such items.")
    index, z, x = read_points(structure, at, chosen)
    tables = {}
    for i in chosen:
        answers = Answers(structure, fit.values, i, z, x)
        names = pd.Index(answers.item.categories, dtype=object)
        tables[answers.item.column] = pd.DataFrame(answers.probabilities().T, index, names)
    return _side_by_side(tables, "category")


def information(fit: "Fit", at: Any, factor: str | None = None, items: Any = None) -> pd.DataFrame:
    """Each item's Fisher information about one factor, with the other factors known.

    It counts what scale and shape reveal as well as location. Rows sum to the test information.
    `at` and `items` are as in `predict`; `factor` may be left out if there is only one.
    """
    structure = fit.structure
    if factor is None and structure.n_factors > 1:
        raise ModelError(f"Say which factor, with factor=: one of {listing(structure.factors)}.")
    k = 0 if factor is None else find_factor(structure, factor)
    chosen = find_items(structure, items)
    index, z, x = read_points(structure, at, chosen)
    table = np.array([item_information(structure, fit.values, i, k, z, x) for i in chosen])
    return pd.DataFrame(table.T, index, item_index(structure, chosen))


def item_information(
    structure: Structure, values: Floats, i: int, k: int, z: Floats, x: Floats
) -> Floats:
    """The information in the answer's slice of its distribution: exact for categories, and about
    0.1% low for a density. So it needs nothing of a family but its CDF and quantiles."""
    item, found = structure.items[i], np.zeros(len(z))
    if k not in item.factors:
        return found
    nudges = np.outer([0, _NUDGE, -_NUDGE], np.eye(structure.n_factors)[k])[:, None]
    for first in range(0, len(z), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        nudged = Answers(structure, values, i, z[rows] + nudges, x[:, rows])
        if item.categories:
            edges = nudged.leading(range(len(item.categories)))
        else:
            edges = _slice_edges(Answers(structure, values, i, z[rows], x[:, rows]))[:, None]
        cdfs = np.exp(item.family.log_cdf(edges, *nudged.inputs))
        shares, above, below = np.diff(cdfs, axis=0, prepend=0, append=1).swapaxes(0, 1)
        slopes = (above - below) / (2 * _NUDGE)
        found[rows] = (slopes**2 / np.where(shares > 1e-13, shares, np.inf)).sum(axis=0)
    return found


@np.errstate(all="ignore")
def _slice_edges(answers: Answers) -> Floats:
    """Any fine slices do, so a density's lie evenly between a few costly quantiles."""
    support = answers.family.support
    if not (support.discrete or support.atoms):
        knots = support.to_line(answers.quantiles(_SLICES[::_SUBSLICES]))
        if np.isfinite(knots).all():
            between = np.linspace(knots[:-1], knots[1:], _SUBSLICES, endpoint=False, axis=1)
            return support.from_line(np.vstack([*between, knots[-1]]))
    return answers.quantiles(_SLICES)


def item_index(structure: Structure, chosen: Iterable[int], name: str = "item") -> pd.Index:
    return pd.Index([structure.items[i].column for i in chosen], name=name, tupleize_cols=False)


def find_factor(structure: Structure, factor: str) -> int:
    if factor not in structure.factors:
        hint = suggest(factor, structure.factors) or f" It has {listing(structure.factors)}."
        raise ModelError(f"The model has no factor {factor!r}.{hint}")
    return structure.factors.index(factor)


def read_points(
    structure: Structure, at: Any, chosen: list[int]
) -> tuple[pd.Index, Floats, Floats]:
    """The index, factors (rows by factors) and covariates of the points that a user names."""
    known = [*structure.factors, *covariate_columns(structure)]
    if isinstance(at, Mapping):
        for name in at:
            if str(name) not in known:
                hint = suggest(name, known) or f" It has {listing(known)}."
                raise ModelError(f"The model has no factor or covariate {name!r}.{hint}")
        frame = pd.DataFrame([at] if all(np.ndim(v) == 0 for v in at.values()) else dict(at))
    elif not (frame := frames.as_frame(at)).columns.isin(structure.factors).any():
        raise DataError(f"at has no column named after a factor ({listing(structure.factors)}).")
    given = [str(name) for name in frame.columns]
    needed = sorted({structure.factors[k] for i in chosen for k in structure.items[i].factors})
    expected = {*known, *(item.name for item in structure.items)}
    strays = [name for name in given if name not in expected]
    if strays and (absent := [name for name in needed if name not in given]):
        raise DataError(
            f"at has no column for the factor {absent[0]!r}, but has {listing(strays)}, which the "
            f"model does not use. Rename or drop those, or add a column {absent[0]!r}."
        )
    z = np.zeros((len(frame), structure.n_factors))
    for k, factor in enumerate(structure.factors):
        if factor in frame.columns:
            z[:, k] = coding.numbers(f"Factor {factor!r}", frames.column(frame, factor))
            if np.isnan(z[:, k]).any():
                raise DataError(f"Factor {factor!r} has missing values in at. Drop those rows.")
    # Given the factors, only these items' own covariates matter.
    part = replace(
        structure, items=tuple(structure.items[i] for i in chosen), latent=(), groups=None
    )
    if absent := [name for name in covariate_columns(part) if name not in given]:
        raise DataError(
            f"These items depend on {listing(absent)}, so at= needs a value for each, as in "
            f"at={{{absent[0]!r}: ...}}."
        )
    x = np.zeros((len(structure.covariates), len(frame)))
    x[[structure.covariates[key] for key in part.covariates]] = encode_covariates(
        part, Table(frame)
    ).x
    return frame.index, z, x


def covariate_columns(structure: Structure) -> list[str]:
    """The columns of the data that the covariates are made from."""
    names = (name for terms in structure.covariates for c in terms for name in c.columns)
    return list(dict.fromkeys(names))


def _side_by_side(tables: dict[Any, pd.DataFrame], level: str) -> pd.DataFrame:
    joined = pd.concat(tables.values(), axis=1)
    pairs = [(item, column) for item, table in tables.items() for column in table.columns]
    return joined.set_axis(pd.MultiIndex.from_tuples(pairs, names=["item", level]), axis=1)
