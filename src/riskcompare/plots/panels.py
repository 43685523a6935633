"""Helpers for comparison panels: models, cutoffs, legends, footnotes and label placement."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np
lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes
lazy from matplotlib.lines import Line2D
lazy from matplotlib.transforms import ScaledTranslation

from ..arrays import Bools, Floats
from ..report.rows import format_cell
from ..results import Comparison, Estimate
from ..results.cutoffs import GroupCutoff
from . import style

MAX_DISPLAYED_CUTOFFS = 6
_MAX_SHORT_NAME_LENGTH = 22


def build_plotted_models(result: Comparison, notes: Sequence[str] = ("", "")) -> list[style.PlottedModel]:
    model_fields = zip(("old", "new"), result.names, (style.OLD_STYLE, style.NEW_STYLE), notes, strict=True)
    return [style.PlottedModel(*fields) for fields in model_fields]


def format_corrected_labels(
    result: Comparison, label: str, get_estimate: Callable[[str], Estimate | None]
) -> list[str]:
    """Return each model's legend line with its optimism-corrected estimate, or empty strings."""
    if result.apparent is None:
        return ["", ""]
    return [f"corrected {label} {format_cell(get_estimate(side), interval=False)}" for side in ("old", "new")]


def require_risk_result[T](value: T | None, panel: str) -> T:
    if value is None:
        raise ValueError(
            f"plot_{panel} needs risks, and this result compares scores (scale='score'). Turn the "
            "scores into risks first, as compare_estimators does, or draw another panel."
        )
    return value


def has_long_names(result: Comparison) -> bool:
    return max(map(len, result.names)) > _MAX_SHORT_NAME_LENGTH


def prepare_panel_axes(result: Comparison, ax: Axes | None) -> Axes:
    return style.prepare_axes(ax, (5.4, 6.2) if has_long_names(result) else (5.0, 4.6))


def add_panel_legend(
    ax: Axes, result: Comparison, entries: style.LegendEntries, loc: str = "best", **options: Any
) -> None:
    """Add the legend inside the axes, or below them if the model names are long."""
    if not has_long_names(result):
        style.add_legend(ax, entries, loc=loc, **options)
        return
    offset_inches = 3.3 * float(ax.xaxis.label.get_fontsize()) / 72  # tick labels and x label
    transform = ax.transAxes + ScaledTranslation(0, -offset_inches, ax.figure.dpi_scale_trans)
    anchor_options = {"bbox_to_anchor": (0, 0), "bbox_transform": transform, "borderaxespad": 0}
    style.add_legend(ax, entries, loc="upper left", frameon=False, **anchor_options)


def add_legend_above(ax: Axes, entries: Sequence[tuple[Artist, str]]) -> float:
    """Add a one-row legend of two-line entries above the axes; return the title padding."""
    spacing = {"borderpad": 0, "columnspacing": 1, "handlelength": 1, "handletextpad": 0.4}
    anchor_options = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": len(entries)}
    legend_artist = style.add_legend(ax, entries, frameon=False, **anchor_options, **spacing)
    return 3.9 * float(legend_artist.get_texts()[0].get_fontsize())


def add_footnote(ax: Axes, lines: Sequence[str]) -> None:
    """Add a footnote below the x label."""
    ax.annotate(
        "\n".join(lines),
        (0.5, 0),
        (0, -3),
        xycoords=ax.xaxis.label,
        textcoords="offset points",
        ha="center",
        va="top",
        fontsize="small",
        color=style.GREY,
    )


def get_apparent_result(result: Comparison) -> Comparison:
    """Return the apparent result if present, because curves are not corrected for optimism."""
    return result if result.apparent is None else result.apparent


def format_title(result: Comparison, title: str, *, corrected: bool = False) -> str:
    """Return ``title`` with the horizon and in-sample status, as a panel may be published alone."""
    qualifiers = [] if result.design.horizon is None else [f"horizon {result.design.horizon:g}"]
    if result.apparent is not None and corrected:
        qualifiers.append("less optimism")
    elif result.settings.in_sample or result.apparent is not None:
        qualifiers.append("in-sample")
    return f"{title} ({', '.join(qualifiers)})" if qualifiers else title


