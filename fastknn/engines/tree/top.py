"""The top of a large tree, which divides the rows into *parts* that fit in a core's cache.

Its cuts are chosen on a sample, so that all threads can then apply them, each to *chunks* of
consecutive rows. Its node i has the children 8i + 1 to 8i + 8, and the last level is the parts.
"""

import numpy as np

from fastknn.core.rows import widened
from fastknn.core.space import Space
from fastknn.engines.tree.cuts import (
    LEAST_CUT,
    column_length,
    copy_run,
    cut_run,
    longest_run,
    new_columns,
    run_of,
    set_run,
)
from fastknn.engines.tree.shapes import FAN_OUT, Shape, plane_heights
from fastknn.runtime.arrays import Array, Array1, Array2, Array3, aligned
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.records import EMPTY, Record
from fastknn.runtime.simd.lanes import lane
from fastknn.runtime.simd.memory import item, line_of, put, values_of
from fastknn.runtime.threads import run_spans

_LEAST_PART_VALUES, _LEAST_PART_ROWS = 10_000, 256
_CHUNK_VALUES, _LEAST_CHUNK = 2**16, 4096
_SAMPLE_A_PART = 48


class Cuts(Record):
    """For each child of the top, the cut that makes it. A first child needs none."""

    divided: Array1[np.int64]  # The elder sibling that is cut in two.
    normals: Array2[np.float32]
    columns: Array2[np.int64]  # The span of the normal that counts.
    offsets: Array1[np.float32]


class Chunks(Record):
    """The points of each chunk, by part. Both arrays are empty if the tree has no top."""

    points: Array3[np.float32] = EMPTY  # (chunk, column, point)
    runs: Array3[np.int32] = EMPTY  # (chunk, part, 3)


def part_count(count: int, width: int) -> int:
    """One stands for no top at all."""
    most = min(count * (width + 1) // _LEAST_PART_VALUES, count // _LEAST_PART_ROWS)
    return FAN_OUT**2 if most >= FAN_OUT**2 else FAN_OUT if most >= FAN_OUT else 1


@kernel
def number_points(columns: Array, at: int, first: int, count: int) -> None:
    ids, start = values_of(columns, np.int32), columns.size - columns.shape[1] + at
    for point in range(count):
        put(ids, start + point, first + point)


def enter_rows(space: Space, rows: Array, span: slice, columns: Array, at: int) -> None:
    """Write the points and the ids of some rows, from the place `at` of each column."""
    space.embed_by_column(widened(rows[span]), columns, at)
    number_points(columns, at, span.start, span.stop - span.start)


@helper
def _cut_short_run(source: Array, target: Array, start: int, count: int, plane: tuple) -> int:
    normal, low, high, offset = plane
    left, right = start, start + count
    for at in range(start, start + count):
        below = lane(plane_heights(source, at, normal, low, high), 0) <= offset
        copy_run(source, at, target, left if below else right - 1, 1)
        left, right = left + below, right - (not below)
    return left - start


@kernel
def cut_chunk(
    shape: Shape, cuts: Cuts, chooses: bool, front: Array, back: Array, count: int, runs: Array
) -> None:
    """Fill `runs`, for each node of the top and each part. If it `chooses`, it fills `cuts` too."""
    set_run(runs, 0, 0, count, 0)
    for new in range(1, len(runs)):
        eldest = new - (new - 1) % FAN_OUT
        if new == eldest:
            start, count, in_back = run_of(runs, new // FAN_OUT)
            set_run(runs, new, start, count, in_back)
            continue
        if chooses:
            put(cuts.divided, new, longest_run(runs, eldest, new))
        old, normal = item(cuts.divided, new), line_of(cuts.normals, new, len(front) - 1)
        start, count, in_back = run_of(runs, old)
        source, target = (back, front) if in_back else (front, back)
        if chooses and count >= LEAST_CUT:
            cuts.columns[new, 0], cuts.columns[new, 1], cuts.offsets[new] = shape.choose_plane(
                source, start, count, normal
            )
        plane = normal, cuts.columns[new, 0], cuts.columns[new, 1], cuts.offsets[new]
        if count >= LEAST_CUT:
            below = cut_run(source, start, target, start, count, plane)
        else:
            below = _cut_short_run(source, target, start, count, plane)
        set_run(runs, old, start, below, 1 - in_back)
        set_run(runs, new, start + below, count - below, 1 - in_back)
    for part in range(len(runs) // FAN_OUT, len(runs)):
        start, count, in_back = run_of(runs, part)
        if in_back:
            copy_run(back, start, front, start, count)


def divide_rows(rows: Array, space: Space, shape: Shape, parts: int, n_jobs: int | None) -> Chunks:
    count, width, nodes = len(rows), space.width, (FAN_OUT * parts - 1) // (FAN_OUT - 1)
    length = min(count, max(_CHUNK_VALUES // (width + 1), _LEAST_CHUNK))
    points = aligned((-(-count // length), width + 1, column_length(length)))
    runs = np.empty((len(points), nodes, 3), np.int32)
    # A cut that is never chosen has a zero normal, and so leaves all points on its first side.
    cuts = Cuts(
        np.zeros(nodes, np.int64),
        np.zeros((nodes, width), np.float32),
        np.zeros((nodes, 2), np.int64),
        np.zeros(nodes, np.float32),
    )
    sample = rows[:: count // (_SAMPLE_A_PART * parts) | 1]  # Odd, since rows often alternate.
    front, back = (new_columns(len(sample), width) for _ in range(2))
    enter_rows(space, sample, slice(0, len(sample)), front, 0)
    cut_chunk(shape, cuts, True, front, back, len(sample), runs[0])

    def cut(span: slice) -> None:
        back = new_columns(length, width)
        for chunk in range(span.start, span.stop):
            own = slice(chunk * length, min((chunk + 1) * length, count))
            enter_rows(space, rows, own, points[chunk], 0)
            cut_chunk(shape, cuts, False, points[chunk], back, own.stop - own.start, runs[chunk])

    run_spans(cut, len(points), 2 * length * (width + 1) * (2 + parts.bit_length()), n_jobs)
    return Chunks(points, np.ascontiguousarray(runs[:, -parts:]))


@helper
def gather_part(chunks: Chunks, part: int, columns: Array, to: int) -> None:
    for chunk in range(len(chunks.points)):
        start, count, _ = run_of(chunks.runs, chunk * chunks.runs.shape[1] + part)
        copy_run(chunks.points[chunk], start, columns, to, count)
        to += count
