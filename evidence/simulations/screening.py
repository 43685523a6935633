"""The false discovery rate and power of a screen of 3,000 markers, with about 50 events."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

import riskcompare as rc

from .common import print_table, simulate_percentages

N_ROWS, N_MARKERS, N_ASSOCIATED = 600, 3000, 30
CLUSTER_COUNTS = {"clusters": 100, "12 centres": 12, "survey, 15 df": 30}


class Scenario(NamedTuple):
    model: str
    design: str
    markers: str


SCENARIOS = [
    *(Scenario(model, "plain", markers) for model in ("logistic", "Cox") for markers in ("normal", "lognormal")),
    Scenario("logistic", "weights", "lognormal"),
    Scenario("Cox", "weights", "normal"),
    Scenario("logistic", "weights related to markers", "lognormal"),
    Scenario("Cox", "case-cohort", "lognormal"),
    Scenario("Cox", "stratified case-cohort", "normal"),
    Scenario("logistic", "clusters", "normal"),
    Scenario("Cox", "clusters", "lognormal"),
    Scenario("Cox", "12 centres", "lognormal"),
    Scenario("logistic", "survey, 15 df", "normal"),
]


def simulate_sample(rng, scenario, n_associated):
    """Return two covariates and the markers as columns, and the outcome.

    The first ``n_associated`` markers measure a hidden risk factor. Every marker is correlated with a covariate.
    Under clusters, half of a marker's variance is between clusters, which also differ in risk. In a stratified
    case-cohort sample, and where weights are related to markers, the weights predict each marker's mean and variance.
    """
    covariates, hidden = rng.normal(size=(2, N_ROWS)), rng.normal(size=N_ROWS)
    markers, predictor, options = rng.normal(size=(N_MARKERS, N_ROWS)), 0.5 * covariates.sum(axis=0) + hidden - 3.05, {}
    if n_clusters := CLUSTER_COUNTS.get(scenario.design):
        options["groups"] = cluster = rng.integers(n_clusters, size=N_ROWS)
        markers = (markers + rng.normal(size=(N_MARKERS, n_clusters))[:, cluster]) / np.sqrt(2)
        predictor += rng.normal(0, 0.6, n_clusters)[cluster] - 0.1
    if scenario.design.startswith("survey"):
        options["sampling_strata"] = cluster // 2
    if scenario.design.startswith(("weights", "survey")):
        options["sample_weight"] = rng.lognormal(0, 0.7, N_ROWS)
    if scenario.design in ("weights related to markers", "stratified case-cohort"):
        is_undersampled = rng.random(N_ROWS) < 0.4
        options["sample_weight"] = np.where(is_undersampled, 4, 1)
        markers = np.where(is_undersampled, 0.3 + markers, 0.6 * markers - 0.3)
        if scenario.model == "Cox":  # Every event is sampled, so an undersampled stratum has a higher event fraction.
            predictor += np.log(options["sample_weight"]) - 0.75
    markers[:n_associated] = 0.6 * markers[:n_associated] + 0.8 * hidden
    markers = (np.exp(markers) if scenario.markers == "lognormal" else markers) + 0.3 * covariates[0]
    X = np.vstack([covariates, markers]).T
    if scenario.model == "logistic":
        return X, rc.Binary(rng.random(N_ROWS) < expit(predictor), **options)
    time, censoring = rng.exponential(np.exp(-predictor)), rng.uniform(0.5, 1.4, N_ROWS)
    if scenario.design.endswith("case-cohort"):
        options["sample_weight"] = np.where(time < censoring, 1, 10 * options.get("sample_weight", 1))
    return X, rc.Survival(np.minimum(time, censoring), time < censoring, **options)


def _run_trial(rng, scenario, n_associated):
    X, y = simulate_sample(rng, scenario, n_associated)
    frame = rc.screen_markers([0, 1], range(2, 2 + N_MARKERS), X, y, rng=rng, n_jobs=1).to_frame()
    is_null, is_discovery = frame["marker"] >= 2 + n_associated, frame["pvalue_adjusted"] <= 0.05
    return {
        "FDR": (is_null & is_discovery).sum() / max(is_discovery.sum(), 1),
        "power": is_discovery[~is_null].mean(),
        "p < 0.001, per 1,000": 10 * (frame["pvalue"][is_null] < 0.001).mean(),
    }


def main(repeats):
    """A screen takes seconds, so each cell has a tenth of ``repeats``."""
    rows, n_screens = {}, max(repeats // 10, 1)
    for scenario in SCENARIOS:
        null, mixed = (simulate_percentages(_run_trial, n_screens, scenario, count) for count in (0, N_ASSOCIATED))
        rows[scenario] = {
            "all null: p < 0.001, per 1,000": null["p < 0.001, per 1,000"],
            "all null: FDR": null["FDR"],
            f"{N_ASSOCIATED} associated: FDR": mixed["FDR"],
            "power": mixed["power"],
        }
    title = f"Screens of {N_MARKERS:,} markers with about 50 events, at an FDR of 5% (%; {n_screens} screens a cell)"
    print_table(title, rows, list(Scenario._fields))
