"""Type I error and power when censoring depends on a predictor."""

import numpy as np
from scipy.special import ndtr

import riskcompare as rc
from riskcompare.data.validation import check_pair
from tests.simulated import HORIZON

from .common import print_table, simulate_percentages


def _simulate_cohort(rng, design, n, hazard, strength, effect):
    """Each model has one of two markers, and censoring depends on the new model's."""
    options = {}
    z = rng.normal(size=(5, 3 * n + 100 if design == "weighted" else n))
    if design == "clustered":
        options["groups"] = np.arange(n) // 4
        z = (z + rng.normal(size=(5, n // 4))[:, options["groups"]]) / 2**0.5
    if design == "weighted":
        inclusion_probability = 0.2 + 0.8 * ndtr(z[0] + z[1])
        rows = np.flatnonzero(rng.random(len(inclusion_probability)) < inclusion_probability)[:n]
        z, options["sample_weight"] = z[:, rows], 1 / inclusion_probability[rows]
    # Censoring is then no function of the two risks, and only a covariate can account for it.
    shared = 0.7 * z[2] * (design == "shared predictor")
    old, new = shared + 0.7 * z[0], shared + effect * z[1]
    event = -np.log(ndtr(z[3])) / (hazard * np.exp(old + new - shared))
    competing_time = rng.exponential(4 * HORIZON, n) if design == "competing" else np.inf
    censoring_time = -np.log(ndtr(z[4])) / (0.1 * np.exp(strength * z[1]))
    time = np.minimum(np.minimum(event, competing_time), censoring_time)
    status = np.select([time == event, time == competing_time], [1, 2], 0)
    risks = [1 - np.exp(-HORIZON * hazard * np.exp(predictor)) for predictor in (old, new)]
    return (time, status), options, risks, z[1]


def _run_trial(rng, design, n, hazard, strength, effect=0.7):
    follow_up, options, risks, marker = _simulate_cohort(rng, design, n, hazard, strength, effect)
    choices = {"independent": "independent", "auto": "auto"}
    if design == "shared predictor":
        choices["covariate"] = marker
    indicators = {}
    for name, censoring in choices.items():
        outcome = rc.Survival(*follow_up, horizon=HORIZON, competing=2, censoring=censoring, **options)
        try:
            summary = check_pair(outcome, *risks, None, "raise").design.summary
        except ValueError:  # a probability of remaining uncensored near 0
            summary = None
        if name == "auto":
            indicators["refused"] = float(summary is None)
            indicators["modelled"] = float(summary is None or summary.censoring == "risks")
        if summary is None:
            continue
        indicators["events"] = summary.n_events / 100  # the table is in percent
        measures = {
            "AUC": rc.auc_difference(outcome, *risks),
            "Brier": rc.brier_difference(outcome, *risks),
            "NRI": rc.category_nri(outcome, *risks, cutoffs=HORIZON * hazard),
            "cNRI": rc.diff_nri(outcome, *risks),
        }
        indicators |= {f"{key}, {name}": float(estimate.pvalue < 0.05) for key, estimate in measures.items()}
    return indicators


def _print_scenarios(title, scenarios, repeats, *effect):
    rows = {scenario: simulate_percentages(_run_trial, repeats, *scenario, *effect) for scenario in scenarios}
    print_table(title, rows, ["design", "n", "hazard", "log hazard ratio of censoring"])


def main(repeats):
    scenarios = [("plain", 1000, 0.06, strength) for strength in (0, 0.15, 0.3, 0.6, 1)]
    scenarios += [("plain", 5000, 0.06, 0.6)]
    scenarios += [("plain", 200, 0.022, strength) for strength in (0, 0.5, 1)]
    for design in ("weighted", "clustered", "competing", "shared predictor"):
        scenarios += [(design, 1000, 0.06, strength) for strength in (0, 0.3, 0.8)]
    _print_scenarios("Equally good models: differences rejected at 5% (%)", scenarios, repeats)
    scenarios = [("plain", 1000, 0.06, strength) for strength in (0, 0.6)]
    _print_scenarios("Power (%): the new model's marker is the stronger", scenarios, repeats, 1.0)
