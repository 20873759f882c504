"""The head: a point's leading principal coordinates, which bound its distances from below.

With orthonormal axes V, a point y has the head V'y, and the heads of two points are no farther
apart than they are. A computed head is off by at most `rounding * |y|`: in float32 each of its h
sums has n roundings, which gives sqrt(h) n u; for 16 bits, see `kernels/projection.py`. The stored
axes lengthen nothing by more than the share `stretch`, which is measured. The collector's reach
allows for both.
"""

import math
from typing import NamedTuple

import numpy as np

from fastknn.core.codecs.float32 import SEGMENT, Products, fill_table
from fastknn.core.codecs.int8 import SEGMENT_WORDS
from fastknn.core.factorisation import gram_matrix
from fastknn.core.margins import Margins
from fastknn.core.norms import L2, ROUNDING
from fastknn.core.space import lengths_of, new_points, padded
from fastknn.core.tables import SPARE_ROWS, as_panel, as_points, product_table
from fastknn.engines.ivf.pca import orthonormal
from fastknn.engines.ivf.projection import LONGEST, project_points, rounding_share
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS
from fastknn.runtime.steps import Do, do_now


class PcaPrefix(NamedTuple):
    axes: Array  # A panel: of words if `short`, else of float32.
    short: bool  # Whether points are projected in 16 bits, which is quicker and coarser.
    rounding: float
    stretch: float
    clustered: int  # So many of its first columns span the leading axes, and decide a row's cell.
    estimated: int  # And so many are read for an estimate.


def make_prefix(axes: Array, clustered: int, short: bool, rng: np.random.Generator) -> PcaPrefix:
    count, width = axes.shape
    # An estimate needs fewer axes than a bound, but can stop only where a segment of bytes ends.
    estimated = min(padded(count, 16), padded(max(2 * count // 3, clustered), 4 * SEGMENT_WORDS))
    # A random turn gives the columns of a part about the same spread, which bytes hold best.
    parts = np.split(axes, [clustered, estimated])
    stored = np.vstack([_turned(part, rng) for part in parts if len(part)])
    rounding = math.sqrt(count) * (min(width, SEGMENT) + width // SEGMENT + 2) * ROUNDING
    if short:
        whole = np.rint(stored * np.float32(LONGEST))
        stored = np.pad(whole, ((0, 0), (0, width % 2))).astype(np.int16).view(np.float32)
        stretch, rounding = _stretch(whole, LONGEST), rounding_share(width)
    else:
        stretch = _stretch(stored, 1)
    return PcaPrefix(
        as_panel(stored, 0), short, rounding * (1 + stretch), stretch, clustered, estimated
    )


def _turned(axes: Array, rng: np.random.Generator) -> Array:
    turn = orthonormal(rng.standard_normal((len(axes), len(axes)), np.float32))
    return product_table(turn, axes.T)


def _stretch(axes: Array, length: float) -> float:
    """The most that axes of about that `length` lengthen a vector by, as a share."""
    products = np.empty((len(axes), len(axes)))
    gram_matrix(as_points(axes), products)
    skew = products / length**2 - np.eye(len(axes))
    # The fourth powers of its eigenvalues sum to this. A hundredth more covers float32's rounding.
    fourth_powers = np.square(product_table(skew, skew), dtype=np.float64).sum()
    return 1.01 * float(fourth_powers) ** 0.25 / 2


def widen(margins: Margins, head: PcaPrefix) -> Margins:
    return margins._replace(
        rounding=margins.rounding + 2 * head.rounding,
        growth=margins.growth * (1 + head.rounding + head.stretch),
    )


def project(points: Array, lengths: Array, head: PcaPrefix, out: Array, do: Do = do_now) -> None:
    """Write the heads of points from `embed`. `out` has as many rows, rounded down to sixes."""
    if head.short:
        words = np.empty((TILE_QUERIES, points.shape[1] // 2), np.float32)
        do(project_points, points, lengths, head.axes, words, out)
    else:
        do(fill_table, Products(), points, head.axes, out)


def new_prefixes(points: Array, lengths: Array, head: PcaPrefix, do: Do = do_now) -> Array:
    """`project`, into new points."""
    count = len(points) - SPARE_ROWS
    heads = new_points(count, len(head.axes) * TILE_ROWS)
    project(points, lengths, head, heads[: padded(count, TILE_QUERIES)], do)
    return frozen(heads)


def squared_rests(lengths: Array, heads: Array, head: PcaPrefix, do: Do = do_now) -> Array:
    """Of the parts that an estimate leaves out, for points with the given `lengths`."""
    read = lengths_of(heads, L2(), do, slice(head.estimated))[: len(lengths)]
    rests = np.empty_like(lengths)

    def subtract() -> None:
        np.maximum(lengths * lengths - read * read, 0, out=rests)

    do(subtract)
    return rests
