"""Fitting one linear predictor: that of a logistic model, of one cause's Cox model, or of a Fine-Gray model.

`build_basis` converts raw terms to the scaled, linearly independent terms that the solvers require.
`LogisticFamily`, `CoxFamily` and `FineGrayFamily` give the regression families a common interface.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, override

import numpy as np
lazy from scipy.linalg import solve_triangular
lazy from scipy.sparse import csr_array, vstack

from ..arrays import Bools, Floats, Ints, sum_by_group
from ..data.design import CENSORED, EVENT, Design, FollowUp, Gradient
from ..messages import Note
from ..solvers import cox, logistic
from ..solvers.cox import RiskSets
from ..solvers.fine_gray import SubdistributionRiskSets
from ..solvers.newton import (
    SolverResult,
    Terms,
    as_dense,
    compute_cross_products,
    compute_linear_predictor,
    compute_max_row_norm,
    invert_information,
    is_sparse,
)

COLLINEARITY_TOLERANCE = 1e-11  # minimum fraction of a term's variance unexplained by earlier terms
CONSTANT_TOLERANCE = 1e-13  # a standard deviation this small relative to the mean is rounding error
# Sparse products are faster above this many multiplications per step and below this density.
_MIN_SPARSE_OPERATIONS, _MAX_SPARSE_DENSITY = 5e6, 0.08
_RANK_CHECK_ROWS_PER_TERM = 100


class Basis(NamedTuple):
    """A constant and the estimable terms: `terms` = `rotation` @ [1, x - centre][`kept`].

    The terms have unit scale. They are also orthogonal, unless they are stored as sparse.
    """

    terms: Terms
    centre: Floats
    retained_indices: Ints
    rotation: Floats


def _centre_terms(x: Floats, row_fractions: Floats) -> tuple[Terms, Floats]:
    """Return a constant stacked on the centred terms, and the centre (0 for a sparse term)."""
    n_terms, n = x.shape
    centre = x @ row_fractions
    if (
        n * n_terms**2 < _MIN_SPARSE_OPERATIONS
        or np.count_nonzero(nonzero_mask := x != 0) > _MAX_SPARSE_DENSITY * x.size
    ):
        centred = np.ones((n_terms + 1, n))
        np.subtract(x, centre[:, None], out=centred[1:])
        return centred, centre
    is_dense = np.count_nonzero(nonzero_mask, axis=1) > n / 2
    nonzero_mask[is_dense], centre[~is_dense] = True, 0
    term, row = np.divmod(np.flatnonzero(nonzero_mask), n)
    sparse = csr_array((x[term, row] - centre[term], (term, row)), shape=x.shape)
    return vstack([csr_array(np.ones((1, n))), sparse], format="csr"), centre


def _factorise_independent_terms(correlation: Floats) -> Floats:
    """Return the Cholesky factor of each matrix. A term that depends on earlier terms has a column of 0, as in R."""
    factor: Floats = np.zeros(correlation.shape)
    for j in range(correlation.shape[-1]):
        residual_column = correlation[..., j:, j] - np.matvec(factor[..., j:, :j], factor[..., j, :j])
        pivot = residual_column[..., :1]
        factor[..., j:, j] = residual_column / np.sqrt(np.where(pivot > COLLINEARITY_TOLERANCE, pivot, np.inf))
    return factor


def remove_strata(products: Floats, terms: Terms, weight: Floats, strata: Ints | None) -> Floats:
    """Convert the Gram matrices ``products`` to those of the terms centred within ``strata``, in place.

    The first of ``terms`` is the constant, which keeps its norm.
    """
    if strata is not None:
        terms, n_strata = as_dense(terms), int(strata.max()) + 1
        sums = np.stack([sum_by_group(strata, weight * term, n_strata) for term in terms], axis=1)
        totals, squared_norms = sum_by_group(strata, weight, n_strata)[:, None], products[:, 0, 0].copy()
        products -= (sums / np.where(totals > 0, totals, 1)) @ sums.swapaxes(1, 2)
        products[:, 0, 0] = squared_norms
    return products


def build_basis(x: Floats, row_mask: Bools, strata: Ints | None = None) -> Basis:
    """Build a basis, on all rows of ``x``, of the terms estimable within ``strata`` from the rows in ``row_mask``."""
    row_fractions = row_mask / np.count_nonzero(row_mask)
    centred, centre = _centre_terms(x, row_fractions)
    products = compute_cross_products(centred, row_fractions[None])[0]
    standard_deviations = np.sqrt(products.diagonal())
    standard_deviations[1:][standard_deviations[1:] <= CONSTANT_TOLERANCE * np.abs(centre)] = np.inf
    products = remove_strata(products[None], centred, row_fractions[None], strata)[0]
    factor = _factorise_independent_terms(products / standard_deviations / standard_deviations[:, None])
    retained_indices = np.flatnonzero(factor.diagonal())
    if len(retained_indices) < len(standard_deviations):
        centred, standard_deviations = (centred[retained_indices], standard_deviations[retained_indices])
    if is_sparse(centred):
        return Basis(
            centred.multiply(1 / standard_deviations[:, None]).tocsr(),
            centre,
            retained_indices,
            np.diag(1 / standard_deviations),
        )
    rotation = np.linalg.inv(factor[retained_indices][:, retained_indices]) / standard_deviations
    return Basis(rotation @ centred, centre, retained_indices, rotation)


def _factorise_basis(basis: Basis, row_mask: Bools, strata: Ints | None, rows: slice = slice(None)) -> Floats:
    """Return the Cholesky factor of the basis on the ``rows`` that each mask in ``row_mask`` selects."""
    terms, weight = basis.terms[:, rows], row_mask[:, rows].astype(float)
    products = remove_strata(
        compute_cross_products(terms, weight), terms, weight, None if strata is None else strata[rows]
    )
    return _factorise_independent_terms(products / products[:, :1, :1])


def _drop_inestimable_terms(basis: Basis, coefficients: Floats, row_mask: Bools, strata: Ints | None) -> Bools:
    """Set to 0 the raw coefficients that each mask's rows cannot estimate, in place. Return which masks have one.

    The coefficients move in the null space of those rows, so they still maximise the likelihood. Otherwise an
    out-of-bag level would keep its starting coefficient, which leaks its outcomes.
    """
    n_terms, n = basis.terms.shape
    stride = n // (_RANK_CHECK_ROWS_PER_TERM * n_terms)
    if stride > 1 and _factorise_basis(basis, row_mask, strata, slice(0, n, stride)).diagonal(0, 1, 2).all():
        return np.zeros(len(row_mask), dtype=bool)  # Full rank on a subset of the rows implies it on all.
    factors, first_term = _factorise_basis(basis, row_mask, strata), n_terms - coefficients.shape[1]
    is_dropped = factors.diagonal(0, 1, 2) == 0
    for i in np.flatnonzero(is_dropped.any(axis=1)):
        selector, contrasts = np.diag(is_dropped[i].astype(float)), basis.rotation.T[is_dropped[i], first_term:]
        null_space = solve_triangular((factors[i] + selector).T, selector[:, is_dropped[i]], check_finite=False)[
            first_term:
        ]
        coefficients[i] -= null_space @ np.linalg.solve(contrasts @ null_space, contrasts @ coefficients[i])
    return np.asarray(is_dropped.any(axis=1))


class LogisticFamily:
    """The logistic family. Rows are weighted by sampling weights and by the prevalence."""

    first_term = 0  # of a basis, whose constant is the intercept
    divergence_note = Note("separation")
    tolerance = 1e-12
    strata = None

    def __init__(self, design: Design) -> None:
        self.design = design
        self.weight = design.weights.get_known_weights()
        self.row_mask: Bools = np.ones(design.n, dtype=bool)
        self.weighted = design.sampling_weights is not None or design.summary.prevalence is not None

    def compute_weights(self, counts: Floats) -> Floats:
        return self.design.compute_weights(counts).get_known_weights()

    def get_initial_coefficients(self, n_terms: int, offset: Floats | None) -> Floats:
        start = np.zeros(n_terms)
        if offset is None:
            events, nonevents = self.design.weights.get_class_totals()
            start[0] = math.log(events / nonevents)
        return start

    def fit(
        self,
        x: Terms,
        weight: Floats,
        start: Floats,
        offset: Floats | None,
        tolerance: float,
        inverse: Floats | None = None,
    ) -> SolverResult:
        return logistic.fit(x, self.design.n_events, weight, start, offset=offset, tolerance=tolerance, inverse=inverse)

    def log_likelihood(self, predictor: Floats, weight: Floats | None = None) -> Floats:
        return logistic.log_likelihood(predictor, self.design.n_events, self.weight[None] if weight is None else weight)

    def compute_derivatives(self, x: Terms, predictor: Floats, weight: Floats | None = None) -> tuple[Floats, Floats]:
        """Return the score and information of ``x`` for each row of ``predictor``, and of ``weight`` if given."""
        weight = np.broadcast_to(self.weight if weight is None else weight, predictor.shape)
        zero_coefficients = np.zeros((len(predictor), x.shape[-2]))
        return logistic.compute_derivatives(x, self.design.n_events, weight, zero_coefficients, predictor)

    def compute_residuals(self, predictor: Floats) -> Floats:
        """Return observed minus expected events for each row."""
        residuals = -logistic.expit(predictor)
        residuals[..., : self.design.n_events] += 1
        return residuals

    def compute_gradient(self, predictor: Floats, weight: Floats) -> Floats:
        """Return the log-likelihood's gradient in ``predictor``, shape (weightings, rows)."""
        return weight * self.compute_residuals(predictor)

    def compute_scores(self, x: Terms, predictor: Floats) -> Floats:
        """Return each row's influence on the score, shape (terms, rows)."""
        design, slopes = self.design, as_dense(x) * self.compute_residuals(predictor)
        return np.array([design.compute_influence(Gradient(*design.split(slope))) for slope in slopes])

    def get_class_masks(self) -> list[Bools]:
        """Return a row mask for each outcome class that limits the effective sample size."""
        event = np.arange(self.design.n) < self.design.n_events
        return [event, ~event]


