"""Bootstrap replicates and intervals.

Statistics are computed on threads, in cache-sized blocks of resamples. The percentile, BCa, basic
and normal intervals each come with the p-value that inverts the interval.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ..arrays import Bools, Floats
from ..data.design import ContingencyTable, Design, Weights
from ..messages import Note
from ..parallel import run_tasks
from ..results import MethodRecord
from .influence import compute_moments
from .intervals import compute_symmetric_interval
from .measure import UNDEFINED_INFERENCE, InferenceResult, Measure, StatisticSpec
from .options import InferenceOptions

# Blocks and tasks depend on the data size only, so results do not depend on the thread count.
_COUNTS_PER_BLOCK = 2**18  # resample counts per block
_BLOCKS_PER_TASK = 4
_PREALLOCATION_BYTES = 30_000_000
_MAX_COUNTS_IN_MEMORY = 2**24  # resample counts in memory, summed over threads


class Replicates(NamedTuple):
    values: Floats  # one row per resample
    n_redrawn: int = 0

    @property
    def notes(self) -> tuple[Note, ...]:
        return build_redraw_notes(self.n_redrawn)

    def subtract(self, value: Floats) -> Replicates:
        return self._replace(values=self.values - value)


def is_stratified(design: Design, options: InferenceOptions) -> bool:
    """Return whether resamples are stratified by outcome."""
    if design.sampling_strata is None:
        return options.bootstrap.stratify or design.summary.prevalence is not None
    if options.bootstrap.stratify:
        raise ValueError("Bootstrap(stratify=True) conflicts with sampling_strata, which stratify the resamples.")
    return False


def build_redraw_notes(n_redrawn: int) -> tuple[Note, ...]:
    return (Note("redrawn", n=n_redrawn),) if n_redrawn else ()


def _prime_allocator() -> None:
    """Allocate and free one large array, so that glibc retains smaller allocations for reuse.

    Otherwise glibc returns each block's memory to the system, and the next block causes page
    faults. At 10,000 rows, the IDI's bootstrap then took 2.5 times as long, and the AUC's 4 times.
    """
    np.empty(_PREALLOCATION_BYTES, dtype=np.uint8)


class _Schedule(NamedTuple):
    """A partition of the resamples into tasks, each with an independent random stream."""

    design: Design
    options: InferenceOptions
    blocks_per_task: int
    cells: ContingencyTable | None = None  # if given, cells are resampled instead of rows
    batch_index: int = 0  # schedules with different indices draw independent resamples

    @property
    def counts_per_resample(self) -> int:
        return self.design.n_known if self.cells is None else 2 * self.cells.size

    @property
    def block_size(self) -> int:
        return max(_COUNTS_PER_BLOCK // self.counts_per_resample, 1)

    @property
    def n_tasks(self) -> int:
        return -(-self.options.bootstrap.n_resamples // (self.block_size * self.blocks_per_task))

    def iter_blocks(self, task_index: int) -> Iterator[tuple[Floats, int]]:
        """Yield each block of resample counts of a task, with its number of redrawn resamples."""
        rng = np.random.default_rng([self.options.seed, task_index, self.batch_index])
        stratify = is_stratified(self.design, self.options)
        resamples_per_task = self.block_size * self.blocks_per_task
        stop = min((task_index + 1) * resamples_per_task, self.options.bootstrap.n_resamples)
        for start in range(task_index * resamples_per_task, stop, self.block_size):
            yield self.design.draw_counts(rng, min(self.block_size, stop - start), stratify, self.cells)

    def run(self, statistic: Callable[[Floats], Floats]) -> Replicates:
        def run_task(index: int) -> list[tuple[Floats, int]]:
            with np.errstate(all="ignore"):
                return [(statistic(counts), n_redrawn) for counts, n_redrawn in self.iter_blocks(index)]

        _prime_allocator()
        max_threads = max(_MAX_COUNTS_IN_MEMORY // self.counts_per_resample, 1)
        task_results = run_tasks(run_task, self.n_tasks, self.options.bootstrap.n_jobs, "Resampling", max_threads)
        values, n_redrawn = zip(*chain.from_iterable(task_results), strict=True)
        return Replicates(np.concatenate(values), sum(n_redrawn))


def resample_counts(
    design: Design,
    statistic: Callable[[Floats], Floats],
    options: InferenceOptions,
    *,
    is_expensive: bool = False,
    batch_index: int = 0,
) -> Replicates:
    """Return ``statistic`` evaluated on the row counts of each resample."""
    blocks_per_task = max(_BLOCKS_PER_TASK * _COUNTS_PER_BLOCK // max(design.n, _COUNTS_PER_BLOCK), 1)
    return _Schedule(design, options, 1 if is_expensive else blocks_per_task, batch_index=batch_index).run(statistic)


def resample_cells(
    cells: ContingencyTable, statistic: Callable[[Weights], Floats], options: InferenceOptions
) -> Replicates:
    """Return ``statistic`` evaluated on the cell totals of each resample."""
    design, n_cells = cells.design, cells.size
    if not design.is_exchangeable:
        return resample_counts(
            design, lambda counts: statistic(cells.sum_weights(design.compute_weights(counts))), options
        )
    return _Schedule(design, options, blocks_per_task=1, cells=cells).run(
        lambda counts: statistic(design.rescale_to_prevalence(counts[:, :n_cells], counts[:, n_cells:]))
    )


def split_by_measure(measures: Sequence[Measure[Any]], values: Floats) -> list[Floats]:
    """Split the last axis of ``values`` into one array per measure."""
    end_indices = np.cumsum([len(measure.quantities) for measure in measures])
    return np.split(values, end_indices[:-1], axis=-1)


def resample_measures(measures: Sequence[Measure[Any]], options: InferenceOptions) -> list[Replicates]:
    """Return each measure's replicates, which do not depend on the other ``measures``."""
    design = measures[0].design
    row_measures = [m for m in measures if m.cells is None or not design.is_exchangeable]

    def statistic(counts: Floats) -> Floats:
        weights = design.compute_weights(counts)
        return np.concatenate([measure.compute_from_row_weights(weights) for measure in row_measures], axis=1)

    replicates: dict[Measure[Any], Replicates] = {}
    if row_measures:
        values, n_redrawn = resample_counts(design, statistic, options)
        for measure, measure_values in zip(row_measures, split_by_measure(row_measures, values), strict=True):
            replicates[measure] = Replicates(measure_values, n_redrawn)
    for measure in measures:
        if measure not in replicates and measure.cells is not None:
            replicates[measure] = resample_cells(measure.cells, measure.compute_value, options)
    return [replicates[measure] for measure in measures]


