"""The two steps of Lloyd's k-means, over rows that are prepared once."""

from collections.abc import Callable

import numpy as np

from fastknn.cluster.assignment import Assigner, PreparedRows
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import kernel
from fastknn.runtime.simd.memory import item, put
from fastknn.runtime.threads import TASK_WORK, checkpoint, divide, run, run_spans


@kernel
def add_rows(rows: Array, labels: Array, sums: Array, first: int, stop: int) -> None:
    """Add the rows of clusters first:stop to their `sums`, which may lack the last columns."""
    width = sums.shape[1]
    for row in range(len(labels)):
        if first <= item(labels, row) < stop:
            source, target = row * rows.shape[1], item(labels, row) * width
            for j in range(width):
                put(sums, target + j, item(sums, target + j) + np.float64(item(rows, source + j)))


class Clustering:
    """Rows with their labels and squared distances, which do not depend on the threads.

    `embed` gives the points of rows and of centres, followed by spare ones.
    """

    def __init__(
        self, rows: Array, embed: Callable[[Array], Array], assigner: Assigner, n_jobs: int | None
    ) -> None:
        self.rows, self.embed, self._assigner, self._n_jobs = rows, embed, assigner, n_jobs
        self.clusters, self.width = assigner.clusters, assigner.width
        self.labels, self.squares = np.empty(len(rows), np.int32), np.empty(len(rows))
        spans, self._threads = divide(len(rows), assigner.cycles, n_jobs, assigner.longest_span())

        def prepare(span: slice) -> tuple[slice, PreparedRows]:
            return span, assigner.prepare(rows[span], embed(rows[span]))

        self._parts = run(prepare, spans, self._threads)

    def assign(self, centres: Array) -> None:
        """Give each row the nearest of the float64 `centres`."""
        self._assigner.move_centres(centres, self.embed(centres))

        def label(part: tuple[slice, PreparedRows]) -> None:
            span, prepared = part
            self._assigner.assign(prepared, self.labels[span], self.squares[span])

        run(label, self._parts, self._threads)

    def means(self, centres: Array) -> Array:
        """The mean of each cluster's rows, or its old centre if it has none."""
        rows, labels, clusters = self.rows, self.labels, self.clusters
        sums, length = np.zeros(centres.shape), max(1, TASK_WORK // (self.width + 20))

        # A thread sums whole clusters, in row order, so the number of threads changes nothing.
        def add(span: slice) -> None:
            for start in range(0, len(labels), length):
                checkpoint()
                add_rows(rows[start:], labels[start : start + length], sums, span.start, span.stop)

        # Each thread reads every label, so narrow rows are not worth sharing out.
        run_spans(add, clusters, len(labels) * (self.width - 8) / clusters, self._n_jobs, clusters)
        sizes = np.bincount(labels, minlength=clusters)[:, None]
        return np.where(sizes > 0, sums / np.maximum(sizes, 1), centres)

    def is_full(self) -> bool:
        """Whether every cluster has a row, or no row could do better in an empty one."""
        sizes = np.bincount(self.labels, minlength=self.clusters)
        return bool(sizes.all() or not self.squares.any())

    def fill_empty(self) -> None:
        """Move the rows that are farthest from their centres into any empty clusters."""
        sizes = np.bincount(self.labels, minlength=self.clusters)
        if len(empty := np.flatnonzero(sizes == 0)):
            farthest = np.argpartition(-self.squares, len(empty) - 1)[: len(empty)]
            for cluster, row in zip(empty, farthest, strict=True):
                if self.squares[row] > 0 and sizes[self.labels[row]] > 1:
                    sizes[self.labels[row]] -= 1
                    self.labels[row] = cluster
