"""Reclassification heat map, and scatter plot of new against old risks."""

import math

import numpy as np
lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import to_rgba_array
lazy from matplotlib.patches import Patch

from .. import formatting as fmt
from ..arguments import OutcomeClass, check_choice, get_choices
from ..arrays import Floats, subsample_evenly
from ..report.small_results import format_class_labels
from ..results import Comparison, Reclassification
from ..results.cutoffs import GroupCutoff
from . import style
from .forest import compute_padded_limits
from .panels import (
    MAX_DISPLAYED_CUTOFFS,
    add_footnote,
    add_legend_above,
    compute_risk_limits,
    draw_cutoff_lines,
    format_cutoffs_label,
    format_title,
    get_apparent_result,
    prepare_panel_axes,
    select_displayed_cutoffs,
)

_MAX_ANNOTATED_CATEGORIES = 7  # maximum number of categories for which cells show counts
_MAX_DRAWN_CATEGORIES = 40  # more categories are merged into blocks, so that cells stay visible
_MAX_INTENSITY = 0.7  # maximum colour intensity on which black text is legible


def _format_cell_count(value: float) -> str:
    # Weights may be scaled to any total, and one decimal would then show them all as 0.0.
    return f"{value:.2g}" if 0 < value < 1 else fmt.format_count(round(value) if value >= 100 else value)


def _merge_blocks(table: Floats, block_size: int) -> Floats:
    starts = np.arange(0, len(table), block_size)
    return np.add.reduceat(np.add.reduceat(table, starts, axis=0), starts, axis=1)


def _compute_cell_colors(table: Floats, colors: tuple[str, str, str]) -> Floats:
    """Return RGB cells whose hue encodes the direction of movement and intensity the count."""
    old, new = np.indices(table.shape)
    hue = to_rgba_array(colors)[np.sign(new - old) + 1, :3]
    # The square root and lower bound keep small counts visible next to the large diagonal.
    intensity = np.where(table > 0, 0.12 + (_MAX_INTENSITY - 0.12) * np.sqrt(table / (table.max() or 1)), 0)
    return 1 - intensity[..., None] * (1 - hue)


def _annotate_cells(ax: Axes, table: Floats, reclassification: Reclassification) -> None:
    texts = {cell: _format_cell_count(float(count)) for cell, count in np.ndenumerate(table)}
    row_characters = len(table) * max(map(len, texts.values()))
    font_size = "medium" if row_characters <= 24 else "small" if row_characters <= 34 else "xx-small"
    for (old, new), text in texts.items():
        color = "black" if table[old, new] else style.GREY
        ax.text(new, old, text, ha="center", va="center", fontsize=font_size, color=color)
    font_size = "small" if len(table) <= 5 else "x-small"
    for axis, categories in ((ax.xaxis, reclassification.categories), (ax.yaxis, reclassification.old_categories)):
        if isinstance(reclassification.cutoffs[0], GroupCutoff):  # wrap between the values, not within one
            categories = [category.replace("/", " / ") for category in categories]
        labels = [style.wrap_text(c.replace(">=", "≥").replace(" to ", " to\n"), 12) for c in categories]
        axis.set_ticks(range(len(table)), labels, fontsize=font_size, **style.LITERAL_TEXT)
    ax.tick_params(length=0)


def _mark_boundaries(ax: Axes, reclassification: Reclassification, block_size: int) -> None:
    """Label at most `MAX_DISPLAYED_CUTOFFS` cell boundaries with their cutoffs."""
    for axis, labels in ((ax.xaxis, reclassification.cutoff_labels), (ax.yaxis, reclassification.old_cutoff_labels)):
        texts = labels[block_size - 1 :: block_size]
        indices = subsample_evenly(np.arange(len(texts)), MAX_DISPLAYED_CUTOFFS)
        axis.set_ticks(indices + 0.5, [texts[i] for i in indices], fontsize="small", **style.LITERAL_TEXT)


def _get_scale_labels(result: Comparison) -> list[str]:
    return ["Risk" if side in result._get_risk_sides() else "Score" for side in ("old", "new")]


