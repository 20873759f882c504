"""The ways to build this engine."""

import numpy as np

from fastknn.core.codecs.choice import codecs_for
from fastknn.core.codecs.codec import Codec
from fastknn.core.norms import L2
from fastknn.engines.costs import Work
from fastknn.engines.engine import BuildTask, Plan
from fastknn.engines.inner_product.buckets import build_buckets
from fastknn.engines.inner_product.engine import ProductEngine
from fastknn.engines.survey import Survey
from fastknn.runtime.arrays import Array

_PROBES, _SAMPLE = 8, 128
_MOST_NARROW = 8  # Up to so many columns, float32 is about as fast as bytes.
_MOST_DOUBTFUL = 0.25


def plan_inner_product(task: BuildTask, survey: Survey, to_beat: float) -> list[Plan]:
    rows = task.rows
    if task.metric.name != "inner_product" or not isinstance(rows, np.ndarray):
        return []
    codec = _codec_for(rows, task.rng)

    def build() -> ProductEngine:
        return ProductEngine(codec, build_buckets(rows, codec, task.n_jobs))

    building = Work(scan_builds=1, packed_rows=len(rows), packed_values=rows.size)
    querying = Work(scan_queries=1, cycles=rows.size * codec.cycles_a_value)
    return [Plan("by_length", building, querying, build)]


def _codec_for(rows: Array, rng: np.random.Generator) -> Codec:
    """The fastest, unless rows point so much the same way that its error hides which are best."""
    codecs = codecs_for(L2())
    if rows.shape[1] <= _MOST_NARROW or len(rows) < _PROBES + _SAMPLE:
        return codecs[-1]
    sample = rows[rng.choice(len(rows), _PROBES + _SAMPLE, replace=False)].astype(np.float64)
    lengths = np.sqrt(np.einsum("ij,ij->i", sample, sample))
    units = sample / np.where(lengths > 0, lengths, 1)[:, None]
    shares = codecs[0].error_shares(units)
    products = np.einsum("ij,kj->ik", units[:_PROBES], sample[_PROBES:])
    errors = (shares[:_PROBES, None] + shares[_PROBES:]) / 2 * lengths[_PROBES:]
    doubtful = products + errors > products.max(axis=1, keepdims=True)
    return codecs[-1] if np.median(doubtful.mean(axis=1)) > _MOST_DOUBTFUL else codecs[0]
