"""Regressions on arrays: logistic for a binary outcome, otherwise one Cox model per cause or a Fine-Gray model.

`Fit` references the training data. `RegressionParameters` stores only the parameters needed for
reporting and prediction.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints, ignore_float_errors, sum_by_group
from ..data.design import Design, get_time_tolerance
from ..messages import Note
from ..parallel import single_blas_thread
from ..results import Result
from ..solvers import cox
from ..solvers.absolute_risk import compute_absolute_risk, compute_window_risk
from ..solvers.cox import compute_relative_hazard
from ..solvers.intervals import build_time_keys
from ..solvers.logistic import expit
from ..stored import stored
from .predictor import CoxFamily, Family, Predictor, build_families, fit_predictor

N_RISK_PERIODS = 256  # of `compute_absolute_risk`, whose error is then well under 1e-4
# Adding and subtracting this rounds predictors to 3e-11, so that equal rows tie exactly.
_ROUNDING_OFFSET = 1.5 * 2**17


def round_predictor(predictor: Floats) -> Floats:
    """Round a linear predictor so that identical rows tie exactly."""
    shifted = predictor + _ROUNDING_OFFSET
    shifted -= _ROUNDING_OFFSET
    return shifted


def _select_ranking_predictor(predictors: Sequence[Floats] | Floats, baseline: BaselineHazard | None) -> Floats | None:
    """Return the linear predictor of a Cox model of one cause, which ranks a stratum's risks at every horizon.

    The absolute risk also depends on the predictor of each competing cause, and on a delayed entry.
    """
    if baseline is None or baseline.has_entry or len(predictors) > 1:
        return None
    return round_predictor(predictors[0])


class Refits(NamedTuple):
    """The predictions of a model that was refitted to each resample, with shape (resamples, rows)."""

    risks: Floats
    fit_warnings: Counter[Note]  # the number of resamples with each warning
    predictor: Floats | None = None  # see `Scores.predictor`


@stored("Baseline")
@dataclass(frozen=True, eq=False)
class BaselineHazard:
    """The baseline hazard of each cause and stratum, at a linear predictor of 0. It is 0 outside `times`."""

    causes: tuple[int, ...]  # numbered as in `FollowUp`; the event comes first
    times: Floats  # of the events of any cause, by stratum
    increments: Floats  # (causes, times)
    horizon: float | None  # the default; None means the last event time
    time_strata: Ints | None = None  # the stratum of each time
    stratum_weights: Floats | None = None  # the total weight of each stratum's training rows
    has_entry: bool = False  # If True, `times` are on the scale of the entry, and a horizon starts at a row's entry.

    __eq__ = Result.__eq__

    @property
    def time_keys(self) -> Floats:
        return build_time_keys(self.time_strata, self.times)

    def replace_increments(self, time_keys: Floats, increments: Floats) -> BaselineHazard:
        """Return a copy with ``increments`` at other `time_keys`."""
        if self.stratum_weights is None:
            return replace(self, times=time_keys, increments=increments)
        return replace(self, times=time_keys.imag.copy(), time_strata=time_keys.real.astype(int), increments=increments)

    def _find_windows(self, horizon: float | None, strata: Ints | None, entry: Floats | None) -> Ints:
        """Return the start and stop indices of each row's times in (entry, entry + horizon], shape (2, rows)."""
        limit = np.finfo(float).max / 2
        bounds = np.array([[-limit], [limit if horizon is None else horizon]])
        if entry is not None:
            bounds = (entry + bounds.clip(0)) * (1 + get_time_tolerance(0))
        return self.time_keys.searchsorted(build_time_keys(strata, bounds), "right")

    def _average_strata(self) -> BaselineHazard:
        """Return the unstratified baseline that is the weighted mean of those of the strata."""
        assert self.stratum_weights is not None
        times, time_indices = np.unique(self.times, return_inverse=True)
        increments = self.increments * self.stratum_weights[self.time_strata] / self.stratum_weights.sum()
        increments = sum_by_group(time_indices, increments, len(times))
        return replace(self, times=times, increments=increments, time_strata=None, stratum_weights=None)

    def predict_risk(
        self,
        predictors: Floats,
        horizon: float | None = None,
        strata: Ints | None = None,
        entry: Floats | None = None,
        *,
        n_periods: int = N_RISK_PERIODS,
        windows: Ints | None = None,
    ) -> Floats:
        """Return each row's risk. A row whose stratum is -1, or has no training row, gets the mean baseline.

        ``windows`` is the result of `_find_windows`, if it is already known.
        """
        assert (strata is None) == (self.time_strata is None) and (entry is not None) == self.has_entry
        horizon, increments = self.horizon if horizon is None else horizon, self.increments
        relative_hazards = compute_relative_hazard(round_predictor(predictors))
        if strata is None and entry is None:
            n_times = len(self.times) if horizon is None else self.times.searchsorted(horizon, "right")
            return compute_absolute_risk(relative_hazards, increments[..., :n_times], n_periods)
        windows = self._find_windows(horizon, strata, entry) if windows is None else windows
        if strata is None or self.time_strata is None or self.stratum_weights is None:
            return compute_window_risk(relative_hazards, increments, windows, n_periods)
        # With unit totals, a stratum's large hazard adds no rounding error to the cumulative sums of the others.
        totals = sum_by_group(self.time_strata, increments, len(self.stratum_weights))
        increments = increments / np.where(totals > 0, totals, 1)[:, self.time_strata]
        risks = compute_window_risk(relative_hazards * totals[:, strata], increments, windows, n_periods)
        if len(unseen := np.flatnonzero((strata < 0) | (self.stratum_weights[strata] == 0))):
            risks[unseen] = self._average_strata().predict_risk(
                predictors[:, unseen], horizon, None, None if entry is None else entry[unseen], n_periods=n_periods
            )
        return risks


