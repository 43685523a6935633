"""How often a lasso score of 50 markers is declared better than its base model, on noise and on a sparse signal."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.model_selection import KFold

import riskcompare as rc

from .common import print_table, shows_improvement, simulate_percentages

N_ROWS, N_MARKERS, EFFECTS, N_CLUSTERS = 500, 50, (0.6, -0.5, 0.4), 100


class Scenario(NamedTuple):
    model: str
    design: str
    validation: str


SCENARIOS = [
    Scenario("logistic", "plain", "held-out"),
    Scenario("Cox", "plain", "held-out"),
    Scenario("logistic", "plain", "5-fold"),
    Scenario("Cox", "weights", "5-fold"),
    Scenario("logistic", "clusters", "default"),
    Scenario("Cox", "plain", "default"),
]


def simulate_sample(rng, scenario, has_signal):
    """Return two covariates and the markers as columns, and an outcome with about 100 events.

    The markers are correlated with a covariate, and 2% missing. Under clusters, half of a marker's variance is between
    clusters, which also differ in risk.
    """
    covariates, markers, options = rng.normal(size=(2, N_ROWS)), rng.normal(size=(N_MARKERS, N_ROWS)), {}
    predictor = 0.5 * covariates.sum(axis=0) - 1.6
    if scenario.design == "clusters":
        options["groups"] = cluster = rng.integers(N_CLUSTERS, size=N_ROWS)
        markers = (markers + rng.normal(size=(N_MARKERS, N_CLUSTERS))[:, cluster]) / np.sqrt(2)
        predictor += rng.normal(0, 0.6, N_CLUSTERS)[cluster]
    if scenario.design == "weights":
        options["sample_weight"] = rng.lognormal(0, 0.5, N_ROWS)
    predictor += has_signal * np.dot(EFFECTS, markers[: len(EFFECTS)])
    markers = np.where(rng.random(markers.shape) < 0.02, np.nan, markers + 0.3 * covariates[0])
    X = np.vstack([covariates, markers]).T
    if scenario.model == "logistic":
        return X, rc.Binary(rng.random(N_ROWS) < expit(predictor), **options)
    time, censoring = rng.exponential(np.exp(-predictor)), rng.uniform(0.5, 1.4, N_ROWS)
    return X, rc.Survival(np.minimum(time, censoring), time < censoring, horizon=1, **options)


def _run_trial(rng, scenario, has_signal):
    (X, y), test = (simulate_sample(rng, scenario, has_signal) for _ in range(2))
    validation = {"held-out": test, "5-fold": KFold(5), "default": "auto"}[scenario.validation]
    new = rc.PenalisedRegression([0, 1], range(2, 2 + N_MARKERS))
    result = rc.compare_estimators([0, 1], new, X, y, validation=validation, cutoffs=0.2, rng=rng, n_jobs=1)
    low, high = result.brier.ci
    return {"C": shows_improvement((result.concordance or result.auc).ci), "Brier": shows_improvement((-high, -low))}


def main(repeats):
    """The default validation takes 51 tuned fits, so its cells have a fifth of ``repeats``."""
    rows = {}
    for scenario in SCENARIOS:
        n_samples = max(repeats // 5, 1) if scenario.validation == "default" else repeats
        noise = simulate_percentages(_run_trial, n_samples, scenario, False)
        signal = simulate_percentages(_run_trial, max(n_samples // 5, 1), scenario, True)
        rows[scenario] = {"noise samples": n_samples, **noise.add_prefix("noise: "), **signal.add_prefix("signal: ")}
    title = f'A lasso score of {N_MARKERS} markers is "better" (%; {N_ROWS} rows; a fifth as many samples with signal)'
    print_table(title, rows, list(Scenario._fields))
