"""Net benefit at a threshold, and the decision curve with pointwise confidence bands.

With h = t / (1 - t) at the threshold t, and TP, FN, FP and TN as proportions of all rows,

    net benefit              = TP - h FP
    standardised net benefit = net benefit / (TP + FN)
    interventions avoided    = (net benefit - that of treating all) / h = TN - FN / h

The bands are delta-method Wald intervals, with one pseudo-observation in each cell. They treat
censoring weights as known, which is slightly conservative.

Each scale is a benefit minus a harm, such as TP and h FP. It therefore lies between minus the harm
and the benefit, and its band is clipped to their upper confidence limits. For net benefit that is
at most the upper limit of the event rate, or the prevalence if that is fixed. Clipping at the
sample's event rate would halve the coverage at thresholds where every event is positive.

References
----------
Vickers and Elkin (2006). Medical Decision Making 26, 565-574.
Agresti and Caffo (2000). The American Statistician 54, 280-288.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from ..arguments import Alternative, Method, NanPolicy, check_proportion
from ..arrays import COMPLEX_STEP, Floats, Ints, ignore_float_errors
from ..cutoffs.selection import Cutoffs
from ..data.categories import check_thresholds
from ..data.design import ContingencyTable, Weights
from ..data.scores import ScorePair, Scores
from ..data.validation import OutcomeLike, check_pair, check_score_set
from ..docstrings import fill_docstring
from ..evaluation.supplied_risks import evaluate_paired_measure, read_declaration
from ..inference.measure import Measure, StatisticSpec, check_null
from ..inference.options import Bootstrap, check_options
from ..messages import Note, format_notes
from ..results import DecisionCurve, Difference, Estimate
from .classification import adjust_paired_rates, build_joint_table, sum_positive_weights
from .difference import MODEL_SLICES, build_difference, recompute_differences

_NET_BENEFIT = StatisticSpec("net_benefit", "Net benefit", high=1.0, rule="adjusted", skewed=True)


def compute_net_benefit(tp: Floats, fp: Floats, total_weight: Any, threshold: Any) -> Floats:
    """Return (TP - FP t / (1 - t)) / n at the threshold t."""
    return (tp - compute_threshold_odds(threshold) * fp) / total_weight


def compute_threshold_odds(threshold: Any) -> Floats:
    """Return t / (1 - t), the cost of a false positive relative to a true positive."""
    return threshold / np.where(threshold < 1, 1 - threshold, np.nan)


class NetBenefit(Measure[Difference]):
    """The difference in net benefit, followed by the old and the new model's values."""

    quantities = (_NET_BENEFIT.as_difference(), _NET_BENEFIT, _NET_BENEFIT)
    model_slices = MODEL_SLICES
    cells: ContingencyTable

    def __init__(self, score_pair: ScorePair, threshold: float, joint_table: ContingencyTable | None = None) -> None:
        self.design, self.identical, self.cutoffs = (score_pair.design, score_pair.is_identical, (threshold,))
        self.has_fixed_cutoffs = True
        cutoffs = Cutoffs(np.array([threshold]))
        self.cells = joint_table or build_joint_table(score_pair, cutoffs, cutoffs)

    def compute_value(self, weights: Weights) -> Floats:
        tp, fp = sum_positive_weights(weights.event), sum_positive_weights(weights.nonevent)
        return compute_net_benefit(tp, fp, weights.compute_total_weight()[..., None], self.cutoffs[0])

    def get_undefined_reason(self, quantity: StatisticSpec) -> Note:
        return Note("threshold_of_one")

    def recompute_derived_values(self, value: Floats) -> Floats:
        return recompute_differences(value)

    def adjust_for_small_sample(self, value: Floats, variance: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        event_rate = self.cells.totals.compute_event_rate()
        return adjust_paired_rates(
            self.cells,
            np.array([event_rate, -compute_threshold_odds(self.cutoffs[0]) * (1 - event_rate)]),
            value,
            variance,
            sizes,
        )

    def build_result(self, estimates: list[Estimate]) -> Difference:
        return build_difference(estimates)


@fill_docstring
def net_benefit_difference(
    y_true: OutcomeLike,
    risk_old: ArrayLike,
    risk_new: ArrayLike,
    *,
    threshold: float,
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
    """The new model's net benefit minus the old one's, treating rows with ``risk >= threshold``.

    Net benefit at t is ``(true positives - false positives * t / (1 - t)) / n``, and NaN at t = 1.

    Parameters
    ----------
    %(y_true)s
    %(risks)s
    threshold : float
        The risk, from 0 to 1, at or above which a row is treated. It sets the cost of a false positive relative
        to the benefit of a true positive, so it must be prespecified.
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
    >>> y, old, new = [1, 1, 0, 0], [0.6, 0.4, 0.6, 0.1], [0.6, 0.6, 0.4, 0.1]
    >>> rc.net_benefit_difference(y, old, new, threshold=0.5).estimate
    0.5
    """
    options = check_options(method, confidence_level, alternative, null=null)
    risk_threshold = check_proportion("threshold", threshold)
    max_difference = float(np.fmax(1, compute_threshold_odds(risk_threshold)))
    check_null(options.null or 0, _NET_BENEFIT.as_difference()._replace(low=-max_difference, high=max_difference))
    score_pair = check_pair(y_true, risk_old, risk_new, pos_label, nan_policy)
    return evaluate_paired_measure(
        lambda score_pair, _: NetBenefit(score_pair, risk_threshold),
        score_pair,
        options,
        read_declaration(in_sample, added_terms, likelihood_ratio),
    )


_ROUND_NUMBERS = np.array([digit / 10**power for digit in (1, 2, 5) for power in range(1, 10)])
_CELL_STEPS = np.eye(4).reshape(2, 2, 4, 1) * (COMPLEX_STEP * 1j)
_ANCHOR_SENSITIVITIES = np.array([1.0, 0.9, 0.7, 0.45, 0.2])  # sensitivities at which clustering is measured

# Maps cells of shape (class, positive or negative, threshold), and the thresholds, to one value per threshold.
type _TableStatistic = Callable[[Floats, Floats], Floats]


class _Scale(NamedTuple):
    """A scale of the decision curve: a non-negative benefit minus a non-negative harm."""

    compute_benefit: _TableStatistic
    compute_harm: _TableStatistic

    def compute_value(self, cells: Floats, thresholds: Floats) -> Floats:
        return self.compute_benefit(cells, thresholds) - self.compute_harm(cells, thresholds)

    def compute_components(self, cells: Floats, thresholds: Floats) -> Floats:
        """Return the value, the benefit and the harm along a new first axis."""
        benefit, harm = self.compute_benefit(cells, thresholds), self.compute_harm(cells, thresholds)
        return np.array([benefit - harm, benefit, harm])


_NET_BENEFIT_SCALE = _Scale(
    lambda cells, _: cells[0, 0] / cells.sum(axis=(0, 1)),
    lambda cells, t: compute_threshold_odds(t) * cells[1, 0] / cells.sum(axis=(0, 1)),
)
_STANDARDISED_SCALE = _Scale(
    lambda cells, _: cells[0, 0] / cells[0].sum(axis=0),
    lambda cells, t: compute_threshold_odds(t) * cells[1, 0] / cells[0].sum(axis=0),
)
_INTERVENTIONS_AVOIDED_SCALE = _Scale(
    lambda cells, _: cells[1, 1] / cells.sum(axis=(0, 1)),
    lambda cells, t: cells[0, 1] / np.where(t > 0, compute_threshold_odds(t), np.nan) / cells.sum(axis=(0, 1)),
)


def _build_tables(cumulative_weights: Any) -> Floats:
    """Return 2x2 tables from each class's total, then its weight at or above each threshold."""
    total, positive = np.split(np.array(cumulative_weights), [1], axis=1)
    return np.stack([positive, total - positive], axis=1)


class _ThresholdTables:
    """One model's 2x2 table at each threshold."""

    def __init__(self, scores: Scores, thresholds: Floats) -> None:
        self._design, self._thresholds = scores.design, thresholds
        min_scores = np.append(-np.inf, scores.compute_effective_cutoffs(thresholds))
        self.cells = _build_tables(scores.sum_positive_weights(min_scores))
        totals = self.cells.sum(axis=1, keepdims=True)
        sizes = self._design.effective_class_sizes[:, None, None]
        row_weight, shrinkage = totals / sizes, sizes / (sizes + 2)
        self._adjusted_cells = (self.cells + row_weight) * shrinkage
        self._squared_weights = _build_tables(scores.sum_squared_positive_weights(min_scores))
        self._adjusted_squared_weights = (self._squared_weights + row_weight**2) * shrinkage**2
        self._cluster_cross_products: dict[int, Floats] = {}
        if self._design.clusters is not None:
            sensitivity = self.cells[0, 0] / totals[0, 0]
            anchors = np.unique(np.abs(sensitivity - _ANCHOR_SENSITIVITIES[:, None]).argmin(axis=1))
            self._cluster_cross_products = {i: _compute_cluster_products(scores, min_scores[1 + i]) for i in anchors}

    def _compute_gradients(self, scale: _Scale, cells: Floats) -> Floats:
        """Return the gradients of the components of `scale`, each in the shape of `cells`."""
        derivatives = scale.compute_components(cells[:, :, None] + _CELL_STEPS, self._thresholds).imag / COMPLEX_STEP
        derivatives = derivatives.reshape(-1, *cells.shape)
        if self._design.summary.prevalence is None:
            return derivatives
        # With the prevalence fixed, a row can only shift weight inside its class.
        proportions = cells / cells.sum(axis=1, keepdims=True)
        return derivatives - (proportions * derivatives).sum(axis=2, keepdims=True)

    def _compute_design_effect(self, gradient: Floats) -> Floats | float:
        """Return the cluster design effect, interpolated between the anchor thresholds."""
        anchor_indices: Ints = np.array([*self._cluster_cross_products])
        derivatives = gradient[..., anchor_indices].reshape(4, -1)
        products = np.array([*self._cluster_cross_products.values()])
        clustered_variance = np.einsum("ia,aij,ja->a", derivatives, products, derivatives)
        design_effect = clustered_variance / (
            derivatives**2 * self._squared_weights[..., anchor_indices].reshape(4, -1)
        ).sum(axis=0)
        is_finite = np.isfinite(design_effect)
        if not is_finite.any():  # Zero variance: use the effective cluster size.
            return float(max(self._design.effective_class_sizes / self._design.effective_cluster_counts))
        return np.interp(
            self._thresholds, self._thresholds[anchor_indices[is_finite]], design_effect[is_finite].clip(min=1)
        )

    def _compute_limits(self, scale: _Scale, confidence_level: float) -> Floats:
        """Return the limits of the components of `scale`, shape (3, 2, thresholds)."""
        derivatives = self._compute_gradients(scale, self._adjusted_cells)
        variance = (derivatives**2 * self._adjusted_squared_weights).sum(axis=(1, 2))
        if self._cluster_cross_products:
            for component_variance, gradient in zip(variance, self._compute_gradients(scale, self.cells), strict=True):
                component_variance *= self._compute_design_effect(gradient)
        margin = stdtrit(self._design.compute_max_df(), (1 + confidence_level) / 2) * np.sqrt(variance)
        centre, value = (scale.compute_components(c, self._thresholds) for c in (self._adjusted_cells, self.cells))
        return np.stack([np.minimum(centre - margin, value), np.maximum(centre + margin, value)], axis=1)

    def _compute_range(self, scale: _Scale) -> tuple[Floats, Floats]:
        """Return the values if every row is misclassified and if none is, over the possible event rates."""
        totals = self.cells.sum(axis=1, keepdims=True)
        class_totals = np.eye(2)[..., None, None] if self._design.summary.prevalence is None else totals[None]
        is_correct = np.eye(2)[..., None]
        harms = [scale.compute_harm((1 - is_correct) * total, self._thresholds) for total in class_totals]
        benefits = [scale.compute_benefit(is_correct * total, self._thresholds) for total in class_totals]
        return -np.fmax.reduce(harms), np.fmax.reduce(benefits)

    def compute_band(self, scale: _Scale, confidence_level: float) -> Floats:
        limits, (_, max_benefit), (_, max_harm) = self._compute_limits(scale, confidence_level)
        return limits.clip(-max_harm, max_benefit).clip(*self._compute_range(scale))


def _compute_cluster_products(scores: Scores, min_score: float) -> Floats:
    """Return the 4x4 cross-product matrix of the clusters' weights in the four cells."""
    design = scores.design
    is_positive, sums = scores.values >= min_score, []
    for rows, weight in zip(design.class_rows, (design.weights.event, design.weights.nonevent), strict=True):
        class_weight = np.zeros(design.n)
        class_weight[rows] = weight
        sums += [design.aggregate_influence(class_weight * mask) for mask in (is_positive, ~is_positive)]
    row_correction = design.n / (design.n - 1) if design.sampling_strata is None else 1
    return np.einsum("ic,jc->ij", sums, sums) * row_correction


def compute_default_thresholds(*model_scores: Scores) -> Floats:
    """Return 200 thresholds from 0 to a round bound on the risks, which may all be near 0."""
    max_risk = max(max(scores.ranking.events[-1], scores.ranking.nonevents[-1]) for scores in model_scores)
    upper_bound = min([1.0, *_ROUND_NUMBERS[max_risk < _ROUND_NUMBERS]]) if max_risk > 0 else 1.0
    return np.arange(200) * upper_bound / 200


@ignore_float_errors
def compute_decision_curve(
    score_pair: ScorePair, confidence_level: float, thresholds: Floats | None = None, *, include_old: bool = True
) -> DecisionCurve:
    grid = compute_default_thresholds(score_pair.old, score_pair.new) if thresholds is None else thresholds
    old, new = _ThresholdTables(score_pair.old, grid) if include_old else None, _ThresholdTables(score_pair.new, grid)
    treat_all_table = np.multiply.outer(np.outer(score_pair.old.get_class_totals(), [1, 0]), np.ones(len(grid)))

    def build_curve(measure: str, scale: _Scale) -> DecisionCurve:
        return DecisionCurve(
            thresholds=grid,
            old=None if old is None else scale.compute_value(old.cells, grid),
            new=scale.compute_value(new.cells, grid),
            treat_all=scale.compute_value(treat_all_table, grid),
            notes=format_notes(score_pair.design.notes),
            measure=measure,
            old_ci=None if old is None else old.compute_band(scale, confidence_level),
            new_ci=new.compute_band(scale, confidence_level),
            confidence_level=confidence_level,
        )

    return replace(
        build_curve("net_benefit", _NET_BENEFIT_SCALE),
        standardised=build_curve("standardised", _STANDARDISED_SCALE),
        interventions_avoided=build_curve("interventions_avoided", _INTERVENTIONS_AVOIDED_SCALE),
    )


@fill_docstring
def decision_curve(
    y_true: OutcomeLike,
    risk_old: ArrayLike,
    risk_new: ArrayLike | None = None,
    *,
    thresholds: ArrayLike | None = None,
    confidence_level: float = 0.95,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
) -> DecisionCurve:
    """The net benefit of one or two models, and of treating all rows, over a range of thresholds.

    Parameters
    ----------
    %(y_true)s
    risk_old, risk_new : array-like
        Each model's predicted probability of the event, from 0 to 1. For one model, call ``decision_curve(y, risk)``:
        its curve is the result's ``new``.
    thresholds : array-like, optional
        Risks from 0 to 1. By default 200 equal steps from 0 up to 1, or up to a round number just above the
        highest risk.
    %(confidence_level)s
    %(pos_label)s
    %(nan_policy)s

    Returns
    -------
    DecisionCurve
        The curves with pointwise bands, also as ``standardised`` net benefit and as ``interventions_avoided``.

    Raises
    ------
    %(input_errors)s
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> y, old, new = [1, 1, 0, 0], [0.6, 0.4, 0.6, 0.1], [0.6, 0.6, 0.4, 0.1]
    >>> rc.decision_curve(y, old, new, thresholds=[0.5]).new.tolist()
    [0.5]
    >>> rc.decision_curve(y, new, thresholds=[0.5]).new.tolist()
    [0.5]
    """
    grid = None if thresholds is None else np.array(check_thresholds("thresholds", thresholds))
    level = check_options("auto", confidence_level).confidence_level
    risks = {"risk": risk_old} if risk_new is None else {"risk_old": risk_old, "risk_new": risk_new}
    names = list(risks)
    score_pair = check_score_set(y_true, risks, pos_label, nan_policy).make_pair(names[0], names[-1])
    return compute_decision_curve(score_pair, level, grid, include_old=risk_new is not None)
