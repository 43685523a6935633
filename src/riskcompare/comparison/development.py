"""Read the models, select their rows, and fit each once to the development data and once per split."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
lazy import pandas as pd

from ..arguments import reject_external_fit
from ..data.cohorts import Cohort, CohortRows, count_rows_and_events, prefix_errors
from ..data.validation import build_design, require_horizon
from ..models.fine_gray import FineGray, FineGrayRegression
from ..models.fixed import Fixed, FixedModel
from ..models.model import Model
from ..models.penalised import PenalisedModel, PenalisedRegression
from ..models.regression import Regression
from .fitted_set import FittedModelSet, ValidationConfig, fit_on_splits
from .fitting import OutOfFoldPredictions, Prediction, can_overfit, get_shared_strata
from .splits import Splits, make_repeated_folds
lazy from ..models.estimator import Estimator


def count_cohort_rows(by_outcome: Mapping[str, Mapping[str, CohortRows]]) -> dict[str, dict[str, int]]:
    """Return the rows of `Study.cohort_table`, from the rows by outcome and cohort."""
    rows = {
        (cohort, outcome): cohort_rows
        for outcome, by_cohort in by_outcome.items()
        for cohort, cohort_rows in by_cohort.items()
    }
    counts = count_rows_and_events({key: cohort_rows.design.summary for key, cohort_rows in rows.items()})
    for cohort in counts:
        missing = rows[cohort, next(iter(by_outcome))].table.count_missing()
        counts[cohort] |= {f"missing: {feature}": n for feature, n in missing.items()}
    return counts


def _group_outcomes_by_follow_up(cohort: Cohort, models: Mapping[str, Model]) -> list[list[str]]:
    """Return the outcome names grouped by follow-up, if a model can reuse a fit across horizons."""
    groups: list[list[str]] = []
    can_share_fit = any(model.supports_all_horizons for model in models.values())
    for name, outcome in cohort.outcomes.items():
        matching_groups = [
            group for group in groups if can_share_fit and outcome.has_same_follow_up(cohort.outcomes[group[0]])
        ]
        if matching_groups and len(cohort.outcomes[matching_groups[0][0]].columns) == len(outcome.columns):
            matching_groups[0].append(name)
        else:
            groups.append([name])
    return groups


def _fit_outcome_group(
    models: Mapping[str, Model],
    horizons: Sequence[Sequence[CohortRows]],
    config: ValidationConfig,
    splits: Splits | None,
) -> Iterator[tuple[ValidationConfig, dict[str, Prediction], dict[str, OutOfFoldPredictions]]]:
    training = [cohorts[0] for cohorts in horizons]
    full_data_predictions, cv_models = fit_on_splits(models, horizons, config, None), models
    if config.scheme is not None and config.scheme.kind == "auto":
        fits = [predictions[0][0].fitted for predictions in full_data_predictions.values()]
        config = config._replace(
            scheme=(scheme := config.scheme.resolve_for_fits([fit for fit in fits if fit], training))
        )
        splits = scheme.make_splits(training, config.seed) if scheme.kind == "cv" else None
    if splits is None:  # A model that can overfit needs out-of-fold risks to select its cutoffs.
        has_external_cohorts = len(horizons[0]) > 1
        cv_models = {
            name: model
            for name, model in models.items()
            if has_external_cohorts and can_overfit(model, training[0].get_complete_outcome())
        }
        splits = make_repeated_folds(training, config.seed, n_repeats=1) if cv_models else None
    by_split = fit_on_splits(cv_models, horizons, config, splits)
    for horizon_index, rows in enumerate(training):
        folds = {
            name: OutOfFoldPredictions(
                rows,
                splits,
                [by_horizon[horizon_index] for by_horizon in predictions],
                config.cutoffs[name],
                get_shared_strata(full_data_predictions[name][0][0].fitted),
            )
            for name, predictions in by_split.items()
            if splits
        }
        yield (
            config,
            {name: predictions[0][horizon_index] for name, predictions in full_data_predictions.items()},
            folds,
        )


def _mark_shared_strata(models: Mapping[str, Model]) -> Mapping[str, Model]:
    """Return ``models``, with `Regression.shares_strata` set if all have the same strata."""
    stratified = {name: model for name, model in models.items() if isinstance(model, Regression) and model.strata}
    if len(stratified) < len(models) or len({frozenset(model.strata) for model in stratified.values()}) > 1:
        return models
    return {name: replace(model, shares_strata=True) for name, model in stratified.items()}


def fit_models(
    models: Mapping[str, Model], cohorts: Sequence[Cohort], config: ValidationConfig, *, check_cohorts: bool
) -> dict[str, FittedModelSet]:
    """Return the fitted models by outcome name. Input is validated before the first fit."""
    models, rows, check_notes = _mark_shared_strata(models), {}, {}
    for outcome in cohorts[0].outcomes:
        outcome_rows = rows[outcome] = select_usable_rows(
            cohorts, outcome, models.values(), config.nan_policy, check_cohorts
        )
        tables, outcomes = zip(
            *(cohort_rows.get_training_data(cohort_rows.row_indices) for cohort_rows in outcome_rows), strict=True
        )
        with prefix_errors(cohorts[0].name, outcome):
            check_notes[outcome] = {name: model.check_inputs(tables, outcomes[0]) for name, model in models.items()}
    groups, splits = _group_outcomes_by_follow_up(cohorts[0], models), []
    for group in groups:
        with prefix_errors(cohorts[0].name, group[0]):
            scheme, training = config.scheme, [rows[outcome][0] for outcome in group]
            splits.append(scheme.make_splits(training, config.seed) if scheme and scheme.kind == "cv" else None)
    model_sets = {}
    for group, group_splits in zip(groups, splits, strict=True):
        fitted = _fit_outcome_group(models, [rows[outcome] for outcome in group], config, group_splits)
        for outcome, (resolved_config, full_data_predictions, folds) in zip(group, fitted, strict=True):
            development, *others = rows[outcome]
            by_name = {cohort.name: cohort_rows for cohort, cohort_rows in zip(cohorts[1:], others, strict=True)}
            model_sets[outcome] = FittedModelSet(
                resolved_config, models, development, by_name, check_notes[outcome], full_data_predictions, folds
            )
    return {outcome: model_sets[outcome] for outcome in rows}


def read_model(name: str, raw_model: Any, seed: int) -> Model:
    """Return the `Model` for a list of columns, a formula, one of the package's model classes or an estimator."""
    if isinstance(raw_model, PenalisedRegression):
        return PenalisedModel(**vars(read_model(name, raw_model.base, seed)), spec=raw_model, seed=seed)
    reject_external_fit(name, raw_model)
    if isinstance(raw_model, Regression):
        return raw_model
    if isinstance(raw_model, FineGray):
        if isinstance(raw_model.formula, str):
            return FineGrayRegression.from_formula(name, raw_model.formula)
        return FineGrayRegression.from_columns(name, raw_model.formula)
    if isinstance(raw_model, Fixed):
        return FixedModel(name, raw_model)
    if isinstance(raw_model, str):
        return Regression.from_formula(name, raw_model)
    if hasattr(raw_model, "fit"):
        return Estimator(name, raw_model, seed)
    if isinstance(raw_model, list | tuple | range):
        return Regression.from_columns(name, list(raw_model))
    if getattr(raw_model, "ndim", 0) == 1:
        if isinstance(raw_model, np.ndarray | pd.Series) and raw_model.dtype.kind == "f":
            raise TypeError(
                f"{name} holds numbers, not column names. Compare two models' risks with "
                "compare_models, or put these in a column of X and pass Fixed(column)."
            )
        return Regression.from_columns(name, raw_model.tolist())
    raise TypeError(
        f"{name} must be a list of column names, a formula such as '~ age + sex', a Fixed column "
        f"of risks or a scikit-learn estimator; got {type(raw_model).__name__}."
    )


