"""How many threads to use, and running serial kernels on them."""

import contextlib
import functools
import numbers
import os
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

# Not on first use: a child that is forked during another thread's import waits for it for ever.
import joblib

MOST_THREADS = 1024
# Work is counted in CPU cycles, roughly. Less than this does not repay waking a thread, and moving
# its data to another core's cache.
_LEAST_WORK = 2_500_000
# A task, or one call of a resumable kernel, should end after about this much, so Ctrl-C is seen.
TASK_WORK = 50_000_000
_SHOWN_WORK = 10 * TASK_WORK

_local = threading.local()


def check_n_jobs(n_jobs: object) -> None:
    """Raise unless `n_jobs` is None or a non-zero integer."""
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}")


def thread_count(n_jobs: int | None) -> int:
    """The threads that `n_jobs` stands for. Negative values count back from all cores."""
    if n_jobs is None:
        n_jobs = joblib.parallel.get_active_backend(prefer=None, require=None)[1]
    if n_jobs is not None and n_jobs > 0:
        return min(int(n_jobs), MOST_THREADS)
    cores = _cores(_affinity())
    if n_jobs is not None:
        return max(1, cores + 1 + int(n_jobs))
    caps = (os.environ.get(f"{name}_NUM_THREADS", "").split(",")[0] for name in ("OMP", "NUMBA"))
    return min([cores, *(int(cap) for cap in caps if cap.isdecimal() and int(cap))])


def settled_n_jobs(n_jobs: int | None, values: int) -> int | None:
    """`n_jobs` for all steps of a job on so many values. Finding the threads takes a while, so a
    job that will need them does it once."""
    return thread_count(n_jobs) if values > _LEAST_WORK // 25 else n_jobs


def _affinity() -> frozenset[int]:
    """The cores that this thread may run on, where the system tells."""
    return frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ())


@functools.cache
def _cores(affinity: frozenset[int]) -> int:
    """Counting reads the container's quota from files, so it is done once for each `affinity`."""
    return joblib.cpu_count()


class _CancelledError(Exception):
    """Another task of the same call has failed."""


def checkpoint() -> None:
    """Leave the running task if the call that it belongs to has failed or was interrupted."""
    if any(job.failures for job in getattr(_local, "jobs", ())):
        raise _CancelledError


class _Job:
    """The tasks of one call. Any thread may take some, and the caller takes all that none does."""

    def __init__(self, function: Callable[[Any], Any], tasks: Sequence[Any]) -> None:
        self.results: list[Any] = [None] * len(tasks)
        self.failures: list[BaseException] = []
        self.affinity = _affinity()
        self._function: Any = function
        self._waiting = list(enumerate(tasks))[::-1]
        self._callers = getattr(_local, "jobs", ())
        self._workers: set[int] = set()
        self._changed = threading.Condition()

    def work(self) -> None:
        outer = getattr(_local, "jobs", ())
        try:
            _local.jobs = (*self._callers, self)
            while task := self._take():
                checkpoint()
                self.results[task[0]] = self._function(task[1])
        except BaseException as error:
            self.failures.append(error)
        finally:
            _local.jobs = outer
            with self._changed:
                self._workers.discard(threading.get_ident())
                self._changed.notify()

    def _take(self) -> tuple[int, Any] | None:
        with self._changed:
            if self.failures or not self._waiting:
                return None
            self._workers.add(threading.get_ident())
            return self._waiting.pop()

    def finish(self) -> list[Any]:
        """Work, wait for the tasks that others have begun, and give the results."""
        try:
            self.work()
            self._wait()
        except BaseException as interruption:
            self.failures.insert(0, interruption)
            self._wait()
        # A thread that has yet to look at this job must keep no arrays alive through it.
        results, self.results, self._function, self._waiting = self.results, [], None, []
        if self.failures:
            raise self.failures[0]
        return results

    def _wait(self) -> None:
        with self._changed:
            self._workers.discard(threading.get_ident())
            self._changed.wait_for(lambda: not self._workers)


class _Pool:
    """Threads that help with jobs. Those of `concurrent.futures` quit when the main thread ends,
    while exit handlers and other threads may still save or query."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._lock, self._size = threading.Lock(), 0

    def offer(self, job: _Job, helpers: int) -> None:
        with self._lock, contextlib.suppress(RuntimeError):  # No thread starts during shutdown.
            while self._size < helpers:
                threading.Thread(target=self._serve, name="fastknn", daemon=True).start()
                self._size += 1
        for _ in range(min(helpers, self._size)):
            self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            job = self._jobs.get()
            if job.affinity != _affinity():
                with contextlib.suppress(OSError):
                    os.sched_setaffinity(0, job.affinity)
            job.work()


_pool = _Pool()
if hasattr(os, "register_at_fork"):  # A child inherits the pool without its threads.
    os.register_at_fork(after_in_child=functools.partial(_Pool.__init__, _pool))


class Tally:
    """How far a thread has come. A step is a call of `run` that is not inside another step."""

    def __init__(self) -> None:
        self.steps, self.in_step = 0, False
        self.finished: list[bool] = []  # For each task of the latest step.

    def run_step(self, function: Callable[[Any], Any], tasks: Sequence[Any], threads: int) -> Any:
        self.finished = finished = [False] * len(tasks)

        def counted(number: int) -> Any:
            result = function(tasks[number])
            finished[number] = True
            return result

        try:
            self.steps, self.in_step = self.steps + 1, True
            return run(counted, range(len(tasks)), threads)
        finally:
            self.in_step = False


TALLIES: dict[int, Tally] = {}  # Of the threads that show their progress.


def run[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], threads: int
) -> list[Result]:
    """`function` of each task, in order, on this thread and up to `threads - 1` others."""
    tally = TALLIES.get(threading.get_ident()) if TALLIES and len(tasks) > 1 else None
    if tally and not tally.in_step:
        return tally.run_step(function, tasks, threads)
    if min(threads, len(tasks)) <= 1:
        return [function(task) for task in tasks]
    return _share(function, tasks, min(threads, len(tasks)))


def _share[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], threads: int
) -> list[Result]:
    job = _Job(function, tasks)
    _pool.offer(job, threads - 1)
    return job.finish()


def run_spans[Result](
    function: Callable[[slice], Result],
    count: int,
    work_each: float,
    n_jobs: int | None,
    longest: int | None = None,
) -> list[Result]:
    """`function` of consecutive, equal spans of `count` items that cost `work_each` cycles each.

    Spans are short enough for Ctrl-C, unless `longest` sets their length: then `function` must
    call `checkpoint` as it goes.
    """
    return run(function, *divide(count, work_each, n_jobs, longest))


def divide(
    count: int,
    work_each: float,
    n_jobs: int | None,
    longest: int | None = None,
    most_threads: int = MOST_THREADS,
) -> tuple[list[slice], int]:
    """The spans of `run_spans`, and the threads that they repay."""
    if longest is None:
        longest = max(1, int(TASK_WORK / max(work_each, 1)))
    if TALLIES and threading.get_ident() in TALLIES:  # A bar moves only when a span ends.
        longest = min(longest, max(1, int(_SHOWN_WORK / max(work_each, 1))))
    worth = min(count, most_threads, int(count * work_each / _LEAST_WORK))
    threads = min(thread_count(n_jobs), worth) if worth > 1 else 1
    parts = min(count, -(-count // (longest * threads)) * threads)
    return [slice(count * at // parts, count * (at + 1) // parts) for at in range(parts)], threads
