"""Simulated cohorts. All study designs sample one population, so they share the true values."""

from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtr

import riskcompare as rc

DESIGNS = ("binary", "censored", "km", "competing", "weighted", "case-control", "clustered")
HORIZON = 5.0


@cache
def solve_intercept(rate, sd):
    """Return the logistic intercept that gives event rate ``rate`` at predictor SD ``sd``."""
    z, weight = np.polynomial.hermite_e.hermegauss(60)
    return brentq(lambda a: expit(a + sd * z) @ weight / weight.sum() - rate, -30, 30)


def _compute_outcomes_and_risks(x, u, rate, effect, equal):
    """Return y and both risks. The new model adds a marker; if ``equal``, so does the old."""
    old_marker_effect = effect * x[2] if equal else 0.0
    predictor_sd = np.hypot(1, effect)
    true_risk = expit(
        solve_intercept(rate, np.hypot(predictor_sd, effect * equal)) + x[0] + effect * x[1] + old_marker_effect
    )
    old = expit(solve_intercept(rate, predictor_sd if equal else 1.0) + x[0] + old_marker_effect)
    new = expit(solve_intercept(rate, predictor_sd) + x[0] + effect * x[1])
    return (u < true_risk).astype(int), old, new


def make_cohort(n, rng=0, rate=0.25, effect=0.7, equal=False):
    rng = np.random.default_rng(rng)
    return _compute_outcomes_and_risks(rng.normal(size=(3, n)), rng.random(n), rate, effect, equal)


def make_follow_up(y, rng, competing=False):
    """Return times and statuses, with about a third of the rows censored before the horizon."""
    event_time = rng.uniform(0, HORIZON, len(y))
    status = np.where(y == 1, 1, 2 * (competing & (rng.random(len(y)) < 0.25)))
    time = np.where(status > 0, event_time, 2 * HORIZON)
    censoring_time = rng.exponential(2.2 * HORIZON, len(y))
    return np.minimum(time, censoring_time), np.where(censoring_time < time, 0, status)


def make_study(design, n, rng=0, rate=0.25, effect=0.7, equal=False):
    """Return an outcome with study design ``design``, and the two models' risks."""
    rng = np.random.default_rng(rng)
    if design == "clustered":
        groups = np.arange(n) // 4
        z = (rng.normal(size=(4, n)) + rng.normal(size=(4, groups[-1] + 1))[:, groups]) / 2**0.5
        y, old, new = _compute_outcomes_and_risks(z[:3], ndtr(z[3]), rate, effect, equal)
        return rc.Binary(y, groups=groups), old, new
    if design == "case-control":
        y, old, new = make_cohort(int(n / rate) + 200, rng, rate, effect, equal)
        rows = np.concatenate([np.flatnonzero(y == label)[: n // 2] for label in (0, 1)])
        return rc.Binary(y[rows], prevalence=rate), old[rows], new[rows]
    if design == "weighted":
        y, old, new = make_cohort(3 * n + 100, rng, rate, effect, equal)
        sampling_probability = 0.2 + 0.8 * expit(logit(old) - logit(rate))
        rows = np.flatnonzero(rng.random(len(y)) < sampling_probability)[:n]
        return (rc.Binary(y[rows], sample_weight=1 / sampling_probability[rows]), old[rows], new[rows])
    y, old, new = make_cohort(n, rng, rate, effect, equal)
    if design == "binary":
        return y, old, new
    time, status = make_follow_up(y, rng, design == "competing")
    estimator = "km" if design == "km" else "ipcw"
    return rc.Survival(time, status, horizon=HORIZON, competing=2, estimator=estimator), old, new


def make_marker_table(n, rng=0, noise=1, effect=0.0, base=2, rate=0.3):
    """Return a predictor table, its outcome, and the old and new models' columns."""
    import pandas as pd

    rng = np.random.default_rng(rng)
    old = [f"x{i}" for i in range(base)]
    new = old + [f"marker{i}" for i in range(noise)]
    table = pd.DataFrame(rng.normal(size=(n, len(new))), columns=new)
    signal = table[old].sum(axis=1).to_numpy() / base**0.5 + effect * table["marker0"].to_numpy()
    y = rng.random(n) < expit(solve_intercept(rate, np.hypot(1, effect)) + signal)
    return table, y.astype(int), old, new
