"""Validation of the ``cutoffs`` argument, and the selectors that turn a rule into cut-offs.

Cut-offs may be numbers, ordinal levels, rule names, a `CutoffSelection`, a `CutoffsByGroup` or an `OperatingPoint`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import check_choice, check_number, check_proportion
from ..arrays import Floats, Ints
from ..data.categories import check_thresholds
from ..data.design import Weights
from ..data.scores import ScorePair, Scores
from ..formatting import format_values, pluralize
from ..inference.options import InferenceOptions
from ..results import CutoffSelection
from ..results.cutoffs import GroupCutoff, OperatingPoint
from .groups import CutoffsByGroup, build_group_cutoffs
from .operating_point import RocPosition, locate_operating_point
from .optimism import Optimism, estimate_cutoff_optimism
from .youden import (
    RULES,
    Criterion,
    as_criterion,
    attach_binding_point,
    get_in_sample_criterion,
    select_cutoff_per_resample,
    select_optimal_cutoff,
)

# A selection rule, or explicit cut-off values.
type Rule = str | Criterion | OperatingPoint | tuple[float, ...]


@dataclass(frozen=True)
class PairRule:
    """A rule for each model. Without one, the new model shares the old one's cut-off."""

    old: Rule
    new: Rule | None


class Cutoffs(NamedTuple):
    """Cut-offs in increasing order. For refitted models each may be an array, by resample."""

    values: Floats
    origin: str = "given"  # or "event_rate", "yes_no", "operating_point", or the rule that chose it
    selection: CutoffSelection | None = None
    optimism: Optimism | None = None
    by_row: Floats | None = None  # each row's cut-off, if selected per fold
    old: Cutoffs | None = None  # the old model's cut-offs, if separate
    chosen_on: str = "new"
    by_group: tuple[GroupCutoff, ...] = ()  # if present, ``values`` are their ranks
    point: OperatingPoint | None = None  # the operating point that the cut-off was selected for
    position: RocPosition | None = None  # of ``point``, if the cut-off is an estimate for these rows

    @classmethod
    def from_values(cls, values: tuple[float, ...], origin: str = "given") -> Cutoffs:
        return cls(np.array(values), origin, by_group=tuple(v for v in values if isinstance(v, GroupCutoff)))

    @property
    def old_model_cutoffs(self) -> Cutoffs:
        if self.old is not None:
            return self.old
        return self if self.optimism is None else self._replace(optimism=self.optimism.swapped())

    @property
    def is_shared(self) -> bool:
        """Whether both models use the same cut-off values."""
        return self.old is None or np.array_equal(self.old.values, self.values)

    @property
    def model_optimism(self) -> Floats | None:
        """The optimism in (sensitivity, specificity) of the model that uses these cut-offs."""
        return None if self.optimism is None else self.optimism.chosen_on

    @property
    def reported_values(self) -> tuple[float, ...]:
        return self.by_group or (tuple(self.values.tolist()) if self.values.ndim == 1 else ())

    def split_by_cutoff(self) -> list[Cutoffs]:
        old_cutoffs = [None] * len(self.values) if self.old is None else self.old.split_by_cutoff()
        return [
            self._replace(values=self.values[i : i + 1], by_group=self.by_group[i : i + 1], old=old)
            for i, old in enumerate(old_cutoffs)
        ]

    def assign_categories(self, scores: Scores) -> Ints:
        """Return the number of cut-offs at or below each row's score."""
        if self.by_row is None and not self.by_group:
            return scores.assign_categories(self.values)
        by_level = np.array([[*cutoff.by_level.values()] for cutoff in self.by_group])
        category = np.zeros(scores.values.shape, dtype=np.int16)
        for row_cutoffs in by_level[:, scores.design.cutoff_groups] if self.by_group else [self.by_row]:
            category += scores.values >= scores.compute_effective_cutoffs(row_cutoffs)
        return category

    def locate_point(self, scores: Scores, weights: Weights) -> Cutoffs:
        """Return these cut-offs with the position of their operating point, if they have one."""
        return self._replace(position=locate_operating_point(scores, self.point, weights)) if self.point else self


# Selects a model's cut-offs by a rule. The last argument is another model that also uses them.
type CutoffSelector = Callable[[Scores, Rule, Scores | None], Cutoffs]


def resolve_cutoffs(score_pair: ScorePair, rule: Rule | PairRule, select_cutoffs: CutoffSelector) -> Cutoffs:
    """Return the new model's cut-offs, with the old model's in ``old`` if they are separate."""
    if isinstance(rule, OperatingPoint):
        rule = PairRule(rule, rule)
    if not isinstance(rule, PairRule):
        return select_cutoffs(score_pair.new, rule, score_pair.old)
    if rule.new is None:
        return select_cutoffs(score_pair.old, rule.old, score_pair.new).old_model_cutoffs._replace(chosen_on="old")
    return select_cutoffs(score_pair.new, rule.new, None)._replace(old=select_cutoffs(score_pair.old, rule.old, None))


