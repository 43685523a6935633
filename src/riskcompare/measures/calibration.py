"""Calibration intercept, slope and observed/expected.

    logit P(event) = intercept + logit(risk)
    logit P(event) = a + slope logit(risk)
    observed/expected = event rate / mean risk

Under censoring the event rate is weighted by 1 / G, which gives the Kaplan-Meier or Aalen-Johansen
risk if censoring is independent. The mean risk is that of all rows, censored ones included.

A risk of exactly 0 or 1 that equals the outcome contributes to neither likelihood.

The joint test of intercept 0 and slope 1 is Cox's likelihood ratio test for i.i.d. rows. Under any
other design it is Wald's, on the covariance of the influence values, referred to Hotelling's T².

References
----------
Cox (1958). Biometrika 45, 562-565.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from ..arguments import Method, NanPolicy, check_count
from ..arrays import Bools, Floats, dot, ignore_float_errors, stack_columns
from ..data.censoring import compute_whitening_matrix
from ..data.design import Gradient, Weights
from ..data.scores import Scores
from ..data.validation import OutcomeLike, check_single
from ..docstrings import fill_docstring
from ..evaluation.fixed_risks import evaluate_measure
from ..inference.influence import MAX_CV_VARIANCE_FACTOR, compute_effective_sizes
from ..inference.joint_test import estimate_variance_df, sum_influence_by_unit
from ..inference.measure import Measure, StatisticSpec
from ..inference.options import Bootstrap, check_options
from ..messages import Note, format_note, format_notes
from ..regression.nested_test import apply_hotelling_f
from ..report.labels import format_method
from ..results import Calibration, Estimate, HypothesisTest
from ..solvers import logistic
from ..solvers.newton import SolverResult
from .calibration_curve import compute_calibration_curve, compute_calibration_distances, select_bin_count

_QUANTITIES = (
    StatisticSpec("calibration_intercept", "Calibration intercept", null=0.0),
    StatisticSpec("calibration_slope", "Calibration slope", null=1.0, heavy_tailed=True),
    StatisticSpec("observed_expected", "Observed/expected", 0.0, rule="log", null=1.0),
)
_TOLERANCE = 1e-10
_RESAMPLE_TOLERANCE = 1e-6
_MIN_LOGIT_RANGE = 1e-5  # Logits with a smaller range are treated as constant.


def compute_observed_expected(event_rate: Floats, mean_risk: Floats) -> Floats:
    """Return ``event_rate / mean_risk``; NaN if ``mean_risk`` is 0."""
    return np.where(mean_risk > 0, event_rate / mean_risk, np.nan)


class Recalibration(Measure[Calibration]):
    """Logistic regression of the outcome on the logit of the risk (Cox, 1958)."""

    quantities, absolute_tolerance = _QUANTITIES, 10 * _TOLERANCE

    @ignore_float_errors
    def __init__(self, scores: Scores, n_bins: int | None = None) -> None:
        self.design, self._scores, self._n_bins = scores.design, scores, n_bins
        risk = scores.values[..., : self.design.n_known]
        self._x = np.ones((*risk.shape[:-1], 2, risk.shape[-1]))
        self._logit = np.log(risk / (1 - risk), out=self._x[..., 1, :])
        is_finite = np.isfinite(self._logit)
        self._has_finite_logit = None if is_finite.all() else is_finite
        self._has_infinite_loss: Bools | None = None
        if self._has_finite_logit is not None:
            self._has_infinite_loss = ~is_finite & (risk != (np.arange(risk.shape[-1]) < self.design.n_events))
            # Infinite logits get zero weight, so any value within the finite range is valid.
            median_logit = np.median(self._logit, axis=-1, keepdims=True)
            min_logit = np.where(is_finite, self._logit, np.inf).min(axis=-1, keepdims=True)
            fill_value = np.where(np.isfinite(median_logit), median_logit, np.nan_to_num(min_logit, posinf=0))
            np.copyto(self._logit, fill_value, where=~is_finite)
        # The logit is centred. It is the offset of both fits, and the second adds to its slope.
        self._centre = self._logit.mean(axis=-1, keepdims=True)
        self._logit -= self._centre
        self._has_slope = np.ptp(self._logit, axis=-1) > _MIN_LOGIT_RANGE
        self._coefficients = [self._centre, self._centre * [1, 0]]
        self._estimate: Floats | None = None
        self._model_variance = np.zeros(2)
        self._curve_fields: dict[str, Any] = {}

    def get_undefined_reason(self, quantity: StatisticSpec) -> Note:
        if quantity.measure == "observed_expected":
            return Note("zero_denominator")
        n_infinite_losses = 0 if self._has_infinite_loss is None else int(self._has_infinite_loss.sum())
        return Note("infinite_log_loss", n=n_infinite_losses) if n_infinite_losses else Note("no_slope")

    def tests_event_rate(self, quantity: StatisticSpec) -> bool:
        return quantity.measure != "calibration_slope"

    def _mask_infinite_logits(self, row_values: Floats) -> Floats:
        return row_values if self._has_finite_logit is None else row_values * self._has_finite_logit

    def _fit_regressions(self, weights: Weights, tolerance: float) -> tuple[Floats, list[SolverResult]]:
        row_weights = np.atleast_2d(weights.get_known_weights())
        if self._x.ndim == 3:
            row_weights = np.broadcast_to(row_weights, self._logit.shape)
        fit_weights = self._mask_infinite_logits(row_weights)
        is_defined = np.logical_and(*(class_weights.any(axis=1) for class_weights in self.design.split(fit_weights)))
        if self._has_infinite_loss is not None:
            is_defined &= ~((row_weights > 0) & self._has_infinite_loss).any(axis=1)
            fit_weights = np.where(is_defined[:, None], fit_weights, 1)
        fits = [
            logistic.fit(
                self._x[..., : start.shape[-1], :],
                self.design.n_events,
                fit_weights,
                start,
                offset=self._logit,
                tolerance=tolerance,
            )
            for start in self._coefficients
        ]
        intercept = fits[0].coefficients[:, 0] - self._centre[..., 0]
        intercept = np.where(is_defined & ~fits[0].separated, intercept, np.nan)
        slope = 1 + fits[1].coefficients[:, 1]
        slope = np.where(is_defined & self._has_slope & ~fits[1].separated, slope, np.nan)
        ratio = compute_observed_expected(*self._compute_rate_and_mean_risk(weights))
        return stack_columns(intercept, slope, np.atleast_1d(ratio)), fits

    def _compute_rate_and_mean_risk(self, weights: Weights) -> tuple[Floats, Floats]:
        row_weights = weights.get_known_weights() if weights.sampled is None else weights.sampled
        return weights.compute_event_rate(), dot(row_weights, self._scores.values) / row_weights.sum(axis=-1)

    def compute_pooled_estimate(self, by_repeat: Sequence[Self]) -> Floats:
        """Take observed/expected from the repeats, because the stacked rows omit the censored rows' risks."""
        totals = sum(m.design.n * np.array(m._compute_rate_and_mean_risk(m.design.weights)) for m in by_repeat)
        return np.append(self.compute_estimate()[:2], compute_observed_expected(*np.asarray(totals)))

    def compute_value(self, weights: Weights) -> Floats:
        return self._fit_regressions(weights, _RESAMPLE_TOLERANCE)[0]

    def compute_estimate(self) -> Floats:
        if self._estimate is None:
            (self._estimate,), fits = self._fit_regressions(self.design.weights, _TOLERANCE)
            # Resamples start from the full sample's fit.
            pairs = zip(self._coefficients, fits, strict=True)
            self._coefficients = [start if fit.separated[0] else fit.coefficients[0] for start, fit in pairs]
        return self._estimate

    def _linearise_last_coefficient(self, coefficients: Floats) -> tuple[Gradient, float]:
        """Return the gradient and the model-based variance of the last coefficient."""
        x, weight = (self._x[: len(coefficients)], self._mask_infinite_logits(self.design.weights.get_known_weights()))
        inverse, residual = logistic.linearise_fit(x, self.design.n_events, weight, coefficients, self._logit)
        residual = self._mask_infinite_logits(residual * np.einsum("i,in->n", inverse[-1], x))
        return Gradient(*self.design.split(residual)), inverse[-1, -1]

    def iter_gradients(self) -> Iterator[Gradient]:
        """Yield the gradients in the class weights. Under censoring, that of the ratio holds the mean risk fixed."""
        design, ratio = self.design, self.compute_estimate()[2]
        for i, coefficients in enumerate(self._coefficients):
            gradient, self._model_variance[i] = self._linearise_last_coefficient(coefficients)
            yield gradient
        mean_risk = self._compute_rate_and_mean_risk(design.weights)[1]
        event, nonevent = design.split(self._scores.values) if design.censoring is None else (mean_risk, mean_risk)
        expected = mean_risk * design.weights.compute_total_weight()
        yield Gradient((1 - ratio * event) / expected, -ratio * nonevent / expected)

    def iter_influence(self) -> Iterator[Floats]:
        influence, weights = super().iter_influence(), self.design.weights
        yield from islice(influence, 2)
        ratio_influence = next(influence)
        if self.design.censoring is not None:  # Add the influence through the mean risk, which does not involve G.
            assert weights.sampled is not None
            relative_risk = self._scores.values / self._compute_rate_and_mean_risk(weights)[1]
            ratio_influence -= (
                self.compute_estimate()[2] * (relative_risk - 1) * weights.sampled / weights.sampled.sum()
            )
        yield ratio_influence

    def compute_wald_variance(self, variance: Floats) -> Floats:
        """Return the regression's model-based variances if the rows are unweighted and i.i.d."""
        return stack_columns(*self._model_variance, variance[2]) if self.design.is_unweighted_iid else variance

    def _compute_likelihood_ratio(self) -> float:
        weight = self._mask_infinite_logits(self.design.weights.get_known_weights())[None]
        fitted_likelihood, null_likelihood = (
            logistic.evaluate_log_likelihood(self._x, self.design.n_events, weight, coefficients, self._logit)
            for coefficients in (self._coefficients[1], self._centre * [1, 0])
        )
        return max(2 * (fitted_likelihood - null_likelihood), 0.0)

    def _compute_joint_test(self, variance_factor: float) -> HypothesisTest:
        design, deviation = self.design, self.compute_estimate()[:2] - [0, 1]
        name = format_note(Note("calibration_ratio_test" if design.is_unweighted_iid else "calibration_wald_test"))
        empty_test = HypothesisTest(statistic=math.nan, pvalue=math.nan, df=2, method=name)
        if np.isnan(deviation).any():
            note = Note("undefined", label="The joint test", reason=self.get_undefined_reason(_QUANTITIES[1]))
            return replace(empty_test, notes=format_notes([note]))
        if design.is_unweighted_iid:
            statistic = self._compute_likelihood_ratio() / variance_factor
            return replace(empty_test, statistic=statistic, pvalue=float(chdtrc(2, statistic)))
        influence = np.fromiter(islice(self.iter_influence(), 2), (float, design.n), 2)
        influence = sum_influence_by_unit(design, influence, leverage=True)
        axes = compute_whitening_matrix(np.einsum("in,jn->ij", influence, influence))
        if len(axes) < 2 or min(design.n_independent_units) < 3:
            return replace(empty_test, notes=format_notes([Note("calibration_untested")]))
        statistic = float(np.sum((axes @ deviation) ** 2)) / variance_factor
        standardised = np.einsum("ij,jn->in", axes, influence)
        variance_df = estimate_variance_df(standardised, design.compute_max_df())
        return apply_hotelling_f(replace(empty_test, statistic=statistic), variance_df)

    @ignore_float_errors
    def build_result(self, estimates: list[Estimate]) -> Calibration:
        intercept, slope, ratio = estimates
        level, scheme = ratio.confidence_level, ratio.method_record.scheme
        if not self._curve_fields:  # Shared by the apparent and optimism-corrected results.
            class_sizes = compute_effective_sizes(self)
            n_bins = self._n_bins or select_bin_count(class_sizes)
            curve, smooth = compute_calibration_curve(self._scores, n_bins, level)
            test = self._compute_joint_test(MAX_CV_VARIANCE_FACTOR if scheme == "cv" else 1.0)
            distances = compute_calibration_distances(self._scores, smooth, class_sizes, level)
            distances = {name: _copy_design_description(distance, ratio) for name, distance in distances.items()}
            self._curve_fields = {"curve": curve, "test": test, **distances}
        calibration_result = Calibration(
            intercept=intercept, slope=slope, observed_expected=ratio, **self._curve_fields
        )
        return _label_as_apparent(calibration_result) if scheme == "optimism" else calibration_result


