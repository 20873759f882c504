"""The public search index."""

import numbers
from typing import Any

import numpy as np

from fastknn.kernels.jit import Array
from fastknn.search.checks import as_matrix, check_count, check_result_size, checked_rows
from fastknn.search.metrics import resolve_metric
from fastknn.search.searcher import Request, Searcher, Settings, build_structure
from fastknn.search.threads import check_n_jobs

ALGORITHMS = ("auto", "kmeans", "kd_tree", "ball_tree", "brute")


def check_effort(algorithm: str, n_probe: Any, recall: Any) -> None:
    """Raise unless `n_probe` and `recall` are valid together, and with `algorithm`."""
    if n_probe is not None:
        check_count(n_probe, "n_probe")
        if recall is not None:
            raise ValueError("give n_probe or recall, not both")
        if algorithm not in ("auto", "kmeans"):
            raise ValueError(f"n_probe needs algorithm='kmeans' or 'auto', not {algorithm!r}")
    if recall is not None and not (isinstance(recall, numbers.Real) and 0 < float(recall) <= 1):
        raise ValueError(f"recall must be a number in (0, 1], got {recall!r}")


class Index:
    """Exact nearest-neighbour search over the rows of `X`."""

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
        if algorithm not in ALGORITHMS:
            raise ValueError(f"algorithm must be one of {ALGORITHMS}, got {algorithm!r}")
        if n_clusters is not None:
            n_clusters = check_count(n_clusters, "n_clusters")
            if algorithm not in ("auto", "kmeans"):
                raise ValueError(f"n_clusters needs algorithm='kmeans' or 'auto', not {algorithm!r}")
            algorithm = "kmeans"
        check_n_jobs(n_jobs)
        self.n_jobs = n_jobs
        rows = checked_rows(X, "X", n_jobs)
        resolved = resolve_metric(metric, metric_params, rows.shape[1])
        resolved.check_rows(rows, "X")
        if not isinstance(random_state, numbers.Integral):
            random_state = np.random.default_rng(random_state).integers(2**63)
        settings = Settings(algorithm, n_clusters, check_count(random_state, "random_state", 0))
        structure = build_structure(rows, resolved, settings, n_jobs)
        self.algorithm_ = structure.algorithm
        self._settings, self._searcher = settings, Searcher(rows, resolved, structure)

    def __len__(self) -> int:
        return len(self.data)

    @property
    def data(self) -> Array:
        """The rows, read-only, in the order of their numbers."""
        return self._searcher.rows

    def _request(self, Q: Any) -> Request:
        if Q is None:
            return Request(self.data, self.n_jobs, np.arange(len(self)))
        return Request(as_matrix(Q, "Q", self.data.shape[1]), self.n_jobs)

    def query(
        self, Q: Any, k: int, n_probe: int | None = None, recall: float | None = None
    ) -> tuple[Array, Array]:
        """Distances and row numbers of each query's `k` nearest rows."""
        check_effort(self._settings.algorithm, n_probe, recall)
        k, request = check_count(k, "k"), self._request(Q)
        if k > len(self) - (Q is None):
            raise ValueError(f"k is {k}, but only {len(self) - (Q is None)} rows can be neighbours")
        check_result_size(k * len(request.queries), "k times the number of queries")
        return self._searcher.nearest(request, k, n_probe, recall)

    def query_radius_flat(self, Q: Any, radius: Any, sort: bool = True) -> tuple[Array, Array, Array]:
        """`query_radius` as the data, indices and indptr of a CSR matrix."""
        request = self._request(Q)
        radii = np.broadcast_to(np.asarray(radius, np.float64), len(request.queries))
        return self._searcher.within(request, radii, sort)
