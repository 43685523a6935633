"""SHAP values of fitted models, and each feature's contribution to the IDI between two models."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy import pandas as pd

from ..arguments import NanPolicy, check_count, reject_external_fit
from ..arrays import Floats, Ints, weighted_mean
from ..data.censoring_selection import select_censoring_model
from ..data.design import Design
from ..data.outcomes import Binary, Outcome, as_outcome, read_events
from ..data.table import read_table
from ..data.validation import OutcomeLike, build_design, build_model_scale_notes, require_horizon
from ..docstrings import fill_docstring
from ..formatting import format_values, pluralize
from ..inference.options import draw_seed
from ..messages import Note, format_notes
from ..results.explanation import AxisLabels, Explanation, ImprovementExplanation
from .game import CoalitionGame, ExplanationData, build_game, read_explanation_data
from .shapley import compute_shapley_values

_MAX_BACKGROUND_SIZE = 1_000_000


def _select_quantile_rows(risk: Floats, max_rows: int) -> Ints:
    """Return the median row of ``max_rows`` equal risk strata: less variable than a random draw."""
    if len(risk) <= max_rows:
        return np.arange(len(risk))
    midpoints = (np.arange(max_rows) + 0.5) * len(risk) / max_rows
    return np.argsort(risk, kind="stable")[midpoints.astype(np.intp)]


def _to_numeric_array(X: pd.DataFrame) -> Floats:
    numbers = np.full(X.shape, np.nan)
    for j, (_, column) in enumerate(X.items()):
        if pd.api.types.is_numeric_dtype(column):
            numbers[:, j] = column.to_numpy(dtype=float, na_value=np.nan)
    return numbers


def _explain_games(
    games: Sequence[CoalitionGame], rows: ExplanationData, max_rows: int, seed: int
) -> list[Explanation]:
    """Explain the models against the same background rows, so that they can be compared."""
    X, candidates = rows.X, rows.background_indices
    background = candidates[_select_quantile_rows(np.sum([game.risks[candidates] for game in games], axis=0), max_rows)]
    description = pluralize(len(candidates), "row") + (" given" if candidates[0] else " of X")
    if len(background) < len(candidates):
        description = f"{len(background):,} of the {description}, spread evenly over their risks"

    explanations = []
    for game in games:
        values, exact = compute_shapley_values(game, background, max_rows, seed)
        explanations.append(
            Explanation(
                base_value=float(game.risks[background].mean(dtype=np.float64)),
                method="exact" if exact else "sampled feature orders",
                background=description,
                _values=values,
                _feature_values=_to_numeric_array(X),
                _labels=AxisLabels(X.index.copy(), X.columns.copy()),
            )
        )
    return explanations


@fill_docstring
def explain(
    model: Any, X: Any, *, background: Any = None, max_background: int = 100, pos_label: object = None, rng: Any = 0
) -> Explanation:
    """SHAP values of a fitted model's risks, by the columns of X.

    A feature's value in a row is its marginal contribution to the predicted probability, averaged over
    permutations of the features. Absent features take the values of background rows. A row's values always sum
    to its risk minus ``base_value``. They are exact if the model uses up to six features; beyond that the
    permutations are sampled, each with its reverse.

    In a pipeline, the leading steps that treat columns one by one are run once, imputers among them. So an
    imputed value counts for its own feature, not for those it was imputed from. The rest of the model predicts
    about ``2 * features * max_background`` mixed copies of each row. That is slow if it holds a
    nearest-neighbour imputer, say within an ensemble.

    Parameters
    ----------
    model : fitted model
        A classifier, pipeline or search with ``predict_proba`` and two classes, or a model with
        ``predict_risk``, such as ``Comparison.models.new``. If it was fitted on a DataFrame, its columns are
        found in X by name, and X's other columns get 0.
    X : DataFrame or array
        The rows to explain, with any missing values or text that the model accepts.
    %(background)s
    %(max_background)s
    pos_label : optional
        The event's label in ``model.classes_``. Needed unless those are 0/1 or bool.
    %(permutation_rng)s

    Returns
    -------
    Explanation
        The SHAP values, and each feature's importance.

    Raises
    ------
    ValueError
        If ``X`` or ``background`` lacks a column of the model, or an option has an invalid value.
    TypeError
        If ``model`` has neither ``predict_proba`` nor ``predict_risk``.

    References
    ----------
    Lundberg and Lee (2017). A unified approach to interpreting model predictions. NeurIPS 30.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from riskcompare.datasets import load_leukemia
    >>> X = load_leukemia()
    >>> y = X.pop("died")
    >>> model = LogisticRegression().fit(X, y)
    >>> explain(model, X).importance.index[0]
    'consolidation'
    """
    max_rows, seed = (check_count("max_background", max_background, 1, _MAX_BACKGROUND_SIZE), draw_seed(rng))
    event = get_event_column("model", model, pos_label)
    rows = read_explanation_data(read_table("X", X), background)
    return _explain_games([build_game("model", model, event, rows)], rows, max_rows, seed)[0]


def _compute_class_mean_difference(design: Design, values: Floats) -> Floats:
    """Return the mean among events minus that among non-events, along the last axis."""
    event_values, nonevent_values = design.split(values)
    return weighted_mean(design.weights.event, event_values) - weighted_mean(design.weights.nonevent, nonevent_values)


@fill_docstring
def explain_improvement(
    old: Any,
    new: Any,
    X: Any,
    y: OutcomeLike,
    *,
    background: Any = None,
    max_background: int = 100,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
    rng: Any = 0,
) -> ImprovementExplanation:
    """Split the IDI of two fitted models among the features.

    With D the new model's SHAP value minus the old one's, on the probability scale, a feature's contribution is
    ``mean(D | event) - mean(D | non-event)``. A row's SHAP values sum to its risk less a constant, and the
    constants cancel, so the contributions sum to the `idi` on all the rows. A feature that neither model uses
    gets 0. One that both use can get a negative contribution, as when a new, correlated feature replaces part
    of its effect.

    The contributions describe the models, not causes. Use rows that neither model was fitted on: on training
    rows, overfitting counts as improvement.

    Parameters
    ----------
    old, new : fitted model
        As in `explain`, perhaps on different columns of X. A classifier's classes must be y's labels, or 0/1
        with 1 the event. A Cox model's risks are at y's horizon.
    X : DataFrame or array
        Every column that either model takes. Its missing values go to the models as they are.
    y : array-like, Binary or Survival
        The outcome of each row of X.
    %(background)s
    %(max_background)s
    %(pos_label)s
    nan_policy : {"raise", "omit"}, default "raise"
        ``"omit"`` drops the rows whose outcome is missing.
    %(permutation_rng)s

    Returns
    -------
    ImprovementExplanation
        Each feature's contribution, and both models' SHAP values against the same background rows.

    Raises
    ------
    ValueError
        If ``X`` lacks a column of either model, ``y`` is invalid, or an option has an invalid value.
    TypeError
        If a model has neither ``predict_proba`` nor ``predict_risk``.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from riskcompare.datasets import load_leukemia
    >>> X = load_leukemia()
    >>> y = X.pop("died")
    >>> old = LogisticRegression().fit(X[["wbc", "nodes"]], y)
    >>> new = LogisticRegression().fit(X, y)
    >>> explain_improvement(old, new, X, y).contributions.idxmax()
    'consolidation'
    """
    max_rows, seed = (check_count("max_background", max_background, 1, _MAX_BACKGROUND_SIZE), draw_seed(rng))
    table, outcome = read_table("X", X), as_outcome(y, pos_label)
    require_horizon(outcome)
    rows = read_explanation_data(table, background)
    design, row_indices = build_design(outcome, [table.as_column()], nan_policy)
    games, notes = [], list[Note]()
    for name, model in (("old", old), ("new", new)):
        event, is_assumed = match_event_column(name, model, outcome)
        games.append(build_game(name, model, event, rows, outcome.horizon))
        if is_assumed:
            check_direction(name, _compute_class_mean_difference(design, games[-1].risks[row_indices]), outcome)
        notes += build_model_scale_notes(design, name, games[-1].risks[row_indices])
    design = select_censoring_model(design, [game.risks[row_indices].astype(float) for game in games])
    old_explanation, new_explanation = _explain_games(games, rows, max_rows, seed)
    contributions = _compute_class_mean_difference(
        design, (new_explanation._values - old_explanation._values)[row_indices].T
    )
    return ImprovementExplanation(
        idi=float(contributions.sum()),
        old=old_explanation,
        new=new_explanation,
        n=design.n,
        n_events=design.n_events,
        notes=format_notes([*design.notes, *notes]),
        _contributions=contributions,
    )


def _get_classes(name: str, model: Any) -> list[Any] | None:
    reject_external_fit(name, model)
    if hasattr(model, "predict_risk"):
        return None
    if isinstance(model, type) or not hasattr(model, "predict_proba"):
        received = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
        raise TypeError(
            f"{name} must be a fitted classifier with predict_proba, or a model with predict_risk; "
            f"got {received}. If it gives only scores, wrap it in "
            "sklearn.calibration.CalibratedClassifierCV."
        )
    if not hasattr(model, "classes_"):
        raise ValueError(f"{name} has no classes_, so it is not fitted. Call its fit first.")
    classes: list[Any] = np.asarray(model.classes_).tolist()
    if len(classes) != 2:
        raise ValueError(
            f"{name} must have two classes; it has {len(classes):,}: {format_values(classes)}. "
            "Fit it on event or no event."
        )
    return classes


def get_event_column(name: str, model: Any, pos_label: object) -> int | None:
    if (classes := _get_classes(name, model)) is None:
        return None
    return int(read_events(f"{name}.classes_", classes, pos_label)[0].values.argmax())


def match_event_column(name: str, model: Any, outcome: Outcome) -> tuple[int | None, bool]:
    """Return the event's ``predict_proba`` column, and whether it is an assumption to check.

    XGBoost takes only 0/1. `validate` codes the event as 1, and a label encoder the last label.
    """
    if (classes := _get_classes(name, model)) is None:
        return None, False
    labels, event = set(read_events(name, classes, classes[0])[1]), outcome.labels[-1]
    if labels == set(outcome.labels):
        return get_event_column(name, model, event), False
    if labels == {0, 1}:
        last_label = max(outcome.labels, key=lambda label: (isinstance(label, str), label))
        return get_event_column(name, model, 1), event != last_label
    remedy = "With a Survival outcome, fit it on 1 for an event by the horizon and 0 otherwise."
    if isinstance(outcome, Binary):
        remedy = f"y has the labels {format_values(outcome.labels)}; code it as the model's outcome was."
    raise ValueError(f"{name} has the classes {format_values(classes)}, so it is unclear which is the event. {remedy}")


def check_direction(name: str, mean_difference: Floats, outcome: Outcome) -> None:
    """Raise if class 1's mean probability is lower among events than among non-events."""
    if mean_difference < 0:
        raise ValueError(
            f"{name} has the classes 0 and 1, and gives 1 less often where y is "
            f"{outcome.labels[-1]!r}, so it is unclear which is the event. Code y as the model's "
            "outcome was, and name the event's code in pos_label."
        )
