"""Counting, for 512 rows at once, the bits that each shares with a query.

The counts are bit-sliced: plane d of `digits` holds binary digit d of every row's count. They are
summed by carry-save adders (Harley and Seal), at two instructions for each set bit of the query.
"""

from typing import Any

from fastknn.engines.bits.logic import PLANE_WORDS, filled, full_add
from fastknn.runtime.arrays import Array
from fastknn.runtime.jit import helper
from fastknn.runtime.simd.lanes import bit_count, lane
from fastknn.runtime.simd.memory import item, load8, store

GROUP = 16  # Planes are added so many at a time.
DIGIT_WORDS = 33 * PLANE_WORDS


@helper
def _plane(block: Array, offsets: Array, at: int) -> Any:
    return load8(block, item(offsets, at))


@helper
def _add_eight(block: Array, offsets: Array, at: int, ones: Any, twos: Any, fours: Any) -> Any:
    # The running sum comes in last, so that one call need not wait for the one before.
    a, odd = full_add(
        _plane(block, offsets, at), _plane(block, offsets, at + 1), _plane(block, offsets, at + 2)
    )
    b, odd = full_add(odd, _plane(block, offsets, at + 3), _plane(block, offsets, at + 4))
    first, twos = full_add(a, b, twos)
    a, odd = full_add(odd, _plane(block, offsets, at + 5), _plane(block, offsets, at + 6))
    b, ones = full_add(odd, _plane(block, offsets, at + 7), ones)
    second, twos = full_add(a, b, twos)
    eights, fours = full_add(first, second, fours)
    return eights, ones, twos, fours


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
    block: Array,
    offsets: Array,
    start: int,
    groups: int,
    carries: Array,
    digits: Array,
    needed: int,
) -> tuple[int, Any]:
    """Sum the planes at some `groups` of `offsets` from `start`, which are `needed` or more.

    Return the number of digits, and the plane of the rows whose count is at least `needed`.
    `carries` is scratch space for a plane more than there are groups.
    """
    ones = twos = fours = eights = filled(0)
    for group in range(groups):
        at = start + group * GROUP
        first, ones, twos, fours = _add_eight(block, offsets, at, ones, twos, fours)
        second, ones, twos, fours = _add_eight(block, offsets, at + 8, ones, twos, fours)
        sixteens, eights = full_add(first, second, eights)
        store(carries, group * PLANE_WORDS, sixteens)
    passed = _write(digits, 0, ones, filled(-1), needed)
    passed = _write(digits, 1, twos, passed, needed)
    passed = _write(digits, 2, fours, passed, needed)
    passed = _write(digits, 3, eights, passed, needed)
    places, left = 4, groups
    while left:  # Each round sums the carries into one digit, and leaves half as many.
        store(carries, left * PLANE_WORDS, filled(0))
        digit, left = load8(carries, 0), left >> 1
        for pair in range(left):
            at = (2 * pair + 1) * PLANE_WORDS
            carry, digit = full_add(load8(carries, at), load8(carries, at + PLANE_WORDS), digit)
            store(carries, pair * PLANE_WORDS, carry)
        passed = _write(digits, places, digit, passed, needed)
        places += 1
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