def select_displayed_cutoffs(result: Comparison, side: str = "new") -> dict[float, str]:
    """Return at most `MAX_DISPLAYED_CUTOFFS` of one model's cutoffs, mapped to their labels."""
    cutoffs, labels = result.cutoffs, result.reclassification.cutoff_labels
    if side == "old":
        cutoffs, labels = result.old_cutoffs or cutoffs, result.reclassification.old_cutoff_labels
    n_shown = min(len(labels), MAX_DISPLAYED_CUTOFFS)
    # Take the midpoint of each equal-sized block: extreme cutoffs rarely reclassify any row.
    indices = [(2 * i + 1) * len(labels) // (2 * n_shown) for i in range(n_shown)]
    return {cutoffs[i]: labels[i] for i in indices}


def format_cutoffs_label(result: Comparison) -> str:
    """Return the legend label for the markers of `select_displayed_cutoffs`."""
    n_cutoffs = len(result.cutoffs)
    if n_cutoffs > MAX_DISPLAYED_CUTOFFS:
        return f"{MAX_DISPLAYED_CUTOFFS} of {n_cutoffs:,} cut-offs"
    return "Cut-offs" if n_cutoffs > 1 else "Cut-off"


def draw_cutoff_lines(ax: Axes, cutoffs: Iterable[float], axis: str = "x") -> Line2D | None:
    """Draw a line at each cutoff within the axis limits; return one as a legend handle, or None."""
    (low, high), draw_line = (ax.get_xlim(), ax.axvline) if axis == "x" else (ax.get_ylim(), ax.axhline)
    line_options: dict[str, Any] = {"color": style.GREY, "linewidth": 0.6, "alpha": 0.5, "gid": "cutoff"}
    values = {value for c in cutoffs for value in (c.by_level.values() if isinstance(c, GroupCutoff) else [c])}
    lines = [draw_line(value, **line_options) for value in sorted(values) if low <= value <= high]
    return lines[0] if lines else None


def compute_risk_limits(max_risk: float) -> tuple[float, float]:
    """Return axis limits from 0 to ``max_risk``, with a margin for markers."""
    upper_limit = max_risk if max_risk > 0 else 1.0
    return -0.03 * upper_limit, 1.04 * upper_limit


type Point = tuple[float, float]
type LabelledPoints = tuple[str, Sequence[Point], Sequence[str]]  # a colour, its points, and their texts

# Character size and label offset, in data units on a panel of the default size.
_CHARACTER_WIDTH, _CHARACTER_HEIGHT, _LABEL_GAP = 0.027, 0.055, 0.022
_MERGE_DISTANCE = 0.07
_DISTANCES = (_LABEL_GAP, 0.07, 0.13, 0.2, 0.3, 0.4)
_DIRECTIONS = ((0.0, 1.0), (0.0, -1.0), *product((-1.0, 1.0), (1, 0.5, 0.15, 0, -0.5, -1)))
_HORIZONTAL_ALIGNMENT, _VERTICAL_ALIGNMENT = (
    {-1: "right", 0: "center", 1: "left"},
    {-1: "top", 0: "center", 1: "bottom"},
)


def _merge_close_labels(points: Sequence[Point], texts: Sequence[str]) -> list[tuple[Point, str]]:
    """Return (point, label) pairs, merging consecutive points closer than `_MERGE_DISTANCE`."""
    clusters: list[tuple[Point, list[str]]] = []
    for point, text in zip(points, texts, strict=True):
        if clusters and math.dist(point, clusters[-1][0]) < _MERGE_DISTANCE:
            clusters[-1][1].append(text)
        else:
            clusters.append((point, [text]))
    return [
        (anchor, ", ".join(labels) if len(labels) < 3 else f"{labels[0]} to {labels[-1]}")
        for anchor, labels in clusters
    ]


def _resample_path(path: Floats) -> Floats:
    """Return points at equal arc-length intervals along ``path``."""
    arc_length = np.append(0, np.hypot(*np.diff(path, axis=0).T).cumsum())
    steps = np.arange(0, arc_length[-1], 0.01)
    return np.column_stack([np.interp(steps, arc_length, values) for values in path.T])


def _is_inside_boxes(points: Floats, centres: Floats, half_sizes: Floats) -> Bools:
    """Return whether each point is inside each box; the boxes index a new last axis."""
    inside_x, inside_y = (np.abs(points[..., i, None] - centres[:, i]) < half_sizes[..., i] for i in (0, 1))
    return inside_x & inside_y


def label_points(ax: Axes, marks: Sequence[LabelledPoints], curves: Sequence[Floats]) -> None:
    """Label points on the unit square, greedily minimising overlap with curves and labels."""
    lower_limits, upper_limits = np.transpose([ax.get_xlim(), ax.get_ylim()])
    curve_points = np.concatenate([_resample_path(curve) for curve in curves])
    occupied_centres = np.concatenate([points for _, points, _ in marks])
    half_sizes = np.full(occupied_centres.shape, _LABEL_GAP / 2)
    offsets = np.array([np.multiply(direction, gap) for gap, direction in product(_DISTANCES, _DIRECTIONS)])
    offset_signs = np.sign(offsets).astype(int)

    for color, points, texts in marks:
        for point, text in _merge_close_labels(points, texts):
            half_size = np.array([_CHARACTER_WIDTH * len(text), _CHARACTER_HEIGHT]) / 2
            anchors = point + offsets
            centres = anchors + half_size * offset_signs
            outside = ((centres - half_size < lower_limits) | (centres + half_size > upper_limits)).any(axis=1)
            n_overlaps = _is_inside_boxes(centres, occupied_centres, half_sizes + half_size).sum(axis=1)
            n_leader_crossings = (
                _is_inside_boxes(np.linspace(point, anchors, 6)[2:], occupied_centres, half_sizes).any(axis=0).sum(1)
            )
            n_curve_crossings = _is_inside_boxes(centres, curve_points, half_size).sum(axis=1)
            cost = (
                1000 * outside
                + 300 * n_overlaps
                + 30 * n_leader_crossings
                + n_curve_crossings
                + 60 * np.hypot(*offsets.T)
            )
            best_index = int(cost.argmin())
            occupied_centres, half_sizes = (
                np.vstack([occupied_centres, centres[best_index]]),
                np.vstack([half_sizes, half_size]),
            )
            leader_options = {"arrowstyle": "-", "color": color, "linewidth": 0.5, "shrinkA": 0}
            label = ax.annotate(
                text,
                point,
                tuple(anchors[best_index]),
                ha=_HORIZONTAL_ALIGNMENT[offset_signs[best_index, 0]],
                va=_VERTICAL_ALIGNMENT[offset_signs[best_index, 1]],
                color=color,
                fontsize="small",
                arrowprops=leader_options if np.abs(offsets[best_index]).max() > _LABEL_GAP else None,
                **style.LITERAL_TEXT,
            )
            label.set_in_layout(False)
