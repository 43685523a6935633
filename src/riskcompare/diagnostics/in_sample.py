"""Detection of in-sample risks: predictions of models fitted to the evaluated rows.

On held-out rows, a regression's level and slope (see `score_equations`) differ from 0 by about
their standard errors. On training rows they differ only by the solver tolerance and the penalty.
Pooled out-of-fold risks are intermediate: a level under about 1, and a slope of about -1 per
parameter. They must not be classified as in-sample.

Forests and boosted models are detected by `is_memorised`. A calibrated model misclassifies, at a
threshold of 1/2, an expected sum of min(risk, 1 - risk) rows. An overfitted model misclassifies
far fewer training rows. So does an underconfident model on new rows, but its mean risk is biased,
or none of its risks is near 0 or 1.

The thresholds were set by simulation: python -m evidence.simulations in-sample.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Literal

import numpy as np

from ..arrays import Floats, dot, ignore_float_errors
from ..data.design import Design
from ..data.scores import ScorePair
from ..data.validation import are_risks, sum_by_class
from ..solvers.logistic import expit
from .score_equations import (
    LOOSE_LEVEL_TOLERANCE,
    ROUNDING_ERROR_MULTIPLE,
    ROUNDING_TOLERANCE,
    SOLVER_TOLERANCE,
    STRICT_LEVEL_TOLERANCE,
    ScoreEquationResiduals,
    build_tie_variants,
    compute_cox_slope,
    compute_cumulative_hazard,
    compute_held_out_probabilities,
    compute_level_threshold,
    get_candidate_cox_weights,
    iter_cox_residuals,
    iter_logistic_residuals,
)

type RiskSource = Literal["held-out", "regression", "memorised"]
IN_SAMPLE_SOURCES = ("regression", "memorised")

# Thresholds on the product of the probabilities that held-out risks solve each equation so closely.
_BOTH_STRICT_THRESHOLD, _BOTH_LOOSE_THRESHOLD, _ONE_STRICT_THRESHOLD, _EXACT_FIT_THRESHOLD = 1e-3, 1e-4, 6e-4, 1e-8
_SLOPE_TOLERANCE, _MAX_SLOPE_TOLERANCE = 0.02, 0.5
_MAX_CLEAR_FIT_LEVEL, _MAX_CLEAR_FIT_SLOPE = (3 * STRICT_LEVEL_TOLERANCE, 2.0)  # a level; a penalty's slope
_MAX_LIKELIHOOD_RATIO = 100  # a likelihood ratio above which optimism is negligible
_MIN_ROWS = 30  # with fewer rows, only an exact fit is detected
_COX_SLOPE_THRESHOLD = 1e-3  # a probability
_N_SCREENING_VALUES = 8


def _compute_joint_probability(design: Design, *models: ScoreEquationResiduals) -> float:
    levels = [(model.level, model.level_rounding, model.level_contributions) for model in models]
    slopes = [(model.slope, model.slope_rounding, model.residual * model.predictor) for model in models]
    return math.prod(compute_held_out_probabilities(design, levels) + compute_held_out_probabilities(design, slopes))


def _solves_score_equations(design: Design, model: ScoreEquationResiduals, *, strict: bool) -> bool:
    """Return whether level = 0 and slope >= 0, within solver tolerance and rounding error."""
    level_tolerance = SOLVER_TOLERANCE * design.n
    slope_tolerance = _SLOPE_TOLERANCE + 2 * level_tolerance
    if strict:
        level_tolerance, slope_tolerance = (
            min(level_tolerance, STRICT_LEVEL_TOLERANCE),
            min(slope_tolerance, _MAX_SLOPE_TOLERANCE),
        )
    return (
        abs(model.level) <= level_tolerance + ROUNDING_ERROR_MULTIPLE * model.level_rounding
        and model.slope >= -slope_tolerance - ROUNDING_ERROR_MULTIPLE * model.slope_rounding
    )


def _compute_cross_slopes(old: ScoreEquationResiduals, new: ScoreEquationResiduals) -> tuple[float, float]:
    """Return each model's residuals times the change in linear predictor, new model first.

    For nested fits the first is 0 or a penalty, and the second is about the likelihood ratio. Out
    of fold, each added term contributes about -1 to the first, and the same to the slope.
    """
    change = new.predictor - old.predictor
    return float(dot(new.residual, change)), float(dot(old.residual, change))


def _are_both_in_sample(
    design: Design, old: ScoreEquationResiduals, new: ScoreEquationResiduals, probability: float
) -> bool:
    new_cross_slope, old_cross_slope = _compute_cross_slopes(old, new)
    nested = new_cross_slope >= -STRICT_LEVEL_TOLERANCE - ROUNDING_ERROR_MULTIPLE * max(
        old.slope_rounding, new.slope_rounding
    )
    if all(_solves_score_equations(design, model, strict=True) for model in (old, new)):
        return probability < _BOTH_STRICT_THRESHOLD and (nested or new.slope - old.slope > new_cross_slope / 2)
    if not (nested and all(_solves_score_equations(design, model, strict=False) for model in (old, new))):
        return False
    # In a large sample a loose solver's level is no smaller than an out-of-fold one, and a
    # penalty on a large gain masks the -1. Such a gain has negligible optimism.
    is_clear_fit = all(
        abs(model.level) < _MAX_CLEAR_FIT_LEVEL and 0 < model.slope < _MAX_CLEAR_FIT_SLOPE for model in (old, new)
    )
    return probability < _BOTH_LOOSE_THRESHOLD and (old_cross_slope < _MAX_LIKELIHOOD_RATIO or is_clear_fit)


def _is_recalibration(old: ScoreEquationResiduals, new: ScoreEquationResiduals) -> bool:
    """Return whether one model is a recalibration of the other, which has negligible optimism."""
    a, b = old.predictor, new.predictor
    varies = min(np.ptp(a), np.ptp(b)) > 0
    return bool(varies and dot(a, b) ** 2 > (1 - ROUNDING_TOLERANCE) * dot(a, a) * dot(b, b))


def _classify_score_residuals(design: Design, old: ScoreEquationResiduals, new: ScoreEquationResiduals) -> RiskSource:
    if _is_recalibration(old, new):
        return "held-out"
    max_level, is_small_sample = max(abs(old.level), abs(new.level)), design.n < _MIN_ROWS
    solved_models = [model for model in (old, new) if _solves_score_equations(design, model, strict=True)]
    # One model suffices, unless the other's level is consistent with both being out of fold.
    single_model_threshold = (
        _EXACT_FIT_THRESHOLD if is_small_sample or max_level <= LOOSE_LEVEL_TOLERANCE else _ONE_STRICT_THRESHOLD
    )
    if any(_compute_joint_probability(design, model) < single_model_threshold for model in solved_models):
        return "regression"
    if is_small_sample or max_level > compute_level_threshold(design):
        return "held-out"
    is_in_sample = _are_both_in_sample(design, old, new, _compute_joint_probability(design, old, new))
    return "regression" if is_in_sample else "held-out"


def _passes_probability_screen(values: Floats) -> bool:
    end_values = values[:_N_SCREENING_VALUES].tolist() + values[-_N_SCREENING_VALUES:].tolist()
    return bool(min(end_values) >= 0 and max(end_values) <= 1)


def _classify_cox_scores(design: Design, scores: Sequence[Floats]) -> RiskSource:
    """Classify Cox scores by the slope alone, which detects only unpenalised fits."""
    transforms: list[Callable[[Floats], Floats]] = [np.asarray]
    if all(map(are_risks, scores)):
        transforms.append(lambda score: np.log(compute_cumulative_hazard(score)))
    if all(score.min() > 0 for score in scores):
        transforms.append(np.log)
    risk_set_variants = build_tie_variants(design)
    for transform, weight in product(transforms, get_candidate_cox_weights(design)):
        slopes = (compute_cox_slope(design, risk_set_variants, weight, transform(score)) for score in scores)
        probabilities = (compute_held_out_probabilities(design, [(slope, 0.0, rows)])[0] for slope, rows in slopes)
        if all(probability < _COX_SLOPE_THRESHOLD for probability in probabilities):
            return "regression"
    return "held-out"


def _iter_candidate_fits(design: Design, risks: Sequence[Floats]) -> Iterator[list[ScoreEquationResiduals]]:
    if design.n_known == design.n:
        yield from iter_logistic_residuals(design, risks)
    if design.follow_up is not None:
        yield from iter_cox_residuals(design, risks)


@ignore_float_errors
def detect_risk_source(score_pair: ScorePair) -> RiskSource:
    """Detect the source of the risks. Scores outside [0, 1] are treated as logits."""
    design, old, new = score_pair.design, score_pair.old.values, score_pair.new.values
    if score_pair.is_identical:
        return "held-out"
    if design.follow_up is not None:
        if design.summary.horizon is None or not (are_risks(old) and are_risks(new)):
            return _classify_cox_scores(design, [old, new])
    elif not (_passes_probability_screen(old) and _passes_probability_screen(new)):
        old, new = expit(old), expit(new)
    if is_memorised(design, new, old) or is_memorised(design, old, new):
        return "memorised"
    sources = (_classify_score_residuals(design, *equations) for equations in _iter_candidate_fits(design, [old, new]))
    return "regression" if "regression" in sources else "held-out"


@ignore_float_errors
def is_in_sample(design: Design, risk: Floats) -> bool:
    """Return whether one model's risks, without those of another, are recognised as in-sample."""
    threshold = _EXACT_FIT_THRESHOLD if design.n < _MIN_ROWS else _ONE_STRICT_THRESHOLD
    return is_memorised(design, risk, risk) or any(
        _solves_score_equations(design, model, strict=True) and _compute_joint_probability(design, model) < threshold
        for (model,) in _iter_candidate_fits(design, [risk])
    )


