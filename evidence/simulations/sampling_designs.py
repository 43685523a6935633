"""Type I error, power and coverage in stratified surveys, case-cohort and nested case-control samples.

Every sample is drawn with replacement from the simulated test cohort of `estimators`, whose values are the truth.
"""

from functools import cache

import numpy as np
from scipy.special import expit

import riskcompare as rc

from . import estimators
from .common import covers, print_table, simulate_percentages

N_STRATA, UNITS_PER_STRATUM = 15, 40
SUBCOHORT_FRACTION = 0.1
COHORT_SIZE = "5% of 3,000"


@cache
def get_survey_population(size, marker_name):
    """Return the test cohort, and its row indices by stratum and unit.

    Strata differ in size, x0 and the event rate; their units differ in the markers and the event rate.
    """
    table, outcome = estimators.get_test_cohort("binary", size, marker_name)
    y, noise = outcome.get_class_masks()[0], np.random.default_rng(2).normal(size=(2, len(table)))
    unit_key = (y + table.a + table.noise0).to_numpy() + 3 * noise[0]
    stops = np.linspace(1, 3, N_STRATA).cumsum()
    strata = np.split(np.argsort(y + table.x0.to_numpy() + 2 * noise[1]), (stops[:-1] / stops[-1] * len(y)).astype(int))
    return table, y, [np.array_split(rows[np.argsort(unit_key[rows])], UNITS_PER_STRATUM) for rows in strata]


def draw_survey(rng, size, marker_name):
    """Draw two units from each stratum, and equally many rows from each unit."""
    table, y, strata = get_survey_population(size, marker_name)
    rows_per_unit = round(estimators.SIZES[size][0] / (2 * N_STRATA))
    units = [stratum[i] for stratum in strata for i in rng.integers(UNITS_PER_STRATUM, size=2)]
    rows = np.concatenate([rng.choice(unit, rows_per_unit) for unit in units])
    stratum, group = np.divmod(np.arange(len(rows)) // rows_per_unit, 2)
    weight = np.repeat([len(unit) for unit in units], rows_per_unit)
    return table.iloc[rows], rc.Binary(y[rows], sample_weight=weight, groups=group, sampling_strata=stratum)


def draw_cohort(rng, size, marker_name):
    table, outcome = estimators.get_test_cohort("Cox", size, marker_name)
    rows = rng.integers(len(table), size=estimators.SIZES[size][0])
    return table.iloc[rows], outcome.follow_up.time[rows], outcome.follow_up.cause[rows] == 1


def draw_case_cohort(rng, size, marker_name, strata="subcohort"):
    """Follow the manual's recipe, or use other ``strata``."""
    table, time, is_case = draw_cohort(rng, size, marker_name)
    in_subcohort = np.arange(len(table)) < SUBCOHORT_FRACTION * len(table)
    weight = np.where(is_case, 1, in_subcohort / in_subcohort[~is_case].mean())
    if strata == "case status":  # of the sampled rows only
        table, time, is_case, weight = (values[weight > 0] for values in (table, time, is_case, weight))
    labels = {"subcohort": in_subcohort, "case status": is_case, "none": None}[strata]
    return table, rc.Survival(time, is_case, horizon=1, sample_weight=weight, sampling_strata=labels)


def draw_nested_case_control(rng, size, marker_name, n_controls=2):
    table, time, is_case = draw_cohort(rng, size, marker_name)
    is_sampled, exclusion_probability = is_case.copy(), np.ones(len(table))
    for case in np.flatnonzero(is_case):
        eligible = np.flatnonzero((time >= time[case]) & (np.arange(len(time)) != case))
        is_sampled[rng.choice(eligible, n_controls, replace=False)] = True
        exclusion_probability[eligible] *= 1 - n_controls / len(eligible)
    weight = 1 / np.where(is_case, 1, 1 - exclusion_probability)[is_sampled]
    return table[is_sampled], rc.Survival(time[is_sampled], is_case[is_sampled], horizon=1, sample_weight=weight)


DESIGNS = {"survey": (draw_survey, "binary"), "case-cohort": (draw_case_cohort, "Cox")}
FITTED_SCENARIOS = [
    ("auto", design, size, markers)
    for design, size in (("survey", "n = 500"), ("case-cohort", COHORT_SIZE))
    for markers in ("1 noise", "2 equal", "real")
]


def run_fitted_trial(rng, scheme, design, size, marker_name):
    draw_sample, population = DESIGNS[design]
    markers = estimators.MARKERS[marker_name]
    models = [estimators.BASE + columns for columns in (markers.old_columns, markers.new_columns)]
    result = rc.compare_estimators(*models, *draw_sample(rng, size, marker_name), validation=scheme, rng=rng, n_jobs=1)
    coverage = estimators.check_coverage(result, population, size, marker_name) if marker_name == "real" else {}
    return estimators.check_improvements(result) | coverage


def _estimate_fixed_risks(table, outcome, intercept, method):
    old, new = (expit(intercept + 0.6 * (table.x0 + table.x1 + effect * table.a)) for effect in (0, 1))
    settings = {"method": method, "in_sample": False}
    brier = rc.brier_difference(outcome, old, new, **settings)
    return {
        "AUC difference": rc.auc_difference(outcome, old, new, **settings),
        "IDI": rc.idi(outcome, old, new, **settings),
        "Brier difference": brier,
        "Brier": brier.new,
        "observed/expected": rc.calibration(outcome, new, method=method).observed_expected,
    }


@cache
def _get_true_values(population, size, intercept):
    estimates = _estimate_fixed_risks(*estimators.get_test_cohort(population, size, "real"), intercept, "wald")
    return {name: estimate.estimate for name, estimate in estimates.items()}


def run_fixed_trial(rng, design, strata, method):
    """Return whether each interval for fixed risks covers the population's value."""
    population, size, intercept = ("binary", "n = 500", -1) if design == "survey" else ("Cox", COHORT_SIZE, -3.3)
    if design == "case-cohort":
        sample = draw_case_cohort(rng, size, "real", strata)
    else:
        sample = (draw_survey if design == "survey" else draw_nested_case_control)(rng, size, "real")
    estimates = _estimate_fixed_risks(*sample, intercept, rc.Bootstrap(400) if method == "bootstrap" else method)
    return {name: covers(estimates[name].ci, v) for name, v in _get_true_values(population, size, intercept).items()}


FIXED_SCENARIOS = [
    *(("survey", "design", method) for method in ("auto", "bootstrap")),
    *(("case-cohort", strata, "auto") for strata in ("subcohort", "case status", "none")),
    ("case-cohort", "subcohort", "bootstrap"),
    ("nested case-control", "none", "auto"),
]


def main(repeats):
    rows = {scenario: simulate_percentages(run_fixed_trial, repeats, *scenario) for scenario in FIXED_SCENARIOS}
    print_table("Coverage (%) for fixed risks", rows, ["design", "sampling_strata", "method"])
    estimators.print_report(FITTED_SCENARIOS, repeats, run_fitted_trial)
