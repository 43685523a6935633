"""Rubin's rules for m imputations, and the pooling of test statistics.

With estimates Q and variances U,

    T = mean(U) + (1 + 1/m) var(Q)        lambda = (1 + 1/m) var(Q) / T
    1 / df = lambda² / (m - 1) + 1 / (df_complete (1 - lambda))

These are Barnard and Rubin's degrees of freedom without their factor (df_complete + 1) /
(df_complete + 3), which would widen an interval even where nothing is missing.

For chi-squared statistics d on k degrees of freedom, with r = (1 + 1/m) var(sqrt(d)),

    D2 = (mean(d) / k - r (m + 1) / (m - 1)) / (1 + r)

is referred to F on k and k^(-3/m) (m - 1) (1 + 1/r)² degrees of freedom.

The rules are extended as follows to intervals and p-values other than Wald's.

A limit may be adjusted, skewed, shifted, from a bootstrap or extended to 0. Each is expressed as
a centre -/+ t se, with the imputation's own t and se. The centres are averaged, and Rubin's margin
is added. Wald intervals thus give Rubin's interval, and identical imputations keep their interval.

A p-value is converted to a distance from the null in standard errors, and pooled likewise. If the
pooled interval and p-value then disagree, the non-significant result is reported.

References
----------
Rubin (1987). Multiple Imputation for Nonresponse in Surveys. Wiley.
Barnard and Rubin (1999). Biometrika 86, 948-955.
Li, Meng, Raghunathan and Rubin (1991). Statistica Sinica 1, 65-92.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, chdtri, fdtrc

from ..arrays import Floats, ignore_float_errors
from ..report.labels import format_method
from ..results import Estimate, HypothesisTest, Interval
from .estimates import SamplingDistribution, compute_estimates
from .intervals import SCALES, Scale, compute_pvalue, compute_upper_quantile
from .measure import InferenceResult, StatisticSpec
from .options import InferenceOptions

_MAX_FINITE_DF = 1e10  # degrees of freedom


class RubinResult(NamedTuple):
    estimate: Any
    variance: Any
    df: Any
    fmi: Any  # the fraction of missing information


@ignore_float_errors
def average_imputations(values: ArrayLike) -> Any:
    """Return the mean over imputations (axis 0). Identical values are returned exactly."""
    stack = np.asarray(values, dtype=float)
    return np.where((stack == stack[0]).all(axis=0), stack[0], stack.mean(axis=0))[()]


@ignore_float_errors
def apply_rubin_rules(estimates: Floats, variances: ArrayLike, df_complete: float = math.inf) -> RubinResult:
    """Apply Rubin's rules over imputations (axis 0)."""
    m, mean = len(estimates), average_imputations(estimates)
    between_variance = (1 + 1 / m) * ((estimates - mean) ** 2).sum(axis=0) / (m - 1)
    total_variance = average_imputations(variances) + between_variance
    between_fraction = np.where(between_variance == 0, 0.0, between_variance / total_variance)
    df_large_sample = (m - 1) / between_fraction**2
    df_observed = np.fmax(df_complete * (1 - between_fraction), 1) if df_complete < math.inf else math.inf
    df = 1 / (1 / df_large_sample + 1 / df_observed)
    return RubinResult(mean, total_variance, df, between_fraction + (1 - between_fraction) * 2 / (df_large_sample + 3))


@ignore_float_errors
def compute_d2(statistics: Floats, k: int) -> tuple[float, float, float]:
    """Return D2, its denominator degrees of freedom and its p-value."""
    m = len(statistics)
    r = (1 + 1 / m) * np.sqrt(statistics).var(ddof=1)
    f = np.maximum((statistics.mean() / k - r * (m + 1) / (m - 1)) / (1 + r), 0)
    df = k ** (-3 / m) * (m - 1) * (1 + 1 / r) ** 2
    pvalue = chdtrc(k, k * f) if df > _MAX_FINITE_DF else fdtrc(k, df, f)
    return float(f), float(df), float(pvalue)


_MAX_PVALUE = 1 - 1e-16


def _stack_field(results: Sequence[Any], name: str) -> Floats:
    return np.array([getattr(result, name) for result in results], dtype=float)


def _are_fields_equal(results: Sequence[Any], *names: str) -> bool:
    columns = (_stack_field(results, name) for name in names)
    return all(np.array_equal(column[1:], column[:-1], equal_nan=True) for column in columns)


def _invert_pvalue(statistic: float, pvalue: float, df: float, options: InferenceOptions) -> float:
    """Return the statistic implied by ``pvalue``, which a second test may have increased."""
    if math.isfinite(statistic) and math.isclose(compute_pvalue(statistic, options, df), pvalue):
        return statistic
    if options.alternative == "two-sided":
        return math.copysign(compute_upper_quantile(pvalue / 2, df), statistic)
    sign = 1 if options.alternative == "greater" else -1
    return sign * compute_upper_quantile(min(pvalue, _MAX_PVALUE), df)


