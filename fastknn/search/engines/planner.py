"""Choosing an engine and its filters, from a sample of the rows, by counting work."""

import math

import numpy as np

from fastknn.kernels.jit import Array, frozen
from fastknn.kernels.norms import Squares
from fastknn.kernels.sketch import Sketches
from fastknn.kernels.split import Balls, Boxes
from fastknn.kernels.walk import Tree
from fastknn.search.engines.cells import Cells, default_filter, plain_cells
from fastknn.search.engines.clustering import cluster_cells
from fastknn.search.engines.copies import find_copies, lowest_copies
from fastknn.search.engines.head import Head, make_head, one_blas_thread, principal_axes, widen
from fastknn.search.engines.space import Space, embed, fit_space
from fastknn.search.engines.structure import Settings, Structure
from fastknn.search.engines.tree import build_tree
from fastknn.search.metrics import Metric


def choose_head(rows: Array, metric: Metric, space: Space, rng: np.random.Generator) -> Head | None:
    width = len(space.centre)
    if width < 48 or len(rows) < 4096 or not isinstance(metric.norm, Squares):
        return None
    sample = embed(rows[rng.choice(len(rows), 2048, replace=False)], metric, space)[:2048, :width]
    size = min(128, width // 32 * 16)
    with one_blas_thread():
        return make_head(principal_axes(sample, size, rng), rng)


def _renumbered(engine: Tree | Cells, rows: Array) -> Tree | Cells:
    """An engine that was built on the chosen `rows`, with their numbers for its ids."""
    if isinstance(engine, Tree):
        return engine._replace(ids=frozen(rows.take(engine.ids)))
    panel, sketches = (
        engine.panel._replace(ids=frozen(rows.take(engine.panel.ids))),
        engine.sketches,
    )
    if engine.head is not None:
        spaced = [np.zeros((rows[-1] + 1, array.shape[1]), array.dtype) for array in sketches]
        spaced[0][rows], spaced[1][rows] = sketches
        sketches = Sketches(*map(frozen, spaced))
    return engine._replace(panel=panel, sketches=sketches)


def build_structure(
    rows: Array, metric: Metric, settings: Settings, n_jobs: int | None
) -> Structure:
    rng = np.random.default_rng(settings.seed)
    copies = find_copies(rows, rng)
    if len(copies):
        lowest = lowest_copies(copies)
        rows = frozen(rows.take(lowest, axis=0))
    space, algorithm = fit_space(rows, metric), settings.algorithm
    if algorithm == "auto":
        algorithm = (
            "kd_tree" if len(space.centre) <= 16 else "kmeans" if len(rows) > 4096 else "brute"
        )
    engine: Tree | Cells
    if algorithm == "kmeans":
        head = choose_head(rows, metric, space, rng)
        clusters = settings.n_clusters or max(1, math.isqrt(len(rows)) // 2)
        plan = (clusters, default_filter(metric.norm), head)
        engine = cluster_cells(rows, metric, space, plan, rng, n_jobs)
        if head is not None:
            space = space._replace(margins=widen(space.margins, head))
    elif algorithm == "brute":
        engine = plain_cells(rows, metric, space, default_filter(metric.norm), n_jobs)
    else:
        shape = Boxes() if algorithm == "kd_tree" else Balls()
        engine = build_tree(rows, metric, space, shape, n_jobs)
    if len(copies):
        engine = _renumbered(engine, lowest)
    return Structure(algorithm, settings.seed, space, copies, engine)
