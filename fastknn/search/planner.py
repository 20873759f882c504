"""Choosing an engine and its filters by counting work on a sample, and building the choice.

Costs are in cycles a query, with a share of the build in each. They were fitted to timings of
tables, noise, clusters, curved surfaces and images, and need only be right near a crossover, where
the choice matters least.
"""

import math

import numpy as np

from fastknn.core.codecs.codec import Codec, Int8
from fastknn.core.codecs.float32 import Products
from fastknn.core.duplicates import find_duplicates, lowest_copies
from fastknn.core.metrics import Metric
from fastknn.core.norms import L1, L2, Norm
from fastknn.core.space import Space, fit_space, padded
from fastknn.engines.ivf.build import cluster_cells
from fastknn.engines.ivf.cells import Cells, default_codec, plain_cells
from fastknn.engines.ivf.pca import principal_axes
from fastknn.engines.ivf.pca_prefix import PcaPrefix, make_prefix, widen
from fastknn.engines.ivf.projection import rounding_share
from fastknn.engines.survey import FEWEST_ROWS, Survey, sample_points
from fastknn.engines.tree.build import Balls, Boxes
from fastknn.engines.tree.engine import build_tree
from fastknn.engines.tree.walk import Tree
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.jit import HAS_AVX2
from fastknn.search.structure import Settings, Structure

_ALWAYS_TREE = 4  # Up to this width, no data makes a tree look at many rows.
_FEWEST_CLUSTERED = 4096
_FEWEST_FOR_HEAD = 8192
_WIDE = 48  # Narrower rows gain nothing from a head, and bytes never blur them.


def _rows_a_query(count: int) -> float:
    """How many rows' building each query pays for. The queries are unknown, so this is a guess."""
    return max(3, count / 15_000)


def _row_cost(kind: Codec, width: int) -> float:
    return 0.3 + width / (52 if isinstance(kind, Int8) else 13)


def _scanned_rows(survey: Survey, norm: Norm) -> float:
    """Cells are ruled out beyond about three reaches, and hardly at all in other norms."""
    return survey.rows_within(3) if isinstance(norm, L2) else survey.rows


def _tree_wins(survey: Survey, norm: Norm) -> bool:
    count, width = survey.rows, survey.width
    # Boxes fit worse where many columns share few dimensions, and worse around a diamond.
    reaches = (2.3 + 0.1 * width / survey.dimensions) * (1.2 if isinstance(norm, L1) else 1)
    tree = 1200 + survey.rows_within(reaches) * (width + 6) / 2
    cells = 6500 + count / 16 + _scanned_rows(survey, norm) * _row_cost(default_codec(norm), width)
    return tree - cells < (700 - 30 * width) * _rows_a_query(count)


def _whole_filter(survey: Survey) -> tuple[Codec, float]:
    """The cheaper Euclidean filter on whole points, and its cost.

    Bytes blur distances that are all alike, and short columns beside a long one.
    """
    scanned, usual = _scanned_rows(survey, L2()), default_codec(L2())
    floats = scanned * _row_cost(Products(), survey.width)
    cost = scanned * _row_cost(usual, survey.width) + survey.rows_blurred() * survey.width / 2
    return (usual, cost) if cost < floats else (Products(), floats)


def _placing_cost(survey: Survey, columns: int) -> float:
    """Of finding each row's cell by so many columns."""
    clusters = _cluster_count(survey.rows, survey.width, L2())
    return _rows_a_query(survey.rows) * columns * clusters / 14


def _prefix_costs(survey: Survey, axes: Array) -> dict[int, float]:
    """The cost of each size of head."""
    width, built, kind = survey.width, _rows_a_query(survey.rows), default_codec(L2())
    scanned = _scanned_rows(survey, L2())
    sizes = range(16, len(axes) + 1, 16)
    return {
        size: scanned * _row_cost(kind, size)
        + passing * (180 + width / 5)
        + built * width * (size / 14 + 2)
        + _placing_cost(survey, size)
        for size, passing in zip(sizes, survey.rows_passing(axes, list(sizes)), strict=True)
    }