@stored("Equation")
@dataclass(frozen=True, eq=False)
class RegressionParameters:
    """Fitted parameters on the terms' original scale.

    Arrays have shape (causes, terms); a logistic model has one cause. An inestimable term has a
    NaN coefficient and standard error, and does not contribute to predictions.
    """

    coefficients: Floats
    standard_errors: Floats
    centre: Floats
    predictor_at_centre: Floats  # (causes,): the linear predictor at the centre
    intercept: float | None = None  # with its standard error, for logistic models only
    intercept_standard_error: float | None = None
    baseline: BaselineHazard | None = None  # for Cox models only

    __eq__ = Result.__eq__

    @ignore_float_errors
    @single_blas_thread()
    def _compute_predictors(self, x: Floats, offset: Floats | None) -> Floats:
        effects = np.where(np.isnan(self.coefficients), 0, self.coefficients)
        pairs = zip(effects, self.centre, strict=True)
        predictors = np.array([effect @ (x - centre[:, None]) for effect, centre in pairs])
        predictors += self.predictor_at_centre[:, None]
        if offset is not None:
            predictors[0] += offset
        return predictors

    def compute_ranking_predictor(self, x: Floats, *, offset: Floats | None = None) -> Floats | None:
        return _select_ranking_predictor(self._compute_predictors(x, offset), self.baseline)

    @ignore_float_errors
    @single_blas_thread()
    def predict_risk(
        self,
        x: Floats,
        horizon: float | None = None,
        *,
        offset: Floats | None = None,
        strata: Ints | None = None,
        entry: Floats | None = None,
    ) -> Floats:
        """Predict risks for ``x``, shape (terms, rows). The keyword arguments are those that the fit had."""
        predictors = self._compute_predictors(x, offset)
        if self.baseline is None:
            return expit(round_predictor(predictors[0]))
        return self.baseline.predict_risk(predictors, horizon, strata, entry)


INESTIMABLE_TERMS_NOTE = Note("inestimable_terms")
MISSING_STRATUM_NOTE = Note("missing_stratum")
_N_REFIT_PERIODS = 16  # of `compute_absolute_risk`: an error of about 1e-3 is below the resampling error


