"""The file that holds an index: a JSON header and aligned arrays, all with checksums.

docs/how-it-works.md describes the format.
"""

import contextlib
import json
import math
import mmap
import os
import re
import secrets
import shutil
import struct
import zlib
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastknn.runtime.arrays import Array
from fastknn.search.storage.checksums import checksum, pieces

VERSION = 2  # Version 1 is the same, but has no sparse rows and fewer dtypes and metrics.
_MAGIC = b"\x89fastknn"
_PREAMBLE = struct.Struct("<8sIII")  # Magic, version, length of the header, its CRC-32.
_LONGEST_HEADER = 2**24
_ALIGNMENT = 64


class Archive(NamedTuple):
    """What a file or a pickle holds."""

    header: dict[str, Any]
    arrays: dict[str, Array]
    checksums: dict[str, int]  # By the arrays' names. Pickles of the first release have none.

    def verified(self, name: str) -> Array:
        """The array `name`, once it has matched its checksum."""
        array = self.arrays[name]
        if name in self.checksums and checksum(array) != self.checksums[name]:
            raise ValueError(f"the array {name!r} does not match its checksum")
        return array

    def verify(self) -> Archive:
        """The same content with nothing left to check, once all arrays have matched."""
        return Archive(self.header, {name: self.verified(name) for name in self.arrays}, {})


def check_version(version: Any, source: str) -> None:
    """Raise unless this release reads the format `version`."""
    if version not in (1, VERSION):
        raise ValueError(
            f"{source} has format version {version}, but this release reads up to {VERSION}: "
            "it is damaged, or needs a newer fastknn"
        )


@contextlib.contextmanager
def reporting_damage(source: str) -> Iterator[None]:
    """Turn whatever malformed content raises into one kind of error, which names `source`."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as e:
        cause = e if isinstance(e, ValueError) else f"its header is malformed ({e!r})"
        raise ValueError(f"{source} is damaged: {cause}") from e


def _padding(length: int) -> int:
    return -length % _ALIGNMENT


def write_archive(path: str | os.PathLike[str], archive: Archive) -> None:
    """Replace the file at `path` in one step, or leave it as it was."""
    table, offset = {}, 0
    for name, array in archive.arrays.items():
        crc = checksum(array)
        table[name] = {"dtype": array.dtype.str, "shape": array.shape, "offset": offset, "crc": crc}
        offset += array.nbytes + _padding(array.nbytes)
    header = json.dumps({**archive.header, "arrays": table}).encode()
    header += b" " * _padding(_PREAMBLE.size + len(header))

    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot save to {path}: it is not a regular file")
    partial = target.with_name(f"{target.name[:40]}.{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(_PREAMBLE.pack(_MAGIC, VERSION, len(header), zlib.crc32(header)) + header)
            for array in archive.arrays.values():
                file.writelines(pieces(array))
                file.write(bytes(_padding(array.nbytes)))
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
        _sync_folder(target.parent)
    finally:
        partial.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    """Until its folder is on the disk, a power cut can undo a rename."""
    # The file is in place by now. Windows, and some file systems, cannot open or sync a folder.
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def read_archive(path: str | os.PathLike[str], mapped: bool) -> Archive:
    """Open the file at `path`. Its header is verified, and its arrays are not."""
    with open(os.fspath(path), "rb") as file:
        preamble = file.read(_PREAMBLE.size)
        if not preamble.startswith(_MAGIC):
            raise ValueError(f"{path} is not a fastknn index file")
        if len(preamble) < _PREAMBLE.size:
            raise ValueError(f"{path} is damaged: it is truncated")
        _, version, length, crc = _PREAMBLE.unpack(preamble)
        check_version(version, str(path))
        with reporting_damage(str(path)):
            header = _read_header(file, length, crc)
            table = header.pop("arrays")
            _check_table(table, os.fstat(file.fileno()).st_size - file.tell())
            arrays = _map_arrays(file, table) if mapped else _read_arrays(file, table)
            return Archive(header, arrays, {name: table[name]["crc"] for name in table})


def _read_header(file: BufferedReader, length: int, crc: int) -> dict[str, Any]:
    if length > _LONGEST_HEADER or _padding(_PREAMBLE.size + length):
        raise ValueError(f"its header cannot be {length} bytes long")
    text = file.read(length)
    if len(text) < length:
        raise ValueError("it is truncated")
    if zlib.crc32(text) != crc:
        raise ValueError("its header does not match its checksum")
    return json.loads(text)


def _byte_count(entry: dict[str, Any]) -> int:
    return math.prod(entry["shape"]) * np.dtype(entry["dtype"]).itemsize


def _check_table(table: dict[str, Any], available: int) -> None:
    offset = 0
    for name, entry in table.items():
        shape = entry["shape"]
        if not re.fullmatch(r"[<>|][fiub][1248]", entry["dtype"]):
            raise ValueError(f"the array {name!r} has the dtype {entry['dtype']!r}")
        if len(shape) > 8 or not all(type(length) is int and length >= 0 for length in shape):
            raise ValueError(f"the array {name!r} has an impossible shape")
        if entry["offset"] != offset:
            raise ValueError(f"the array {name!r} has the offset {entry['offset']}, not {offset}")
        offset += _byte_count(entry) + _padding(_byte_count(entry))
    if available != offset:
        problem = "truncated" if available < offset else "too long"
        raise ValueError(f"it is {problem}, with {available} bytes of arrays in place of {offset}")


def _typed(raw: Array, entry: dict[str, Any]) -> Array:
    return raw[: _byte_count(entry)].view(entry["dtype"]).reshape(entry["shape"])


def _map_arrays(file: BufferedReader, table: dict[str, Any]) -> dict[str, Array]:
    # Not np.memmap, which joblib's workers would open by name: by then it may be another file.
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    raw = np.frombuffer(memoryview(mapping), np.uint8)[file.tell() :]
    return {name: _typed(raw[entry["offset"] :], entry) for name, entry in table.items()}


def _read_arrays(file: BufferedReader, table: dict[str, Any]) -> dict[str, Array]:
    arrays = {}
    for name, entry in table.items():
        raw = np.zeros(_byte_count(entry) + _ALIGNMENT, np.uint8)
        array = arrays[name] = _typed(raw[_padding(raw.ctypes.data) :], entry)
        for piece in pieces(array):
            file.readinto(piece)
        if any(file.read(_padding(array.nbytes))):
            raise ValueError(f"the padding after the array {name!r} is not zero")
    return arrays
