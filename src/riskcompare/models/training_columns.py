"""Match the column names that a fitted estimator recorded to the columns of X.

LightGBM records a space as an underscore and predicts by column index without checking names, so
its input must be put in training order.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from ..formatting import format_values
from .pipelines import (
    get_all_components,
    get_child_components,
    get_learners,
    get_selected_columns,
    get_shallow_params,
    inherits_from,
)

# Attributes in which scikit-learn, LightGBM and CatBoost store the training column names.
_FEATURE_NAME_ATTRIBUTES = ("feature_names_in_", "feature_name_", "feature_names_")


class MissingColumnsError(ValueError):
    """X lacks columns on which an estimator was fitted."""


def make_missing_columns_error(name: str, missing_columns: list[Any]) -> MissingColumnsError:
    return MissingColumnsError(
        f"{name} was fitted on columns that X lacks: {format_values(missing_columns)}. "
        "Pass X as a DataFrame that has them."
    )


def _iter_input_components(component: Any) -> Iterator[Any]:
    """Yield ``component``, then the nested components that receive its input unchanged."""
    yield component
    if isinstance(component, FrozenEstimator):
        children = [component.estimator]
    elif isinstance(component, Pipeline):
        children = [step for _, step in component.steps if step not in (None, "passthrough")][:1]
    elif isinstance(component, ColumnTransformer):
        children = []
    else:
        final_estimator = get_shallow_params(component).get("final_estimator")
        children = [child for child in get_child_components(component) if child is not final_estimator]
    for child in children:
        yield from _iter_input_components(child)


def _uses_lightgbm_names(model: Any) -> bool:
    return any(
        inherits_from(component, "lightgbm") or hasattr(component, "feature_name_")
        for component in _iter_input_components(model)
    )


def find_training_columns(name: str, model: Any, columns: Sequence[Any]) -> list[int] | None:
    """Return the indices in ``columns`` of the training columns, or None if those had no names."""
    components = _iter_input_components(model)
    candidates = (getattr(c, attribute, None) for c in components for attribute in _FEATURE_NAME_ATTRIBUTES)
    names = next(([str(n) for n in names] for names in candidates if names is not None), [])
    normalized_names = [str(column).replace(" ", "_") for column in columns]
    if _uses_lightgbm_names(model):
        name_counts = Counter(normalized_names)
        if ambiguous_names := [column for column in names if name_counts[column] > 1]:
            raise ValueError(f"{name} records two columns of X as {format_values(ambiguous_names)}. Drop one.")
    index_by_name = {c: j for j, c in [*enumerate(normalized_names), *enumerate(map(str, columns))]}
    if not (missing_columns := [column for column in names if column not in index_by_name]):
        return [index_by_name[column] for column in names] or None
    if len(names) == len(columns) and all(n in (f"{j}", f"Column_{j}") for j, n in enumerate(names)):
        return None  # CatBoost and LightGBM generate these names for an array
    raise make_missing_columns_error(name, missing_columns)


def find_frozen_columns(name: str, estimator: Any, columns: Sequence[Any]) -> list[Any] | None:
    """Return the ``columns`` that the frozen components take, in training order; None to pass all."""
    selections, requires_order = set(), False
    for component in _iter_input_components(estimator):
        if not isinstance(component, FrozenEstimator):
            continue
        is_lightgbm = _uses_lightgbm_names(component)
        try:
            indices = find_training_columns(name, component, columns)
        except MissingColumnsError:
            if is_lightgbm:
                raise
            continue  # Other libraries check names themselves, and a pipeline may not use every column.
        if indices is not None:
            selections.add(tuple(indices))
            requires_order |= is_lightgbm
    if len(selections) == 1:
        (selection,) = selections
        if len(selection) == len(columns) or not get_learners(estimator):  # A refitted learner gets every column.
            return [columns[index] for index in selection]
    if requires_order:
        raise ValueError(
            f"{name} holds a frozen LightGBM model beside estimators that take other columns, or "
            "another column order. Wrap each in with_columns."
        )
    return None


def check_transformer_columns(name: str, estimator: Any, columns: Sequence[Any]) -> None:
    """Raise if an unfitted ``ColumnTransformer`` that receives X selects a name that is not in ``columns``."""
    for component in _iter_input_components(estimator):
        is_unfitted = isinstance(component, ColumnTransformer) and not hasattr(component, "transformers_")
        for *_, selection in component.transformers if is_unfitted else ():
            names = selection if isinstance(selection, list) else [selection]
            if missing_columns := [column for column in names if isinstance(column, str) and column not in columns]:
                raise ValueError(f"{name} selects columns that X lacks: {format_values(missing_columns)}.")


def reorder_selected_columns(name: str, estimator: Any) -> None:
    """Put the columns of each `with_columns` pipeline in its frozen model's training order, in place."""
    for component in get_all_components(estimator):
        if (selected := get_selected_columns(component)) and all(isinstance(column, str) for column in selected):
            selected[:] = find_frozen_columns(name, component[1:], selected) or selected