def _shape_prefix(survey: Survey, axes: Array, rng: np.random.Generator) -> PcaPrefix:
    size = len(axes)
    if survey.has_far_group():
        return make_prefix(axes, size, False, rng)
    # Centres differ mostly along the leading axes, so those alone give as good cells. But bytes
    # hold the other columns with no centre taken off, so they must be short.
    clustered = padded(min(size // 2, max(48, size // 3)), 16)
    while clustered < size and survey.length(axes[clustered:]) > 0.8:
        clustered += 16
    # 16 bits must add next to nothing to the reach.
    short = HAS_AVX2 and rounding_share(survey.width) * survey.length() < 0.002
    return make_prefix(axes, clustered, short, rng)


def _choose_prefix(
    survey: Survey, sample: Array, to_beat: float, rng: np.random.Generator, n_jobs: int | None
) -> PcaPrefix | None:
    count, width = survey.rows, survey.width
    # Axes cost more than their number, so wide rows first try whether a few are enough.
    for most in (3 * width // 4,) if width <= 400 else (160, min(width // 2, 640)):
        axes, variance = principal_axes(sample, most, rng, n_jobs)
        costs = _prefix_costs(survey, axes)
        size = min(costs, key=costs.__getitem__)
        if (
            (size <= most - 16 and costs[size] < to_beat)
            or variance < 0.5
            or count < 4 * _FEWEST_FOR_HEAD
        ):
            break
    return _shape_prefix(survey, axes[:size], rng) if costs[size] < to_beat else None


def _cluster_count(count: int, width: int, norm: Norm) -> int:
    """A cell costs a query as much as a hundred rows do, and more on narrow rows. In other norms
    than the Euclidean, cells do little but put near rows first."""
    return max(1, math.isqrt(count) // (8 if not isinstance(norm, L2) else 4 if width < 96 else 2))


def _plan(
    rows: Array,
    metric: Metric,
    space: Space,
    algorithm: str,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> tuple[str, Codec, PcaPrefix | None]:
    count, width, auto = len(rows), len(space.centre), algorithm == "auto"
    kind, head = default_codec(metric.norm), None
    if auto and (width <= _ALWAYS_TREE or count < FEWEST_ROWS):
        return "kd_tree" if width <= 2 * _ALWAYS_TREE else "brute", kind, head
    if auto and count < _FEWEST_CLUSTERED and _WIDE <= width < 10 * _WIDE:
        return "brute", kind, head  # A survey would cost more than any other choice could save.
    if not auto and (algorithm.endswith("tree") or count < FEWEST_ROWS or width < _WIDE):
        return algorithm, kind, head
    survey = Survey(rows, metric, space, rng)
    if auto and _tree_wins(survey, metric.norm):
        return "kd_tree", kind, head
    is_noise = survey.rows_within(2) > 0.9 * count
    if isinstance(metric.norm, L2) and width >= _WIDE:
        whole, cost = _whole_filter(survey)
        if not is_noise:  # In clusters, a survey flatters heads: they must win clearly.
            cost = 0.85 * (cost + _placing_cost(survey, width))
        if algorithm != "brute" and count >= _FEWEST_FOR_HEAD:
            sample = sample_points(rows, metric, space, min(max(count // 24, 1024), 4096), rng)
            head = _choose_prefix(survey, sample[:, :width], cost, rng, n_jobs)
        kind = whole if head is None else kind
    if auto:
        # Clusters repay their making if they rule rows out, or meet the near ones first.
        algorithm = (
            "brute" if (is_noise and head is None) or count < _FEWEST_CLUSTERED else "kmeans"
        )
    return algorithm, kind, head


def _renumbered(engine: Tree | Cells, rows: Array) -> Tree | Cells:
    """An engine that was built on the chosen `rows`, with their numbers for its ids."""
    if isinstance(engine, Tree):
        return engine._replace(ids=frozen(rows.take(engine.ids)))
    panel, sketches = engine.panel, engine.sketches
    if engine.head is not None:
        spaced = np.zeros((rows[-1] + 1, sketches.shape[1]), sketches.dtype)
        spaced[rows] = sketches
        sketches = frozen(spaced)
    return engine._replace(
        panel=panel._replace(ids=frozen(rows.take(panel.ids))), sketches=sketches
    )


def build_structure(
    rows: Array, metric: Metric, settings: Settings, n_jobs: int | None
) -> Structure:
    """Plan and build the search over `frozen` rows. Threads do not change the outcome."""
    rng = np.random.default_rng(settings.seed)
    next_copy = find_duplicates(rows, rng)
    if len(next_copy):
        lowest = lowest_copies(next_copy)
        rows = frozen(rows.take(lowest, axis=0))
    space = fit_space(rows, metric)
    algorithm, kind, head = _plan(rows, metric, space, settings.algorithm, rng, n_jobs)
    engine: Tree | Cells
    if algorithm == "kmeans":
        clusters = settings.n_clusters or _cluster_count(len(rows), rows.shape[1], metric.norm)
        engine = cluster_cells(rows, metric, space, (clusters, kind, head), rng, n_jobs)
    elif algorithm == "brute":
        engine = plain_cells(rows, metric, space, kind, n_jobs)
    else:
        engine = build_tree(
            rows, metric, space, Boxes() if algorithm == "kd_tree" else Balls(), n_jobs
        )
    if head is not None:
        space = space._replace(margins=widen(space.margins, head))
    if len(next_copy):
        engine = _renumbered(engine, lowest)
    return Structure(algorithm, settings.seed, space, next_copy, engine)
