"""Features and censoring covariates, read as numeric or categorical regression terms.

Each column is parsed once for the full table, and cached.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from itertools import compress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from ..arrays import Bools, Floats, Ints
from ..formatting import format_values, pluralize
from .columns import Column, is_categorical, read_column, read_numbers
from .table import Table, read_table

_MAX_AMBIGUOUS_CODES = 20  # Up to this many distinct integers as text may be codes or counts.
_LEADING_ZERO = re.compile(r"0\d")
# Percent and currency signs, digit separators, and typographic minus signs.
_NUMBER_FORMATTING = re.compile("[%,$\u00a3\u20ac]|(?<=\\d)[\\s'\u2019](?=\\d{3})|^[\u2212\u2010-\u2014]")
_QUANTITY_PATTERN = re.compile(r"[<>]?[+-]?[\d.,]+\s*(\D*)")  # The group is the unit.
_INTEGER_PATTERN = re.compile(r"[+-]?\d+")


class Labels(NamedTuple):
    codes: Ints  # Index into levels; -1 if missing.
    levels: tuple[Any, ...]  # Observed levels as Python scalars, reference level first.
    ordered: bool = False
    declared_levels: tuple[Any, ...] = ()  # Including unobserved ones; empty if no order is declared.


def _normalize_level(level: Any) -> Any:
    if isinstance(level, bool | np.bool_):
        return bool(level)
    if isinstance(level, Real):
        return int(level) if float(level).is_integer() else float(level)  # type: ignore[call-overload]
    return str(level).strip()


def _get_sort_key(level: Any) -> tuple[Any, ...]:
    return (1, level.casefold(), level) if isinstance(level, str) else (0, level)


def read_labels(name: str, data: Any, order: Iterable[Any] | None = None) -> Labels:
    """Encode labels. Levels follow `order`, else the declared order, else are sorted as in R."""
    column = read_column(name, data)
    try:
        value_codes, unique_values = pd.factorize(column.values[~column.missing])
    except TypeError as error:
        raise TypeError(f"{name} must hold one number or label in each row ({error}).") from None
    if not is_categorical(data) and any(isinstance(v, date | timedelta) for v in unique_values):
        raise TypeError(
            f"{name} holds dates or durations. Convert them to numbers, or, for one term per "
            "date, use .astype('category')."
        )
    normalized_levels = [_normalize_level(level) for level in unique_values]
    dtype = getattr(data, "dtype", None)
    if order is None and str(dtype).startswith(("category", "Enum")):
        order = dtype.categories  # type: ignore[union-attr]
    declared_levels = () if order is None else tuple(dict.fromkeys(map(_normalize_level, order)))
    present = set(normalized_levels)
    levels = sorted(present, key=_get_sort_key) if order is None else [x for x in declared_levels if x in present]
    code_by_level = {level: i for i, level in enumerate(levels)}
    if unknown_levels := [level for level in normalized_levels if level not in code_by_level]:
        raise ValueError(f"{name} holds {format_values(unknown_levels)}, which its levels leave out.")
    codes = np.full(len(column.values), -1, dtype=np.int32)
    codes[~column.missing] = np.array([code_by_level[level] for level in normalized_levels], dtype=int)[value_codes]
    return Labels(codes, tuple(levels), bool(getattr(dtype, "ordered", str(dtype).startswith("Enum"))), declared_levels)


def format_feature_name(table: Table, feature: Any) -> str:
    return f"{table.name}[{feature!r}]"


def get_feature_labels(table: Table, feature: Any) -> Labels:
    return table.get_cached(
        ("labels", feature), lambda X: read_labels(format_feature_name(X, feature), X.get_column(feature))
    )


def get_feature_numbers(table: Table, feature: Any) -> Floats:
    """Return `feature` of the full table as floats, with NaN where missing."""

    def parse_numbers(X: Table) -> Floats:
        try:
            column = read_numbers(format_feature_name(X, feature), X.get_column(feature))
        except ValueError as error:
            if get_storage_kind(X, feature) != "objects":
                raise
            raise ValueError(f"{error} If these are labels, use .astype('category').") from None
        return column.values

    return table.get_cached(("numbers", feature), parse_numbers)


def get_float_dtype(table: Table, feature: Any) -> type:
    """Return the floating-point type that has the precision of `feature`."""
    epsilon = table.get_cached(("epsilon", feature), lambda X: read_column(X.name, X.get_column(feature)).epsilon)
    return next(dtype for dtype in (np.float16, np.float32, np.float64) if np.finfo(dtype).eps == epsilon)


def get_storage_kind(table: Table, feature: Any) -> str:
    """Return the storage kind: "categories", "objects" (usually text), "flags" or "numbers"."""

    def detect_storage_kind(X: Table) -> str:
        data = X.get_column(feature)
        if is_categorical(data):
            return "categories"
        values = np.asarray(data)
        kind = values.dtype.kind
        if kind == "O" and pd.api.types.infer_dtype(values, skipna=True) == "boolean":  # with missing values
            return "flags"
        return "objects" if kind in "OUST" else "flags" if kind == "b" else "numbers"

    return table.get_cached(("held as", feature), detect_storage_kind)


def _list_numeric_levels(levels: Sequence[Any]) -> list[str]:
    """Return the levels that denote numbers. "12%" and "0,12" count, so that parsing them raises."""
    unformatted = pd.Series([_NUMBER_FORMATTING.sub("", str(level)) for level in levels], dtype=object)
    return list(map(str, compress(levels, pd.to_numeric(unformatted, errors="coerce").notna())))


def _is_label_like(table: Table, feature: Any) -> bool:
    """Return whether `feature` is categorical, non-numeric text, or codes with leading zeros."""

    def detect_labels(X: Table) -> bool:
        if get_storage_kind(X, feature) != "objects":
            return get_storage_kind(X, feature) == "categories"
        levels = get_feature_labels(X, feature).levels
        return 2 * len(_list_numeric_levels(levels)) < len(levels) or any(_LEADING_ZERO.match(str(x)) for x in levels)

    return table.get_cached(("reads as labels", feature), detect_labels)


def _check_ambiguous_labels(name: str, levels: Sequence[Any]) -> None:
    """Raise ValueError if label-like text could be amounts, zero-padded or with a unit."""
    numbers = _list_numeric_levels(levels)
    if 2 * len(numbers) >= len(levels):
        is_fixed_width = len(set(map(len, numbers))) == 1
        if len(levels) <= 2 or (is_fixed_width and len(numbers) <= _MAX_AMBIGUOUS_CODES):
            return
        examples = [level for level in levels if _LEADING_ZERO.match(str(level))]
    else:
        matches = [match for level in levels if (match := _QUANTITY_PATTERN.fullmatch(str(level)))]
        if len(matches) <= _MAX_AMBIGUOUS_CODES or len({match[1] for match in matches} - {""}) > 1:
            return
        examples = [match[0] for match in matches]
    raise ValueError(
        f"{name} holds {len(levels):,} distinct numbers as text, such as {format_values(examples, 3)}, which may be "
        "codes or amounts. For one term per level, use .astype('category'); for one linear term, remove any "
        "unit and use pandas.to_numeric."
    )


def _find_level_variants(levels: Iterable[Any]) -> list[list[str]]:
    """Return the groups of levels that differ only in case, spaces or Unicode form."""
    spellings: dict[str, list[str]] = {}
    for level in dict.fromkeys(levels):
        if isinstance(level, str):
            spellings.setdefault("".join(unicodedata.normalize("NFKC", level).casefold().split()), []).append(level)
    return [group for group in spellings.values() if len(group) > 1]


def check_level_variants(name: str, levels: Iterable[Any], training_levels: Sequence[Any] = ()) -> None:
    """Raise ValueError if `levels` differ only in case or spaces, from each other or from `training_levels`.

    Training levels that already differ in that way, as genotypes do, disable the check.
    """
    if _find_level_variants(training_levels):
        return
    if groups := _find_level_variants([*training_levels, *levels]):
        variants = format_values([level for group in groups for level in group])
        if training_levels:
            raise ValueError(
                f"{name} and the training rows have levels that differ only in case or spaces: {variants}. "
                "Use the training rows' spelling or, if they differ, declare both as categories before fitting."
            )
        raise ValueError(
            f"{name} has levels that differ only in case or spaces: {variants}. If they are the same, use one "
            "spelling, as .str.lower() gives; if they differ, as genotypes do, use .astype('category')."
        )


def _check_ambiguous_codes(table: Table, feature: Any) -> None:
    """Raise ValueError if a text column of integers could be either categorical or numeric.

    With two distinct values both encodings give the same fit, so ambiguity requires three.
    """
    present = np.unique(get_feature_labels(table, feature).codes[~np.isnan(get_feature_numbers(table, feature))])
    if not 2 < len(present) <= _MAX_AMBIGUOUS_CODES:
        return
    levels = [get_feature_labels(table, feature).levels[code] for code in present]
    if all(isinstance(level, str) and _INTEGER_PATTERN.fullmatch(level) for level in levels):
        raise ValueError(
            f"{format_feature_name(table, feature)} holds a few whole numbers as text "
            f"({format_values(levels)}), which may be codes or amounts. For one term per level, "
            "use .astype('category'); for one linear term, use pandas.to_numeric."
        )


def is_categorical_feature(table: Table, feature: Any) -> bool:
    """Return whether a training column gets one term per level. Raise if this is ambiguous."""

    def detect_categorical(X: Table) -> bool:
        if get_storage_kind(X, feature) == "objects":
            if _is_label_like(X, feature):
                name, levels = format_feature_name(X, feature), get_feature_labels(X, feature).levels
                check_level_variants(name, levels)
                _check_ambiguous_labels(name, levels)
            else:
                _check_ambiguous_codes(X, feature)
        return _is_label_like(X, feature)

    return table.get_cached(("holds labels", feature), detect_categorical)


def find_missing_rows(table: Table, feature: Any, as_labels: bool = False) -> Column:
    """Return the missing mask of `feature`. `as_labels` is the encoding of the training rows."""

    def compute_missing_mask(X: Table) -> Bools:
        if get_storage_kind(X, feature) in ("numbers", "flags"):
            return np.isnan(get_feature_numbers(X, feature))
        if not (as_labels or _is_label_like(X, feature)):
            with suppress(ValueError):  # Text is an error only when read as numeric.
                return np.isnan(get_feature_numbers(X, feature))
        return get_feature_labels(X, feature).codes < 0

    missing = table.select_rows(table.get_cached(("missing", feature, as_labels), compute_missing_mask))
    return table.as_column()._replace(name=format_feature_name(table, feature), missing=missing)


def find_complete_indices(table: Table, columns: Sequence[Column]) -> Ints:
    complete = np.ones(len(table), dtype=bool)
    for column in columns:
        complete &= ~column.missing
    return np.flatnonzero(complete)


_MAX_TERMS = 200


def _as_table(name: str, data: Any) -> Table:
    """Convert `data` to a `Table`, accepting a single covariate as a 1-D column."""
    if hasattr(data, "to_frame") and len(data.shape) == 1:
        data = data.to_frame()
    elif isinstance(data, np.ndarray) and data.ndim == 1 and not data.dtype.names:
        data = data[:, None]
    elif not (hasattr(data, "shape") or isinstance(data, Mapping | list | tuple)):
        raise TypeError(f"{name} must be 'auto', 'independent', 'risks' or a table of covariates; got {data!r}.")
    return read_table(name, data)


def read_covariates(name: str, data: Any) -> Column:
    """Return values of shape (n_rows, n_terms). Labels are dummy-coded against the first level."""
    table = _as_table(name, data)
    terms, missing = [], np.zeros(len(table), dtype=bool)
    for feature in table.features:
        if is_categorical_feature(table, feature):
            codes, levels, *_ = get_feature_labels(table, feature)
            missing |= codes < 0
            if len(levels) > _MAX_TERMS:
                raise ValueError(
                    f"{format_feature_name(table, feature)} has "
                    f"{pluralize(len(levels), 'level')}, too many for a model of censoring. Leave "
                    "it out, or merge its levels."
                )
            terms += [codes == level for level in range(1, len(levels))]
        else:
            terms.append(get_feature_numbers(table, feature))
            missing |= np.isnan(terms[-1])
        if len(terms) > _MAX_TERMS:
            raise ValueError(
                f"{name} gives more than {_MAX_TERMS} terms. Pass only the columns that censoring may depend on."
            )
    if not table.features:
        raise ValueError(f"{name} has no columns. For no covariates, pass 'independent'.")
    values = np.array(terms, dtype=float).reshape(len(terms), len(table)).T
    return table.as_column()._replace(values=values, missing=missing)
