"""Validation of outcomes and scores, and detection of risks on the wrong scale.

Two scale errors are detected. Survival probabilities are lower among events than non-events.
Risks from a model fitted to a case-control sample average to the sample's event fraction instead
of the prevalence.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit, stdtrit

from ..arrays import Floats, Ints, ignore_float_errors, weighted_mean
from ..formatting import format_values
from ..messages import Note
from .categories import get_positive_value, read_levels
from .censoring_selection import select_censoring_model
from .columns import Column, find_complete_rows
from .design import Design
from .outcomes import Outcome, as_outcome, read_groups
from .scores import Predictors, ScorePair, Scores, ScoreSet

type OutcomeLike = ArrayLike | Outcome

_EPSILON_MULTIPLE = 2  # times the type's epsilon: two to four units in the last place
_MAX_POINT_SCORE = 20  # Integers up to this are treated as a point score, not percentages.


_RAW_SCORE_HINT = (
    "To compare raw markers, points or grades, pass scale='score' to compare_models, compare_many or Fixed; "
    "to turn them into risks, fit a model to each with compare_estimators."
)


_PROBABILITY_SUM_TOLERANCE = 1e-5  # For two probabilities stored to six decimals.


def _select_event_column(column: Column, event_is_larger_label: bool) -> Column:
    """Validate two-column ``predict_proba`` output and return column 1."""
    missing = column.missing[:, 0] | column.missing[:, 1]
    if (np.abs(column.values[~missing].sum(axis=1) - 1) > _PROBABILITY_SUM_TOLERANCE + 4 * column.epsilon).any():
        raise ValueError(
            f"{column.name} has two columns, but its rows do not sum to 1 as predict_proba's do. "
            "Pass the one column that holds the event's risk."
        )
    if not event_is_larger_label:
        raise ValueError(
            f"{column.name} has two columns and pos_label is not the larger label, so it is "
            f"unclear which is the event's. Pass that column alone, as in {column.name}[:, 0]."
        )
    return column._replace(values=column.values[:, 1].copy(), missing=missing)


def _check_unit_interval(column: Column) -> Column:
    if column.levels:
        raise ValueError(
            f"{column.name} must hold risks from 0 to 1; it is an ordered categorical with the "
            f"levels {format_values(column.levels.values())}. {_RAW_SCORE_HINT}"
        )
    low, high = np.fmin.reduce(column.values), np.fmax.reduce(column.values)
    if not (low < 0 or high > 1):
        return column
    tolerance = _EPSILON_MULTIPLE * column.epsilon
    if low >= -tolerance and high <= 1 + tolerance:
        return column._replace(values=column.values.clip(0, 1))
    is_point_score = not (column.values[~column.missing] % 1).any() and high <= _MAX_POINT_SCORE
    hints = [_RAW_SCORE_HINT]
    if low < 0 and not is_point_score:
        hints.append("If they are logits, convert them with scipy.special.expit.")
    elif high <= 100 and not is_point_score:
        hints.append("If they are percentages, divide them by 100.")
    raise ValueError(
        f"{column.name} must hold risks from 0 to 1; its values run from {low:.10g} to {high:.10g}. {' '.join(hints)}"
    )


def read_scores(name: str, data: object, *, risks: bool, larger_label: bool = True) -> Column:
    column = read_levels(name, data)
    if column.values.ndim == 2:
        column = _select_event_column(column, larger_label)
    return _check_unit_interval(column) if risks else column


def check_risks_increase(name: str, columns_by_horizon: Mapping[float, Column]) -> None:
    """Raise ValueError if one model's risks decrease from a horizon to the next in most complete rows."""
    for early, late in pairwise(sorted(columns_by_horizon)):
        change = columns_by_horizon[late].values - columns_by_horizon[early].values
        if np.count_nonzero(change < 0) > np.count_nonzero(~np.isnan(change)) / 2:
            raise ValueError(
                f"{name} falls from horizon {early:g} to {late:g} in most rows, which a risk "
                "cannot. Put its columns in the order of increasing horizon; if they are survival "
                "probabilities, pass 1 minus them."
            )


