"""Optimism correction and standard errors from a bootstrap that refits both models.

The optimism of a resample is the value of its models on the resample minus their value on the
original rows. The mean optimism is subtracted from the apparent value (Harrell et al., 1996). The
variance of the optimism estimates that of the corrected value around the fitted models'
performance on new patients. A difference between non-nested models, which no test of added terms
protects, gets the percentile interval of the refitted values, recentred on the corrected value.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..arrays import Bools, Floats, ignore_float_errors, masked_mean
from ..cutoffs.selection import CutoffSelector, make_resample_selector
from ..data.design import Design
from ..data.scores import ScorePair, ScoreSet
from ..inference.bootstrap import BootstrapDispersion, Replicates, resample_counts, split_by_measure
from ..inference.estimates import SamplingDistribution, ValidationScheme
from ..inference.influence import Moments, compute_moments
from ..inference.intervals import InfluenceDispersion
from ..inference.measure import Measure
from ..inference.options import HELD_OUT, InferenceOptions, RiskProvenance
from ..messages import Note
from ..regression.fit import Refits
from ..results import Improvement
from .fixed_risks import FixedRisks, zero_rounding_error

MAX_REFITS, _MIN_REFITS, _REFIT_BUDGET = 1000, 20, 4500
_TARGET_MONTE_CARLO_ERROR = 0.05  # of a standard error, relative to it
_NORMAL_REFIT_COUNT = round(1 / (2 * _TARGET_MONTE_CARLO_ERROR**2))  # reaches the target if replicates are normal
_MAX_REFITTED_ROWS = 30_000_000  # bounds the time spent beyond `_NORMAL_REFIT_COUNT` resamples
_WINSORIZE_IQR_MULTIPLE = 5  # interquartile ranges beyond a quartile, which is 7.4 normal deviations


class RefitReplicates(NamedTuple):
    """The refit replicates of one measure, with one row per resample."""

    on_resample: Replicates  # the resample's models on its own rows
    on_original: Floats | None = None  # its models on the original rows
    control: Floats | None = None  # the original models on its rows

    def truncate(self, n_resamples: int) -> RefitReplicates:
        """Return the replicates of the first ``n_resamples`` resamples."""
        others = (None if values is None else values[:n_resamples] for values in self[1:])
        return RefitReplicates(self.on_resample._replace(values=self.on_resample.values[:n_resamples]), *others)

    def extend(self, batch: RefitReplicates) -> RefitReplicates:
        """Return these replicates followed by those of ``batch``."""
        values = np.vstack([self.on_resample.values, batch.on_resample.values])
        others = (None if a is None else np.vstack([a, b]) for a, b in zip(self[1:], batch[1:], strict=True))
        return RefitReplicates(Replicates(values, batch.on_resample.n_redrawn + self.on_resample.n_redrawn), *others)


def get_default_refit_count(design: Design) -> int:
    """Return the size of the first batch of resamples. Optimism decreases faster in n than the standard error."""
    n_resamples = round(_REFIT_BUDGET / math.sqrt(min(design.n_independent_units)), -1)
    return int(min(max(n_resamples, _MIN_REFITS), MAX_REFITS))


def has_few_refits(options: InferenceOptions) -> bool:
    return options.method == "auto" and options.bootstrap.n_resamples < _NORMAL_REFIT_COUNT


def drop_classical_se(result: Any) -> Any:
    return replace(result, classical_se=None) if isinstance(result, Improvement) else result


def drop_uncorrected_values(result: Any) -> Any:
    """Return an optimism-corrected ``result`` without the attributes that the correction does not cover."""
    return replace(drop_classical_se(result), median=math.nan) if isinstance(result, Improvement) else result


def _compute_finite_mean(values: Floats) -> Floats:
    return masked_mean(np.isfinite(values), values)


def _standardise_replicates(values: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """Return each column's variance and z-scores. The z-score is NaN if a value is undefined or all are equal."""
    count, deviations = np.isfinite(values).sum(axis=0), values - _compute_finite_mean(values)
    mean_square = _compute_finite_mean(deviations**2)
    scale = np.where(mean_square > tolerance**2, np.sqrt(mean_square), np.nan)
    return mean_square * count / (count - 1), np.where(np.isfinite(values), deviations / scale, np.nan)


