"""The calibration curve (quantile bins and a local linear smoother), and the ICI, E50 and E90.

    d = |smooth(risk) - risk|;  ICI = mean of d,  E50 = its median,  E90 = its 90th percentile

Sampling error alone makes each statistic positive, so neither a Wald nor a percentile interval
would cover the true value 0 of a calibrated model. The curve's error e is approximately normal,
with a covariance that follows from the smoother. By the triangle inequality the ICI exceeds its
true value by at most the ICI of e. The lower limit is therefore the estimate minus an upper
quantile of the same summary of |e|, or the Wald limit if that is lower. The ICI has the Wald upper
limit, because sampling error cannot lower its expectation. Sampling error can lower a quantile, so
E50 and E90 use the wider margin on both sides.

References
----------
Austin and Steyerberg (2019). Statistics in Medicine 38, 4051-4065.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from ..arrays import (
    Floats,
    compute_prefix_sums,
    dot,
    ignore_float_errors,
    stack_columns,
    subsample_evenly,
    weighted_mean,
)
from ..data.design import ContingencyTable, Design, Weights
from ..data.scores import Scores
from ..evaluation.fixed_risks import evaluate_measure
from ..inference.estimates import build_estimates, clip_interval
from ..inference.measure import InferenceResult, Measure, StatisticSpec
from ..inference.options import InferenceOptions
from ..results import CalibrationCurve, Estimate, MethodRecord

_FINE_BINS_PER_CLASS, _CURVE_POINTS, _SPAN = 150, 60, 2 / 3
_EVENTS_PER_BIN, _MIN_BINS, _MAX_BINS = 10, 3, 10
_N_HISTOGRAM_BINS = 50
_PROPORTION_TOLERANCE = 1e-9  # Tolerance for comparing cumulative weight proportions.


class _EventRates(Measure[list[Estimate]]):
    cells: ContingencyTable

    def __init__(self, cells: ContingencyTable) -> None:
        self.design, self.cells = cells.design, cells
        self.quantities = [StatisticSpec("observed", "Observed risk", 0.0, 1.0, "proportion")] * cells.size

    def get_cell_index(self, index: int) -> int:
        return index

    def compute_value(self, weights: Weights) -> Floats:
        return weights.event / (weights.event + weights.nonevent)

    def build_result(self, estimates: list[Estimate]) -> list[Estimate]:
        return estimates


class _CumulativeTotals:
    """Cumulative weight, event weight and weighted risk, in score order."""

    def __init__(self, scores: Scores) -> None:
        self._ranking = ranking = scores.ranking
        self._cumulative_weights = cumulative = ranking.get_cumulative_weights(scores.design.weights)
        self._event_risk = compute_prefix_sums(cumulative.event_weight * ranking.events)
        self._nonevent_risk = compute_prefix_sums(np.diff(cumulative.nonevent_sums) * ranking.nonevents)

    def summarise_bins(self, starts: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the weight, mean risk and event rate of the bins with lower edges `starts`."""
        edges = np.append(starts, np.inf)
        i, j = self._ranking.events.searchsorted(edges), self._ranking.nonevents.searchsorted(edges)
        totals = self._cumulative_weights
        sums: Floats = np.array([totals.event_sums[i], totals.nonevent_sums[j], self._event_risk[i]])
        sums[2] += self._nonevent_risk[j]
        events, nonevents, risks = np.diff(sums)
        bin_weights: Floats = events + nonevents
        return bin_weights, risks / bin_weights, events / bin_weights


def _compute_quantile_edges(starts: Floats, bin_weights: Floats, n_bins: int) -> Floats:
    """Return the lower edges of bins of approximately equal weight, without splitting ties."""
    cumulative_weight = compute_prefix_sums(bin_weights)
    target_weight = np.arange(n_bins) * cumulative_weight[-1] / n_bins
    if len(starts) <= n_bins:
        return starts
    start_indices = cumulative_weight.searchsorted(target_weight - _PROPORTION_TOLERANCE * cumulative_weight[-1]).clip(
        max=len(starts) - 1
    )
    return starts[np.unique(start_indices)]


