"""Apparent and optimism-corrected comparisons on the training data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..arrays import Floats, ignore_float_errors
from ..cutoffs.selection import make_in_sample_selector, resolve_cutoffs
from ..data.scores import ScorePair
from ..evaluation.fixed_risks import evaluate_measures, zero_rounding_error
from ..evaluation.optimism import (
    Apparent,
    FitWarningCounts,
    Optimism,
    RefitReplicates,
    Refittable,
    compute_refit_replicates,
    count_resamples,
    drop_uncorrected_values,
    has_few_refits,
)
from ..inference.measure import Measure
from ..inference.options import IN_SAMPLE, InferenceOptions, RiskProvenance
from ..measures.classification import RateDifferences
from ..results import Comparison
from ..results.measure_spec import MEASURES
from .builder import build_comparison, build_comparison_fields
from .registry import ComparisonSpec, ResultKey


def _get_resample_group(key: ResultKey) -> str:
    """Group the measures at cut-offs: on the same resamples, the NRI's parts equal the changes in the rates."""
    return "cutoffs" if key.name == "youden" or "cutoffs" in MEASURES[key.name].requirements else key.name


def _compute_corrected_results(
    measures: Mapping[ResultKey, Measure[Any]], replicates: Mapping[ResultKey, RefitReplicates], scheme: Optimism
) -> dict[ResultKey, Any]:
    values: dict[ResultKey, Floats] = {}
    results = {}
    for key, measure in measures.items():
        distribution = scheme.estimate(measure, replicates[key])
        values[key] = distribution.values
        if isinstance(measure, RateDifferences):
            # Each model's rate may be clipped to [0, 1], or undefined in different resamples.
            difference = values[key._replace(model="new")] - values[key._replace(model="old")]
            difference = zero_rounding_error(measure, difference[: len(measure.quantities)])
            distribution = distribution._replace(values=difference, centres=difference)
        results[key] = drop_uncorrected_values(measure.build_result(scheme.build_estimates(measure, distribution)))
    return results


@ignore_float_errors
def build_in_sample_comparison(
    score_pair: ScorePair,
    fits: Sequence[Refittable],
    spec: ComparisonSpec,
    options: InferenceOptions,
    provenance: RiskProvenance,
    optimism: bool,
) -> tuple[Comparison, FitWarningCounts]:
    """Return the comparison and the warning counts of each model's refits."""
    select_cutoffs = make_in_sample_selector(options)
    measures = dict(spec.iter_measures(score_pair, select_cutoffs))
    cutoffs = resolve_cutoffs(score_pair, spec.cutoffs, select_cutoffs)

    def build_result(results: dict[ResultKey, Any], n_resamples: int) -> Comparison:
        settings = {"in_sample": "fitted", "n_resamples": n_resamples}
        return build_comparison(score_pair, cutoffs, results, spec, options, **settings)

    if options.method == "wald":
        return build_result(evaluate_measures(measures.items(), options, IN_SAMPLE), 0), []
    # A refitted regression is calibrated on its resample, so refits cannot estimate that variance.
    resampled_measures = {key: measure for key, measure in measures.items() if key.name != "calibration"}
    replicates, warning_counts = compute_refit_replicates(
        score_pair,
        measures if optimism else resampled_measures,
        spec._replace(include_calibration=optimism).iter_measures,
        fits,
        options,
        provenance,
        optimism=optimism,
        get_group=_get_resample_group,
    )
    apparent = Apparent(options, IN_SAMPLE)
    apparent_result = build_result(
        {
            key: apparent.evaluate(measure, replicates[key].on_resample if key in resampled_measures else None)
            for key, measure in measures.items()
        },
        count_resamples(replicates),
    )
    if not optimism:
        return apparent_result, warning_counts
    for model in {"old", "new"} - set(provenance.fixed_models) if not has_few_refits(options) else ():
        # In a small sample the control variate would introduce the bias of a fitted slope.
        key = ResultKey("calibration", model=model)
        if key in replicates:  # scale="score" omits calibration.
            replicates[key] = replicates[key]._replace(control=None)
    results = _compute_corrected_results(measures, replicates, Optimism(options, provenance))
    settings = replace(apparent_result.settings, cutoff_resamples=0, cutoff_shift=0.0)
    return replace(
        apparent_result,
        **build_comparison_fields(results, apparent_result.cutoffs, spec),
        settings=settings,
        apparent=apparent_result,
    ), warning_counts
