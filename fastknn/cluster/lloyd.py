"""The two steps of Lloyd's k-means, over rows that are encoded once."""

from collections.abc import Callable

import numpy as np

from fastknn.cluster.assignment import (
    EncodedRows,
    assign,
    assignment_cycles,
    encode_rows,
    pack_centres,
)
from fastknn.core.margins import Margins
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

    Only the first `width` columns count. `embed` gives the points of rows and of centres, in the
    space whose `margins` are given.
    """

    def __init__(
        self,
        rows: Array,
        width: int,
        clusters: int,
        embed: Callable[[Array], Array],
        margins: Margins,
        n_jobs: int | None,
    ) -> None:
        self.rows, self.width, self.clusters, self.embed = rows, width, clusters, embed
        self.labels, self.squares = np.empty(len(rows), np.int32), np.empty(len(rows))
        self._margins, self._n_jobs = margins, n_jobs
        work = assignment_cycles(clusters, width)
        spans, self._threads = divide(len(rows), work, n_jobs, longest_span(work, width))

        def encode(span: slice) -> tuple[slice, EncodedRows]:
            return span, encode_rows(rows[span], embed(rows[span]), width)

        self._parts = run(encode, spans, self._threads)

    def assign(self, centres: Array) -> None:
        """Give each row the nearest of the float64 `centres`."""
        packed = pack_centres(centres, self.embed(centres), self._margins)

        def label(part: tuple[slice, EncodedRows]) -> None:
            span, encoded = part
            assign(encoded, packed, self.labels[span], self.squares[span])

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


def longest_span(work: float, width: int) -> int:
    """Rows to assign at once: their points stay in cache, and Ctrl-C is seen."""
    return max(48, min(2**18 // width, int(TASK_WORK / work)))
