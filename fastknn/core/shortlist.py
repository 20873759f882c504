"""Rows that a filter let through, with its float32 value for each, until they are measured."""

from typing import Any

import numpy as np

from fastknn.runtime.arrays import Array, Array1
from fastknn.runtime.jit import helper
from fastknn.runtime.records import Record
from fastknn.runtime.simd.lanes import (
    bit_count,
    bits,
    lane_min,
    lane_numbers,
    to_front,
    zeros16,
)
from fastknn.runtime.simd.masks import each_bit
from fastknn.runtime.simd.memory import item, load8, load16, load64, put, sample16, store
from fastknn.runtime.simd.order import copy_chosen
from fastknn.runtime.simd.vector import convert, minimum, where

SPARE = 32  # Entries past the end of a run that may be read or overwritten.
NO_LIMIT = float(np.finfo(np.float32).max)  # Above every real value, below the infinite padding.
_FEW = 7  # Up to this k, 16 lanes bound as closely as 32.


class Shortlist(Record):
    values: Array1[np.float32]
    ids: Array1[np.int32]


def new_shortlist(size: int) -> Shortlist:
    return Shortlist(np.empty(size, np.float32), np.empty(size, np.int32))


@helper
def push(shortlist: Shortlist, at: int, values: Any, ids: Any, chosen: int) -> int:
    """Write the `chosen` lanes of two vectors at `at`, and return where the next ones go."""
    store(shortlist.values, at, to_front(values, chosen))
    store(shortlist.ids, at, to_front(ids, chosen))
    return at + bit_count(chosen)


@helper
def push16(
    shortlist: Shortlist, at: int, values: Array, first: int, ids: Array, first_id: int, chosen: int
) -> int:
    """`push`, from 16 entries of two arrays. Only a `wide_kernel` may call it."""
    copy_chosen(values, first, chosen, shortlist.values, at)
    copy_chosen(ids, first_id, chosen, shortlist.ids, at)
    return at + bit_count(chosen)


@helper
def keep_between(
    shortlist: Shortlist, start: int, stop: int, above: float, limit: float, to: int
) -> int:
    """Move the entries with `above < value <= limit` to `to`, and return where they end."""
    while stop - start >= 64:  # Long runs are mostly thinned to a few, which go one by one.
        many = load64(shortlist.values, start)
        chosen = bits((many > above) & (many <= limit))
        if bit_count(chosen) > 16:
            break
        for at in each_bit(chosen):
            put(shortlist.values, to, item(shortlist.values, start + at))
            put(shortlist.ids, to, item(shortlist.ids, start + at))
            to += 1
        start += 64
    for at in range(start, stop, 8):
        values = load8(shortlist.values, at)
        chosen = bits((values > above) & (values <= limit) & (lane_numbers() < stop - at))
        to = push(shortlist, to, values, load8(shortlist.ids, at), chosen)
    return to


@helper
def kth_bound(values: Array, start: int, stop: int, k: int) -> float:
    """A value that at least `k` of values[start:stop] do not exceed, and few more; or infinity.

    Sixteen of the values are ranked at once, so the bound overshoots by about a sixteenth of them.
    """
    # The least value of each lane is a far better sample, while there are more lanes than k.
    if k <= 24 and stop - start >= max(64, 5 * k):
        even, odd = load16(values, start), load16(values, start + 16)
        for at in range(start + 32, stop - 15, 16):
            even, odd = odd, minimum(even, load16(values, at))
        store(values, stop, even if k > _FEW else minimum(even, odd))
        store(values, stop + 16, odd)
        start, stop = stop, stop + (32 if k > _FEW else 16)
    pivots = sample16(values, start, stop - start)
    above = convert(zeros16(), np.int32)
    for at in range(start, stop):
        above = above + convert(pivots < item(values, at), np.int32)
    return lane_min(where(above <= stop - start - k, pivots, np.inf))
