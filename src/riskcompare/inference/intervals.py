"""Analytic intervals and tests, for any study design.

Contains the Wald intervals, the small-sample intervals of ``method="auto"``, and the intervals for
proportions of a contingency table.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri, stdtr, stdtrit

from ..arrays import Floats, dot
from ..data.design import Weights
from ..messages import Note
from ..results import MethodRecord
from .influence import Moments, compute_effective_sizes
from .measure import BOTH_CLASSES, UNDEFINED_INFERENCE, InferenceResult, Measure, StatisticSpec
from .options import InferenceOptions

Z_95 = 1.96  # The normal quantile of a two-sided 95% interval, for windows that do not depend on confidence_level.
_BOUND_TOLERANCE = 1e-12


class Scale(NamedTuple):
    """A scale on which estimates are combined."""

    transform: Callable[[Any], Any]
    inverse_transform: Callable[[Any], Any]
    inverse_derivative: Callable[[Any], Any]  # the reciprocal of the derivative of ``transform``


SCALES = {
    "identity": Scale(np.positive, np.positive, np.ones_like),
    "logit": Scale(logit, expit, lambda p: p * (1 - p)),
    "log": Scale(np.log, np.exp, np.positive),
}


@lru_cache(maxsize=64)
def compute_upper_quantile(tail_probability: float, df: float = math.inf) -> float:
    """Return the t quantile with upper-tail probability ``tail_probability``."""
    return -float(ndtri(tail_probability) if df == math.inf else stdtrit(df, tail_probability))


def compute_pvalue(statistic: float, options: InferenceOptions, df: float = math.inf) -> float:
    if df == math.inf:
        return options.combine_pvalues(float(ndtr(-statistic)), float(ndtr(statistic)))
    return options.combine_pvalues(float(stdtr(df, -statistic)), float(stdtr(df, statistic)))


def standardise_deviation(deviation: float, se: float) -> float:
    if se == 0:
        return 0.0 if deviation == 0 else deviation * math.inf
    return deviation / se


def compute_symmetric_interval(
    method_record: MethodRecord,
    quantity: StatisticSpec,
    centre: float,
    se: float,
    options: InferenceOptions,
    df: float = math.inf,
) -> InferenceResult:
    """Return the interval centre ± z se and its test. Use t instead of z if ``df`` is finite."""
    margin = compute_upper_quantile(options.tail_probability, df) * se
    z = math.nan if quantity.null is None else standardise_deviation(centre - quantity.null, se)
    pvalue = compute_pvalue(z, options, df)
    return InferenceResult(
        method_record._replace(uses_t_distribution=df < math.inf),
        se,
        centre - margin,
        centre + margin,
        z,
        pvalue,
        df=df,
    )


def _compute_cornish_fisher_interval(
    method_record: MethodRecord,
    quantity: StatisticSpec,
    centre: float,
    se: float,
    options: InferenceOptions,
    df: float,
    skewness: float,
) -> InferenceResult:
    """Return the t interval with the long-tailed limit extended by its Cornish-Fisher term.

    A sample with no observation from the long tail underestimates both the mean and the
    standard error.
    """
    inference_result, skew_term = (
        compute_symmetric_interval(method_record, quantity, centre, se, options, df),
        abs(skewness) / 6,
    )
    if not skew_term:
        return inference_result
    extension = skew_term * (2 * compute_upper_quantile(options.tail_probability, df) ** 2 + 1) * se
    inference_result = (
        inference_result._replace(high=inference_result.high + extension)
        if skewness > 0
        else inference_result._replace(low=inference_result.low - extension)
    )
    if not inference_result.statistic * skewness < 0:
        return inference_result
    # The null is on the long-tailed side: solve for the critical value whose limit equals it.
    excess = max(abs(inference_result.statistic) - skew_term, 0)
    t = math.copysign(2 * excess / (1 + math.sqrt(1 + 8 * skew_term * excess)), inference_result.statistic)
    return inference_result._replace(statistic=t, pvalue=compute_pvalue(t, options, df))


def _skew_quantile(z: float, coefficient: float) -> float:
    """Return z + coefficient z² to second order, increasing in ``z``. Negating ``coefficient`` inverts it."""
    product = coefficient * z
    return z * (1 + product) if product >= 0 else 2 * z / (1 + math.sqrt(1 - 4 * product))


def _compute_moment_percentile_interval(
    quantity: StatisticSpec, centre: float, se: float, options: InferenceOptions, df: float, skewness: float
) -> InferenceResult:
    """Return the Cornish-Fisher percentiles of replicates with mean ``centre``, ``se`` and ``skewness``.

    Unlike order statistics, they have no smallest p-value, and need no more resamples than ``se`` does.
    """
    assert quantity.null is not None and quantity.rule != "ratio"
    coefficient, t = skewness / 6, compute_upper_quantile(options.tail_probability, df)
    low, high = (centre + se * (_skew_quantile(z, coefficient) - coefficient) for z in (-t, t))
    statistic = -_skew_quantile((quantity.null - centre) / se + coefficient, -coefficient)
    method_record = MethodRecord(quantity.rule, uses_t_distribution=df < math.inf, interval="percentile")
    return InferenceResult(method_record, se, low, high, statistic, compute_pvalue(statistic, options, df), df=df)


def _compute_logit_interval(
    quantity: StatisticSpec, value: float, se: float, n_trials: float, options: InferenceOptions, df: float
) -> InferenceResult:
    """Return the logit interval of ``value / quantity.high``. The range must start at 0."""
    upper_bound = quantity.high
    proportion, null = (value / upper_bound, None if quantity.null is None else quantity.null / upper_bound)
    if not (_BOUND_TOLERANCE < proportion < 1 - _BOUND_TOLERANCE and se > 0):
        low, high = compute_agresti_coull_interval(
            proportion, n_trials, compute_upper_quantile(options.tail_probability)
        )
        z = math.nan if null is None else compute_agresti_coull_statistic(proportion, n_trials, null)
        pvalue = compute_pvalue(z, options)
        return InferenceResult(MethodRecord("proportion"), se, upper_bound * low, upper_bound * high, z, pvalue)
    logit_quantity = quantity._replace(null=None if null is None else float(logit(null)))
    logit_se = se / (value * (1 - proportion))
    inference_result = compute_symmetric_interval(
        MethodRecord("logit"), logit_quantity, float(logit(proportion)), logit_se, options, df
    )
    low, high = (upper_bound * float(expit(limit)) for limit in (inference_result.low, inference_result.high))
    return inference_result._replace(se=se, low=low, high=high)


def _compute_log_interval(
    quantity: StatisticSpec, ratio: float, se: float, options: InferenceOptions, df: float
) -> InferenceResult:
    log_quantity = quantity._replace(null=None if quantity.null is None else math.log(quantity.null))
    inference_result = compute_symmetric_interval(
        MethodRecord("log"), log_quantity, math.log(ratio), se / ratio, options, df
    )
    return inference_result._replace(
        se=se, low=float(np.exp(inference_result.low)), high=float(np.exp(inference_result.high))
    )


def _compute_zero_variance_interval(
    quantity: StatisticSpec, centre: float, sizes: Floats, options: InferenceOptions
) -> InferenceResult:
    """Return the interval for zero variance, adding one pseudo-row in favour of each model."""
    if not quantity.is_difference or centre != 0:
        return UNDEFINED_INFERENCE.add_notes(Note("no_variation", label=quantity.label))
    _, variance = compute_bonett_price_adjustment(np.zeros(1), sizes[list(quantity.classes)])
    inference_result = compute_symmetric_interval(
        MethodRecord("adjusted"), quantity, centre, math.sqrt(variance.sum()), options
    )
    return inference_result._replace(se=0.0).add_notes(Note("no_row_differs", label=quantity.label))


def compute_standard_errors(measure: Measure[Any], variance: Floats) -> list[float]:
    """Return the standard errors, with values within rounding error set to 0."""
    return [0.0 if se <= measure.absolute_tolerance else se for se in np.sqrt(variance).tolist()]


class InfluenceDispersion(NamedTuple):
    """A variance per quantity, with the skewness and degrees of freedom of the influence values."""

    measure: Measure[Any]
    moments: Moments
    variance: Floats
    refit_skewness: Floats | None = None  # of refitted values; if given, differences get percentile intervals

    def compute_intervals(self, centres: Floats, options: InferenceOptions) -> list[InferenceResult]:
        """Return each quantity's Wald interval, or the small-sample interval selected by ``quantity.rule``."""
        measure, variance = self.measure, self.variance
        if options.method == "wald":
            return _compute_wald_intervals(measure, centres, variance, options)
        results = self._compute_small_sample_intervals(centres, compute_effective_sizes(measure, self.moments), options)
        # A model's own interval must not depend on the design effect of the other model, or of the difference.
        for quantities in measure.model_slices if measure.design.clusters is not None else ():
            sizes = compute_effective_sizes(measure, self.moments, quantities)
            results[quantities] = self._compute_small_sample_intervals(centres, sizes, options)[quantities]
        return results

    def _compute_small_sample_intervals(
        self, centres: Floats, sizes: Floats, options: InferenceOptions
    ) -> list[InferenceResult]:
        measure, variance = self.measure, self.variance
        dfs = _compute_degrees_of_freedom(measure, self.moments)
        centres, variance = measure.adjust_for_small_sample(centres, variance, sizes)
        has_proportion = any(quantity.rule == "proportion" for quantity in measure.quantities)
        proportions = ProportionIntervals(measure, sizes) if has_proportion else None
        results, skewness = [], self.moments.skewness.tolist()
        rows = zip(measure.quantities, centres.tolist(), compute_standard_errors(measure, variance), dfs, strict=True)
        for i, (quantity, centre, se, df) in enumerate(rows):
            centre = min(max(centre, quantity.low), quantity.high)
            if math.isnan(centre) or math.isnan(se):
                results.append(UNDEFINED_INFERENCE)
            elif proportions and quantity.rule == "proportion":
                limits = proportions.compute_interval(
                    i, centre, se * se, compute_upper_quantile(options.tail_probability, df)
                )
                results.append(InferenceResult(MethodRecord("proportion"), se, *limits))
            elif quantity.rule == "logit":
                results.append(
                    _compute_logit_interval(quantity, centre, se, min(sizes[c] for c in quantity.classes), options, df)
                )
            elif se == 0:
                results.append(_compute_zero_variance_interval(quantity, centre, sizes, options))
            elif quantity.is_difference and self.refit_skewness is not None:
                skew = float(self.refit_skewness[i])
                results.append(_compute_moment_percentile_interval(quantity, centre, se, options, df, skew))
            elif quantity.rule in ("log", "ratio"):
                results.append(_compute_log_interval(quantity, centre, se, options, df))
            else:
                skew = skewness[i] if quantity.skewed else 0.0
                method_record = MethodRecord(quantity.rule, skew_adjusted=bool(skew))
                results.append(_compute_cornish_fisher_interval(method_record, quantity, centre, se, options, df, skew))
        return results


