"""The ways to build a scan, and the work that each would take."""

import math
from functools import partial

import numpy as np

from fastknn.cluster.assignment import assignment_cycles
from fastknn.core.codecs.choice import codecs_for
from fastknn.core.codecs.codec import Codec
from fastknn.core.codecs.float32 import Products
from fastknn.core.norms import L2
from fastknn.core.tables import distance_table, product_table
from fastknn.engines.costs import COSTS, TYPICAL_K, Work, expected_queries, total_cycles
from fastknn.engines.engine import BuildTask, Plan
from fastknn.engines.ivf.build import ITERATIONS, ROWS_A_CENTRE, flat_cells, kmeans_cells
from fastknn.engines.ivf.engine import IvfEngine
from fastknn.engines.ivf.pca import principal_axes
from fastknn.engines.ivf.pca_prefix import PcaPrefix, make_prefix
from fastknn.engines.ivf.projection import rounding_share
from fastknn.engines.survey import PROBES, Probes, Survey, sample_points
from fastknn.runtime.arrays import Array, padded
from fastknn.runtime.cpu import HAS_AVX2
from fastknn.runtime.simd.vector import TILE_ROWS

_BYTES_ERROR = 1.03  # A prefix in bytes lets through rows up to about so many radii away.
_FAR = 5  # A group is far from the origin at so many times its own size.
_FIRST_AXES, _MOST_AXES = 160, 640
_LEAST_RETURN = 3  # What a PCA could gain at best, over its cost.
_LEAST_VARIANCE = 0.5  # If the first axes hold less than this share, more of them will not help.


def plan_flat(task: BuildTask, survey: Survey, to_beat: float) -> list[Plan]:
    """A scan of all rows, with each codec."""
    if not task.has_space:
        return []
    count, width = survey.rows, survey.width
    building = Work(scan_builds=1, packed_rows=count, packed_values=count * width)
    plans = []
    for codec in codecs_for(task.metric.norm):
        tile_cycles = count * width * codec.cycles_a_value
        if _least_cycles(count, tile_cycles + count * COSTS.tile_rows) >= to_beat:
            continue
        measured = _improvements(count) + _blurred(survey, codec)
        querying = Work(
            cycles=tile_cycles,
            scan_queries=1,
            tile_rows=count,
            measured_rows=measured,
            measured_values=measured * width,
        )
        build = partial(_flat_engine, task, codec)
        plans.append(Plan(f"brute, {codec.name}", building, querying, build))
    return plans


def plan_ivf(task: BuildTask, survey: Survey, to_beat: float) -> list[Plan]:
    """k-means cells: of whole points with each codec, and of a PCA prefix if that could win."""
    if not task.has_space:
        return []
    routing = _cluster_count(task) * COSTS.routed_cells
    if _least_cycles(survey.rows, routing) + COSTS.clusterings >= to_beat:
        return []
    norm, count = task.metric.norm, survey.rows
    plans = [_whole_plan(task, survey, codec) for codec in codecs_for(norm)]
    if survey.probes is None or not isinstance(norm, L2) or 3 * survey.width // 4 < TILE_ROWS:
        return plans
    shortest = TILE_ROWS
    for most in _axes_to_try(survey):
        to_beat = min(to_beat, *(plan.cycles(count) for plan in plans))
        # At best, the shortest prefix passes only the neighbours. Finding out must cost far less.
        gain = to_beat - total_cycles(*_prefix_work(task, survey, shortest, TYPICAL_K), count)
        if gain < _LEAST_RETURN * _pca_cycles(survey, most):
            break
        sample = sample_points(task.rows, task.space, _pca_rows(count), task.rng, task.n_jobs)
        axes, variance = principal_axes(sample, most, task.rng, task.n_jobs)
        size, plan = _best_prefix(task, survey, survey.probes, axes)
        plans.append(plan)
        has_enough_axes = size <= most - TILE_ROWS and plan.cycles(count) < to_beat
        if has_enough_axes or variance < _LEAST_VARIANCE:
            break
        shortest = most
    return plans


