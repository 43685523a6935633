"""Category boundaries, ordered categoricals and binary tests as scores, and the rank order of category labels."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
lazy import pandas as pd

from ..arguments import check_proportion
from ..arrays import Floats, Ints
from ..formatting import format_values
from .columns import Column, is_categorical, read_column, read_numbers

MAX_CUTOFFS = 1000
_N_SCREENING_ROWS = 64  # Usually enough to find a third distinct value.


def check_thresholds(
    name: str, raw_values: Any, check_value: Callable[[str, Any], float] = check_proportion
) -> list[float]:
    """Return the distinct validated values in increasing order. By default they must be risks."""
    is_scalar = isinstance(raw_values, str) or getattr(raw_values, "ndim", None) == 0
    is_sequence = isinstance(raw_values, Iterable) and not is_scalar
    if is_sequence and not hasattr(raw_values, "__len__"):
        raise TypeError(f"{name} must be a number or a list of numbers; got {raw_values!r}.")
    if is_sequence and not 0 < len(raw_values) <= MAX_CUTOFFS:
        raise ValueError(f"{name} must hold from 1 to {MAX_CUTOFFS:,} values; got {len(raw_values):,}.")
    values = (np.asarray(raw_values) if hasattr(raw_values, "dtype") else raw_values) if is_sequence else [raw_values]
    return sorted({check_value(name, value) for value in values})


def _parse_numeric_levels(levels: list[Any]) -> list[float] | None:
    try:
        return [float(level) for level in levels]
    except TypeError, ValueError:
        return None


def read_levels(name: str, data: Any) -> Column:
    """Read a score column, encoding an ordered categorical as level ranks starting at 1.

    Numeric data, and levels that are increasing numbers, keep their values.
    """
    if getattr(data, "shape", ())[1:] == (1,) and hasattr(data, "columns"):
        data = data[data.columns[0]]
    categories = getattr(getattr(data, "dtype", None), "categories", None)
    if not is_categorical(data) or not hasattr(categories, "to_list"):
        return read_numbers(name, data, wide=True)
    levels = categories.to_list()  # type: ignore[union-attr]
    numbers = _parse_numeric_levels(levels)
    is_ordered = getattr(data.dtype, "ordered", True)  # a polars Enum always is
    if numbers is not None and (not is_ordered or all(a < b for a, b in pairwise(numbers))):
        return read_numbers(name, data)
    if not is_ordered:
        raise ValueError(
            f"{name} is an unordered categorical, so its levels {format_values(levels)} do not "
            "say which is the higher risk. Declare their order, from low to high, as in "
            "pd.Categorical(x, categories=['low', 'medium', 'high'], ordered=True)."
        )
    column = read_column(name, data)
    codes = getattr(data, "cat", data).codes if hasattr(data.dtype, "ordered") else None
    codes = pd.Index(levels).get_indexer(column.values) if codes is None else np.asarray(codes)
    level_names = {rank + 1.0: str(level) for rank, level in enumerate(levels)}
    return column._replace(values=np.where(column.missing, np.nan, codes + 1.0), levels=level_names)


def get_positive_value(values: Floats, levels: Mapping[float, str]) -> float | None:
    """Return the higher of a binary test's two values, or None for any other score."""
    if len(levels) == 2:
        return max(levels)
    if len(set(values[:_N_SCREENING_ROWS].tolist())) > 2:
        return None
    low, high = float(values.min()), float(values.max())
    if low == high:
        return 1.0 if high in (0, 1) and not levels else None
    return high if ((values == low) | (values == high)).all() else None


type CategoryBounds = tuple[float, float]

