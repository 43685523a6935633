"""The concordance index: the probability that the row with the earlier event has the higher score.

    C = sum(w_ij * ([score_i > score_j] + [score_i = score_j] / 2)) / sum(w_ij)

over the comparable pairs: an event i (the case) and a row j (the partner) with a later time. A row
censored at the time of an event is comparable with it; two events at the same time are not. A row
with a competing event never has the event, so it is comparable with every i (Wolbers).

Harrell's C uses every event, and w_ij is the product of the sampling weights. Uno's C uses the
events up to the horizon, and divides w_ij by the probability that the pair is uncensored:
G(T_i-)^2, or G(T_i-) G(T_j-) if j had a competing event first.

Where G differs between rows, G_j(T_i-) does not factorise into terms of i and of j, which the sums
over pairs require. The partners are then the rows with a known outcome at the horizon, each with
its own censoring weight. The estimand is the same.

With strata, both sums run over the pairs within a stratum, and each stratum has its own Kaplan-Meier estimate of G, as
in R's ``survival::concordance``. If each stratum is within one cluster, a second copy of a cluster is a new stratum, so
w_ij is linear in the cluster's resample count. R takes it as quadratic, which doubles the standard error.

References
----------
Harrell, Califf, Pryor, Lee and Rosati (1982). JAMA 247, 2543-2546.
Uno, Cai, Pencina, D'Agostino and Wei (2011). Statistics in Medicine 30, 1105-1117.
Wolbers, Koller, Witteman and Steyerberg (2009). Epidemiology 20, 555-561.
Wolbers, Blanche, Koller, Witteman and Gerds (2014). Biostatistics 15, 526-539.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import Alternative, ConcordanceEstimator, Method, NanPolicy, check_choice, get_choices
from ..arrays import Floats, Ints, dot, ignore_float_errors, is_nested
from ..data.censoring import KaplanMeier, StratifiedKaplanMeier
from ..data.design import EVENT, Design, Gradient, Weights
from ..data.pairs import ComparablePairs, ConcordantPairs, PairWeights
from ..data.scores import ScorePair, Scores
from ..data.survival import Survival
from ..data.validation import OutcomeLike, check_pair, check_single
from ..docstrings import fill_docstring
from ..evaluation.fixed_risks import evaluate_measure
from ..evaluation.supplied_risks import evaluate_paired_measure, read_declaration
from ..inference.measure import BOTH_CLASSES, EVENTS, Measure, StatisticSpec, VarianceSpec
from ..inference.options import Bootstrap, check_options
from ..messages import Note, format_notes
from ..parallel import run_tasks
from ..results import Difference, Estimate
from .auc import AUC
from .difference import PairedDifference

_LABELS = {"harrell": "Harrell's C", "uno": "Uno's C"}
_MIN_PARALLEL_ROWS, _MAX_PARALLEL_ROWS = 50_000, 4_000_000  # rows


def _get_row_weights(weights: Weights) -> Floats:
    return weights.get_known_weights() if weights.sampled is None else weights.sampled


class _WeightedPairs(ComparablePairs):
    """Comparable pairs weighted by sampling weights only."""

    stratified_design: Design | None = None  # If set, its censoring model replaces that of the scores' design.
    cluster_row_weights: Floats | None = None  # The full sample's row weights, if each stratum is within one cluster.

    def compute_weight_factors(self, weights: Weights) -> tuple[Floats, Floats]:
        """Return the case and partner factors whose product is a pair's weight."""
        assert weights.sampled is not None
        return weights.sampled, weights.sampled

    def compute_influence(self, design: Design, case_totals: Floats, partner_totals: Floats) -> Floats:
        """Return influence values from each row's pair totals as a case and as a partner."""
        return case_totals + partner_totals

    def get_pair_weights(self, weights: Weights) -> PairWeights:
        """Return the factors sorted by stage. The result is cached on `weights`, for all models."""
        if self not in weights.cache:
            row_weights, design = weights, self.stratified_design
            if design is not None:
                assert design.censoring is not None and weights.sampled is not None
                known = design.censoring.reweight(weights.sampled)
                row_weights = Weights(*design.split(known), weights.sampled, known)
            case, partner = self.compute_weight_factors(row_weights)
            if self.cluster_row_weights is not None:
                counts = (_get_row_weights(weights) / self.cluster_row_weights)[..., : case.shape[-1]]
                case = case / np.where(counts > 0, counts, 1)
            # Weights that are broadcast over the resamples are summed once.
            factors = (w[0] if w.ndim == 2 and not w.strides[0] else w for w in (case, partner))
            weights.cache[self] = PairWeights(self, *factors)
        return weights.cache[self]


