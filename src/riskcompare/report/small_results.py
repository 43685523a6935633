"""Text of the results of single measures, tests and curves."""

import math
from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any

import numpy as np

from .. import formatting as fmt
from .. import results
from ..arrays import Floats, subsample_evenly
from ..results.base import collect_notes
from ..results.curves import BENEFIT_LABELS
from ..results.impact import Impact
from .cutoffs import describe_constraint, describe_group_cutoffs, format_inverse
from .labels import PART_LABELS, describe_rows, describe_selection_rule, describe_time, format_fmi, format_test
from .notes import get_second_test_footnotes
from .rows import format_cell, format_marked_pvalue

_CLASS_LABELS = ("Events", "Non-events", "Censored")
_MAX_CUTOFFS, _N_CURVE_POINTS = 12, 11


def build_methods_block(estimates: Sequence[results.Estimate]) -> fmt.Block:
    """List each distinct method, with the measures that use it if there are several methods."""
    labels_by_method: dict[str, dict[str, None]] = {}
    for e in estimates:
        name = f"{e.label} difference" if isinstance(e, results.Difference) else e.label
        if e.method_record.rule != "none":
            labels_by_method.setdefault(e.method, {})[name] = None
    if len(labels_by_method) == 1:
        return fmt.AttachedParagraph(f"Method: {next(iter(labels_by_method))}.")
    return fmt.Bullets("Methods", [f"{method}: {', '.join(labels)}" for method, labels in labels_by_method.items()])


def _describe_groups(cutoffs: Sequence[float]) -> list[str]:
    return [f"The cut-offs are {text}."] if (text := describe_group_cutoffs(cutoffs)) else []


@singledispatch
def build_blocks(result: Any) -> list[fmt.Block]:
    rows = list(result._iter_rows())
    estimates = [row.value for row in rows]
    first = estimates[0]
    sided = "" if first.alternative == "two-sided" else ", one-sided"
    heading = f"Estimate ({fmt.format_percent(first.confidence_level)} CI{sided})"
    lines = [
        (
            f"  {PART_LABELS[part]}" if part in PART_LABELS else e.title,
            *(format_cell(e), format_marked_pvalue(e.pvalue, e), format_fmi(e)),
        )
        for part, e in rows
    ]
    header = ("", heading, f"p against {first.null:g}" if first.null else "p", "FMI")
    table = fmt.drop_empty_columns(fmt.Table("", header, lines))
    notes = [*collect_notes(rows), *get_second_test_footnotes(estimates)]
    return [table, build_methods_block(estimates), fmt.Bullets("Notes", [*_describe_groups(first.cutoffs), *notes])]


_build_estimate_blocks = build_blocks.dispatch(object)


@build_blocks.register
def _(result: results.Improvement) -> list[fmt.Block]:
    *table, notes = _build_estimate_blocks(result)
    extras = {"Relative IDI": result.relative, "Median improvement": result.median}
    line = "; ".join(f"{k}: {fmt.format_number(v)}" for k, v in extras.items() if not math.isnan(v))
    return [*table, fmt.AttachedParagraph(line), notes] if line else [*table, notes]


@build_blocks.register
def _(result: results.HypothesisTest) -> list[fmt.Block]:
    return [format_test(result), fmt.Bullets("Notes", result.notes)]


@build_blocks.register(results.Pair)
def _(result: results.Pair[Any]) -> list[fmt.Block]:
    blocks: list[fmt.Block] = []
    for heading, value in (("Old model", result.old), ("New model", result.new)):
        if value is not None:  # A score has no calibration.
            blocks += [heading, *(value._build_blocks() if isinstance(value, results.Result) else [repr(value)])]
    return blocks


@build_blocks.register
def _(result: results.CutoffSelection) -> list[fmt.Block]:
    n_ties = len(result.ties)
    tie_sentence = f" It is the lowest of {n_ties:,} tied ones." if n_ties > 1 else ""
    return [
        f"Cut-off {result.level or result.cutoff!r}, by "
        f"{describe_selection_rule(result.rule, result)}: sensitivity "
        f"{result.sensitivity:.3f}, specificity {result.specificity:.3f}.{tie_sentence}",
        fmt.Bullets("Notes", result.notes),
    ]