class _ReplicateMoments:
    """The variance and skewness of replicates, with those of ``control`` as control variates.

    The control's variance C estimates the influence variance V, so the variance S becomes S (V / C)^b. By the delta
    method, log S - b log C varies as the mean of z² - b z_control², which is least at the regression coefficient b.
    """

    def __init__(self, measure: Measure[Any], values: Floats, control: Floats | None) -> None:
        tolerance, control = measure.absolute_tolerance, np.zeros_like(values) if control is None else control
        self._variance, self._z = _standardise_replicates(values, tolerance)
        self._control_variance, self._control_z = _standardise_replicates(control, tolerance)
        excess, control_excess = np.nan_to_num(self._z**2 - 1), np.nan_to_num(self._control_z**2 - 1)
        slope = (excess * control_excess).sum(axis=0) / (control_excess**2).sum(axis=0)
        self._slope = np.nan_to_num(slope).clip(0, 1)
        residual_norm = np.linalg.norm(excess - self._slope * control_excess, axis=0)
        self.monte_carlo_error = residual_norm / (2 * np.isfinite(values).sum(axis=0))  # of log sqrt(variance)

    def compute_variance(self, influence: Moments) -> Floats:
        return self._variance * (influence.variance / self._control_variance) ** self._slope

    def compute_skewness(self, influence: Moments) -> Floats:
        skewness, control_skewness = (_compute_finite_mean(z**3) for z in (self._z, self._control_z))
        return np.nan_to_num(skewness) - self._slope * np.nan_to_num(control_skewness - influence.skewness)


def _compute_optimism(measure: Measure[Any], replicates: RefitReplicates) -> Floats:
    """Return the optimism of each resample, winsorised for heavy-tailed quantities.

    For example, the calibration slope of a weak model divides by a coefficient near 0.
    """
    assert replicates.on_original is not None
    optimism = replicates.on_resample.values - replicates.on_original
    for quantity, values in zip(measure.quantities, optimism.T, strict=True):
        if quantity.heavy_tailed and (is_finite := np.isfinite(values)).any():
            lower, upper = np.quantile(values[is_finite], [0.25, 0.75])
            max_distance = _WINSORIZE_IQR_MULTIPLE * (upper - lower)
            values[is_finite] = values[is_finite].clip(lower - max_distance, upper + max_distance)
    return optimism


class Apparent(FixedRisks):
    """The scheme for uncorrected values on the training rows. Its replicates are those of refitted models."""

    def estimate(self, measure: Measure[Any], replicates: Replicates | None) -> SamplingDistribution:
        distribution = super().estimate(measure, replicates)
        return distribution if replicates is None else distribution._replace(scheme="refit")


