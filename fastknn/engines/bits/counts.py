"""Counting, for 512 rows at once, the bits that each shares with a query.

The counts are bit-sliced: plane d of `digits` holds binary digit d of every row's count. They are
summed by carry-save adders (Harley and Seal), at two instructions for each set bit of the query.
Two queries that follow each other can share the sum of the planes that both choose.
"""

from typing import Any

import numpy as np

from fastknn.engines.bits.logic import PLANE_WORDS, filled, full_add
from fastknn.runtime.arrays import Array, Array1, aligned
from fastknn.runtime.jit import helper
from fastknn.runtime.records import Counter, Record
from fastknn.runtime.simd.lanes import bit_count, lane
from fastknn.runtime.simd.memory import item, load8, put, store

GROUP = 16  # Planes are added so many at a time.
DIGIT_WORDS = 33 * PLANE_WORDS

_Group = tuple[Array, Array, int, int]  # A block, the offsets, their bits, and which group of them.


class Counting(Record):
    """The planes that some queries' set bits choose, and scratch space to sum them in."""

    # Where each plane starts in a block, in groups. Loads limit the speed, so a word holds several.
    offsets: Array1[np.int64]
    offset_bits: int
    carries: Array1[np.int64]  # A plane for each group of a query, and room to sum those in.
    common: Array1[np.int64]  # The four lowest digits of a pair's common groups,
    common_tag: Counter = -1  # and which pair and block those and the first `carries` are of.


