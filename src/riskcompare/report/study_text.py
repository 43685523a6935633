"""Text of a `Study`: the brief form, limited to `MAX_LINES`, and the full summary."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from .. import formatting as fmt
from ..results import RandomEffects
from ..results.measure_spec import MEASURES
from ..results.study import ALL_COHORT, Study
from .comparison_text import MAX_LINES, fits_line_limit
from .conclusion import describe_held_out_condition
from .cutoffs import describe_study_points, select_operating_point_measures
from .labels import describe_model_structure, describe_validation, format_direction
from .notes import assumes_held_out_rows, get_second_test_footnotes, select_warnings
from .rows import (
    CALIBRATION_MEASURES,
    CohortOutcomeKey,
    Column,
    ReportRow,
    StudyRows,
    build_joint_test_rows,
    build_nested_test_rows,
    build_study_rows,
    describe_holm_family,
    format_cell,
    format_chi_squared,
    format_cohort_outcome,
    format_confidence_level,
    format_measure_label,
    format_nested_test_name,
    get_cohort_outcome_keys,
    get_model_names,
    get_sample_counts,
    select_model_measures,
)

_MIN_LABEL_WIDTH = 14
_MAX_WARNINGS = 4

type Heading = Sequence[str]  # a possibly empty name, and an optional sample size
type RowGroup = tuple[Heading, Sequence[Sequence[str]]]


def _build_grouped_table(title: str, header: Sequence[str], groups: Iterable[RowGroup]) -> fmt.Table:
    """Build a table of row groups, wrapping labels that exceed the available width."""
    rows: list[Sequence[str]] = []
    for heading, group_rows in groups:
        indent = "  " if heading[0] else ""
        rows += [[*heading, *[""] * (len(header) - len(heading))]] if indent and group_rows else []
        rows += [[indent + label, *cells] for label, *cells in group_rows]
    table = fmt.drop_empty_columns(fmt.Table(title, header, rows))
    return fmt.wrap_labels(table, max(fmt.compute_label_width(table), _MIN_LABEL_WIDTH), align_top=True)


def _format_adjusted_cells(row: ReportRow) -> list[str]:
    """Format `row` with Holm's p-value, or with the unadjusted one if it is a joint test."""
    return row.format_cells(("label", "new", "difference", "pvalue" if math.isnan(row.pvalue_holm) else "pvalue_holm"))


def _describe_sample_counts(study: Study, key: CohortOutcomeKey) -> str:
    n, n_events = get_sample_counts(study, key)
    design = study._get_design(*key)
    by = "" if design is None or design.horizon is None else f" by time {design.horizon:g}"
    return f"{fmt.pluralize(n, 'row')} and {fmt.pluralize(n_events, 'event')}{by}"


def _build_sized_heading(study: Study, name: str, key: CohortOutcomeKey) -> Heading:
    n, n_events = get_sample_counts(study, key)
    return name, f"({fmt.pluralize(n, 'row')}, {fmt.pluralize(n_events, 'event')})"


def _describe_internal_validation(study: Study) -> str:
    """Return the sentence on internal validation, or "" if there was none."""
    comparisons = study._get_comparisons(study._resolve_cohort(None), study._get_names("outcome")[0]).values()
    validation = next((result.validation for result in comparisons), None)
    if validation is None or validation.kind == "held-out":
        return ""
    subject = "Internal validation is" if study._get_disjoint_cohorts() and study.by is None else "Evaluated"
    return f" {subject} by {describe_validation(validation)}."


