"""The median improvement in risk: survIDINRI's third measure.

    median(D | event) - median(D | non-event),  where D is the new risk minus the old.

A row's influence on a median m is sign(D - m) / (2 f(m)). The sparsity 1 / f(m) is the slope of
the quantile function across Woodruff's interval, which needs no bandwidth.

References
----------
Uno, Tian, Cai, Kohane and Wei (2013). Statistics in Medicine 32, 2430-2442.
Woodruff (1952). Journal of the American Statistical Association 47, 635-646.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import Alternative, Method, NanPolicy
from ..arrays import FRACTION_TOLERANCE, Floats, Ints, compute_prefix_sums, dot, gather
from ..data.design import Gradient, Weights
from ..data.scores import ScorePair
from ..data.validation import OutcomeLike, check_pair
from ..docstrings import fill_docstring
from ..evaluation.supplied_risks import evaluate_paired_measure, read_declaration
from ..inference.intervals import Z_95
from ..inference.measure import SingleMeasure, StatisticSpec
from ..inference.options import Bootstrap, check_options
from ..results import Estimate


def compute_weighted_quantiles(values: Floats, order: Ints, weight: Floats, probabilities: list[float]) -> Floats:
    """Return quantiles of ``values``, which ``order`` sorts, using the midpoint where one falls between two rows."""
    cumulative_weight = compute_prefix_sums(gather(weight, order))
    inner, total_weight = cumulative_weight[..., 1:-1], cumulative_weight[..., -1:]
    bounds = []
    for tolerance in (-FRACTION_TOLERANCE, FRACTION_TOLERANCE):
        ranks = [(inner < (probability + tolerance) * total_weight).sum(axis=-1) for probability in probabilities]
        bounds.append(gather(values, gather(order, np.stack(ranks, axis=-1))))
    return np.where(total_weight > 0, (bounds[0] + bounds[1]) / 2, np.nan)


class _WoodruffInterval(NamedTuple):
    """The quantiles at 1/2 - h, 1/2 and 1/2 + h, with the half-width h."""

    half_width: float
    low: float
    median: float
    high: float


def _compute_unweighted_interval(values: Floats, half_width: float) -> _WoodruffInterval:
    """Return Woodruff's interval in linear time, sorting only the values between its limits."""
    n_skipped = max(math.ceil((0.5 - half_width) * len(values)) - 1, 0)
    n_retained = len(values) - 2 * n_skipped
    upper = np.partition(values, n_skipped)[n_skipped:]
    upper.partition(n_retained - 1)
    middle = sorted(upper[:n_retained].tolist())
    median = (middle[(n_retained - 1) // 2] + middle[n_retained // 2]) / 2
    return _WoodruffInterval(half_width, middle[0], median, middle[-1])


class _RiskChanges:
    """The changes in risk within one class."""

    def __init__(self, values: Floats) -> None:
        self.values = values
        self._order: Ints | None = None

    def compute_quantiles(self, weight: Floats, probabilities: list[float]) -> Floats:
        if self._order is None:
            self._order = np.argsort(self.values, axis=-1)
        return compute_weighted_quantiles(self.values, self._order, weight, probabilities)

    def compute_interval(self, weight: Floats, effective_rows: float, unweighted: bool) -> _WoodruffInterval:
        half_width = min(Z_95 / (2 * math.sqrt(effective_rows)), 0.5)
        if unweighted:
            return _compute_unweighted_interval(self.values, half_width)
        return _WoodruffInterval(
            half_width, *self.compute_quantiles(weight, [0.5 - half_width, 0.5, 0.5 + half_width]).tolist()
        )

    def compute_median_gradient(self, weight: Floats, interval: _WoodruffInterval) -> Floats:
        half_width, low, median, high = interval
        signs, total_weight = np.sign(self.values - median), weight.sum()
        # With ties the median is discrete, so the standard error must cover the larger step.
        is_tied = len(signs) - np.count_nonzero(signs) > 1
        sparsity = (max(median - low, high - median) if is_tied else (high - low) / 2) / half_width
        # Rows equal to the median have sign 0. Standardising restores unit variance.
        signs -= dot(weight, signs) / total_weight
        sd = math.sqrt(dot(weight * signs, signs) / total_weight)
        return signs * (sparsity / (2 * sd * total_weight) if sd else 0.0)


class MedianImprovement(SingleMeasure):
    """The events' median change in risk, minus the non-events'."""

    quantities = (StatisticSpec("median_improvement", "Median improvement", -2.0, 2.0, null=0.0, is_difference=True),)

    def __init__(self, score_pair: ScorePair) -> None:
        self.design, self.identical = score_pair.design, score_pair.is_identical
        changes = self.design.split(score_pair.new.values - score_pair.old.values)
        self._events, self._nonevents = map(_RiskChanges, changes)
        self.absolute_tolerance = 2 * score_pair.new.tolerance * float(score_pair.old.values.mean())

    def compute_value(self, weights: Weights) -> Floats:
        event_median = self._events.compute_quantiles(weights.event, [0.5])
        nonevent_median = self._nonevents.compute_quantiles(weights.nonevent, [0.5])
        return event_median - nonevent_median

    @cached_property
    def _intervals(self) -> tuple[_WoodruffInterval, _WoodruffInterval]:
        weights, unweighted = self.design.weights, self.design.is_exchangeable
        n_events, n_nonevents = self.design.effective_class_sizes.tolist()
        return (
            self._events.compute_interval(weights.event, n_events, unweighted),
            self._nonevents.compute_interval(weights.nonevent, n_nonevents, unweighted),
        )

    def compute_estimate(self) -> Floats:
        events, nonevents = self._intervals
        return np.array([events.median - nonevents.median])

    def iter_gradients(self) -> Iterator[Gradient]:
        weights, (events, nonevents) = self.design.weights, self._intervals
        yield Gradient(
            self._events.compute_median_gradient(weights.event, events),
            -self._nonevents.compute_median_gradient(weights.nonevent, nonevents),
        )


@fill_docstring
def median_improvement(
    y_true: OutcomeLike,
    risk_old: ArrayLike,
    risk_new: ArrayLike,
    *,
    in_sample: bool | None = None,
    added_terms: int | None = None,
    likelihood_ratio: float | None = None,
    method: Method | Bootstrap = "auto",
    confidence_level: float = 0.95,
    alternative: Alternative = "two-sided",
    null: float = 0.0,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
) -> Estimate:
    """The `idi` with medians in place of means (Uno et al., 2013), with its interval.

    Parameters
    ----------
    %(y_true)s
    %(risks)s
    %(in_sample)s
    %(added_terms)s
    %(likelihood_ratio)s
    %(method)s
    %(confidence_level)s
    %(alternative)s
    %(null)s
    %(pos_label)s
    %(nan_policy)s

    Returns
    -------
    Estimate
        The median change in risk among events minus that among non-events, with its interval and p-value.

    Raises
    ------
    %(input_errors)s
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> y, old, new = [1, 1, 1, 0, 0, 0], [0.3] * 6, [0.4, 0.5, 0.9, 0.1, 0.2, 0.3]
    >>> round(rc.median_improvement(y, old, new).estimate, 3)
    0.3
    """
    options = check_options(method, confidence_level, alternative, null=null)
    score_pair = check_pair(y_true, risk_old, risk_new, pos_label, nan_policy)
    return evaluate_paired_measure(
        lambda score_pair, _: MedianImprovement(score_pair),
        score_pair,
        options,
        read_declaration(in_sample, added_terms, likelihood_ratio),
    )
