"""Inference at an operating point, for any measure of the models' true and false positive rates.

A sample's cut-off keeps the fixed rate R at its target r (see `cutoffs.operating_point`). If other weights change R,
the cut-off moves along the ROC curve, so to first order each class's positive rate P becomes

    P + (r - R) dP / dR.

The measure of these rates is smooth in the weights, so its influence values and replicates include the error of the
cut-off. For the sensitivity at a fixed specificity, this gives the variance of Greenhouse and Mantel.

References
----------
Greenhouse and Mantel (1950). Biometrics 6, 399-412.
Wieand, Gail, James and James (1989). Biometrika 76, 585-592.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import Floats, dot, stack_columns
from ..cutoffs.operating_point import RocPosition, get_event_coefficient, get_target_rate
from ..cutoffs.selection import Cutoffs
from ..data.design import ContingencyTable, Weights
from ..data.scores import Scores
from ..evaluation.optimism import drop_classical_se
from ..inference.measure import EVENTS, NONEVENTS, Measure, StatisticSpec
from ..messages import Note, format_notes
from ..results import Estimate

_BOUNDARY, _POSITIVE = 1, 2  # a row's state; 0 is negative
_CLASSES_BY_RATE = {"sensitivity": EVENTS, "specificity": NONEVENTS}

type ClassifiedModel = tuple[Scores, Cutoffs]


def _assign_states(scores: Scores, cutoffs: Cutoffs) -> Any:
    if cutoffs.position is None:
        return cutoffs.assign_categories(scores) * _POSITIVE
    return scores.assign_categories(cutoffs.position.bounds)


def _compute_positive_weights(weights: Weights, states: Any, position: RocPosition | None) -> Floats:
    """Return one model's positive weight in each class, along the first axis. ``states`` is by cell."""
    class_weights = np.array([weights.event, weights.nonevent])
    positives: Floats = class_weights @ (states == _POSITIVE)
    if position is None:
        return positives
    positives = positives + position.boundary_probability * (class_weights @ (states == _BOUNDARY))
    totals, coefficient = class_weights.sum(axis=-1), get_event_coefficient(position.point, weights)
    tpr, fpr = positives / totals
    deficit = get_target_rate(position.point) - coefficient * tpr - (1 - coefficient) * fpr
    return positives + totals * np.array([slope * deficit for slope in position.slopes])


class AtOperatingPoint[R](Measure[R]):
    """A measure at exactly the operating point, interpolated between cut-offs. ``at_cutoffs`` gives the counts.

    ``at_cutoffs`` must depend only on each model's positives. ``layout`` has a code for each of its cells: 0 for the
    remainder, i for the positives of model i (from 1), and -1 for a cell that can therefore stay empty.
    """

    at_cutoffs: Measure[R]
    cells: ContingencyTable

    def __init__(self, at_cutoffs: Measure[R], models: Sequence[ClassifiedModel], layout: Sequence[int]) -> None:
        self.at_cutoffs, self._layout = at_cutoffs, list(layout)
        self.design, self.cutoffs, self.optimism = at_cutoffs.design, at_cutoffs.cutoffs, at_cutoffs.optimism
        self._positions = [cutoffs.position for _, cutoffs in models]
        points = {position and position.point for position in self._positions}
        self.identical = at_cutoffs.identical and len(points) == 1
        self._point = points.pop() if len(points) == 1 else None
        fixed_rate = self._point.rate if self._point else ""
        self.quantities = [self._select_rule(quantity, fixed_rate) for quantity in at_cutoffs.quantities]
        shape = (3,) * len(models)
        self._states = np.indices(shape).reshape(len(models), -1)
        codes = np.ravel_multi_index([_assign_states(*model) for model in models], shape)
        self.cells = ContingencyTable(self.design, codes, 3 ** len(models))

    @staticmethod
    def _select_rule(quantity: StatisticSpec, fixed_rate: str) -> StatisticSpec:
        if quantity.measure == fixed_rate or quantity.classes == _CLASSES_BY_RATE.get(fixed_rate):
            return quantity._replace(rule="none")
        return quantity._replace(rule="logit") if quantity.rule == "proportion" else quantity

    def compute_value(self, weights: Weights) -> Floats:
        positives = [
            _compute_positive_weights(weights, *model) for model in zip(self._states, self._positions, strict=True)
        ]
        remainder = np.array(weights.get_class_totals()) - sum(positives)
        event, nonevent = stack_columns(remainder, *positives, 0.0)[..., self._layout]
        return self.at_cutoffs.compute_value(Weights(event, nonevent))

    def adjust_for_small_sample(self, value: Floats, variance: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        """Add the variance of two pseudo-observations in each class, as Bonett and Price (2012) do.

        One model classifies one as positive and one as negative. Of two models, each has one of them positive.
        """
        is_pseudo = (self._states != _BOUNDARY).all(axis=0)
        if len(self._states) == 2:
            is_pseudo &= self._states[0] != self._states[1]
        squared_row_weights = (np.array(self.cells.totals.get_class_totals()) / sizes) ** 2
        gradients = np.array([gradient[:2] for gradient in self.iter_gradients()])
        return value, variance + dot((gradients[..., is_pseudo] ** 2).sum(axis=-1), squared_row_weights)

    def recompute_derived_values(self, value: Floats) -> Floats:
        return self.at_cutoffs.recompute_derived_values(value)

    def get_undefined_reason(self, quantity: StatisticSpec) -> Note:
        return self.at_cutoffs.get_undefined_reason(quantity)

    def build_result(self, estimates: list[Estimate]) -> R:
        """Return the result, with a note if any estimate is over a standard error from its value at the cut-offs."""
        gaps = np.abs(self.compute_estimate() - self.at_cutoffs.compute_estimate())
        notes = format_notes([Note("interpolated_point")] if (gaps > [e.se for e in estimates]).any() else [])
        estimates = [replace(e, notes=(*e.notes, *notes), operating_point=self._point) for e in estimates]
        result: R = drop_classical_se(self.at_cutoffs.build_result(estimates))
        return result


def apply_operating_points[R](measure: Measure[R], layout: Sequence[int], *models: ClassifiedModel) -> Measure[R]:
    """Return ``measure``, as an `AtOperatingPoint` if a model's cut-off was estimated for one on these rows."""
    if all(cutoffs.position is None for _, cutoffs in models):
        return measure
    if measure.cells is None:
        raise ValueError(
            "At an OperatingPoint, or at cut-offs selected under the same min_sensitivity or min_specificity, "
            "Survival needs estimator='ipcw'; got estimator='km'."
        )
    return AtOperatingPoint(measure, models, layout)