def _build_introduction(study: Study) -> str:
    n_comparisons, keys = len(get_model_names(study)) - 1, _get_main_keys(study)
    subject = f"{fmt.pluralize(n_comparisons, 'model')} compared with {study.reference}"
    subject = subject if n_comparisons else study.reference
    sample_clause = f", on {_describe_sample_counts(study, keys[0])}" if len(keys) == 1 else ""
    holm = f" Holm's p-values allow for {describe_holm_family(study)}." if n_comparisons > 1 else ""
    n_imputations = max(estimates["auc"].n_imputations for estimates in study.performance.values())
    pooled = f", pooled over {n_imputations:,} imputations" if n_imputations else ""
    level = f"Intervals are {format_confidence_level(study)} confidence intervals."
    results = study._get_all_comparisons()
    if conditional_results := [*filter(assumes_held_out_rows, results)]:
        level = (
            f"The results hold only if {describe_held_out_condition(conditional_results[0], 'every model')}. {level}"
        )
    sites = f" Each of {len(study.sites):,} sites is predicted by models fitted to the others." if study.sites else ""
    cohort_noun = "group" if study.by else study._get_cohort_noun()
    level = " ".join([*describe_study_points(results, cohort_noun), level])
    models = {
        name: model for c in results if c.validation for name, model in zip(c.names, c.validation.models, strict=False)
    }
    structure = "".join(f" {text}" for c in results[:1] for text in describe_model_structure(models, c.design))
    return f"{subject}{sample_clause}{pooled}.{structure}{_describe_internal_validation(study)}{sites} {level}{holm}"


def _build_measure_table(
    study: Study,
    study_rows: StudyRows,
    measure: str,
    keys: list[CohortOutcomeKey],
    headings: Sequence[Heading],
    *,
    include_joint_test: bool = True,
) -> fmt.Table:
    groups = []
    for key, name in zip(keys, headings, strict=True):
        joint_test_rows = build_joint_test_rows(study, key, measure) if include_joint_test else []
        groups.append((name, [*map(_format_adjusted_cells, (*study_rows[measure, 0].get(key, ()), *joint_test_rows))]))
    title = format_measure_label(study_rows[measure, 0]) + format_direction(measure)
    if "follow_up" in MEASURES[measure].requirements:
        title += " over the whole follow-up"
    pvalue_heading = "Holm p" if len(get_model_names(study)) > 2 else "p"
    return _build_grouped_table(title, ("", "Estimate", "Difference", pvalue_heading), groups)


def _iter_nested_test_tables(study: Study, keys: list[CohortOutcomeKey]) -> Iterator[fmt.Table]:
    columns: list[Column] = ["label", "difference", "pvalue_holm"]
    tests = {key: [row.format_cells(columns) for row in build_nested_test_rows(study, key)] for key in keys}
    tested_keys = [key for key in keys if tests[key]]
    if all(tests[key] == tests[tested_keys[0]] for key in tested_keys):  # one Cox fit for all horizons
        tested_keys = tested_keys[:1]
    groups = [([format_cohort_outcome(key, tested_keys)], tests[key]) for key in tested_keys]
    if groups:
        p = "Holm p" if len(get_model_names(study)) > 2 else "p"
        title = f"{format_nested_test_name(study)}, on the rows that the models were fitted to"
        yield _build_grouped_table(title, ("", "Statistic", p), groups)


def _build_calibration_table(study: Study, keys: list[CohortOutcomeKey], headings: Sequence[Heading]) -> fmt.Table:
    def build_row(model: str, key: CohortOutcomeKey) -> tuple[str, ...]:
        cells = (format_cell(study.performance[model, *key].get(m)) for m in CALIBRATION_MEASURES)
        return study._format_model_label(model, [key]), *cells

    groups = [
        (name, [row for model in get_model_names(study) if any((row := build_row(model, key))[1:])])
        for key, name in zip(keys, headings, strict=True)
    ]
    return _build_grouped_table("Calibration (1 is ideal)", ("", "Observed/expected", "Slope"), groups)