@build_blocks.register
def _(result: results.Classification) -> list[fmt.Block]:
    rows = [
        ("Events", fmt.format_count(result.tp), fmt.format_count(result.fn)),
        ("Non-events", fmt.format_count(result.fp), fmt.format_count(result.tn)),
    ]
    title = f"Positive from level {result.level!r} (rank {result.cutoff:g})" if result.level else ""
    table, *footer = _build_estimate_blocks(result)
    inverse = result.number_needed_to_evaluate
    inverse_line = fmt.AttachedParagraph(f"{inverse.label} (1 / PPV): {format_inverse(inverse)}.")
    if point := result.operating_point:
        title = f"{title}, for " if title else f"At the cut-off {fmt.format_cutoffs([result.cutoff])[0]}, for "
        title += describe_constraint(point)
    return [fmt.Table(title, ("", "Positive", "Negative"), rows), table, inverse_line, *footer]


@build_blocks.register
def _(result: Impact) -> list[fmt.Block]:
    differences, inverse = (result.treated, result.events_prevented), result.number_needed_to_treat
    decimals, design = max(0, 4 - math.floor(math.log10(result.population))), result.treated.design
    assert design is not None

    def format_people(estimate: results.Estimate) -> str:
        value, low, high = (f"{number:z,.{decimals}f}" for number in (estimate.estimate, *estimate.ci))
        return value if math.isnan(estimate.ci.low) else f"{value} ({low} to {high})"

    rows = [(e.label, *map(format_people, (e.old, e.new, e))) for e in differences]
    rows.append((inverse.new.label, format_inverse(inverse.old), format_inverse(inverse.new), ""))
    # Three intervals of five-digit counts exceed a line, so the models are in rows.
    header, *lines = zip(("", "Old model", "New model", "New - old"), *rows, strict=True)
    cutoffs, level = result.treated.cutoffs, fmt.format_percent(result.treated.confidence_level)
    period = "" if design.horizon is None else f" by {describe_time(design.horizon)}"
    pvalues = [f"{e.label.lower()}, {fmt.format_pvalue_clause(e.pvalue)}" for e in differences if e.pvalue >= 0]
    estimates = [row.value for row in result._iter_rows()]
    # The other notes of a number needed to treat are those of the counts, or quote a PPV that is not shown.
    notes = collect_notes(row for row in result._iter_rows() if row.part == "difference" or math.isnan(row.value.se))
    return [
        f"Impact per {result.population:,.10g} people ({level} CI), if everyone with a risk of at least "
        f"{describe_group_cutoffs(cutoffs) or fmt.format_cutoffs(cutoffs)[0]} is treated and treatment prevents "
        f"{fmt.format_percent(result.risk_reduction)} of their events{period}. Estimated from {describe_rows(design)}.",
        fmt.Table("", header, lines),
        *([fmt.AttachedParagraph(f"Tests of no difference: {'; '.join(pvalues)}.")] if pvalues else []),
        build_methods_block(estimates),
        fmt.Bullets("Notes", [*notes, *get_second_test_footnotes(estimates)]),
    ]


@build_blocks.register
def _(result: results.ClassificationDifference) -> list[fmt.Block]:
    estimates = [e for part, e in result._iter_rows() if part == "difference"]
    rows = [(e.label, format_cell(e), format_marked_pvalue(e.pvalue, e)) for e in estimates]
    heading = f"Estimate ({fmt.format_percent(result.new.sensitivity.confidence_level)} CI)"
    differences = [fmt.Table("New minus old", ("", heading, "p"), rows)] if rows else []
    footnotes = map(fmt.AttachedParagraph, get_second_test_footnotes(estimates))
    return [*differences, *footnotes, *build_blocks.dispatch(results.Pair)(result)]


