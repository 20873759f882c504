"""Cutting Dask, NumPy and sparse arrays into blocks of whole rows."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from scipy.sparse import issparse

from fastknn.runtime.arrays import Array
from fastknn.search.checks import as_matrix

_SPARSE_ROW_VALUES = 1024  # What a sparse row is taken to hold, as only its worker knows.


def sized(values: Any, name: str, convert: Callable[[Any], Array]) -> Any:
    """A Dask array whose chunk sizes are known or, from anything local, `convert(values)`."""
    if isinstance(values, da.Array):
        # The sizes are set in place, hence the copy.
        return values.copy().compute_chunk_sizes() if np.isnan(values.shape).any() else values
    if dask.is_dask_collection(values):
        raise TypeError(f"{name} must be a Dask array: convert a Dask frame with to_dask_array()")
    return convert(values)


def sized_matrix(X: Any, allow_nan: bool) -> Any:
    """`sized`, for rows or queries."""
    matrix = sized(X, "X", partial(as_block, allow_nan=allow_nan))
    if matrix.ndim != 2:
        raise ValueError(f"X must be 2-D, one row a point, but has shape {matrix.shape}")
    return matrix


def as_block(X: Any, allow_nan: bool = False) -> Any:
    """Local rows as an array or a CSR matrix. An error in a frame names its column."""
    return X.tocsr() if issparse(X) else as_matrix(X, "X", allow_nan=allow_nan)


def row_bytes(matrix: Any) -> int:
    """About the size of one row of a `sized_matrix`."""
    width, sparse = matrix.shape[1], issparse(getattr(matrix, "_meta", matrix))
    return (min(width, _SPARSE_ROW_VALUES) if sparse else width) * matrix.dtype.itemsize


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
    return [dask.delayed(values[span].copy(), pure=False) for span in spans(sizes)]


def check_length(block: Any, size: int, name: str) -> None:
    """Raise if a chunk is not as long as its array says, which would shift all later rows."""
    if block.shape[0] != size:
        raise ValueError(
            f"a chunk of {name} has {block.shape[0]} rows, but its Dask array declares {size}: "
            "call compute_chunk_sizes() on it"
        )
