"""When a changed index is worth building again.

Queries pay for changes, so they count the work that those cost them, and build once it adds up to
the cost of building. That is never much more than twice the work of the best choice in hindsight.
"""

from dataclasses import dataclass

from fastknn.engines.costs import FILTER_GAIN, PART_CYCLES, building_cycles, measuring_cycles
from fastknn.search.snapshot import Snapshot

_FEWEST_CHANGES = 1024  # Fewer do not repay the fixed cost of a build.
_MEASURED_PER_NEIGHBOUR = 5  # Rows that an engine measures for each one that it reports.


def next_replan(end: int, size: int) -> int:
    """The row number at which half of `size` rows have changed, if none is removed."""
    return end + max(_FEWEST_CHANGES, size // 2)


@dataclass
class Waste:
    """The cycles that queries have lost. Threads may miss each other's counts, harmlessly."""

    width: float  # Of a dense row that takes as long to measure.
    on_tail: float = 0.0  # By measuring rows that no engine has seen.
    on_changes: float = 0.0  # By passing over removed rows, and by searching two engines.
    on_parts: float = 0.0  # By merging answers.
    # (end, size) tells one set of live rows from all others that the index has had.
    last_queried: tuple[int, int] = (-1, -1)

    def count(self, snapshot: Snapshot, queries: int, k: int) -> None:
        one_row = measuring_cycles(queries, self.width)
        self.on_tail += one_row * (snapshot.end - snapshot.tail.first)
        self.on_changes += one_row * _changes(snapshot) / FILTER_GAIN
        # A rebuild ends the split into parts only until the next change, so a change starts afresh.
        if self.last_queried != (snapshot.end, snapshot.size):
            self.last_queried, self.on_parts = (snapshot.end, snapshot.size), 0.0
        self.on_parts += PART_CYCLES + one_row * k * _MEASURED_PER_NEIGHBOUR

    def repays_rebuild(self, snapshot: Snapshot, approximate: bool) -> bool:
        if snapshot.settled:
            return False
        if approximate and 16 * _changes(snapshot) > snapshot.size:
            return True  # New rows are searched exactly, which is slower.
        return self.on_changes + self.on_parts > building_cycles(snapshot.size, self.width)

    def repays_indexing_tail(self, snapshot: Snapshot) -> bool:
        cycles = building_cycles(snapshot.size - snapshot.indexed[0].size, self.width)
        return snapshot.end > snapshot.tail.first and self.on_tail > cycles


def _changes(snapshot: Snapshot) -> int:
    """The rows that were removed from the main part, and the live rows outside it."""
    main = snapshot.indexed[0]
    return len(main.numbers) - main.size + snapshot.size - main.size
