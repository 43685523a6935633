"""Random-effects meta-analysis of independent cohorts, and Holm's (1979) p-value adjustment.

With k estimates y of variances v, and weights w = 1 / (v + tau²):

    Q = sum((y - fixed-effect mean)² / v),  chi-squared on k - 1 degrees of freedom
    mean = sum(w y) / sum(w),  with tau² by restricted maximum likelihood
    se² = sum(w (y - mean)²) / ((k - 1) sum(w))
    confidence interval = mean ± t(k - 1) se
    prediction interval = mean ± t(k - 2) sqrt(tau² + se²)
    I² = tau² / (tau² + the typical v)

For two cohorts Q is the square of the unpaired z statistic. That standard prediction
interval ignores the uncertainty of tau², and covers as few as 83% of new cohorts.
So unless ``method="wald"`` it is that of Higgins et al.'s Bayesian model, with flat priors on the
mean and on tau.

Holm's (1979) adjustment for testing several hypotheses.

References
----------
Cochran (1954). Biometrics 10, 101-129.
Higgins and Thompson (2002). Statistics in Medicine 21, 1539-1558.
Higgins, Thompson and Spiegelhalter (2009). Journal of the Royal Statistical Society A 172, 137-159.
Knapp and Hartung (2003). Statistics in Medicine 22, 2693-2710.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtrc, ndtr, ndtri, stdtrit

from ..arrays import Floats, ignore_float_errors
from ..results.estimates import Estimate, RandomEffects
from .intervals import SCALES

_ZERO_COUNT_LOG_VARIANCE = 2.0  # of the log of a zero count with a 0.5 correction
_BOUND_TOLERANCE = 1e-12
_QUADRATURE_ANGLES = (np.arange(400) + 0.5) / 400 * np.pi / 2  # midpoint grid for tau = scale * tan(angle)
_ROOT_TOLERANCE = 1e-12  # relative tolerance of root finding


def _transform_estimate(estimate: Estimate, scale: str) -> tuple[float, float]:
    """Return the estimate and its delta-method variance on ``scale``.

    A sensitivity of 1 has a zero standard error and an infinite logit, but excluding it would
    bias the summary. Its value on ``scale`` is therefore derived from its confidence limit.
    """
    value, (low, high) = estimate.estimate, estimate.ci
    z = ndtri((1 + estimate.confidence_level) / 2)
    inverse_derivative = float(SCALES[scale].inverse_derivative(value))
    if inverse_derivative < _BOUND_TOLERANCE:
        limit, sign = (low, 1) if value > _BOUND_TOLERANCE else (high, -1)
        centre = SCALES[scale].transform(limit) + sign * z * math.sqrt(_ZERO_COUNT_LOG_VARIANCE)
        return centre, _ZERO_COUNT_LOG_VARIANCE
    se = max(value - low, high - value) / z if estimate.se == 0 else estimate.se
    return SCALES[scale].transform(value), (se / inverse_derivative) ** 2


def _estimate_tau2(y: Floats, v: Floats) -> float:
    """Return the restricted maximum likelihood estimate of tau²."""

    def score(tau2: float) -> float:
        w = 1 / (v + tau2)
        residual = y - np.average(y, weights=w)
        return float(np.sum((w * residual) ** 2) - w.sum() + np.sum(w**2) / w.sum())

    if score(0.0) <= 0:
        return 0.0
    upper_bound = len(y) * (np.ptp(y) ** 2 + v.max())
    return float(brentq(score, 0.0, upper_bound, xtol=_ROOT_TOLERANCE * v.min(), maxiter=500))


def _compute_prediction_limits(y: Floats, v: Floats, tau_scale: float, quantile: float) -> list[float]:
    """Return quantiles of the normal mixture over tau, weighted by the restricted likelihood."""
    tau2 = (tau_scale * np.tan(_QUADRATURE_ANGLES)) ** 2
    w = 1 / (v + tau2[:, None])
    total_weight = w.sum(axis=1)
    mean = (w * y).sum(axis=1) / total_weight
    deviance = np.sum(w * (y - mean[:, None]) ** 2 - np.log(w), axis=1) + np.log(total_weight)
    posterior = np.exp((deviance.min() - deviance) / 2) / np.cos(_QUADRATURE_ANGLES) ** 2
    posterior /= posterior.sum()
    predictive_sd = np.sqrt(tau2 + 1 / total_weight)

    def solve_quantile(probability: float) -> float:
        component_quantiles = mean + ndtri(probability) * predictive_sd
        return brentq(
            lambda x: np.sum(posterior * ndtr((x - mean) / predictive_sd)) - probability,
            component_quantiles.min(),
            component_quantiles.max(),
            xtol=_ROOT_TOLERANCE * tau_scale,
        )

    return [solve_quantile(1 - quantile), solve_quantile(quantile)]


@ignore_float_errors
def fit_random_effects(estimates: Sequence[Estimate], *, is_wald: bool) -> RandomEffects:
    """Return the random-effects summary, excluding estimates with no value or standard error."""
    first = next((e for e in estimates if not math.isnan(e.estimate)), None)
    # Noise inflates a distance such as the ICI in small cohorts, and averaging keeps that bias.
    if first is None or first.method_record.rule == "distance":
        return RandomEffects(0)
    scale = "identity" if is_wald else first.scale
    y, v = np.array([_transform_estimate(cohort_estimate, scale) for cohort_estimate in estimates]).T
    is_valid = np.isfinite(y) & np.isfinite(v) & (v > 0)
    y, v, k = y[is_valid], v[is_valid], int(is_valid.sum())
    if k < 2:
        return RandomEffects(k, scale=scale)

    q = float(np.sum((y - np.average(y, weights=1 / v)) ** 2 / v))
    typical_variance = (k - 1) / (np.sum(1 / v) - np.sum(1 / v**2) / np.sum(1 / v))
    tau2 = _estimate_tau2(y, v)
    w = 1 / (v + tau2)
    mean = np.average(y, weights=w)
    variance = np.average((y - mean) ** 2, weights=w) / (k - 1)
    quantile = (1 + first.confidence_level) / 2
    margin = stdtrit(k - 1, quantile) * math.sqrt(variance)
    prediction_margin = stdtrit(k - 2, quantile) * math.sqrt(tau2 + variance) if k > 2 else math.nan
    limits = [mean - prediction_margin, mean + prediction_margin]
    if k > 2 and not is_wald:
        low, high = _compute_prediction_limits(y, v, math.sqrt(tau2 + typical_variance), quantile)
        limits = [min(low, mean - margin), max(high, mean + margin)]
    points = SCALES[scale].inverse_transform(np.array([mean, mean - margin, mean + margin, *limits]))
    estimate, ci_low, ci_high, low, high = np.clip(points, *first.bounds).tolist()
    pvalue, i2 = float(chdtrc(k - 1, q)), float(tau2 / (tau2 + typical_variance))
    return RandomEffects(k, q, k - 1, pvalue, i2, estimate, ci_low, ci_high, low, high, tau2, scale)


def apply_holm_adjustment(pvalues: Floats) -> Floats:
    """Return Holm-adjusted p-values. A NaN is preserved and is not counted as a test."""
    order = np.argsort(pvalues)  # NaN last
    remaining = np.count_nonzero(~np.isnan(pvalues)) - np.arange(len(pvalues))
    adjusted = np.empty(len(pvalues))
    adjusted[order] = np.maximum.accumulate(remaining * pvalues[order]).clip(max=1)
    return adjusted
