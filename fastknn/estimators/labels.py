"""Checking `y`, and turning class labels into class numbers."""

import numbers
from typing import Any

import numpy as np
from scipy.sparse import issparse

from fastknn.core.duplicates import distinct_values
from fastknn.runtime.arrays import Array

_FEW = 2000  # Fewer labels are not worth handing to pandas.


def as_targets(y: Any) -> Array:
    """`y` as an array with one line a row and, for several outputs, one column an output."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None")
    if issparse(y):
        raise TypeError("y is sparse: pass a dense array")
    if np.ma.is_masked(y):
        raise ValueError("y contains masked values")
    values = np.asarray(y)
    if values.dtype.kind in "US" and not hasattr(y, "dtype"):
        # NumPy turns all of a list into text if it holds any, NaN and numbers too.
        items = np.asarray(y, object)
        text = str if values.dtype.kind == "U" else bytes
        if not all(issubclass(kind, text) for kind in set(map(type, items.flat))):
            values = items
    if values.ndim not in (1, 2) or values.shape[1:] == (0,):
        raise ValueError(f"y must be 1-D, or 2-D with one column an output, not {values.shape}")
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported in y")
    return values


def real_targets(y: Any) -> Array:
    """A float64 copy of regression targets."""
    values = as_targets(y)
    if values.dtype.kind in "mM":
        raise ValueError(f"y must hold numbers, not {values.dtype}")
    try:
        values = values.astype(np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"y must hold numbers, without text or gaps: {error}") from error
    _check_finite(values)
    return values


def encode_labels(y: Any) -> tuple[list[Array], Array]:
    """Each output's sorted classes, and int32 positions in them with the shape of `y`."""
    if hasattr(y, "factorize") and len(y) > _FEW and y.dtype.kind == "O":
        # pandas numbers its text and categories without making a Python object for each row.
        codes, distinct = y.factorize(use_na_sentinel=False)
        classes, ranks = _sorted_classes(np.asarray(distinct))
        return [classes], ranks.take(codes)
    values = as_targets(y)
    columns = values[:, None] if values.ndim == 1 else values
    all_classes, labels = [], np.empty(columns.shape, np.int32)
    for output, column in enumerate(columns.T):
        try:
            distinct, codes = distinct_values(column)
        except TypeError as error:
            raise ValueError(f"Unknown label type in y: {error}") from error
        classes, ranks = _sorted_classes(distinct)
        all_classes.append(classes)
        labels[:, output] = ranks[codes]
    return all_classes, labels.reshape(values.shape)


def decode_labels(classes: list[Array], labels: Array) -> Array:
    """The class labels that `encode_labels` turned into these numbers."""
    if labels.ndim == 1:
        return classes[0].take(labels)
    pairs = zip(classes, labels.T, strict=True)
    return np.stack([known.take(column) for known, column in pairs], axis=1)


def _sorted_classes(values: Array) -> tuple[Array, Array]:
    try:
        classes = np.unique(values)
        ranks = classes.searchsorted(values).astype(np.int32)
    except TypeError as error:
        raise ValueError(f"y contains missing values (NaN) or mixed types: {error}") from error
    if classes.dtype.kind == "O" and all(isinstance(c, numbers.Real | np.bool_) for c in classes):
        # scikit-learn's metrics refuse predictions that are numbers in an object array.
        narrowed = np.array(classes.tolist())
        classes = narrowed if narrowed.tolist() == classes.tolist() else classes
    floats = classes if classes.dtype.kind == "f" else None
    if classes.dtype.kind == "O":
        floats = np.array([c for c in classes if c is None or isinstance(c, float)], np.float64)
    if floats is not None:
        _check_finite(floats)
        if (floats % 1).any():
            raise ValueError(
                "Unknown label type: continuous. A classifier needs discrete classes in y; "
                "for real values use a regressor."
            )
    return classes, ranks


def _check_finite(values: Array) -> None:
    if not np.isfinite(values).all():
        raise ValueError(f"Input y contains {'NaN' if np.isnan(values).any() else 'infinity'}")


def merge_classes(known: Array, arriving: Array) -> Array:
    """The sorted union of two sets of classes: `known` itself where nothing is new."""
    if len({isinstance(c[0], numbers.Number | np.bool_) for c in (known, arriving)}) > 1:
        raise ValueError(
            f"y mixes label types: got {arriving[0]!r} for a model with classes like {known[0]!r}"
        )
    if (known.take(known.searchsorted(arriving), mode="clip") == arriving).all():
        return known
    return np.union1d(known, arriving)
