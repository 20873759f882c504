"""Noticing that the queries are the indexed rows, for an engine that gains by it."""

from typing import cast

import numpy as np

from fastknn.core.rows import rows_in_piece, take, to_dense
from fastknn.core.source import Source
from fastknn.engines.engine import JoinsItself, Searchable
from fastknn.search.batches import BatchRunner
from fastknn.search.request import Answer, Request

_LEAST_SHARE = 0.85  # Of the rows. For fewer queries, a join would waste what it saves.


def exact_runner(engine: Searchable, source: Source) -> BatchRunner:
    # `isinstance` of a protocol takes as long as a small search.
    joins = hasattr(engine, JoinsItself.self_join.__name__)
    return (JoiningRunner if joins else BatchRunner)(engine, source)


class JoiningRunner(BatchRunner):
    """For an engine that `JoinsItself`."""

    def nearest(self, request: Request, k: int, tally: list[int] | None = None) -> Answer:
        joined, own = None, request.own
        if tally is None and self._is_join(request):
            engine = cast(JoinsItself, self.engine)
            joined = engine.self_join(self.source, k, own is not None, request.n_jobs)
        if joined is None:
            return super().nearest(request, k, tally)
        if own is not None and not np.array_equal(own, np.arange(len(self.source.rows))):
            joined = joined[0][own], joined[1][own], joined[2][own]
        distances, rows, is_left = joined
        left, step = np.flatnonzero(is_left), 16 * rows_in_piece(request.queries)
        for start in range(0, len(left), step):  # Each part is a copy.
            some = left[start : start + step]
            distances[some], rows[some] = super().nearest(request.part(some), k)
        return distances, rows

    def _is_join(self, request: Request) -> bool:
        """Whether the queries are the rows, or nearly all of them with each as its `own`."""
        queries, rows, own = request.queries, self.source.rows, request.own
        if len(queries) < _LEAST_SHARE * len(rows):
            return False
        if not (request.alive is request.among is request.max_distance is None):
            return False
        if (len(queries) != len(rows)) if own is None else (own < 0).any():
            return False
        numbers = np.arange(len(rows))
        if queries is rows:
            return own is None or np.array_equal(own, numbers)
        numbers, step = numbers if own is None else own, rows_in_piece(rows)
        pieces = (slice(start, start + step) for start in range(0, len(queries), step))
        return all(
            np.array_equal(to_dense(queries[piece], np.float64), take(rows, numbers[piece]))
            for piece in pieces
        )
