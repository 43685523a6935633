"""Inverse-probability-of-censoring weights from a reverse Kaplan-Meier curve or a Cox model.

A row with a known outcome has weight 1 / G(T- | x), where G is the probability of remaining
uncensored and T is the minimum of the row's time and the horizon. Under the Cox model,

    G(t- | x) = exp(-r H(t-)),  r = exp(b'x)

where H is the cumulative baseline hazard of censoring, with Efron's method for ties.

References
----------
Robins and Finkelstein (2000). Correcting for noncompliance and dependent censoring in an AIDS
clinical trial with inverse probability of censoring weighted log-rank tests. Biometrics 56,
779-788.
Gerds and Schumacher (2006). Consistent estimation of the expected Brier score in general survival
models with right-censored event times. Biometrical Journal 48, 1029-1040.
"""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from ..arrays import (
    Bools,
    Floats,
    Ints,
    accumulate_with_identity,
    compute_prefix_sums,
    compute_suffix_sums,
    gather,
    sum_by_group,
)
from ..solvers import cox
from ..solvers.cox import RiskSets
from ..solvers.newton import compute_linear_predictor


class Censoring(Protocol):
    """Model of G, the probability of remaining uncensored. Rows are in design order."""

    def reweight(self, weight: Floats) -> Floats:
        """Return ``weight / G(T-)`` for known outcomes, estimating G for each row of `weight`."""

    def make_gradient_function(self, weight: Floats) -> Callable[[Floats], Floats]:
        """Return a function that computes the gradient in the row weights through G.

        Its argument is the influence of each known-outcome row with G held fixed.
        """


class KaplanMeier:
    """Reverse Kaplan-Meier estimator of G. The first `n_known` rows have a known outcome.

    A row's period is the number of censoring times before its exit from follow-up. At tied times,
    events precede censorings.
    """

    def __init__(self, time: Floats, n_known: int) -> None:
        self.n_known = n_known
        early_rows = np.flatnonzero(time <= time[n_known:].max(initial=-1))
        early_rows = early_rows[np.argsort(time[early_rows])]
        time_index = np.cumsum(np.diff(time[early_rows], prepend=-1) > 0) - 1
        is_censoring_time = np.zeros(len(early_rows), dtype=bool)
        is_censoring_time[time_index[early_rows >= n_known]] = True
        self._n_times = int(np.count_nonzero(is_censoring_time))
        self._period = np.full(len(time), self._n_times)
        self._period[early_rows] = (np.cumsum(is_censoring_time) - is_censoring_time)[time_index]
        self._known_period, self._censored_period = self._period[:n_known], self._period[n_known:]

    @property
    def exit_rank(self) -> Ints:
        """Rank of each row's exit from follow-up; odd for censored rows."""
        return 2 * self._period + (np.arange(len(self._period)) >= self.n_known)

    def _sum_censored_and_remaining(self, weight: Floats | None) -> tuple[Floats, Floats]:
        """Return the weight censored at each censoring time, and the weight remaining after it."""
        split_weights = (None, None) if weight is None else np.split(weight, [self.n_known], axis=-1)
        exit_weight = sum_by_group(self._known_period, split_weights[0], self._n_times + 1)
        censored_weight = sum_by_group(self._censored_period, split_weights[1], self._n_times)
        exit_weight[..., :-1] += censored_weight
        return censored_weight, compute_suffix_sums(exit_weight)[..., 1:]

    def compute_risk_sets(self, weight: Floats) -> tuple[Floats, Floats]:
        """Return the weight at risk at each censoring time, and the weight remaining after it."""
        censored_weight, remaining = self._sum_censored_and_remaining(weight)
        # Use a factor of 1 where the remaining risk set is empty, to avoid division by zero.
        return np.where(remaining > 0, remaining + censored_weight, 1), np.where(remaining > 0, remaining, 1)

    def compute_expected_censorings(self, weight: Floats | None) -> Floats:
        """Return each row's Nelson-Aalen cumulative censoring hazard, times `weight` if given."""
        censored_weight, remaining = self._sum_censored_and_remaining(weight)
        hazard_increments = censored_weight / (remaining + censored_weight)
        hazard = gather(accumulate_with_identity(np.add, hazard_increments), self._period)
        hazard[self.n_known :] += gather(hazard_increments, self._censored_period)
        return hazard if weight is None else hazard * weight

    def reweight(self, weight: Floats) -> Floats:
        """Return ``weight / G(T-)`` for known outcomes, with G estimated under `weight`."""
        at_risk, remaining = self.compute_risk_sets(weight)
        inverse_probability = accumulate_with_identity(np.multiply, at_risk / remaining)
        return weight[..., : self.n_known] * gather(inverse_probability, self._known_period)

    def make_gradient_function(self, weight: Floats) -> Callable[[Floats], Floats]:
        return partial(self.compute_indirect_gradient, risk_sets=self.compute_risk_sets(weight))

    def compute_indirect_gradient(self, direct_influence: Floats, risk_sets: tuple[Floats, Floats]) -> Floats:
        """Return the gradient of a statistic in the row weights through G.

        `direct_influence` is the influence of each known-outcome row with G held fixed. log(1/G)
        is a sum of log(at_risk) - log(remaining), and each term scales all later such rows.
        """
        at_risk, remaining = risk_sets
        later_influence = compute_suffix_sums(sum_by_group(self._known_period, direct_influence, self._n_times + 1))[1:]
        gradient = gather(
            accumulate_with_identity(np.add, later_influence / at_risk - later_influence / remaining), self._period
        )
        later_influence /= at_risk
        gradient[self.n_known :] += gather(later_influence, self._censored_period)
        return gradient


