"""The diff NRI: a move is a change in risk of more than `min_change`. `nri` has the formula.

References
----------
Pencina, D'Agostino and Steyerberg (2011). Statistics in Medicine 30, 11-21.
"""

from numpy.typing import ArrayLike

from ..arguments import Alternative, Method, NanPolicy, check_proportion
from ..arrays import Floats, Ints
from ..data.design import ContingencyTable
from ..data.scores import ScorePair
from ..data.validation import OutcomeLike, check_pair
from ..docstrings import fill_docstring
from ..evaluation.supplied_risks import evaluate_paired_measure, read_declaration
from ..inference.options import Bootstrap, check_options
from ..results import Improvement
from .nri import NRI, build_nri, encode_moves


def compute_risk_moves(change: Floats, threshold: Floats) -> Ints:
    """Return each row's move, for `compute_nri`: up if change > threshold, down if change < -threshold."""
    return encode_moves(change > threshold, change < -threshold)


def check_min_change(min_change: object) -> float:
    change = check_proportion("min_change", min_change)
    if change == 1:
        raise ValueError("min_change must be below 1; got 1. For 1%, pass 0.01.")
    return change


def build_diff_nri(score_pair: ScorePair, min_change: float) -> NRI:
    change = score_pair.new.values - score_pair.old.values
    threshold = score_pair.compute_rounding_error()
    threshold += min_change
    cells = ContingencyTable(score_pair.design, compute_risk_moves(change, threshold), 3)
    label = f"Diff NRI (change > {min_change:g})" if min_change else "Continuous NRI"
    return build_nri(cells, "diff_nri", label, score_pair.is_identical)


@fill_docstring
def diff_nri(
    y_true: OutcomeLike,
    risk_old: ArrayLike,
    risk_new: ArrayLike,
    *,
    min_change: float = 0.0,
    in_sample: bool | None = None,
    added_terms: int | None = None,
    likelihood_ratio: float | None = None,
    method: Method | Bootstrap = "auto",
    confidence_level: float = 0.95,
    alternative: Alternative = "two-sided",
    null: float = 0.0,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
) -> Improvement:
    """The NRI without categories (Pencina et al., 2011).

    A row moves when its risk changes by strictly more than ``min_change``; rounding error is never a move. With
    the default of 0 this is the continuous NRI, which can reward a miscalibrated model: report it with
    `brier_difference` and `calibration`.

    Parameters
    ----------
    %(y_true)s
    %(risks)s
    %(min_change)s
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
    %(returns_improvement)s

    Raises
    ------
    %(input_errors)s
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> y, old, new = [1, 1, 0, 0], [0.30, 0.3, 0.3, 0.1], [0.32, 0.4, 0.1, 0.1]
    >>> rc.diff_nri(y, old, new).estimate, rc.diff_nri(y, old, new, min_change=0.02).estimate
    (1.5, 1.0)
    """
    options = check_options(method, confidence_level, alternative, null=null)
    change = check_min_change(min_change)
    score_pair = check_pair(y_true, risk_old, risk_new, pos_label, nan_policy)
    return evaluate_paired_measure(
        lambda score_pair, _: build_diff_nri(score_pair, change),
        score_pair,
        options,
        read_declaration(in_sample, added_terms, likelihood_ratio),
    )
