"""The head: a point's leading principal coordinates, which bound its distances from below.

With orthonormal axes V, a point y has the head V'y, and the heads of two points are no farther
apart than they are. A computed head is off by at most `rounding * |y|`: in float32 each of its h
sums has n roundings, which gives sqrt(h) n u; for 16 bits, see `kernels/projection.py`. The stored
axes lengthen nothing by more than the share `stretch`, which is measured. The collector's reach
allows for both.
"""

import functools
import itertools
import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fastknn.kernels.bytetile import SEGMENT_WORDS
from fastknn.kernels.jit import Array, frozen
from fastknn.kernels.norms import ROUNDING, Squares
from fastknn.kernels.projection import LONGEST, project_points, rounding_share
from fastknn.kernels.space import Margins
from fastknn.kernels.tile import SEGMENT, Products, fill_table
from fastknn.kernels.vector import TILE_QUERIES, TILE_ROWS
from fastknn.search.engines.space import lengths_of, new_points, padded
from fastknn.search.engines.tables import SPARE_ROWS, as_panel
from fastknn.search.steps import Do, do_now
from fastknn.search.threads import run_spans

_PIECES = 4


class Head(NamedTuple):
    axes: Array  # A panel: of words if `short`, else of float32.
    short: bool  # Whether points are projected in 16 bits, which is quicker and coarser.
    rounding: float
    stretch: float
    clustered: int  # So many of its first columns span the leading axes, and decide a row's cell.
    estimated: int  # And so many are read for an estimate.


@functools.cache
def _blas() -> tuple[Any, Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController(), threading.RLock()


if hasattr(os, "register_at_fork"):  # A child must not inherit the lock from another thread.
    os.register_at_fork(after_in_child=_blas.cache_clear)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's idle threads would spin on the cores that ours need next."""
    controller, lock = _blas()
    with lock, controller.limit(limits=1, user_api="blas"):
        yield


def _sum_over_rows(
    product: Callable[[Array], Array], rows: Array, columns: int, n_jobs: int | None
) -> Array:
    """Sum a product with so many `columns` over fixed pieces, so that threads change nothing."""
    pieces = np.array_split(rows, _PIECES)
    work = pieces[0].size * columns / 16
    results = run_spans(lambda span: [*map(product, pieces[span])], _PIECES, work, n_jobs)
    return functools.reduce(np.add, itertools.chain(*results))


def principal_axes(
    sample: Array, count: int, rng: np.random.Generator, n_jobs: int | None
) -> tuple[Array, float]:
    """About the `count` leading principal axes of a sample, and the share of variance in them."""
    # With rows cut to a typical length, no outlier moves the mean or takes an axis for itself.
    lengths = np.linalg.norm(sample, axis=1) + np.float32(2**-40)
    centred = sample / np.maximum(lengths, 2 * np.median(lengths))[:, None]
    centred -= centred.mean(axis=0)
    width, total = sample.shape[1], float(np.vdot(centred, centred)) + 2**-40
    basis = None
    if width > 1.5 * count:  # Rows lean to the leading axes, so one power step from them goes far.
        start = centred[:count] + rng.standard_normal((count, width), np.float32) * 2**-12
        basis = _orthonormal(
            _sum_over_rows(lambda rows: (rows @ start.T).T @ rows, centred, 2 * count, n_jobs)
        )

    def scatter(rows: Array) -> Array:
        rows = rows if basis is None else rows @ basis.T
        return rows.T @ rows

    variances, vectors = np.linalg.eigh(_sum_over_rows(scatter, centred, count, n_jobs))
    axes = np.ascontiguousarray(vectors[:, ::-1][:, :count].T)
    return axes if basis is None else axes @ basis, float(variances[-count:].sum()) / total


def _orthonormal(vectors: Array) -> Array:
    return np.linalg.qr(vectors.T)[0].T


def make_head(axes: Array, clustered: int, short: bool, rng: np.random.Generator) -> Head:
    count, width = axes.shape
    # An estimate needs fewer axes than a bound, but can stop only where a segment of bytes ends.
    estimated = min(padded(count, 16), padded(max(2 * count // 3, clustered), 4 * SEGMENT_WORDS))
    # A random turn gives the columns of a part about the same spread, which bytes hold best.
    parts = np.split(axes, [clustered, estimated])
    stored = np.vstack([_random_turn(len(part), rng) @ part for part in parts])
    exact = stored.astype(np.float64)
    rounding = math.sqrt(count) * (min(width, SEGMENT) + width // SEGMENT + 2) * ROUNDING
    if short:
        whole = np.rint(exact * LONGEST)
        stored = np.pad(whole, ((0, 0), (0, width % 2))).astype(np.int16).view(np.float32)
        exact, rounding = whole / LONGEST, rounding_share(width)
    skew = exact @ exact.T - np.eye(count)
    stretch = math.sqrt(np.linalg.norm(skew @ skew)) / 2  # Half a bound on its eigenvalues.
    return Head(as_panel(stored, 0), short, rounding * (1 + stretch), stretch, clustered, estimated)


def _random_turn(size: int, rng: np.random.Generator) -> Array:
    return _orthonormal(rng.standard_normal((size, size), np.float32))


def widen(margins: Margins, head: Head) -> Margins:
    return margins._replace(
        rounding=margins.rounding + 2 * head.rounding,
        growth=margins.growth * (1 + head.rounding + head.stretch),
    )


def project(points: Array, lengths: Array, head: Head, out: Array, do: Do = do_now) -> None:
    """Write the heads of points from `embed`. `out` has as many rows, rounded down to sixes."""
    if head.short:
        words = np.empty((TILE_QUERIES, points.shape[1] // 2), np.float32)
        do(project_points, points, lengths, head.axes, words, out)
    else:
        do(fill_table, Products(), points, head.axes, out)


def new_heads(points: Array, lengths: Array, head: Head, do: Do = do_now) -> Array:
    """`project`, into new points."""
    count = len(points) - SPARE_ROWS
    heads = new_points(count, len(head.axes) * TILE_ROWS)
    project(points, lengths, head, heads[: padded(count, TILE_QUERIES)], do)
    return frozen(heads)


def squared_rests(lengths: Array, heads: Array, head: Head, do: Do = do_now) -> Array:
    """Of the parts that an estimate leaves out, for points with the given `lengths`."""
    read = lengths_of(heads, Squares(), do, slice(head.estimated))[: len(lengths)]
    rests = np.empty_like(lengths)

    def subtract() -> None:
        np.maximum(lengths * lengths - read * read, 0, out=rests)

    do(subtract)
    return rests
