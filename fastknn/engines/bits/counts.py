"""Counting, for 512 rows at once, the bits that each shares with a query.

The counts are bit-sliced: plane d of `digits` holds binary digit d of every row's count. They are
summed by carry-save adders (Harley and Seal), at two instructions for each set bit of the query.
"""

from typing import Any

from fastknn.engines.bits.logic import PLANE_WORDS, filled, majority, parity
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper
from fastknn.runtime.simd.lanes import bit_count, lane
from fastknn.runtime.simd.memory import item, load8, store

GROUP = 16  # Planes are added so many at a time.
DIGIT_WORDS = 33 * PLANE_WORDS


@helper
def _add(a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    """The carry and the sum."""
    return majority(a, b, c), parity(a, b, c)


@helper
def _plane(block: Array, offsets: Array, at: int) -> Any:
    return load8(block, item(offsets, at))


@helper
def _add_eight(block: Array, offsets: Array, at: int, ones: Any, twos: Any, fours: Any) -> Any:
    # The running sum comes in last, so that one call need not wait for the one before.
    a, odd = _add(
        _plane(block, offsets, at), _plane(block, offsets, at + 1), _plane(block, offsets, at + 2)
    )
    b, odd = _add(odd, _plane(block, offsets, at + 3), _plane(block, offsets, at + 4))
    first, twos = _add(a, b, twos)
    a, odd = _add(odd, _plane(block, offsets, at + 5), _plane(block, offsets, at + 6))
    b, ones = _add(odd, _plane(block, offsets, at + 7), ones)
    second, twos = _add(a, b, twos)
    eights, fours = _add(first, second, fours)
    return eights, ones, twos, fours


@helper
def count_shared(
    block: Array, offsets: Array, start: int, groups: int, carries: Array, digits: Array
) -> int:
    """Sum the planes at some `groups` of `offsets` from `start`. Return the number of digits.

    `carries` is scratch space for a plane more than there are groups.
    """
    ones = twos = fours = eights = filled(0)
    for group in range(groups):
        at = start + group * GROUP
        first, ones, twos, fours = _add_eight(block, offsets, at, ones, twos, fours)
        second, ones, twos, fours = _add_eight(block, offsets, at + 8, ones, twos, fours)
        sixteens, eights = _add(first, second, eights)
        store(carries, group * PLANE_WORDS, sixteens)
    store(digits, 0, ones)
    store(digits, PLANE_WORDS, twos)
    store(digits, 2 * PLANE_WORDS, fours)
    store(digits, 3 * PLANE_WORDS, eights)
    places, left = 4, groups
    while left:  # Each round sums the carries into one digit, and leaves half as many.
        store(carries, left * PLANE_WORDS, filled(0))
        digit, left = load8(carries, 0), left >> 1
        for pair in range(left):
            at = (2 * pair + 1) * PLANE_WORDS
            carry, digit = _add(load8(carries, at), load8(carries, at + PLANE_WORDS), digit)
            store(carries, pair * PLANE_WORDS, carry)
        store(digits, places * PLANE_WORDS, digit)
        places += 1
    return places


@helper
def at_least(digits: Array, places: int, needed: int) -> Any:
    """The plane of the rows whose count is at least `needed`, which is not negative."""
    if needed >> places:
        return filled(0)
    passed = filled(-1)
    for place in range(places):  # The carry out of count + ~needed + 1.
        passed = majority(
            load8(digits, place * PLANE_WORDS), filled((needed >> place & 1) - 1), passed
        )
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
