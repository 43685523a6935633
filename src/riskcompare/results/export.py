"""Conversion of results to the types of strict JSON, for `Result.to_dict`."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import fields
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from .base import Result
from .cutoffs import GroupCutoff, OperatingPoint

EXPORT_FORMAT = 1  # Incremented if a key is removed or changes its meaning. Independent of `stored.FORMAT`.

# Attributes without a leading underscore that the manual does not list, or lists as internal. The first set applies to
# every class. tests/results/test_export.py compares both with the docstrings.
_INTERNAL_NAMES = {"design", "settings", "validation", "fit_warnings", "training_fit"}
_INTERNAL_NAMES_BY_CLASS = {
    "Comparison": {"scatter"},
    "CutoffSelection": {"checksum"},
    "Estimate": {"title", "method_record", "requested_method", "has_fixed_cutoffs", "added_terms_test"},
    "FittedFixed": {
        "spec",
        "is_cox",
        "column_horizon",
        "equations",
        "until_horizon",
        "added_encoding",
        "coefficient_model",
    },
    "FittedRegression": {"description", "encoding", "equation", "last_time", "df", "time_ranges", "offsets", "strata"},
    "MarkerScreen": {"outcomes"},
    "SampleSize": {"pilot"},
    "Study": {"counts", "fitting_notes", "dependent_variables", "designs", "single_model_comparisons"},
}


@cache
def get_public_names(cls: Any) -> list[str]:
    """Return the names of the public fields and properties of the result class ``cls``."""
    properties = inspect.getmembers(cls, lambda member: isinstance(member, property | cached_property))
    internal_names = _INTERNAL_NAMES.union(*(_INTERNAL_NAMES_BY_CLASS.get(base.__name__, ()) for base in cls.__mro__))
    names = [*(field.name for field in fields(cls)), *dict(properties)]
    return [name for name in names if not name.startswith("_") and name not in internal_names]


def _convert_result(result: Result) -> dict[str, Any]:
    result_class: type = type(result)
    attributes = {name: getattr(result, name, None) for name in get_public_names(result_class)}
    if "notes" in attributes:  # Notes stored by 0.1.0 are plain strings.
        attributes["notes"] = [{"kind": getattr(note, "kind", ""), "text": note} for note in attributes["notes"] or ()]
    return {"type": type(result).__name__, **_convert_mapping(attributes)}


def _convert_mapping(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    """Return a dict with string keys. A tuple key becomes one level of nesting for each of its items."""
    root: dict[str, Any] = {}
    for key, value in mapping.items():
        *parent_keys, leaf_key = key if isinstance(key, tuple) else (key,)
        node = root
        for parent_key in parent_keys:
            node = node.setdefault(str(parent_key), {})
        node[str(leaf_key)] = _convert_value(value)
    return root


def _convert_value(value: Any) -> Any:
    match value:
        case np.ndarray() | np.generic():
            return _convert_value(value.tolist())
        case GroupCutoff() | OperatingPoint():
            return _convert_mapping(vars(value))
        case float():
            return None if math.isnan(value) else {math.inf: "Infinity", -math.inf: "-Infinity"}.get(value, value)
        case None | int():
            return value
        case Result():
            return _convert_result(value)
        case Mapping():
            return _convert_mapping(value)
        case tuple() if hasattr(value, "_asdict"):
            return _convert_mapping(value._asdict())
        case tuple() | list() | pd.Index():
            return [_convert_value(item) for item in value]
        case pd.DataFrame():
            return _convert_mapping({"index": value.index, "columns": value.columns, "data": value.to_numpy(object)})
        case pd.Series():
            return _convert_mapping({"index": value.index, "name": value.name, "data": value.to_numpy(object)})
    if hasattr(value, "predict_risk") or hasattr(value, "fit"):  # a fitted estimator
        return {"type": type(value).__name__}
    return None if value is pd.NA or value is pd.NaT else str(value)  # text, or a label such as a date


def export_result(result: Result) -> dict[str, Any]:
    return {"format": EXPORT_FORMAT, **_convert_result(result)}