def _compute_smoother_matrix(bin_weights: Floats, risk: Floats, grid: Floats) -> Floats:
    """Return the local linear smoother matrix, shape (len(grid), n_bins), with a tricube kernel."""
    offset = risk - grid[:, None]
    nearest = np.argsort(np.abs(offset), axis=1, kind="stable")
    n_in_span = (np.cumsum(bin_weights[nearest], axis=1) < _SPAN * bin_weights.sum()).sum(axis=1)
    boundary_index = nearest[np.arange(len(grid)), n_in_span.clip(2, len(risk) - 1)]
    distance = (np.abs(offset) / (1.01 * np.abs(risk[boundary_index] - grid))[:, None]).clip(max=1)
    kernel_base = 1 - distance * distance * distance
    weight = bin_weights * kernel_base * kernel_base * kernel_base
    weight /= weight.sum(axis=1, keepdims=True)
    centre = dot(weight, offset)
    offset -= centre[:, None]
    slope_factor = np.nan_to_num(centre / dot(weight * offset, offset), posinf=0, neginf=0)
    return weight * (1 - slope_factor[:, None] * offset)


class SmoothCurve(NamedTuple):
    """The smoothed calibration curve and the fine bins that it is fitted to."""

    lower_edges: Floats
    bin_weights: Floats
    risk: Floats
    event_rate: Floats
    predicted: Floats
    observed: Floats
    smoother: Floats  # observed = smoother @ rate, clipped to [0, 1]

    def compute_distances(self) -> Floats:
        """Return the distance from each bin's mean risk to the curve."""
        return np.abs(self.interpolate(self.risk) - self.risk)

    def interpolate(self, risk: Floats) -> Floats:
        return np.interp(risk, self.predicted, self.observed)


def _compute_fine_edges(scores: Scores, n_per_class: int) -> Floats:
    classes = (scores.ranking.events, scores.ranking.nonevents)
    return np.unique(np.concatenate([subsample_evenly(sorted_scores, n_per_class) for sorted_scores in classes]))


def _fit_smooth_curve(scores: Scores, totals: _CumulativeTotals) -> SmoothCurve:
    starts = _compute_fine_edges(scores, _FINE_BINS_PER_CLASS)
    bin_weights, risk, rate = totals.summarise_bins(starts)
    grid = subsample_evenly(risk, _CURVE_POINTS)
    smoother = _compute_smoother_matrix(bin_weights, risk, grid) if len(risk) > 3 else np.eye(len(risk))
    observed = np.einsum("ab,b->a", smoother, rate).clip(0, 1)
    return SmoothCurve(starts, bin_weights, risk, rate, grid, observed, smoother)


def _compute_histogram(scores: Scores) -> tuple[Floats, Floats]:
    """Return the risk histogram by class, and its edges. The last bin includes the upper tail."""
    classes = (scores.ranking.events, scores.ranking.nonevents)
    max_risk = max(sorted_scores[-1] for sorted_scores in classes) or 1.0
    upper_decile = max(sorted_scores[int(0.9 * len(sorted_scores))] for sorted_scores in classes) or max_risk
    edges = np.linspace(0, min(max_risk, 1.5 * upper_decile), _N_HISTOGRAM_BINS + 1)
    edges[-1] = max_risk
    return np.abs(np.diff(scores.sum_positive_weights(np.append(edges[:-1], np.inf)))), edges


