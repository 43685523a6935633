"""Timing helpers shared with the peer subprocesses. Depends only on numpy."""

import time
import tracemalloc

import numpy as np

_WARMUP_TIMEOUT_SECONDS = 5.0  # warm-up is negligible for runs longer than this


def measure_min_time(function, seconds=1.0, min_runs=2, max_runs=500):
    """Return the minimum run time over ``seconds``, with at least ``min_runs`` runs unless slow."""
    times = []
    while len(times) < max_runs and sum(times) < (_WARMUP_TIMEOUT_SECONDS if len(times) < min_runs else seconds):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_peak_megabytes(function):
    """Return the result of ``function`` and its peak allocation."""
    tracemalloc.start()
    result, peak = function(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak / 1e6


def load_arrays(path):
    with np.load(path) as arrays:
        return dict(arrays)
