"""Sharing the last of the k places among all rows that are tied at the k-th distance."""

import numpy as np

from fastknn.runtime.arrays import Array


def share_places(distances: Array, k: int) -> tuple[Array, Array]:
    """For ascending lines that hold all ties: the distances that get a place, and how much of one.

    Rows beyond the k-th distance get NaN. The amounts are whole numbers, in the proportion of
    a line's shares, so that a tied vote stays tied when it is summed.
    """
    last = distances[:, k - 1 : k]  # NaN where there are fewer than k rows: then all get a place.
    tied, beyond = distances == last, distances > last
    n_tied = np.maximum(tied.sum(axis=1, keepdims=True), 1)
    n_places = np.maximum(tied[:, :k].sum(axis=1, keepdims=True), 1)
    unit = np.gcd(n_tied, n_places)
    return np.where(beyond, np.nan, distances), np.where(tied, n_places / unit, n_tied / unit)
