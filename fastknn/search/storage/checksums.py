"""CRC-32 of large arrays, in pieces on several threads."""

import functools
import zlib

import numpy as np

from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import run_spans

_PIECE = 2**22  # Bytes for one task, between chances for Ctrl-C.
# CRC-32 is a remainder of polynomials over the bits, with x^0 in the highest bit.
_MODULUS, _ONE, _X_TO_THE_8 = 0xEDB88320, 1 << 31, 1 << 23


def pieces(array: Array) -> list[memoryview]:
    """The bytes of a C-ordered array. Only the first piece may be short."""
    raw = array.reshape(-1).view(np.uint8).data
    return [raw[max(end - _PIECE, 0) : end] for end in range(len(raw), 0, -_PIECE)][::-1]


def checksum(array: Array, n_jobs: int | None = None) -> int:
    """`zlib.crc32` of the bytes of a C-ordered array."""
    parts, total = pieces(array), 0
    for sums in run_spans(lambda at: [*map(zlib.crc32, parts[at])], len(parts), _PIECE, n_jobs):
        for crc in sums:
            total = _multiply(total, _shift_by_piece()) ^ crc if total else crc
    return total


@functools.cache
def _shift_by_piece() -> int:
    """The factor that moves a remainder one piece towards the start."""
    power = _X_TO_THE_8
    for _ in range(_PIECE.bit_length() - 1):
        power = _multiply(power, power)
    return power


def _multiply(a: int, b: int) -> int:
    product = 0
    for degree in range(32):
        product ^= b if a & (_ONE >> degree) else 0
        b = (b >> 1) ^ (_MODULUS if b & 1 else 0)
    return product
