"""Turn one column of a user's frame into numbers, or say exactly why that is impossible."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import DataError, listing
from pymc_glvm.tallies import recode, tally

_NUMERIC = {"boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty"}


def plain(value: Any) -> Any:
    """A Python scalar that prints as the user would write it: 2.0 becomes 2."""
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def is_numeric(column: pd.Series) -> bool:
    """Whether every present value is a number or a truth value."""
    if pd.api.types.is_numeric_dtype(column.dtype):
        return not pd.api.types.is_complex_dtype(column.dtype)
    return pd.api.types.infer_dtype(column.dropna().astype(object)) in _NUMERIC


def numbers(subject: str, column: pd.Series, remedy: str = "Recode it to numbers.") -> Floats:
    """The column as floats, with NaN for missing. `subject` starts the error messages."""
    if not is_numeric(column):
        raise DataError(_why_not_numeric(subject, column, remedy))
    if not pd.api.types.is_numeric_dtype(column.dtype):
        column = column.astype(object).where(column.notna(), np.nan)
    values = column.to_numpy(dtype=float, na_value=np.nan, copy=True)
    if (infinite := np.isinf(values)).any():
        raise DataError(
            f"{subject} contains {values[infinite][0]} in row {row_name(column, infinite)}. "
            "Replace infinite values with NaN if they stand for missing ones."
        )
    return values


def row_name(column: pd.Series, mask: np.ndarray) -> str:
    """The index label of the first row that `mask` marks."""
    return repr(plain(column.index[int(np.argmax(mask))]))


def _why_not_numeric(subject: str, column: pd.Series, remedy: str) -> str:
    present = column.dropna().astype(object)
    text = present[[isinstance(value, str) for value in present]]
    if text.empty:
        return f"{subject} contains {present.iloc[0]!r}, which is not a number. {remedy}"
    words = text[pd.to_numeric(text, errors="coerce").isna()]
    if words.empty:
        return (
            f"{subject} holds numbers as text, such as {text.iloc[0]!r}. "
            "Convert it with pandas.to_numeric."
        )
    if words.str.fullmatch(r"\s*[-+]?\d+(,\d+)?\s*").all():
        return (
            f"{subject} holds numbers as text with a comma, such as {words.iloc[0]!r}. "
            "Read the file with pandas' decimal= or thousands= option."
        )
    if len(words) < len(present):
        return (
            f"{subject} mixes numbers with text, such as {words.iloc[0]!r}. Correct the text or "
            "replace it with NaN, then convert the column with pandas.to_numeric."
        )
    return f"{subject} contains text, such as {words.iloc[0]!r}. {remedy}"


def find_categories(name: str, column: pd.Series, listed: Sequence[Any] | None) -> tuple[Any, ...]:
    """The categories that occur in an item, from lowest to highest."""
    order = listed
    if listed is None and isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        order = [plain(value) for value in column.dtype.categories]
    if listed is None and (order is None or is_numeric(column)):
        remedy = "Text has no order: list the values from lowest to highest in categories=."
        found: Any = _tallied(column)
        if found is None:
            values = numbers(f"Item {name!r}", column, remedy)
            found = np.unique(values[~np.isnan(values)], return_counts=True)
        distinct, counts = found
        if (code := _missing_value_code(distinct, counts)) is not None:
            raise DataError(
                f"Item {name!r} contains {plain(code)}, which lies apart from its other values "
                f"({listing(plain(v) for v in distinct if v != code)}) like a code for a missing "
                "answer. Replace it with NaN or, if it is a real category, list it in categories=."
            )
    if order is not None:
        codes = category_codes(name, column, order)
        return tuple(order[int(code)] for code in np.unique(codes[~np.isnan(codes)]))
    if column.dtype.kind not in "iuf" and _holds_truth_values(column):
        return tuple(bool(value) for value in distinct)
    return tuple(map(plain, distinct.tolist()))


def _holds_truth_values(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column.dropna().head(100).astype(object)) == "boolean"


def _plain_numbers(column: pd.Series) -> np.ndarray | None:
    """The array behind a column, if it is NumPy's and of real numbers."""
    values = column.values
    return values if type(values) is np.ndarray and values.dtype.kind in "biuf" else None


def _tallied(column: pd.Series) -> tuple[Floats, Floats] | None:
    """Its few distinct numbers and their counts, if floats tell them apart and they are finite."""
    found = None if (values := _plain_numbers(column)) is None else tally(values)
    return found if found and sum(map(abs, found[0].tolist())) < 2**53 else None


def n_distinct(column: pd.Series) -> int:
    return int(column.nunique()) if (found := _tallied(column)) is None else len(found[0])


def n_present(column: pd.Series) -> int:
    if (values := _plain_numbers(column)) is None:
        return int(column.count())
    return int(np.count_nonzero(values == values)) if values.dtype.kind == "f" else len(values)


def _missing_value_code(distinct: Floats, counts: np.ndarray) -> float | None:
    """A value such as -9 or 99 that is cut off from the rating scale."""
    if len(distinct) < 2:
        return None
    if len(distinct) == 2:
        return None if distinct[1] - distinct[0] <= 2 else max(distinct, key=abs)
    gaps = distinct[1:] - distinct[:-1]
    if (step := gaps.min()) == gaps.max():
        return None
    n_negative = int((distinct < 0).sum())
    if 0 < n_negative < len(distinct) and gaps[n_negative - 1] > 1.5 * step:
        return distinct[n_negative - 1]
    # One code can hide another, as 99 does 50, so the side that holds the scale is searched again.
    leeway = 1.0
    while len(distinct) > 2:
        at = int(np.diff(distinct).argmax()) + 1
        is_below = (at, counts[:at].sum()) > (len(distinct) - at, counts[at:].sum())
        scale = slice(at) if is_below else slice(at, None)
        widest = leeway * max(np.ptp(distinct[scale]), 2 * step) * (1 + 1e-9)
        if distinct[at] - distinct[at - 1] > widest:
            return distinct[at if is_below else at - 1]
        distinct, counts, leeway = distinct[scale], counts[scale], 3.0
    return None


def category_codes(
    name: str, column: pd.Series, categories: Sequence[Any], role: str = "Item"
) -> Floats:
    """Each value's position among `categories`, with NaN for missing."""
    are_exact = all(isinstance(c, int | float) and abs(c) < 2**53 for c in categories)
    if are_exact and (values := _plain_numbers(column)) is not None:
        codes = recode(values, np.array(categories, float), np.arange(float(len(categories))))
        if codes is not None:
            return codes
    remedy = "Recode it, or replace it with NaN if it stands for a missing value."
    if role != "Item":  # Only items may be missing.
        remedy = "Recode it to one of those, drop such rows, or fit a model to data that have it."
    position = {value: code for code, value in enumerate(categories)}
    found, distinct = pd.factorize(column)
    for at, value in enumerate(map(plain, distinct)):
        if value not in position and not pd.isna(value):
            raise DataError(
                f"{role} {name!r} contains {value!r} in row {row_name(column, found == at)}, "
                f"which is not among its categories ({listing(categories, 12)}). " + remedy
            )
    return np.array([*(position.get(plain(value), np.nan) for value in distinct), np.nan])[found]
