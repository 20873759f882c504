"""Indexes kept on the workers, and the task graph that searches them."""

import sys
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import getitem
from typing import Any, NamedTuple, NoReturn

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from fastknn.core.select import select_nearest
from fastknn.distributed.blocks import (
    as_block,
    check_length,
    chunk_sizes,
    cut,
    row_blocks,
    row_bytes,
    spans,
)
from fastknn.estimators.backends.lookup import Lookup
from fastknn.estimators.backends.protocol import Backend
from fastknn.runtime.arrays import Array
from fastknn.search.request import Request
from fastknn.search.rules import Rule

MERGED_AT_ONCE = 8
# Limits on one block of queries: every shard gets a copy of it, and sends back its neighbours.
BLOCK_BYTES = 2**25
BLOCK_NEIGHBORS = 2**20


@dataclass(frozen=True)
class Shard:
    """Consecutive training rows, on a worker."""

    index: Backend
    first: int  # The global number of its first row.
    n_jobs: int | None
    targets: Any  # `Targets`, or None without supervision.
    voters: Backend | None = None  # `index` less the rows of weight zero, if there are any.

    def __sizeof__(self) -> int:
        """By this Dask knows to bring queries to the shard, and when to spill it."""
        columns = (self.targets.y, self.targets.sample_weight) if self.targets else ()
        indexes = sum(sys.getsizeof(index) for index in (self.index, self.voters) if index)
        return indexes + sum(c.values.nbytes for c in columns if c)

    @property
    def voting_index(self) -> Backend:
        return self.index if self.voters is None else self.voters


class Neighbors(NamedTuple):
    """One line a query, by (distance, row). Targets travel along, as no one place has them all."""

    distances: Array
    rows: Array
    values: Any  # Class numbers or real targets, with a last axis for several outputs; or None.
    weights: Array | None

    def taken(self, positions: Array) -> Neighbors:
        """The neighbours at these `positions` in each line."""
        lines = np.arange(len(positions))[:, None]
        parts: list[Any] = [None if part is None else part[lines, positions] for part in self]
        return Neighbors(*parts)


def _search(
    k: int, span: slice, leaves_out: bool, voting: bool, queries: Any, among: Any, shard: Shard
) -> Neighbors:
    """A shard's answer to the queries in `span`: with `leaves_out`, to those training rows."""
    check_length(queries, span.stop - span.start, "X")
    index, own = shard.voting_index if voting else shard.index, None
    held = slice(shard.first, shard.first + len(shard.index))
    if isinstance(among, Rule):
        among = among.part(span).replaced(row_ranks=among.row_ranks[held])
    elif among is not None:
        among = among[held]
    # No block of training rows straddles two shards.
    if leaves_out and held.start <= span.start < held.stop:
        own = np.arange(span.start, span.stop) - shard.first
        if index is shard.voters:
            own[shard.targets.row_weights(own) == 0] = -1
    request = Request(as_block(queries), shard.n_jobs, own, name="X", among=among)
    distances, rows = Lookup(index, request).nearest(k)
    values = weights = None
    if targets := shard.targets:
        values = targets.y.values[rows]
        if targets.weighted:
            weights = targets.row_weights(rows.ravel()).reshape(rows.shape)
    return Neighbors(distances, np.where(rows < 0, -1, rows + shard.first), values, weights)


def _merge(k: int, *found: Neighbors) -> Neighbors:
    fields = zip(*found, strict=True)
    joined = Neighbors._make(None if f[0] is None else np.concatenate(f, axis=1) for f in fields)
    if (empty := joined.rows < 0).any():  # Such places go even after rows at distance NaN.
        return joined.taken(np.lexsort((empty, joined.distances))[:, :k])
    # The shards come in row order, so among equal distances the first position is the lowest row.
    return joined.taken(select_nearest(joined.distances, None, k)[1])


def _own_rows(span: slice, shard: Shard) -> Array:
    return shard.index.data[span]


