"""Sensitivity at a fixed specificity s, with a variance that includes the estimated cut-off.

It is the events' mean of r(s), the probability of a positive classification (see `auc`). With b
the ROC curve's slope at s, its variance is

    sensitivity (1 - sensitivity) / n1 + b² s (1 - s) / n0,

whose second term is the cut-off's. Here b is the slope of the chord across the 95% interval of an
observed specificity, so that no density has to be estimated. That chord depends on the few
non-events in the tail, m = n0 min(s, 1 - s), so for small samples the second term is multiplied by
1 + 2 / m. Without that, coverage is under 90% at m = 2.

References
----------
Greenhouse and Mantel (1950). Biometrics 6, 399-412.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import Alternative, Method, NanPolicy, check_proportion
from ..arrays import FRACTION_TOLERANCE, Floats, dot
from ..data.design import Gradient, Weights
from ..data.scores import CumulativeWeights, Scores
from ..data.validation import OutcomeLike, check_pair
from ..docstrings import fill_docstring
from ..evaluation.supplied_risks import evaluate_paired_measure, read_declaration
from ..inference.intervals import Z_95, compute_bonett_price_adjustment
from ..inference.measure import Measure, StatisticSpec, VarianceSpec
from ..inference.options import Bootstrap, check_options
from ..results import Difference, Estimate
from .auc import compute_placement_bounds, compute_positive_probability
from .difference import PairedDifference


def compute_sensitivity(cumulative: CumulativeWeights, below: Floats, through: Floats, specificity: float) -> Floats:
    """Return the events' mean of r(s), from the fractions of non-events below and up to each event's score."""
    positive_probability = compute_positive_probability(below, through, specificity)
    return dot(cumulative.event_weight, positive_probability) / cumulative.event_total


class SensitivityAtSpecificity(Measure[Estimate]):
    variance_spec = VarianceSpec(fold_aggregation="fold")

    def __init__(self, scores: Scores, specificity: float) -> None:
        self.design, self._ranking, self._specificity = scores.design, scores.ranking, specificity
        self._tail_probability = min(specificity, 1 - specificity)
        label = f"Sensitivity (specificity {specificity:g})"
        self.quantities = (StatisticSpec("sensitivity_at_specificity", label, 0.0, 1.0, "adjusted"),)

    def _compute_positive_probabilities(self, cumulative: CumulativeWeights, specificity: float) -> Floats:
        return compute_positive_probability(*compute_placement_bounds(self._ranking, cumulative), specificity)

    def _compute_sensitivity(self, cumulative: CumulativeWeights, specificity: float) -> Floats:
        return compute_sensitivity(cumulative, *compute_placement_bounds(self._ranking, cumulative), specificity)

    def compute_value(self, weights: Weights) -> Floats:
        return self._compute_sensitivity(self._ranking.get_cumulative_weights(weights), self._specificity)[..., None]

    def _compute_roc_slope(self, cumulative: CumulativeWeights) -> float:
        s, tail = self._specificity, self._tail_probability
        half_width = min(Z_95 * math.sqrt(s * (1 - s) / self.design.effective_class_sizes[1]), tail)
        sensitivity_change = self._compute_sensitivity(cumulative, s - half_width) - self._compute_sensitivity(
            cumulative, s + half_width
        )
        return float(sensitivity_change) / (2 * half_width)

    def iter_gradients(self) -> Iterator[Gradient]:
        ranking, cumulative = (self._ranking, self._ranking.get_cumulative_weights(self.design.weights))
        event = self._compute_positive_probabilities(cumulative, self._specificity) - self.compute_estimate()
        nonevent_scores, nonevent_cdf = (ranking.nonevents, cumulative.nonevent_sums / cumulative.nonevent_total)
        below, through = (
            nonevent_cdf[nonevent_scores.searchsorted(nonevent_scores, side)] for side in ("left", "right")
        )
        # More weight on a false positive raises the cut-off, and so loses true positives.
        excess = compute_positive_probability(below, through, self._specificity) - (1 - self._specificity)
        nonevent = -self._compute_roc_slope(cumulative) * excess
        yield ranking.unsort_gradient(event / cumulative.event_total, nonevent / cumulative.nonevent_total)

    def adjust_for_small_sample(self, value: Floats, variance: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        """Add two true positives and two false negatives (Agresti and Coull, 1998)."""
        slope, tail = (
            self._compute_roc_slope(self._ranking.get_cumulative_weights(self.design.weights)),
            self._tail_probability,
        )
        cutoff_variance = slope**2 * tail * (1 - tail) / sizes[1]
        variance = variance + cutoff_variance * 2 / max(sizes[1] * tail, 1)
        shrinkage, added_variance = compute_bonett_price_adjustment(2 * value - 1, sizes[:1] / 2)
        return 0.5 + shrinkage * (value - 0.5), shrinkage**2 * variance + added_variance / 8

    def build_result(self, estimates: list[Estimate]) -> Estimate:
        """Return the estimate with the lowest observed cut-off, if any, that meets specificity."""
        ranking, cumulative = (self._ranking, self._ranking.get_cumulative_weights(self.design.weights))
        required_weight = (self._specificity - FRACTION_TOLERANCE) * cumulative.nonevent_total
        last_negative = ranking.nonevents[max(int(cumulative.nonevent_sums.searchsorted(required_weight)) - 1, 0)]
        class_scores = (ranking.events, ranking.nonevents)
        cutoff = min(float(np.min(scores, where=scores > last_negative, initial=np.inf)) for scores in class_scores)
        return replace(estimates[0], cutoffs=() if cutoff == math.inf else (cutoff,))


@fill_docstring
def sensitivity_difference(
    y_true: OutcomeLike,
    risk_old: ArrayLike,
    risk_new: ArrayLike,
    *,
    specificity: float,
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
    """The new model's sensitivity minus the old one's, both at the same specificity.

    Each model is at its own cut-off for that specificity, and the standard errors account for its estimation.
    Between the points of a ROC curve the sensitivity is interpolated, as in pROC's ``coords``; ``old.cutoffs``
    and ``new.cutoffs`` hold the lowest observed cut-offs that reach the specificity.

    Parameters
    ----------
    %(y_true)s
    %(scores)s
    specificity : float
        The specificity at which both models are evaluated, strictly between 0 and 1.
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
    >>> y, old, new = [1, 1, 0, 0], [3, 0, 2, 1], [30, 20, 25, 10]
    >>> result = rc.sensitivity_difference(y, old, new, specificity=0.5)
    >>> result.old.estimate, result.new.estimate, result.estimate
    (0.5, 1.0, 0.5)
    """
    options = check_options(method, confidence_level, alternative, null=null)
    measure_factory = partial(
        SensitivityAtSpecificity, specificity=check_proportion("specificity", specificity, ends=False)
    )
    score_pair = check_pair(y_true, risk_old, risk_new, pos_label, nan_policy, risks=False)
    return evaluate_paired_measure(
        lambda score_pair, _: PairedDifference(measure_factory, score_pair),
        score_pair,
        options,
        read_declaration(in_sample, added_terms, likelihood_ratio),
    )