class StratifiedKaplanMeier:
    """A reverse Kaplan-Meier curve for each stratum. Tied censorings are applied in turn, which gives the same G."""

    def __init__(self, time: Floats, n_known: int, strata: Ints) -> None:
        self._order = np.lexsort((time, strata))  # Stable, so events precede censorings.
        self._n_known, self._rank, self._is_censored = n_known, np.argsort(self._order), self._order >= n_known
        codes = strata[self._order]
        self._start, self._stop = codes.searchsorted(codes), codes.searchsorted(codes, "right")

    def _sum_earlier(self, values: Floats) -> Floats:
        sums = compute_prefix_sums(values)
        return sums[..., :-1] - gather(sums, self._start)

    def _sum_later(self, values: Floats) -> Floats:
        sums = compute_prefix_sums(values)
        return gather(sums, self._stop) - sums[..., 1:]

    def _compute_risk_sets(self, weight: Floats) -> tuple[Floats, Floats]:
        """Return the weight at risk at each sorted row, and remaining after it; both are 1 where G does not change."""
        weight = gather(weight, self._order)
        remaining = self._sum_later(weight)
        is_step = self._is_censored & (remaining > 0)
        return np.where(is_step, remaining + weight, 1), np.where(is_step, remaining, 1)

    def reweight(self, weight: Floats) -> Floats:
        log_inverse = self._sum_earlier(np.log(np.divide(*self._compute_risk_sets(weight))))
        return weight[..., : self._n_known] * np.exp(gather(log_inverse, self._rank[: self._n_known]))

    def make_gradient_function(self, weight: Floats) -> Callable[[Floats], Floats]:
        at_risk, remaining = self._compute_risk_sets(weight)

        def compute_indirect_gradient(direct_influence: Floats) -> Floats:
            influence = np.pad(direct_influence, (0, len(weight) - self._n_known))[self._order]
            later = self._sum_later(influence) * self._is_censored
            return (self._sum_earlier(later / at_risk - later / remaining) + later / at_risk)[self._rank]

        return compute_indirect_gradient


_COLLINEARITY_TOLERANCE = 1e-10  # Minimum eigenvalue of the correlation matrix.
_MAX_CUMULATIVE_HAZARD = 300.0  # Keeps 1 / G finite for rows absent from a resample.


def compute_whitening_matrix(covariance: Floats) -> Floats:
    """Return a matrix whose rows are uncorrelated, unit-variance combinations of the terms."""
    std = np.sqrt(covariance.diagonal())
    scale = np.divide(1, std, out=np.zeros_like(std), where=std > 0)
    variances, axes = np.linalg.eigh(covariance * np.outer(scale, scale))
    is_retained = variances > _COLLINEARITY_TOLERANCE
    return (axes[:, is_retained] / np.sqrt(variances[is_retained])).T * scale


def _whiten_terms(x: Floats) -> Floats:
    """Return whitened terms with the span of `x`, dropping constant and collinear directions."""
    x = x - x[:, :1]  # a constant is then exactly 0
    x /= np.abs(x).max(axis=1, keepdims=True).clip(min=np.finfo(float).tiny)
    x -= x.mean(axis=1, keepdims=True)
    whitening = compute_whitening_matrix(np.einsum("in,jn->ij", x, x) / x.shape[1])
    return np.einsum("ij,jn->in", whitening, x)


