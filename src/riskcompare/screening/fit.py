"""Maximum-likelihood fits of a base regression plus one marker, for several markers at once.

Each fit starts from the base fit and its information matrix, and takes BFGS steps. The gradient is a matrix product
of the terms with the family's residuals. The marker's variance is the last element of v in I v = (0, ..., 0, 1), which
the same iteration solves: I v is a finite difference of the gradient, so the information I is never formed. A marker
that does not converge, or has almost no information, is fitted by Newton's method.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtrc

from ..arrays import Bools, Floats, Ints, dot, gather
from ..data.design import EVENT, Design
from ..data.outcomes import Outcome
from ..regression.bartlett import AddedTerms
from ..regression.nested_test import LIKELIHOOD_RATIO, calibrate_test
from ..regression.predictor import Basis, Family, Predictor, build_families, fit_predictor
from ..regression.saddlepoint import ScoreTest
from ..results import HypothesisTest
from ..solvers.newton import Terms, compute_linear_predictor, is_sparse, sum_terms
from ..solvers.quasi_newton import maximise_bfgs

_DIFFERENCE_STEP = 1e-5  # about the cube root of the machine epsilon
# Per event, a term of unit variance has information of about 1. That of a collinear or diverging term tends to 0.
_MIN_INFORMATION = 1e-3
_TOLERANCE = 1e-9  # per event; the last step of a coefficient is then about 3e-5, and its error is far smaller
_VARIANCE_TOLERANCE = 1e-6  # the variance's relative error
_RIDGE = 1e-6  # per event; it keeps a diverging base coefficient in place, and does not move the maximum
# Calibration takes 20 more fits and only raises a p-value, so it cannot change a discovery at a level up to this.
_MAX_CALIBRATED_PVALUE = 0.1


class Sample(NamedTuple):
    """The rows that are complete for the outcome and the base model. A Cox model's `outcome` has no horizon."""

    outcome: Outcome
    table_rows: Ints  # the index of each row in the table
    x: Floats
    offset: Floats | None
    strata: Ints | None


@dataclass(frozen=True, eq=False)
class Subsample:
    """The `rows` of a sample on which a marker is observed, in the order of `design`."""

    sample: Sample
    design: Design
    rows: Ints

    @classmethod
    def from_mask(cls, sample: Sample, is_observed: Bools) -> Self | None:
        """Return the subsample with competing events censored, or None if no model can be fitted or evaluated on it."""
        if not is_observed.any():
            return None
        design, rows = sample.outcome.build_design(np.flatnonzero(is_observed))
        if (follow_up := design.follow_up) is not None:
            design = replace(design, follow_up=replace(follow_up, cause=follow_up.cause * (follow_up.cause == EVENT)))
        has_classes = design.n_events > 0 and (follow_up is not None or design.n_events < design.n)
        return cls(sample, design, rows) if has_classes and design.summary.n_clusters != 1 else None

    @cached_property
    def x(self) -> Floats:
        return gather(self.sample.x, self.rows)

    @cached_property
    def offset(self) -> Floats | None:
        return None if self.sample.offset is None else self.sample.offset[self.rows]

    @cached_property
    def strata(self) -> Ints | None:
        return None if self.sample.strata is None else self.sample.strata[self.rows]


def _count_events(family: Family) -> float:
    """Return the total weight of the smallest class."""
    return float(min(family.weight[rows].sum() for rows in family.get_class_masks()))


class WarmStart(NamedTuple):
    """The part of a base fit from which other fits start. Unlike a `Predictor`, it can be pickled."""

    basis: Basis
    coefficients: Floats
    inverse_information: Floats
    separated: bool

    @classmethod
    def from_predictor(cls, predictor: Predictor) -> Self:
        information = predictor.family.compute_derivatives(predictor.terms, predictor.values[None])[1][0]
        information += _RIDGE * _count_events(predictor.family) * np.eye(len(information))
        return cls(predictor.basis, predictor.coefficients, np.linalg.inv(information), predictor.separated)


