"""Two cleaning steps that scikit-learn lacks, as transformers to fit inside training folds."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data
lazy import pandas as pd

from ..arguments import check_number, check_proportion
from ..arrays import Bools, Floats
from ..data.columns import is_missing
from ..formatting import format_percent
from ..stored import stored

_FLOAT_TYPES = (np.float64, np.float32)


def _check_percentiles(lower: object, upper: object) -> tuple[float, float]:
    low, high = check_number("lower", lower), check_number("upper", upper)
    if not 0 <= low < high <= 100:
        raise ValueError(
            f"lower and upper must be percentiles with 0 <= lower < upper <= 100; got {low:g} and {high:g}."
        )
    if high <= 1:
        raise ValueError(
            f"lower and upper are percentiles, from 0 to 100; got {low:g} and {high:g}, which "
            f"would blank nearly everything. Pass lower={100 * low:g}, upper={100 * high:g}."
        )
    return low, high


def _compute_limits(values: Floats, percentiles: tuple[float, float]) -> Floats:
    """Return each column's lower and upper limit from one sort; np.nanpercentile would loop."""
    sorted_values = np.array(values.T, order="C")
    sorted_values[np.isinf(sorted_values)] = np.nan
    sorted_values.sort(axis=1)
    last_index = np.maximum(np.count_nonzero(~np.isnan(sorted_values), axis=1) - 1, 0)
    rank = np.array([0, *percentiles, 100])[:, None] / 100 * last_index
    below, above = (
        sorted_values[np.arange(len(sorted_values)), round_rank(rank).astype(np.intp)].astype(np.float64)
        for round_rank in (np.floor, np.ceil)
    )
    minimum, lower, upper, maximum = below + (above - below) * (rank % 1)
    n_unique = 1 + np.count_nonzero(sorted_values[:, 1:] > sorted_values[:, :-1], axis=1)
    # Equal percentiles indicate a sparse count, which those limits would make constant.
    limits = np.where((n_unique > 2) & (lower < upper), [lower, upper], [minimum, maximum])
    # A constant may be an indicator whose rare level is absent from this training fold.
    return np.where(n_unique > 1, limits, [[-np.inf], [np.inf]])


def _is_polars(X: Any) -> bool:
    return hasattr(X, "with_columns")


def _is_frame(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) or _is_polars(X)


def _find_text_columns(X: pd.DataFrame) -> list[int]:
    return [column_index for column_index, dtype in enumerate(X.dtypes) if dtype.kind == "O"]


def _compute_missing_fractions(X: Any) -> Floats:
    """Return the fraction of missing values in each column of a pandas or polars frame."""
    if _is_polars(X):
        return np.array([is_missing(column).mean() for column in X])
    missing_fractions = X.isna().to_numpy().mean(axis=0)
    for column_index in _find_text_columns(X):
        missing_fractions[column_index] = is_missing(X.iloc[:, column_index]).mean()
    return missing_fractions