def format_class_labels(result: results.Reclassification) -> tuple[str, ...]:
    """Return the labels of the event and non-event tables, with their totals if they are weighted."""
    if result.weighted is None:
        return _CLASS_LABELS[:2]
    qualifier = " expected" if result.observed[2].any() else ""
    totals = map(fmt.format_count, result.weighted.sum(axis=(1, 2)).tolist())
    return tuple(f"{label} ({total}{qualifier})" for label, total in zip(_CLASS_LABELS, totals, strict=False))


def build_count_table(
    result: results.Reclassification, title: str, tables: Floats, format_count: Callable[[float], str]
) -> fmt.Table:
    """Stack the nonzero `tables` of the events, the non-events and the censored rows."""
    labels = format_class_labels(result) if tables is result.weighted else _CLASS_LABELS
    rows = [
        (name if i == 0 else "", category, *map(format_count, counts))
        for name, table in zip(labels, tables, strict=False)
        if table.any()
        for i, (category, counts) in enumerate(zip(result.old_categories, table, strict=True))
    ]
    return fmt.Table(title, ("", "", *result.categories), rows, left_aligned=(0, 1))


def build_reclassification_tables(result: results.Reclassification) -> list[fmt.Block]:
    if len(result.cutoffs) >= _MAX_CUTOFFS:
        n_categories = len(result.cutoffs) + 1
        return [f"Reclassification: {n_categories} categories; see its .events and .nonevents."]
    tables = (
        {"": result.observed}
        if result.weighted is None
        else {", as observed": result.observed, ", as weighted": result.weighted}
    )
    return [
        build_count_table(
            result, f"Reclassification{kind} (old model in rows, new in columns)", counts, fmt.format_count
        )
        for kind, counts in tables.items()
    ]


@build_blocks.register
def _(result: results.Reclassification) -> list[fmt.Block]:
    notes = [*_describe_groups(result.cutoffs), *result.notes]
    return [*build_reclassification_tables(result), fmt.Bullets("Notes", notes)]


def _build_curve_table(name: str, unit: str, curves: dict[str, Floats]) -> fmt.Table:
    points = np.column_stack([*curves.values()])
    sampled_points = subsample_evenly(points, _N_CURVE_POINTS)
    rows = [(f"{threshold:.4g}", *map(fmt.format_number, values)) for threshold, *values in sampled_points]
    title = f"{name} ({len(rows)} of {fmt.pluralize(len(points), unit)})"
    return fmt.Table(title, list(curves), rows, left_aligned=())


@build_blocks.register
def _(result: results.RocCurve) -> list[fmt.Block]:
    rates = {
        "Sensitivity (recall)": result.sensitivity,
        "Specificity": result.specificity,
        "Precision": result.precision,
    }
    table = _build_curve_table("ROC and precision-recall curves", "point", {"Threshold": result.thresholds, **rates})
    return [table, fmt.Bullets("Notes", result.notes)]


@build_blocks.register
def _(result: results.DecisionCurve) -> list[fmt.Block]:
    names = result._model_names
    net_benefits = {name.capitalize() if len(names) > 1 else "Model": getattr(result, name) for name in names}
    net_benefits["Treat all"] = result.treat_all
    table = _build_curve_table(
        BENEFIT_LABELS[result.measure], "threshold", {"Threshold": result.thresholds, **net_benefits}
    )
    return [table, fmt.Bullets("Notes", result.notes)]


@build_blocks.register
def _(result: results.Calibration) -> list[fmt.Block]:
    *table, notes = _build_estimate_blocks(result)
    return [*table, notes] if result.test is None else [*table, format_test(result.test), notes]


@build_blocks.register
def _(result: results.CalibrationCurve) -> list[fmt.Block]:
    rates = zip(result.observed, result.ci_low, result.ci_high, strict=True)
    rows = [
        (fmt.format_count(n), fmt.format_with_interval(risk, np.nan, np.nan), fmt.format_with_interval(*rate))
        for n, risk, rate in zip(result.n, result.predicted, rates, strict=True)
    ]
    return [fmt.Table("Calibration by risk", ("Rows", "Predicted", "Observed"), rows, left_aligned=())]


@build_blocks.register
def _(result: results.RiskScatter) -> list[fmt.Block]:
    return [f"Risks of {len(result.events):,} events and {len(result.nonevents):,} non-events."]
