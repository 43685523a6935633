"""Represent a fitted model and its data as a coalition game whose players are the columns of X.

The rows to explain and the background share one frame, so that their values can be mixed. Outputs
of column-wise scikit-learn transformers are traced to their input columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import compose, pipeline, preprocessing
from sklearn.impute import MissingIndicator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
lazy import pandas as pd

from ..arrays import Bools, Floats, Ints
from ..data.table import Table, read_table
from ..data.validation import read_scores
from ..formatting import format_values, pluralize
from ..models.class_labels import RecodedClassifier
from ..models.estimator import FittedEstimator
from ..models.pipelines import get_selected_columns, is_search
from ..models.training_columns import find_training_columns, make_missing_columns_error

_MAX_CELLS_PER_BATCH = 2_000_000
_RISK_RTOL = 1e-10  # sparse and dense sums round differently


@dataclass(frozen=True)
class CoalitionGame:
    """Risks of rows that take some features from X, and the others from a background row."""

    name: str
    predict: Callable[[Any], Floats]
    table: Any  # Input of predict: the rows of X, then any separate background rows.
    risks: Floats  # of the table's rows
    source_columns: Ints  # for each of the table's columns, the column of X that it comes from
    shape: tuple[int, int]  # of X

    @property
    def rounding_tolerance(self) -> float:
        """Maximum rounding difference between two predictions for the same row."""
        return float(2 * np.finfo(np.result_type(self.risks, np.float32)).eps * self.risks.max())

    def compute_payoffs(self, coalitions: Bools, background_row: int) -> Floats:
        """Return each row's risk per coalition, with other columns from ``background_row``."""
        n_rows, column_masks = self.shape[0], coalitions[:, self.source_columns]
        batch_size = max(max(_MAX_CELLS_PER_BATCH // len(self.source_columns), n_rows) // len(column_masks), 1)
        risks = [
            self.predict(
                _mix_rows(self.table, np.arange(start, min(start + batch_size, n_rows)), column_masks, background_row)
            )
            for start in range(0, n_rows, batch_size)
        ]
        return np.concatenate(risks, dtype=np.float64).reshape(n_rows, len(column_masks))


def _mix_rows(table: Any, rows: Ints, column_masks: Bools, background_row: int) -> Any:
    """Return the mixed copies of each row contiguously: trees predict similar rows faster."""
    if isinstance(table, np.ndarray):
        n_columns = table.shape[1]
        row_pairs = np.hstack([table[rows], np.tile(table[background_row], (len(rows), 1))])
        return row_pairs.take(np.arange(n_columns) + n_columns * ~column_masks, axis=1).reshape(-1, n_columns)
    if (table.dtypes == np.float64).all():
        mixed = _mix_rows(table.to_numpy(), rows, column_masks, background_row)
        return pd.DataFrame(mixed, columns=table.columns, copy=False)
    columns = {
        name: column.array.take(np.where(column_masks[:, j], rows[:, None], background_row).ravel())
        for j, (name, column) in enumerate(table.items())
    }
    return pd.DataFrame(columns, copy=False)


def _unwrap_model(model: Any) -> Any:
    """Return the best estimator of a search, or the only step of a pipeline, recursively."""
    if type(model) is Pipeline and len(model) == 1:
        return _unwrap_model(model[0])
    return _unwrap_model(model.best_estimator_) if is_search(model) else model


def _resolve_model_input(name: str, model: Any, X: pd.DataFrame, named: bool) -> tuple[Any, Any, Ints]:
    """Return the model without column selection, its input, and that input's indices in ``X``."""
    model = _unwrap_model(model)
    if (column_names := get_selected_columns(model)) and all(column in X.columns for column in column_names):
        return _resolve_input_from_columns(column_names, name, model[1:], X, named)
    if (column_indices := find_training_columns(name, model, list(X.columns))) is not None:
        return model, X.iloc[:, column_indices], np.array(column_indices)
    n_features = getattr(model, "n_features_in_", None)
    params = model.get_params().values() if hasattr(model, "get_params") else ()
    if any(hasattr(type(param), "feature_names_") for param in params):
        n_features = None  # CatBoost finds its columns by name, though its wrapper records none
    if n_features and n_features != X.shape[1]:
        raise ValueError(
            f"{name} was fitted on {pluralize(n_features, 'unnamed column')}, and X has "
            f"{X.shape[1]}. Fit it on a DataFrame whose column names are text, so that they can "
            "be found."
        )
    # scikit-learn records only names that are text, and warns of text that it did not record.
    fitted_on_array = n_features and all(isinstance(column, str) for column in X.columns)
    return model, X if named and not fitted_on_array else X.to_numpy(), np.arange(X.shape[1])


def _resolve_input_from_columns(
    column_names: Sequence[Any], name: str, model: Any, X: pd.DataFrame, named: bool
) -> tuple[Any, Any, Ints]:
    if missing_columns := [column for column in column_names if column not in X.columns]:
        raise make_missing_columns_error(name, missing_columns)
    column_indices = X.columns.get_indexer(list(column_names))
    model, table, columns = _resolve_model_input(name, model, X.iloc[:, column_indices], named)
    return model, table, column_indices[columns]


def _apply_columnwise_steps(model: Any, table: Any, sources: Ints) -> tuple[Any, Any, Ints]:
    """Apply the leading column-wise steps. Return the remaining model, its input and its sources.

    They would otherwise run on thousands of mixed copies of each row, which takes a
    nearest-neighbour imputer many minutes.
    """
    while type(model) is Pipeline and (step_sources := trace_source_columns(model[0], len(sources))) is not None:
        step, remaining_steps = model[0], model[1:]
        transformed = step.transform(table.copy()) if hasattr(step, "transform") else table
        if sparse.issparse(transformed):
            # XGBoost treats implicit zeros of a sparse matrix as missing, but dense zeros as 0.
            risk, transformed = remaining_steps.predict_proba(transformed), transformed.toarray()
            if not np.allclose(remaining_steps.predict_proba(transformed), risk, rtol=_RISK_RTOL, atol=0):
                break
        table = transformed if isinstance(transformed, np.ndarray) else as_frame(read_table("X", transformed))
        model, sources = _unwrap_model(remaining_steps), sources[step_sources]
    return model, table, sources


def build_game(
    name: str, model: Any, event: int | None, rows: ExplanationData, horizon: float | None = None
) -> CoalitionGame:
    """Build the game of ``model`` on ``rows``.

    ``event`` is the event's column of ``predict_proba``, or None to use ``predict_risk``.
    A model that was fitted for another horizon is evaluated at ``horizon``.
    """
    columns = None
    is_other_horizon = horizon is not None and getattr(model, "horizon", None) not in (None, horizon)
    predict_kwargs = {"horizon": horizon} if is_other_horizon else {}
    if isinstance(model, FittedEstimator) and model.event_column is not None and not is_other_horizon:
        model, event, columns = model.estimator, model.event_column, model.columns
    if isinstance(model, RecodedClassifier):
        model, event = model.classifier, model.class_codes[event]
    args = (name, model, rows.stacked, rows.has_column_names)
    model_input = (
        _resolve_input_from_columns(columns, *args) if isinstance(columns, tuple) else _resolve_model_input(*args)
    )
    model, table, sources = _apply_columnwise_steps(*model_input)

    def predict(mixed: Any) -> Floats:
        if event is None:
            return np.asarray(model.predict_risk(mixed, **predict_kwargs))
        return np.asarray(model.predict_proba(mixed))[:, event]

    risks = predict(table.copy())
    if n_nonfinite := int((~np.isfinite(risks)).sum()):
        raise ValueError(
            f"{name} gives no finite risk for {pluralize(n_nonfinite, 'row')}. If it cannot handle "
            "missing values, leave those rows out or put an imputer in its pipeline."
        )
    read_scores(f"The prediction of {name}", risks, risks=True)
    return CoalitionGame(name, predict, table.copy(), risks, sources, rows.X.shape)


# Modules whose transformers derive an output only from the input of the same name.
_COLUMNWISE_MODULES = ("sklearn.preprocessing.", "sklearn.impute.", "sklearn.feature_selection.", "riskcompare")


def _trace_pipeline_sources(chain: pipeline.Pipeline, n_columns: int) -> Ints | None:
    sources: Ints = np.arange(n_columns)
    for _, step in chain.steps:
        if (step_sources := trace_source_columns(step, len(sources))) is None:
            return None
        sources = sources[step_sources]
    return sources


def _trace_column_transformer_sources(step: compose.ColumnTransformer, n_columns: int) -> Ints | None:
    index_frame = pd.DataFrame([range(n_columns)], columns=getattr(step, "feature_names_in_", None))
    source_blocks = []
    for name, transformer, columns in step.transformers_:
        if n_outputs := step.output_indices_[name].stop - step.output_indices_[name].start:
            column_indices = np.ravel(_safe_indexing(index_frame, columns, axis=1))
            sources = (
                trace_source_columns(transformer, len(column_indices)) if len(column_indices) > 1 else [0] * n_outputs
            )
            if sources is None:
                return None
            source_blocks.append(column_indices[sources])
    return np.concatenate(source_blocks) if source_blocks else None


def _count_one_hot_outputs(step: preprocessing.OneHotEncoder, n_columns: int) -> list[int]:
    infrequent = getattr(step, "infrequent_categories_", [None] * n_columns)
    dropped = [None] * n_columns if step.drop_idx_ is None else step.drop_idx_
    return [
        len(levels) - (0 if pooled is None else len(pooled) - 1) - (reference is not None)
        for levels, pooled, reference in zip(step.categories_, infrequent, dropped, strict=True)
    ]


def _trace_sources_by_name(step: Any, n_columns: int) -> Ints | None:
    inputs = pd.Index(getattr(step, "feature_names_in_", [f"x{j}" for j in range(n_columns)]))
    sources: Ints = inputs.get_indexer(step.get_feature_names_out())
    indicator = step if isinstance(step, MissingIndicator) else getattr(step, "indicator_", None)
    if indicator is not None:
        sources[len(sources) - len(indicator.features_) :] = indicator.features_
    return None if (sources < 0).any() else sources


def trace_source_columns(step: Any, n_columns: int) -> Ints | None:
    """Return the input index of each output of a fitted step, or None if it may mix inputs."""
    inputs = np.arange(n_columns)
    if step is None or isinstance(step, str):  # "passthrough"
        return inputs
    match step_type := type(step):
        case pipeline.Pipeline:
            return _trace_pipeline_sources(step, n_columns)
        case compose.ColumnTransformer:
            return _trace_column_transformer_sources(step, n_columns)
        case preprocessing.FunctionTransformer:
            return inputs if step.func is None or isinstance(step.func, np.ufunc) else None
        case preprocessing.OneHotEncoder:
            return inputs.repeat(_count_one_hot_outputs(step, n_columns))
        case preprocessing.KBinsDiscretizer if step.encode != "ordinal":
            return inputs.repeat(step.n_bins_)
        case preprocessing.SplineTransformer:
            return inputs.repeat(step.n_features_out_ // n_columns)
        case preprocessing.Normalizer:
            return None
    return _trace_sources_by_name(step, n_columns) if step_type.__module__.startswith(_COLUMNWISE_MODULES) else None


class ExplanationData(NamedTuple):
    X: pd.DataFrame
    stacked: pd.DataFrame  # X's rows, then the background's if one was given
    background_indices: Ints  # Row indices into stacked.
    has_column_names: bool  # whether X came with column names


def as_frame(table: Table) -> pd.DataFrame:
    name, data = table.name, table.data
    if table.is_sparse:
        raise TypeError(f"{name} is sparse, and its SHAP values are not. Pass {name}.toarray().")
    if isinstance(data, pd.DataFrame | np.ndarray):
        frame = pd.DataFrame(data)
    else:
        try:
            frame = data.to_pandas()
        except ImportError:  # polars needs pyarrow for that
            frame = pd.DataFrame(dict(table.iter_arrays()))
    if frame.empty:
        raise ValueError(f"{name} is empty: its shape is {frame.shape}.")
    if frame.columns.has_duplicates:
        duplicates = frame.columns[frame.columns.duplicated()].unique()
        raise ValueError(f"{name} has repeated column names: {format_values(duplicates)}. Rename them.")
    return frame


def _align_background(X: pd.DataFrame, table: Table) -> pd.DataFrame:
    """Return the background with the columns and categories of ``X``."""
    frame = as_frame(table)
    if not table.has_column_names:
        if frame.shape[1] != X.shape[1]:
            raise ValueError(
                f"background has {pluralize(frame.shape[1], 'column')} and X has {X.shape[1]}. "
                "Give it the same columns."
            )
        frame = frame.set_axis(X.columns, axis=1).infer_objects()
    if missing_columns := [column for column in X.columns if column not in frame.columns]:
        raise ValueError(f"background lacks columns of X: {format_values(missing_columns)}. Add them.")
    frame = frame[list(X.columns)].copy()
    for column, dtype in X.select_dtypes("category").dtypes.items():
        if unknown_levels := [v for v in frame[column].dropna().unique() if v not in dtype.categories]:
            raise ValueError(
                f"background has levels of {column!r} that are not among its categories in X: "
                f"{format_values(unknown_levels)}. Give both the same categories."
            )
        frame[column] = frame[column].astype(object).astype(dtype)
    return frame


def read_explanation_data(table: Table, background: Any) -> ExplanationData:
    X, named = as_frame(table), table.has_column_names
    if background is not None:
        stacked = pd.concat([X, _align_background(X, read_table("background", background))], ignore_index=True)
        return ExplanationData(X, stacked, np.arange(len(X), len(stacked)), named)
    if len(X) == 1:
        raise ValueError(
            "X has one row, which cannot be explained against itself. Pass the rows to compare it "
            "with as background=, such as the training set."
        )
    return ExplanationData(X, X.reset_index(drop=True), np.arange(len(X)), named)
