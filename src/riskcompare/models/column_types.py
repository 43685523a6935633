"""Read a table's columns as the pandas Series that a formula's expressions receive.

The training table fixes each column's type, so that a row has the same value in any table.
"""

import ast
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from ..data import features
from ..data.table import Table
from ..formatting import format_values
from ..stored import stored
from .expressions import Factor


@stored("ColumnType")
class ColumnType(NamedTuple):
    """The type of a training column."""

    kind: str  # "boolean", "integer", "float", "text" or "categorical"
    levels: tuple[Any, ...] = ()  # Of text, or of a categorical, including its unobserved ones.
    ordered: bool = False


# Release 0.2.0 stored only whether each column was read as labels.
type ColumnTypes = tuple[ColumnType | bool, ...]


def _is_used_as_text(factor: Factor, table: Table, index: int) -> bool:
    """Return whether ``factor`` quotes a value of its column ``index``, or applies ``.str`` to it."""
    feature = factor.features[index]
    if factor.code is None or features.get_storage_kind(table, feature) != "objects":
        return False
    constants = {node.value for node in ast.walk(ast.parse(factor.code)) if isinstance(node, ast.Constant)}
    texts = {level for level in features.get_feature_labels(table, feature).levels if isinstance(level, str)}
    return f"_columns[{index}].str" in factor.code or not texts.isdisjoint(constants)


def _detect_column_type(factor: Factor, table: Table, index: int) -> ColumnType:
    feature = factor.features[index]
    storage_kind = features.get_storage_kind(table, feature)
    if storage_kind == "categories":
        labels = features.get_feature_labels(table, feature)
        return ColumnType("categorical", labels.declared_levels or labels.levels, labels.ordered)
    if (
        factor.is_categorical
        or _is_used_as_text(factor, table, index)
        or features.is_categorical_feature(table, feature)
    ):
        labels = features.get_feature_labels(table, feature)
        is_identifier = len(labels.levels) > max(len(table) // 2, 2)  # A fitted model stores no identifiers.
        return ColumnType("text", () if is_identifier else labels.levels)
    if storage_kind == "flags":
        return ColumnType("boolean")
    dtype = table.get_column(feature).dtype
    return ColumnType("integer" if str(dtype).lower().startswith(("int", "uint")) else "float")


def get_column_types(factor: Factor, training: Table) -> tuple[ColumnType, ...]:
    """Return the type of each column of ``factor``."""
    return training.get_cached(
        ("column types", factor),
        lambda table: tuple(_detect_column_type(factor, table, index) for index in range(len(factor.features))),
    )


def _read_number_series(table: Table, feature: Any, kind: str) -> pd.Series:
    numbers = table.select_rows(features.get_feature_numbers(table, feature))
    if kind == "boolean":
        if len(invalid := np.setdiff1d(numbers, [0, 1])):
            raise ValueError(
                f"{features.format_feature_name(table, feature)} was boolean in the training rows; "
                f"got {format_values(invalid.tolist())}."
            )
        return pd.Series(numbers.astype(bool))
    if kind == "integer" and (numbers == (integers := numbers.astype(np.int64))).all():
        return pd.Series(integers)
    return pd.Series(numbers.astype(features.get_float_dtype(table, feature)))


def _read_label_series(factor: Factor, table: Table, feature: Any, column_type: ColumnType) -> pd.Series:
    labels = features.get_feature_labels(table, feature)
    values = pd.Index(labels.levels).take(table.select_rows(labels.codes))
    if column_type.kind == "text":
        return pd.Series(values)
    unseen_levels = values.unique().difference(pd.Index(column_type.levels), sort=False).tolist()
    if unseen_levels and ".cat.codes" in str(factor.code):
        raise ValueError(
            f"{features.format_feature_name(table, feature)} has {format_values(unseen_levels)}, for which "
            f"{factor.name} has no code. The training categories are {format_values(column_type.levels)}."
        )
    ordered = column_type.ordered and not unseen_levels  # An unseen level has no rank.
    return pd.Series(pd.Categorical(values, [*column_type.levels, *unseen_levels], ordered))


def _read_format_2_series(factor: Factor, table: Table, feature: Any, as_labels: bool) -> pd.Series:
    """Read a column as release 0.2.0 did, since its stored coefficients were fitted to those values."""
    if not as_labels:
        is_boolean = features.get_storage_kind(table, feature) == "flags"
        return pd.Series(table.select_rows(features.get_feature_numbers(table, feature)), dtype=float).astype(
            bool if is_boolean else float
        )
    labels = features.get_feature_labels(table, feature)
    if f"_columns[{factor.features.index(feature)}].cat.codes" in str(factor.code) and (
        labels.levels != labels.declared_levels
    ):
        raise ValueError(
            f"The term {factor.name} was fitted by riskcompare 0.2.0, which did not store its categories, and "
            f"{features.format_feature_name(table, feature)} is not a categorical with every level present. "
            "Refit the model."
        )
    return pd.Series(
        pd.Categorical.from_codes(table.select_rows(labels.codes), pd.Index(labels.levels), labels.ordered)
    )


def read_series(factor: Factor, table: Table, feature: Any, column_type: ColumnType | bool) -> pd.Series:
    """Return the selected rows of ``feature``, which must be complete."""
    if isinstance(column_type, bool):
        return _read_format_2_series(factor, table, feature, column_type)
    if is_read_as_labels(column_type):
        return _read_label_series(factor, table, feature, column_type)
    return _read_number_series(table, feature, column_type.kind)


def is_read_as_labels(column_type: ColumnType | bool) -> bool:
    return column_type if isinstance(column_type, bool) else column_type.kind in ("text", "categorical")
