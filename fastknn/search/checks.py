"""Input checks: the one place where users' arrays and counts become what kernels take."""

import numbers
from typing import Any

import numpy as np
from numpy import ma  # Not on first use, which a fork could interrupt.

from fastknn.core.magnitude import LARGEST_VALUE, all_measurable
from fastknn.core.metrics import Metric
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.threads import run_spans
from fastknn.search.frames import ColumnNames, check_column_names, is_frame, raise_for_bad_column

MOST_ROWS = 2**31 - 2**16  # Kernels number rows in int32, and pad them.
MOST_COLUMNS = 2**20  # Rounding margins assume that the width times 2^-24 is small.
MOST_RESULTS = 2**30  # Neighbours in one answer, at 16 bytes each.


def as_matrix(
    values: Any, name: str, width: int | None = None, columns: ColumnNames | None = None
) -> Array:
    """`values` as a 2-D array of real numbers, without a copy where it is one already."""
    matrix = values if type(values) is np.ndarray else _as_array(values, name, columns)
    if matrix.dtype.kind not in "fiub":
        matrix = _as_numbers(matrix, name)
    if matrix.ndim != 2:
        if width is not None and matrix.shape == (0,):
            return matrix.reshape(0, width)
        raise ValueError(
            f"{name} must be 2-D, one row a point, but has shape {matrix.shape}. Reshape your "
            "data with reshape(1, -1) for a single row, or reshape(-1, 1) for a single column."
        )
    if width is not None and matrix.shape[1] != width:
        raise ValueError(f"{name} has {matrix.shape[1]} columns, but the index has {width}")
    return matrix


def _as_array(values: Any, name: str, columns: ColumnNames | None) -> Array:
    if hasattr(values, "toarray"):
        raise TypeError(f"{name} is sparse: pass a dense array, or use NearestNeighbors")
    if isinstance(values, ma.MaskedArray) and ma.is_masked(values):
        raise ValueError(f"{name} contains masked values")
    if is_frame(values):
        return _frame_values(values, name, columns)
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length: {error}") from error


def _frame_values(frame: Any, name: str, columns: ColumnNames | None) -> Array:
    """Checked here, while an error can still name the column."""
    if columns is not None:
        check_column_names(frame, columns, name)
    matrix = np.asarray(frame)
    if matrix.dtype.kind not in "fiub" or not np.isfinite(matrix).all():
        raise_for_bad_column(frame, name)
    return matrix


def _as_numbers(array: Array, name: str) -> Array:
    if array.dtype.kind not in "OUS":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold numbers, without text or gaps: {error}") from error


def check_values(matrix: Array, name: str) -> None:
    """Raise unless distances can be measured on `matrix`, which is `frozen`."""
    if matrix.dtype.kind != "f" or all_measurable(matrix):
        return
    if np.isnan(matrix).any():
        raise ValueError(f"Input {name} contains NaN")
    raise ValueError(f"Input {name} contains infinity or a value too large: over {LARGEST_VALUE}")


def check_queries(queries: Array, metric: Metric, name: str) -> None:
    """Raise unless `metric` is defined on C-ordered float64 queries."""
    if not all_measurable(queries):
        check_values(queries, name)
    if metric.lift is not None:
        metric.check_rows(queries, name)


def stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which rows of `dtype` are kept: their own, where kernels can read it."""
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return np.dtype(f"{'i' if dtype.kind == 'i' else 'u'}{dtype.itemsize}")


def checked_rows(X: Any, name: str, n_jobs: int | None, copy: bool = True) -> Array:
    """Training rows, checked and `frozen`. With `copy` they share no memory with `X`."""
    matrix = as_matrix(X, name)
    count, width = matrix.shape
    if not (0 < count <= MOST_ROWS and 0 < width <= MOST_COLUMNS):
        raise ValueError(
            f"{name} has shape {matrix.shape}, but needs 1 to {MOST_ROWS} rows "
            f"and 1 to {MOST_COLUMNS} columns"
        )
    dtype = stored_dtype(matrix.dtype)
    copy = copy or dtype != matrix.dtype or not matrix.flags.c_contiguous
    rows = np.empty(matrix.shape, dtype) if copy else matrix

    def take(span: slice) -> None:
        if copy:
            rows[span] = matrix[span]
        check_values(frozen(rows[span]), name)

    # Short spans are still in cache when they are checked.
    run_spans(
        take, count, width * dtype.itemsize, n_jobs, max(1, 2**22 // (width * dtype.itemsize))
    )
    return frozen(rows)


def check_count(value: Any, name: str, least: int = 1) -> int:
    """`value` as an int, if it is a whole number from `least` up."""
    if type(value) is not int and (
        isinstance(value, bool) or not isinstance(value, numbers.Integral)
    ):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return int(value)


def check_result_size(size: int, cause: str) -> None:
    """Refuse an answer of `size` neighbours if it is too large to hold."""
    if size > MOST_RESULTS:
        raise ValueError(
            f"{cause} asks for more than {MOST_RESULTS:,} neighbours in one answer, which is too "
            "large to hold. Ask for fewer, or query in batches."
        )
