"""Checks of the arguments of `Index`, other than its rows and queries."""

import numbers
from collections.abc import Iterator, Set
from typing import Any

import numpy as np

from fastknn.runtime.arrays import Array, frozen
from fastknn.search.checks import check_count
from fastknn.search.planner import DENSE_ENGINES, Settings

ALGORITHMS = ("auto", *DENSE_ENGINES)


def checked_settings(algorithm: Any, n_clusters: Any, random_state: Any) -> Settings:
    """The choice of engine. A random generator is drawn from once, for a seed."""
    if not isinstance(algorithm, str) or algorithm not in ALGORITHMS:
        raise ValueError(f"algorithm must be one of {ALGORITHMS}, got {algorithm!r}")
    if n_clusters is not None:
        n_clusters = check_count(n_clusters, "n_clusters")
        if algorithm not in ("auto", "kmeans"):
            raise ValueError(f"n_clusters needs algorithm='kmeans' or 'auto', not {algorithm!r}")
        algorithm = "kmeans"
    return Settings(str(algorithm), n_clusters, seed_of(random_state))


def seed_of(random_state: Any) -> int:
    if random_state is None:
        random_state = np.random.default_rng()
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4), "little")
    if not isinstance(random_state, numbers.Integral):
        raise TypeError(
            "random_state must be None, an integer, a RandomState or a Generator, "
            f"got {random_state!r}"
        )
    return check_count(random_state, "random_state", 0)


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


def checked_radii(radius: Any, count: int, signed: bool = False, name: str = "radius") -> Array:
    """One radius for each of `count` queries. It may be negative if distances are `signed`."""
    radii = np.asarray(radius)
    if radii.dtype.kind not in "fiu":
        raise TypeError(f"{name} must be a number, or one for each query, got {radius!r}")
    if radii.shape not in ((), (count,)):
        raise ValueError(
            f"{name} must be a number, or one for each of the {count} queries, "
            f"but has shape {radii.shape}"
        )
    if not (radii >= (-np.inf if signed else 0)).all():
        raise ValueError(
            f"{name} must be {'a number' if signed else '0 or more'}, got {radii.min()}"
        )
    return frozen(np.full(count, radii, np.float64))


def checked_row_numbers(rows: Any) -> Array:
    """The distinct numbers in `rows`, ascending."""
    given = np.asarray(list(rows) if isinstance(rows, Set | Iterator) else rows)
    if given.size and given.dtype.kind not in "iu":
        hint = ": for a mask, pass index.row_numbers[mask]" if given.dtype == bool else ""
        raise TypeError(f"rows must be integer row numbers, not {given.dtype}{hint}")
    ordered = np.sort(given.astype(np.int64), axis=None)
    distinct = np.ones(len(ordered), bool)
    distinct[1:] = ordered[1:] != ordered[:-1]
    return ordered[distinct]
