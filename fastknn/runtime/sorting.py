"""A stable sort by small integer keys, on threads."""

import numpy as np

from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.jit import kernel
from fastknn.runtime.simd.memory import item, put
from fastknn.runtime.threads import divide, run

_CYCLES = 5  # For one item, in each of the two passes.
_ITEMS_A_COUNTER = 8  # Each span counts every key, and one thread adds those counts up.


@kernel
def count_keys(keys: Array, counts: Array) -> None:
    for at in range(len(keys)):
        put(counts, item(keys, at), item(counts, item(keys, at)) + 1)


@kernel
def counts_to_places(counts: Array, starts: Array) -> None:
    """Replace each span's count of each key by the place of the first such item."""
    place = 0
    for key in range(counts.shape[1]):
        put(starts, key, place)
        for at in range(key, counts.size, counts.shape[1]):
            count = item(counts, at)
            put(counts, at, place)
            place += count
    put(starts, counts.shape[1], place)


@kernel
def place_items(keys: Array, first: int, places: Array, order: Array) -> None:
    for at in range(len(keys)):
        place = item(places, item(keys, at))
        put(order, place, first + at)
        put(places, item(keys, at), place + 1)


def sort_by_keys(keys: Array, n_keys: int, n_jobs: int | None) -> tuple[Array, Array]:
    """A stable argsort, in int32, of keys from 0 up to `n_keys`; and where each key starts in it.

    The starts end with the number of items.
    """
    keys, count = frozen(keys, np.int32), len(keys)
    most_spans = count // (_ITEMS_A_COUNTER * n_keys + 1)
    spans, threads = divide(count, _CYCLES, n_jobs, max(count, 1), most_threads=most_spans)
    counts = np.zeros((len(spans), n_keys), np.int32)
    order, starts = np.empty(count, np.int32), np.empty(n_keys + 1, np.int64)
    tasks = list(zip(spans, counts, strict=True))
    run(lambda task: count_keys(keys[task[0]], task[1]), tasks, threads)
    counts_to_places(counts, starts)
    run(lambda task: place_items(keys[task[0]], task[0].start, task[1], order), tasks, threads)
    return order, starts
