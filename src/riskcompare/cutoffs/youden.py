"""Selection of one model's optimal cut-off by Youden's index, the top-left distance or F1.

    Youden's J = sensitivity + specificity - 1
    top left: minimise (1 - sensitivity)² + (1 - specificity)²

References
----------
Youden (1950). Cancer 3, 32-35.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import CutoffRule, NanPolicy, check_choice, check_proportion, get_choices
from ..arrays import Floats, Ints, gather
from ..data.design import Weights
from ..data.scores import Scores
from ..data.validation import OutcomeLike, check_single
from ..docstrings import fill_docstring
from ..messages import format_notes
from ..results import CutoffSelection
from ..results.cutoffs import OperatingPoint

RULES = get_choices(CutoffRule)
_TIE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Criterion:
    """A selection rule with optional minimum sensitivity and specificity constraints."""

    rule: str
    min_sensitivity: float | None = None
    min_specificity: float | None = None
    point: OperatingPoint | None = None  # see `attach_binding_point`

    def is_feasible(self, positives: tuple[Floats, Floats], totals: Any) -> Any:
        (true_positives, false_positives), (events, nonevents) = positives, totals
        allowed: Any = True
        if self.min_sensitivity:
            allowed &= true_positives / events >= self.min_sensitivity - _TIE_TOLERANCE
        if self.min_specificity:
            allowed &= 1 - false_positives / nonevents >= self.min_specificity - _TIE_TOLERANCE
        return allowed


def as_criterion(source: str | Criterion | CutoffSelection) -> Criterion:
    if isinstance(source, str):
        return Criterion(source)
    if isinstance(source, Criterion):
        return source
    return Criterion(source.rule, source.min_sensitivity, source.min_specificity)


def compute_cutoff_criterion(
    rule: str, true_positives: Any, false_positives: Any, events: Any, nonevents: Any
) -> tuple[Any, Any]:
    """Return the criterion to maximise, as a numerator and a positive denominator.

    The denominator is the same for every cut-off, so integer counts compare exactly.
    """
    if rule == "youden":
        return true_positives * nonevents - false_positives * events, events * nonevents
    if rule == "topleft":
        distance = ((events - true_positives) * nonevents) ** 2 + (false_positives * events) ** 2
        return -distance, (events * nonevents) ** 2
    return 2 * true_positives / (true_positives + false_positives + events), 1


def find_optimal_cutoffs(rule: str, positives: tuple[Floats, Floats], totals: Any, allowed: Any) -> Any:
    """Return a mask of the ``allowed`` cut-offs that are optimal up to rounding error."""
    numerator, denominator = compute_cutoff_criterion(rule, *positives, *totals)
    value = np.where(allowed, numerator / denominator, -np.inf)
    return value >= value.max(axis=-1, keepdims=True) - _TIE_TOLERANCE


def _find_exact_ties(rule: str, true_positives: Floats, false_positives: Floats, totals: tuple[float, float]) -> Ints:
    counts = [weight.astype(np.int64).astype(object) for weight in (true_positives, false_positives)]
    numerator, _ = compute_cutoff_criterion(rule, *counts, *map(int, totals))
    return np.flatnonzero(numerator == numerator.max())


def select_optimal_cutoff(scores: Scores, selection_rule: str | Criterion) -> CutoffSelection:
    criterion = as_criterion(selection_rule)
    rule, min_sensitivity, min_specificity = criterion.rule, criterion.min_sensitivity, criterion.min_specificity
    # Raising a cut-off to the next event's score loses no event, so the optimum is at one.
    events, nonevents = scores.ranking.events, scores.ranking.nonevents
    candidates = events
    if min_specificity:
        candidates = np.concatenate([events, nonevents[nonevents.searchsorted(events[-1], "right") :]])
    true_positives, false_positives = scores.sum_positive_weights(scores.compute_effective_cutoffs(candidates))
    totals = scores.get_class_totals()
    sensitivity, specificity = true_positives / totals[0], 1 - false_positives / totals[1]
    allowed = np.ones(len(candidates), dtype=bool) & criterion.is_feasible((true_positives, false_positives), totals)
    if not allowed.any():
        min_sensitivity, min_specificity = min_sensitivity or 0, min_specificity or 0
        max_specificity = specificity[sensitivity >= min_sensitivity - _TIE_TOLERANCE].max()
        raise ValueError(
            f"No observed score gives min_sensitivity={min_sensitivity:g} and min_specificity="
            f"{min_specificity:g}. At that sensitivity, specificity reaches {max_specificity:.4g}."
        )
    # Scores within rounding error of each other have the same positives: one candidate.
    allowed[1:] &= (true_positives[1:] != true_positives[:-1]) | (false_positives[1:] != false_positives[:-1])
    best_indices = np.flatnonzero(find_optimal_cutoffs(rule, (true_positives, false_positives), totals, allowed))
    if len(best_indices) > 1 and scores.design.is_unweighted_iid:
        best_indices = best_indices[
            _find_exact_ties(rule, true_positives[best_indices], false_positives[best_indices], totals)
        ]
    return CutoffSelection(
        cutoff=float(candidates[best_indices[0]]),
        sensitivity=float(sensitivity[best_indices[0]]),
        specificity=float(specificity[best_indices[0]]),
        ties=tuple(candidates[best_indices].tolist()),
        rule=rule,
        notes=format_notes(scores.design.notes),
        min_sensitivity=min_sensitivity,
        min_specificity=min_specificity,
        level=scores.levels.get(float(candidates[best_indices[0]])),
    )


def attach_binding_point(criterion: Criterion, models: Iterable[Scores]) -> Criterion:
    """Return ``criterion`` with its constraint as an operating point, if it has one and that binds for any model.

    The constraint then sets the cut-off, so a comparison is one at that sensitivity or specificity.
    """
    minimums = {"sensitivity": criterion.min_sensitivity, "specificity": criterion.min_specificity}
    (rate, minimum), *others = [item for item in minimums.items() if item[1]] or [("", None)]
    if minimum is None or minimum == 1 or others:
        return criterion
    optima = (select_optimal_cutoff(scores, criterion.rule) for scores in models)
    is_binding = any(getattr(optimum, rate) < minimum - _TIE_TOLERANCE for optimum in optima)
    return replace(criterion, point=OperatingPoint(**{rate: minimum})) if is_binding else criterion


def select_cutoff_per_resample(scores: Scores, selection_rule: str | Criterion, weights: Weights) -> Floats:
    """Return the optimal cut-off of each refitted model, under its row of ``weights``."""
    cumulative_weights = scores.ranking.get_cumulative_weights(weights)
    totals = (cumulative_weights.event_total[:, None], cumulative_weights.nonevent_total[:, None])
    criterion, positives = (as_criterion(selection_rule), cumulative_weights.compute_positives_at_events())
    allowed = (cumulative_weights.event_weight > 0) & criterion.is_feasible(positives, totals)
    is_optimal = find_optimal_cutoffs(criterion.rule, positives, totals, allowed)
    return gather(scores.ranking.events, is_optimal.argmax(axis=1)[:, None])[:, 0]


def _compute_checksum(scores: Scores) -> int:
    """Return a checksum of the scores and outcomes that does not depend on row order."""
    events, nonevents = (ordered + 0.0 for ordered in (scores.ranking.events, scores.ranking.nonevents))
    return zlib.crc32(nonevents.data, zlib.crc32(events.data, len(events)))


def get_in_sample_criterion(selection: CutoffSelection, scores: Scores) -> Criterion | None:
    """Return the criterion of ``selection`` if it was selected on these rows, otherwise None."""
    if scores.positive_value is not None or selection.checksum not in (None, _compute_checksum(scores)):
        return None
    (true_positives,), (false_positives,) = scores.sum_positive_weights(
        scores.compute_effective_cutoffs(np.array([selection.cutoff]))
    )
    events, nonevents = scores.get_class_totals()
    differences = (
        true_positives / events - selection.sensitivity,
        1 - false_positives / nonevents - selection.specificity,
    )
    return as_criterion(selection) if max(map(abs, differences)) <= _TIE_TOLERANCE else None


@fill_docstring
def select_cutoff(
    y_true: OutcomeLike,
    score: ArrayLike,
    *,
    rule: CutoffRule = "youden",
    min_sensitivity: float | None = None,
    min_specificity: float | None = None,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
) -> CutoffSelection:
    """Select the observed score that best separates events from non-events.

    The result can be passed as ``cutoff`` or ``cutoffs``. On the rows that it was selected on, intervals then
    account for the selection; on other rows it is a fixed number. Two models' results with the same binding
    ``min_sensitivity``, or ``min_specificity``, are compared as at that `OperatingPoint`.

    Parameters
    ----------
    %(y_true)s
    %(score)s
    rule : {"youden", "topleft", "f1"}
        Maximise sensitivity + specificity - 1, minimise the distance to the ROC curve's top left corner, or
        maximise F1. Of tied optima the lowest is taken.
    min_sensitivity, min_specificity : float, optional
        Apply the rule only to the cut-offs whose sensitivity and specificity are at least these values.
    %(pos_label)s
    %(nan_policy)s

    Returns
    -------
    CutoffSelection
        The cut-off, its sensitivity and specificity, and any tied optima.

    Raises
    ------
    %(input_errors)s
    ValueError
        If no cut-off satisfies ``min_sensitivity`` and ``min_specificity``.
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> best = rc.select_cutoff([0, 1, 0, 1], [1, 2, 3, 4])
    >>> best.cutoff, best.ties
    (2.0, (2.0, 4.0))
    """
    check_choice("rule", rule, RULES)
    raw_constraints = {"min_sensitivity": min_sensitivity, "min_specificity": min_specificity}
    constraints: dict[str, Any] = {
        name: check_proportion(name, value) for name, value in raw_constraints.items() if value is not None
    }
    scores = check_single(y_true, score, pos_label, nan_policy)
    return replace(select_optimal_cutoff(scores, Criterion(rule, **constraints)), checksum=_compute_checksum(scores))
