"""The study design: follow-up times, class weights, influence values and contingency tables.

Every measure and resample is computed from event weights and non-event weights. Design order is
events, then non-events, then rows censored before the horizon.

Times that differ by rounding error are equal, as in R's ``survival::aeqSurv``: exit age minus
entry age is rarely exact.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..arrays import Bools, Floats, Ints, dot, gather, subsample_evenly, sum_by_group, weighted_mean
from ..messages import Note
from ..results import DesignSummary
from .censoring import Censoring
from .resampling import draw_cell_counts, draw_unit_counts
from .sampling_strata import SamplingStrata

CENSORED, EVENT = 0, 1  # competing causes are numbered from 2

_EPSILON = float(np.finfo(np.float64).eps)
_TIME_RTOL = _EPSILON**0.5  # Relative to the median time.
_FLOAT32_TIME_RTOL = 1e-5  # Rounding error of an age, relative to one year.
_MEDIAN_SAMPLE_SIZE = 1001
_REDRAW_UNIT_THRESHOLD = 60  # A resample omits all of 60 units with probability below exp(-60).


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Each row's time from entry to exit, and its cause: `CENSORED`, `EVENT` or a competing cause.

    With delayed entry, `entry` and `exit` are on the time scale of Cox models, such as age. Both are stored, because
    ``entry + time`` has rounding error.
    """

    time: Floats
    cause: Ints
    entry: Floats | None = None
    exit: Floats | None = None

    @property
    def cox_time(self) -> Floats:
        """Each row's exit on the time scale of Cox models."""
        return self.time if self.exit is None else self.exit

    @property
    def has_competing_events(self) -> bool:
        return bool((self.cause > EVENT).any())

    def take(self, rows: Ints) -> FollowUp:
        entry, exit_time = (None if values is None else values[rows] for values in (self.entry, self.exit))
        return FollowUp(self.time[rows], self.cause[rows], entry, exit_time)


def merge_near_times(time: Floats) -> Floats:
    """Return `time` with each run of nearly equal values set to its minimum. NaN is preserved."""
    unique_times = np.unique(time)
    unique_times = unique_times[: unique_times.searchsorted(np.inf)]
    if len(unique_times) < 2:
        return time
    # R uses the mean, which is not robust to a sentinel value such as 1e12.
    median_time = np.median(subsample_evenly(unique_times, _MEDIAN_SAMPLE_SIZE))
    near_tie_indices = np.flatnonzero(np.diff(unique_times) <= _TIME_RTOL * median_time) + 1
    if not len(near_tie_indices):
        return time
    is_run_start = np.diff(near_tie_indices, prepend=-1) > 1
    earliest = unique_times[near_tie_indices[is_run_start] - 1][np.cumsum(is_run_start) - 1]
    return _replace_values(time, unique_times[near_tie_indices], earliest)


def _replace_values(values: Floats, old: Floats, new: Floats) -> Floats:
    """Return a copy of `values` with ``old[i]`` replaced by ``new[i]``. `old` must be sorted."""
    # Filtering on the low bits skips the search for most rows, which is ten times faster.
    mask = 2 ** (16 * len(old)).bit_length() - 1
    is_candidate = np.zeros(mask + 1, dtype=bool)
    is_candidate[old.view(np.int64) & mask] = True
    rows = np.flatnonzero(is_candidate[values.view(np.int64) & mask])
    indices = old.searchsorted(values[rows]).clip(max=len(old) - 1)
    is_match = old[indices] == values[rows]
    values = values.copy()
    values[rows[is_match]] = new[indices[is_match]]
    return values


def get_time_tolerance(epsilon: float) -> float:
    """Return the relative tolerance within which a time of precision `epsilon` equals a horizon."""
    return _TIME_RTOL if epsilon <= _EPSILON else max(_FLOAT32_TIME_RTOL, 2 * epsilon)


def snap_to_horizon(time: Floats, horizon: float, epsilon: float) -> Floats:
    """Set times within rounding error of `horizon` to `horizon`, copying only if any change."""
    tolerance = get_time_tolerance(epsilon) * horizon
    is_near = (time >= horizon - tolerance) & (time <= horizon + tolerance) & (time != horizon)
    return np.where(is_near, horizon, time) if is_near.any() else time