class CoxFamily:
    """The cause-specific Cox family: other causes censor. Only sampling weights apply.

    ``strata`` are non-negative codes in design order. With delayed entry, the time scale is that of the entry.
    """

    first_term = 1  # the baseline hazard replaces the constant
    divergence_note = Note("monotone_likelihood")
    tolerance = 1e-10

    def __init__(self, design: Design, cause: int, strata: Ints | None = None, *, efron: bool = True) -> None:
        assert design.follow_up is not None
        self.design, self.cause, self.strata, self._efron = design, cause, strata, efron
        self._event = design.follow_up.cause == cause
        self.risk_sets = self._build_risk_sets(design.follow_up)
        self.weight = self.compute_weights(np.ones(design.n))
        self.row_mask: Bools = self.risk_sets.find_rows_at_risk()
        self.weighted = design.sampling_weights is not None

    def _build_risk_sets(self, follow_up: FollowUp) -> RiskSets:
        return RiskSets(follow_up.cox_time, self._event, efron=self._efron, strata=self.strata, entry=follow_up.entry)

    def compute_weights(self, counts: Floats) -> Floats:
        return counts if self.design.sampling_weights is None else counts * self.design.sampling_weights

    def get_initial_coefficients(self, n_terms: int, offset: Floats | None) -> Floats:
        return np.zeros(n_terms)

    def fit(
        self,
        x: Terms,
        weight: Floats,
        start: Floats,
        offset: Floats | None,
        tolerance: float,
        inverse: Floats | None = None,
    ) -> SolverResult:
        return cox.fit(x, self.risk_sets, weight, start, offset=offset, tolerance=tolerance, inverse=inverse)

    def log_likelihood(self, predictor: Floats, weight: Floats | None = None) -> Floats:
        weight = np.broadcast_to(self.weight if weight is None else weight, predictor.shape)
        return cox.log_likelihood(predictor, self.risk_sets, weight)

    def compute_derivatives(self, x: Terms, predictor: Floats, weight: Floats | None = None) -> tuple[Floats, Floats]:
        weight = np.broadcast_to(self.weight if weight is None else weight, predictor.shape)
        zero_coefficients = np.zeros((len(predictor), x.shape[-2]))
        return cox.compute_derivatives(x, self.risk_sets, weight, zero_coefficients, predictor)

    def compute_residuals(self, predictor: Floats) -> Floats:
        return cox.compute_martingale_residuals(predictor[None], self.risk_sets, self.weight[None])[0]

    def compute_gradient(self, predictor: Floats, weight: Floats) -> Floats:
        return weight * cox.compute_martingale_residuals(predictor, self.risk_sets, weight)

    def compute_scores(self, x: Terms, predictor: Floats, time_factors: Floats | float = 1.0) -> Floats:
        return self.weight * cox.compute_score_residuals(x, self.risk_sets, self.weight, predictor, time_factors)

    def get_class_masks(self) -> list[Bools]:
        return [self._event]


