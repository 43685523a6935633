"""Result types for estimates, confidence intervals and hypothesis tests."""

import math
from collections.abc import Iterator
from dataclasses import field
from itertools import chain
from typing import Literal, NamedTuple

from .. import formatting as fmt
from ..docstrings import fill_docstring
from ..stored import stored
from .base import Estimates, Result, Row, frozen
from .cutoffs import OperatingPoint
from .settings import DesignSummary

type IntervalRule = Literal[
    "none", "withheld", "identical", "wald", "adjusted", "proportion", "logit", "log", "bootstrap", "distance"
]
type SecondTest = Literal["", "added_terms", "refit", "cutoff"]
type VarianceScheme = Literal["fixed", "refit", "optimism", "cv", "out-of-fold"]


@stored("Method")
class MethodRecord(NamedTuple):
    """Record of how an interval was computed. `report.labels` formats it as text."""

    rule: IntervalRule
    scheme: VarianceScheme = "fixed"  # source of the variance estimate
    delong: bool = False
    uses_t_distribution: bool = False  # Student's t replaces the normal distribution
    skew_adjusted: bool = False
    interval: str = ""  # bootstrap interval type
    n_resamples: int = 0
    stratified: bool = False
    cutoff_corrected: bool = False
    censoring: Literal["", "ipcw", "km"] = ""
    weighted: bool = False
    clustered: bool = False
    requires_nested_test: bool = False  # significance also requires the nested-model test to reject
    pooled: bool = False  # over imputations
    has_sampling_strata: bool = False


@fill_docstring
@stored("Interval")
class Interval(NamedTuple):
    """The limits of a confidence interval.

    Attributes
    ----------
    low, high : float
        The lower and the upper limit.

    Examples
    --------
    %(example_risks)s
    >>> low, high = rc.auc(y, new).ci
    >>> low < 0.875 < high
    True
    """

    low: float
    high: float


UNBOUNDED = Interval(-math.inf, math.inf)


@fill_docstring
@frozen("Estimate")
class Estimate(Estimates):
    """A point estimate with its uncertainty. Undefined or withheld values are NaN.

    ``float(result)`` is ``estimate``, and a format specification applies to it: ``f"{result:.3f}"``.

    Attributes
    ----------
    estimate : float
        The point estimate, which does not depend on ``method``.
    se : float
        The standard error used for the interval.
    ci : Interval
        The named tuple ``(low, high)``.
    statistic : float
        The z or t statistic. For a bootstrap, the p-value's normal deviate.
    pvalue : float
        From the same method as the interval, so that the two agree.
    confidence_level : float
        The confidence level of ``ci``.
    alternative : {"two-sided", "greater", "less"}
        The alternative hypothesis of ``pvalue``.
    method : str
        A description of the method that was used.
    %(notes)s
    measure, label : str
        The measure's name in ``to_frame()``, and in print.
    cutoffs : tuple of float
        The cut-offs that the estimate depends on, if any.
    df : float
        The degrees of freedom of ``se``; infinite for the normal distribution.
    scale : {"identity", "logit", "log"}
        The scale on which the estimate is closest to normal, and is pooled.
    null : float or None
        The value that ``pvalue`` tests.
    fmi : float
        From `pool`: the fraction of missing information.
    bounds : Interval
        The range of values that the measure can take.
    n_imputations : int
        From `pool`: the number of imputations. Otherwise 0.
    second_test : {"", "added_terms", "refit", "cutoff"}
        The test that raised ``pvalue`` or moved a limit to the null value, if one did: that of the added terms, one
        that allows for refitting, or the one without the shift for a chosen cut-off. Reports mark such values with †.
    operating_point : OperatingPoint or None
        If set, the estimate is interpolated to this point, and ``cutoffs`` holds the cut-off that satisfies it.
    method_record, design, requested_method, has_fixed_cutoffs, added_terms_test
        Internal records, used by `pool` and the reports.

    Examples
    --------
    %(example_risks)s
    >>> result = rc.auc(y, new)
    >>> result.estimate, result.confidence_level
    (0.875, 0.95)
    """

    estimate: float
    se: float
    ci: Interval
    statistic: float
    pvalue: float
    confidence_level: float
    alternative: str
    method: str
    notes: tuple[str, ...]
    measure: str
    label: str
    cutoffs: tuple[float, ...]
    method_record: MethodRecord  # structured form of ``method``
    df: float = math.inf
    scale: str = "identity"
    null: float | None = None
    bounds: Interval = UNBOUNDED  # the measure's range
    fmi: float = math.nan
    n_imputations: int = 0
    second_test: SecondTest = ""
    operating_point: OperatingPoint | None = None
    # `pool` uses these fields to check that its inputs are imputations of the same analysis.
    design: DesignSummary | None = field(default=None, compare=False)
    requested_method: str = field(default="", compare=False)
    has_fixed_cutoffs: bool = field(default=False, compare=False)
    added_terms_test: HypothesisTest | None = field(default=None, compare=False)

    def __float__(self) -> float:
        return float(self.estimate)

    def __format__(self, format_spec: str) -> str:
        return format(self.estimate, format_spec) if format_spec else str(self)

    @property
    def title(self) -> str:
        """The label, followed by the operating point, or by the cutoffs if there are at most three."""
        if self.operating_point:
            return f"{self.label} at {self.operating_point}"
        if not 0 < len(self.cutoffs) <= 3:
            return self.label
        return f"{self.label} at {', '.join(fmt.format_cutoffs(self.cutoffs))}"

    def _iter_rows(self) -> Iterator[Row]:
        yield Row("value", self)