@dataclass(frozen=True, eq=False)
class Weights:
    """The weight of each event and of each non-event, or their totals in cells."""

    event: Floats
    nonevent: Floats
    sampled: Floats | None = None  # Weights of all rows, before censoring adjustment.
    concatenated: Floats | None = None  # Base array of the event and nonevent views.
    cache: WeakKeyDictionary[Hashable, Any] = field(default_factory=WeakKeyDictionary)
    _totals: list[Floats] = field(default_factory=list)

    def get_known_weights(self) -> Floats:
        """Return the event weights concatenated with the non-event weights."""
        if self.concatenated is not None:
            return self.concatenated
        return np.concatenate([self.event, self.nonevent], axis=-1)

    def get_class_totals(self) -> tuple[Floats, Floats]:
        """Return the total event weight and the total non-event weight."""
        if not self._totals:
            self._totals[:] = (np.einsum("...i->...", w) for w in (self.event, self.nonevent))
        return self._totals[0], self._totals[1]

    def broadcast_resamples(self, n_resamples: int) -> Weights:
        """Return read-only views of the weights, broadcast to `n_resamples` rows."""
        arrays = (self.event, self.nonevent, self.sampled, self.get_known_weights())
        views: Any = [w if w is None else np.broadcast_to(w, (n_resamples, len(w))) for w in arrays]
        return Weights(*views)

    def compute_total_weight(self) -> Floats:
        return np.add(*self.get_class_totals())

    def compute_event_rate(self) -> Floats:
        return self.get_class_totals()[0] / self.compute_total_weight()


class Gradient(NamedTuple):
    """Gradient of a statistic in the class weights or, if unavailable, entirely in `sampled`."""

    event: Floats
    nonevent: Floats
    sampled: Floats | None = None


def compute_kish_size(weight: Floats) -> float:
    return float(weight.sum() ** 2 / dot(weight, weight))


