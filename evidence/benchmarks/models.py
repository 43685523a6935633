"""Run times of stratified Cox models, Fine-Gray models and models with a large factor, measured in one run.

python -m evidence.benchmarks.models --python313 ENVIRONMENT/bin/python [--rscript R/bin/Rscript]

ENVIRONMENT needs evidence/benchmarks/requirements-python313.txt, and R needs survival. All cohorts are simulated.
The peers' loops only fit the models, and are scaled from 10 resamples.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import riskcompare as rc
from riskcompare.comparison.development import read_model
from riskcompare.data.table import read_table
from riskcompare.inference.bootstrap import resample_counts
from riskcompare.inference.options import check_options

from .peers import BOOTSTRAP_1000, print_peer_table, print_relative_table, run_python_peer, run_r_peer
from .timing import measure_min_time, measure_peak_megabytes

COVARIATES = [f"x{i}" for i in range(10)]
HORIZON = 5


def simulate_cohort(n, level_count=22):
    """Return covariates, a site, a published score, an entry age, and follow-up with 20% events of cause 1."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n, 10)), columns=COVARIATES)
    X = X.assign(site=rng.integers(level_count, size=n), score=rng.normal(0, 0.3, n), entry=rng.uniform(40, 70, n))
    predictor = 0.2 * X[COVARIATES].sum(axis=1) + X.score + rng.normal(0, 0.3, level_count)[X.site]
    times = np.array([rng.uniform(1, 12, n), rng.exponential(30 * np.exp(-predictor)), rng.exponential(40, n)])
    return X.assign(time=times.min(axis=0), status=times.argmin(axis=0))


def build_formulas(*shared_terms):
    return ["~ " + " + ".join([*covariates, *shared_terms]) for covariates in (COVARIATES[:-1], COVARIATES)]


def fit_stratified_model(X):
    outcome = rc.Survival(X.entry + X.time, X.status == 1, entry=X.entry, horizon=HORIZON)
    return read_model("new", build_formulas("strata(site)")[1], 0).fit(read_table("X", X), outcome)


def prepare_stratified_models(X):
    return build_formulas("strata(site)", "offset(score)"), rc.Survival(X.time, X.status == 1, horizon=HORIZON)


def compare_stratified_models(X, method=BOOTSTRAP_1000):
    formulas, outcome = prepare_stratified_models(X)
    return rc.compare_estimators(*formulas, X, outcome, method=method)


def refit_stratified_models(X, method=BOOTSTRAP_1000):
    """Compute what the loop of coxph.fit does: the linear predictors of each resample, and no risk or measure."""
    formulas, outcome = prepare_stratified_models(X)
    fits = [read_model("new", formula, 0).fit(read_table("X", X), outcome).training_fit for formula in formulas]

    def run_refits(counts):
        return np.hstack([fit.predictors[0].refit(counts)[1] for fit in fits])

    resample_counts(fits[0].design, run_refits, check_options(method, 0.95), is_expensive=True)


def compare_fine_gray_models(X, method=BOOTSTRAP_1000):
    outcome = rc.Survival(X.time, X.status, horizon=HORIZON, competing=2)
    return rc.compare_estimators(*map(rc.FineGray, build_formulas()), X, outcome, method=method)


def iter_peer_timings(run_peer, run_r):
    X = simulate_cohort(500_000)
    arrays = {name: X[name].to_numpy() for name in ("time", "status", "entry", "site")}
    peer_seconds = run_peer("survival_cox", x=X[COVARIATES].to_numpy(), **arrays)
    seconds = measure_min_time(partial(fit_stratified_model, X))
    yield "one Cox fit, 22 strata, delayed entry", len(X), "survival (PyPI)", seconds, peer_seconds, 2
    X = simulate_cohort(20_000)
    peer_seconds, label = 1000 * run_r("models.R", X), "1,000 refits, every measure"
    for work, function in ((label, compare_stratified_models), ("1,000 refits alone", refit_stratified_models)):
        yield (
            f"stratified Cox, {work}",
            len(X),
            "coxph.fit loop",
            measure_min_time(partial(function, X)),
            peer_seconds,
            10,
        )
    peer_seconds = run_peer("comprisk_refits", x=X[COVARIATES].to_numpy(), time=X.time, status=X.status, resamples=10)
    seconds = measure_min_time(partial(compare_fine_gray_models, X))
    yield f"Fine-Gray, {label}", len(X), "comprisk loop", seconds, 100 * peer_seconds, 10


def prepare_factor_comparisons(n, level_count):
    """Return a Cox and a logistic comparison that add a factor of ``level_count`` levels."""
    X = simulate_cohort(n, level_count)
    outcomes = rc.Survival(X.time, X.status == 1, horizon=HORIZON), X.status == 1
    return [partial(rc.compare_estimators, "~ x0", "~ x0 + C(site)", X, outcome) for outcome in outcomes]


def prepare_rare_level_comparisons(n):
    """Return logistic comparisons that add a rounded normal marker as a factor, and as many balanced levels."""
    rng = np.random.default_rng(0)
    marker = rng.normal(size=n).round(1)
    X = pd.DataFrame({"age": rng.normal(size=n), "rare": marker, "balanced": rng.integers(len({*marker}), size=n)})
    y = rng.random(n) < expit(marker - 1)
    return [partial(rc.compare_estimators, "~ age", f"~ age + C({name})", X, y) for name in ("rare", "balanced")]


def iter_relative_timings():
    seconds = map(measure_min_time, prepare_factor_comparisons(10_000, 300))
    yield "Cox comparison, n = 10,000, 300 levels", "the logistic one", *seconds, "3x"
    seconds = map(measure_min_time, prepare_rare_level_comparisons(3000))
    yield "logistic comparison, n = 3,000, rare levels", "balanced levels", *seconds, "1.5x"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python313", required=True, help="interpreter for survival and comprisk")
    parser.add_argument("--rscript", default="Rscript")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run_peer = partial(run_python_peer, arguments.python313, Path(scratch))
        print_peer_table(iter_peer_timings(run_peer, partial(run_r_peer, arguments.rscript, Path(scratch))))
    print_relative_table(iter_relative_timings())
    _, peak = measure_peak_megabytes(prepare_factor_comparisons(20_000, 400)[0])
    print(f"Peak allocation of a Cox comparison, n = 20,000, 400 levels: {peak:,.0f} MB (at most 1,000)")
