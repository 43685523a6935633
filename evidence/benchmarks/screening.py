"""Time and memory of `screen_markers`, beside a loop over markers in R's survival and in statsmodels.

python -m evidence.benchmarks.screening [--markers 3000] [--peer-markers 30] [--rscript R/bin/Rscript]

The simulated cohort has 50,000 rows, 10 covariates and 7% events. One marker in ten is associated with the outcome.
The peers use one thread, and are timed by their CPU time.
"""

import argparse
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

import riskcompare as rc

from .timing import measure_peak_megabytes

N_ROWS, COVARIATES = 50_000, [f"x{i}" for i in range(10)]
_N_TRACED_MARKERS = 256  # The peak depends on the blocks in progress, and not on their total number.


def simulate_cohort(rng, n_markers):
    """Return a float32 table of covariates and markers, the follow-up times and the event indicator."""
    values, hidden = rng.standard_normal((10 + n_markers, N_ROWS), np.float32), rng.normal(size=N_ROWS)
    total = values[:10].sum(axis=0)
    values[10:] += 0.15 * total
    values[10::10] += 0.3 * hidden
    event_time, censoring = rng.exponential(170 * np.exp(-0.3 * total - 0.5 * hidden)), rng.uniform(5, 10, N_ROWS)
    X = pd.DataFrame(values.T, columns=[*COVARIATES, *(f"marker{i}" for i in range(n_markers))], copy=False)
    return X, np.minimum(event_time, censoring), event_time < censoring


def run_survival(X, follow_up, event, rscript):
    """Return the seconds a marker, and the last marker's coefficient and change in C."""
    with tempfile.TemporaryDirectory() as directory:
        X.assign(time=follow_up, status=event.astype(int)).to_csv(path := f"{directory}/cohort.csv", index=False)
        command = [rscript, Path(__file__).with_suffix(".R"), path]
        return [*map(float, subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split())]


@threadpool_limits.wrap(limits=1)
def run_statsmodels(X, event):
    x, markers = sm.add_constant(X[COVARIATES].to_numpy(float)), X.columns[10:]
    base = sm.Logit(event, x).fit(disp=False)
    base_auc, start = roc_auc_score(event, base.predict()), time.process_time()
    for marker in markers:
        fit = sm.Logit(event, np.column_stack([x, X[marker]])).fit(np.append(base.params, 0), disp=False)
        change = roc_auc_score(event, fit.predict()) - base_auc
    return (time.process_time() - start) / len(markers), fit.params[-1], change


def measure_screen(X, y):
    """Return the screen, its elapsed and CPU seconds, and its peak memory beyond the table in MB."""
    screen, markers = partial(rc.screen_markers, COVARIATES, X=X, y=y, transform=None), X.columns[10:]
    screen(markers[:1])  # Load the lazy imports.
    _, peak = measure_peak_megabytes(partial(screen, markers[:_N_TRACED_MARKERS]))
    start, cpu_start = time.perf_counter(), time.process_time()
    result = screen(markers)
    return result, time.perf_counter() - start, time.process_time() - cpu_start, peak


def main(n_markers, n_peer_markers, rscript):
    rng = np.random.default_rng(0)
    X, follow_up, event = simulate_cohort(rng, n_markers)
    peer_X, outcomes = X.iloc[:, : 10 + n_peer_markers], {"Cox": rc.Survival(follow_up, event), "logistic": event}
    peers = {"Cox": run_survival(peer_X, follow_up, event, rscript), "logistic": run_statsmodels(peer_X, event)}
    rows = []
    for missing in (0, 0.05):
        for marker in X.columns[10:] if missing else ():
            X[marker] = X[marker].mask(rng.random(N_ROWS) < missing)
        for model, y in outcomes.items():
            screen, elapsed, cpu, peak = measure_screen(X, y)
            row = {"model": model, "missing": f"{missing:.0%}", "seconds": elapsed, "extra MB": peak}
            row |= {"ms a marker": 1e3 * elapsed / n_markers, "CPU ms a marker": 1e3 * cpu / n_markers}
            if not missing:
                (peer_seconds, *expected), frame = peers[model], screen.to_frame().set_index("marker")
                actual = frame.loc[peer_X.columns[-1], ["coefficient", "delta_c"]].to_numpy(float)
                np.testing.assert_allclose(actual, expected, atol=1e-6)
                row |= {"peer's ms a marker": 1e3 * peer_seconds, "speed-up": peer_seconds * n_markers / elapsed}
            rows.append(row)
    print(f"**{n_markers:,} markers, {N_ROWS:,} simulated rows, {event.mean():.0%} events**\n")
    print(pd.DataFrame(rows).round(1).to_markdown(index=False).replace("nan", "  -"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markers", type=int, default=3000)
    parser.add_argument("--peer-markers", type=int, default=30)
    parser.add_argument("--rscript", default="Rscript")
    arguments = parser.parse_args()
    main(arguments.markers, min(arguments.peer_markers, arguments.markers), arguments.rscript)
