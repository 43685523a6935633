"""Weighted sums over pairs of a case and a partner with longer survival, without enumeration.

A row's *stage* is the number of distinct case times that it survives, so a pair is comparable when the partner has the
higher stage. Pairs are grouped by the first digit in which their stages differ, in a wavelet matrix of the cases: the
cases are sorted by score, then stably partitioned by each digit in turn. Each row is a *query* that keeps its position
among the cases with the same leading digits. A table of cumulative weights, by digit and position, gives the weight of
its cases with a lower digit and a lower score. A second query for each group of
rows has an infinite score, and the difference
of the two is the weight of the concordant cases.

This takes O(n log n) time and O(n) memory. Only the cases are permuted, so few cases allow a large radix.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import (
    Bools,
    Floats,
    Ints,
    argsort_codes,
    cast_if_integral,
    compute_prefix_sums,
    dot,
    find_run_starts,
    gather,
    ignore_float_errors,
    sort_with_order,
    sum_by_group,
)
from .scores import find_tie_starts

_MAX_CACHED_SCORES = 2**19  # Up to this size, the levels are cached across weights.
_MAX_CELLS_PER_ROW = 3  # Limits the memory of a table.
_CASE_COST = 3  # Time to permute one case, in units of one table cell or one query.


class PairRanges(NamedTuple):
    """Pairs of case ``i`` with each of the partners ``start[i]:stop[i]``."""

    start: Ints
    stop: Ints

    def sum_partner_weights(self, partner_weight: Floats) -> Floats:
        """Return the total weight of each case's partners."""
        sums = compute_prefix_sums(partner_weight)
        return gather(sums, self.stop) - gather(sums, self.start)

    def sum_case_weights(self, case_weight: Floats, partner_count: int) -> Floats:
        """Return the total weight of each partner's cases."""
        increments = sum_by_group(self.start, case_weight, partner_count + 1)
        np.subtract.at(increments, self.stop, case_weight)
        return compute_prefix_sums(increments)[1:-1]


class _Digit(NamedTuple):
    """One digit of the stages. A *group* holds the stages that agree up to and including this digit."""

    radix: int
    of_case: Ints
    of_row: Ints  # The remaining rows have a zero in this and all later digits.
    of_group: Ints
    parent: Ints  # Each group's index among the groups of the previous digit.
    first_position: Ints  # For each value of the digit, the number of cases with a lower value.


