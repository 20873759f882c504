"""Top-k of distances that are already known."""

import numpy as np

from fastknn.kernels.jit import Array


def select_nearest(
    distances: Array, rows: Array | None, k: int, n_jobs: int | None = 1
) -> tuple[Array, Array]:
    """The `k` smallest of each line by (distance, row), in order. NaN sorts last.

    `rows` has the shape of `distances`; None stands for the column numbers.
    """
    if rows is None:
        order = np.argsort(distances, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(distances, order, 1).astype(np.float64), order
    order = np.lexsort((rows, distances))[:, :k]
    return np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1)
