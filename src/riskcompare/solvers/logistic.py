"""Unpenalised logistic regression by Newton's method, many weightings at once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, dot, ignore_float_errors
from .newton import (
    CHUNK_SIZE,
    Linearisation,
    SolverResult,
    Terms,
    compute_cross_products,
    compute_linear_predictor,
    is_sparse,
    maximise,
    select_weightings,
    sum_terms,
)


def expit(logit: Floats) -> Floats:
    # Several times faster than scipy.special.expit, which is not vectorised.
    out = np.negative(logit)
    np.exp(out, out=out)
    out += 1
    return np.reciprocal(out, out=out)


def log_likelihood(logit: Floats, n_events: int, weight: Floats) -> Floats:
    loss = np.log1p(np.exp(-np.abs(logit)))
    loss[..., :n_events] -= np.minimum(logit[..., :n_events], 0)
    loss[..., n_events:] += np.maximum(logit[..., n_events:], 0)
    return -dot(weight, loss)


class _Likelihood(NamedTuple):
    x: Terms
    offset: Floats | None
    n_events: int
    weight: Floats

    def select_weightings(self, mask: Bools) -> _Likelihood:
        if mask.all():
            return self
        x, offset = select_weightings(mask, self.x, self.offset)
        return _Likelihood(x, offset, self.n_events, self.weight[mask])

    def iter_chunks(self) -> Iterator[_Likelihood]:
        """Yield chunks of rows that fit in the CPU cache."""
        if is_sparse(self.x) or self.x.shape[-1] <= CHUNK_SIZE:
            yield self
            return
        for start in range(0, self.x.shape[-1], CHUNK_SIZE):
            rows = slice(start, start + CHUNK_SIZE)
            offset = None if self.offset is None else self.offset[..., rows]
            n_events = max(self.n_events - start, 0)
            yield _Likelihood(self.x[..., rows], offset, n_events, self.weight[:, rows])

    def log_likelihood(self, coefficients: Floats) -> Floats:
        total = np.zeros(len(coefficients))
        for x, offset, n_events, weight in self.iter_chunks():
            total += log_likelihood(compute_linear_predictor(x, coefficients, offset), n_events, weight)
        return total

    def compute_max_change(self, step: Floats) -> Floats:
        return (np.abs(compute_linear_predictor(self.x, step)) * (self.weight > 0)).max(axis=1)

    def linearise(self, coefficients: Floats) -> Linearisation:
        risk = expit(compute_linear_predictor(self.x, coefficients, self.offset))
        expected = self.weight * risk
        variance = np.subtract(1, risk, out=risk)
        variance *= expected
        expected[:, : self.n_events] -= self.weight[:, : self.n_events]
        return Linearisation(np.negative(expected, out=expected), variance, lambda change: variance * change)

    def compute_derivatives(self, coefficients: Floats) -> tuple[Floats, Floats]:
        score = np.zeros(coefficients.shape)
        information = np.zeros((*coefficients.shape, self.x.shape[-2]))
        for chunk in self.iter_chunks():
            gradient, variance, _ = chunk.linearise(coefficients)
            score += sum_terms(chunk.x, gradient)
            information += compute_cross_products(chunk.x, variance)
        return score, information


@ignore_float_errors
def fit(
    x: Terms,
    n_events: int,
    weight: Floats,
    start: Floats,
    *,
    offset: Floats | None = None,
    tolerance: float = 1e-12,
    inverse: Floats | None = None,
) -> SolverResult:
    """Maximise the weighted likelihood for each row of ``weight``, from ``start``.

    ``x`` is (terms, rows), or (weightings, terms, rows), with the events in its first rows
    and terms on about unit scale.
    """
    scale = np.minimum(weight[:, :n_events].sum(axis=1), weight[:, n_events:].sum(axis=1))
    return maximise(_Likelihood(x, offset, n_events, weight), start, scale, tolerance, inverse)


def compute_derivatives(
    x: Terms, n_events: int, weight: Floats, coefficients: Floats, offset: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return the score and information for each weighting and its row of ``coefficients``."""
    return _Likelihood(x, offset, n_events, weight).compute_derivatives(coefficients)


def evaluate_log_likelihood(
    x: Terms, n_events: int, weight: Floats, coefficients: Floats, offset: Floats | None = None
) -> float:
    """Return the log-likelihood for one coefficient vector and one weighting."""
    return float(_Likelihood(x, offset, n_events, weight).log_likelihood(coefficients[None])[0])


def linearise_fit(
    x: Terms, n_events: int, weight: Floats, coefficients: Floats, offset: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return one fit's inverse information and the residuals, outcome minus risk.

    The coefficients' gradient in a row's weight is ``inverse @ x[:, row] * residual[row]``.
    """
    information = compute_derivatives(x, n_events, weight[None], coefficients[None], offset)[1]
    residual = expit(compute_linear_predictor(x, coefficients[None], offset))[0]
    residual[:n_events] -= 1
    return np.linalg.pinv(information[0], hermitian=True), np.negative(residual, out=residual)
