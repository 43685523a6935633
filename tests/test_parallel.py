"""The limit on BLAS threads holds in worker threads, and leaves the caller's settings unchanged."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import riskcompare as rc
from riskcompare.parallel import single_blas_thread
from riskcompare.screening import block, screen
from tests import simulated

TIMEOUT_SECONDS = 30


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def limit_and_get_counts(limit):
    with threadpool_limits(limit, "blas"):
        return get_blas_thread_counts()


@pytest.fixture
def two_blas_threads():
    with threadpool_limits(2, "blas"):
        yield


def test_another_thread_can_limit_blas_afterwards():
    limit_and_get_counts(2)
    with single_blas_thread():
        assert get_blas_thread_counts() == {1}
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limit_and_get_counts, 3).result() == {3}


def test_overlapping_threads_restore_the_limit(two_blas_threads):
    entered, released = Event(), Event()

    def hold_limit():
        with single_blas_thread():
            entered.set()
            released.wait(TIMEOUT_SECONDS)

    with ThreadPoolExecutor(1) as pool:
        with single_blas_thread():
            pool.submit(hold_limit)
            entered.wait(TIMEOUT_SECONDS)
        released.set()
    assert get_blas_thread_counts() == {2}


def test_screen_workers_use_one_blas_thread(two_blas_threads, monkeypatch):
    counts = set()

    def record_counts(*arguments):
        counts.update(get_blas_thread_counts())
        return block.screen_block(*arguments)

    monkeypatch.setattr(screen, "screen_block", record_counts)
    table, y, base, new = simulated.make_marker_table(200)
    rc.screen_markers(base, new[-1:], table, y, n_jobs=2)
    assert counts == {1} and get_blas_thread_counts() == {2}
