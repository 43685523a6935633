"""Forest plots of model differences (one axis per scale) and of a study's cohorts or subgroups."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes
lazy from matplotlib.lines import Line2D

from .. import formatting as fmt
from ..arguments import ForestPart, check_choice, get_choices
from ..report.labels import format_direction
from ..report.notes import get_second_test_footnotes
from ..report.rows import (
    ReportRow,
    build_comparison_rows,
    build_study_rows,
    format_confidence_level,
    format_marked_cell,
    format_measure_label,
    get_model_names,
    get_sample_counts,
)
from ..results import Comparison, Estimate, RandomEffects
from ..results.measure_spec import MEASURES, get_measure_spec
from ..results.study import ALL_COHORT, INTERNAL_COHORT, Study
from . import style
from .panels import MAX_DISPLAYED_CUTOFFS, add_footnote, format_cutoffs_label, format_title, select_displayed_cutoffs


def collect_finite_values(estimates: Iterable[Estimate | None]) -> list[float]:
    """Return the finite point estimates and confidence limits of ``estimates``."""
    numbers = (x for e in estimates if e is not None for x in (e.estimate, *e.ci))
    return [x for x in numbers if math.isfinite(x)]


def compute_padded_limits(values: Sequence[float]) -> tuple[float, float]:
    """Return axis limits of nonzero width that contain ``values`` with a margin."""
    low, high = min(values, default=0.0), max(values, default=1.0)
    margin = 0.07 * (high - low) if high - low > 1e-12 else 0.1 * max(abs(high), 1.0)
    return low - margin, high + margin


def draw_estimate(ax: Axes, row: float, estimate: Estimate, *, color: str, **marker: Any) -> Line2D:
    return draw_interval(ax, row, estimate.estimate, estimate.ci, color=color, **marker)


def draw_interval(ax: Axes, row: float, value: float, ci: tuple[float, float], *, color: str, **marker: Any) -> Line2D:
    """Draw a value and its interval, on axes whose x limits are set. Returns the marker.

    The interval is a separate line, since it need not contain the estimate. An infinite limit
    is an arrowhead at the edge, and NaN values are omitted.
    """
    if not any(map(math.isnan, ci)):
        left, right = ax.get_xlim()
        low, high = ci
        clipped_limits = [min(max(limit, left), right) for limit in (low, high)]
        ax.plot(clipped_limits, [row, row], color=color, linewidth=1.4, gid="interval")
        for limit, clipped_limit, arrowhead in ((low, left, "<"), (high, right, ">")):
            if math.isinf(limit):
                ax.plot(clipped_limit, row, arrowhead, color=color, markersize=5, clip_on=False, gid="unbounded")
    marker = {"marker": "o", "markersize": 5.5, "linestyle": "none", "zorder": 3, **marker}
    return ax.plot(value, row, color=color, gid="estimate", **marker)[0]


def label_rows(ax: Axes, labels: Sequence[str], **text_options: Any) -> None:
    """Label rows 0, 1, ... from top to bottom."""
    ax.set_yticks(range(len(labels)), labels, **style.LITERAL_TEXT, **text_options)
    ax.set_ylim(max(len(labels), 1) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)


def shade_rows(ax: Axes, first: float, last: float) -> None:
    ax.axhspan(first - 0.5, last + 0.5, color=style.GREY, alpha=0.09, linewidth=0, zorder=0)


def plot_grouped_forest(
    ax: Axes | None,
    groups: Sequence[str],
    series: Mapping[str, Sequence[Estimate | None]],
    *,
    xlabel: str,
    reference: float | None = None,
) -> Axes:
    """Draw a forest plot with one row per group and one marker and interval per series.

    Parameters
    ----------
    ax : matplotlib.axes.Axes or None
        If None, create a figure whose height depends on the number of rows.
    groups : sequence of str
        Row labels, such as cohort names, from top to bottom.
    series : mapping of str to sequence of Estimate or None
        One estimate per group for each series, such as a model. None and NaN leave a gap.
    xlabel : str
    reference : float, optional
        The x position of a vertical reference line.
    """
    for name, estimates in series.items():
        if len(estimates) != len(groups):
            raise ValueError(
                f"series[{name!r}] must have one entry for each of the {len(groups)} groups; got {len(estimates)}."
            )
    height = 1.2 + len(groups) * (0.25 + 0.14 * len(series))
    ax = style.prepare_axes(ax, (7.5, max(height, 1.0 + 0.3 * len(series))))
    values = collect_finite_values(e for estimates in series.values() for e in estimates)
    if reference is not None:
        ax.axvline(reference, gid="reference", **style.REFERENCE_LINE)
        values.append(reference)
    ax.set_xlim(compute_padded_limits(values))

    entries: list[tuple[Artist, str]] = []
    step = min(0.25, 0.8 / max(len(series), 1))
    for i, (name, estimates) in enumerate(series.items()):
        color, marker, _ = style.get_model_style(i)
        offset = (i - (len(series) - 1) / 2) * step
        for row, estimate in enumerate(estimates):
            if estimate is not None:
                draw_estimate(ax, row + offset, estimate, color=color, marker=marker)
        entries.append((ax.plot([], [], color=color, marker=marker)[0], style.wrap_text(name, 24)))

    for row in range(0, len(groups), 2):
        shade_rows(ax, row, row)
    label_rows(ax, [style.wrap_text(group, 24) for group in groups])
    ax.set_xlabel(style.wrap_text(xlabel, 60), **style.LITERAL_TEXT)
    if entries:
        style.add_legend(ax, entries, loc="upper left", bbox_to_anchor=(1.03, 1), borderaxespad=0)
    return ax


_TICK_LABEL_HEIGHT = 1.4  # in rows, under each axis
_ROW_HEIGHT, _MARGINS = 0.016, 0.09  # inches for each point of the font's size


def _group_rows_by_scale(result: Comparison) -> list[list[ReportRow]]:
    visible_cutoffs, rows = select_displayed_cutoffs(result), dict[str, list[ReportRow]]()
    for row in build_comparison_rows(result):
        difference, spec = row.difference, get_measure_spec(row.measure)
        if difference is None or spec.axis_group is None:
            continue
        # Net benefit combines sensitivity and specificity, so it replaces them where available.
        if spec.axis_group == "rates" and result.net_benefit and result.settings.scale == "risk":
            continue
        if "per_cutoff" not in spec.requirements or difference.cutoffs[0] in visible_cutoffs:
            label = row.label + format_direction(spec.name)
            rows.setdefault(spec.name, []).append(row._replace(label=row.part or label))
    scales: dict[str, list[ReportRow]] = {}
    for name in filter(rows.__contains__, MEASURES):
        scales.setdefault(MEASURES[name].axis_group or name, []).extend(rows[name])
    return list(scales.values())


def _compute_height_in_rows(scales: Sequence[Sequence[ReportRow]]) -> float:
    return sum(len(rows) + _TICK_LABEL_HEIGHT for rows in scales)


def compute_differences_height(result: Comparison, font_size: float) -> float:
    """Return the height of the differences panel in inches, including its title and labels."""
    scales = _group_rows_by_scale(result)
    footnotes = get_second_test_footnotes(row.difference for rows in scales for row in rows if row.difference)
    return font_size * (_MARGINS + _ROW_HEIGHT * (_compute_height_in_rows(scales) + len(footnotes)))


def _format_caveats(result: Comparison, estimates: Sequence[Estimate]) -> list[str]:
    sentences = []
    if len(result.cutoffs) > MAX_DISPLAYED_CUTOFFS:
        sentences.append(f"Shown at {format_cutoffs_label(result)}")
    if result.settings.in_sample and result.apparent is None:
        is_withheld = any(math.isnan(e.ci.low) for e in estimates if e.measure == "auc")
        reason = "have no valid intervals" if is_withheld else "make these intervals too optimistic"
        sentences.append(f"In-sample risks {reason}")
    return sentences


def _format_second_test_footnotes(estimates: Iterable[Estimate]) -> list[str]:
    return [style.wrap_text(footnote, 64) for footnote in get_second_test_footnotes(estimates)]


def _draw_scale(ax: Axes, rows: Sequence[ReportRow]) -> None:
    max_magnitude = max(map(abs, collect_finite_values(row.difference for row in rows)), default=0.0)
    ax.set_xlim(compute_padded_limits([-max_magnitude, max_magnitude]))
    ax.set(ylim=(len(rows) - 0.5, -0.5), facecolor="none")
    ax.yaxis.set_visible(False)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.locator_params(axis="x", nbins=6, steps=[1, 2, 5, 10])
    ax.ticklabel_format(axis="x", style="plain")
    ax.tick_params(labelsize="small", length=2, pad=1.5)
    ax.axvline(0, **style.REFERENCE_LINE)
    for y, row in enumerate(rows):
        assert row.difference is not None
        marker: Any = {"marker": "D", "markersize": 3} if row.part else {"markersize": 4.5}
        draw_estimate(ax, y, row.difference, color=style.GREY if row.part else style.BLUE, **marker)


def annotate_row(ax: Axes, row: float, text: str, *, right: bool, **font: Any) -> None:
    """Annotate ``row`` with ``text`` to the left or right of the axes."""
    ax.annotate(
        text,
        (int(right), row),
        (6 if right else -6, 0),
        xycoords=ax.get_yaxis_transform(),
        textcoords="offset points",
        ha="left" if right else "right",
        va="center",
        fontsize="small",
        annotation_clip=False,
        **style.LITERAL_TEXT,
        **font,
    )


def plot_differences(result: Comparison, ax: Axes | None) -> Axes:
    scales = _group_rows_by_scale(result)
    ax = style.prepare_axes(ax, (7.5, compute_differences_height(result, 11)))
    total_height, top = _compute_height_in_rows(scales), 0.0
    ax.set(ylim=(total_height - 0.5, -0.5), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    for rows in scales:
        shade_rows(ax, top, top + len(rows) - 1)
        _draw_scale(ax.inset_axes((0, 1 - (top + len(rows)) / total_height, 1, len(rows) / total_height)), rows)
        for i, row in enumerate(rows):
            annotate_row(ax, top + i, row.label, right=False, style="italic" if row.part else "normal")
            annotate_row(ax, top + i, format_marked_cell(row.difference), right=True)
        top += len(rows) + _TICK_LABEL_HEIGHT

    estimates = [row.difference for rows in scales for row in rows if row.difference]
    heading = "Difference"
    if any(not math.isnan(e.ci.low) for e in estimates):
        heading += f" ({fmt.format_percent(result.settings.confidence_level)} CI)"
    annotate_row(ax, -1.2, heading, right=True)
    old, new = result.names
    title = format_title(result, "Differences", corrected=True)
    style.set_labels(ax, title, style.wrap_text(f"{new} minus {old}", 60))
    add_footnote(ax, [*_format_caveats(result, estimates), *_format_second_test_footnotes(estimates)])
    return ax


_COHORT_ROW_HEIGHT, _DIAMOND_HALF_HEIGHT = 0.24, 0.32


class _CohortRow(NamedTuple):
    label: str
    estimate_text: str = ""
    estimate: Estimate | None = None
    summary: RandomEffects | None = None
    is_prediction: bool = False  # draw the summary's prediction interval instead of its diamond
    color: str = style.GREY
    is_heading: bool = False


def plot_cohorts(study: Study, ax: Axes | None, measure: str, outcome: str | None) -> Axes:
    available_measures = {entry.value.measure: None for entry in study._iter_values()}
    label = format_measure_label(build_study_rows(study)[check_choice("measure", measure, available_measures), 0])
    outcomes = study._get_names("outcome") if outcome is None else [study._resolve_outcome(outcome)]
    keys = [(cohort, outcome_name) for outcome_name in outcomes for cohort in study._get_names("cohort")]
    groups = [f"{outcome_name}: {cohort}" if len(outcomes) > 1 else cohort for cohort, outcome_name in keys]
    series = {
        study._format_model_label(model, keys): [study.performance[model, *key].get(measure) for key in keys]
        for model in study._get_names("model")
        if any(measure in study.performance[model, *key] for key in keys)
    }
    return plot_grouped_forest(ax, groups, series, xlabel=f"{label} ({format_confidence_level(study)} CI)")


def _iter_cohort_rows(study: Study, outcome: str, estimates: dict[str, Estimate], color: str) -> Iterator[_CohortRow]:
    """Yield rows for the disjoint cohorts, their summary, and then the excluded cohorts."""

    def build_row(cohort: str) -> _CohortRow:
        n, n_events = get_sample_counts(study, (cohort, outcome))
        estimate = estimates.get(cohort)
        label = f"{style.wrap_text(cohort, 30)} ({n_events:,}/{n:,})"
        return _CohortRow(label, format_marked_cell(estimate) or fmt.UNDEFINED, estimate, color=color)

    for subset in study._split_by_variable():
        yield from map(build_row, subset._get_disjoint_cohorts())
        yield from _iter_summary_rows(subset, estimates, color)
    for cohort in (ALL_COHORT, INTERNAL_COHORT):
        if cohort in estimates:
            yield build_row(cohort)._replace(color=style.GREY)


def _iter_summary_rows(study: Study, estimates: dict[str, Estimate], color: str) -> Iterator[_CohortRow]:
    summary = study._fit_random_effects(estimates[name] for name in study._get_disjoint_cohorts() if name in estimates)
    test = f"Q test p{'' if summary.pvalue < 0.001 else '='}{fmt.format_pvalue(summary.pvalue)}"
    if summary.n_cohorts == 2 and study.by:  # The width of the mean's interval would have 1 degree of freedom.
        yield _CohortRow(test)
    elif summary.n_cohorts > 1:
        digits = fmt.choose_decimals(summary.estimate, summary.ci_low, summary.ci_high)
        yield _CohortRow(
            f"Random effects (I² {summary.i2:.0%}, {test})",
            fmt.format_with_interval(summary.estimate, summary.ci_low, summary.ci_high, digits),
            summary=summary,
            color=color,
        )
    if summary.n_cohorts > 2:
        low, high = (fmt.format_number(x, digits) for x in (summary.prediction_low, summary.prediction_high))
        yield _CohortRow("Prediction interval", f"({low} to {high})", None, summary, True, color)


def _draw_summary(ax: Axes, y: int, row: _CohortRow) -> None:
    """Draw the summary diamond or prediction bar, clipped to the axis limits.

    The interval from only two cohorts usually exceeds those limits.
    """
    summary = row.summary
    assert summary is not None
    if row.is_prediction:
        limits = [summary.prediction_low, summary.prediction_high]
        ax.plot(limits, [y, y], c=row.color, lw=5, alpha=0.45, solid_capstyle="butt", gid="prediction")
    else:
        xs = [summary.ci_low, summary.estimate, summary.ci_high, summary.estimate]
        ax.fill(xs, [y, y - _DIAMOND_HALF_HEIGHT, y, y + _DIAMOND_HALF_HEIGHT], color=row.color, gid="diamond")


def _draw_cohort_rows(ax: Axes | None, rows: list[_CohortRow], xlabel: str, level: str) -> Axes:
    n_lines = max(row.label.count("\n") for row in rows) + 1
    estimates = [row.estimate for row in rows if row.estimate is not None]
    footnotes = _format_second_test_footnotes(estimates)
    height_in_rows = max(len(rows), 4) * (1 + 0.6 * (n_lines - 1)) + 1.5 * len(footnotes)
    ax = style.prepare_axes(ax, (8.0, 1.0 + _COHORT_ROW_HEIGHT * height_in_rows))
    values = collect_finite_values(estimates)
    summaries = [row.summary for row in rows if row.summary and row.summary.n_cohorts > 3]
    values += [x for s in summaries for x in (s.prediction_low, s.prediction_high)]
    if (null := next((e.null for e in estimates if e.null is not None), None)) is not None:
        ax.axvline(null, gid="reference", **style.REFERENCE_LINE)
        values.append(null)
    ax.set_xlim(compute_padded_limits([x for x in values if math.isfinite(x)]))
    ax.locator_params(axis="x", nbins=4, steps=[1, 2, 5, 10])  # Labels such as -0.005 must not overlap.
    annotation_options: dict[str, Any] = {"xycoords": ax.get_yaxis_transform(), "xytext": (8, 0), "va": "center"}
    annotation_options |= {"textcoords": "offset points", "fontsize": "small", "annotation_clip": False}
    for y, row in enumerate(rows):
        if row.estimate is not None:
            draw_estimate(ax, y, row.estimate, color=row.color, marker="s")
        elif row.summary is not None:
            _draw_summary(ax, y, row)
        elif row.is_heading:
            shade_rows(ax, y, y)
        estimate_text = f"Estimate ({level} CI)" if y == 0 else row.estimate_text
        ax.annotate(estimate_text, (1, y), weight="normal" if y else "bold", gid="numbers", **annotation_options)
    label_rows(ax, [row.label for row in rows], fontsize="small")
    for row, text in zip(rows, ax.get_yticklabels(), strict=True):
        text.set_fontweight("bold" if row.is_heading else "normal")
    ax.set_xlabel(style.wrap_text(xlabel, 44), **style.LITERAL_TEXT)
    if footnotes:
        add_footnote(ax, footnotes)
    return ax


def plot_forest(study: Study, ax: Axes | None, measure: str, part: str, model: str | None, outcome: str | None) -> Axes:
    check_choice("part", part, get_choices(ForestPart))
    entries = study._iter_values() if part == "value" else study._compute_differences()
    total_entries = [e for e in entries if e.part not in ("events", "nonevents") and e.cutoff_index == 0]
    if not total_entries:
        raise ValueError(f"part={part!r} requires a model comparison; this study has none.")
    check_choice("measure", measure, {entry.value.measure: None for entry in total_entries})
    estimates_by_block: dict[tuple[str, str], dict[str, Estimate]] = {}
    for entry in total_entries:
        if entry.value.measure == measure:
            estimates_by_block.setdefault((entry.model, entry.outcome), {})[entry.cohort] = entry.value
    all_models = get_model_names(study)
    models = all_models if part == "value" else all_models[1:]
    outcomes = study._get_names("outcome")
    rows = []
    for outcome_name in outcomes if outcome is None else [study._resolve_outcome(outcome)]:
        for model_name in models if model is None else [check_choice("model", model, models)]:
            if model is None and (model_name, outcome_name) not in estimates_by_block:
                continue  # A score has no measure that requires risks.
            title = study._format_model_label(model_name, [(ALL_COHORT, outcome_name)])
            title += "" if len(outcomes) == 1 else f", {outcome_name}"
            rows.append(_CohortRow(style.wrap_text(title, 40), is_heading=True))
            color = style.get_model_style(all_models.index(model_name)).color
            rows += _iter_cohort_rows(
                study, outcome_name, estimates_by_block.get((model_name, outcome_name), {}), color
            )
    label = format_measure_label(build_study_rows(study)[measure, 0])
    xlabel = label if part == "value" else f"{label}, difference from {study.reference}"
    ax = _draw_cohort_rows(ax, rows, xlabel, format_confidence_level(study))
    ax.set_ylabel(f"{study.by or study._get_cohort_noun()} (events/rows)", fontsize="small", **style.LITERAL_TEXT)
    return ax
