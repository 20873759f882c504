"""Top-k of distances that are already known."""

import numpy as np

from fastknn.core.topk import new_lists, select_lines
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.threads import run_spans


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
        out = (nearest[span], numbers[span])
        select_lines(frozen(distances[span], dtype), given, new_lists(1, k), out)

    if k:
        run_spans(select, count, 3 * width + 50 * k, n_jobs)
    return nearest, numbers
