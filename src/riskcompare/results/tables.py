"""Result types for cutoff selection, 2x2 classification tables and reclassification tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from itertools import pairwise
from typing import Any

import numpy as np
lazy import pandas as pd

from .. import formatting as fmt
from ..arrays import Floats, ignore_float_errors
from ..docstrings import fill_docstring
from .base import Estimates, Result, Row, freeze_mappings, frozen
from .cutoffs import OperatingPoint
from .estimates import Difference, Estimate, Interval, Pair
lazy from .frames import TextFrame


def _format_cutoff_labels(cutoffs: Sequence[float], levels: Mapping[float, str]) -> list[str]:
    return [levels[cutoff] for cutoff in cutoffs] if levels else fmt.format_cutoffs(cutoffs)


def _format_category_labels(cutoffs: Sequence[float], levels: Mapping[float, str]) -> list[str]:
    cutoff_labels = _format_cutoff_labels(cutoffs, levels)
    labels = [f"<{cutoff_labels[0]}", *(f"{a} to <{b}" for a, b in pairwise(cutoff_labels)), f">={cutoff_labels[-1]}"]
    for i, (low, high) in enumerate(pairwise([-np.inf, *cutoffs, np.inf])):
        if category_levels := [level for score, level in levels.items() if low <= score < high]:
            labels[i] = (
                category_levels[0] if len(category_levels) == 1 else f"{category_levels[0]} to {category_levels[-1]}"
            )
    return labels


@ignore_float_errors
def invert_estimate(proportion: Estimate, measure: str, label: str, factor: float = 1.0) -> Estimate:
    """Return ``factor / proportion``, with the inverted limits. The inverse of 0 is infinite."""
    value, high, low = (factor / np.array([proportion.estimate, *proportion.ci]).clip(0)).tolist()
    fields: dict[str, Any] = {
        "se": proportion.se * value**2 / factor,
        "scale": "log",
        "bounds": Interval(factor, np.inf),
    }
    return replace(proportion, estimate=value, ci=Interval(low, high), measure=measure, label=label, **fields)


@fill_docstring
@frozen("CutoffSelection")
class CutoffSelection(Result):
    """A cut-off selected from the data.

    Attributes
    ----------
    cutoff : float
        An observed score; a row is positive at ``score >= cutoff``.
    sensitivity, specificity : float
        The apparent values on the rows used for the selection, which are biased upwards.
    ties : tuple of float
        Every optimal cut-off, in increasing order. ``cutoff`` is the first.
    rule : {"youden", "topleft", "f1"}
        The selection rule.
    min_sensitivity, min_specificity : float or None
        The constraints that the rule was applied under.
    level : str or None
        For an ordered categorical, the level whose rank (from 1) is ``cutoff``.
    %(notes)s
    checksum : int or None
        Internal. Identifies the rows used for the selection.

    Examples
    --------
    %(example_risks)s
    >>> selection = rc.select_cutoff(y, new)
    >>> selection.cutoff, selection.sensitivity, selection.specificity
    (0.5, 0.75, 1.0)
    """

    cutoff: float
    sensitivity: float
    specificity: float
    ties: tuple[float, ...]
    rule: str
    notes: tuple[str, ...] = ()
    min_sensitivity: float | None = None
    min_specificity: float | None = None
    level: str | None = None
    checksum: int | None = field(default=None, compare=False)  # of the rows used for selection


@fill_docstring
@frozen("Classification")
class Classification(Estimates):
    """A model's performance with rows classified as positive at ``score >= cutoff``.

    Attributes
    ----------
    cutoff : float
        The lowest score that is classified as positive.
    tp, fn, fp, tn : float
        True positives, false negatives, false positives and true negatives, weighted as in `Reclassification`.
    table : pandas.DataFrame
        The same four, with outcomes in rows.
    sensitivity, specificity, ppv, npv, accuracy, f1, youden : Estimate
        Each metric with its interval. ``ppv`` and ``npv`` are the positive and negative predictive values.
    positive_likelihood_ratio, negative_likelihood_ratio : Estimate
        ``sensitivity / (1 - specificity)``, which is infinite without false positives, and
        ``(1 - sensitivity) / specificity``.
    alert_rate : Estimate
        The proportion of rows that are classified as positive.
    operating_point : OperatingPoint or None
        The point that ``cutoff`` was selected for. On the rows that selected it, the estimates are interpolated to
        that point, and the four counts are those at ``cutoff``.
    number_needed_to_evaluate : Estimate
        The positives for each true positive: ``1 / ppv``, as are its limits.
    level : str or None
        For an ordered categorical, the level whose rank (from 1) is ``cutoff``.

    Examples
    --------
    %(example_risks)s
    >>> result = rc.classification_metrics(y, new, cutoff=0.5)
    >>> result.sensitivity.estimate, result.ppv.estimate
    (0.75, 1.0)
    """

    cutoff: float
    tp: float
    fn: float
    fp: float
    tn: float
    sensitivity: Estimate
    specificity: Estimate
    ppv: Estimate
    npv: Estimate
    accuracy: Estimate
    f1: Estimate
    youden: Estimate
    positive_likelihood_ratio: Estimate | None = None  # None in results stored by 0.1.0
    negative_likelihood_ratio: Estimate | None = None
    alert_rate: Estimate | None = None  # None in results stored by 0.1.0 and 0.2.0
    level: str | None = None
    operating_point: OperatingPoint | None = None

    @property
    def number_needed_to_evaluate(self) -> Estimate:
        return invert_estimate(self.ppv, "number_needed_to_evaluate", "Number needed to evaluate")

    @property
    def table(self) -> pd.DataFrame:
        counts = [[self.tp, self.fn], [self.fp, self.tn]]
        return pd.DataFrame(counts, ["event", "non-event"], ["positive", "negative"])

    def _iter_rows(self) -> Iterator[Row]:
        return (Row("value", e) for e in vars(self).values() if isinstance(e, Estimate))


@frozen("ClassificationDifference")
class ClassificationDifference(Pair[Classification], Estimates):
    """Both models' classifications at shared or separate cut-offs, and their differences.

    Attributes
    ----------
    old, new : Classification
    sensitivity, specificity, ppv, npv : Difference
    """

    sensitivity: Difference | None = None  # None in results stored by 0.1.0
    specificity: Difference | None = None
    ppv: Difference | None = None
    npv: Difference | None = None

    def _iter_rows(self) -> Iterator[Row]:
        differences = (self.sensitivity, self.specificity, self.ppv, self.npv)
        yield from (Row("difference", difference) for difference in differences if difference is not None)
        for model in ("old", "new"):
            yield from (Row(model, row.value) for row in getattr(self, model)._iter_rows())


@frozen("ClassificationPair")
class ClassificationPair(ClassificationDifference):
    """Both models at the lowest cut-off. ``by_cutoff`` has the same at each of the new model's."""

    by_cutoff: Mapping[float, ClassificationDifference]

    def __post_init__(self) -> None:
        freeze_mappings(self)


