"""The head: a point's leading principal coordinates, which bound its distances from below.

With orthonormal axes V, a point y has the head V'y and a rest of squared length |y|^2 - |V'y|^2.
In float32 the head is off by at most `rounding * |y|`: each of its h sums has n roundings, which
gives sqrt(h) n u, and the axes' own deviation from orthonormal is measured and added. The
collector's reach allows for that on both points.
"""

import functools
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fastknn.kernels.filters import Points
from fastknn.kernels.jit import Array, frozen
from fastknn.kernels.norms import ROUNDING, Squares
from fastknn.kernels.space import Margins
from fastknn.kernels.tile import SEGMENT
from fastknn.search.engines.space import lengths_of
from fastknn.search.engines.tables import as_panel, product_table
from fastknn.search.steps import Do, do_now


class Head(NamedTuple):
    axes: Array  # A panel.
    rounding: float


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


def principal_axes(sample: Array, count: int, rng: np.random.Generator) -> tuple[Array, float]:
    """About the `count` leading principal axes of a sample, and the share of variance in them."""
    # With rows cut to a typical length, no outlier moves the mean or takes an axis for itself.
    lengths = np.linalg.norm(sample, axis=1) + np.float32(2**-40)
    centred = sample / np.maximum(lengths, 2 * np.median(lengths))[:, None]
    centred -= centred.mean(axis=0)
    width, total = sample.shape[1], float(np.vdot(centred, centred)) + 2**-40
    basis = None
    if width > 1.5 * count:  # Rows lean to the leading axes, so one power step from them goes far.
        start = centred[:count] + rng.standard_normal((count, width), np.float32) * 2**-12
        basis = _orthonormal((centred @ start.T).T @ centred)
        centred = centred @ basis.T
    variances, vectors = np.linalg.eigh(centred.T @ centred)
    axes = np.ascontiguousarray(vectors[:, ::-1][:, :count].T)
    return axes if basis is None else axes @ basis, float(variances[-count:].sum()) / total


def _orthonormal(vectors: Array) -> Array:
    return np.linalg.qr(vectors.T)[0].T


def make_head(axes: Array, rng: np.random.Generator) -> Head:
    count, width = axes.shape
    # A random turn gives all columns about the same spread, which is what bytes hold best.
    turned = _orthonormal(rng.standard_normal((count, count), np.float32)) @ axes
    exact = turned.astype(np.float64)
    deviation = np.abs(exact @ exact.T - np.eye(count)).sum(axis=1).max()
    roundings = min(width, SEGMENT) + width // SEGMENT + 2
    return Head(as_panel(turned, 0), math.sqrt(count) * roundings * ROUNDING + deviation)


def widen(margins: Margins, head: Head) -> Margins:
    return margins._replace(
        rounding=margins.rounding + 2 * head.rounding, growth=margins.growth + 2 * head.rounding
    )


def project(points: Array, head: Head | None, do: Do = do_now) -> Points:
    """The heads and rests of points. With no `head`, a point is all head."""
    rests = np.zeros(len(points), np.float32)
    if head is None:
        return Points(points, frozen(rests))
    heads = frozen(product_table(points, head.axes, do))
    do(_rests, *(lengths_of(each, Squares(), do) for each in (points, heads)), rests)
    return Points(heads, frozen(rests))


def _rests(lengths: Array, head_lengths: Array, out: Array) -> None:
    np.subtract(lengths * lengths, head_lengths * head_lengths, out)
