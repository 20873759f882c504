"""Exact neighbours over a Dask array that no one machine could hold. Needs `fastknn[dask]`.

Each chunk of rows gets an `Index` that stays on the workers. A query is a plain task graph over
those shards, so Dask does all scheduling, and rebuilds a lost shard from its source.
"""

try:
    import dask.array  # noqa: F401
except ImportError as error:
    raise ImportError("fastknn.distributed needs Dask: pip install 'fastknn[dask]'") from error

from fastknn.distributed.estimators import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    NearestNeighbors,
)

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]