class Shards:
    """The client's handle on all shards. They leave the cluster when it is dropped."""

    def __init__(self, shards: Sequence[Delayed], sizes: Sequence[int], row_size: int) -> None:
        self.persisted: Sequence[Delayed] = dask.persist(*shards)
        self.sizes, self.row_size = sizes, row_size  # The second is in bytes.

    def __reduce__(self) -> NoReturn:
        raise TypeError("a fitted distributed model lives on its cluster, and cannot be pickled")

    def each(self, function: Callable[[Shard], Any]) -> Sequence[Any]:
        """Wait for `function` of each shard. An error in building one is raised here."""
        return dask.compute(*map(dask.delayed(function, pure=False), self.persisted))

    def updated(self, function: Callable[[Shard], Shard]) -> Shards:
        """The shards that `function` makes of these."""
        shards = list(map(dask.delayed(function, pure=False), self.persisted))
        return Shards(shards, self.sizes, self.row_size)

    def query(
        self,
        Q: Any,
        k: int,
        among: Any,
        finish: Callable[[int, Neighbors], Sequence[Array]],
        examples: Sequence[Array],
        voting: bool = False,
    ) -> Sequence[Any]:
        """The arrays that `finish` makes of the `k` neighbours of each query.

        `Q` is `sized`, or None for each training row but itself, and `among` is checked. `finish`
        also gets the number of its first query. The results are like `examples` but for their
        length, and are lazy unless `Q` is local. With `voting`, no row of weight zero is found.
        """
        token = uuid.uuid4().hex
        graph: dict[Any, Any] = {}

        def task(step: str, function: Callable[..., Any], *inputs: Any) -> Any:
            key = (f"fastknn-{step}-{token}", len(graph))
            graph[key] = (function, *inputs)
            return key

        row_size = self.row_size if Q is None else row_bytes(Q)
        longest = max(1, min(BLOCK_BYTES // row_size, BLOCK_NEIGHBORS // k))
        cuts = [cut(size, longest) for size in (self.sizes if Q is None else chunk_sizes(Q))]
        sizes = [size for parts in cuts for size in parts] or [0]
        blocks = [] if Q is None else row_blocks(Q, sizes)
        keys = [block.key for block in blocks] or [
            task("rows", partial(_own_rows, span), shard.key)
            for shard, parts in zip(self.persisted, cuts, strict=True)
            for span in spans(parts)
        ]
        answers, eligible = [], dask.delayed(among, pure=False, traverse=False)
        for key, span in zip(keys, spans(sizes), strict=True):
            search, merge = partial(_search, k, span, Q is None, voting), partial(_merge, k)
            found = [
                task("search", search, key, eligible.key, shard.key) for shard in self.persisted
            ]
            while len(found) > 1:
                groups = spans(cut(len(found), MERGED_AT_ONCE))
                found = [task("merge", merge, *found[group]) for group in groups]
            answers.append(task("finish", partial(finish, span.start), *found))

        name = f"fastknn-query-{token}"
        inputs: list[Any] = [*blocks, eligible, *self.persisted]
        source = Delayed(name, HighLevelGraph.from_collections(name, graph, inputs))
        results = [_as_array(source, answers, at, sizes, like) for at, like in enumerate(examples)]
        return results if Q is None or isinstance(Q, da.Array) else dask.compute(*results)


def _as_array(
    source: Any, answers: list[Any], item: int, sizes: list[int], like: Array
) -> da.Array:
    """One `item` of each block's answer, as a Dask array. `source` holds the answers' tasks."""
    name, corner = f"fastknn-result-{uuid.uuid4().hex}", (0,) * (like.ndim - 1)
    layer: dict[Any, Any] = {
        (name, at, *corner): (getitem, answer, item) for at, answer in enumerate(answers)
    }
    graph = HighLevelGraph.from_collections(name, layer, [source])
    return da.Array(graph, name, (tuple(sizes), *((n,) for n in like.shape[1:])), meta=like)
