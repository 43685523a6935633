"""The change in Youden's index, with each model at its optimal cut-off.

    J = sensitivity + specificity - 1 = true positive rate - false positive rate

References
----------
Youden (1950). Cancer 3, 32-35.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import Alternative, Method, NanPolicy
from ..arrays import Floats
from ..cutoffs.selection import CutoffSelector
from ..data.design import ContingencyTable, Weights
from ..data.scores import ScorePair
from ..data.validation import OutcomeLike, check_pair
from ..docstrings import fill_docstring
from ..evaluation.supplied_risks import evaluate_paired_measure, read_declaration
from ..inference.measure import Measure, StatisticSpec
from ..inference.options import Bootstrap, check_options
from ..results import Difference, Estimate
from .classification import adjust_paired_rates, build_joint_table, compute_positive_rates
from .difference import MODEL_SLICES, build_difference, recompute_differences, stack_paired_optimism

_YOUDEN_INDEX = StatisticSpec("youden", "Best Youden index", -1.0, 1.0, "adjusted")


def compute_youden_index(weights: Weights) -> Floats:
    """Return J for (new - old, old, new), from the weights by class and by both models' classifications."""
    true_positive_rate, false_positive_rate = compute_positive_rates(weights)
    return true_positive_rate - false_positive_rate


class Youden(Measure[Difference]):
    """Sensitivity + specificity - 1: the difference, the old model's and the new one's."""

    quantities: Sequence[StatisticSpec] = (_YOUDEN_INDEX.as_difference(), _YOUDEN_INDEX, _YOUDEN_INDEX)
    model_slices = MODEL_SLICES
    cells: ContingencyTable

    def __init__(self, score_pair: ScorePair, select_cutoffs: CutoffSelector) -> None:
        old, new = (select_cutoffs(score_pair.old, "youden", None), select_cutoffs(score_pair.new, "youden", None))
        self.design, self.identical = score_pair.design, score_pair.is_identical
        self.cells = build_joint_table(score_pair, old, new)
        if old.origin == new.origin == "yes_no":
            self.quantities = tuple(quantity._replace(label="Youden index") for quantity in self.quantities)
        self._model_cutoffs = (old.reported_values, new.reported_values)
        if (optimism := stack_paired_optimism(old.model_optimism, new.model_optimism)) is not None:
            self.optimism = recompute_differences(optimism.sum(axis=1))

    def compute_value(self, weights: Weights) -> Floats:
        return compute_youden_index(weights)

    def recompute_derived_values(self, value: Floats) -> Floats:
        return recompute_differences(value)

    def adjust_for_small_sample(self, value: Floats, variance: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        return adjust_paired_rates(self.cells, np.array([1.0, -1.0]), value, variance, sizes)

    def build_result(self, estimates: list[Estimate]) -> Difference:
        model_estimates = [
            replace(estimate, cutoffs=cutoffs)
            for estimate, cutoffs in zip(estimates[1:], self._model_cutoffs, strict=True)
        ]
        return build_difference([estimates[0], *model_estimates])


@fill_docstring
def youden_difference(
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
    """The new model's maximum Youden index minus the old one's.

    Each model is evaluated at its own optimal cut-off (in ``old.cutoffs`` and ``new.cutoffs``), so their scales
    may differ. Unless ``method="wald"``, the intervals account for the selection of the cut-offs.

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
    >>> rc.youden_difference([1, 1, 0, 0], [3, 1, 2, 0], [30, 20, 10, 0]).estimate
    0.5
    """
    options = check_options(method, confidence_level, alternative, null=null)
    score_pair = check_pair(y_true, risk_old, risk_new, pos_label, nan_policy, risks=False)
    return evaluate_paired_measure(
        Youden, score_pair, options, read_declaration(in_sample, added_terms, likelihood_ratio)
    )
