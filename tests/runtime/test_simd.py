"""The vector operations whose code differs between instruction levels, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastknn.runtime.jit import kernel
from fastknn.runtime.simd.lanes import (
    any_above,
    any_non_negative,
    lines_within,
    pair_products,
    to_front,
)
from fastknn.runtime.simd.masks import each_bit
from fastknn.runtime.simd.memory import load8, load16, spread, store, store_tile
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS


@kernel
def _fill_fronts(values, out):
    for chosen in range(len(out)):
        store(out, 8 * chosen, to_front(load8(values, 0), chosen))


@kernel
def _fill_pair_products(a, b, out):
    for at in range(len(a)):
        store(out, 8 * at, pair_products(load16(a, 16 * at), load16(b, 16 * at)))


@kernel
def _compare_tile(lines, lanes, limits, out):
    tile = spread(lines, 0, 1) * load16(lanes, 0)
    store_tile(out, 0, tile, TILE_ROWS)
    return lines_within(tile, spread(limits, 0, 1)), any_above(tile, spread(limits, 0, 1))


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_to_front_for_every_choice_of_lanes(dtype):
    values = np.random.default_rng(0).integers(2**30, size=8).astype(dtype)
    _fill_fronts(values, out := np.empty((256, 8), dtype))
    is_left = (np.arange(256)[:, None] >> np.arange(8)) % 2 == 0
    assert_array_equal(out, values[np.argsort(is_left, kind="stable")])


def test_pair_products_are_exact():
    a, b = np.random.default_rng(0).integers(-32767, 32768, (2, 50, 16), np.int16)
    _fill_pair_products(a, b, out := np.empty((50, 8), np.int32))
    assert_array_equal(out, (a.astype(np.int64) * b).reshape(50, 8, 2).sum(axis=2))


@pytest.mark.parametrize("sign", [1, -1])
def test_one_value_anywhere_in_a_tile_is_seen(sign):
    tile = np.empty((TILE_QUERIES, TILE_ROWS), np.float32)
    limits = sign * np.arange(1, TILE_QUERIES + 1, dtype=np.float32)
    for line, lane in np.ndindex(tile.shape):
        for size in (0.99, 1, 1.01):
            lines = np.float32(size * limits * (np.arange(TILE_QUERIES) == line))
            lanes = np.eye(TILE_ROWS, dtype=np.float32)[lane]
            within, above = _compare_tile(lines, lanes, limits, tile)
            assert_array_equal(tile, np.outer(lines, lanes))
            flags = [bool(byte) for byte in within.to_bytes(TILE_QUERIES, "little")]
            assert_array_equal(flags, (tile <= limits[:, None]).any(axis=1))
            assert bool(above) == (tile > limits[:, None]).any()


@kernel
def _list_bits(mask, out):
    count = 0
    for place in each_bit(mask):
        out[count], count = place, count + 1
    return count


@pytest.mark.parametrize("mask", [0, 1, 0b101100, 2**31, 2**62 + 5, -1, -(2**63)])
def test_each_bit_of_a_mask(mask):
    count = _list_bits(mask, out := np.empty(64, np.int64))
    assert out[:count].tolist() == [place for place in range(64) if mask >> place & 1]


@kernel
def _has_non_negative_sum(lines, lanes):
    return any_non_negative(spread(lines, 0, 1) + load16(lanes, 0))


def test_one_non_negative_lane_of_a_tile_is_seen():
    for line, lane, peak in np.ndindex(TILE_QUERIES, TILE_ROWS, 2):
        lines, lanes = np.full(TILE_QUERIES, -9, np.int32), np.full(TILE_ROWS, -9, np.int32)
        lines[line], lanes[lane] = peak - 1, 0
        assert _has_non_negative_sum(lines, lanes) == bool(peak)
