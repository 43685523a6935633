"""Cross-validated estimates, with standard errors from each row's out-of-fold influence.

With V the variance that one repeat's risks would have if they were fixed, and s the fraction of it
that changes between repeats, the variance over K folds is V min(2, 1 + (K - 1) s). Models that
hardly depend on their training rows have s near 0, and are then effectively fixed.
A measure's ``cv_variance_factor`` replaces that multiple of V, and the continuous NRI
adds `compute_move_variance` where that exceeds the factor's allowance for refitting.
"""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Ints, dot, masked_mean, sum_by_group
from ..data.design import ContingencyTable, Design, Weights
from ..inference.estimates import SamplingDistribution, ValidationScheme
from ..inference.influence import MAX_CV_VARIANCE_FACTOR, Moments, compute_leverage_factors, sum_powers
from ..inference.intervals import InfluenceDispersion
from ..inference.measure import Measure
from ..messages import Note
from ..results.measure_spec import get_measure_spec
from .fixed_risks import zero_rounding_error
from .optimism import drop_classical_se

_MAX_MASK_SIZE = 2**21


class Repeat(NamedTuple):
    """The disjoint test sets of one repeat. Both arrays are in the row order of its design."""

    fold: Ints
    unit: Ints  # each row's index or cluster code, which is the same in every repeat


