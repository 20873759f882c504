"""Factorisations that give the same bits on every CPU and with any threads, as LAPACK's do not."""

import math

import numpy as np

from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, kernel, wide_kernel
from fastknn.runtime.simd.lanes import lane_sum, zero_doubles, zeros16
from fastknn.runtime.simd.memory import item, load8, load16, put, store
from fastknn.runtime.simd.vector import add_product, convert


@kernel
def pivoted_cholesky(matrix: Array, least_pivot: float, factor: Array) -> None:
    """Fill the zeroed `factor` with L, where L'L is the positive semi-definite `matrix`.

    Pivots below `least_pivot` are only rounding, and are raised to it. `matrix` is used up.
    """
    width = len(matrix)
    for line in range(width):
        column = 0
        for j in range(width):
            column = j if matrix[j, j] > matrix[column, column] else column
        pivot = max(matrix[column, column], least_pivot)
        root, largest = math.sqrt(pivot), pivot if pivot > least_pivot else 0.0
        for j in range(width):
            if matrix[j, j] > -np.inf:  # No entry exceeds the largest pivot, but by rounding.
                factor[line, j] = min(max(matrix[column, j], -largest), largest) / root
        factor[line, column], matrix[column, column] = root, -np.inf
        for i in range(width):
            share = factor[line, i]
            if share != 0:
                for j in range(width):
                    at = i * width + j
                    put(matrix, at, item(matrix, at) - share * item(factor, line * width + j))


@helper
def _product(vectors: Array, first: int, second: int) -> np.float32:
    width, sums = vectors.shape[1], zeros16()
    for j in range(0, width, 16):
        a, b = load16(vectors, first * width + j), load16(vectors, second * width + j)
        sums = add_product(sums, a, b)
    return lane_sum(sums)


@wide_kernel
def gram_schmidt(vectors: Array, count: int, overlaps: Array) -> None:
    """Make the first `count` float32 vectors orthonormal, in order. Their width is in sixteens.

    `overlaps` is scratch space.
    """
    width = vectors.shape[1]
    for line in range(count):
        start, square = line * width, _product(vectors, line, line)
        for _ in range(3):
            for earlier in range(line):
                put(overlaps, earlier, -_product(vectors, line, earlier))
            for earlier in range(line):
                for j in range(0, width, 16):
                    own, theirs = load16(vectors, start + j), load16(vectors, earlier * width + j)
                    store(vectors, start + j, add_product(own, theirs, item(overlaps, earlier)))
            before, square = square, _product(vectors, line, line)
            # If more cancels, the errors of earlier vectors grow from each to the next.
            if square > before / 2:
                break
        for j in range(0, width, 16):
            unit = load16(vectors, start + j) * (1 / math.sqrt(square) if square > 0 else 0.0)
            store(vectors, start + j, unit)


@wide_kernel
def gram_matrix(vectors: Array, products: Array) -> None:
    """The float64 product of each two of the leading float32 `vectors`, of a width in eights."""
    width = vectors.shape[1]
    for first in range(len(products)):
        for second in range(first + 1):
            sums = zero_doubles()
            for j in range(0, width, 8):
                a = convert(load8(vectors, first * width + j), np.float64)
                sums = add_product(sums, a, convert(load8(vectors, second * width + j), np.float64))
            products[first, second] = products[second, first] = lane_sum(sums)
