"""Classification metrics at one cut-off, and their differences between two models.

    positive likelihood ratio = sensitivity / (1 - specificity)
    negative likelihood ratio = (1 - sensitivity) / specificity

Each is a ratio p1 / p0 of proportions of n1 events and n0 non-events, and its logarithm has
variance (1 - p1) / (n1 p1) + (1 - p0) / (n0 p0). For small samples, 0.5 is added to each cell.

Differences in sensitivity, specificity, PPV, NPV, Youden's index and net benefit are computed from
the joint table of both models' predicted classes. A predictive value P is the proportion correct
among the N rows with a given predicted class. The influence value is (correct - P) / N for those
rows, and 0 for the others. For small samples, each class gets two pseudo-observations: one that
only the old model classifies positive, and one that only the new model does (Bonett and Price,
2012).

References
----------
Simel, Samsa and Matchar (1991). Journal of Clinical Epidemiology 44, 763-770.
Agresti and Coull (1998). The American Statistician 52, 119-126.
Moskowitz and Pepe (2006). Clinical Trials 3, 272-279.
Bonett and Price (2012). Journal of Educational and Behavioral Statistics 37, 479-488.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import Method, NanPolicy
from ..arrays import Floats, ignore_float_errors, stack_columns
from ..cutoffs.groups import CutoffsByGroup, attach_groups
from ..cutoffs.selection import Cutoffs, Rule, make_in_sample_selector, parse_rule
from ..data.design import ContingencyTable, Weights, merge_cell_weights
from ..data.scores import ScorePair, Scores
from ..data.validation import OutcomeLike, check_single
from ..docstrings import fill_docstring
from ..evaluation.fixed_risks import evaluate_measure
from ..inference.intervals import compute_bonett_price_adjustment
from ..inference.measure import EVENTS, NONEVENTS, Measure, StatisticSpec
from ..inference.options import Bootstrap, check_options
from ..messages import Note, format_notes
from ..results import Classification, ClassificationDifference, CutoffSelection, Difference, Estimate, Pair
from ..results.cutoffs import OperatingPoint
from .difference import stack_paired_optimism
from .operating_point import apply_operating_points

_RATES = (
    StatisticSpec("sensitivity", "Sensitivity", 0.0, 1.0, "proportion", classes=EVENTS),
    StatisticSpec("specificity", "Specificity", 0.0, 1.0, "proportion", classes=NONEVENTS),
    StatisticSpec("ppv", "PPV", 0.0, 1.0, "proportion"),
    StatisticSpec("npv", "NPV", 0.0, 1.0, "proportion"),
    StatisticSpec("accuracy", "Accuracy", 0.0, 1.0, "proportion"),
    StatisticSpec("f1", "F1", 0.0, 1.0, "proportion"),
    StatisticSpec("alert_rate", "Alert rate", 0.0, 1.0, "proportion"),
    StatisticSpec("youden_index", "Youden index", -1.0, 1.0, "adjusted"),
    StatisticSpec("positive_likelihood_ratio", "Positive likelihood ratio", 0.0, rule="ratio"),
    StatisticSpec("negative_likelihood_ratio", "Negative likelihood ratio", 0.0, rule="ratio"),
)
_YOUDEN_POSITION = 7  # Index in _RATES: proportions precede it, and ratios follow it.


@ignore_float_errors
def compute_rates(weights: Weights) -> Floats:
    """Return the metrics of `_RATES`, from the weights by class and predicted class."""
    (fn, tp), (tn, fp) = weights.event.T, weights.nonevent.T
    sensitivity, specificity = tp / (tp + fn), tn / (tn + fp)
    ppv, npv = tp / (tp + fp), tn / (tn + fn)
    accuracy, f1 = (tp + tn) / (tp + tn + fp + fn), 2 * tp / (2 * tp + fp + fn)
    youden, ratios = (sensitivity + specificity - 1, compute_likelihood_ratios(sensitivity, specificity))
    alert_rate = (tp + fp) / (tp + tn + fp + fn)
    return stack_columns(sensitivity, specificity, ppv, npv, accuracy, f1, alert_rate, youden, *ratios)


def compute_likelihood_ratios(sensitivity: Floats, specificity: Floats) -> tuple[Floats, Floats]:
    return sensitivity / (1 - specificity), (1 - sensitivity) / specificity


def get_undefined_rate_note(quantity: StatisticSpec) -> Note:
    if quantity.measure in ("ppv", "positive_likelihood_ratio"):
        return Note("none_positive")
    if quantity.measure in ("npv", "negative_likelihood_ratio"):
        return Note("none_negative")
    return Note("zero_denominator")


class Rates(Measure[Classification]):
    """The rates of the 2x2 table. Cell 0 is negative and cell 1 positive."""

    quantities = _RATES
    layout = (0, 1)  # see `AtOperatingPoint`
    cells: ContingencyTable

    @ignore_float_errors
    def __init__(
        self, scores: Scores, cutoff: Cutoffs, optimism: Floats | None = None, cells: ContingencyTable | None = None
    ) -> None:
        self.design, self.cutoffs, self._levels = (scores.design, cutoff.reported_values, scores.levels)
        self._point = cutoff.point
        self.cells = cells or ContingencyTable(self.design, cutoff.assign_categories(scores), 2)
        if optimism is not None:
            bias = self.compute_estimate() - self.compute_value(self._subtract_optimism(optimism))
            self.optimism = np.where(np.isfinite(bias), bias, 0)

    def _subtract_optimism(self, optimism: Floats) -> Weights:
        """Return the 2x2 table with `optimism` subtracted from sensitivity and specificity."""
        totals = self.cells.totals
        events, nonevents = totals.get_class_totals()
        tp = np.clip(totals.event[1] - optimism[0] * events, 0, events)
        fp = np.clip(totals.nonevent[1] + optimism[1] * nonevents, 0, nonevents)
        return Weights(stack_columns(events - tp, tp), stack_columns(nonevents - fp, fp))

    def compute_value(self, weights: Weights) -> Floats:
        return compute_rates(weights)

    def iter_influence(self) -> Iterator[Floats]:
        """Yield influence values, deriving the last three from the first two.

        This saves three passes over the censoring model.
        """
        proportions = islice(super().iter_influence(), _YOUDEN_POSITION)
        sensitivity_influence, specificity_influence = islice(proportions, 2)
        yield from (sensitivity_influence, specificity_influence)
        yield from proportions
        _, specificity, *_, positive_ratio, negative_ratio = self.compute_estimate()
        yield sensitivity_influence + specificity_influence
        yield (sensitivity_influence + positive_ratio * specificity_influence) / (1 - specificity)
        yield -(sensitivity_influence + negative_ratio * specificity_influence) / specificity

    def get_undefined_reason(self, quantity: StatisticSpec) -> Note:
        return get_undefined_rate_note(quantity)

    @ignore_float_errors
    def recompute_derived_values(self, value: Floats) -> Floats:
        sensitivity, specificity = value[:2]
        ratios = compute_likelihood_ratios(sensitivity, specificity)
        return np.append(value[:_YOUDEN_POSITION], [sensitivity + specificity - 1, *ratios])

    def _adjust_likelihood_ratios(self, proportions: Floats, variance: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        """Return the adjusted likelihood ratios and their variances.

        `variance` determines the effective number of trials of sensitivity and specificity.
        """
        observed = self.compute_estimate()[:2]
        n_trials = np.fmin(sizes, np.where(observed * (1 - observed) > 0, observed * (1 - observed) / variance, sizes))
        sensitivity, specificity = (proportions * n_trials + 0.5) / (n_trials + 1)
        ratios = np.array(compute_likelihood_ratios(sensitivity, specificity))
        p = np.array([[sensitivity, 1 - specificity], [1 - sensitivity, specificity]])
        return ratios, ratios**2 * ((1 - p) / ((n_trials + 1) * p)).sum(axis=1)

    def adjust_for_small_sample(self, value: Floats, variance: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        positive_proportions, class_weights = (np.array([[value[0]], [1 - value[1]]]), np.array([1.0, -1.0]))
        youden, youden_variance = adjust_weighted_rates(
            sizes,
            positive_proportions,
            np.array([0.5]),
            class_weights,
            value[_YOUDEN_POSITION],
            variance[_YOUDEN_POSITION],
        )
        ratios, ratio_variance = self._adjust_likelihood_ratios(value[:2], variance[:2], sizes)
        return (
            np.concatenate([value[:_YOUDEN_POSITION], youden, ratios]),
            np.concatenate([variance[:_YOUDEN_POSITION], youden_variance, ratio_variance]),
        )

    def build_result(self, estimates: list[Estimate]) -> Classification:
        fn, tp, tn, fp = (self.design.table_scale * self.cells.totals.get_known_weights()).tolist()
        sensitivity, specificity, ppv, npv, accuracy, f1, alert_rate, youden, *ratios = estimates
        for i, (ratio, empty_cell) in enumerate(zip(ratios, ("false positives", "true negatives"), strict=True)):
            if ratio.estimate == math.inf:
                notes = format_notes([Note("infinite_ratio", label=ratio.label, empty=empty_cell)])
                ratios[i] = replace(ratio, notes=(*ratio.notes, *notes))
        return Classification(
            cutoff=self.cutoffs[0],
            tp=tp,
            fn=fn,
            fp=fp,
            tn=tn,
            sensitivity=sensitivity,
            specificity=specificity,
            ppv=ppv,
            npv=npv,
            accuracy=accuracy,
            f1=f1,
            youden=youden,
            positive_likelihood_ratio=ratios[0],
            negative_likelihood_ratio=ratios[1],
            alert_rate=alert_rate,
            level=self._levels.get(self.cutoffs[0]),
            operating_point=self._point,
        )


def parse_single_cutoff(cutoff: Any, scores: Scores, require_probabilities: bool) -> Rule:
    if hasattr(cutoff, "__len__") and not isinstance(cutoff, str) and np.ndim(cutoff) > 0:
        raise TypeError(f"cutoff must be a number, not several; got {cutoff!r}.")
    rule = parse_rule("cutoff", cutoff, scores, require_probabilities=require_probabilities)
    if isinstance(rule, tuple) and len(rule) > 1:
        raise ValueError(f"cutoff must have one cut-off for each level; got {len(rule)}.")
    return rule


@fill_docstring
def classification_metrics(
    y_true: OutcomeLike,
    score: ArrayLike,
    *,
    cutoff: float | str | CutoffSelection | CutoffsByGroup | OperatingPoint,
    method: Method | Bootstrap = "auto",
    confidence_level: float = 0.95,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
) -> Classification:
    """Sensitivity, specificity, PPV, NPV, accuracy, F1, Youden's index, likelihood ratios and the alert rate.

    Parameters
    ----------
    %(y_true)s
    %(score)s
    cutoff : float, str, CutoffSelection, CutoffsByGroup, OperatingPoint, or {"youden", "topleft", "f1"}
        A row is positive at ``score >= cutoff``. Pass a prespecified number, a level of an ordered categorical,
        or a rule or result of `select_cutoff`. If it was selected on these rows, the intervals account for the
        selection.
    %(method)s
    %(confidence_level)s
    %(pos_label)s
    %(nan_policy)s

    Returns
    -------
    Classification
        The 2x2 table, and each metric with its interval.

    Raises
    ------
    %(input_errors)s
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> result = rc.classification_metrics([1, 1, 0, 0], [3, 2, 2, 1], cutoff=2)
    >>> result.sensitivity.estimate, result.specificity.estimate
    (1.0, 0.5)
    """
    options = check_options(method, confidence_level)
    scores = check_single(attach_groups(y_true, cutoff, pos_label), score, None, nan_policy)
    selected = make_in_sample_selector(options)(scores, parse_single_cutoff(cutoff, scores, False), None)
    rates = Rates(scores, selected, selected.model_optimism)
    return evaluate_measure(apply_operating_points(rates, Rates.layout, (scores, selected)), options)


_OLD_ONLY, _NEW_ONLY, _BOTH = 1, 2, 3
OLD_PREDICTED_CLASS, NEW_PREDICTED_CLASS = (np.array([0, 1, 0, 1]), np.array([0, 0, 1, 1]))  # By cell; 1 is positive.


def build_joint_table(score_pair: ScorePair, old_cutoff: Cutoffs, new_cutoff: Cutoffs) -> ContingencyTable:
    old, new = (old_cutoff.assign_categories(score_pair.old), new_cutoff.assign_categories(score_pair.new))
    return ContingencyTable(score_pair.design, old * _OLD_ONLY + new * _NEW_ONLY, 4)


def sum_positive_weights(weight: Floats) -> Floats:
    """Return the weight classified positive: new minus old, old, and new."""
    old_only, new_only, both = weight[..., _OLD_ONLY], weight[..., _NEW_ONLY], weight[..., _BOTH]
    return stack_columns(new_only - old_only, old_only + both, new_only + both)


def compute_positive_rates(weights: Weights) -> tuple[Floats, Floats]:
    """Return `sum_positive_weights` as proportions of the events and of the non-events."""
    events, nonevents = weights.get_class_totals()
    return (
        sum_positive_weights(weights.event) / events[..., None],
        sum_positive_weights(weights.nonevent) / nonevents[..., None],
    )


def adjust_weighted_rates(
    sizes: Floats, rates: Floats, span: Floats, class_weights: Floats, value: Floats, variance: Floats
) -> tuple[Floats, Floats]:
    """Return the centre and variance of ``class_weights @ (TPR, FPR)``, adjusted for small samples.

    Each class gets two pseudo-observations. A single model (``span=0.5``) classifies one positive
    and one negative. In a difference (``span=1``), each is positive under exactly one model.
    """
    scaled_rates = (rates - (1 - span)) / span  # each from -1 to 1
    shrinkage, added_variance = compute_bonett_price_adjustment(scaled_rates, sizes[:, None])
    return (
        value + span * (class_weights @ ((shrinkage - 1) * scaled_rates)),
        shrinkage.max() ** 2 * variance + span**2 * (class_weights**2 @ added_variance),
    )


def adjust_paired_rates(
    cells: ContingencyTable, class_weights: Floats, value: Floats, variance: Floats, sizes: Floats
) -> tuple[Floats, Floats]:
    """Apply `adjust_weighted_rates` to the difference, the old model and the new model."""
    rates, span = np.array(compute_positive_rates(cells.totals)), np.array([1.0, 0.5, 0.5])
    return adjust_weighted_rates(sizes, rates, span, class_weights, value, variance)


_N_COMPARED_RATES = 4  # Sensitivity, specificity, PPV and NPV: the first entries of _RATES.


class RateDifferences(Measure[list[Estimate]]):
    """Differences in sensitivity, specificity, PPV and NPV, on the joint table."""

    quantities = tuple(quantity.as_difference() for quantity in Rates.quantities[:_N_COMPARED_RATES])
    layout = (0, _OLD_ONLY, _NEW_ONLY, -1)
    cells: ContingencyTable

    def __init__(self, joint_table: ContingencyTable, old: Rates, new: Rates, identical: bool) -> None:
        self.design, self.cells, self.identical = joint_table.design, joint_table, identical
        self.cutoffs, self.has_fixed_cutoffs = new.cutoffs, new.has_fixed_cutoffs
        if (optimism := stack_paired_optimism(old.optimism, new.optimism)) is not None:
            self.optimism = optimism[0, :_N_COMPARED_RATES]

    def compute_value(self, weights: Weights) -> Floats:
        old, new = (
            compute_rates(merge_cell_weights(weights, predicted_class))
            for predicted_class in (OLD_PREDICTED_CLASS, NEW_PREDICTED_CLASS)
        )
        return new[..., :_N_COMPARED_RATES] - old[..., :_N_COMPARED_RATES]

    def get_undefined_reason(self, quantity: StatisticSpec) -> Note:
        return get_undefined_rate_note(quantity)

    @ignore_float_errors
    def _compute_predictive_differences(self, table: Floats, row_weight: Floats) -> Floats:
        """Return the differences in PPV and NPV, and their variances for i.i.d. rows by class."""
        moments = []
        for target_class, is_correct in ((1, np.array([[1.0], [0.0]])), (0, np.array([[0.0], [1.0]]))):
            difference, influence = 0.0, np.zeros(table.shape)
            for sign, predicted_class in ((-1, OLD_PREDICTED_CLASS), (1, NEW_PREDICTED_CLASS)):
                is_predicted = predicted_class == target_class
                total_weight = (table * is_predicted).sum()
                predictive_value = (table * is_predicted * is_correct).sum() / total_weight
                difference += sign * predictive_value
                influence += sign * (is_correct - predictive_value) * is_predicted / total_weight
            influence = np.array([*map(self.design.center_within_class, influence, table, strict=True)])
            moments.append((difference, row_weight @ (table * influence**2).sum(axis=1)))
        return np.nan_to_num(np.array(moments).T)

    def adjust_for_small_sample(self, value: Floats, variance: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        shrinkage, added_variance = compute_bonett_price_adjustment(value[:2], sizes)
        table = np.array([self.cells.totals.event, self.cells.totals.nonevent])
        row_weight = table.sum(axis=1) / sizes
        pseudo_counts = np.outer(row_weight, OLD_PREDICTED_CLASS != NEW_PREDICTED_CLASS)
        (unadjusted, iid_variance), (padded_difference, padded_variance) = (
            self._compute_predictive_differences(counts, row_weight) for counts in (table, table + pseudo_counts)
        )
        design_variance = np.fmax(variance[2:] - iid_variance, 0)
        return (
            np.append(shrinkage * value[:2], value[2:] + padded_difference - unadjusted),
            np.append(shrinkage**2 * variance[:2] + added_variance, padded_variance + design_variance),
        )

    def build_result(self, estimates: list[Estimate]) -> list[Estimate]:
        return estimates


def build_classification_difference(
    pair: Pair[Classification], differences: list[Estimate]
) -> ClassificationDifference:
    old, new = pair.old, pair.new
    differences_by_name = {
        estimate.measure: Difference(
            **vars(estimate), old=getattr(old, estimate.measure), new=getattr(new, estimate.measure)
        )
        for estimate in differences
    }
    return ClassificationDifference(old=old, new=new, **differences_by_name)