class _KnownOutcomePairs(_WeightedPairs):
    """Pairs of rows with a known outcome, each weighted by its own 1 / G."""

    def compute_weight_factors(self, weights: Weights) -> tuple[Floats, Floats]:
        return weights.get_known_weights(), weights.get_known_weights()

    def compute_influence(self, design: Design, case_totals: Floats, partner_totals: Floats) -> Floats:
        derivative = (case_totals + partner_totals)[: design.n_known] / design.weights.get_known_weights()
        return design.compute_influence(Gradient(*design.split(derivative)))


class _CompetingEventPairs(_KnownOutcomePairs):
    """Known-outcome pairs whose partner is a non-event."""

    def compute_weight_factors(self, weights: Weights) -> tuple[Floats, Floats]:
        partners = np.concatenate([np.zeros_like(weights.event), weights.nonevent], axis=-1)
        return weights.get_known_weights(), partners


class _AtRiskPairs(_WeightedPairs):
    """Pairs of an event and a row still at risk, weighted by the event's 1 / G squared."""

    def compute_weight_factors(self, weights: Weights) -> tuple[Floats, Floats]:
        assert weights.sampled is not None
        case_weights = weights.sampled[..., : weights.event.shape[-1]]
        return weights.event**2 / np.where(case_weights > 0, case_weights, 1), weights.sampled

    def compute_influence(self, design: Design, case_totals: Floats, partner_totals: Floats) -> Floats:
        values = design.compute_influence(
            Gradient(2 * case_totals[: design.n_events] / design.weights.event, np.zeros(1))
        )
        return values - case_totals + partner_totals  # The sampling weight is not squared.


def _build_comparable_pairs(design: Design, estimator: str, strata: Ints | None) -> list[_WeightedPairs]:
    rows = np.arange(design.n)
    is_case, known = rows < design.n_events, slice(design.n_known)
    if design.follow_up is None:
        return [_KnownOutcomePairs(rows, np.zeros(design.n), is_case, strata)]
    time, cause = design.follow_up.time, design.follow_up.cause
    competing = cause > EVENT
    event_time = np.where(competing, np.inf, time)
    if estimator == "harrell":
        return [_WeightedPairs(rows, event_time, cause == EVENT, strata)]
    if not isinstance(design.censoring, KaplanMeier):
        return [_KnownOutcomePairs(rows[known], event_time[known], is_case[known], strata)]
    pairs: list[_WeightedPairs] = [_AtRiskPairs(rows, time, is_case, strata)]
    if design.summary.n_competing:
        # Reverse time to pair cases with earlier competing events. Ties were counted above.
        reversed_time = -np.where(is_case, time, np.nextafter(time, np.inf))
        rows = np.flatnonzero((is_case | competing)[known])
        pairs.append(_CompetingEventPairs(rows, reversed_time[rows], is_case[rows], strata))
    if strata is not None:
        stratified_design = replace(design, censoring=StratifiedKaplanMeier(time, design.n_known, strata))
        for comparable in pairs:
            comparable.stratified_design = stratified_design
    return pairs


# The comparable pairs do not depend on the scores. An entry lives as long as its design.
_PAIRS_CACHE = WeakKeyDictionary[Design, tuple[str, Ints | None, list[_WeightedPairs]]]()


def _get_comparable_pairs(design: Design, estimator: str, strata: Ints | None) -> list[_WeightedPairs]:
    entry = _PAIRS_CACHE.get(design)
    if entry is None or entry[0] != estimator or entry[1] is not strata:
        entry = estimator, strata, _build_comparable_pairs(design, estimator, strata)
        if strata is not None and design.clusters is not None and is_nested(strata, design.clusters):
            for pairs in entry[2]:
                pairs.cluster_row_weights = _get_row_weights(design.weights)
        _PAIRS_CACHE[design] = entry  # Other threads see only a complete entry.
    return entry[2]


def _describe_concordance(scores: Scores, estimator: str) -> StatisticSpec:
    label = _LABELS[estimator] + ("" if scores.strata is None else " within strata")
    return StatisticSpec("concordance", label, 0.0, 1.0, "logit")


