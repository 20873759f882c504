"""Filling a query's k places from a line of neighbours, some of which must be left out."""

import numpy as np

from fastknn.runtime.arrays import Array


def first_kept(distances: Array, keep: Array, k: int) -> tuple[Array, Array]:
    """The distances and positions of the first `k` neighbours to `keep` in each line.

    Places that stay empty have distance NaN, and so no vote.
    """
    places = np.arange(k)
    positions = np.argsort(~keep, axis=1, kind="stable").take(places, axis=1, mode="clip")
    kept = np.take_along_axis(distances, positions, 1)
    kept[places >= keep.sum(axis=1, keepdims=True)] = np.nan
    return kept, positions


def kept_neighbors(distances: Array, rows: Array, keep: Array, k: int) -> tuple[Array, Array]:
    """`first_kept`, with row numbers in place of positions."""
    distances, positions = first_kept(distances, keep, k)
    return distances, np.take_along_axis(rows, positions, 1)
