"""Evaluate a formula's factors and encode its terms as the columns of a design matrix.

The encoding is fitted to the training rows. A factor whose columns sum to 1 (level indicators, or
a natural spline basis) spans the intercept. Within a term, its first column is dropped if the term
without that factor is already in the model, so that no columns are collinear by construction.

References
----------
Chambers JM, Hastie TJ (1992). Statistical Models in S, chapter 2.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, combinations, pairwise, permutations, product
from typing import Any, NamedTuple

import numpy as np
lazy from formulaic.transforms.contrasts import Contrasts, CustomContrasts

from ..arrays import Floats, Ints, ignore_float_errors
from ..data import features
from ..data.columns import Column, is_categorical
from ..data.features import check_level_variants, format_feature_name
from ..data.table import Table
from ..formatting import format_values
from ..messages import Note
from ..stored import stored
from .column_types import ColumnType, ColumnTypes, get_column_types, is_read_as_labels, read_series
from .expressions import MAX_TERMS, Categories, Factor, evaluate_expression, make_term_count_error
from .formula import Term

type TransformState = tuple[dict[str, Any], ...]  # One dict per transform: knots, means, etc.


class FactorValues(NamedTuple):
    """Numeric values of shape (columns, rows), or each row's index into ``levels``."""

    array: Floats | Ints
    suffixes: tuple[str, ...] = ("",)  # Column name suffixes of a basis, such as "[2]".
    levels: tuple[Any, ...] | None = None
    contrasts: Any = None  # The argument of C().


def get_required_columns(factors: Iterable[Factor], table: Table) -> list[Column]:
    """Return the missing-value mask of each column that ``factors`` use."""
    used_features = dict.fromkeys((feature, factor.is_categorical) for factor in factors for feature in factor.features)
    return [features.find_missing_rows(table, feature, as_labels) for feature, as_labels in used_features]


def find_complete_factor_rows(typed_factors: Iterable[tuple[Factor, ColumnTypes]], table: Table) -> Ints:
    """Return the indices of the rows with no missing value, under the training columns' types."""
    required_columns = [
        features.find_missing_rows(table, feature, is_read_as_labels(column_type))
        for factor, column_types in typed_factors
        for feature, column_type in zip(factor.features, column_types, strict=True)
    ]
    return features.find_complete_indices(table, required_columns)


def _to_factor_values(name: str, result: Any) -> FactorValues:
    result = getattr(result, "__wrapped__", result)  # formulaic wraps what its transforms return
    if isinstance(result, Mapping):
        array = np.array(list(result.values()), dtype=float)
        return FactorValues(array, tuple(f"[{key}]" for key in result))
    if is_categorical(result) or (not isinstance(result, Categories) and np.asarray(result).dtype.kind in "OUST"):
        result = Categories(result)
    if isinstance(result, Categories):
        codes, levels, *_ = features.read_labels(name, result.data, result.levels)
        return FactorValues(codes, levels=levels, contrasts=result.contrasts)
    array = np.asarray(result, dtype=float)
    if array.ndim == 2:
        return FactorValues(array.T, tuple(f"[{i + 1}]" for i in range(array.shape[1])))
    return FactorValues(array.reshape(1, -1))


@ignore_float_errors
def _compute_factor(factor: Factor, table: Table, column_types: ColumnTypes, state: TransformState) -> FactorValues:
    assert factor.code is not None
    columns = [
        read_series(factor, table, feature, column_type)
        for feature, column_type in zip(factor.features, column_types, strict=True)
    ]
    try:
        values = _to_factor_values(factor.name, evaluate_expression(factor.code, columns, state))
    except Exception as error:  # a formula is the user's code, and may raise anything
        raise ValueError(f"The term {factor.name} cannot be computed from {table.name}: {error}") from error
    if values.array.shape[-1] != len(table):
        raise ValueError(f"The term {factor.name} must give one value per row.")
    return values


def _evaluate_stateless_factor(factor: Factor, table: Table, column_types: ColumnTypes) -> FactorValues:
    """Evaluate a stateless factor on all rows. Values in incomplete rows are placeholders."""
    if factor.code is None:
        if not is_read_as_labels(column_types[0]):
            return FactorValues(features.get_feature_numbers(table, factor.features[0])[None])
        codes, levels, *_ = features.get_feature_labels(table, factor.features[0])
        return FactorValues(codes, levels=levels)
    complete_rows = find_complete_factor_rows([(factor, column_types)], table)
    values = _compute_factor(factor, table.take(complete_rows), column_types, ())
    array = np.full((*values.array.shape[:-1], len(table)), -1, dtype=values.array.dtype)
    array[..., complete_rows] = values.array
    return values._replace(array=array)


