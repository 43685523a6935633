"""Rubin's rules for result objects: `pool` dispatches on the name and type of each field.

The notes of a pooled result merge those of the imputations and report how they differed.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from ..arguments import reject_external_fit
from ..inference.rubin import average_imputations, pool_estimate_fields, pool_hypothesis_tests
from ..messages import Note, NoteText, format_note, format_notes
from ..report import labels
from ..report.notes import get_note_kind
from ..results import (
    Calibration,
    CalibrationCurve,
    Classification,
    Comparison,
    CutoffSelection,
    DecisionCurve,
    DesignSummary,
    Estimate,
    HypothesisTest,
    Improvement,
    Pair,
    Reclassification,
    Result,
    RiskScatter,
    RocCurve,
    SampleSize,
    Settings,
    Validation,
)
from ..results.cutoffs import OperatingPoint
from ..results.explanation import Explanation, ImprovementExplanation
from ..results.study import ALL_COHORT, Study
from . import curves
from .consistency import collect_attribute, merge_records, require_same, require_same_analysis
from .models import pool_models


class _PoolContext(NamedTuple):
    """Context that a field inherits from the result that contains it."""

    name: str = ""  # of the field being pooled
    confidence_level: float = 0.95
    is_comparison: bool = False
    has_subgroups: bool = False


def pool[R](results: Iterable[R]) -> R:
    """Combine one analysis of several imputed data sets, by Rubin's rules.

    An estimate is the mean over the imputations. Its interval and p-value include the between-imputation
    variance, on the measure's own scale (logit for an AUC or a rate, log for a ratio), and ``fmi`` is the
    fraction of missing information. The degrees of freedom are Barnard and Rubin's without their factor
    (df + 1) / (df + 3), which would widen an interval even where nothing is missing. Under ``method="wald"`` nothing is
    transformed, and the numbers are those of mice's ``pool.scalar``. Copies of one result pool to that result.

    Chi-squared tests are pooled by D2. Tables and curves are means, and a cut-off chosen on the data is the
    median. Regressions get pooled coefficients, and predict from them. Other models become an `AveragedModel`,
    which predicts the mean of the imputations' risks.

    Parameters
    ----------
    results : iterable of results
        Estimates, tests, comparisons or studies: one for each imputed data set, all from the same call. Only
        seeds may differ. A single result is returned as it is.

    Returns
    -------
    Estimate, HypothesisTest, Comparison or Study
        The pooled result, of the same type as each of ``results``.

    Raises
    ------
    TypeError
        If ``results`` is not an iterable of results of one type.
    ValueError
        If ``results`` is empty, contains a pooled result, or comes from calls with different options.

    Examples
    --------
    >>> import riskcompare as rc
    >>> y = [1, 1, 1, 0, 0, 0]
    >>> imputed = [[5, 4, value, 3, 1, 0] for value in (2, 3, 6)]
    >>> pooled = rc.pool(rc.auc(y, marker) for marker in imputed)
    >>> round(pooled.estimate, 3), pooled.n_imputations
    (0.944, 3)
    """
    result_list = _check_results(results)
    return result_list[0] if len(result_list) == 1 else _pool_values(result_list, _PoolContext())


def _check_results(results: Any) -> list[Any]:
    if isinstance(results, str | Mapping) or not isinstance(results, Iterable):
        raise TypeError(
            f"results must be a list with one result for each imputed data set; got {type(results).__name__}."
        )
    result_list = list(results)
    if not result_list:
        raise ValueError("results is empty; it needs one result for each imputed data set.")
    for i, result in enumerate(result_list):
        reject_external_fit(f"results[{i}]", result)
        is_unsupported = isinstance(result, Explanation | ImprovementExplanation | SampleSize)
        if is_unsupported or not isinstance(result, Result):
            raise TypeError(
                f"results[{i}] must be an estimate, test, comparison or study from riskcompare; "
                f"got {type(result).__name__}."
            )
    require_same("type", [type(result).__name__ for result in result_list])
    return result_list


def _check_not_pooled(results: Sequence[Any]) -> None:
    for i, result in enumerate(results):
        if result.n_imputations:
            raise ValueError(
                f"results[{i}] is already pooled, over {result.n_imputations} imputations. Pool "
                "all the imputations' own results in one call."
            )


def _pool_values(values: Sequence[Any], context: _PoolContext) -> Any:
    first = values[0]
    if any(value is None for value in values):
        return None
    if context.name in _POOLERS_BY_NAME:
        return _POOLERS_BY_NAME[context.name](values)
    for result_type in type(first).__mro__:
        if result_type in _POOLERS_BY_TYPE:
            return _POOLERS_BY_TYPE[result_type](values, context)
    if hasattr(first, "predict_risk"):
        return pool_models(values)
    if is_dataclass(first):
        return _pool_dataclass(values, context)
    return require_same(context.name, values)


def _pool_dataclass(values: Sequence[Any], context: _PoolContext, **overrides: Any) -> Any:
    """Pool a dataclass field by field, except for the fields in ``overrides``."""
    names = [field.name for field in fields(values[0]) if field.name not in overrides]
    field_values = {name: _pool_values(collect_attribute(values, name), context._replace(name=name)) for name in names}
    return replace(values[0], **field_values, **overrides)


def _pool_mapping(values: Sequence[dict[Any, Any]], context: _PoolContext) -> dict[Any, Any]:
    """Pool mappings key by key. Cut-off keys may differ, and are matched by rank."""
    keys = [tuple(value) for value in values]
    if all(isinstance(key, float) for group in keys for key in group):
        field_values = zip(*(value.values() for value in values), strict=True)
        return {k: _pool_values(group, context) for k, group in zip(_pool_cutoffs(keys), field_values, strict=True)}
    if context.name == "classical" and not all(keys):  # only where in-sample risks were detected
        return {}
    if any(value.keys() != values[0].keys() for value in values):
        require_same(f"what {context.name} holds", [list(group) for group in keys])
    return {key: _pool_values([value[key] for value in values], context) for key in keys[0]}


def _pool_cutoffs(values: Sequence[Sequence[float]]) -> tuple[float, ...]:
    """Return the lower median of each cut-off, so that it is an observed score or named level."""
    require_same("the number of cutoffs", [len(cutoffs) for cutoffs in values])
    return tuple(map(median_low, zip(*values, strict=True)))


def _pool_estimates(values: Sequence[Estimate], context: _PoolContext) -> Estimate:
    _check_not_pooled(values)
    require_same_analysis(values)
    design = _pool_values(collect_attribute(values, "design"), context._replace(name="design"))
    overrides = pool_estimate_fields(values)
    overrides |= {name: getattr(values[0], name) for name in ("confidence_level", "null", "scale")}
    notes = replace_test_note(merge_notes(collect_attribute(values, "notes")), overrides["added_terms_test"])
    overrides["notes"] = (*notes, *format_notes(describe_variation(values)))
    if isinstance(values[0], Improvement) and overrides["fmi"] != 0:
        overrides["classical_se"] = None  # Pencina's tests are pooled as tests
    return _pool_dataclass(values, context, design=design, **overrides)


def _pool_tests(values: Sequence[HypothesisTest], context: _PoolContext) -> HypothesisTest:
    _check_not_pooled(values)
    require_same("alternative", collect_attribute(values, "alternative"))
    if not context.name:  # in a containing result, df and method may vary by imputation
        for name in ("df", "method"):
            require_same(name, collect_attribute(values, name))
    return replace(pool_hypothesis_tests(values), notes=merge_notes(collect_attribute(values, "notes")))


def _pool_comparisons(values: Sequence[Comparison], context: _PoolContext) -> Comparison:
    _check_not_pooled(collect_attribute(values, "settings"))
    validations = collect_attribute(values, "validation")
    require_same("validation", [validation and validation.kind for validation in validations])
    if validations[0] is not None:
        merge_records(validations)
    settings = replace(merge_records(collect_attribute(values, "settings")), n_imputations=len(values))
    if settings.cutoff_origin == "given":
        require_same("cutoffs", collect_attribute(values, "cutoffs"))
    if settings.old_cutoff_origin == "given":
        require_same("the old model's cutoffs", collect_attribute(values, "old_cutoffs"))
    return _pool_dataclass(values, context._replace(is_comparison=True), settings=settings)


def _pool_studies(values: Sequence[Study], context: _PoolContext) -> Study:
    """Pool studies. Subgroup sizes may vary, since ``by`` may be imputed; the total may not."""
    if require_same("by", collect_attribute(values, "by")) is None:
        return _pool_dataclass(values, context)
    overall_designs = [
        [design for (subgroup, _), design in study.designs.items() if subgroup == ALL_COHORT] for study in values
    ]
    for designs in zip(*overall_designs, strict=False):
        merge_records(designs)
    return _pool_dataclass(values, context._replace(has_subgroups=True))


def _pool_calibrations(values: Sequence[Calibration], context: _PoolContext) -> Calibration:
    return _pool_dataclass(values, context._replace(confidence_level=values[0].slope.confidence_level))


def _pool_at_median_cutoff(values: Sequence[Any], context: _PoolContext) -> Any:
    cutoff = median_low(collect_attribute(values, "cutoff"))
    median_result = next(value for value in values if value.cutoff == cutoff)
    field_names = [name for name in ("cutoff", "level", "ties", "checksum") if hasattr(median_result, name)]
    overrides = {name: getattr(median_result, name) for name in field_names}
    if isinstance(median_result, CutoffSelection) and len(set(collect_attribute(values, "cutoff"))) > 1:
        overrides["notes"] = (
            *merge_notes(collect_attribute(values, "notes")),
            format_note(Note("cutoffs_by_imputation")),
        )
    return _pool_dataclass(values, context, **overrides)


def _pool_reclassifications(values: Sequence[Reclassification], context: _PoolContext) -> Reclassification:
    if not context.is_comparison:
        require_same("cutoffs", collect_attribute(values, "cutoffs"))
        require_same("the old model's cutoffs", collect_attribute(values, "old_cutoffs"))
    return _pool_dataclass(values, context)


def _pool_records(values: Sequence[Any], context: _PoolContext) -> Any:
    record = merge_records(values, of_subgroup=context.has_subgroups)
    if isinstance(record, Settings):
        return replace(record, n_imputations=len(values))
    if isinstance(record, Validation):
        return replace(record, notes=merge_notes(collect_attribute(values, "notes")))
    return record


def _pool_curves(values: Sequence[Any], context: _PoolContext) -> Any:
    first = values[0]
    if all(value == first for value in values):
        return first
    if isinstance(first, RiskScatter):
        return curves.merge_scatters(values)
    if isinstance(first, CalibrationCurve):
        return curves.average_calibration_curves(values, context.confidence_level)
    mean = curves.average_roc_curves if isinstance(first, RocCurve) else curves.average_decision_curves
    return replace(mean(values), notes=merge_notes(collect_attribute(values, "notes")))


def _make_pair_pooler(pool_values: Callable[[Sequence[Any]], Any]) -> Callable[[Sequence[Any]], Any]:
    return lambda pairs: Pair(
        old=pool_values(collect_attribute(pairs, "old")), new=pool_values(collect_attribute(pairs, "new"))
    )


def _pool_precision_recall(values: Sequence[RocCurve]) -> RocCurve:
    all_equal = all(value == values[0] for value in values)
    return values[0] if all_equal else curves.average_precision_recall_curves(values)


def _pool_estimators(values: Sequence[dict[Any, Any]]) -> dict[Any, Any]:
    return {key: pool_models([value[key] for value in values]) for key in values[0]}


def merge_notes(values: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Deduplicate notes by topic, so that notes differing only in their numbers appear once."""
    notes_by_topic: dict[str, dict[int, list[str]]] = {}
    for i, notes in enumerate(values):
        for note in notes:
            topic = note.topic if isinstance(note, NoteText) else note
            notes_by_topic.setdefault(topic, {}).setdefault(i, []).append(note)
    merged: list[str] = []
    for by_imputation in notes_by_topic.values():
        (first, first_notes), n = next(iter(by_imputation.items())), len(by_imputation)
        varying = any(imputation_notes != first_notes for imputation_notes in by_imputation.values())
        kind = "varying_imputations" if varying else "some_imputations"
        counts = {"first": first + 1, "others": n - 1} if varying else {"n": n, "m": len(values)}
        for note in first_notes:
            annotated_note = format_note(Note(kind, note=note, **counts))
            is_common = n == len(values) and not varying
            merged.append(note if is_common else NoteText(annotated_note, get_note_kind(note)))
    return tuple(merged)


