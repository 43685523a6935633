"""Coverage and power of the diagnostic measures' default intervals."""

from functools import cache

import numpy as np

import riskcompare as rc
from tests import oracles, simulated

from .common import covers, get_population, print_table, shows_improvement, simulate_percentages

RANGE, SPECIFICITY, EFFECT = (0.8, 1), 0.9, 1.0
COMPARED = ("sensitivity", "specificity", "ppv", "npv")
RATIOS = ("positive_likelihood_ratio", "negative_likelihood_ratio")
# (design, rows, event rate): about 25 events, then about 100
SCENARIOS = [
    ("binary", 50, 0.5),
    ("binary", 125, 0.2),
    ("binary", 1000, 0.025),
    ("censored", 160, 0.2),
    ("competing", 160, 0.2),
    ("weighted", 100, 0.2),
    ("case-control", 50, 0.1),
    ("clustered", 125, 0.2),
    ("binary", 500, 0.2),
]


@cache
def _compute_true_values(rate):
    cohort, true_values = get_population(rate, EFFECT), {}
    for model in ("old", "new"):
        score = getattr(cohort, model)
        cutoffs = np.quantile(score[cohort.y == 0], np.linspace(*RANGE, 401))
        curve = cohort.compute_rates(model, cutoffs)[0]
        true_values["partial AUC", model] = np.trapezoid(curve, np.linspace(*RANGE, 401))
        fixed_cutoff = np.quantile(score[cohort.y == 0], SPECIFICITY)
        true_values["sensitivity at 0.9", model] = cohort.compute_rates(model, fixed_cutoff)[0]
        rates = oracles.compute_rates(cohort.y, score >= _get_cutoff(rate), np.ones(len(score)))
        true_values |= {(name, model): value for name, value in rates.items()}
    return true_values


def _get_cutoff(rate):
    return min(1.5 * rate, 0.7)


def _run_trial(rng, design, n, rate, true_values):
    data = simulated.make_study(design, n, rng, rate, EFFECT)
    settings = {"in_sample": False}
    table = rc.compare_models(*data, scale="score", cutoffs=_get_cutoff(rate), **settings).classification
    differences = {
        "partial AUC": rc.auc_difference(*data, specificity=RANGE, **settings),
        "sensitivity at 0.9": rc.sensitivity_difference(*data, specificity=SPECIFICITY, **settings),
        **{name: getattr(table, name) for name in COMPARED},
    }
    indicators = {}
    for name, difference in differences.items():
        indicators[f"difference/{name}"] = covers(difference.ci, true_values[name, "new"] - true_values[name, "old"])
        indicators[f"power/{name}"] = shows_improvement(difference.ci)
    for model in ("old", "new"):
        model_estimates = {name: getattr(differences[name], model) for name in [*differences][:2]}
        model_estimates |= {name: getattr(getattr(table, model), name) for name in RATIOS}
        indicators |= {f"{model}/{name}": covers(e.ci, true_values[name, model]) for name, e in model_estimates.items()}
    return indicators


def _run_selected_cutoff_trial(rng, n, rate):
    y, _, score = simulated.make_cohort(n, rng, rate, EFFECT)
    indicators = {}
    for name, min_specificity in (("Youden", None), ("specificity 0.8", 0.8)):
        selection = rc.select_cutoff(y, score, min_specificity=min_specificity)
        table = rc.classification_metrics(y, score, cutoff=selection)
        sensitivity, specificity = get_population(rate, EFFECT).compute_rates("new", selection.cutoff)
        values = (sensitivity, specificity, sensitivity / (1 - specificity), (1 - sensitivity) / specificity)
        for measure, value in zip((*COMPARED[:2], *RATIOS), values, strict=True):
            indicators[name, measure] = covers(getattr(table, measure).ci, value)
    return indicators


def main(repeats):
    differences, model_coverage = {}, {}
    for design, n, rate in SCENARIOS:
        rates = simulate_percentages(_run_trial, repeats, design, n, rate, _compute_true_values(rate))
        parts = {}
        for key, value in rates.items():
            part, name = key.split("/")
            parts.setdefault(part, {})[name] = value
        differences[design, n, rate] = {
            name: f"{coverage:.1f} ({parts['power'][name]:.0f})" for name, coverage in parts["difference"].items()
        }
        model_coverage[design, n, rate] = {
            name: min(coverage, parts["new"][name]) for name, coverage in parts["old"].items()
        }
    labels = ["design", "n", "event rate"]
    print_table("Coverage (%) of 95% intervals for differences, and (power)", differences, labels)
    print_table("Coverage (%) of each model's own 95% intervals, the lower of the two", model_coverage, labels)
    rates = simulate_percentages(_run_selected_cutoff_trial, repeats, 125, 0.2)
    rules = {}
    for (rule, measure), coverage in rates.items():
        rules.setdefault((rule,), {})[measure] = coverage
    print_table("Coverage (%) at a cut-off selected on the same 125 rows", rules, ["selected by"])