def _least_cycles(count: int, scanning: float) -> float:
    """A floor under every plan here whose queries scan for so long. It spares pricing them."""
    querying = COSTS.scan_queries + TYPICAL_K * COSTS.measured_rows + scanning
    return COSTS.scan_builds + count * COSTS.packed_rows + expected_queries(count) * querying


def _flat_engine(task: BuildTask, codec: Codec) -> IvfEngine:
    return IvfEngine(flat_cells(task, codec))


def _cluster_count(task: BuildTask) -> int:
    """A cell costs a query as much as a hundred rows do, and more on narrow rows. In other norms
    than the Euclidean, cells do little but put near rows first."""
    count, width = len(task.rows), task.space.width
    divisor = 8 if not isinstance(task.metric.norm, L2) else 4 if width < 96 else 2
    return task.n_clusters or max(1, math.isqrt(count) // divisor)


def _improvements(rows: float) -> float:
    """How many of so many rows, in random order, are among the nearest when they are met."""
    return TYPICAL_K * (1 + math.log(1 + rows / TYPICAL_K))


def _blurred(survey: Survey, codec: Codec) -> float:
    """How many rows too many a codec lets through.

    Bytes blur distances that are all alike, and short columns beside a long one. Two near points'
    squared lengths in a cell add up to about one and a half times their squared distance.
    """
    if not codec.relative_error:
        return 0
    charge = 1.5 * survey.error_share(codec)
    return survey.rows_within(max(1 - charge, 0.01) ** -0.5) - survey.rows_within(1)


def _cell_work(task: BuildTask, survey: Survey, codec: Codec, columns: int) -> tuple[Work, Work]:
    """Of building and querying cells of so many `columns`, up to the rows that pass the tile."""
    count, clusters = survey.rows, _cluster_count(task)
    # Cells are ruled out from two or three radii on. Their bounds are Euclidean, and so weaker
    # in other norms.
    farther = 1 if codec.is_euclidean else math.sqrt(survey.dimensions)
    scanned = (survey.rows_within(2 * farther) + survey.rows_within(3 * farther)) / 2
    scanned = min(count, scanned + count / clusters)
    assigned = count + ITERATIONS * min(count, ROWS_A_CENTRE * clusters)
    building = Work(
        scan_builds=1,
        clusterings=1,
        packed_rows=count,
        packed_values=count * columns,
        assignment_cycles=assigned * assignment_cycles(clusters, columns),
    )
    querying = Work(
        cycles=scanned * columns * codec.cycles_a_value,
        scan_queries=1,
        routed_cells=clusters,
        visited_cell_values=clusters * scanned / count * (columns + 2 * TILE_ROWS),
        tile_rows=scanned,
    )
    return building, querying


def _whole_plan(task: BuildTask, survey: Survey, codec: Codec) -> Plan:
    building, querying = _cell_work(task, survey, codec, survey.width)
    # Near cells come first, so few rows but those nearby are ever among the nearest.
    measured = _improvements(survey.rows_within(1.5)) + _blurred(survey, codec)
    querying = querying._replace(measured_rows=measured, measured_values=measured * survey.width)

    def build() -> IvfEngine:
        return IvfEngine(kmeans_cells(task, _cluster_count(task), codec, None))

    return Plan(f"kmeans, {codec.name}", building, querying, build)


def _prefix_work(task: BuildTask, survey: Survey, size: int, passing: float) -> tuple[Work, Work]:
    """Of building and querying, for a prefix that lets so many rows through."""
    count, width, codec = survey.rows, survey.width, codecs_for(L2())[0]
    building, querying = _cell_work(task, survey, codec, size)
    building = building._replace(projected_values=count * width * size, coded_values=count * width)
    refined = passing + _improvements(survey.rows_within(1.5))
    querying = querying._replace(
        projected_values=width * size,
        coded_values=width,
        refined_rows=refined,
        refined_values=refined * width,
        measured_rows=TYPICAL_K,
        measured_values=TYPICAL_K * width,
    )
    return building, querying


def _axes_to_try(survey: Survey) -> list[int]:
    """Axes cost more than their number, so very wide rows first try whether a few are enough."""
    width = survey.width
    if survey.dimensions > width / 2:  # As a sample shows for rows that fill all their columns.
        return []
    if width // 2 <= 1.25 * _FIRST_AXES:
        return [3 * width // 4]
    return [_FIRST_AXES, min(width // 2, _MOST_AXES)]


def _pca_rows(count: int) -> int:
    return min(max(count // 24, 1024), 4096, count)


def _pca_cycles(survey: Survey, axes: int) -> float:
    """Of finding the axes, and of trying them on the survey's probes. All is in float32."""
    values = 4 * _pca_rows(survey.rows) * survey.width * axes + 20 * axes**3
    return COSTS.clusterings + 1.5 * values * Products.cycles_a_value


def _best_prefix(task: BuildTask, survey: Survey, probes: Probes, axes: Array) -> tuple[int, Plan]:
    """The cheapest number of leading `axes`, and its plan."""
    queries, others = (
        product_table(points, axes, task.n_jobs) for points in (probes.queries, probes.others)
    )
    squares, works = np.zeros((len(queries), len(others)), np.float32), {}
    for size in range(TILE_ROWS, len(axes) + 1, TILE_ROWS):
        added = slice(size - TILE_ROWS, size)
        squares += distance_table(queries[:, added], others[:, added])
        passing = survey.rows * probes.share_within(squares, _BYTES_ERROR)
        works[size] = _prefix_work(task, survey, size, passing)
    size = min(works, key=lambda size: total_cycles(*works[size], survey.rows))

    def build() -> IvfEngine:
        prefix, codec = _shaped_prefix(probes, axes[:size], task.rng), codecs_for(L2())[0]
        return IvfEngine(kmeans_cells(task, _cluster_count(task), codec, prefix))

    return size, Plan("kmeans, PCA prefix", *works[size], build)


def _shaped_prefix(probes: Probes, axes: Array, rng: np.random.Generator) -> PcaPrefix:
    size, width = axes.shape
    if _has_far_group(np.vstack([probes.queries, probes.others])):
        return make_prefix(axes, size, False, rng)
    # Centres differ mostly along the leading axes, so those alone give as good cells. But bytes
    # hold the other columns with no centre taken off, so they must be short.
    clustered = padded(min(size // 2, max(48, size // 3)), TILE_ROWS)
    projected = product_table(probes.queries, axes)
    while clustered < size and _radii_long(probes, projected[:, clustered:]) > 0.8:
        clustered += TILE_ROWS
    # 16 bits must add next to nothing to the prune radius. On NEON, float32 is the quicker.
    short = HAS_AVX2 and rounding_share(width) * _radii_long(probes, probes.queries) < 0.002
    return make_prefix(axes, clustered, short, rng)


def _radii_long(probes: Probes, parts: Array) -> float:
    """How many radii long a part of a query is, on the long side."""
    squares = np.einsum("ij,ij->i", parts, parts) / (
        probes.squared_radii[:, 0].astype(float) + 1e-60
    )
    return float(np.sort(squares)[3 * len(squares) // 4]) ** 0.5


def _has_far_group(points: Array) -> bool:
    """Whether some points lie close together, and many times as far from the origin.

    Such a group may be too small to have a probe, so this starts from the longest points.
    """
    squares = np.einsum("ij,ij->i", points, points)
    order = np.argsort(-squares)
    table = distance_table(points[order[:PROBES]], points[order[: 4 * PROBES]])
    second_nearest = np.partition(table, 2, axis=1)[:, 2]
    return bool((squares[order[:PROBES]] > _FAR**2 * second_nearest).any())