def _copy_design_description(distance: Estimate, template: Estimate) -> Estimate:
    """Return `distance` with the design description of `template`.

    Cross-validation pools its repeats as weights and clusters, which the study may not have.
    """
    method_record = distance.method_record._replace(
        censoring=template.method_record.censoring,
        weighted=template.method_record.weighted,
        clustered=template.method_record.clustered,
        has_sampling_strata=template.method_record.has_sampling_strata,
    )
    return replace(distance, method_record=method_record, method=format_method(method_record), design=template.design)


def _label_as_apparent(result: Calibration) -> Calibration:
    """Label the ICI, E50, E90 and joint test as apparent: they are not optimism-corrected."""
    note, labelled = format_note(Note("apparent_curve")), {}
    for name in ("ici", "e50", "e90", "test"):
        component = getattr(result, name)
        label_field = "method" if name == "test" else "label"
        changes = {label_field: f"{getattr(component, label_field)} (apparent)", "notes": (*component.notes, note)}
        labelled[name] = replace(component, **changes)
    return replace(result, **labelled)


@fill_docstring
def calibration(
    y_true: OutcomeLike,
    risk: ArrayLike,
    *,
    n_bins: int | None = None,
    method: Method | Bootstrap = "auto",
    confidence_level: float = 0.95,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
) -> Calibration:
    """Calibration intercept, slope, observed/expected and ICI, with the calibration curve.

    The intercept is fitted with the slope fixed at 1, and the slope with a free intercept, both on the logit of
    the risk. They are NaN if an event has risk 0 or a non-event has risk 1. The joint test, and the intervals
    of the ICI, E50 and E90, do not depend on ``method``.

    For a `Survival` outcome the slope is that of the logit of the risk by the horizon, not that of a Cox model's
    linear predictor. Observed/expected is the Kaplan-Meier or Aalen-Johansen risk (with a censoring model, the
    weighted event rate) divided by the mean of all the risks.

    Parameters
    ----------
    %(y_true)s
    risk : array-like
        The predicted probability of the event, from 0 to 1.
    n_bins : int, optional
        The maximum number of quantile bins in the curve, up to 100. By default 10, or as few as 3 where they
        would average under 10 events. Bins always get Agresti-Coull intervals.
    %(method)s
    %(confidence_level)s
    %(pos_label)s
    %(nan_policy)s

    Returns
    -------
    Calibration
        The estimates, the joint test of intercept 0 and slope 1, and the curve.

    Raises
    ------
    %(input_errors)s
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> result = rc.calibration([1, 0, 0, 0, 1, 1, 1, 0], [0.1] * 4 + [0.9] * 4)
    >>> round(result.slope.estimate, 3), round(result.observed_expected.estimate, 3)
    (0.5, 1.0)
    """
    options = check_options(method, confidence_level)
    bins = None if n_bins is None else check_count("n_bins", n_bins, 1, 100)
    scores = check_single(y_true, risk, pos_label, nan_policy, risks=True)
    return evaluate_measure(Recalibration(scores, bins), options)
