"""The ROC curve: sensitivity and specificity with each distinct score as the cut-off.

References
----------
Hanley and McNeil (1982). Radiology 143, 29-36.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import NanPolicy
from ..arrays import Floats, ignore_float_errors, subsample_evenly
from ..data.scores import Scores
from ..data.validation import OutcomeLike, check_single
from ..docstrings import fill_docstring
from ..messages import format_notes
from ..results import RocCurve

_THINNED_PER_CLASS = 500


def compute_roc_rates(tp: Floats, fp: Floats) -> tuple[Floats, Floats, Floats]:
    """Return sensitivity, specificity and precision. At the last threshold every row is positive."""
    return tp / tp[-1], 1 - fp / fp[-1], tp / (tp + fp)


@ignore_float_errors
def compute_roc_curve(scores: Scores, *, thinned: bool = False) -> RocCurve:
    """Return the ROC curve. With `thinned`, keep 500 evenly spaced exact points of each class."""
    classes = [scores.ranking.events, scores.ranking.nonevents]
    if thinned:
        classes = [subsample_evenly(sorted_scores, _THINNED_PER_CLASS) for sorted_scores in classes]
    thresholds = np.unique(np.concatenate([*classes, [np.inf]]))
    tp, fp = (weight[::-1] for weight in scores.sum_positive_weights(thresholds))
    sensitivity, specificity, precision = compute_roc_rates(tp, fp)
    return RocCurve(
        thresholds=thresholds[::-1].copy(),
        sensitivity=sensitivity,
        specificity=specificity,
        precision=precision,
        notes=format_notes(scores.design.notes),
    )


@ignore_float_errors
def compute_mean_roc(curves: Sequence[RocCurve], weights: Sequence[float], event_rate: float) -> RocCurve:
    """Return the mean sensitivity and threshold at each specificity; its AUC is the mean AUC."""
    fpr = np.linspace(0, 1, 2 * _THINNED_PER_CLASS)

    def compute_mean(points: Iterable[Floats]) -> Floats:
        interpolated = [np.interp(fpr, curve.fpr, values) for curve, values in zip(curves, points, strict=True)]
        return np.average(interpolated, axis=0, weights=weights)

    tpr = np.append(0, compute_mean(curve.tpr for curve in curves))
    thresholds = compute_mean(np.minimum(curve.thresholds, curve.thresholds[1]) for curve in curves)
    tp, fp = event_rate * tpr, (1 - event_rate) * np.append(0, fpr)
    return RocCurve(
        thresholds=np.append(np.inf, thresholds),
        sensitivity=tpr,
        specificity=np.append(1, 1 - fpr),
        precision=tp / (tp + fp),
    )


@fill_docstring
def roc_curve(
    y_true: OutcomeLike, score: ArrayLike, *, pos_label: object = None, nan_policy: NanPolicy = "raise"
) -> RocCurve:
    """The exact ROC curve: one point for each distinct score, after the point (0, 0).

    Parameters
    ----------
    %(y_true)s
    %(score)s
    %(pos_label)s
    %(nan_policy)s

    Returns
    -------
    RocCurve
        Sensitivity, specificity and precision at each threshold.

    Raises
    ------
    %(input_errors)s
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> curve = rc.roc_curve([1, 1, 0, 0], [3, 2, 2, 1])
    >>> curve.sensitivity.tolist(), curve.specificity.tolist()
    ([0.0, 0.5, 1.0, 1.0], [1.0, 1.0, 0.5, 0.0])
    """
    return compute_roc_curve(check_single(y_true, score, pos_label, nan_policy))
