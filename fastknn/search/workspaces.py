"""Reusing workspaces: making one can cost more than its search does."""

from typing import NamedTuple

from fastknn.core.source import Source
from fastknn.engines.engine import Searchable, Workspace


class Lent(NamedTuple):
    workspace: Workspace
    n_queries: int
    most_k: int


class Workspaces:
    """Any number of threads may borrow at once: taking one out is atomic, and needs no lock."""

    def __init__(self, engine: Searchable, source: Source, least_k: int = 1) -> None:
        self._engine, self._source, self._least_k = engine, source, least_k
        self._idle: list[Lent] = []

    def borrow(self, count: int, k: int) -> Lent:
        try:
            _, n_queries, most_k = lent = self._idle.pop()
            if n_queries == count and most_k >= k:
                return lent
        except IndexError:
            pass
        k = max(k, self._least_k)
        return Lent(self._engine.workspace(self._source, count, k), count, k)

    def give_back(self, lent: Lent, is_changed: bool) -> None:
        """If more than the queries, k and the answer were set, they are cleared for plain calls."""
        if is_changed:
            lent.workspace.collector.reset()
        self._idle.append(lent)
