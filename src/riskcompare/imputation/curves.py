"""Mean curves over imputations, whose areas are the pooled estimates."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from ..arrays import Floats, compute_prefix_sums, ignore_float_errors, subsample_evenly
from ..inference.rubin import apply_rubin_rules, average_imputations
from ..results import CalibrationCurve, DecisionCurve, RiskScatter, RocCurve
from .consistency import collect_attribute, require_same

_MAX_GRID_POINTS = 2000


def _merge_grids(grids: Sequence[Floats]) -> Floats:
    """Return the union of ``grids``, thinned to a size independent of the number of grids."""
    max_points = max(_MAX_GRID_POINTS, *map(len, grids))
    return subsample_evenly(np.unique(np.concatenate(grids)), max_points)


def _average_interpolated(grid_points: Floats, xs: Sequence[Floats], ys: Sequence[Floats]) -> Floats:
    return average_imputations([np.interp(grid_points, x, y) for x, y in zip(xs, ys, strict=True)])


def _make_field_averager(curves: Sequence[RocCurve], rows: Sequence[Floats]) -> Callable[[str], Floats]:
    return lambda name: average_imputations([getattr(c, name)[i] for c, i in zip(curves, rows, strict=True)])


@ignore_float_errors
def average_roc_curves(curves: Sequence[RocCurve]) -> RocCurve:
    """Average ROC curves at fixed TPR + FPR, where they are continuous and the area is linear."""
    diagonal_coordinates = [curve.tpr + curve.fpr for curve in curves]
    grid_points = _merge_grids(diagonal_coordinates)
    sensitivity = _average_interpolated(grid_points, diagonal_coordinates, [curve.sensitivity for curve in curves])
    specificity = _average_interpolated(grid_points, diagonal_coordinates, [curve.specificity for curve in curves])
    event_rate = average_imputations([curve.precision[-1] for curve in curves])
    true_positives, false_positives = event_rate * sensitivity, (1 - event_rate) * (1 - specificity)
    threshold_indices = [
        coordinates.searchsorted(grid_points).clip(max=len(coordinates) - 1) for coordinates in diagonal_coordinates
    ]
    return RocCurve(
        thresholds=_make_field_averager(curves, threshold_indices)("thresholds"),
        sensitivity=sensitivity,
        specificity=specificity,
        precision=true_positives / (true_positives + false_positives),
    )


def average_precision_recall_curves(curves: Sequence[RocCurve]) -> RocCurve:
    """Average precision at each recall, so that the area equals the mean of the areas."""
    grid_points = _merge_grids([curve.sensitivity for curve in curves])
    # The last point, where every row is classified positive, gives the event rate.
    mean = _make_field_averager(curves, [np.append(c.sensitivity.searchsorted(grid_points), -1) for c in curves])
    return RocCurve(
        thresholds=mean("thresholds"),
        sensitivity=np.append(grid_points, 1.0),
        specificity=mean("specificity"),
        precision=mean("precision"),
    )


def _pool_confidence_band(values: Floats, low: Floats, high: Floats, confidence_level: float) -> Floats:
    """Return pointwise limits, pooling the standard error implied by each side by Rubin's rules."""
    z = ndtri((1 + confidence_level) / 2)
    lower, upper = (apply_rubin_rules(values, ((limit - values) / z) ** 2) for limit in (low, high))
    return average_imputations(values) + z * np.array([-np.sqrt(lower.variance), np.sqrt(upper.variance)])


