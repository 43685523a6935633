"""The interface between measures and inference methods, and user-specified null values."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from ..arrays import COMPLEX_STEP, Floats, gather
from ..data.design import ContingencyTable, Design, Gradient, Weights
from ..messages import Note
from ..results import Estimate, MethodRecord
from ..results.estimates import SecondTest

BOTH_CLASSES, EVENTS, NONEVENTS = (0, 1), (0,), (1,)


class StatisticSpec(NamedTuple):
    """The specification of one scalar statistic that a measure reports.

    ``rule`` selects the interval of ``method="auto"``: see `InfluenceDispersion`. A quantity
    with rule ``"none"`` has no interval. A ``"ratio"`` of two proportions may be infinite.
    """

    measure: str
    label: str
    low: float = -math.inf
    high: float = math.inf
    rule: Literal["wald", "adjusted", "proportion", "logit", "log", "ratio", "none"] = "wald"
    null: float | None = None  # the value under the null hypothesis
    classes: tuple[int, ...] = BOTH_CLASSES  # the outcome classes that it depends on
    is_difference: bool = False  # between the two models
    skewed: bool = False  # few rows can dominate it, so "auto" applies a skewness adjustment
    heavy_tailed: bool = False  # its refit replicates may have no mean, so they are winsorised

    def as_difference(self) -> StatisticSpec:
        span, is_count_based = self.high - self.low, self.rule in ("adjusted", "proportion")
        rule: Literal["adjusted", "wald"] = "adjusted" if is_count_based else "wald"
        return self._replace(low=-span, high=span, rule=rule, null=0.0, is_difference=True, skewed=False)


class VarianceSpec(NamedTuple):
    """The data-independent properties of a measure that determine its variance estimate."""

    # The divisor of a row-based variance: n, n - 1 within each class, or n - 1 overall.
    divisor: Literal["n", "class", "total"] = "n"
    # Cross-validation computes the value on the pooled out-of-fold risks, per repeat, or per fold:
    # risks from different fits must not be ranked against each other.
    fold_aggregation: Literal["pooled", "repeat", "fold"] = "pooled"
    delong: bool = False  # on unweighted i.i.d. rows, the variance is that of DeLong et al. (1988)
    kaplan_meier: bool = False  # it handles censoring with Kaplan-Meier curves
    reweighted: bool = True  # whether censoring weights are applied


class InferenceResult(NamedTuple):
    """The standard error, interval and test of one quantity."""

    method_record: MethodRecord
    se: float = math.nan
    low: float = math.nan
    high: float = math.nan
    statistic: float = math.nan
    pvalue: float = math.nan
    notes: tuple[Note, ...] = ()
    df: float = math.inf
    second_test: SecondTest = ""  # the test that set ``pvalue`` or a limit

    def add_notes(self, *notes: Note) -> InferenceResult:
        return self._replace(notes=(*self.notes, *notes))

    def update_method(self, **fields: Any) -> InferenceResult:
        return self._replace(method_record=self.method_record._replace(**fields))


UNDEFINED_INFERENCE = InferenceResult(MethodRecord("none"))


class Measure[R]:
    """A set of quantities, each a function of the event and non-event weights.

    A measure with ``cells`` receives weights summed by cell and only has to implement `value`.
    Other measures receive row weights, and also implement `iter_gradients` or `iter_influence`.
    """

    variance_spec = VarianceSpec()
    design: Design
    quantities: Sequence[StatisticSpec]
    model_slices: tuple[slice, ...] = ()  # in a paired measure, the old and the new model's own ``quantities``
    cells: ContingencyTable | None = None
    cutoffs: tuple[float, ...] = ()
    has_fixed_cutoffs = False  # supplied by the caller, not selected from the data
    identical = False  # the two models are the same
    optimism: Floats | None = None  # per quantity, if the cut-off was selected in-sample
    absolute_tolerance = 1e-14  # values and standard errors below this are rounding error

    def compute_value(self, weights: Weights) -> Floats:
        """Return the values of the quantities, along the last axis."""
        raise NotImplementedError

    def build_result(self, estimates: list[Estimate]) -> R:
        """Build the public result from one estimate per quantity."""
        raise NotImplementedError

    def compute_from_row_weights(self, row_weights: Weights) -> Floats:
        """Return the values of the quantities under ``row_weights``."""
        return self.compute_value(row_weights if self.cells is None else self.cells.sum_weights(row_weights))

    def compute_estimate(self) -> Floats:
        return self.compute_value(self.design.weights if self.cells is None else self.cells.totals)

    def compute_fold_weight(self, weights: Weights) -> Floats:
        """Return a fold's weight in the mean over folds: its pairs of an event and a non-event, per row."""
        return np.prod(weights.get_class_totals(), axis=0) / weights.compute_total_weight()

    def compute_pooled_estimate(self, by_repeat: Sequence[Self]) -> Floats:
        """Return the cross-validated values, if this measure stacks the known-outcome rows of ``by_repeat``."""
        return self.compute_estimate()

    def iter_gradients(self) -> Iterator[Gradient]:
        """Yield each quantity's gradient with respect to the full-sample weights.

        For cells this uses complex-step differentiation, which is exact to rounding error.
        """
        assert self.cells is not None
        n_cells, totals = self.cells.size, self.cells.totals
        step = np.eye(2 * n_cells) * (COMPLEX_STEP * 1j)
        perturbed_weights = Weights(totals.event + step[:, :n_cells], totals.nonevent + step[:, n_cells:])
        for derivative in self.compute_value(perturbed_weights).imag.T / COMPLEX_STEP:
            yield Gradient(derivative[:n_cells], derivative[n_cells:])

    def iter_influence(self) -> Iterator[Floats]:
        """Yield the influence values of the rows, one array per quantity."""
        design = self.design
        sizes = {
            "n": (1, 1),
            "class": (design.n_events, design.n_known - design.n_events),
            "total": (design.n, design.n),
        }
        divisor = self.variance_spec.divisor if design.sampling_strata is None else "n"  # strata have their own
        factors = [math.sqrt(size / max(size - 1, 1)) for size in sizes[divisor]]

        def compute_row_influence(gradient: Gradient) -> Floats:
            if self.cells is not None:
                event, nonevent = design.split(self.cells.codes)
                gradient = Gradient(gather(gradient.event, event), gather(gradient.nonevent, nonevent))
            return design.compute_influence(gradient, factors)

        return map(compute_row_influence, self.iter_gradients())  # lazy, to limit memory

    def adjust_for_small_sample(self, value: Floats, variance: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        """Return the centres and variances for ``method="auto"``, given effective class sizes."""
        return value, variance

    def recompute_derived_values(self, value: Floats) -> Floats:
        """Return ``value`` with derived quantities recomputed after separate bias corrections."""
        return value

    def compute_wald_variance(self, variance: Floats) -> Floats:
        """Return the variances for ``method="wald"``, given the influence-based ``variance``."""
        return variance

    def get_undefined_reason(self, quantity: StatisticSpec) -> Note:
        return Note("zero_denominator")

    def tests_event_rate(self, quantity: StatisticSpec) -> bool:
        """Return whether ``quantity`` tests the event rate, which stratified resampling fixes."""
        return False

    def get_cell_index(self, index: int) -> int:
        """Return the cell whose class proportions determine the proportion at ``index``."""
        return 1


class SingleMeasure(Measure[Estimate]):
    """A measure of one quantity, whose estimate is its result."""

    def build_result(self, estimates: list[Estimate]) -> Estimate:
        return estimates[0]


def check_null(null: float, quantity: StatisticSpec) -> None:
    if not quantity.low < null < quantity.high:
        quantity_kind = "difference" if quantity.is_difference else "value"
        hint = f" For {null:g}%, pass {null / 100:g}." if 1 < abs(null) < 100 else ""
        raise ValueError(
            f"null must be strictly between {quantity.low:g} and {quantity.high:g}, the range of "
            f"this {quantity_kind} ({quantity.label}); got {null:g}.{hint}"
        )


def set_null_value[R](measure: Measure[R], null: float | None) -> Measure[R]:
    """Return ``measure``, or a copy with ``null`` as the null value of the first (primary) quantity."""
    first, *others = measure.quantities
    if null is not None and null != first.null:
        check_null(null, first)
        measure = copy.copy(measure)
        measure.quantities = (first._replace(null=null), *others)
    return measure
