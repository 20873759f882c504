"""A finer scan, for the queries that an engine's own cells let too many rows through for.

Those lie in a group that is far from the other rows, or far from all rows, or have distances too
alike for bytes. Here each row is in float32, less the nearest of a few origins. These cells are
built only once such queries arrive.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastknn.core.codecs.choice import codecs_for
from fastknn.core.codecs.codec import Codec, Panel, RowTerms
from fastknn.core.codecs.panels import encode_queries, filter_slab, new_queries, pack
from fastknn.core.collector import forget
from fastknn.core.margins import FINE_ROUNDING, FINE_UNDERFLOW
from fastknn.core.norms import L1, L2, LInf
from fastknn.core.rows import take, widened
from fastknn.core.space import Space, new_points
from fastknn.engines.ivf.batch import NO_KEYS, Batch, block_cycles
from fastknn.engines.ivf.build import FLAT_CELL
from fastknn.engines.ivf.ordering import order_rows
from fastknn.engines.ivf.origins import Origins, embed_in_cells, fill_gaps, in_eights
from fastknn.engines.ivf.ranking import Bounds
from fastknn.engines.ivf.refine_codes import NO_REFINE_CODES
from fastknn.engines.ivf.scan import scan_cells
from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import checkpoint, run_spans

# A group gets an origin if the sample has more than `_RANK` of its rows. To measure a smaller one
# whole costs less than the scan does.
_SAMPLE, _RANK = 256, 3
_REACH = 16  # Of an origin, in distances between neighbours of the sample.
_SHELL_BITS = 8  # Rows that are 2^8 times as far from an origin go to other cells.
_P = {L1: 1.0, L2: 2.0, LInf: np.inf}


class FineCells(NamedTuple):
    space: Space
    codec: Codec
    panel: Panel
    terms: RowTerms
    origins: Origins


def _lifted(space: Space, rows: Array) -> Array:
    return in_eights(space.lifted(widened(rows)))


def _gaps(space: Space, lifted: Array, places: Array) -> Array:
    table = np.empty((len(lifted), len(places)))
    fill_gaps(space.metric.norm, lifted, places, in_eights(space.scales), table)
    return table


def _choose_origins(space: Space, sample: Array) -> tuple[Array, Array]:
    """Some of the lifted rows, so that each has one within reach; and how far apart rows are there.

    Those with the nearest neighbours go first, since they need an origin most.
    """
    table = _gaps(space, sample, sample)
    spacings = np.sort(table, axis=1)[:, min(_RANK, len(sample) - 1)] + FINE_UNDERFLOW
    chosen, nearest = [], np.full(len(sample), np.inf)
    for row in np.argsort(spacings):
        if nearest[row] > _REACH * spacings[row]:
            chosen.append(row)
            nearest = np.minimum(nearest, table[row])
    return sample[chosen], spacings[chosen]


def _place(
    space: Space, lifted: Callable[[slice], Array], count: int, origins: Array
) -> tuple[Array, Array]:
    """Each row's nearest origin, and its distance from that."""
    homes, lengths = np.empty(count, np.int64), np.empty(count)

    def place(span: slice) -> None:
        table = _gaps(space, lifted(span), origins)
        homes[span], lengths[span] = table.argmin(axis=1), table.min(axis=1)

    run_spans(place, count, space.width * len(origins), 1, max(1, 2**16 // space.width))
    return homes, lengths


def _cut_cells(homes: Array, lengths: Array) -> tuple[Array, Array]:
    """The rows in order, and where each cell starts. `lengths` are in spacings of their `homes`.

    A cell has one origin and one shell around it, so that outliers lengthen no other's radius.
    """
    shells = np.frexp(1 + lengths)[1] // _SHELL_BITS
    labels = (homes * (shells.max() + 1) + shells).astype(np.int32)
    order, starts = order_rows(labels, labels.max() + 1, np.log1p(lengths).astype(np.float32), 1)
    cuts = [np.arange(start, stop, FLAT_CELL) for start, stop in itertools.pairwise(starts)]
    return order, np.concatenate(cuts)


def build_fine_cells(space: Space, rows: Array, ids: Array) -> FineCells:
    """Over the rows with these `ids`, which may repeat."""
    ids = np.flatnonzero(np.bincount(ids.ravel())).astype(np.int32)

    def lifted(chosen: Array | slice) -> Array:
        return _lifted(space, take(rows, ids[chosen]))

    count, codec = len(ids), codecs_for(space.metric.norm)[-1]
    sample = np.random.default_rng(0).choice(count, min(count, _SAMPLE), replace=False)
    places, spacings = _choose_origins(space, lifted(sample))
    homes, lengths = _place(space, lifted, count, places)
    order, starts = _cut_cells(homes, lengths / spacings[homes])
    radii = np.maximum.reduceat(lengths[order], starts) * _growth(space) + FINE_UNDERFLOW
    origins = Origins(
        places[homes[order[starts]]], radii, in_eights(space.scales), _P[type(space.metric.norm)]
    )
    sizes, cell_of_row = np.diff(starts, append=count), np.empty(count, np.int64)
    cell_of_row[order] = np.arange(len(sizes)).repeat(sizes)

    def points_of(chosen: Array) -> Array:
        points = new_points(len(chosen), space.width)
        embed_in_cells(origins, cell_of_row[chosen], lifted(chosen), points)
        return points

    panel, terms = pack(codec, points_of, order, sizes, np.zeros((len(sizes), space.width)), 1)
    return FineCells(space, codec, panel._replace(ids=ids.take(panel.ids)), terms, origins)


def _growth(space: Space) -> float:
    """The most that float64 can have shortened a length by, as a factor."""
    return 1 + (space.width + 16) * FINE_ROUNDING


def _lift_errors(space: Space, lifted: Array) -> Array:
    """How much the lift's rounding can lengthen each query's gaps. It is 0 without a lift."""
    with np.errstate(over="ignore"):
        shares = space.metric.rounding * _growth(space) * space.scales
        return (np.abs(lifted[:, : space.width] - space.centre) * shares).sum(axis=1)


def _cell_bounds(cells: FineCells, lifted: Array, slacks: Array) -> Array:
    """How far each cell's rows are from each query at least. Its nearest cell gets 0."""
    gaps = _gaps(cells.space, lifted, cells.origins.places)
    bounds = gaps / _growth(cells.space) - cells.origins.radii - slacks[:, None]
    bounds[np.arange(len(bounds)), bounds.argmin(axis=1)] = 0
    with np.errstate(over="ignore"):
        return np.nextafter(bounds.astype(np.float32), -np.inf)


def scan_finely(cells: FineCells, coarse: Batch, queries: Array) -> int:
    """Answer some of the queries of a batch afresh, and return about how many cycles that took."""
    space, codec, collector = cells.space, cells.codec, coarse.collector
    lifted = _lifted(space, collector.queries)
    slacks, terms = _lift_errors(space, lifted), np.empty(len(queries))
    bounds = np.full((len(cells.origins.radii), len(coarse.allowed)), np.nan, np.float32)
    bounds[:, queries] = _cell_bounds(cells, lifted[queries], slacks[queries]).T
    encoded = new_queries(codec, len(queries), cells.panel.origins.shape[1])
    batch = coarse._replace(
        candidates=coarse.candidates._replace(row_codes=NO_REFINE_CODES),
        tile=coarse.tile._replace(panel=cells.panel, terms=cells.terms, queries=encoded),
        encode=partial(encode_queries, codec),
        filter=partial(filter_slab, codec),
        tile_cycles=block_cycles(codec, space.width),
        points=new_points(len(lifted), space.width),
        origins=cells.origins._replace(queries=lifted, slacks=slacks, terms=terms),
        cell_bounds=bounds,
        order=queries,
        rounds=np.array([0.0, 1.0]),
        cell_keys=NO_KEYS,
        patience=np.inf,
        done=0,
        work=0,
    )
    # The slacks and the terms now pay for all that grows with a query's length.
    collector.margins, usual = space.fine_margins()._replace(rounding=0), collector.margins
    forget(collector, queries)
    while scan_cells(Bounds(), batch):
        checkpoint()
    collector.margins = usual
    return batch.work
