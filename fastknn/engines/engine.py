"""What the rest of the package asks of an engine."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from fastknn.core.collector import Collector
from fastknn.core.keys import RowKeys
from fastknn.core.metrics import Metric
from fastknn.core.rows import Rows
from fastknn.core.source import Source
from fastknn.core.space import Space, fit_space, has_space
from fastknn.engines.costs import Work, total_cycles
from fastknn.engines.survey import Survey
from fastknn.runtime.arrays import Array


class Workspace(Protocol):
    """The buffers for a number of queries. One thread uses it at a time, as often as it likes."""

    collector: Collector

    def search(self) -> int:
        """Answer the collector's queries, and return about how many cycles that took."""


class Searchable(Protocol):
    """A way to answer queries. It holds no state of any."""

    def query_cycles(self) -> float:
        """A rough guess, by which a batch is shared among threads."""

    def largest_batch(self, k: int) -> int:
        """The most queries for one thread at a time."""

    def workspace(self, source: Source, n_queries: int, most_k: int) -> Workspace:
        """Buffers for exactly `n_queries`, with any k up to `most_k`, or a radius."""


class Approximations(Protocol):
    """An engine's short cuts."""

    n_cells: int

    def with_probes(self, n_probe: int) -> Searchable:
        """Scan only so many of each query's nearest cells."""

    def with_effort(self, effort: float) -> Searchable:
        """Look about this share as far as the exact search does."""


class Engine(Searchable, Protocol):
    """A built structure for exact search.

    It is a NamedTuple of arrays, scalars, the metric, records and other such tuples. That is all
    which storage knows of it.
    """

    @property
    def algorithm(self) -> str:
        """Its name in the table of the planner."""

    @property
    def is_scan(self) -> bool:
        """Whether it looks at so many rows that k-means cells could save time for a `recall`."""

    def describe(self) -> str:
        """Its shape and its filters, for people."""

    def renumbered(self, numbers: Array) -> Engine:
        """The same engine, but offering `numbers[row]` for each row that it was built on."""

    def approximations(self) -> Approximations | None:
        """Its own short cuts, if it has any."""


class SharesBatches(Protocol):
    """A way to answer queries may offer this, if it divides them better than in equal spans."""

    def shared_by(self, threads: int) -> Searchable:
        """The same search for the k nearest, with workspaces that each run on so many threads."""


@runtime_checkable
class PrunesByKeys(Protocol):
    """An engine may offer this. Any other passes over ineligible rows one by one."""

    def pruned_by(self, least: Array, greatest: Array) -> Searchable:
        """A search that skips its parts by these bounds on each row's keys."""


@runtime_checkable
class SplitsByKeys(Protocol):
    """An engine may offer this, if passing over the rows of other groups would be slow."""

    def by_group(self, rows: Rows, keys: RowKeys, n_jobs: int | None) -> Searchable:
        """A structure of all its `rows` in which a query meets only those with its own key."""


@runtime_checkable
class JoinsItself(Protocol):
    """An engine may offer this, if one comparison of two rows can serve both."""

    def self_join(
        self, source: Source, k: int, leave_out: bool, n_jobs: int | None
    ) -> tuple[Array, Array, Array] | None:
        """Distances and rows of the `k` nearest to each of its rows, and a mask of the rows that
        it leaves to the ordinary search. None if that is better for all."""


@dataclass
class BuildTask:
    """What an engine is planned and built for."""

    rows: Rows
    metric: Metric
    n_clusters: int | None
    rng: np.random.Generator
    n_jobs: int | None

    @property
    def has_space(self) -> bool:
        return has_space(self.rows, self.metric)

    @functools.cached_property
    def space(self) -> Space:
        return fit_space(self.rows, self.metric)


class Plan(NamedTuple):
    """One way to build an engine, and the work that it would take."""

    name: str
    build_work: Work  # For all rows.
    query_work: Work  # For one query.
    build: Callable[[], Engine]

    def cycles(self, rows: int) -> float:
        return total_cycles(self.build_work, self.query_work, rows)


# An engine's plans: none, if it does not take such rows. It may leave out those that cannot take
# fewer cycles than the last argument.
Planner = Callable[[BuildTask, Survey, float], list[Plan]]