@fill_docstring
@frozen("Reclassification")
class Reclassification(Result):
    """Cross-tabulation of old risk category (rows) against new risk category (columns).

    Attributes
    ----------
    events, nonevents : pandas.DataFrame
        As weighted by the study design; plain counts where it has no weights. The weights are scaled so that
        ``events`` totals the observed events, plus those expected among any censored rows.
    observed_events, observed_nonevents, censored : pandas.DataFrame
        Counts of rows. ``censored`` holds those censored before the horizon.
    cutoffs : tuple of float
        The new model's.
    old_cutoffs : tuple of float or None
        The old model's, if it has its own.
    categories, old_categories : list of str
        The labels of the columns, and of the rows.
    cutoff_labels, old_cutoff_labels : list of str
        The cut-offs as they are printed: for an ordered categorical, its levels.
    observed, weighted : numpy.ndarray
        The same tables as arrays, by class, old category and new category. ``weighted`` is None without
        weights.
    levels, old_levels : dict of float to str
        For an ordered categorical or a binary test, the label of each score.
    %(notes)s

    Examples
    --------
    %(example_risks)s
    >>> rc.reclassification_table(y, old, new, cutoffs=0.5).events.to_numpy().tolist()
    [[1, 2], [0, 1]]
    """

    cutoffs: tuple[float, ...]
    observed: Floats  # events, non-events and censored rows, stacked
    weighted: Floats | None
    notes: tuple[str, ...] = ()
    old_cutoffs: tuple[float, ...] | None = None
    levels: Mapping[float, str] = frozendict()  # level names by score, for ordered categoricals
    old_levels: Mapping[float, str] = frozendict()

    def __post_init__(self) -> None:
        freeze_mappings(self)

    @property
    def cutoff_labels(self) -> list[str]:
        return _format_cutoff_labels(self.cutoffs, self.levels)

    @property
    def old_cutoff_labels(self) -> list[str]:
        return _format_cutoff_labels(self.old_cutoffs or self.cutoffs, self.old_levels)

    @property
    def categories(self) -> list[str]:
        return _format_category_labels(self.cutoffs, self.levels)

    @property
    def old_categories(self) -> list[str]:
        return _format_category_labels(self.old_cutoffs or self.cutoffs, self.old_levels)

    def _build_frame(self, table: Floats) -> pd.DataFrame:
        old, new = pd.Index(self.old_categories, name="old"), pd.Index(self.categories, name="new")
        is_integral = (table == np.round(table)).all()
        return TextFrame(table.astype(np.int64 if is_integral else float), old, new)

    @property
    def events(self) -> pd.DataFrame:
        return self._build_frame((self.observed if self.weighted is None else self.weighted)[0])

    @property
    def nonevents(self) -> pd.DataFrame:
        return self._build_frame((self.observed if self.weighted is None else self.weighted)[1])

    @property
    def observed_events(self) -> pd.DataFrame:
        return self._build_frame(self.observed[0])

    @property
    def observed_nonevents(self) -> pd.DataFrame:
        return self._build_frame(self.observed[1])

    @property
    def censored(self) -> pd.DataFrame:
        return self._build_frame(self.observed[2])
