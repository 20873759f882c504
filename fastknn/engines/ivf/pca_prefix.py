"""The PCA prefix: a point's leading principal coordinates, which bound its distances from below.

With orthonormal axes V, a point y has the prefix V'y, and the prefixes of two points are no farther
apart than they are. A computed prefix is off by at most `rounding * |y|`: in float32 each of its h
sums has n roundings, which gives sqrt(h) n u; for 16 bits, see `projection.py`. The stored axes
lengthen nothing by more than the share `stretch`, which is measured. The prune radius allows for
both.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastknn.core.codecs.float32 import Products
from fastknn.core.codecs.int8 import SEGMENT_COLUMNS
from fastknn.core.factorisation import gram_matrix
from fastknn.core.margins import Margins
from fastknn.core.norms import ROUNDING
from fastknn.core.space import as_points, euclidean_lengths
from fastknn.core.tables import SEGMENT, as_blocks, fill_table, product_table
from fastknn.engines.ivf.pca import orthonormal
from fastknn.engines.ivf.projection import LONGEST, project_points, rounding_share
from fastknn.runtime.arrays import Array, padded
from fastknn.runtime.binding import bind
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS


class PcaPrefix(NamedTuple):
    axes: Array  # Blocks: of words if `short`, else of float32.
    short: bool  # Whether points are projected in 16 bits, which is quicker and coarser.
    rounding: float
    stretch: float
    clustered: int  # So many of its first columns span the leading axes, and decide a row's cell.
    estimated: int  # And so many are read for an estimate.

    @property
    def size(self) -> int:
        return len(self.axes) * TILE_ROWS

    def widened(self, margins: Margins) -> Margins:
        """The margins between prefixes, from those between whole points."""
        return margins._replace(
            rounding=margins.rounding + 2 * self.rounding,
            growth=margins.growth * (1 + self.rounding + self.stretch),
        )

    def project(self, points: Array, lengths: Array, out: Array) -> None:
        """Write the leading columns of the prefixes of points that are laid out by `new_points`.

        `out` has a row for each point, up to a multiple of six.
        """
        self.projector(points, lengths, out)()

    def projector(self, points: Array, lengths: Array, out: Array) -> Callable[[], None]:
        """`project`, ready to be called."""
        axes = self.axes[: out.shape[1] // TILE_ROWS]
        if self.short:
            words = np.empty((TILE_QUERIES, points.shape[1] // 2), np.float32)
            return bind(project_points, points, lengths, axes, words, out)
        return bind(fill_table, Products(), points, axes, out)

    def squared_rests(self, lengths: Array, prefixes: Array) -> Array:
        """Of the parts that an estimate leaves out, for points with the given `lengths`."""
        read = euclidean_lengths(prefixes, 0, self.estimated)[: len(lengths)]
        return np.maximum(lengths * lengths - read * read, 0)


def make_prefix(axes: Array, clustered: int, short: bool, rng: np.random.Generator) -> PcaPrefix:
    count, width = axes.shape
    # An estimate needs fewer axes than a bound, but can stop only where a segment of bytes ends.
    estimated = min(padded(count, 16), padded(max(2 * count // 3, clustered), SEGMENT_COLUMNS))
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
    rounding *= 1 + stretch
    return PcaPrefix(as_blocks(stored, 0), short, rounding, stretch, clustered, estimated)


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
