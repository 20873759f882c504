"""Hamming and Jaccard distances on packed bits. They count, so they equal the dense formulas."""

import functools
from typing import Any

import numpy as np

from fastknn.core.collector import Collector
from fastknn.core.formulas import jaccard_of
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.simd.lanes import bit_count
from fastknn.runtime.simd.memory import item, prefetch, put, values_of

_LEAD = 12  # Rows that are fetched while one is measured.
_PREFETCHED_WORDS = 64


@helper
def bit_hamming(X: Array, x: int, Q: Array, q: int, words: int, n_bits: int) -> float:
    unequal = 0
    for word in range(words):
        unequal += bit_count(np.int64(item(X, x + word) ^ item(Q, q + word)))
    return unequal / n_bits


@helper
def bit_jaccard(X: Array, x: int, Q: Array, q: int, words: int, n_bits: int) -> float:
    unequal = either = 0
    for word in range(words):
        unequal += bit_count(np.int64(item(X, x + word) ^ item(Q, q + word)))
        either += bit_count(np.int64(item(X, x + word) | item(Q, q + word)))
    return jaccard_of(unequal, either)


@functools.cache
def bit_measurer(formula: Any) -> Any:
    """A collector's `measure`."""

    def measure(
        collector: Collector, query: int, ids: Array, start: int, stop: int, out: Array
    ) -> None:
        X, Q = values_of(collector.raw_rows, np.uint64), collector.query_words
        words, n_bits = Q.shape[1], collector.width
        for ahead in range(start, stop + _LEAD):
            if ahead < stop:
                x = item(ids, ahead) * words
                for word in range(0, min(words - 1, _PREFETCHED_WORDS), 8):
                    prefetch(X, x + word)
                prefetch(X, x + words - 1)
            if ahead >= start + _LEAD:
                x = item(ids, ahead - _LEAD) * words
                put(out, ahead - _LEAD - start, formula(X, x, Q, query * words, words, n_bits))

    measure.__name__ = measure.__qualname__ = f"measure_{formula.__name__}"
    return kernel(measure)
