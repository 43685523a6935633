"""Adapt a scikit-learn classifier, survival estimator or pipeline to the `Model` protocol.

Survival estimators provide ``predict_survival_function``, as in scikit-survival. With one cause
the risk is 1 - S(horizon). With several, one estimator is fitted per cause, treating the other
causes as censoring. Event-free survival is the product of their curves, and each of its decrements
is divided among the causes in proportion to their hazards at that time:

    risk = sum over t <= horizon of (S(t-) - S(t)) * hazard of the event(t) / all hazards(t)

For Kaplan-Meier curves, and no tied times between causes, that is the Aalen-Johansen estimate.

References
----------
Putter, Fiocco and Geskus (2007). Tutorial in biostatistics: competing risks and multi-state
models. Statistics in Medicine 26, 2389-2430.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from joblib import wrap_non_picklable_objects
from sklearn import clone, config_context
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from ..arguments import check_horizon
from ..arrays import Bools, Floats, Ints
from ..data.columns import Column
from ..data.design import EVENT, Design, FollowUp
from ..data.outcomes import Outcome, read_events
from ..data.table import Table, align_columns, read_table
from ..data.validation import build_scale_notes, read_scores
from ..diagnostics.leakage import find_leaking_features, find_used_features
from ..docstrings import fill_docstring
from ..formatting import format_values
from ..messages import Note
from ..results.settings import ModelDescription
from ..stored import FORMAT, restore, stored
from . import pipelines
from .class_labels import RecodedClassifier, recode_class_parameters, reverse_frozen_classifiers
from .pipelines import (
    UnsupportedEstimatorError,
    check_cluster_splits,
    get_final_step,
    is_search,
    renumber_listed_splits,
    route_groups,
    route_weights,
    use_cluster_splits,
)
from .training_columns import check_transformer_columns, find_frozen_columns, reorder_selected_columns


@fill_docstring
@stored("FittedEstimator")
@dataclass(frozen=True, kw_only=True, repr=False)
class FittedEstimator:
    """A classifier or survival estimator, fitted to all the training rows.

    Two are equal if they describe the same kind of estimator, on the same columns and for the same horizon.
    Their fitted values are not compared.

    Attributes
    ----------
    estimator : object
        The fitted scikit-learn object. With competing events, a survival estimator is that of the event's own
        hazard, and only `predict_risk` gives the absolute risk.
    competing : tuple
        The survival estimators of the competing causes.
    horizon : float or None
        That of the outcome to which it was fitted.
    name, description, columns, event_column, fit_warnings, training_fit
        Internal records, used by `predict_risk` and the reports.

    Examples
    --------
    %(example_data)s
    >>> from sklearn.linear_model import LogisticRegression
    >>> result = rc.compare_estimators(["wbc"], LogisticRegression(), X, y, validation="apparent")
    >>> result.models.new.estimator.n_features_in_
    3
    """

    name: str = field(compare=False)
    description: ModelDescription
    estimator: Any = field(compare=False)
    competing: tuple[Any, ...] = field(default=(), compare=False)
    columns: tuple[Any, ...] | int  # their names, or their number if they have none
    event_column: int | None  # of predict_proba; None for a survival estimator
    horizon: float | None = None
    fit_warnings: tuple[Note, ...] = field(default=(), compare=False)
    training_fit: None = None

    @fill_docstring
    def predict_risk(self, X: Any, horizon: float | None = None) -> Floats:
        """Return each row's risk of the event.

        Parameters
        ----------
        %(prediction_X)s
        %(horizon)s

        Returns
        -------
        %(returns_risks)s

        Raises
        ------
        %(prediction_error)s

        Examples
        --------
        %(example_data)s
        >>> from sklearn.linear_model import LogisticRegression
        >>> result = rc.compare_estimators(["wbc"], LogisticRegression(), X, y, validation="apparent")
        >>> result.models.new.predict_risk(X).shape
        (50,)
        """
        table = self._select_training_columns(read_table("X", X))
        horizon = self.horizon if horizon is None else check_horizon(horizon)
        if self.event_column is None:
            if horizon is None:
                raise ValueError("horizon must be a time of 0 or more; got None.")
            source = f"{self.name}.predict_survival_function"
            predictions = predict_absolute_risks((self.estimator, *self.competing), table, horizon)
        else:
            self._check_classifier_horizon(horizon)
            source = f"{self.name}.predict_proba"
            predictions = np.asarray(self.estimator.predict_proba(table.data))
            predictions = predictions if self.event_column else np.flip(predictions, axis=-1)
        risk = read_scores(source, predictions, risks=True)
        if risk.missing.any():
            raise ValueError(f"{source} gave NaN for {risk.missing.sum():,} rows.")
        return risk.values.astype(predictions.dtype) if predictions.dtype.kind == "f" else risk.values

    def _check_classifier_horizon(self, horizon: float | None) -> None:
        if horizon != self.horizon:
            fitted_to = "a binary outcome" if self.horizon is None else f"the status at {self.horizon:g}"
            raise ValueError(
                f"{self.name} is a classifier fitted to {fitted_to}, so it has no risk at "
                f"horizon={horizon:g}. Fit it to a Survival with that horizon."
            )

    def _select_training_columns(self, X: Table) -> Table:
        if not isinstance(self.columns, int):
            return X if X.features == list(self.columns) else X.select_features(list(self.columns))
        if len(X.features) != self.columns:
            raise ValueError(
                f"{self.name} was fitted to {self.columns:,} columns without names, so {X.name} "
                f"must have as many; it has {len(X.features):,}."
            )
        return Table(X.name, np.asarray(X.data)) if X.has_column_names else X

    def __repr__(self) -> str:
        return f"FittedEstimator({self.description.text})"

    def __copy__(self) -> Self:
        return self

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """Pickle as a stored object, wrapping estimators because they may contain a lambda."""
        estimator, *competing = (
            wrap_non_picklable_objects(cause_estimator, keep_wrapper=False)
            for cause_estimator in (self.estimator, *self.competing)
        )
        fields = vars(self) | {"estimator": estimator, "competing": tuple(competing)}
        return restore, (type(self).__name__, FORMAT, fields)


def _get_classifier_weights(design: Design) -> Floats | None:
    """Return the weights of the rows with a known outcome, or None if they are all 1."""
    summary = design.summary
    weighted = summary.weighted or summary.prevalence is not None or summary.n_censored
    return design.weights.get_known_weights() if weighted else None


def _get_cluster_ids(X: Table, outcome: Outcome) -> Ints | None:
    """Return the outcome's cluster ids or, if it has none, group the duplicates in a resample."""
    if outcome.groups is None and X.rows is not None and len(np.unique(X.rows)) < len(X):
        return X.rows
    return outcome.groups


