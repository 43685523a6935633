"""Text of a `Comparison`: the brief form, limited to `MAX_LINES`, and the full summary."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .. import formatting as fmt
from ..results import Comparison, Estimate
from ..results.measure_spec import get_measure_spec
from . import labels
from .conclusion import build_conclusion
from .cutoffs import describe_number_needed, describe_operating_points, get_operating_points
from .labels import (
    CUTOFF_RULE_LABELS,
    PART_LABELS,
    append_design,
    describe_cutoffs,
    describe_rows,
    describe_validation,
    format_interval_rule,
    format_z_and_p,
    has_custom_names,
)
from .notes import (
    INFORMATIONAL_NOTE_KINDS,
    get_note_kind,
    get_second_test_footnotes,
    is_apparent,
    is_optimism_corrected,
    is_untested,
    partition_notes,
    tests_after_recalibration,
)
from .rows import (
    Column,
    ReportRow,
    build_comparison_rows,
    build_text_table,
    format_limits,
    is_identical,
    is_yes_no,
    select_main_measures,
)
from .small_results import build_count_table, build_methods_block, build_reclassification_tables, format_class_labels

MAX_LINES = 40
_MAX_NAME_LENGTH, _MAX_CATEGORIES = 40, 6
_MEASURES_WITH_PARTS = ("category_nri", "diff_nri")
_PART_FIELDS = {text: field for field, text in PART_LABELS.items()}


class DetailLevel(NamedTuple):
    """Optional content, in addition to the conclusion, the main measures and the warnings."""

    parts: tuple[str, ...] = ()  # measures whose events and non-events are shown
    at_cutoffs: bool = False
    routine_notes: bool = False
    reclassification: bool = False
    methods: bool = False


_DETAIL_LEVELS = (
    DetailLevel(_MEASURES_WITH_PARTS, at_cutoffs=True, routine_notes=True, reclassification=True, methods=True),
    DetailLevel(_MEASURES_WITH_PARTS, routine_notes=True, reclassification=True, methods=True),
    DetailLevel(_MEASURES_WITH_PARTS[:1], routine_notes=True, reclassification=True, methods=True),
    DetailLevel(_MEASURES_WITH_PARTS[:1], reclassification=True, methods=True),
    DetailLevel(reclassification=True, methods=True),
    DetailLevel(_MEASURES_WITH_PARTS[:1], routine_notes=True, methods=True),
    DetailLevel(methods=True),
    DetailLevel(),
)


def _select_rows(result: Comparison, rows: Sequence[ReportRow], detail: DetailLevel) -> list[ReportRow]:
    names = select_main_measures(result)
    if result.validation is None and result.settings.in_sample:
        names = [name for name in names if name != "calibration_slope"]  # 1, by construction
    elif "calibration_slope" in names:
        names.insert(names.index("calibration_slope"), "observed_expected")
    if result.settings.cutoff_origin in CUTOFF_RULE_LABELS:
        names.append("youden")
    if detail.at_cutoffs:
        names.append("net_benefit")
    return [row for name in names for row in rows if row.measure == name and (not row.part or name in detail.parts)]


def _build_classical_results_table(result: Comparison, rows: Sequence[ReportRow]) -> fmt.Table:
    """Build the results table with classical intervals and Pencina's tests, not withheld ones."""
    level, cells = fmt.format_percent(result.settings.confidence_level), []
    for row in rows:
        classical = result.classical.get(row.measure) if row.difference else None
        if row.part and classical is not None:
            classical = getattr(classical, _PART_FIELDS[row.part], None)
        test = None if row.part else result.pencina.get(row.measure)
        values = row.format_cells(("label", "old_value", "new_value", "difference_value"))
        limits = "" if classical is None else format_limits(classical)
        cells.append((*values, limits, *(format_z_and_p(test) if test else ("", ""))))
    header = ("", *get_model_headings(result), "Difference", f"{level} CI", "Pencina's z", "p")
    table = fmt.Table("", header, cells, groups=(("", 4), ("Classical: too optimistic here", 3)))
    return fmt.drop_empty_columns(table)