def separate_cutoffs[R: Rule | PairRule](rule: R) -> R | PairRule:
    """Return a `PairRule` if ``rule`` names a selection rule, so that each model selects its own cut-off."""
    return PairRule(rule, rule) if isinstance(rule, str) and rule in RULES else rule


def _select_with_optimism(
    scores: Scores, criterion: Criterion, other_scores: Scores | None, options: InferenceOptions | None
) -> Cutoffs:
    selection, optimism = select_optimal_cutoff(scores, criterion), None
    if options is not None and options.method != "wald" and criterion.point is None:
        optimism = estimate_cutoff_optimism(scores, selection, options, other_scores)
    cutoffs = Cutoffs(np.array([selection.cutoff]), criterion.rule, selection, optimism, point=criterion.point)
    return cutoffs.locate_point(scores, scores.design.weights)


def _select_at_point(scores: Scores, point: OperatingPoint, weights: Weights) -> Cutoffs:
    position = locate_operating_point(scores, point, weights)
    if position.cutoff.ndim == 1 and np.isinf(position.cutoff[0]):
        raise ValueError(
            f"No cut-off satisfies OperatingPoint({point.rate}={point.value:g}): the highest score, "
            f"{position.bounds[0]:g}, alone classifies too many rows as positive."
        )
    return Cutoffs(position.cutoff, "operating_point", point=point, position=position)


def make_in_sample_selector(options: InferenceOptions | None = None) -> CutoffSelector:
    """Return a selector on the evaluation rows. It estimates optimism if the method corrects it."""
    selected: dict[tuple[Scores, Criterion, Scores | None], Cutoffs] = {}

    def select_cutoffs(scores: Scores, rule: Rule, other_scores: Scores | None) -> Cutoffs:
        design = scores.design
        if isinstance(rule, tuple):
            return Cutoffs.from_values(rule)
        if isinstance(rule, OperatingPoint):
            return _select_at_point(scores, rule, design.weights)
        if rule == "event_rate":
            return Cutoffs(np.array([design.summary.prevalence or design.weights.compute_event_rate()]), rule)
        criterion = as_criterion(rule)
        if scores.positive_value is not None and other_scores is None:
            return Cutoffs(np.array([scores.positive_value]), "yes_no")
        if (scores, criterion, other_scores) not in selected:
            selected_cutoffs = scores.get_cached(_select_with_optimism, criterion, other_scores, options)
            selected[scores, criterion, other_scores] = selected[scores, criterion, None] = selected_cutoffs
        return selected[scores, criterion, other_scores]

    return select_cutoffs


def make_resample_selector(weights: Weights) -> CutoffSelector:
    """Return a selector for refitted models, which uses one row of ``weights`` per resample."""

    @cache
    def select_cutoffs(scores: Scores, rule: Rule) -> Cutoffs:
        if isinstance(rule, tuple):
            return Cutoffs.from_values(rule)
        if isinstance(rule, OperatingPoint):
            return _select_at_point(scores, rule, weights)
        selected = (
            weights.compute_event_rate() if rule == "event_rate" else select_cutoff_per_resample(scores, rule, weights)
        )
        criterion = as_criterion(rule)
        return Cutoffs(selected[None], criterion.rule, point=criterion.point).locate_point(scores, weights)

    return lambda scores, rule, _: select_cutoffs(scores, rule)


def make_lookup_selector(cutoffs: Mapping[Scores, Mapping[Rule, Cutoffs]]) -> CutoffSelector:
    """Return a selector that looks up the cut-offs selected on each model's training rows."""
    return lambda scores, rule, _: cutoffs[scores][rule]


type SharedCutoffsLike = ArrayLike | str | CutoffSelection | CutoffsByGroup | OperatingPoint
type CutoffsLike = SharedCutoffsLike | Mapping[str, Any]


def _parse_cutoff(name: str, raw_cutoff: object, levels: Mapping[float, str], require_probabilities: bool) -> float:
    if not levels:
        return (check_proportion if require_probabilities else check_number)(name, raw_cutoff)
    ranks = {level: rank for rank, level in levels.items()}
    if str(raw_cutoff) not in ranks:
        raise ValueError(
            f"{name} must name the lowest level that is to count as the higher category, one of "
            f"{format_values(ranks, 12)}; got {raw_cutoff!r}."
        )
    return ranks[str(raw_cutoff)]