def select_usable_rows(
    cohorts: Sequence[Cohort], outcome: str, models: Iterable[Model], nan_policy: str, check_cohorts: bool
) -> list[CohortRows]:
    """Return the usable rows of each cohort.

    The first cohort must contain both classes; with ``check_cohorts``, so must the others.
    """
    cohort_rows: list[CohortRows] = []
    for name, table, outcomes in cohorts:
        with prefix_errors(name, outcome):
            cohort_outcome = outcomes[outcome]
            require_horizon(cohort_outcome)
            if (
                cohort_rows
                and None not in (cohort_outcome.horizon, cohort_rows[0].outcome.horizon)
                and not math.isclose(cohort_outcome.horizon or 0, cohort_rows[0].outcome.horizon or 0)
            ):
                raise ValueError(
                    f"The outcome has horizon={cohort_outcome.horizon:g}, but the models are "
                    f"fitted for horizon={cohort_rows[0].outcome.horizon:g}. Give every cohort "
                    "the same horizon."
                )
            follow_up = cohort_outcome.follow_up
            table = replace(table, entry=None if follow_up is None else follow_up.entry)
            required_columns = {column.name: column for model in models for column in model.get_required_columns(table)}
            columns = [table.as_column(), *required_columns.values()]
            cohort_rows.append(
                CohortRows(
                    table,
                    cohort_outcome,
                    *build_design(cohort_outcome, columns, nan_policy, check=check_cohorts or not cohort_rows),
                )
            )
    return cohort_rows
