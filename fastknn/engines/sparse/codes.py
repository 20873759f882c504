"""Overlaps in 16 bits. A row's *sum* is never below its overlap, and at most `excess` above.

Products. A value over its row's length is rounded to a code of at most 32,767, and so is the
query's, to a weight. Their product over 2^16 counts in units of 1 / `ONE`. The two roundings move
it by less than half a unit, and the shift drops less than one, so 1.5 units are added to each
posting. A thousandth more dwarfs all that float64 can lose. Dense columns round their products up,
and share one allowance, `dense_start`.

Minima. Both values are rounded up to whole units, `ONE` of which make the block's largest size.

In either case, a column that the row lacks adds nothing.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from fastknn.engines.sparse.overlaps import MANHATTAN, SHORTEST, by_products
from fastknn.runtime.jit import helper, instruction
from fastknn.runtime.simd.vector import I32, lanewise

MOST_SUM = 2**15 - 1
ONE = MOST_SUM**2 / 2**16
ROUND_UP = int(1.501 * 2**16)


@helper
def sum_unit(kind: int, largest_size: float) -> float:
    """The overlap that a sum of 1 stands for, in a block."""
    return (1.0 if by_products(kind) else max(largest_size, SHORTEST)) / ONE


@helper
def code_scale(kind: int, size: float, largest_size: float) -> float:
    """What the values of a row of this `size` are multiplied by, in a block."""
    if by_products(kind):
        return MOST_SUM / size if size else 0.0
    return 1 / sum_unit(kind, largest_size)


@helper
def code_of(kind: int, value: float, scale: float) -> int:
    if by_products(kind):
        return int(np.rint(value * scale))
    if kind != MANHATTAN:
        value = 1.0
    units = int(min(abs(value) * scale, ONE)) + 1
    return units if value > 0 else -units


@helper
def dense_start(n_columns: int) -> int:
    """What the rounding of codes and weights can take from the products of so many columns.

    The values of a unit row add up to at most the root of their number, so this is far less than
    half a unit for each.
    """
    return math.ceil(0.51 * math.sqrt(n_columns))


@helper
def excess(n_terms: int) -> int:
    """The most by which a sum of so many terms exceeds the overlap, in units."""
    return 2 * n_terms + n_terms // 256 + 2


@instruction
def high_product(typing: Any, a: Any, b: Any) -> Any:
    """`a * b >> 16`, in int16 lanes."""

    def emit(builder: Any, left: Any, right: Any) -> Any:
        wide = ir.VectorType(I32, left.type.count)
        product = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
        return builder.trunc(builder.ashr(product, wide([16] * wide.count)), left.type)

    return lanewise(emit, a, b)