def parse_rule(name: str, raw_cutoffs: object, scores: Scores | None = None, *, require_probabilities: bool) -> Rule:
    """Parse one model's cut-off values or selection rule. ``scores`` is None if the model is not yet fitted."""
    levels = scores.levels if scores else {}
    if isinstance(raw_cutoffs, OperatingPoint):
        return raw_cutoffs
    if isinstance(raw_cutoffs, CutoffsByGroup):
        for level, level_cutoffs in raw_cutoffs.cutoffs.items():
            for value in level_cutoffs:
                _parse_cutoff(f"{name} for the level {level!r}", value, levels, require_probabilities)
        return build_group_cutoffs(raw_cutoffs)
    if isinstance(raw_cutoffs, Mapping):
        raise TypeError(f"{name} must be a number, a list of numbers or a rule; got {raw_cutoffs!r}.")
    if isinstance(raw_cutoffs, CutoffSelection):
        if scores and (criterion := get_in_sample_criterion(raw_cutoffs, scores)) is not None:
            return criterion
        raw_cutoffs = raw_cutoffs.level if levels else raw_cutoffs.cutoff
    if isinstance(raw_cutoffs, str) and raw_cutoffs not in levels.values():
        if raw_cutoffs == "event_rate" and not require_probabilities:
            raise ValueError(
                f"{name}='event_rate' is a risk, and these are scores. Give each model's own cut-off as a number, "
                "or a rule such as 'youden'."
            )
        return check_choice(name, raw_cutoffs, [*RULES, *(["event_rate"] * require_probabilities), *levels.values()])
    values = check_thresholds(name, raw_cutoffs, lambda n, v: _parse_cutoff(n, v, levels, require_probabilities))
    # PredictABEL takes 0 and 1 around the cut-offs.
    has_endpoints = require_probabilities and len(values) > 2 and values[0] == 0 and values[-1] == 1
    return tuple(values[1:-1] if has_endpoints else values)


def parse_entry_rule(name: str, key: str, raw_cutoffs: object, scores: Scores | None, is_risk: bool) -> Rule:
    """Parse the entry ``key`` of the dict ``name``, which has each model's cut-offs."""
    if isinstance(raw_cutoffs, CutoffsByGroup):
        raise TypeError(f"A CutoffsByGroup applies to every model: pass it as {name}, not inside a dict.")
    return parse_rule(f"{name}[{key!r}]", raw_cutoffs, scores, require_probabilities=is_risk)


def _parse_per_model_cutoffs(
    cutoffs: Mapping[Any, Any], score_pair: ScorePair, require_probabilities: bool, risk_model: str | None
) -> PairRule:
    if set(cutoffs) != {"old", "new"}:
        raise ValueError(
            "A dict of cutoffs needs the keys 'old' and 'new', whatever the models' names, as in "
            f"{{'old': [2, 4], 'new': [3, 6]}}; got {format_values(cutoffs) or 'none'}."
        )
    old, new = (
        parse_entry_rule("cutoffs", side, cutoffs[side], scores, require_probabilities or side == risk_model)
        for side, scores in (("old", score_pair.old), ("new", score_pair.new))
    )
    n_old, n_new = (len(rule) if isinstance(rule, tuple) else 1 for rule in (old, new))
    if n_old != n_new:
        raise ValueError(
            "Both models need the same number of categories, or a move between them has no "
            f"meaning: cutoffs has {pluralize(n_old, 'distinct cut-off')} for 'old' and {n_new} "
            "for 'new'. Merge some categories of the model that has more."
        )
    if isinstance(old, Criterion) and old == new:
        old = new = attach_binding_point(old, [score_pair.old, score_pair.new])
    return PairRule(old, new)


def parse_cutoffs(
    cutoffs: object, score_pair: ScorePair, *, require_probabilities: bool, risk_model: str | None = None
) -> Rule | PairRule:
    """Parse both models' cut-offs. Only risks have a common scale and share a selected cut-off.

    ``risk_model`` is ``"old"`` or ``"new"`` if only that model gives risks.
    """
    if isinstance(cutoffs, Mapping):
        return _parse_per_model_cutoffs(cutoffs, score_pair, require_probabilities, risk_model)
    if isinstance(cutoffs, CutoffSelection):
        for side in ("new", "old"):
            if (criterion := get_in_sample_criterion(cutoffs, getattr(score_pair, side))) is not None:
                return criterion if side == "new" else PairRule(criterion, None)
        cutoffs = cutoffs.level or cutoffs.cutoff
    if require_probabilities:
        rule = parse_rule("cutoffs", cutoffs, require_probabilities=True)
        positive = score_pair.new.positive_value
        is_binary_test = positive == 1 or None not in (positive, score_pair.old.positive_value)
        return PairRule(rule, rule) if is_binary_test and rule in RULES else rule
    old, new = (parse_rule("cutoffs", cutoffs, scores, require_probabilities=False) for scores in score_pair[1:])
    return new if isinstance(new, tuple) and old == new else PairRule(old, new)
