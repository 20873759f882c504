"""Search structures as plain data, valid for the code that built them, on CPUs of its level."""

import dataclasses
import hashlib
import json
import sys
import zlib
from typing import Any

import numpy as np

from fastknn.core.metrics import Metric
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.cpu import HOST_LEVELS, LEVEL
from fastknn.runtime.records import Record
from fastknn.runtime.stamp import code_stamp
from fastknn.search.storage.checksums import checksum

_BUILDERS = ("runtime", "core", "cluster", "engines", "search")
STAMP = hashlib.sha256("".join(map(code_stamp, _BUILDERS)).encode()).hexdigest()
_PREFIX = "cache."


def _named_class(name: str) -> Any:
    """A cache can name only our own NamedTuples, records and dataclasses."""
    module, _, attribute = name.rpartition(".")
    found = vars(sys.modules[module])[attribute] if module.startswith("fastknn.") else None
    if not (hasattr(found, "_fields") or dataclasses.is_dataclass(found)):
        raise KeyError(name)
    return found


def _class_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _seal(tree: Any, arrays: dict[str, Array]) -> int:
    """A checksum of all that kernels trust: scalars, shapes, and integers wider than a byte.

    Those arrays take a few bytes a row. Damage to the others gives wrong answers, but no crash.
    """
    names = sorted(name for name in arrays if name.startswith((_PREFIX, "rows")))
    layout = [(name, arrays[name].dtype.str, arrays[name].shape) for name in names]
    cached = (frozen(arrays[name]) for name in names if name not in ("rows", "rows.values"))
    sums = [checksum(array) for array in cached if array.dtype.kind in "iu" and array.itemsize > 1]
    return zlib.crc32(json.dumps([tree, layout, sums], sort_keys=True).encode())


def flatten(structure: Any, known: dict[str, Array]) -> tuple[Any, dict[str, Array]]:
    """`structure` as JSON data, and the arrays by name, with those `known`. Each is kept once."""
    arrays = dict(known)

    def identity(array: Array) -> tuple[Any, ...]:
        return array.ctypes.data, array.dtype, array.shape

    names = {identity(array): name for name, array in known.items()}

    def pack(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            flags = value.view(bool) if value.dtype == np.uint8 else value
            if identity(flags) in names and flags is not value:  # Kernels read booleans as bytes.
                return {"array": names[identity(flags)], "view": value.dtype.str}
            name = names.setdefault(identity(value), f"{_PREFIX}{len(arrays)}")
            arrays[name] = frozen(value)
            return {"array": name}
        if isinstance(value, np.generic):
            return {"dtype": value.dtype.str, "value": value.item()}
        if isinstance(value, Metric):
            return {"metric": value.name}
        if isinstance(value, tuple | Record) or dataclasses.is_dataclass(value):
            items = value if isinstance(value, tuple | Record) else vars(value).values()
            return {"class": _class_name(type(value)), "items": [pack(item) for item in items]}
        return value

    return pack(structure), arrays


def pack_structure(
    structure: Any, rows: dict[str, Array]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """The cache of `structure`, and its arrays with those of the `rows`."""
    tree, arrays = flatten(structure, rows)
    cache = {"stamp": STAMP, "level": LEVEL.name, "structure": tree, "seal": _seal(tree, arrays)}
    return cache, arrays


def is_current(cache: dict[str, Any] | None) -> bool:
    """Whether `cache` was built by this code for instructions that its kernels may use here."""
    usable = [level.name for level in (LEVEL, *HOST_LEVELS) if level.features <= LEVEL.features]
    return cache is not None and cache["stamp"] == STAMP and cache["level"] in usable


def unpack_structure(cache: dict[str, Any], arrays: dict[str, Array], metric: Metric) -> Any:
    """The structure that `pack_structure` was given."""
    if _seal(cache["structure"], arrays) != cache["seal"]:
        raise ValueError("its search structure does not match its checksum")

    def unpack(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if "array" in node:
            array = frozen(np.require(arrays[node["array"]], requirements="A"))
            return array.view(node["view"]) if "view" in node else array
        if "metric" in node:
            return metric
        if "dtype" in node:
            return np.dtype(node["dtype"]).type(node["value"])
        items = tuple(map(unpack, node["items"]))
        return items if node["class"] == _class_name(tuple) else _named_class(node["class"])(*items)

    return unpack(cache["structure"])
