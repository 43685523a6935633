"""Residuals of the score equations that a regression fitted to the evaluated rows would solve.

With residuals r and the linear predictor x (the logit, or log(-log(1 - risk)) for Cox), a fit by
maximum likelihood has

    level = sum of r = 0        slope = sum of r (x - mean x) = 0

A penalty that excludes the intercept keeps the level at 0 and makes the slope positive. A Cox
model's martingale residuals always sum to 0. Its level is the number of events times 1 - H,
where H is the baseline hazard by the horizon that these rows give to x as an offset.

Each candidate weighting and regression family is evaluated. Most held-out risks are
excluded by a screen on the level, before the slope is computed.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import erf, logit

from ..arrays import Floats, compute_suffix_sums, dot
from ..data.design import EVENT, Design
from ..data.validation import sum_by_class
from ..solvers import cox
from ..solvers.cox import RiskSets
from ..solvers.logistic import expit

SOLVER_TOLERANCE = 1.1e-4  # for each row: scikit-learn stops when the mean residual is under 1e-4
STRICT_LEVEL_TOLERANCE = 0.05  # out-of-fold risks seldom leave a level this small, whatever the number of rows
LOOSE_LEVEL_TOLERANCE, _MAX_STANDARDISED_LEVEL = 3.0, 0.1  # and seldom one beyond these
ROUNDING_ERROR_MULTIPLE = 4  # standard errors
ROUNDING_TOLERANCE = 1e-9  # the fraction of a variance that rounding error may leave unexplained
_MIN_PROBABILITY = 1e-5  # so that one sum that is 0 by symmetry cannot trigger detection
_PROBABILITY_EPSILON = 1e-15
_SATURATED_LOG_HAZARD_EXCESS = 0.3  # approximate mean and SD of the excess log hazard where a risk is 1
_ROUNDING_UNITS = (0.1, 0.01, 0.001, 0.0001)
_FLOAT32_EPSILON = 1e-7  # its rounding error near 1
_N_SCREENING_VALUES = 16
_MAX_DISCRETE_VALUES = 32


class ScoreEquationResiduals(NamedTuple):
    """The score-equation residuals of one model under one candidate fit."""

    level: float
    slope: float
    level_rounding: float  # the standard error that rounding the risks adds
    slope_rounding: float
    predictor: Floats  # centred
    residual: Floats  # weighted
    level_contributions: Floats  # each row's contribution to the level


def compute_level_threshold(design: Design) -> float:
    """Return the largest absolute level that passes the screen."""
    error = math.sqrt(design.n_events * (1 - design.n_events / (design.n + 1)))
    return min(max(LOOSE_LEVEL_TOLERANCE, SOLVER_TOLERANCE * design.n), _MAX_STANDARDISED_LEVEL * error)


def compute_held_out_probabilities(design: Design, sums: Sequence[tuple[float, float, Floats]]) -> list[float]:
    """Return the probability of each sum being this small on held-out rows, given earlier sums.

    ``sums`` holds (total, rounding error, row contributions). Contributions are centred within
    each class, because a stratified split fixes the number of events.
    """
    orthonormal_sums: list[tuple[float, Floats]] = []
    probabilities = []
    for total, rounding, contributions in sums:
        centred = contributions.copy()
        for class_rows in (centred[: design.n_events], centred[design.n_events :]):
            class_rows -= class_rows.sum() / max(len(class_rows), 1)
        for other_total, other in orthonormal_sums:
            projection = float(dot(centred, other))
            total, centred = total - projection * other_total, centred - projection * other
        standard_error = math.sqrt(dot(centred, centred))
        if standard_error**2 > ROUNDING_TOLERANCE * dot(contributions, contributions):
            orthonormal_sums.append((total / standard_error, centred / standard_error))
            z = max(abs(total), rounding) / standard_error
            probabilities.append(max(float(erf(z / math.sqrt(2))), _MIN_PROBABILITY))
        else:
            probabilities.append(1.0)
    return probabilities


def _passes_level_screen(design: Design, levels: Sequence[float]) -> bool:
    """Return whether both levels are within the threshold, or one within the strict tolerance."""
    absolute_levels = [abs(level) for level in levels]
    return max(absolute_levels) <= compute_level_threshold(design) or min(absolute_levels) <= STRICT_LEVEL_TOLERANCE


def detect_rounding_unit(risk: Floats) -> float:
    """Return the unit to which the risks were rounded, or 0 if they were not."""

    def is_on_grid(grid: float, values: Floats) -> bool:
        return bool((np.abs(values - grid * (values / grid).round()) < _FLOAT32_EPSILON).all())

    return next(
        (grid for grid in _ROUNDING_UNITS if is_on_grid(grid, risk[:_N_SCREENING_VALUES]) and is_on_grid(grid, risk)),
        0.0,
    )


def clip_probabilities(risk: Floats) -> Floats:
    """Replace a risk rounded to 0 or 1 by the midpoint of its rounding interval."""
    if risk.min() > 0 and risk.max() < 1:
        return risk
    margin = detect_rounding_unit(risk) / 4 or _PROBABILITY_EPSILON
    return risk.clip(margin, 1 - margin)


def compute_cumulative_hazard(risk: Floats) -> Floats:
    """Return -log(1 - risk). Cox risks often round to 1, which only bounds the hazard below."""
    hazard = -np.log1p(-clip_probabilities(risk))
    hazard[risk == 1] *= math.exp(_SATURATED_LOG_HAZARD_EXCESS)
    return hazard


def _estimate_rounding_error(risk: Floats) -> float:
    """Return a risk's standard error from rounding, inflated if few distinct values occur."""
    grid = detect_rounding_unit(risk)
    if not grid:
        return 0.0
    n_values = len(np.unique(risk))
    return grid * math.sqrt((len(risk) / n_values if n_values <= _MAX_DISCRETE_VALUES else 1) / 12)