@dataclass(frozen=True, eq=False)
class Design:
    """Sampling design: computes resample weights, and converts gradients to influence values."""

    summary: DesignSummary
    sampling_weights: Floats | None = None  # scaled to mean 1
    clusters: Ints | None = None  # Clusters with an event have the lowest codes.
    censoring: Censoring | None = None
    notes: tuple[Note, ...] = ()
    follow_up: FollowUp | None = None
    censoring_choice: str = "settled"  # `select_censoring_model` resolves "auto" and "risks".
    cutoff_groups: Ints | None = None  # Each row's index into the levels of a `CutoffsByGroup`.
    sampling_strata: SamplingStrata | None = None

    @property
    def n(self) -> int:
        return self.summary.n

    @property
    def n_events(self) -> int:
        return self.summary.n_events

    @property
    def n_known(self) -> int:
        return self.summary.n - self.summary.n_censored

    @property
    def is_exchangeable(self) -> bool:
        """Whether rows are exchangeable within each class, so that counts are sufficient."""
        return self.sampling_weights is None and self.has_independent_rows and self.censoring is None

    @property
    def has_independent_rows(self) -> bool:
        """Whether the sample has neither clusters nor sampling strata."""
        return self.clusters is None and self.sampling_strata is None

    @property
    def df(self) -> float:
        """The number of sampling units minus that of strata; infinite without sampling strata."""
        return math.inf if self.sampling_strata is None else self.sampling_strata.df

    @property
    def is_unweighted_iid(self) -> bool:
        """Whether rows are unweighted, independent and uncensored, with no fixed prevalence."""
        return self.is_exchangeable and self.summary.prevalence is None

    @property
    def class_rows(self) -> tuple[slice, slice]:
        """The rows of the events and of the non-events."""
        return slice(self.n_events), slice(self.n_events, self.n_known)

    def drop_entry(self) -> Design:
        """Return the design in which a Cox model's time scale is the time since entry."""
        if self.follow_up is None or self.follow_up.entry is None:
            return self
        return replace(self, follow_up=FollowUp(self.follow_up.time, self.follow_up.cause))

    def split(self, values: Any) -> tuple[Any, Any]:
        """Return the event and non-event slices of the last axis of `values`."""
        return values[..., : self.n_events], values[..., self.n_events : self.n_known]

    def rescale_to_prevalence(self, event: Floats, nonevent: Floats) -> Weights:
        """Return the weights rescaled to the population prevalence, if one was specified."""
        prevalence = self.summary.prevalence
        if prevalence is None:
            return Weights(event, nonevent)
        return Weights(
            event * (self.n * prevalence / event.sum(axis=-1, keepdims=True)),
            nonevent * (self.n * (1 - prevalence) / nonevent.sum(axis=-1, keepdims=True)),
        )

    def draw_counts(
        self, rng: np.random.Generator, n_resamples: int, stratify: bool, cells: ContingencyTable | None = None
    ) -> tuple[Floats, int]:
        """Return bootstrap resamples that contain both classes, and the number of redraws.

        The counts are per row or, for exchangeable rows, per class and cell of `cells`. A cluster is one unit, in the
        event stratum if it has any event. With sampling strata the counts are Rao-Wu's, and need not be integers.
        """
        n_units, n_event_units = self.summary.n_clusters or self.n, self.n_independent_units[0]

        def draw_resamples(size: int) -> Floats:
            if self.sampling_strata is not None:
                return self.sampling_strata.draw_counts(rng, size)
            if cells is not None:
                return draw_cell_counts(rng, size, cells.counts.get_known_weights(), 2 if stratify else 1)
            counts = draw_unit_counts(rng, size, [n_event_units, n_units - n_event_units] if stratify else [n_units])
            return counts if self.clusters is None else gather(counts, self.clusters)

        counts, n_redrawn = draw_resamples(n_resamples), 0
        # Without a horizon, every row may have the event. With df = 1, no resample may have both classes.
        while self.df > 1 and 0 < min(self.n_independent_units) < _REDRAW_UNIT_THRESHOLD:
            event, nonevent = self.split(counts) if cells is None else np.split(counts, 2, axis=1)
            single_class_indices = np.flatnonzero(~(event.any(axis=1) & nonevent.any(axis=1)))
            if not len(single_class_indices):
                break
            counts[single_class_indices] = draw_resamples(len(single_class_indices))
            n_redrawn += len(single_class_indices)
        return counts, n_redrawn

    def compute_weights(self, counts: Floats) -> Weights:
        """Return the weights of the resample in which row i occurs ``counts[..., i]`` times."""
        sampled = counts if self.sampling_weights is None else counts * self.sampling_weights
        if self.summary.prevalence is not None:
            return self.rescale_to_prevalence(*self.split(sampled))
        known = sampled if self.censoring is None else self.censoring.reweight(sampled)
        return Weights(*self.split(known), sampled, known)

    @cached_property
    def weights(self) -> Weights:
        # Under censoring the counts are stored with the weights, so broadcast to save memory.
        unit_counts = np.ones(self.n) if self.censoring is None else np.broadcast_to(1.0, self.n)
        return self.compute_weights(unit_counts)

    @cached_property
    def table_scale(self) -> float:
        """The factor that converts weights to reported counts: the observed events have a mean weight of 1.

        Censoring weights are not rescaled, so they add the events expected among the censored rows.
        """
        if self.summary.prevalence is not None:
            return self.n_events / (self.n * self.summary.prevalence) or 1.0
        if self.sampling_weights is None or not self.n_events:
            return 1.0
        return float(1 / self.sampling_weights[: self.n_events].mean())

    @cached_property
    def censoring_gradient_function(self) -> Callable[[Floats], Floats]:
        assert self.censoring is not None and self.weights.sampled is not None
        return self.censoring.make_gradient_function(self.weights.sampled)

    def center_within_class(self, gradient: Floats, weight: Floats) -> Floats:
        """Center `gradient` if the prevalence is fixed, since the class total is then constant."""
        return gradient if self.summary.prevalence is None else gradient - weighted_mean(weight, gradient)[..., None]

    def compute_influence(self, gradient: Gradient, factors: Sequence[float] = (1, 1)) -> Floats:
        """Return each row's influence value: its contribution to the estimate's sampling error."""
        values = np.zeros(self.n)
        weights = (self.weights.event, self.weights.nonevent)
        for out, class_gradient, weight, factor in zip(self.split(values), gradient[:2], weights, factors, strict=True):
            np.multiply(self.center_within_class(class_gradient, weight), weight, out=out)
            out *= factor
        if self.censoring is not None:
            indirect = gradient.sampled
            if indirect is None:
                indirect = self.censoring_gradient_function(values[: self.n_known])
            values += indirect if self.sampling_weights is None else indirect * self.sampling_weights
        return values

    def sum_by_cluster(self, values: Floats, rows: slice | Bools = slice(None)) -> Floats:
        """Return the cluster totals along the last axis of `values`, which has one entry for each of `rows`."""
        if self.clusters is None:
            return values
        assert self.summary.n_clusters is not None
        return sum_by_group(self.clusters[rows], values, self.summary.n_clusters)

    def aggregate_influence(self, influence: Floats, *, df_correction: bool = True) -> Floats:
        """Return the influence values of the independent units, whose sum of squares is the variance.

        With G clusters, `df_correction` replaces the rows' variance factor n / (n - 1) with G / (G - 1).
        With sampling strata, there is a value for every unit of the whole design, centred within its stratum and
        always corrected. They sum to 0.
        """
        if self.sampling_strata is not None:
            return self.sampling_strata.center_totals(influence)
        totals = self.sum_by_cluster(influence)
        if self.clusters is None or not df_correction:
            return totals
        n_clusters = totals.shape[-1]
        return totals * math.sqrt(n_clusters / max(n_clusters - 1, 1) * (self.n - 1) / self.n)

    @cached_property
    def effective_class_sizes(self) -> Floats:
        """Kish's effective size of each class."""
        if self.is_exchangeable:
            return np.array([self.n_events, self.n - self.n_events], dtype=float)
        return np.array([compute_kish_size(self.weights.event), compute_kish_size(self.weights.nonevent)])

    @cached_property
    def cluster_weights(self) -> list[Floats]:
        """Each cluster's total event weight and total non-event weight."""
        return [*map(self.sum_by_cluster, (self.weights.event, self.weights.nonevent), self.class_rows, strict=True)]

    @cached_property
    def effective_cluster_counts(self) -> tuple[float, ...]:
        """Kish's effective number of clusters in each class; infinite without clusters."""
        if self.clusters is None:
            return (np.inf, np.inf)
        return tuple(map(compute_kish_size, self.cluster_weights))

    def compute_max_df(self, classes: Sequence[int] = (0, 1)) -> float:
        """Return the degrees of freedom that the clusters and strata allow for a variance within `classes`."""
        return max(min(self.df, *(self.effective_cluster_counts[i] - 1 for i in classes)), 1.0)

    @cached_property
    def n_independent_units(self) -> tuple[int, ...]:
        """Numbers of independent units (rows or clusters) with an event and with a non-event."""
        if self.clusters is None:
            return (self.n_events, self.n_known - self.n_events)
        return tuple(int(np.count_nonzero(weight)) for weight in self.cluster_weights)


