"""The area under the ROC curve (AUC), full and partial.

With psi(x, y) = 1 if x > y, 1/2 if x = y and otherwise 0, DeLong's placement values are

    V10(x) = mean of psi(x, y) over the non-events y
    V01(y) = mean of psi(x, y) over the events x

The AUC is the mean of either, and its variance is var(V10) / n1 + var(V01) / n0.

The partial AUC is the area over a range of specificity, not rescaled.

An event that scores above a proportion L of the non-events, and at or above a proportion U, is
classified positive at specificity s with probability

    r(s) = 1 for s <= L, 0 for s >= U, and (U - s) / (U - L) between them,

which joins the curve's points by straight lines. The sensitivity is the events' mean of r(s), so
the area from s to 1 is their mean of

    A(s) = max(L - s, 0) + (U - L) r(s)² / 2.

References
----------
DeLong, DeLong and Clarke-Pearson (1988). Biometrics 44, 837-845.
Blanche, Dartigues and Jacqmin-Gadda (2013). Statistics in Medicine 32, 5381-5397.
Dodd and Pepe (2003). Biometrics 59, 614-623.
Robin et al. (2011). BMC Bioinformatics 12, 77.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import Alternative, Method, NanPolicy, check_proportion
from ..arrays import FRACTION_TOLERANCE, Floats, compute_suffix_sums, dot, gather, ignore_float_errors, sum_by_group
from ..data.design import Gradient, Weights
from ..data.scores import CumulativeWeights, Ranking, Scores
from ..data.validation import OutcomeLike, check_pair, check_single
from ..docstrings import fill_docstring
from ..evaluation.fixed_risks import evaluate_measure
from ..evaluation.supplied_risks import evaluate_paired_measure, read_declaration
from ..inference.measure import Measure, SingleMeasure, StatisticSpec, VarianceSpec
from ..inference.options import Bootstrap, check_options
from ..results import Difference, Estimate
from .difference import PairedDifference


def compute_auc(ranking: Ranking, weights: Weights) -> Floats:
    """Return the AUC: the weighted mean of V10 over the events."""
    cumulative = ranking.get_cumulative_weights(weights)
    return dot(cumulative.event_weight, compute_event_placements(ranking, cumulative)) / cumulative.event_total


def compute_event_placements(ranking: Ranking, cumulative: CumulativeWeights) -> Floats:
    """Return V10: for each event, the proportion of non-events with a lower score."""
    weight_below = cumulative.nonevent_below
    if ranking.has_ties:
        weight_below = (weight_below + gather(cumulative.nonevent_sums, ranking.nonevents_at_or_below)) / 2
    return weight_below / cumulative.nonevent_total[..., None]


def compute_nonevent_placements(ranking: Ranking, cumulative: CumulativeWeights) -> Floats:
    """Return V01: for each non-event, the proportion of events with a higher score."""
    n_bins = len(cumulative.nonevent_sums)
    event_weight_by_rank = sum_by_group(ranking.nonevents_below, cumulative.event_weight, n_bins)
    if ranking.has_ties:
        event_weight_by_rank += sum_by_group(ranking.nonevents_at_or_below, cumulative.event_weight, n_bins)
        event_weight_by_rank /= 2
    return compute_suffix_sums(event_weight_by_rank)[1:] / cumulative.event_total


class AUC(SingleMeasure):
    variance_spec = VarianceSpec(divisor="class", fold_aggregation="fold", delong=True)

    def __init__(self, scores: Scores) -> None:
        self.design, self._ranking = scores.design, scores.ranking
        summary = self.design.summary
        label = "Time-dependent AUC" if summary.n_censored or summary.n_competing else "AUC"
        self.quantities = (StatisticSpec("auc", label, 0.0, 1.0, "logit"),)

    def compute_value(self, weights: Weights) -> Floats:
        return compute_auc(self._ranking, weights)[..., None]

    def iter_gradients(self) -> Iterator[Gradient]:
        ranking, cumulative = (self._ranking, self._ranking.get_cumulative_weights(self.design.weights))
        (mean,) = self.compute_estimate()
        v10, v01 = (compute_event_placements(ranking, cumulative), compute_nonevent_placements(ranking, cumulative))
        yield ranking.unsort_gradient((v10 - mean) / cumulative.event_total, (v01 - mean) / cumulative.nonevent_total)


def _make_auc_factory(specificity: object) -> Callable[[Scores], Measure[Estimate]]:
    return AUC if specificity is None else partial(PartialAUC, specificity=check_specificity_range(specificity))


@fill_docstring
def auc(
    y_true: OutcomeLike,
    score: ArrayLike,
    *,
    specificity: tuple[float, float] | None = None,
    method: Method | Bootstrap = "auto",
    confidence_level: float = 0.95,
    alternative: Alternative = "two-sided",
    null: float | None = None,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
) -> Estimate:
    """The area under the ROC curve, with ties counted as half.

    ``method="wald"`` is the interval of DeLong et al. (1988). For a `Survival` outcome this is the
    cumulative/dynamic AUC at the horizon.

    Parameters
    ----------
    %(y_true)s
    %(score)s
    %(specificity_range)s
    %(method)s
    %(confidence_level)s
    %(alternative)s
    null : float, optional
        The AUC under the null hypothesis, such as 0.5. Without it there is no p-value.
    %(pos_label)s
    %(nan_policy)s

    Returns
    -------
    Estimate
        The area, with its interval.

    Raises
    ------
    %(input_errors)s
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> rc.auc([1, 1, 0, 0], [3, 2, 2, 1]).estimate
    0.875
    """
    options = check_options(method, confidence_level, alternative, null=null)
    measure_factory = _make_auc_factory(specificity)
    return evaluate_measure(measure_factory(check_single(y_true, score, pos_label, nan_policy)), options)


@fill_docstring
def auc_difference(
    y_true: OutcomeLike,
    risk_old: ArrayLike,
    risk_new: ArrayLike,
    *,
    specificity: tuple[float, float] | None = None,
    in_sample: bool | None = None,
    added_terms: int | None = None,
    likelihood_ratio: float | None = None,
    method: Method | Bootstrap = "auto",
    confidence_level: float = 0.95,
    alternative: Alternative = "two-sided",
    null: float = 0.0,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
) -> Difference:
    """The new model's `auc` minus the old one's. ``method="wald"`` is DeLong's paired test.

    Parameters
    ----------
    %(y_true)s
    %(scores)s
    %(specificity_range)s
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
    %(returns_difference)s

    Raises
    ------
    %(input_errors)s
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> result = rc.auc_difference([1, 1, 0, 0], [3, 1, 2, 0], [3, 2, 1, 0])
    >>> result.old.estimate, result.new.estimate, result.estimate
    (0.75, 1.0, 0.25)
    """
    options = check_options(method, confidence_level, alternative, null=null)
    measure_factory = _make_auc_factory(specificity)
    score_pair = check_pair(y_true, risk_old, risk_new, pos_label, nan_policy, risks=False)
    return evaluate_paired_measure(
        lambda score_pair, _: PairedDifference(measure_factory, score_pair),
        score_pair,
        options,
        read_declaration(in_sample, added_terms, likelihood_ratio),
    )


_RANGE_DECIMALS = 15  # Round the width of the range, so that 1 - 0.8 equals 0.2.


def check_specificity_range(specificity: Any) -> tuple[float, float]:
    if not isinstance(specificity, Sequence | np.ndarray) or np.shape(specificity) != (2,):
        raise TypeError(
            f"specificity must be the two ends of a range, as in (0.8, 1); got {specificity!r}. "
            "For the sensitivity at one specificity, use sensitivity_difference."
        )
    low, high = sorted(check_proportion("specificity", end) for end in specificity)
    if low == high:
        raise ValueError(f"specificity needs two different ends, as in (0.8, 1); both are {low:g}.")
    return low, high


def compute_placement_bounds(ranking: Ranking, cumulative: CumulativeWeights) -> tuple[Floats, Floats]:
    """Return the placement bounds L and U of each event, in score order."""
    total = cumulative.nonevent_total[..., None]
    below = cumulative.nonevent_below / total
    if not ranking.has_ties:
        return below, below
    return below, gather(cumulative.nonevent_sums, ranking.nonevents_at_or_below) / total


@ignore_float_errors
def compute_positive_probability(below: Floats, through: Floats, specificity: float) -> Floats:
    """Return r(s), the probability of a positive classification at `specificity`."""
    interpolated = np.nan_to_num((through - specificity) / (through - below)).clip(0, 1)
    return np.where(below >= specificity - FRACTION_TOLERANCE, 1.0, interpolated)


def _compute_area_above(below: Floats, through: Floats, specificity: float) -> Floats:
    """Return A(s), each event's contribution to the area from `specificity` to 1."""
    r = compute_positive_probability(below, through, specificity)
    return np.maximum(below - specificity, 0) + (through - below) * r**2 / 2


