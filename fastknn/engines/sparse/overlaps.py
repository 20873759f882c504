"""How a metric follows from the *sizes* of two rows and their *overlap* in shared columns.

| Metric        | Size of a row | Overlap s                 | Gap, for sizes r and a |
|---------------|---------------|---------------------------|------------------------|
| cosine        | Its length    | The cosine                | 1 - s                  |
| inner_product | Its length    | The cosine                | -r a s                 |
| (sq)euclidean | Its length    | The cosine                | r² + a² - 2 r a s      |
| manhattan     | Sum of \\|x\\|  | Sum of min(\\|x\\|, \\|q\\|)  | r + a - 2 s            |
| hamming       | Stored values | Shared columns            | r + a - 2 s, or more   |
| jaccard       | Stored values | Shared columns            | 1 - s / (r + a - s)    |

Manhattan's minima count only where the signs agree. A *gap* is the distance, but squared for
euclidean, and times the width for hamming.
"""

import math

import numpy as np

from fastknn.core import formulas
from fastknn.core.sparse_formulas import SparseRow, first_from, squared_length
from fastknn.runtime.jit import helper
from fastknn.runtime.simd.memory import item

COSINE, PRODUCT, SQEUCLIDEAN, EUCLIDEAN, MANHATTAN, HAMMING, JACCARD = range(7)
KINDS = {
    formulas.cosine: COSINE,
    formulas.inner_product: PRODUCT,
    formulas.sqeuclidean: SQEUCLIDEAN,
    formulas.euclidean: EUCLIDEAN,
    formulas.manhattan: MANHATTAN,
    formulas.hamming: HAMMING,
    formulas.jaccard: JACCARD,
}
# Shorter lengths suffer from underflow, so they are raised to this. Under cosine they are zero.
SHORTEST = 1e-145
_EPSILON = 2.0**-52


@helper
def by_products(kind: int) -> bool:
    """Whether the overlap is a sum of products, and not of minima."""
    return kind <= EUCLIDEAN


@helper
def size_of(kind: int, row: SparseRow) -> float:
    if by_products(kind):
        squares = 0.0
        for at in range(row.start, row.stop):
            squares += np.float64(item(row.values, at)) ** 2
        if squares < 2 * formulas.LEAST_SUM:  # Here the formula's own order of summing decides.
            squares = squared_length(row)
        if squares < formulas.LEAST_SUM:
            return 0.0 if kind == COSINE else 2 * SHORTEST
        return math.sqrt(squares)
    if kind != MANHATTAN:
        return float(row.stop - row.start)
    total = 0.0
    for at in range(row.start, row.stop):
        total += abs(np.float64(item(row.values, at)))
    return total


@helper
def overlap_of(kind: int, row: SparseRow, query: SparseRow, sizes: float, rounding: float) -> float:
    """At least the overlap, to within rounding. `sizes` is the product of the two rows' sizes.

    It looks each of the row's columns up in the query. Under hamming, a column counts as half
    shared if its values differ, which makes the gap exact.
    """
    total, shares, found = 0.0, False, query.start
    for at in range(row.start, row.stop):
        found = first_from(query.columns, found, query.stop, item(row.columns, at))
        if found == query.stop or item(query.columns, found) != item(row.columns, at):
            continue
        x, q, shares = np.float64(item(row.values, at)), item(query.values, found), True
        if by_products(kind):
            total += x * q
        elif kind == MANHATTAN:
            total += min(abs(x), abs(q)) * ((x > 0) == (q > 0))
        else:
            total += 0.5 if kind == HAMMING and x != q else 1.0
    if not by_products(kind):
        return total
    return total / sizes + rounding if shares and sizes else 0.0


@helper
def rounding_for(n_values: int) -> float:
    """A bound on the relative error of the sizes and the formula together, for two rows that store
    `n_values`. Each is a sum of at most so many terms, and a few more steps."""
    return 4 * (n_values + 16) * _EPSILON


@helper
def gap_for(kind: int, distance: float, width: int) -> float:
    """No row that is reported within `distance` has a larger gap. `gap_error` covers rounding."""
    if kind == EUCLIDEAN:
        return distance * distance
    return distance * width if kind == HAMMING else distance


@helper
def gap_at(kind: int, overlap: float, size: float, query_size: float) -> float:
    """The last column of the table. It never grows with the overlap."""
    if kind == COSINE:
        return 1 - overlap
    if kind == PRODUCT:
        return -overlap * size * query_size
    if by_products(kind):
        return size * size + query_size * query_size - 2 * size * query_size * min(overlap, 1.0)
    shared = min(overlap, size, query_size)
    if kind != JACCARD:
        return size + query_size - 2 * shared
    return 1 - shared / (size + query_size - shared) if size + query_size else 0.0


@helper
def gap_error(kind: int, overlap: float, size: float, query_size: float, rounding: float) -> float:
    """How far rounding can put `gap_at` from the gap of the reported distance.

    It is 0 for rows that share no column wherever those tie exactly. Cosines need none at all,
    since each product is rounded up by far more.
    """
    if kind <= PRODUCT:
        return 0.0
    if by_products(kind):
        return rounding * (size * size + query_size * query_size) + 16 * SHORTEST * SHORTEST
    return rounding * ((overlap != 0) if kind == JACCARD else size + query_size)


@helper
def needed_overlap(
    kind: int, gap: float, least: float, most: float, query_size: float, rounding: float
) -> float:
    """No row with a size from `least` to `most` and a smaller overlap comes within `gap`."""
    gap += gap_error(kind, 1.0, most, query_size, rounding)
    if kind == COSINE:
        return 1 - gap
    if kind == PRODUCT:
        needed = -gap / (query_size * (most if gap < 0 else least))
    elif by_products(kind):
        rest = query_size * query_size - gap
        size = min(max(math.sqrt(max(rest, 0.0)), least), most)  # Where the next line is least.
        needed = (size * size + rest) / (2 * size * query_size)
    elif kind == JACCARD:
        needed = (least + query_size) * max(1 - gap, 0.0) / (1 + max(1 - gap, 0.0))
    else:
        needed = (least + query_size - gap) / 2
    possible = 1.0 if by_products(kind) else min(most, query_size)
    return np.inf if needed > possible * (1 + rounding) else needed
