"""Error rates of conventional methods and of ``method="auto"``, on fixed risks."""

import numpy as np

import riskcompare as rc
from tests import simulated

from .common import covers, get_population, print_table, shows_improvement, simulate_percentages


def z_test_shows_improvement(improvement):
    return float(rc.pencina_test(improvement, alternative="greater").pvalue < 0.025)


def _bootstrap_with_reselection(y, old, new, rng, resamples=200):
    """Return the percentile interval, reselecting the Youden cut-off in each resample."""
    counts = rng.multinomial(len(y), np.full(len(y), 1 / len(y)), resamples)
    counts = counts[(counts @ y > 0) & (counts @ (1 - y) > 0)]
    signed = counts * np.where(y == 1, 1 / (counts @ y)[:, None], -1 / (counts @ (1 - y))[:, None])
    order = np.argsort(-new)
    index = np.cumsum(signed[:, order], axis=1)
    cutoff = new[order][index.argmax(axis=1)]
    values = index.max(axis=1) - (signed * (old >= cutoff[:, None])).sum(axis=1)
    return np.quantile(values, [0.025, 0.975])


def _run_selected_cutoff_trial(rng, design, n, rate, effect):
    outcome, old, new = simulated.make_study(design, n, rng, rate, effect, equal=True)
    nri = rc.category_nri(outcome, old, new, cutoffs="youden")
    cohort, (cutoff,) = get_population(rate, effect, True), nri.cutoffs
    indicators = {"Wald": shows_improvement(rc.category_nri(outcome, old, new, cutoffs=cutoff, method="wald").ci)}
    if design == "binary":
        indicators["z-test"] = z_test_shows_improvement(nri)
        indicators["bootstrap that chooses again"] = shows_improvement(
            _bootstrap_with_reselection(outcome, old, new, rng)
        )
    return indicators | {
        "auto": shows_improvement(nri.ci),
        "auto, youden": shows_improvement(rc.youden_difference(outcome, old, new).ci),
        "auto coverage": covers(nri.ci, cohort.compute_youden("new", cutoff) - cohort.compute_youden("old", cutoff)),
    }


def simulate_selected_cutoff(repeats):
    scenarios = [("binary", *scenario) for scenario in ((100, 0.3, 0.7), (200, 0.15, 1.5), (500, 0.1, 0.3))]
    scenarios += [("binary", 500, 0.3, 1.5), ("binary", 1500, 0.2, 0.7)]
    scenarios += [(design, 500, 0.2, 0.7) for design in simulated.DESIGNS[1:]]
    print_table(
        'False "better" (%): equally good models, category NRI at the new one\'s Youden cut-off',
        {scenario: simulate_percentages(_run_selected_cutoff_trial, repeats, *scenario) for scenario in scenarios},
        ["design", "n", "event rate", "effect"],
    )


def _run_sparse_reclassification_trial(rng, design, n, rate, effect, true_values):
    data, indicators = simulated.make_study(design, n, rng, rate, effect), {}
    for method in ("wald", "auto"):
        nri = rc.category_nri(*data, cutoffs=2 * rate, method=method)
        indicators[f"{method}, total"] = covers(nri.ci, true_values["total"])
        indicators[f"{method}, events"] = covers(nri.events.ci, true_values["events"])
        indicators[f"{method}, zero width"] = float(nri.events.ci.low == nri.events.ci.high)
    return indicators


def simulate_sparse_reclassification(repeats):
    scenarios = [("binary", 150, 0.1, 0.15), ("binary", 100, 0.2, 0.3), ("binary", 300, 0.1, 0.3)]
    scenarios += [("binary", 600, 0.05, 0.7), ("case-control", 50, 0.1, 0.3)]
    scenarios += [(design, 200, 0.12, 0.3) for design in ("censored", "km", "weighted", "clustered")]
    rows = {}
    for design, n, rate, effect in scenarios:
        cohort = get_population(rate, effect)
        events, nonevents = np.subtract(cohort.compute_rates("new", 2 * rate), cohort.compute_rates("old", 2 * rate))
        true_values = {"total": events + nonevents, "events": events}
        rows[design, n, rate, effect] = simulate_percentages(
            _run_sparse_reclassification_trial, repeats, design, n, rate, effect, true_values
        )
    print_table("Coverage (%) of the category NRI when few rows move", rows, ["design", "n", "event rate", "effect"])