def _compute_wald_intervals(
    measure: Measure[Any], values: Floats, variance: Floats, options: InferenceOptions
) -> list[InferenceResult]:
    """Return the large-sample Wald interval and test of each quantity."""
    standard_errors = compute_standard_errors(measure, measure.compute_wald_variance(variance))
    inference_results = []
    for quantity, centre, se in zip(measure.quantities, values.tolist(), standard_errors, strict=True):
        if quantity.rule != "ratio":
            inference_results.append(compute_symmetric_interval(MethodRecord("wald"), quantity, centre, se, options))
        elif 0 < centre < math.inf:
            inference_results.append(_compute_log_interval(quantity, centre, se, options, math.inf))
        else:
            inference_results.append(UNDEFINED_INFERENCE)
    return inference_results


def _compute_degrees_of_freedom(measure: Measure[Any], moments: Moments) -> list[float]:
    """Return the degrees of freedom of each variance estimate.

    Uses Satterthwaite's 2 V² / var(V), with var(V) from the fourth powers of the influence
    values, so a variance dominated by few rows has few degrees of freedom. Count-based quantities
    have separate small-sample adjustments, so only the numbers of clusters and strata limit theirs.
    """
    strata = measure.design.sampling_strata
    independent_fraction = 1 if strata is None else strata.df / strata.n_units  # centring uses one unit per stratum
    satterthwaite_dfs = (2 * independent_fraction * moments.variance**2 / moments.fourth).tolist()
    dfs = []
    for quantity, df in zip(measure.quantities, satterthwaite_dfs, strict=True):
        max_df = measure.design.compute_max_df(quantity.classes)
        is_count_based = quantity.rule in ("adjusted", "proportion", "ratio") or not df > 0
        dfs.append(max_df if is_count_based else min(df, max_df))
    return dfs


