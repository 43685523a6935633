"""The Brier score and its scaled form, for the event rate p.

    Brier = mean((outcome - risk)²)
    scaled Brier = 1 - Brier / (p (1 - p))

References
----------
Brier (1950). Monthly Weather Review 78, 1-3.
Graf, Schmoor, Sauerbrei and Schumacher (1999). Statistics in Medicine 18, 2529-2545.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import Alternative, Method, NanPolicy
from ..arrays import Floats, dot, stack_columns
from ..data.design import Design, Gradient, Weights
from ..data.scores import ScorePair, Scores
from ..data.validation import OutcomeLike, check_pair
from ..docstrings import fill_docstring
from ..evaluation.supplied_risks import evaluate_paired_measure, read_declaration
from ..inference.measure import Measure, SingleMeasure, StatisticSpec, VarianceSpec
from ..inference.options import Bootstrap, check_options
from ..results import BrierDifference, Estimate
from .difference import MODEL_SLICES, PairedDifference, build_difference, recompute_differences


def compute_brier_score(weights: Weights, event_loss: Floats, nonevent_loss: Floats) -> Floats:
    """Return the weighted mean loss: (1 - risk)² for events and risk² for non-events."""
    return (dot(weights.event, event_loss) + dot(weights.nonevent, nonevent_loss)) / weights.compute_total_weight()


def _compute_weight_ratio(design: Design, weights: Weights) -> Floats:
    """Return the factor that rescales a mean over known outcomes to a mean over all rows.

    Kaplan-Meier weights sum to the number of rows; Cox model weights do so only approximately.
    With covariate-dependent censoring the divisor is the number of rows, as in riskRegression.
    """
    if design.summary.censoring != "covariates":
        return np.ones(())
    assert weights.sampled is not None
    return weights.compute_total_weight() / weights.sampled.sum(axis=-1)


def _scale_gradient_by_weight_ratio(design: Design, mean: float, gradient: Gradient) -> Gradient:
    """Return the gradient of `mean` times `_compute_weight_ratio`, given its `gradient`."""
    if design.summary.censoring != "covariates":
        return gradient
    weight_ratio = _compute_weight_ratio(design, design.weights)
    event, nonevent = (weight_ratio * derivative + mean / design.n for derivative in gradient[:2])
    direct = np.concatenate([event, nonevent]) * design.weights.get_known_weights()
    return Gradient(event, nonevent, design.censoring_gradient_function(direct) - weight_ratio * mean / design.n)


class _MeanLoss(SingleMeasure):
    """The weighted mean squared error of the risks over the rows with a known outcome."""

    quantities = (StatisticSpec("brier", "Brier score", 0.0, 1.0, "logit"),)
    variance_spec = VarianceSpec(divisor="total")

    def __init__(self, scores: Scores) -> None:
        self.design = scores.design
        event, nonevent = self.design.split(scores.values)
        self._loss = ((1 - event) ** 2, nonevent**2)

    def compute_value(self, weights: Weights) -> Floats:
        return compute_brier_score(weights, *self._loss)[..., None]

    def iter_gradients(self) -> Iterator[Gradient]:
        score, total_weight = self.compute_estimate(), self.design.weights.compute_total_weight()
        yield Gradient((self._loss[0] - score) / total_weight, (self._loss[1] - score) / total_weight)


class Brier(SingleMeasure):
    """One model's Brier score."""

    quantities, variance_spec = _MeanLoss.quantities, _MeanLoss.variance_spec

    def __init__(self, scores: Scores) -> None:
        self.design, self._mean_loss = scores.design, _MeanLoss(scores)

    def compute_value(self, weights: Weights) -> Floats:
        return self._mean_loss.compute_value(weights) * _compute_weight_ratio(self.design, weights)[..., None]

    def iter_gradients(self) -> Iterator[Gradient]:
        yield _scale_gradient_by_weight_ratio(
            self.design, self._mean_loss.compute_estimate()[0], *self._mean_loss.iter_gradients()
        )