def new_counting(block_words: int, n_offsets: int) -> Counting:
    offset_bits = 16 if block_words <= 2**16 else 32
    offsets = np.empty(n_offsets * offset_bits // 64 + 1, np.int64)
    scratch = aligned((2 * block_words // GROUP + 8 * PLANE_WORDS,), np.int64)
    return Counting(offsets, offset_bits, scratch[4 * PLANE_WORDS :], scratch[: 4 * PLANE_WORDS])


@helper
def write_offset(counting: Counting, at: int, offset: int) -> None:
    """They must be written in order."""
    word, shift = divmod(at * counting.offset_bits, 64)
    put(counting.offsets, word, offset << shift | (item(counting.offsets, word) if shift else 0))


@helper
def _plane(chosen: _Group, member: int) -> Any:
    block, offsets, size, group = chosen
    word = item(offsets, group * (GROUP * size // 64) + member * size // 64)
    return load8(block, (word >> member * size % 64) & ((1 << size) - 1))


@helper
def _add_eight(chosen: _Group, first: int, ones: Any, twos: Any, fours: Any) -> Any:
    # The running sum comes in last, so that one call need not wait for the one before.
    a, odd = full_add(_plane(chosen, first), _plane(chosen, first + 1), _plane(chosen, first + 2))
    b, odd = full_add(odd, _plane(chosen, first + 3), _plane(chosen, first + 4))
    c, twos = full_add(a, b, twos)
    a, odd = full_add(odd, _plane(chosen, first + 5), _plane(chosen, first + 6))
    b, ones = full_add(odd, _plane(chosen, first + 7), ones)
    d, twos = full_add(a, b, twos)
    eights, fours = full_add(c, d, fours)
    return eights, ones, twos, fours


@helper
def _add_sized(chosen: _Group, groups: int, digits: Any, carries: Array) -> Any:
    (block, offsets, size, start), (ones, twos, fours, eights) = chosen, digits
    for number in range(groups):
        chosen = block, offsets, size, start + number
        a, ones, twos, fours = _add_eight(chosen, 0, ones, twos, fours)
        b, ones, twos, fours = _add_eight(chosen, 8, ones, twos, fours)
        sixteens, eights = full_add(a, b, eights)
        store(carries, number * PLANE_WORDS, sixteens)
    return ones, twos, fours, eights


@helper
def _add_groups(
    counting: Counting, block: Array, start: int, groups: int, digits: Any, carries: Array
) -> Any:
    """Add to the four lowest `digits`. What each group carries beyond them goes to `carries`."""
    if counting.offset_bits == 16:  # Apart, so that the shifts are constants.
        return _add_sized((block, counting.offsets, 16, start), groups, digits, carries)
    return _add_sized((block, counting.offsets, 32, start), groups, digits, carries)


@helper
def _common_digits(counting: Counting, block: Array, state: Any, tag: int) -> Any:
    """The first query of a pair to need them works them out."""
    digits, kept = (filled(0), filled(0), filled(0), filled(0)), counting.common
    if not state.common:
        return digits
    if counting.common_tag != tag:
        counting.common_tag, start = tag, state.common_start
        digits = _add_groups(counting, block, start, state.common, digits, counting.carries)
        for place in range(4):
            store(kept, place * PLANE_WORDS, digits[place])
    step = PLANE_WORDS
    return load8(kept, 0), load8(kept, step), load8(kept, 2 * step), load8(kept, 3 * step)


@helper
def _compare(passed: Any, digit: Any, needed: int, place: int) -> Any:
    """Carry on `count >= needed` from the lower places to this one."""
    is_zero = filled((needed >> place & 1) - 1)
    return (digit & is_zero) | ((digit | is_zero) & passed)


@helper
def _write(digits: Array, place: int, digit: Any, passed: Any, needed: int) -> Any:
    store(digits, place * PLANE_WORDS, digit)
    return _compare(passed, digit, needed, place)


@helper
def count_shared(
    counting: Counting, block: Array, state: Any, tag: int, needed: int, digits: Array
) -> tuple[int, Any]:
    """Write the `digits` for a query of `needed` bits or more. `tag` names its pair and the block.

    Return the number of digits, and the plane of the rows whose count is at least `needed`.
    """
    left, carries = (state.size + GROUP - 1) // GROUP, counting.carries
    common = _common_digits(counting, block, state, tag)
    own = carries[state.common * PLANE_WORDS :]
    ones, twos, fours, eights = _add_groups(
        counting, block, state.start, left - state.common, common, own
    )
    passed = _write(digits, 0, ones, filled(-1), needed)
    passed = _write(digits, 1, twos, passed, needed)
    passed = _write(digits, 2, fours, passed, needed)
    passed = _write(digits, 3, eights, passed, needed)
    places, source, target = 4, 0, (left + 1) * PLANE_WORDS  # The common carries must stay.
    while left:  # Each round sums the carries into one digit, and leaves half as many.
        store(carries, source + left * PLANE_WORDS, filled(0))
        digit, left = load8(carries, source), left >> 1
        for pair in range(left):
            at = source + (2 * pair + 1) * PLANE_WORDS
            carry, digit = full_add(load8(carries, at), load8(carries, at + PLANE_WORDS), digit)
            store(carries, target + pair * PLANE_WORDS, carry)
        passed = _write(digits, places, digit, passed, needed)
        places, source = places + 1, target
    return places, passed


@helper
def at_least(digits: Array, places: int, needed: int) -> Any:
    """The plane of the rows whose count is at least `needed`, which is not negative."""
    if needed >> places:
        return filled(0)
    passed = filled(-1)
    for place in range(places):
        passed = _compare(passed, load8(digits, place * PLANE_WORDS), needed, place)
    return passed


@helper
def population(plane: Any) -> int:
    total = 0
    for word in range(PLANE_WORDS):
        total += bit_count(lane(plane, word))
    return total


@helper
def best_rows(digits: Array, places: int, k: int) -> Any:
    """The plane of the `k` rows with the highest counts, and of those that tie with them."""
    best, tied = filled(0), filled(-1)
    for place in range(places - 1, -1, -1):
        digit = load8(digits, place * PLANE_WORDS)
        higher = best | (tied & digit)
        if population(higher) >= k:
            tied = tied & digit
        else:
            best = higher
    return best | tied