class LinearModel(NamedTuple):
    """A linear predictor: `values` on the training rows, and `slopes` @ (x - `centre`) plus the offset on any."""

    values: Floats
    slopes: Floats
    centre: Floats

    @classmethod
    def from_predictor(cls, predictor: Predictor) -> Self:
        basis, slopes = predictor.basis, np.zeros(len(predictor.basis.centre) + 1)
        slopes[basis.retained_indices] = predictor.coefficients @ basis.rotation[predictor.family.first_term :]
        return cls(predictor.values, slopes[1:], basis.centre)


class MarkerFit(NamedTuple):
    """The base model plus one marker, which is the last term."""

    model: LinearModel
    variance: float  # of the marker's coefficient, from the information
    adjusted_marker: Floats  # the marker minus its projection on the base terms, weighted by the information
    separated: bool = False


def _compute_gradient(
    family: Family, terms: Terms, offset: Floats | None, coefficients: Floats, markers: Floats | None = None
) -> Floats:
    """Return the score for each row of ``coefficients``. The last column is that of the same row of ``markers``."""
    residuals = compute_linear_predictor(terms, coefficients[:, : terms.shape[0]], offset)
    for i, predictor in enumerate(residuals):  # One row at a time stays in the CPU cache.
        if markers is not None:
            predictor += coefficients[i, -1] * markers[i]
        np.multiply(family.weight, family.compute_residuals(predictor), out=predictor)
    gradient = sum_terms(terms, residuals)
    return gradient if markers is None else np.column_stack([gradient, dot(markers, residuals)])


