"""Cutting Dask and NumPy arrays into blocks of whole rows."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from fastknn.estimators.validation import naming_bad_column
from fastknn.runtime.arrays import Array
from fastknn.search.checks import as_matrix
from fastknn.search.frames import raise_for_bad_column


def sized(values: Any, name: str, convert: Callable[[Any], Array]) -> Any:
    """A Dask array whose chunk sizes are known or, from anything local, `convert(values)`."""
    if isinstance(values, da.Array):
        # The sizes are set in place, hence the copy.
        return values.copy().compute_chunk_sizes() if np.isnan(values.shape).any() else values
    if dask.is_dask_collection(values):
        raise TypeError(f"{name} must be a Dask array: convert a Dask frame with to_dask_array()")
    return convert(values)


def sized_matrix(X: Any) -> Any:
    """`sized`, for rows or queries."""
    matrix = sized(X, "X", _local_matrix)
    if matrix.ndim != 2:
        raise ValueError(f"X must be 2-D, one row a point, but has shape {matrix.shape}")
    return matrix


def _local_matrix(X: Any) -> Array:
    """`X` as an array. A frame's values are checked here, as the workers get no column names."""
    with naming_bad_column(X):
        matrix = as_matrix(X, "X")
    if hasattr(X, "columns") and not np.isfinite(matrix).all():
        raise_for_bad_column(X, "X")
    return matrix


def chunk_sizes(matrix: Any) -> list[int]:
    """The number of rows in each chunk that has any."""
    sizes = matrix.chunks[0] if isinstance(matrix, da.Array) else matrix.shape[:1]
    return [int(size) for size in sizes if size]


def cut(size: int, longest: int) -> list[int]:
    """`size` as few nearly equal parts, none over `longest`."""
    count = -(-size // longest)
    return [(size + part) // count for part in range(count)]


def spans(sizes: Sequence[int]) -> list[slice]:
    """Consecutive slices of these `sizes`, from 0."""
    return [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def row_blocks(values: Any, sizes: Sequence[int]) -> list[Delayed]:
    """The rows of `sized` values, in blocks of these `sizes`."""
    if isinstance(values, da.Array) and len(values):
        chunks = (tuple(sizes), *values.shape[1:])
        return values.rechunk(chunks).to_delayed().ravel().tolist()
    # Part of the graph, and not scattered, so that they outlive any worker.
    return [dask.delayed(np.array(values[span]), pure=False) for span in spans(sizes)]


def check_length(block: Any, size: int, name: str) -> None:
    """Raise if a chunk is not as long as its array says, which would shift all later rows."""
    if len(block) != size:
        raise ValueError(
            f"a chunk of {name} has {len(block)} rows, but its Dask array declares {size}: "
            "call compute_chunk_sizes() on it"
        )
