"""How many threads to use, and running serial kernels on them."""

import functools
import numbers
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from typing import Any, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

MOST_THREADS = 1024
# Work is counted in CPU cycles, roughly. Less than this does not repay waking a thread.
_LEAST_WORK = 600_000
# A task, or one call of a resumable kernel, should end after about this much, so Ctrl-C is seen.
TASK_WORK = 50_000_000

_local = threading.local()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_THREADS, "fastknn")  # Threads start only when needed.


if hasattr(os, "register_at_fork"):  # A child inherits the pool without its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


@functools.cache
def _cores() -> int:
    from joblib import cpu_count  # Slow to import, and small jobs never ask.

    return cpu_count()


def check_n_jobs(n_jobs: object) -> None:
    """Raise unless `n_jobs` is None or a non-zero integer."""
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}")


def thread_count(n_jobs: int | None) -> int:
    """The threads that `n_jobs` stands for. Negative values count back from all cores."""
    if n_jobs is not None:
        return min(int(n_jobs), MOST_THREADS) if n_jobs > 0 else max(1, _cores() + 1 + int(n_jobs))
    caps = (os.environ.get(f"{name}_NUM_THREADS", "").split(",")[0] for name in ("OMP", "NUMBA"))
    return min([_cores(), *(int(cap) for cap in caps if cap.isdecimal() and int(cap))])


def checkpoint() -> None:
    """Leave the running task if the call that it belongs to has failed or was interrupted."""
    if any(getattr(_local, "failures", ())):
        raise CancelledError


def run(function: Callable[[Task], Result], tasks: Sequence[Task], threads: int) -> list[Result]:
    """`function` of each task, in order, on this thread and up to `threads - 1` others."""
    if min(threads, len(tasks)) <= 1:
        return [function(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    waiting = iter(range(len(tasks)))
    failures: list[BaseException] = []
    outer = getattr(_local, "failures", ())

    def work() -> None:
        _local.failures = (*outer, failures)
        try:
            for number in waiting:
                checkpoint()
                results[number] = function(tasks[number])
        except BaseException as error:
            failures.append(error)
        finally:
            _local.failures = outer

    try:
        others = [_pool().submit(work) for _ in range(min(threads, len(tasks)) - 1)]
        work()
        wait([other for other in others if not other.cancel()])
    except BaseException as error:
        failures.append(error)
        raise
    if failures:
        raise failures[0]
    return results


def run_spans(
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
    if longest is None:
        longest = max(1, int(TASK_WORK / max(work_each, 1)))
    worth = min(count, int(count * work_each / _LEAST_WORK))
    threads = min(thread_count(n_jobs), worth) if worth > 1 else 1
    parts = min(count, -(-count // (longest * threads)) * threads)
    spans = [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
    return run(function, spans, threads)
