"""Each filter's bound holds against float64, on inputs where it would not without its margin.

In a whole search one margin hides the lack of another, so each is tested on its own kernel.
Those of the PCA prefix are in `ivf/test_pca_prefix.py`.
"""

import numba
import numpy as np
import pytest
from forced import INT8_CODECS

from fastknn.core.codecs.codec import Tile
from fastknn.core.codecs.float32 import L1Gaps, L2Gaps, LInfGaps, Products
from fastknn.core.codecs.panels import encode_queries, filter_slab, new_queries, pack
from fastknn.core.collector import begin, tighten_bound
from fastknn.core.metrics import resolve_metric
from fastknn.core.norms import L2, to_length
from fastknn.core.shortlist import new_shortlist
from fastknn.core.source import Source
from fastknn.core.space import fit_space
from fastknn.core.tables import as_blocks, distance_table
from fastknn.engines.ivf.cells import Quantiser
from fastknn.engines.ivf.refine_codes import new_refine_codes, refine_distance, write_refine_codes
from fastknn.engines.ivf.routing import bound_by_quantiser, bound_cells
from fastknn.engines.tree.build import build_tree
from fastknn.engines.tree.shapes import Balls
from fastknn.runtime.simd.memory import store, store_tile

U = 2.0**-24
ORDERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}
each_int8 = pytest.mark.parametrize("codec", INT8_CODECS, ids=repr)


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
    """A space in which a point is just its row in float32."""
    return fit_space(np.outer([0, 0, 0.75], np.ones(width)), resolve_metric(name, {}, width))


def points_of(rows):
    return unit_space("euclidean", rows.shape[1]).embed(rows)


@numba.njit
def _prune_radius(collector, length, gap):
    begin(collector, 0, 0, length)
    tighten_bound(collector, 0, gap, length)
    return collector.lists.states[0].prune_radius


def prune_radius(name, query, distance=np.inf, shown=np.inf, **changes):
    """That of a query for a distance, or once a row has `shown` a gap."""
    space = unit_space(name, len(query))
    collector = Source(query[None], space.metric).collector(space.margins._replace(**changes), 1, 1)
    collector.radii = np.array([distance])
    return _prune_radius(collector, distances(points_of(query[None])[0], 0, name), float(shown))


@numba.njit
def _gaps(codec, points, blocks, out):
    for block in range(len(blocks)):
        powers = codec.tile(points, 0, blocks, block, 0, blocks.shape[1])
        store_tile(out, 16 * block, to_length(codec.norm, powers), out.shape[1])


def shown_gaps(name, query, rows):
    """The gaps between points as float32 sums them, column by column."""
    codec = {"euclidean": L2Gaps, "manhattan": L1Gaps, "chebyshev": LInfGaps}[name]()
    blocks = as_blocks(points_of(rows)[: len(rows)], 0)
    out = np.empty((6, 16 * len(blocks)), np.float32)
    _gaps(codec, points_of(query[None]), blocks, out)
    return out[0, : len(rows)].astype(float)


def packed(codec, rows, origin=0.0):
    """A panel with each row in a cell of its own, and the rows' terms."""
    cells, origins = np.arange(len(rows)), np.full(rows.shape, origin)
    return pack(codec, points_of(rows).__getitem__, cells, np.ones_like(cells), origins, 1)


def tile_terms(codec, panel, terms, queries, limits=1e38):
    """For each query and its row: the tile's value, infinite if over the limit; and the query's
    own term. Their sum bounds the squared distance."""
    encoded, points = new_queries(codec, 1, panel.origins.shape[1]), points_of(queries)
    unused, ends = np.full(8, -np.inf, np.float32), np.zeros(6, np.int64)
    tile, out = Tile(panel, terms, encoded, unused, new_shortlist(64), ends), []
    for pair, limit in enumerate(np.full(len(queries), limits)):
        encode_queries(codec, encoded, panel.origins[pair], points, np.int32([pair]), 1)
        tile.limits[0], ends[0] = limit, 0
        filter_slab(codec, tile, 0, pair, pair + 1)
        out.append((tile.passed.values[0] if ends[0] else np.inf, encoded.terms[0]))
    return np.array(out, float).T


