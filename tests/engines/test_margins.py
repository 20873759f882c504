"""Each filter's bound holds against float64, on inputs where it would not without its margin.

In a whole search one margin hides the lack of another, so each is tested on its own kernel.
The margins of heads are in `test_head.py`.
"""

import numba
import numpy as np
import pytest

from fastknn.core.codecs.codec import (
    SLAB_LINES,
    Int8,
    Tile,
    encode_query,
    prepare_slab,
    tile_bounds,
)
from fastknn.core.codecs.float32 import Products, float_tile
from fastknn.core.collector import Collector, Within, begin, tighten_bound
from fastknn.core.metrics import resolve_metric
from fastknn.core.norms import to_length
from fastknn.core.space import embed, fit_space
from fastknn.core.tables import as_panel, distance_table
from fastknn.core.topk import new_lists
from fastknn.engines.ivf.cells import Clusters, new_encoded, pack, plain_cells
from fastknn.engines.ivf.engine import CellEngine
from fastknn.engines.ivf.refine_codes import TAIL_BYTES, refine_distance, write_refine_codes
from fastknn.engines.ivf.scan import bound_cells
from fastknn.engines.tree.build import Balls
from fastknn.engines.tree.engine import build_tree
from fastknn.engines.tree.walk import _to_children
from fastknn.runtime.arrays import frozen
from fastknn.runtime.jit import HAS_AVX2
from fastknn.runtime.simd.memory import store, store_tile
from fastknn.runtime.steps import do_now

U = 2.0**-24
ORDERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}
needs_avx2 = pytest.mark.skipif(not HAS_AVX2, reason="The 8-bit tile needs AVX2")


# Inputs, and the truth.


def distances(a, b, name="euclidean"):
    return np.linalg.norm(np.subtract(a, b, dtype=float), ORDERS[name], axis=-1)


def lopsided(width, way, name="euclidean"):
    """A point whose float32 length rounds up (`way` 1) or down (-1) by all it can at each column.

    After the first, each column adds just over or just under half a unit in the last place.
    """
    term = U ** (1 / 2 if name == "euclidean" else 1) * (1 + way * 2.0**-16)
    return np.r_[1, np.full(width - 1, term)]


def runs_of_ones(width):
    """Flat points of every size: all their codes round the same way, by every share of a step."""
    return np.tri(width)


# The kernels. Only these functions know their names and layouts.


def unit_space(name, width):
    """A metric, and a space in which a point is just its row in float32."""
    metric = resolve_metric(name, {}, width)
    return metric, fit_space(frozen(np.outer([0, 0, 0.75], np.ones(width))), metric)


def points_of(rows):
    return embed(rows, *unit_space("euclidean", rows.shape[1]))


@numba.njit
def _reach(collector, length, gap):
    begin(collector, 0, 0, length)
    tighten_bound(collector, 0, gap, length)
    return collector.lists.states[0].prune_radius


def reach(name, query, distance=np.inf, promised=np.inf, **changes):
    """The reach of a query for a distance, or once a row has shown the gap `promised`."""
    margins = unit_space(name, len(query))[1].margins._replace(**changes)
    goal = Within(1, None, None, None, None, np.array([distance]))
    collector = Collector(None, margins, None, None, goal, new_lists(1, 1), None, 1)
    return _reach(collector, distances(points_of(query[None])[0], 0, name), float(promised))


@numba.njit
def _gaps(norm, points, panel, out):
    for block in range(len(panel)):
        powers = float_tile(norm, points, 0, panel, block, (0, panel.shape[1]))
        store_tile(out, 16 * block, to_length(norm, powers), out.shape[1])


def shown_gaps(name, query, rows):
    """The gaps between points as float32 sums them, column by column."""
    panel = as_panel(points_of(rows)[: len(rows)], 0)
    out = np.empty((6, 16 * len(panel)), np.float32)
    _gaps(unit_space(name, 1)[0].norm, points_of(query[None]), panel, out)
    return out[0, : len(rows)].astype(float)


@numba.njit
def _tiles(panel, queries, encoded, tile, limits, out):
    for pair in range(len(limits)):
        encode_query(panel, pair, queries, pair, encoded, 0)
        tile.limits[0] = limits[pair]
        prepare_slab(panel.filter, panel, (pair, pair + 1), encoded, tile)
        passed = tile_bounds(panel.filter, panel, pair, encoded, tile)
        out[0, pair], out[1, pair] = tile.values[0] if passed else np.inf, encoded.squares[0]


