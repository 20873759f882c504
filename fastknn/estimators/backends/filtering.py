"""Dropping some of the neighbours that were found."""

import numpy as np

from fastknn.runtime.arrays import Array


def kept_neighbors(distances: Array, rows: Array, keep: Array, k: int) -> tuple[Array, Array]:
    """The first `k` neighbours to `keep` in each line. Places left empty have distance NaN."""
    places = np.arange(k)
    positions = np.argsort(~keep, axis=1, kind="stable").take(places, axis=1, mode="clip")
    kept = np.take_along_axis(distances, positions, 1)
    kept[places >= keep.sum(axis=1, keepdims=True)] = np.nan
    return kept, np.take_along_axis(rows, positions, 1)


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
