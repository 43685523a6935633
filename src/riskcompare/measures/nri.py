"""The net reclassification improvement, for any definition of a move.

With u and d the proportions of events (1) and of non-events (0) that move up and down:

    NRI = (u1 - d1) + (d0 - u0)

References
----------
Pencina, D'Agostino, D'Agostino and Vasan (2008). Statistics in Medicine 27, 157-172.
Pencina, D'Agostino and Steyerberg (2011). Statistics in Medicine 30, 11-21.
"""

import math
from collections.abc import Iterator

import numpy as np

from ..arrays import Bools, Floats, Ints, stack_columns
from ..cutoffs.selection import Cutoffs
from ..data.censoring import KaplanMeier
from ..data.design import ContingencyTable, Gradient, Weights
from ..inference.intervals import compute_bonett_price_adjustment
from ..inference.measure import EVENTS, NONEVENTS, Measure, StatisticSpec, VarianceSpec
from ..results import Estimate, Improvement
from .difference import stack_paired_optimism

DOWN, UNMOVED, UP = range(3)
_MIN_ROW_WEIGHT = 1e-30


def compute_nri(weights: Weights) -> tuple[Floats, Floats, Floats]:
    """Return the NRI and its two components, from the weights by class and move."""
    n_events, n_nonevents = weights.get_class_totals()
    event_nri = (weights.event[..., UP] - weights.event[..., DOWN]) / n_events
    nonevent_nri = (weights.nonevent[..., DOWN] - weights.nonevent[..., UP]) / n_nonevents
    return event_nri + nonevent_nri, event_nri, nonevent_nri


def encode_moves(moved_up: Bools, moved_down: Bools) -> Ints:
    return UNMOVED + moved_up.view(np.int8) - moved_down.view(np.int8)


def build_improvement_quantities(template: StatisticSpec) -> list[StatisticSpec]:
    """Return the total, event and non-event quantities of an `Improvement`."""
    total = template._replace(low=-2.0, high=2.0, null=0.0, is_difference=True)
    part = total._replace(low=-1.0, high=1.0)
    return [total, part._replace(classes=EVENTS), part._replace(classes=NONEVENTS)]