@numba.njit
def _refine_distances(rows, queries):
    return [refine_distance(rows, pair, queries, pair) for pair in range(len(rows))]


def refine_gaps(queries, rows, largest_query_code):
    """For each query and its row: the distance of their refine codes, and how far off it may be."""
    lines = []
    for some, dtype, largest in (rows, np.int8, 127), (queries, np.int16, largest_query_code):
        lines.append(new_refine_codes(*some.shape, dtype))
        write_refine_codes(points_of(some), lines[-1], largest)
    squares, doubts = np.transpose(_refine_distances(*lines))
    return np.sqrt(squares), doubts


def cell_bounds(centres, queries, rows, bisectors):
    """For each query and row, the bound on the cell of the centre that float32 finds nearest."""
    own, table, between = (
        distance_table(some, centres).copy() for some in (rows, queries, centres)
    )
    labels, radii = own.argmin(axis=1), np.zeros(len(centres), np.float32)
    np.maximum.at(radii, labels, np.sqrt(own.min(axis=1)))
    gaps = np.sqrt(between if bisectors else between[:0])
    quantiser = Quantiser(as_blocks(centres, np.inf), radii, gaps, None)
    bound_by_quantiser(
        quantiser, L2(), table, table.argmin(axis=1).astype("i4"), table.min(axis=1)
    )()
    return table[:, labels]


def bound_from(rounding, square, radius=np.inf, home_square=0.0, gap=None):
    """The bound on a cell that is not the query's home, from given float32 sums."""
    table, to_home = np.float32([[home_square, square]]), np.float32([home_square])
    gaps = np.float32(np.empty((0, 0)) if gap is None else [[0, gap], [gap, 0]])
    bound_cells(table, np.zeros(1, np.int32), to_home, np.float32([0, radius]), gaps, rounding, 1.0)
    return table[0, 1]


@numba.njit
def _ball_bounds(shape, norm, bounds, point, out):
    store(out, 0, to_length(norm, shape.powers_to_children(norm, bounds, 0, point)))


def ball_bound(name, query, rows):
    """The bound on a ball that holds a few rows."""
    space, out = unit_space(name, len(query)), np.empty(8, np.float32)
    bounds = build_tree(rows, space, Balls(), 1).bounds
    _ball_bounds(Balls(), space.metric.norm, bounds, np.float32(query), out)
    return float(out[0])


# The prune radius.


def assert_within_prune_radius(name, query, rows):
    radii = [prune_radius(name, query, distance) for distance in distances(query, rows, name)]
    assert (shown_gaps(name, query, rows) <= radii).all()


def assert_tightened_bounds_hold(name, query, rows, **changes):
    """Whichever row tightens the bound, those that are as near stay within the radius."""
    true, shown = distances(query, rows, name), shown_gaps(name, query, rows)
    for distance, gap in zip(true, shown, strict=True):
        assert shown[true <= distance].max() <= prune_radius(name, query, shown=gap, **changes)


@pytest.mark.parametrize("name", ORDERS)
def test_prune_radius_allows_for_the_cast(name):
    query = np.full(4, 1 + 0.99 * U)  # It rounds down, and the row up.
    assert_within_prune_radius(name, query, query[None] + 0.02 * U)


@pytest.mark.parametrize("name", ["euclidean", "manhattan"])
@pytest.mark.parametrize("width", [8, 1000])
def test_prune_radius_allows_for_a_float32_sum(name, width):
    assert_within_prune_radius(name, np.zeros(width), lopsided(width, 1, name)[None])


@pytest.mark.parametrize("name", ORDERS)
def test_prune_radius_allows_for_underflow(name):
    # The square of the first, and the second itself, round up to the least float32.
    assert_within_prune_radius(
        name, np.zeros(4), np.outer([1.01 * 2.0**-75, 1.01 * 2.0**-150], np.ones(4))
    )


