"""Detection of target leakage and of overlap between training and test rows.

A column copies a status if its few distinct values partition the rows exactly as the status does,
in any coding. It copies the follow-up time if it orders the rows identically, in any unit or
rounding. Missing values are ignored, unless the missingness itself matches the status, as for a
date of death.
"""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
from scipy.special import gammaln
lazy import pandas as pd
lazy from scipy.sparse import hstack

from ..arrays import Bools, Floats, Ints, ignore_float_errors, subsample_evenly
from ..data.cohorts import CohortRows
from ..data.columns import is_missing
from ..data.design import CENSORED, EVENT
from ..data.outcomes import Outcome
from ..data.table import Table

_MIN_ROWS = 30  # fewer could agree by chance
_MAX_FALSE_POSITIVE_RATE = 0.001  # family-wise probability that a column matches the outcome by chance
_MAX_STATUS_CODES = 10
_MIN_DISTINCT_TIMES = 5
_MAX_MISSING_FRACTION = 0.5
_SCREENED_ROWS = 16  # per class

type ColumnTest = Callable[[Floats], Bools]  # flags the columns that match the outcome


def _as_codes(column: Any) -> Floats:
    """Encode a column as order-preserving floats, with NaN for missing values."""
    missing, values = is_missing(column), np.asarray(column)
    codes, present = np.full(len(values), np.nan), values[~missing]
    try:
        codes[~missing] = present.astype(np.float64)
    except TypeError, ValueError:
        labels = [v if isinstance(v, timedelta) else str(v) for v in present]
        codes[~missing] = pd.factorize(np.array(labels, dtype=object), sort=True)[0]
    return codes


def _as_matrix(X: Table) -> Floats:
    values = X.data.toarray() if X.is_sparse else np.asarray(X.data)
    if values.dtype.kind in "biuf":
        return values.astype(np.float64)
    return np.column_stack([_as_codes(column) for column in values.T])


def _get_adjacent_pairs(values: Floats, outcome: Any) -> tuple[Floats, Floats, Any, Any]:
    """Sort each column; return adjacent pairs of values and the outcomes of their rows."""
    order = np.argsort(values, axis=0, kind="stable")
    values, outcome = np.take_along_axis(values, order, axis=0), outcome[order]
    return values[:-1], values[1:], outcome[:-1], outcome[1:]


def _copies_status(status: Bools, max_codes: int, values: Floats) -> Bools:
    value, next_value, status_value, next_status = _get_adjacent_pairs(values, status)
    n_codes = 1 + (value < next_value).sum(axis=0)
    has_shared_code = ((value == next_value) & (status_value != next_status)).any(axis=0)
    has_empty_class = np.isnan(values[status]).all(axis=0) | np.isnan(values[~status]).all(axis=0)
    by_value = (n_codes <= max_codes) & ~has_shared_code & ~has_empty_class
    return by_value | _missingness_matches_status(status, values)


def _missingness_matches_status(status: Bools, values: Floats) -> Bools:
    matches = np.isnan(values) == status[:, None]
    return matches.all(axis=0) | ~matches.any(axis=0)


def _copies_time(sorted_time: Floats, values: Floats) -> Bools:
    value, next_value, time, next_time = _get_adjacent_pairs(values, sorted_time)
    n_values = 1 + (value < next_value).sum(axis=0)
    out_of_order = ((value <= next_value) & (time > next_time)).any(axis=0)
    return (n_values >= np.clip(len(np.unique(sorted_time)), 2, _MIN_DISTINCT_TIMES)) & ~out_of_order


def _subsample_indices(indices: Ints, n: int) -> Ints:
    return indices[np.linspace(0, len(indices) - 1, min(n, len(indices))).astype(np.intp)]


def _iter_matching_features(
    X: Table, rows: Ints, screening_rows: Ints, make_test: Callable[[Any], ColumnTest]
) -> Iterator[Any]:
    """Yield the features that pass the test on ``rows``, after a screen on ``screening_rows``."""
    features, X = X.features, X.take(rows)
    for column_index in np.flatnonzero(make_test(screening_rows)(_as_matrix(X.take(screening_rows)))):
        values = _as_codes(X.get_column(features[column_index]))[:, None]
        mostly_missing = np.isnan(values).mean() > _MAX_MISSING_FRACTION  # too few values to compare
        if make_test(slice(None))(np.where(np.isnan(values), np.nan, 0) if mostly_missing else values)[0]:
            yield features[column_index]


def _iter_status_copies(X: Table, rows: Ints, status: Bools, max_codes: int) -> Iterator[Any]:
    n, n_positive = len(status), status.sum()
    log_arrangements = gammaln(n + 1) - gammaln(n_positive + 1) - gammaln(n - n_positive + 1)
    if n >= _MIN_ROWS and np.log(len(X.features) / _MAX_FALSE_POSITIVE_RATE) < log_arrangements:
        class_samples = [
            _subsample_indices(np.flatnonzero(class_mask), _SCREENED_ROWS) for class_mask in (status, ~status)
        ]
        yield from _iter_matching_features(
            X, rows, np.concatenate(class_samples), lambda subset: partial(_copies_status, status[subset], max_codes)
        )