def compute_bonett_price_adjustment(mean: Floats, n_rows: Floats) -> tuple[Floats, Floats]:
    """Return (shrinkage, extra variance) of the adjustment of Bonett and Price (2012).

    It adds a -1 and a +1 to ``n_rows`` values in [-1, 1]. The mean becomes ``shrinkage * mean``
    and its variance ``shrinkage**2 * variance + extra variance``.
    """
    shrinkage = n_rows / (n_rows + 2)
    return shrinkage, shrinkage * (1 - shrinkage) * (1 + shrinkage * mean**2) / n_rows


_MAX_Z, _BISECTION_STEPS = 40.0, 60  # the normal tail underflows beyond this z


def compute_agresti_coull_interval(proportion: float, n_trials: float, z: float) -> tuple[float, float]:
    adjusted_trials = n_trials + z * z
    centre = (proportion * n_trials + z * z / 2) / adjusted_trials
    margin = z * math.sqrt(centre * (1 - centre) / adjusted_trials)
    return max(centre - margin, 0.0), min(centre + margin, 1.0)


def compute_agresti_coull_statistic(proportion: float, n_trials: float, null: float) -> float:
    """Return the z statistic at which a limit of the interval equals ``null``, by bisection."""
    z_low, z_high = 0.0, _MAX_Z
    for _ in range(_BISECTION_STEPS):
        z = (z_low + z_high) / 2
        low, high = compute_agresti_coull_interval(proportion, n_trials, z)
        z_low, z_high = (z_low, z) if low <= null <= high else (z, z_high)
    return math.copysign(z_low, proportion - null)


