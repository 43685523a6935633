"""Intervals and p-values from sampling distributions, and the `Estimate` objects that report them.

A `ValidationScheme` estimates a measure's `SamplingDistribution`, `compute_estimates` converts it to intervals and
p-values, and `build_estimates` adds the description of the measure and the design.

Where a difference must also pass a second test, the interval is extended just enough to contain the null value and
the larger p-value is reported, so that the interval and the p-value remain consistent.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..arrays import Floats
from ..messages import Note, format_notes
from ..report.labels import format_method
from ..results import Estimate, HypothesisTest, Interval, MethodRecord
from ..results.estimates import SecondTest, VarianceScheme
from ..results.measure_spec import get_measure_spec
from .intervals import compute_pvalue, standardise_deviation
from .measure import UNDEFINED_INFERENCE, InferenceResult, Measure, StatisticSpec
from .options import HELD_OUT, InferenceOptions, RiskProvenance

_RANGE_TOLERANCE = 1e-9
_SCALE_BY_RULE = {"logit": "logit", "proportion": "logit", "log": "log", "ratio": "log"}


class Dispersion(Protocol):
    """The sampling error of some quantities: from influence values, bootstrap replicates or imputations."""

    def compute_intervals(self, centres: Floats, options: InferenceOptions, /) -> list[InferenceResult]: ...


class SamplingDistribution(NamedTuple):
    """The estimated sampling distribution of ``quantities``, and the further tests that significance requires."""

    quantities: Sequence[StatisticSpec]
    values: Floats  # the reported estimates
    centres: Floats  # the centres of the intervals
    dispersion: Dispersion
    scheme: VarianceScheme = "fixed"
    cutoff_optimism: Floats | None = None  # the bias of ``centres`` from selecting a cut-off on the same rows
    refit_dispersion: Dispersion | None = None  # a difference must also be significant under this
    nested_test: HypothesisTest | None = None  # an improvement is significant only if this test rejects
    estimate_fallback: Callable[[Floats], SamplingDistribution] | None = None  # for degenerate intervals
    min_width: float = 0.0  # an interval is degenerate unless it is wider than this
    notes: Sequence[Sequence[Note]] = ()  # per quantity


@dataclass(frozen=True)
class ValidationScheme[Resamples](ABC):
    """A method of estimating how the models perform on new rows. ``Resamples`` is its input for one measure."""

    options: InferenceOptions
    provenance: RiskProvenance

    @abstractmethod
    def estimate(self, measure: Measure[Any], resamples: Resamples, /) -> SamplingDistribution:
        """Return the sampling distribution of the quantities of ``measure``."""

    def build_estimates(self, measure: Measure[Any], distribution: SamplingDistribution) -> list[Estimate]:
        results = compute_estimates(distribution, self.options)
        return build_estimates(measure, distribution.values, results, self.options, self.provenance)

    def evaluate[R](self, measure: Measure[R], resamples: Resamples) -> R:
        """Return the public result of ``measure``."""
        return measure.build_result(self.build_estimates(measure, self.estimate(measure, resamples)))


def compute_estimates(distribution: SamplingDistribution, options: InferenceOptions) -> list[InferenceResult]:
    """Return the standard error, interval and test of each quantity of ``distribution``."""
    results = _compute_unclipped_estimates(distribution, options)
    return [
        clip_interval(quantity, _extend_to_estimate(result, value, quantity.null), options.alternative)
        for quantity, value, result in zip(distribution.quantities, distribution.values.tolist(), results, strict=True)
    ]


def _compute_unclipped_estimates(
    distribution: SamplingDistribution, options: InferenceOptions
) -> list[InferenceResult]:
    quantities, centres, optimism = distribution.quantities, distribution.centres, distribution.cutoff_optimism

    # 1. The interval, conditional on the fitted models.
    results = distribution.dispersion.compute_intervals(centres if optimism is None else centres - optimism, options)
    if distribution.scheme != "fixed":
        results = [result.update_method(scheme=distribution.scheme) for result in results]

    def require_significance(
        dispersion: Dispersion, test_centres: Floats, is_tested: list[bool], name: SecondTest
    ) -> None:
        tests = dispersion.compute_intervals(test_centres, options) if any(is_tested) else []
        for i, test in enumerate(tests):
            if is_tested[i]:
                restricted = _apply_intersection_union_test(results[i], test, quantities[i], options)
                results[i] = _record_second_test(results[i], restricted, name)

    # 2. Subtracting the optimism of a cut-off must not add significance.
    if optimism is not None:
        has_null = [quantity.null is not None for quantity in quantities]
        require_significance(distribution.dispersion, centres, has_null, "cutoff")
        results = [result.update_method(cutoff_corrected=True) for result in results]

    # 3. A degenerate Wald or bootstrap interval is replaced by the small-sample interval.
    if distribution.estimate_fallback is not None:
        results = _replace_degenerate_intervals(results, distribution, distribution.estimate_fallback, options)

    # 4. A difference must remain significant when the variance includes refitting the models.
    if (dispersion := distribution.refit_dispersion) is not None:
        require_significance(dispersion, centres, [quantity.is_difference for quantity in quantities], "refit")

    # 5. A nested model is better only if the test of the added terms rejects.
    if (test := distribution.nested_test) is not None:
        results = [
            _record_second_test(result, _apply_nested_test(result, quantity, test, options), "added_terms")
            for result, quantity in zip(results, quantities, strict=True)
        ]

    for i, notes in enumerate(distribution.notes):
        results[i] = results[i].add_notes(*notes)
    return results


def _record_second_test(original: InferenceResult, restricted: InferenceResult, name: SecondTest) -> InferenceResult:
    """Return ``restricted``, which names the second test if that raised the p-value or moved a limit."""
    is_changed = restricted.pvalue > original.pvalue or restricted.low < original.low or restricted.high > original.high
    return restricted._replace(second_test=name) if is_changed else restricted


def _apply_intersection_union_test(
    primary: InferenceResult, secondary: InferenceResult, quantity: StatisticSpec, options: InferenceOptions
) -> InferenceResult:
    """Apply an intersection-union test, and return the updated ``primary``.

    The result is significant only if ``secondary`` is significant in the same direction.
    """
    null = quantity.null
    if null is None or not (primary.low <= primary.high and secondary.low <= secondary.high):
        return primary
    null_values = {null, 0.0} if quantity.is_difference else {null}  # 0 for any margin
    low = min([primary.low, *(value for value in null_values if secondary.low <= value)])
    high = max([primary.high, *(value for value in null_values if secondary.high >= value)])
    less_significant = secondary if secondary.pvalue > primary.pvalue else primary
    if options.alternative == "two-sided" and primary.statistic * secondary.statistic < 0:
        less_significant = primary._replace(statistic=0.0, pvalue=1.0)
    return primary._replace(low=low, high=high, statistic=less_significant.statistic, pvalue=less_significant.pvalue)


def _replace_degenerate_intervals(
    results: list[InferenceResult],
    distribution: SamplingDistribution,
    estimate_fallback: Callable[[Floats], SamplingDistribution],
    options: InferenceOptions,
) -> list[InferenceResult]:
    """Replace zero-width intervals and undefined ratio intervals with those of ``method="auto"``."""
    fallback: list[InferenceResult] = []
    for i, (quantity, result) in enumerate(zip(distribution.quantities, results, strict=True)):
        if quantity.rule == "ratio" and options.method == "auto":  # a symmetric interval could extend to 0
            reason = None
        elif _clip_to_range(quantity, result.high) - _clip_to_range(quantity, result.low) <= distribution.min_width:
            reason = Note("single_point")
        elif quantity.rule == "ratio" and not result.low < result.high:
            reason = Note("empty_cell", label=quantity.label)
        else:
            continue
        fallback = fallback or _compute_unclipped_estimates(
            estimate_fallback(distribution.centres), options._replace(method="auto")
        )
        results[i] = fallback[i].add_notes(*result.notes, reason) if reason else fallback[i]
        if reason and distribution.scheme != "fixed":
            results[i] = results[i].update_method(scheme=distribution.scheme)
    return results


def _apply_nested_test(
    result: InferenceResult, quantity: StatisticSpec, test: HypothesisTest, options: InferenceOptions
) -> InferenceResult:
    """Return ``result`` without a significant improvement, unless ``test``, the test of the added terms, rejects.

    A nested model is better only if the added terms have an effect (Pepe et al., 2013), but overfitting can make it
    worse without one. ``test`` rejects only in favour of the new model, so it uses one tail of a two-sided test.
    """
    if quantity.null is None or not quantity.is_difference or math.isnan(result.pvalue):
        return result
    result = result.update_method(requires_nested_test=True)
    greater_is_better = get_measure_spec(quantity.measure).greater_is_better
    sign, alternative_of_harm = (1, "less") if greater_is_better else (-1, "greater")
    if options.alternative == alternative_of_harm:
        return result
    pvalue = options.combine_pvalues(test.pvalue, test.pvalue)  # NaN without a test, and then so is the result's
    tests_improvement = options.alternative != "two-sided" or sign * result.statistic >= 0
    if tests_improvement and sign * quantity.null >= 0:  # non-inferiority requires no effect
        result = result._replace(pvalue=float(np.maximum(result.pvalue, pvalue)))
    if pvalue < options.alpha:
        return result
    return result._replace(low=min(result.low, 0.0)) if sign > 0 else result._replace(high=max(result.high, 0.0))


def _extend_to_estimate(result: InferenceResult, value: float, null: float | None) -> InferenceResult:
    """Extend a shifted interval to contain ``value``, unless that changes the test decision.

    A pooled interval combines intervals that were already extended.
    """
    if result.low <= value <= result.high or not result.low < result.high or result.method_record.pooled:
        return result
    low, high = min(result.low, value), max(result.high, value)
    if null is not None and (low <= null <= high) != (result.low <= null <= result.high):
        return result
    return result._replace(low=low, high=high)


def _clip_to_range(quantity: StatisticSpec, value: float) -> float:
    return float(min(max(value, quantity.low), quantity.high)) + 0.0


def clip_interval(quantity: StatisticSpec, result: InferenceResult, alternative: str) -> InferenceResult:
    """Return ``result`` with limits in the range of ``quantity``. A one-sided interval extends to a bound."""
    if math.isnan(result.low) or math.isnan(result.high):
        return result._replace(low=math.nan, high=math.nan)
    low = _clip_to_range(quantity, -math.inf if alternative == "less" else result.low)
    high = _clip_to_range(quantity, math.inf if alternative == "greater" else result.high)
    return InferenceResult(result.method_record, result.se, low, high, *result[4:])


def _handle_special_cases(
    measure: Measure[Any],
    quantity: StatisticSpec,
    value: float,
    result: InferenceResult,
    options: InferenceOptions,
    provenance: RiskProvenance,
) -> InferenceResult:
    """Return ``result``, or its replacement for an undefined value, identical models or unusable rows."""
    design = measure.design
    if quantity.rule == "none":
        return UNDEFINED_INFERENCE
    if math.isnan(value):
        reason = measure.get_undefined_reason(quantity)
        return UNDEFINED_INFERENCE.add_notes(Note("undefined", label=quantity.label, reason=reason))
    if quantity.is_difference and measure.identical:
        z = standardise_deviation(-(quantity.null or 0.0), 0.0)
        pvalue = compute_pvalue(z, options) if z else 1.0
        result = InferenceResult(MethodRecord("identical"), 0.0, 0.0, 0.0, z, pvalue, (Note("identical"),))
        return clip_interval(quantity, result, options.alternative)
    if quantity.is_difference and provenance.source == "in-sample" and options.method == "auto":
        se = result.se if result.method_record.scheme == "refit" else math.nan
        return InferenceResult(MethodRecord("withheld"), se, notes=result.notes)
    # A proportion's interval uses counts; other intervals require each class's variance.
    is_count_based = quantity.rule == "proportion" == result.method_record.rule and design.clusters is None
    for class_index in () if is_count_based else quantity.classes:
        if design.n_independent_units[class_index] < 2:
            unit = "rows" if design.clusters is None else "clusters"
            return UNDEFINED_INFERENCE.add_notes(Note(("one_event", "one_nonevent")[class_index], unit=unit))
    if not quantity.low - _RANGE_TOLERANCE <= value <= quantity.high + _RANGE_TOLERANCE:
        return result.add_notes(Note("out_of_range", label=quantity.label))
    return result


def build_estimates(
    measure: Measure[Any],
    values: Floats,
    inference_results: Sequence[InferenceResult],
    options: InferenceOptions,
    provenance: RiskProvenance = HELD_OUT,
) -> list[Estimate]:
    """Return one `Estimate` for each quantity of ``measure``."""
    design, variance_spec = measure.design, measure.variance_spec
    is_reweighted = design.censoring is not None and variance_spec.reweighted
    censoring: Any = "" if not is_reweighted else "km" if variance_spec.kaplan_meier else "ipcw"
    is_weighted = design.summary.weighted or design.summary.prevalence is not None
    is_delong = variance_spec.delong and design.is_unweighted_iid
    estimates = []
    for quantity, estimate, raw_result in zip(measure.quantities, values.tolist(), inference_results, strict=True):
        result = _handle_special_cases(measure, quantity, estimate, raw_result, options, provenance)
        method_record = result.method_record._replace(
            delong=is_delong and result.method_record.scheme == "fixed",
            censoring=censoring,
            weighted=is_weighted,
            clustered=design.clusters is not None,
            has_sampling_strata=design.sampling_strata is not None,
        )
        estimates.append(
            Estimate(
                estimate=estimate + 0.0,
                se=float(result.se),
                ci=Interval(result.low, result.high),
                statistic=float(result.statistic),
                pvalue=float(result.pvalue),
                confidence_level=options.confidence_level,
                alternative=options.alternative,
                method=format_method(method_record),
                notes=format_notes((*design.notes, *result.notes)),
                measure=quantity.measure,
                label=quantity.label,
                cutoffs=measure.cutoffs,
                method_record=method_record,
                df=float(result.df),
                second_test=result.second_test,
                scale=_SCALE_BY_RULE.get(quantity.rule, "identity"),
                null=quantity.null,
                bounds=Interval(quantity.low, quantity.high),
                design=design.summary,
                added_terms_test=provenance.nested_test if method_record.requires_nested_test else None,
                requested_method=options.method,
                has_fixed_cutoffs=measure.has_fixed_cutoffs,
            )
        )
    return estimates