def _build_results_table(result: Comparison, rows: Sequence[ReportRow]) -> fmt.Table:
    if is_apparent(result) and result.settings.method == "auto":
        return _build_classical_results_table(result, rows)
    (old, new), level = get_model_headings(result), fmt.format_percent(result.settings.confidence_level)
    columns: dict[Column, str] = {
        "old_value": old,
        "new_value": new,
        "difference": f"Difference ({level} CI)",
        "pvalue": "p",
    }
    if result.apparent is None:
        return build_text_table("", columns, rows)
    table, corrected = (
        build_text_table("", {"apparent_difference": "Diff.", **columns}, rows),
        ("Corrected for optimism", 4),
    )
    cells = [
        (label, *(row.apparent or row).format_cells(("old_value", "new_value")), *others)
        for row, (label, *others) in zip(rows, table.rows, strict=True)
    ]
    header = ("", "Old", "New", "Diff.", "Old", "New", *table.header[-2:])
    wide_table = fmt.Table("", header, cells, groups=(("", 1), ("Apparent", 3), corrected))
    return wide_table if fmt.fits_width(wide_table) else table._replace(groups=(("", 1), ("Apparent", 1), corrected))


def _iter_footnotes(result: Comparison, estimates: Sequence[Estimate], include_methods: bool) -> Iterator[str]:
    if is_identical(result):
        return
    withheld = is_apparent(result) and result.settings.method == "auto"
    rules = [format_interval_rule(e.method_record) for e in estimates if not math.isnan(e.ci.low)]
    if include_methods and rules and not withheld:
        text = f"Intervals: {append_design('; '.join(dict.fromkeys(rules)), estimates[0].method_record)}."
        if result.settings.n_imputations:
            text = f"{text[:-1]}, then Rubin's rules."
        if is_apparent(result):
            text += " They are too optimistic here."
        elif result.validation is None and not is_optimism_corrected(result):
            text += "" if result.settings.out_of_fold else " They assume held-out rows."
        yield text
    if include_methods and result.pencina and not withheld:
        tests = (
            f"{result._get_result(name).label} {z} ({fmt.format_pvalue_clause(test.pvalue)})"
            for name, test in result.pencina.items()
            if name in select_main_measures(result)
            for z, _ in [format_z_and_p(test)]
        )
        yield f"Pencina's z ({format_classical_caveat(result)}): {', '.join(tests)}."
    yield from get_second_test_footnotes(estimates)


def _build_reclassification_table(result: Comparison) -> fmt.Table | None:
    """Build the table with classes side by side, else stacked; return None if neither fits."""
    table = result.reclassification
    n_categories = len(table.categories)
    if n_categories > _MAX_CATEGORIES:
        return None
    events, nonevents = counts = table.observed[:2] if table.weighted is None else table.weighted
    event_label, nonevent_label = format_class_labels(table)
    all_integer = (events % 1 == 0).all() and (nonevents % 1 == 0).all()
    format_count = ("{:,.0f}" if all_integer else "{:,.1f}").format
    title = f"Reclassification{format_reclassification_qualifier(result)}: old model in rows, new in columns"
    rows = [
        (category, *map(format_count, event_counts), "", *map(format_count, nonevent_counts))
        for category, event_counts, nonevent_counts in zip(table.old_categories, events, nonevents, strict=True)
    ]
    header = ("", *table.categories, "", *table.categories)
    groups = (("", 1), (event_label, n_categories), ("", 1), (nonevent_label, n_categories))
    if fmt.fits_width(side_by_side := fmt.Table(title, header, rows, groups=groups)):
        return side_by_side
    stacked = build_count_table(table, title, counts, format_count)
    return stacked if fmt.fits_width(stacked) else None


def _format_summary_hint(n_notes: int, has_reclassification: bool) -> str:
    omitted_items = ["every measure"]
    if not has_reclassification:
        omitted_items.append("the reclassification table")
    if n_notes:
        omitted_items.append(fmt.pluralize(n_notes, "more note"))
    return f"summary() has {fmt.join_with_and(omitted_items)}."


def fits_line_limit(blocks: Sequence[fmt.Block]) -> bool:
    return len(fmt.render_text(blocks).splitlines()) <= MAX_LINES


