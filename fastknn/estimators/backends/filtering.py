"""Dropping some of the neighbours that were found, and laying the others out anew."""

import numpy as np

from fastknn.runtime.arrays import Array


def kept_neighbors(distances: Array, rows: Array, keep: Array, k: int) -> tuple[Array, Array]:
    """The first `k` neighbours to `keep` in each line. Places left empty hold NaN and -1."""
    places = np.arange(k)
    positions = np.argsort(~keep, axis=1, kind="stable").take(places, axis=1, mode="clip")
    empty = places >= keep.sum(axis=1, keepdims=True)
    distances, rows = (np.take_along_axis(each, positions, 1) for each in (distances, rows))
    distances[empty], rows[empty] = np.nan, -1
    return distances, rows


def kept_flat(
    distances: Array, rows: Array, offsets: Array, keep: Array
) -> tuple[Array, Array, Array]:
    """The flat neighbours to `keep`, with their new offsets."""
    places = np.flatnonzero(keep)
    return (
        distances[places].astype(np.float64, copy=False),
        rows[places].astype(np.int64, copy=False),
        places.searchsorted(offsets),
    )


def padded(
    distances: Array, rows: Array, starts: Array, counts: Array, k: int
) -> tuple[Array, Array]:
    """Runs of flat neighbours as lines of `k`: cut short, or filled up with NaN and -1."""
    filled = np.arange(k) < counts[:, None]
    places = (starts[:, None] + np.arange(k))[filled]
    nearest, numbers = np.full(filled.shape, np.nan), np.full(filled.shape, -1, np.int64)
    nearest[filled], numbers[filled] = distances[places], rows[places]
    return nearest, numbers
