"""The formulas of `formulas.py` on sparse rows, with the same bits.

A zero adds nothing to a sum, so only the stored values are read. Each goes to the lane that its
column has in a dense row, and the columns past the last whole eight are added after the lanes.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastknn.core.collector import Collector
from fastknn.core.formulas import cosine_of, jaccard_of
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.records import Record
from fastknn.runtime.simd.lanes import lane_numbers, lane_sum, zero_doubles
from fastknn.runtime.simd.memory import item, on_stack, prefetch, put, values_of
from fastknn.runtime.simd.vector import where

_LANES = 8
_SLOTS_A_VALUE, _MOST_SLOTS = 32, 2**14
_LEAD = 12  # Rows that are fetched while one is measured.


class SparseRow(NamedTuple):
    """The columns and values of many rows, the span of this one's, and what follows from them."""

    columns: Array
    values: Array
    start: int
    tail: int  # Where the columns past the last whole eight begin.
    stop: int
    width: int


class SparseQuery(NamedTuple):
    """A query, with what is worked out once for many rows."""

    row: SparseRow
    squared_length: float
    # By the low bits of a column, the one place in the row that may hold it, or -1 if several may.
    places: Array
    slot_mask: int


class Term(Record):
    """What a column adds to a sum, from the row's value and the query's."""


class SquaredGap(Term):
    def of(self, x: float, q: float) -> float:
        return (x - q) * (x - q)


class AbsoluteGap(Term):
    def of(self, x: float, q: float) -> float:
        return abs(x - q)


_SQUARED_GAP, _ABSOLUTE_GAP = SquaredGap(), AbsoluteGap()


@helper
def sparse_row(columns: Array, values: Array, start: int, stop: int, width: int) -> SparseRow:
    tail = stop
    while tail > start and item(columns, tail - 1) >= width & -_LANES:
        tail -= 1
    return SparseRow(columns, values, start, tail, stop, width)


@helper
def first_from(columns: Array, start: int, stop: int, column: int) -> int:
    """The first place in start:stop with at least this column, or else `stop`."""
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if item(columns, middle) < column else (start, middle)
    return start


@helper
def _add_to_lane(lanes: Any, column: int, value: float) -> Any:
    return where(lane_numbers() == column % _LANES, lanes + value, lanes)


@helper
def squared_length(row: SparseRow) -> float:
    lanes = zero_doubles()
    for at in range(row.start, row.tail):
        value = np.float64(item(row.values, at))
        lanes = _add_to_lane(lanes, item(row.columns, at), value * value)
    total = lane_sum(lanes)
    for at in range(row.tail, row.stop):
        value = np.float64(item(row.values, at))
        total += value * value
    return total


@helper
def _entry(row: SparseRow, at: int) -> tuple[int, float]:
    """A column and its value; or, past the row's end, a column past all."""
    if at < row.stop:
        return int(item(row.columns, at)), np.float64(item(row.values, at))
    return row.width, 0.0


@helper
def _merge_step(term: Any, row: SparseRow, x: int, query: SparseRow, q: int) -> Any:
    """The lower of the next two columns, its term, and the places that follow it."""
    (ours, row_value), (theirs, query_value) = _entry(row, x), _entry(query, q)
    in_row, in_query = ours <= theirs, theirs <= ours
    value = term.of(row_value * in_row, query_value * in_query)  # A branch would often be missed.
    return min(ours, theirs), value, x + in_row, q + in_query


@helper
def _sum(term: Any, row: SparseRow, query: SparseRow) -> float:
    lanes, x, q = zero_doubles(), row.start, query.start
    while (x < row.tail) | (q < query.tail):
        column, value, x, q = _merge_step(term, row, x, query, q)
        lanes = _add_to_lane(lanes, column, value)
    total = lane_sum(lanes)
    while (x < row.stop) | (q < query.stop):
        _, value, x, q = _merge_step(term, row, x, query, q)
        total += value
    return total


@helper
def _query_value(query: SparseQuery, column: int) -> float:
    """Its value in a column. The query must not be empty."""
    row = query.row
    at = row.start + item(query.places, column & query.slot_mask)
    if at < row.start:
        at = first_from(row.columns, row.start, row.stop - 1, column)
    return item(row.values, at) * (item(row.columns, at) == column)