def _truncate_warnings(leading_blocks: list[fmt.Block], warnings: list[str], n_routine: int) -> list[fmt.Block]:
    """Append as many `warnings` as fit the line limit, and a count of the remainder."""
    for n in range(min(len(warnings), MAX_LINES), -1, -1):
        displayed_warnings = [textwrap.shorten(note, 2 * fmt.WIDTH, placeholder=" ...") for note in warnings[:n]]
        if n < len(warnings):
            displayed_warnings.append(f"{fmt.pluralize(len(warnings) - n, 'more warning')}: read summary().")
        summary_hint = fmt.AttachedParagraph(_format_summary_hint(n_routine, False))
        page = [*leading_blocks, fmt.Bullets("", displayed_warnings), summary_hint]
        if fits_line_limit(page):
            break
    return page


def build_blocks(result: Comparison) -> list[fmt.Block]:
    rows, (warnings, routine_notes) = build_comparison_rows(result), partition_notes(result)
    introduction = [build_conclusion(result), *build_setting_blocks(result, _MAX_NAME_LENGTH)]
    table = _build_reclassification_table(result)
    for detail in _DETAIL_LEVELS:
        selected_rows = _select_rows(result, rows, detail)
        differences = [row.difference for row in selected_rows if row.difference]
        leading_blocks = [*introduction, _build_results_table(result, selected_rows)]
        leading_blocks += map(fmt.AttachedParagraph, _iter_footnotes(result, differences, detail.methods))
        tables = [table] if table and detail.reclassification else []
        displayed_notes = {note for row in selected_rows for e in row.estimates for note in e.notes}
        hidden_notes = {note for row in rows for e in row.estimates for note in e.notes} - displayed_notes
        relevant_notes = [
            n for n in routine_notes if get_note_kind(n) in INFORMATIONAL_NOTE_KINDS and n not in hidden_notes
        ]
        extra_notes = relevant_notes if detail.routine_notes else []
        summary_hint = _format_summary_hint(len(routine_notes) - len(extra_notes), bool(tables))
        note_list = fmt.Bullets("", [*warnings, *extra_notes])
        footer = fmt.AttachedParagraph(summary_hint) if note_list.items else summary_hint
        page = [*leading_blocks, *tables, note_list, footer]
        if fits_line_limit(page):
            return page
    return _truncate_warnings(leading_blocks, warnings, len(routine_notes))


_MAX_HEADING_LENGTH = 12


def get_model_headings(result: Comparison) -> tuple[str, str]:
    """Return the model names if they are short and printable, otherwise "Old" and "New"."""
    names_fit = all(len(name) <= _MAX_HEADING_LENGTH and name.isprintable() for name in result.names)
    return result.names if names_fit else ("Old", "New")


def build_setting_blocks(result: Comparison, max_name_length: int | None = None) -> list[fmt.Block]:
    """Describe the sample, validation scheme, cut-offs and test of added terms."""
    settings, validation, test = result.settings, result.validation, result.likelihood_ratio
    text = describe_rows(result.design)
    if has_custom_names(result.names):
        old, new = (fmt.truncate_text(name, max_name_length) for name in result.names)
        text = f"{new} (new) against {old} (old): {text}"
    if settings.n_imputations:
        text += f", pooled over {settings.n_imputations:,} imputations"
    if validation and validation.kind != "optimism":
        text += f". Evaluated by {describe_validation(validation)}"
    elif is_optimism_corrected(result):
        text += f". Optimism is estimated from {settings.n_resamples:,} bootstrap resamples"
    has_multiple_cutoffs = len(result.cutoffs) > 1 or result.old_cutoffs is not None
    cutoffs = f"{'Cut-offs' if has_multiple_cutoffs else 'Cut-off'}: {describe_cutoffs(result)}."
    models = dict(zip(("old", "new"), validation.models if validation else (), strict=False))
    structure = labels.describe_model_structure(models, result.design)
    paragraphs: list[fmt.Block] = [" ".join([f"{text}.", *structure])]
    if not is_yes_no(result):
        paragraphs.append(fmt.AttachedParagraph(" ".join([cutoffs, *describe_operating_points(result)])))
    if get_operating_points(result):
        paragraphs.append(fmt.AttachedParagraph(describe_number_needed(result)))
    if test is not None and not is_untested(result):
        qualifier = " (added terms, after recalibration)" if tests_after_recalibration(result) else ""
        qualifier += " (training rows)" if validation and validation.kind == "held-out" else ""
        paragraphs.append(fmt.AttachedParagraph(labels.format_test(test) + qualifier))
    if result.cause_tests:
        _, *cause_tests = result._get_nested_tests().items()
        clauses = (f"{part}, {fmt.format_pvalue_clause(test.pvalue)}" for part, test in cause_tests)
        paragraphs.append(fmt.AttachedParagraph(f"By cause: {'; '.join(clauses)}."))
    return paragraphs