_MIN_EXPECTED_ERRORS, _MIN_EXPECTED_ERROR_FRACTION = 8, 0.15  # a fraction of the minority class
_MEMORISED_ERROR_RATIO, _OVERFITTED_ERROR_RATIO = 0.05, 0.6  # ratios of observed to expected errors
_SCREENING_ERROR_RATIO = 0.4
_CONFIDENT_RISK_MARGIN, _MEAN_RISK_TOLERANCE, _LEVEL_PROBABILITY_THRESHOLD = 0.05, 0.1, 2e-3


def is_memorised(design: Design, risk: Floats, other_risk: Floats) -> bool:
    """Return whether ``risk`` has too few classification errors to be out-of-sample."""
    events, nonevents = design.split(risk)
    n_false_negatives = np.count_nonzero(events < 0.5)
    if n_false_negatives > _OVERFITTED_ERROR_RATIO * len(events):  # a weak model, which is the usual case
        return False
    n_errors = n_false_negatives + np.count_nonzero(nonevents >= 0.5)
    event_risk_sum, nonevent_risk_sum = sum_by_class(design, risk)
    # For calibrated risks, the total absolute residual is at most twice the expected errors.
    if n_errors > _SCREENING_ERROR_RATIO * (len(events) - event_risk_sum + nonevent_risk_sum):
        return False
    known_risk = risk[: design.n_known]
    error_probability = np.minimum(known_risk, 1 - known_risk)
    expected_errors, min_expected_errors = (
        error_probability.sum(),
        _MIN_EXPECTED_ERROR_FRACTION * min(len(events), len(nonevents)),
    )
    if (
        expected_errors < max(_MIN_EXPECTED_ERRORS, min_expected_errors)
        or not 0 <= error_probability.min() < _CONFIDENT_RISK_MARGIN
    ):
        return False
    weight = design.weights.get_known_weights() if design.n_known < design.n else np.ones(design.n)
    outcome = np.arange(design.n_known) < design.n_events
    residual = weight * (outcome - known_risk)
    level = abs(residual.sum())
    if n_errors <= _MEMORISED_ERROR_RATIO * expected_errors:
        return bool(level <= max(math.sqrt(expected_errors), _MEAN_RISK_TOLERANCE * expected_errors))
    if n_errors > min(_OVERFITTED_ERROR_RATIO * expected_errors, expected_errors - 4 * math.sqrt(expected_errors)):
        return False
    # Boosting overfits less, but leaves both models' levels near 0.
    other_residual = weight * (outcome - other_risk[: design.n_known])
    max_level = max(level, abs(other_residual.sum()))
    probabilities = compute_held_out_probabilities(
        design, [(0, max_level, residual), (0, 2 * max_level, other_residual)]
    )
    return math.prod(probabilities) < _LEVEL_PROBABILITY_THRESHOLD
