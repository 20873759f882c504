"""What many threads would gain: a calculation, from tasks that are timed one by one on one thread.

The work is divided as for that many threads. Each task goes to the thread that is free first, and
a step lasts until its last task ends. Time outside tasks counts as serial, and so does the share of
each step that holds the GIL. Memory bandwidth and the waking of threads are not modelled.
"""

import contextlib
import ctypes
import heapq
import signal
from time import perf_counter
from unittest import mock

import numba
import numpy as np
from numba.extending import intrinsic
from numba.types import CPointer, ExternalFunction

import fastknn
from bench.targets import figure
from bench.timing import ROUNDS, figures
from fastknn.runtime import threads
from fastknn.search.workspaces import Workspaces

THREADS = 16
_GAIN = f"calculated gain of {THREADS} threads"
TARGETS = figure(f"{_GAIN}, fit", 9), figure(f"{_GAIN}, query", 13)
_SAMPLE_SECONDS = 0.0001


@intrinsic
def _as_pointer(typing, address):
    pointer = CPointer(numba.int64)
    return pointer(address), lambda context, builder, _, args: builder.inttoptr(
        args[0], context.get_value_type(pointer)
    )


@contextlib.contextmanager
def _gil_samples():
    """Counts of a timer's ticks: those without the GIL, and those with it.

    Python's own handlers run only once they have the GIL, so this one is compiled.
    """
    ticks = np.zeros(2, np.int64)
    address, holds_gil = ticks.ctypes.data, ExternalFunction("PyGILState_Check", numba.intc())

    @numba.cfunc("void(intc)")
    def tick(_):
        _as_pointer(address)[holds_gil()] += 1

    ctypes.CDLL(None).signal(signal.SIGALRM, tick.ctypes)
    signal.setitimer(signal.ITIMER_REAL, _SAMPLE_SECONDS, _SAMPLE_SECONDS)
    try:
        yield ticks
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)


def _longest_path(durations, workers):
    free_at = [0.0] * workers
    for seconds in durations:
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at)


class _Calculator:
    """Stands in for the pool of threads."""

    def __init__(self, ticks):
        self._ticks, self._in_task, self._loans = ticks, False, []
        self.steps = []  # Function, tasks, seconds, share under the GIL, and seconds saved.

    @contextlib.contextmanager
    def standing_in(self):
        give_back = Workspaces.give_back

        def give_back_late(*loan):
            """Tasks that would run side by side cannot hand a workspace on to each other."""
            self._loans.append(loan)
            while len(self._loans) >= (THREADS if self._in_task else 1):
                give_back(*self._loans.pop(0))

        with (
            mock.patch.object(threads, "_share", self.share),
            mock.patch.object(Workspaces, "give_back", give_back_late),
        ):
            yield

    def share(self, function, tasks, workers):
        if self._in_task:
            return [function(task) for task in tasks]
        self._in_task, before, durations, results = True, self._ticks.copy(), [], []
        for task in tasks:
            start = perf_counter()
            results.append(function(task))
            durations.append(perf_counter() - start)
        self._in_task, (free, held) = False, self._ticks - before
        self._loans.clear()
        serial = held / (free + held) if free else 1.0
        saved = (1 - serial) * (sum(durations) - _longest_path(durations, workers))
        self.steps.append((function, len(tasks), sum(durations), serial, saved))
        return results


def calculate(call):
    """Seconds of `call(1)`, calculated seconds of `call(THREADS)`, and the latter's steps."""
    call(THREADS)
    alone, shared = [], []
    with _gil_samples() as ticks:  # Its cost is in both times.
        for _ in range(ROUNDS):
            calculator = _Calculator(ticks)
            with calculator.standing_in():
                alone.append(_seconds(call, 1))
                seconds = _seconds(call, THREADS)
            shared.append((seconds - sum(step[-1] for step in calculator.steps), calculator.steps))
    return min(alone), *min(shared, key=lambda round: round[0])


def _seconds(call, n_jobs):
    start = perf_counter()
    result = call(n_jobs)  # noqa: F841 Freeing it is not timed.
    return perf_counter() - start


def many_threads(contender, split, k=10, **options):
    def fit(n_jobs):
        return fastknn.Index(split.X, split.metric, n_jobs=n_jobs, **options)

    def query(n_jobs):
        index.n_jobs = n_jobs
        return index.query(split.Q, k)

    index = fit(None)
    fits, queries = calculate(fit)[:2], calculate(query)[:2]
    return figures([(fits[0], queries[0])]) | {
        f"{_GAIN}, {step}": alone / shared
        for step, (alone, shared) in [("fit", fits), ("query", queries)]
    }
