"""The indexed rows, as collectors measure them."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastknn.core.collector import Collector, collect_rows
from fastknn.core.duplicates import NO_COPIES
from fastknn.core.margins import Margins
from fastknn.core.metrics import Metric
from fastknn.core.topk import new_lists
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import kernel
from fastknn.runtime.simd.memory import item, prefetch, put, values_of

_PREFETCHED_BYTES = 8192


class Source(NamedTuple):
    """C-ordered rows, their metric, and the links between equal ones if engines skip those."""

    rows: Array
    metric: Metric
    next_copy: Array = NO_COPIES

    def collector(self, margins: Margins, lines: int, most_k: int) -> Collector:
        """For an engine with these `margins`, and with so many `lines` of queries in flight."""
        rows, metric, next_copy = self
        return Collector(
            raw_rows=rows.view(np.uint8),
            metric_params=metric.formula_params,
            measure=_measurer(metric.formula, rows.dtype),
            next_copy=next_copy,
            collect=collect_rows,
            margins=margins,
            is_tight=metric.is_tight,
            lists=new_lists(lines, most_k),
        )


@functools.cache
def _measurer(formula: Any, dtype: np.dtype[Any]) -> Any:
    """The only kernel of a search that is compiled for each metric and dtype."""
    value_type = dtype.type

    def measure(
        collector: Collector, query: int, ids: Array, start: int, stop: int, out: Array
    ) -> None:
        raw, Q, params = collector.raw_rows, collector.queries, collector.metric_params
        X, width, size = values_of(raw, value_type), Q.shape[1], raw.shape[1]
        lead = 1 if size > 1024 else 4  # Rows that are fetched while one is measured.
        for ahead in range(start, stop + lead):
            if ahead < stop:
                for byte in range(0, min(size, _PREFETCHED_BYTES), 64):
                    prefetch(raw, item(ids, ahead) * size + byte)
            if ahead >= start + lead:
                x = item(ids, ahead - lead) * width
                put(out, ahead - lead - start, formula(X, x, Q, query * width, width, params))

    measure.__name__ = measure.__qualname__ = f"measure_{formula.__name__}_{dtype}"
    return kernel(measure)