class Estimator:
    """An estimator as a `Model`. It is fitted in the original row order."""

    supports_batched_refit = False

    def __init__(self, name: str, estimator: Any, seed: int) -> None:
        if isinstance(estimator, type):
            raise TypeError(f"{name} must be an estimator, not its class: {estimator.__name__}().")
        self.name, self._seed = name, seed
        self._description_text = pipelines.describe_estimator(estimator)
        self._template = pipelines.clone_with_seed(estimator, seed)
        reorder_selected_columns(name, self._template)
        self._columns = pipelines.get_selected_columns(self._template)
        self.supports_all_horizons = is_survival_estimator(self._template)
        if not (self.supports_all_horizons or hasattr(self._template, "predict_proba")):
            raise TypeError(
                f"{name} ({self._description_text}) has no predict_proba, so it gives no risks. "
                "Wrap a classifier in sklearn.calibration.CalibratedClassifierCV. A survival "
                "estimator needs predict_survival_function: one that only ranks gives no risks "
                "either."
            )
        # The template never changes, so it is inspected once instead of in each fit.
        components = pipelines.get_all_components(self._template)
        self._contains_xgboost = any(pipelines.inherits_from(component, "xgboost") for component in components)
        self._frozen_components = [component for component in components if isinstance(component, FrozenEstimator)]
        frozen = isinstance(pipelines.get_final_step(self._template), FrozenEstimator)
        imputers, tuning = pipelines.get_imputer_names(self._template), pipelines.describe_tuning(self._template)
        self._description = ModelDescription(
            "estimator", self._description_text, not frozen, imputers=imputers, tuning=tuning
        )

    def describe(self, outcome: Outcome) -> ModelDescription:
        return self._description

    def get_required_columns(self, X: Table) -> Sequence[Column]:
        check_transformer_columns(self.name, self._template, self._select_columns(X).features)
        return ()

    def check_inputs(self, tables: Sequence[Table], outcome: Outcome) -> tuple[Note, ...]:
        X, *test_tables = map(self._select_columns, tables)
        for test_table in test_tables:
            align_columns(X, test_table)
        self._check_design(outcome)
        self._check_target_leakage(X, outcome)
        notes = [Note("frozen", name=self.name)] if self._frozen_components else []
        if not self.describe(outcome).refitted:
            design, rows = outcome.build_design()
            risks = self.fit(X, outcome).predict_risk(X).astype(float)
            notes += build_scale_notes(design, {self.name: risks[rows]})
        if outcome.groups is not None and pipelines.uses_early_stopping_split(self._template, len(X)):
            notes.append(Note("early_stopping_splits_clusters", name=self.name))
        return tuple(notes)

    def fit(self, X: Table, outcome: Outcome) -> FittedEstimator:
        X, (design, rows) = self._select_columns(X), outcome.build_design()
        if self.supports_all_horizons:
            follow_up = self._require_follow_up(design)
            time, cause = follow_up.time, follow_up.cause
            causes = [EVENT, *np.unique(cause[cause > EVENT])]
            fitted, *competing = (
                self._fit_clone(
                    X, outcome, rows, make_survival_target(time, cause == k), cause == k, design.sampling_weights
                )
                for k in causes
            )
            event_column = None
        else:
            labels, is_event = (self._get_class_labels(outcome), np.arange(design.n_known) < design.n_events)
            y, weight = labels[is_event.astype(int)], _get_classifier_weights(design)
            fitted, competing = self._fit_clone(X, outcome, rows[: len(y)], y, is_event, weight), []
            if self._restores_labels(outcome):
                fitted, labels = RecodedClassifier(fitted, tuple(outcome.labels)), np.array(outcome.labels)
            event_column = list(getattr(fitted, "classes_", np.sort(labels))).index(labels[1])
        return FittedEstimator(
            name=self.name,
            description=self.describe(outcome),
            estimator=fitted,
            competing=tuple(competing),
            columns=tuple(X.features) if X.has_column_names else len(X.features),
            event_column=event_column,
            horizon=design.summary.horizon,
        )

    def _select_columns(self, X: Table) -> Table:
        columns = self._columns
        if columns is None and X.has_column_names:
            columns = find_frozen_columns(self.name, self._template, X.features)
        return X if columns is None else X.select_features(columns)

    def _get_frozen_classifiers(self) -> list[Any]:
        return [component for component in self._frozen_components if hasattr(component, "predict_proba")]

    def _require_follow_up(self, design: Design) -> FollowUp:
        if design.follow_up is None:
            raise TypeError(
                f"{self.name} ({self._description_text}) is a survival estimator, but the outcome "
                "is binary. Pass the follow-up as Survival(time, status, horizon=...), or use a "
                "classifier."
            )
        if design.follow_up.has_competing_events and any(map(is_survival_estimator, self._frozen_components)):
            raise TypeError(
                f"{self.name} ({self._description_text}) is frozen and models one cause, so with "
                "competing events it gives no absolute risk. Put its absolute risks in a column, "
                "for Fixed."
            )
        return design.follow_up

    def _get_class_labels(self, outcome: Outcome) -> Any:
        """Return the non-event label and the event label to pass to the classifier."""
        frozen_labels = [self._get_frozen_class_labels(frozen, outcome) for frozen in self._get_frozen_classifiers()]
        if any(labels != frozen_labels[0] for labels in frozen_labels):
            raise ValueError(f"{self.name} holds frozen classifiers whose classes differ.")
        return np.array(frozen_labels[0] if frozen_labels and not self._recodes_labels(outcome) else (0, 1))

    def _recodes_labels(self, outcome: Outcome) -> bool:
        """Return whether the classifier is fitted to 0 and 1 instead of the outcome's or a frozen model's labels."""
        if self.supports_all_horizons:
            return False
        if frozen := self._get_frozen_classifiers():
            is_event_first = self._get_frozen_class_labels(frozen[0], outcome)[1] == frozen[0].classes_[0]
            return bool(is_event_first and pipelines.get_learners(self._template))
        return tuple(outcome.labels) != (0, 1)

    def _restores_labels(self, outcome: Outcome) -> bool:
        """Return whether the fit is wrapped to predict the labels. XGBoost keeps 0 and 1 if unambiguous."""
        keeps_codes = self._contains_xgboost and set(outcome.labels) != {0, 1}
        return self._recodes_labels(outcome) and (bool(self._get_frozen_classifiers()) or not keeps_codes)

    def _get_frozen_class_labels(self, frozen: Any, outcome: Outcome) -> list[Any]:
        if not hasattr(frozen, "classes_"):
            raise ValueError(f"{self.name} is frozen but not fitted. Fit it before freezing it.")
        classes = np.asarray(frozen.classes_).tolist()
        class_labels = set(read_events(self.name, classes, classes[0])[1]) if len(classes) == 2 else None
        if class_labels not in (set(outcome.labels), {0, 1}):
            raise ValueError(
                f"{self.name} is frozen with the classes {format_values(classes)}, but the "
                f"outcome has the labels {format_values(outcome.labels)}, so it is unclear which "
                "is the event. Code the outcome as the model's was coded."
            )
        event = outcome.labels[1] if class_labels == set(outcome.labels) else 1
        return classes if read_events(self.name, classes, event)[0].values[1] else classes[::-1]

    @contextmanager
    def _convert_unsupported_errors(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedEstimatorError as error:
            raise TypeError(f"{self.name} ({self._description_text}) {error}") from None

    def _prepare_clone(self, outcome: Outcome, *, weighted: bool) -> tuple[Any, dict[str, str], bool]:
        """Return a clone, its fit keywords for "weight" and "groups", and whether to route them."""
        estimator, keywords, routed = clone(self._template), {}, False
        with self._convert_unsupported_errors():
            if self._recodes_labels(outcome):
                is_reversed = self._restores_labels(outcome) and np.argmin(outcome.labels) == 1
                recode_class_parameters(estimator, tuple(outcome.labels), is_reversed=bool(is_reversed))
                reverse_frozen_classifiers(estimator)
            if weighted:
                keyword, routed = route_weights(estimator)
                keywords = {} if keyword is None else {"weight": keyword}
            if outcome.groups is not None and route_groups(estimator, self._seed):
                keywords["groups"], routed = "groups", True
        return estimator, keywords, routed

    def _fit_clone(self, X: Table, outcome: Outcome, rows: Ints, y: Any, is_event: Bools, weight: Floats | None) -> Any:
        """Fit a clone in input order. ``y``, ``is_event`` and ``weight`` align with ``rows``."""
        order, groups = np.argsort(rows, kind="stable"), _get_cluster_ids(X, outcome)
        groups = None if groups is None else groups[rows[order]]
        estimator, keywords, routed = self._prepare_clone(outcome, weighted=weight is not None)
        training = X.take(rows[order])
        renumber_listed_splits(estimator, training.rows)
        metadata_by_kind = {"weight": None if weight is None else weight[order], "groups": groups}
        with (
            config_context(enable_metadata_routing=routed),
            use_cluster_splits(estimator, is_event[order], groups, self._seed),
        ):
            metadata = {keyword: metadata_by_kind[kind] for kind, keyword in keywords.items()}
            try:
                estimator.fit(training.data, y[order], **metadata)
            except (ValueError, TypeError) as error:
                error.add_note(
                    f"Raised in fitting {self.name} ({self._description_text}). An estimator gets "
                    "all of X's columns as they are, whatever nan_policy says: choose them with "
                    "with_columns, and impute or encode them in a pipeline."
                )
                raise
        return estimator

    def _check_design(self, outcome: Outcome) -> None:
        design, rows = outcome.build_design()
        if self.supports_all_horizons:
            self._require_follow_up(design)
            weight = design.sampling_weights
        else:
            if design.follow_up is not None and design.summary.horizon is None:
                raise ValueError(
                    f"{self.name} ({self._description_text}) is a classifier, which is fitted to "
                    "the status at a horizon. Give the Survival one."
                )
            self._get_class_labels(outcome)
            weight, rows = _get_classifier_weights(design), rows[: design.n_known]
        groups = outcome.groups
        estimator = self._prepare_clone(outcome, weighted=weight is not None)[0]
        if groups is not None:
            is_event = np.argsort(rows, kind="stable") < design.n_events
            with self._convert_unsupported_errors():
                check_cluster_splits(estimator, is_event, groups[np.sort(rows)], self._seed)

    def _check_target_leakage(self, X: Table, outcome: Outcome) -> None:
        """Raise if the predicted risks depend on a column that is a copy of the outcome."""
        copies = find_leaking_features(X, outcome)
        copies = [f for f in copies if self._columns is None or f in self._columns]
        if not copies:
            return
        fitted, follow_up = self.fit(X, outcome), outcome.build_design()[0].follow_up
        horizon = fitted.horizon
        if horizon is None and follow_up is not None:
            horizon = float(np.median(follow_up.time))
        if leaked_columns := find_used_features(lambda data: fitted.predict_risk(data, horizon), X, copies):
            raise ValueError(
                f"{self.name} uses the column {format_values(leaked_columns)}, which is the "
                "outcome itself. Drop it from X, or give the estimator its columns with "
                "with_columns."
            )


_PREDICTION_BATCH_SIZE = 512  # every row's curve holds a value for each training time


def is_survival_estimator(estimator: Any) -> bool:
    last_step = get_final_step(estimator)
    if isinstance(last_step, FrozenEstimator) or is_search(last_step):
        return is_survival_estimator(last_step.estimator)
    return hasattr(last_step, "predict_survival_function")


def make_survival_target(time: Floats, is_event: Bools) -> Any:
    target = np.empty(len(time), dtype=[("event", bool), ("time", np.float64)])
    target["event"], target["time"] = is_event, time
    return target


def _predict_survival_curves(estimator: Any, data: Any, **options: bool) -> Any:
    if isinstance(estimator, FrozenEstimator):
        return _predict_survival_curves(estimator.estimator, data, **options)
    if isinstance(estimator, Pipeline):
        *transformers, last_step = (step for _, step in estimator.steps)
        return _predict_survival_curves(last_step, estimator[:-1].transform(data) if transformers else data, **options)
    if is_search(estimator):
        return _predict_survival_curves(estimator.best_estimator_, data, **options)
    return estimator.predict_survival_function(data, **options)


def _predict_survival_probabilities(estimator: Any, data: Any, curve_times: Floats, times: Floats) -> Floats:
    """Return each row's survival at ``times``: 1 before ``curve_times``, constant after them."""
    curves = np.asarray(_predict_survival_curves(estimator, data, return_array=True), dtype=np.float64)
    step_indices = np.searchsorted(curve_times, times, side="right") - 1
    return np.where(step_indices < 0, 1, curves[:, step_indices])


def _compute_cumulative_incidence(survival: Floats) -> Floats:
    """Return the first cause's incidence. ``survival`` is (causes, rows, times) and starts at 1."""
    before, after = survival[..., :-1], survival[..., 1:]
    hazard = 1 - np.divide(after, before, out=np.ones_like(after), where=before > 0)
    total_hazard = hazard.sum(axis=0)
    event_fraction = np.divide(hazard[0], total_hazard, out=np.zeros_like(total_hazard), where=total_hazard > 0)
    return ((before.prod(axis=0) - after.prod(axis=0)) * event_fraction).sum(axis=1)


def predict_absolute_risks(cause_estimators: Sequence[Any], X: Table, horizon: float) -> Floats:
    """Return the absolute risk of the first estimator's cause by ``horizon``."""
    first_row = X.take(np.arange(1)).data
    times_by_cause = [np.asarray(_predict_survival_curves(estimator, first_row)[0].x) for estimator in cause_estimators]
    step_times = np.unique(np.concatenate(times_by_cause)) if cause_estimators[1:] else np.array([horizon])
    times = np.append(-np.inf, step_times[step_times <= horizon])
    risks = []
    for start in range(0, len(X), _PREDICTION_BATCH_SIZE):
        data = X.take(np.arange(start, min(start + _PREDICTION_BATCH_SIZE, len(X)))).data
        pairs = zip(cause_estimators, times_by_cause, strict=True)
        survival = np.stack(
            [_predict_survival_probabilities(estimator, data, curve_times, times) for estimator, curve_times in pairs]
        )
        risks.append(np.where(np.isnan(survival).any((0, 2)), np.nan, _compute_cumulative_incidence(survival)))
    return np.clip(np.concatenate(risks), 0, 1)
