"""Sums over the interval of event times in which each row is at risk, under strata and delayed entry.

A row is added at the first time of its interval and subtracted after the last, so each risk-set sum is a cumulative
sum. It restarts in each stratum, and so has no rounding error from other strata. Strata with equally many times form
one rectangular block, so T times take at most sqrt(2 T) calls of ``cumsum``, however many strata there are.

With delayed entry, the subtraction would leave the rounding error of a large value in the later sums. Values of a
wide range are therefore split into a high part, whose sums are exact, and a remainder.

References
----------
Rump, Ogita and Oishi (2008). Accurate floating-point summation part I: faithful rounding. SIAM Journal on Scientific
Computing 31, 189-224.
"""

from collections.abc import Callable

import numpy as np
lazy from scipy.sparse import csr_array

from ..arrays import Floats, Ints, gather

_MAX_UNSPLIT_RATIO = 2.0**20  # of two values: a subtraction then loses at most 20 more of the 53 bits


def build_time_keys(strata: Ints | None, times: Floats) -> Floats:
    """Return keys that sort by stratum and then by time, as numpy sorts complex numbers. ``times`` must be finite."""
    return times if strata is None else strata + 1j * times


def _has_wide_range(magnitudes: Floats) -> bool:
    return bool(((magnitudes > 0) & (magnitudes < magnitudes.max(initial=0) / _MAX_UNSPLIT_RATIO)).any())


class RiskIntervals:
    """Row ``i`` is at risk at the times ``start[i]:stop[i]``, which belong to one stratum.

    ``time_strata`` has the stratum of each time, and each stratum's times are consecutive.
    """

    def __init__(self, start: Ints, stop: Ints, time_strata: Ints) -> None:
        time_counts = np.bincount(time_strata)[time_strata]
        self._time_order = np.argsort(time_counts, kind="stable")
        self._time_ranks = np.argsort(self._time_order)
        lengths, block_starts = np.unique(time_counts[self._time_order], return_index=True)
        self._block_lengths, self._block_bounds = lengths.tolist(), block_starts[1:]
        self.is_nonempty = start < stop
        continues_stratum = np.diff(time_strata, prepend=-1, append=-1) == 0
        is_subtracted = self.is_nonempty & continues_stratum[stop]
        self._has_subtraction = bool(is_subtracted.any())
        is_stored = np.column_stack([self.is_nonempty, is_subtracted])
        columns = self._time_ranks[np.column_stack([start, stop])[is_stored]]
        signs = np.tile([1.0, -1.0], (len(start), 1))[is_stored]
        row_pointers = np.r_[0, np.cumsum(self.is_nonempty.astype(np.intp) + is_subtracted)]
        self._changes = csr_array((signs, columns, row_pointers), shape=(len(start), len(time_strata)))

    def _accumulate_in_strata(self, values: Floats, direction: int) -> Floats:
        """Replace contiguous ``values``, shape (times, vectors), by their cumulative sums in each stratum."""
        for length, block in zip(self._block_lengths, np.split(values, self._block_bounds), strict=True):
            by_stratum = block.reshape(len(block) // length, length, block.shape[1])[:, ::direction]
            np.cumsum(by_stratum, axis=1, out=by_stratum)
        return values

    def _apply_sum(self, function: Callable[[Floats], Floats], values: Floats, magnitudes: Floats) -> Floats:
        """Apply the linear ``function`` to the last axis, in two parts if ``magnitudes`` have a wide range."""
        vectors = values.reshape(-1, values.shape[-1])
        if self._has_subtraction and _has_wide_range(magnitudes):
            shift = 4 * np.abs(vectors).sum(axis=1, keepdims=True)
            high = (vectors + shift) - shift
            sums = function(high) + function(vectors - high)
        else:
            sums = function(vectors)
        return np.ascontiguousarray(sums).reshape(*values.shape[:-1], sums.shape[-1])

    def sum_rows(self, values: Floats, magnitudes: Floats) -> Floats:
        """Sum the values of the rows at risk at each time. ``magnitudes`` are non-negative, and of their order."""

        def sum_vectors(vectors: Floats) -> Floats:
            return self._accumulate_in_strata(self._changes.T @ vectors.T, 1).take(self._time_ranks, axis=0).T

        return self._apply_sum(sum_vectors, values, magnitudes)

    def sum_times(self, values: Floats) -> Floats:
        """Sum the times' values over each row's interval: the transpose of `sum_rows`."""

        def sum_vectors(vectors: Floats) -> Floats:
            return (self._changes @ self._accumulate_in_strata(gather(vectors, self._time_order).T.copy(), -1)).T

        return self._apply_sum(sum_vectors, values, np.abs(values))
