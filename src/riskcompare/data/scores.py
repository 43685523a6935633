"""Scores on a design: one model's cached ranking, sets of models, and old/new pairs."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..arrays import (
    Bools,
    Floats,
    Ints,
    compute_prefix_sums,
    gather,
    ignore_float_errors,
    searchsorted_batched,
    sort_with_order,
)
from .design import Design, Gradient, Weights

_MAX_LINEAR_SCAN_CUTOFFS = 16
_BLOCK_SIZE = 2**15  # Rows per block, sized to fit in the CPU cache.
_EPSILON = float(np.finfo(np.float64).eps)
_MAX_COMPLEMENT_RTOL = 1e-7
_TIE_RTOL = 2 * _EPSILON  # two to four units in the last place of a float64

type Predictors = Mapping[str, Floats | None]  # `Scores.predictor` by model name


def compute_rounding_error(magnitude: Any, tolerance: Any) -> Floats:
    """Return the absolute tolerance for equality of numbers of the given `magnitude`.

    A risk computed as 1 - S has the rounding error of 1. That error is included, capped at a
    negligible fraction of the risk.
    """
    return tolerance * magnitude + np.minimum(_MAX_COMPLEMENT_RTOL * magnitude, _EPSILON * (tolerance > 0))


def _compute_tie_bound(scores: Any, max_score: Any, tolerance: Any = _TIE_RTOL) -> Floats:
    """Return the lowest value that is tied with each of `scores`, for a model whose highest score is `max_score`.

    Risks converge to 1, where adjacent float64 values are distinct risks. If no score exceeds 1, the float64 rounding
    error is therefore capped at a negligible fraction of 1 - risk, as it is capped relative to a risk near 0.
    """
    error = compute_rounding_error(np.abs(scores), tolerance)
    is_capped = (max_score <= 1) & (tolerance <= _TIE_RTOL)
    return scores - np.where(is_capped, np.minimum(error, _MAX_COMPLEMENT_RTOL * np.abs(1 - scores)), error)


def find_tie_starts(sorted_scores: Floats, max_score: Floats) -> Bools:
    """Return the mask of scores that exceed their predecessor beyond float64 rounding error."""
    starts = np.ones(sorted_scores.shape, dtype=bool)
    for start in range(0, sorted_scores.shape[-1], _BLOCK_SIZE):
        block = sorted_scores[..., start : start + _BLOCK_SIZE + 1]
        lower_bound = _compute_tie_bound(block[..., 1:], max_score)
        starts[..., start + 1 : start + _BLOCK_SIZE + 1] = block[..., :-1] < lower_bound
    return starts


def merge_ties(scores: Floats, max_score: Floats) -> Floats:
    """Return `scores` with each run of values within float64 rounding error set to its minimum."""
    order, merged = np.argsort(scores, axis=-1), np.empty_like(scores)
    sorted_scores = gather(scores, order)
    is_tie_start = find_tie_starts(sorted_scores, max_score)
    tie_minimum = np.maximum.accumulate(np.where(is_tie_start, sorted_scores, -np.inf), axis=-1)
    np.put_along_axis(merged, order, tie_minimum, axis=-1)
    return merged


def _iter_near_tie_bounds(lower: Floats, upper: Floats, max_tolerance: float) -> Iterator[float]:
    """Yield bounds on pairs that differ only by rounding error, prefiltered by `max_tolerance`."""
    for start in range(0, lower.shape[-1], _BLOCK_SIZE):
        low, high = lower[..., start : start + _BLOCK_SIZE], upper[..., start : start + _BLOCK_SIZE]
        gap = high - low
        close = (gap <= max_tolerance) & (gap > 0)
        if np.count_nonzero(close):
            close[close] = gap[close] <= 2 * compute_rounding_error(np.abs(high[close]), _TIE_RTOL)
            if close.any():
                yield from (low[close].min(), high[close].max())


def _merge_ties_between(events: Floats, nonevents: Floats, low: float, high: float) -> None:
    """Apply `merge_ties` in place to the slices that cover [low, high] in every resample."""
    event_slice, nonevent_slice = (
        s[..., (s < low).sum(axis=-1).min() : (s <= high).sum(axis=-1).max()] for s in (events, nonevents)
    )
    max_score = np.concatenate([events[..., -1:], nonevents[..., -1:]], axis=-1).max(axis=-1, keepdims=True)
    merged = merge_ties(np.concatenate([event_slice, nonevent_slice], axis=-1), max_score)
    event_slice[:], nonevent_slice[:] = np.split(merged, [event_slice.shape[-1]], axis=-1)


class Ranking:
    """Sorted scores of each class, and the rank of each sorted event in both classes.

    Scores that no cutoff can separate are tied, and are stored as their minimum.
    """

    def __init__(self, event_scores: Floats, nonevent_scores: Floats) -> None:
        self.event_order, self.events = sort_with_order(event_scores)
        self.nonevent_order, self.nonevents = sort_with_order(nonevent_scores)
        self.nonevents_below = searchsorted_batched(self.nonevents, self.events)
        next_nonevent = self._get_nonevent_scores(self.nonevents_below)
        if bounds := self._find_near_tie_bounds(next_nonevent):
            _merge_ties_between(self.events, self.nonevents, min(bounds), max(bounds))
            self.nonevents_below = searchsorted_batched(self.nonevents, self.events)
            next_nonevent = self._get_nonevent_scores(self.nonevents_below)
        self.has_ties = bool((next_nonevent == self.events).any())
        self.nonevents_at_or_below = (
            searchsorted_batched(self.nonevents, self.events, "right") if self.has_ties else self.nonevents_below
        )
        indices = np.arange(self.events.shape[-1])
        is_repeat = self.events[..., 1:] == self.events[..., :-1]
        self.events_below: Ints = indices
        if is_repeat.any():
            tie_start = np.zeros(self.events.shape, dtype=np.intp)
            tie_start[..., 1:] = ~is_repeat * indices[1:]
            self.events_below = np.maximum.accumulate(tie_start, axis=-1)

    def _get_nonevent_scores(self, indices: Ints) -> Floats:
        return gather(self.nonevents, np.minimum(indices, self.nonevents.shape[-1] - 1))

    @ignore_float_errors
    def _find_near_tie_bounds(self, next_nonevent: Floats) -> list[float]:
        events, nonevents = self.events, self.nonevents
        extremes = (events[..., :1], events[..., -1:], nonevents[..., :1], nonevents[..., -1:])
        max_tolerance = 4 * _TIE_RTOL * np.abs(np.concatenate(extremes, axis=-1)).max(initial=1)
        neighbours = (
            (events[..., :-1], events[..., 1:]),
            (nonevents[..., :-1], nonevents[..., 1:]),
            (gather(nonevents, np.maximum(self.nonevents_below - 1, 0)), events),
            (events, next_nonevent),
        )
        return [bound for pairs in neighbours for bound in _iter_near_tie_bounds(*pairs, max_tolerance)]

    def unsort_gradient(self, event: Floats, nonevent: Floats) -> Gradient:
        """Return a gradient computed in sorted order, permuted to design order."""
        gradient = Gradient(np.empty_like(event), np.empty_like(nonevent))
        gradient.event[self.event_order] = event
        gradient.nonevent[self.nonevent_order] = nonevent
        return gradient

    def get_cumulative_weights(self, weights: Weights) -> CumulativeWeights:
        """Return the cumulative weights in sorted order. The result is cached on `weights`."""
        if self not in weights.cache:
            weights.cache[self] = CumulativeWeights(self, weights)
        return weights.cache[self]


class CumulativeWeights:
    """Cumulative weights in the order of a `Ranking`. Per-event arrays use the same order."""

    def __init__(self, ranking: Ranking, weights: Weights) -> None:
        self.event_weight: Floats = gather(weights.event, ranking.event_order)
        self.nonevent_sums = compute_prefix_sums(gather(weights.nonevent, ranking.nonevent_order))
        self.nonevent_total = self.nonevent_sums[..., -1]
        self.event_total = self.event_weight.sum(axis=-1)
        self.nonevent_below: Floats = gather(self.nonevent_sums, ranking.nonevents_below)
        self._events_below = ranking.events_below
        self._event_sums: Floats | None = None

    @property
    def event_sums(self) -> Floats:
        if self._event_sums is None:
            self._event_sums = compute_prefix_sums(self.event_weight)
        return self._event_sums

    def compute_positives_at_events(self) -> tuple[Floats, Floats]:
        """Return the true- and false-positive weights with each event's score as the cutoff."""
        true_positives = self.event_sums[..., -1:] - gather(self.event_sums, self._events_below)
        return true_positives, self.nonevent_sums[..., -1:] - self.nonevent_below


