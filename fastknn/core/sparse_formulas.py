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
from fastknn.runtime.simd.lanes import lane_sum, zero_doubles
from fastknn.runtime.simd.memory import item, load8, on_stack, put, store, values_of

_LANES = 8


class SparsePair(NamedTuple):
    """A row and a query: the columns and values of all, and the span of each one's own."""

    row_columns: Array
    row_values: Array
    row_start: int
    row_stop: int
    query_columns: Array
    query_values: Array
    query_start: int
    query_stop: int
    width: int


class Term(Record):
    """What a column adds to a sum, from the row's value and the query's."""


class SquaredGap(Term):
    def of(self, x: float, q: float) -> float:
        return (x - q) * (x - q)


class AbsoluteGap(Term):
    def of(self, x: float, q: float) -> float:
        return abs(x - q)


class Product(Term):
    def of(self, x: float, q: float) -> float:
        return x * q


class RowSquare(Term):
    def of(self, x: float, q: float) -> float:
        return x * x


class QuerySquare(Term):
    def of(self, x: float, q: float) -> float:
        return q * q


class Unequal(Term):
    def of(self, x: float, q: float) -> float:
        return 1.0 * (x != q)


class InBoth(Term):
    def of(self, x: float, q: float) -> float:
        return 1.0 * (x != 0 and q != 0)


_SQUARED_GAP, _ABSOLUTE_GAP, _PRODUCT = SquaredGap(), AbsoluteGap(), Product()
_ROW_SQUARE, _QUERY_SQUARE, _UNEQUAL, _IN_BOTH = RowSquare(), QuerySquare(), Unequal(), InBoth()


@helper
def _sum(term: Any, pair: SparsePair) -> float:
    lanes, whole = on_stack(np.float64, _LANES), pair.width & -_LANES
    store(lanes, 0, zero_doubles())
    x, q, total, folded = pair.row_start, pair.query_start, 0.0, False
    while x < pair.row_stop or q < pair.query_stop:
        ours = item(pair.row_columns, x) if x < pair.row_stop else pair.width
        theirs = item(pair.query_columns, q) if q < pair.query_stop else pair.width
        column = min(ours, theirs)
        row_value = np.float64(item(pair.row_values, x)) if ours == column else 0.0
        value = term.of(row_value, item(pair.query_values, q) if theirs == column else 0.0)
        if column < whole:
            put(lanes, column % _LANES, item(lanes, column % _LANES) + value)
        else:
            total, folded = (total if folded else lane_sum(load8(lanes, 0))) + value, True
        x, q = x + (ours == column), q + (theirs == column)
    return total if folded else lane_sum(load8(lanes, 0))


@helper
def sparse_sqeuclidean(pair: SparsePair) -> float:
    return _sum(_SQUARED_GAP, pair)


@helper
def sparse_euclidean(pair: SparsePair) -> float:
    return math.sqrt(_sum(_SQUARED_GAP, pair))


@helper
def sparse_manhattan(pair: SparsePair) -> float:
    return _sum(_ABSOLUTE_GAP, pair)


@helper
def sparse_inner_product(pair: SparsePair) -> float:
    return 0.0 - _sum(_PRODUCT, pair)


@helper
def sparse_cosine(pair: SparsePair) -> float:
    return cosine_of(_sum(_PRODUCT, pair), _sum(_ROW_SQUARE, pair), _sum(_QUERY_SQUARE, pair))


@helper
def sparse_hamming(pair: SparsePair) -> float:
    return _sum(_UNEQUAL, pair) / pair.width


@helper
def sparse_jaccard(pair: SparsePair) -> float:
    shared = _sum(_IN_BOTH, pair)
    either = pair.row_stop - pair.row_start + pair.query_stop - pair.query_start - shared
    return jaccard_of(either - shared, either)


@functools.cache
def sparse_measurer(formula: Any, dtype: np.dtype[Any]) -> Any:
    """A collector's `measure`."""
    value_type = dtype.type

    def measure(
        collector: Collector, query: int, ids: Array, start: int, stop: int, out: Array
    ) -> None:
        values, offsets = values_of(collector.raw_rows, value_type), collector.row_offsets
        for at in range(start, stop):
            pair = SparsePair(
                collector.row_columns,
                values,
                item(offsets, item(ids, at)),
                item(offsets, item(ids, at) + 1),
                collector.query_columns,
                collector.query_values,
                item(collector.query_offsets, query),
                item(collector.query_offsets, query + 1),
                collector.width,
            )
            put(out, at - start, formula(pair))

    measure.__name__ = measure.__qualname__ = f"measure_{formula.__name__}_{dtype}"
    return kernel(measure)
