"""The search: for each query and block, add up the sums, and hold the rows with a high one."""

import math

import numpy as np

from fastknn.core.collector import begin, selects_rows
from fastknn.core.sparse_formulas import query_row
from fastknn.engines.sparse.candidates import (
    Candidates,
    hold,
    largest_gap,
    least_gap,
    may_qualify,
    measure_held,
    read_limit,
    rows_wanted,
)
from fastknn.engines.sparse.codes import MOST_SUM, ONE, excess, sum_unit
from fastknn.engines.sparse.overlaps import by_products, needed_overlap, rounding_for, size_of
from fastknn.engines.sparse.postings import BLOCK, STRIP, size_range
from fastknn.engines.sparse.sums import (
    LANES,
    Terms,
    add_postings,
    find_terms,
    reaching,
    start_sums,
    strips_reaching,
    sum_reached_by,
    weigh_terms,
)
from fastknn.runtime.arrays import Array1
from fastknn.runtime.jit import helper, subroutine, wide_kernel
from fastknn.runtime.records import Counter, Record
from fastknn.runtime.simd.lanes import lowest_bit
from fastknn.runtime.simd.memory import item, put

ROWS_A_CYCLE = 16  # For each pass over a block's sums.
POSTING_CYCLES, TERM_CYCLES, CANDIDATE_CYCLES = 2, 30, 20


class Scan(Record):
    """A batch of queries, and how far it has come."""

    held: Candidates
    terms: Terms
    sums: Array1[np.int16]
    n_queries: int
    measuring_cycles: int  # For one row.
    budget: int  # Cycles for one call.
    block: Counter = 0
    cycles: Counter = 0


@helper
def _overflows(held: Candidates) -> bool:
    """Whether the query has too many terms for 16 bits. Then only sizes can rule rows out."""
    return bool(ONE + held.state[0].excess >= MOST_SUM)


@helper
def _begin_query(scan: Scan) -> None:
    held, terms = scan.held, scan.terms
    collector, postings, state = held.collector, held.postings, held.state[0]
    query = query_row(collector, held.query)
    begin(collector, 0, held.query, 0.0)
    find_terms(terms, postings, query)
    state.size = size_of(postings.kind, query)
    state.rounding = rounding_for(postings.longest + query.stop - query.start)
    state.excess = excess(terms.n_dense + min(terms.n_listed, postings.longest))
    if _overflows(held):
        terms.n_listed, terms.n_dense, state.excess = 0, 0, 2 * MOST_SUM
    state.bound, held.tried_sizes = np.inf, 0
    read_limit(held)


@subroutine
def _needed_sum(held: Candidates, start: int, length: int, unit: float, lowest_row: int) -> int:
    """The least sum with which a row at these positions may qualify. It may be over `MOST_SUM`."""
    state, (least, most) = held.state[0], size_range(held.postings, start, length)
    overlap = needed_overlap(
        held.postings.kind, state.bound, least, most, state.size, state.rounding
    )
    needed = math.ceil(min(max(overlap / unit - 0.01, -MOST_SUM), MOST_SUM + 1))
    # Rows that share no column can be most of all, and all tie.
    if needed <= 0 and not may_qualify(held, least_gap(held, 0.0, least), lowest_row):
        return 1
    return needed


@helper
def _guess_bound(scan: Scan, length: int, unit: float) -> None:
    """Bound the gap by the first block's high sums, which spares holding many of its rows."""
    held, collector = scan.held, scan.held.collector
    if rows_wanted(collector) and not selects_rows(collector):
        total = sum_reached_by(scan.sums, length, rows_wanted(collector))
        if total:
            least, most = size_range(held.postings, 0, BLOCK)  # A gap is largest at one end.
            gap = max(largest_gap(held, total, unit, least), largest_gap(held, total, unit, most))
            held.state[0].bound = min(held.state[0].bound, gap)


@helper
def _hold_strip(scan: Scan, start: int, first: int, unit: float) -> None:
    """For the strip that lies `first` places into the block at `start`."""
    held, postings, sums = scan.held, scan.held.postings, scan.sums
    lowest_row = item(postings.lowest_ids, (start + first) // STRIP)
    needed = _needed_sum(held, start + first, STRIP, unit, lowest_row)
    if needed > MOST_SUM:
        return
    groups = 0  # Gathered first, since a branch for each would often be missed.
    for group in range(STRIP // LANES):
        groups |= (reaching(sums, first + group * LANES, needed) != 0) << group
    while groups:
        lanes, groups = first + lowest_bit(groups) * LANES, groups & groups - 1
        found = reaching(sums, lanes, needed)
        while found:
            place, found = lanes + lowest_bit(found), found & found - 1
            hold(held, start + place, np.int64(item(sums, place)), unit)
            scan.cycles += CANDIDATE_CYCLES


@helper
def _scan_block(scan: Scan) -> None:
    held, postings, terms, sums = scan.held, scan.held.postings, scan.terms, scan.sums
    kind, start = postings.kind, scan.block * BLOCK
    n_rows, largest = min(BLOCK, len(postings.ids) - start), size_range(postings, start, BLOCK)[1]
    length, unit = n_rows + -n_rows % STRIP, sum_unit(kind, largest)
    if not (start and by_products(kind)):
        weigh_terms(terms, kind, held.state[0].size, largest)
    wanted = _needed_sum(held, start, BLOCK, unit, 0) <= MOST_SUM
    if wanted:
        start_sums(sums, terms, postings, start, length, MOST_SUM * _overflows(held))
    added = add_postings(sums, terms, postings, scan.block, wanted)
    scan.cycles += added * POSTING_CYCLES + (terms.n_listed + 1) * TERM_CYCLES
    if not wanted:
        return
    scan.cycles += (terms.n_dense + 2) * length // ROWS_A_CYCLE
    for place in range(n_rows, length):
        put(sums, place, -MOST_SUM - 1)
    if not start:
        _guess_bound(scan, length, unit)
    strips = strips_reaching(sums, length, _needed_sum(held, start, BLOCK, unit, 0))
    while strips:
        _hold_strip(scan, start, lowest_bit(strips) * STRIP, unit)
        strips &= strips - 1


@wide_kernel
def scan_postings(scan: Scan) -> bool:
    """Search on for a budget of cycles, and return whether more is left."""
    held, stop = scan.held, scan.cycles + scan.budget
    while held.query < scan.n_queries and scan.cycles < stop:
        if not scan.block:
            _begin_query(scan)
        _scan_block(scan)
        scan.block += 1
        if scan.block * BLOCK >= len(held.postings.ids):
            measure_held(held, True)
            scan.block, held.query = 0, held.query + 1
        scan.cycles += held.measured * scan.measuring_cycles
        held.measured = 0
    return held.query < scan.n_queries