def format_classical_caveat(result: Comparison) -> str:
    if result.settings.in_sample or result.settings.out_of_fold:
        return "classical, too optimistic here"
    if result.settings.cutoff_origin in CUTOFF_RULE_LABELS and result.validation is None:
        return "classical, too optimistic at a chosen cut-off"
    return "classical"


def format_reclassification_qualifier(result: Comparison) -> str:
    kinds = [] if result.apparent is None else ["apparent"]
    if result.reclassification.weighted is not None:
        kinds.append("as weighted")
    if result.validation and result.validation.kind == "cv":
        is_repeated = result.validation.n_splits > result.validation.n_folds
        kinds.append("mean of repeats" if is_repeated else "out of fold")
    return f" ({', '.join(kinds)})" if kinds else ""


def _iter_calibration_tests(result: Comparison) -> Iterator[fmt.AttachedParagraph]:
    for model in result._get_risk_sides():
        if test := getattr(result.calibration, model).test:
            yield fmt.AttachedParagraph(f"{model.capitalize()} model. {labels.format_test(test)}")


def _iter_result_tables(result: Comparison, rows: list[ReportRow]) -> Iterator[fmt.Table]:
    level = fmt.format_percent(result.settings.confidence_level)
    heading = f"{'Estimate' if result.apparent is None else 'Corrected'} ({level} CI)"
    measures = dict.fromkeys(row.measure for row in rows if row.difference)
    exceptions = [spec.label for spec in map(get_measure_spec, measures) if spec.greater_is_better is False]
    exception_clause = f", except for {fmt.join_with_and(exceptions)}" if exceptions else ""
    title = f"New minus old (above 0 is better{exception_clause})"
    columns: dict[Column, str] = {"apparent_difference": "Apparent", "difference": heading, "pvalue": "p", "fmi": "FMI"}
    yield fmt.drop_empty_columns(build_text_table(title, columns, (row for row in rows if row.difference)))
    (old, new), model_rows = get_model_headings(result), [row for row in rows if row.new or row.old]
    yield build_text_table(f"Each model ({level} CI)", {"old": old, "new": new}, model_rows)
    if result.apparent is not None:
        apparent_rows = (row for row in build_comparison_rows(result.apparent) if row.new or row.old)
        yield build_text_table(f"Each model, apparent ({level} CI)", {"old": old, "new": new}, apparent_rows)


def _iter_classical_tables(result: Comparison) -> Iterator[fmt.Table]:
    rows = []
    for name in dict.fromkeys([*result.pencina, *result.classical]):
        estimate, test = result.classical.get(name), result.pencina.get(name)
        interval = "" if estimate is None else format_limits(estimate)
        cells = ("", "") if test is None else format_z_and_p(test)
        rows.append((result._get_result(name).label, interval, *cells))
    if rows:
        title = "Wald intervals and Pencina's z-tests" if result.classical else "Pencina's z-tests"
        header = ("", f"{fmt.format_percent(result.settings.confidence_level)} CI", "z", "p")
        table = fmt.Table(f"{title} ({format_classical_caveat(result)})", header, rows)
        yield fmt.drop_empty_columns(table)


def build_summary_blocks(result: Comparison) -> list[fmt.Block]:
    rows = build_comparison_rows(result)
    estimates = [row.value for row in result._iter_rows()]
    return [
        build_conclusion(result),
        *build_setting_blocks(result),
        *_iter_result_tables(result, rows),
        *_iter_calibration_tests(result),
        *_iter_classical_tables(result),
        *build_reclassification_tables(result.reclassification),
        build_methods_block(estimates),
        fmt.Bullets("Notes", [*result.notes, *get_second_test_footnotes(estimates)]),
    ]
