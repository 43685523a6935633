"""Beeswarm plot of SHAP values, and bar chart of feature contributions to the IDI."""

from collections.abc import Sequence

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import LinearSegmentedColormap

from .. import formatting as fmt
from ..arguments import check_count
from ..arrays import Floats, Ints
from . import style

_MAX_ROWS = 200
_MAX_VECTOR_POINTS = 500  # per row; larger rows are rasterised to keep PDFs fast to open
_N_BINS = 100
_HALF_HEIGHT = 0.4  # of a swarm, in y units
_MIN_LAYERS = 4  # keeps a sparse swarm close to its row


def _prepare_feature_axes(ax: Axes | None, n_rows: int) -> Axes:
    return style.prepare_axes(ax, (6.8, max(1.3 + 0.3 * n_rows, 2.4)))


def _label_feature_rows(ax: Axes, names: Sequence[str]) -> None:
    """Set the y tick labels, from bottom to top."""
    texts = [style.wrap_text(name) for name in names]
    ax.set_yticks(range(len(texts)), texts, fontsize="medium", **style.LITERAL_TEXT)
    ax.tick_params(axis="y", length=0)


def _select_top_features(importances: Floats, max_features: int) -> tuple[Ints, Ints, str]:
    """Return the indices of the top features, those of the remainder, and the latter's label."""
    max_rows = check_count("max_features", max_features, 2, _MAX_ROWS)
    order = np.argsort(-importances, kind="stable")
    top_indices, other_indices = np.split(order, [max_rows if len(importances) <= max_rows else max_rows - 1])
    return top_indices, other_indices, f"Sum of {len(other_indices):,} other features"


def _compute_swarm_offsets(values: Floats, edges: Floats) -> Floats:
    """Return y offsets that stack the points of each bin alternately above and below the row."""
    index_in_bin = pd.Series(values).groupby(np.digitize(values, edges)).cumcount().to_numpy()
    layer = (index_in_bin + 1) // 2 * np.where(index_in_bin % 2, 1, -1)
    return _HALF_HEIGHT * layer / max(layer.max(), _MIN_LAYERS)


def _scale_color_values(feature_values: Floats) -> Floats:
    """Scale the 5th to 95th percentiles to [0, 1], so that outliers do not dominate the colours."""
    finite = feature_values[np.isfinite(feature_values)]
    if not len(finite) or finite.min() == finite.max():
        return np.full(len(feature_values), np.nan)
    low, high = np.percentile(finite, [5, 95])
    return np.interp(feature_values, (low, high) if low < high else (finite.min(), finite.max()), (0, 1))


def plot_beeswarm(
    shap_values: Floats, feature_values: Floats, names: list[str], ax: Axes | None, max_features: int
) -> Axes:
    top_indices, other_indices, other_label = _select_top_features(np.abs(shap_values).mean(axis=0), max_features)
    rows = [(names[j], shap_values[:, j], _scale_color_values(feature_values[:, j])) for j in top_indices]
    if len(other_indices):
        rows.append((other_label, shap_values[:, other_indices].sum(axis=1), np.full(len(shap_values), np.nan)))
    labels, effects, color_values = zip(*rows[::-1], strict=True)

    ax = _prepare_feature_axes(ax, len(rows))
    base_colormap = LinearSegmentedColormap.from_list("value", [style.BLUE, style.PURPLE, style.ORANGE])
    colormap = base_colormap.with_extremes(bad=style.GREY)
    edges = np.histogram_bin_edges(effects, _N_BINS)
    # In a table sorted by outcome, the last rows would otherwise hide the first.
    order = np.random.default_rng(0).permutation(len(shap_values))
    for row_index, (effect, color_value) in enumerate(zip(effects, color_values, strict=True)):
        x = effect[order]
        y = row_index + _compute_swarm_offsets(x, edges)
        points = ax.scatter(x, y, 9, color_value[order], cmap=colormap, plotnonfinite=True)
        points.set(clim=(0, 1), linewidth=0, rasterized=len(x) > _MAX_VECTOR_POINTS)
    colorbar = ax.figure.colorbar(points, ax=ax, aspect=40, pad=0.02)
    colorbar.set_ticks([0, 1], labels=["Low", "High"])
    colorbar.set_label("Feature value", labelpad=-14)
    ax.axvline(0, **style.REFERENCE_LINE)
    ax.set_ylim(-0.7, len(rows) - 0.3)
    _label_feature_rows(ax, labels)
    style.set_labels(ax, "SHAP values", "Effect on the predicted risk")
    style.limit_x_ticks(ax)
    return ax


def plot_contributions(contributions: pd.Series, ax: Axes | None, max_features: int) -> Axes:
    top_indices, other_indices, other_label = _select_top_features(contributions.abs().to_numpy(), max_features)
    rows = [(str(name), contribution) for name, contribution in contributions.iloc[np.sort(top_indices)].items()]
    if len(other_indices):
        rows.append((other_label, contributions.iloc[other_indices].sum()))
    names, widths = zip(*rows[::-1], strict=True)

    ax = _prepare_feature_axes(ax, len(names))
    colors = [style.OLD_STYLE.color if width < 0 else style.NEW_STYLE.color for width in widths]
    bars = ax.barh(range(len(names)), widths, height=0.7, color=colors)
    decimals = fmt.choose_decimals(*widths, min_decimals=4)
    ax.bar_label(bars, [fmt.format_number(w, decimals) for w in widths], padding=3, fontsize="small")
    ax.axvline(0, **style.REFERENCE_LINE)
    ax.use_sticky_edges = False  # leave a margin for a label next to 0
    ax.margins(x=0.25, y=0.02)
    _label_feature_rows(ax, names)
    title = f"IDI of {fmt.format_number(contributions.sum(), decimals)}, by feature"
    style.set_labels(ax, title, "Share of the IDI (positive favours the new model)")
    style.limit_x_ticks(ax)
    return ax
