"""The elastic net on markers, beside unpenalised terms, with the penalty chosen by cross-validation.

With the log-likelihood l, the total weight W and the markers' coefficients b, a fit minimises

    -l / W + penalty * (l1_ratio * |b|_1 + (1 - l1_ratio) * |b|_2^2 / 2)

by proximal Newton steps, until the Karush-Kuhn-Tucker (KKT) conditions hold for every marker. The folds are
weightings of the same rows. They follow the path together, and share its matrix products and its information matrix.

References
----------
Burnham and Anderson (2004). Multimodel inference. Sociol Methods Res 33, 261-304.
Friedman, Hastie and Tibshirani (2010). Regularization paths for generalized linear models via coordinate descent.
J Stat Softw 33, 1-22.
Lee, Sun and Saunders (2014). Proximal Newton-type methods for minimizing composite functions. SIAM J Optim 24,
1420-1443.
Verweij and van Houwelingen (1993). Cross-validation in survival analysis. Stat Med 12, 2305-2314.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import solve_triangular
lazy from sklearn import config_context
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.linear_model import enet_path

from ..arrays import Bools, Floats, Ints, ignore_float_errors
from ..data.resampling import generate_folds
from ..parallel import single_blas_thread
from ..solvers.newton import as_dense
from .predictor import Predictor

N_FOLDS = 10
_PENALTY_STEP, _MIN_PENALTY_RATIO = 2**-0.25, 1e-4
# The search ends below half the best penalty, once the deviance has risen by Burnham and Anderson's bound for a model
# without support. A smaller rise can precede a large fall, as when the contrast of two correlated markers predicts.
_MIN_STEPS_AFTER_BEST, _MAX_DEVIANCE_INCREASE = 4, 10
_MIN_L1_RATIO = 1e-3  # Ridge regression has no finite penalty at which the coefficients are 0.
_SEARCH_TOLERANCE, _FINAL_TOLERANCE = 1e-2, 1e-6  # of the KKT conditions, relative to the penalty's gradient
_SCORE_RESOLUTION = 1e-9  # A smaller mean score is within the tolerance of the unpenalised fit.
_DAMPING = 1e-7  # Keeps the information positive definite, and a diverging unpenalised coefficient constant.
_MAX_ITERATIONS, _MAX_SHARED_ITERATIONS, _MAX_HALVINGS, _MAX_SWEEPS = 200, 8, 40, 200
_WORKING_SET_MARGIN = 0.9  # Markers this close to the KKT bound join too, so that the set changes less often.


class ElasticNetPath:
    """Fits at successive penalties, each from the last. The first axis of its arrays is that of ``masks``.

    ``markers`` has shape (markers, rows), and ``masks`` selects the rows of each fit; the first selects all.
    Steps involve only the terms of ``base`` and a working set of markers, which grows if the KKT conditions require.
    """

    def __init__(self, base: Predictor, markers: Floats, masks: Bools, l1_ratio: float) -> None:
        self.family, self.markers, self.l1_ratio = base.family, markers, l1_ratio
        self.weight = masks * base.family.weight
        self._totals, self._offset = self.weight.sum(axis=1), 0.0 if base.offset is None else base.offset
        self._x, self._n_base, self._working_set = as_dense(base.terms), len(base.coefficients), np.empty(0, np.intp)
        start = self.family.get_initial_coefficients(self._n_base, base.offset) if base.separated else base.coefficients
        self._coefficients = self.family.fit(base.terms, self.weight, start, base.offset, self.family.tolerance)[0]
        self.predictor = self._coefficients @ self._x + self._offset
        self.log_likelihood = self.family.log_likelihood(self.predictor, self.weight)
        self._gradient = self.family.compute_gradient(self.predictor, self.weight) / self._totals[:, None]
        self.marker_scores = self._gradient @ markers.T
        self._factors: list[Floats] = []

    def get_marker_coefficients(self) -> Floats:
        coefficients = np.zeros(self.marker_scores.shape)
        coefficients[:, self._working_set] = self._coefficients[:, self._n_base :]
        return coefficients

    def _factorise_information(self, i: int) -> Floats:
        information = self.family.compute_derivatives(self._x, self.predictor[[i]], self.weight[i])[1][0]
        information[np.diag_indices_from(information)] += _DAMPING * information.diagonal().max(initial=1)
        return np.linalg.cholesky(information / self._totals[i])

    def _extend_working_set(self, bound: float) -> bool:
        """Add the markers whose scores are near ``bound``, if any exceeds it. Return whether any does."""
        scores = np.abs(self.marker_scores).max(axis=0)
        scores[self._working_set] = 0
        if scores.max() <= bound:
            return False
        indices = np.flatnonzero(scores > _WORKING_SET_MARGIN * bound)
        self._working_set, self._x = np.append(self._working_set, indices), np.vstack([self._x, self.markers[indices]])
        self._coefficients = np.pad(self._coefficients, ((0, 0), (0, len(indices))))
        self._factors = []
        return True

    def _compute_violations(self, scores: Floats, penalty: float) -> Floats:
        """Return each fit's largest violation of the KKT conditions in the working set."""
        slopes, l1_penalty = self._coefficients[:, self._n_base :], penalty * self.l1_ratio
        residuals = scores[:, self._n_base :] - (penalty - l1_penalty) * slopes - l1_penalty * np.sign(slopes)
        violations = np.hstack([np.abs(scores[:, : self._n_base]), np.abs(residuals) - l1_penalty * (slopes == 0)])
        return violations.max(axis=1, initial=0)

    def _minimise_quadratic(self, i: int, score: Floats, penalty: float, max_violation: float) -> Floats:
        """Return the coefficients that minimise the penalised quadratic approximation of fit ``i``.

        With the information L L', it is the least-squares problem |L' b - target|^2 / 2. L' is upper triangular, so
        the unpenalised terms solve their equations exactly, and leave an elastic net in the markers alone.
        """
        factor, n_base, start = self._factors[i].T, self._n_base, self._coefficients[i]
        target = factor @ start + solve_triangular(factor, score, trans="T", check_finite=False)
        slopes = start[n_base:].copy()
        if len(slopes):
            x, y = np.asfortranarray(factor[n_base:, n_base:]), target[n_base:]
            # A violation v implies a duality gap of at least v^2 / (2 curvature). scikit-learn divides the gap by y'y.
            curvature = np.einsum("ij,ij->j", x, x).max() + penalty * (1 - self.l1_ratio)
            tolerance = min((max_violation / 4) ** 2 / (2 * curvature * (y @ y)), 1)
            options = {"l1_ratio": self.l1_ratio, "tol": tolerance, "max_iter": _MAX_SWEEPS, "coef_init": slopes}
            slopes = enet_path(x, y, alphas=[penalty / len(x)], precompute=False, check_input=False, **options)[1][:, 0]
        target = target[:n_base] - factor[:n_base, n_base:] @ slopes
        return np.append(solve_triangular(factor[:n_base, :n_base], target, check_finite=False), slopes)

    def _compute_objective(self, indices: Ints, penalty: float) -> Floats:
        sizes = np.abs(self._coefficients[indices, self._n_base :])
        norms = (self.l1_ratio * sizes + (1 - self.l1_ratio) / 2 * sizes**2).sum(axis=1)
        return penalty * norms - self.log_likelihood[indices] / self._totals[indices]

    def _apply_steps(self, indices: Ints, proposals: Floats, penalty: float) -> None:
        """Move the fits ``indices`` towards ``proposals``, halving each step until the objective does not increase."""
        start, limits = self._coefficients[indices], self._compute_objective(indices, penalty)
        limits += 1e-12 * np.abs(limits)  # rounding error
        is_pending = np.ones(len(indices), dtype=bool)
        for _ in range(_MAX_HALVINGS):
            pending = indices[is_pending]
            self._coefficients[pending] = proposals[is_pending]
            self.predictor[pending] = predictor = proposals[is_pending] @ self._x + self._offset
            self.log_likelihood[pending] = self.family.log_likelihood(predictor, self.weight[pending])
            if not (is_pending := ~(self._compute_objective(indices, penalty) <= limits)).any():
                break
            proposals = (start + proposals) / 2
        gradient = self.family.compute_gradient(self.predictor[indices], self.weight[indices])
        self._gradient[indices] = gradient / self._totals[indices, None]

    def solve(self, penalty: float, tolerance: float = _FINAL_TOLERANCE) -> bool:
        """Update the fits to ``penalty``. Return whether they converged."""
        max_violation = max(tolerance * min(penalty, np.abs(self.marker_scores).max()), _SCORE_RESOLUTION)
        self._extend_working_set(bound := penalty * self.l1_ratio + max_violation)
        # The KKT conditions decide convergence, so an inexact step of the coordinate descent is harmless.
        with config_context(skip_parameter_validation=True), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            for iteration in range(1, _MAX_ITERATIONS + 1):
                scores = self._gradient @ self._x.T
                if not len(indices := np.flatnonzero(self._compute_violations(scores, penalty) > max_violation)):
                    self.marker_scores = self._gradient @ self.markers.T
                    if self._extend_working_set(bound):
                        continue
                    return True
                if not self._factors:
                    self._factors = [self._factorise_information(0)] * len(self.weight)
                elif iteration % _MAX_SHARED_ITERATIONS == 0:
                    for i in indices.tolist():
                        self._factors[i] = self._factorise_information(i)
                proposals = [self._minimise_quadratic(i, scores[i], penalty, max_violation) for i in indices.tolist()]
                self._apply_steps(indices, np.array(proposals), penalty)
        return False

    def compute_held_out_deviance(self) -> float:
        """Return the deviance of the rows that the fits exclude: that of all rows, minus that of their own."""
        return 2 * float((self.log_likelihood[1:] - self.family.log_likelihood(self.predictor[1:])).sum())


