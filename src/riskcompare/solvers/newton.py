"""Newton's method for a concave log-likelihood, batched over weightings of the rows.

The design matrix ``x`` has shape (terms, rows), and is a dense array or a scipy sparse array. It
has shape (weightings, terms, rows) if each weighting has different terms.

Forming the information matrix dominates the cost of a step, so refits avoid it. Those of sparse terms find each step
by conjugate gradients, and those near a known maximum use the BFGS method.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..arrays import Bools, Floats, Ints, dot, gather
from .quasi_newton import maximise_bfgs

type Terms = Any

CHUNK_SIZE = 2**15  # rows whose terms fit in the CPU cache


def is_sparse(x: Terms) -> bool:
    return not isinstance(x, np.ndarray)


def as_dense(x: Terms) -> Floats:
    return x.toarray() if is_sparse(x) else x


def select_weightings(mask: Bools, x: Terms, offset: Floats | None) -> tuple[Terms, Floats | None]:
    """Return the terms and offset of the weightings selected by ``mask``."""
    return (x[mask] if x.ndim == 3 else x, offset[mask] if offset is not None and offset.ndim == 2 else offset)


def compute_linear_predictor(x: Terms, coefficients: Floats, offset: Floats | None = None) -> Floats:
    """Return predictors, shape (weightings, rows), for coefficients (weightings, terms)."""
    if is_sparse(x):  # The product is in Fortran order, which would slow every later operation.
        predictor = np.ascontiguousarray(coefficients @ x)
    elif x.shape[-2] == 1:
        predictor = coefficients * x[..., 0, :]
    else:
        predictor = coefficients @ x if x.ndim == 2 else (coefficients[:, None, :] @ x)[:, 0]
    if offset is not None:
        predictor += offset
    return predictor


def sum_terms(x: Terms, weight: Floats) -> Floats:
    """Return the weighted sum of each term, shape (weightings, terms)."""
    if is_sparse(x):
        return (x @ weight.T).T
    return weight @ x.T if x.ndim == 2 and len(x) > 2 else dot(x, weight[:, None, :])


def compute_cross_products(x: Terms, weight: Floats) -> Floats:
    """Return the weighted Gram matrices, shape (weightings, terms, terms)."""
    if is_sparse(x):
        weighted = x.tocsr()[np.tile(np.arange(x.shape[0]), len(weight))]
        weighted.data *= gather(weight, x.tocsr().indices).ravel()
        return np.asarray((weighted @ x.T).toarray().reshape(len(weight), x.shape[0], x.shape[0]))
    n_terms, n = x.shape[-2:]
    if n > CHUNK_SIZE:
        chunks = (np.s_[..., start : start + CHUNK_SIZE] for start in range(0, n, CHUNK_SIZE))
        return np.asarray(sum(compute_cross_products(x[chunk], weight[chunk]) for chunk in chunks))
    if x.ndim == 2 and len(weight) > n_terms:
        # Many weightings of one x: a single product with the terms' pairwise products.
        i, j = np.triu_indices(n_terms)
        sums = np.empty((len(weight), n_terms, n_terms))
        sums[:, i, j] = sums[:, j, i] = weight @ (x[i] * x[j]).T
        return sums
    if n_terms > 2:
        return (x * weight[:, None, :]) @ x.swapaxes(-1, -2)
    # BLAS is slow on one or two long rows.
    sums = np.empty((len(weight), n_terms, n_terms))
    for term in range(n_terms):
        sums[:, term] = dot(x, (x[..., term, :] * weight)[:, None, :])
    return sums


def compute_max_row_norm(x: Terms) -> float:
    """Return the largest Euclidean norm of a row's terms."""
    squares = (x * x).sum(axis=0) if is_sparse(x) else np.einsum("...in,...in->...n", x, x)
    return float(np.sqrt(squares.max()))


_MAX_STEPS = 60
_MAX_HALVINGS = 40
_MIN_TERMS_FOR_BLOCK_SOLVE = 128
# Step length is the maximum change in any row's linear predictor.
_MAX_UNDAMPED_STEP = 2.0  # for shorter steps, the quadratic approximation is adequate
_DIVERGENCE_THRESHOLD = 0.2
_RIDGE = 1e-11  # makes a singular system solvable; it does not move the optimum
_RELATIVE_TOLERANCE = 1e-12  # of a sum over the rows, relative to its size
_MAX_CONJUGATE_STEPS = 100
_CONJUGATE_TOLERANCE = 1e-11  # of the squared residual, relative to the score; 1e-6 misses nearly collinear terms
_BFGS_TOLERANCE_FACTOR = 1e-3  # The last BFGS step reduces the error less than a Newton step does.


