"""A full scan of scikit-learn's pairwise distances, for all that `Index` does not take."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import DistanceMetric, pairwise_distances
from sklearn.metrics.pairwise import PAIRWISE_BOOLEAN_FUNCTIONS
from sklearn.neighbors import VALID_METRICS

from fastknn.core.select import select_nearest
from fastknn.core.topk import NO_ROW
from fastknn.estimators.backends.filtering import kept_flat, kept_neighbors, padded
from fastknn.estimators.warning_filters import keep_warning_filters
from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import checkpoint, run_spans
from fastknn.search.checks import check_result_size
from fastknn.search.options import checked_radii
from fastknn.search.request import Request
from fastknn.search.rules import Rule

# scikit-learn checks and converts both sides for each call, so tiles are large and near square.
_TILE_QUERIES = 1024
_TILE_DISTANCES = 2**21
_TILE_WORK = 2**27  # Values compared in one tile, few enough for Ctrl-C.
_CALL_WORK = 2**13  # What one call of a Python metric counts for.
_SCIPY_METRICS = {"braycurtis", "canberra", *PAIRWISE_BOOLEAN_FUNCTIONS} - {"jaccard"}
_BARRED = NO_ROW - 1  # The last row number that `select_nearest` takes at distance NaN.


def _stack(blocks: Any) -> Any:
    if len(blocks) == 1:
        return blocks[0]
    if any(map(sparse.issparse, blocks)):
        return sparse.vstack(list(map(sparse.csr_matrix, blocks)), format="csr")
    return np.concatenate(blocks)


def check_graph_width(graph: Any, k: int) -> None:
    """Raise unless each line of a precomputed CSR graph lists `k` neighbours."""
    fewest = np.diff(graph.indptr).min()
    if fewest < k:
        raise ValueError(
            f"{k} neighbors per samples are required, but some samples have only {fewest} in the "
            "precomputed graph. Ask for fewer, or build the graph with more."
        )


class PairwiseScan:
    """The `Backend` for any metric, on blocks of dense or CSR rows. It meets any recall.

    A request's `among` must come from `checked_among`.
    """

    algorithm_ = "brute"

    def __init__(self, blocks: tuple[Any, ...], metric: Any, params: dict[str, Any]) -> None:
        self._blocks, self.metric, self.params = blocks, metric, params
        self._removed = np.empty(0, np.int64)

    def __len__(self) -> int:
        return sum(block.shape[0] for block in self._blocks) - len(self._removed)

    def __sizeof__(self) -> int:
        return sum(block.size * block.dtype.itemsize for block in self._blocks)

    @property
    def data(self) -> Any:
        """All rows in one matrix, removed ones too."""
        self._blocks = (whole := _stack(self._blocks),)
        return whole

    def with_rows(self, X: Any, n_jobs: int | None) -> Self:
        """A scan with a copy of `X` added. Blocks of like size merge, so rows are seldom moved."""
        blocks = [*self._blocks, self._copied(X)]
        while len(blocks) > 1 and blocks[-2].shape[0] <= 2 * blocks[-1].shape[0]:
            blocks[-2:] = [_stack(blocks[-2:])]
        twin = copy.copy(self)
        twin._blocks = tuple(blocks)
        return twin

    def without_rows(self, rows: Array, n_jobs: int | None) -> Self:
        twin = copy.copy(self)
        twin._removed = np.union1d(self._removed, rows)
        return twin

    def nearest(self, request: Request, k: int) -> tuple[Array, Array]:
        (Q, own), (source, rule) = self._queries(request), self._among(request.among)
        check_result_size(k * Q.shape[0], "n_neighbors times the number of queries")
        if self._is_graph(Q):
            distances, rows, offsets = source._graph_entries(Q, own, rule)
            return padded(distances, rows, offsets[:-1], np.diff(offsets), k)
        distances, rows = np.empty((Q.shape[0], k)), np.empty((Q.shape[0], k), np.int64)

        def scan(span: slice) -> None:
            # Keeping a spare for the query's own row is quicker than striking it from each tile.
            shape = len(own[span]), k + 1
            best, best_rows = np.full(shape, np.nan), np.full(shape, _BARRED, np.int64)
            for numbers, tile in source._tiles(Q[span]):
                near, found = _nearest_in(tile, numbers, rule and rule.part(span), k + 1)
                best, best_rows = np.hstack([best, near]), np.hstack([best_rows, found])
                best, best_rows = select_nearest(best, best_rows, k + 1)
            others = (best_rows != own[span, None]) & (best_rows != _BARRED)
            distances[span], rows[span] = kept_neighbors(best, best_rows, others, k)

        self._run(scan, Q.shape[0], request.n_jobs)
        return distances, rows

    def within(self, request: Request, radius: Any, sort: bool) -> tuple[Array, Array, Array]:
        (Q, own), (source, rule) = self._queries(request), self._among(request.among)
        radii = checked_radii(radius, Q.shape[0], True)  # A callable may give any distance.
        if self._is_graph(Q):
            distances, rows, offsets = source._graph_entries(Q, own, rule)
            return kept_flat(distances, rows, offsets, distances <= radii.repeat(np.diff(offsets)))
        sizes = []

        def scan(span: slice) -> tuple[Array, Array, Array]:
            parts = [(np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64))]
            for numbers, tile in source._tiles(Q[span]):
                inside = (tile <= radii[span, None]) & (numbers != own[span, None])
                if rule:
                    inside &= _allowed(rule.part(span), numbers)
                query, columns = np.divmod(np.flatnonzero(inside), tile.shape[1])
                parts.append((tile[query, columns], numbers[columns], query))
                sizes.append(len(query))
                check_result_size(sum(sizes), "radius")
            distances, rows, query = map(np.concatenate, zip(*parts, strict=True))
            order = np.lexsort((distances, query) if sort else (query,))
            return distances[order], rows[order], np.bincount(query, minlength=len(own[span]))

        answers = self._run(scan, len(radii), request.n_jobs)
        distances, rows, counts = map(np.concatenate, zip(*answers, strict=True))
        return distances.astype(np.float64, copy=False), rows, np.append(0, counts.cumsum())

    def _copied(self, X: Any) -> Any:
        if not sparse.issparse(X):
            return np.array(X, order="C")
        rows = X.copy()
        if not self._is_graph(X):  # A graph stays sorted by distance.
            rows.sum_duplicates()
        return rows

    def _queries(self, request: Request) -> tuple[Any, Array]:
        """The queries, and for each the row to leave out, or -1."""
        Q, own = request.queries, request.own
        if Q is None:
            return (self.data, np.arange(len(self))) if own is None else (self.data[own], own)
        return Q, np.full(Q.shape[0], -1) if own is None else own

    def _among(self, among: Any) -> tuple[Self, Any]:
        """The scan of the rows that a mask keeps, and the rule if there is one instead."""
        if among is None or isinstance(among, Rule):
            return self, among
        return self.without_rows(np.flatnonzero(~among), None), None

    def _is_graph(self, matrix: Any) -> bool:
        return self.metric == "precomputed" and sparse.issparse(matrix)

    def _graph_entries(self, graph: Any, own: Array, rule: Any) -> tuple[Array, Array, Array]:
        """The flat neighbours in a precomputed graph, less those that are not eligible."""
        rows, offsets = graph.indices, graph.indptr
        query = np.arange(len(own)).repeat(np.diff(offsets))
        eligible = (rows != own[query]) & ~np.isin(rows, self._removed)
        if rule:
            eligible &= rule.allows(rule.row_ranks[rows], rule.query_ranks[query])
        return kept_flat(graph.data, rows, offsets, eligible)

    def _pair_work(self) -> int:
        if callable(self.metric):
            return _CALL_WORK
        if self.metric == "precomputed":
            return 1
        return 1 + self.data.size // self.data.shape[0]  # A sparse size counts stored values.

    def _run[Part](
        self, scan: Callable[[slice], Part], count: int, n_jobs: int | None
    ) -> list[Part]:
        # A Python metric holds the GIL, and need not be safe to call from two threads.
        n_jobs = 1 if callable(self.metric) else n_jobs
        with keep_warning_filters:
            return run_spans(scan, count, len(self) * self._pair_work(), n_jobs, _TILE_QUERIES)

    def _tiles(self, queries: Any) -> Iterator[tuple[Array, Array]]:
        """Ascending runs of row numbers, each with the distances from `queries` to those rows."""
        size = min(_TILE_DISTANCES, _TILE_WORK // self._pair_work())
        step = max(1, size // queries.shape[0])
        live = np.arange(self.data.shape[0])
        live = np.delete(live, self._removed) if len(self._removed) else live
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
        if isinstance(metric, str) and metric in _SCIPY_METRICS and not sparse.issparse(queries):
            return cdist(queries, rows, metric, **self.params)  # Spares scikit-learn's checks.
        return pairwise_distances(queries, rows, metric=metric, **self.params)


def _allowed(rule: Any, rows: Array) -> Array:
    """For each query of a `Rule`, which of the `rows` are eligible."""
    return rule.allows(rule.row_ranks[rows], rule.query_ranks[:, None])


def _nearest_in(tile: Array, numbers: Array, rule: Rule | None, k: int) -> tuple[Array, Array]:
    """The `k` nearest in a tile. Even NaN is a distance, so a row that is barred gets `_BARRED`."""
    if rule is None:
        near, columns = select_nearest(tile, None, k)
        return near, numbers[columns]
    allowed = _allowed(rule, numbers)
    return select_nearest(np.where(allowed, tile, np.nan), np.where(allowed, numbers, _BARRED), k)
