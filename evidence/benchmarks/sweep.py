"""Time and peak memory of every function x outcome x method x size x shape of data.

python -m evidence.benchmarks.sweep [--sizes 100 10000 1000000] [--csv FILE]
"""

import argparse
import inspect
import io
import subprocess
import sys
import tempfile
from functools import partial
from itertools import chain, product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import riskcompare as rc
from tests import simulated

from .timing import measure_min_time, measure_peak_megabytes

CUTOFFS = [0.05, 0.3]
FUNCTIONS = {
    "category_nri": partial(rc.category_nri, cutoffs=CUTOFFS),
    "category_nri, Youden": partial(rc.category_nri, cutoffs="youden"),
    "reclassification_table": partial(rc.reclassification_table, cutoffs=CUTOFFS),
    "diff_nri": rc.diff_nri,
    "idi": rc.idi,
    "median_improvement": rc.median_improvement,
    "roc_curve": rc.roc_curve,
    "auc": rc.auc,
    "auc_difference": rc.auc_difference,
    "auc_difference, partial": partial(rc.auc_difference, specificity=(0.8, 1)),
    "sensitivity_difference": partial(rc.sensitivity_difference, specificity=0.9),
    "concordance": rc.concordance,
    "concordance_difference": rc.concordance_difference,
    "select_cutoff": rc.select_cutoff,
    "youden_difference": rc.youden_difference,
    "classification_metrics": partial(rc.classification_metrics, cutoff=0.05),
    "average_precision_difference": rc.average_precision_difference,
    "brier_difference": rc.brier_difference,
    "net_benefit_difference": partial(rc.net_benefit_difference, threshold=0.05),
    "decision_curve": rc.decision_curve,
    "calibration": rc.calibration,
    "sample_size": partial(rc.sample_size, difference=0.05),
    "compare_models": rc.compare_models,
}

# Event rate, and whether risks are tied. The slow cases take only the first two.
SHAPES = ((0.4, False), (0.06, True), (0.06, False), (0.4, True))
LARGE_SAMPLE_SIZE, MAX_FITTED_ROWS = 100_000, 100_000


def get_resample_count(n):
    return 1000 if n < LARGE_SAMPLE_SIZE else 20


def profile_call(call, n):
    """Return milliseconds and, for a large sample, the peak allocation in megabytes."""
    if n < LARGE_SAMPLE_SIZE:
        return 1000 * measure_min_time(call, 0.005, min_runs=1), np.nan
    # Tracing slows only the calls that are mostly Python.
    seconds, peak = measure_peak_megabytes(partial(measure_min_time, call, max_runs=1))
    return 1000 * seconds, peak


def get_scenarios(n):
    if n < LARGE_SAMPLE_SIZE:
        return product(simulated.DESIGNS, SHAPES)
    return [("binary", SHAPES[0]), ("binary", SHAPES[3]), ("censored", SHAPES[0])]


def iter_measure_timings(n):
    for design, (rate, tied) in get_scenarios(n):
        outcome, *risks = simulated.make_study(design, n, rng=21, rate=rate, effect=1.1)
        old, new = (risk.round(2).clip(0.01, 0.99) if tied else risk for risk in risks)
        for name, function in FUNCTIONS.items():
            if design == "km" and "nri" not in name and name != "compare_models":
                continue
            parameters = inspect.signature(function).parameters
            data = (outcome, old, new) if "risk_old" in parameters else (outcome, new)
            methods = {"auto": {}}
            if "method" in parameters and (rate, tied) in SHAPES[:2]:
                methods["bootstrap"] = {"method": rc.Bootstrap(get_resample_count(n))}
            for method, settings in methods.items():
                call = partial(function, *data, **settings)
                yield name, design, method, n, rate, tied, *profile_call(call, n)


def render_plot(result):
    result.plot().figure.savefig(io.BytesIO(), format="png")
    plt.close("all")


def iter_output_calls(name, result, *methods):
    yield f"{name}: printing", partial(str, result)
    for method in methods:
        yield f"{name}.{method}()", getattr(result, method)
    yield f"{name}.plot(), to a PNG", partial(render_plot, result)


def iter_fitting_calls(n):
    """Yield calls of regressions on 5 against 6 columns, explanations and transformers."""
    table, outcomes, old, new = simulated.make_marker_table(2 * n, rng=22, effect=0.5, base=5)
    (X, y), external_data = (table[:n], outcomes[:n]), (table[n:], outcomes[n:])
    compare = partial(rc.compare_estimators, old, new, X)
    time, status = simulated.make_follow_up(y, np.random.default_rng(23))
    yield "compare_estimators", partial(compare, y)
    yield "compare_estimators, Cox", partial(compare, rc.Survival(time, status, horizon=5))
    yield "compare_estimators, cv", partial(compare, y, validation="cv")
    yield "compare_estimators, held-out", partial(compare, y, validation=external_data)
    settings = {"validation": "apparent", "method": rc.Bootstrap(get_resample_count(n))}
    yield "compare_estimators, apparent", partial(compare, y, **settings)
    yield ("validate", partial(rc.validate, {"old": old, "new": new}, (X, y), {"other": external_data}))
    models = [rc.with_columns(LogisticRegression(), columns).fit(X, y) for columns in (old, new)]
    yield "with_columns, fitted", lambda: rc.with_columns(LogisticRegression(), new).fit(X, y)
    yield "BlankOutliers", partial(rc.BlankOutliers().fit_transform, X)
    yield "DropMissing", partial(rc.DropMissing().fit_transform, X)
    yield "outcomes_at", partial(rc.outcomes_at, time, status, horizons=[1, 3, 5])
    n_explained = min(n, 1000)
    yield "explain, up to 1,000 rows", partial(rc.explain, models[1], X[:n_explained])
    improvement = partial(rc.explain_improvement, *models, X[:n_explained], y[:n_explained])
    yield "explain_improvement, up to 1,000 rows", improvement


