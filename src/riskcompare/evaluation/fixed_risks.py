"""Evaluation of measures on fixed risks, by the requested inference method."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..arrays import Floats, ignore_float_errors
from ..inference.bootstrap import BootstrapDispersion, Replicates, resample_measures
from ..inference.estimates import Dispersion, SamplingDistribution, ValidationScheme
from ..inference.influence import compute_moments
from ..inference.intervals import InfluenceDispersion
from ..inference.measure import Measure, set_null_value
from ..inference.options import HELD_OUT, InferenceOptions, RiskProvenance

_MAX_BATCH_MEASURES, _MAX_BATCH_ROWS = 32, 8_000_000


def zero_rounding_error(measure: Measure[Any], value: Floats) -> Floats:
    """Return ``value`` with 0 for differences within rounding error or of identical models."""
    tolerance = np.inf if measure.identical else measure.absolute_tolerance
    tolerances = [tolerance if q.is_difference else -1.0 for q in measure.quantities]
    return np.where(np.abs(value) <= tolerances, 0.0, value)


class FixedRisks(ValidationScheme[Replicates | None]):
    """The scheme that treats the risks as given, so that only the evaluated rows vary."""

    def estimate(self, measure: Measure[Any], replicates: Replicates | None) -> SamplingDistribution:
        values = zero_rounding_error(measure, measure.compute_estimate())
        dispersion: Dispersion
        if replicates is not None:
            dispersion = BootstrapDispersion(measure, replicates.subtract(values))
        elif self.options.method == "wald":
            moments = compute_moments(measure)
            dispersion = InfluenceDispersion(measure, moments, moments.variance)
        else:
            return self.estimate_small_sample(measure, values)
        return SamplingDistribution(
            measure.quantities,
            values,
            values,
            dispersion,
            cutoff_optimism=None if replicates is None else measure.optimism,
            estimate_fallback=partial(self.estimate_small_sample, measure),
            min_width=measure.absolute_tolerance,
        )

    def estimate_small_sample(self, measure: Measure[Any], values: Floats) -> SamplingDistribution:
        """Return the distribution of ``method="auto"``, from leverage-adjusted influence values."""
        moments = compute_moments(measure, leverage=True)
        dispersion = InfluenceDispersion(measure, moments, moments.variance)
        return SamplingDistribution(measure.quantities, values, values, dispersion, cutoff_optimism=measure.optimism)


# The reference model's own measures recur in every comparison of a study. An entry lives as long as its measure.
_RESULT_CACHE = WeakKeyDictionary[Measure[Any], tuple[FixedRisks, Any]]()


def _evaluate_analytically(measure: Measure[Any], scheme: FixedRisks) -> Any:
    if measure not in _RESULT_CACHE or _RESULT_CACHE[measure][0] != scheme:
        _RESULT_CACHE[measure] = scheme, scheme.evaluate(measure, None)
    return _RESULT_CACHE[measure][1]


def _evaluate_batch(measures: Sequence[Measure[Any]], scheme: FixedRisks) -> list[Any]:
    if scheme.options.method != "bootstrap":
        return [_evaluate_analytically(measure, scheme) for measure in measures]
    for measure in measures:
        measure.compute_estimate()  # resamples start from the full sample's fit
    return [*map(scheme.evaluate, measures, resample_measures(measures, scheme.options), strict=True)]


@ignore_float_errors
def evaluate_measures[K](
    measures: Iterable[tuple[K, Measure[Any]]], options: InferenceOptions, provenance: RiskProvenance = HELD_OUT
) -> dict[K, Any]:
    """Return the result for each key. The measures share a design and the bootstrap resamples."""
    results: dict[K, Any] = {}
    remaining = iter(measures)
    for key, measure in remaining:
        # Each measure holds arrays of length n, so the batch size is limited to bound memory.
        max_extra_measures = min(_MAX_BATCH_MEASURES, _MAX_BATCH_ROWS // measure.design.n)
        extra_measures = islice(remaining, max_extra_measures if options.method == "bootstrap" else 0)
        batch = dict([(key, measure), *extra_measures])
        results.update(zip(batch, _evaluate_batch([*batch.values()], FixedRisks(options, provenance)), strict=True))
        del batch, measure
    return results


def evaluate_measure[R](measure: Measure[R], options: InferenceOptions) -> R:
    return evaluate_measures([(0, set_null_value(measure, options.null))], options)[0]