def _build_heterogeneity_table(
    study: Study, study_rows: StudyRows, outcomes: list[str], measures: Sequence[str]
) -> fmt.Table:
    """Tabulate Cochran's Q, or the random-effects summary if there are more than three groups."""
    groups: dict[tuple[str, str, str], list[tuple[str, RandomEffects]]] = {
        (outcome, measure, part): [] for outcome in outcomes for measure in measures for part in ("value", "difference")
    }
    for (model, *group_key, _), estimates in study._group_cohort_estimates().items():
        if (rows := groups.get((group_key[0], group_key[1], group_key[2]))) is None:
            continue
        meta_analysis = study._fit_random_effects(estimates.values())
        if meta_analysis.n_cohorts > 1:
            rows.append((model, meta_analysis))
    summarised = any(meta_analysis.n_cohorts > 3 for rows in groups.values() for _, meta_analysis in rows)

    def build_row(model: str, meta_analysis: RandomEffects) -> tuple[str, ...]:
        digits = fmt.choose_decimals(meta_analysis.estimate, meta_analysis.ci_low, meta_analysis.ci_high)
        mean = fmt.format_with_interval(meta_analysis.estimate, meta_analysis.ci_low, meta_analysis.ci_high, digits)
        limits = (fmt.format_number(x, digits) for x in (meta_analysis.prediction_low, meta_analysis.prediction_high))
        predicted = " to ".join(limits) if meta_analysis.n_cohorts > 3 else ""
        summary = (mean, predicted, f"{meta_analysis.i2:.0%}") if summarised else ("", "", "")
        test = "" if summarised else format_chi_squared(meta_analysis.statistic, meta_analysis.df)
        return model, *summary, test, fmt.format_pvalue(meta_analysis.pvalue)

    def format_heading(outcome: str, measure: str, part: str) -> str:
        parts = [outcome] if len(outcomes) > 1 else []
        parts.append(format_measure_label(study_rows[measure, 0]))
        return ", ".join(parts if part == "value" else [*parts, part])

    group_phrase = f"{study._get_cohort_noun()}s" if study.by is None else f"levels of {study.by}"
    header = ("", "Random-effects mean", "Prediction interval", "I²", "Cochran's Q", "p")
    group_phrase += f", for {outcomes[0]}" if len(outcomes) < len(study._get_names("outcome")) else ""
    return _build_grouped_table(
        f"Variation between {group_phrase} (p tests that there is none)",
        header,
        (([format_heading(*key)], [build_row(*entry) for entry in rows]) for key, rows in groups.items()),
    )


def _build_subgroup_tables(
    study: Study, study_rows: StudyRows, outcomes: list[str], is_summary: bool
) -> list[fmt.Table]:
    keys = [key for key in get_cohort_outcome_keys(study, study._get_disjoint_cohorts()) if key[1] in outcomes]
    headings = [
        _build_sized_heading(study, format_cohort_outcome(subgroup_key, keys) or subgroup_key[0], subgroup_key)
        for subgroup_key in keys
    ]
    measures = [m for m in (select_model_measures(main_only=False) if is_summary else ["auc"]) if (m, 0) in study_rows]
    tables = [
        _build_measure_table(study, study_rows, m, keys, headings, include_joint_test=is_summary) for m in measures
    ]
    if is_summary and (CALIBRATION_MEASURES[0], 0) in study_rows:
        tables.append(_build_calibration_table(study, keys, headings))
    outcome_suffix = f", for {outcomes[0]}" if len(outcomes) < len(study._get_names("outcome")) else ""
    return [table._replace(title=f"{table.title} by {study.by}{outcome_suffix}") for table in tables]


def _get_main_keys(study: Study) -> list[CohortOutcomeKey]:
    return get_cohort_outcome_keys(study, None if study.by is None else [ALL_COHORT])


def _build_main_tables(
    study: Study, study_rows: StudyRows, keys: list[CohortOutcomeKey], *, is_summary: bool
) -> dict[str, list[fmt.Table]]:
    """Return the tables keyed by content, in display order."""
    all_keys, outcomes = _get_main_keys(study), study._get_names("outcome")
    headings = [[format_cohort_outcome(key, all_keys)] for key in keys]
    sized_headings = [_build_sized_heading(study, format_cohort_outcome(key, all_keys), key) for key in keys]
    rates = select_operating_point_measures(study._get_all_comparisons())
    measures = [*select_model_measures(main_only=not is_summary), *rates]
    if not is_summary and len(outcomes) > 1:  # A measure of the whole follow-up does not depend on the horizon.
        measures = [name for name in measures if "follow_up" not in MEASURES[name].requirements]
    tables = {"tests": [*_iter_nested_test_tables(study, keys)]}
    for measure in (m for m in measures if (m, 0) in study_rows):
        tables[measure] = [
            _build_measure_table(study, study_rows, measure, keys, sized_headings if measure == "auc" else headings)
        ]
    if (CALIBRATION_MEASURES[0], 0) in study_rows:
        tables["calibration"] = [_build_calibration_table(study, keys, headings)]
    return tables


