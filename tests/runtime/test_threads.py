"""Threads, forks and interruptions."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import ThreadpoolController

from fastknn import Index
from fastknn.runtime.spans import shrinking_spans
from fastknn.runtime.threads import run, thread_count

X = np.random.default_rng(0).normal(size=(20_000, 10))


@pytest.mark.parametrize("algorithm", ["kd_tree", "kmeans"])
def test_eight_threads_share_an_index(algorithm):
    index = Index(X, algorithm=algorithm, n_jobs=2)
    expected = index.query(X[:400], 5)[1]
    spans = [slice(at, at + 1) for at in range(400)] + [slice(400)] * 8
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda span: index.query(X[span], 5)[1], spans)
        for span, rows in zip(spans, answers, strict=True):
            assert_array_equal(rows, expected[span])


def _search(_):
    return Index(X, algorithm="kmeans", n_jobs=2).query(X[:2000], 5)[1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_pool_after_a_parallel_query():
    expected = _search(0)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for rows in pool.map_async(_search, range(2)).get(timeout=100):
            assert_array_equal(rows, expected)


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
def test_ctrl_c_stops_a_call_on_half_a_million_rows(algorithm, n_jobs):
    rows = np.random.default_rng(0).normal(size=(500_000, 24)).astype(np.float32)
    index = Index(rows, algorithm=algorithm, n_jobs=n_jobs)
    expected = index.query(rows[:20], 3)[1]
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        index.query(None, 3)
    assert time.monotonic() - start < 5
    assert_array_equal(index.query(rows[:2], 3)[1], expected[:2])


def test_a_failure_drops_the_waiting_tasks():
    started = []

    def task(number):
        started.append(number)
        time.sleep(0.01)
        return 1 / (number - 1)

    with pytest.raises(ZeroDivisionError):
        run(task, range(1000), 2)
    assert len(started) < 500


def test_the_default_thread_count_obeys_the_environment(monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "4096")
    assert thread_count(None) == thread_count(-1) == joblib.cpu_count()
    monkeypatch.setenv("OMP_NUM_THREADS", "1,4")
    assert (thread_count(None), thread_count(3)) == (1, 3)


def test_the_default_thread_count_obeys_joblib():
    with joblib.parallel_config(n_jobs=7):
        assert (thread_count(None), thread_count(3)) == (7, 3)
    with joblib.parallel_config(n_jobs=1):
        assert thread_count(None) == 1
    with joblib.parallel_config(prefer="threads"):
        assert thread_count(None) == thread_count(None if "OMP_NUM_THREADS" in os.environ else -1)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinities")
def test_threads_follow_an_affinity_that_changes():
    everywhere, barrier = os.sched_getaffinity(0), threading.Barrier(2, timeout=60)

    def affinity(_):
        barrier.wait()
        return os.sched_getaffinity(0)

    assert run(affinity, range(2), 2) == [everywhere] * 2
    os.sched_setaffinity(0, {min(everywhere)})
    try:
        assert thread_count(None) == thread_count(-1) == 1
        assert run(affinity, range(2), 2) == [{min(everywhere)}] * 2
    finally:
        os.sched_setaffinity(0, everywhere)


def test_each_task_runs_once_however_threads_interleave():
    done, interval = [], sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        run(done.append, range(20_000), 8)
    finally:
        sys.setswitchinterval(interval)
    assert sorted(done) == list(range(20_000))


def test_a_limit_on_blas_that_overlaps_fits_is_neither_broken_nor_left_behind():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(30_000, 8)) @ rng.normal(size=(8, 200))
    blas = ThreadpoolController().select(user_api="blas")
    before = blas.info()
    with ThreadPoolExecutor(1) as pool:
        fits = pool.submit(lambda: [repr(Index(rows, algorithm="kmeans")) for _ in range(3)])
        while not fits.done():
            with blas.limit(limits=3):
                time.sleep(0.002)
                assert {library["num_threads"] for library in blas.info()} == {3}
    assert "PCA prefix" in fits.result()[0]
    assert blas.info() == before


@pytest.mark.parametrize("threads", [1, 2, 16, 500])
@pytest.mark.parametrize("count", [1, 300, 100_003])
def test_shrinking_spans_cover_all_items_and_keep_every_thread_busy(count, threads):
    spans = shrinking_spans(count, threads, 128)
    lengths = [span.stop - span.start for span in spans]
    assert [0, *np.cumsum(lengths)] == [*(span.start for span in spans), count]
    assert lengths == sorted(lengths, reverse=True)
    assert lengths[0] <= -(-count // threads)
    assert len(spans) <= (1 if threads == 1 else 6 * threads)
