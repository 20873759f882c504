"""scikit-learn's rules for metrics and algorithms, and the backend that each setting leads to."""

import contextlib
import copy
import numbers
import warnings
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.metrics import DistanceMetric
from sklearn.neighbors import VALID_METRICS, VALID_METRICS_SPARSE

from fastknn.core.metrics import INDEXED_METRICS
from fastknn.estimators.backends.pairwise import PairwiseScan
from fastknn.estimators.backends.protocol import Backend
from fastknn.search.index import Index
from fastknn.search.planner import Settings

TREES = ("kd_tree", "ball_tree")
_METRICS = {
    **VALID_METRICS,
    "brute": {*VALID_METRICS["brute"], "inner_product"},
    "auto": {*VALID_METRICS["brute"], *VALID_METRICS["ball_tree"], "inner_product"},
    "kmeans": INDEXED_METRICS.keys() - {"hamming", "jaccard", "nan_euclidean"},
}
_SPARSE_METRICS = {
    *VALID_METRICS_SPARSE["brute"],
    *("sqeuclidean", "inner_product", "hamming", "jaccard"),
}
_MINKOWSKI_NAMES = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}


def effective_metric(metric: Any, p: Any, metric_params: Any) -> tuple[Any, dict[str, Any]]:
    """The metric and a copy of its parameters, with `p` worked in."""
    if not isinstance(metric_params, dict | None):
        raise ValueError(f"metric_params must be a dict or None, got {metric_params!r}")
    params = {
        name: value if callable(value) else copy.deepcopy(value)
        for name, value in (metric_params or {}).items()
    }
    if "p" in params and p is not None:
        message = "Parameter p is found in metric_params, so the estimator's own p is ignored."
        warnings.warn(message, SyntaxWarning, stacklevel=2)
    if metric not in ("minkowski", "p"):
        return metric, params
    p, w = params.pop("p", p), params.pop("w", None)
    if not (isinstance(p, numbers.Real) and float(p) > 0):
        raise ValueError(f"p must be a number above 0 for the Minkowski metric, got {p!r}")
    if w is None and p in _MINKOWSKI_NAMES:
        return _MINKOWSKI_NAMES[float(p)], params
    return "minkowski", {**params, "p": p, "w": w}


def check_metric(algorithm: str, metric: Any, params: dict[str, Any]) -> None:
    """Raise unless `algorithm` takes this effective metric. Warn where `p` is below 1."""
    if isinstance(metric, DistanceMetric):
        valid = algorithm != "kmeans"
    elif callable(metric):
        valid = algorithm not in ("kmeans", "kd_tree")
    else:
        valid = isinstance(metric, str) and metric in _METRICS[algorithm]
    if not valid:
        implied = " (implied by n_clusters and n_probe)" if algorithm == "kmeans" else ""
        raise ValueError(
            f"Metric {metric!r} not valid for algorithm={algorithm!r}{implied}, which takes "
            f"{sorted(_METRICS[algorithm])}"
        )
    if metric != "minkowski":
        return
    if params["w"] is not None and algorithm == "kd_tree":
        raise ValueError("algorithm='kd_tree' does not take Minkowski weights 'w': use 'auto'")
    if params["p"] < 1:
        if algorithm not in ("auto", "brute"):
            raise ValueError(f"algorithm={algorithm!r} needs p >= 1: for p < 1 use 'brute'")
        warnings.warn("Minkowski with p < 1 is not a metric: using brute force", stacklevel=2)


def check_sparse_metric(metric: Any) -> None:
    if isinstance(metric, str) and metric not in _SPARSE_METRICS:
        raise ValueError(
            f"Metric {metric!r} not valid for sparse input. Use a callable or one of "
            f"{sorted(_SPARSE_METRICS)}."
        )


def is_signed(metric: Any) -> bool:
    """Whether distances are known to go below zero."""
    return metric == "inner_product"


def is_indexed(metric: Any, params: dict[str, Any]) -> bool:
    """Whether `Index` takes this effective metric."""
    if "w" in params and metric in ("correlation", "sqeuclidean", "hamming", "jaccard"):
        return False  # Only SciPy weighs these.
    if metric == "nan_euclidean" and params:
        return False
    return isinstance(metric, str) and metric in INDEXED_METRICS and not params.get("p", 1) < 1


def build_backend(
    X: Any, metric: Any, params: dict[str, Any], settings: Settings, n_jobs: int | None
) -> Backend:
    """An `Index` over `X` where there can be one, and a `PairwiseScan` otherwise."""
    algorithm, n_clusters, seed = settings
    if metric == "precomputed" and X.shape[0] != X.shape[1]:
        raise ValueError(f"Precomputed matrix must be square, but X has shape {X.shape}")
    if issparse(X):
        check_sparse_metric(metric)
        if algorithm not in ("auto", "brute"):
            warnings.warn(f"cannot use {algorithm} with sparse input: using 'auto'", stacklevel=2)
            algorithm, n_clusters = "auto", None
    if metric == "mahalanobis" and "V" in params and "VI" not in params:
        params = {"VI": np.linalg.inv(params["V"])}
    needed = (
        {"seuclidean": "V", "mahalanobis": "VI"}.get(metric) if isinstance(metric, str) else None
    )
    missing = needed is not None and params.get(needed) is None
    if missing and algorithm != "brute":
        raise ValueError(f"metric={metric!r} needs metric_params={{{needed!r}: ...}}")
    # scikit-learn's brute force reports these two faults at the first query, so leave them to it.
    deferred = missing or (metric == "haversine" and X.shape[1] != 2 and algorithm == "brute")
    if deferred or not is_indexed(metric, params):
        return PairwiseScan((), metric, params).with_rows(X, n_jobs)
    return Index(X, metric, params, algorithm, n_clusters, n_jobs, seed)


def to_pickled(backend: Backend) -> Any:
    """What a pickle holds of a backend: an `Index` has a format of its own, a scan only rows."""
    return backend if isinstance(backend, Index) else backend.data


def from_pickled(stored: Any, metric: Any, params: dict[str, Any], n_jobs: int | None) -> Backend:
    """The backend that `to_pickled` was given, or an `Index` where an older release had none."""
    if isinstance(stored, Index):
        return stored
    if is_indexed(metric, params):
        with contextlib.suppress(ValueError):  # A scan takes more parameters and larger values.
            return Index(stored, metric, params, n_jobs=n_jobs)
    return PairwiseScan((stored,), metric, params)