def test_a_tightened_bound_allows_for_two_sums():
    down, up = (lopsided(1000, way, "manhattan") for way in (-1, 1))
    assert_tightened_bounds_hold("manhattan", np.zeros(1000), np.array([down * (1 + U / 2), up]))


def test_a_tightened_bound_allows_for_two_casts():
    # The farther row shows nearly 2u a column too little, and the nearer as much too much. The
    # usual 4u would cover both at once, so this allows only what one pair of casts costs.
    query = 1 + U * np.array([9.01, 9.01])
    rows = 1 + U * np.array([[12.99, 12.99], [6.99, 4.99]])
    assert_tightened_bounds_hold("manhattan", query, rows, rounding=2 * U)


@pytest.mark.parametrize("query", [[0.0, 0.0], [2.0**40, 0.0]])
def test_clamped_points_bound_nothing(query):
    rows = np.array([[2.0**60, 0], [2.0**40, 2.0**40]])
    assert_tightened_bounds_hold("euclidean", np.array(query), rows)


# The tiles.


def assert_tile_bounds_hold(codec, queries, rows, origin=0.0):
    queries, rows = np.float32(queries), np.float32(rows)
    bounds = tile_terms(codec, *packed(codec, rows, origin), queries).sum(axis=0)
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


@each_int8
@pytest.mark.parametrize("width", [8, 61, 128, 300])
@pytest.mark.parametrize("query_size", [1, -1, 0.5, 2, 0])
def test_bytes_pay_for_their_error(codec, width, query_size):
    # Each point's error lies along the other point, where it moves their product most.
    rows = runs_of_ones(width)
    assert_tile_bounds_hold(codec, query_size * rows, rows)


@each_int8
@pytest.mark.parametrize("sign", [1, -1])
def test_sums_of_bytes_are_exact(codec, sign):
    # Short runs have the largest codes, and long ones the longest halves.
    rows = runs_of_ones(300)
    panel, terms = packed(codec, rows)
    values, _ = tile_terms(codec, panel, terms, sign * rows)
    products = (terms.values[:, 0] - values) / (2 * panel.scales[: len(values)].astype(float) ** 2)
    codes = panel.words[:, :, 0].copy().view(np.int8).astype(float)
    np.testing.assert_allclose(products, sign * (codes**2).sum(axis=1), rtol=4 * U, atol=0.4)


@each_int8
def test_sums_of_bytes_fit_in_32_bits(codec):
    assert_tile_bounds_hold(codec, np.ones((1, 300_000)), np.ones((1, 300_000)))


@each_int8
def test_the_integer_test_keeps_a_row_that_is_on_the_limit(codec):
    queries, rows = np.random.default_rng(0).normal(size=(2, 200, 40))
    panel, terms = packed(codec, rows)
    values, _ = tile_terms(codec, panel, terms, queries)
    assert np.isfinite(values).all()
    np.testing.assert_array_equal(tile_terms(codec, panel, terms, queries, values)[0], values)


# Refine codes.


@pytest.mark.parametrize("width", [3, 100, 500])
@pytest.mark.parametrize("draw", ["standard_normal", "standard_cauchy"])
def test_refine_codes_bound_a_distance_from_both_sides(width, draw):
    rng = np.random.default_rng(0)
    rows = np.float32(getattr(rng, draw)((300, width)))
    queries = np.float32(rows + np.logspace(-8, 1, 300)[:, None] * rng.normal(size=rows.shape))
    gaps, doubts = refine_gaps(queries, rows, 2**15 - 1)
    scaling = U * (distances(rows, 0) + distances(queries, 0))  # The prune radius allows for this.
    assert (abs(gaps - distances(queries, rows)) <= doubts + scaling).all()


