"""Result types for ROC, decision and calibration curves, and calibration statistics."""

from collections.abc import Iterator

lazy import pandas as pd

from ..arguments import BenefitMeasure, check_choice, get_choices
from ..arrays import Floats
from ..docstrings import fill_docstring
from .base import Estimates, Result, Row, build_curve_frame, frozen
from .estimates import Estimate, HypothesisTest

BENEFIT_LABELS = {
    "net_benefit": "Net benefit",
    "standardised": "Standardised net benefit",
    "interventions_avoided": "Net interventions avoided",
}


@fill_docstring
@frozen("RocCurve")
class RocCurve(Result):
    """Classification rates at decreasing thresholds, from infinity (no row is positive).

    Attributes
    ----------
    thresholds, sensitivity, specificity, precision : numpy.ndarray
        A row is positive at ``score >= threshold``. Precision is NaN at the first threshold.
    fpr, tpr : numpy.ndarray
        ``1 - specificity`` and ``sensitivity``, ready to plot.
    %(notes)s

    Examples
    --------
    %(example_risks)s
    >>> rc.roc_curve(y, new).tpr.tolist()[:4]
    [0.0, 0.25, 0.5, 0.75]
    """

    thresholds: Floats
    sensitivity: Floats
    specificity: Floats
    precision: Floats
    notes: tuple[str, ...] = ()

    @property
    def fpr(self) -> Floats:
        return 1 - self.specificity

    @property
    def tpr(self) -> Floats:
        return self.sensitivity

    def to_frame(self) -> pd.DataFrame:
        """Return a DataFrame with one row per threshold for each of the three curves."""
        rates = {name: getattr(self, name) for name in ("sensitivity", "specificity", "precision")}
        return build_curve_frame({"threshold": self.thresholds}, rates, "none")


@fill_docstring
@frozen("DecisionCurve")
class DecisionCurve(Result):
    """Net benefit by threshold. The treat-none strategy has net benefit 0.

    Results stored by 0.1.0 have None for the bands and for the other two scales.

    Attributes
    ----------
    thresholds, old, new, treat_all : numpy.ndarray
        The thresholds and, at each, the net benefit of each model and of treating all rows. A single model's
        curve is ``new``; ``old`` and ``old_ci`` are then None. So are the curve and the band of a score.
    old_ci, new_ci : numpy.ndarray
        Each model's pointwise band: the lower limits, then the upper ones.
    standardised : DecisionCurve
        The same curves divided by the event rate, so that a perfect model has 1.
    interventions_avoided : DecisionCurve
        The same as the net proportion of rows spared treatment, compared with treating all.
    measure : {"net_benefit", "standardised", "interventions_avoided"}
        Which of the three this is.
    confidence_level : float
        The confidence level of the bands.
    %(notes)s

    Examples
    --------
    %(example_risks)s
    >>> rc.decision_curve(y, old, new, thresholds=[0.5]).standardised.new.tolist()
    [0.75]
    """

    thresholds: Floats
    old: Floats | None
    new: Floats | None
    treat_all: Floats
    notes: tuple[str, ...] = ()
    measure: str = "net_benefit"
    old_ci: Floats | None = None
    new_ci: Floats | None = None
    confidence_level: float | None = None
    standardised: DecisionCurve | None = None
    interventions_avoided: DecisionCurve | None = None

    @property
    def _model_names(self) -> tuple[str, ...]:
        return tuple(name for name in ("old", "new") if getattr(self, name) is not None)

    def _select_measure(self, measure: str | None) -> DecisionCurve:
        if measure in (None, self.measure):
            return self
        curve = getattr(self, check_choice("measure", measure, get_choices(BenefitMeasure)), None)
        if curve is None:
            raise ValueError(
                f"This curve holds only measure={self.measure!r}. For {measure!r}, use the curve "
                "of a new call to decision_curve or compare_models."
            )
        return curve

    @fill_docstring
    def to_frame(self, measure: BenefitMeasure | None = None) -> pd.DataFrame:
        """Return a DataFrame with one row per threshold for each model and for treating all.

        Parameters
        ----------
        measure : {"net_benefit", "standardised", "interventions_avoided"}, optional
            The scale of the curves. By default this result's ``measure``.

        Returns
        -------
        pandas.DataFrame
            The curves in long format.

        Raises
        ------
        ValueError
            If ``measure`` is invalid, or this result does not hold that scale.

        Examples
        --------
        %(example_risks)s
        >>> len(rc.decision_curve(y, old, new, thresholds=[0.2, 0.5]).to_frame("standardised"))
        6
        """
        curve, frames = self._select_measure(measure), []
        for name in (*curve._model_names, "treat_all"):
            band = getattr(curve, f"{name}_ci", None)
            limits = {} if band is None else {"ci_low": band[0], "ci_high": band[1]}
            values, method = {name: getattr(curve, name)}, "adjusted Wald" if limits else "none"
            frames.append(build_curve_frame({"threshold": curve.thresholds}, values, method, **limits))
        return pd.concat(frames, ignore_index=True)