def describe_variation(estimates: Sequence[Estimate]) -> list[Note]:
    """Return notes on cut-offs, missing intervals and sample sizes that vary by imputation."""
    notes, m = [], len(estimates)
    # The best Youden index always selects its cut-offs, regardless of those supplied.
    if estimates[0].measure != "youden" and len(set(collect_attribute(estimates, "cutoffs"))) > 1:
        notes.append(Note("cutoffs_by_imputation"))
    if 0 < (n := sum(math.isnan(estimate.ci.low) for estimate in estimates)) < m:
        notes.append(Note("missing_imputation_interval", label=estimates[0].label, n=n, m=m))
    designs = [estimate.design for estimate in estimates if estimate.design is not None]
    if len(sizes := set(collect_attribute(designs, "n"))) > 1:
        notes.append(Note("rows_by_imputation", least=min(sizes), most=max(sizes)))
    elif len(events := set(collect_attribute(designs, "n_events"))) > 1:
        notes.append(Note("events_by_imputation", least=min(events), most=max(events)))
    return notes


def replace_test_note(notes: Sequence[str], test: HypothesisTest | None) -> list[str]:
    """Replace a standalone estimate's note on the test of added terms with the pooled test."""
    kind = "test_of_added_terms"
    return [
        NoteText(f"{labels.format_test(test)}.", kind) if test and get_note_kind(note) == kind else note
        for note in notes
    ]


