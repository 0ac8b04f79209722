"""Accept the tables that users have, as a pandas frame."""

from collections.abc import Hashable, Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from pymc_glvm.errors import DataError, suggest


def as_frame(data: Any) -> pd.DataFrame:
    """One row a respondent. The result may share memory with `data`, so never write to it."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(float), np.nan)
    if type(data).__module__.startswith("xarray"):
        return _from_xarray(data)
    if isinstance(data, np.ndarray | list | tuple | Mapping):
        if isinstance(data, np.ndarray) and data.ndim != 2 and data.dtype.names is None:
            raise DataError(f"The data must be respondents by items, not of shape {data.shape}.")
        try:
            return pd.DataFrame(data)
        except ValueError as error:
            raise DataError(
                f"The data are not a table: {error}. Give each column as a list, even for one row."
            ) from None
    if type(data).__module__.startswith("pyarrow") and hasattr(data, "schema"):
        return data.to_pandas()  # It restores a stored index and the order of categories.
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        if type(data).__module__.startswith("dask"):
            raise DataError("This takes a table in this process. Call compute() on the Dask one.")
        raise DataError(
            "The data must be a data frame, an xarray object or a two-dimensional array, not "
            f"{type(data).__name__}. Read a file with pandas first, and collect a lazy frame."
        )
    return pd.DataFrame({series.name: _from_series(series) for series in frame.iter_columns()})


def _from_series(series: nw.Series[Any]) -> Any:
    # Narwhals' own to_pandas needs PyArrow, which users of polars may not have.
    if isinstance(series.dtype, nw.Enum):
        return pd.Categorical(series.to_list(), list(series.dtype.categories), ordered=True)
    return series.to_numpy()


def _from_xarray(data: Any) -> pd.DataFrame:
    data = data.reset_coords(drop=True)  # Coordinates are labels, and must not become items.
    frame = data.to_pandas() if len(data.dims) <= 2 else None
    if not isinstance(frame, pd.DataFrame):
        raise DataError(f"The data must be respondents by items, not over {tuple(data.dims)}.")
    return frame


def column(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    """The one column with this name."""
    if name not in frame.columns:
        raise DataError(f"The data have no column {name!r}.{suggest(name, frame.columns)}")
    found = frame[name]
    if isinstance(found, pd.DataFrame):
        raise DataError(
            f"The data have {found.shape[1]} columns named {name!r}. Rename or drop the extra ones."
        )
    if isinstance(found.dtype, pd.ArrowDtype) and hasattr(found.dtype.pyarrow_dtype, "ordered"):
        return found.array.__arrow_array__().to_pandas().set_axis(found.index).rename(name)
    return found


def respondent_coordinate(index: pd.Index) -> np.ndarray:
    """Labels for xarray's `respondent` dimension: the index or, if that cannot serve, positions."""
    usable = index.is_unique and not isinstance(index, pd.MultiIndex)
    return index.to_numpy() if usable else np.arange(len(index))
