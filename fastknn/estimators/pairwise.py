"""A full scan of scikit-learn's pairwise distances, for all that `Index` does not take."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from sklearn.metrics import DistanceMetric, pairwise_distances
from sklearn.metrics.pairwise import PAIRWISE_BOOLEAN_FUNCTIONS
from sklearn.neighbors import VALID_METRICS

from fastknn.core.select import select_nearest
from fastknn.estimators.warning_filters import keep_warning_filters
from fastknn.estimators.weighting import query_numbers
from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import checkpoint, run_spans
from fastknn.search.checks import check_result_size
from fastknn.search.options import checked_radii

Part = TypeVar("Part")

# scikit-learn checks and converts both sides for each call, so tiles are large and near square.
_TILE_QUERIES = 1024
_TILE_DISTANCES = 2**21
_TILE_WORK = 2**27  # Values compared in one tile, few enough for Ctrl-C.
_CALL_WORK = 2**13  # What one call of a Python metric counts for.


def _stack(blocks: Any) -> Any:
    if len(blocks) == 1:
        return blocks[0]
    if any(map(sparse.issparse, blocks)):
        return sparse.vstack(list(map(sparse.csr_matrix, blocks)), format="csr")
    return np.concatenate(blocks)


class PairwiseSearch:
    """The queries of `Index` for any metric, on dense or CSR rows, which it keeps uncopied."""

    algorithm_ = "brute"

    def __init__(
        self, blocks: tuple[Any, ...], metric: Any, params: dict[str, Any], n_jobs: int | None
    ) -> None:
        self._blocks, self.metric, self.params, self.n_jobs = blocks, metric, params, n_jobs
        self._removed = np.empty(0, np.int64)

    def __len__(self) -> int:
        return sum(block.shape[0] for block in self._blocks) - len(self._removed)

    @functools.cached_property
    def data(self) -> Any:
        """All rows in one matrix, removed ones too."""
        self._blocks = (_stack(self._blocks),)
        return self._blocks[0]

    def grown(self, rows: Any) -> "PairwiseSearch":
        """A search with `rows` added. Blocks of like size merge, so each row is seldom copied."""
        blocks = [*self._blocks, rows]
        while len(blocks) > 1 and blocks[-2].shape[0] <= 2 * blocks[-1].shape[0]:
            blocks[-2:] = [_stack(blocks[-2:])]
        search = PairwiseSearch(tuple(blocks), self.metric, self.params, self.n_jobs)
        search._removed = self._removed
        return search

    def remove(self, rows: Array) -> None:
        """Leave these rows out of later answers. All others keep their numbers."""
        self._removed = np.concatenate([self._removed, rows])

    def query(self, Q: Any, k: int, n_probe: Any = None, recall: Any = None) -> tuple[Array, Array]:
        """Distances and rows of each query's `k` nearest. A full scan meets any recall."""
        check_result_size(k * Q.shape[0], "n_neighbors times the number of queries")
        if self.metric == "precomputed" and sparse.issparse(Q):
            return _nearest_in_graph(Q, k, self._removed)
        distances, rows = np.empty((Q.shape[0], k)), np.empty((Q.shape[0], k), np.int64)

        def scan(span: slice) -> None:
            best, best_rows = distances[span, :0], rows[span, :0]
            for numbers, tile in self._tiles(Q[span]):
                near, columns = select_nearest(tile, None, min(k, tile.shape[1]))
                best, best_rows = np.hstack([best, near]), np.hstack([best_rows, numbers[columns]])
                best, best_rows = select_nearest(best, best_rows, min(k, best.shape[1]))
            distances[span], rows[span] = best, best_rows

        self._run(scan, Q.shape[0])
        return distances, rows

    def query_radius_flat(self, Q: Any, radius: Any, sort: bool) -> tuple[Array, Array, Array]:
        """Distances, rows and each query's offset: nearest first if `sort`, else by row."""
        radii = checked_radii(radius, Q.shape[0])
        if self.metric == "precomputed" and sparse.issparse(Q):
            near = (Q.data <= radii[query_numbers(Q.indptr)]) & ~np.isin(Q.indices, self._removed)
            return kept(near, Q.data, Q.indices, Q.indptr)
        sizes = []

        def scan(span: slice) -> tuple[Array, Array, Array]:
            parts = []
            for numbers, tile in self._tiles(Q[span]):
                query, columns = np.divmod(np.flatnonzero(tile <= radii[span, None]), tile.shape[1])
                parts.append((tile[query, columns], numbers[columns], query))
                sizes.append(len(query))
                check_result_size(sum(sizes), "radius")
            distances, rows, query = map(np.concatenate, zip(*parts, strict=True))
            order = np.lexsort((distances, query) if sort else (query,))
            return distances[order], rows[order], np.bincount(query, minlength=len(tile))

        distances, rows, counts = map(
            np.concatenate, zip(*self._run(scan, len(radii)), strict=True)
        )
        return distances.astype(np.float64, copy=False), rows, np.append(0, counts.cumsum())

    def _pair_work(self) -> int:
        if callable(self.metric):
            return _CALL_WORK
        if self.metric == "precomputed":
            return 1
        return 1 + self.data.size // self.data.shape[0]  # A sparse size counts stored values.

    def _run(self, scan: Callable[[slice], Part], count: int) -> list[Part]:
        # A Python metric holds the GIL, and need not be safe to call from two threads.
        n_jobs = 1 if callable(self.metric) else self.n_jobs
        with keep_warning_filters:
            return run_spans(scan, count, len(self) * self._pair_work(), n_jobs, _TILE_QUERIES)

    def _tiles(self, queries: Any) -> Iterator[tuple[Array, Array]]:
        """Ascending runs of row numbers, each with the distances from `queries` to those rows."""
        size = min(_TILE_DISTANCES, _TILE_WORK // self._pair_work())
        step = max(1, size // queries.shape[0])
        live = np.delete(np.arange(self.data.shape[0]), self._removed)
        for first in range(0, len(live), step):
            checkpoint()
            numbers = live[first : first + step]
            run = numbers if len(self._removed) else slice(first, first + step)  # A view is free.
            if self.metric == "precomputed":
                yield numbers, queries[:, run]
            else:
                yield numbers, self._measure(queries, self.data[run])

    def _measure(self, queries: Any, rows: Any) -> Array:
        metric = self.metric
        if isinstance(metric, str) and metric not in VALID_METRICS["brute"]:
            metric = DistanceMetric.get_metric(metric, **self.params)  # Only its trees know these.
        if isinstance(metric, DistanceMetric):
            return metric.pairwise(queries, rows)
        if metric in PAIRWISE_BOOLEAN_FUNCTIONS:
            queries, rows = queries != 0, rows != 0
        elif callable(metric):  # In the rows' own dtype, its arithmetic could wrap or overflow.
            queries, rows = queries.astype(np.float64), rows.astype(np.float64)
        return pairwise_distances(queries, rows, metric=metric, **self.params)


def _nearest_in_graph(graph: Any, k: int, removed: Array) -> tuple[Array, Array]:
    """The first `k` entries of each line of a CSR graph whose lines are sorted by distance.

    Where `removed` rows leave a line short, the last places have distance NaN.
    """
    fewest = np.diff(graph.indptr).min()
    if fewest < k:
        raise ValueError(
            f"{k} neighbors per samples are required, but some samples have only {fewest} in the "
            "precomputed graph. Ask for fewer, or build the graph with more."
        )
    distances, rows, offsets = graph.data, graph.indices, graph.indptr
    if len(removed):
        distances, rows, offsets = kept(~np.isin(rows, removed), distances, rows, offsets)
    places = offsets[:-1, None] + np.arange(k)
    filled = places < offsets[1:, None]
    nearest, numbers = np.full(places.shape, np.nan), np.zeros(places.shape, np.int64)
    nearest[filled], numbers[filled] = distances[places[filled]], rows[places[filled]]
    return nearest, numbers


def kept(keep: Array, distances: Array, rows: Array, offsets: Array) -> tuple[Array, Array, Array]:
    """The flat neighbours for which `keep` is true, with their new offsets."""
    places = np.flatnonzero(keep)
    return (
        distances[places].astype(np.float64, copy=False),
        rows[places].astype(np.int64, copy=False),
        places.searchsorted(offsets),
    )
