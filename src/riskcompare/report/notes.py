"""Collection of the notes of a `Comparison` or `Study`, and their ranking by severity."""

import math
from collections.abc import Iterable, Iterator

from ..messages import Note, NoteText, format_notes
from ..results import Comparison, Estimate
from ..results.base import collect_notes
from ..results.study import Study
from .labels import CUTOFF_RULE_LABELS
from .rows import (
    CohortOutcomeKey,
    format_cohort_outcome,
    get_cohort_outcome_keys,
    get_marked_test,
    get_model_names,
    is_identical,
)

# Notes that indicate invalid input.
INVALID_INPUT_NOTE_KINDS = ("reversed", "reversed_concordance", "case_control_scale", "train_test_overlap")
# Notes on one estimate that do not affect the others. An unlisted kind is a warning.
INFORMATIONAL_NOTE_KINDS = (
    *("undefined", "no_variation", "no_row_differs", "single_point", "single_repeat_nri"),
    *("approximate_test", "approximate_robust_test"),
    *("calibrated_test", "shared_cutoff_bias", "cutoffs_by_imputation"),
)
_ROUTINE_NOTE_KINDS = (
    *INFORMATIONAL_NOTE_KINDS,
    *("undefined_in", "redrawn", "infinite_ratio", "empty_cell", "no_relative_idi"),
    *("events_fixed", "rate_fixed", "surrogate_fit_warning"),
)
# The brief text already states these in its conclusion and headings.
_REDUNDANT_NOTE_KINDS = (
    *("assumed_held_out", "in_sample_withheld", "in_sample_classical"),
    *("apparent_tables", "identical"),
)


def get_note_kind(note: str) -> str:
    """Return the kind of `note`, or "" (a warning) for plain text stored by release 0.1.0."""
    return note.kind if isinstance(note, NoteText) else ""


def is_optimism_corrected(result: Comparison) -> bool:
    """Return whether the intervals of in-sample risks account for optimism."""
    return result.apparent is not None or result.auc.new.method_record.scheme == "optimism"


def is_apparent(result: Comparison) -> bool:
    """Return whether the models are evaluated on their training rows without correction."""
    withheld = result.auc.method_record.rule == "withheld"  # as release 0.1.0 did even after a correction
    in_sample = result.settings.in_sample
    return withheld or in_sample == "fixed_column" or (in_sample is not None and not is_optimism_corrected(result))


def assumes_held_out_rows(result: Comparison) -> bool:
    """Return whether the result treats supplied risks as held out, although that was neither declared nor verified."""
    if result.validation is not None:
        return not is_apparent(result) and any(model.kind == "fixed" for model in result.validation.models)
    return result.settings.in_sample is None and not result.settings.declared_held_out


def is_untested(result: Comparison) -> bool:
    """Return whether corrected supplied risks lack the test of added terms, so that no improvement is claimed."""
    test = result.likelihood_ratio
    return result.validation is None and result.apparent is not None and test is not None and math.isnan(test.pvalue)


def tests_all_causes(result: Comparison) -> bool:
    """Return whether the test of added terms is joint over several causes. Release 0.2.0 stored no `cause_tests`."""
    is_legacy = result.settings.has_legacy_rules and result.validation is not None
    return bool(result.cause_tests) or (is_legacy and bool(result.design.n_competing))


def tests_after_recalibration(result: Comparison) -> bool:
    """Return whether the added terms are tested against a recalibration of the old model, and not that model itself."""
    if result.validation is None or result.likelihood_ratio is None:
        return False
    old, new = result.validation.models
    return bool(new.added) and not old.is_trainable


def get_remedy_note(result: Comparison) -> Note:
    """Return the note that explains how to obtain valid intervals instead of apparent ones."""
    if result.settings.in_sample == "fixed_column":
        return Note("pass_model")
    if result.likelihood_ratio is not None and result.validation is None:
        # Under method="auto", this is the `apparent` attribute of a corrected result.
        return Note("use_corrected" if result.settings.method == "auto" else "pass_auto")
    if result.settings.added_terms is not None:
        return Note("pass_held_out")  # a subgroup, in which the correction is not made
    return Note("pass_validation" if result.validation else "pass_added_terms")


def _iter_in_sample_notes(result: Comparison, remedy: Note | None) -> Iterator[Note]:
    """Yield the notes on in-sample risks. `remedy` is None for a study of one model."""
    settings, validation = result.settings, result.validation
    if validation is None and settings.in_sample == "detected":
        yield Note("in_sample_detected")
        yield Note("possibly_recalibrated")
    if settings.in_sample == "fixed_column" and validation and validation.kind != "held-out":
        yield Note("in_sample_column")
        remedy = get_remedy_note(result)
    if settings.added_terms is not None and result.apparent is not None:
        yield Note("surrogate_models", n=settings.added_terms)
    if is_apparent(result) and not (validation and validation.kind == "held-out"):
        kind = "in_sample_withheld" if settings.method == "auto" else "in_sample_classical"
        yield Note("single_model_in_sample") if remedy is None else Note(kind, remedy=remedy)


