"""Surrogates of nested regressions, reconstructed from their risks, without the predictors.

The old model's linear predictor replaces all its terms. The new model adds its own linear
predictor, and k - 1 columns of noise that are orthogonal to its residuals. Fitted to these
rows, the surrogates reproduce the risks and the likelihood ratio. Fitted to a resample, the
larger has k more free parameters than the smaller, as the real models do. The old model's
own optimism is not recovered, but it is common to both and cancels in a difference.

The surrogates use the likelihood that the risks maximise (see `diagnostics.likelihood`). If none is identified, they
use the design's default regression, and estimate the optimism but give no test.

References
----------
Pepe, Kerr, Longton and Wang (2013). Statistics in Medicine 32, 1467-1482.
Harrell, Lee and Mark (1996). Statistics in Medicine 15, 361-387.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri, chdtriv

from ..arrays import Floats, dot, ignore_float_errors
from ..data.scores import ScorePair
from ..data.validation import are_risks
from ..diagnostics.in_sample import RiskSource
from ..diagnostics.likelihood import Link, apply_link, check_likelihoods, explain_undetermined_statistic
from ..diagnostics.score_equations import detect_rounding_unit
from ..inference.options import InferenceOptions
from ..messages import Note, format_note, format_notes
from ..parallel import single_blas_thread
from ..regression.fit import Refits, RegressionFit, fit_terms
from ..regression.nested_test import LIKELIHOOD_RATIO, compute_nested_test
from ..regression.predictor import CoxFamily, build_families
from ..results import HypothesisTest

_MIN_SLOPE_Z = -3.5  # a calibration slope with a lower z score is clearly negative
_MAX_ERROR_RATE_MULTIPLE = 10  # multiple of the expected error rate among risks rounded to 0 or 1
_MIN_REPORTED_ERROR = 0.005  # a smaller error of the statistic is 0.00 in the note
_NOISE_SEED = 1
SUPPLIED_LIKELIHOOD_RATIO = "Likelihood ratio test (supplied)"
_FINITE_LINK_RANGE = (1e-300, 1 - 1e-15)  # the risks between which a logit or log hazard is finite


def _generate_noise_terms(fit: RegressionFit, n_terms: int) -> Floats:
    """Return ``n_terms`` noise terms whose coefficients in ``fit`` would be exactly 0."""
    rng, clusters = np.random.default_rng(_NOISE_SEED), fit.design.clusters
    if clusters is None:
        noise = rng.standard_normal((n_terms, fit.design.n))
    else:
        # Flipping the sign of the added component by cluster preserves its design effect.
        new, old = fit.x - fit.x.mean(axis=1, keepdims=True)
        added = new - old * (dot(new, old) / (dot(old, old) or 1))
        noise = added * rng.choice([-1.0, 1.0], (n_terms, clusters.max() + 1))[:, clusters]
    weighted_residuals = [p.family.weight * p.family.compute_residuals(p.values) for p in fit.predictors]
    residuals = np.linalg.qr(np.transpose(weighted_residuals))[0]
    return noise - noise @ residuals @ residuals.T


class _ScoreScaleFit(NamedTuple):
    """A fit whose refits return scores on the scale of the supplied scores, not risks."""

    fit: RegressionFit
    scores: Floats
    exponential: bool

    def refit(self, counts: Floats) -> Refits:
        risks, fit_warnings, _ = self.fit.refit(counts)
        link: Link = "cloglog" if isinstance(self.fit.predictors[0].family, CoxFamily) else "logit"
        shift = np.mean(self.scores - apply_link(link, self.fit.risks))
        predictors = apply_link(link, risks.clip(*_FINITE_LINK_RANGE)) + shift
        return Refits(np.exp(predictors) if self.exponential else predictors, fit_warnings)


class SurrogateModels:
    """The regressions on the old model's predictor, on the new one's, and on both."""

    @ignore_float_errors
    def __init__(self, score_pair: ScorePair, added_terms: int) -> None:
        design = score_pair.design.drop_entry()  # The scores already include the effect of a delayed entry.
        raw_scores = np.array([score_pair.old.values, score_pair.new.values], dtype=float)
        self.design, self.added_terms, self._raw_scores = design, added_terms, raw_scores
        self._checks = check_likelihoods(design, raw_scores)
        passed_checks = [check for check in self._checks if check.determines_statistic(added_terms)]
        self.is_verified = bool(passed_checks)
        self._check = min(passed_checks, key=lambda check: check.max_gap, default=self._checks[0])
        self._families = [self._check.family] if self.is_verified else build_families(design)
        self._x = self._check.predictors
        self.old, self.new, self.both = map(self._fit_terms, (self._x[:1], self._x[1:], self._x[::-1]))

    def _fit_terms(self, x: Floats) -> RegressionFit:
        return fit_terms(self.design, x, families=self._families)

    def _has_implausible_extremes(self) -> bool:
        for risk in self._raw_scores if are_risks(self._raw_scores) else ():
            events, nonevents = self.design.split(risk)
            n_extreme = np.count_nonzero((risk == 0) | (risk == 1))
            n_misclassified = np.count_nonzero(events == 0) + np.count_nonzero(nonevents == 1)
            if n_extreme == len(risk) or n_misclassified > math.ceil(
                _MAX_ERROR_RATE_MULTIPLE * n_extreme * detect_rounding_unit(risk) / 4
            ):
                return True
        return False

    def _has_separation(self) -> bool:
        events, nonevents = self.design.split(self._x[1])
        return self.new.predictors[0].separated and bool(events.min() > nonevents.max(initial=-1e9))

    @ignore_float_errors
    def find_contradiction(self, risk_source: RiskSource) -> Note | None:
        """Return the reason why the risks cannot be from in-sample nested regressions, or None."""
        if self._has_implausible_extremes():
            return Note("boundary_risks")
        if risk_source == "memorised" or self._has_separation():
            return Note("memorised_risks")
        if self.is_verified:
            return None
        for name, fit in (("old", self.old), ("new", self.new)):
            slope = float(fit.equation.coefficients[0, 0])
            if slope < _MIN_SLOPE_Z * fit.equation.standard_errors[0, 0]:
                return Note("wrong_slope", model=name, slope=slope)
        return next(filter(None, (check.find_contradiction(self.added_terms) for check in self._checks)), None)

    def count_terms_beyond_chance(self, confidence_level: float) -> int | None:
        """Return the largest number of added terms at which the likelihood gain is significant, if it is determined."""
        if not self.is_verified:
            return None
        test = compute_nested_test(self.old, self.both, calibrated=False, seed=0)
        assert test is not None
        if not test.df or not test.pvalue < 1 - confidence_level:
            return 0
        # On few clusters a robust test is weaker than its statistic suggests.
        statistic = min(test.statistic, chdtri(test.df, test.pvalue))
        return max(int(chdtriv(confidence_level, statistic)), 1)

    @cached_property
    @ignore_float_errors
    @single_blas_thread()
    def full_fit(self) -> RegressionFit:
        """The surrogate of the new model."""
        if self.added_terms == 1:
            return self.both
        return self._fit_terms(np.vstack([self.both.x, _generate_noise_terms(self.both, self.added_terms - 1)]))

    def test_added_terms(self, options: InferenceOptions, supplied_statistic: float | None = None) -> HypothesisTest:
        """Return the test of the added terms. It is NaN if it is neither supplied nor determined by the risks."""
        df, is_robust = self.added_terms, self.old.predictors[0].robust
        if supplied_statistic is not None:
            notes = format_notes([Note("supplied_test_under_design")] if is_robust else [])
            pvalue = float(chdtrc(df, supplied_statistic))
            return HypothesisTest(
                statistic=supplied_statistic, pvalue=pvalue, df=df, method=SUPPLIED_LIKELIHOOD_RATIO, notes=notes
            )
        if not self.is_verified:
            notes = format_notes([explain_undetermined_statistic(self._check, self._raw_scores, df)])
            return HypothesisTest(statistic=math.nan, pvalue=math.nan, df=df, method=LIKELIHOOD_RATIO, notes=notes)
        test = compute_nested_test(self.old, self.full_fit, calibrated=options.method != "wald", seed=options.seed)
        assert test is not None
        precision_notes = [Note("approximate_robust_test")] if is_robust else []
        if not is_robust and self._check.error_bound >= _MIN_REPORTED_ERROR:
            precision_notes.append(Note("approximate_test", error=self._check.error_bound))
        return replace(test, df=df, notes=(*test.notes, *format_notes(precision_notes)))

    def get_refittable_models(self) -> list[RegressionFit | _ScoreScaleFit]:
        """Return both surrogates, wrapped so that refits give scores on the supplied scale."""
        if self._check.link in ("logit", "cloglog"):
            return [self.old, self.full_fit]
        pairs = zip((self.old, self.full_fit), self._x, strict=True)
        return [_ScoreScaleFit(fit, x, self._check.link == "log") for fit, x in pairs]


def fit_surrogate_models(score_pair: ScorePair, added_terms: int, risk_source: RiskSource) -> SurrogateModels:
    """Return the surrogates. Raise ValueError if the risks contradict ``added_terms``."""
    design = score_pair.design
    n_minority = design.n_events if design.follow_up is None else int(np.sum(design.follow_up.cause == 1))
    if design.follow_up is None:
        n_minority = min(n_minority, design.n - n_minority)
    if 2 * added_terms > n_minority:
        raise ValueError(
            f"added_terms={added_terms} is too many: it requires at least {2 * added_terms:,} "
            f"rows in the minority class; got {n_minority:,}. Count "
            "only the parameters that the new model adds, or use compare_estimators."
        )
    surrogates = SurrogateModels(score_pair, added_terms)
    if (reason := surrogates.find_contradiction(risk_source)) is not None:
        raise ValueError(
            f"added_terms={added_terms} requires risks from nested regressions fitted "
            f"to these rows, but {format_note(reason)}. For risks from other rows, leave "
            "added_terms out; for other models, use compare_estimators."
        )
    return surrogates