class FineGrayFamily(CoxFamily):
    """The subdistribution hazard of the event: rows with a competing event stay at risk.

    Ties use Breslow's method, as in ``cmprsk::crr``, unless ``efron``.
    """

    risk_sets: SubdistributionRiskSets

    def __init__(self, design: Design, *, efron: bool = False) -> None:
        assert design.follow_up is not None
        if design.follow_up.entry is not None:
            raise ValueError(
                "A Fine-Gray model does not support Survival(entry=). Pass time - entry as time, with entry as a term, "
                "or pass the formula itself for cause-specific Cox models."
            )
        self._competing = design.follow_up.cause > EVENT
        super().__init__(design, EVENT, efron=efron)
        self.row_mask |= self._competing

    @override
    def _build_risk_sets(self, follow_up: FollowUp) -> RiskSets:
        return SubdistributionRiskSets(follow_up.time, self._event, self._competing, efron=self._efron)

    @override
    def compute_scores(self, x: Terms, predictor: Floats, time_factors: Floats | float = 1.0) -> Floats:
        censoring_residuals = self.risk_sets.compute_censoring_residuals(x, self.weight, predictor, time_factors)
        return super().compute_scores(x, predictor, time_factors) + self.weight * censoring_residuals


type Family = LogisticFamily | CoxFamily


