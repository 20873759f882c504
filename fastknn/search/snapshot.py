"""The rows of an index at one moment, and search across the parts that hold them.

A snapshot never changes, so a query needs no lock. Its parts follow each other in row order: the
main part, perhaps a second indexed part, and a tail of new rows that no engine has seen.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastknn.core.rows import Rows, SparseRows, empty_like, rows_in_piece, take
from fastknn.core.select import select_nearest
from fastknn.core.topk import NO_ROW
from fastknn.runtime.arrays import Array, frozen
from fastknn.search.batches import BatchRunner
from fastknn.search.checks import check_result_size
from fastknn.search.request import Answer, Request
from fastknn.search.searcher import Searcher
from fastknn.search.storage.cache import flatten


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

    def restricted(self, request: Request) -> Request:
        """A request whose mask and keys go by row number, as one for this part's positions."""
        alive, rule = request.alive, request.among
        if alive is not None:
            alive = (
                self._by_position(alive)
                if self.alive is None
                else self._by_position(alive) & self.alive
            )
        if rule is not None:
            rule = rule.replaced(row_ranks=self._by_position(rule.row_ranks))
        return request._replace(alive=self.alive if alive is None else alive, among=rule)

    def _by_position(self, by_number: Array) -> Array:
        numbers = self.numbers
        if len(numbers) == len(by_number):
            return by_number
        return (
            by_number[numbers.start : numbers.stop]
            if isinstance(numbers, range)
            else by_number[numbers]
        )

    def without(self, numbers: Array) -> Part:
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


def live_rows(parts: Sequence[Part], dtype: np.dtype) -> Rows:
    """A copy of the live rows of `parts`."""
    rows, filled = empty_like(parts[0].searcher.rows, sum(part.size for part in parts), dtype), 0
    for part in parts:
        length = rows_in_piece(part.searcher.rows)  # To need no second copy, and to see Ctrl-C.
        for start in range(0, len(part.numbers), length):
            piece = part.searcher.rows[start : start + length]
            if part.alive is not None:
                piece = take(piece, np.flatnonzero(part.alive[start : start + length]))
            rows[filled : filled + len(piece)] = piece
            filled += len(piece)
    return rows.compact() if isinstance(rows, SparseRows) else frozen(rows)


class Tail(NamedTuple):
    """Room for new rows. Snapshots share it: each reads only what was filled before it was made."""

    buffer: Rows  # Its dtype holds every row of the index.
    first: int  # The number of its first row.
    removed: Array  # Positions in the buffer.

    @classmethod
    def empty(cls, like: Rows, capacity: int, dtype: np.dtype, first: int) -> Tail:
        return cls(empty_like(like, capacity, dtype), first, np.empty(0, np.int64))


class Snapshot(NamedTuple):
    """All rows of an index."""

    indexed: tuple[Part, ...]
    tail: Tail
    end: int  # The number that the next row will get.
    size: int  # Of the live rows.
    replan_at: int  # The `end` at which enough has changed to choose the engine afresh.
    settled: bool  # Whether the main part holds the live rows, and no others.
    plain: BatchRunner | None = None  # If its answers to unrestricted requests need no more work.

    def parts(self) -> list[Part]:
        """The indexed parts, then the tail."""
        rows, first, removed = self.tail
        filled, alive = self.end - first, None
        if len(removed):
            alive = np.ones(filled, bool)
            alive[removed] = False
            alive = frozen(alive)
        searcher = Searcher(rows[:filled], self.indexed[0].searcher.metric, None)
        return [*self.indexed, Part(searcher, range(first, self.end), alive, filled - len(removed))]

    def nbytes(self) -> int:
        """The size of all its arrays, mapped ones too."""
        held: list[tuple[Any, ...]] = [
            (p.searcher.rows, p.searcher.structure, p.searcher.later_cells) for p in self.indexed
        ]
        held += [(part.numbers, part.alive, None) for part in self.indexed]
        return sum(array.nbytes for array in flatten((self.tail, *held), {})[1].values())

    def without(self, numbers: Array) -> Snapshot:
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

    def nearest(self, request: Request, k: int) -> Answer:
        """As `Searcher.nearest`, with row numbers. Only the main part is searched approximately."""
        main = self.indexed[0]
        if self.settled and k <= self.size == self.end:  # Positions are numbers.
            return main.searcher.nearest(request, k)
        count, distances, rows = len(request.queries), [], []
        for part in self._filled_parts(request):
            restricted = part.restricted(request)
            if part is not main:
                restricted = restricted._replace(n_probe=None, recall=None)
            found, positions = part.searcher.nearest(restricted, min(k, part.size))
            distances.append(found)
            rows.append(np.where(positions < 0, NO_ROW, part.numbered(positions)))
        if k > self.size:
            distances.append(np.full((count, k - self.size), np.inf))
            rows.append(np.full((count, k - self.size), NO_ROW))
        answer = distances[-1], rows[-1]
        if len(rows) > 1:
            answer = select_nearest(np.hstack(distances), np.hstack(rows), k, request.n_jobs)
        answer[1][answer[1] == NO_ROW] = -1
        return answer

    def count_within(self, request: Request, radii: Array) -> Array:
        """As `Searcher.count`."""
        parts = self._filled_parts(request)
        counts = (part.searcher.count(part.restricted(request), radii) for part in parts)
        return sum(counts, np.zeros(len(radii), np.int64))

    def _filled_parts(self, request: Request) -> list[Part]:
        if not self.size:  # No search will check the queries.
            self.indexed[0].searcher.metric.check_rows(request.queries, request.name)
        return [part for part in (self.indexed if self.settled else self.parts()) if part.size]

    def within(self, request: Request, radii: Array, sort: bool) -> tuple[Array, Array, Array]:
        """As `Searcher.within`, with row numbers."""
        answers = []
        for part in self._filled_parts(request):
            distances, positions, offsets = part.searcher.within(
                part.restricted(request), radii, sort
            )
            answers.append((distances, part.numbered(positions), offsets))
            check_result_size(sum(len(answer[0]) for answer in answers), "radius")
        if not answers:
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
