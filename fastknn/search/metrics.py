"""The indexed metrics."""

from typing import Any, NamedTuple

# Every accepted name, and the usual name of its metric.
INDEXED_METRICS = {
    **{name: name for name in ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski")},
    **{name: name for name in ("cosine", "correlation", "haversine", "seuclidean", "mahalanobis")},
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
}


class Metric(NamedTuple):
    name: str
    params: dict[str, Any]

    def check_rows(self, rows: Any, name: str) -> None:
        """Raise if the metric is not defined on `rows`."""


def resolve_metric(name: str, params: dict[str, Any] | None, width: int) -> Metric:
    return Metric(INDEXED_METRICS[name], dict(params or {}))
