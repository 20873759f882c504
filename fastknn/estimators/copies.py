"""Finding the rows that are copies, or near copies, of one observation.

A row that is left out while its copy stays in is predicted too well. So whatever calibrates or
tunes on left-out rows asks `find_copy_groups`, and leaves out whole groups.

Rows that are equal by chance, as in a table of few distinct values, are not copies: new rows will
have such equals too. A sample of the table tells the two apart.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fastknn.estimators.backends.filtering import kept_neighbors
from fastknn.estimators.backends.lookup import Lookup
from fastknn.runtime.arrays import Array
from fastknn.search.index import Index
from fastknn.search.request import Request

# Distances and numbers of the k nearest other rows, for the rows with these ascending numbers.
NearestOthers = Callable[[Array, int], tuple[Array, Array]]

_SAMPLE_ROWS = 256
_FIRST_WIDTH, _MOST_WIDTH = 64, 1024  # Neighbours of a sampled row that are looked at.
_FEWEST_GROUPS = 10  # A larger part of the table is a cluster, not one observation.
_BATCH_NEIGHBORS = 2**20
_LEAST_SHARE = 0.05  # Of rows with a copy. Fewer hardly move a score.
_GAP_RATIOS = (0.4, 0.2, 0.1, 0.01)  # Of the farthest copy's distance to the next row's.
_MOST_DISAGREEMENT = 0.25  # Of copies' targets, as a share of the next row's.


class Lines(NamedTuple):
    """Some rows, each with a line of its nearest others."""

    own: Array
    distances: Array
    rows: Array


_Rule = Callable[[Lines], Array]  # Marks the neighbours that are copies.


class CopySample(NamedTuple):
    """A sample of a table, and the rule for copies that it shows, if any."""

    nearest: NearestOthers
    y: Array  # With one column an output.
    lines: Lines
    rule: _Rule | None

    def groups(self, wanted: Array) -> Array | None:
        """A group number for each row, which the `wanted` rows share with their copies."""
        if self.rule is None:
            return None
        # Twice as far as the sample's copies reach, for the larger groups that it has missed.
        last = np.flatnonzero(self.rule(self.lines).any(axis=0))[-1]
        width, links = int(min(2 * last + 4, self.lines.rows.shape[1])), []
        for own in _batches(wanted, width):
            lines = Lines(own, *self.nearest(own, width))
            line, place = np.nonzero(self.rule(lines))
            links.append((own[line], lines.rows[line, place]))
        ends, size = tuple(np.concatenate(links, axis=1)), len(self.y)
        graph = coo_array((np.ones(len(ends[0]), bool), ends), shape=(size, size))
        return connected_components(graph, directed=False)[1]


def sample_copies(
    nearest: NearestOthers, rows: Array, y: Array, off_grid: bool = False
) -> CopySample | None:
    """Look for copies in a sample. None if the table is too small, or its metric cannot tell.

    Parameters
    ----------
    nearest : callable
        Searches among `rows`. It may fill a line up with NaN distances.
    rows : array of int
        The numbers of the rows that take part.
    y : array with a line for every row number
        Real targets as floats, or class numbers as integers.
    off_grid : bool, default=False
        Where the rows lie on a grid, whether to allow for new rows that do not.
    """
    y = y.reshape(len(y), -1)
    lines = _sample_lines(nearest, rows)
    if lines is None or (lines.distances < 0).any():
        return None
    on_grid, rule = _is_on_grid(lines), None
    if y.dtype.kind == "f" and (off_grid or not on_grid):
        rule = _target_rule(lines, y)
    if rule is None and not on_grid:
        rule = _gap_rule(lines, y)
    return CopySample(nearest, y, lines, rule)


def find_copy_groups(
    nearest: NearestOthers, rows: Array, y: Array, wanted: Array | None = None
) -> Array | None:
    """A group number for each row, which it shares with its copies. None if there are few or none.

    The arguments are those of `sample_copies`. With `wanted`, only those rows' copies are found.
    """
    sample = sample_copies(nearest, rows, y)
    return sample.groups(rows if wanted is None else wanted) if sample else None


def nearest_outside(
    nearest: NearestOthers, groups: Array | None, own: Array, k: int
) -> tuple[Array, Array]:
    """`nearest(own, k)`, without the rows of each one's own group."""
    if groups is None:
        return nearest(own, k)
    distances, rows = np.empty((len(own), k)), np.empty((len(own), k), np.int64)
    # Room for the copies, in powers of two: one large group must not widen every search.
    room = 2 ** np.ceil(np.log2(np.bincount(groups)[groups[own]])).astype(int)
    for extra in np.unique(room).tolist():
        for at in _batches(np.flatnonzero(room == extra), k + extra):
            near, found = nearest(own[at], k + extra - 1)
            outside = groups[found] != groups[own[at], None]
            distances[at], rows[at] = kept_neighbors(near, found, outside, k)
    return distances, rows


