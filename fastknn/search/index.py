"""The public search index."""

import copy
import os
from typing import Any, Self

import numpy as np

from fastknn.core.metrics import resolve_metric
from fastknn.core.rows import Rows, SparseRows, to_scipy
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.threads import check_n_jobs, settled_n_jobs
from fastknn.search.checks import (
    as_rows,
    checked_rows,
)
from fastknn.search.frames import column_names
from fastknn.search.growth import GrowingRows
from fastknn.search.options import (
    checked_row_numbers,
    checked_settings,
)
from fastknn.search.planner import build_structure
from fastknn.search.queries import count_within, find_nearest, find_within
from fastknn.search.radius import split
from fastknn.search.request import Answer, Request
from fastknn.search.searcher import Searcher
from fastknn.search.snapshot import live_numbers, live_rows
from fastknn.search.storage.archive import (
    VERSION,
    Archive,
    check_version,
    read_archive,
    reporting_damage,
    write_archive,
)
from fastknn.search.storage.checksums import checksum
from fastknn.search.storage.durable import pack_index, unpack_index


class Index:
    """Exact nearest-neighbour search over rows that can be added, removed and saved.

    Neighbours are ordered by (distance, row number), so exact answers are the same for every
    `algorithm`, `n_clusters`, `n_jobs` and `random_state`. Any number of threads may query and
    change one index: a query sees it before or after each change.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_columns)
        The rows, numbered from 0. There may be none yet. They are copied, and keep their dtype. If
        they are a frame, any frame that is given later must have the same columns in that order.
    metric : str, default="euclidean"
        "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine",
        "correlation", "haversine", "seuclidean", "mahalanobis", "inner_product" (the distance is
        -x.q), "hamming", "jaccard" or "nan_euclidean".
    metric_params : dict, optional
        The metric's parameters, under SciPy's names: `p`, `w`, `V` or `VI`. With `n_bits`, rows
        and queries for "hamming" or "jaccard" are the output of `numpy.packbits`, of so many bits.
    algorithm : {"auto", "kmeans", "kd_tree", "ball_tree", "brute"}, default="auto"
        The engine. "auto" chooses from a sample of the rows. Sparse rows and the last four metrics
        have engines of their own, whatever this is.
    n_clusters : int, optional
        The number of k-means cells. It makes "auto" mean "kmeans".
    n_jobs : int, optional
        The number of threads. None uses the cores that this process may use.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the sampling. It affects speed and approximate answers only.

    Examples
    --------
    >>> index = Index([[0, 0], [3, 4], [6, 8]])
    >>> index.query([[3, 0]], k=2)
    (array([[3., 4.]]), array([[0, 1]]))
    >>> index.add([[3, 1]])
    array([3])
    >>> index.remove([0])
    >>> index.query([[3, 0]], k=2)
    (array([[1., 4.]]), array([[3, 1]]))
    """

    _unverified: tuple[Archive, str] | None = None  # A file opened unchecked, and its name.

    def __init__(
        self,
        X: Any,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        n_clusters: int | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        settings = checked_settings(algorithm, n_clusters, random_state)
        self.n_jobs = n_jobs
        self._columns = column_names(X)
        matrix = as_rows(X, "X", allow_nan=metric == "nan_euclidean", n_jobs=self._n_jobs)
        threads = settled_n_jobs(self._n_jobs, matrix.size)
        resolved = resolve_metric(metric, metric_params, matrix.shape[1])
        resolved.check_form(matrix, "X")
        rows = checked_rows(matrix, "X", threads, metric=resolved)
        structure = build_structure(rows, resolved, settings, threads) if len(rows) else None
        self._rows = GrowingRows(
            Searcher(rows, resolved, structure), range(len(rows)), len(rows), settings
        )

    def __len__(self) -> int:
        return self._rows.snapshot.size

    def __sizeof__(self) -> int:
        return self._rows.snapshot.nbytes()

    def __repr__(self) -> str:
        rows, snapshot = self._rows, self._rows.snapshot
        return (
            f"<Index of {snapshot.size:,} x {rows.width:,} {snapshot.tail.buffer.dtype}, "
            f"{rows.metric.name}: {snapshot.indexed[0].searcher.describe()}>"
        )

    @property
    def n_jobs(self) -> int | None:
        """The number of threads for later calls. It can be set."""
        return self._n_jobs

    @n_jobs.setter
    def n_jobs(self, n_jobs: int | None) -> None:
        check_n_jobs(n_jobs)
        self._n_jobs = None if n_jobs is None else int(n_jobs)

    @property
    def algorithm_(self) -> str:
        """The engine that runs. Under "auto", `add` and `remove` may choose again."""
        return self._rows.algorithm

    @property
    def data(self) -> Any:
        """The live rows, read-only, in the order of their numbers. A copy, soon after a change."""
        snapshot = self._rows.snapshot
        rows = snapshot.indexed[0].searcher.rows
        if not snapshot.settled:
            rows = live_rows(snapshot.parts(), snapshot.tail.buffer.dtype)
        return to_scipy(rows) if isinstance(rows, SparseRows) else rows

    @property
    def row_numbers(self) -> Array:
        """The number of each row of `data`, ascending."""
        return frozen(live_numbers(self._rows.snapshot.parts()))

    def query(
        self,
        Q: Any,
        k: int,
        n_probe: int | None = None,
        recall: float | None = None,
        *,
        among: Any = None,
        max_distance: Any = None,
        partial: bool = False,
    ) -> tuple[Array, Array]:
        """Find the `k` nearest rows of each query.

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (n_queries, n_columns), or None
            The queries. None queries with each row of `data`, and leaves that row out.
        k : int
            The number of neighbours.
        n_probe : int, optional
            Search approximately, in this many of the nearest k-means cells.
        recall : float in (0, 1], optional
            Search approximately, for this mean share of the true neighbours.
        among : boolean mask, row numbers, or Same, Other or Before, optional
            Which rows may be neighbours. A mask has an entry for each row number ever given out.
        max_distance : float, or array-like of shape (n_queries,), optional
            Report no row beyond this distance. It implies `partial`.
        partial : bool, default=False
            Whether to pad a query that has fewer than `k` eligible rows, with infinity and -1. If
            not, it raises a ValueError.

        Returns
        -------
        distances : float64 array of shape (n_queries, k)
            True distances, ascending, also in an approximate search.
        rows : int64 array of shape (n_queries, k)
            Row numbers. Of rows at the same distance, the lowest comes first.
        """
        fields = Q, self._n_jobs, None, None, n_probe, recall, "Q", among, max_distance, partial
        request = tuple.__new__(Request, fields)  # `Request` itself takes three times as long.
        return find_nearest(self._rows, self._checked(request), k)

    def query_radius(
        self, Q: Any, radius: Any, sort: bool = True, *, among: Any = None
    ) -> tuple[Array, Array]:
        """Find the rows within `radius` of each query, the boundary included.

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (n_queries, n_columns), or None
            The queries. None queries with each row of `data`, and leaves that row out.
        radius : float, or array-like of shape (n_queries,)
            The largest distance to report.
        sort : bool, default=True
            Whether to order each answer by (distance, row number). If not, it is by row number.
        among : optional
            As in `query`.

        Returns
        -------
        distances, rows : object arrays of shape (n_queries,)
            For each query, an array of distances and one of row numbers.
        """
        distances, rows, offsets = self.query_radius_flat(Q, radius, sort, among=among)
        return split(distances, offsets), split(rows, offsets)

    def query_radius_flat(
        self, Q: Any, radius: Any, sort: bool = True, *, among: Any = None
    ) -> tuple[Array, Array, Array]:
        """`query_radius` as the data, indices and indptr of a CSR matrix, which is faster.

        `Q`, `radius`, `sort` and `among` are as in `query_radius`.

        Returns
        -------
        distances, rows, offsets : arrays
            The answer to query `i` is at `offsets[i]:offsets[i + 1]` of `distances` and `rows`.
        """
        return self.within(Request(Q, self._n_jobs, among=among), radius, sort)

    def count_radius(self, Q: Any, radius: Any, *, among: Any = None) -> Array:
        """Count the rows that `query_radius` would find, without storing them.

        `Q`, `radius` and `among` are as in `query_radius`.

        Returns
        -------
        int64 array of shape (n_queries,)
        """
        return self.count(Request(Q, self._n_jobs, among=among), radius)

    def add(self, X: Any) -> Array:
        """Add rows, in amortised constant time each. If any is refused, none is added.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_new, n_columns)
            The rows. If the stored dtype cannot hold their values, it is widened.

        Returns
        -------
        int64 array of shape (n_new,)
            Their numbers, which no other row has had.
        """
        return self._rows.add(self._as_rows(X, "X"), self._n_jobs)

    def remove(self, rows: Any) -> None:
        """Remove rows. All others keep their numbers.

        Parameters
        ----------
        rows : int or array-like of int
            Row numbers. If any is not in the index, none is removed.
        """
        self._rows.remove(checked_row_numbers(rows), self._n_jobs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the index to a file, which holds no pickle.

        Parameters
        ----------
        path : str or path-like
            It is replaced in one step: a save that fails or is killed leaves the old file whole.
        """
        write_archive(path, self._pack())

    @classmethod
    def load(cls, path: str | os.PathLike[str], mmap: bool = True, verify: bool = True) -> Self:
        """Open a file that `save` wrote. Later changes to the index never reach the file.

        Parameters
        ----------
        path : str or path-like
            The file. If another release or kind of CPU wrote it, the search structure is rebuilt.
        mmap : bool, default=True
            Whether to map the file, so that processes share one copy of it in memory.
        verify : bool, default=True
            Whether to check all of it against its checksums. If not, a mapped file opens without
            being read, and is checked only if the index is saved or pickled.

        Raises
        ------
        ValueError
            If the file is truncated, damaged, not an index, or in a newer format.
        """
        index = cls.__new__(cls)
        index._restore(read_archive(path, mmap), str(path), verify)
        return index

    # The interface of the estimators, whose settings travel in each call.

    def nearest(self, request: Request, k: int) -> Answer:
        """`query`, for a request."""
        return find_nearest(self._rows, self._checked(request), k)

    def within(self, request: Request, radius: Any, sort: bool) -> tuple[Array, Array, Array]:
        """`query_radius_flat`, for a request."""
        return find_within(self._rows, self._checked(request), radius, bool(sort))

    def count(self, request: Request, radius: Any) -> Array:
        """`count_radius`, for a request."""
        return count_within(self._rows, self._checked(request), radius)

    def with_rows(self, X: Any, n_jobs: int | None) -> Self:
        """A copy with the rows of `X` added, in amortised constant time a row."""
        twin = copy.copy(self)
        twin._rows.add(self._as_rows(X, "X"), n_jobs)
        return twin

    def without_rows(self, rows: Array, n_jobs: int | None) -> Self:
        """A copy without the distinct `rows`. All others keep their numbers."""
        twin = copy.copy(self)
        twin._rows.remove(rows, n_jobs)
        return twin

    def _as_rows(self, X: Any, name: str) -> Rows:
        rows = self._rows
        return as_rows(X, name, rows.width, self._columns, rows.metric.allows_nan, self._n_jobs)

    def _checked(self, request: Request) -> Request:
        queries = request.queries
        is_matrix = (
            type(queries) is np.ndarray and queries.ndim == 2 and queries.dtype.kind in "fiub"
        )
        if queries is None or (is_matrix and queries.shape[1] == self._rows.width):
            return request
        queries = self._as_rows(queries, request.name)
        return request._replace(queries=queries)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _rows=self._rows.branch())
        return twin

    def __getstate__(self) -> dict[str, Any]:
        header, arrays, _ = self._pack()
        checksums = {name: checksum(array, self._n_jobs) for name, array in arrays.items()}
        return {"version": VERSION, "header": header, "arrays": arrays, "checksums": checksums}

    def __setstate__(self, state: dict[str, Any]) -> None:
        source = "The pickled Index"
        check_version(state.get("version"), source)
        self._restore(Archive(*(state.get(name, {}) for name in Archive._fields)), source, True)

    def _pack(self) -> Archive:
        if unverified := self._unverified:  # New checksums would hide any damage for good.
            with reporting_damage(unverified[1]):
                unverified[0].verify()
            self._unverified = None
        return pack_index(self._rows, self._n_jobs, self._columns)

    def _restore(self, archive: Archive, source: str, verify: bool) -> None:
        self._unverified = None if verify else (archive, source)
        with reporting_damage(source):
            unpacked = unpack_index(archive.verify() if verify else archive)
            self._rows, self.n_jobs, self._columns = unpacked
