"""Moments of influence values and effective sample sizes, for any study design."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, dot
from ..data.design import ContingencyTable, Design, Gradient
from .measure import Measure

# Rows are used for both training and testing, so the variance of an out-of-fold estimate is up to
# this multiple of the variance for fixed risks (Bates et al., 2024).
MAX_CV_VARIANCE_FACTOR = 2.0
_MAX_UNITS_FOR_LEVERAGE = 2500  # with this many effective units, none has over 2% of the weight
_MIN_LEVERAGE_COMPLEMENT = 1e-12


class Moments(NamedTuple):
    """Sums of the 2nd, 3rd and 4th powers of each quantity's independent influence values."""

    variance: Floats
    third: Floats
    fourth: Floats
    unclustered_variance: Floats  # the variance if the rows were independent

    @property
    def skewness(self) -> Floats:
        """The skewness of the estimate, not of a single row's influence value."""
        return np.where(self.variance > 0, self.third / self.variance**1.5, 0.0)


def sum_powers(values: Floats) -> tuple[Any, Any, Any]:
    """Return the sums of the 2nd, 3rd and 4th powers of ``values``."""
    squares = values * values
    return squares.sum(), dot(squares, values), dot(squares, squares)


def _sum_powers_by_cell(cells: ContingencyTable, gradients: Iterable[Gradient]) -> tuple[Floats, Floats, Floats]:
    """Return each quantity's power sums from cell counts. Rows of one class and cell have equal influence."""
    totals, counts = np.array([cells.totals.event, cells.totals.nonevent]), cells.counts.get_known_weights()
    derivatives = cells.design.center_within_class(np.array([gradient[:2] for gradient in gradients]), totals)
    values = (derivatives * totals).reshape(len(derivatives), -1) / np.maximum(counts, 1)
    squares = counts * values**2
    return squares.sum(axis=1), dot(squares, values), dot(squares, values**2)


def _sum_powers_by_row(design: Design, factors: Floats | None, values: Floats) -> tuple[Any, ...]:
    values = values if factors is None else values * factors
    return *sum_powers(design.aggregate_influence(values)), np.nan if design.clusters is None else dot(values, values)


def compute_leverage_factors(design: Design) -> Floats | None:
    """Return the factors that scale influence values to leave-one-unit-out effects, or None.

    A row or cluster with a fraction h of its class's weight has leverage h, which reduces its
    residual by that fraction (MacKinnon and White, 1985). Equally weighted units have factor 1.
    """
    if design.is_exchangeable or min(design.n_independent_units) < 2:
        return None
    if not min(*design.effective_class_sizes, *design.effective_cluster_counts) < _MAX_UNITS_FOR_LEVERAGE:
        return None
    factors, weights = np.ones(design.n), (design.weights.event, design.weights.nonevent)
    for class_index, weight in enumerate(weights):
        weight_fraction = weight / weight.sum()
        if design.clusters is not None:
            rows = design.class_rows[class_index]
            weight_fraction = design.sum_by_cluster(weight_fraction, rows)[design.clusters[rows]]
        design.split(factors)[class_index][:] = (1 - 1 / design.n_independent_units[class_index]) / np.fmax(
            1 - weight_fraction, _MIN_LEVERAGE_COMPLEMENT
        )
    return factors


def compute_moments(measure: Measure[Any], *, leverage: bool = False) -> Moments:
    """Return the influence moments. Trailing quantities without a gradient have NaN."""
    design, sums = measure.design, np.full((4, len(measure.quantities)), np.nan)
    if measure.cells is not None and design.is_exchangeable:
        sums[:3] = _sum_powers_by_cell(measure.cells, measure.iter_gradients())
    else:
        has_unequal_units = measure.variance_spec.reweighted or design.summary.weighted or design.summary.n_clusters
        factors = compute_leverage_factors(design) if leverage and has_unequal_units else None
        for i, row_sums in enumerate(map(partial(_sum_powers_by_row, design, factors), measure.iter_influence())):
            sums[:, i] = row_sums
    return Moments(*sums)


def compute_effective_sizes(
    measure: Measure[Any], influence_moments: Moments | None = None, quantities: slice = slice(None)
) -> Floats:
    """Return the effective sample sizes of events and non-events, shape (2,).

    The design effect of a quantity that depends on few rows cannot be estimated, so the largest
    among the ``quantities`` of ``measure`` is used. If every variance is 0, the result is the
    effective number of clusters.
    """
    design = measure.design
    if design.clusters is None:
        return design.effective_class_sizes
    influence_moments = Moments(*(sums[quantities] for sums in influence_moments or compute_moments(measure)))
    has_variance = influence_moments.unclustered_variance > measure.absolute_tolerance**2
    design_effects = influence_moments.variance[has_variance] / influence_moments.unclustered_variance[has_variance]
    design_effect = design_effects.max(initial=1.0) if len(design_effects) else np.inf
    min_sizes = np.minimum(design.effective_cluster_counts, design.effective_class_sizes)
    return np.maximum(design.effective_class_sizes / design_effect, min_sizes)
