"""Type I error, power and coverage for strata, offsets, delayed entry, Fine-Gray models and extended scores."""

from functools import cache

import numpy as np
from scipy.special import expit

import riskcompare as rc

from . import estimators

N_STRATA, GOMPERTZ_RATE = 4, 0.05
# The design of `estimators.simulate_cohort`, and the base model's formula.
KINDS = {
    "Cox, strata and offset": ("Cox", "~ offset(0.5 * x0) + x1 + strata(centre)"),
    "logistic, offset": ("binary", "~ offset(0.5 * x0) + x1"),
    "delayed entry": ("Cox", "~ x0 + x1"),
    "Fine-Gray": ("competing", "~ x0 + x1"),
    "Cox, published score": ("Cox", None),
}


def simulate_cohort(kind, n, rate, marker_name, rng):
    table, outcome = estimators.simulate_cohort(KINDS[kind][0], n, rate, marker_name, rng)
    table["published"] = expit(0.9 * (table.x0 + table.x1) - 0.5)  # too high and too extreme
    table["centre"], table["age"] = rng.integers(N_STRATA, size=n), rng.uniform(50, 70, n)
    if kind not in ("Cox, strata and offset", "delayed entry"):
        return table, outcome
    time, status = outcome.follow_up.time, outcome.follow_up.cause
    if kind == "delayed entry":  # a Gompertz baseline hazard in age
        duration = np.log1p(GOMPERTZ_RATE * 6 * time * np.exp(-GOMPERTZ_RATE * (table.age - 60))) / GOMPERTZ_RATE
        return table, rc.Survival(table.age + duration, status, entry=table.age, horizon=3)
    return table, rc.Survival(time ** (0.5 + table.centre / 2) * (1 + table.centre / 3), status, horizon=1)


def build_model(kind, columns):
    if kind == "Cox, published score":
        return rc.Fixed("published", recalibrate="slope", add="~ " + " + ".join(columns) if columns else None)
    formula = " + ".join([KINDS[kind][1], *columns])
    return rc.FineGray(formula) if kind == "Fine-Gray" else formula


@cache
def get_test_cohort(kind, size, marker_name):
    return simulate_cohort(kind, 30_000, estimators.SIZES[size][1], marker_name, np.random.default_rng(1))


def run_trial(rng, scheme, kind, size, marker_name):
    markers = estimators.MARKERS[marker_name]
    data = simulate_cohort(kind, *estimators.SIZES[size], marker_name, rng)
    models = [build_model(kind, columns) for columns in (markers.old_columns, markers.new_columns)]
    result = rc.compare_estimators(*models, *data, validation=scheme, rng=rng, n_jobs=1)
    if marker_name != "real":
        return estimators.check_improvements(result)
    table, outcome = get_test_cohort(kind, size, marker_name)
    entry = {"entry": table.age.clip(data[0].age.min(), data[0].age.max())} if kind == "delayed entry" else {}
    risks = [model.predict_risk(table, **entry) for model in (result.models.old, result.models.new)]
    strata = table.centre if "strata" in kind else None
    return estimators.check_improvements(result) | estimators.check_intervals(result, outcome, risks, strata)


SCENARIOS = [("auto", kind, "n = 500", markers) for kind in KINDS for markers in estimators.KINDS]


def main(repeats):
    estimators.print_report(SCENARIOS, repeats, run_trial)