def iter_result_calls(n):
    """Yield calls that take several models, a result or a table of counts."""
    y, old, new = simulated.make_cohort(n, rng=24)
    risks = {"old": old, "new": new, "mean": (old + new) / 2}
    compare_many = partial(rc.compare_many, y, risks, reference="old")
    yield "compare_many, 3 models", compare_many
    comparisons = [rc.compare_models(y, old, new**power) for power in (0.98, 1, 1.02)]
    yield "pool, 3 comparisons", partial(rc.pool, comparisons)
    tables = np.array([[[3, 1], [1, 5]], [[6, 1], [2, 1]]]) * (n // 20)
    yield "nri_from_table", partial(rc.nri_from_table, *tables)
    yield "pencina_test", partial(rc.pencina_test, rc.nri_from_table(*tables))
    yield from iter_output_calls("Comparison", comparisons[1], "summary", "table", "methods", "to_frame")
    yield from iter_output_calls("Study", compare_many(), "summary", "table", "methods", "to_frame")


def iter_workflow_timings(sizes):
    sizes = sorted({min(n, MAX_FITTED_ROWS) for n in sizes})
    for _, call in chain(iter_fitting_calls(100), iter_result_calls(100)):
        call()  # so that no import is timed
    for n in sizes:
        for name, call in chain(iter_fitting_calls(n), iter_result_calls(n)):
            yield name, n, 1000 * measure_min_time(call, 0.005, min_runs=1)


def format_range(values):
    return " to ".join(dict.fromkeys(f"{float(f'{x:.2g}'):,g}" for x in (values.min(), values.max())))


def run_in_subprocess(code):
    """Run ``code`` in a new interpreter and return the number that it prints."""
    return float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)


def measure_import_ratio():
    """Return the import time relative to numpy and scipy.special, with bytecode cached."""
    with tempfile.TemporaryDirectory() as compiled:
        code = (
            f"import sys, time; sys.dont_write_bytecode, sys.pycache_prefix = False, {compiled!r};"
            "t = time.perf_counter(); import {}; print(time.perf_counter() - t)"
        )
        modules = ("riskcompare", "numpy, scipy.special")
        runs = [[run_in_subprocess(code.format(module)) for module in modules] for _ in range(10)]
    return np.divide(*np.min(runs, axis=0))


def measure_peak_memory(outcome, settings=""):
    """Return the peak process memory in GB at 10 million rows, including the inputs."""
    censored = (
        "time = g.exponential(5 / -np.log1p(-new)); lost = g.exponential(11, 10**7);"
        "status = time < lost; time = np.minimum(time, lost); del lost;"
        "y = rc.Survival(time, status, horizon=5)"
    )
    y = censored if outcome == "censored" else "y = g.random(10**7) < new"
    return run_in_subprocess(
        "import resource, numpy as np, riskcompare as rc; g = np.random.default_rng(0);"
        "old = g.beta(2, 6, 10**7); new = old ** g.uniform(0.7, 1.4, 10**7);"
        f"{y}; rc.compare_models(y, old, new{settings});"
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9)"
    )


def print_table(title, results):
    table = results.pivot_table("ms", "function", "n", format_range, sort=False).add_prefix("n = ")
    if "mb" in results and results.mb.notna().any():
        table["peak MB, largest n"] = results.groupby("function").mb.max().round().astype(int)
    print(f"**{title}**\n\n{table.to_markdown(disable_numparse=True)}\n")


def print_report(results):
    for method in ("auto", "bootstrap"):
        print_table(f"Milliseconds, `{method}`: fastest to slowest case", results[results.method == method])
    shapes = results.groupby(["function", "design", "method", "n"]).ms
    worst = (shapes.max() / shapes.median()).sort_values().tail(1)
    name, design, method, n = worst.index[0]
    print(
        f"The slowest shape of data takes at most {worst.item():.1f} times as long as the median "
        f"shape ({name}, {design}, {method}, n = {n:,}).\n"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 10_000, 1_000_000])
    parser.add_argument("--csv", help="write every case here")
    arguments = parser.parse_args()
    plt.switch_backend("agg")
    print(f"Import time against numpy and scipy.special: {measure_import_ratio():.2f}x\n")
    for case in (("binary", ""), ("binary", ", method=rc.Bootstrap(8)"), ("censored", "")):
        call = f"{case[0]} `compare_models(y, old, new{case[1]})`"
        print(f"Peak process memory of {call} at n = 1e7: {measure_peak_memory(*case):.2f} GB\n")
    labels = ["function", "design", "method", "n", "event rate", "tied", "ms", "mb"]
    results = pd.DataFrame(chain.from_iterable(map(iter_measure_timings, arguments.sizes)), columns=labels)
    if arguments.csv:
        results.to_csv(arguments.csv, index=False)
    print_report(results)
    others = pd.DataFrame(iter_workflow_timings(arguments.sizes), columns=["function", "n", "ms"])
    print_table("Milliseconds, fitted models and results", others)
