"""Manuscript tables of a `Comparison` or `Study`."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

lazy import pandas as pd

from .. import formatting as fmt
from ..arguments import check_choice, check_count
from ..results import Comparison
from ..results.base import JOINT_TEST_PART
from ..results.frames import TextFrame
from ..results.study import Study
from .cutoffs import NUMBER_NEEDED, select_operating_point_measures
from .labels import format_statistic
from .notes import is_untested
from .rows import (
    CALIBRATION_MEASURES,
    NESTED_TEST,
    CohortOutcomeKey,
    Column,
    ReportRow,
    build_comparison_rows,
    build_joint_test_rows,
    build_nested_test_rows,
    build_study_rows,
    format_confidence_level,
    format_measure_label,
    format_nested_test_name,
    format_shared_cutoffs,
    get_cohort_outcome_keys,
    get_marked_test,
    select_main_measures,
    select_model_measures,
)


def check_measures(measures: object, valid_names: list[str]) -> list[str]:
    if isinstance(measures, str):
        return valid_names if measures == "all" else [check_choice("measures", measures, valid_names)]
    if not isinstance(measures, Iterable):
        raise TypeError(f"measures must be 'all' or a list of names; got {measures!r}.")
    names = [check_choice("measures", name, valid_names) for name in measures]
    if not names:
        raise ValueError(f"measures is empty. Pass 'all', or some of {fmt.format_values(valid_names, 50)}.")
    return [*dict.fromkeys(names)]


def _build_frame(
    rows: Sequence[tuple[Sequence[str], ReportRow]],
    levels: Sequence[str],
    columns: Mapping[Column, str],
    digits: object,
) -> TextFrame:
    """Format `columns` of `rows`, each of which comes with its values of the index `levels`."""
    decimals = None if digits is None else check_count("digits", digits, 0, 15)
    if any(get_marked_test(row.difference) for _, row in rows):
        columns = {**columns, "footnote": "Note"}
    keys = [tuple(key) for key, _ in rows]
    is_flat = len(levels) == 1
    index = (
        pd.Index([key[0] for key in keys], name=levels[0]) if is_flat else pd.MultiIndex.from_tuples(keys, names=levels)
    )
    cells = [row.format_cells(columns, decimals) for _, row in rows]
    return TextFrame(cells, index, list(columns.values()))


def build_comparison_table(result: Comparison, measures: object, digits: object) -> TextFrame:
    rows, (old, new) = build_comparison_rows(result), result.names
    for part, test in () if is_untested(result) else reversed(result._get_nested_tests().items()):
        label = test.method if part == JOINT_TEST_PART else f"{test.method}, {part}"
        rows.insert(0, ReportRow(NESTED_TEST, label, statistic=format_statistic(test, 2), pvalue=test.pvalue))
    if measures is None:
        names = [NESTED_TEST, *select_main_measures(result)]
        rows = [row for row in rows if not row.part or row.measure == "category_nri"]
    else:
        names = check_measures(measures, [*dict.fromkeys(row.measure for row in rows)])
    level = fmt.format_percent(result.settings.confidence_level)
    columns: dict[Column, str] = {"old": old, "new": new, "difference": f"Difference ({level} CI)", "pvalue": "p"}
    if result.apparent:
        columns |= {"apparent_old": f"{old}, apparent", "apparent_new": f"{new}, apparent"}
        columns["apparent_difference"] = "Difference, apparent"
    indexed_rows = [
        ([f"{row.label}, {row.part}" if row.part else row.label], row)
        for name in names
        for row in rows
        if row.measure == name
    ]
    return _build_frame(indexed_rows, ["Measure"], columns, digits)


def build_study_table(study: Study, measures: object, digits: object) -> TextFrame:
    keys, level = get_cohort_outcome_keys(study), format_confidence_level(study)
    rows = {(NESTED_TEST, 0): {key: build_nested_test_rows(study, key) for key in keys}} | build_study_rows(study)
    if measures is None:
        names = [NESTED_TEST, *select_model_measures(main_only=True), *CALIBRATION_MEASURES]
        if any(comparison.settings.cutoff_origin == "given" for comparison in study.comparisons.values()):
            names += ["category_nri", "net_benefit"]
        names += [*select_operating_point_measures(study._get_all_comparisons()), NUMBER_NEEDED]
    else:
        names = check_measures(measures, [*dict.fromkeys(name for name, _ in rows)])
    levels = {name: i for name, i in (("Outcome", 1), ("Cohort", 0)) if len(study._get_names(name.lower())) > 1}
    indexed_rows: dict[CohortOutcomeKey, list[tuple[list[str], ReportRow]]] = {key: [] for key in keys}
    for name, rows_by_key in ((name, rows[key]) for name in names for key in rows if key[0] == name):
        label = format_nested_test_name(study) if name == NESTED_TEST else format_measure_label(rows_by_key)
        show_cutoffs = name != NESTED_TEST and format_shared_cutoffs(rows_by_key) is None
        for key in keys:
            for row in (*rows_by_key.get(key, ()), *build_joint_test_rows(study, key, name)):
                index = [*(key[i] for i in levels.values()), label, row.label]
                indexed_rows[key].append(
                    (index, row._replace(cutoffs=row.estimates[0].cutoffs) if show_cutoffs else row)
                )
    all_rows = [*chain(*indexed_rows.values())]
    columns: dict[Column, str] = {"cutoffs": "Cut-off"} if any(row.cutoffs for _, row in all_rows) else {}
    columns["new"] = f"Estimate ({level} CI)"
    if (n_models := len(study._get_names("model"))) > 1:
        columns |= {"difference": f"Difference ({level} CI)", "pvalue": "p"}
    if n_models > 2:
        columns["pvalue_holm"] = "p (Holm)"
    return _build_frame(all_rows, [*levels, "Measure", "Model"], columns, digits)
