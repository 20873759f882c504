"""Indexed rows in the form that is searched, and how a collector measures them from queries.

Every form of the same values gives the same bits, so rows are searched in whichever is fastest.
"""

import functools
import math
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastknn.core.bit_formulas import bit_measurer
from fastknn.core.collecting import collect_rows
from fastknn.core.collector import Collector
from fastknn.core.duplicates import NO_COPIES
from fastknn.core.keys import NO_SKIPS
from fastknn.core.margins import Margins
from fastknn.core.metrics import Metric
from fastknn.core.rows import (
    BitRows,
    Rows,
    SparseRows,
    from_packed,
    is_binary,
    run_pieces,
    to_bits,
    to_dense,
    to_sparse,
    values_in,
    widen_halves,
)
from fastknn.core.sparse_formulas import sparse_measurer
from fastknn.core.topk import new_lists
from fastknn.core.values import all_measurable
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.simd.memory import item, prefetch_line, put, values_of
from fastknn.runtime.spans import converted

_LANES = 8  # Narrower rows are measured without vectors.
# Sparse rows are searched densely, or as bits, if that takes up to about so many times the memory.
_MOST_GROWTH = 12
_SPARSE_ROW_BYTES = 24  # What any sparse row costs, on top of its values.
_SPARSE_VALUE_CYCLES = 10
_UNUSED_ROW_FIELDS: dict[str, Any] = {
    "row_offsets": np.empty(0, np.int64),
    "row_columns": np.empty(0, np.int32),
    "wide_row": np.empty(0, np.float32),
}


@dataclass
class Fallback:
    """A finer filter that an engine builds once its own has wasted enough. It is never stored."""

    structure: Any = None
    wasted: float = 0  # In cycles.
    # One for each process, since a fork may copy a lock that is held.
    _locks: dict[int, threading.Lock] = field(default_factory=dict)

    def repaid(self, cycles: float, cost: float, build: Callable[[], Any]) -> Any:
        """The structure, if it is built or so many more wasted `cycles` repay its `cost`."""
        self.wasted += cycles
        if self.structure is None and self.wasted > cost:
            with self._locks.setdefault(os.getpid(), threading.Lock()):
                if self.structure is None:
                    self.structure = build()
        return self.structure


@dataclass(frozen=True, eq=False)
class Source:
    """Rows, their metric, and the links between equal rows if engines skip those.

    The rows are dense here. Subclasses hold the other forms.
    """

    rows: Rows
    metric: Metric
    next_copy: Array = field(default_factory=lambda: NO_COPIES)
    copy_skips: Array = field(default_factory=lambda: NO_SKIPS)
    fallback: Fallback = field(default_factory=Fallback, init=False)

    def collector(self, margins: Margins, lines: int, most_k: int) -> Collector:
        """For an engine with these `margins`, and with so many `lines` of queries in flight."""
        return Collector(
            **(_UNUSED_ROW_FIELDS | self._row_fields()),
            width=self.rows.shape[1],
            metric_params=self.metric.formula_params,
            next_copy=self.next_copy,
            copy_skips=self.copy_skips,
            collect=collect_rows,
            margins=margins,
            is_tight=self.metric.is_tight,
            lists=new_lists(lines, most_k),
        )

    def with_skips(self, copy_skips: Array) -> Source:
        """For the same engine, so the two share a fallback, which `replace` would not give."""
        source = replace(self, copy_skips=copy_skips)
        object.__setattr__(source, "fallback", self.fallback)
        return source

    def takes(self, queries: Rows) -> bool:
        """Whether dense or sparse `queries` can be put in the form of these rows."""
        return True

    def load(self, collector: Collector, queries: Rows, name: str) -> None:
        """Check dense or sparse `queries`, and give them to the collector."""
        collector.queries = dense = to_dense(queries, np.float64)
        if self.metric.lift is not None or not all_measurable(dense, False):
            self.metric.check_rows(dense, name)

    def values_a_row(self) -> float:
        """How many values of a dense row take as long to measure as one of these rows."""
        return self.rows.shape[1]

    def _row_fields(self) -> dict[str, Any]:
        rows = self.rows
        scratch = np.empty(rows.shape[1] * (rows.dtype == np.float16), np.float32)
        measure = _dense_measurer(self.metric.formula, rows.dtype)
        return {"raw_rows": rows.view(np.uint8), "wide_row": scratch, "measure": measure}


class SparseSource(Source):
    def load(self, collector: Collector, queries: Rows, name: str) -> None:
        sparse = to_sparse(queries).compact(np.float64)
        self.metric.check_rows(sparse, name)
        collector.query_offsets, collector.query_columns = sparse.offsets, sparse.columns
        collector.query_values = sparse.values

    def values_a_row(self) -> float:
        return 4 * _SPARSE_VALUE_CYCLES * self.rows.size / max(len(self.rows), 1)

    def _row_fields(self) -> dict[str, Any]:
        rows = self.rows
        return {
            "raw_rows": rows.values[:, None].view(np.uint8),
            "row_offsets": rows.offsets,
            "row_columns": rows.columns,
            "measure": sparse_measurer(self.metric.sparse_formula, rows.dtype),
        }


