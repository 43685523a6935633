"""Uniform access to feature tables in any supported container."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from ..arrays import Bools, Floats, Ints
from ..formatting import format_rows, format_values
from .columns import Column, get_row_labels, is_missing


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """A row selection of a feature table, which is stored in its original container.

    Selecting rows copies no data, and all selections share the cache of the full table.
    """

    name: str
    source: Any
    rows: Ints | None = None  # Indices into the full table; None for all rows.
    _cache: dict[Hashable, Any] = field(default_factory=dict)
    entry: Floats | None = None  # The delayed entry of each selected row, at which its risk starts.

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.name, self.source, self.rows, {}, self.entry)

    def __len__(self) -> int:
        return int(self.source.shape[0]) if self.rows is None else len(self.rows)

    def __contains__(self, feature: Hashable) -> bool:
        return feature in self._get_feature_indices()

    @property
    def has_column_names(self) -> bool:
        return hasattr(self.source, "columns")

    @property
    def is_sparse(self) -> bool:
        return hasattr(self.source, "tocsr") and not self.has_column_names

    @property
    def features(self) -> list[Any]:
        """Column names, or positions if it has none."""
        return list(self.source.columns if self.has_column_names else range(self.source.shape[1]))

    @property
    def data(self) -> Any:
        """The selected rows in the original container type. A subset is copied on each access."""
        if self.rows is None:
            return self.source
        # A fresh copy has the same memory layout in every worker, and so the same rounding in fits.
        subset = _take_rows(self.source, self.rows)
        return subset.copy() if isinstance(subset, np.ndarray | pd.DataFrame) else subset

    def take(self, rows: Ints) -> Table:
        """Return the selection at indices `rows`, which may repeat."""
        entry = None if self.entry is None else self.entry[rows]
        return replace(self, rows=np.asarray(rows) if self.rows is None else self.rows[rows], entry=entry)

    def get_full_table(self) -> Table:
        """Return the full table, without the row selection."""
        return replace(self, rows=None, entry=None)

    def get_cached[T](self, key: Hashable, compute: Callable[[Table], T]) -> T:
        """Return `compute` applied to the full table, cached under `key`."""
        if key not in self._cache:
            self._cache[key] = compute(self.get_full_table())
        cached_value: T = self._cache[key]
        return cached_value

    def select_rows(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the selected rows of `values`, whose last axis spans the full table."""
        return values if self.rows is None else values.take(self.rows, axis=-1)

    def format_rows(self, mask: Bools) -> str:
        """Name the selected rows in `mask` by their positions in the full table."""
        return f"{format_rows(np.flatnonzero(mask) if self.rows is None else self.rows[mask])} of {self.name}"

    def as_column(self) -> Column:
        """Return a `Column` with the table's length and index, for alignment checks."""
        labels = get_row_labels(self.source) if self.rows is None else None
        return Column(self.name, np.empty(0), np.zeros(len(self), dtype=bool), labels)

    def select_features(self, features: list[Any]) -> Table:
        """Return the table restricted to `features`; unnamed columns all stay, to keep indices."""
        for feature in features:
            self._get_feature_index(feature)
        return Table(self.name, self.source[features], self.rows) if self.has_column_names else self

    def get_column(self, feature: Any) -> Any:
        """Return the values of `feature` in the selected rows, as a Series or an array."""
        return self._get_column_by_index(self._get_feature_index(feature))

    def iter_arrays(self) -> Iterator[tuple[Any, NDArray[Any]]]:
        """Yield (feature, values) for every column."""
        for index, feature in enumerate(self.features):
            yield feature, np.asarray(self._get_column_by_index(index))

    def count_missing(self) -> dict[Any, int]:
        """Return the number of missing values per feature in the selected rows."""
        if not self.is_sparse:
            return {
                feature: int(is_missing(self._get_column_by_index(index)).sum())
                for index, feature in enumerate(self.features)
            }
        data = self.data
        counts = np.bincount(data.indices[is_missing(data.data)], minlength=data.shape[1])
        return dict(enumerate(counts.tolist()))

    def _get_feature_indices(self) -> dict[Any, list[int]]:
        def build_index(table: Table) -> dict[Any, list[int]]:
            indices: dict[Any, list[int]] = {}
            for index, feature in enumerate(table.features):
                indices.setdefault(feature, []).append(index)
            return indices

        return self.get_cached("positions", build_index)

    def _get_feature_index(self, feature: Any) -> int:
        indices = self._get_feature_indices().get(feature, [])
        if len(indices) != 1:
            problem = f"{len(indices)} columns named" if indices else "no column"
            raise ValueError(f"{self.name} has {problem} {feature!r}. Its columns: {format_values(self.features, 20)}.")
        return indices[0]

    def _get_column_by_index(self, index: int) -> Any:
        if self.is_sparse:
            by_column = self.get_cached("by column", lambda table: table.source.tocsc())
            values = by_column[:, [index]].toarray()[:, 0]
        else:
            values = getattr(self.source, "iloc", self.source)[:, index]
        return values if self.rows is None else _take_rows(values, self.rows)


def _take_rows(data: Any, rows: Ints) -> Any:
    return data.take(rows) if isinstance(data, pd.DataFrame | pd.Series) else data[rows]


def read_table(name: str, data: Any) -> Table:
    """Read a pandas or polars frame, Arrow table, dict of columns, list of rows, or matrix."""
    if isinstance(data, Table):
        return data
    if isinstance(data, Mapping) and not hasattr(data, "tocsr"):
        try:
            data = pd.DataFrame(dict(data))
        except ValueError as error:
            raise ValueError(
                f"{name} is a dict, so it must hold equally long columns, as in "
                f"{{'age': [60], 'sex': ['f']}} for one row ({error})."
            ) from None
    elif isinstance(data, list | tuple):
        frame = pd.DataFrame(data)
        data = np.asarray(frame) if isinstance(frame.columns, pd.RangeIndex) else frame
    elif isinstance(data, np.ndarray) and data.dtype.names:
        data = pd.DataFrame(data)
    elif isinstance(data, np.ma.MaskedArray):  # Estimators ignore the mask.
        data = np.ma.filled(data.astype(float if data.dtype.kind in "biuf" else object), np.nan)
    elif isinstance(data, np.matrix):
        data = np.asarray(data)
    elif hasattr(type(data), "column_names"):  # Few estimators accept Arrow tables.
        data = data.to_pandas()
    elif hasattr(type(data), "tocsr"):
        data = data.tocsr()
    shape = getattr(data, "shape", None)
    if shape is None:
        raise TypeError(f"{name} must be a DataFrame or a 2-D array; got {type(data).__name__}.")
    if len(shape) != 2:
        raise ValueError(f"{name} must have rows and columns; got shape {shape}.")
    return Table(name, data)


def align_columns(reference: Table, other: Table) -> Table:
    """Return `other` in the column order of `reference`. Raise if their columns differ."""
    expected_features, actual_features = reference.features, other.features
    if expected_features == actual_features:
        return other
    missing, extra = (
        [f for f in expected_features if f not in other],
        [f for f in actual_features if f not in reference],
    )
    if missing or extra:
        problems = [f"{verb} {format_values(f, 20)}" for verb, f in (("lacks", missing), ("adds", extra)) if f]
        raise ValueError(f"{other.name} must have the columns of {reference.name}, but it {' and '.join(problems)}.")
    return other.select_features(expected_features)
