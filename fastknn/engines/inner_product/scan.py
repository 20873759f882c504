"""Scanning buckets, each for the queries that its rows are long enough for.

Let a and b be the points of a query and a row, and U the product of the two lengths that they were
divided by. The distance is -U a.b, which is at least -U. A codec bounds |a - b|^2 from below by the
query's term plus the tile's value. Taking both squared lengths off leaves a bound on -2 a.b.

With u = 2^-24 and |a|, |b| <= 1, the casts to float32 move 2 a.b by 4u, and each squared length by
2u. Rounding the row's new term and the limit costs 4u more. The float64 errors of the lengths and
of the formula are under 4w 2^-53 for w columns, which is below u up to 2^27 columns.
"""

import numpy as np

from fastknn.core.codecs.codec import SLAB_BLOCKS, Tile
from fastknn.core.codecs.panels import Encode, FilterSlab
from fastknn.core.collector import Collector, begin, finish, offer
from fastknn.core.norms import ROUNDING
from fastknn.core.shortlist import SPARE, kth_bound
from fastknn.engines.inner_product.buckets import Buckets
from fastknn.runtime.arrays import Array1, Array2
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.records import Counter, Record
from fastknn.runtime.simd.memory import item, line_of, put
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS

MARGIN = 16 * ROUNDING
RUN = SLAB_BLOCKS * TILE_ROWS + SPARE  # Room for the rows of a bucket.


class Scan(Record):
    """A batch of queries on its way through the buckets."""

    buckets: Buckets
    collector: Collector
    tile: Tile
    encode: Encode
    filter: FilterSlab
    tile_cycles: float  # For one query and one block.
    budget: int
    points: Array2[np.float32]
    lengths: Array1[np.float64]
    visitors: Array1[np.int32]  # The query on each encoded line.
    picks: Array1[np.int32]  # The ids of an offer.
    n_visitors: Counter = 0
    done: Counter = 0
    work: Counter = 0


@helper
def _unit(scan: Scan, query: int, bucket: int) -> float:
    return item(scan.lengths, query) * item(scan.buckets.lengths, bucket)


@helper
def _is_reachable(scan: Scan, query: int, bucket: int) -> bool:
    """Whether this bucket, or a later one, may hold a row within the query's limit."""
    return bool(
        -_unit(scan, query, bucket) * (1 + MARGIN) <= scan.collector.lists.states[query].limit
    )


@helper
def _tile_limit(scan: Scan, line: int, bucket: int) -> float:
    """The greatest value that a row within the query's limit can show."""
    query = np.int64(item(scan.visitors, line))
    unit = _unit(scan, query, bucket)
    if unit == 0 or not _is_reachable(scan, query, bucket):
        return -np.inf
    share = min(scan.collector.lists.states[query].limit / unit, 2.0)
    return 2 * share + 1 - np.float64(item(scan.tile.queries.terms, line)) + MARGIN


@helper
def _offer_up_to(scan: Scan, line: int, above: float, limit: float) -> None:
    """Offer the rows that passed for an encoded line, with `above < value <= limit`."""
    passed, run, count = scan.tile.passed, line % TILE_QUERIES, 0
    for at in range(run * RUN, item(scan.tile.ends, run)):
        put(scan.picks, count, item(passed.ids, at))
        count += (above < item(passed.values, at)) & (item(passed.values, at) <= limit)
    _offer_picks(scan, np.int64(item(scan.visitors, line)), count)


@helper
def _offer_picks(scan: Scan, query: int, count: int) -> None:
    if count:
        offer(scan.collector, query, query, scan.picks, count)
        scan.work += count * (100 + scan.points.shape[1])


@helper
def _offer_zeros(scan: Scan, query: int, bucket: int) -> None:
    """Where the query or the whole bucket is zero, all rows tie, and only low numbers can win."""
    panel, found, count = scan.buckets.panel, scan.collector.lists.states[query], 0
    start = item(panel.first_block, bucket) * TILE_ROWS
    for at in range(start, start + item(scan.buckets.sizes, bucket)):
        put(scan.picks, count, item(panel.ids, at))
        count += (found.limit > 0) | (item(panel.ids, at) < found.last_row)
    _offer_picks(scan, query, count)


@helper
def _hand_on(scan: Scan, line: int, bucket: int) -> None:
    tile, query, k = scan.tile, np.int64(item(scan.visitors, line)), scan.collector.k
    start, stop = line % TILE_QUERIES * RUN, item(tile.ends, line % TILE_QUERIES)
    if stop - start > k + 4:  # The best rows go first, since they will rule out most of the others.
        best = np.float64(kth_bound(tile.passed.values, start, stop, k))
        _offer_up_to(scan, line, -np.inf, best)
        _offer_up_to(scan, line, best, _tile_limit(scan, line, bucket))
    elif stop > start:
        _offer_up_to(scan, line, -np.inf, np.inf)
    elif _unit(scan, query, bucket) == 0 and _is_reachable(scan, query, bucket):
        _offer_zeros(scan, query, bucket)


@helper
def _gather(scan: Scan, bucket: int) -> None:
    """Encode the queries that go on, unless so few have stopped that idle lines cost less."""
    visitors, count = scan.visitors, 0
    for line in range(scan.n_visitors):
        query = item(visitors, line)
        put(scan.picks, count, query)
        count += _is_reachable(scan, query, bucket)
    if bucket == 0 or 8 * count < 7 * scan.n_visitors:
        for line in range(count):
            put(visitors, line, item(scan.picks, line))
        queries, scan.n_visitors = scan.tile.queries, count
        origin = line_of(scan.tile.panel.origins, 0, queries.columns)
        scan.encode(queries, origin, scan.points, visitors, count)


@helper
def _scan_bucket(scan: Scan, bucket: int) -> None:
    tile, count = scan.tile, scan.n_visitors
    start, stop = item(tile.panel.first_block, bucket), item(tile.panel.first_block, bucket + 1)
    for first in range(0, count, TILE_QUERIES):
        for run in range(TILE_QUERIES):
            limit = _tile_limit(scan, first + run, bucket) if first + run < count else -np.inf
            put(tile.limits, run, limit)
            put(tile.ends, run, run * RUN)
        scan.filter(tile, first, start, stop)
        for line in range(first, min(first + TILE_QUERIES, count)):
            _hand_on(scan, line, bucket)
    scan.work += int(count * (stop - start) * scan.tile_cycles)


@kernel
def scan_buckets(scan: Scan) -> bool:
    """Answer the queries, until the work passes the budget. Return whether any work is left."""
    collector, count, most_work = scan.collector, len(scan.lengths), scan.work + scan.budget
    if scan.done == 0:
        scan.n_visitors = count
        for query in range(count):
            begin(collector, query, query, 0.0)
            put(scan.visitors, query, query)
    while scan.done < len(scan.buckets.sizes) and scan.n_visitors:
        if scan.work > most_work:
            return True
        _gather(scan, scan.done)
        _scan_bucket(scan, scan.done)
        scan.done += 1
    for query in range(count):
        finish(collector, query, query, scan.picks, 0)
    return False