class ContingencyTable:
    """Partition of rows into cells ``0 .. size - 1`` of rows equivalent for a measure.

    A published table has `counts` but no row-level `codes`.
    """

    def __init__(
        self,
        design: Design,
        codes: Ints | None,
        size: int,
        counts: Weights | None = None,
        totals: Weights | None = None,
    ) -> None:
        self.design, self.codes, self.size = design, codes, size
        self._counts = counts
        self._totals = totals

    def _sum_by_cell(self, event: Floats | None, nonevent: Floats | None) -> Weights:
        event_codes, nonevent_codes = self.design.split(self.codes)
        return Weights(sum_by_group(event_codes, event, self.size), sum_by_group(nonevent_codes, nonevent, self.size))

    def sum_weights(self, weights: Weights) -> Weights:
        """Return the row weights summed by cell. The result is cached on `weights`."""
        if self not in weights.cache:
            weights.cache[self] = self._sum_by_cell(weights.event, weights.nonevent)
        return weights.cache[self]

    @property
    def counts(self) -> Weights:
        """The number of rows in each cell."""
        if self._counts is None:
            self._counts = self._sum_by_cell(None, None)
        return self._counts

    @property
    def totals(self) -> Weights:
        """The full sample's weight in each cell."""
        if self._totals is None:
            design = self.design
            self._totals = (
                design.rescale_to_prevalence(self.counts.event, self.counts.nonevent)
                if design.is_exchangeable
                else self.sum_weights(design.weights)
            )
        return self._totals


def merge_cell_weights(weights: Weights, target_cells: Ints) -> Weights:
    """Return the cell weights with cell ``i`` added to cell ``target_cells[i]``."""
    membership = np.eye(int(target_cells.max()) + 1)[target_cells]
    event, nonevent = (np.einsum("...i,ij->...j", w, membership) for w in (weights.event, weights.nonevent))
    return Weights(event, nonevent)


class MergedContingencyTable(ContingencyTable):
    """Unions of the cells of another table, summed without a further pass over the rows."""

    def __init__(self, source_table: ContingencyTable, target_cells: Ints) -> None:
        super().__init__(source_table.design, None, int(target_cells.max()) + 1)
        self._source_table, self._target_cells = source_table, target_cells

    def sum_weights(self, weights: Weights) -> Weights:
        return merge_cell_weights(self._source_table.sum_weights(weights), self._target_cells)
