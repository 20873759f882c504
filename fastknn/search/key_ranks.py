"""Turning users' keys into ranks, which is all that kernels know of them."""

import datetime
import numbers
from typing import Any, NamedTuple

import numpy as np
from numpy import ma

from fastknn.core.duplicates import distinct_values
from fastknn.runtime.arrays import Array, frozen

_KINDS = {
    "b": "numbers",
    "i": "numbers",
    "u": "numbers",
    "f": "numbers",
    "M": "dates",
    "m": "durations",
}
_KINDS |= {"U": "text", "S": "bytes", "T": "text"}


class _Keys(NamedTuple):
    """Keys as values that may repeat, and the index that picks each key from those."""

    values: Array
    picks: Array | slice
    kind: str


class KeyRanks:
    """The int32 `rows`' ranks, all below `count`, and the means to rank queries among them."""

    def __init__(self, row_keys: Any, ordered: bool) -> None:
        self._ordered = ordered
        self._order = _category_order(row_keys) if ordered else None
        values, picks, self._kind = _read(row_keys, "row", ordered, self._order)
        self._levels, ranks = _ranked(values)
        self.rows, self.count = frozen(ranks[picks], np.int32), len(self._levels)

    def of_queries(self, query_keys: Any) -> Array:
        """A key that no row has gets `count`; or if ordered, the rank of the next key up."""
        values, picks, kind = _read(query_keys, "query", self._ordered, self._order)
        if len(values) and self.count and kind != self._kind:
            raise TypeError(f"among has {self._kind} as row keys, but {kind} as query keys")
        return frozen(_ranks_among(self._levels, values, self._ordered)[picks], np.int32)


def _ranked(values: Array) -> tuple[Array, Array]:
    """Ascending levels that include all `values`, and each value's place among them."""
    if values.dtype.kind == "i" and len(values):  # Close integers need no sorting.
        least, greatest = int(values.min()), int(values.max())
        if greatest - least < 2 * len(values):
            return np.arange(greatest - least + 1) + least, values - least
    return np.unique(values, return_inverse=True)


def _ranks_among(levels: Array, values: Array, ordered: bool) -> Array:
    if not (len(levels) and len(values)):
        return np.zeros(len(values), np.int32)
    if levels.dtype.kind != values.dtype.kind and "f" in (levels.dtype.kind, values.dtype.kind):
        levels, values = levels.astype(object), values.astype(object)  # Python compares exactly.
    ranks = _count_below(levels, values)
    return (
        ranks
        if ordered
        else np.where(levels.take(ranks, mode="clip") == values, ranks, len(levels))
    )


def _count_below(levels: Array, values: Array) -> Array:
    if levels.dtype.kind not in "Mm" or levels.dtype == values.dtype:
        return np.searchsorted(levels, values)
    # Times are compared in the coarser unit, as the year 9999 overflows in nanoseconds.
    if np.can_cast(values.dtype, levels.dtype):
        return np.searchsorted(levels.astype(values.dtype), values)
    floors = values.astype(levels.dtype)
    return np.searchsorted(levels, floors + (floors != values))


def _category_order(keys: Any) -> dict[Any, int] | None:
    """The place of each category, for the ordered ones of pandas and the enums of polars."""
    dtype = getattr(keys, "dtype", None)
    if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum":
        return {category: place for place, category in enumerate(dtype.categories)}  # type: ignore[union-attr]
    return None


def _read(keys: Any, owner: str, ordered: bool, order: dict[Any, int] | None) -> _Keys:
    dtype = getattr(keys, "dtype", None)
    zoned = bool(getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None))
    if hasattr(dtype, "tz"):  # In UTC, and without an object for each.
        keys = keys.to_numpy(f"datetime64[{dtype.unit}]")  # type: ignore[union-attr]
    # NumPy would turn the numbers of a mixed list into text.
    array = np.array(keys, object) if isinstance(keys, list | tuple) else np.asarray(keys)
    if array.ndim != 1:
        raise ValueError(f"among needs one key for each {owner}, but got shape {array.shape}")
    if (missing := ma.getmask(keys)) is not ma.nomask and missing.any():
        raise ValueError(f"the key of {owner} {missing.argmax()} is missing")
    values, picks = distinct_values(array) if array.dtype.kind in "OUST" else (array, slice(None))
    missing = (
        np.array([*map(_is_missing, values)], bool)
        if values.dtype.kind in "OT"
        else values != values
    )
    if missing.any():
        raise ValueError(f"the key of {owner} {missing[picks].argmax()} is missing")
    if order is not None:
        if not (known := np.array([value in order for value in values], bool)).all():
            raise ValueError(
                f"the key of {owner} {known[picks].argmin()} is not one of the categories"
            )
        return _Keys(np.array([order[value] for value in values], np.int64), picks, "categories")
    if values.dtype.kind == "O":
        zoned = any(getattr(value, "tzinfo", None) for value in values)
        values = _from_objects(values, owner)
    if values.dtype.kind not in _KINDS or (
        values.dtype.kind == "f" and len(values) and not ordered
    ):
        floats = "" if ordered else " Only Before takes floats."
        raise TypeError(
            f"{owner} keys must be integers, text, categories or dates, not {values.dtype}.{floats}"
        )
    kind = _KINDS[values.dtype.kind] + " with a time zone" * zoned
    if values.dtype.kind in "biu":
        values = values.astype(
            np.int64 if int(values.max(initial=0)) < 2**63 else object, copy=False
        )
    return _Keys(values.astype(object) if kind == "text" else values, picks, kind)


def _is_missing(value: Any) -> bool:
    same = value == value
    return (
        value is None or not isinstance(same, bool | np.bool_) or not same
    )  # The second: pandas.NA.


def _from_objects(values: Array, owner: str) -> Array:
    """Python objects of one kind, in that kind's dtype."""
    items = values.tolist()
    if items and all(isinstance(item, datetime.date | np.datetime64) for item in items):
        return np.array([_as_datetime64(item) for item in items])
    for kind in (str, bytes, numbers.Real | np.bool_, datetime.timedelta):
        if all(isinstance(item, kind) for item in items):
            return np.array(items, {str: "T", datetime.timedelta: "m8[us]"}.get(kind))  # type: ignore[arg-type]
    kinds = sorted({type(item).__name__ for item in items})
    raise TypeError(
        f"{owner} keys must all be integers, text or dates, but are {' and '.join(kinds)}"
    )


def _as_datetime64(date: Any) -> np.datetime64:
    if hasattr(date, "to_datetime64"):  # pandas keeps nanoseconds.
        return date.to_datetime64()
    if getattr(date, "tzinfo", None):
        date = date.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(date)