def evaluate_factor(factor: Factor, table: Table, column_types: ColumnTypes, state: TransformState) -> FactorValues:
    """Evaluate ``factor`` on complete rows. An empty ``state`` is fitted to them in place."""
    if factor.n_states:
        values = _compute_factor(factor, table, column_types, state)
    else:
        values = table.get_cached((factor, column_types), lambda X: _evaluate_stateless_factor(factor, X, column_types))
        values = values._replace(array=table.select_rows(values.array))
    _check_finite(factor, table, values)
    return values


def _check_finite(factor: Factor, table: Table, values: FactorValues) -> None:
    is_defined = np.isfinite(values.array).all(axis=0) if values.levels is None else values.array >= 0
    if not is_defined.all():
        raise ValueError(
            f"The term {factor.name} is NaN or infinite in {table.format_rows(~is_defined)}, "
            "as the log of 0 or a division by 0 gives. Change the term, as in "
            "np.log(x + 1), or mark those values as missing."
        )


def _are_values_equal(left: FactorValues, right: FactorValues, tolerance: float) -> bool:
    if left.levels is None or right.levels is None:
        return left.array.shape == right.array.shape and np.allclose(left.array, right.array, atol=tolerance)
    return [left.levels[code] for code in left.array] == [right.levels[code] for code in right.array]


def check_row_independence(factor: Factor, table: Table, column_types: ColumnTypes, state: TransformState) -> None:
    """Raise if a row's value depends on other rows, as in ``I(x - x.mean())``.

    Such a term would leak held-out rows and change on new data. It is detected by evaluating
    separately the lower and upper half of each column, and single rows at the term's extremes.
    """
    if factor.code is None or len(table) < 2:
        return
    full_values = evaluate_factor(factor, table, column_types, state)
    extreme_rows = {int(find(np.atleast_2d(full_values.array)[0])) for find in (np.argmin, np.argmax)}
    subsets = [np.array([row]) for row in extreme_rows]
    for feature, column_type in zip(factor.features, column_types, strict=True):
        column = (
            features.get_feature_labels(table, feature).codes
            if is_read_as_labels(column_type)
            else features.get_feature_numbers(table, feature)
        )
        subsets += np.array_split(np.argsort(table.select_rows(column)), 2)
    tolerance = 1e-8 * np.abs(full_values.array).max()
    for rows in subsets:
        subset_values = _compute_factor(factor, table.take(rows), column_types, state)
        if not _are_values_equal(subset_values, full_values._replace(array=full_values.array[..., rows]), tolerance):
            raise ValueError(
                f"The term {factor.name} gives a row a value that depends on the other rows, "
                "so it would differ on new patients. Use center(), scale() or a spline, which "
                "store their training state, or use a constant in the formula."
            )


type TermBlock = tuple[tuple[int, bool], ...]  # A product of codings, as (index, is_reduced) pairs.


@stored("Coding")
class FactorCoding(NamedTuple):
    """The fitted encoding of one factor."""

    factor: Factor
    column_types: ColumnTypes
    state: TransformState
    suffixes: tuple[str, ...]
    reduced_suffixes: tuple[str, ...] | None = None  # None unless it spans the intercept
    levels: tuple[Any, ...] | None = None
    level_proportions: Floats | None = None  # Proportion of training rows at each level.
    contrasts: Floats | None = None  # (columns, levels); None for treatment coding

    def evaluate_factor(self, table: Table) -> FactorValues:
        return evaluate_factor(self.factor, table, self.column_types, self.state)

    def get_level_indices(self, values: FactorValues) -> Ints:
        """Return each row's index into the training levels, or -1 for an unseen level."""
        index_by_level = {level: i for i, level in enumerate(self.levels or ())}
        training_indices = np.array([index_by_level.get(level, -1) for level in values.levels or ()], dtype=int)
        return training_indices[values.array]

    def _check_column_levels(self, table: Table, feature: Any, column_type: ColumnType | bool) -> None:
        """Raise if ``feature`` spells the training levels differently, or has numbers for their text."""
        is_expression = self.factor.code is not None and not self.factor.is_categorical
        if isinstance(column_type, bool):
            training_levels = () if is_expression else self.levels or ()
        else:
            training_levels = column_type.levels
        if not training_levels:
            return
        name, labels = format_feature_name(table, feature), features.get_feature_labels(table, feature)
        levels = [labels.levels[code] for code in np.unique(table.select_rows(labels.codes))]
        check_level_variants(name, levels, training_levels)
        if is_expression and {isinstance(x, str) for x in levels}.isdisjoint(
            isinstance(x, str) for x in training_levels
        ):
            raise ValueError(
                f"{name} has {format_values(levels)} where the training rows have "
                f"{format_values(training_levels)}. Recode it."
            )

    def check_unseen_levels(self, table: Table) -> list[Note]:
        """Return a note on levels absent from the training rows. Raise if they appear miscoded."""
        for feature, column_type in zip(self.factor.features, self.column_types, strict=True):
            if is_read_as_labels(column_type):
                self._check_column_levels(table, feature, column_type)
        values = self.evaluate_factor(table)
        if self.levels is None or values.levels is None:
            return []
        is_unseen = self.get_level_indices(values) < 0
        if not is_unseen.any():
            return []
        label = format_factor_label(self.factor, table)
        unseen_levels = tuple(values.levels[code] for code in np.unique(values.array[is_unseen]))
        if is_unseen.all():
            raise ValueError(
                f"{label} has levels that the training rows lack ({format_values(unseen_levels)}), "
                f"and none of theirs ({format_values(self.levels)}). Recode it."
            )
        return [Note("unseen_levels", column=label, levels=unseen_levels, n=int(is_unseen.sum()))]

    def encode_values(self, values: FactorValues, reduced: bool) -> Floats:
        if self.level_proportions is None:
            return values.array[1:] if reduced else values.array
        coding_matrix = np.eye(len(self.level_proportions))
        if reduced:
            coding_matrix = coding_matrix[1:] if self.contrasts is None else self.contrasts
        average = (coding_matrix * self.level_proportions).sum(axis=1)  # Last column, selected by index -1.
        return np.column_stack([coding_matrix, average]).take(self.get_level_indices(values), axis=1)

    def get_column_names(self, reduced: bool) -> list[str]:
        suffixes = (self.reduced_suffixes or ()) if reduced else self.suffixes
        return [self.factor.name + suffix for suffix in suffixes]


