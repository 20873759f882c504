"""Data frames, of pandas or polars: their column names, and errors that name a column."""

from typing import Any

import numpy as np

ColumnNames = tuple[str, ...]


def is_frame(X: Any) -> bool:
    return hasattr(X, "iter_columns") or (hasattr(X, "iloc") and hasattr(X, "columns"))


def column_names(X: Any) -> ColumnNames | None:
    """The names of a frame's columns. As in scikit-learn, only text counts as names."""
    names = tuple(X.columns) if is_frame(X) else ()
    return tuple(map(str, names)) if names and all(isinstance(n, str) for n in names) else None


def check_column_names(X: Any, expected: ColumnNames, name: str) -> None:
    """Raise if `X` has column names, and they are not the `expected` ones in their order."""
    found = column_names(X)
    if found is None or found == expected:
        return
    missing, unknown = set(expected) - set(found), set(found) - set(expected)
    causes = [
        f"{kind} {sorted(names)[:5]}"
        for kind, names in (("lacks", missing), ("has the unknown", unknown))
        if names
    ]
    cause = " and ".join(causes) or "has them in another order"
    raise ValueError(f"{name} must have the columns that the index was built on, but it {cause}")


def raise_for_bad_column(X: Any, name: str, allow_nan: bool = False) -> None:
    """If `X` is a frame, raise for its first column in which distances cannot be measured.

    This reads each column apart, so call it only once the frame as a whole has been refused.
    """
    if not is_frame(X):
        return
    columns = (column for _, column in X.items()) if hasattr(X, "iloc") else X.iter_columns()
    for column in columns:
        if fault := _fault(column, allow_nan):
            content, remedy = fault
            message = f"Input {name} contains {content} in column {column.name!r}. {remedy}."
            raise ValueError(message) from None


def _fault(column: Any, allow_nan: bool) -> tuple[str, str] | None:
    """What is wrong with a column, and what to do about it."""
    missing = np.asarray(column.isna() if hasattr(column, "isna") else column.is_null())
    values = np.asarray(column)[~missing]
    not_numbers = "text or other values that are not real numbers", "Use fastknn.TableEncoder"
    if values.dtype.kind in "mMc":
        return not_numbers
    try:
        values = values.astype(np.float64)
    except TypeError, ValueError, OverflowError:
        return not_numbers
    if not allow_nan and (missing.any() or np.isnan(values).any()):
        return "NaN", "Fill the holes with fastknn.TableEncoder, or drop those rows"
    if np.isinf(values).any():
        return "infinity", "Clip it, or drop those rows"
    return None