_EVENT_RATE_TOLERANCE = 1e-2
_RANK_DECIMALS = 9  # so that rounding error cannot increment an integer rank


def _compute_lower_limit(sorted_values: Floats, tail_probability: float) -> float:
    """Return the order statistic below which (k + 1) / (B + 1) < ``tail_probability``."""
    rank = min(math.ceil(round(tail_probability * (len(sorted_values) + 1), _RANK_DECIMALS)) - 1, len(sorted_values))
    return float(sorted_values[rank - 1]) if rank > 0 else -math.inf


class _BootstrapTail:
    """The lower tail of the replicates under the BCa transformation (Efron, 1987).

    With zero bias and acceleration, this is the percentile method.
    """

    def __init__(self, sorted_values: Floats, bias: float, acceleration: float) -> None:
        self.sorted_values, self.bias, self.acceleration = sorted_values, bias, acceleration

    def _apply_acceleration(self, z: float, sign: int) -> float:
        denominator = 1 + sign * self.acceleration * z
        return z / denominator if denominator > 0 else z * math.inf

    def compute_limit(self, tail_probability: float) -> float:
        if self.bias or self.acceleration:
            tail_probability = float(
                ndtr(self.bias + self._apply_acceleration(self.bias + float(ndtri(tail_probability)), -1))
            )
        return _compute_lower_limit(self.sorted_values, tail_probability)

    def compute_pvalue(self, null: float) -> float:
        probability = (int(self.sorted_values.searchsorted(null, "right")) + 1) / (len(self.sorted_values) + 1)
        if probability == 1 or not (self.bias or self.acceleration):
            return probability
        return float(ndtr(self._apply_acceleration(float(ndtri(probability)) - self.bias, +1) - self.bias))


