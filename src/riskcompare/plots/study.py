"""Plots of all models in a study: curves for one cohort and outcome, and measures by horizon."""

from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes

from ..arguments import check_choice
from ..arrays import Floats
from ..formatting import format_cutoffs, format_values
from ..report.rows import (
    build_study_rows,
    format_cohort_outcome,
    format_confidence_level,
    format_measure_label,
    get_cohort_outcome_keys,
    get_model_names,
)
from ..results import Comparison
from ..results.study import Study
from . import style
from .curves import (
    check_threshold_range,
    compute_threshold_range,
    draw_benefits,
    draw_calibrations,
    draw_precision_recalls,
    draw_rocs,
)
from .panels import format_title, get_apparent_result, has_long_names, require_risk_result

_MAX_MODELS_INSIDE_LEGEND = 4  # with more models, the legend is placed outside the axes


class _ModelResults(NamedTuple):
    """A model, the comparison that holds its curves, and its side ("old" or "new") in it."""

    model: style.PlottedModel
    result: Comparison
    side: str

    def get_field(self, field: str, panel: str = "") -> Any:
        return getattr(require_risk_result(getattr(get_apparent_result(self.result), field), panel), self.side)


class _Panel:
    def __init__(self, study: Study, cohort: object, outcome: str | None) -> None:
        key, names = ((study._resolve_cohort(cohort), study._resolve_outcome(outcome)), get_model_names(study))
        comparisons = study._get_comparisons(*key)
        if not comparisons:
            reason = study.performance[study.reference, *key]["auc"].notes[-1:]
            raise ValueError(" ".join([f"There are no curves for {key[0]!r}.", *reason]))
        self.first_comparison, self.subtitle = (
            next(iter(comparisons.values())),
            format_cohort_outcome(key, get_cohort_outcome_keys(study)),
        )
        self.model_results = [
            _ModelResults(
                style.PlottedModel(name, name, style.get_model_style(i)),
                comparisons.get(name, self.first_comparison),
                "new" if i else "old",
            )
            for i, name in enumerate(names)
        ]

    def exclude_scores(self) -> None:
        """Keep only the models that give risks, if there are any."""
        risk_models = [model for model in self.model_results if model.side in model.result._get_risk_sides()]
        self.model_results = risk_models or self.model_results

    def prepare_axes(self, ax: Axes | None, max_models_inside: int) -> Axes:
        self.legend_inside = len(self.model_results) <= max_models_inside and not any(
            has_long_names(side.result) for side in self.model_results
        )
        height = max(4.6, 0.6 * len(self.model_results))
        return style.prepare_axes(ax, (5.0, 4.6) if self.legend_inside else (7.6, height))

    def add_title_and_legend(self, ax: Axes, title: str, entries: style.LegendEntries, legend_location: str) -> Axes:
        style.set_title(ax, "\n".join(filter(None, [format_title(self.first_comparison, title), self.subtitle])))
        outside_options = {"loc": "upper left", "bbox_to_anchor": (1.02, 1), "borderaxespad": 0}
        style.add_legend(ax, entries, **{"loc": legend_location} if self.legend_inside else outside_options)
        return ax


def plot_roc(study: Study, ax: Axes | None, cohort: object, outcome: str | None) -> Axes:
    panel = _Panel(study, cohort, outcome)
    ax = panel.prepare_axes(ax, _MAX_MODELS_INSIDE_LEGEND)
    entries = draw_rocs(
        ax,
        [
            (model_results.model, model_results.get_field("roc"), model_results.get_field("auc"))
            for model_results in panel.model_results
        ],
    )
    return panel.add_title_and_legend(ax, "ROC curve", entries, "lower right")


def plot_precision_recall(study: Study, ax: Axes | None, cohort: object, outcome: str | None) -> Axes:
    panel = _Panel(study, cohort, outcome)
    ax = panel.prepare_axes(ax, 2)  # The curves leave no corner free for a longer legend.
    curves = (
        (results.model, results.get_field("precision_recall"), results.get_field("average_precision"))
        for results in panel.model_results
    )
    entries = draw_precision_recalls(ax, curves, panel.first_comparison.n_events)
    return panel.add_title_and_legend(ax, "Precision-recall", entries, "best")


def plot_calibration(study: Study, ax: Axes | None, cohort: object, outcome: str | None) -> Axes:
    panel = _Panel(study, cohort, outcome)
    panel.exclude_scores()
    calibrations = [
        (model_results.model, model_results.get_field("calibration", "calibration"))
        for model_results in panel.model_results
    ]
    ax = panel.prepare_axes(ax, 2)  # its entries have three lines
    return panel.add_title_and_legend(ax, "Calibration", draw_calibrations(ax, calibrations), "upper left")


