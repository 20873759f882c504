"""Each metric's one float64 formula: the only source of a reported distance.

A formula reads `width` values of `X` from offset `x`, and of `Q` from `q`. Sums run in eight lanes,
which are folded in a fixed order, and then over the last few columns. Nothing is fused or
reassociated, so a result depends on the values alone: not on their dtype, nor on the CPU.
"""

import math

import numpy as np

from fastknn.core.norms import L1, L2, LInf, Norm, accumulate, join_lanes
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.simd.lanes import lane_sum, zero_doubles
from fastknn.runtime.simd.memory import item, load8, put
from fastknn.runtime.simd.vector import add_product, convert, where

_L2, _L1, _LINF = L2(), L1(), LInf()
# A sum of powers outside this range may have lost terms to underflow, or overflowed.
LEAST_SUM, _MOST_SUM = 1e-290, 1e290


@helper
def _power(norm: Norm, X: Array, x: int, Q: Array, q: int, width: int) -> float:
    total, whole = 0.0, width & -8
    if whole:
        lanes = zero_doubles()
        for j in range(0, whole, 8):
            lanes = accumulate(norm, lanes, convert(load8(X, x + j), np.float64) - load8(Q, q + j))
        total = join_lanes(norm, lanes)
    for j in range(whole, width):
        total = accumulate(norm, total, np.float64(item(X, x + j)) - item(Q, q + j))
    return total


@helper
def euclidean(X: Array, x: int, Q: Array, q: int, width: int, params: Array) -> float:
    return math.sqrt(_power(_L2, X, x, Q, q, width))


@helper
def sqeuclidean(X: Array, x: int, Q: Array, q: int, width: int, params: Array) -> float:
    return _power(_L2, X, x, Q, q, width)


@helper
def manhattan(X: Array, x: int, Q: Array, q: int, width: int, params: Array) -> float:
    return _power(_L1, X, x, Q, q, width)


@helper
def chebyshev(X: Array, x: int, Q: Array, q: int, width: int, params: Array) -> float:
    return _power(_LINF, X, x, Q, q, width)


@helper
def _raised(gap: float, p: float) -> float:
    if p > 8 or p != int(p):
        return math.pow(gap, p)
    product = gap
    for _ in range(int(p) - 1):
        product *= gap
    return product


@helper
def minkowski(X: Array, x: int, Q: Array, q: int, width: int, params: Array) -> float:
    """(sum of w |x - q|^p)^(1/p), summed in column order. `params` is p, then w."""
    p, total, largest = params[0], 0.0, 0.0
    for j in range(width):
        if params[1 + j]:
            gap = abs(np.float64(item(X, x + j)) - item(Q, q + j))
            total += params[1 + j] * _raised(gap, p)
            largest = max(largest, gap)
    if largest == 0 or p == np.inf:
        return largest
    unit = 1.0
    if not LEAST_SUM < total < _MOST_SUM:  # Measure again, in units of the largest gap.
        unit, total = largest, 0.0
        for j in range(width):
            if params[1 + j]:
                gap = abs(np.float64(item(X, x + j)) - item(Q, q + j))
                total += params[1 + j] * _raised(gap / unit, p)
    return unit * (math.sqrt(total) if p == 2 else math.pow(total, 1 / p))


@helper
def _mean(X: Array, x: int, width: int) -> float:
    """Exactly the value of a constant row, since it is summed from the first value."""
    first, lanes, whole = np.float64(item(X, x)), zero_doubles(), width & -8
    for j in range(0, whole, 8):
        lanes = lanes + (convert(load8(X, x + j), np.float64) - first)
    total = lane_sum(lanes)
    for j in range(whole, width):
        total += np.float64(item(X, x + j)) - first
    return first + total / width


@helper
def _dot(A: Array, a: int, a_mean: float, B: Array, b: int, b_mean: float, width: int) -> float:
    lanes, whole = zero_doubles(), width & -8
    for j in range(0, whole, 8):
        left = convert(load8(A, a + j), np.float64) - a_mean
        lanes = add_product(lanes, left, convert(load8(B, b + j), np.float64) - b_mean)
    total = lane_sum(lanes)
    for j in range(whole, width):
        total += (np.float64(item(A, a + j)) - a_mean) * (np.float64(item(B, b + j)) - b_mean)
    return total


@helper
def cosine_of(xq: float, xx: float, qq: float) -> float:
    """The cosine distance, from the product of two rows and their squared lengths."""
    if min(xx, qq) < LEAST_SUM:
        return 1.0
    if LEAST_SUM < xx * qq < _MOST_SUM:  # One root keeps a row at exactly 0 from itself.
        lengths = math.sqrt(xx * qq)
    else:
        lengths = xx * math.sqrt(qq / xx) if xx < 2 * qq < 4 * xx else math.sqrt(xx) * math.sqrt(qq)
    return min(max(1 - xq / lengths, 0.0), 2.0)


