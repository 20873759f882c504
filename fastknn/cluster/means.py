"""Lloyd's update step, shared by `kmeans` and the cells of an index."""

import numpy as np

from fastknn.cluster.lloyd import add_rows
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.threads import TASK_WORK, checkpoint, run_spans


def cluster_means(rows: Array, labels: Array, centres: Array, n_jobs: int | None) -> Array:
    """The mean of each cluster's rows, or its old centre if it has none."""
    clusters, width = centres.shape
    sums, step = np.zeros(centres.shape), max(1, TASK_WORK // (width + 20))

    # A thread sums whole clusters, in row order, so the number of threads changes nothing.
    def add(span: slice) -> None:
        for start in range(0, len(labels), step):
            checkpoint()
            add_rows(rows[start:], labels[start : start + step], sums, span.start, span.stop)

    # Each thread reads every label, so narrow rows are not worth sharing out.
    run_spans(add, clusters, len(labels) * (width - 8) / clusters, n_jobs, clusters)
    sizes = np.bincount(labels, minlength=clusters)[:, None]
    return frozen(np.where(sizes > 0, sums / np.maximum(sizes, 1), centres))