def _evaluate_folds(measure: Measure[Any], fold: Ints) -> tuple[Floats, Floats]:
    """Return each fold's values and weight."""
    design, full_weights = measure.design, measure.design.weights
    labels, values, sizes = np.unique(fold), [], []
    for label_batch in np.array_split(labels, min(1 + len(labels) * design.n // _MAX_MASK_SIZE, len(labels))):
        in_fold = fold == label_batch[:, None]
        event, nonevent = design.split(in_fold)
        sampled = None if full_weights.sampled is None else full_weights.sampled * in_fold
        weights = Weights(full_weights.event * event, full_weights.nonevent * nonevent, sampled)
        values.append(measure.compute_from_row_weights(weights))
        sizes.append(measure.compute_fold_weight(weights))
    return np.concatenate(values), np.concatenate(sizes)


def _aggregate_values(
    measures: Sequence[Measure[Any]], repeats: Sequence[Repeat], pooled_measure: Measure[Any] | None, aggregation: str
) -> Floats:
    if aggregation == "pooled" and pooled_measure is not None:
        return pooled_measure.compute_pooled_estimate(measures)
    if aggregation == "fold":
        fold_results = (_evaluate_folds(m, repeat.fold) for m, repeat in zip(measures, repeats, strict=True))
        values, sizes = map(np.concatenate, zip(*fold_results, strict=True))
    else:
        values, sizes = np.array([m.compute_estimate() for m in measures]), np.ones(len(measures))
    is_finite = np.isfinite(values)
    return masked_mean(is_finite, values * sizes[:, None]) / masked_mean(is_finite, sizes[:, None])


def _compute_cv_moments(
    measures: Sequence[Measure[Any]], repeats: Sequence[Repeat], n_folds: int
) -> tuple[Moments, Floats, Floats]:
    """Return the moments of the mean influence values, the variance V and its factor."""
    strata = measures[0].design.sampling_strata
    n_units = max(int(repeat.unit.max()) for repeat in repeats) + 1 if strata is None else len(strata.unit_strata)
    n_quantities = len(measures[0].quantities)
    total, squares = np.zeros((2, n_quantities, n_units))
    test_counts, unclustered, n_finite_repeats = (np.zeros(n_units), np.zeros(n_quantities), np.zeros(n_quantities))
    for measure, repeat in zip(measures, repeats, strict=True):
        design, factors = measure.design, compute_leverage_factors(measure.design)
        units = repeat.unit if design.sampling_strata is None else design.sampling_strata.units
        test_counts += np.bincount(units, minlength=n_units) > 0
        if strata is not None:
            units = np.arange(n_units)
        elif design.clusters is not None:  # cluster codes differ between repeats
            units = np.empty(design.clusters.max() + 1, dtype=np.intp)
            units[design.clusters] = repeat.unit
        for i, values in enumerate(measure.iter_influence()):
            values = values if factors is None else values * factors
            if np.isfinite(values).all():
                unit_influence = sum_by_group(units, design.aggregate_influence(values, df_correction=False), n_units)
                total[i] += unit_influence
                squares[i] += unit_influence**2
                unclustered[i] += dot(values, values)
                n_finite_repeats[i] += 1
    n_tested_units = np.count_nonzero(test_counts)
    scale = np.sqrt(n_tested_units / (n_tested_units - 1) if strata is None else 1) / n_finite_repeats[:, None]
    if strata is not None:  # Centring within strata gives an untested unit a nonzero value.
        test_counts[test_counts == 0] = test_counts.sum() / n_tested_units
    mean = np.array([sum_powers(values) for values in total * scale]).T
    squares *= scale**2
    fixed_variance = dot(test_counts, squares)
    varying_fraction = (fixed_variance - mean[0]) / dot(np.fmax(test_counts - 1, 0), squares)
    # With one repeat the fraction is NaN, and fmin returns the maximum factor.
    variance_factor = np.fmin(1 + (n_folds - 1) * np.abs(varying_fraction), MAX_CV_VARIANCE_FACTOR)
    unclustered *= mean[0] / squares.sum(axis=1) * scale[:, 0] ** 2
    return Moments(mean[0], mean[1], mean[2], unclustered), fixed_variance, variance_factor


def compute_move_variance(
    design: Design, changes: Floats, folds: Ints, units: Ints, n_folds: int, threshold: Floats
) -> Floats:
    """Return the variance that refitting adds to the diff NRI and its two components, through rows that move together.

    ``changes`` (new minus old risk, NaN if untested) and ``folds`` have shape (repeats, rows). Rows that share a
    covariate pattern change direction together, so the NRI is a step function of the coefficients, which no influence
    function describes. The fit without one of K folds deviates from the full fit with 1 / (K - 1) of the sampling
    variance (the delete-d jackknife; Shao and Wu, 1989), and a fit to an independent sample with twice the sampling
    variance. Each row's deviations from its mean change are therefore multiplied by sqrt(2 (K - 1)), which gives its
    moves under fits to new samples. The result is the sum, over pairs of distinct units, of the weighted covariance of
    those moves, estimated from the pairs that share a fold. It is NaN if no row is tested twice.
    """
    is_tested = ~np.isnan(changes)
    test_counts = is_tested.sum(axis=0)
    is_tested &= test_counts > 1
    if not is_tested.any():
        return np.full(3, np.nan)
    correction = test_counts / np.fmax(test_counts - 1, 1)  # gives a deviation from the mean of the other repeats
    mean_change = masked_mean(is_tested, changes)
    perturbation = np.sqrt(2 * (n_folds - 1)) * correction * (changes - mean_change)
    deviations: list[Floats] = []
    for refitted in (mean_change + perturbation, mean_change - perturbation):  # antithetic pairs reduce the noise
        moves = np.sign(refitted) * (np.abs(refitted) > threshold)
        deviations.extend((moves - masked_mean(is_tested, moves)) * correction)

    weights, row_weights = design.weights, np.zeros((2, design.n))
    row_weights[0, : design.n_events] = weights.event / weights.event.sum()
    row_weights[1, design.n_events : design.n_known] = -weights.nonevent / weights.nonevent.sum()
    products, pair_fraction = np.zeros(3), 0.0
    for deviation, fold, mask in zip(deviations, [*folds] * 2, [*is_tested] * 2, strict=True):
        pair_fraction += np.sum((np.bincount(fold[mask]) / design.n) ** 2)
        for i, row_weight in enumerate((row_weights.sum(axis=0), *row_weights)):
            terms = (row_weight * deviation)[mask]
            fold_sums, unit_sums = np.bincount(fold[mask], terms), np.bincount(units[mask], terms)
            products[i] += dot(fold_sums, fold_sums) - dot(unit_sums, unit_sums)
    return np.fmax(products / pair_fraction, 0.0)


def _use_pooled_cell_totals(full_measure: Measure[Any], pooled_measure: Measure[Any] | None) -> Measure[Any]:
    """Return ``full_measure`` with the cell totals of all repeats.

    Small-sample adjustments use cell counts, and a cell may be empty in only some repeats.
    """
    if full_measure.cells is None or pooled_measure is None or pooled_measure.cells is None:
        return full_measure
    averaged_measure, cells = copy.copy(full_measure), full_measure.cells
    averaged_measure.cells = ContingencyTable(cells.design, cells.codes, cells.size, totals=pooled_measure.cells.totals)
    return averaged_measure


class RepeatedMeasure(NamedTuple):
    """One measure on the out-of-fold risks of each repeat."""

    by_repeat: Sequence[Measure[Any]]
    pooled: Measure[Any] | None  # on the stacked rows of all repeats
    repeats: Sequence[Repeat]
    n_folds: int
    move_variance: Floats | float = 0.0  # from `compute_move_variance`


class CrossValidation(ValidationScheme[RepeatedMeasure]):
    """The scheme for out-of-fold risks. ``measure`` has every tested row once, unlike a repeat of random splits."""

    def estimate(self, measure: Measure[Any], repeated: RepeatedMeasure) -> SamplingDistribution:
        measure, spec = _use_pooled_cell_totals(measure, repeated.pooled), measure.variance_spec
        values = _aggregate_values(repeated.by_repeat, repeated.repeats, repeated.pooled, spec.fold_aggregation)
        values = zero_rounding_error(measure, values)
        moments, fixed_variance, factor = _compute_cv_moments(repeated.by_repeat, repeated.repeats, repeated.n_folds)
        for i, quantity in enumerate(measure.quantities):
            if quantity.is_difference and (declared := get_measure_spec(quantity.measure).cv_variance_factor):
                factor[i] = declared if self.provenance.needs_refit_variance else min(declared, factor[i])
        variance = factor * fixed_variance
        pairs = zip(measure.quantities, values, strict=True)
        notes = [[Note("negative_slope")] if quantity.null == 1 and value < 0 else [] for quantity, value in pairs]
        if self.provenance.needs_refit_variance:
            variance += np.where(repeated.move_variance > variance - fixed_variance, repeated.move_variance, 0.0)
            if np.isnan(repeated.move_variance).any():  # one repeat cannot estimate it
                variance, notes = variance + np.nan, [[Note("single_repeat_nri")] for _ in notes]
        return SamplingDistribution(
            measure.quantities,
            values,
            values,
            InfluenceDispersion(measure, moments, variance),
            "cv",
            nested_test=self.provenance.nested_test,
            notes=notes,
        )

    def evaluate(self, measure: Measure[Any], repeated: RepeatedMeasure) -> Any:
        estimates = self.build_estimates(measure, self.estimate(measure, repeated))
        return drop_classical_se((repeated.pooled or measure).build_result(estimates))
