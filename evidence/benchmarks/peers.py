"""Run times of riskcompare relative to peer libraries, measured in one run.

python -m evidence.benchmarks.peers --python313 ENVIRONMENT/bin/python [--rscript R/bin/Rscript]

The running interpreter needs evidence/benchmarks/requirements.txt, and ENVIRONMENT needs
evidence/benchmarks/requirements-python313.txt. R needs riskRegression and rms.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

import riskcompare as rc
from riskcompare.comparison.development import read_model
from riskcompare.data.table import read_table
from tests import simulated

from .timing import measure_min_time

CUTOFFS, BOOTSTRAP_1000 = [0.1, 0.3], rc.Bootstrap(1000)
PYTHON313_PEERS = ("rapidstats_auc", "dcurves_gap", "survival_cox", "comprisk_refits")


@cache
def make_cohort(n):
    y, old, new = simulated.make_cohort(n, rng=11)
    time, status = simulated.make_follow_up(y, np.random.default_rng(12))
    return {"y": y, "old": old, "new": new, "time": time, "status": status}


def time_binary(function, n, **options):
    data = make_cohort(n)
    return measure_min_time(partial(function, data["y"], data["old"], data["new"], **options))


def time_censored(function, n, **options):
    data = make_cohort(n)
    outcome = partial(rc.Survival, data["time"], data["status"], horizon=5)
    return measure_min_time(lambda: function(outcome(), data["old"], data["new"], **options))


def run_and_parse_number(*command):
    return float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()[-1])


def time_refits(x, y, resamples):
    columns = list(range(x.shape[1]))
    settings = {"validation": "apparent", "method": rc.Bootstrap(resamples)}
    return measure_min_time(lambda: rc.compare_estimators(columns[:-1], columns, x, y, **settings))


def time_validation_study(models):
    """Return the seconds for `validate`, and for the same fits and predictions in a loop."""
    table, y, _, _ = simulated.make_marker_table(3700, noise=10, effect=0.6, base=10)
    X, external_cohorts, folds = (table[:1500], {"other": (table[1500:], y[1500:])}, StratifiedKFold(10))

    def run_fits():
        for model in models.values():
            for train, test in folds.split(X, y[:1500]):
                model.fit(X.iloc[train], y[train])
                model.predict_proba(X.iloc[train]), model.predict_proba(X.iloc[test])
            model.fit(X, y[:1500])
            model.predict_proba(X), model.predict_proba(table[1500:])

    seconds = measure_min_time(lambda: rc.validate(models, (X, y[:1500]), external_cohorts, internal=folds), 3)
    return seconds, measure_min_time(run_fits, 3)


def run_python_peer(python313, data_directory, name, **arrays):
    python = python313 if name in PYTHON313_PEERS else sys.executable
    np.savez(data_directory / "data.npz", **arrays)
    return run_and_parse_number(python, "-m", "evidence.benchmarks.peer", name, data_directory / "data.npz")


def run_r_peer(rscript, data_directory, script, data):
    pd.DataFrame(data).to_csv(data_directory / "data.csv", index=False)
    return run_and_parse_number(rscript, Path(__file__).with_name(script), data_directory / "data.csv")


def compare_with_dcurves(run_peer):
    data = make_cohort(1000)
    curve = rc.decision_curve(data["y"], data["old"], data["new"])
    return run_peer("dcurves_gap", **data, thresholds=curve.thresholds, net_benefit=curve.new)


def iter_peer_timings(run_peer, rscript, data_directory):
    for n, target in ((1000, 50), (100_000, 500)):
        seconds = time_binary(rc.category_nri, n, cutoffs=CUTOFFS, method=BOOTSTRAP_1000)
        yield ("NRI bootstrap", n, "more-metrics", seconds, run_peer("more_metrics_nri", **make_cohort(n)), target)
    for n in (10_000, 100_000):
        seconds = time_binary(rc.idi, n, method=BOOTSTRAP_1000)
        yield ("IDI bootstrap", n, "more-metrics", seconds, run_peer("more_metrics_idi", **make_cohort(n)), 15)
    peer_seconds = run_peer("more_metrics_one_idi", **make_cohort(100))
    yield ("IDI with its intervals", 100, "more-metrics, no error", time_binary(rc.idi, 100), peer_seconds, 0.25)
    for n in (10_000, 100_000):
        seconds = measure_min_time(partial(rc.auc, make_cohort(n)["y"], make_cohort(n)["new"], method=BOOTSTRAP_1000))
        yield ("AUC bootstrap", n, "rapidstats", seconds, run_peer("rapidstats_auc", **make_cohort(n)), 10)
    n = 1_000_000
    delong_seconds = run_peer("mlstatkit_delong", **make_cohort(n))
    yield ("DeLong test", n, "MLstatkit", time_binary(rc.auc_difference, n, method="wald"), delong_seconds, 15)
    yield ("compare_models, Youden", n, "MLstatkit's DeLong", time_binary(rc.compare_models, n), delong_seconds, 1)
    seconds = time_binary(rc.compare_models, n, cutoffs=CUTOFFS)
    yield "compare_models, given cut-offs", n, "MLstatkit's DeLong", seconds, delong_seconds, 3
    peer_seconds = run_peer("more_metrics_nri", **make_cohort(10_000))
    seconds = time_censored(rc.category_nri, 10_000, cutoffs=CUTOFFS, method=BOOTSTRAP_1000)
    yield "censored NRI bootstrap", 10_000, "more-metrics, uncensored", seconds, peer_seconds, 2
    peer_seconds = run_peer("lifelines_concordance", **make_cohort(100_000))
    seconds = time_censored(rc.concordance_difference, 100_000)
    yield "C-index difference", 100_000, "lifelines, no error", seconds, peer_seconds, 20
    if rscript:
        peer_seconds = run_r_peer(rscript, data_directory, "concordance.R", make_cohort(n))
        seconds = time_censored(rc.concordance_difference, n)
        yield "C-index difference", n, "survival's concordancefit", seconds, peer_seconds, 5
        peer_seconds = run_r_peer(rscript, data_directory, "score.R", make_cohort(100_000))
        seconds = time_censored(rc.auc_difference, 100_000)
        yield "censored AUC difference", 100_000, "riskRegression", seconds, peer_seconds, 10
    table, y, _, _ = simulated.make_marker_table(2000, noise=1, effect=0.6, base=5)
    leukemia = rc.datasets.load_leukemia().to_numpy()
    for x, outcome, resamples, target in (
        (table.to_numpy(), y, 1000, 15),
        (leukemia[:, :3], leukemia[:, 3], 10_000, 50),
    ):
        peer_seconds = run_peer("statsmodels_refits", x=x, y=outcome, resamples=resamples)
        label = f"apparent, {resamples:,} refits"
        yield (label, len(x), "statsmodels loop", time_refits(x, outcome, resamples), peer_seconds, target)
    yield from iter_cox_timings(run_peer, rscript, data_directory)


def iter_cox_timings(run_peer, rscript, data_directory):
    table, y, old, new = simulated.make_marker_table(2000, effect=0.6, base=5)
    time, status = simulated.make_follow_up(y, np.random.default_rng(12))
    outcome, label = rc.Survival(time, status, horizon=5), "Cox, 1,000 refits, every measure"
    seconds = measure_min_time(partial(rc.compare_estimators, old, new, table, outcome, method=BOOTSTRAP_1000))
    seconds_for_20 = run_peer("lifelines_refits", x=table.to_numpy(), time=time, status=status, resamples=20)
    yield label, len(y), "lifelines loop, scaled from 20", seconds, 50 * seconds_for_20, 100
    if rscript:
        peer_seconds = run_r_peer(rscript, data_directory, "validate.R", table.assign(time=time, status=status))
        yield label, len(y), "rms validate", seconds, peer_seconds, 5


def iter_relative_timings():
    """Yield each workload's time, that of its unit operation, and the maximum target ratio."""
    table, y, old, new = simulated.make_marker_table(200_000, effect=0.6, base=5)
    seconds = measure_min_time(partial(rc.compare_estimators, old, new, table, y))
    fit_seconds = measure_min_time(partial(LogisticRegression().fit, table, y))
    yield "compare_estimators, n = 200,000", "one scikit-learn fit", seconds, fit_seconds, "40x"
    for levels in (100, 400):
        table, y, old, new = simulated.make_marker_table(5000, effect=0.6, base=5)
        table["site"] = [f"site {i}" for i in np.random.default_rng(0).integers(levels, size=5000)]
        old, new = [*old, "site"], [*new, "site"]
        seconds = measure_min_time(partial(rc.compare_estimators, old, new, table, y))
        model = read_model("new", new, 0)
        fit_seconds = measure_min_time(partial(model.fit, read_table("X", table), rc.Binary(y)))
        label = f"compare_estimators, n = 5,000, {levels} levels"
        yield label, "its own single fit", seconds, fit_seconds, "no growth"
    data, rng = make_cohort(100_000), np.random.default_rng(13)
    risks = {f"new {i}": data["new"] ** rng.uniform(0.8, 1.2, 100_000) for i in range(9)}
    risks["old"] = data["old"]
    seconds = measure_min_time(partial(rc.compare_many, data["y"], risks, reference="old"))
    pair_seconds = time_binary(rc.compare_models, 100_000)
    yield "compare_many, 10 models, n = 100,000", "one pair", seconds, pair_seconds, "6x"