@helper
def _products(row: SparseRow, query: SparseQuery) -> tuple[float, float]:
    """x.q and x.x. Only the row's columns count, and looking each up is faster than a merge."""
    if query.row.start == query.row.stop:
        return 0.0, squared_length(row)
    xq_lanes = xx_lanes = zero_doubles()
    for at in range(row.start, row.tail):
        column, x = item(row.columns, at), np.float64(item(row.values, at))
        xq_lanes = _add_to_lane(xq_lanes, column, x * _query_value(query, column))
        xx_lanes = _add_to_lane(xx_lanes, column, x * x)
    xq, xx = lane_sum(xq_lanes), lane_sum(xx_lanes)
    for at in range(row.tail, row.stop):
        x = np.float64(item(row.values, at))
        xq, xx = xq + x * _query_value(query, item(row.columns, at)), xx + x * x
    return xq, xx


@helper
def _matches(row: SparseRow, query: SparseQuery) -> tuple[int, int, int]:
    """In how many columns either has a value, both have, and both have the same."""
    shared, equal, length = 0, 0, query.row.stop - query.row.start
    for at in range(row.start, row.stop if length else row.start):
        value = _query_value(query, item(row.columns, at))
        shared, equal = shared + (value != 0), equal + (value == item(row.values, at))
    return row.stop - row.start + length - shared, shared, equal


@helper
def sparse_sqeuclidean(row: SparseRow, query: SparseQuery) -> float:
    return _sum(_SQUARED_GAP, row, query.row)


@helper
def sparse_euclidean(row: SparseRow, query: SparseQuery) -> float:
    return math.sqrt(_sum(_SQUARED_GAP, row, query.row))


@helper
def sparse_manhattan(row: SparseRow, query: SparseQuery) -> float:
    return _sum(_ABSOLUTE_GAP, row, query.row)


@helper
def sparse_inner_product(row: SparseRow, query: SparseQuery) -> float:
    return 0.0 - _products(row, query)[0]


@helper
def sparse_cosine(row: SparseRow, query: SparseQuery) -> float:
    xq, xx = _products(row, query)
    return cosine_of(xq, xx, query.squared_length)


@helper
def sparse_hamming(row: SparseRow, query: SparseQuery) -> float:
    either, _, equal = _matches(row, query)
    return (either - equal) / row.width


@helper
def sparse_jaccard(row: SparseRow, query: SparseQuery) -> float:
    either, shared, _ = _matches(row, query)
    return jaccard_of(either - shared, either)


@helper
def query_row(collector: Collector, query: int) -> SparseRow:
    start, stop = item(collector.query_offsets, query), item(collector.query_offsets, query + 1)
    return sparse_row(collector.query_columns, collector.query_values, start, stop, collector.width)


@helper
def _prepared(row: SparseRow, places: Array) -> SparseQuery:
    slots = 64
    while slots < min(_SLOTS_A_VALUE * (row.stop - row.start), _MOST_SLOTS):
        slots *= 2
    is_crowded = row.stop - row.start > slots  # Then it would take long to fill, and tell little.
    for slot in range(slots):
        put(places, slot, -1 if is_crowded else 0)
    # Place 0 looks like a free slot, so it is last.
    for at in range(row.start - 1 if is_crowded else row.stop - 1, row.start - 1, -1):
        slot = item(row.columns, at) & slots - 1
        put(places, slot, -1 if item(places, slot) else at - row.start)
    return SparseQuery(row, squared_length(row), places, slots - 1)


@helper
def _prefetch_row(offsets: Array, columns: Array, values: Array, row: int) -> None:
    start, stop = item(offsets, row), item(offsets, row + 1)
    if start < stop:
        for at in (start, stop - 1):
            prefetch(columns, at)
            prefetch(values, at)


@functools.cache
def sparse_measurer(formula: Any, dtype: np.dtype[Any]) -> Any:
    """A collector's `measure`."""
    value_type = dtype.type

    def measure(
        collector: Collector, query: int, ids: Array, start: int, stop: int, out: Array
    ) -> None:
        values, columns = values_of(collector.raw_rows, value_type), collector.row_columns
        offsets, places = collector.row_offsets, on_stack(np.int32, _MOST_SLOTS)
        for at in range(start, stop):
            prefetch(offsets, item(ids, at))
        asked = _prepared(query_row(collector, query), places)
        for ahead in range(start, stop + _LEAD):
            if ahead < stop:
                _prefetch_row(offsets, columns, values, item(ids, ahead))
            if ahead >= start + _LEAD:
                row = item(ids, ahead - _LEAD)
                span = item(offsets, row), item(offsets, row + 1)
                stored = sparse_row(columns, values, span[0], span[1], collector.width)
                put(out, ahead - _LEAD - start, formula(stored, asked))

    measure.__name__ = measure.__qualname__ = f"measure_{formula.__name__}_{dtype}"
    return kernel(measure)