class BaseFit:
    """The base regression, refitted to a subsample."""

    def __init__(self, subsample: Subsample, start: WarmStart) -> None:
        self.subsample, rows, offset = subsample, subsample.rows, subsample.offset
        (family,) = build_families(subsample.design, subsample.strata)
        all_terms = start.basis.terms
        basis = start.basis._replace(terms=all_terms[:, rows] if is_sparse(all_terms) else gather(all_terms, rows))
        terms, point = basis.terms[family.first_term :], start.coefficients[None]
        compute_gradient = partial(_compute_gradient, family, terms, offset)
        inverse = start.inverse_information[None] * all_terms.shape[1] / len(rows)
        n_events, gradient = _count_events(family), compute_gradient(point)
        self._tolerance, self._max_variance = _TOLERANCE * n_events, 1 / (_MIN_INFORMATION * n_events)
        solution = maximise_bfgs(lambda points, _: compute_gradient(points), point, gradient, inverse, self._tolerance)
        if np.isfinite(solution.maximum).all():
            values = compute_linear_predictor(terms, solution.maximum, offset)[0]
            self.predictor = Predictor(family, offset, basis, terms, solution.maximum[0], start.separated, values)
            self._inverse_information = solution.inverse[0]
        else:
            self.predictor = fit_predictor(family, subsample.x, offset, family.weight, family.row_mask)
            self._inverse_information = WarmStart.from_predictor(self.predictor).inverse_information
        self.model = LinearModel.from_predictor(self.predictor)
        self._residuals = family.compute_residuals(self.predictor.values)
        self._score_test = ScoreTest(self.predictor) if self.predictor.robust else None
        self._log_likelihood = float(family.log_likelihood(self.predictor.values[None])[0])

    def _solve_batch(self, markers: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients, and the marker's row of the inverse information; NaN without convergence."""
        base, last = self.predictor, np.eye(len(self.predictor.coefficients) + 1)[-1]

        def compute_gradient(points: Floats, indices: Ints) -> Floats:
            selected = markers if len(indices) == len(markers) else markers[indices]
            return _compute_gradient(base.family, base.terms, base.offset, points, selected)

        start = np.tile(np.append(base.coefficients, 0), (len(markers), 1))
        residuals, gradient = base.family.weight * self._residuals, np.empty(start.shape)
        gradient[:, :-1], gradient[:, -1] = sum_terms(base.terms, residuals[None]), dot(markers, residuals)
        shifted_gradient = compute_gradient(start + _DIFFERENCE_STEP * last, np.arange(len(markers)))
        information = (gradient - shifted_gradient) / _DIFFERENCE_STEP  # the marker's row
        # The inverse of the base information, bordered by that row.
        inverse = np.pad(self._inverse_information, (0, 1))
        direction = last - information @ inverse
        variance = 1 / dot(direction, information)
        variance[~((variance > 0) & (variance < self._max_variance))] = np.nan
        inverse = inverse + variance[:, None, None] * direction[:, :, None] * direction[:, None]
        fit = maximise_bfgs(compute_gradient, start, gradient, inverse, self._tolerance, np.abs(markers).max(axis=1))

        # In units of the standard error, the solver's tolerance is relative to the variance.
        se = np.where(np.isnan(fit.maximum[:, -1:]), np.nan, np.sqrt(fit.inverse[:, -1, -1:]))

        def compute_remainder(points: Floats, indices: Ints) -> Floats:
            shifted_gradient = compute_gradient(fit.point[indices] + _DIFFERENCE_STEP * points, indices)
            return last / se[indices] - (fit.gradient[indices] - shifted_gradient) / _DIFFERENCE_STEP

        solution = maximise_bfgs(compute_remainder, np.zeros(start.shape), last / se, fit.inverse, _VARIANCE_TOLERANCE)
        return fit.maximum, se * solution.maximum

    def _fit_by_newton(self, marker: Floats) -> MarkerFit | None:
        family, x = self.predictor.family, np.vstack([self.subsample.x, marker])
        fit = fit_predictor(family, x, self.predictor.offset, family.weight, family.row_mask)
        if fit.basis.retained_indices[-1] != len(x):
            return None
        contrast = fit.basis.rotation[family.first_term :, -1]
        covariances = contrast @ fit.compute_inverse_information()
        variance = float(covariances @ contrast)
        adjusted_marker = compute_linear_predictor(fit.terms, covariances[None] / variance)[0]
        separated = fit.separated and not 0 < variance < self._max_variance  # Otherwise only a base term diverges.
        return MarkerFit(LinearModel.from_predictor(fit), variance, adjusted_marker, separated)

    def iter_fits(self, markers: Floats) -> Iterator[MarkerFit | None]:
        """Add each row of ``markers``, of about unit variance, alone. A collinear marker gives None."""
        base = self.predictor
        for marker, coefficients, covariances in zip(markers, *self._solve_batch(markers), strict=True):
            if 0 < (variance := float(covariances[-1])) < self._max_variance:
                values = compute_linear_predictor(base.terms, coefficients[None, :-1], base.offset)[0]
                values += coefficients[-1] * marker
                slopes = LinearModel.from_predictor(replace(base, coefficients=coefficients[:-1])).slopes
                model = LinearModel(values, np.append(slopes, coefficients[-1]), np.append(self.model.centre, 0))
                projection = compute_linear_predictor(base.terms, covariances[None, :-1] / variance)[0]
                yield MarkerFit(model, variance, marker + projection)
            else:
                yield self._fit_by_newton(marker)

    def test_marker(self, marker: Floats, fit: MarkerFit, seed: int) -> tuple[float, HypothesisTest]:
        """Return the standard error of the marker's coefficient, and its test."""
        family = self.predictor.family
        if self._score_test is not None:
            influence = fit.variance * family.compute_scores(fit.adjusted_marker[None], fit.model.values)
            se = float(np.linalg.norm(family.design.aggregate_influence(influence, df_correction=False)))
            return se, self._score_test.test_term(marker)
        statistic = max(2 * (float(family.log_likelihood(fit.model.values[None])[0]) - self._log_likelihood), 0.0)
        test = HypothesisTest(statistic=statistic, pvalue=float(chdtrc(1, statistic)), df=1, method=LIKELIHOOD_RATIO)
        if test.pvalue <= _MAX_CALIBRATED_PVALUE:
            test = calibrate_test(test, statistic, [AddedTerms(self.predictor, marker[None])], seed)
        return math.sqrt(abs(fit.variance)), test