class Optimism(ValidationScheme[RefitReplicates]):
    """The scheme that subtracts the mean optimism from the apparent values."""

    def estimate(self, measure: Measure[Any], replicates: RefitReplicates) -> SamplingDistribution:
        optimism = _compute_optimism(measure, replicates)
        values = _subtract_optimism(measure, optimism, replicates.control)
        if self.provenance.shares_old_model:  # Only the first batch is common to all the comparisons.
            batch = replicates.truncate(self.options.bootstrap.n_resamples)
            values = _subtract_optimism(measure, _compute_optimism(measure, batch), batch.control)
        moments = compute_moments(measure, leverage=True)
        variance = _ReplicateMoments(measure, optimism, replicates.control).compute_variance(moments)
        dispersion, refit_values = InfluenceDispersion(measure, moments, variance), replicates.on_resample.values
        uses_refit_values = _find_refit_quantities(measure, self.provenance)
        if uses_refit_values.any():
            refit = _ReplicateMoments(measure, refit_values, replicates.control)
            # Between nearly equal models the refitted values vary less than the error of the corrected value.
            variance = np.where(uses_refit_values, np.fmax(variance, refit.compute_variance(moments)), variance)
            dispersion = InfluenceDispersion(measure, moments, variance, refit.compute_skewness(moments))
        distribution = SamplingDistribution(
            measure.quantities, values, values, dispersion, "optimism", nested_test=self.provenance.nested_test
        )
        if self.options.method == "auto":
            notes = [[*replicates.on_resample.notes] for _ in measure.quantities]
            for quantity, quantity_notes, is_finite in zip(
                measure.quantities, notes, np.isfinite(optimism).T, strict=True
            ):
                if quantity.rule != "ratio" and not is_finite.all():  # a ratio is derived from other quantities
                    quantity_notes.append(Note("undefined_in", label=quantity.label, n=int(np.sum(~is_finite))))
            return distribution._replace(notes=notes)
        draws = np.where(uses_refit_values, refit_values, -optimism)
        deviations = replicates.on_resample._replace(values=draws - _compute_finite_mean(draws))
        return distribution._replace(
            dispersion=BootstrapDispersion(measure, deviations),
            refit_dispersion=dispersion if uses_refit_values.any() else None,
            estimate_fallback=partial(FixedRisks(self.options, HELD_OUT).estimate_small_sample, measure),
            min_width=measure.absolute_tolerance,
        )


def _find_refit_quantities(measure: Measure[Any], provenance: RiskProvenance) -> Bools:
    """Return a mask of the quantities whose intervals are percentiles of the refitted values."""
    return np.array([quantity.is_difference and provenance.needs_refit_variance for quantity in measure.quantities])


def _subtract_optimism(measure: Measure[Any], optimism: Floats, control: Floats | None) -> Floats:
    """Return the optimism-corrected values."""
    apparent_values, bias = measure.compute_estimate(), _compute_finite_mean(optimism)
    if control is not None:
        # Control variate: the original models' deviations have mean 0 and most of the variance.
        bias = bias - (_compute_finite_mean(control) - apparent_values)
    low, high = np.array([(q.low, q.high) for q in measure.quantities]).T
    return zero_rounding_error(measure, measure.recompute_derived_values((apparent_values - bias).clip(low, high)))


def _needs_more_resamples(measure: Measure[Any], replicates: RefitReplicates, provenance: RiskProvenance) -> bool:
    """Return whether the standard error of a difference exceeds the target Monte Carlo error."""
    optimism, refit_values = _compute_optimism(measure, replicates), replicates.on_resample.values
    errors = _ReplicateMoments(measure, optimism, replicates.control).monte_carlo_error
    if provenance.needs_refit_variance:
        errors = np.fmax(errors, _ReplicateMoments(measure, refit_values, replicates.control).monte_carlo_error)
    is_difference = [quantity.is_difference for quantity in measure.quantities]
    return not measure.identical and bool((errors[is_difference] > _TARGET_MONTE_CARLO_ERROR).any())


