"""The engine that scans bit planes, and its workspace."""

from typing import NamedTuple

import numpy as np

from fastknn.core.margins import Margins
from fastknn.core.source import Source
from fastknn.engines.bits.counts import GROUP, new_counting
from fastknn.engines.bits.logic import PLANE_WORDS
from fastknn.engines.bits.planes import PARTS, Planes, count_set_bits
from fastknn.engines.bits.scan import (
    BLOCK_CYCLES,
    QUERY_STATE,
    Scan,
    begin_queries,
    scan_planes,
)
from fastknn.engines.costs import COSTS
from fastknn.runtime.arrays import Array, aligned
from fastknn.runtime.threads import TASK_WORK, checkpoint

_SLAB_BYTES = 24_000  # Within a first-level cache.
_BATCH_BYTES = 2**20  # A batch is read again for each slab, so it should stay in a core's cache.
_MOST_BATCH_BITS = 2**22  # Each may be set, and so be listed.


class BitsEngine(NamedTuple):
    planes: Planes
    is_jaccard: bool

    @property
    def algorithm(self) -> str:
        return "bit_planes"

    @property
    def is_scan(self) -> bool:
        return False

    @property
    def typical_size(self) -> int:
        return int(self.planes.sizes[0, PARTS // 2])

    def describe(self) -> str:
        return f"{len(self.planes.ids)} blocks"

    def renumbered(self, numbers: Array) -> BitsEngine:
        ids, lowest = self.planes.ids, numbers.take(self.planes.lowest_ids)
        planes = self.planes._replace(
            ids=np.where(ids < 0, ids, numbers.take(ids)), lowest_ids=lowest
        )
        return self._replace(planes=planes)

    def approximations(self) -> None:
        return None

    def query_cycles(self) -> float:
        return COSTS.scan_queries + len(self.planes.ids) * (BLOCK_CYCLES + self.typical_size)

    def largest_batch(self, k: int) -> int:
        cached = _BATCH_BYTES // (2 * self.typical_size + 32 * k + 512)
        return max(1, min(cached, _MOST_BATCH_BITS // (64 * len(self.planes.flips))))

    def workspace(self, source: Source, n_queries: int, most_k: int) -> BitsWorkspace:
        return BitsWorkspace(self, source, n_queries, most_k)


class BitsWorkspace:
    def __init__(self, engine: BitsEngine, source: Source, n_queries: int, most_k: int) -> None:
        planes, n_bits = engine.planes, source.rows.n_bits
        self.collector = source.collector(Margins(), n_queries, most_k)
        self._sizes = np.empty(n_queries, np.int32)
        self._order = np.arange(n_queries)
        self._room = 0  # For so many offsets.
        slots = min(max(most_k // 2, 8), 64)
        self._scan = Scan(
            planes=planes,
            collector=self.collector,
            is_jaccard=engine.is_jaccard,
            n_bits=n_bits,
            slab=max(1, _SLAB_BYTES // planes.words[0].nbytes),
            budget=TASK_WORK,
            states=np.empty(n_queries, QUERY_STATE),
            waiting=aligned((n_queries, slots, PLANE_WORDS), np.int64),
            waiting_blocks=np.empty((n_queries, slots), np.int32),
            counting=new_counting(planes.words.shape[1], 0),
        )

    def search(self) -> int:
        scan, sizes, words = self._scan, self._sizes, self.collector.query_words.view(np.int64)
        room = count_set_bits(words, scan.planes.flips, sizes) + GROUP * len(sizes)
        if room > self._room:
            scan.counting, self._room = new_counting(scan.planes.words.shape[1], 2 * room), 2 * room
        # Queries of one size take the same branches, so they go together.
        begin_queries(scan, words, sizes, np.argsort(sizes) if len(sizes) > 1 else self._order)
        scan.done = scan.work = 0
        while scan_planes(scan):
            checkpoint()
        return scan.work