class ComparablePairs:
    """Pairs whose order in time is known. At tied times, only a non-case survives a case.

    `rows` holds the indices of the included rows; `time` and `is_case` are aligned with it. `strata`, if given, has a
    code for every row, and restricts the pairs to rows with equal codes. The attributes are sorted by stage.
    """

    def __init__(self, rows: Ints, time: Floats, is_case: Bools, strata: Ints | None = None) -> None:
        order, self.strata = sort_with_order(time.astype(float, copy=False))[0], None
        is_stratum_start = np.zeros(len(rows), dtype=bool)
        if strata is not None:
            order = order[argsort_codes(strata[rows[order]])]
            self.strata = strata[rows[order]]
            is_stratum_start[1:] = self.strata[1:] != self.strata[:-1]
        is_case = is_case[order]
        time_index = np.cumsum(find_run_starts(time[order]) | is_stratum_start)
        has_case = np.zeros(len(rows) + 1, dtype=bool)
        has_case[time_index[is_case]] = True
        # Each stratum starts a new stage, so strata have disjoint intervals of stages.
        stage = np.cumsum(has_case)[time_index] - is_case + np.cumsum(is_stratum_start)
        by_stage = np.argsort(stage, kind="stable")
        self.rows, self.stage, self.is_case = rows[order[by_stage]], stage[by_stage], is_case[by_stage]
        self.cases = np.flatnonzero(self.is_case)
        self.case_index = np.cumsum(self.is_case) - 1
        self.stage_count = int(stage.max(initial=0)) + 1
        last_of_stratum = _find_run_stops(is_stratum_start, self.cases) - 1
        self.stage_ranges = PairRanges(self.stage[self.cases] + 1, self.stage[last_of_stratum] + 1)
        self.digits = self._split_stages()

    def _split_stages(self) -> list[_Digit]:
        """Return the digits of the stages, highest first, in the radix that minimises the number of operations."""
        last_stage, case_stage = self.stage_count - 1, self.stage[self.cases]
        # Many rows survive all cases. A dedicated value of the first digit excludes them from the other digits.
        row_count = int(self.stage.searchsorted(last_stage))
        options = [(int(last_stage ** (1 / count)) + 1, count) for count in range(1, 33)]
        radix, digit_count = min(
            (option for option in options if option[0] * len(case_stage) <= _MAX_CELLS_PER_ROW * len(self.rows)),
            key=lambda option: option[1] * (row_count + len(case_stage) * (option[0] + _CASE_COST)),
        )
        span, values = radix ** (digit_count - 1), np.arange(self.stage_count)
        values[-1] = -(-last_stage // span) * span
        digits: list[_Digit] = []
        row_stage, group = self.stage, np.zeros(self.stage_count, dtype=np.intp)
        for _ in range(digit_count):
            prefix = values // span
            is_start = find_run_starts(prefix)
            of_stage = (prefix % radix if digits else prefix).astype(np.min_scalar_type(radix))
            counts = np.bincount(of_stage[case_stage], minlength=int(of_stage.max()) + 1)
            of_case, of_row, of_group = of_stage[case_stage], of_stage[row_stage], of_stage[is_start]
            digits.append(_Digit(len(counts), of_case, of_row, of_group, group[is_start], np.cumsum(counts) - counts))
            span, row_stage, group = span // radix, self.stage[:row_count], np.cumsum(is_start) - 1
        return digits


def _find_run_stops(is_start: Bools, indices: Ints) -> Ints:
    """Return the flat index at which the run of each of the flat `indices` stops."""
    return np.append(np.flatnonzero(is_start), is_start.size).take(np.cumsum(is_start).take(indices))


@ignore_float_errors
def _argsort_with_ties(scores: Floats) -> tuple[Ints, Bools | None]:
    """Return the order of `scores`, with ties in index order, and the start of each tie group (None without ties)."""
    order, scores = sort_with_order(scores)
    max_tie_gap = 4 * np.finfo(float).eps * np.abs(scores[..., [0, -1]]).max(initial=1)
    is_distinct = np.diff(scores) > max_tie_gap
    if is_distinct.all():
        return order, None
    is_tie_start = find_run_starts(scores)
    if np.array_equal(is_tie_start[..., 1:], is_distinct):
        return order, is_tie_start
    is_tie_start = find_tie_starts(scores, scores[..., -1:])
    offset = np.cumsum(is_tie_start, axis=-1) * scores.shape[-1]
    return np.sort(order + offset, axis=-1, kind="stable") - offset, is_tie_start


class PairWeights:
    """The case and partner factors of the pair weights, sorted by stage, and their sums over the comparable pairs."""

    def __init__(self, pairs: ComparablePairs, case_weight: Floats, partner_weight: Floats) -> None:
        self.case, self.partner = gather(case_weight, pairs.rows[pairs.cases]), gather(partner_weight, pairs.rows)
        # Resample counts are summed faster as integers.
        self.compact_case = cast_if_integral(self.case) if self.case.ndim == 2 else self.case
        self.is_unit = self.partner.ndim == 1 and bool((self.case == 1).all() and (self.partner == 1).all())
        self.by_group = [sum_by_group(pairs.stage, self.partner, pairs.stage_count)]  # Partner weights, for each digit.
        for digit in pairs.digits[:0:-1]:
            self.by_group.insert(0, sum_by_group(digit.parent, self.by_group[0], digit.parent[-1] + 1))
        self.comparable_by_case = pairs.stage_ranges.sum_partner_weights(self.by_group[-1])
        self.comparable_total = dot(self.case, self.comparable_by_case)
        self._stage, self._stage_count, self._stage_ranges = pairs.stage, pairs.stage_count, pairs.stage_ranges

    @cached_property
    def comparable_by_partner(self) -> Floats:
        return gather(self._stage_ranges.sum_case_weights(self.case, self._stage_count), self._stage)


class _Level(NamedTuple):
    """The partition of the cases by one digit. Positions are flat indices into (resamples, cases + 1)."""

    cases: Ints  # in partitioned order
    positions: Ints  # Element [d, p] is the new position of a query at p with digit d - 1. Row 0 is zero.
    row_cells: Ints  # The flat index of each query's digit and previous position.
    group_cells: Ints

    def sum_case_weights(self, weights: PairWeights) -> tuple[Floats, Floats]:
        """Return, for each row and group, the weight of the preceding cases with a lower digit, plus a constant."""
        if weights.is_unit:
            table = self.positions.astype(float)
        else:
            sums = compute_prefix_sums(gather(weights.compact_case, self.cases))
            table = sums.reshape(*sums.shape[: -self.cases.ndim], -1).take(self.positions, axis=-1, mode="wrap")
        for digit in range(2, len(self.positions)):
            table[..., digit, :] += table[..., digit - 1, :]
        table = table.reshape(*table.shape[:-2], -1)
        return gather(table, self.row_cells), gather(table, self.group_cells)

    def sum_partner_weights(self, row_weight: Floats, group_weight: Floats) -> Floats:
        """Return, for each of `cases`, the weight of the preceding rows of its parent group with a higher digit."""
        table = sum_by_group(self.row_cells, row_weight[: len(self.row_cells)], self.positions.size)
        np.subtract.at(table, self.group_cells, group_weight)
        table = table.reshape(self.positions.shape)
        for digit in range(len(table) - 2, 0, -1):
            table[digit] += table[digit + 1]
        return np.cumsum(sum_by_group(self.positions[1:].ravel(), table[1:].ravel(), table.shape[1])[:-1])


class _Ties(NamedTuple):
    """The comparable pairs with tied scores, as ranges of the `partners` of each of the `cases`."""

    cases: Ints
    partners: Ints
    ranges: PairRanges


class ConcordantPairs:
    """The comparable pairs whose case has the higher score. Tied scores get half the credit."""

    def __init__(self, comparable: ComparablePairs, scores: Floats) -> None:
        self._pairs, self._scores = comparable, scores
        self._cache: tuple[list[_Level], _Ties | None] | None = None

    def sum_weights(self, weights: PairWeights) -> Floats:
        """Return the total weight of the pairs. The scores, the weights or both may have an axis of resamples."""
        if self._cache is None and self._scores.size <= _MAX_CACHED_SCORES:
            new_levels, ties = self._rank_scores()
            self._cache = list(new_levels), ties
        levels, ties = self._cache or self._rank_scores()
        total = np.zeros(())
        for level, group_weight in zip(levels, weights.by_group, strict=True):
            by_row, by_group = level.sum_case_weights(weights)
            total = total + (dot(by_group, group_weight) - dot(by_row, weights.partner[..., : by_row.shape[-1]]))
        if ties is not None:
            tied_weight = ties.ranges.sum_partner_weights(gather(weights.partner, ties.partners))
            total = total + dot(gather(weights.case, ties.cases), tied_weight) / 2
        return total

    def sum_weights_by_row(self, weights: PairWeights) -> tuple[Floats, Floats]:
        """Return the total weight of each case's partners, and of each row's cases. Both are sorted by stage."""
        pairs, (levels, ties) = self._pairs, self._rank_scores()
        by_case, by_partner, by_stage = np.zeros(len(pairs.cases)), np.zeros(len(pairs.rows)), np.zeros(1)
        for digit, group_weight in zip(pairs.digits, weights.by_group, strict=True):
            level = next(levels)
            by_row, by_group = level.sum_case_weights(weights)
            by_partner[: len(by_row)] -= by_row
            by_stage = gather(by_stage, digit.parent) + by_group
            np.add.at(by_case, level.cases, level.sum_partner_weights(weights.partner, group_weight))
            del level, by_row  # Free memory before the next level is generated.
        by_partner += gather(by_stage, pairs.stage)
        if ties is not None:
            by_case[ties.cases] += ties.ranges.sum_partner_weights(gather(weights.partner, ties.partners)) / 2
            tied_weight = ties.ranges.sum_case_weights(weights.case[ties.cases], len(by_partner))
            np.add.at(by_partner, ties.partners, tied_weight / 2)
        return by_case, by_partner

    def _rank_scores(self) -> tuple[Iterator[_Level], _Ties | None]:
        """Return the levels of the strictly concordant pairs, and the comparable pairs with tied scores."""
        pairs, batch_shape = self._pairs, self._scores.shape[:-1]
        row_count, case_count = len(pairs.rows), len(pairs.cases)
        # Tied scores stay sorted by stage, so no tied pair is concordant.
        order, is_tie_start = _argsort_with_ties(gather(self._scores, pairs.rows))
        if pairs.strata is not None:  # A later stratum has higher stages and ranks, so it has no concordant partner.
            by_stratum = argsort_codes(gather(pairs.strata, order))
            order = gather(order, by_stratum)
            if is_tie_start is not None:
                tie_index = gather(np.cumsum(is_tie_start, axis=-1), by_stratum)
                is_tie_start = find_run_starts(tie_index) | find_run_starts(pairs.strata)
        is_case = gather(pairs.is_case, order)
        case_ranks = np.flatnonzero(is_case).reshape(*batch_shape, case_count)
        cases = gather(pairs.case_index, order.take(case_ranks))
        resample = np.arange(math.prod(batch_shape)).reshape(*batch_shape, 1)
        positions = np.empty(order.shape, dtype=np.intp)
        positions.ravel()[order + resample * row_count] = np.cumsum(is_case, axis=-1)
        ties = None
        if is_tie_start is not None:
            start = _find_run_stops(is_tie_start | find_run_starts(gather(pairs.stage, order)), case_ranks)
            stop = _find_run_stops(is_tie_start, case_ranks)
            ties = _Ties(cases, order, PairRanges(start - resample * row_count, stop - resample * row_count))
        offset = resample * (case_count + 1)
        return self._iter_levels(cases, np.add(positions, offset, out=positions), offset), ties

    def _iter_levels(self, cases: Ints, row_positions: Ints, offset: Ints) -> Iterator[_Level]:
        """Yield a level for each digit, from the cases sorted by score. `offset` is each resample's first position."""
        shape = (*cases.shape[:-1], cases.shape[-1] + 1)
        size, case_positions = np.intp(math.prod(shape)), offset + np.arange(cases.shape[-1])
        group_positions, last_digit = offset + cases.shape[-1], self._pairs.digits[-1]
        for digit in self._pairs.digits:
            table = np.zeros((digit.radix + 1, *shape), dtype=np.intp)
            positions = table[1:]
            positions[..., 0] = np.add.outer(digit.first_position, offset[..., 0])
            case_cells = gather(digit.of_case, cases) * size + case_positions
            positions.ravel()[1:][case_cells] = 1
            np.cumsum(positions, axis=-1, out=positions)
            partitioned = np.empty(shape, dtype=np.intp)
            partitioned.ravel()[positions.take(case_cells, mode="wrap")] = cases
            cases = partitioned[..., :-1]
            row_cells = np.add(row_positions, digit.of_row * size, out=row_positions)
            group_cells = gather(group_positions, digit.parent) + digit.of_group * size
            yield _Level(cases, table[:-1].reshape(digit.radix, size), row_cells, group_cells)
            if digit is not last_digit:
                row_positions = positions.take(row_cells[..., : len(last_digit.of_row)], mode="wrap")
                group_positions = positions.take(group_cells, mode="wrap")
            del table, positions, case_cells, row_cells