class PartialAUC(SingleMeasure):
    variance_spec = VarianceSpec(divisor="class", fold_aggregation="fold")

    def __init__(self, scores: Scores, specificity: tuple[float, float]) -> None:
        self.design, self._ranking, self._specificity_range = (scores.design, scores.ranking, specificity)
        low, high = specificity
        label = f"Partial AUC (specificity {low:g} to {high:g})"
        self.quantities = (StatisticSpec("partial_auc", label, 0.0, round(high - low, _RANGE_DECIMALS), "logit"),)

    def _compute_event_areas(self, cumulative: CumulativeWeights) -> Floats:
        placement_bounds, (low, high) = (compute_placement_bounds(self._ranking, cumulative), self._specificity_range)
        return _compute_area_above(*placement_bounds, low) - _compute_area_above(*placement_bounds, high)

    def compute_value(self, weights: Weights) -> Floats:
        cumulative = self._ranking.get_cumulative_weights(weights)
        return (dot(cumulative.event_weight, self._compute_event_areas(cumulative)) / cumulative.event_total)[..., None]

    def iter_gradients(self) -> Iterator[Gradient]:
        ranking, cumulative = (self._ranking, self._ranking.get_cumulative_weights(self.design.weights))
        below, through = compute_placement_bounds(ranking, cumulative)
        r_low, r_high = (compute_positive_probability(below, through, s) for s in self._specificity_range)
        # dA/dL = r² / 2 and dA/dU = r - r² / 2.
        normalized_weight = cumulative.event_weight / cumulative.event_total
        lower_derivative = normalized_weight * (r_low**2 - r_high**2) / 2
        upper_derivative = normalized_weight * (r_low - r_high) - lower_derivative
        n_bins = len(cumulative.nonevent_sums)
        derivatives = sum_by_group(ranking.nonevents_below, lower_derivative, n_bins)
        derivatives += sum_by_group(ranking.nonevents_at_or_below, upper_derivative, n_bins)
        nonevent = compute_suffix_sums(derivatives)[1:] - dot(lower_derivative, below) - dot(upper_derivative, through)
        event = self._compute_event_areas(cumulative) - self.compute_estimate()
        yield ranking.unsort_gradient(event / cumulative.event_total, nonevent / cumulative.nonevent_total)
