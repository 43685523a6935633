"""The result of comparing two models."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from itertools import zip_longest
from typing import Any

lazy import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from .. import formatting as fmt
from ..arguments import BenefitMeasure, OutcomeClass
from ..docstrings import fill_docstring
from .base import JOINT_TEST_PART, Estimates, Reportable, Row, build_long_frame, freeze_mappings, frozen
from .curves import Calibration, DecisionCurve, RiskScatter, RocCurve
from .estimates import BrierDifference, Difference, Estimate, HypothesisTest, Improvement, Pair
from .measure_spec import get_measure_spec
from .settings import DesignSummary, Settings, Validation
from .tables import ClassificationPair, CutoffSelection, Reclassification
lazy from ..plots import overview, reclassification
lazy from ..plots.curves import plot_calibration, plot_decision_curve, plot_precision_recall, plot_roc
lazy from ..plots.forest import plot_differences
lazy from ..plots.reclassification import plot_risks
lazy from ..report import conclusion, methods
lazy from ..report.comparison_text import build_blocks, build_summary_blocks
lazy from ..report.notes import collect_comparison_notes
lazy from ..report.tables import build_comparison_table


def _iter_pair_rows(pair: Pair[Any]) -> Iterator[Row]:
    for model in (side for side in ("old", "new") if getattr(pair, side) is not None):
        yield from (Row(model, row.value) for row in getattr(pair, model)._iter_rows())


@fill_docstring
@frozen("Comparison")
class Comparison(Estimates, Reportable):
    """Two models compared by every measure. Each difference is new minus old.

    Under ``scale="score"`` the measures that need risks are None: ``diff_nri``, ``idi``,
    ``median_improvement``, ``brier``, ``calibration`` and ``decision_curve``. ``net_benefit`` is then empty.
    If only one model is a score, the other keeps its ``brier``, ``calibration``, ``net_benefit`` and
    ``decision_curve``. The score's values and the differences are then NaN; its calibration and curve are None.

    Attributes
    ----------
    conclusion : str
        The conclusion in one to three sentences, from the likelihood ratio test, the AUC or C and the Brier
        score.
    category_nri, diff_nri, idi : Improvement
        The reclassification measures, with their event and non-event components.
    youden, auc, average_precision, brier : Difference
        ``youden`` has each model at its own best cut-off.
    concordance : Difference or None
        Harrell's C, for a `Survival` outcome.
    median_improvement : Estimate or None
        For a `Survival` outcome.
    additional_measures : dict of str to Estimate
        By name, each measure that has no attribute of its own.
    net_benefit : dict of float to Difference
        At each cut-off that the caller gave.
    classification : ClassificationPair
        ``old`` and ``new`` at the lowest cut-off, with the differences in ``sensitivity``, ``specificity``,
        ``ppv`` and ``npv``; ``by_cutoff`` for all of the new model's cut-offs.
    calibration, roc : Pair
        ``old`` and ``new``. The curves are thinned to about 1,000 points.
    decision_curve : DecisionCurve
        Net benefit by threshold.
    cutoffs : tuple of float
        The new model's, which the old one shares unless it has ``old_cutoffs``.
    old_cutoffs : tuple of float or None
        The old model's cut-offs, if it has its own.
    cutoff_selection, old_cutoff_selection : CutoffSelection or None
        Where a rule chose one cut-off.
    reclassification : Reclassification
        Events and non-events by old and new category.
    pencina : dict of str to HypothesisTest
        The classical z-tests, by measure. Empty unless the rows are unweighted, independent and binary.
    classical : dict of str to Estimate
        For in-sample risks under ``"auto"``: the NRIs, IDI and AUC with Wald's intervals, which are
        anti-conservative.
    likelihood_ratio : HypothesisTest or None
        For nested regressions, fitted here or declared by ``added_terms``. NaN if supplied risks do not determine it.
        For a `Fixed` model against its own extension by ``add``, it tests the added terms after recalibration.
    cause_tests : dict of status code to HypothesisTest
        For nested Cox regressions with competing events: the test of the added terms in each cause's model, the
        event first. ``likelihood_ratio`` is their joint test. An event with several codes has a key like "1 or 2".
    recalibration_gain : float or None
        If a fitted model has a lower Brier score than a `Fixed` one without ``recalibrate``: how much
        ``recalibrate="slope"`` alone lowers that model's Brier score, under the same validation.
    terms_beyond_chance : int or None
        For in-sample regressions without ``added_terms``: the most added terms for which the gain in likelihood
        would be significant.
    apparent : Comparison or None
        The uncorrected results, under ``validation="optimism"`` or with ``added_terms``.
    models : Pair or None
        From `compare_estimators` and `validate`: ``old`` and ``new``, fitted to all the training rows. Each has
        ``predict_risk(X)``; a regression has ``coefficients`` too.
    n, n_events, n_omitted : int
        The numbers of rows used, of events among them, and of rows omitted for missing values.
    names : (str, str)
        The names of the old and the new model.
    %(notes)s
    precision_recall : Pair
        The points of each model's precision-recall curve.
    design, settings, scatter, validation
        Internal records, used by `pool`, the reports and the figures.

    Examples
    --------
    %(example_risks)s
    >>> result = rc.compare_models(y, old, new, cutoffs=0.5)
    >>> result.auc.estimate, round(result.idi.estimate, 3)
    (0.1875, 0.2)
    """

    names: tuple[str, str]
    design: DesignSummary
    settings: Settings
    cutoffs: tuple[float, ...]
    cutoff_selection: CutoffSelection | None
    reclassification: Reclassification
    # The order of the `Estimate` fields is the order of the rows of `to_frame`.
    youden: Difference
    category_nri: Improvement
    diff_nri: Improvement | None = None
    idi: Improvement | None = None
    median_improvement: Estimate | None = None
    auc: Difference
    concordance: Difference | None = None
    average_precision: Difference
    brier: BrierDifference | None = None
    additional_measures: Mapping[str, Estimate] = frozendict()
    net_benefit: Mapping[float, Difference]
    classification: ClassificationPair
    calibration: Pair[Calibration] | None = None
    roc: Pair[RocCurve]
    precision_recall: Pair[RocCurve]  # not `roc` under cross-validation, whose ROC is a mean
    decision_curve: DecisionCurve | None = None
    scatter: RiskScatter
    pencina: Mapping[str, HypothesisTest]
    old_cutoffs: tuple[float, ...] | None = None
    old_cutoff_selection: CutoffSelection | None = None
    classical: Mapping[str, Estimate] = frozendict()
    likelihood_ratio: HypothesisTest | None = None
    cause_tests: Mapping[Any, HypothesisTest] = frozendict()
    recalibration_gain: float | None = None
    terms_beyond_chance: int | None = None
    validation: Validation | None = None
    apparent: Comparison | None = None
    models: Pair[Any] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        freeze_mappings(self)

    @property
    def n(self) -> int:
        return self.design.n

    @property
    def n_events(self) -> int:
        return self.design.n_events

    @property
    def n_omitted(self) -> int:
        return self.design.n_omitted

    @property
    def notes(self) -> tuple[str, ...]:
        return collect_comparison_notes(self)

    @property
    def conclusion(self) -> str:
        return conclusion.build_conclusion(self)

    def _get_result(self, name: str) -> Any:
        """Return the result of the measure ``name``, or None if it was not computed."""
        return vars(self).get(name, self.additional_measures.get(name))

    def _get_risk_sides(self) -> list[str]:
        """Return those of ``"old"`` and ``"new"`` that give risks."""
        return [side for side in ("old", "new") if getattr(self.calibration, side, None) is not None]

    def _get_score_name(self) -> str | None:
        """Return the name of the score, if the other model gives risks."""
        sides = self._get_risk_sides()
        return self.names[sides == ["old"]] if len(sides) == 1 else None

    def _is_defined_for_scale(self, row: Row) -> bool:
        requires_risks = "risks" in get_measure_spec(row.value.measure).requirements
        return self.settings.scale == "risk" or not requires_risks or row.part in self._get_risk_sides()

    def _iter_rows(self) -> Iterator[Row]:
        return filter(self._is_defined_for_scale, self._iter_all_rows())

    def _iter_all_rows(self) -> Iterator[Row]:
        for result in (*vars(self).values(), *self.additional_measures.values()):
            yield from result._iter_rows() if isinstance(result, Estimate) else ()
        for pair, benefit in zip_longest(self.classification.by_cutoff.values(), self.net_benefit.values()):
            yield from benefit._iter_rows() if benefit else ()
            yield from pair._iter_rows()
        yield from () if self.calibration is None else _iter_pair_rows(self.calibration)

    def _get_nested_tests(self) -> dict[str, HypothesisTest]:
        """Return the tests of added terms by their ``part`` in `to_frame`: the joint test, then each cause's."""
        by_cause = {
            f"status {code} ({'competing' if i else 'event'})": test
            for i, (code, test) in enumerate(self.cause_tests.items())
        }
        return {JOINT_TEST_PART: self.likelihood_ratio, **by_cause} if self.likelihood_ratio else {}

    def _build_blocks(self) -> list[fmt.Block]:
        return build_blocks(self)

    def summary(self) -> str:
        """Return the full report: every measure, method and note. ``print`` shows a subset."""
        return fmt.render_document(build_summary_blocks(self))

    def to_frame(self) -> pd.DataFrame:
        """Return a DataFrame with one numeric row per estimate.

        The columns are ``measure``, ``part``, ``cutoff``, ``estimate``, ``se``, ``ci_low``,
        ``ci_high``, ``pvalue`` and ``method``. If there is an `apparent` result, a first column,
        ``validation``, labels each row as corrected or apparent. The test of added terms is the
        measure ``"likelihood_ratio"``, with the part ``"test"`` and its statistic as ``estimate``. Each of
        `cause_tests` follows it, with a part such as ``"status 1 (event)"``.
        """
        frame = build_long_frame(self._iter_rows(), self._get_nested_tests().items())
        if self.apparent is None:
            return frame
        frames = {"corrected": frame, "apparent": self.apparent.to_frame()}
        return pd.concat(frames, names=["validation"]).reset_index(level=0).reset_index(drop=True)

    @fill_docstring
    def table(self, *, measures: str | Sequence[str] | None = None, digits: int | None = None) -> pd.DataFrame:
        """Return a table formatted for publication: "0.306 (0.184 to 0.429)", "<0.001".

        Export it with ``to_markdown``, ``to_latex`` (which escapes its text), ``to_excel`` or ``to_csv``.

        Parameters
        ----------
        measures : "all" or list of str, optional
            Names from the ``measure`` column of `to_frame`. By default, the main measures.
        %(digits)s

        Returns
        -------
        pandas.DataFrame
            The table, with formatted strings as values.

        Raises
        ------
        ValueError
            If ``measures`` contains an unknown name, or ``digits`` is out of range.

        Examples
        --------
        %(example_risks)s
        >>> result = rc.compare_models(y, old, new, cutoffs=0.5)
        >>> len(result.table(measures=["auc", "brier"]))
        2
        """
        return build_comparison_table(self, measures, digits)

    @fill_docstring
    def methods(self, *, time_unit: str | None = None, subjects: str = "rows") -> str:
        """Return a methods paragraph that describes this analysis, followed by its references.

        Parameters
        ----------
        %(time_unit)s
        %(subjects)s

        Returns
        -------
        str
            The paragraph and its references.

        Raises
        ------
        %(text_errors)s

        Examples
        --------
        %(example_risks)s
        >>> result = rc.compare_models(y, old, new, cutoffs=0.5)
        >>> "8 patients" in result.methods(subjects="patients")
        True
        """
        return methods.build_paragraph(self, time_unit, subjects)

    @fill_docstring
    def plot(self, panels: str | Sequence[str] | None = None) -> Figure:
        """Return a matplotlib figure of lettered panels, 7.2 inches wide, without showing it.

        Parameters
        ----------
        panels : "all", str or sequence of str, optional
            The panels in order, with or without the prefix ``plot_``: ``"roc"``, ``"precision_recall"``,
            ``"calibration"``, ``"decision_curve"``, ``"risks"``, ``"reclassification"`` (both tables) and
            ``"differences"``. By default the four kinds of curve, and the differences.

        Returns
        -------
        matplotlib.figure.Figure
            The new figure.

        Raises
        ------
        ValueError
            If a panel is unknown or repeated, or requires risks under ``scale="score"``.
        %(import_error)s

        Examples
        --------
        %(example_risks)s
        >>> result = rc.compare_models(y, old, new, cutoffs=0.5)
        >>> figure = result.plot(["roc", "precision_recall"])
        >>> import matplotlib.pyplot as plt
        >>> plt.close(figure)
        """
        return overview.plot_overview(self, panels)

    @fill_docstring
    def plot_roc(self, ax: Axes | None = None) -> Axes:
        """Plot both ROC curves, with their areas and intervals, and up to six cut-offs marked.

        Parameters
        ----------
        %(ax)s

        Returns
        -------
        %(returns_axes)s

        Raises
        ------
        %(import_error)s

        Examples
        --------
        %(example_risks)s
        >>> result = rc.compare_models(y, old, new, cutoffs=0.5)
        %(example_axes)s
        >>> ax = result.plot_roc(ax)
        """
        return plot_roc(self, ax)

    @fill_docstring
    def plot_precision_recall(self, ax: Axes | None = None) -> Axes:
        """Plot both precision-recall curves, as steps whose area is the average precision.

        Parameters
        ----------
        %(ax)s

        Returns
        -------
        %(returns_axes)s

        Raises
        ------
        %(import_error)s

        Examples
        --------
        %(example_risks)s
        >>> result = rc.compare_models(y, old, new, cutoffs=0.5)
        %(example_axes)s
        >>> ax = result.plot_precision_recall(ax)
        """
        return plot_precision_recall(self, ax)

    @fill_docstring
    def plot_calibration(self, ax: Axes | None = None) -> Axes:
        """Plot observed against predicted risk: quantile bins with intervals, and a smooth curve.

        The curve is faint past the last bin, where the fewest rows support it. The legend has the ICI, slope and
        intercept, and below are the risks of the events and of the non-events.

        Parameters
        ----------
        %(ax)s

        Returns
        -------
        %(returns_axes)s

        Raises
        ------
        ValueError
            If the comparison was made with ``scale="score"``.
        %(import_error)s

        Examples
        --------
        %(example_risks)s
        >>> result = rc.compare_models(y, old, new, cutoffs=0.5)
        %(example_axes)s
        >>> ax = result.plot_calibration(ax)
        """
        return plot_calibration(self, ax)

    @fill_docstring
    def plot_decision_curve(
        self,
        ax: Axes | None = None,
        *,
        thresholds: tuple[float, float] | None = None,
        measure: BenefitMeasure = "net_benefit",
        bands: bool = True,
    ) -> Axes:
        """Plot net benefit by threshold, with pointwise bands and treat-all and treat-none lines.

        Parameters
        ----------
        %(ax)s
        %(thresholds_range)s
        %(benefit_measure)s
        bands : bool, default True
            Whether to draw each model's band. The bands can overlap where the paired difference is significant.

        Returns
        -------
        %(returns_axes)s

        Raises
        ------
        ValueError
            If ``thresholds`` or ``measure`` is invalid, or the comparison was made with ``scale="score"``.
        %(import_error)s

        Examples
        --------
        %(example_risks)s
        >>> result = rc.compare_models(y, old, new, cutoffs=0.5)
        %(example_axes)s
        >>> ax = result.plot_decision_curve(ax)
        """
        return plot_decision_curve(self, ax, thresholds, measure, bands)

    @fill_docstring
    def plot_reclassification(self, ax: Axes | None = None, *, which: OutcomeClass = "events") -> Axes:
        """Plot the table of ``"events"`` or ``"nonevents"`` as a heat map, the old model in rows.

        Correct moves are blue and wrong ones orange, with their totals above. Up to 7 categories show their counts;
        over 40 are drawn in blocks of neighbours, and the totals stay exact.

        Parameters
        ----------
        %(ax)s
        which : {"events", "nonevents"}, default "events"
            The table to plot.

        Returns
        -------
        %(returns_axes)s

        Raises
        ------
        ValueError
            If ``which`` is invalid.
        %(import_error)s

        Examples
        --------
        %(example_risks)s
        >>> result = rc.compare_models(y, old, new, cutoffs=0.5)
        %(example_axes)s
        >>> ax = result.plot_reclassification(ax)
        """
        return reclassification.plot_reclassification(self, ax, which)

    @fill_docstring
    def plot_risks(self, ax: Axes | None = None) -> Axes:
        """Plot new against old risk, for up to 1,000 events and 1,000 non-events.

        Parameters
        ----------
        %(ax)s

        Returns
        -------
        %(returns_axes)s

        Raises
        ------
        %(import_error)s

        Examples
        --------
        %(example_risks)s
        >>> result = rc.compare_models(y, old, new, cutoffs=0.5)
        %(example_axes)s
        >>> ax = result.plot_risks(ax)
        """
        return plot_risks(self, ax)

    @fill_docstring
    def plot_differences(self, ax: Axes | None = None) -> Axes:
        """Draw a forest plot of the differences, with their values printed beside it.

        Each scale has an axis of its own, among ``ax.child_axes``, with 0 in the middle. Measures that depend on a
        cut-off are shown at up to six of them.

        Parameters
        ----------
        %(ax)s

        Returns
        -------
        %(returns_axes)s

        Raises
        ------
        %(import_error)s

        Examples
        --------
        %(example_risks)s
        >>> result = rc.compare_models(y, old, new, cutoffs=0.5)
        %(example_axes)s
        >>> ax = result.plot_differences(ax)
        """
        return plot_differences(self, ax)