_NUMBER = r"(-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|-?inf)%?"
_BELOW, _ABOVE = "(?:<=?|\N{LESS-THAN OR EQUAL TO})", "(?:>=?|\N{GREATER-THAN OR EQUAL TO})"
_BETWEEN = rf"[(\[]?{_ABOVE}?{_NUMBER}(?:,|to|-|\N{{EN DASH}}){_BELOW}?{_NUMBER}[)\]]?"
_GRADE_RANKS = {"verylow": 0, "low": 1, "borderline": 2, "high": 4, "veryhigh": 5}
_GRADE_RANKS |= dict.fromkeys(("medium", "moderate", "intermediate"), 3)
_ORDER_HINT = (
    "Tabulate ordered categoricals, as pandas.cut gives; or put both axes of both tables in order "
    "from low risk to high, without totals, and pass .to_numpy()."
)


def _normalize_label(label: object) -> str:
    return "".join(str(label).lower().split())


def _parse_bounds(label: object) -> CategoryBounds | None:
    """Parse a number or interval label into (lower, upper); return None for other labels."""
    if isinstance(label, Real):
        return None if math.isnan(label) else (float(label), float(label))
    text = _normalize_label(label)
    if match := re.fullmatch(_NUMBER, text):
        return float(match[1]), float(match[1])
    if match := re.fullmatch(_BELOW + _NUMBER, text):
        return -math.inf, float(match[1])
    if match := re.fullmatch(_ABOVE + _NUMBER, text) or re.fullmatch(_NUMBER + r"\+", text):
        return float(match[1]), math.inf
    if match := re.fullmatch(_BETWEEN, text):
        return float(match[1]), float(match[2])
    return None


def _get_declared_ranks(axes: Sequence[Any], labels: list[Any]) -> dict[Any, int] | None:
    orders = [list(axis.categories) for axis in axes if getattr(axis, "ordered", False)]
    longest_order = max(orders, key=len) if orders else []
    ranks = {label: rank for rank, label in enumerate(longest_order)}
    if not all(label in ranks for label in labels):
        return None
    for order in orders:
        common_labels = [label for label in order if label in ranks]
        if common_labels != sorted(common_labels, key=ranks.__getitem__):
            raise ValueError(f"The tables declare different orders for {format_values(common_labels)}. {_ORDER_HINT}")
    return ranks


def _compute_numeric_ranks(labels: list[Any]) -> dict[Any, int] | None:
    bounds_by_label = {label: bounds for label in labels if (bounds := _parse_bounds(label))}
    if len(bounds_by_label) < len(labels):
        return None
    sorted_bounds = sorted(set(bounds_by_label.values()))
    if any(lower[1] > upper[0] for lower, upper in pairwise(sorted_bounds)):
        raise ValueError(
            f"The categories {format_values(labels, 12)} overlap, so a move between them has no "
            "direction. If each model has its own, label them by rank: 1, 2 and so on. "
            f"{_ORDER_HINT}"
        )
    ranks = {bounds: rank for rank, bounds in enumerate(sorted_bounds)}
    return {label: ranks[bounds] for label, bounds in bounds_by_label.items()}


def _get_grade_ranks(labels: list[Any]) -> dict[Any, int] | None:
    grades = {label: _normalize_label(label).removesuffix("risk") for label in labels}
    if not set(grades.values()) <= set(_GRADE_RANKS):
        return None
    return {label: _GRADE_RANKS[grade] for label, grade in grades.items()}


def compute_category_ranks(axes: Sequence[Any]) -> list[Ints]:
    """Return the rank of each label of the pandas indexes `axes` in their union of labels."""
    labels = list(dict.fromkeys(label for axis in axes for label in axis))
    ranks = _get_declared_ranks(axes, labels) or _compute_numeric_ranks(labels) or _get_grade_ranks(labels)
    if ranks is None:
        raise ValueError(
            f"The labels {format_values(labels, 12)} do not identify the higher risk category. {_ORDER_HINT}"
        )
    ranks_by_axis = [[ranks[label] for label in axis] for axis in axes]
    for axis, axis_ranks in zip(axes, ranks_by_axis, strict=True):
        if len(set(axis_ranks)) < len(axis_ranks):
            raise ValueError(f"The labels {format_values(list(axis), 12)} name a category twice. {_ORDER_HINT}")
    return [np.array(axis_ranks) for axis_ranks in ranks_by_axis]
