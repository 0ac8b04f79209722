"""Plain data as JSON and arrays, and back. Reading builds only the types that are listed here.

Numbers, text, truth values and None stand for themselves. Anything else is a list of a tag and the
parts from which that tag's reader makes the value.
"""

import dataclasses
import datetime as dt
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import DataError
from pymc_glvm.estimation.loglik import Loglik
from pymc_glvm.families.base import Family
from pymc_glvm.parallel import map_parts
from pymc_glvm.results.fit import Fit
from pymc_glvm.results.record import Record, Withheld
from pymc_glvm.results.trace import Trace
from pymc_glvm.results.uncertainty import Stored
from pymc_glvm.spec.cells import DenseCells, SparseCells
from pymc_glvm.spec.curves import Curve
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.structure import Groups, Item, Structure, Weighting
from pymc_glvm.spec.terms import Covariate, FactorCurve, Term

_MISSING, _PIECE = 255, 2**15
_ANSWERS = np.append(np.arange(float(_MISSING)), np.nan)
"""What each byte stands for."""

# The names of these classes and of their fields are part of the file format.
_CLASSES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        *(Fit, Record, Withheld, Trace, Stored, Loglik, Data, SparseCells),
        *(Structure, Item, Groups, Weighting, Term, Covariate, FactorCurve, Curve),
    )
}


def _multi_index(levels: Any, codes: Any, names: Any) -> pd.Index:
    return pd.MultiIndex(levels, codes, names=names)


def _time_index(ticks: Any, zone: str | None, freq: str | None, name: Any) -> pd.Index:
    index = pd.Index(ticks, name=name)
    return type(index)(index.tz_localize("UTC").tz_convert(zone) if zone else index, freq=freq)


def _frame(index: pd.Index, columns: pd.Index, *cells: pd.Index) -> pd.DataFrame:
    parts = dict(enumerate(column.array for column in cells))
    return pd.DataFrame(parts, index).set_axis(columns, axis=1)


def _as_codes(table: Floats) -> np.ndarray | None:
    """Answers that are all small whole numbers as bytes, which leave an eighth to compress."""
    codes = np.empty(table.shape, np.uint8)

    def fits(i: int) -> bool:
        for first in range(0, table.shape[1], _PIECE):
            y, own = table[i, first : first + _PIECE], codes[i, first : first + _PIECE]
            own[:] = np.fmin(y, _MISSING)
            if np.count_nonzero(_ANSWERS.take(own) == y) != np.count_nonzero(y == y):
                return False
        return True

    return codes if all(map_parts(fits, range(len(table)))) else None


def _from_codes(codes: np.ndarray) -> Floats:
    table = np.empty(codes.shape)
    map_parts(lambda i: _ANSWERS.take(codes[i], out=table[i], mode="clip"), range(len(codes)))
    return table


_READERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *parts: parts,
    "list": lambda *parts: list(parts),
    "dict": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    "float": float,
    "bytes": bytes.fromhex,
    "decimal": Decimal,
    "fraction": Fraction,
    "uuid": UUID,
    "na": lambda: pd.NA,
    "timestamp": pd.Timestamp,
    "timedelta": lambda ticks, unit: pd.Timedelta(np.timedelta64(ticks, unit)),
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "period": lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    "interval": pd.Interval,
    "codes": _from_codes,
    "transpose": np.transpose,
    "view": lambda ticks, dtype: ticks.view(dtype),
    "cells": lambda cells, shape, dtype: np.fromiter(cells, object).astype(dtype).reshape(shape),
    "index": lambda cells, dtype, name: pd.Index(cells, dtype, name=name, tupleize_cols=False),
    "range_index": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "multi_index": _multi_index,
    "time_index": _time_index,
    "categorical_index": lambda codes, categories, ordered, name: pd.Index(
        pd.Categorical.from_codes(codes, categories, ordered), name=name
    ),
    "series": lambda cells, index, name: pd.Series(cells.array, index, name=name),
    "frame": _frame,
}


