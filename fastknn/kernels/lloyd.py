"""The update step of Lloyd's k-means."""

import numpy as np

from fastknn.kernels.distance import sqeuclidean
from fastknn.kernels.jit import Array, kernel
from fastknn.kernels.memory import item, put


@kernel
def add_rows(rows: Array, labels: Array, sums: Array) -> None:
    """Add each row to its cluster's line of `sums`, which may leave out the last columns."""
    width = sums.shape[1]
    for row in range(len(labels)):
        source, target = row * rows.shape[1], item(labels, row) * width
        for j in range(width):
            put(sums, target + j, item(sums, target + j) + np.float64(item(rows, source + j)))


@kernel
def squares_to_centres(rows: Array, labels: Array, centres: Array, out: Array) -> None:
    """Each row's exact squared distance to its centre."""
    width = centres.shape[1]
    for row in range(len(labels)):
        centre = item(labels, row) * width
        out[row] = sqeuclidean(rows, row * rows.shape[1], centres, centre, width, centres)