class CoxCensoring:
    """Cox model of G. `x` has shape (n_terms, n_rows); `is_censored` is the event indicator."""

    def __init__(
        self, x: Floats, time: Floats, is_censored: Bools, horizon: float, n_known: int, weight: Floats
    ) -> None:
        self._x, self._risk_sets, self.n_known = (_whiten_terms(x), RiskSets(time, is_censored), n_known)
        times = self._risk_sets.times
        self._n_times_before_horizon = int(times.searchsorted(horizon))
        # Count the censoring times before each row's time. Sorted queries are much faster.
        n_earlier_times = self._risk_sets.unsort(times.searchsorted(time[self._risk_sets.order]))
        self._n_earlier_times = np.minimum(n_earlier_times[:n_known], self._n_times_before_horizon)
        self._censoring_time_index = n_earlier_times[self._risk_sets.order[self._risk_sets.events]]
        self._weight = weight
        self._coefficients = np.zeros(len(self._x))
        self._coefficients = self._fit_coefficients(weight[None])[0]

    def _fit_coefficients(self, weight: Floats) -> Floats:
        if not len(self._x):
            return np.empty((len(weight), 0))
        return cox.fit(self._x, self._risk_sets, weight, self._coefficients).coefficients

    def _compute_hazards(self, weight: Floats) -> tuple[Floats, Floats, Floats]:
        """Return b, each row's r, and H before each censoring time, for 1-D or 2-D `weight`."""
        weights = np.atleast_2d(weight)
        is_fitted_weight = weight.ndim == 1 and np.array_equal(weight, self._weight)
        coefficients = self._coefficients[None] if is_fitted_weight else self._fit_coefficients(weights)
        predictor = compute_linear_predictor(self._x, coefficients)
        baseline = accumulate_with_identity(np.add, cox.compute_baseline_hazard(predictor, self._risk_sets, weights))
        selection = 0 if weight.ndim == 1 else slice(None)
        return (coefficients[selection], cox.compute_relative_hazard(predictor)[selection], baseline[selection])

    def reweight(self, weight: Floats) -> Floats:
        _, relative_hazard, baseline = self._compute_hazards(weight)
        hazard = relative_hazard[..., : self.n_known] * gather(baseline, self._n_earlier_times)
        return weight[..., : self.n_known] * np.exp(hazard.clip(max=_MAX_CUMULATIVE_HAZARD))

    def compute_uncensored_probabilities(self) -> tuple[Floats, Floats]:
        """Return G(T-) of each known-outcome row, and G at the horizon of each censored row."""
        _, relative_hazard, baseline = self._compute_hazards(self._weight)
        known, censored = np.split(relative_hazard, [self.n_known])
        return (
            np.exp(-known * baseline[self._n_earlier_times]),
            np.exp(-censored * baseline[self._n_times_before_horizon]),
        )

    def make_gradient_function(self, weight: Floats) -> Callable[[Floats], Floats]:
        risk_sets, x, known = self._risk_sets, self._x, slice(self.n_known)
        coefficients, relative_hazard, baseline = self._compute_hazards(weight)
        inverse_information, residuals = cox.linearise_fit(x, risk_sets, weight, coefficients)
        censored_rows = risk_sets.order[risk_sets.events]
        at_risk = risk_sets.sum_at_risk(risk_sets.sort(weight * relative_hazard))
        hazard_increments = risk_sets.average_ties(weight[censored_rows]) / at_risk  # of H

        def compute_indirect_gradient(direct_influence: Floats) -> Floats:
            # log(1 / G) = r H, so an increment of H acts on influence * r of all later rows.
            scaled_influence = direct_influence * relative_hazard[known]
            later_influence = compute_suffix_sums(sum_by_group(self._n_earlier_times, scaled_influence, len(baseline)))
            increment_gradient = later_influence[self._censoring_time_index + 1] / at_risk
            # A row's weight lowers each increment at which it is at risk, and raises its own.
            gradient = -relative_hazard * risk_sets.unsort(
                risk_sets.accumulate_events(increment_gradient * hazard_increments)
            )
            coefficient_gradient = np.einsum("in,n->i", x, weight * gradient)
            gradient[censored_rows] += risk_sets.average_ties(increment_gradient)
            # It also changes b, which affects the increments (above) and each known row's r.
            coefficient_gradient += np.einsum(
                "in,n->i", x[:, known], scaled_influence * baseline[self._n_earlier_times]
            )
            return gradient + np.einsum("i,in->n", inverse_information @ coefficient_gradient, residuals)

        return compute_indirect_gradient
