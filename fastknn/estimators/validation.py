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
    except (TypeError, ValueError):
        raise_for_bad_column(X, "X", allow_nan=allow_nan)
        raise


def plain_matrix(estimator: Any, X: Any) -> Array | None:
    """`X` as an array, if it is real numbers in the fitted columns. Its values are not checked.

    For a few rows, scikit-learn's check takes many times longer than the search.
    """
    if type(X) not in (np.ndarray, list) and not is_frame(X):
        return None
    names = getattr(estimator, "feature_names_in_", None)
    if column_names(X) != (None if names is None else tuple(names)):
        return None
    try:
        matrix = np.asarray(X)
    except ValueError:
        return None
    fits = matrix.shape[1:] == (estimator.n_features_in_,) and len(matrix)
    return matrix if fits and matrix.dtype.kind in "fiub" else None


def validated(estimator: Any, X: Any, *y: Any, **options: Any) -> Any:
    """`validate_data`, for any thread and with `naming_bad_column`."""
    allow_nan = options.get("ensure_all_finite") == "allow-nan"
    with keep_warning_filters, naming_bad_column(X, allow_nan):
        return validate_data(estimator, X, *y, **options)
