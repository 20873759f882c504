"""Common jobs for threads: copying an array, and dividing items whose work is unequal."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import divide, run, run_spans

_FINEST_SHARE = 12  # Of a thread's items. Shorter spans would cost more than they even out.


def converted(array: Array, dtype: Any, n_jobs: int | None) -> Array:
    """`numpy.ascontiguousarray` of a flat array."""
    if array.dtype == dtype and array.flags.c_contiguous:
        return array
    out = np.empty(len(array), dtype)
    run_spans(lambda span: np.copyto(out[span], array[span], "unsafe"), len(out), 3, n_jobs)
    return out


def spans_between(ends: Iterable[int]) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def cut_evenly(offsets: Array, parts: int) -> list[slice]:
    """At most so many spans of about equal size. Item i lies at `offsets[i]:offsets[i + 1]`."""
    count = len(offsets) - 1
    if parts <= 1:
        return [slice(0, count)]
    marks = offsets[0] + (offsets[-1] - offsets[0]) * np.arange(1, parts) // parts
    above = np.searchsorted(offsets, marks)
    nearest = above - (offsets[above] - marks > marks - offsets[np.maximum(above - 1, 0)])
    return spans_between(sorted({0, *nearest.tolist(), count}))


def run_by_offsets[Result](
    function: Callable[[slice], Result], offsets: Array, work_each: float, n_jobs: int | None
) -> list[Result]:
    """`run_spans` over items that cost `work_each` cycles for each unit between their `offsets`."""
    spans, threads = divide(int(offsets[-1] - offsets[0]) + 1, work_each, n_jobs)
    return run(function, cut_evenly(offsets, len(spans)), threads)


def shrinking_spans(count: int, threads: int, shortest: int) -> list[slice]:
    """Long spans first, and then ever shorter ones, so that no thread waits long for the last."""
    ends, least = [0], max(shortest, count // (_FINEST_SHARE * threads))
    while left := count - ends[-1]:
        length = min(left, max(2 * left // (3 * threads), min(least, -(-count // threads))))
        ends.append(ends[-1] + (length if threads > 1 else left))
    return spans_between(ends)