def _convert_to_raw_scale(predictor: Predictor, n_terms: int) -> tuple[Floats, Floats, float]:
    """Return estimates (intercept first), standard errors and the predictor at the centre."""
    _, centre, retained_indices, rotation = predictor.basis
    contrasts = rotation[predictor.family.first_term :].T.copy()
    at_centre = float(contrasts[0] @ predictor.coefficients)
    contrasts[0] -= centre[retained_indices[1:] - 1] @ contrasts[1:]
    estimates, errors = np.full((2, n_terms + 1), np.nan)
    estimates[retained_indices], errors[retained_indices] = (
        contrasts @ predictor.coefficients,
        predictor.compute_standard_errors(contrasts),
    )
    return estimates, errors, at_centre


@dataclass(frozen=True, eq=False)
class RegressionFit:
    """A fitted regression and its training data, with rows in design order."""

    design: Design
    x: Floats
    predictors: tuple[Predictor, ...]  # one for each cause

    @property
    def n_terms(self) -> int:
        """The number of coefficients and of baselines after the first, which can overfit as a factor's levels do."""
        n_strata = 1 if self.strata is None else len(np.unique(self.strata))
        return len(self.predictors[0].basis.retained_indices) + n_strata - 2

    @property
    def fit_warnings(self) -> tuple[Note, ...]:
        fit_warnings = []
        if any(predictor.separated for predictor in self.predictors):
            fit_warnings.append(self.predictors[0].family.divergence_note)
        if any(len(predictor.basis.retained_indices) <= len(self.x) for predictor in self.predictors):
            fit_warnings.append(INESTIMABLE_TERMS_NOTE)
        return tuple(fit_warnings)

    @cached_property
    def _cox_families(self) -> list[CoxFamily]:
        return [predictor.family for predictor in self.predictors if isinstance(predictor.family, CoxFamily)]

    @property
    def strata(self) -> Ints | None:
        return self.predictors[0].family.strata

    @property
    def _entry(self) -> Floats | None:
        follow_up = self.predictors[0].family.design.follow_up
        return None if follow_up is None else follow_up.entry

    def _sum_by_stratum(self, weight: Floats) -> Floats | None:
        return None if self.strata is None else np.bincount(self.strata, weight)

    @cached_property
    def _time_keys(self) -> Floats:
        return reduce(np.union1d, (cause.risk_sets.time_keys for cause in self._cox_families)).copy()

    def _compute_hazard_increments(self, values: Sequence[Floats], weights: Floats) -> Floats:
        """Return baseline hazard increments, shape (weightings, causes, times)."""
        increments = np.zeros((len(weights), len(values), len(self._time_keys)))
        for i, (cause, cause_values) in enumerate(zip(self._cox_families, values, strict=True)):
            time_indices = self._time_keys.searchsorted(cause.risk_sets.time_keys)
            increments[:, i, time_indices] = cox.compute_baseline_hazard(cause_values, cause.risk_sets, weights)
        return increments

    @cached_property
    def baseline(self) -> BaselineHazard | None:
        if not self._cox_families:
            return None
        values = [predictor.values[None] for predictor in self.predictors]
        weight = self._cox_families[0].weight
        increments = self._compute_hazard_increments(values, weight[None])[0]
        cause_codes = tuple(cause.cause for cause in self._cox_families)
        baseline = BaselineHazard(cause_codes, self._time_keys, increments, self.design.summary.horizon)
        baseline = replace(baseline, stratum_weights=self._sum_by_stratum(weight), has_entry=self._entry is not None)
        return baseline.replace_increments(self._time_keys, increments)

    @cached_property
    def _windows(self) -> Ints | None:
        baseline = self.baseline
        return None if baseline is None else baseline._find_windows(baseline.horizon, self.strata, self._entry)

    @cached_property
    @ignore_float_errors
    def risks(self) -> Floats:
        """The in-sample risks at the design's horizon."""
        values = np.array([predictor.values for predictor in self.predictors])
        if self.baseline is None:
            return expit(round_predictor(values[0]))
        return self.baseline.predict_risk(values, None, self.strata, self._entry, windows=self._windows)

    @cached_property
    @ignore_float_errors
    @single_blas_thread()
    def equation(self) -> RegressionParameters:
        raw_parameters = [_convert_to_raw_scale(predictor, len(self.x)) for predictor in self.predictors]
        estimates, errors, at_centre = map(np.array, zip(*raw_parameters, strict=True))
        centre = np.array([predictor.basis.centre for predictor in self.predictors])
        slopes = (estimates[:, 1:], errors[:, 1:], centre, at_centre)
        if self.baseline is None:
            return RegressionParameters(*slopes, float(estimates[0, 0]), float(errors[0, 0]))
        return RegressionParameters(*slopes, baseline=self.baseline)

    def _compute_resampled_risks(self, values: Sequence[Floats], weights: Floats) -> Floats:
        if self.baseline is None:
            return expit(round_predictor(values[0]))
        risks, predictors = np.empty(weights.shape), np.stack(values)
        increments = self._compute_hazard_increments(values, weights).swapaxes(0, 1)
        # `compute_absolute_risk` takes all resamples at once, and `compute_window_risk` one at a time.
        has_windows = self.strata is not None or self._entry is not None
        blocks: Sequence[int | slice] = range(len(weights)) if has_windows else [slice(None)]
        for i in blocks:
            stratum_weights = self._sum_by_stratum(weights[i])
            baseline = replace(self.baseline, increments=increments[:, i], stratum_weights=stratum_weights)
            risks[i] = baseline.predict_risk(
                predictors[:, i], None, self.strata, self._entry, n_periods=_N_REFIT_PERIODS, windows=self._windows
            )
        return risks

    @ignore_float_errors
    @single_blas_thread()
    def refit(self, counts: Floats) -> Refits:
        """Refit to each resample, given row frequencies ``counts`` of shape (resamples, rows).

        Returns the risks of all rows, including out-of-bag rows, and the number of resamples with
        each fit warning. A term that is inestimable in this fit is not counted again.
        """
        family = self.predictors[0].family
        weights = family.compute_weights(np.asarray(counts, dtype=float))
        refits = (predictor.refit(weights) for predictor in self.predictors)
        values, diverged, rank_deficient = zip(*refits, strict=True)
        warning_counts = Counter(
            {
                family.divergence_note: _count_flagged_resamples(diverged),
                INESTIMABLE_TERMS_NOTE: _count_flagged_resamples(rank_deficient),
            }
        )
        if self.strata is not None:
            totals = sum_by_group(self.strata, weights, int(self.strata.max()) + 1)
            warning_counts[MISSING_STRATUM_NOTE] = int((totals[:, np.bincount(self.strata) > 0] == 0).any(axis=1).sum())
        ranking_predictor = _select_ranking_predictor(values, self.baseline)
        return Refits(self._compute_resampled_risks(values, weights), +warning_counts, ranking_predictor)


def _count_flagged_resamples(flags: Sequence[Bools]) -> int:
    """Count the resamples that are flagged for at least one cause."""
    return int(np.any(flags, axis=0).sum())


@ignore_float_errors
@single_blas_thread()
def fit_terms(
    design: Design,
    x: Floats,
    *,
    offset: Floats | None = None,
    strata: Ints | None = None,
    families: Sequence[Family] = (),
) -> RegressionFit:
    """Fit ``x``: (terms, rows) in the design's order, on any scale, with no intercept.

    A term collinear with earlier terms is dropped. ``offset`` is added to the logit, or to the log
    hazard of the event (not to that of a competing cause). ``strata`` are the non-negative codes of a
    Cox model's strata. ``families`` overrides those of the design and ``strata``.
    """
    x = np.ascontiguousarray(x, dtype=float)
    predictors = (
        fit_predictor(family, x, None if i else offset, family.weight, family.row_mask)
        for i, family in enumerate(families or build_families(design, strata))
    )
    return RegressionFit(design, x, tuple(predictors))
