"""False differences, power and coverage at an `OperatingPoint`, for fixed risks and for fitted models."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

import riskcompare as rc

from .common import covers, print_table, simulate_percentages

EVENT_RATE = 0.1
POINTS = {"sensitivity": 0.9, "specificity": 0.9, "alert_rate": 0.1}
COMPARED_RATES = {"sensitivity": "specificity", "specificity": "sensitivity", "alert_rate": "sensitivity"}
TIES = {"none": (False, False), "old model": (True, False), "both": (True, True)}


def simulate_scores(rng, n, gain, ties):
    """Return the outcome and two binormal scores with correlation 0.64. A tied score has about 12 values."""
    y, shared = rng.random(n) < EVENT_RATE, 0.8 * rng.normal(size=n)
    scores = [separation * y + shared + 0.6 * rng.normal(size=n) for separation in (1.2, 1.2 + gain)]
    scores = [np.round(2 * score) / 2 if is_tied else score for score, is_tied in zip(scores, TIES[ties], strict=True)]
    return y, *expit(np.array(scores) - 3)


@cache
def compute_true_rates(rate, gain, ties):
    """Return each model's compared rate and PPV on the population's linearly interpolated ROC curve."""
    y, *scores = simulate_scores(np.random.default_rng(1), 2_000_000, gain, ties)
    true_rates = []
    for score in scores:
        codes = np.unique(-score, return_inverse=True)[1]
        tpr, fpr = (np.append(0, np.bincount(codes, mask).cumsum() / mask.sum()) for mask in (y, ~y))
        fixed = {"sensitivity": tpr, "specificity": fpr, "alert_rate": EVENT_RATE * tpr + (1 - EVENT_RATE) * fpr}[rate]
        target = 1 - POINTS[rate] if rate == "specificity" else POINTS[rate]
        tp, fp = np.interp(target, fixed, tpr), np.interp(target, fixed, fpr)
        ppv = EVENT_RATE * tp / (EVENT_RATE * tp + (1 - EVENT_RATE) * fp)
        true_rates.append((1 - fp if rate == "sensitivity" else tp, ppv))
    return np.transpose(true_rates)


def run_fixed_trial(rng, rate, n_events, ties, true_rates):
    point, n = rc.OperatingPoint(**{rate: POINTS[rate]}), round(n_events / EVENT_RATE)

    def compare_rates(y, old, new, cutoffs=point):
        """Return the difference in the compared rate, which is a part of the NRI and faster to compute."""
        nri = rc.category_nri(y, old, new, cutoffs=cutoffs, in_sample=False)
        return nri.nonevents if rate == "sensitivity" else nri.events

    outcomes = {}
    if ties != "old model":  # rounding changes a model's ROC curve
        y, old, new = simulate_scores(rng, n, 0.0, ties)
        equal = rc.compare_models(y, old, new, scale="score", cutoffs=point, in_sample=False).classification
        outcomes = {"false": getattr(equal, COMPARED_RATES[rate]).pvalue < 0.05, "false PPV": equal.ppv.pvalue < 0.05}
        if rate != "alert_rate":
            constraint = {f"min_{rate}": POINTS[rate]}
            selections = {"old": rc.select_cutoff(y, old, **constraint), "new": rc.select_cutoff(y, new, **constraint)}
            outcomes["false by select_cutoff"] = compare_rates(y, old, new, selections).pvalue < 0.05
    (y, old, new), ((old_rate, new_rate), (old_ppv, _)) = simulate_scores(rng, n, 0.3, ties), true_rates
    difference, old_rates = compare_rates(y, old, new), rc.classification_metrics(y, old, cutoff=point)
    return outcomes | {
        "power": difference.pvalue < 0.05 and difference.statistic > 0,
        "covers difference": covers(difference.ci, new_rate - old_rate),
        "covers old rate": covers(getattr(old_rates, COMPARED_RATES[rate]).ci, old_rate),
        "covers old PPV": covers(old_rates.ppv.ci, old_ppv),
    }


def run_fitted_trial(rng, rate, validation):
    outcomes, point = {}, rc.OperatingPoint(**{rate: POINTS[rate]})
    for label, gain in (("false", 0.0), ("power", 0.5)):
        y, old, new = simulate_scores(rng, 600, gain, "none")
        X = pd.DataFrame({"old": np.log(old / (1 - old)), "new": np.log(new / (1 - new))})
        result = rc.compare_estimators(["old"], ["new"], X, y, cutoffs=point, validation=validation, rng=rng)
        outcomes[label] = getattr(result.classification, COMPARED_RATES[rate]).pvalue < 0.05
    return outcomes


def main(repeats):
    scenarios = [(rate, n_events, ties) for rate in POINTS for n_events in (30, 300) for ties in TIES]
    rows = {
        (rate, n_events, ties): simulate_percentages(
            run_fixed_trial, repeats, rate, n_events, ties, compute_true_rates(rate, 0.3, ties)
        )
        for rate, n_events, ties in scenarios
    }
    title = "Fixed risks at an operating point (%): false differences between equal models, power and coverage"
    print_table(title, rows, ["fixed rate", "events", "ties"])
    rows = {
        (rate, validation): simulate_percentages(run_fitted_trial, max(repeats // 5, 8), rate, validation)
        for rate in POINTS
        for validation in ("optimism", "cv")
    }
    print_table("Fitted models with 60 events (%), on a fifth of the repeats", rows, ["fixed rate", "validation"])