def build_design(
    outcome: Outcome, other_columns: Sequence[Column], nan_policy: str, *, check: bool = True
) -> tuple[Design, Ints]:
    """Return the design of the complete rows, and their input indices in design order."""
    is_complete = find_complete_rows([*outcome.columns, *other_columns], nan_policy)
    selected_rows = None if is_complete is None else np.flatnonzero(is_complete)
    design, rows = outcome.build_design(
        selected_rows, 0 if selected_rows is None else len(outcome) - len(selected_rows), check=check
    )
    if check and design.summary.n_clusters == 1:
        raise ValueError("groups has one cluster only; cluster errors need at least two.")
    return design, rows


def require_horizon(outcome: Outcome) -> None:
    if outcome.follow_up is not None and outcome.horizon is None:
        raise ValueError(
            "This measure requires a horizon: pass Survival(..., horizon=...). Only "
            "concordance and concordance_difference accept horizon=None."
        )


def build_score_set(
    design: Design,
    values: Mapping[str, Floats],
    epsilon: float = 0.0,
    predictors: Predictors = frozendict(),
    strata: Ints | None = None,
) -> ScoreSet:
    """Return `values`, which are in design order, as float64 with the tolerance of the least precise dtype.

    `epsilon` is the machine epsilon of the input, if `values` were already converted.
    """
    epsilon = max(epsilon, *(float(np.finfo(scores.dtype).eps) for scores in values.values()), math.ulp(1.0))
    converted = {name: scores.astype(float, copy=False) for name, scores in values.items()}
    return ScoreSet(design, converted, _EPSILON_MULTIPLE * epsilon, predictors, strata)


def read_score_set(design: Design, rows: Ints, columns: Mapping[str, Column], *, check: bool = True) -> ScoreSet:
    """Return the scores at `rows`. Pass ``check=False`` for a subset of validated data."""
    values = {name: column.values.take(rows) for name, column in columns.items()}
    design = select_censoring_model(design, [*values.values()], check=check)
    design = add_scale_notes(design, values) if check else design
    score_set = build_score_set(design, values, max(column.epsilon for column in columns.values()))
    for column, scores in zip(columns.values(), score_set.scores.values(), strict=True):
        scores.levels = column.levels or {}
        scores.positive_value = get_positive_value(scores.values, scores.levels)
    return score_set


def check_score_set(
    y_true: OutcomeLike,
    raw_scores: Mapping[str, object],
    pos_label: object,
    nan_policy: str,
    *,
    risks: bool = True,
    at_horizon: bool = True,
    strata: ArrayLike | None = None,
) -> ScoreSet:
    """Validate the outcome and scores. With ``risks=False``, any finite score is allowed."""
    outcome = as_outcome(y_true, pos_label)
    if at_horizon:
        require_horizon(outcome)
    columns = [
        read_scores(name, data, risks=risks, larger_label=outcome.event_is_larger_label)
        for name, data in raw_scores.items()
    ]
    codes = None if strata is None else read_groups("strata", strata)
    design, rows = build_design(outcome, columns if codes is None else [*columns, codes], nan_policy)
    score_set = read_score_set(design, rows, dict(zip(raw_scores, columns, strict=True)))
    row_strata = None if codes is None else codes.values[rows]
    for scores in score_set.scores.values():
        scores.strata = row_strata
    return score_set


def check_pair(
    y_true: OutcomeLike,
    risk_old: ArrayLike,
    risk_new: ArrayLike,
    pos_label: object,
    nan_policy: str,
    *,
    risks: bool = True,
    at_horizon: bool = True,
    strata: ArrayLike | None = None,
) -> ScorePair:
    raw_scores = {"risk_old": risk_old, "risk_new": risk_new}
    score_set = check_score_set(
        y_true, raw_scores, pos_label, nan_policy, risks=risks, at_horizon=at_horizon, strata=strata
    )
    return score_set.make_pair(*raw_scores)


