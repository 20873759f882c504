"""Sorting rows with holes into *leaves*, which threads then cut into blocks independently.

A column bounds a block only if all its rows have a value there. So the rows of each common pattern
of holes form a *group*, and those of all rare patterns form the last. A sample of each group is cut
into blocks. Every row goes down those cuts, and the rows that end at one block are a leaf.
"""

import math
from typing import NamedTuple

import numpy as np

from fastknn.core.duplicates import mixed
from fastknn.engines.holes.cuts import BLOCK, Cuts, cut_into_blocks, height_over, middle_of
from fastknn.runtime.arrays import Array, Array1
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.records import Record
from fastknn.runtime.simd.memory import item, line_of, put
from fastknn.runtime.sorting import sort_by_keys
from fastknn.runtime.threads import run_spans

_LEAST_PATTERN_SAMPLE, _LEAST_SIGHTINGS = 2**15, 4
_LEAVES = 64  # About so many, if each then has from
_FEWEST_BLOCKS, _MOST_BLOCKS = 32, 256


class Router(Record):
    ends: Array1[np.int64]  # Of each group in the sample, after a 0.
    first_leaves: Array1[np.int64]  # By group.
    cuts: Cuts


class Leaves(NamedTuple):
    order: Array
    starts: Array  # Of each leaf in `order`, and then its end. A leaf may be empty.
    first_leaves: Array  # Of each group, and then their number.


@kernel
def hash_patterns(points: Array, patterns: Array) -> None:
    """Patterns that collide would share a group, which costs only time."""
    width = points.shape[1]
    for row in range(len(patterns)):
        code = np.uint64(0)
        for first in range(0, width, 32):
            holes = 0
            for j in range(first, min(first + 32, width)):
                holes |= math.isnan(item(points, row * width + j)) << (j - first)
            code = mixed(code, holes)
        put(patterns, row, code)


@helper
def _group_of(common: Array, pattern: int) -> int:
    low, length = 0, len(common)
    while length > 1:
        half = length >> 1
        low, length = low + half * (item(common, low + half) <= pattern), length - half
    return low if length and item(common, low) == pattern else len(common)


@kernel
def find_groups(common: Array, patterns: Array, groups: Array) -> None:
    for row in range(len(patterns)):
        put(groups, row, _group_of(common, item(patterns, row)))


@kernel
def find_leaves(router: Router, points: Array, first: int, keys: Array) -> None:
    """Replace the group of each row from `first` on by its leaf."""
    cuts, ends = router.cuts, router.ends
    for row in range(first, first + len(keys)):
        group, point = item(keys, row - first), line_of(points, row, points.shape[1])
        start, stop = item(ends, group), item(ends, group + 1)
        while stop - start > BLOCK:
            middle = middle_of(start, stop)
            cut = middle // BLOCK
            height, bar = height_over(cuts, cut, point), item(cuts.heights, cut)
            is_low = (height < bar) | ((height == bar) & (row < item(cuts.rows, cut)))
            start, stop = middle - is_low * (middle - start), stop - is_low * (stop - middle)
        leaf = item(router.first_leaves, group) + (start - item(ends, group)) // BLOCK
        put(keys, row - first, leaf)


def _one_of_each(stride: int, count: int) -> Array:
    """A row of each `stride`: at random, since holes may be periodic."""
    firsts = np.arange(0, count - stride + 1, stride)
    return firsts + np.random.default_rng(0).integers(stride, size=len(firsts))


def _common_patterns(patterns: Array) -> Array:
    """Those that fill a block, judging by a sample."""
    stride = min(1 + len(patterns) // _LEAST_PATTERN_SAMPLE, BLOCK // _LEAST_SIGHTINGS)
    sample = np.sort(patterns.take(_one_of_each(stride, len(patterns))))
    others = BLOCK // stride - 1
    repeated = sample[others:][sample[others:] == sample[:-others]]
    return repeated[np.append(True, repeated[1:] != repeated[:-1])[: len(repeated)]]


def sort_into_leaves(points: Array, patterns: Array, n_jobs: int | None) -> Leaves:
    """`patterns` are from `hash_patterns`."""
    (count, width), common = points.shape, _common_patterns(patterns)
    keys = np.empty(count, np.int32)
    run_spans(lambda span: find_groups(common, patterns[span], keys[span]), count, 20, n_jobs)
    stride = min(max(count // (_LEAVES * BLOCK), _FEWEST_BLOCKS), _MOST_BLOCKS)
    sample = _one_of_each(stride, count)
    by_group, ends = sort_by_keys(keys.take(sample), len(common) + 1, 1)
    cuts = cut_into_blocks(points, sample.take(by_group), ends, len(common))[1]
    first_leaves = np.append(0, np.maximum(-(-np.diff(ends) // BLOCK), 1).cumsum())
    router = Router(ends, first_leaves, cuts)
    run_spans(
        lambda span: find_leaves(router, points, span.start, keys[span]),
        count,
        60 + 8 * width,
        n_jobs,
    )
    return Leaves(*sort_by_keys(keys, first_leaves[-1], n_jobs), first_leaves)