class PenalisedFit(NamedTuple):
    coefficients: Floats  # of the markers
    penalty: float  # infinite if none could be chosen, so that no marker is used
    converged: bool = True


def _select_penalty(path: ElasticNetPath) -> float:
    max_score = float(np.abs(path.marker_scores[0]).max())
    if max_score * _SEARCH_TOLERANCE <= _SCORE_RESOLUTION:  # The markers are constant, or the base model explains all.
        return math.inf
    penalties, deviances = [max_score / max(path.l1_ratio, _MIN_L1_RATIO)], []
    while True:
        path.solve(penalties[-1], _SEARCH_TOLERANCE)
        deviances.append(path.compute_held_out_deviance())
        best_index = int(np.argmin(deviances))
        is_overfitted = deviances[-1] > deviances[best_index] + _MAX_DEVIANCE_INCREASE
        is_past_best = len(deviances) > best_index + _MIN_STEPS_AFTER_BEST
        if (is_overfitted and is_past_best) or penalties[-1] < _MIN_PENALTY_RATIO * max_score:
            return penalties[best_index]
        penalties.append(penalties[-1] * _PENALTY_STEP)


@ignore_float_errors
@single_blas_thread()
def fit_elastic_net(base: Predictor, markers: Floats, units: Ints, l1_ratio: float, seed: int) -> PenalisedFit:
    """Add ``markers`` to ``base``, at the penalty with the least deviance in folds that keep ``units`` whole."""
    is_event = base.family.get_class_masks()[0]
    n_folds = min(N_FOLDS, *(len(np.unique(units[mask])) for mask in base.family.get_class_masks()))
    if n_folds < 2:
        return PenalisedFit(np.zeros(len(markers)), math.inf)
    masks = next(generate_folds(units, [(is_event, ~is_event)], n_folds, seed)) != np.arange(-1, n_folds)[:, None]
    if math.isinf(penalty := _select_penalty(ElasticNetPath(base, markers, masks, l1_ratio))):
        return PenalisedFit(np.zeros(len(markers)), penalty)
    path = ElasticNetPath(base, markers, masks[:1], l1_ratio)
    converged = path.solve(penalty)
    return PenalisedFit(path.get_marker_coefficients()[0], penalty, converged)
