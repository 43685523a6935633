"""The population impact of treating every row at or above a cut-off.

With TP and FP the proportions of all rows that are true and false positives, and r the relative risk reduction:

    treated = N (TP + FP)
    events prevented = N r TP
    number needed to treat = 1 / (r PPV)

Under censoring, TP and the PPV use censoring weights, and the number treated does not.

References
----------
Altman (1998). BMJ 317, 1309-1312.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import Method, NanPolicy, check_number, check_proportion
from ..arrays import Floats, sum_by_group
from ..cutoffs.groups import CutoffsByGroup, attach_groups
from ..cutoffs.selection import Cutoffs
from ..data.design import Gradient, Weights
from ..data.scores import ScorePair
from ..data.validation import OutcomeLike, check_pair
from ..docstrings import fill_docstring
from ..evaluation.supplied_risks import evaluate_paired_measure, read_declaration
from ..inference.measure import Measure, StatisticSpec, VarianceSpec
from ..inference.options import Bootstrap, check_options
from ..results import Difference, Estimate, Pair
from ..results.impact import Impact
from .classification import Rates, adjust_paired_rates, build_joint_table, parse_single_cutoff, sum_positive_weights
from .difference import MODEL_SLICES, build_difference, recompute_differences


class PositiveCount(Measure[Difference]):
    """``event_factor TP + nonevent_factor FP``: the difference, the old model's and the new one's."""

    model_slices = MODEL_SLICES
    has_fixed_cutoffs = True

    def __init__(self, score_pair: ScorePair, cutoff: Cutoffs, name: str, label: str, *factors: float) -> None:
        self.design, self.identical, self.cutoffs = score_pair.design, score_pair.is_identical, cutoff.reported_values
        self.cells = self._table = build_joint_table(score_pair, cutoff, cutoff)
        self._factors = factors
        self.absolute_tolerance *= factors[0]
        quantity = StatisticSpec(name, label, 0.0, factors[0], "adjusted")
        self.quantities = (quantity.as_difference(), quantity, quantity)

    def compute_value(self, weights: Weights) -> Floats:
        tp, fp = sum_positive_weights(weights.event), sum_positive_weights(weights.nonevent)
        return (self._factors[0] * tp + self._factors[1] * fp) / weights.compute_total_weight()[..., None]

    def recompute_derived_values(self, value: Floats) -> Floats:
        return recompute_differences(value)

    def adjust_for_small_sample(self, value: Floats, variance: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        event_rate = self._table.totals.compute_event_rate()
        class_weights = np.array([event_rate, 1 - event_rate]) * self._factors
        return adjust_paired_rates(self._table, class_weights, value, variance, sizes)

    def build_result(self, estimates: list[Estimate]) -> Difference:
        return build_difference(estimates)


class SampledPositiveCount(PositiveCount):
    """The number of positives under censoring. Every row's risk is observed, so it needs no censoring weights."""

    variance_spec = VarianceSpec(reweighted=False)

    def __init__(self, score_pair: ScorePair, cutoff: Cutoffs, name: str, label: str, *factors: float) -> None:
        super().__init__(score_pair, cutoff, name, label, *factors)
        self.cells = None

    def compute_value(self, weights: Weights) -> Floats:
        assert weights.sampled is not None and self._table.codes is not None
        totals = sum_by_group(self._table.codes, weights.sampled, self._table.size)
        return self._factors[0] * sum_positive_weights(totals) / totals.sum(axis=-1, keepdims=True)

    def iter_gradients(self) -> Iterator[Gradient]:
        for by_cell, mean in zip(
            sum_positive_weights(np.eye(self._table.size)).T, self.compute_estimate(), strict=True
        ):
            # The sampling weights have mean 1.
            yield Gradient(
                np.zeros(1), np.zeros(1), (self._factors[0] * by_cell[self._table.codes] - mean) / self.design.n
            )


class _PositivePredictiveValue(Rates):
    def build_result(self, estimates: list[Estimate]) -> Any:
        return super().build_result(estimates).ppv


@fill_docstring
def estimate_impact(
    y_true: OutcomeLike,
    risk_old: ArrayLike,
    risk_new: ArrayLike,
    *,
    cutoff: float | CutoffsByGroup,
    risk_reduction: float,
    population: float = 100_000,
    in_sample: bool | None = None,
    added_terms: int | None = None,
    likelihood_ratio: float | None = None,
    method: Method | Bootstrap = "auto",
    confidence_level: float = 0.95,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
) -> Impact:
    """People treated and events prevented if each model selects who is treated.

    The outcomes must be those without the treatment, and the rows, with their weights, must represent the population.

    Parameters
    ----------
    %(y_true)s
    %(risks)s
    cutoff : float or CutoffsByGroup
        The prespecified risk at or above which a row is treated; or one for each level.
    risk_reduction : float
        The proportion of events that treatment prevents, above 0 and at most 1. Intervals take it as exact.
    population : float, default 100000
        The number of people that the counts refer to.
    %(in_sample)s
    %(added_terms)s
    %(likelihood_ratio)s
    %(method)s
    %(confidence_level)s
    %(pos_label)s
    %(nan_policy)s

    Returns
    -------
    Impact
        Each model's counts and number needed to treat, and the differences in the counts.

    Raises
    ------
    %(input_errors)s
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> y, old, new = [1, 1, 0, 0], [0.1, 0.3, 0.3, 0.1], [0.3, 0.3, 0.1, 0.1]
    >>> impact = rc.estimate_impact(y, old, new, cutoff=0.2, risk_reduction=0.2, population=1000)
    >>> impact.events_prevented.estimate, impact.number_needed_to_treat.new.estimate
    (50.0, 5.0)
    """
    options = check_options(method, confidence_level)
    reduction, size = check_proportion("risk_reduction", risk_reduction), check_number("population", population)
    for name, value in {"risk_reduction": reduction, "population": size}.items():
        if value <= 0:
            raise ValueError(f"{name} must be greater than 0; got {value:g}.")
    score_pair = check_pair(attach_groups(y_true, cutoff, pos_label), risk_old, risk_new, None, nan_policy)
    rule = parse_single_cutoff(cutoff, score_pair.new, require_probabilities=True)
    if not isinstance(rule, tuple):
        raise TypeError(f"cutoff must be a prespecified risk or a CutoffsByGroup; got {cutoff!r}.")
    cutoffs, declaration = Cutoffs.from_values(rule), read_declaration(in_sample, added_terms, likelihood_ratio)

    def evaluate(build_measure: Callable[[ScorePair], Measure[Any]]) -> Any:
        return evaluate_paired_measure(lambda pair, _: build_measure(pair), score_pair, options, declaration)

    count_positives = PositiveCount if score_pair.design.censoring is None else SampledPositiveCount
    return Impact(
        treated=evaluate(lambda pair: count_positives(pair, cutoffs, "treated", "People treated", size, size)),
        events_prevented=evaluate(
            lambda pair: PositiveCount(pair, cutoffs, "events_prevented", "Events prevented", size * reduction, 0.0)
        ),
        ppv=Pair(
            old=evaluate(lambda pair: _PositivePredictiveValue(pair.old, cutoffs)),
            new=evaluate(lambda pair: _PositivePredictiveValue(pair.new, cutoffs)),
        ),
        risk_reduction=reduction,
        population=size,
    )