@stored("BlankOutliers", by_state=True)
class BlankOutliers(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Set values outside the training percentiles to NaN.

    A value on a limit is kept, and infinity never is. A feature with two values in training, such as a 0/1
    indicator, keeps both however rare one is. A feature that is constant or wholly missing in training has no
    limits. A DataFrame keeps its names and index.

    Parameters
    ----------
    lower, upper : float
        Percentiles, from 0 to 100, of each feature's finite training values.

    Attributes
    ----------
    lower_, upper_ : numpy.ndarray
        Each feature's limits.

    Raises
    ------
    ValueError
        From `fit`, if ``lower`` and ``upper`` are not increasing percentiles.

    Examples
    --------
    >>> blank = BlankOutliers(10, 90).fit([[value] for value in range(101)])
    >>> blank.transform([[5], [10], [50], [900]]).ravel().tolist()
    [nan, 10.0, 50.0, nan]
    """

    def __init__(self, lower: float = 0.5, upper: float = 99.5) -> None:
        self.lower = lower
        self.upper = upper

    def fit(self, X: Any, y: Any = None) -> Self:
        """Compute each feature's limits.

        Parameters
        ----------
        X : DataFrame or 2-D array
            The numeric training features. Missing values are allowed.
        y : None
            Ignored.

        Returns
        -------
        BlankOutliers
            This transformer, fitted.

        Raises
        ------
        ValueError
            If ``lower`` and ``upper`` are not increasing percentiles, or ``X`` is not numeric.

        Examples
        --------
        >>> BlankOutliers(10, 90).fit([[value] for value in range(101)]).upper_.tolist()
        [90.0]
        """
        percentiles = _check_percentiles(self.lower, self.upper)
        self.lower_, self.upper_ = _compute_limits(self._validate_numeric(X, reset=True), percentiles)
        return self

    def transform(self, X: Any) -> Any:
        """Return a copy of ``X`` with outliers replaced by NaN.

        Parameters
        ----------
        X : DataFrame or 2-D array
            The same features as in `fit`.

        Returns
        -------
        DataFrame or numpy.ndarray
            The copy, as a DataFrame if ``X`` is one.

        Raises
        ------
        ValueError
            If the transformer is not fitted, or the features differ from those in `fit`.

        Examples
        --------
        >>> BlankOutliers(10, 90).fit([[value] for value in range(101)]).transform([[95]]).tolist()
        [[nan]]
        """
        check_is_fitted(self)
        values = self._validate_numeric(X, reset=False)
        is_outlier = (values < self.lower_) | (values > self.upper_) | np.isinf(values)
        blanked = np.where(is_outlier, np.nan, values)
        if isinstance(X, pd.DataFrame):
            return pd.DataFrame(blanked, X.index, X.columns, copy=False)
        return type(X)(blanked, X.columns, orient="row") if _is_polars(X) else blanked

    def _validate_numeric(self, X: Any, *, reset: bool) -> Floats:
        if isinstance(X, pd.DataFrame) and (text_columns := _find_text_columns(X)):
            X = X.copy()
            for column_index in text_columns:
                column = X.iloc[:, column_index]
                X.isetitem(column_index, np.where(is_missing(column), np.nan, column.astype(object)))
        return validate_data(self, X, dtype=_FLOAT_TYPES, ensure_all_finite=False, reset=reset)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@stored("DropMissing", by_state=True)
class DropMissing(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Drop the features that are too often missing in training.

    Nulls are missing, and so is text that is blank or a marker such as "NA" or ".". A DataFrame keeps its
    names, types and index.

    Parameters
    ----------
    max_missing : float
        The largest fraction of missing values, from 0 to 1, with which a feature is kept.

    Attributes
    ----------
    missing_share_ : numpy.ndarray
        Each feature's fraction of missing values in training.

    Raises
    ------
    ValueError
        From `fit`, if ``max_missing`` is out of range, or every feature would be dropped.

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame({"age": [71, 58, 64], "ferritin": [None, 410, None]})
    >>> DropMissing().fit(X).get_feature_names_out().tolist()
    ['age']
    """

    def __init__(self, max_missing: float = 0.3) -> None:
        self.max_missing = max_missing

    def fit(self, X: Any, y: Any = None) -> Self:
        """Determine which features to keep.

        Parameters
        ----------
        X : DataFrame or 2-D array
            The training features.
        y : None
            Ignored.

        Returns
        -------
        DropMissing
            This transformer, fitted.

        Raises
        ------
        ValueError
            If ``max_missing`` is out of range, or every feature would be dropped.

        Examples
        --------
        >>> DropMissing().fit([[1.0, float("nan")], [2.0, 5.0]]).missing_share_.tolist()
        [0.0, 0.5]
        """
        max_missing = check_proportion("max_missing", self.max_missing)
        if _is_frame(X) and min(X.shape):
            missing_fractions = _compute_missing_fractions(validate_data(self, X, skip_check_array=True))
        else:
            values = validate_data(self, X, dtype=None, ensure_all_finite=False)
            missing_fractions = is_missing(values).mean(axis=0)
        if missing_fractions.min() > max_missing:
            raise ValueError(
                f"Every feature of X is more than {format_percent(max_missing)} missing; the most "
                f"complete lacks {missing_fractions.min():.1%} of its values. Raise max_missing."
            )
        self.missing_share_, self._kept = missing_fractions, missing_fractions <= max_missing
        return self

    def transform(self, X: Any) -> Any:
        """Return the selected features of ``X``.

        Parameters
        ----------
        X : DataFrame or 2-D array
            The same features as in `fit`.

        Returns
        -------
        DataFrame or numpy.ndarray
            The selected features, as a DataFrame if ``X`` is one.

        Raises
        ------
        ValueError
            If the transformer is not fitted, or the features differ from those in `fit`.

        Examples
        --------
        >>> DropMissing().fit([[1.0, float("nan")], [2.0, 5.0]]).transform([[3.0, 4.0]]).tolist()
        [[3.0]]
        """
        check_is_fitted(self)
        if _is_frame(X):
            validate_data(self, X, skip_check_array=True, reset=False)
            return getattr(X, "iloc", X)[:, np.flatnonzero(self._kept).tolist()]
        return super().transform(X)

    def _get_support_mask(self) -> Bools:
        check_is_fitted(self)
        return self._kept

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


# doctest skips classes whose __module__ is another module.
__test__ = {cls.__name__: cls for cls in (BlankOutliers, DropMissing)}