def _build_score_residuals(
    level: float,
    level_contributions: Floats,
    predictor: Floats,
    residual: Floats,
    information: Floats,
    error: Floats | float,
) -> ScoreEquationResiduals:
    """Build the residuals. ``error`` is each linear predictor's standard error from rounding."""
    centred = predictor - predictor.mean()
    perturbations = (error * information, error * (residual - information * centred))
    level_error, slope_error = (math.sqrt(dot(rows, rows)) for rows in perturbations)
    slope = float(dot(residual, centred))
    return ScoreEquationResiduals(float(level), slope, level_error, slope_error, centred, residual, level_contributions)


def _compute_logistic_residuals(
    design: Design, risk: Floats, weight: Floats | float, shift: float = 0
) -> ScoreEquationResiduals:
    clipped_risk = clip_probabilities(risk)
    predictor = np.log(clipped_risk / (1 - clipped_risk)) + shift
    fitted = expit(predictor)
    residual: Floats = (np.arange(design.n) < design.n_events) - fitted
    residual *= weight
    error = _estimate_rounding_error(risk) / (clipped_risk * (1 - clipped_risk))
    information = weight * fitted * (1 - fitted)
    return _build_score_residuals(residual.sum(), residual, predictor, residual, information, error)


def iter_logistic_residuals(design: Design, risks: Sequence[Floats]) -> Iterator[list[ScoreEquationResiduals]]:
    """Yield the models' logistic score residuals for each weighting that passes the screen."""
    n, n_events, prevalence = design.n, design.n_events, design.summary.prevalence
    sums = [sum_by_class(design, risk) for risk in risks]
    if _passes_level_screen(design, [n_events - events - nonevents for events, nonevents in sums]):
        yield [_compute_logistic_residuals(design, risk, 1.0) for risk in risks]
    # scikit-learn's class_weight="balanced"
    levels = [n / 2 * (1 - events / n_events - nonevents / (n - n_events)) for events, nonevents in sums]
    if 2 * n_events != n and _passes_level_screen(design, levels):
        weight = n / 2 / np.repeat([n_events, n - n_events], [n_events, n - n_events])
        yield [_compute_logistic_residuals(design, risk, weight) for risk in risks]
    if design.sampling_weights is not None or prevalence is not None:
        weight, events = design.weights.get_known_weights(), design.weights.get_class_totals()[0]
        if _passes_level_screen(design, [float(events - dot(weight, risk)) for risk in risks]):
            yield [_compute_logistic_residuals(design, risk, weight) for risk in risks]
    if prevalence is not None:  # fitted to the sample, then moved to the population's scale
        shift = float(logit(n_events / n) - logit(prevalence))
        odds = math.exp(shift)
        levels = [n_events - (odds * risk / (1 + (odds - 1) * risk)).sum() for risk in risks]
        if _passes_level_screen(design, levels):
            yield [_compute_logistic_residuals(design, risk, 1.0, shift) for risk in risks]