@pytest.mark.parametrize("lossy", ["row", "query"])
def test_a_refine_code_allows_for_the_rounding_of_its_loss(lossy):
    # The scale is 1 and the codes are equal, so the whole distance is what one point loses.
    exact = np.tile(127 * np.eye(1, 8192, dtype=np.float32), (50, 1))
    rough = np.maximum(exact, np.linspace(0.3, 0.49, 50, dtype=np.float32)[:, None])
    gaps, doubts = refine_gaps(*((exact, rough) if lossy == "row" else (rough, exact)), 127)
    assert (distances(exact, rough) <= gaps + doubts).all()


def test_refine_codes_that_lose_nothing_allow_for_cancellation():
    rng = np.random.default_rng(0)
    codes = np.c_[np.full(50, 127), rng.integers(-127, 128, (50, 499))]
    scales = rng.integers(2**16, 2**17, (50, 1))  # Times a code, they still fit in float32.
    queries, rows = codes * (scales + 1.0), codes * (scales + 0.0)
    gaps, doubts = refine_gaps(queries, rows, 127)
    assert (abs(gaps - distances(queries, rows)) <= doubts).all()


# Cells and balls.


def assert_cell_bounds_hold(centres, queries, rows, bisectors, slack=0.0):
    centres, queries, rows = (np.float32(some) for some in (centres, queries, rows))
    true = distances(queries[:, None], rows)
    assert (cell_bounds(centres, queries, rows, bisectors) <= true + slack).all()


def test_bisectors_allow_for_sums_that_round_against_them():
    # Rounding pulls the rows to the second centre, and the queries beside them to the first.
    up, down, first = lopsided(64, 1), lopsided(64, -1), np.eye(1, 64)[0]
    up[0] = down[0] = 0
    across = np.outer(np.linspace(-64, 64, 65) * U, first)
    centres = [-1.01 * first, 1.01 * first + up + down]
    assert_cell_bounds_hold(centres, across + down, across + up, bisectors=True)


@pytest.mark.parametrize("width", [2, 16, 200])
def test_bisectors_hold_far_from_two_close_centres(width):
    rng = np.random.default_rng(0)
    centres, first = np.outer([-1e-3, 1e-3], np.eye(1, width)), np.eye(1, width)
    rows = rng.normal(size=(200, width)) * np.where(first, 1e-4, 1)
    queries = rows * (1 + 4 * U * rng.normal(size=rows.shape))
    assert_cell_bounds_hold(centres, queries, rows, bisectors=True)


def test_bisectors_hold_where_the_gap_between_centres_underflows():
    centres, rows = np.array([[0], [2.0**-76]]), np.array([[-(2.0**-70)], [2.0**-70]])
    assert_cell_bounds_hold(centres, rows, rows, bisectors=True, slack=2.0**-40)


@pytest.mark.parametrize("width", [8, 64, 1000])
@pytest.mark.parametrize("radius", [0, 1])
def test_a_cell_allows_for_the_rounding_of_its_distance_and_radius(width, radius):
    queries, rows = [lopsided(width, 1)], [radius * lopsided(width, -1)]
    assert_cell_bounds_hold(np.zeros((1, width)), queries, rows, bisectors=False)


def test_a_cell_radius_has_a_margin_of_its_own():
    # Real sums leave enough of the distance's margin to cover the radius, so these use it up.
    error = 1e-4
    square, radius = (3 * (1 + error)) ** 2, 2 * (1 - 0.9 * error)
    assert 0.99 < bound_from(error, square, radius) <= 3 - 2


def test_the_gap_between_centres_has_a_margin_of_its_own():
    # Likewise. The query is at its home, so the bisector is half the gap away.
    error = 1e-4
    square, gap = 2**2 * (1 + 10 * error), 2 * (1 - 0.9 * error)
    assert 0.99 < bound_from(error, square, gap=gap) <= 2 / 2


@pytest.mark.parametrize("name", ["euclidean", "manhattan"])
@pytest.mark.parametrize("width", [8, 300])
def test_a_ball_allows_for_the_rounding_of_its_distance_and_radius(name, width):
    query, row = lopsided(width, 1, name), lopsided(width, -1, name)
    assert ball_bound(name, query, np.array([row, -row])) <= distances(query, row, name)
