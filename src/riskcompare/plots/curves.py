"""ROC, precision-recall, calibration and decision curve plots."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from .. import formatting as fmt
from ..arguments import check_flag, check_proportion
from ..arrays import Floats
from ..report.rows import format_cell
from ..results import Calibration, CalibrationCurve, Comparison, DecisionCurve, Estimate, RocCurve
from ..results.curves import BENEFIT_LABELS
from . import panels, style
from .panels import (
    LabelledPoints,
    add_panel_legend,
    build_plotted_models,
    compute_risk_limits,
    draw_cutoff_lines,
    format_corrected_labels,
    format_cutoffs_label,
    format_title,
    get_apparent_result,
    has_long_names,
    label_points,
    prepare_panel_axes,
    require_risk_result,
    select_displayed_cutoffs,
)

_UNIT_LIMITS = (-0.03, 1.03)
# Maximum change in area caused by thinning a curve, as a fraction of the curve's height.
_ROC_AREA_TOLERANCE, _STEP_AREA_TOLERANCE = 0.001, 0.002


def _format_area(label: str, estimate: Estimate, curve_area: float, tolerance: float) -> str:
    """Return the legend text for ``estimate``, or for ``curve_area`` if the two differ.

    A mean over folds, for example, need not equal the area under a curve of pooled risks.
    """
    if abs(curve_area - estimate.estimate) <= tolerance:
        return f"{label} {format_cell(estimate)}"
    return f"{label} {fmt.format_number(curve_area, fmt.choose_decimals(curve_area))} as drawn"


def draw_rocs(ax: Axes, curves: Iterable[tuple[style.PlottedModel, RocCurve, Estimate]]) -> style.LegendEntries:
    """Draw ROC curves and return legend entries with their AUCs. Adds no title or legend."""
    ax.plot([0, 1], [0, 1], **style.REFERENCE_LINE)
    entries: style.LegendEntries = []
    for model, curve, auc in curves:
        (line,) = ax.plot(curve.fpr, curve.tpr, **model.get_line_options())
        area = float(np.trapezoid(curve.tpr, curve.fpr))
        entries.append((line, model.format_legend_label(_format_area("AUC", auc, area, _ROC_AREA_TOLERANCE))))
    ax.set(xlim=_UNIT_LIMITS, ylim=_UNIT_LIMITS, xlabel="1 - specificity", ylabel="Sensitivity")
    return entries


def _mark_cutoffs(ax: Axes, result: Comparison, model: style.PlottedModel) -> LabelledPoints:
    pairs = (result.classification.by_cutoff[cutoff] for cutoff in select_displayed_cutoffs(result))
    classifications = [getattr(pair, model.gid) for pair in pairs]
    points = [(r.fp / (r.fp + r.tn), r.tp / (r.tp + r.fn)) for r in classifications]
    color, marker, _ = model.style
    ax.plot(*np.transpose(points), marker, color=color, zorder=3, gid=f"{model.gid} cutoffs")
    return color, points, [*select_displayed_cutoffs(result, model.gid).values()]


def plot_roc(result: Comparison, ax: Axes | None) -> Axes:
    ax, apparent = prepare_panel_axes(result, ax), get_apparent_result(result)
    models = panels.build_plotted_models(
        result, panels.format_corrected_labels(result, "AUC", partial(getattr, result.auc))
    )
    curves = (apparent.roc.old, apparent.roc.new)
    entries = draw_rocs(ax, zip(models, curves, (apparent.auc.old, apparent.auc.new), strict=True))
    marks = [_mark_cutoffs(ax, apparent, model) for model in models]
    entries.append((ax.plot([], [], "o", color=style.GREY)[0], format_cutoffs_label(apparent)))
    ax.set_ylim(-0.03, 1.09)
    label_points(ax, marks, [np.column_stack([curve.fpr, curve.tpr]) for curve in curves])
    style.set_title(ax, format_title(result, "ROC curve"))
    add_panel_legend(ax, result, entries, "lower right" if apparent.auc.new.estimate >= 0.5 else "best")
    return ax


def draw_precision_recalls(
    ax: Axes, curves: Iterable[tuple[style.PlottedModel, RocCurve, Estimate]], n_events: int
) -> style.LegendEntries:
    """Draw precision-recall curves and return legend entries with their areas. Adds no title or legend."""
    entries: style.LegendEntries = []
    max_precision, min_recall = 0.0, np.clip(4 / n_events, 0.02, 0.1)
    for model, curve, estimate in curves:
        # Steps, as their area is the average precision; straight lines would overstate it.
        (line,) = ax.plot(curve.sensitivity, curve.precision, drawstyle="steps-pre", **model.get_line_options())
        area = float(np.nansum(np.diff(curve.sensitivity) * curve.precision[1:]))
        tolerance = _STEP_AREA_TOLERANCE * np.nanmax(curve.precision)
        entries.append((line, model.format_legend_label(_format_area("AP", estimate, area, tolerance))))
        # With a rare outcome, a spike from the first few rows would dominate the y range.
        max_precision = max(max_precision, np.nanmax(curve.precision[curve.sensitivity >= min_recall]))
    entries.append((ax.axhline(curve.precision[-1], gid="rate", **style.REFERENCE_LINE), "Event rate"))
    ax.set(xlim=_UNIT_LIMITS, ylim=compute_risk_limits(min(1.0, 1.5 * max_precision)))
    ax.set(xlabel="Recall (sensitivity)", ylabel="Precision (PPV)")
    return entries


def plot_precision_recall(result: Comparison, ax: Axes | None) -> Axes:
    ax, apparent = prepare_panel_axes(result, ax), get_apparent_result(result)
    corrected_labels = panels.format_corrected_labels(result, "AP", partial(getattr, result.average_precision))
    curves = (
        (model, getattr(apparent.precision_recall, model.gid), getattr(apparent.average_precision, model.gid))
        for model in build_plotted_models(result, corrected_labels)
    )
    entries = draw_precision_recalls(ax, curves, result.n_events)
    style.set_title(ax, format_title(result, "Precision-recall"))
    add_panel_legend(ax, result, entries)
    return ax


_HISTOGRAM_HEIGHT = 0.11  # height of each class's histogram, as a fraction of the curves' y range


def _draw_calibration_curve(ax: Axes, model: style.PlottedModel, curve: CalibrationCurve) -> Any:
    """Draw one calibration curve and return its legend handle."""
    color, marker, linestyle = model.style
    limits = (curve.ci_low, curve.ci_high)
    ax.vlines(curve.predicted, *limits, color=color, lw=1, alpha=0.5, gid=f"{model.gid} intervals")
    ax.plot(curve.predicted, curve.observed, marker, c=color, ms=4, zorder=3, gid=model.gid)
    # A line between the two risks of a binary test would imply intermediate risks.
    has_smooth_curve = len(curve.smooth_predicted) > 3
    if has_smooth_curve:
        x, y = curve.smooth_predicted, curve.smooth_observed
        # Past the last bin few rows support the curve, so it is drawn with low opacity.
        tail_start = min(int(x.searchsorted(curve.predicted[-1])), len(x) - 2)
        ax.plot(x[: tail_start + 1], y[: tail_start + 1], c=color, ls=linestyle, gid=f"{model.gid} smooth")
        ax.plot(x[tail_start:], y[tail_start:], c=color, ls=linestyle, alpha=0.35, gid=f"{model.gid} tail")
    return ax.plot([], [], c=color, marker=marker, ms=4, ls=linestyle if has_smooth_curve else "none")[0]


def _format_calibration_label(model: style.PlottedModel, calibration: Calibration) -> str:
    """Return a compact legend label with the ICI, slope and intercept, where defined."""
    coefficients = (("slope", calibration.slope), ("intercept", calibration.intercept))
    texts = [f"{k} {round(e.estimate, 2) + 0:.2f}" for k, e in coefficients if not math.isnan(e.estimate)]
    if calibration.ici is not None:
        ici = format_cell(calibration.ici, interval=False)
        return model.format_legend_label(", ".join(texts), suffix=f": ICI {ici}")
    return model.format_legend_label(", ".join(texts))


def _compute_max_displayed_risk(curve: CalibrationCurve) -> float:
    """Return the highest risk to display, excluding a long tail in the last histogram bin."""
    edges = curve.histogram_edges
    histogram_limit = curve.smooth_predicted[-1] if edges is None else edges[-2] + edges[1]
    return float(max(histogram_limit, curve.predicted[-1]))


def _draw_histograms(ax: Axes, curves: Sequence[tuple[style.PlottedModel, CalibrationCurve]], y_max: float) -> None:
    """Draw risk histograms below y=0: events upwards, non-events downwards, scaled per class."""
    histograms = [
        (model, curve.histogram / curve.histogram_edges[1], curve.histogram_edges[1])
        for model, curve in curves
        if curve.histogram is not None and curve.histogram_edges is not None
    ]
    if not histograms:
        return
    height, baseline = _HISTOGRAM_HEIGHT * y_max, -(_HISTOGRAM_HEIGHT + 0.04) * y_max
    for class_index, (name, sign) in enumerate((("Events", 1), ("Non-events", -1))):
        max_density = max(density[class_index].max() for _, density, _ in histograms)
        for model, density, bin_width in histograms:
            y = baseline + sign * height * np.append(density[class_index], 0) / max_density
            fill_options: Any = {"color": model.style.color, "gid": f"{model.gid} {name.lower()}"}
            ax.fill_between(bin_width * np.arange(len(y)), baseline, y, step="post", lw=0, alpha=0.45, **fill_options)
        text_options: Any = {"ha": "right", "va": "center", "transform": ax.get_yaxis_transform()}
        ax.text(1, baseline + 0.6 * sign * height, name, size="small", color=style.GREY, **text_options)
    ax.axhline(baseline, color=ax.get_facecolor(), linewidth=0.8)
    ticks = ax.yaxis.get_major_locator().tick_values(0, y_max)
    ax.set_yticks([tick for tick in ticks if 0 <= tick <= 1.04 * y_max])
    ax.set_ylim(baseline - 1.1 * height, 1.04 * y_max)


def draw_calibrations(ax: Axes, calibrations: Sequence[tuple[style.PlottedModel, Calibration]]) -> style.LegendEntries:
    """Draw calibration curves and return their legend entries. Adds no title or legend."""
    entries = [
        (_draw_calibration_curve(ax, m, calibration.curve), _format_calibration_label(m, calibration))
        for m, calibration in calibrations
    ]
    curves = [calibration.curve for _, calibration in calibrations]
    x_max = max(map(_compute_max_displayed_risk, curves))
    visible_values = [[*c.ci_high, *c.observed, *c.smooth_observed[c.smooth_predicted <= x_max]] for c in curves]
    y_max = float(np.nanmax([x_max, *np.concatenate(visible_values)])) or 1.0
    ax.plot([0, 1], [0, 1], gid="perfect", **style.REFERENCE_LINE)
    # Equal axes keep the diagonal at 45 degrees, unless wide intervals would compress the risks.
    ax.set(xlim=compute_risk_limits(y_max if x_max > y_max / 2 else x_max), ylim=compute_risk_limits(y_max))
    ax.locator_params(nbins=6, steps=[1, 2, 5, 10])
    _draw_histograms(ax, [(model, calibration.curve) for model, calibration in calibrations], y_max)
    level = fmt.format_percent(calibrations[0][1].slope.confidence_level)
    ax.set(xlabel="Predicted risk", ylabel=f"Observed risk ({level} CI)")
    return entries


def plot_calibration(result: Comparison, ax: Axes | None) -> Axes:
    calibrations = require_risk_result(get_apparent_result(result).calibration, "calibration")
    ax = prepare_panel_axes(result, ax)
    corrected_labels = format_corrected_labels(
        result, "slope", lambda side: getattr(getattr(result.calibration, side), "slope", None)
    )
    models = zip(build_plotted_models(result, corrected_labels), (calibrations.old, calibrations.new), strict=True)
    entries = draw_calibrations(ax, [(model, calibration) for model, calibration in models if calibration])
    if not has_long_names(result):  # extend the y axis for the legend, which may have extra lines
        ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= ax.get_ylim()[1]])
        ax.set_ylim(top=ax.get_ylim()[1] * (1.1 if result.apparent is None else 1.3))
    style.set_title(ax, format_title(result, "Calibration"))
    add_panel_legend(ax, result, entries, "upper left", frameon=False)
    return ax


_MIN_BENEFIT_FRACTION = 0.15  # net benefit below this fraction of a perfect model's is negligible

# A model, its values at the thresholds, and its optional confidence band.
type BenefitCurve = tuple[style.PlottedModel, Floats, Floats | None]


def compute_threshold_range(
    thresholds: Floats, benefits: Sequence[Floats], treat_all: Floats, cutoffs: Iterable[float] = ()
) -> tuple[float, float]:
    """Return a threshold range that covers the cutoffs and all non-negligible net benefit."""
    # The maximum net benefit is the event rate, attained by treat-all at threshold 0.
    event_rate = float(np.nanmax(treat_all))
    max_useful_threshold = thresholds[np.max(benefits, axis=0) > _MIN_BENEFIT_FRACTION * event_rate].max(initial=0.0)
    visible_cutoffs = [cutoff for cutoff in cutoffs if cutoff <= thresholds[-1]]
    x_max = 1.15 * max(
        max_useful_threshold, 1.5 * event_rate, thresholds[min(4, len(thresholds) - 1)], *visible_cutoffs
    )
    return float(thresholds[0]), float(min(x_max, thresholds[-1]))


def check_threshold_range(raw_range: Any, thresholds: Floats) -> tuple[float, float]:
    if np.ndim(raw_range) != 1 or len(raw_range) != 2:
        raise TypeError(f"thresholds must be a range, as in (0.05, 0.3); got {raw_range!r}.")
    low, high = (check_proportion("thresholds", limit) for limit in raw_range)
    if low >= high:
        raise ValueError(f"thresholds must be (low, high) with low < high; got {raw_range!r}.")
    if np.count_nonzero((low <= thresholds) & (thresholds <= high)) < 2:
        raise ValueError(
            f"thresholds={raw_range!r} contains fewer than 2 of the curve's {len(thresholds)} "
            f"points, which range from {thresholds[0]:g} to {thresholds[-1]:g}. Widen the range, "
            "or call decision_curve with the required thresholds."
        )
    return low, high


def draw_benefits(
    ax: Axes, curve: DecisionCurve, benefits: Sequence[BenefitCurve], threshold_range: tuple[float, float]
) -> style.LegendEntries:
    """Draw ``benefits`` on the thresholds and scale of ``curve``, and return legend entries.

    The caller adds the title and the legend.
    """
    thresholds, is_interventions_avoided = (curve.thresholds, curve.measure == "interventions_avoided")
    entries: style.LegendEntries = []
    upper_curves = [] if is_interventions_avoided else [curve.treat_all]
    for model, values, band in benefits:
        entries.append((ax.plot(thresholds, values, **model.get_line_options())[0], model.format_legend_label()))
        upper_curves.append(values if band is None else band[1])
        if band is not None:
            band_options: Any = {"color": model.style.color, "alpha": 0.15, "gid": f"{model.gid} band"}
            ax.fill_between(thresholds, band[0], band[1], linewidth=0, **band_options)
    (treat_all,) = ax.plot(thresholds, curve.treat_all, "-.", c=style.GREY, lw=1, zorder=1, gid="treat all")
    entries.append((treat_all, "Treat all"))
    if not is_interventions_avoided:
        entries.append((ax.axhline(0, gid="treat none", **style.REFERENCE_LINE), "Treat none"))
    in_range = (threshold_range[0] <= thresholds) & (thresholds <= threshold_range[1])
    y_max = float(np.nanmax(np.array(upper_curves)[:, in_range], initial=0)) or 1.0
    y_min = np.nanmin([values[in_range] for _, values, _ in benefits], initial=0)
    # Net harm is unbounded near thresholds 0 and 1, so the lower limit is clipped.
    ax.set(xlim=threshold_range, ylim=(np.clip(1.1 * y_min, -0.4 * y_max, -0.1 * y_max), 1.05 * y_max))
    style.limit_x_ticks(ax)
    label = "Net share of interventions avoided" if is_interventions_avoided else BENEFIT_LABELS[curve.measure]
    if curve.confidence_level and any(band is not None for _, _, band in benefits):
        label = style.wrap_text(f"{label} ({fmt.format_percent(curve.confidence_level)}\N{NO-BREAK SPACE}CI)", 36)
    ax.set(xlabel="Risk threshold", ylabel=label)
    return entries


def plot_decision_curve(
    result: Comparison, ax: Axes | None, thresholds: object = None, measure: str = "net_benefit", bands: bool = True
) -> Axes:
    apparent = get_apparent_result(result)
    net_benefit_curve = require_risk_result(apparent.decision_curve, "decision_curve")
    curve, show_bands = net_benefit_curve._select_measure(measure), check_flag("bands", bands)
    # A cut-off selected from the data does not express a clinical trade-off, so it is not marked.
    cutoffs = select_displayed_cutoffs(apparent, curve._model_names[-1]) if apparent.net_benefit else {}
    if thresholds is None:
        threshold_range = compute_threshold_range(
            net_benefit_curve.thresholds,
            [getattr(net_benefit_curve, name) for name in curve._model_names],
            net_benefit_curve.treat_all,
            cutoffs,
        )
    else:
        threshold_range = check_threshold_range(thresholds, curve.thresholds)
    ax = prepare_panel_axes(result, ax)
    benefits = [
        (model, getattr(curve, model.gid), getattr(curve, f"{model.gid}_ci") if show_bands else None)
        for model in build_plotted_models(result)
        if model.gid in curve._model_names
    ]
    entries = draw_benefits(ax, curve, benefits, threshold_range)
    if cutoff_line := draw_cutoff_lines(ax, cutoffs):
        entries.append((cutoff_line, format_cutoffs_label(apparent)))
    style.set_title(ax, format_title(result, "Decision curve"))
    legend_location = "upper left" if curve.measure == "interventions_avoided" else "upper right"
    add_panel_legend(ax, result, entries, legend_location)
    return ax
