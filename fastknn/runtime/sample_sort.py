"""A sort of floats, on threads: a sample cuts them into ranges, which are sorted apart."""

import numpy as np

from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.jit import kernel
from fastknn.runtime.simd.lanes import bit_count, bits
from fastknn.runtime.simd.memory import item, load16, put
from fastknn.runtime.sorting import sort_by_keys
from fastknn.runtime.spans import spans_between
from fastknn.runtime.threads import divide, run, run_spans

_RANGES, _SAMPLE_A_RANGE = 32, 128
_FEWEST = 2**15  # Fewer values are sorted in one piece.
_CYCLES = 60  # To sort one value.


@kernel
def find_ranges(values: Array, sign: float, tops: Array, ranges: Array) -> None:
    for at in range(len(values)):
        below = 0
        for first in range(0, _RANGES, 16):
            below += bit_count(bits(load16(tops, first) < sign * item(values, at)))
        put(ranges, at, below)


def sort_by_values(
    values: Array, n_jobs: int | None, descending: bool = False
) -> tuple[Array, Array]:
    """An argsort, in int32, of float64 values without NaN; and the values in that order.

    Ties fall in any order, but in the same one for any number of threads.
    """
    count, values, sign = len(values), frozen(values), -1.0 if descending else 1.0
    order, ends = (
        (np.arange(count, dtype=np.int32), [0, count])
        if count < _FEWEST
        else _in_ranges(values, sign, n_jobs)
    )
    in_order = np.empty(count)

    def sort(span: slice) -> None:
        some = values.take(order[span])
        places = np.argsort(sign * some)
        order[span], in_order[span] = order[span].take(places), some.take(places)

    run(sort, spans_between(ends), divide(count, _CYCLES, n_jobs)[1])
    return order, in_order


def _in_ranges(values: Array, sign: float, n_jobs: int | None) -> tuple[Array, list[int]]:
    count = len(values)
    sample = np.sort(sign * values[:: count // (_RANGES * _SAMPLE_A_RANGE)])
    tops = np.append(sample[np.arange(1, _RANGES) * len(sample) // _RANGES], np.inf)
    ranges = np.empty(count, np.int32)
    run_spans(lambda span: find_ranges(values[span], sign, tops, ranges[span]), count, 8, n_jobs)
    order, starts = sort_by_keys(ranges, _RANGES, n_jobs)
    return order, starts.tolist()
