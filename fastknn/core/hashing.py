"""Finding equal rows."""

from typing import Any

import numpy as np

from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.simd.memory import item

_MIX = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


@helper
def _word(words: Array, at: int, also_zero: Any) -> Any:
    word = np.uint64(item(words, at))
    return word * np.uint64(word != also_zero)


@kernel
def link_copies(
    words: Array, also_zero: Any, start: int, stop: int, table: Array, links: Array
) -> None:
    """Link each of rows start:stop to its next higher copy, or -1, and to its highest copy.

    `words` holds the rows' bits, where `also_zero` counts as 0.
    Spans must come highest first, with one hash `table` of -1s whose
    size is a power of two. `links` has a line for each kind of link.
    """
    width, wrap = words.shape[1], len(table) - 1
    for row in range(stop - 1, start - 1, -1):
        code = np.uint64(0)
        for j in range(width):
            code = (code ^ _word(words, row * width + j, also_zero)) * _MIX
            code ^= code >> _HALF
        slot = np.int64(code * _MIX >> _HALF) & wrap
        while table[slot] >= 0:
            other, j = table[slot] * width, 0
            while j < width and (
                _word(words, other + j, also_zero) == _word(words, row * width + j, also_zero)
            ):
                j += 1
            if j == width:
                break
            slot = (slot + 1) & wrap
        higher, table[slot] = table[slot], row
        links[0, row], links[1, row] = higher, row if higher < 0 else links[1, higher]
