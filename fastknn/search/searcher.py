"""Search over a fixed set of rows."""

from typing import NamedTuple

import numpy as np

from fastknn.kernels.jit import Array, frozen
from fastknn.search.checks import check_values
from fastknn.search.metrics import Metric
from fastknn.search.select import select_nearest


class Settings(NamedTuple):
    """What the user chose about the engine."""

    algorithm: str
    n_clusters: int | None
    seed: int


class Request(NamedTuple):
    """What both kinds of query are given."""

    queries: Array  # From `as_matrix`; their values are checked on the way.
    n_jobs: int | None
    own: Array | None = None  # For each query, a row to leave out, or -1.
    alive: Array | None = None  # For each row, whether it may be reported.


class Structure(NamedTuple):
    """All that is derived from the rows: NamedTuples, nested, of arrays, scalars and None."""

    algorithm: str


def build_structure(rows: Array, metric: Metric, settings: Settings, n_jobs: int | None) -> Structure:
    return Structure("brute" if settings.algorithm == "auto" else settings.algorithm)


class Searcher:
    """Answers queries on `frozen` rows. With no structure it measures every row."""

    def __init__(self, rows: Array, metric: Metric, structure: Structure | None) -> None:
        self.rows, self.metric, self.structure = rows, metric, structure

    def describe(self) -> str:
        """The engine and its filters, for people."""
        return "every row"

    def _all(self, request: Request, span: slice) -> Array:
        from scipy.spatial.distance import cdist

        Q, X = frozen(request.queries[span], np.float64), self.rows.astype(np.float64)
        check_values(Q, "Q")
        if self.metric.name == "haversine":
            half = np.sin((Q[:, None] - X) / 2) ** 2
            h = half[..., 0] + np.cos(Q[:, :1]) * np.cos(X[:, 0]) * half[..., 1]
            found = 2 * np.arcsin(np.sqrt(np.clip(h, 0, 1)))
        else:
            name = self.metric.name.replace("manhattan", "cityblock")
            found = np.nan_to_num(cdist(Q, X, name, **self.metric.params), nan=1)
        if request.alive is not None:
            found[:, ~request.alive] = np.nan
        if request.own is not None:
            found[request.own[span, None] == np.arange(len(X))] = np.nan
        return found

    def nearest(
        self, request: Request, k: int, n_probe: int | None = None, recall: float | None = None
    ) -> tuple[Array, Array]:
        """Distances and rows of the `k` nearest. At least `k` rows must be eligible."""
        spans = [slice(at, at + 256) for at in range(0, max(1, len(request.queries)), 256)]
        parts = [select_nearest(self._all(request, span), None, k) for span in spans]
        return np.concatenate([p[0] for p in parts]), np.concatenate([p[1] for p in parts])

    def within(self, request: Request, radii: Array, sort: bool) -> tuple[Array, Array, Array]:
        """Distances, rows and each query's offset: by (distance, row) if `sort`, else by row."""
        found = self._all(request, slice(None))
        query, rows = np.nonzero(found <= radii[:, None])
        distances = found[query, rows]
        order = np.lexsort((rows, distances, query)) if sort else np.arange(len(rows))
        return distances[order], rows[order], np.searchsorted(query, np.arange(len(found) + 1))
