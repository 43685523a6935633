"""Pooled intervals after multiple imputation, and achieved power against the planned."""

import numpy as np
from scipy.special import expit, ndtri

import riskcompare as rc
from tests import simulated

from .common import compute_true_values, covers, print_table, shows_improvement, simulate_percentages

RATE, CUTOFF = 0.25, 0.25
_TRUE_VALUE_KEYS = {
    "AUC": ("auc", "difference"),
    "new AUC": ("auc", "new"),
    "IDI": ("idi", "total"),
    "NRI": ("category_nri", "total"),
    "Brier": ("brier", "difference"),
}


def _generate_imputations(rng, marker, missing, predictors, m):
    """Yield proper imputations from a normal regression: draw variance, coefficients, values."""
    x = np.column_stack([np.ones(len(marker)), *predictors])
    known, inverse = ~missing, np.linalg.inv(x[~missing].T @ x[~missing])
    fitted = inverse @ x[known].T @ marker[known]
    squares = ((marker - x @ fitted)[known] ** 2).sum()
    for _ in range(m):
        sd = np.sqrt(squares / rng.chisquare(known.sum() - x.shape[1]))
        coefficients = fitted + sd * np.linalg.cholesky(inverse) @ rng.normal(size=x.shape[1])
        yield np.where(missing, x @ coefficients + sd * rng.normal(size=len(x)), marker)


def _run_imputation_trial(rng, true_values, n, effect, equal, missing_fraction, m):
    """The new model's marker is missing at random, more often at high values of the base."""
    base, marker, old_marker = rng.normal(size=(3, n))
    old_marker_term, signal_sd = effect * old_marker * equal, np.hypot(1, effect)
    intercept = simulated.solve_intercept(RATE, np.hypot(signal_sd, effect * equal))
    y = rng.random(n) < expit(intercept + base + effect * marker + old_marker_term)
    old = expit(simulated.solve_intercept(RATE, signal_sd if equal else 1.0) + base + old_marker_term)
    missing = rng.random(n) < 2 * missing_fraction * expit(base)
    by_measure = {"AUC": [], "IDI": [], "NRI": [], "Brier": []}
    for imputed_marker in _generate_imputations(rng, marker, missing, (base, old_marker, y), m):
        data = (y, old, expit(simulated.solve_intercept(RATE, signal_sd) + base + effect * imputed_marker))
        by_measure["AUC"].append(rc.auc_difference(*data, in_sample=False))
        by_measure["IDI"].append(rc.idi(*data, in_sample=False))
        by_measure["NRI"].append(rc.category_nri(*data, cutoffs=CUTOFF, in_sample=False))
        by_measure["Brier"].append(rc.brier_difference(*data, in_sample=False))
    pooled = {label: rc.pool(estimates) for label, estimates in by_measure.items()}
    indicators = {f"covers {k}": covers(e.ci, true_values[k]) for k, e in pooled.items()}
    indicators["covers new AUC"] = covers(pooled["AUC"].new.ci, true_values["new AUC"])
    indicators["covers AUC, one imputation"] = covers(by_measure["AUC"][0].ci, true_values["AUC"])
    gains = {k: e.ci if k != "Brier" else (-e.ci.high, -e.ci.low) for k, e in pooled.items()}
    return indicators | {f"better {k}": shows_improvement(interval) for k, interval in gains.items()}


_TESTS = {
    "auc": rc.auc_difference,
    "concordance": rc.concordance_difference,
    "idi": rc.idi,
    "brier": rc.brier_difference,
    "diff_nri": rc.diff_nri,
    "category_nri": rc.category_nri,
    "net_benefit": rc.net_benefit_difference,
    "average_precision": rc.average_precision_difference,
}
_SETTINGS = {"category_nri": {"cutoffs": CUTOFF}, "net_benefit": {"threshold": CUTOFF}}


def _run_power_trial(rng, design, measure, n, effect):
    data = simulated.make_study(design, n, rng, effect=effect)
    estimate = _TESTS[measure](*data, in_sample=False, **_SETTINGS.get(measure, {}))
    return {"achieved": float(estimate.pvalue < 0.05)}


def _simulate_pilot_power(repeats, design, measure, effect):
    pilot = simulated.make_study(design, 200_000, 1, effect=effect)
    cutoffs = CUTOFF if measure in _SETTINGS else None
    n = rc.sample_size(*pilot, measure=measure, cutoffs=cutoffs, in_sample=False).n
    n += -n % 4  # whole clusters
    return {"n": n, **simulate_percentages(_run_power_trial, repeats, design, measure, n, effect)}


def _run_binormal_trial(rng, n, auc, correlation, rate, null):
    y = rng.random(n) < rate
    scores = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], n)
    scores += np.outer(y, 2**0.5 * ndtri(auc))
    return {"achieved": float(rc.auc_difference(y, *scores.T, in_sample=False).ci.low > null)}


def _simulate_binormal_power(repeats, auc, correlation, rate, null):
    n = rc.sample_size(auc=auc, correlation=correlation, event_rate=rate, null=null).n
    return {"n": n, **simulate_percentages(_run_binormal_trial, repeats, n, auc, correlation, rate, null)}


def _simulate_imputation_scenario(repeats, n, effect, equal, missing_fraction, m):
    population_values = compute_true_values(RATE, effect, (CUTOFF,), equal)
    true_values = {label: population_values[(*key, None)] for label, key in _TRUE_VALUE_KEYS.items()}
    return simulate_percentages(_run_imputation_trial, repeats, true_values, n, effect, equal, missing_fraction, m)


def simulate_imputation(repeats):
    scenarios = [(400, 0.7, False, 0.3, 5), (150, 0.7, False, 0.5, 5), (400, 0.7, True, 0.4, 5)]
    rows = {scenario: _simulate_imputation_scenario(repeats, *scenario) for scenario in scenarios}
    names = ["n", "marker's effect", "equally good", "share missing", "imputations"]
    print_table("Pooled 95% intervals: coverage, and how often the new model is better (%)", rows, names)


def simulate_power(repeats):
    scenarios = [("binary", measure, 0.5) for measure in _TESTS if measure != "concordance"]
    scenarios += [(design, "auc", 0.5) for design in simulated.DESIGNS[3:]]
    scenarios += [("censored", measure, 0.5) for measure in ("concordance", "idi")]
    scenarios += [("binary", "auc", 1.2), ("binary", "idi", 1.2)]
    rows = {scenario: _simulate_pilot_power(repeats, *scenario) for scenario in scenarios}
    print_table("Power (%), planned as 80 from a large pilot", rows, ["design", "measure", "effect"])
    assumed = [((0.75, 0.8), 0.7, 0.2, 0), ((0.8, 0.92), 0.5, 0.3, 0), ((0.8, 0.8), 0.8, 0.3, -0.03)]
    rows = {scenario: _simulate_binormal_power(repeats, *scenario) for scenario in assumed}
    names = ["AUCs", "correlation", "event rate", "null"]
    print_table("Power (%), planned as 80 from the binormal model", rows, names)


def main(repeats):
    simulate_imputation(repeats)
    simulate_power(repeats)