def _parts(value: Any) -> tuple[Any, ...]:
    """A value's tag, and the arguments of that tag's reader."""
    if value is pd.NA:
        return ("na",)
    match value:
        case float():
            return "float", str(float(value))
        case tuple() | list():
            return "list" if isinstance(value, list) else "tuple", *value
        case Mapping():
            return "dict", *(part for pair in value.items() for part in pair)
        case bytes():
            return "bytes", value.hex()
        case Decimal() | UUID():
            return "uuid" if isinstance(value, UUID) else "decimal", str(value)
        case Fraction():
            return "fraction", value.numerator, value.denominator
        case dt.datetime() | np.datetime64():
            return "timestamp", pd.Timestamp(value).isoformat()
        case dt.timedelta() | np.timedelta64():
            span = pd.Timedelta(value)
            return "timedelta", int(span.asm8.astype(np.int64)), span.unit
        case dt.date() | dt.time():
            return "date" if isinstance(value, dt.date) else "time", value.isoformat()
        case pd.Period():
            return "period", value.ordinal, value.freqstr
        case pd.Interval():
            return "interval", value.left, value.right, value.closed
        case np.ndarray() if value.dtype.kind in "bmM":
            return "view", value.view("u1" if value.dtype == bool else "i8"), value.dtype.str
        case np.ndarray():
            return "cells", value.ravel().tolist(), value.shape, value.dtype.str
        case pd.Index():
            return _index_parts(value)
        case pd.Series():
            return "series", pd.Index(value), value.index, value.name
        case pd.DataFrame():
            return "frame", value.index, value.columns, *(pd.Index(c) for _, c in value.items())
    raise DataError(
        f"A file cannot hold {value!r}, of type {type(value).__name__}. Use numbers, text, dates "
        "or tuples for the data's index, names and categories, and for a family's options."
    )


def _index_parts(index: pd.Index) -> tuple[Any, ...]:
    name, dtype = index.name, _dtype_name(index.dtype)
    match index:
        case pd.RangeIndex():
            return "range_index", index.start, index.stop, index.step, name
        case pd.MultiIndex():
            return "multi_index", list(index.levels), list(index.codes), list(index.names)
        case pd.CategoricalIndex():
            return "categorical_index", index.codes, index.categories, index.ordered, name
        case pd.DatetimeIndex() | pd.TimedeltaIndex() if dtype != "object":
            zone = getattr(index, "tz", None)
            ticks = (index.tz_convert(None) if zone else index).to_numpy()
            return "time_index", ticks, zone and str(zone), _frequency_name(index.freq), name
    cells = index.to_numpy() if isinstance(index.dtype, np.dtype) else index.tolist()
    return "index", cells, dtype, name


def _dtype_name(dtype: Any) -> str:
    """The name that pandas reads back, or "object" for the few types that have none."""
    try:
        return str(pd.api.types.pandas_dtype(str(dtype)))
    except TypeError, NotImplementedError:
        return "object"


def _frequency_name(freq: Any) -> str | None:
    """None unless the name says it all, which it does not for an offset with holidays."""
    try:
        return freq.freqstr if freq and to_offset(freq.freqstr) == freq else None
    except ValueError:
        return None


class Encoder:
    """Collects the arrays and the families, to which the JSON then refers by position."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self.families: list[Family] = []

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufUS":
            value = value.item()
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return value
        if isinstance(value, np.ndarray) and value.dtype.kind in "iuf" and value.size:
            if np.isfortran(value):  # The order in memory decides the last bit of a sum.
                return ["transpose", self(value.T)]
            self.arrays.append(value)
            return ["array", len(self.arrays) - 1]
        if isinstance(value, DenseCells):
            codes = _as_codes(value.table)
            return self(value.table) if codes is None else ["codes", self(codes)]
        if isinstance(value, Family):
            if value not in self.families:
                self.families.append(value)
            return ["family", self.families.index(value)]
        if _CLASSES.get(tag := type(value).__name__) is type(value):
            is_tuple = isinstance(value, tuple)
            names = value._fields if is_tuple else [f.name for f in dataclasses.fields(value)]
            return [tag, {name: self(getattr(value, name)) for name in names}]
        tag, *parts = _parts(value)
        return [tag, *map(self, parts)]


class Decoder:
    def __init__(self, arrays: list[np.ndarray]) -> None:
        self.arrays = arrays
        self.families: list[Family] = []

    def __call__(self, node: Any) -> Any:
        if not isinstance(node, list):
            return node
        tag, *parts = node
        if tag in ("array", "family"):
            return (self.arrays if tag == "array" else self.families)[parts[0]]
        if tag in _CLASSES:
            fields = {name: self(part) for name, part in parts[0].items()}
            if tag == "Data" and isinstance(fields["y"], np.ndarray):
                fields["y"] = DenseCells(fields["y"])
            return _CLASSES[tag](**fields)
        return _READERS[tag](*map(self, parts))
