"""Top-k of distances that are already known."""

import numpy as np

from fastknn.core.topk import Lists, append, clear, full, keep_nearest, new_lists
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.jit import kernel
from fastknn.runtime.threads import run_spans

_LARGEST = np.finfo(np.float64).max


@kernel
def select_lines(
    distances: Array, rows: Array, lists: Lists, nearest: Array, numbers: Array
) -> None:
    """The nearest of each line of `distances`. With no `rows`, columns give the numbers."""
    k = nearest.shape[1]
    for line in range(distances.shape[0]):
        clear(lists, 0, np.inf)
        for column in range(distances.shape[1]):
            distance = np.float64(distances[line, column])
            # NaN sorts last as infinity, and infinity takes the place just before it.
            key = np.inf if distance != distance else min(distance, _LARGEST)
            append(lists, 0, key, rows[line, column] if rows.size else column)
            if full(lists, 0, k):
                keep_nearest(lists, 0, k, False)
        keep_nearest(lists, 0, k, True)
        for place in range(k):
            key = lists.distances[0, place]
            nearest[line, place] = key if key < _LARGEST else np.inf if key == _LARGEST else np.nan
            numbers[line, place] = lists.rows[0, place]


def select_nearest(
    distances: Array, rows: Array | None, k: int, n_jobs: int | None = 1
) -> tuple[Array, Array]:
    """The `k` smallest of each line by (distance, row), in order. NaN sorts last.

    `rows` has the shape of `distances`; None stands for the column numbers.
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
