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
        words = Q.shape[1]
        for at in range(start, stop):
            prefetch(X, item(ids, min(at + 4, stop - 1)) * words)
            put(
                out,
                at - start,
                formula(X, item(ids, at) * words, Q, query * words, words, collector.width),
            )

    measure.__name__ = measure.__qualname__ = f"measure_{formula.__name__}"
    return kernel(measure)
