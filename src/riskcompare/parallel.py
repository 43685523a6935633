"""Thread-parallel execution of independent tasks, with a progress bar for long runs."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from numbers import Integral
from typing import Any
lazy from concurrent.futures import ThreadPoolExecutor

lazy from joblib import cpu_count
lazy from threadpoolctl import ThreadpoolController
lazy from tqdm import tqdm

_MAX_QUEUED_TASKS = 256
_PROGRESS_DELAY_SECONDS = 2
_BLAS_LOCK = threading.Lock()


def check_n_jobs(n_jobs: object) -> None:
    if n_jobs is None:
        return
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral):
        raise TypeError(f"n_jobs must be a whole number or None; got {n_jobs!r}.")
    if n_jobs == 0:
        raise ValueError("n_jobs must be positive, -1 for every CPU, or None; got 0.")


def count_workers(n_jobs: int | None) -> int:
    """Resolve ``n_jobs``. ``None`` means all available CPUs, capped by ``OMP_NUM_THREADS``."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    n_cpus: int = cpu_count()
    if n_jobs is not None:
        return max(n_cpus + 1 + n_jobs, 1)
    omp_limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(n_cpus, int(omp_limit)) if omp_limit.isdigit() and int(omp_limit) > 0 else n_cpus


def track_progress[T](items: Iterable[T], total: int, label: str) -> Iterable[T]:
    """Wrap ``items`` in a delayed progress bar, in terminals and notebooks only."""
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    if not (is_terminal or "ipykernel" in sys.modules):
        return items
    bar_format = "{l_bar}{bar}| {elapsed}<{remaining}"
    return tqdm(items, label, total, leave=False, delay=_PROGRESS_DELAY_SECONDS, bar_format=bar_format)


@cache
def _get_blas_controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread. Only one thread at a time can limit OpenBLAS, so enter this before starting workers."""
    with ExitStack() as stack:
        # A thread that finds another's limit must not restore that limit after the other has lifted it.
        with _BLAS_LOCK:
            if any(library.num_threads != 1 for library in _get_blas_controller().lib_controllers):
                stack.enter_context(_get_blas_controller().limit(limits=1))
        yield


def _map_in_order[T](task: Callable[[int], T], n_tasks: int, n_workers: int) -> Iterator[T]:
    if n_workers == 1:
        yield from map(task, range(n_tasks))
        return
    pool = ThreadPoolExecutor(n_workers)
    try:
        yield from pool.map(task, range(n_tasks), buffersize=_MAX_QUEUED_TASKS)
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C waits for running tasks only


def run_tasks[T](task: Callable[[int], T], n_tasks: int, n_jobs: int | None, label: str, max_threads: int) -> list[T]:
    """Return ``[task(0), task(1), ...]``, computed in a thread pool."""
    n_workers = 1 if n_tasks == 1 else min(count_workers(n_jobs), n_tasks, max_threads)
    with single_blas_thread():
        return list(track_progress(_map_in_order(task, n_tasks, n_workers), n_tasks, label))
