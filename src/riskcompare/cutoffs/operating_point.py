"""The cut-off of an operating point, and its position on the linearly interpolated ROC curve.

The fixed rate is R = a TPR + (1 - a) FPR, with a = 1 for a sensitivity, 0 for a specificity and the event rate for an
alert rate. R equals its target if the rows with one score, the boundary, count as positive with some probability.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..arrays import FRACTION_TOLERANCE, Floats, compute_suffix_sums, gather, ignore_float_errors
from ..data.design import Weights
from ..data.scores import Scores
from ..inference.intervals import Z_95
from ..results.cutoffs import OperatingPoint


class RocPosition(NamedTuple):
    """An operating point on one model's ROC curve. For refitted models, each value is by resample."""

    point: OperatingPoint
    bounds: Floats  # the boundary score and the next higher score, along the first axis
    boundary_probability: Floats
    slopes: Floats  # of TPR and of FPR with respect to R, along the first axis

    @property
    def cutoff(self) -> Floats:
        """The cut-off that satisfies the point, with a first axis of length 1; infinite if no score does."""
        return self.bounds[:1] if self.point.sensitivity else self.bounds[1:]


def get_target_rate(point: OperatingPoint) -> float:
    return 1 - point.value if point.specificity else point.value


def get_event_coefficient(point: OperatingPoint, weights: Weights) -> Any:
    """Return a, the coefficient of the true positive rate in R."""
    return weights.compute_event_rate() if point.alert_rate else np.array(float(point.specificity is None))


def _compute_roc_points(scores: Scores, weights: Weights) -> tuple[Floats, Floats, Floats]:
    """Return the sorted scores followed by infinity, and the TPR and FPR with each as the cut-off."""
    ranking = scores.ranking
    values = np.concatenate([ranking.events, ranking.nonevents, np.full_like(ranking.events[..., :1], np.inf)], -1)
    order = np.argsort(values, axis=-1, kind="stable")
    thresholds = gather(values, order)
    is_tie_start = np.diff(thresholds, axis=-1, prepend=-np.inf) > 0
    tie_starts = np.maximum.accumulate(is_tie_start * np.arange(order.shape[-1]), axis=-1)
    event, nonevent = gather(weights.event, ranking.event_order), gather(weights.nonevent, ranking.nonevent_order)
    rates = []
    for class_weights in ((event, 0 * nonevent), (0 * event, nonevent)):
        sums = compute_suffix_sums(gather(np.concatenate([*class_weights, 0 * event[..., :1]], axis=-1), order))
        rates.append(gather(sums, tie_starts) / sums[..., :1])
    return thresholds, rates[0], rates[1]


@ignore_float_errors
def locate_operating_point(scores: Scores, point: OperatingPoint, weights: Weights) -> RocPosition:
    """Return the position of ``point``, with the slopes of the chord across the 95% interval of an observed R."""
    thresholds, *class_rates = _compute_roc_points(scores, weights)
    coefficient, target = get_event_coefficient(point, weights)[..., None], get_target_rate(point)
    rates = coefficient * class_rates[0] + (1 - coefficient) * class_rates[1]

    def interpolate(rate: float) -> tuple[Floats, Floats, Floats]:
        # Where the curve is flat in R, the tolerance selects the end with the better other rate.
        n_above = np.sum(rates > rate + (-1 if point.sensitivity else 1) * FRACTION_TOLERANCE, axis=-1, keepdims=True)
        segment = n_above.clip(1, rates.shape[-1] - 1) + np.array([-1, 0])
        bounds, (high, low), *ends = (gather(values, segment).T for values in (thresholds, rates, *class_rates))
        probability = np.nan_to_num((rate - low) / (high - low)).clip(0, 1)
        return bounds, probability, np.array([end + probability * (start - end) for start, end in ends])

    mean_coefficient = float(get_event_coefficient(point, scores.design.weights))
    inverse_size = np.array([mean_coefficient, 1 - mean_coefficient]) ** 2 @ (1 / scores.design.effective_class_sizes)
    half_width = min(Z_95 * math.sqrt(target * (1 - target) * inverse_size), target, 1 - target)
    slopes = (interpolate(target + half_width)[2] - interpolate(target - half_width)[2]) / (2 * half_width)
    return RocPosition(point, *interpolate(target)[:2], slopes)