@fill_docstring
@frozen("CalibrationCurve")
class CalibrationCurve(Result):
    """The points of a calibration plot.

    Attributes
    ----------
    predicted, observed, ci_low, ci_high, n : numpy.ndarray
        Each quantile bin's mean risk, event rate with its Agresti-Coull interval, and weight.
    smooth_predicted, smooth_observed : numpy.ndarray
        A locally linear curve, with tricube weights over two thirds of the rows.
    histogram, histogram_edges : numpy.ndarray
        The weight of the events, and below it that of the non-events, in 50 steps of risk. They are equal, but
        for the last, which runs to the highest risk. None in results stored by 0.1.0.

    Examples
    --------
    %(example_risks)s
    >>> float(rc.calibration(y, new).curve.n.sum())
    8.0
    """

    predicted: Floats
    observed: Floats
    ci_low: Floats
    ci_high: Floats
    n: Floats
    smooth_predicted: Floats
    smooth_observed: Floats
    histogram: Floats | None = None
    histogram_edges: Floats | None = None

    def to_frame(self) -> pd.DataFrame:
        """Return a DataFrame with one row per bin."""
        labels, curves = {"predicted": self.predicted, "n": self.n}, {"observed": self.observed}
        return build_curve_frame(labels, curves, "Agresti-Coull", ci_low=self.ci_low, ci_high=self.ci_high)


@fill_docstring
@frozen("Calibration")
class Calibration(Estimates):
    """Agreement between predicted risks and observed outcomes.

    Under ``validation="optimism"`` the distances and the test are those of the apparent curve, are labelled so,
    and are excluded from the corrected rows. In results stored by 0.1.0 they are None.

    Attributes
    ----------
    intercept : Estimate
        With the slope held at 1; tested against 0. Above 0, the risks are too low.
    slope : Estimate
        On the logit of the risk, with a free intercept; tested against 1. Below 1, the risks are too extreme.
    observed_expected : Estimate
        The event rate, allowing for censoring, divided by the mean of all the risks; tested against 1.
    ici, e50, e90 : Estimate
        The mean, median and 90th percentile of the distance from the risks to the smooth curve. Sampling error
        biases them upwards; their intervals account for that, and so may start at 0.
    test : HypothesisTest
        That the intercept is 0 and the slope 1, on 2 degrees of freedom.
    curve : CalibrationCurve
        The points of the calibration plot.
    %(notes)s

    Examples
    --------
    %(example_risks)s
    >>> round(rc.calibration(y, new).observed_expected.estimate, 3)
    1.333
    """

    intercept: Estimate
    slope: Estimate
    observed_expected: Estimate
    curve: CalibrationCurve
    ici: Estimate | None = None
    e50: Estimate | None = None
    e90: Estimate | None = None
    test: HypothesisTest | None = None

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(note for row in self._iter_rows() for note in row.value.notes))

    def _iter_rows(self) -> Iterator[Row]:
        estimates = [self.intercept, self.slope, self.observed_expected]
        if self.observed_expected.method_record.scheme != "optimism":
            estimates += [e for e in (self.ici, self.e50, self.e90) if e is not None]
        return (Row("value", e) for e in estimates)


@frozen("RiskScatter")
class RiskScatter(Result):
    """(old, new) risks of up to 1,000 events and non-events, evenly spaced by new risk."""

    events: Floats
    nonevents: Floats