def nearest_others_in(index: Index) -> NearestOthers:
    """The search of an index from which no row was removed."""
    return Lookup(index, Request(None, index.n_jobs)).nearest_to


def _batches(rows: Array, width: int) -> list[Array]:
    return np.array_split(rows, min(len(rows), 1 + len(rows) * width // _BATCH_NEIGHBORS))


def _sample_lines(nearest: NearestOthers, rows: Array) -> Lines | None:
    """Lines that reach past the equals of most rows, unless the table is too small for that."""
    most = min(len(rows) // _FEWEST_GROUPS, _MOST_WIDTH)
    if most < 2:
        return None
    # A fixed seed, since exact results must not depend on `random_state`.
    own = np.sort(np.random.default_rng(0).choice(rows, min(len(rows), _SAMPLE_ROWS), False))
    width = min(_FIRST_WIDTH, most)
    while True:
        lines = Lines(own, *nearest(own, width))
        if width == most or np.mean(lines.distances[:, width // 2] == 0) < 0.5:
            return lines
        width = min(4 * width, most)


def _is_on_grid(sample: Lines) -> bool:
    """Whether rows are equal by chance: then some step from a row is about as common as none."""
    tied = np.mean(sample.distances[:, 0] == 0)
    steps = np.where(sample.distances > 0, sample.distances, np.inf).min(axis=1)
    steps = steps[np.isfinite(steps)]
    alike = np.isclose(steps[:, None], steps, rtol=1e-4, atol=0).sum(axis=1).max(initial=0)
    return bool(tied >= _LEAST_SHARE / 2 and alike > max(1, tied * len(steps) / 2))


def _target_rule(sample: Lines, y: Array) -> _Rule | None:
    """Equal real targets mark copies at any distance, if most rows have some, and only nearby."""
    rule = partial(_has_own_target, y)
    near, far = (half.any(axis=1).mean() for half in np.array_split(rule(sample), 2, axis=1))
    return rule if near > 0.5 and far < near / 4 else None


def _has_own_target(y: Array, lines: Lines) -> Array:
    equal = ~np.isnan(lines.distances)
    for column in y.T:
        equal &= column[lines.rows] == column[lines.own, None]
    return equal


def _gap_rule(sample: Lines, y: Array) -> _Rule | None:
    """A gap in the distances marks copies, if chance cannot explain it and their targets agree."""
    dimension = _dimension(sample)
    for ratio in _GAP_RATIOS:
        copies = _before_gap(ratio, sample)
        # Of rows that are scattered at random, about `ratio ** dimension` have a gap.
        beyond_chance = copies[:, 0].mean() >= _LEAST_SHARE + 2 * ratio**dimension
        if beyond_chance and _share_targets(sample, copies, y):
            return partial(_before_gap, ratio)
    return None


def _dimension(sample: Lines) -> float:
    """The table's local dimension, from how much farther twice as many neighbours reach."""
    near, far = sample.distances[:, [sample.rows.shape[1] // 2 - 1, -1]].T
    usable = (near > 0) & (far > near)
    return max(1, 1 / np.median(np.log2(far[usable] / near[usable]))) if usable.any() else 1


def _before_gap(ratio: float, lines: Lines) -> Array:
    """The neighbours up to the last one whose distance is under `ratio` of the next one's."""
    gaps = np.zeros(lines.rows.shape, bool)
    gaps[:, :-1] = lines.distances[:, :-1] < ratio * lines.distances[:, 1:]
    return np.logical_or.accumulate(gaps[:, ::-1], axis=1)[:, ::-1]


def _share_targets(sample: Lines, copies: Array, y: Array) -> bool:
    """Whether the rows before the gaps tell a row's target far better than those after them."""
    lines = np.flatnonzero(copies[:, 0])
    counts = copies[lines].sum(axis=1)
    own, last, following = (
        y[rows]
        for rows in (sample.own[lines], sample.rows[lines, counts - 1], sample.rows[lines, counts])
    )
    if y.dtype.kind == "f":
        inside, outside = (np.square(other - own).sum(axis=0) for other in (last, following))
    else:
        class_sizes = np.bincount(y[:, 0])[own[:, 0]]
        if np.mean(2 * (counts + 1) > class_sizes) > 0.5:  # The gaps lie between whole classes.
            return False
        inside, outside = ((other != own).sum(axis=0) for other in (last, following))
    return bool(outside.any() and (inside <= _MOST_DISAGREEMENT * outside).all())
