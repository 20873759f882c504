"""Reading the columns of a pandas or polars frame, or of an array, without importing either."""

import datetime
import numbers
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from fastknn.estimators.validation import has_fitted_columns
from fastknn.runtime.arrays import Array

NUMBER, DATE, CATEGORY = "number", "date", "category"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


class Column(NamedTuple):
    """One column in the form that encoding starts from."""

    kind: str
    values: Array  # Numbers or seconds since 1970, with NaN for holes; or positions in `levels`.
    levels: Sequence[str | None] = ()  # None stands for a hole.

    def take(self, rows: Array | slice) -> Self:
        return type(self)(self.kind, self.values[rows], self.levels)


def read_columns(estimator: Any, X: Any, kinds: Sequence[str] | None = None) -> list[Column]:
    """The columns of `X`, as the `kinds` that training found.

    Without `kinds` these are training rows, and `estimator` notes their width and column names.
    """
    if hasattr(X, "iloc") and X.ndim == 2:
        named = list(X.items())
    elif hasattr(X, "iter_columns"):
        named = [(series.name, series) for series in X.iter_columns()]
    else:
        X = _as_array(X)
        named = list(enumerate(X.T))
    if not all(X.shape):
        raise ValueError(f"X needs at least one row and one column, but has shape {X.shape}")
    if kinds is None or not has_fitted_columns(estimator, X):
        validate_data(estimator, X, reset=kinds is None, skip_check_array=True)
    columns = []
    for at, (name, series) in enumerate(named):
        try:
            columns.append(_read(series, kinds[at] if kinds else None))
        except (TypeError, ValueError, OverflowError) as error:
            failure = TypeError if isinstance(error, TypeError) else ValueError
            raise failure(f"Column {name!r} of X cannot be read: {error}") from error
    return columns


def _as_array(X: Any) -> Array:
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiub":
        return X
    if X is None:
        raise ValueError("X must be a frame or a 2-D array, got None")
    if np.ma.is_masked(X):
        X = X.astype(object).filled(np.nan)
    # NumPy would turn the numbers in a list into text, if there is any text beside them.
    if isinstance(X, list | tuple):
        X = np.array(X, object)
        X = X.astype(np.float64) if set(map(type, X.flat)) == {float} else X
    return check_array(X, dtype=None, ensure_all_finite=False, input_name="X")


def _read(series: Any, kind: str | None) -> Column:
    if kind is None and str(series.dtype).lower().startswith(("categor", "enum", "dictionary")):
        kind = CATEGORY
    # Asked for datetime64, pandas converts time zones to UTC without making an object a row.
    values = np.asarray(series, "datetime64[us]" if hasattr(series.dtype, "tz") else None)
    if values.ndim != 1 or values.dtype.kind in "cV":
        raise ValueError(f"{series.dtype} is not text, real numbers or dates")
    if kind is None and values.dtype.kind == "f" and np.isnan(values).all():
        kind = CATEGORY  # Nothing tells what an empty column holds, and this kind takes anything.
    if values.dtype.kind == "M" and kind in (None, DATE):
        return Column(DATE, (values - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if values.dtype.kind == "m" and kind in (None, NUMBER):
        return Column(NUMBER, values / np.timedelta64(1, "s"))
    if values.dtype.kind in "fiub" and kind in (None, NUMBER):
        return Column(NUMBER, _finite(values.astype(np.float64)))
    return _read_objects(
        (values.astype("M8[us]") if values.dtype.kind == "M" else values).tolist(), kind
    )


def _read_objects(items: list[Any], kind: str | None) -> Column:
    """Each distinct object is looked at once."""
    try:
        places = {item: place for place, item in enumerate(dict.fromkeys(items))}
    except TypeError as error:
        raise TypeError(f"each argument must be a string, number or date: {error}") from error
    positions = np.fromiter(map(places.__getitem__, items), np.intp, len(items))
    distinct = [None if _is_hole(item) else item for item in places]
    kind = kind or _kind_of([item for item in distinct if item is not None])
    if kind == CATEGORY:
        names = [None if item is None else _level_name(item) for item in distinct]
        merged = {name: place for place, name in enumerate(dict.fromkeys(names))}
        return Column(kind, np.array([merged[name] for name in names])[positions], list(merged))
    convert = _seconds if kind == DATE else _number
    values = np.array([np.nan if item is None else convert(item) for item in distinct])
    return Column(kind, _finite(values)[positions])


def _is_hole(item: Any) -> bool:
    differs = item != item  # True for NaN and NaT, and no boolean at all for pandas' NA.
    return item is None or not isinstance(differs, bool | np.bool_) or bool(differs)


def _kind_of(items: list[Any]) -> str:
    if not items:
        return CATEGORY
    if all(isinstance(item, numbers.Number | np.bool_ | datetime.timedelta) for item in items):
        return NUMBER
    try:
        for item in items:
            _seconds(item)
    except ValueError:
        return CATEGORY
    return DATE


def _level_name(item: Any) -> str:
    # A hole turns a column of integers into floats, which must still name the same levels.
    is_whole = isinstance(item, float | np.floating) and float(item).is_integer()
    return str(int(item) if is_whole else item)


def _number(item: Any) -> float:
    if isinstance(item, datetime.timedelta):
        return item.total_seconds()
    try:
        return float(item)
    except TypeError, ValueError:
        raise ValueError(f"expected real numbers, but got {item!r}") from None


def _seconds(item: Any) -> float:
    """Since 1970. A time without a zone counts as UTC."""
    if not _ISO_DATE.match(text := str(item)):
        raise ValueError(f"expected dates, but got {item!r}")
    moment = datetime.datetime.fromisoformat(text)
    return (moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH).total_seconds()


def _finite(values: Array) -> Array:
    if np.isinf(values).any():
        raise ValueError("it contains infinity. Clip it, or replace it by NaN for a hole")
    return values