def _get_finite_sides(options: InferenceOptions) -> list[bool]:
    return [options.alternative != "less", options.alternative != "greater"]


def _select_scale(estimates: Sequence[Estimate], options: InferenceOptions) -> Scale:
    """Return the measure's scale, or the identity for Wald intervals and limits at a bound."""
    scale = SCALES[estimates[0].scale]
    limits = _stack_field(estimates, "ci")[:, _get_finite_sides(options)]
    is_interior = np.isfinite(scale.transform(np.append(limits, _stack_field(estimates, "estimate")))).all()
    return scale if is_interior and estimates[0].requested_method != "wald" else SCALES["identity"]


class _Imputations:
    """One quantity in each imputation, on the scale on which it is pooled."""

    def __init__(self, estimates: Sequence[Estimate], options: InferenceOptions) -> None:
        self.estimates, self.options = estimates, options
        self.scale = scale = _select_scale(estimates, options)
        values, limits = _stack_field(estimates, "estimate"), _stack_field(estimates, "ci")
        self.values = scale.transform(values)
        self.df_complete = 1 / average_imputations(1 / _stack_field(estimates, "df"))
        t = np.array([compute_upper_quantile(options.tail_probability, e.df) for e in estimates])
        offsets = np.where(_get_finite_sides(options), scale.transform(limits) - self.values[:, None], 0)
        # If the standard error is 0, derive it from the width of the interval.
        se = _stack_field(estimates, "se") / scale.inverse_derivative(values)
        self.se = np.where(se > 0, se, np.abs(offsets).max(axis=1) / t)
        shifts = offsets + np.outer(t * self.se, [1, -1])
        # A limit equal to a bound of the range was clipped.
        is_clipped = (limits == estimates[0].bounds) & (shifts * [1, -1] > 0)
        shifts[is_clipped | ~np.array(_get_finite_sides(options))] = 0
        self.centres = average_imputations(self.values[:, None] + shifts)  # of the lower and upper limits
        self.pooled = apply_rubin_rules(self.values, self.se**2, self.df_complete)

    def compute_interval(self) -> tuple[float, float]:
        margin = compute_upper_quantile(self.options.tail_probability, self.pooled.df) * np.sqrt(self.pooled.variance)
        unclipped = np.where(_get_finite_sides(self.options), [-margin, margin], [-np.inf, np.inf])
        low, high = self.scale.inverse_transform(self.centres + unclipped).clip(*self.estimates[0].bounds)
        return float(low), float(high)

    def _average_deviates(self, deviates: Sequence[float]) -> Any:
        """Return the mean distance from the null, in pooled within-imputation standard errors."""
        return average_imputations(deviates * self.se) / np.sqrt(average_imputations(self.se**2))

    def _compute_null_distance(self, null: float, is_above_null: bool) -> Any:
        """Return the distance from ``null`` to the centre of the limit on its side."""
        return self.centres[0 if is_above_null else 1] - self.scale.transform(null)

    def compute_test(self, null: float) -> tuple[float, float]:
        """Return the pooled statistic and p-value."""
        estimates, options = self.estimates, self.options
        z = self._average_deviates([_invert_pvalue(e.statistic, e.pvalue, e.df, options) for e in estimates])
        # A bootstrap's p-value has a lower bound, so z may understate the distance from the null.
        within_variance = average_imputations(self.se**2)
        if z and (distance := self._compute_null_distance(null, z > 0)) * z > 0:
            within_variance = max(within_variance, (distance / z) ** 2)
        pooled = apply_rubin_rules(self.values, [within_variance], self.df_complete)
        shrinkage = np.sqrt(within_variance / pooled.variance)
        statistic = self._average_deviates([e.statistic for e in estimates])
        return float(statistic * shrinkage), compute_pvalue(z * shrinkage, options, pooled.df)

    def compute_interval_pvalue(self, null: float, is_above_null: bool) -> float:
        t = self._compute_null_distance(null, is_above_null) / np.sqrt(self.pooled.variance)
        return compute_pvalue(t, self.options, self.pooled.df)


class _ImputationDispersion(NamedTuple):
    """The result of Rubin's rules for one quantity. Each limit is centred on the mean of the imputations' centres."""

    result: InferenceResult
    fmi: float  # the fraction of missing information

    def compute_intervals(self, _centres: Floats, _options: InferenceOptions) -> list[InferenceResult]:
        return [self.result]


