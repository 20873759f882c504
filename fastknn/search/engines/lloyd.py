"""Lloyd's iteration, shared by `kmeans` and the cells of an index."""

from collections.abc import Callable

import numpy as np

from fastknn.kernels.jit import Array, frozen
from fastknn.kernels.lloyd import add_rows
from fastknn.kernels.vector import TILE_ROWS
from fastknn.search.engines.space import padded
from fastknn.search.threads import TASK_WORK, run, thread_count

# Given the centres, a function that labels a span of the rows. Spans start on whole blocks.
Labeller = Callable[[Array], Callable[[slice], Array]]


def lloyd_step(
    rows: Array, count: int, centres: Array, labeller: Labeller, n_jobs: int | None
) -> tuple[Array, Array, Array]:
    """Label the first `count` rows; return the labels, and each cluster's sum and size."""
    label, labels = labeller(centres), np.empty(count, np.int32)
    # Spans do not depend on the threads and are added in order, so neither do the sums.
    work = count * (centres.size // 16 + 2 * centres.shape[1] + 50)
    parts = max(work // (TASK_WORK // 2), min(work // 300_000, 8), 1)
    step = padded(-(-count // parts), TILE_ROWS)
    spans = [slice(start, min(start + step, count)) for start in range(0, count, step)]

    def total(span: slice) -> Array:
        sums = np.zeros(centres.shape)
        labels[span] = label(span)
        add_rows(rows[span], labels[span], sums)
        return sums

    threads, sums = thread_count(n_jobs) if parts > 1 else 1, np.zeros(centres.shape)
    for first in range(0, len(spans), 16 * threads):  # Only so many partial sums are held at once.
        for part in run(total, spans[first : first + 16 * threads], threads):
            sums += part
    return labels, sums, np.bincount(labels, minlength=len(centres))


def means(sums: Array, sizes: Array, centres: Array) -> Array:
    """The new centres. An empty cluster keeps its old one."""
    return frozen(np.where(sizes[:, None] > 0, sums / np.maximum(sizes, 1)[:, None], centres))
