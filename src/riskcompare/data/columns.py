"""Conversion of array-like input to arrays with missing-value masks."""

import sys
from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from ..arguments import NanPolicy, check_choice, get_choices, reject_external_fit
from ..arrays import Bools, Floats, Ints
from ..formatting import format_rows, pluralize
from ..stored import stored

_EPSILON = float(np.finfo(np.float64).eps)
# Missing-value markers of R, SAS, Stata, Excel and pandas. Case-sensitive: "Na" is sodium.
_MISSING_TEXT = {"", ".", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT"}
# These can be real levels (smoking: "None"), so they are missing only in numeric columns.
_MISSING_NUMERIC_TEXT = {"none", "null", *(text.lower() for text in _MISSING_TEXT)}


@stored("Column")
class Column(NamedTuple):
    """An argument that has one value per row."""

    name: str
    values: NDArray[Any]
    missing: Bools
    row_labels: Any = None  # The input's pandas index, if any.
    epsilon: float = _EPSILON  # Machine epsilon of the input dtype.
    levels: Mapping[float, str] | None = None  # Level names by rank, for an ordered categorical.

    def take(self, rows: Ints) -> Column:
        return self._replace(values=self.values[rows], missing=self.missing[rows], row_labels=None)


def get_row_labels(data: object) -> Any:
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(data, (pandas.Series, pandas.DataFrame)):
        return data.index
    return None


def _as_array(name: str, data: Any) -> NDArray[Any]:
    reject_external_fit(name, data)
    type_error = TypeError(f"{name} must be a list, array or Series with one value per row; got {type(data).__name__}.")
    if isinstance(data, str | bytes | Mapping | Set):
        raise type_error
    try:
        array = np.asarray(data)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths; pass one value per row.") from None
    if array.ndim == 0:
        raise type_error
    if array.dtype.kind in "UST":  # numpy would turn a NaN among strings into the label 'nan'
        return np.asarray(data, dtype=object)
    if array.dtype.kind in "mM":
        raise TypeError(
            f"{name} holds dates or durations ({array.dtype}). Convert them to numbers, for example with .dt.days."
        )
    if array.dtype.kind not in "biufO":
        raise TypeError(f"{name} must hold real numbers or labels; got dtype {array.dtype}.")
    return array


def _get_epsilon(data: Any, array: NDArray[Any]) -> float:
    if array.dtype.kind == "O":
        types = set(map(type, array.flat))
        dtypes = getattr(data, "dtypes", ())  # nullable pandas columns yield Python floats
        for dtype in dtypes if hasattr(dtypes, "__iter__") else [dtypes]:
            types.add(getattr(dtype, "numpy_dtype", array.dtype).type)
    else:
        types = {array.dtype.type}
    epsilons = [float(np.finfo(t).eps) for t in (np.float16, np.float32) if t in types]
    return epsilons[0] if epsilons else _EPSILON


def is_categorical(data: object) -> bool:
    """Return whether `data` is a pandas, polars or Arrow categorical column."""
    dtype = getattr(data, "dtype", getattr(data, "type", ""))
    dtype_prefixes = ("category", "Categorical", "Enum", "dictionary")
    return not isinstance(dtype, np.dtype) and str(dtype).startswith(dtype_prefixes)


def _is_missing_text(values: NDArray[Any]) -> Bools:
    is_marker = (isinstance(value, str) and value.strip() in _MISSING_TEXT for value in values)
    return np.fromiter(is_marker, dtype=bool, count=len(values))


def _find_missing_objects(values: NDArray[Any], check_text: bool) -> Bools:
    if not check_text:
        return pd.isna(values)
    try:
        codes, unique_values = pd.factorize(values)
    except TypeError:  # Unhashable values, such as lists of tokens.
        return pd.isna(values) | _is_missing_text(values)
    return np.append(_is_missing_text(unique_values), True)[codes]  # a null's code is -1


def _find_missing(data: Any, array: NDArray[Any]) -> Bools:
    if array.dtype.kind == "O":
        missing = _find_missing_objects(array.ravel(), not is_categorical(data)).reshape(array.shape)
    elif array.dtype.kind in "fcmM":
        missing = np.isnan(array)
    else:
        missing = np.zeros(array.shape, dtype=bool)
    if hasattr(type(data), "recordmask"):  # a masked array, without importing numpy.ma
        missing |= np.ma.getmaskarray(data)
    if hasattr(type(data), "is_null"):  # Arrow's chunked dictionaries lose their nulls in numpy
        missing |= np.asarray(data.is_null())
    return missing


def is_missing(values: Any) -> Bools:
    """Return the missing-value mask, by the rule shared by outcomes, groups and features.

    Nulls of any library, masked values, blank text and markers such as "NA" or "." are missing.
    Categorical levels are never markers, so pass the original column, not its NumPy array.
    """
    array = np.asarray(values)
    if array.dtype.kind in "UST":
        array = np.asarray(values, dtype=object)
    return _find_missing(values, array)


def read_column(name: str, data: Any, *, wide: bool = False) -> Column:
    """Read a one-dimensional array-like. If `wide` is true, also accept shape (n, 2)."""
    array = _as_array(name, data)
    missing = _find_missing(data, array)
    if array.shape[1:] == (1,):
        array, missing = array[:, 0], missing[:, 0]
    if array.ndim > 1 and not (wide and array.shape[1:] == (2,)):
        raise ValueError(f"{name} must have one value per row; got shape {array.shape}.")
    if not len(array):
        raise ValueError(f"{name} is empty.")
    return Column(name, array, missing, get_row_labels(data), _get_epsilon(data, array))


def _parse_number(name: str, value: Any, is_score: bool) -> float:
    try:
        return float(value)
    except OverflowError:
        return np.inf
    except TypeError:
        raise TypeError(f"{name} must hold numbers; found {value!r}.") from None
    except ValueError:
        text = str(value).strip()
    if text.lower() in _MISSING_NUMERIC_TEXT:
        return np.nan
    if text.endswith("%"):
        hint = "Remove the percent signs and divide by 100."
    elif "," in text:
        hint = "If that is a decimal comma, read the file with decimal=','."
    else:
        hint = "Replace such text with a number or a missing value."
        if is_score:
            hint += " Grades need an order, as in pd.Categorical(x, ['low', 'high'], ordered=True)."
    raise ValueError(f"{name} must hold numbers; found the text {value!r}. {hint}")


def read_numbers(name: str, data: object, *, wide: bool = False) -> Column:
    """Read finite float64 values, with NaN where missing. `wide` is as in `read_column`."""
    column = read_column(name, data, wide=wide)
    raw_values = np.where(column.missing, np.nan, column.values) if column.missing.any() else column.values
    try:
        values: Floats = raw_values.astype(np.float64, copy=False)
    except TypeError, ValueError, OverflowError:
        values = np.array([_parse_number(name, value, wide) for value in raw_values.flat]).reshape(raw_values.shape)
    n_infinite = np.count_nonzero(np.isinf(values))
    if n_infinite:
        raise ValueError(
            f"{name} has {pluralize(int(n_infinite), 'infinite value')}, as a division by zero or "
            "the logit of 0 or 1 gives. Every value must be finite: correct "
            f"{format_rows(np.isinf(values).nonzero()[0])}."
        )
    missing = np.isnan(values) if raw_values.dtype.kind == "O" else column.missing
    return column._replace(values=values, missing=missing)


def read_non_negative(name: str, data: object) -> Column:
    """Return a copy of `data` (times or weights), validated as non-negative."""
    column = read_numbers(name, data)
    negative = column.values[column.values < 0]
    if len(negative):
        raise ValueError(
            f"{name} cannot be negative; found {pluralize(len(negative), 'negative value')}, "
            f"down to {negative.min():g}. Correct those rows, or mark them as missing."
        )
    return column._replace(values=column.values.copy())


def check_aligned(columns: Sequence[Column]) -> None:
    """Raise ValueError if `columns` differ in length or in pandas index."""
    if len({len(column.missing) for column in columns}) > 1:
        row_counts = ", ".join(f"{column.name} has {len(column.missing):,}" for column in columns)
        raise ValueError(f"The inputs must have the same number of rows: {row_counts}.")
    indexed_columns = [column for column in columns if column.row_labels is not None]
    for column in indexed_columns[1:]:
        first = indexed_columns[0]
        if not column.row_labels.equals(first.row_labels):
            raise ValueError(
                f"{first.name} and {column.name} have different indexes, so rows could be paired "
                f"by label or by position. For labels, pass {column.name}.reindex({first.name}"
                f".index); for positions, pass {column.name}.to_numpy()."
            )


def find_complete_rows(columns: Sequence[Column], nan_policy: str) -> Bools | None:
    """Return the mask of rows without missing values, or None if all rows are complete."""
    check_choice("nan_policy", nan_policy, get_choices(NanPolicy))
    check_aligned(columns)
    incomplete_columns = [column for column in columns if column.missing.any()]
    if not incomplete_columns:
        return None
    missing_counts = ", ".join(f"{column.name} has {column.missing.sum():,}" for column in incomplete_columns)
    complete = ~np.logical_or.reduce([column.missing for column in incomplete_columns])
    if not complete.any():
        raise ValueError(f"Every row has a missing value: {missing_counts}.")
    if nan_policy == "raise":
        raise ValueError(
            f"Missing values: {missing_counts} (of {len(complete):,} rows). Impute them, or pass "
            "nan_policy='omit' to drop those rows from all inputs."
        )
    return complete