def _compute_log_match_probability(values: Floats, time: Floats) -> float:
    """Return the log probability that a permutation of ``values`` is ordered as ``time`` is.

    One contingency table with these margins is monotone, and its probability is hypergeometric, as
    in Fisher's exact test. It is 1 if all times are tied.
    """
    pairs = np.column_stack([values, time])[~np.isnan(values)]
    by_value, by_time, by_cell = (
        gammaln(np.unique(keys, axis=0, return_counts=True)[1] + 1).sum() for keys in (*pairs.T, pairs)
    )
    return float(by_value + by_time - by_cell - gammaln(len(pairs) + 1))


def _iter_time_copies(X: Table, rows: Ints, time: Floats) -> Iterator[Any]:
    order = np.argsort(time, kind="stable")
    if len(time) >= _MIN_ROWS:
        screening_rows = _subsample_indices(np.arange(len(time)), 2 * _SCREENED_ROWS)
        for feature in _iter_matching_features(
            X, rows[order], screening_rows, lambda subset: partial(_copies_time, time[order[subset]])
        ):
            log_probability = _compute_log_match_probability(_as_codes(X.take(rows).get_column(feature)), time)
            if log_probability < np.log(_MAX_FALSE_POSITIVE_RATE / len(X.features)):
                yield feature


def find_leaking_features(X: Table, outcome: Outcome) -> list[Any]:
    """Return the features that copy the outcome, or a survival outcome's time or status."""
    design, rows = outcome.build_design()
    if not X.features:
        return []
    is_event = np.arange(design.n_known) < design.n_events
    leaking_features = set(_iter_status_copies(X, rows[: design.n_known], is_event, max_codes=2))
    if design.follow_up is not None:
        time, cause = design.follow_up.time, design.follow_up.cause
        for status in (cause == EVENT, cause == CENSORED):
            leaking_features.update(_iter_status_copies(X, rows, status, _MAX_STATUS_CODES))
        leaking_features.update(_iter_time_copies(X, rows, time))
    return [feature for feature in X.features if feature in leaking_features]


def _reverse_column(X: Table, feature: Any) -> Any:
    """Return a copy of the data with the column ``feature`` in reverse row order."""
    data = X.data
    if isinstance(data, pd.DataFrame):
        data = data.copy()
        data[feature] = data[feature].array[::-1]
        return data
    if X.has_column_names:
        return data.with_columns(data[feature].reverse())
    if X.is_sparse:
        parts = [data[:, :feature], data[:, [feature]][::-1], data[:, feature + 1 :]]
        return hstack(parts, format="csr")
    data = data.copy()
    data[:, feature] = data[::-1, feature].copy()
    return data


def find_used_features(predict_risk: Callable[[Any], Floats], X: Table, features: Sequence[Any]) -> list[Any]:
    """Return the subset of ``features`` on which the predicted risks depend."""
    risks = predict_risk(X)
    return [f for f in features if not np.allclose(risks, predict_risk(_reverse_column(X, f)))]


_MAX_HASHED_COLUMNS = 32
_MIN_OVERLAP_ROWS, _MIN_OVERLAP_FRACTION = 10, 0.05
_DUPLICATE_RATE_MULTIPLE = 3
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so multiplication modulo 2**64 is invertible


@ignore_float_errors
def _normalise_for_hashing(values: Any) -> Any:
    """Convert to strings or float32, since one of the two tables may be single precision."""
    if values.dtype.kind in "biuf":
        return values.astype(np.float32)
    return np.array([str(value) for value in values], dtype=object)


def _hash_rows(rows: CohortRows, other: Table) -> Ints:
    table = rows.table.take(rows.row_indices)
    if table.is_sparse:
        columns = [table.data @ np.random.default_rng(0).random(len(table.features))]
    else:
        common_features = [f for f in table.features if f in other] if table.has_column_names else table.features
        common_features = (
            pd.Index(common_features, tupleize_cols=False)
            .drop_duplicates(keep=False)
            .sort_values(key=lambda names: names.astype(str))
        )
        columns = [np.asarray(table.get_column(f)) for f in subsample_evenly(common_features, _MAX_HASHED_COLUMNS)]
    hashes = (np.arange(len(table)) < rows.design.n_events).astype(np.uint64)
    for values in columns:
        hashes = hashes * _HASH_MULTIPLIER + pd.util.hash_array(_normalise_for_hashing(values))
    return hashes


def count_overlapping_rows(training_rows: CohortRows, test_rows: CohortRows) -> int:
    """Count the test rows that duplicate training rows; return 0 if consistent with chance.

    Distinct patients can have identical features and outcome, at about the rate of duplicates
    within the training rows.
    """
    training_hashes, test_hashes = (
        _hash_rows(training_rows, test_rows.table),
        _hash_rows(test_rows, training_rows.table),
    )
    if (
        len(training_hashes) == len(test_hashes) >= _MIN_OVERLAP_ROWS
        and (np.sort(training_hashes) == np.sort(test_hashes)).all()
    ):
        return len(training_hashes)
    n_overlapping = int(pd.Series(test_hashes).isin(training_hashes).sum())
    duplicate_rate = pd.Series(training_hashes).duplicated(keep=False).mean()
    exceeds_chance = (
        n_overlapping / max(len(test_hashes), 1) > _MIN_OVERLAP_FRACTION + _DUPLICATE_RATE_MULTIPLE * duplicate_rate
    )
    return n_overlapping if exceeds_chance and n_overlapping >= _MIN_OVERLAP_ROWS else 0