def plot_decision_curve(
    study: Study, ax: Axes | None, cohort: object, outcome: str | None, thresholds: object, measure: str
) -> Axes:
    panel = _Panel(study, cohort, outcome)
    panel.exclude_scores()
    apparent_curves = (
        get_apparent_result(model_results.result).decision_curve for model_results in panel.model_results
    )
    curves = [require_risk_result(curve, "decision_curve") for curve in apparent_curves]
    widest_curve = max(curves, key=lambda curve: curve.thresholds[-1])
    threshold_grid, is_interventions_avoided = (widest_curve.thresholds, measure == "interventions_avoided")

    def interpolate_benefits(scale: str) -> list[Floats]:
        """Interpolate each curve onto the grid. Beyond its last threshold, no row is treated."""
        fill_value = np.nan if scale == "interventions_avoided" else 0.0
        return [
            np.interp(
                threshold_grid,
                curve.thresholds,
                getattr(curve._select_measure(scale), model_results.side),
                right=fill_value,
            )
            for model_results, curve in zip(panel.model_results, curves, strict=True)
        ]

    if thresholds is None:
        threshold_range = compute_threshold_range(
            threshold_grid,
            interpolate_benefits("net_benefit"),
            widest_curve.treat_all,
            panel.first_comparison.net_benefit,
        )
    else:
        threshold_range = check_threshold_range(thresholds, threshold_grid)
    model_benefits = zip(panel.model_results, interpolate_benefits(measure), strict=True)
    benefits = [(model_results.model, values, None) for model_results, values in model_benefits]
    ax = panel.prepare_axes(ax, _MAX_MODELS_INSIDE_LEGEND)
    entries = draw_benefits(ax, widest_curve._select_measure(measure), benefits, threshold_range)
    return panel.add_title_and_legend(
        ax, "Decision curve", entries, "upper left" if is_interventions_avoided else "upper right"
    )


_MAX_ERROR_BAR_HORIZONS = 8  # up to this count, draw ticks and error bars; above it, a band
_DODGE = 0.012  # x offset between adjacent models' bars, as a fraction of the horizon range


def _map_horizons_to_outcomes(study: Study, cohort: str) -> dict[float, str]:
    outcomes = study._get_names("outcome")
    designs = {outcome: study._get_design(cohort, outcome) for outcome in outcomes}
    outcome_by_horizon = {
        design.horizon: name for name, design in designs.items() if design and design.horizon is not None
    }
    if len(outcome_by_horizon) < max(len(outcomes), 2):
        raise ValueError(
            "plot_over_time needs one event at two or more horizons, as outcomes_at gives; this "
            f"study has {format_values(outcomes)}."
        )
    return dict(sorted(outcome_by_horizon.items()))


def plot_over_time(study: Study, ax: Axes | None, measure: str, cohort: str) -> Axes:
    check_choice("measure", measure, {entry.value.measure: None for entry in study._iter_values()})
    horizons, models = _map_horizons_to_outcomes(study, cohort), get_model_names(study)
    ax, times = style.prepare_axes(ax), np.array(list(horizons))
    entries: list[tuple[Artist, str]] = []
    for i, model in enumerate(models):
        color, marker, linestyle = style.get_model_style(i)
        estimates = (study.performance[model, cohort, name].get(measure) for name in horizons.values())
        values, low, high = np.array([(e.estimate, *e.ci) if e else [np.nan] * 3 for e in estimates]).T
        if len(times) <= _MAX_ERROR_BAR_HORIZONS:
            x = times + (i - (len(models) - 1) / 2) * _DODGE * np.ptp(times)
            ax.vlines(x, low, high, color=color, linewidth=1, alpha=0.6, gid="intervals")
            ax.set_xticks(times, format_cutoffs(times.tolist()))
        else:
            x, marker = times, ""
            ax.fill_between(x, low, high, color=color, alpha=0.12, linewidth=0, gid="intervals")
        (line,) = ax.plot(x, values, color=color, marker=marker, linestyle=linestyle, gid=model)
        keys = [(cohort, outcome) for outcome in horizons.values()]
        entries.append((line, style.wrap_text(study._format_model_label(model, keys))))
    label = format_measure_label(build_study_rows(study)[measure, 0])
    title = label if len(study._get_names("cohort")) == 1 else f"{label}: {cohort}"
    style.set_labels(ax, style.wrap_text(title, 44), "Horizon", f"{label} ({format_confidence_level(study)} CI)")
    style.add_legend(ax, entries)
    return ax
