"""Numbering labels in one pass. Sorting them would take longer than building the index."""

import numpy as np

from fastknn.kernels.jit import Array, kernel


@kernel
def number_lines(words: Array, slots: Array, codes: Array, firsts: Array) -> int:
    """Number the distinct lines of `words` as they appear, and return how many there are.

    `codes` gets each line's number and `firsts` each number's first line. `slots` is a hash
    table of zeros, whose size is a power of two above the number of lines.
    """
    count, mask = 0, len(slots) - 1
    for line in range(words.shape[0]):
        mixed = np.uint64(0)
        for at in range(words.shape[1]):
            mixed = (mixed ^ words[line, at]) * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(32)
        slot = np.int64(mixed) & mask
        while slots[slot]:
            first, same = firsts[slots[slot] - 1], True
            for at in range(words.shape[1]):
                same &= words[first, at] == words[line, at]
            if same:
                break
            slot = (slot + 1) & mask
        if not slots[slot]:
            firsts[count] = line
            count += 1
            slots[slot] = count
        codes[line] = slots[slot] - 1
    return count