@fill_docstring
@frozen("Improvement")
class Improvement(Estimate):
    """An NRI or IDI: an `Estimate` and its two parts. Positive is better in both.

    Attributes
    ----------
    events, nonevents : Estimate
        The parts, which sum to the estimate.
    relative : float
        The IDI divided by the old model's discrimination slope. NaN for an NRI.
    median : float
        The median change in risk among events, minus that among non-events. NaN for an NRI.
        `median_improvement` gives it an interval.
    classical_se : float or None
        The denominator of `pencina_test`; None where that test does not apply.
    old_cutoffs : tuple of float or None
        For a category NRI, the old model's cut-offs if they differ from ``cutoffs``, which are the new model's.

    Examples
    --------
    %(example_risks)s
    >>> result = rc.idi(y, old, new)
    >>> round(result.events.estimate, 3), round(result.nonevents.estimate, 3)
    (0.15, 0.05)
    """

    events: Estimate
    nonevents: Estimate
    relative: float = math.nan
    median: float = math.nan
    classical_se: float | None = None
    old_cutoffs: tuple[float, ...] | None = None

    @property
    def title(self) -> str:
        """The label, followed by each model's cutoffs if there are at most three."""
        if self.old_cutoffs is None or self.operating_point or len(self.cutoffs) > 3:
            return super().title
        old, new = (", ".join(fmt.format_cutoffs(cutoffs)) for cutoffs in (self.old_cutoffs, self.cutoffs))
        return f"{self.label} at {old} (old) and {new} (new)"

    def _iter_rows(self) -> Iterator[Row]:
        yield from (Row("total", self), Row("events", self.events))
        yield Row("nonevents", self.nonevents)


@fill_docstring
@frozen("Difference")
class Difference(Estimate):
    """New minus old: an `Estimate` and each model's own value.

    Attributes
    ----------
    old, new : Estimate
        Each model's value of the measure.

    Examples
    --------
    %(example_risks)s
    >>> result = rc.auc_difference(y, old, new)
    >>> result.old.estimate, result.new.estimate
    (0.6875, 0.875)
    """

    old: Estimate
    new: Estimate

    @property
    def title(self) -> str:
        return f"{super().title}, new - old"

    def _iter_rows(self) -> Iterator[Row]:
        yield from (Row("difference", self), Row("old", self.old), Row("new", self.new))


@fill_docstring
@frozen("BrierDifference")
class BrierDifference(Difference):
    """A `Difference` in Brier score, where lower is better.

    Attributes
    ----------
    scaled : Difference
        The same for ``1 - Brier / (p (1 - p))``, p being the event rate. Higher is better.

    Examples
    --------
    %(example_risks)s
    >>> round(rc.brier_difference(y, old, new).scaled.new.estimate, 2)
    0.32
    """

    scaled: Difference

    def _iter_rows(self) -> Iterator[Row]:
        return chain(super()._iter_rows(), self.scaled._iter_rows())


@fill_docstring
@frozen("HypothesisTest")
class HypothesisTest(Result):
    """A test statistic and its p-value.

    Attributes
    ----------
    statistic, pvalue : float
        The test statistic and its p-value.
    df : int or None
        Degrees of freedom; None for a z-test.
    method : str
        The test's name.
    alternative : {"two-sided", "greater", "less"}
        The alternative hypothesis.
    n_permutations : int
        How many permutations calibrated the p-value; 0 if it is asymptotic.
    denominator_df : float
        Of the F distribution of ``f_statistic``. From `pool`: ``statistic / df`` is referred to F on ``df`` and these,
        and a z to t.
    f_statistic : float or None
        For a Wald test with an estimated variance: the multiple of ``statistic`` that is referred to F.
    %(notes)s
    n_imputations : int
        From `pool`: the number of imputations. Otherwise 0.

    Examples
    --------
    %(example_risks)s
    >>> round(rc.pencina_test(rc.diff_nri(y, old, new)).statistic, 3)
    2.236
    """

    statistic: float
    pvalue: float
    method: str
    df: int | None = None
    alternative: str = "two-sided"
    n_permutations: int = 0
    n_imputations: int = 0
    denominator_df: float = math.inf
    f_statistic: float | None = None
    notes: tuple[str, ...] = ()


class RandomEffects(NamedTuple):
    """One row of `Study.heterogeneity`."""

    n_cohorts: int
    statistic: float = math.nan
    df: float = math.nan
    pvalue: float = math.nan
    i2: float = math.nan
    estimate: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    prediction_low: float = math.nan
    prediction_high: float = math.nan
    tau2: float = math.nan
    scale: str = "identity"


@fill_docstring
@frozen("Pair")
class Pair[T](Result):
    """One result of the same type for each model.

    Attributes
    ----------
    old, new : object
        The result of the old and of the new model.

    Examples
    --------
    %(example_risks)s
    >>> type(rc.compare_models(y, old, new, cutoffs=0.5).roc.new).__name__
    'RocCurve'
    """

    old: T
    new: T