@helper
def _angle(X: Array, x: int, x_mean: float, Q: Array, q: int, q_mean: float, width: int) -> float:
    xx, qq = _dot(X, x, x_mean, X, x, x_mean, width), _dot(Q, q, q_mean, Q, q, q_mean, width)
    return cosine_of(_dot(X, x, x_mean, Q, q, q_mean, width), xx, qq)


@helper
def cosine(X: Array, x: int, Q: Array, q: int, width: int, params: Array) -> float:
    """1 - x.q / (|x| |q|), within [0, 2]. A zero row is at distance 1 from all."""
    return _angle(X, x, 0.0, Q, q, 0.0, width)


@helper
def correlation(X: Array, x: int, Q: Array, q: int, width: int, params: Array) -> float:
    """The cosine distance of the two rows, each less its own mean."""
    return _angle(X, x, _mean(X, x, width), Q, q, _mean(Q, q, width), width)


@kernel
def unit_rows(X: Array, centred: bool, out: Array) -> None:
    """Each row's direction, as `cosine` sees it or, if `centred`, as `correlation` does."""
    width = X.shape[1]
    for row in range(X.shape[0]):
        x = row * width
        mean = _mean(X, x, width) if centred else 0.0
        xx = _dot(X, x, mean, X, x, mean, width)
        factor = 0.0 if xx < LEAST_SUM else 1 / math.sqrt(xx)
        for j in range(width):
            put(out, x + j, (np.float64(item(X, x + j)) - mean) * factor)


@helper
def haversine(X: Array, x: int, Q: Array, q: int, width: int, params: Array) -> float:
    """The angle between two (latitude, longitude) points on a sphere."""
    latitude, longitude = np.float64(item(X, x)), np.float64(item(X, x + 1))
    north = math.sin((latitude - item(Q, q)) / 2)
    east = math.sin((longitude - item(Q, q + 1)) / 2)
    share = north * north + math.cos(latitude) * math.cos(item(Q, q)) * east * east
    return 2 * math.asin(math.sqrt(min(max(share, 0.0), 1.0)))


@kernel
def sphere_points(X: Array, out: Array) -> None:
    """Each (latitude, longitude) as a point on the unit sphere."""
    for row in range(len(X)):
        latitude, longitude = np.float64(X[row, 0]), np.float64(X[row, 1])
        out[row, 0] = math.cos(latitude) * math.cos(longitude)
        out[row, 1] = math.cos(latitude) * math.sin(longitude)
        out[row, 2] = math.sin(latitude)


@helper
def mahalanobis(X: Array, x: int, Q: Array, q: int, width: int, params: Array) -> float:
    """|L (x - q)|, summed in column order. `params` is the square matrix L, with L'L = VI."""
    total = 0.0
    for i in range(width):
        part = 0.0
        for j in range(width):
            part += item(params, i * width + j) * (np.float64(item(X, x + j)) - item(Q, q + j))
        total += part * part
    return math.sqrt(total)


@helper
def inner_product(X: Array, x: int, Q: Array, q: int, width: int, params: Array) -> float:
    """-x.q, so that the largest product is the nearest."""
    return 0.0 - _dot(X, x, 0.0, Q, q, 0.0, width)


@helper
def hamming(X: Array, x: int, Q: Array, q: int, width: int, params: Array) -> float:
    """The share of columns that differ."""
    unequal = 0
    for j in range(width):
        unequal += np.float64(item(X, x + j)) != item(Q, q + j)
    return unequal / width


@helper
def jaccard_of(unequal: float, either: float) -> float:
    """From the columns that are set in one row only, and in either. Empty rows are equal."""
    return unequal / either if either else 0.0


@helper
def jaccard(X: Array, x: int, Q: Array, q: int, width: int, params: Array) -> float:
    unequal = either = 0
    for j in range(width):
        ours, theirs = item(X, x + j) != 0, item(Q, q + j) != 0
        unequal, either = unequal + (ours != theirs), either + (ours | theirs)
    return jaccard_of(unequal, either)


@helper
def nan_euclidean(X: Array, x: int, Q: Array, q: int, width: int, params: Array) -> float:
    """Euclidean distance in the columns that both rows have, scaled up to all columns.

    With none in common it is infinite, which sorts last. `Index` reports that as NaN.
    """
    lanes, counts, whole = zero_doubles(), zero_doubles(), width & -8
    for j in range(0, whole, 8):
        gaps = convert(load8(X, x + j), np.float64) - load8(Q, q + j)
        lanes = lanes + where(gaps == gaps, gaps * gaps, 0)
        counts = counts + convert(gaps == gaps, np.float64)
    total, shared = lane_sum(lanes), lane_sum(counts)
    for j in range(whole, width):
        gap = np.float64(item(X, x + j)) - item(Q, q + j)
        total, shared = total + (gap * gap if gap == gap else 0.0), shared + (gap == gap)
    return math.sqrt(total * width / shared) if shared else np.inf