class NRI(Measure[Improvement]):
    """The NRI and its two components, on cells that encode each row's move."""

    def __init__(
        self, cells: ContingencyTable, name: str, label: str, identical: bool = False, cutoffs: Cutoffs | None = None
    ) -> None:
        self.design, self.cells, self.identical = cells.design, cells, identical
        self.quantities = build_improvement_quantities(StatisticSpec(name, label, rule="adjusted"))
        self.cutoffs = () if cutoffs is None else cutoffs.reported_values
        self._old_cutoffs = None if cutoffs is None or cutoffs.is_shared else cutoffs.old_model_cutoffs.reported_values
        self.has_fixed_cutoffs = cutoffs is not None and cutoffs.origin == cutoffs.old_model_cutoffs.origin == "given"
        if cutoffs is None:
            return
        optimism = stack_paired_optimism(cutoffs.old_model_cutoffs.model_optimism, cutoffs.model_optimism)
        if optimism is not None:
            parts = optimism[0]  # At one cut-off, the changes in sensitivity and in specificity.
            self.optimism = stack_columns(parts.sum(), *parts)

    def compute_value(self, weights: Weights) -> Floats:
        return stack_columns(*compute_nri(weights))

    def recompute_derived_values(self, value: Floats) -> Floats:
        return np.append(value[1:].sum(), value[1:])

    def adjust_for_small_sample(self, value: Floats, variance: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        """Add two pseudo-observations to each class: one that moves up and one that moves down."""
        shrinkage, added_variance = compute_bonett_price_adjustment(value[1:], sizes)
        parts, part_variance = shrinkage * value[1:], shrinkage**2 * variance[1:] + added_variance
        twice_covariance = shrinkage.prod() * (variance[0] - variance[1:].sum())
        return (
            stack_columns(parts.sum(), *parts),
            stack_columns(part_variance.sum() + twice_covariance, *part_variance),
        )

    def _compute_null_se(self) -> float | None:
        if self.cells is None or not self.design.is_unweighted_iid:
            return None
        classes = (self.cells.counts.event, self.cells.counts.nonevent)
        return math.sqrt(sum((counts[UP] + counts[DOWN]) / counts.sum() ** 2 for counts in classes))

    def build_result(self, estimates: list[Estimate]) -> Improvement:
        total, events, nonevents = estimates
        return Improvement(
            **vars(total),
            events=events,
            nonevents=nonevents,
            classical_se=self._compute_null_se(),
            old_cutoffs=self._old_cutoffs,
        )


class KaplanMeierNRI(NRI):
    """Pencina et al. (2011): P(up | event) = P(event | up) P(up) / P(event), and so on.

    Each P(event | ...) is a Kaplan-Meier (with competing events, Aalen-Johansen) estimate. That
    equals a weighted proportion of events under the censoring curve of the same rows.
    """

    variance_spec = VarianceSpec(fold_aggregation="repeat", kaplan_meier=True)

    def __init__(
        self, cells: ContingencyTable, name: str, label: str, identical: bool = False, cutoffs: Cutoffs | None = None
    ) -> None:
        super().__init__(cells, name, label, identical, cutoffs)
        assert isinstance(self.design.censoring, KaplanMeier)
        self.cells = None  # The estimator needs row weights, not cell totals.
        self._censoring = self.design.censoring
        self._moved_up, self._moved_down = cells.codes == UP, cells.codes == DOWN

    def _compute_expected_counts(self, weights: Weights) -> tuple[Floats, Floats]:
        """Return the expected events and non-events among rows moving up, down, and all rows."""
        assert weights.sampled is not None
        group_weights = [weights.sampled * group for group in (self._moved_up, self._moved_down)]
        events = [self.design.split(self._censoring.reweight(weight))[0] for weight in group_weights]
        expected = np.array([weight.sum(axis=-1) for weight in (*events, weights.event)])
        sizes = np.array([weight.sum(axis=-1) for weight in (*group_weights, weights.sampled)])
        return expected, sizes - expected

    def compute_value(self, weights: Weights) -> Floats:
        (up1, down1, all1), (up0, down0, all0) = self._compute_expected_counts(weights)
        events, nonevents = (up1 - down1) / all1, (down0 - up0) / all0
        return stack_columns(events + nonevents, events, nonevents)

    def compute_row_weights(self) -> tuple[Floats, Floats]:
        """Return each row's event and non-event weights in a table that reproduces this NRI.

        Unmoved rows receive the remainder of the expected events and non-events.
        """
        design, sampled = self.design, self.design.weights.sampled
        assert sampled is not None
        # Where a group's follow-up ends early, its censored rows are its only non-events.
        row_weights = np.full((2, design.n), _MIN_ROW_WEIGHT)
        up, down, all_rows = np.transpose(self._compute_expected_counts(design.weights))
        groups = (self._moved_up, self._moved_down, ~(self._moved_up | self._moved_down))
        for group, group_totals in zip(groups, (up, down, (all_rows - up - down).clip(0)), strict=True):
            event, nonevent = design.split(self._censoring.reweight(sampled * group))
            row_weights[0, : design.n_events] += event
            row_weights[1, design.n_events : design.n_known] += nonevent
            row_weights[:, group] *= (group_totals / row_weights[:, group].sum(axis=1).clip(_MIN_ROW_WEIGHT))[:, None]
        return row_weights[0], row_weights[1]

    def iter_gradients(self) -> Iterator[Gradient]:
        design, sampled = self.design, self.design.weights.sampled
        assert sampled is not None
        (_, _, all1), (_, _, all0) = self._compute_expected_counts(design.weights)
        _, events, nonevents = self.compute_estimate()
        event_gradient, nonevent_gradient = np.zeros(design.n), np.zeros(design.n)
        groups = (self._moved_up, self._moved_down, True)
        by_group = zip(groups, (1, -1, -events), (-1, 1, -nonevents), strict=True)
        for group, event_coefficient, nonevent_coefficient in by_group:
            direct = self._censoring.reweight(sampled * group)
            direct[design.n_events :] = 0
            expected = self._censoring.make_gradient_function(sampled * group)(direct)
            expected[: design.n_events] += (direct / sampled[: design.n_known])[: design.n_events]
            event_gradient += group * (event_coefficient * expected / all1)
            nonevent_gradient += group * (nonevent_coefficient * (1 - expected) / all0)
        for gradient in (event_gradient + nonevent_gradient, event_gradient, nonevent_gradient):
            yield Gradient(np.zeros(1), np.zeros(1), gradient)


def build_nri(cells: ContingencyTable, name: str, label: str, identical: bool, cutoffs: Cutoffs | None = None) -> NRI:
    """Return the NRI measure for the outcome's estimator. Without censoring, both agree."""
    design = cells.design
    kaplan_meier = isinstance(design.censoring, KaplanMeier) and design.summary.estimator == "km"
    return (KaplanMeierNRI if kaplan_meier else NRI)(cells, name, label, identical, cutoffs)
