"""scikit-learn's check of X, with errors that say where the fault is."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from fastknn.estimators.warning_filters import keep_warning_filters
from fastknn.runtime.arrays import Array
from fastknn.search.frames import column_names, is_frame, raise_for_bad_column


@contextlib.contextmanager
def naming_bad_column(X: Any, allow_nan: bool = False) -> Iterator[None]:
    """If the block refuses a frame that has a bad column, the error names that column."""
    try:
        yield
    except TypeError, ValueError:
        raise_for_bad_column(X, "X", allow_nan=allow_nan)
        raise


def has_fitted_columns(estimator: Any, X: Any) -> bool:
    """Whether an array or a frame has the number and the names of the training columns.

    For a few rows, scikit-learn's check takes many times longer than the search.
    """
    names = getattr(estimator, "feature_names_in_", None)
    is_as_wide = X.shape[1:] == (estimator.n_features_in_,)
    return is_as_wide and column_names(X) == (None if names is None else tuple(names))


def plain_matrix(estimator: Any, X: Any) -> Array | None:
    """`X` as an array, if it is finite real numbers in the fitted columns."""
    if type(X) not in (np.ndarray, list) and not is_frame(X):
        return None
    try:
        matrix = np.asarray(X)
    except ValueError:
        return None
    is_plain = matrix.size and matrix.dtype.kind in "fiub" and np.isfinite(matrix).all()
    named = X if is_frame(X) else matrix
    return matrix if is_plain and has_fitted_columns(estimator, named) else None


def validated(estimator: Any, X: Any, *y: Any, **options: Any) -> Any:
    """`validate_data`, for any thread and with `naming_bad_column`."""
    allow_nan = options.get("ensure_all_finite") == "allow-nan"
    with keep_warning_filters, naming_bad_column(X, allow_nan):
        return validate_data(estimator, X, *y, **options)