def _iter_batch_sizes(first_size: int, design: Design) -> Iterator[int]:
    """Yield the sizes of the batches after the first. Each adds half to the total, up to a cap."""
    total, cap = first_size, min(max(_MAX_REFITTED_ROWS // design.n, _NORMAL_REFIT_COUNT), MAX_REFITS)
    while (size := min(math.ceil(total / 2), cap - total)) > 1:
        yield size
        total += size


type MeasureFactory = Callable[[ScorePair, CutoffSelector], Iterable[tuple[Any, Measure[Any]]]]
type FitWarningCounts = list[Counter[Note]]  # per model, the number of refits with each warning


class Refittable(Protocol):
    def refit(self, counts: Floats) -> Refits: ...


@ignore_float_errors
def compute_refit_replicates(
    score_pair: ScorePair,
    measures: dict[Any, Measure[Any]],
    measure_factory: MeasureFactory,
    fits: Sequence[Refittable],
    options: InferenceOptions,
    provenance: RiskProvenance,
    *,
    optimism: bool,
    get_group: Callable[[Any], Hashable] = lambda key: key,
) -> tuple[dict[Any, RefitReplicates], FitWarningCounts]:
    """Return the refit replicates of ``measures``, and the warning counts of each model.

    ``measures`` must be the output of ``measure_factory`` for ``score_pair``. Under ``method="auto"``, the optimism
    is resampled in batches. Measures whose keys have the same ``get_group`` stop together, and the replicates of a
    group do not depend on the other groups.
    """
    design = score_pair.design
    # With the control variate, a model that is never fitted has an optimism of exactly 0.
    has_fixed_model = bool(provenance.fixed_models) or provenance.study_has_fixed_model
    use_control_variate = optimism and (has_few_refits(options) or has_fixed_model)
    for measure in measures.values() if use_control_variate else ():
        measure.compute_estimate()  # fill the measure's cache before the threads share it

    block_warnings: list[tuple[Counter[Note], ...]] = []

    def statistic(active: dict[Any, Measure[Any]], counts: Floats) -> Floats:
        old, new = (fit.refit(counts) for fit in fits)
        block_warnings.append((old.fit_warnings, new.fit_warnings))
        risks = {"old": old.risks, "new": new.risks}
        # A model is ranked as in the sample: a stratified one by its risks, unless C is within its strata.
        predictors = {
            name: None if scores.predictor is None else refits.predictor
            for name, scores, refits in (("old", score_pair.old, old), ("new", score_pair.new, new))
        }
        weights = design.compute_weights(counts)
        resampled_pair = ScoreSet(
            design, risks, score_pair.new.tolerance, predictors, score_pair.new.strata
        ).make_pair()
        evaluation_weights = [weights, design.weights.broadcast_resamples(len(counts))] if optimism else [weights]
        resampled_measures = measure_factory(resampled_pair, make_resample_selector(weights))
        by_weights = zip(
            *(
                [measure.compute_from_row_weights(row_weights) for row_weights in evaluation_weights]
                for key, measure in resampled_measures
                if key in active
            ),
            strict=True,
        )
        controls = (
            [measure.compute_from_row_weights(weights) for measure in active.values()] if use_control_variate else []
        )
        return np.hstack([*(value for values in by_weights for value in values), *controls])

    def draw_batch(active: dict[Any, Measure[Any]], size: int, batch_index: int) -> dict[Any, RefitReplicates]:
        batch_options = options._replace(bootstrap=replace(options.bootstrap, n_resamples=size))
        batch = resample_counts(
            design, partial(statistic, active), batch_options, is_expensive=True, batch_index=batch_index
        )
        blocks = np.split(batch.values, 1 + optimism + use_control_variate, axis=1)
        by_measure = zip(*(split_by_measure([*active.values()], block) for block in blocks), strict=True)
        return {
            key: RefitReplicates(batch._replace(values=values), *others)
            for key, (values, *others) in zip(active, by_measure, strict=True)
        }

    first_size, active = options.bootstrap.n_resamples, measures
    replicates = draw_batch(active, first_size, 0)
    later_sizes = _iter_batch_sizes(first_size, design) if optimism and options.method == "auto" else ()
    for batch_index, size in enumerate(later_sizes, 1):
        groups = {get_group(key) for key in active if _needs_more_resamples(active[key], replicates[key], provenance)}
        if not (active := {key: measure for key, measure in active.items() if get_group(key) in groups}):
            break
        replicates |= {key: replicates[key].extend(new) for key, new in draw_batch(active, size, batch_index).items()}
    return replicates, [sum(counters, Counter[Note]()) for counters in zip(*block_warnings, strict=True)]


def count_resamples(replicates: dict[Any, RefitReplicates]) -> int:
    """Return the number of resamples in which the models were refitted."""
    return max(len(measure_replicates.on_resample.values) for measure_replicates in replicates.values())
