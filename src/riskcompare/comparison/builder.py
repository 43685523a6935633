"""Build a `Comparison` from the results of the measures."""

import math
from dataclasses import replace
from typing import Any

from ..arrays import stack_columns, subsample_evenly
from ..cutoffs.optimism import get_optimism_resample_count
from ..cutoffs.selection import Cutoffs
from ..data.scores import ScorePair
from ..inference.bootstrap import is_stratified
from ..inference.options import InferenceOptions
from ..inference.pencina_test import pencina_test
from ..measures.category_nri import compute_reclassification
from ..measures.classification import build_classification_difference
from ..measures.net_benefit import compute_decision_curve
from ..measures.roc import compute_roc_curve
from ..messages import Note, format_notes
from ..results import (
    ClassificationPair,
    Comparison,
    DecisionCurve,
    Difference,
    Estimate,
    Improvement,
    Interval,
    MethodRecord,
    Pair,
    RiskScatter,
    Settings,
)
from ..results.measure_spec import MEASURES
from .registry import ComparisonSpec, ResultKey


def _clear_estimate[E: Estimate](estimate: E, notes: tuple[str, ...]) -> E:
    numbers: dict[str, Any] = dict.fromkeys(("estimate", "se", "statistic", "pvalue"), math.nan)
    interval, method_record = Interval(math.nan, math.nan), MethodRecord("none")
    return replace(estimate, **numbers, ci=interval, method="none", method_record=method_record, notes=notes)


def _clear_score_values(result: Difference, spec: ComparisonSpec) -> Difference:
    """Return the risk model's comparison with itself, with NaN for the score and for the difference."""
    side, name = ("old", spec.names[0]) if spec.risk_model == "new" else ("new", spec.names[1])
    notes = format_notes([Note("score_scale", name=name)])
    fields: dict[str, Any] = {side: _clear_estimate(getattr(result, side), notes)}
    fields |= {
        key: _clear_score_values(part, spec) for key, part in vars(result).items() if isinstance(part, Difference)
    }
    return replace(_clear_estimate(result, notes), **fields)


def _build_decision_curve(score_pair: ScorePair, spec: ComparisonSpec, confidence_level: float) -> DecisionCurve | None:
    if spec.risk_model is None:
        return compute_decision_curve(score_pair, confidence_level) if spec.scale == "risk" else None
    scores, score_side = getattr(score_pair, spec.risk_model), "old" if spec.risk_model == "new" else "new"

    def clear_score(curve: DecisionCurve) -> DecisionCurve:
        fields: dict[str, Any] = dict.fromkeys((score_side, f"{score_side}_ci"))
        fields |= {key: clear_score(part) for key, part in vars(curve).items() if isinstance(part, DecisionCurve)}
        return replace(curve, **fields)

    return clear_score(compute_decision_curve(ScorePair(score_pair.design, scores, scores), confidence_level))


def build_comparison_fields(
    results: dict[ResultKey, Any], cutoffs: tuple[float, ...], spec: ComparisonSpec
) -> dict[str, Any]:
    """Return ``results`` keyed by the field names of `Comparison`."""
    if spec.risk_model:
        keys = (key for key in results if key.model is None and "risks" in MEASURES[key.name].requirements)
        results = results | {key: _clear_score_values(results[key], spec) for key in keys}

    def get_pair(name: str, cutoff_index: int | None = None) -> Pair[Any]:
        return Pair(
            old=results.get(ResultKey(name, cutoff_index, "old")), new=results.get(ResultKey(name, cutoff_index, "new"))
        )

    fields = {key.name: result for key, result in results.items() if key == ResultKey(key.name)}
    if "median_improvement" in fields:
        fields["idi"] = replace(fields["idi"], median=fields["median_improvement"].estimate)
    rates = {
        cutoff: build_classification_difference(get_pair("classification", i), results[ResultKey("classification", i)])
        for i, cutoff in enumerate(cutoffs)
    }
    improvements = {name: result for name in MEASURES if isinstance(result := fields.get(name), Improvement)}
    additional_measures = {
        name: fields.pop(name) for name in list(fields) if name not in Comparison.__dataclass_fields__
    }
    return fields | {
        "additional_measures": additional_measures,
        "classification": ClassificationPair(**vars(rates[cutoffs[0]]), by_cutoff=rates),
        "net_benefit": {result.cutoffs[0]: result for key, result in results.items() if key.name == "net_benefit"},
        "calibration": get_pair("calibration") if any(key.name == "calibration" for key in results) else None,
        "pencina": {name: pencina_test(e) for name, e in improvements.items() if e.classical_se is not None},
    }


def build_comparison(
    score_pair: ScorePair,
    cutoffs: Cutoffs,
    results: dict[ResultKey, Any],
    spec: ComparisonSpec,
    options: InferenceOptions,
    **settings: Any,
) -> Comparison:
    """Return a `Comparison` of ``results``, adding the descriptive tables and curves."""
    design, fields = score_pair.design, build_comparison_fields(results, cutoffs.reported_values, spec)
    roc = Pair(old=compute_roc_curve(score_pair.old, thinned=True), new=compute_roc_curve(score_pair.new, thinned=True))
    if fields["youden"].new.method_record.cutoff_corrected:
        settings |= {"cutoff_resamples": get_optimism_resample_count(design.summary), "cutoff_shift": 1.0}
    n_resamples = options.bootstrap.n_resamples if options.method == "bootstrap" else 0
    settings = {"in_sample": None, "n_resamples": n_resamples} | settings
    old_cutoffs = cutoffs.old
    return Comparison(
        names=spec.names,
        design=design.summary,
        cutoffs=cutoffs.reported_values,
        cutoff_selection=cutoffs.selection,
        old_cutoffs=None if old_cutoffs is None else old_cutoffs.reported_values,
        old_cutoff_selection=None if old_cutoffs is None else old_cutoffs.selection,
        reclassification=compute_reclassification(score_pair, cutoffs),
        roc=roc,
        precision_recall=roc,
        decision_curve=_build_decision_curve(score_pair, spec, options.confidence_level),
        scatter=build_risk_scatter(score_pair),
        settings=Settings(
            method=options.method,
            confidence_level=options.confidence_level,
            cutoff_origin=cutoffs.origin,
            old_cutoff_origin=None if old_cutoffs is None else old_cutoffs.origin,
            cutoff_chosen_on=cutoffs.chosen_on,
            scale=spec.scale,
            min_change=spec.min_change,
            interval=options.bootstrap.interval,
            stratified=is_stratified(design, options),
            seed=options.seed,
            **settings,
        ),
        **fields,
    )


_ROWS_PER_CLASS = 1000


def build_risk_scatter(score_pair: ScorePair) -> RiskScatter:
    """Return a bounded subsample of each class, for plotting old against new risk."""
    ranking = score_pair.new.ranking
    rows = (
        subsample_evenly(ranking.event_order, _ROWS_PER_CLASS),
        subsample_evenly(ranking.nonevent_order, _ROWS_PER_CLASS) + score_pair.design.n_events,
    )
    events, nonevents = (stack_columns(score_pair.old.values[i], score_pair.new.values[i]) for i in rows)
    return RiskScatter(events=events, nonevents=nonevents)
