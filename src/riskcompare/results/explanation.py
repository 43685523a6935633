"""Result types of `explain` and `explain_improvement`."""

import math
from dataclasses import dataclass

lazy import pandas as pd
lazy from matplotlib.axes import Axes

from .. import formatting as fmt
from ..arrays import Floats
from ..docstrings import fill_docstring
from ..stored import stored
from . import Result, frozen
lazy from ..plots import explanation
lazy from .frames import TextFrame, TextSeries


@stored("Labels")
@dataclass(frozen=True, eq=False)
class AxisLabels:
    """X's index and columns, in a form that ``==`` can compare."""

    rows: pd.Index
    features: pd.Index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AxisLabels) and self.rows.equals(other.rows) and self.features.equals(other.features)

    def rank_features(self, values: Floats, name: str) -> pd.Series:
        by_feature = TextSeries(values, self.features.set_names(self._get_level_names()), name=name)
        return by_feature.sort_values(ascending=False, kind="stable").copy()

    def _get_level_names(self) -> list[object]:
        return ["feature"] if self.features.nlevels == 1 else list(self.features.names)


def _build_feature_table(title: str, heading: str, by_feature: pd.Series) -> fmt.Table:
    decimals = fmt.choose_decimals(*by_feature, min_decimals=4)
    rows = [(str(name), fmt.format_number(value, decimals)) for name, value in by_feature.items()]
    return fmt.Table(title, ("Feature", heading), rows)


@fill_docstring
@frozen("Explanation")
class Explanation(Result):
    """One model's SHAP values, on the probability scale.

    Attributes
    ----------
    values : pandas.DataFrame
        With X's index and columns. Each row sums to its risk minus ``base_value``.
    base_value : float
        The mean risk of the background rows.
    importance : pandas.Series
        Each feature's mean absolute SHAP value, largest first.
    method, background : str
        How the values were computed, and against which background rows.

    Examples
    --------
    %(example_data)s
    >>> from sklearn.linear_model import LogisticRegression
    >>> rc.explain(LogisticRegression().fit(X, y), X).values.shape
    (50, 3)
    """

    base_value: float
    method: str
    background: str
    _values: Floats
    _feature_values: Floats  # X with NaN for non-numeric values; sets the plot's colours
    _labels: AxisLabels

    @property
    def values(self) -> pd.DataFrame:
        rows, features = self._labels.rows.copy(), self._labels.features.copy()
        return TextFrame(self._values, rows, features, copy=True)

    @property
    def importance(self) -> pd.Series:
        return self._labels.rank_features(abs(self._values).mean(axis=0), "importance")

    @fill_docstring
    def plot(self, ax: Axes | None = None, *, max_features: int = 20) -> Axes:
        """Draw a beeswarm plot: a point for each row and feature, coloured by the feature's value.

        Missing values and text are grey.

        Parameters
        ----------
        %(ax)s
        %(max_features)s

        Returns
        -------
        %(returns_axes)s

        Raises
        ------
        ValueError
            If ``max_features`` is out of range.
        %(import_error)s

        Examples
        --------
        %(example_data)s
        >>> from sklearn.linear_model import LogisticRegression
        %(example_axes)s
        >>> ax = rc.explain(LogisticRegression().fit(X, y), X).plot(ax)
        """
        names = [str(name) for name in self._labels.features]
        return explanation.plot_beeswarm(self._values, self._feature_values, names, ax, max_features)

    def _build_blocks(self) -> list[fmt.Block]:
        title = f"SHAP values of {fmt.pluralize(len(self._values), 'row')}, on the probability scale"
        notes = [
            f"Base value: {fmt.format_number(self.base_value, fmt.choose_decimals(self.base_value))}.",
            f"Method: {self.method}. Background: {self.background}.",
        ]
        return [_build_feature_table(title, "Mean |SHAP|", self.importance), fmt.Bullets("Notes", notes)]


@fill_docstring
@frozen("ImprovementExplanation")
class ImprovementExplanation(Result):
    """The IDI, decomposed into feature contributions.

    Attributes
    ----------
    contributions : pandas.Series
        Each feature's contribution, largest first. A positive value favours the new model.
    idi : float
        Their sum.
    old, new : Explanation
        Each model's SHAP values, for every row of X.
    n, n_events : int
        The number of rows used, and of events among them.
    %(notes)s

    Examples
    --------
    %(example_data)s
    >>> models = rc.compare_estimators(["wbc"], list(X), X, y, validation="apparent").models
    >>> rc.explain_improvement(models.old, models.new, X, y).contributions.idxmax()
    'consolidation'
    """

    idi: float
    old: Explanation
    new: Explanation
    n: int
    n_events: int
    notes: tuple[str, ...]
    _contributions: Floats

    @property
    def contributions(self) -> pd.Series:
        return self.new._labels.rank_features(self._contributions, "contribution")

    @property
    def _method(self) -> str:
        if self.old.method == self.new.method:
            return self.new.method
        return f"{self.old.method} (old), {self.new.method} (new)"

    def to_frame(self) -> pd.DataFrame:
        """Return one row per feature, with the columns of every other ``to_frame()``.

        They are ``feature``, ``estimate``, ``se``, ``ci_low``, ``ci_high``, ``pvalue`` and
        ``method``. Contributions are not tested, so the four inference columns are NaN.
        """
        contributions = self.contributions
        return TextFrame(
            {"feature": list(contributions.index), "estimate": contributions.to_numpy()}
            | dict.fromkeys(("se", "ci_low", "ci_high", "pvalue"), math.nan)
            | {"method": f"SHAP, {self._method}"}
        )

    @fill_docstring
    def plot(self, ax: Axes | None = None, *, max_features: int = 20) -> Axes:
        """Draw a bar chart of the feature contributions.

        Parameters
        ----------
        %(ax)s
        %(max_features)s

        Returns
        -------
        %(returns_axes)s

        Raises
        ------
        ValueError
            If ``max_features`` is out of range.
        %(import_error)s

        Examples
        --------
        %(example_data)s
        >>> models = rc.compare_estimators(["wbc"], list(X), X, y, validation="apparent").models
        %(example_axes)s
        >>> ax = rc.explain_improvement(models.old, models.new, X, y).plot(ax)
        """
        return explanation.plot_contributions(self.contributions, ax, max_features)

    def _build_blocks(self) -> list[fmt.Block]:
        title = (
            f"IDI {fmt.format_number(self.idi, fmt.choose_decimals(self.idi, min_decimals=4))} by "
            f"feature ({fmt.pluralize(self.n, 'row')}, {fmt.pluralize(self.n_events, 'event')})"
        )
        notes = [
            *self.notes,
            f"SHAP method: {self._method}. Background: {self.new.background}.",
            "On rows that a model was fitted on, its overfitting counts in its favour.",
        ]
        return [_build_feature_table(title, "Share", self.contributions), fmt.Bullets("Notes", notes)]
