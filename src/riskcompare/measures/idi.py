"""The integrated discrimination improvement.

With D the new risk minus the old:

    IDI = mean(D | event) - mean(D | non-event)
    relative IDI = IDI / (mean(old | event) - mean(old | non-event))

References
----------
Pencina, D'Agostino, D'Agostino and Vasan (2008). Statistics in Medicine 27, 157-172.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import Alternative, Method, NanPolicy, check_proportion
from ..arrays import Floats, dot, stack_columns
from ..data.design import Gradient, Weights
from ..data.scores import ScorePair
from ..data.validation import OutcomeLike, check_pair
from ..docstrings import fill_docstring
from ..evaluation.supplied_risks import evaluate_paired_measure, read_declaration
from ..inference.measure import Measure, StatisticSpec, VarianceSpec
from ..inference.options import Bootstrap, check_options
from ..messages import Note, format_notes
from ..results import Estimate, Improvement
from .median_improvement import MedianImprovement
from .nri import build_improvement_quantities

_SLOPE_TOLERANCE = 1e-11  # Solver error in a constant model's slope, relative to the mean risk.


def compute_idi(
    weights: Weights, change: tuple[Floats, Floats], class_weights: tuple[float, float] = (1, 1)
) -> tuple[Floats, Floats, Floats]:
    """Return the IDI and its event and non-event components, scaled by `class_weights`."""
    event_mean_change, nonevent_mean_change = compute_class_means(weights, *change)
    event_idi = class_weights[0] * event_mean_change
    nonevent_idi = class_weights[1] * -nonevent_mean_change
    return event_idi + nonevent_idi, event_idi, nonevent_idi


def compute_class_means(weights: Weights, event: Floats, nonevent: Floats) -> tuple[Floats, Floats]:
    n_events, n_nonevents = weights.get_class_totals()
    return dot(weights.event, event) / n_events, dot(weights.nonevent, nonevent) / n_nonevents


def _compute_variance_of_mean(values: Floats) -> float:
    deviations, n = values - values.sum() / len(values), len(values)
    return float(dot(deviations, deviations)) / (n - 1) / n


class IDI(Measure[Improvement]):
    """The IDI, its two components, and the old model's discrimination slope."""

    variance_spec = VarianceSpec(divisor="class")

    def __init__(self, score_pair: ScorePair, sensitivity_weight: float = 0.5) -> None:
        self.design, self.identical, self._score_pair = (score_pair.design, score_pair.is_identical, score_pair)
        self._old_risks = self.design.split(score_pair.old.values)
        self._change = self.design.split(score_pair.new.values - score_pair.old.values)
        self._class_weights = (2 * sensitivity_weight, 2 * (1 - sensitivity_weight))
        self._mean_risk = float(score_pair.old.values.mean())
        self.absolute_tolerance = 2 * score_pair.new.tolerance * self._mean_risk
        label = "IDI" if sensitivity_weight == 0.5 else f"IDI (weight {sensitivity_weight:g})"
        total, *parts = build_improvement_quantities(StatisticSpec("idi", label, skewed=True))
        if sensitivity_weight != 0.5:
            parts = [part._replace(low=-2.0, high=2.0) for part in parts]
        self.quantities = (total, *parts, StatisticSpec("idi", "Discrimination slope", rule="none"))

    def compute_value(self, weights: Weights) -> Floats:
        old_event_mean, old_nonevent_mean = compute_class_means(weights, *self._old_risks)
        improvement = compute_idi(weights, self._change, self._class_weights)
        return stack_columns(*improvement, old_event_mean - old_nonevent_mean)

    def iter_gradients(self) -> Iterator[Gradient]:
        weights, (event_change, nonevent_change) = self.design.weights, self._change
        event_mean_change, nonevent_mean_change = compute_class_means(weights, event_change, nonevent_change)
        n_events, n_nonevents = weights.get_class_totals()
        event = (event_change - event_mean_change) * (self._class_weights[0] / n_events)
        nonevent = (nonevent_mean_change - nonevent_change) * (self._class_weights[1] / n_nonevents)
        yield Gradient(event, nonevent)
        yield Gradient(event, np.zeros(1))
        yield Gradient(np.zeros(1), nonevent)

    def _compute_classical_se(self) -> float | None:
        """Return sqrt(s1² / n1 + s0² / n0), or None unless the rows are unweighted and i.i.d."""
        if not self.design.is_unweighted_iid:
            return None
        if self.identical:
            return 0.0
        if min(self.design.n_independent_units) < 2:
            return math.nan
        parts = zip(self._change, self._class_weights, strict=True)
        se = math.sqrt(sum(class_weight**2 * _compute_variance_of_mean(change) for change, class_weight in parts))
        return se if se > self.absolute_tolerance else 0.0

    def build_result(self, estimates: list[Estimate]) -> Improvement:
        total, events, nonevents, old_slope = estimates
        fields, relative = dict(vars(total)), math.nan
        if abs(old_slope.estimate) > self.absolute_tolerance + _SLOPE_TOLERANCE * self._mean_risk:
            relative = total.estimate / old_slope.estimate
        else:
            fields["notes"] += format_notes([Note("no_relative_idi")])
        return Improvement(
            **fields,
            events=events,
            nonevents=nonevents,
            relative=relative,
            median=float(MedianImprovement(self._score_pair).compute_estimate()[0]),
            classical_se=self._compute_classical_se(),
        )


@fill_docstring
def idi(
    y_true: OutcomeLike,
    risk_old: ArrayLike,
    risk_new: ArrayLike,
    *,
    sensitivity_weight: float = 0.5,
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
    """Integrated discrimination improvement (Pencina et al., 2008).

    ``IDI = mean(D | event) - mean(D | non-event)``, where D is the new risk minus the old. The result's
    ``relative`` divides it by the old model's discrimination slope.

    Parameters
    ----------
    %(y_true)s
    %(risks)s
    sensitivity_weight : float, default 0.5
        With weight w, from 0 to 1, the event and non-event components are multiplied by 2w and 2(1 - w). Unless
        w is 0.5, adding a constant to every risk changes the IDI, so ``method="auto"`` gives no overall test.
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
    >>> result = rc.idi([1, 1, 0, 0], [0.4, 0.6, 0.3, 0.3], [0.6, 0.6, 0.1, 0.3])
    >>> round(result.estimate, 3), round(result.relative, 3)
    (0.2, 1.0)
    """
    options = check_options(method, confidence_level, alternative, null=null)
    weight = check_proportion("sensitivity_weight", sensitivity_weight)
    score_pair = check_pair(y_true, risk_old, risk_new, pos_label, nan_policy)
    improvement = evaluate_paired_measure(
        lambda score_pair, _: IDI(score_pair, weight),
        score_pair,
        options,
        read_declaration(in_sample, added_terms, likelihood_ratio),
    )
    if weight == 0.5 or options.method != "auto" or score_pair.is_identical:
        return improvement
    notes = (*improvement.notes, *format_notes([Note("weighted_idi")]))
    return replace(improvement, statistic=math.nan, pvalue=math.nan, notes=notes)
