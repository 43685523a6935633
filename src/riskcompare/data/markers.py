"""Reading the names and the columns of markers."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..arrays import Floats
from ..formatting import format_values
from .columns import is_categorical, read_numbers


def read_marker_names(markers: Any) -> tuple[Any, ...]:
    if isinstance(markers, str) or not isinstance(markers, Iterable) or getattr(markers, "ndim", 1) != 1:
        raise TypeError(f"markers must be a list of column names of X; got {type(markers).__name__}.")
    counts = Counter(name.item() if isinstance(name, np.generic) else name for name in markers)
    if not counts:
        raise ValueError("markers must name at least one column of X; got none.")
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"markers must be distinct; got {format_values(repeated)} more than once.")
    return tuple(counts)


def read_marker(label: str, column: Any) -> Floats:
    """Return a marker's values, with NaN where missing. Raise ValueError or TypeError unless they are numbers."""
    if is_categorical(column):
        raise TypeError(f"{label} is categorical. Convert it to numbers, or add it to the base model.")
    return read_numbers(label, column).values