def _compute_min_cox_levels(design: Design, risks: Sequence[Floats], weight: Floats) -> list[float]:
    """Return a lower bound on each level over all tie methods, sorting only the early rows."""
    assert design.follow_up is not None and design.summary.horizon is not None
    early = design.follow_up.time <= design.summary.horizon
    rows = np.flatnonzero(early)
    rows = rows[np.argsort(design.follow_up.time[rows])]
    time, events = design.follow_up.time[rows], np.flatnonzero(rows < design.n_events)
    tie_start, tie_end = (time.searchsorted(time[events], side) for side in ("left", "right"))
    event_weight, levels = weight[rows[events]], []
    # lifelines interpolates, and so may add most of the step at the next time.
    next_time = np.where(early, np.inf, design.follow_up.time).min()
    next_weight = weight[design.follow_up.time == next_time].sum()
    for risk in risks:
        hazard = compute_cumulative_hazard(risk) * weight
        early_hazard = hazard[rows]
        at_risk = np.append(compute_suffix_sums(early_hazard), 0) + max(hazard.sum() - early_hazard.sum(), 0)
        min_hazard = dot(event_weight, 1 / at_risk[tie_start])
        max_hazard = dot(event_weight, 1 / (at_risk[tie_end] + early_hazard[events]))
        max_hazard += next_weight / at_risk[-1] if next_weight else 0
        levels.append(float(event_weight.sum() * max(min_hazard - 1, 1 - max_hazard, 0)))
    return levels


def _compute_cox_residuals(
    design: Design, risk_sets: RiskSets, weight: Floats, predictor: Floats, error: Floats | float
) -> ScoreEquationResiduals:
    assert design.follow_up is not None
    time, cause = design.follow_up.time, design.follow_up.cause
    horizon = np.inf if design.summary.horizon is None else design.summary.horizon
    increments = cox.compute_baseline_hazard(predictor[None], risk_sets, weight[None])[0]
    cumulative = np.concatenate([[0], np.cumsum(increments)])
    at_exit, by_horizon = (cumulative[risk_sets.times.searchsorted(t, "right")] for t in (time, horizon))
    relative_hazards = weight * cox.compute_relative_hazard(predictor)
    expected = cox.compute_expected_events(predictor, risk_sets, weight)
    events = weight * (np.arange(design.n) < design.n_events)
    level_contributions = events - relative_hazards * np.minimum(at_exit, by_horizon)
    hazards = [by_horizon]
    if (late := time > horizon).any() and not late.all():  # as lifelines interpolates
        neighbour_rows = [np.where(late, -np.inf, time).argmax(), np.where(late, time, np.inf).argmin()]
        hazards.append(np.interp(horizon, time[neighbour_rows], at_exit[neighbour_rows]))
    level = events.sum() * min((1 - hazard for hazard in hazards), key=abs)
    residual = weight * (cause == EVENT) - expected
    return _build_score_residuals(level, level_contributions, predictor, residual, expected, error)


def build_tie_variants(design: Design) -> list[RiskSets]:
    assert design.follow_up is not None
    return RiskSets(design.follow_up.time, design.follow_up.cause == EVENT).get_tie_variants()


def _minimise_over_tie_methods(
    design: Design, weight: Floats, models: Sequence[tuple[Floats, Floats | float]]
) -> list[ScoreEquationResiduals]:
    """Take the smaller of the Efron and Breslow residuals, separately for level and slope.

    lifelines fits with Efron's method but computes its baseline with Breslow's.
    """
    risk_set_variants, best_fits = build_tie_variants(design), []
    for model in models:
        candidates = [_compute_cox_residuals(design, risk_sets, weight, *model) for risk_sets in risk_set_variants]
        level = min((candidate.level for candidate in candidates), key=abs)
        best_fits.append(min(candidates, key=lambda candidate: abs(candidate.slope))._replace(level=level))
    return best_fits


def get_candidate_cox_weights(design: Design) -> list[Floats]:
    return [np.ones(design.n), *([] if design.sampling_weights is None else [design.sampling_weights])]


def iter_cox_residuals(design: Design, risks: Sequence[Floats]) -> Iterator[list[ScoreEquationResiduals]]:
    """Yield the models' Cox score residuals for each weighting that passes the screen."""
    for weight in get_candidate_cox_weights(design):
        if _passes_level_screen(design, _compute_min_cox_levels(design, risks, weight)):
            models = []
            for risk in risks:
                hazard, rounding = compute_cumulative_hazard(risk), _estimate_rounding_error(risk)
                error = np.where(risk == 1, _SATURATED_LOG_HAZARD_EXCESS / 2, rounding / ((1 - risk) * hazard))
                models.append((np.log(hazard), error))
            yield _minimise_over_tie_methods(design, weight, models)


def compute_cox_slope(
    design: Design, risk_set_variants: Sequence[RiskSets], weight: Floats, predictor: Floats
) -> tuple[float, Floats]:
    """Return the slope nearest to 0 over the tie methods, and its row contributions."""
    assert design.follow_up is not None
    centred, events = predictor - predictor.mean(), weight * (design.follow_up.cause == EVENT)
    contributions = (
        (events - cox.compute_expected_events(centred, risk_sets, weight)) * centred for risk_sets in risk_set_variants
    )
    return min(((float(rows.sum()), rows) for rows in contributions), key=lambda candidate: abs(candidate[0]))
