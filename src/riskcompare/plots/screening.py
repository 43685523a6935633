"""The volcano plot and the forest plot of a `MarkerScreen`."""

import math
from collections.abc import Sequence

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.ticker import MaxNLocator

from .. import formatting as fmt
from ..report.screening import SELECTION_CAVEAT, format_ratio, format_ratio_label, format_threshold
from ..results.screening import MarkerResult, MarkerScreen
from . import style
from .forest import annotate_row, compute_padded_limits, draw_interval, label_rows, shade_rows
from .panels import add_footnote

_MAX_LABELS, _LABEL_SPACING = 8, 0.04  # The spacing is a fraction of the axes' height.


def _set_ratio_axis(ax: Axes, screen: MarkerScreen, rows: Sequence[MarkerResult], ratios: Sequence[float]) -> None:
    """Give ``ax`` a logarithmic x axis that contains 1 and ``ratios``, and its title."""
    low, high = compute_padded_limits([0.0, *(math.log(x) for x in ratios if 1e-100 < x < 1e100)])
    ax.set(xscale="log", xlim=np.exp([low, high]))
    if high - low < math.log(1000):  # A logarithmic locator would give few ticks.
        linear_ticks = MaxNLocator(8, steps=[1, 2, 5, 10]).tick_values(*ax.get_xlim())
        candidates = np.outer(np.logspace(-3, 2, 6), [1, 2, 5]).ravel() if high - low > 2 else linear_ticks
        ticks = [x for x in candidates if math.exp(low) <= x <= math.exp(high)]
        ax.set_xticks(ticks, [f"{x:.10g}" for x in ticks])
    ax.set_xticks([], minor=True)
    ax.axvline(1, gid="reference", **style.REFERENCE_LINE)
    title = "Marker screen" + (f": {rows[0].outcome}" if len(screen.outcomes) > 1 else "")
    style.set_labels(ax, style.wrap_text(title, 50), format_ratio_label(screen, rows))


def plot_volcano(screen: MarkerScreen, ax: Axes | None, rows: Sequence[MarkerResult]) -> Axes:
    ax, shown = style.prepare_axes(ax, (6.5, 5.0)), [row for row in rows if 0 < row.ratio < math.inf]
    ratios, heights = np.array([row.ratio for row in shown]), -np.log10([max(row.pvalue, 1e-300) for row in shown])
    n_significant = sum(row.pvalue_adjusted <= screen._alpha for row in shown)  # These rows come first.
    _set_ratio_axis(ax, screen, rows, ratios.tolist())
    ax.scatter(ratios[n_significant:], heights[n_significant:], 10, style.GREY, alpha=0.5, linewidths=0, gid="other")
    ax.scatter(ratios[:n_significant], heights[:n_significant], 18, style.BLUE, linewidths=0, gid="significant")
    ax.set(
        ylim=(0, top := 1.08 * heights.max(initial=2)), ylabel="\N{MINUS SIGN}log\N{SUBSCRIPT ONE}\N{SUBSCRIPT ZERO} p"
    )
    label_height, centre = math.inf, math.sqrt(math.prod(ax.get_xlim()))
    for row, height in zip(shown[: min(n_significant, _MAX_LABELS)], heights, strict=False):
        if label_height - height >= _LABEL_SPACING * top:  # Otherwise it could overlap the label above.
            label_height, (offset, alignment) = height, (-5, "right") if row.ratio > centre else (5, "left")
            name, options = fmt.truncate_text(str(row.marker), 24), {"va": "center", **style.LITERAL_TEXT}
            ax.annotate(
                name,
                (row.ratio, height),
                (offset, 0),
                textcoords="offset points",
                ha=alignment,
                fontsize="small",
                **options,
            )
    sentences = [f"Blue: significant at a {format_threshold(screen)}"]
    if n_omitted := len(rows) - len(shown):
        sentences.append(f"Not shown: {fmt.pluralize(n_omitted, 'marker')} without a ratio")
    add_footnote(ax, sentences)
    return ax


def plot_forest(screen: MarkerScreen, ax: Axes | None, rows: Sequence[MarkerResult]) -> Axes:
    ax = style.prepare_axes(ax, (7.0, 1.6 + 0.24 * len(rows)))
    _set_ratio_axis(ax, screen, rows, [x for row in rows for x in (row.ratio_low, row.ratio_high)])
    for y, row in enumerate(rows):
        color = style.BLUE if row.pvalue_adjusted <= screen._alpha else style.GREY
        draw_interval(ax, y, row.ratio, (row.ratio_low, row.ratio_high), color=color, marker="s", markersize=4.5)
        annotate_row(ax, y, format_ratio(row), right=True)
        if y % 2 == 0:
            shade_rows(ax, y, y)
    annotate_row(ax, -1, f"Ratio ({fmt.format_percent(screen.confidence_level)} CI)", right=True, weight="bold")
    label_rows(ax, [fmt.truncate_text(str(row.marker), 32) for row in rows], fontsize="small")
    add_footnote(ax, [f"Blue: significant at a {format_threshold(screen)}", SELECTION_CAVEAT])
    return ax
