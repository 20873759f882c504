"""What each kind of work costs, in CPU cycles. Engines count their work in these kinds.

`python -m bench.fit_costs` fits the costs to timings. They need only be right near a crossover,
where the choice matters least, and they never change an exact answer. Each codec states the cost
of its own tile. `scan_queries` is set above its fit, so that near ties on narrow rows go steadily
to the tree.
"""

import operator
from typing import NamedTuple

TYPICAL_K = 10


class Work(NamedTuple):
    """So many of each kind. A *value* is one column of one row."""

    cycles: float = 0  # Work that is already priced.

    tree_builds: float = 0
    cut_values: float = 0  # Moved to one side of a cut.
    tree_queries: float = 0
    leaf_rows: float = 0
    leaf_values: float = 0

    scan_builds: float = 0
    packed_rows: float = 0
    packed_values: float = 0
    clusterings: float = 0
    assignment_cycles: float = 0  # As `cluster` guesses them.
    projected_values: float = 0  # Times the number of axes.
    coded_values: float = 0  # Written to refine codes.
    scan_queries: float = 0
    routed_cells: float = 0
    visited_cell_values: float = 0  # A query is encoded for each cell that it visits.
    tile_rows: float = 0
    refined_rows: float = 0
    refined_values: float = 0

    measured_rows: float = 0
    measured_values: float = 0


COSTS = Work(
    cycles=1,
    tree_builds=300_000,
    cut_values=1.5,
    tree_queries=2_000,
    leaf_rows=3.0,
    leaf_values=0.21,
    scan_builds=210_000,
    packed_rows=120,
    packed_values=5.4,
    clusterings=830_000,
    assignment_cycles=1.3,
    projected_values=0.025,
    coded_values=1.8,
    scan_queries=2_500,
    routed_cells=77,
    visited_cell_values=0.82,
    tile_rows=0.54,
    refined_rows=220,
    refined_values=0.26,
    measured_rows=51,
    measured_values=0.43,
)
# What the other parts of a growing index cost: searching one and merging its answer,
PART_CYCLES = 45_000
# and how much cheaper it is for an engine to pass over a row than to measure it.
FILTER_GAIN = 64

NEIGHBOUR_CYCLES = 100  # To keep and report one neighbour.
SKIP_CYCLES = 5  # For an engine to pass over a row that it then finds ineligible,
BOUND_CYCLES = 10  # and to take a row's key into the bounds that spare it that.
# An exact query has too little to save if its price, or its counted work, is below these.
LEAST_PRICED_FOR_RECALL, LEAST_COUNTED_FOR_RECALL = 10_000, 25_000


def price(work: Work) -> float:
    return sum(map(operator.mul, work, COSTS, strict=True))


def expected_queries(rows: int) -> float:
    """The queries are unknown when an index is built, so this is a guess."""
    return min(max(rows / 3, 300), 15_000)


def total_cycles(building: Work, querying: Work, rows: int) -> float:
    """Of building, and of the queries that are expected on so many rows."""
    return price(building) + expected_queries(rows) * price(querying)


def measuring_cycles(rows: float, width: float) -> float:
    return rows * (COSTS.measured_rows + width * COSTS.measured_values)


def building_cycles(rows: float, width: float) -> float:
    """Of whichever engine is chosen, roughly."""
    return COSTS.scan_builds + rows * (COSTS.packed_rows + 5 * width * COSTS.packed_values)