class BitSource(Source):
    def takes(self, queries: Rows) -> bool:
        return _has_bit_form(queries, self.metric)

    def load(self, collector: Collector, queries: Rows, name: str) -> None:
        self.metric.check_rows(queries, name)
        n_bits = self.metric.n_bits
        bits = from_packed(to_dense(queries, np.uint8), n_bits) if n_bits else to_bits(queries)
        collector.query_words = bits.words

    def values_a_row(self) -> float:
        return 4 * self.rows.words.shape[1]

    def _row_fields(self) -> dict[str, Any]:
        measure = bit_measurer(self.metric.bit_formula)
        return {"raw_rows": self.rows.words.view(np.uint8), "measure": measure}


def source_of(rows: Rows, metric: Metric, next_copy: Array = NO_COPIES) -> Source:
    """For rows from `plain_form` or `fastest_form`."""
    kind = {SparseRows: SparseSource, BitRows: BitSource}.get(type(rows), Source)
    return kind(rows, metric, next_copy)


def plain_form(rows: Rows, metric: Metric, n_jobs: int | None = 1) -> Rows:
    """Stored rows as kernels can measure them, with the least conversion."""
    if metric.n_bits:
        return from_packed(rows, metric.n_bits)
    if isinstance(rows, SparseRows):
        if rows.dtype.kind == "f":
            return rows
        rows = rows.compact()
        return replace(rows, values=converted(rows.values, _least_float(rows, n_jobs), n_jobs))
    return rows.view(np.uint8) if rows.dtype == bool else rows


def fastest_form(rows: Rows, metric: Metric, n_jobs: int | None) -> Rows:
    """Stored rows in the form to build an engine on."""
    if metric.n_bits:
        return plain_form(rows, metric)
    room = math.inf  # For one row, in bytes.
    if isinstance(rows, SparseRows):
        room = _MOST_GROWTH * (_SPARSE_ROW_BYTES + 8 * rows.size / len(rows))
    if metric.bit_formula and rows.shape[1] / 8 <= room and _has_bit_form(rows, metric, n_jobs):
        return to_bits(rows, n_jobs)
    if isinstance(rows, SparseRows) and 4 * rows.width <= room:
        return to_dense(rows, _least_float(rows, n_jobs), n_jobs)
    return plain_form(rows, metric, n_jobs)


def _has_bit_form(rows: Rows, metric: Metric, n_jobs: int | None = 1) -> bool:
    return bool(metric.n_bits) or metric.ignores_sizes or is_binary(rows, n_jobs)


def _least_float(rows: SparseRows, n_jobs: int | None) -> type:
    def fits(span: slice) -> bool:
        values = values_in(rows[span])
        with np.errstate(over="ignore"):
            return bool((values.astype(np.float32) == values).all())

    is_exact = np.can_cast(rows.dtype, np.float32) or all(run_pieces(fits, rows, n_jobs))
    return np.float32 if is_exact else np.float64


@functools.cache
def _dense_measurer(formula: Any, dtype: np.dtype[Any]) -> Any:
    """The only kernel of a dense search that is compiled for each metric and dtype."""
    value_type = np.uint16 if dtype == np.float16 else dtype.type
    read = _widened_row if dtype == np.float16 else _stored_row

    def measure(
        collector: Collector, query: int, ids: Array, start: int, stop: int, out: Array
    ) -> None:
        raw, Q, params = collector.raw_rows, collector.queries, collector.metric_params
        values, width, size = values_of(raw, value_type), Q.shape[1], raw.shape[1]
        if width < _LANES:  # So few instructions a row let the CPU look far enough ahead by itself.
            for at in range(start, stop):
                X, x = read(collector, values, item(ids, at) * width)
                put(out, at - start, formula(X, x, Q, query * width, width, params))
            return
        # Rows that are fetched while one is measured.
        lead = min(1 if size > 1024 else 4 if size > 128 else 16, stop - start)
        for at in range(start, start + lead):
            prefetch_line(raw, item(ids, at))
        for at in range(start, stop):
            if at + lead < stop:
                prefetch_line(raw, item(ids, at + lead))
            X, x = read(collector, values, item(ids, at) * width)
            put(out, at - start, formula(X, x, Q, query * width, width, params))

    measure.__name__ = measure.__qualname__ = f"measure_{formula.__name__}_{dtype}"
    return kernel(measure)


@helper
def _stored_row(collector: Collector, values: Array, at: int) -> tuple[Array, int]:
    return values, at


@helper
def _widened_row(collector: Collector, halves: Array, at: int) -> tuple[Array, int]:
    widen_halves(halves, at, collector.wide_row)
    return collector.wide_row, 0
