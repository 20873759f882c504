"""Input checks: the one place where users' arrays and counts become what kernels take."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ma  # Not on first use, which a fork could interrupt.

from fastknn.core.csr import is_canonical
from fastknn.core.metrics import Metric
from fastknn.core.rows import Rows, SparseRows, joined
from fastknn.core.values import check_values
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.spans import converted, run_by_offsets
from fastknn.runtime.threads import run_spans
from fastknn.search.frames import ColumnNames, check_column_names, is_frame, raise_for_bad_column

MOST_ROWS = 2**31 - 2**16  # Kernels number rows in int32, and pad them.
MOST_COLUMNS = 2**20  # Rounding margins assume that the width times 2^-24 is small.
MOST_SPARSE_COLUMNS = 2**31 - 1
MOST_RESULTS = 2**30  # Neighbours in one answer, at 16 bytes each.


def as_matrix(
    values: Any,
    name: str,
    width: int | None = None,
    columns: ColumnNames | None = None,
    allow_nan: bool = False,
) -> Array:
    """`values` as a 2-D array of real numbers, without a copy where it is one already."""
    matrix = values if type(values) is np.ndarray else _as_array(values, name, columns, allow_nan)
    if matrix.dtype.kind not in "fiub":
        matrix = _as_numbers(matrix, name)
    if matrix.ndim != 2 or matrix.shape[1] != width:
        if width is not None and matrix.shape == (0,):
            return matrix.reshape(0, width)
        _check_shape(matrix.shape, name, width)
    return matrix


def _check_shape(shape: tuple[int, ...], name: str, width: int | None) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"{name} must be 2-D, one row a point, but has shape {shape}. Reshape your "
            "data with reshape(1, -1) for a single row, or reshape(-1, 1) for a single column."
        )
    if width is not None and shape[1] != width:
        raise ValueError(f"{name} has {shape[1]} columns, but the index has {width}")


def _as_array(values: Any, name: str, columns: ColumnNames | None, allow_nan: bool) -> Array:
    if hasattr(values, "toarray"):
        raise TypeError(f"{name} is sparse: pass a dense array")
    if isinstance(values, ma.MaskedArray) and ma.is_masked(values):
        raise ValueError(f"{name} contains masked values")
    if is_frame(values):
        return _frame_values(values, name, columns, allow_nan)
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length: {error}") from error


def _frame_values(frame: Any, name: str, columns: ColumnNames | None, allow_nan: bool) -> Array:
    """Checked here, while an error can still name the column."""
    if columns is not None:
        check_column_names(frame, columns, name)
    matrix = np.asarray(frame)
    if matrix.dtype.kind not in "fiub" or not np.isfinite(matrix).all():
        raise_for_bad_column(frame, name, allow_nan)
    if matrix.dtype.kind == "O" and hasattr(frame, "iloc"):  # pandas.NA is no float.
        return frame.to_numpy(np.float64, na_value=np.nan)
    return matrix


def _as_numbers(array: Array, name: str) -> Array:
    if array.dtype.kind not in "OUS":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold numbers, without text or gaps: {error}") from error


def as_rows(
    values: Any,
    name: str,
    width: int | None = None,
    columns: ColumnNames | None = None,
    allow_nan: bool = False,
    n_jobs: int | None = 1,
) -> Rows:
    """`as_matrix`, but any SciPy sparse format becomes `SparseRows`."""
    if type(values) is np.ndarray or not (hasattr(values, "tocsr") or type(values) is SparseRows):
        return as_matrix(values, name, width, columns, allow_nan)
    _check_shape(values.shape, name, width)
    return values if type(values) is SparseRows else from_scipy(values, name, n_jobs)


def from_scipy(matrix: Any, name: str, n_jobs: int | None) -> SparseRows:
    """A 2-D sparse matrix in canonical form. It is copied only if need be, and never changed."""
    if matrix.dtype.kind not in "fiub":
        raise ValueError(f"{name} must hold real numbers, not {matrix.dtype}")
    if matrix.shape[1] > MOST_SPARSE_COLUMNS:
        raise ValueError(f"{name} has {matrix.shape[1]} columns, over {MOST_SPARSE_COLUMNS}")
    csr = matrix.tocsr()
    offsets, width = converted(csr.indptr, np.int64, n_jobs), csr.shape[1]
    columns, values = frozen(csr.indices), csr.data
    dtype, as_matrix = stored_dtype(csr.dtype), type(csr).__name__.endswith("matrix")

    # SciPy remembers whether a matrix is canonical, also after its arrays have been edited.
    def is_ready(span: slice) -> bool:
        ends = frozen(offsets[span.start : span.stop + 1])
        return is_canonical(ends, columns, width) and values[ends[0] : ends[-1]].all()

    def mended(span: slice) -> SparseRows:
        piece = SparseRows(offsets, columns, values, width)[span].compact()
        piece = type(csr)((piece.values, piece.columns, piece.offsets), piece.shape, copy=True)
        if piece.nnz and not 0 <= piece.indices.min() <= piece.indices.max() < width:
            raise ValueError(f"{name} is a sparse matrix with indices outside its shape")
        piece.sum_duplicates()
        piece.eliminate_zeros()
        return SparseRows(
            piece.indptr.astype(np.int64), piece.indices, piece.data, width, as_matrix
        )

    if all(run_spans(is_ready, len(offsets) - 1, 3 * len(columns) / len(offsets), n_jobs)):
        columns, values = converted(csr.indices, np.int32, n_jobs), converted(values, dtype, n_jobs)
        return SparseRows(offsets, columns, values, width, as_matrix)
    if offsets[0] < 0 or (offsets[1:] < offsets[:-1]).any():
        raise ValueError(f"{name} is a sparse matrix whose indptr does not ascend")
    return joined(run_by_offsets(mended, offsets, 50, n_jobs), dtype, n_jobs)


def stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which rows of `dtype` are kept: their own, up to float64."""
    return np.dtype(f"{dtype.kind}{min(dtype.itemsize, 8)}")


def checked_rows(
    X: Any, name: str, n_jobs: int | None, copy: bool = True, metric: Metric | None = None
) -> Rows:
    """Training rows, checked and read-only. With `copy` they share no memory with `X`.

    For a `metric`, they are checked as it asks, and may be sparse or none at all.
    """
    matrix = X if metric else as_matrix(X, name)
    check: Callable[[Rows, str], None] = metric.check_rows if metric else check_values
    count, width = matrix.shape
    if not (count <= MOST_ROWS and (metric or count)):
        raise ValueError(f"{name} has shape {matrix.shape}, but needs 1 to {MOST_ROWS} rows")
    if not width or (width > MOST_COLUMNS and not isinstance(matrix, SparseRows)):
        raise ValueError(f"{name} has shape {matrix.shape}, but needs 1 to {MOST_COLUMNS} columns")
    dtype = stored_dtype(matrix.dtype)
    if isinstance(matrix, SparseRows):

        def checked(span: slice) -> SparseRows:
            check(piece := matrix[span], name)
            return piece

        return joined(run_by_offsets(checked, matrix.offsets, 3, n_jobs), dtype, n_jobs)
    copy = copy or dtype != matrix.dtype or not matrix.flags.c_contiguous
    rows = np.empty(matrix.shape, dtype) if copy else matrix

    def take(span: slice) -> None:
        if copy:
            rows[span] = matrix[span]
        check(rows[span], name)

    # Short spans are still in cache when they are checked.
    row_bytes = width * dtype.itemsize
    run_spans(take, count, 0.7 * row_bytes, n_jobs, max(1, 2**22 // row_bytes))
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