def packed(kind, rows, origin=0.0):
    """A panel with each row in a cell of its own."""
    points, cells = points_of(rows), np.arange(len(rows))
    origins, squares = np.full(rows.shape, origin), np.zeros(len(rows), np.float32)
    return pack(lambda ids: frozen(points[ids]), cells, squares, origins, kind, 1)


def tile_terms(panel, queries, limits=1e38):
    """For each query and its row: the tile's value, infinite if over the limit; and the query's
    own term. Their sum bounds the squared distance."""
    unused = np.full(8, -np.inf, np.float32)
    tile = Tile(0, unused, np.zeros(SLAB_LINES, np.int32), np.zeros(96, np.float32))
    out, limits = np.empty((2, len(queries))), np.full(len(queries), limits)
    _tiles(panel, points_of(queries), new_encoded(panel, 1), tile, limits, out)
    return out


def row_codes(panel):
    """Each row's codes, their step, and the row's own term in the tile's value."""
    codes = panel.words[:, :, 0].copy().view(np.int8).astype(float)
    return codes, panel.shared[:, 0].astype(float), panel.squares[:, 0]


@numba.njit
def _sketch_gaps(rows, queries):
    return [refine_distance(rows, pair, queries, pair) for pair in range(len(rows))]


def sketch_gaps(queries, rows, largest_query_code):
    """For each query and its row: the distance of their sketches, and how far off it may be."""
    sketches = []
    for some, dtype, largest in (rows, np.int8, 127), (queries, np.int16, largest_query_code):
        points = points_of(some)
        sketches.append(
            np.empty((len(some), points.shape[1] + TAIL_BYTES // dtype().nbytes), dtype)
        )
        write_refine_codes(points, sketches[-1], largest)
    squares, doubts = np.transpose(_sketch_gaps(*sketches))
    return np.sqrt(squares), doubts


def cell_bounds(centres, queries, rows, walls):
    """For each query and row, the bound on the cell of the centre that float32 finds nearest."""
    panel = as_panel(centres, np.inf)
    own, table, between = (
        distance_table(points_of(some), panel)[: len(some), : len(centres)].copy()
        for some in (rows, queries, centres)
    )
    labels, radii = own.argmin(axis=1), np.zeros(len(centres), np.float32)
    np.maximum.at(radii, labels, np.sqrt(own.min(axis=1)))
    gaps = np.sqrt(between if walls else between[:0])
    metric, space = unit_space("euclidean", centres.shape[1])
    engine = CellEngine(plain_cells(rows, metric, space, Products(), 1), metric, space)
    homes, spans = table.argmin(axis=1).astype(np.int32), table.min(axis=1)
    engine._bound(Clusters(panel, frozen(radii), frozen(gaps), None), table, homes, spans, do_now)
    return table[:, labels]


def bound_from(rounding, square, radius=np.inf, home_square=0.0, gap=None):
    """The bound on a cell that is not the query's home, from given float32 sums."""
    table, spans = np.float32([[home_square, square]]), np.float32([home_square])
    gaps = frozen(np.empty((0, 0)) if gap is None else [[0, gap], [gap, 0]], np.float32)
    radii = frozen([0, radius], np.float32)
    bound_cells(table, np.zeros(1, np.int32), spans, radii, gaps, rounding, 1.0)
    return table[0, 1]


@numba.njit
def _ball_bounds(tree, point, out):
    store(out, 0, to_length(tree.norm, _to_children(tree.shape, tree, 0, point, 0)))


def ball_bound(name, query, rows):
    """The bound on a ball that holds a few rows."""
    tree, out = (
        build_tree(frozen(rows), *unit_space(name, len(query)), Balls(), 1),
        np.empty(8, "f4"),
    )
    _ball_bounds(tree, np.float32([query]), out)
    return float(out[0])


# The reach.


def assert_within_reach(name, query, rows):
    reaches = [reach(name, query, distance) for distance in distances(query, rows, name)]
    assert (shown_gaps(name, query, rows) <= reaches).all()


def assert_promises_hold(name, query, rows, **changes):
    """Whichever row makes the promise, those that are as near stay within reach."""
    true, shown = distances(query, rows, name), shown_gaps(name, query, rows)
    for distance, gap in zip(true, shown, strict=True):
        assert shown[true <= distance].max() <= reach(name, query, promised=gap, **changes)


@pytest.mark.parametrize("name", ORDERS)
def test_reach_allows_for_the_cast(name):
    query = np.full(4, 1 + 0.99 * U)  # It rounds down, and the row up.
    assert_within_reach(name, query, query[None] + 0.02 * U)


@pytest.mark.parametrize("name", ["euclidean", "manhattan"])
@pytest.mark.parametrize("width", [8, 1000])
def test_reach_allows_for_a_float32_sum(name, width):
    assert_within_reach(name, np.zeros(width), lopsided(width, 1, name)[None])


@pytest.mark.parametrize("name", ORDERS)
def test_reach_allows_for_underflow(name):
    # The square of the first, and the second itself, round up to the least float32.
    assert_within_reach(
        name, np.zeros(4), np.outer([1.01 * 2.0**-75, 1.01 * 2.0**-150], np.ones(4))
    )


def test_promise_allows_for_two_sums():
    down, up = (lopsided(1000, way, "manhattan") for way in (-1, 1))
    assert_promises_hold("manhattan", np.zeros(1000), np.array([down * (1 + U / 2), up]))


def test_promise_allows_for_two_casts():
    # The farther row shows nearly 2u a column too little, and the nearer as much too much. The
    # usual 4u would cover both at once, so this allows only what one pair of casts costs.
    query = 1 + U * np.array([9.01, 9.01])
    rows = 1 + U * np.array([[12.99, 12.99], [6.99, 4.99]])
    assert_promises_hold("manhattan", query, rows, rounding=2 * U)


@pytest.mark.parametrize("query", [[0.0, 0.0], [2.0**40, 0.0]])
def test_clamped_points_promise_nothing(query):
    rows = np.array([[2.0**60, 0], [2.0**40, 2.0**40]])
    assert_promises_hold("euclidean", np.array(query), rows)


# The tiles.


def assert_tile_bounds_hold(kind, queries, rows, origin=0.0):
    queries, rows = np.float32(queries), np.float32(rows)
    bounds = tile_terms(packed(kind, rows, origin), queries).sum(axis=0)
    assert (bounds <= distances(queries, rows) ** 2).all()


@pytest.mark.parametrize("width", [8, 61, 1000])
@pytest.mark.parametrize("origin", [0.0, 0.3])
@pytest.mark.parametrize(("query_size", "row_size"), [(1, 1), (1, 0), (0, 1), (1, -1)])
def test_dot_products_allow_for_rounding(width, origin, query_size, row_size):
    # A point at the origin has no margin to lend to the other one.
    noise = np.random.default_rng(0).normal(size=(50, width))
    points = np.vstack([lopsided(width, 1), lopsided(width, -1), noise])
    queries, rows = origin + query_size * points, origin + row_size * points
    assert_tile_bounds_hold(Products(), queries, rows, origin)


@needs_avx2
@pytest.mark.parametrize("width", [8, 61, 128, 300])
@pytest.mark.parametrize("query_size", [1, -1, 0.5, 2, 0])
def test_bytes_pay_for_their_error(width, query_size):
    # Each point's error lies along the other point, where it moves their product most.
    rows = runs_of_ones(width)
    assert_tile_bounds_hold(Int8(), query_size * rows, rows)


@needs_avx2
@pytest.mark.parametrize("sign", [1, -1])
def test_sums_of_bytes_are_exact(sign):
    # Short runs have the largest codes, and long ones the longest halves.
    rows = runs_of_ones(300)
    panel = packed(Int8(), rows)
    (codes, steps, squares), (values, _) = row_codes(panel), tile_terms(panel, sign * rows)
    products = (squares - values) / (2 * steps**2)
    np.testing.assert_array_equal(np.rint(products), sign * (codes**2).sum(axis=1))


@needs_avx2
def test_the_integer_test_keeps_a_row_that_is_on_the_limit():
    queries, rows = np.random.default_rng(0).normal(size=(2, 200, 40))
    panel = packed(Int8(), rows)
    values, _ = tile_terms(panel, queries)
    assert np.isfinite(values).all()
    np.testing.assert_array_equal(tile_terms(panel, queries, limits=values)[0], values)


# Sketches.


@pytest.mark.parametrize("width", [3, 100, 500])
@pytest.mark.parametrize("draw", ["standard_normal", "standard_cauchy"])
def test_sketches_bound_a_distance_from_both_sides(width, draw):
    rng = np.random.default_rng(0)
    rows = np.float32(getattr(rng, draw)((300, width)))
    queries = np.float32(rows + np.logspace(-8, 1, 300)[:, None] * rng.normal(size=rows.shape))
    gaps, doubts = sketch_gaps(queries, rows, 2**15 - 1)
    scaling = U * (distances(rows, 0) + distances(queries, 0))  # The reach allows for this.
    assert (abs(gaps - distances(queries, rows)) <= doubts + scaling).all()


@pytest.mark.parametrize("lossy", ["row", "query"])
def test_a_sketch_allows_for_the_rounding_of_its_loss(lossy):
    # The step is 1 and the codes are equal, so the whole distance is what one point loses.
    exact = np.tile(127 * np.eye(1, 8192, dtype=np.float32), (50, 1))
    rough = np.maximum(exact, np.linspace(0.3, 0.49, 50, dtype=np.float32)[:, None])
    gaps, doubts = sketch_gaps(*((exact, rough) if lossy == "row" else (rough, exact)), 127)
    assert (distances(exact, rough) <= gaps + doubts).all()


def test_sketches_that_lose_nothing_allow_for_cancellation():
    rng = np.random.default_rng(0)
    codes = np.c_[np.full(50, 127), rng.integers(-127, 128, (50, 499))]
    steps = rng.integers(2**16, 2**17, (50, 1))  # Times a code, they still fit in float32.
    queries, rows = codes * (steps + 1.0), codes * (steps + 0.0)
    gaps, doubts = sketch_gaps(queries, rows, 127)
    assert (abs(gaps - distances(queries, rows)) <= doubts).all()


# Cells and balls.


def assert_cell_bounds_hold(centres, queries, rows, walls, slack=0.0):
    centres, queries, rows = (np.float32(some) for some in (centres, queries, rows))
    true = distances(queries[:, None], rows)
    assert (cell_bounds(centres, queries, rows, walls) <= true + slack).all()


def test_walls_allow_for_sums_that_round_against_them():
    # Rounding pulls the rows to the second centre, and the queries beside them to the first.
    up, down, first = lopsided(64, 1), lopsided(64, -1), np.eye(1, 64)[0]
    up[0] = down[0] = 0
    across = np.outer(np.linspace(-64, 64, 65) * U, first)
    centres = [-1.01 * first, 1.01 * first + up + down]
    assert_cell_bounds_hold(centres, across + down, across + up, walls=True)


@pytest.mark.parametrize("width", [2, 16, 200])
def test_walls_hold_far_from_two_close_centres(width):
    rng = np.random.default_rng(0)
    centres, first = np.outer([-1e-3, 1e-3], np.eye(1, width)), np.eye(1, width)
    rows = rng.normal(size=(200, width)) * np.where(first, 1e-4, 1)
    queries = rows * (1 + 4 * U * rng.normal(size=rows.shape))
    assert_cell_bounds_hold(centres, queries, rows, walls=True)


def test_walls_hold_where_the_gap_between_centres_underflows():
    centres, rows = np.array([[0], [2.0**-76]]), np.array([[-(2.0**-70)], [2.0**-70]])
    assert_cell_bounds_hold(centres, rows, rows, walls=True, slack=2.0**-40)


@pytest.mark.parametrize("width", [8, 64, 1000])
@pytest.mark.parametrize("radius", [0, 1])
def test_a_cell_allows_for_the_rounding_of_its_distance_and_radius(width, radius):
    queries, rows = [lopsided(width, 1)], [radius * lopsided(width, -1)]
    assert_cell_bounds_hold(np.zeros((1, width)), queries, rows, walls=False)


def test_a_cell_radius_has_a_margin_of_its_own():
    # Real sums leave enough of the distance's margin to cover the radius, so these use it up.
    error = 1e-4
    square, radius = (3 * (1 + error)) ** 2, 2 * (1 - 0.9 * error)
    assert 0.99 < bound_from(error, square, radius) <= 3 - 2


def test_the_gap_between_centres_has_a_margin_of_its_own():
    # Likewise. The query is at its home, so the wall is half the gap away.
    error = 1e-4
    square, gap = 2**2 * (1 + 10 * error), 2 * (1 - 0.9 * error)
    assert 0.99 < bound_from(error, square, gap=gap) <= 2 / 2


@pytest.mark.parametrize("name", ["euclidean", "manhattan"])
@pytest.mark.parametrize("width", [8, 300])
def test_a_ball_allows_for_the_rounding_of_its_distance_and_radius(name, width):
    query, row = lopsided(width, 1, name), lopsided(width, -1, name)
    assert ball_bound(name, query, np.array([row, -row])) <= distances(query, row, name)