class Scores:
    """One model's scores in design order. Refitted models have one row per resample."""

    def __init__(
        self,
        design: Design,
        values: Floats,
        tolerance: float,
        predictor: Floats | None = None,
        strata: Ints | None = None,
    ) -> None:
        self.design, self.values = design, values
        self.predictor = predictor  # A linear predictor that ranks as `values` do, but does not saturate.
        self.strata = strata  # Non-negative codes of shape (n,). The C-index compares only rows with equal codes.
        self.tolerance = tolerance  # relative differences up to this are rounding error
        self.levels: Mapping[float, str] = {}  # Level names of an ordered categorical.
        self.positive_value: float | None = None  # The higher value of a binary test.
        self._ranking: Ranking | None = None
        self._cache: dict[Hashable, Any] | None = None

    @contextmanager
    def enable_cache(self) -> Iterator[None]:
        """Enable the cache of `get_cached` within the context, and clear it on exit."""
        self._cache = {}
        try:
            yield
        finally:
            self._cache = None

    def get_cached[T](self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """Return ``compute(self, *arguments)``, cached only in `enable_cache`, to limit memory."""
        if self._cache is None:
            return compute(self, *arguments)
        if (compute, arguments) not in self._cache:
            self._cache[compute, arguments] = compute(self, *arguments)
        cached_value: T = self._cache[compute, arguments]
        return cached_value

    @property
    def ranking(self) -> Ranking:
        if self._ranking is None:
            self._ranking = Ranking(*self.design.split(self.values))
        return self._ranking

    @ignore_float_errors
    def compute_effective_cutoffs(self, cutoffs: Any) -> Floats:
        """Return the minimum score that counts as reaching each cutoff, given rounding error.

        A float32 score may be below 0.35 because 0.35 is not representable. A representable
        cutoff, such as any observed score, needs no such tolerance, and therefore splits the
        scores consistently with their ranking.
        """
        tolerance: Any = self.tolerance
        if tolerance > _TIE_RTOL:
            tolerance = np.where(np.asarray(cutoffs, np.float32) == cutoffs, _TIE_RTOL, tolerance)
        return _compute_tie_bound(cutoffs, self._max_score, tolerance)

    @cached_property
    def _max_score(self) -> float:
        return float(self.values.max(initial=-np.inf))

    def is_positive(self, cutoff: float | Floats) -> Bools:
        """Return the mask of positive rows. Refitted models may have one cutoff per resample."""
        return self.values >= np.asarray(self.compute_effective_cutoffs(cutoff))[..., None]

    def _search_categories(self, thresholds: Floats) -> Ints:
        """Return categories by binary search, in sorted order if available (10 times as fast)."""
        if self._ranking is None or self.values.ndim > 1:
            return thresholds.searchsorted(self.values, "right").astype(np.int16)
        design, ranking = self.design, self._ranking
        category = np.empty(design.n, dtype=np.int16)
        orders = (ranking.event_order, ranking.nonevent_order)
        for out, values, order in zip(*map(design.split, (category, self.values)), orders, strict=True):
            out[order] = thresholds.searchsorted(values[order], "right")
        category[design.n_known :] = thresholds.searchsorted(self.values[design.n_known :], "right")
        return category

    def assign_categories(self, cutoffs: Floats) -> Ints:
        """Return the number of `cutoffs` (sorted along axis 0) that each row reaches."""
        if len(cutoffs) > _MAX_LINEAR_SCAN_CUTOFFS:
            return self._search_categories(self.compute_effective_cutoffs(cutoffs))
        category = np.zeros(self.values.shape, dtype=np.int16)
        for cutoff in cutoffs:
            category += self.is_positive(cutoff)
        return category

    def sum_positive_weights(self, thresholds: Floats) -> tuple[Floats, Floats]:
        """Return the event and non-event weight with a score at or above each threshold."""
        ranking = self.ranking
        cumulative_weights = ranking.get_cumulative_weights(self.design.weights)
        true_positives = (
            cumulative_weights.event_sums[-1] - cumulative_weights.event_sums[ranking.events.searchsorted(thresholds)]
        )
        false_positives = (
            cumulative_weights.nonevent_total
            - cumulative_weights.nonevent_sums[ranking.nonevents.searchsorted(thresholds)]
        )
        return true_positives, false_positives

    def sum_squared_positive_weights(self, thresholds: Floats) -> list[Floats]:
        """Return the same sums as `sum_positive_weights`, for the squared weights."""
        ranking, weights, class_squares = self.ranking, self.design.weights, []
        for sorted_scores, order, weight in (
            (ranking.events, ranking.event_order, weights.event),
            (ranking.nonevents, ranking.nonevent_order, weights.nonevent),
        ):
            start = sorted_scores.searchsorted(thresholds)
            if self.design.sampling_weights is None and self.design.censoring is None:
                class_squares.append((len(sorted_scores) - start) * weight[0] ** 2)
            else:
                cumulative_squares = compute_prefix_sums(gather(weight, order) ** 2)
                class_squares.append(cumulative_squares[-1] - cumulative_squares[start])
        return class_squares

    def get_class_totals(self) -> tuple[float, float]:
        """Return the weight of each class, in the summation order of `sum_positive_weights`."""
        cumulative_weights = self.ranking.get_cumulative_weights(self.design.weights)
        return float(cumulative_weights.event_sums[-1]), float(cumulative_weights.nonevent_total)


_N_SCREENING_ROWS = 16  # Usually enough to detect that two models differ.


class ScorePair(NamedTuple):
    """The old and the new model's scores for the same rows."""

    design: Design
    old: Scores
    new: Scores

    @property
    def is_identical(self) -> bool:
        return self.old is self.new

    def compute_rounding_error(self) -> Floats:
        """Return, per row, the largest change in risk that is treated as zero."""
        return compute_rounding_error(np.maximum(self.old.values, self.new.values), self.new.tolerance)


@ignore_float_errors
def _are_close(old: Scores, new: Scores, rows: slice) -> bool:
    old_values, new_values = old.values[..., rows], new.values[..., rows]
    tolerance = compute_rounding_error(np.maximum(np.abs(old_values), np.abs(new_values)), new.tolerance)
    return bool((np.abs(new_values - old_values) <= tolerance).all())


class ScoreSet:
    """Scores by model name, in design order. Each model is sorted once for all comparisons. All share `strata`."""

    def __init__(
        self,
        design: Design,
        values: Mapping[str, Floats],
        tolerance: float,
        predictors: Predictors = frozendict(),
        strata: Ints | None = None,
    ) -> None:
        self.design = design
        self.scores = {name: Scores(design, values[name], tolerance, predictors.get(name), strata) for name in values}

    def make_pair(self, old: str = "old", new: str = "new") -> ScorePair:
        """Return the pair of models. If equal up to rounding error, they share one `Scores`."""
        old_scores, new_scores = self.scores[old], self.scores[new]
        identical = old_scores.levels == new_scores.levels and all(
            _are_close(old_scores, new_scores, rows) for rows in (slice(_N_SCREENING_ROWS), slice(None))
        )
        return ScorePair(self.design, old_scores, old_scores if identical else new_scores)