class Concordance(Measure[Estimate]):
    """One model's C on follow-up times, or within strata."""

    def __init__(self, scores: Scores, estimator: str) -> None:
        self.design = scores.design
        self.variance_spec = VarianceSpec(fold_aggregation="fold", reweighted=estimator == "uno")
        # Events are comparable with each other, so non-events are not required.
        classes = BOTH_CLASSES if self.design.follow_up is None else EVENTS
        self.quantities = (_describe_concordance(scores, estimator)._replace(classes=classes),)
        pairs = _get_comparable_pairs(self.design, estimator, scores.strata)
        ranked = scores.values if scores.predictor is None else scores.predictor
        self._pairs = [(comparable, ConcordantPairs(comparable, ranked)) for comparable in pairs]
        self._cached_estimate_and_influence: tuple[Floats, Floats] | None = None

    def _sum_comparable_weights(self, weights: Weights) -> Floats:
        totals = (pairs.get_pair_weights(weights).comparable_total for pairs, _ in self._pairs)
        return sum(totals, start=np.zeros(weights.event.shape[:-1]))

    def _compute_ratio(self, concordant_weights: list[Floats], weights: Weights) -> Floats:
        """Return C, which rounding error must not move out of [0, 1], or NaN without comparable pairs."""
        comparable_weight = self._sum_comparable_weights(weights)
        return (np.clip(sum(concordant_weights), 0, comparable_weight) / comparable_weight)[..., None]

    def compute_value(self, weights: Weights) -> Floats:
        totals = [concordant.sum_weights(pairs.get_pair_weights(weights)) for pairs, concordant in self._pairs]
        return self._compute_ratio(totals, weights)

    def compute_fold_weight(self, weights: Weights) -> Floats:
        """Return the comparable pairs per row. Unlike the class totals, Harrell's do not depend on the horizon."""
        return self._sum_comparable_weights(weights) / _get_row_weights(weights).sum(axis=-1)

    @ignore_float_errors
    def _compute_estimate_and_influence(self) -> tuple[Floats, Floats]:
        """Return C and its influence values, from one pass over the pairs."""
        if self._cached_estimate_and_influence is None:
            weights, sums = self.design.weights, []
            for pairs, concordant in self._pairs:
                factors = pairs.get_pair_weights(weights)
                sums.append((pairs, factors, *concordant.sum_weights_by_row(factors)))
            c = self._compute_ratio([dot(factors.case, by_case) for _, factors, by_case, _ in sums], weights)
            influence = np.zeros(self.design.n)
            for pairs, factors, by_case, by_partner in sums:
                case_totals, partner_totals = np.zeros((2, self.design.n))
                case_totals[pairs.rows[pairs.cases]] = (by_case - c * factors.comparable_by_case) * factors.case
                partner_totals[pairs.rows] = (by_partner - c * factors.comparable_by_partner) * factors.partner
                influence += pairs.compute_influence(
                    pairs.stratified_design or self.design, case_totals, partner_totals
                )
                if pairs.cluster_row_weights is not None:
                    influence -= case_totals
            influence /= self._sum_comparable_weights(weights)
            self._cached_estimate_and_influence = c, influence
        return self._cached_estimate_and_influence

    def compute_estimate(self) -> Floats:
        return self._compute_estimate_and_influence()[0]

    def iter_influence(self) -> Iterator[Floats]:
        yield self._compute_estimate_and_influence()[1]

    def get_undefined_reason(self, quantity: StatisticSpec) -> Note:
        return Note("no_pairs" if self._pairs[0][0].strata is None else "no_pairs_in_strata")

    def build_result(self, estimates: list[Estimate]) -> Estimate:
        (estimate,) = estimates
        needs_reversal_note = estimate.ci.high < 0.5 and all(note.kind != "reversed" for note in self.design.notes)
        reversed_notes = format_notes([Note("reversed_concordance")] if needs_reversal_note else [])
        return replace(estimate, notes=(*estimate.notes, *reversed_notes))


class _BinaryConcordance(AUC):
    def __init__(self, scores: Scores, estimator: str) -> None:
        super().__init__(scores)
        self.quantities = (_describe_concordance(scores, estimator),)


def build_concordance(scores: Scores, estimator: str = "harrell") -> Measure[Estimate]:
    """Return the C-index of `scores`, within `scores.strata` if set. Measures on one design share its pairs."""
    is_auc = scores.design.follow_up is None and scores.strata is None
    return (_BinaryConcordance if is_auc else Concordance)(scores, estimator)


