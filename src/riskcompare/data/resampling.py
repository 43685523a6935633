"""Multinomial counts, from which `Design.draw_counts` builds bootstrap resamples, and cross-validation folds."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from ..arrays import Bools, Floats, Ints, gather

_MIN_POISSON_UNITS = 512


@lru_cache(maxsize=8)
def _build_poisson_table(size: int) -> Ints:
    """Return 65,536 Poisson quantiles, at a rate whose total over `size` units is below `size`."""
    rate = 1 - 3 / math.sqrt(size)
    cumulative = np.cumsum([math.exp(-rate) * rate**k / math.factorial(k) for k in range(12)])
    edges = np.rint(cumulative * 2**16).astype(np.intp)
    return np.repeat(np.arange(12, dtype=np.uint8), np.diff(edges, prepend=0))


def _draw_uniform_counts(rng: np.random.Generator, n_resamples: int, size: int) -> Floats:
    """Return the counts of `size` draws with replacement from `size` units, per resample.

    Independent Poisson counts are multinomial given their total, and cost one table lookup each.
    The shortfall is then drawn individually. This measured 1.2 ns per count at 10,000 units and
    1.5 ns at 600, against 3.2 ns for counting random indices.
    """
    if size < _MIN_POISSON_UNITS:
        counts, shortfall = np.zeros((n_resamples, size)), np.full(n_resamples, size)
    else:
        random_bits = rng.bit_generator.random_raw(-(-n_resamples * size // 4)).astype("<u8", copy=False)
        quantiles = random_bits.view("<u2")[: n_resamples * size].reshape(n_resamples, size)
        counts = gather(_build_poisson_table(size), quantiles).astype(float)
        shortfall = size - np.einsum("bi->b", counts).astype(np.intp)
        counts[shortfall < 0], shortfall[shortfall < 0] = 0, size
    flat_indices = np.repeat(np.arange(0, n_resamples * size, size), shortfall)
    flat_indices += rng.integers(size, size=len(flat_indices))
    np.add.at(counts.reshape(-1), flat_indices, 1.0)
    return counts


def draw_unit_counts(rng: np.random.Generator, n_resamples: int, stratum_sizes: list[int]) -> Floats:
    """Return each unit's count in resamples of consecutive strata of `stratum_sizes` units."""
    counts = [_draw_uniform_counts(rng, n_resamples, size) for size in stratum_sizes if size]
    return counts[0] if len(counts) == 1 else np.concatenate(counts, axis=1)


def draw_cell_counts(rng: np.random.Generator, n_resamples: int, observed: Floats, n_strata: int) -> Floats:
    """Return resamples of the cell counts `observed`, within `n_strata` equal slices. The cost is independent of n."""
    counts = np.zeros((n_resamples, len(observed)))
    for out, stratum in zip(np.split(counts, n_strata, axis=1), np.split(observed, n_strata), strict=True):
        total, is_nonempty = stratum.sum(), stratum > 0
        out[:, is_nonempty] = rng.multinomial(int(total), stratum[is_nonempty] / total, n_resamples)
    return counts


def generate_folds(units: Ints, class_masks: Sequence[Sequence[Bools]], n_folds: int, seed: int) -> Iterator[Ints]:
    """Yield each row's fold indefinitely, allocating shuffled `units` round-robin by stratum.

    `class_masks` has the masks of the events and the non-events of each outcome. scikit-learn's
    StratifiedGroupKFold balances rows, and can leave a fold without a cluster that has an event.
    """
    rng, (unique_units, unit_ids) = np.random.default_rng(seed), np.unique(units, return_inverse=True)
    strata = []
    for masks in class_masks:
        has_event, has_nonevent = (np.bincount(unit_ids, mask, len(unique_units)) > 0 for mask in masks)
        strata.append(np.where(has_event, has_nonevent, 3 - has_nonevent).astype(np.int8))
    while True:
        shuffled, fold = (rng.permutation(len(unique_units)), np.empty(len(unique_units), dtype=np.intp))
        stratified_order = shuffled[np.lexsort([stratum[shuffled] for stratum in strata[::-1]])]
        fold[stratified_order] = np.arange(len(fold)) % n_folds
        yield fold[unit_ids]