def average_decision_curves(curves: Sequence[DecisionCurve]) -> DecisionCurve:
    """Average at the first curve's thresholds, within the range common to all curves."""
    first, grids = curves[0], [curve.thresholds for curve in curves]
    grid_points = grids[0][(grids[0] >= max(g[0] for g in grids)) & (grids[0] <= min(g[-1] for g in grids))]

    def interpolate_curves(values: Sequence[Floats]) -> Floats:
        return np.array(
            [np.interp(grid_points, grid, curve_values) for grid, curve_values in zip(grids, values, strict=True)]
        )

    models = require_same("the models of the decision curve", collect_attribute(curves, "_model_names"))
    benefits = {name: interpolate_curves(collect_attribute(curves, name)) for name in (*models, "treat_all")}
    pooled_values: dict[str, Any] = {name: average_imputations(values) for name, values in benefits.items()}
    if first.confidence_level is not None:
        level = require_same("confidence_level", collect_attribute(curves, "confidence_level"))
        for model in models:
            low, high = map(interpolate_curves, zip(*collect_attribute(curves, f"{model}_ci"), strict=True))
            pooled_values[f"{model}_ci"] = _pool_confidence_band(benefits[model], low, high, level).clip(max=1)
    for name in ("standardised", "interventions_avoided"):
        if getattr(first, name) is not None:
            pooled_values[name] = average_decision_curves(collect_attribute(curves, name))
    return replace(first, thresholds=grid_points, **pooled_values)


def _rebin_totals(totals: Floats, edges: Floats, new_edges: Floats) -> Floats:
    """Redistribute bin totals to ``new_edges``, assuming a uniform density within each bin."""
    return np.diff(np.interp(new_edges, edges, compute_prefix_sums(totals)))


def _compute_cumulative_fractions(curve: CalibrationCurve) -> Floats:
    return compute_prefix_sums(curve.n) / curve.n.sum()


def _average_histograms(curves: Sequence[CalibrationCurve]) -> dict[str, Any]:
    if curves[0].histogram is None:
        return {}
    histograms, source_edges = (collect_attribute(curves, "histogram"), collect_attribute(curves, "histogram_edges"))
    edges = np.linspace(np.min(source_edges), np.max(source_edges), len(source_edges[0]))
    pairs = zip(histograms, source_edges, strict=True)
    mean = average_imputations([[_rebin_totals(row, bin_edges, edges) for row in rows] for rows, bin_edges in pairs])
    return {"histogram": mean, "histogram_edges": edges}


@ignore_float_errors
def average_calibration_curves(curves: Sequence[CalibrationCurve], confidence_level: float) -> CalibrationCurve:
    """Average calibration curves, matching bins by quantile to the curve with the fewest bins."""
    coarsest_curve = min(curves, key=lambda curve: len(curve.n))
    edges = _compute_cumulative_fractions(coarsest_curve)

    def rebin_field(curve: CalibrationCurve, name: str) -> Floats:
        source_edges = _compute_cumulative_fractions(curve)
        return _rebin_totals(getattr(curve, name) * np.diff(source_edges), source_edges, edges) / np.diff(edges)

    predicted, observed, *limits = (
        np.array([rebin_field(curve, name) for curve in curves]).clip(0, 1)
        for name in ("predicted", "observed", "ci_low", "ci_high")
    )
    low, high = _pool_confidence_band(observed, limits[0], limits[1], confidence_level).clip(0, 1)
    grids = collect_attribute(curves, "smooth_predicted")
    ranks = np.linspace(0, 1, max(map(len, grids)))
    grid_points = _average_interpolated(ranks, [np.linspace(0, 1, len(grid)) for grid in grids], grids)
    return replace(
        coarsest_curve,
        predicted=average_imputations(predicted),
        observed=average_imputations(observed),
        ci_low=low,
        ci_high=high,
        smooth_predicted=grid_points,
        smooth_observed=_average_interpolated(grid_points, grids, collect_attribute(curves, "smooth_observed")),
        **_average_histograms(curves),
    )


def merge_scatters(scatters: Sequence[RiskScatter]) -> RiskScatter:
    """Return one imputation's number of points, sampled round-robin from all imputations."""

    def interleave_points(points: list[Floats]) -> Floats:
        return np.vstack([imputation_points[i :: len(points)] for i, imputation_points in enumerate(points)])

    return RiskScatter(
        events=interleave_points([scatter.events for scatter in scatters]),
        nonevents=interleave_points([scatter.nonevents for scatter in scatters]),
    )