def build_families(design: Design, strata: Ints | None = None, *, efron: bool = True) -> list[Family]:
    """Return the logistic family, or a Cox family per observed cause with the event first."""
    if design.follow_up is None:
        if strata is not None:
            raise ValueError("strata apply to Cox models only; got a binary outcome.")
        return [LogisticFamily(design)]
    causes = np.flatnonzero(np.bincount(design.follow_up.cause)).tolist()
    if EVENT not in causes:
        raise ValueError("A Cox model needs an event; got 0 events in the training rows.")
    return [CoxFamily(design, cause, strata, efron=efron) for cause in causes if cause != CENSORED]


_REFIT_TOLERANCE = 1e-7
_MAX_BFGS_LEVERAGE = 0.1  # A term then depends on many events, so a resample's information is near the sample's.


@dataclass(frozen=True, eq=False)
class Predictor:
    family: Family
    offset: Floats | None
    basis: Basis
    terms: Terms  # the basis terms that have a coefficient
    coefficients: Floats
    separated: bool
    values: Floats  # of every row, with the offset

    @property
    def robust(self) -> bool:
        """Whether the sampling design or Fine and Gray's pseudo-likelihood require a sandwich variance."""
        return (
            self.family.weighted
            or not self.family.design.has_independent_rows
            or isinstance(self.family, FineGrayFamily)
        )

    def compute_inverse_information(self) -> Floats:
        return invert_information(self.family.compute_derivatives(self.terms, self.values[None])[1][0])

    def compute_standard_errors(self, contrasts: Floats) -> Floats:
        """Return standard errors of ``contrasts @ coefficients``; sandwich errors if `robust`."""
        slopes = contrasts @ self.compute_inverse_information()
        variance = np.einsum("ij,ij->i", slopes, contrasts)
        if not self.robust:
            return np.sqrt(variance)
        scores = self.family.compute_scores(self.terms, self.values)
        scores = self.family.design.aggregate_influence(scores, df_correction=False)
        sandwich_variance = np.einsum("ij,ij->i", slopes @ (scores @ scores.T), slopes).clip(0)
        # A diverging coefficient's residuals vanish, which biases its sandwich error towards 0.
        return np.sqrt(np.maximum(sandwich_variance, variance) if self.separated else sandwich_variance)

    @cached_property
    def _influence(self) -> tuple[Floats, Floats] | None:
        """The inverse information and the coefficients' gradient in the weights, or None if a row has high leverage."""
        if self.separated or is_sparse(self.terms) or not len(self.coefficients):
            return None
        family = self.family
        events = min(family.weight[mask].sum() for mask in family.get_class_masks())
        if compute_max_row_norm(self.terms) ** 2 * family.weight.max() > _MAX_BFGS_LEVERAGE * events:
            return None
        inverse = self.compute_inverse_information()
        return inverse, inverse @ family.compute_scores(self.terms, self.values) / family.weight

    def refit(self, weights: Floats) -> tuple[Floats, Bools, Bools]:
        """Return linear predictors, separation flags and rank-deficiency flags per weighting."""
        family, start, inverse = self.family, self.coefficients, None
        if self.separated:
            start = family.get_initial_coefficients(len(start), self.offset)
        elif self._influence is not None:
            inverse, gradient = self._influence
            start = start + weights @ gradient.T
        fit = family.fit(self.terms, weights, start, self.offset, _REFIT_TOLERANCE, inverse)
        in_bag = (weights > 0) & family.row_mask
        rank_deficient = _drop_inestimable_terms(self.basis, fit.coefficients, in_bag, family.strata)
        values = compute_linear_predictor(self.terms, fit.coefficients, self.offset)
        return values, fit.separated, rank_deficient


def fit_predictor(family: Family, x: Floats, offset: Floats | None, weight: Floats, row_mask: Bools) -> Predictor:
    """Fit the terms of ``x`` that are estimable from the rows in ``row_mask``."""
    basis = build_basis(x, row_mask, family.strata)
    terms = basis.terms[family.first_term :]
    start = family.get_initial_coefficients(terms.shape[0], offset)
    coefficients, separated = family.fit(terms, weight[None], start, offset, family.tolerance)
    values = compute_linear_predictor(terms, coefficients, offset)[0]
    return Predictor(family, offset, basis, terms, coefficients[0], bool(separated[0]), values)