@cache  # `Scores.get_cached` keys the old model's measure by the identity of its factory.
def _get_factory(estimator: str) -> Callable[[Scores], Measure[Estimate]]:
    return partial(build_concordance, estimator=estimator)


def build_paired_concordance(score_pair: ScorePair, estimator: str = "harrell") -> PairedDifference:
    """Return the difference in C. Large samples evaluate the two models in parallel threads."""
    paired = PairedDifference(_get_factory(estimator), score_pair)
    if _MIN_PARALLEL_ROWS <= score_pair.design.n <= _MAX_PARALLEL_ROWS and score_pair.old.values.ndim == 1:
        run_tasks(lambda i: (paired.old, paired.new)[i].compute_estimate(), 2, None, "Concordance", 2)
    return paired


def _prepare_outcome(y_true: OutcomeLike, estimator: str) -> OutcomeLike:
    """Return the outcome for `estimator`. Harrell's C uses no horizon and no censoring model."""
    check_choice("estimator", estimator, get_choices(ConcordanceEstimator))
    if not isinstance(y_true, Survival):
        return y_true
    if estimator == "uno" and y_true.horizon is None:
        raise ValueError(
            "Uno's C needs a horizon, since its weights are unstable at the end of follow-up. "
            "Give one, as in Survival(time, status, horizon=5), or use estimator='harrell'."
        )
    return y_true.at(None) if estimator == "harrell" else y_true


@fill_docstring
def concordance(
    y_true: OutcomeLike,
    score: ArrayLike,
    *,
    estimator: ConcordanceEstimator = "harrell",
    strata: ArrayLike | None = None,
    method: Method | Bootstrap = "auto",
    confidence_level: float = 0.95,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
) -> Estimate:
    """The C-index: the probability that, of two rows, the one with the earlier event has the higher score.

    Tied scores count half. A row with a competing event is compared with every event (Wolbers et al., 2009).
    For a binary outcome C is the `auc`.

    Parameters
    ----------
    %(y_true)s
    %(score)s
    %(concordance_estimator)s
    %(concordance_strata)s
    %(method)s
    %(confidence_level)s
    %(pos_label)s
    %(nan_policy)s

    Returns
    -------
    Estimate
        The C-index, with its interval.

    Raises
    ------
    %(input_errors)s
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> outcome = rc.Survival([1, 2, 3, 6, 7], [1, 0, 1, 0, 1], horizon=5)
    >>> round(rc.concordance(outcome, [0.9, 0.5, 0.3, 0.4, 0.1]).estimate, 3)
    0.833
    """
    options = check_options(method, confidence_level)
    outcome = _prepare_outcome(y_true, estimator)
    scores = check_single(outcome, score, pos_label, nan_policy, at_horizon=False, strata=strata)
    return evaluate_measure(build_concordance(scores, estimator), options)


@fill_docstring
def concordance_difference(
    y_true: OutcomeLike,
    risk_old: ArrayLike,
    risk_new: ArrayLike,
    *,
    estimator: ConcordanceEstimator = "harrell",
    strata: ArrayLike | None = None,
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
    """The new model's `concordance` minus the old one's.

    Parameters
    ----------
    %(y_true)s
    %(scores)s
    %(concordance_estimator)s
    %(concordance_strata)s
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
    >>> outcome = rc.Survival([1, 2, 3, 6, 7], [1, 0, 1, 0, 1], horizon=5)
    >>> result = rc.concordance_difference(outcome, [4, 5, 1, 3, 2], [5, 4, 3, 2, 1])
    >>> result.old.estimate, result.new.estimate, result.estimate
    (0.5, 1.0, 0.5)
    """
    if strata is not None and added_terms is not None:
        raise ValueError(
            f"added_terms={added_terms!r} cannot be combined with strata: the optimism of a stratified model cannot be "
            "estimated from its risks. Pass the two formulas, with strata(), to compare_estimators."
        )
    options = check_options(method, confidence_level, alternative, null=null)
    outcome = _prepare_outcome(y_true, estimator)
    score_pair = check_pair(
        outcome, risk_old, risk_new, pos_label, nan_policy, risks=False, at_horizon=False, strata=strata
    )
    return evaluate_paired_measure(
        lambda score_pair, _: build_paired_concordance(score_pair, estimator),
        score_pair,
        options,
        read_declaration(in_sample, added_terms, likelihood_ratio),
    )