def select_bin_count(class_sizes: Floats) -> int:
    """Return 10 bins, or fewer if they would average under ten rows of the minority class."""
    return int(np.clip(round(min(class_sizes)) // _EVENTS_PER_BIN, _MIN_BINS, _MAX_BINS))


@ignore_float_errors
def compute_calibration_curve(
    scores: Scores, n_bins: int, confidence_level: float
) -> tuple[CalibrationCurve, SmoothCurve]:
    totals = _CumulativeTotals(scores)
    smooth, fine_starts = (_fit_smooth_curve(scores, totals), _compute_fine_edges(scores, 500 * n_bins))
    starts = _compute_quantile_edges(fine_starts, totals.summarise_bins(fine_starts)[0], n_bins)
    bin_weights, predicted, observed = totals.summarise_bins(starts)
    exact_scores = Scores(scores.design, scores.values, 0.0)
    cells = ContingencyTable(scores.design, exact_scores.assign_categories(starts[1:]), len(starts))
    low, high = np.array(
        [estimate.ci for estimate in evaluate_measure(_EventRates(cells), InferenceOptions("auto", confidence_level))]
    ).T
    histogram, edges = _compute_histogram(scores)
    curve = CalibrationCurve(
        predicted=predicted,
        observed=observed,
        ci_low=low,
        ci_high=high,
        n=bin_weights,
        smooth_predicted=smooth.predicted,
        smooth_observed=smooth.observed,
        histogram=histogram,
        histogram_edges=edges,
    )
    return curve, smooth


DISTANCES = tuple(StatisticSpec(label.lower(), label, 0.0, 1.0) for label in ("ICI", "E50", "E90"))
_QUANTILE_LEVELS = np.array([0.5, 0.9])
# The curve's error is simulated at 25 equally weighted risk quantiles, so the 13th and the 23rd
# order statistics are the median and the 90th percentile.
_N_ERROR_POINTS, _E50_INDEX, _E90_INDEX, _N_DRAWS = 25, 12, 22, 500
_CDF_TOLERANCE = 1e-12


class _Distances(Measure[None]):
    quantities = DISTANCES

    def __init__(self, design: Design) -> None:
        self.design = design


@cache
def _generate_normal_draws() -> Floats:
    """Return fixed normal draws, standardised to mean 0 and identity covariance."""
    draws = np.random.RandomState(0).standard_normal((_N_ERROR_POINTS, _N_DRAWS))  # Version-stable stream.
    draws -= draws.mean(axis=1, keepdims=True)
    return np.einsum("ij,jd->id", _compute_matrix_power(np.einsum("id,jd->ij", draws, draws) / _N_DRAWS, -0.5), draws)


def _compute_matrix_power(covariance: Floats, exponent: float) -> Floats:
    variances, axes = np.linalg.eigh(covariance)
    return np.einsum("ik,jk->ij", axes * variances.clip(min=0) ** exponent, axes)


def _compute_weighted_quantiles(values: Floats, weight: Floats, probabilities: Floats) -> Floats:
    order = np.argsort(values)
    cdf = np.cumsum(weight[order]) / weight.sum()
    return values[order][cdf.searchsorted(probabilities - _CDF_TOLERANCE).clip(max=len(values) - 1)]


def _summarise_errors(errors: Floats) -> Floats:
    """Return the ICI, E50 and E90 of each column of `errors`."""
    sorted_errors = np.sort(np.abs(errors.T), axis=1)
    return stack_columns(sorted_errors.mean(axis=1), sorted_errors[:, _E50_INDEX], sorted_errors[:, _E90_INDEX])


def _compute_bin_row_weights(scores: Scores, smooth: SmoothCurve) -> list[Floats]:
    """Return sum(w²) / sum(w) by class and bin, interpolated where a bin lacks the class."""
    edges = np.append(smooth.lower_edges, np.inf)
    totals, squares = (
        -np.diff(scores.sum_positive_weights(edges)),
        -np.diff(scores.sum_squared_positive_weights(edges)),
    )
    return [
        np.interp(smooth.risk, smooth.risk[total > 0], (square / total)[total > 0])
        for total, square in zip(totals, squares, strict=True)
    ]


def _compute_curve_covariance(scores: Scores, smooth: SmoothCurve, risks: Floats, n: float) -> Floats:
    """Return the covariance matrix of the curve at `risks`, assuming independent rows."""
    event, nonevent = _compute_bin_row_weights(scores, smooth)

    def compute_rate_variance(probability: Floats) -> Floats:
        probability = (probability * n + 1) / (n + 2)
        return (
            probability * (1 - probability) * (event * (1 - probability) + nonevent * probability) / smooth.bin_weights
        )

    # An underestimated curve underestimates its variance. Bound the variance below by that of the
    # rates nearest to the risks that are within two standard errors of the curve.
    fitted = smooth.interpolate(smooth.risk)
    max_variance = np.maximum(compute_rate_variance(fitted), compute_rate_variance(smooth.risk))
    se = np.sqrt(np.einsum("ab,b->a", smooth.smoother**2, max_variance))
    margin = 2 * np.interp(smooth.risk, smooth.predicted, se)
    nearest = smooth.risk.clip(fitted - margin, fitted + margin)
    variance = np.maximum(compute_rate_variance(fitted), compute_rate_variance(nearest))
    smoother = smooth.smoother[np.abs(smooth.predicted - risks[:, None]).argmin(axis=1)]
    return np.einsum("ib,jb->ij", smoother * variance, smoother)


def _compute_case_mix_variance(distance: Floats, weight: Floats, n: float) -> Floats:
    """Return the variance from sampling the risks, given the curve. Quantiles follow Woodruff."""
    mean_variance = weighted_mean(weight, (distance - weighted_mean(weight, distance)) ** 2) / n
    step = 2 * np.sqrt(_QUANTILE_LEVELS * (1 - _QUANTILE_LEVELS) / n)
    low, high = _compute_weighted_quantiles(
        distance, weight, np.array([_QUANTILE_LEVELS - step, _QUANTILE_LEVELS + step])
    )
    return np.append(mean_variance, ((high - low) / 4) ** 2)


def compute_distance_values(scores: Scores, smooth: SmoothCurve | None = None) -> Floats:
    """Return the ICI, E50 and E90 without intervals. `smooth` is fitted if it is None."""
    smooth = smooth or _fit_smooth_curve(scores, _CumulativeTotals(scores))
    distance, weight = smooth.compute_distances(), smooth.bin_weights
    return np.append(weighted_mean(weight, distance), _compute_weighted_quantiles(distance, weight, _QUANTILE_LEVELS))


def compute_calibration_distances(
    scores: Scores, smooth: SmoothCurve, class_sizes: Floats, confidence_level: float
) -> dict[str, Estimate]:
    """Return the ICI, E50 and E90 by name. `class_sizes` are the effective sample sizes."""
    design, options = scores.design, InferenceOptions("auto", confidence_level)
    distance = smooth.compute_distances()
    value = compute_distance_values(scores, smooth)

    class_proportions = np.divide(scores.get_class_totals(), smooth.bin_weights.sum())
    n = 1 / float(np.sum(class_proportions**2 / class_sizes))
    design_effect = max(design.effective_class_sizes / class_sizes)
    risks = _compute_weighted_quantiles(
        smooth.risk, smooth.bin_weights, (np.arange(_N_ERROR_POINTS) + 0.5) / _N_ERROR_POINTS
    )
    covariance_root = _compute_matrix_power(design_effect * _compute_curve_covariance(scores, smooth, risks, n), 0.5)
    errors = np.einsum("ij,jd->id", covariance_root, _generate_normal_draws())

    deviations = smooth.interpolate(risks) - risks
    variance = _summarise_errors(deviations[:, None] + errors).var(axis=0)
    # If the order of the distances is stable, a quantile has the curve's full variance at its risk.
    quantile_errors = errors[np.argsort(np.abs(deviations), kind="stable")[[_E50_INDEX, _E90_INDEX]]]
    variance[1:] = np.maximum(variance[1:], quantile_errors.var(axis=1))
    case_mix_variance = _compute_case_mix_variance(distance, smooth.bin_weights, n)
    se = np.sqrt(variance + case_mix_variance)
    df = design.compute_max_df()
    z, t = -ndtri(options.tail_probability), -stdtrit(df, options.tail_probability)
    bias_bound = np.sort(_summarise_errors(errors), axis=0)[int((1 - options.tail_probability) * _N_DRAWS)] / z
    lower_margin = t * np.maximum(np.sqrt(bias_bound**2 + case_mix_variance), se)
    upper_margin = np.append(t * se[0], lower_margin[1:])
    limits = zip(se, value - lower_margin, value + upper_margin, strict=True)
    inference_results = [
        clip_interval(quantity, InferenceResult(MethodRecord("distance"), *se_and_limits), options.alternative)
        for quantity, se_and_limits in zip(DISTANCES, limits, strict=True)
    ]
    return {
        estimate.measure: estimate
        for estimate in build_estimates(_Distances(design), value, inference_results, options)
    }
