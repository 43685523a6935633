"""CPU time and held-out C of a lasso Cox model with its inner cross-validation, beside R's cv.glmnet.

python -m evidence.benchmarks.penalised [--rows 20000] [--markers 1000] [--rscript R/bin/Rscript]

The simulated cohort has 10 unpenalised covariates and 7% events, and as many rows are held out. The markers are
correlated in blocks of 10, and 20 of them affect the hazard. Both programs use 10 folds and one thread. cv.glmnet
has 50 penalties, half its default. The time of riskcompare includes reading and checking the table.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import riskcompare as rc
from riskcompare.comparison.development import read_model
from riskcompare.data.table import read_table

N_COVARIATES, N_CAUSAL = 10, 20


def simulate_cohort(rng, n_rows, n_markers):
    """Return the covariates and markers as columns, the follow-up times and the event indicator."""
    covariates, blocks = rng.normal(size=(N_COVARIATES, n_rows)), rng.normal(size=(n_markers // 10 + 1, n_rows))
    markers = 0.8 * rng.normal(size=(n_markers, n_rows)) + 0.6 * blocks[np.arange(n_markers) // 10]
    markers += 0.1 * covariates.sum(axis=0)
    effects = np.linspace(0.25, 0.05, N_CAUSAL) * (-1) ** np.arange(N_CAUSAL)
    predictor = 0.25 * covariates.sum(axis=0) + effects @ markers[rng.choice(n_markers, N_CAUSAL, replace=False)]
    event_time, censoring = rng.exponential(170 * np.exp(-predictor)), rng.uniform(5, 10, n_rows)
    return np.vstack([covariates, markers]).T, np.minimum(event_time, censoring), event_time < censoring


def run_riskcompare(X, follow_up, event, n_rows):
    """Return the CPU seconds, the penalty, the number of selected markers and the held-out scores."""
    spec = rc.PenalisedRegression(range(N_COVARIATES), range(N_COVARIATES, X.shape[1]))
    model, frame = read_model("lasso", spec, 0), pd.DataFrame(X)
    for size in (min(n_rows, 500), n_rows):  # The first fit loads the lazy imports.
        start = time.process_time()
        table, y = read_table("X", frame[:size]), rc.Survival(follow_up[:size], event[:size], horizon=5)
        model.check_inputs([table], y)
        fit = model.fit(table, y)
    return time.process_time() - start, fit.penalty, len(fit.medians), fit.predict_risk(frame[n_rows:])


def run_glmnet(X, follow_up, event, n_rows, rscript):
    with tempfile.TemporaryDirectory() as directory:
        np.column_stack([X, follow_up, event]).tofile(path := f"{directory}/cohort.bin")
        command = [rscript, Path(__file__).with_suffix(".R"), path, str(n_rows), str(X.shape[1])]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        stdout = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=environment).stdout
    values = np.array(stdout.split(), dtype=float)
    return *values[:3], values[3:]


def main(n_rows, n_markers, rscript):
    _, follow_up, event = data = simulate_cohort(np.random.default_rng(0), 2 * n_rows, n_markers)
    results = {"riskcompare": run_riskcompare(*data, n_rows), "cv.glmnet": run_glmnet(*data, n_rows, rscript)}
    y_test = rc.Survival(follow_up[n_rows:], event[n_rows:])
    rows = [
        (name, round(seconds, 1), round(penalty, 5), count, round(rc.concordance(y_test, scores).estimate, 4))
        for name, (seconds, penalty, count, scores) in results.items()
    ]
    speed_up = results["cv.glmnet"][0] / results["riskcompare"][0]
    print(
        f"**Lasso Cox: {n_markers:,} markers, {n_rows:,} simulated rows, {event.mean():.0%} events; "
        f"{speed_up:.1f} times as fast**\n"
    )
    columns = ["program", "CPU seconds", "penalty", "markers selected", "held-out C"]
    print(pd.DataFrame(rows, columns=columns).to_markdown(index=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--markers", type=int, default=1000)
    parser.add_argument("--rscript", default="Rscript")
    arguments = parser.parse_args()
    main(arguments.rows, arguments.markers, arguments.rscript)
