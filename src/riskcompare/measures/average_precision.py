"""Average precision: the area under the precision-recall curve, without interpolation.

    AP = mean over the events of TP / (TP + FP), with each event's score as the cut-off

References
----------
Boyd, Eng and Page (2013). Machine Learning and Knowledge Discovery in Databases, 451-466.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import Alternative, Method, NanPolicy
from ..arrays import Floats, dot, sum_by_group
from ..data.design import Gradient, Weights
from ..data.scores import Ranking, Scores
from ..data.validation import OutcomeLike, check_pair
from ..docstrings import fill_docstring
from ..evaluation.supplied_risks import evaluate_paired_measure, read_declaration
from ..inference.measure import SingleMeasure, StatisticSpec, VarianceSpec
from ..inference.options import Bootstrap, check_options
from ..results import Difference
from .difference import PairedDifference

_DENOMINATOR_EPSILON = 1e-300  # Avoid 0 / 0 at an event with weight 0 in a resample.


def compute_average_precision(ranking: Ranking, weights: Weights) -> Floats:
    """Return the weighted mean of TP / (TP + FP) over the events."""
    cumulative = ranking.get_cumulative_weights(weights)
    tp, fp = cumulative.compute_positives_at_events()
    precision = tp / (tp + fp + _DENOMINATOR_EPSILON)
    return dot(cumulative.event_weight, precision) / cumulative.event_total


class AveragePrecision(SingleMeasure):
    """The mean, over events, of the precision with that event's score as the cut-off."""

    quantities = (StatisticSpec("average_precision", "Average precision", 0.0, 1.0, "logit"),)
    variance_spec = VarianceSpec(divisor="class")  # Pool folds: a fold's value can be twice the true value.

    def __init__(self, scores: Scores) -> None:
        self.design, self._ranking = scores.design, scores.ranking

    def compute_value(self, weights: Weights) -> Floats:
        return compute_average_precision(self._ranking, weights)[..., None]

    def iter_gradients(self) -> Iterator[Gradient]:
        ranking, cumulative = (self._ranking, self._ranking.get_cumulative_weights(self.design.weights))
        tp, fp = cumulative.compute_positives_at_events()
        scaled_weight = cumulative.event_weight / (tp + fp + _DENOMINATOR_EPSILON) ** 2
        # A row enters the precision at every event that scores no higher than it does.
        tp_derivative = np.cumsum(sum_by_group(ranking.events_below, scaled_weight * fp, len(tp)))
        n_bins = len(cumulative.nonevent_sums)
        fp_derivative = np.cumsum(sum_by_group(ranking.nonevents_below, scaled_weight * tp, n_bins))[:-1]
        event = tp / (tp + fp + _DENOMINATOR_EPSILON) - self.compute_estimate() + tp_derivative
        yield ranking.unsort_gradient(event / cumulative.event_total, -fp_derivative / cumulative.event_total)

    def adjust_for_small_sample(self, value: Floats, variance: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        """Adjust for one pseudo-observation: a non-event that scores above every event.

        Precision at the highest scores depends on false positives so rare that a sample may
        contain none, in which case the influence values omit their variance.
        """
        cumulative = self._ranking.get_cumulative_weights(self.design.weights)
        tp, fp = cumulative.compute_positives_at_events()
        nonevent_weight = cumulative.nonevent_total / sizes[1]
        decrease = (
            self.compute_estimate()
            - dot(cumulative.event_weight, tp / (tp + fp + nonevent_weight)) / cumulative.event_total
        )
        return value - decrease / 2, variance + decrease**2 / 2


@fill_docstring
def average_precision_difference(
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
) -> Difference:
    """The new model's average precision minus the old one's, as scikit-learn defines it.

    Average precision depends on the event rate, which is its value for an uninformative model.

    Parameters
    ----------
    %(y_true)s
    %(scores)s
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
    >>> result = rc.average_precision_difference([1, 1, 0, 0], [3, 1, 2, 0], [3, 2, 1, 0])
    >>> round(result.old.estimate, 3), result.new.estimate
    (0.833, 1.0)
    """
    options = check_options(method, confidence_level, alternative, null=null)
    score_pair = check_pair(y_true, risk_old, risk_new, pos_label, nan_policy, risks=False)
    return evaluate_paired_measure(
        lambda score_pair, _: PairedDifference(AveragePrecision, score_pair),
        score_pair,
        options,
        read_declaration(in_sample, added_terms, likelihood_ratio),
    )