def plot_reclassification(result: Comparison, ax: Axes | None, which: str) -> Axes:
    is_events = check_choice("which", which, get_choices(OutcomeClass)) == "events"
    ax, reclassification = (prepare_panel_axes(result, ax), get_apparent_result(result).reclassification)
    table = (reclassification.observed if reclassification.weighted is None else reclassification.weighted)[
        0 if is_events else 1
    ]
    correct, incorrect = ("correct", style.BLUE), ("wrong", style.VERMILION)
    (down_label, down_color), (up_label, up_color) = (incorrect, correct) if is_events else (correct, incorrect)
    colors = (down_color, style.GREY, up_color)

    block_size = math.ceil(len(table) / _MAX_DRAWN_CATEGORIES)
    ax.imshow(_compute_cell_colors(_merge_blocks(table, block_size), colors), aspect="auto", interpolation="nearest")
    ax.grid(False)
    ax.spines[:].set(visible=True, color=style.GREY, linewidth=0.6)
    if len(table) <= _MAX_ANNOTATED_CATEGORIES:
        _annotate_cells(ax, table, reclassification)
    else:
        _mark_boundaries(ax, reclassification, block_size)

    move_labels = (f"Down ({down_label})", "Unchanged", f"Up ({up_label})")
    totals = (np.tril(table, -1).sum(), table.trace(), np.triu(table, 1).sum())
    entries: list[tuple[Artist, str]] = [
        (Patch(facecolor=color, alpha=_MAX_INTENSITY), f"{move_label}\n{_format_cell_count(float(total))}")
        for move_label, color, total in zip(move_labels, colors, totals, strict=True)
    ]
    pad = add_legend_above(ax, entries)
    title = format_class_labels(reclassification)[0 if is_events else 1]
    title += " reclassified" if reclassification.weighted is None else ", as weighted"
    scales = _get_scale_labels(result)
    old, new = (
        style.wrap_text(f"{scale} category: {name}", 36) for scale, name in zip(scales, result.names, strict=True)
    )
    if block_size > 1:
        add_footnote(ax, [f"{len(table):,} categories, drawn in blocks of {block_size}"])
    style.set_labels(ax, format_title(result, title), new, old, pad=pad)
    return ax


def plot_risks(result: Comparison, ax: Axes | None) -> Axes:
    ax, apparent = prepare_panel_axes(result, ax), get_apparent_result(result)
    scatter, design = apparent.scatter, apparent.design
    n_nonevents = design.n - design.n_events - design.n_censored
    classes = (
        ("Non-events", scatter.nonevents, n_nonevents, style.GREEN, "o"),
        ("Events", scatter.events, design.n_events, ax.xaxis.label.get_color(), "^"),
    )
    marker_area = 24 if len(scatter.events) + len(scatter.nonevents) <= 300 else 7
    entries: list[tuple[Artist, str]] = []
    has_ties = False
    for name, risks, total, color, marker in classes:
        # A binary test puts all its rows on four points, which would look like four rows.
        points, tie_counts = np.unique(risks, axis=0, return_counts=True)
        has_ties |= bool(tie_counts.max() > 2)
        # Events are filled and non-events open, so that they differ without their colours too.
        face_color = color if name == "Events" else "none"
        ax.scatter(
            points[:, 0],
            points[:, 1],
            s=marker_area * np.sqrt(tie_counts),
            marker=marker,
            facecolors=face_color,
            edgecolors=color,
            linewidths=0.7,
            alpha=0.6,
            gid=name,
        )
        (handle,) = ax.plot([], [], marker, color=color, markerfacecolor=face_color, markersize=5)
        count_text = f"{len(risks):,} of {total:,}" if len(risks) < total else f"{total:,}"
        subsample_text = " (subsample)" if len(risks) < total else ""
        entries.insert(0, (handle, f"{name}{subsample_text}\n{count_text}"))

    all_points = np.vstack([scatter.events, scatter.nonevents])
    if result.settings.scale == "risk":
        ax.plot([0, 1], [0, 1], **style.REFERENCE_LINE)
        ax.set(xlim=compute_risk_limits(all_points.max()), ylim=compute_risk_limits(all_points.max()))
    else:  # the two scores have different scales
        ax.set(xlim=compute_padded_limits([*all_points[:, 0]]), ylim=compute_padded_limits([*all_points[:, 1]]))
    style.limit_x_ticks(ax)
    vertical_line = draw_cutoff_lines(ax, select_displayed_cutoffs(apparent, "old"))
    cutoff_line = draw_cutoff_lines(ax, select_displayed_cutoffs(apparent), "y") or vertical_line
    caveats = {
        f"Grey lines: {format_cutoffs_label(apparent).lower()}": cutoff_line is not None,
        "Larger marks: tied rows": has_ties,
        "Drawn without weights": design.weighted or design.prevalence is not None,
        f"Not drawn: {design.n_censored:,} censored earlier": design.n_censored > 0,
    }
    scales = _get_scale_labels(result)
    old, new = (style.wrap_text(f"{scale}: {name}", 36) for scale, name in zip(scales, result.names, strict=True))
    title = format_title(result, f"{scales[0]}s by model" if scales[0] == scales[1] else "Score and risk")
    style.set_labels(ax, title, old, new, pad=add_legend_above(ax, entries))
    add_footnote(ax, [text for text, applies in caveats.items() if applies])
    return ax