def _pool_inference(estimates: Sequence[Estimate], options: InferenceOptions) -> _ImputationDispersion:
    first = estimates[0]
    untransformed = apply_rubin_rules(_stack_field(estimates, "estimate"), _stack_field(estimates, "se") ** 2)
    se = float(np.sqrt(untransformed.variance))
    if _are_fields_equal(estimates, "estimate", "se", "ci", "pvalue"):
        common_result = InferenceResult(first.method_record, first.se, *first.ci, first.statistic, first.pvalue)
        return _ImputationDispersion(common_result._replace(df=first.df), math.nan if math.isnan(first.se) else 0.0)
    if without_interval := [e for e in estimates if math.isnan(e.ci.low)]:
        fmi = float(untransformed.fmi if se >= 0 else math.nan)
        return _ImputationDispersion(InferenceResult(without_interval[0].method_record, se), fmi)
    imputations = _Imputations(estimates, options)
    method_record = mode(e.method_record for e in estimates)._replace(pooled=True)
    low, high = imputations.compute_interval()
    statistic = pvalue = math.nan
    if first.null is not None and low <= high:
        statistic, pvalue = imputations.compute_test(first.null)
        alpha = options.alpha
        pvalue = alpha if math.isclose(pvalue, alpha) else pvalue  # a bootstrap p can equal alpha
        if pvalue >= alpha:
            low, high = min(low, first.null), max(high, first.null)
        elif pvalue < alpha and low <= first.null <= high:
            pvalue = max(imputations.compute_interval_pvalue(first.null, statistic > 0), alpha)
    inference_result = InferenceResult(method_record, se, low, high, statistic, pvalue, df=float(imputations.pooled.df))
    return _ImputationDispersion(inference_result, float(imputations.pooled.fmi))


@ignore_float_errors
def pool_estimate_fields(estimates: Sequence[Estimate]) -> dict[str, Any]:
    """Return the statistical fields of the pooled `Estimate`.

    If significance in each imputation required a test of added terms, the pooled result requires
    the pooled test.
    """
    first = estimates[0]
    options = InferenceOptions("auto", first.confidence_level, first.alternative)
    tests = [e.added_terms_test for e in estimates if e.added_terms_test is not None]
    test = pool_hypothesis_tests(tests) if tests else None
    quantity = StatisticSpec(first.measure, first.label, *first.bounds, null=first.null, is_difference=bool(tests))
    values = np.array([average_imputations(_stack_field(estimates, "estimate"))])
    dispersion, defined_test = _pool_inference(estimates, options), test if test and test.pvalue >= 0 else None
    distribution = SamplingDistribution([quantity], values, values, dispersion, nested_test=defined_test)
    (result,) = compute_estimates(distribution, options)
    return {
        "estimate": float(values[0]),
        "se": result.se,
        "ci": Interval(result.low, result.high),
        "statistic": result.statistic,
        "pvalue": result.pvalue,
        "df": result.df,
        "second_test": result.second_test or mode(e.second_test for e in estimates),
        "method_record": result.method_record,
        "method": first.method if result.method_record == first.method_record else format_method(result.method_record),
        "fmi": dispersion.fmi,
        "added_terms_test": test,
        "n_imputations": len(estimates),
    }


def _pool_z_tests(tests: Sequence[HypothesisTest]) -> dict[str, Any]:
    """Pool z statistics as estimates with variance 1."""
    pooled = apply_rubin_rules(_stack_field(tests, "statistic"), [1.0])
    t, df = float(pooled.estimate / np.sqrt(pooled.variance)), float(pooled.df)
    options = InferenceOptions("wald", alternative=tests[0].alternative)
    return {"statistic": t, "pvalue": compute_pvalue(t, options, df), "denominator_df": df}


def _pool_chi_squared_tests(tests: Sequence[HypothesisTest]) -> dict[str, Any]:
    """Pool by D2. P-values of other distributions or df are first converted to chi-squared."""
    k = max(test.df or 0 for test in tests)
    statistics, pvalues = _stack_field(tests, "statistic"), _stack_field(tests, "pvalue")
    is_chi_squared = np.isclose(chdtrc(k, statistics), pvalues, atol=0) | (pvalues == 0)
    _, df, pvalue = compute_d2(np.where(is_chi_squared, statistics, chdtri(k, pvalues)), k)
    return {"statistic": k * compute_d2(statistics, k)[0], "pvalue": pvalue, "df": k, "denominator_df": df}


@ignore_float_errors
def pool_hypothesis_tests(tests: Sequence[HypothesisTest]) -> HypothesisTest:
    """Return the pooled test. A chi-squared statistic is reported as ``df`` times D2."""
    first = replace(tests[0], n_imputations=len(tests))
    if _are_fields_equal(tests, "statistic", "pvalue"):
        return first
    pool_tests = _pool_z_tests if first.df is None else _pool_chi_squared_tests
    return replace(first, method=mode(test.method for test in tests), f_statistic=None, **pool_tests(tests))
