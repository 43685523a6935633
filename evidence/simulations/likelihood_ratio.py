"""Rejection rates of the test of added terms with few events per parameter."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

import riskcompare as rc
from riskcompare.regression.fit import fit_terms
from riskcompare.regression.nested_test import compute_nested_test

from .common import print_table, simulate_percentages


class Scenario(NamedTuple):
    model: str  # "logistic", "Cox" or "competing"
    design: str
    n: int
    rate: float  # of events, roughly
    added: str  # "levels" of one column, "skewed levels" (most are rare), or normal "markers"
    size: int


_FEW_EVENT_SETTINGS = [(200, 0.3, "levels", 20), (200, 0.09, "markers", 5)]
SCENARIOS = [
    Scenario(model, design, *rest)
    for model in ("logistic", "Cox")
    for design in ("plain", "weights", "30 clusters")
    for rest in _FEW_EVENT_SETTINGS
]
SCENARIOS += [
    Scenario("logistic", "plain", 300, 0.3, "levels", 50),
    Scenario("logistic", "plain", 400, 0.3, "levels", 100),
    Scenario("logistic", "prevalence", 200, 0.3, "levels", 20),
    Scenario("competing", "plain", 200, 0.3, "levels", 20),
]


def _simulate_added_terms(rng, scenario, cluster):
    """Under clusters, half of a marker's variance and half of the levels are cluster-level."""
    n, size = scenario.n, scenario.size
    clustered = scenario.design.endswith("clusters")
    if scenario.added == "markers":
        row_values, cluster_values = rng.normal(size=(2, size, n))
        return (row_values + cluster_values[:, cluster]) / np.sqrt(2) if clustered else row_values
    level_weights = np.arange(1, size + 1) ** (-2.0 if scenario.added == "skewed levels" else 0.0)
    row_values, cluster_values = rng.choice(size, (2, n), p=level_weights / level_weights.sum())
    level = np.where(rng.random(n) < 0.5, row_values, cluster_values[cluster]) if clustered else row_values
    return (level == np.arange(1, size)[:, None]).astype(float)


def _simulate_sample(rng, scenario, effect):
    """Return an outcome, two old terms and added terms whose predictor has SD ``effect``."""
    n, design = scenario.n, scenario.design
    clustered = design.endswith("clusters")
    cluster = rng.integers(int(design.split()[0]), size=n) if clustered else np.arange(n)
    old, added = rng.normal(size=(2, n)), _simulate_added_terms(rng, scenario, cluster)
    signal = rng.normal(size=len(added)) @ added
    predictor = 0.5 * old.sum(axis=0) + effect * (signal - signal.mean()) / signal.std()
    if clustered:
        predictor += rng.normal(0, 0.8, n)[cluster]
    rows = np.repeat(np.arange(n), 2) if design == "rows twice" else np.arange(n)
    settings = {"groups": cluster[rows]} if clustered or design == "rows twice" else {}
    if design == "weights":
        settings = {"sample_weight": rng.lognormal(0, 0.7, n)}
    if design == "prevalence":
        settings = {"prevalence": 0.05}
    if scenario.model == "logistic":
        y = rng.random(n) < expit(logit(scenario.rate) + predictor)
        return rc.Binary(y[rows], **settings), old[:, rows], added[:, rows]
    competing = rng.exponential(3, n) if scenario.model == "competing" else np.full(n, np.inf)
    times = [rng.uniform(0.5, 1.5, n), rng.exponential(np.exp(-predictor) / scenario.rate), competing]
    time, status = np.min(times, axis=0)[rows], np.argmin(times, axis=0)[rows]
    outcome = rc.Survival(time, status, horizon=1, competing=2, **settings)
    return outcome, old[:, rows], added[:, rows]


def _run_trial(rng, scenario, effect):
    outcome, old, added = _simulate_sample(rng, scenario, effect)
    design, rows = outcome.build_design()
    fits = [fit_terms(design, x[:, rows]) for x in (old, np.vstack([old, added]))]
    seed = int(rng.integers(2**32))
    asymptotic, default = (compute_nested_test(*fits, calibrated=c, seed=seed) for c in (False, True))
    return {
        "textbook": float(asymptotic.pvalue < 0.05),
        "textbook is NaN": float(np.isnan(asymptotic.pvalue)),
        "default": float(default.pvalue < 0.05),
        "calibrated": float(default.n_permutations > 0),
    }


def main(repeats):
    rows = {}
    for scenario in SCENARIOS:
        rows[scenario] = simulate_percentages(_run_trial, repeats, scenario, 0.0)
        rows[scenario]["power"] = simulate_percentages(_run_trial, repeats // 4, scenario, 0.7)["default"]
    title = "The test of added terms: rejections of noise (%), and power where they add 0.7 SD"
    print_table(title, rows, list(Scenario._fields))