_POOLERS_BY_NAME: dict[str, Callable[[Sequence[Any]], Any]] = {
    "cutoffs": _pool_cutoffs,
    "old_cutoffs": _pool_cutoffs,
    "notes": merge_notes,
    "fitting_notes": merge_notes,
    "terms_beyond_chance": min,
    "precision_recall": _make_pair_pooler(_pool_precision_recall),
    "estimators": _pool_estimators,
}
_POOLERS_BY_TYPE: dict[type, Callable[[Sequence[Any], _PoolContext], Any]] = {
    Estimate: _pool_estimates,
    HypothesisTest: _pool_tests,
    Calibration: _pool_calibrations,
    Comparison: _pool_comparisons,
    Study: _pool_studies,
    Reclassification: _pool_reclassifications,
    **dict.fromkeys((Classification, CutoffSelection), _pool_at_median_cutoff),
    **dict.fromkeys((Settings, DesignSummary, Validation), _pool_records),
    **dict.fromkeys((RocCurve, DecisionCurve, CalibrationCurve, RiskScatter), _pool_curves),
    frozendict: _pool_mapping,
    **dict.fromkeys((bool, OperatingPoint), lambda values, context: require_same(context.name, values)),
    int: lambda values, _: round(average_imputations(values)),
    float: lambda values, _: float(average_imputations(values)),
    np.ndarray: lambda values, _: average_imputations(values),
}
