"""Finding, for each hole, the nearest rows that have a value in its column."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastknn.runtime.arrays import Array
from fastknn.search.index import Index
from fastknn.search.request import Request

BATCH_NEIGHBORS = 2**20  # Looked at in one step, for all its holes together.
_LEAST_SHARE = 0.2  # A column with fewer donors than this is always searched alone.


class Donors(NamedTuple):
    """Some holes, each with a line of k donors. A place that no donor fills is at distance NaN."""

    queries: Array
    columns: Array
    distances: Array
    values: Array


def find_donors(
    index: Index, shares: Array, Q: Array, holes: Array, k: int, n_jobs: int | None
) -> Iterator[Donors]:
    """The `k` nearest donors for each place of `Q` that `holes` marks.

    `shares` says how much of each column of the index is filled. One search, with some neighbours
    to spare, serves all the holes of a query. Where too few of those have a column, a second search
    looks among that column's donors alone.
    """
    rows, unserved = index.data, holes.copy()
    common = shares >= _LEAST_SHARE
    share = shares.min(where=common & holes.any(axis=0), initial=1)
    # Enough for nearly all holes, if they fall at random. One more for the query's own row.
    width = min(len(rows), math.ceil((k + 4 * math.sqrt(k * (1 - share))) / share) + 1)
    holes = holes & common
    for batch in _batches(holes.sum(axis=1), width):
        distances, nearest = index.nearest(Request(Q[batch], n_jobs, name="X"), width)
        lines, columns = np.nonzero(holes[batch])
        values = rows[nearest[lines], columns[:, None]]
        distances = np.where(np.isnan(values), np.nan, distances[lines])
        places = np.argsort(np.isnan(distances), axis=1, kind="stable")[:, :k]
        distances, values = (np.take_along_axis(each, places, 1) for each in (distances, values))
        served = ~np.isnan(distances[:, -1])
        donors = Donors(*(each[served] for each in (batch[lines], columns, distances, values)))
        unserved[donors.queries, donors.columns] = False
        yield donors
    for column in np.flatnonzero(unserved.any(axis=0)).tolist():
        yield from _column_donors(rows, Q, column, unserved[:, column], k, n_jobs)


def _column_donors(
    rows: Array, Q: Array, column: int, holes: Array, k: int, n_jobs: int | None
) -> Iterator[Donors]:
    index = Index(rows[~np.isnan(rows[:, column])], "nan_euclidean", n_jobs=n_jobs)
    for batch in _batches(holes, k):
        distances, nearest = index.query(Q[batch], min(k, len(index)))
        yield Donors(batch, np.full(len(batch), column), distances, index.data[nearest, column])


def _batches(hole_counts: Array, width: int) -> list[Array]:
    """The queries that have holes, in runs that need about `BATCH_NEIGHBORS` at `width` a hole."""
    queries = np.flatnonzero(hole_counts)
    runs = np.cumsum(hole_counts[queries]) * width // BATCH_NEIGHBORS
    return np.split(queries, np.flatnonzero(np.diff(runs)) + 1) if len(queries) else []