class BrierScores(Measure[BrierDifference]):
    """The paired Brier scores, then the paired scaled scores."""

    model_slices = MODEL_SLICES
    variance_spec = VarianceSpec(divisor="total")
    absolute_tolerance = 1e-11  # Solver error in the scaled score of an intercept-only model.

    def __init__(self, score_pair: ScorePair) -> None:
        self.design, self.identical = score_pair.design, score_pair.is_identical
        self._unscaled = PairedDifference(_MeanLoss, score_pair)
        scaled = StatisticSpec("scaled_brier", "Scaled Brier score", high=1.0, skewed=True)
        self.quantities = (*self._unscaled.quantities, scaled.as_difference(), scaled, scaled)

    def compute_value(self, weights: Weights) -> Floats:
        difference, old, new = self._unscaled.compute_value(weights).T
        event_rate = weights.compute_event_rate()
        null_brier = event_rate * (1 - event_rate)
        weight_ratio = _compute_weight_ratio(self.design, weights)
        unscaled = (weight_ratio * difference, weight_ratio * old, weight_ratio * new)
        return stack_columns(*unscaled, -difference / null_brier, 1 - old / null_brier, 1 - new / null_brier)

    def iter_gradients(self) -> Iterator[Gradient]:
        (old,), (new,) = self._unscaled.old.iter_gradients(), self._unscaled.new.iter_gradients()
        unscaled = Gradient(new.event - old.event, new.nonevent - old.nonevent), old, new
        yield from map(
            partial(_scale_gradient_by_weight_ratio, self.design),
            self._unscaled.compute_estimate(),
            unscaled,
            strict=True,
        )
        event_rate, total_weight = (
            self.design.weights.compute_event_rate(),
            self.design.weights.compute_total_weight(),
        )
        null_brier = event_rate * (1 - event_rate)
        for score, (event, nonevent, _) in zip(self._unscaled.compute_estimate(), unscaled, strict=True):
            rate_derivative = score * (1 - 2 * event_rate) / (null_brier * total_weight)
            yield Gradient(
                (rate_derivative * (1 - event_rate) - event) / null_brier,
                (-rate_derivative * event_rate - nonevent) / null_brier,
            )

    def recompute_derived_values(self, value: Floats) -> Floats:
        return recompute_differences(value)

    def build_result(self, estimates: list[Estimate]) -> BrierDifference:
        unscaled, scaled = build_difference(estimates[:3]), build_difference(estimates[3:])
        return BrierDifference(**vars(unscaled), scaled=scaled)


@fill_docstring
def brier_difference(
    y_true: OutcomeLike,
    risk_old: ArrayLike,
    risk_new: ArrayLike,
    *,
    in_sample: bool | None = None,
    added_terms: int | None = None,
    likelihood_ratio: float | None = None,
    method: Method | Bootstrap = "auto",
    confidence_level: float = 0.95,
    alternative: Alternative = "two-sided",
    null: float = 0.0,
    pos_label: object = None,
    nan_policy: NanPolicy = "raise",
) -> BrierDifference:
    """The new model's Brier score minus the old one's: below 0 is better.

    The Brier score is the mean of (outcome - risk)². It is a proper scoring rule, so unlike the NRI and IDI it
    cannot be improved by miscalibration. ``alternative="less"`` tests that the new Brier score is the lower.

    Parameters
    ----------
    %(y_true)s
    %(risks)s
    %(in_sample)s
    %(added_terms)s
    %(likelihood_ratio)s
    %(method)s
    %(confidence_level)s
    %(alternative)s
    %(null)s
    %(pos_label)s
    %(nan_policy)s

    Returns
    -------
    BrierDifference
        New minus old, with each model's Brier score in ``old`` and ``new``, and the scaled scores in
        ``scaled``.

    Raises
    ------
    %(input_errors)s
    %(type_error)s

    Examples
    --------
    >>> import riskcompare as rc
    >>> result = rc.brier_difference([1, 1, 0, 0], [0.5] * 4, [0.9, 0.7, 0.3, 0.1])
    >>> round(result.estimate, 3), round(result.scaled.new.estimate, 3)
    (-0.2, 0.8)
    """
    options = check_options(method, confidence_level, alternative, null=null)
    score_pair = check_pair(y_true, risk_old, risk_new, pos_label, nan_policy)
    return evaluate_paired_measure(
        lambda score_pair, _: BrierScores(score_pair),
        score_pair,
        options,
        read_declaration(in_sample, added_terms, likelihood_ratio),
    )