def iter_scaling_timings():
    timers = {
        "compare_models, given cut-offs": partial(time_binary, rc.compare_models, cutoffs=CUTOFFS),
        "censored AUC difference": partial(time_censored, rc.auc_difference),
        "censored compare_models": partial(time_censored, rc.compare_models, cutoffs=CUTOFFS),
    }
    for label, timer in timers.items():
        small, large = timer(100_000), timer(1_000_000)
        yield label, f"{small:.3g}", f"{large:.3g}", f"{large / small:.1f}x"


def iter_overhead_timings():
    linear = {"ridge": LogisticRegression(alpha=10), "logistic": LogisticRegression(alpha=1e-6)}
    boosted = linear | {"boosting": HistGradientBoostingClassifier()}
    for label, models in (("two logistic models and boosting", boosted), ("two logistic models", linear)):
        seconds, loop_seconds = time_validation_study(models)
        yield label, f"{seconds:.3g}", f"{loop_seconds:.3g}", f"{seconds / loop_seconds:.2f}x"


def print_table(table_rows, header):
    print(pd.DataFrame(table_rows, columns=header).to_markdown(index=False, disable_numparse=True), "\n", flush=True)


def print_peer_table(timings):
    table_rows = []
    for label, n, name, seconds, peer_seconds, target in timings:
        ratio = f"{peer_seconds / seconds:,.{1 if peer_seconds > seconds else 2}f}x"
        table_rows.append((label, f"{n:,}", name, f"{seconds:.3g}", f"{peer_seconds:.3g}", ratio, f"{target}x"))
    print_table(table_rows, ["work", "n", "peer", "ours (s)", "peer (s)", "ratio", "target"])


def print_relative_table(timings):
    table_rows = [
        (label, unit, f"{seconds:.3g}", f"{unit_seconds:.3g}", f"{seconds / unit_seconds:.1f}x", limit)
        for label, unit, seconds, unit_seconds, limit in timings
    ]
    print_table(table_rows, ["work", "beside", "ours (s)", "that (s)", "times as long", "at most"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python313", required=True, help="interpreter for rapidstats and dcurves")
    parser.add_argument("--rscript")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        peer = partial(run_python_peer, arguments.python313, Path(scratch))
        gap = compare_with_dcurves(peer)
        print_peer_table(iter_peer_timings(peer, arguments.rscript, Path(scratch)))
    print_relative_table(iter_relative_timings())
    print_table(iter_scaling_timings(), ["growth with n", "100,000 (s)", "1,000,000 (s)", "ratio"])
    print_table(iter_overhead_timings(), ["`validate` with", "ours (s)", "plain loop (s)", "ratio"])
    print(f"Largest difference from the decision curve of dcurves: {gap:.1g}")