def _compute_quantile_interval(
    quantity: StatisticSpec, draws: Floats, centre: float, skewness: float, options: InferenceOptions
) -> tuple[float, float, float, float]:
    """Return the lower limit, upper limit, z statistic and p-value from quantiles of ``draws``."""
    sorted_values = np.sort(draws)
    bias = acceleration = 0.0
    if options.bootstrap.interval == "bca":
        n_below = (sorted_values.searchsorted(centre) + sorted_values.searchsorted(centre, "right")) / 2
        bias = float(ndtri((n_below + 0.5) / (len(sorted_values) + 1)))
        acceleration = skewness / 6  # from influence values, so no jackknife is needed
    lower_tail, upper_tail = (
        _BootstrapTail(sorted_values, bias, acceleration),
        _BootstrapTail(-sorted_values[::-1], -bias, -acceleration),
    )
    low, high = (
        lower_tail.compute_limit(options.tail_probability),
        -upper_tail.compute_limit(options.tail_probability),
    )
    if quantity.null is None:
        return low, high, math.nan, math.nan
    pvalue_greater, pvalue_less = (lower_tail.compute_pvalue(quantity.null), upper_tail.compute_pvalue(-quantity.null))
    use_greater = (
        pvalue_greater <= pvalue_less if options.alternative == "two-sided" else options.alternative == "greater"
    )
    if options.alternative == "two-sided" and min(pvalue_greater, pvalue_less) >= 0.5:
        return low, high, 0.0, 1.0
    z = -float(ndtri(pvalue_greater)) if use_greater else float(ndtri(pvalue_less))
    return low, high, z, options.combine_pvalues(pvalue_greater, pvalue_less)


def _find_fixed_by_stratification(measure: Measure[Any], options: InferenceOptions) -> Bools:
    """Return a mask of the quantities that depend on an event rate fixed by stratification."""
    design = measure.design
    if not options.bootstrap.stratify or design.summary.prevalence is not None:
        return np.zeros(len(measure.quantities), dtype=bool)
    # The events' influence values sum to the quantity's derivative in their total weight.
    is_fixed, cells = np.zeros(len(measure.quantities), dtype=bool), measure.cells
    event_influences = (
        (values[: design.n_events] for values in measure.iter_influence())
        if cells is None
        else (gradient.event * cells.totals.event for gradient in measure.iter_gradients())
    )
    for i, influence in enumerate(event_influences):
        is_fixed[i] = abs(influence.sum()) > _EVENT_RATE_TOLERANCE * np.abs(influence).sum() > 0
    return is_fixed


class BootstrapDispersion(NamedTuple):
    """The deviations of bootstrap replicates from the estimate."""

    measure: Measure[Any]
    deviations: Replicates

    def compute_intervals(self, centres: Floats, options: InferenceOptions) -> list[InferenceResult]:
        measure, replicates, interval_type = self.measure, self.deviations, options.bootstrap.interval
        method_record = MethodRecord(
            "bootstrap",
            interval=interval_type,
            n_resamples=len(replicates.values),
            stratified=is_stratified(measure.design, options),
        )
        skewness = compute_moments(measure).skewness if interval_type == "bca" else np.zeros(len(centres))
        is_fixed, results = _find_fixed_by_stratification(measure, options), []
        for i, quantity in enumerate(measure.quantities):
            centre, notes = float(centres[i]), replicates.notes
            deviations = replicates.values[np.isfinite(replicates.values[:, i]), i]
            is_unbounded = quantity.rule == "ratio" and np.isinf(replicates.values[:, i]).any()
            if len(deviations) < 2 or quantity.rule == "none" or is_unbounded:
                results.append(InferenceResult(method_record))
                continue
            if is_fixed[i] and measure.tests_event_rate(quantity):
                results.append(UNDEFINED_INFERENCE.add_notes(Note("events_fixed", label=quantity.label)))
                continue
            if is_fixed[i]:
                notes += (Note("rate_fixed"),)
            if n_undefined := len(replicates.values) - len(deviations):
                notes += (Note("undefined_in", label=quantity.label, n=n_undefined),)
            deviations[np.abs(deviations) <= measure.absolute_tolerance] = 0
            se = float(deviations.std(ddof=1))
            if interval_type == "normal":
                results.append(
                    compute_symmetric_interval(method_record, quantity, centre, se, options).add_notes(*notes)
                )
                continue
            draws = centre - deviations if interval_type == "basic" else centre + deviations
            if quantity.null is not None:
                draws[np.abs(draws - quantity.null) <= measure.absolute_tolerance] = quantity.null
            low, high, z, pvalue = _compute_quantile_interval(quantity, draws, centre, float(skewness[i]), options)
            if math.isinf(low) or math.isinf(high):
                notes += (Note("few_resamples"),)
            results.append(InferenceResult(method_record, se, low, high, z, pvalue, notes))
        return results