def _iter_comparison_notes(result: Comparison) -> Iterator[Note]:
    settings, validation = result.settings, result.validation
    yield from _iter_in_sample_notes(result, get_remedy_note(result))
    if score_name := result._get_score_name():
        yield Note("score_scale", name=score_name)
    if validation is None and assumes_held_out_rows(result):
        yield Note("assumed_held_out")
    has_shared_cutoff = settings.cutoff_origin in CUTOFF_RULE_LABELS and result.old_cutoffs is None
    if has_shared_cutoff and not is_identical(result):
        yield Note("shared_cutoff_bias", model=settings.cutoff_chosen_on)
    if result.apparent is not None:
        yield Note("apparent_tables")


def collect_comparison_notes(result: Comparison) -> tuple[str, ...]:
    fit_notes = result.validation.notes if result.validation else ()
    test_notes = result.likelihood_ratio.notes if result.likelihood_ratio else ()
    setting_notes = format_notes(_iter_comparison_notes(result))
    return tuple(dict.fromkeys((*setting_notes, *fit_notes, *test_notes, *collect_notes(result._iter_rows()))))


def select_warnings(note_texts: Iterable[str]) -> list[str]:
    """Return the warnings among `note_texts`, those about invalid input first."""
    warnings = [note for note in note_texts if get_note_kind(note) not in _ROUTINE_NOTE_KINDS]
    return sorted(warnings, key=lambda note: get_note_kind(note) not in INVALID_INPUT_NOTE_KINDS)


def partition_notes(result: Comparison) -> tuple[list[str], list[str]]:
    """Return the warnings, most severe first, and the routine notes."""
    note_texts = [note for note in collect_comparison_notes(result) if get_note_kind(note) not in _REDUNDANT_NOTE_KINDS]
    return select_warnings(note_texts), [note for note in note_texts if get_note_kind(note) in _ROUTINE_NOTE_KINDS]


def get_nested_test_alpha(confidence_level: float, alternative: str = "two-sided") -> float:
    """Return the significance level of the test of added terms: that of one tail."""
    return (1 - confidence_level) / (2 if alternative == "two-sided" else 1)


def get_second_test_footnotes(estimates: Iterable[Estimate]) -> tuple[str, ...]:
    """Return one footnote for each second test that set a p-value or a limit of `estimates`."""
    by_test: dict[str, Estimate] = {name: estimate for estimate in estimates if (name := get_marked_test(estimate))}
    if (estimate := by_test.get("added_terms")) and math.isnan(estimate.pvalue):
        by_test["missing"] = by_test.pop("added_terms")
    return format_notes(
        Note(
            f"second_test_{name}",
            level=get_nested_test_alpha(estimate.confidence_level, estimate.alternative),
            multiple=" (doubled)" if estimate.alternative == "two-sided" else "",
        )
        for name, estimate in by_test.items()
    )


def _iter_first_cohort_notes(study: Study) -> Iterator[str]:
    """Yield the fitting notes of the first cohort, the only one that can hold training rows."""
    for outcome in study._get_names("outcome"):
        for result in study._get_comparisons(study._resolve_cohort(None), outcome).values():
            remedy = Note("pass_internal" if result.validation else "pass_terms_or_validate")
            yield from format_notes(_iter_in_sample_notes(result, remedy if study.comparisons else None))
            yield from result.likelihood_ratio.notes if result.likelihood_ratio else ()


def collect_study_notes(study: Study) -> tuple[str, ...]:
    """Return each note once, prefixed by the cohorts, outcomes and models it applies to."""
    all_keys, models = get_cohort_outcome_keys(study), get_model_names(study)
    scopes: dict[str, dict[CohortOutcomeKey, dict[str, None]]] = {}
    for model, cohort, outcome, _, estimate, *_ in (*study._iter_values(), *study._compute_differences()):
        for note in estimate.notes:
            scopes.setdefault(note, {}).setdefault((cohort, outcome), {})[model] = None
    for key, test in study.equal_aucs.items() if len(models) > 2 else ():
        for note in test.notes:
            scopes.setdefault(note, {})[key] = dict.fromkeys(models)
    score_names = filter(None, (result._get_score_name() for result in study.comparisons.values()))
    score_notes = format_notes(Note("score_scale", name=name) for name in score_names)
    note_texts = [*_iter_first_cohort_notes(study), *study.fitting_notes, *score_notes]
    note_texts.sort(key=lambda note: get_note_kind(note) != "partly_corrected")  # It explains the tables' rows.
    for note, scope in scopes.items():
        keys_by_models: dict[tuple[str, ...], list[CohortOutcomeKey]] = {}
        for key, affected_models in scope.items():
            model_names = () if len(affected_models) == len(models) else tuple(affected_models)
            keys_by_models.setdefault(model_names, []).append(key)
        for model_names, keys in keys_by_models.items():
            names = [format_cohort_outcome(key, all_keys) for key in keys] if len(keys) < len(all_keys) else []
            prefix = ", ".join(filter(None, ["; ".join(names), *model_names]))
            note_texts.append(NoteText(f"{prefix}: {note}", get_note_kind(note)) if prefix else note)
    return tuple(dict.fromkeys(note_texts))
