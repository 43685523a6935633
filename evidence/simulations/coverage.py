"""Coverage of every default interval, by design, sample size, event rate and effect size."""

import numpy as np
import pandas as pd

import riskcompare as rc
from tests import oracles, simulated

from .common import compute_true_values, covers, get_population, print_table, simulate_percentages

# (design, rows, event rate, marker's log odds ratio); about 20 to 25 observed events
FEW_EVENTS = [
    ("binary", 50, 0.45, 0.7),
    ("binary", 100, 0.22, 0.3),
    ("binary", 100, 0.22, 1.5),
    ("binary", 1000, 0.022, 0.7),
    ("binary", 1000, 0.022, 1.5),
    ("censored", 150, 0.2, 0.7),
    ("km", 150, 0.2, 0.7),
    ("competing", 150, 0.2, 0.7),
    ("weighted", 100, 0.2, 0.7),
    ("case-control", 50, 0.1, 0.7),
    ("clustered", 120, 0.2, 0.7),
]
MANY_EVENTS = [("binary", 300, 0.2, 0.7), ("binary", 1000, 0.05, 0.7)]
MANY_EVENTS += [(design, 1000, 0.2, 0.7) for design in simulated.DESIGNS]

_FAMILIES = {
    "NRIs": ("category_nri", "diff_nri"),
    "IDI": ("idi",),
    "Youden": ("youden", "youden_index"),
    "AUC": ("auc",),
    "AP": ("average_precision",),
    "Brier": ("brier", "scaled_brier"),
    "net benefit": ("net_benefit",),
    "rates": ("sensitivity", "specificity", "ppv", "npv", "accuracy", "f1"),
    "calibration": ("calibration_intercept", "calibration_slope", "observed_expected"),
}


def _run_trial(rng, design, n, rate, effect, cutoffs, true_values):
    result = rc.compare_models(*simulated.make_study(design, n, rng, rate, effect), cutoffs=cutoffs, in_sample=False)
    cohort = get_population(rate, effect)
    old, new = (cohort.compute_youden(m, getattr(result.youden, m).cutoffs[0]) for m in ("old", "new"))
    youden = {"old": old, "new": new, "difference": new - old}
    true_values = true_values | {("youden", part, None): value for part, value in youden.items()}
    return {
        " ".join(map(str, key)): covers((row.ci_low, row.ci_high), true_values[key])
        for key, row in oracles.index_comparison_rows(result).items()
        if key in true_values
    }


def simulate_scenario(repeats, design, n, rate, effect):
    cutoffs = (rate / 2, min(1.5 * rate, 0.9))
    true_values = compute_true_values(rate, effect, cutoffs)
    return simulate_percentages(_run_trial, repeats, design, n, rate, effect, cutoffs, true_values)


def main(repeats):
    for title, scenarios in (("about 20 to 25 events", FEW_EVENTS), ("50 or more events", MANY_EVENTS)):
        rows = {}
        for settings in scenarios:
            coverage = simulate_scenario(repeats, *settings)
            measure = np.array([key.split()[0] for key in coverage.index])
            lowest = {
                name: coverage[np.isin(measure, family_measures)].min() for name, family_measures in _FAMILIES.items()
            }
            rows[settings] = pd.Series(lowest)
        heading = f"Lowest coverage (%) among each family's 95% intervals, {title}"
        print_table(heading, rows, ["design", "n", "event rate", "effect"])