class SolverResult(NamedTuple):
    """The solver's result, with one row per weighting."""

    coefficients: Floats
    separated: Bools  # the likelihood has no finite maximum; the risks are at their limit


class Linearisation(NamedTuple):
    """The derivatives of the log-likelihood in the linear predictor, with shape (weightings, rows)."""

    gradient: Floats
    curvature: Floats  # a diagonal matrix that is at least the information
    multiply_information: Callable[[Floats], Floats]


class Likelihood(Protocol):
    """A batched likelihood. Each method takes and returns one row per weighting."""

    @property
    def x(self) -> Terms: ...

    def linearise(self, coefficients: Floats) -> Linearisation: ...

    def select_weightings(self, mask: Bools) -> Likelihood:
        """Return the likelihood for the weightings selected by ``mask``."""

    def log_likelihood(self, coefficients: Floats) -> Floats: ...

    def compute_derivatives(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Return the score and the information matrix."""

    def compute_max_change(self, step: Floats) -> Floats:
        """Return the largest change in the linear predictor among rows of positive weight."""


def _solve_system(information: Floats, rhs: Floats) -> Floats:
    """Solve the linear system, first eliminating the levels of one large factor.

    The levels are mutually exclusive, so their block is diagonal. At 400 levels, fits took 40%
    less time than with ``numpy.linalg.solve`` alone.
    """
    n_terms = information.shape[-1]
    if n_terms < _MIN_TERMS_FOR_BLOCK_SOLVE:
        return np.linalg.solve(information, rhs)
    off_diagonal: Bools = np.asarray(information.any(axis=0))
    np.fill_diagonal(off_diagonal, False)
    is_level = np.count_nonzero(off_diagonal, axis=1) < n_terms / 2
    is_level &= ~off_diagonal[is_level].any(axis=0)
    level_indices, other_indices = np.flatnonzero(is_level), np.flatnonzero(~is_level)
    diagonal, other_rows = (information[:, level_indices, level_indices, None], information[:, other_indices])
    cross_block, solution = other_rows[..., level_indices], np.empty(rhs.shape)
    slopes, level_solution = cross_block.swapaxes(1, 2) / diagonal, rhs[:, level_indices] / diagonal
    reduced_solution = np.linalg.solve(
        other_rows[..., other_indices] - cross_block @ slopes, rhs[:, other_indices] - cross_block @ level_solution
    )
    solution[:, other_indices], solution[:, level_indices] = (
        reduced_solution,
        level_solution - slopes @ reduced_solution,
    )
    return solution


def invert_information(information: Floats) -> Floats:
    """Invert with a small ridge: a diverging or unidentified coefficient gets a huge variance."""
    ridge = _RELATIVE_TOLERANCE * information.diagonal().max(initial=1)
    identity = np.eye(information.shape[-1])[None]
    return _solve_system(information + ridge * identity, identity)[0]


def _solve_by_conjugate_gradients(x: Terms, linearisation: Linearisation, score: Floats, ridge: Floats) -> Floats:
    """Return the Newton step. An iteration is linear in the nonzero terms, and a factor's levels need only a few."""
    diagonal, step, residual = sum_terms(x * x, linearisation.curvature) + ridge, np.zeros(score.shape), score.copy()
    direction = residual / diagonal
    squared_norm = dot(residual, direction)
    threshold = _CONJUGATE_TOLERANCE * squared_norm
    for _ in range(_MAX_CONJUGATE_STEPS):
        if not (is_active := squared_norm > threshold).any():
            break
        product = (
            sum_terms(x, linearisation.multiply_information(compute_linear_predictor(x, direction))) + ridge * direction
        )
        length = np.where(is_active, squared_norm / dot(direction, product), 0)[:, None]
        step += length * direction
        residual -= length * product
        previous_norm, squared_norm = squared_norm, dot(residual, residual / diagonal)
        direction = residual / diagonal + np.where(is_active, squared_norm / previous_norm, 0)[:, None] * direction
    return step


def _compute_newton_step(likelihood: Likelihood, coefficients: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """Return the Newton step and twice the predicted increase in log-likelihood."""
    ridge = _RIDGE * scale[:, None]
    if is_sparse(likelihood.x) and len(coefficients) > 1:
        linearisation = likelihood.linearise(coefficients)
        score = sum_terms(likelihood.x, linearisation.gradient)
        step = _solve_by_conjugate_gradients(likelihood.x, linearisation, score, ridge)
    else:
        score, information = likelihood.compute_derivatives(coefficients)
        np.einsum("bii->bi", information)[...] += ridge
        step = _solve_system(information, score[..., None])[..., 0]
    return step, dot(step, score)


def _backtrack_steps(likelihood: Likelihood, coefficients: Floats, step: Floats) -> Floats:
    """Halve each step until it increases the likelihood."""
    # If every risk is saturated at 0 or 1, the Newton step is unbounded.
    max_step_norm = 10 + 2 * np.sqrt(dot(coefficients, coefficients))
    step = step * np.minimum(max_step_norm / np.sqrt(dot(step, step)), 1)[:, None]
    initial_log_likelihood = likelihood.log_likelihood(coefficients)
    initial_log_likelihood -= _RELATIVE_TOLERANCE * np.abs(initial_log_likelihood)
    rejected = np.ones(len(step), dtype=bool)
    for _ in range(_MAX_HALVINGS):
        trial_log_likelihood = likelihood.select_weightings(rejected).log_likelihood(
            coefficients[rejected] + step[rejected]
        )
        rejected[rejected] = ~(trial_log_likelihood >= initial_log_likelihood[rejected])
        if not rejected.any():
            break
        step[rejected] /= 2
    return step


def _maximise_by_bfgs(likelihood: Likelihood, start: Floats, inverse: Floats, tolerance: float) -> Floats:
    """Return the maximum of each weighting, or NaN if the BFGS method does not converge."""
    weightings = np.arange(len(start))

    def compute_score(coefficients: Floats, indices: Ints) -> Floats:
        selected = likelihood.select_weightings(np.isin(weightings, indices))
        return sum_terms(selected.x, selected.linearise(coefficients).gradient)

    inverses = np.broadcast_to(inverse, (len(start), *inverse.shape))
    return maximise_bfgs(compute_score, start, compute_score(start, weightings), inverses, tolerance).maximum


def maximise(
    likelihood: Likelihood, start: Floats, scale: Floats, tolerance: float, inverse: Floats | None = None
) -> SolverResult:
    """Iterate from ``start`` until the predicted gain is below ``tolerance * scale``.

    ``scale`` is the magnitude of each weighting's information, such as its total event weight. An unidentified
    coefficient is arbitrary. The error of the coefficients is about ``tolerance``, because convergence is quadratic
    and the last step is applied. If ``inverse`` approximates every inverse information, BFGS is tried first.
    """
    coefficients = np.empty((len(scale), start.shape[-1]))
    coefficients[:] = start
    separated = np.ones(len(scale), dtype=bool)
    if inverse is not None:
        maximum = _maximise_by_bfgs(likelihood, coefficients, inverse, _BFGS_TOLERANCE_FACTOR * tolerance * scale.min())
        separated = ~np.isfinite(maximum).all(axis=1)
        if not separated.any():
            return SolverResult(maximum, separated)
        coefficients[~separated], likelihood = maximum[~separated], likelihood.select_weightings(separated)
    active, max_row_norm = np.flatnonzero(separated), compute_max_row_norm(likelihood.x)
    for _ in range(_MAX_STEPS):
        current = coefficients[active]
        step, gain = _compute_newton_step(likelihood, current, scale[active])
        change_bound = np.sqrt(dot(step, step)) * max_row_norm
        is_long_step = change_bound > _MAX_UNDAMPED_STEP
        if is_long_step.any():
            is_long_step[is_long_step] = ~(
                likelihood.select_weightings(is_long_step).compute_max_change(step[is_long_step]) <= _MAX_UNDAMPED_STEP
            )
        if is_long_step.any():
            step[is_long_step] = _backtrack_steps(
                likelihood.select_weightings(is_long_step), current[is_long_step], step[is_long_step]
            )
        coefficients[active] = current + step
        unconverged = gain > tolerance * scale[active]
        separated[active] = unconverged
        if unconverged.all():
            continue
        # Under separation the likelihood converges while some linear predictors diverge.
        may_diverge = ~(unconverged | (change_bound < _DIVERGENCE_THRESHOLD))
        if may_diverge.any():
            change = likelihood.select_weightings(may_diverge).compute_max_change(step[may_diverge])
            separated[active[may_diverge]] = ~(change < _DIVERGENCE_THRESHOLD)
        if not unconverged.any():
            break
        active, likelihood = active[unconverged], likelihood.select_weightings(unconverged)
    return SolverResult(coefficients, separated)
