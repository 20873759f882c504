"""The engine that scans buckets from the longest rows down, and its workspace."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastknn.core.codecs.codec import Codec, Tile
from fastknn.core.codecs.panels import encode_queries, filter_slab, new_queries
from fastknn.core.margins import Margins
from fastknn.core.shortlist import new_shortlist
from fastknn.core.source import Source
from fastknn.core.space import new_points
from fastknn.engines.costs import COSTS
from fastknn.engines.inner_product.buckets import Buckets, divide_rows, row_lengths
from fastknn.engines.inner_product.scan import RUN, Scan, scan_buckets
from fastknn.runtime.arrays import Array
from fastknn.runtime.simd.vector import TILE_QUERIES, TILE_ROWS
from fastknn.runtime.threads import TASK_WORK, checkpoint

_BATCH_BYTES = 2**22


class ProductEngine(NamedTuple):
    codec: Codec
    buckets: Buckets

    @property
    def algorithm(self) -> str:
        return "by_length"

    @property
    def is_scan(self) -> bool:
        return False

    @property
    def columns(self) -> int:
        return self.buckets.panel.origins.shape[1]

    def describe(self) -> str:
        return f"{len(self.buckets.sizes)} buckets, {self.codec.name} filter"

    def renumbered(self, numbers: Array) -> ProductEngine:
        panel = self.buckets.panel._replace(ids=numbers.take(self.buckets.panel.ids))
        return self._replace(buckets=self.buckets._replace(panel=panel))

    def approximations(self) -> None:
        return None

    def tile_cycles(self) -> float:
        """For one query and one block."""
        return TILE_ROWS * (COSTS.tile_rows + self.columns * self.codec.cycles_a_value)

    def query_cycles(self) -> float:
        """As if half of the rows were too short."""
        return COSTS.scan_queries + len(self.buckets.panel.ids) / 2 * self.tile_cycles()

    def largest_batch(self, k: int) -> int:
        return max(TILE_QUERIES, _BATCH_BYTES // (16 * self.columns + 32 * k + 512))

    def workspace(self, source: Source, n_queries: int, most_k: int) -> ProductWorkspace:
        return ProductWorkspace(self, source, n_queries, most_k)


class ProductWorkspace:
    def __init__(self, engine: ProductEngine, source: Source, n_queries: int, most_k: int) -> None:
        codec, buckets = engine
        self.collector = source.collector(Margins(), n_queries, most_k)
        tile = Tile(
            panel=buckets.panel,
            terms=buckets.terms,
            queries=new_queries(codec, n_queries, engine.columns),
            limits=np.zeros(8, np.float32),
            passed=new_shortlist(TILE_QUERIES * RUN),
            ends=np.empty(TILE_QUERIES, np.int64),
        )
        self._scan = Scan(
            buckets=buckets,
            collector=self.collector,
            tile=tile,
            encode=partial(encode_queries, codec),
            filter=partial(filter_slab, codec),
            tile_cycles=engine.tile_cycles(),
            budget=TASK_WORK,
            points=new_points(n_queries, engine.columns),
            lengths=np.empty(n_queries),
            visitors=np.empty(n_queries, np.int32),
            picks=np.empty(max(RUN, n_queries), np.int32),
        )

    def search(self) -> int:
        scan, queries = self._scan, self.collector.queries
        row_lengths(queries, scan.lengths)
        divide_rows(queries, scan.lengths, scan.points)
        scan.done = scan.work = 0
        while scan_buckets(scan):
            checkpoint()
        return scan.work