def check_single(
    y_true: OutcomeLike,
    score: ArrayLike,
    pos_label: object,
    nan_policy: str,
    *,
    risks: bool = False,
    at_horizon: bool = True,
    strata: ArrayLike | None = None,
) -> Scores:
    name = "risk" if risks else "score"
    score_set = check_score_set(
        y_true, {name: score}, pos_label, nan_policy, risks=risks, at_horizon=at_horizon, strata=strata
    )
    return score_set.scores[name]


_REVERSAL_ALPHA = 0.005  # Probability of flagging an uninformative model as reversed.
_MEAN_DIFFERENCE_RTOL = 1e-9  # Rounding error of the means, relative to the largest score.
_MIN_LOGIT_SHIFT = 0.3  # in logits


def sum_by_class(design: Design, values: Floats) -> list[float]:
    """Return the sums of `values` over events and over non-events. Both must be non-empty."""
    return np.add.reduceat(values[: design.n_known], (0, design.n_events)).tolist()


def are_risks(values: Floats) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)


def _is_reversed(design: Design, values: Floats) -> bool:
    """Return whether non-events score higher than events, by a one-sided t-test.

    t > 1 suffices if the mean risk is also close to the non-event rate.
    """
    events, nonevents = design.split(values)
    mean_difference, scale = nonevents.mean() - events.mean(), np.abs(values).max()
    if not mean_difference > _MEAN_DIFFERENCE_RTOL * scale:
        return False
    class_sizes = np.array([len(events), len(nonevents)])
    variance = class_sizes @ [(events / scale).var(), (nonevents / scale).var()] / (class_sizes.sum() - 2)
    n_units = np.array(design.n_independent_units)
    t = mean_difference / scale / math.sqrt(variance * (1 / n_units).sum()) if variance else math.inf
    if t > -stdtrit(n_units.sum() - 2, _REVERSAL_ALPHA):
        return True
    event_rate, mean_score = design.weights.compute_event_rate(), values.mean()
    return bool(t > 1 and are_risks(values) and 4 * abs(1 - mean_score - event_rate) < abs(mean_score - event_rate))


def _is_on_sample_scale(design: Design, values: Floats, prevalence: float) -> bool:
    population_shift = logit(weighted_mean(design.weights.get_known_weights(), values)) - logit(prevalence)
    event_fraction = design.n_events / design.n
    sample_shift = logit(values.mean()) - logit(event_fraction)
    return bool(
        abs(population_shift) > max(_MIN_LOGIT_SHIFT, 2 * abs(sample_shift))
        and population_shift * (event_fraction - prevalence) > 0
        and are_risks(values)
        and ((values > 0) & (values < 1)).any()  # A binary test has no scale.
    )


@ignore_float_errors
def build_scale_notes(design: Design, scores: Mapping[str, Floats]) -> tuple[Note, ...]:
    """Return a note for each model whose scores appear to be on the wrong scale."""
    n_events, prevalence = design.n_events, design.summary.prevalence
    n_nonevents = design.n_known - n_events
    notes = []
    for name, values in scores.items() if n_events and n_nonevents else ():
        event_sum, nonevent_sum = sum_by_class(design, values)
        if event_sum / n_events < nonevent_sum / n_nonevents and _is_reversed(design, values):
            notes.append(Note("reversed", name=name))
        elif prevalence is not None and _is_on_sample_scale(design, values, prevalence):
            event_fraction = n_events / design.n
            notes.append(Note("case_control_scale", name=name, fraction=event_fraction, prevalence=prevalence))
    return tuple(notes)


def build_model_scale_notes(design: Design, model_name: str, risks: Floats) -> tuple[Note, ...]:
    """Return the notes of `build_scale_notes` for the risks that a fitted model predicts."""
    return build_scale_notes(design, {f"The risk from {model_name!r}": risks.astype(float, copy=False)})


def add_scale_notes(design: Design, scores: Mapping[str, Floats]) -> Design:
    notes = build_scale_notes(design, scores)
    return replace(design, notes=(*design.notes, *notes)) if notes else design
