"""Array helpers. Each works on the last axis; a leading axis, if any, runs over resamples."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[Any]  # float64, or complex while a gradient is taken
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]

# 0/0 marks an undefined quantity. It is reported as NaN with a note, not as a warning.
ignore_float_errors = np.errstate(all="ignore")

FRACTION_TOLERANCE = 1e-12  # weight fractions this close differ by rounding error only
COMPLEX_STEP = 1e-30  # gives derivatives that are exact to rounding error

_MIN_SIZE_FOR_INTEGER_CAST = 10_000
_MIN_ROWWISE_LENGTH = 2000


def dot(a: Floats, b: Floats) -> Floats:
    """Return the sum of products over the last axis.

    BLAS rounding depends on the thread count, so BLAS is used only for blocks of resamples,
    which run with one BLAS thread.
    """
    if a.ndim == 2 and b.ndim == 1 and len(a) > 1:
        return a @ b
    return np.einsum("...i,...i->...", a, b)


def weighted_mean(weight: Floats, values: Floats) -> Floats:
    """Return the weighted mean."""
    return dot(weight, values) / weight.sum(axis=-1)


def masked_mean(is_defined: Bools, values: Floats) -> Floats:
    """Return the mean over the first axis (resamples or folds) where ``is_defined`` is true."""
    return np.where(is_defined, values, 0).sum(axis=0) / is_defined.sum(axis=0)


def stack_columns(*values: Any) -> Floats:
    """Stack one value per statistic along a new last axis."""
    out = np.empty((*np.shape(values[0]), len(values)), dtype=np.result_type(*values))
    for i, value in enumerate(values):
        out[..., i] = value
    return out


def _flatten_index(index: Ints, n_rows: int, row_length: int) -> Ints:
    return index + np.arange(n_rows)[:, None] * row_length


def gather(values: NDArray[Any], index: Ints) -> NDArray[Any]:
    """Return ``values[index]`` for each resample."""
    # Indices are known to be in range, and "wrap" is the fastest mode.
    if index.ndim == 1 or values.ndim == 1:
        return values.take(index, axis=-1, mode="wrap")
    return values.take(_flatten_index(index, *values.shape), mode="wrap")


def sum_by_group(codes: Ints, weight: Floats | None, size: int) -> Floats:
    """Return the total weight of each code in ``range(size)``, or counts if ``weight`` is None."""
    shape = codes.shape if weight is None or codes.ndim > weight.ndim else weight.shape
    if len(shape) == 1:
        return np.bincount(codes, weight, size).astype(float, copy=False)
    flat_weight = None if weight is None else np.broadcast_to(weight, shape).ravel()
    flat_codes = codes if shape[0] == 1 else _flatten_index(codes, shape[0], size)
    sums = np.bincount(flat_codes.ravel(), flat_weight, shape[0] * size)
    return sums.reshape(shape[0], size).astype(float, copy=False)


def cast_if_integral(values: Floats) -> NDArray[Any]:
    """Cast integral values to int64: cumulative sums take 1.3 ns per element instead of 3 ns."""
    if values.dtype.kind == "i" or values.size < _MIN_SIZE_FOR_INTEGER_CAST or (values.flat[:64] % 1).any():
        return values
    integers = values.astype(np.int64)
    return integers if (integers == values).all() else values


def accumulate_with_identity(operation: np.ufunc, values: NDArray[Any]) -> Floats:
    """Accumulate ``operation``: element ``i`` reduces ``values[:i]``; the first is the identity."""
    out = np.empty((*values.shape[:-1], values.shape[-1] + 1), dtype=values.dtype)
    out[..., 0] = operation.identity
    if values.ndim == 2 and values.shape[1] >= _MIN_ROWWISE_LENGTH:
        # Given a few long rows at once, numpy was measured to hold the GIL throughout. Other
        # threads would then wait for a tenth of the AUC's bootstrap.
        for row, output_row in zip(values, out, strict=True):
            operation.accumulate(row, out=output_row[1:])
    else:
        operation.accumulate(values, axis=-1, out=out[..., 1:])
    return out.astype(float, copy=False)


def compute_prefix_sums(values: Floats) -> Floats:
    """Return prefix sums: element ``i`` is ``sum(values[:i])``, and the last is the total."""
    return accumulate_with_identity(np.add, cast_if_integral(values))


def compute_suffix_sums(values: Floats) -> Floats:
    """Return suffix sums: element ``i`` is ``sum(values[i:])``."""
    return compute_prefix_sums(values[..., ::-1])[..., :0:-1]


@ignore_float_errors
def sort_with_order(values: Floats) -> tuple[Ints, Floats]:
    """Return the stable order of float64 ``values``, and the sorted values.

    Sorting is three times as fast as ``argsort``, so the index replaces the low bits of each value. If values differ
    only in those bits, a merge sort corrects the nearly sorted array.
    """
    index_mask = (1 << values.shape[-1].bit_length()) - 1
    order = np.subtract(values, values.min(axis=-1, keepdims=True, initial=np.inf), dtype=float, order="C").view(
        np.int64
    )
    order &= np.iinfo(np.int64).max - index_mask  # Non-negative floats sort as their bit patterns do.
    order |= np.arange(values.shape[-1])
    order.sort(axis=-1)
    order &= index_mask
    values = gather(values, order)
    if (values[..., 1:] >= values[..., :-1]).all():
        return order, values
    correction = np.argsort(values, axis=-1, kind="stable")
    return gather(order, correction), gather(values, correction)


def searchsorted_batched(sorted_values: Floats, values: Floats, side: Literal["left", "right"] = "left") -> Ints:
    """Apply ``numpy.searchsorted`` to each resample. ``values`` must also be sorted."""
    if sorted_values.ndim == 1:
        return sorted_values.searchsorted(values, side)
    # A stable sort merges the two, and keeps tied values in concatenation order.
    n, operands = (values.shape[1], (values, sorted_values) if side == "left" else (sorted_values, values))
    merge_order = np.argsort(np.concatenate(operands, axis=1), axis=1, kind="stable")
    merged_indices = np.flatnonzero(merge_order < n if side == "left" else merge_order >= sorted_values.shape[1])
    return merged_indices.reshape(values.shape) - _flatten_index(np.arange(n), *merge_order.shape)


def subsample_evenly(values: NDArray[Any], max_count: int) -> NDArray[Any]:
    """Return at most ``max_count`` evenly spaced elements, including the first and last."""
    if len(values) <= max_count:
        return values
    return values[np.linspace(0, len(values) - 1, max_count).round().astype(np.intp)]


def is_nested(inner: Ints, outer: Ints) -> bool:
    """Return whether rows with equal ``inner`` codes always have equal ``outer`` codes."""
    _, first_rows, codes = np.unique(inner, return_index=True, return_inverse=True)
    return np.array_equal(outer[first_rows][codes], outer)


def find_run_starts(values: Floats) -> Bools:
    """Return the mask of the first element of each run of equal values."""
    is_start = np.ones(values.shape, dtype=bool)
    np.not_equal(values[..., 1:], values[..., :-1], out=is_start[..., 1:])
    return is_start


def argsort_codes(codes: Ints) -> Ints:
    """Return the stable order of non-negative ``codes``. Up to 16 bits, numpy uses a radix sort."""
    return np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), axis=-1, kind="stable")
