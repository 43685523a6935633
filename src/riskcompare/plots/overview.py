"""Multi-panel overview figure of a comparison, sized for a journal page."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from ..arguments import check_choice
from ..report.labels import describe_rows, describe_validation
from ..report.rows import is_yes_no
from ..results import Comparison
from . import style
from .curves import plot_calibration, plot_decision_curve, plot_precision_recall, plot_roc
from .forest import compute_differences_height, plot_differences
from .panels import build_plotted_models, has_long_names, require_risk_result
from .reclassification import plot_reclassification, plot_risks

_PANELS: dict[str, Sequence[Callable[..., Axes]]] = {
    "roc": [plot_roc],
    "precision_recall": [plot_precision_recall],
    "calibration": [plot_calibration],
    "decision_curve": [plot_decision_curve],
    "reclassification": [partial(plot_reclassification, which=c) for c in ("events", "nonevents")],
    "risks": [plot_risks],
    "differences": [plot_differences],
}
_FULL_WIDTH_PANELS = ("reclassification", "differences")
_RISK_PANELS = ("calibration", "decision_curve")
_DEFAULT_PANELS = {
    "risk": ("roc", "precision_recall", "calibration", "decision_curve", "differences"),
    "score": ("roc", "precision_recall", "reclassification", "differences"),
}
_ALL_PANELS = ("roc", "precision_recall", *_RISK_PANELS, "reclassification", "risks", "differences")
# In inches: a column of a two-column page, a row of panels, and a line of the heading.
_COLUMN_WIDTH, _ROW_HEIGHT, _LINE_HEIGHT = 3.6, 2.8, 0.14
_FONT_SIZE = 8.0
_PRINT_RC_PARAMS: Any = {"font.size": _FONT_SIZE, "lines.linewidth": 1.2, "lines.markersize": 4.5}


def _check_panels(result: Comparison, panels: object) -> list[str]:
    scale = "risk" if result._get_risk_sides() else "score"
    if panels is None:
        return [*_DEFAULT_PANELS["score" if is_yes_no(result) else scale]]
    if isinstance(panels, str) and panels == "all":
        return [name for name in _ALL_PANELS if scale == "risk" or name not in _RISK_PANELS]
    requested = [panels] if isinstance(panels, str) or not isinstance(panels, Iterable) else [*panels]
    unprefixed = (name.removeprefix("plot_") if isinstance(name, str) else name for name in requested)
    names = [check_choice("panels", name, _PANELS) for name in unprefixed]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"panels must name at least one panel, and each only once; got {requested!r}.")
    for name in names:
        if name in _RISK_PANELS:
            require_risk_result(getattr(result, name), name)
    return names


def _arrange_panels(names: Sequence[str]) -> list[list[str]]:
    """Return the panel names grouped into rows of up to two half-width panels, in order."""
    rows: list[list[str]] = []
    for name in names:
        if rows and len(rows[-1]) == 1 and {rows[-1][0], name}.isdisjoint(_FULL_WIDTH_PANELS):
            rows[-1].append(name)
        else:
            rows.append([name])
    return rows


def _compute_row_height(result: Comparison, row: Sequence[str]) -> float:
    if "differences" in row:
        return compute_differences_height(result, _FONT_SIZE)
    top_legend_panels = {"risks", "reclassification"}  # their legend is above the axes
    n_lines = 3 if top_legend_panels.intersection(row) else 0
    if has_long_names(result) and not top_legend_panels.issuperset(row):
        n_lines += 3 + sum(model.format_legend_label().count("\n") + 1 for model in build_plotted_models(result))
    return _ROW_HEIGHT + _LINE_HEIGHT * n_lines


def _format_heading(result: Comparison, n_columns: int) -> str:
    old, new = result.names
    heading = f"{new} against {old}: {describe_rows(result.design)}"
    if result.settings.n_imputations:
        heading += f", pooled over {result.settings.n_imputations:,} imputations"
    if result.validation:
        heading += f"\nEvaluated by {describe_validation(result.validation)}"
    return style.wrap_text(heading, 55 * n_columns)


def plot_overview(result: Comparison, panels: object = None) -> Figure:
    names = _check_panels(result, panels)
    rows, n_columns = (_arrange_panels(names), 2 if len(names) > 1 or names[0] in _FULL_WIDTH_PANELS else 1)
    heights, heading = ([_compute_row_height(result, row) for row in rows], _format_heading(result, n_columns))
    # A notebook's first figure turns on interactive mode, which leaving rc_context would undo.
    figure = style.create_figure((n_columns * _COLUMN_WIDTH, sum(heights) + _LINE_HEIGHT * len(heading.split("\n"))))
    with style.import_pyplot().rc_context(_PRINT_RC_PARAMS):
        # Each row is laid out alone, so that the forest plot's labels do not narrow the others.
        figure.set_layout_engine("constrained", h_pad=0.07, w_pad=0.06)
        page_grid = figure.add_gridspec(len(rows), 1, height_ratios=heights)
        for row_index, row in enumerate(rows):
            row_grid = page_grid[row_index].subgridspec(1, 1 if "differences" in row else n_columns, wspace=0.05)
            for i, draw_panel in enumerate(draw_panel for name in row for draw_panel in _PANELS[name]):
                draw_panel(result, figure.add_subplot(row_grid[i]))
        for letter, ax in zip("ABCDEFGH", figure.axes, strict=False):
            for panel_ax in (ax, *ax.child_axes):
                panel_ax.tick_params(labelsize=0.875 * _FONT_SIZE)  # includes later ticks
            if len(figure.axes) > 1:
                title: Any = next(a for a in ax.get_children() if a.get_gid() == "title")
                title.set_text(style.wrap_text(f"{letter}  {title.get_text()}", 44))
        figure.suptitle(heading, fontsize="medium", **style.LITERAL_TEXT)
    return figure
