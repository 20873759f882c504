"""The rows of an index at one moment, and search across the parts that hold them.

A snapshot never changes, so a query needs no lock. Its parts follow each other in row order: the
main part, perhaps a second indexed part, and a tail of new rows that no engine has seen.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastknn.core.select import select_nearest
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.records import Record
from fastknn.search.checks import check_result_size, check_values
from fastknn.search.request import Request
from fastknn.search.searcher import Searcher


class Part(NamedTuple):
    """Rows that one searcher serves."""

    searcher: Searcher
    numbers: range | Array  # Of each stored row, ascending.
    alive: Array | None  # Whether each stored row is still in the index; None if all are.
    size: int  # Of the live rows.

    def numbered(self, positions: Array) -> Array:
        """The numbers of the rows stored at `positions`."""
        if not isinstance(self.numbers, range):
            return self.numbers[positions]
        return positions + self.numbers.start if self.numbers.start else positions

    def without(self, numbers: Array) -> "Part":
        """This part less those of the distinct `numbers` that it holds."""
        positions = self.positions(numbers)
        if not len(positions):
            return self
        alive = np.ones(len(self.numbers), bool) if self.alive is None else self.alive.copy()
        alive[positions] = False
        return Part(self.searcher, self.numbers, frozen(alive), self.size - len(positions))

    def leaving_out(self, request: Request) -> Request:
        """`request` with its `own` rows as positions here, and by default as its queries."""
        rows = self.searcher.rows
        if request.own is None:
            return request._replace(queries=rows, own=np.arange(len(rows)))
        own = self.locate(request.own)
        if request.queries is not None:
            return request._replace(own=own)
        if (own < 0).any():
            raise ValueError(f"row {request.own[own.argmin()]} is not in the index")
        return request._replace(queries=rows[own], own=own)

    def positions(self, numbers: Array) -> Array:
        """Where the live rows among `numbers` are stored."""
        positions = self.locate(numbers)
        positions = positions[positions >= 0]
        return positions if self.alive is None else positions[self.alive[positions]]

    def locate(self, numbers: Array) -> Array:
        """Where the row with each of `numbers` is stored, or -1."""
        if isinstance(self.numbers, range):
            start, stop = self.numbers.start, self.numbers.stop
            return np.where((start <= numbers) & (numbers < stop), numbers - start, -1)
        positions = np.searchsorted(self.numbers[:-1], numbers)
        return np.where(self.numbers[positions] == numbers, positions, -1)


def live_numbers(parts: Sequence[Part]) -> Array:
    """The numbers of the live rows of `parts`, ascending."""
    positions = (np.arange(p.size) if p.alive is None else np.flatnonzero(p.alive) for p in parts)
    return np.concatenate([part.numbered(at) for part, at in zip(parts, positions, strict=True)])


def live_rows(parts: Sequence[Part], dtype: np.dtype) -> Array:
    """A `frozen` copy of the live rows of `parts`."""
    width = parts[0].searcher.rows.shape[1]
    rows, filled = np.empty((sum(part.size for part in parts), width), dtype), 0
    step = max(1, 2**20 // width)  # In pieces, to need no second copy and to see Ctrl-C.
    for part in parts:
        for start in range(0, len(part.numbers), step):
            piece = part.searcher.rows[start : start + step]
            if part.alive is not None:
                piece = piece.compress(part.alive[start : start + step], axis=0)
            rows[filled : filled + len(piece)] = piece
            filled += len(piece)
    return frozen(rows)


class Tail(NamedTuple):
    """Room for new rows. Snapshots share it: each reads only what was filled before it was made."""

    buffer: Array  # Its dtype holds every row of the index.
    rows: Array  # The buffer, `frozen`.
    first: int  # The number of its first row.
    removed: Array  # Positions in the buffer.

    @classmethod
    def empty(cls, capacity: int, width: int, dtype: np.dtype, first: int) -> "Tail":
        buffer = np.empty((capacity, width), dtype)
        return cls(buffer, frozen(buffer), first, np.empty(0, np.int64))


class Snapshot(NamedTuple):
    """All rows of an index."""

    indexed: tuple[Part, ...]
    tail: Tail
    end: int  # The number that the next row will get.
    size: int  # Of the live rows.
    replan_at: int  # The `end` at which enough has changed to choose the engine afresh.
    settled: bool  # Whether the main part holds the live rows, and no others.

    def parts(self) -> list[Part]:
        """The indexed parts, then the tail."""
        _, rows, first, removed = self.tail
        filled, alive = self.end - first, None
        if len(removed):
            alive = np.ones(filled, bool)
            alive[removed] = False
            alive = frozen(alive)
        searcher = Searcher(rows[:filled], self.indexed[0].searcher.metric, None)
        return [*self.indexed, Part(searcher, range(first, self.end), alive, filled - len(removed))]

    def nbytes(self) -> int:
        """The size of all its arrays, mapped ones too."""
        arrays = {}
        waiting: list[object] = [self.tail.rows, self.indexed]
        while waiting:
            value = waiting.pop()
            if isinstance(value, np.ndarray):
                arrays[value.ctypes.data] = value.nbytes
            elif isinstance(value, Searcher):
                waiting += [value.rows, value.structure, value.later_cells]
            elif isinstance(value, tuple | Record):
                waiting += value
        return sum(arrays.values())

    def without(self, numbers: Array) -> "Snapshot":
        """This snapshot less the rows with the distinct `numbers`, which must all be live."""
        parts = self.parts()
        indexed = tuple(part.without(numbers) for part in self.indexed)
        in_tail = parts[-1].positions(numbers)
        size = sum(part.size for part in indexed) + parts[-1].size - len(in_tail)
        if size != self.size - len(numbers):
            missing = np.setdiff1d(numbers, live_numbers(parts), assume_unique=True)
            raise ValueError(f"row {missing[0]} is not in the index: never added, or removed")
        tail = self.tail._replace(removed=np.concatenate([self.tail.removed, in_tail]))
        return Snapshot(indexed, tail, self.end, size, self.replan_at - len(numbers), False)

    def nearest(self, request: Request, k: int) -> tuple[Array, Array]:
        """As `Searcher.nearest`, with row numbers. Only the main part is searched approximately."""
        main = self.indexed[0]
        if self.settled:
            answer = main.searcher.nearest(request, k)
            return answer if self.size == self.end else (answer[0], main.numbered(answer[1]))
        distances, rows = [], []
        for part in self.parts():
            if part.size:
                masked = request._replace(alive=part.alive)
                if part is not main:
                    masked = masked._replace(n_probe=None, recall=None)
                found, positions = part.searcher.nearest(masked, min(k, part.size))
                distances.append(found)
                rows.append(part.numbered(positions))
        if len(rows) == 1:
            return distances[0], rows[0]
        return select_nearest(
            np.concatenate(distances, axis=1), np.concatenate(rows, axis=1), k, request.n_jobs
        )

    def within(self, request: Request, radii: Array, sort: bool) -> tuple[Array, Array, Array]:
        """As `Searcher.within`, with row numbers."""
        answers = []
        for part in self.parts():
            if part.size:
                masked = request._replace(alive=part.alive)
                distances, positions, offsets = part.searcher.within(masked, radii, sort)
                answers.append((distances, part.numbered(positions), offsets))
                check_result_size(sum(len(answer[0]) for answer in answers), "radius")
        if not answers:
            check_values(frozen(request.queries, np.float64), request.name)
            return np.empty(0), np.empty(0, np.int64), np.zeros(len(radii) + 1, np.int64)
        return answers[0] if len(answers) == 1 else _merge_within(answers, sort)


def _merge_within(
    answers: list[tuple[Array, Array, Array]], sort: bool
) -> tuple[Array, Array, Array]:
    each_distances, each_rows, each_offsets = zip(*answers, strict=True)
    queries = np.arange(len(each_offsets[0]) - 1)
    query = np.concatenate([queries.repeat(np.diff(offsets)) for offsets in each_offsets])
    distances, rows = np.concatenate(each_distances), np.concatenate(each_rows)
    # The sort is stable and the parts are in row order, so ties stay in row order.
    order = np.lexsort((distances, query) if sort else (query,))
    return distances[order], rows[order], np.sum(each_offsets, axis=0)