@stored("Encoding")
class Encoding(NamedTuple):
    """A model's terms with their levels, knots and other fitted state. It stores no rows."""

    codings: tuple[FactorCoding, ...]
    blocks: tuple[TermBlock, ...]

    def get_column_names(self) -> list[str]:
        """Return the name of each design matrix column, such as ``age:sex[T.male]``."""
        return [
            ":".join(reversed(parts))
            for block in self.blocks
            for parts in product(*(self.codings[i].get_column_names(reduced) for i, reduced in block[::-1]))
        ]

    def get_term_columns(self) -> list[tuple[str, range]]:
        """Return the name of each block of columns, such as ``age:sex``, and its column indices."""
        stops = accumulate(len(self._replace(blocks=(block,)).get_column_names()) for block in self.blocks)
        names = (":".join(self.codings[i].factor.name for i, _ in block) for block in self.blocks)
        return [(name, range(*limits)) for name, limits in zip(names, pairwise([0, *stops]), strict=True)]

    def encode_table(self, table: Table) -> Floats:
        """Return the design matrix of complete rows, with shape (terms, rows)."""
        return self.encode_values([coding.evaluate_factor(table) for coding in self.codings], len(table))

    def encode_values(self, values: Sequence[FactorValues], n_rows: int) -> Floats:
        column_blocks = [np.empty((0, n_rows))]
        for block in self.blocks:
            columns, *other_factors = (self.codings[i].encode_values(values[i], reduced) for i, reduced in block)
            for other_columns in other_factors:  # the first factor varies fastest, as in R
                columns = (other_columns[:, None] * columns).reshape(-1, n_rows)
            column_blocks.append(columns)
        return np.vstack(column_blocks)


def format_factor_label(factor: Factor, table: Table) -> str:
    """Return the name of ``factor`` in ``table`` for use in messages."""
    if factor.code is None:
        return format_feature_name(table, factor.features[0])
    return f"{factor.name} in {table.name}"


def check_level_count(max_levels: int, label: str, levels: Sequence[Any]) -> None:
    if len(levels) > max_levels:
        raise ValueError(
            f"{label} has {len(levels):,} levels ({format_values(levels, 3)}): too many to fit. "
            "Leave out identifiers, and merge rare levels."
        )


def _apply_contrasts(coding: FactorCoding, values: FactorValues) -> FactorCoding:
    """Apply the contrasts of ``C()``. A user's matrix has a row for each level, fitted or not."""
    contrasts = values.contrasts() if isinstance(values.contrasts, type) else values.contrasts
    if not isinstance(contrasts, Contrasts):
        contrasts = CustomContrasts(contrasts)
    all_levels, levels = list(values.levels or ()), list(coding.levels or ())
    matrix = contrasts.get_coding_matrix(all_levels)
    if isinstance(contrasts, CustomContrasts):
        matrix = matrix.iloc[[all_levels.index(level) for level in levels]]
    elif levels != all_levels:
        try:
            matrix = contrasts.get_coding_matrix(levels)
        except ValueError:  # A fold lacks the reference level. Treatment coding spans the same space.
            return coding
    suffixes = tuple(contrasts.get_factor_format(levels).format(name="", field=field) for field in matrix.columns)
    return coding._replace(contrasts=matrix.to_numpy(dtype=float).T, reduced_suffixes=suffixes)