class ProportionIntervals:
    """Intervals for a measure on cells, with ``sizes`` effective rows in each class."""

    def __init__(self, measure: Measure[Any], sizes: Floats) -> None:
        assert measure.cells is not None
        self._measure, self._sizes = measure, sizes
        self._totals = np.array([measure.cells.totals.event, measure.cells.totals.nonevent])
        self._row_weight = self._totals.sum(axis=1) / np.fmax(sizes, 1)
        self._gradients = np.array([gradient[:2] for gradient in measure.iter_gradients()])
        # The variance under equal weights within each class is a lower bound: the estimated
        # variance is too small if the few misclassified rows have low weights.
        derivatives = measure.design.center_within_class(self._gradients, self._totals)
        self._min_variances = (dot(derivatives**2, self._totals) * self._row_weight).sum(axis=1).tolist()

    def _propagate_class_limits(self, index: int, z: float) -> tuple[float, float]:
        """Return the lower and upper margins, propagated from each class's confidence limits.

        At a fixed prevalence, a predictive value is not a proportion but a function of two
        independent proportions (Zou and Donner, 2008).
        """
        cell, perturbed_values = self._measure.get_cell_index(index), []
        for class_index, total in enumerate(self._totals.sum(axis=1)):
            for proportion in compute_agresti_coull_interval(
                self._totals[class_index, cell] / total, self._sizes[class_index], z
            ):
                perturbed_totals = self._totals.copy()
                perturbed_totals[class_index] = 0
                perturbed_totals[class_index, cell - 1] = total * (1 - proportion)  # any other cell
                perturbed_totals[class_index, cell] += total * proportion
                perturbed_values.append(
                    self._measure.compute_value(Weights(perturbed_totals[0], perturbed_totals[1]))[index]
                )
        change = np.nan_to_num(perturbed_values - self._measure.compute_estimate()[index])
        return math.hypot(*change.clip(max=0)), math.hypot(*change.clip(min=0))

    def compute_interval(self, index: int, proportion: float, variance: float, z: float) -> tuple[float, float]:
        """Return Agresti-Coull limits on the effective trial count (Korn and Graubard, 1998)."""
        min_variance = self._min_variances[index]
        variance = max(variance, min_variance)
        classes = self._measure.quantities[index].classes
        if self._measure.design.summary.prevalence is not None and classes == BOTH_CLASSES:
            down, up = self._propagate_class_limits(index, z)
            inflation = math.sqrt(variance / min_variance) if min_variance > 0 else 1.0
            return proportion - inflation * down, proportion + inflation * up
        if 0 < proportion < 1 and variance > 0:
            return compute_agresti_coull_interval(proportion, proportion * (1 - proportion) / variance, z)
        # The variance is 0, so derive the trial count from the largest effect of one row.
        derivatives = self._gradients[index]
        max_row_effect = np.maximum(np.ptp(derivatives, axis=1), np.abs(derivatives).max(axis=1)) * self._row_weight
        return compute_agresti_coull_interval(proportion, 1 / max_row_effect.max(), z)
