"""Search structures as plain data, valid only for the code and the CPU that built them."""

import functools
import hashlib
import importlib
import json
import platform
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from fastknn.kernels.jit import CPU_FEATURES, Array, frozen
from fastknn.search.storage.archive import checksum

_PACKAGE = Path(__file__).parents[2]
_SOURCES = sorted([*_PACKAGE.glob("search/**/*.py"), *_PACKAGE.glob("kernels/*.py")])
_CPU = repr((platform.machine(), sorted(CPU_FEATURES)))
STAMP = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES)) + _CPU.encode()).hexdigest()
_PREFIX = "cache."


@functools.cache
def _classes() -> dict[str, Any]:
    """The only classes that a cache can name: the NamedTuples of the stamped sources."""
    names = (".".join(p.relative_to(_PACKAGE.parent).with_suffix("").parts) for p in _SOURCES)
    modules = (importlib.import_module(name.removesuffix(".__init__")) for name in names)
    members = (value for module in modules for value in vars(module).values())
    return {_class_name(c): c for c in members if isinstance(c, type) and hasattr(c, "_fields")}


def _class_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _seal(tree: Any, arrays: dict[str, Array]) -> int:
    """A checksum of all that kernels trust: scalars, shapes, and integers wider than a byte.

    Those arrays take a few bytes a row. Damage to the others gives wrong answers, but no crash.
    """
    names = ["rows", *sorted(name for name in arrays if name.startswith(_PREFIX))]
    layout = [(name, arrays[name].dtype.str, arrays[name].shape) for name in names]
    crc = zlib.crc32(json.dumps([tree, layout], sort_keys=True).encode())
    for name in names[1:]:
        if arrays[name].dtype.kind in "iu" and arrays[name].itemsize > 1:
            crc = checksum(frozen(arrays[name]), crc)
    return crc


def pack_structure(structure: Any, rows: Array) -> tuple[dict[str, Any], dict[str, Array]]:
    """`structure` as JSON data, and the arrays that it names. Shared arrays are kept once."""
    arrays = {"rows": rows}

    def identity(array: Array) -> tuple[Any, ...]:
        return array.ctypes.data, array.dtype, array.shape

    names = {identity(rows): "rows"}

    def pack(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            name = names.setdefault(identity(value), f"{_PREFIX}{len(names)}")
            arrays[name] = frozen(value)
            return {"array": name}
        if isinstance(value, np.generic):
            return {"dtype": value.dtype.str, "value": value.item()}
        if isinstance(value, tuple):
            name = _class_name(type(value))
            return {"class": name, "items": [pack(item) for item in value]}
        return value

    tree = pack(structure)
    return {"stamp": STAMP, "structure": tree, "seal": _seal(tree, arrays)}, arrays


def is_current(cache: dict[str, Any] | None) -> bool:
    """Whether `cache` was built by this code on this kind of CPU."""
    return cache is not None and cache["stamp"] == STAMP


def unpack_structure(cache: dict[str, Any], arrays: dict[str, Array]) -> Any:
    """The structure that `pack_structure` was given."""
    if _seal(cache["structure"], arrays) != cache["seal"]:
        raise ValueError("its search structure does not match its checksum")

    def unpack(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if "array" in node:
            return frozen(np.require(arrays[node["array"]], requirements="A"))
        if "dtype" in node:
            return np.dtype(node["dtype"]).type(node["value"])
        items = tuple(map(unpack, node["items"]))
        return items if node["class"] == _class_name(tuple) else _classes()[node["class"]](*items)

    return unpack(cache["structure"])
