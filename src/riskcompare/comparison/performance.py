"""Single-model estimates keyed by measure name, as stored in a `Study`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import Ints
from ..cutoffs.selection import Cutoffs
from ..data.design import Design
from ..data.outcomes import Outcome
from ..data.scores import Scores, ScoreSet
from ..evaluation.fixed_risks import evaluate_measures
from ..inference.estimates import build_estimates
from ..inference.joint_test import compute_joint_test
from ..inference.measure import UNDEFINED_INFERENCE, Measure
from ..inference.options import InferenceOptions, ProvenanceSource
from ..measures.auc import AUC
from ..messages import Note, format_notes
from ..results import Comparison, Estimate, Estimates, HypothesisTest
from ..results.measure_spec import MEASURES, MeasureSpec

type Performance = dict[str, Estimate]


def index_by_measure(results: Iterable[Estimates]) -> Performance:
    return {row.value.measure: row.value for result in results for row in result._iter_rows()}


def _select_single_model_specs(has_follow_up: bool, is_risk_scale: bool = True) -> list[MeasureSpec]:
    return [
        spec for spec in MEASURES.values() if spec.build_single and spec.is_applicable(has_follow_up, is_risk_scale)
    ]


def extract_performance(comparison: Comparison, side: str) -> Performance:
    """Return the estimates of the model ``side``, which is ``"old"`` or ``"new"``.

    Rates are at that model's lowest cutoff.
    """
    is_risk_scale = side in comparison._get_risk_sides()
    pairs = [comparison._get_result(entry.name) for entry in _select_single_model_specs(True, is_risk_scale)]
    if is_risk_scale and comparison.settings.scale == "score":  # Beside a score, net benefit has no difference.
        pairs += list(comparison.net_benefit.values())[:1]
    return index_by_measure(getattr(pair, side) for pair in pairs if pair is not None)


def iter_single_model_measures(
    scores: Scores, cutoffs: Cutoffs, has_one_class: bool = False, is_risk_scale: bool = True
) -> Iterator[tuple[str, Measure[Any]]]:
    for entry in _select_single_model_specs(scores.design.follow_up is not None, is_risk_scale):
        if (build := entry.build_single) and (entry.allows_one_class or not has_one_class):
            yield entry.name, build(scores, cutoffs) if "cutoffs" in entry.requirements else build(scores)


def check_cohort_estimable(outcome: Outcome, design: Design, rows: Ints) -> Note | None:
    """Return a note with the reason why some measures are not estimable, or None if all are."""
    if design.censoring is not None and not outcome.reaches_horizon(rows):
        return Note("short_follow_up", horizon=design.summary.horizon)
    if not design.n_events:
        return Note("missing_class", class_name="events")
    if design.n_events == design.n_known:
        return Note("missing_class", class_name="non-events")
    return None


class _UndefinedMeasure(Measure[None]):
    """Placeholder with the single-model statistics, for rows where they are undefined."""

    def __init__(self, design: Design, is_risk_scale: bool) -> None:
        self.design = design
        entries: list[Any] = _select_single_model_specs(design.follow_up is not None, is_risk_scale)
        self.quantities = [spec for entry in entries for spec in entry.statistics or entry.build_single.quantities]


def evaluate_degenerate_cohort(
    scores: Scores, cutoffs: Cutoffs, options: InferenceOptions, reason: Note, is_risk_scale: bool = True
) -> Performance:
    """Return NaN estimates, except for the measures that a single class defines.

    ``reason`` is the result of `check_cohort_estimable`.
    """
    design, undefined = scores.design, _UndefinedMeasure(scores.design, is_risk_scale)
    n_statistics = len(undefined.quantities)
    estimates = index_by_measure(
        build_estimates(undefined, np.full(n_statistics, np.nan), [UNDEFINED_INFERENCE] * n_statistics, options)
    )
    if reason.kind == "missing_class" and design.n_known and design.summary.prevalence is None:
        measures = iter_single_model_measures(
            scores, cutoffs._replace(optimism=None), has_one_class=True, is_risk_scale=is_risk_scale
        )
        if options.method == "bootstrap":  # The bootstrap requires both classes.
            options = options._replace(method="auto")
        estimates |= index_by_measure(evaluate_measures(measures, options).values())
    return {
        name: replace(estimate, notes=format_notes((*design.notes, reason))) for name, estimate in estimates.items()
    }


def run_equal_auc_test(
    score_set: ScoreSet, options: InferenceOptions, risk_source: ProvenanceSource = "held-out"
) -> HypothesisTest:
    """Return the joint test that two or more models have equal AUCs."""
    return compute_joint_test([AUC(scores) for scores in score_set.scores.values()], options, risk_source)
