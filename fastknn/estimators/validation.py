"""scikit-learn's check of X, with errors that say where the fault is."""

import contextlib
from collections.abc import Iterator
from typing import Any

from sklearn.utils.validation import validate_data

from fastknn.estimators.warning_filters import keep_warning_filters
from fastknn.search.frames import raise_for_bad_column


@contextlib.contextmanager
def naming_bad_column(X: Any, allow_nan: bool = False) -> Iterator[None]:
    """If the block refuses a frame that has a bad column, the error names that column."""
    try:
        yield
    except (TypeError, ValueError):
        raise_for_bad_column(X, "X", allow_nan=allow_nan)
        raise


def validated(estimator: Any, X: Any, *y: Any, **options: Any) -> Any:
    """`validate_data`, for any thread and with `naming_bad_column`."""
    allow_nan = options.get("ensure_all_finite") == "allow-nan"
    with keep_warning_filters, naming_bad_column(X, allow_nan):
        return validate_data(estimator, X, *y, **options)
