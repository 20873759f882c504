"""Top-k of distances that are already known."""

import numpy as np

from fastknn.core.topk import Lists, append, clear, keep_nearest, new_lists
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.jit import kernel
from fastknn.runtime.simd.memory import item, on_stack, put
from fastknn.runtime.threads import run_spans

_LARGEST = np.finfo(np.float64).max
_AT_ONCE = 256


@kernel
def select_lines(
    distances: Array, rows: Array, lists: Lists, nearest: Array, numbers: Array
) -> None:
    """The nearest of each line of `distances`. With no `rows`, columns give the numbers."""
    k, width = nearest.shape[1], distances.shape[1]
    keys, ids = on_stack(np.float64, _AT_ONCE), on_stack(np.int64, _AT_ONCE)
    for line in range(distances.shape[0]):
        clear(lists, 0, np.inf)
        for first in range(0, width, _AT_ONCE):
            count, start = min(_AT_ONCE, width - first), line * width + first
            for at in range(count):
                distance = np.float64(item(distances, start + at))
                # NaN sorts last as infinity, and infinity takes the place just before it.
                put(keys, at, np.inf if distance != distance else min(distance, _LARGEST))
                put(ids, at, item(rows, start + at) if rows.size else first + at)
            append(lists, 0, k, keys, ids, count)
        keep_nearest(lists, 0, k, True)
        for place in range(k):
            key = lists.distances[0, place]
            nearest[line, place] = key if key < _LARGEST else np.inf if key == _LARGEST else np.nan
            numbers[line, place] = lists.rows[0, place]


def select_nearest(
    distances: Array, rows: Array | None, k: int, n_jobs: int | None = 1
) -> tuple[Array, Array]:
    """The `k` smallest of each line by (distance, row), in order. NaN sorts last.

    `rows` has the shape of `distances`; none may be negative. None stands for the column numbers.
    """
    count, width = distances.shape
    k = min(k, width)
    nearest, numbers = np.empty((count, k)), np.empty((count, k), np.int64)
    dtype = np.float32 if distances.dtype == np.float32 else np.float64

    def select(span: slice) -> None:
        given = frozen(np.empty((0, 0)) if rows is None else rows[span], np.int64)
        select_lines(
            frozen(distances[span], dtype), given, new_lists(1, k), nearest[span], numbers[span]
        )

    if k:
        run_spans(select, count, 3 * width + 50 * k, n_jobs)
    return nearest, numbers