def _build_group_tables(study: Study, study_rows: StudyRows, *, is_summary: bool) -> dict[str, list[fmt.Table]]:
    outcomes = study._get_names("outcome") if is_summary else study._get_names("outcome")[-1:]
    measures = [m for m in (("auc", *CALIBRATION_MEASURES) if is_summary else ("auc",)) if (m, 0) in study_rows]
    studies = study._split_by_variable()
    subgroups = (_build_subgroup_tables(subset, study_rows, outcomes, is_summary) for subset in studies if subset.by)
    variation = (_build_heterogeneity_table(subset, study_rows, outcomes, measures) for subset in studies)
    return {"subgroups": [*chain(*subgroups)], "variation": [table for table in variation if table.rows]}


def _get_footnotes(
    study_rows: StudyRows, measures: Iterable[str], omitted_keys: Sequence[CohortOutcomeKey] = ()
) -> tuple[str, ...]:
    """Return the footnotes of the tables of `measures`, without the rows of `omitted_keys`."""
    groups = (rows for m in measures for key, rows in study_rows.get((m, 0), {}).items() if key not in omitted_keys)
    return get_second_test_footnotes(row.difference for row in chain(*groups) if row.difference)


def build_summary_blocks(study: Study) -> list[fmt.Block]:
    study_rows = build_study_rows(study)
    tables = _build_main_tables(study, study_rows, _get_main_keys(study), is_summary=True)
    tables |= _build_group_tables(study, study_rows, is_summary=True)
    notes = [*study.notes, *_get_footnotes(study_rows, tables)]
    return [_build_introduction(study), *chain(*tables.values()), fmt.Bullets("Notes", notes)]


def build_blocks(study: Study) -> list[fmt.Block]:
    """Return the AUCs and the warnings, and each optional table that fits the line limit."""
    study_rows, introduction, notes = build_study_rows(study), _build_introduction(study), study.notes
    warnings = select_warnings(notes)[:_MAX_WARNINGS]
    all_keys, group_tables = (_get_main_keys(study), _build_group_tables(study, study_rows, is_summary=False))
    rates = select_operating_point_measures(study._get_all_comparisons())
    main_measures = {name: MEASURES[name].label for name in (*rates, *select_model_measures(main_only=True))}
    # Tables that are printed if they fit the line limit, in order of priority.
    optional_tables = {"variation": "the variation between groups", "subgroups": "each subgroup"}
    optional_tables |= main_measures | {"calibration": "calibration"}

    def build_page(tables: dict[str, list[fmt.Table]], selected_names: Sequence[str], n_groups: int) -> list[fmt.Block]:
        omitted_items = [optional_tables[name] for name in tables if tables[name] and name not in selected_names]
        omitted_items += [fmt.pluralize(len(all_keys) - n_groups, "more group")] if n_groups < len(all_keys) else []
        if n_notes := len(notes) - len(warnings):
            omitted_items.append(fmt.pluralize(n_notes, "more note"))
        summary_hint = [f"summary() has {fmt.join_with_and(omitted_items)}."] if omitted_items else []
        selected_tables = chain(*(section_tables for name, section_tables in tables.items() if name in selected_names))
        footnotes = _get_footnotes(study_rows, (name for name in selected_names if name in tables), all_keys[n_groups:])
        return [introduction, *selected_tables, fmt.Bullets("", [*warnings, *footnotes]), *summary_hint]

    # With more than three cohorts, the meta-analysis has priority over individual cohorts.
    has_many_cohorts = len(study._get_disjoint_cohorts()) > 3 and len(study.subgroups) < 2
    selected_names = ["tests", "auc", *(["variation"] if has_many_cohorts else [])]
    for n_groups in range(min(len(all_keys), MAX_LINES // 2), 0, -1):
        tables = _build_main_tables(study, study_rows, all_keys[:n_groups], is_summary=False) | group_tables
        if fits_line_limit(build_page(tables, selected_names, n_groups)):
            break
    for name in optional_tables:
        if name not in selected_names and fits_line_limit(build_page(tables, [*selected_names, name], n_groups)):
            selected_names.append(name)
    return build_page(tables, selected_names, n_groups)
