"""Projecting points onto axes in 16-bit integers, two columns to a lane.

Points and axes are scaled to a length just under `LONGEST`, and rounded. No sum of their products
can then pass 2^30, and integer sums are exact: all the error lies in the rounding.
"""

import math
from typing import Any

import numpy as np

from fastknn.runtime.arrays import Array
from fastknn.runtime.cpu import LEVEL
from fastknn.runtime.jit import helper, wide_kernel
from fastknn.runtime.simd.lanes import pair_products, zero_tile
from fastknn.runtime.simd.memory import item, load16, on_stack, put, spread, store, store_tile
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS, convert, reinterpret, rounded

LONGEST = 32_000  # Rounding a million columns adds up to 500.
_LEAST_LENGTH = np.float32(2**-60)  # Shorter points are lost in the margin for underflow.
# Two blocks share each load of the points, where there are registers for all their sums.
_BLOCKS_AT_ONCE = 2 if "avx512f" in LEVEL.features else 1


def rounding_share(width: int) -> float:
    """The most that rounding moves a point, as a share of its length."""
    return 0.51 * math.sqrt(width) / LONGEST


@helper
def _pair_of(axes: Array, block: int, pair: int) -> Any:
    return reinterpret(load16(axes, (block * axes.shape[1] + pair) * TILE_ROWS), np.int16)


@helper
def _write(sums: Any, scales: Array, prefixes: Array, first: int, block: int) -> None:
    values, size = convert(sums, np.float32) * spread(scales, 0, 1), prefixes.shape[1]
    store_tile(prefixes, first * size + block * TILE_ROWS, values, size)


@wide_kernel
def project_points(
    points: Array, lengths: Array, axes: Array, words: Array, prefixes: Array
) -> None:
    """Fill `prefixes`, whose rows are in sixes. A word is two int16 in the bits of a float32.

    `axes` are blocks of words. `words` is scratch space for six points.
    """
    width, pairs, scales = points.shape[1], axes.shape[1], on_stack(np.float32, 8)
    for first in range(0, len(prefixes), TILE_QUERIES):
        for line in range(TILE_QUERIES):
            length = max(item(lengths, first + line), _LEAST_LENGTH)
            factor = np.float32(LONGEST) / length
            put(scales, line, length / np.float32(LONGEST**2))
            for j in range(0, width, 16):
                whole = rounded(load16(points, (first + line) * width + j) * factor)
                shorts = convert(convert(whole, np.int32), np.int16)
                store(words, (line * width + j) >> 1, reinterpret(shorts, np.float32))
        for block in range(0, len(axes), _BLOCKS_AT_ONCE):
            other = min(block + _BLOCKS_AT_ONCE, len(axes)) - 1
            left = right = reinterpret(zero_tile(), np.int32)
            for pair in range(pairs):
                own = reinterpret(spread(words, pair, width >> 1), np.int16)
                left = left + pair_products(own, _pair_of(axes, block, pair))
                if _BLOCKS_AT_ONCE > 1:
                    right = right + pair_products(own, _pair_of(axes, other, pair))
            if _BLOCKS_AT_ONCE > 1:
                _write(right, scales, prefixes, first, other)
            _write(left, scales, prefixes, first, block)