def check_contrasts_applied(coding: FactorCoding, values: FactorValues) -> None:
    """Raise if the contrasts require a level that occurs only in omitted rows."""
    if values.contrasts is not None and coding.contrasts is None:
        absent_levels = [level for level in values.levels or () if level not in (coding.levels or ())]
        raise ValueError(
            f"The contrasts of {coding.factor.name} require {format_values(absent_levels)}, which no training "
            f"row has. Write them for the levels {format_values(coding.levels or ())}."
        )


def _fit_coding(factor: Factor, table: Table) -> tuple[FactorCoding, FactorValues]:
    column_types = get_column_types(factor, table)
    state: TransformState = tuple({} for _ in range(factor.n_states))
    values = evaluate_factor(factor, table, column_types, state)
    if values.levels is None:
        spans_intercept = len(values.array) > 1 and np.allclose(values.array.sum(axis=0), 1)
        reduced_suffixes = values.suffixes[1:] if spans_intercept else None
        return FactorCoding(factor, column_types, state, values.suffixes, reduced_suffixes), values
    counts = np.bincount(values.array, minlength=len(values.levels))
    levels = tuple(values.levels[i] for i in np.flatnonzero(counts))
    check_level_count(MAX_TERMS, format_factor_label(factor, table), levels)
    suffixes = tuple(f"[{level}]" for level in levels)
    reduced_suffixes = tuple(f"[T.{level}]" for level in levels[1:])
    proportions = counts[counts > 0] / len(table)
    coding = FactorCoding(factor, column_types, state, suffixes, reduced_suffixes, levels, proportions)
    if values.contrasts is not None:
        try:
            coding = _apply_contrasts(coding, values)
        except (ValueError, TypeError, IndexError) as error:
            raise ValueError(
                f"The term {factor.name} has bad contrasts for the levels {format_values(values.levels)}: {error}"
            ) from error
    return coding, values


def _merge_blocks(blocks: list[dict[int, bool]]) -> list[dict[int, bool]]:
    """Replace a block and its product with a reduced factor by its product with the full factor."""
    for smaller, larger in permutations(blocks, 2):
        if len(larger) == len(smaller) + 1 and smaller.items() <= larger.items():
            (extra_factor,) = larger.keys() - smaller.keys()
            if larger[extra_factor]:
                remaining = [
                    block | {extra_factor: False} if block is larger else block
                    for block in blocks
                    if block is not smaller
                ]
                return _merge_blocks(remaining)
    return blocks


def _iter_term_blocks(terms: Sequence[Sequence[int]], codings: Sequence[FactorCoding]) -> Iterator[TermBlock]:
    """Yield, for each term, the products of its factors that no earlier term spans."""
    spanned: set[frozenset[int]] = {frozenset()}
    for term in terms:
        reducible = [i for i in term if codings[i].reduced_suffixes is not None]
        irreducible = dict.fromkeys((i for i in term if i not in reducible), False)
        margins = [
            irreducible | dict.fromkeys(subset, True)
            for size in range(len(reducible) + 1)
            for subset in combinations(reducible, size)
        ]
        new_margins = [margin for margin in margins if frozenset(margin) not in spanned]
        spanned.update(map(frozenset, new_margins))
        for block in _merge_blocks(new_margins):
            yield tuple((i, block[i]) for i in term if i in block)


def fit_encoding(name: str, terms: Sequence[Term], table: Table) -> tuple[Encoding, list[FactorValues]]:
    """Return the encoding fitted to ``table``, and each factor's values in its rows."""
    index_by_factor = {factor: i for i, factor in enumerate(dict.fromkeys(f for t in terms for f in t))}
    codings, values, main_effects, n_main_columns = [], [], {t[0] for t in terms if len(t) == 1}, 0
    for factor in index_by_factor:
        coding, factor_values = _fit_coding(factor, table)
        codings.append(coding)
        values.append(factor_values)
        if factor in main_effects:
            n_main_columns += len(coding.get_column_names(reduced=coding.reduced_suffixes is not None))
        if n_main_columns > MAX_TERMS:
            raise make_term_count_error(name, f"at least {n_main_columns:,}")
    indexed_terms = [[index_by_factor[factor] for factor in term] for term in terms]
    for term in indexed_terms:  # with its margins, a term spans the product of its factors' widths
        if (width := math.prod(len(codings[i].suffixes) for i in term) - 1) > MAX_TERMS:
            raise make_term_count_error(name, f"at least {width:,}")
    blocks = tuple(_iter_term_blocks(indexed_terms, codings))
    n_terms = sum(math.prod(len(codings[i].get_column_names(reduced)) for i, reduced in block) for block in blocks)
    if n_terms > MAX_TERMS:
        raise make_term_count_error(name, f"{n_terms:,}")
    return Encoding(tuple(codings), blocks), values
