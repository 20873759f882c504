"""A query's terms, and adding them up for a block of rows."""

from typing import Annotated, Any

import numpy as np

from fastknn.core.sparse_formulas import SparseRow
from fastknn.engines.sparse.codes import (
    MOST_SUM,
    ROUND_UP,
    code_of,
    code_scale,
    dense_start,
    high_product,
)
from fastknn.engines.sparse.columns import slot_of
from fastknn.engines.sparse.overlaps import by_products
from fastknn.engines.sparse.postings import (
    BLOCK,
    COUNT_BITS,
    COUNT_MASK,
    STRIP,
    Postings,
)
from fastknn.runtime.arrays import Array, Array1, aligned
from fastknn.runtime.jit import helper, instruction
from fastknn.runtime.records import Counter, Record
from fastknn.runtime.simd.lanes import bit_count, bits, lane_numbers16, pair_products
from fastknn.runtime.simd.memory import item, load16, load_lanes, prefetch, put, store
from fastknn.runtime.simd.vector import convert, maximum, minimum, reinterpret, where

LANES = 64
# `at` is the next header of a list, or the start of a dense line.
_TERM = np.dtype([("at", "i8"), ("value", "f8"), ("weight", "i8")])


class Terms(Record):
    """The columns of a query that some row has too."""

    listed: Annotated[Array, _TERM]
    dense: Annotated[Array, _TERM]
    weighed: Array1[np.int16]  # Scratch space for a run of postings.
    n_listed: Counter = 0
    n_dense: Counter = 0


def new_terms(most: int) -> Terms:
    return Terms(np.empty(most, _TERM), np.empty(most, _TERM), aligned((2 * BLOCK,), np.int16))


@instruction
def load64(typing: Any, array: Any, at: Any) -> Any:
    return load_lanes(array, LANES)


@helper
def find_terms(terms: Terms, postings: Postings, query: SparseRow) -> None:
    terms.n_listed = terms.n_dense = 0
    for at in range(query.start, query.stop):
        first = item(postings.starts, slot_of(postings.columns, item(query.columns, at)))
        if not first:
            continue
        if first > 0:
            prefetch(postings.words, first)
            term = terms.listed[terms.n_listed]
            terms.n_listed += 1
        else:
            term, first = terms.dense[terms.n_dense], ~first * postings.dense.shape[1]
            terms.n_dense += 1
        term.at, term.value = first, item(query.values, at)


@helper
def weigh_terms(terms: Terms, kind: int, size: float, largest_size: float) -> None:
    """For a query of this `size`, in a block."""
    scale = code_scale(kind, size, largest_size)
    for number in range(terms.n_listed + terms.n_dense):
        dense = number - terms.n_listed
        term = terms.listed[number] if dense < 0 else terms.dense[dense]
        term.weight = code_of(kind, term.value, scale)


@helper
def _shared(codes: Any, weight: int) -> Any:
    """The lesser magnitude where the signs agree, and elsewhere 0."""
    return minimum(maximum(codes * (1 if weight > 0 else -1), 0), abs(weight))


@helper
def start_sums(
    sums: Array, terms: Terms, postings: Postings, start: int, length: int, base: int
) -> None:
    """Set the sums of `length` positions, in whole strips, to `base` plus the dense terms."""
    dense, products = postings.dense, by_products(postings.kind)
    blank = load64(sums, 0) * 0 + (base + dense_start(terms.n_dense * products))
    n_dense, dense_terms = terms.n_dense, terms.dense
    for place in range(0, length, 2 * LANES):
        low = high = blank
        for number in range(n_dense):
            at, weight = dense_terms[number].at + start + place, dense_terms[number].weight
            if products:
                low = low - high_product(load64(dense, at), -weight)  # This rounds up.
                high = high - high_product(load64(dense, at + LANES), -weight)
            else:
                low = low + _shared(load64(dense, at), weight)
                high = high + _shared(load64(dense, at + LANES), weight)
        store(sums, place, low)
        store(sums, place + LANES, high)


@helper
def _weighed(some: Any, weight: int, products: bool) -> Any:
    """Some postings, with what each adds to its sum in place of its code."""
    halves = reinterpret(some, np.int16)
    if products:
        weights = reinterpret(some * 0 + (weight << 16), np.int16)  # 0 for the places.
        added = pair_products(halves, weights) + ROUND_UP
    else:
        added = reinterpret(_shared(halves, weight), np.int32)
    return added & -(2**16) | some & 2**16 - 1


@helper
def _add_run(
    sums: Array, terms: Terms, words: Array, term: Any, count: int, products: bool
) -> None:
    """Vectors do the arithmetic first, which leaves only a load and an addition for each sum."""
    weighed, first, weight = terms.weighed, term.at + 1, term.weight
    for at in range(0, count, 16):
        prefetch(words, min(first + count + at, len(words) - 1))  # The next run is about as long.
        some = _weighed(reinterpret(load16(words, first + at), np.int32), weight, products)
        some = where(
            convert(lane_numbers16(), np.int32) < count - at, some, some & BLOCK - 1
        )  # The rest add 0.
        store(weighed, 2 * at, reinterpret(some, np.int16))
    for eight in range(0, 2 * count, 16):
        for at in range(0, 16, 2):
            place = np.uint16(item(weighed, eight + at))
            put(sums, place, item(sums, place) + item(weighed, eight + at + 1))


@helper
def add_postings(sums: Array, terms: Terms, postings: Postings, block: int, wanted: bool) -> int:
    """Pass the block's run in each list, adding it if it is `wanted`. Return the postings added."""
    words, products, added = postings.words, by_products(postings.kind), 0
    for number in range(terms.n_listed):
        term = terms.listed[number]
        header: Any = np.int64(item(words, term.at))
        if header >> COUNT_BITS == block:
            count = header & COUNT_MASK
            if wanted:
                _add_run(sums, terms, words, term, count, products)
                added += count
            term.at += 1 + count
    return added


@helper
def reaching(sums: Array, place: int, least: int) -> int:
    """A bit for each of `LANES` sums that is at least `least`."""
    return bits(load64(sums, place) > least - 1)


@helper
def strips_reaching(sums: Array, length: int, least: int) -> int:
    """A bit for each strip with a sum of at least `least`."""
    found = 0
    for strip in range(length // STRIP):
        most = load64(sums, strip * STRIP)
        for place in range(LANES, STRIP, LANES):
            most = maximum(most, load64(sums, strip * STRIP + place))
        found |= (bits(most > least - 1) != 0) << strip
    return found


@helper
def sum_reached_by(sums: Array, length: int, count: int) -> int:
    """A high sum that at least `count` of the sums reach, or 0 if none is found."""
    reached, step = 0, (MOST_SUM + 1) // 4
    while step > reached // 16:
        found = 0
        for place in range(0, length, LANES):
            found += bit_count(reaching(sums, place, reached + step))
        reached, step = reached + step * (found >= count), step // 2
    return reached


def new_sums() -> Array:
    return aligned((BLOCK,), np.int16)
