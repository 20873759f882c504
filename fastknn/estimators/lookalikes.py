"""Near copies that noise has mixed in with other neighbours, so that only their targets show them.

No gap sets them apart, and they form no groups. So a row that calibrates an interval is predicted
without its lookalikes: those of its nearest rows whose targets are as near to its own as a copy's.
Some are so by chance, which widens the intervals a little.
"""

from typing import NamedTuple

import numpy as np

from fastknn.estimators.copies import CopySample
from fastknn.runtime.arrays import Array

# A share of far rows, and how many times as often near rows must agree as closely as those do.
# Rough real targets, such as those of census blocks by place, reach about three quarters of it.
_ENRICHMENTS = ((0.15, 2.6), (0.05, 4.5))
_DEPTHS = (8, 4, 2, 1)  # How many rows count as near.
_MOST_CHANCE = 0.3  # The share of unrelated rows that may pass for lookalikes.
_MOST_DECLINE = 1.25  # Of agreement, from the second quarter of a line to its far half.


class Lookalikes(NamedTuple):
    """The rows among the `depth` nearest whose targets lie within `tolerance` of the row's own."""

    targets: Array
    depth: int
    tolerance: float

    def marks(self, own: Array, rows: Array, places: Array) -> Array:
        """Whether `rows`, at these `places` in their lines, are lookalikes of the rows `own`."""
        return (places < self.depth) & (_differences(self.targets, own, rows) <= self.tolerance)


def find_lookalikes(sample: CopySample) -> Lookalikes | None:
    """What marks a lookalike, by the copies that the `sample` shows. None if it shows none."""
    (own, distances, rows), width = sample.lines, sample.lines.rows.shape[1]
    targets = sample.y / np.maximum(np.ptp(sample.y[own], axis=0), np.finfo(float).tiny)
    differences = _differences(targets, own[:, None], rows)
    differences[np.isnan(distances)] = np.inf
    if width < 8 or not differences.any() or not _levels_off(differences):
        return None
    copies = sample.rule(sample.lines) if sample.rule else _too_alike(distances, differences)
    if copies is None:
        return None
    if sample.rule and not _quantile(differences[copies], 0.25):
        return None  # The targets were copied exactly, and the groups hold such rows.
    # The copies that stand out are the nearer and more alike ones, so go well beyond them.
    by_chance = _quantile(differences[:, width // 2 :], _MOST_CHANCE)
    tolerance = min(4 * _quantile(differences[copies], 0.5), by_chance).item()
    depth = 3 * (_quantile(np.nonzero(copies)[1], 0.9).item() + 1)
    return Lookalikes(targets, depth, tolerance)


def _differences(targets: Array, own: Array, rows: Array) -> Array:
    gaps = (np.abs(column[rows] - column[own]) for column in targets.T)
    return sum(gaps, np.zeros(rows.shape))


def _quantile(values: Array, level: float, axis: int | None = None) -> Array:
    """The lower quantile, with NaN last. Sorting is quicker here than `numpy.quantile`."""
    ordered = np.sort(values, axis)
    return ordered[..., [int(level * (ordered.shape[-1] - 1))]]


def _too_alike(distances: Array, differences: Array) -> Array | None:
    """Marks near rows whose targets agree far better than a smooth function and noise explain.

    Under those, a squared difference grows along a line with the squared distance. The farther
    rows give that line, and so say what to expect of the nearest.
    """
    width = distances.shape[1]
    middle, far = slice(width // 8, width // 3), slice(width // 2, None)
    resolution = differences.min(where=differences > 0, initial=np.inf)  # Of rounded targets.
    with np.errstate(all="ignore"):  # NaN agrees with nothing.
        squares = np.maximum(differences, resolution) ** 2
        squares /= _quantile(squares[:, far], 0.5, axis=1)
        spans = (distances / distances[:, -1:]) ** 2
        rise, run = (
            _quantile(a[:, far], 0.5) - _quantile(a[:, middle], 0.5) for a in (squares, spans)
        )
        slope = np.clip(rise / run, 0, 1 / _quantile(spans[:, far], 0.5))
        surprise = squares / (1 + slope * (spans - _quantile(spans[:, far], 0.5)))
    surprise[distances == 0] = np.inf  # Equal rows are left to the rules for groups.
    for share, enrichment in _ENRICHMENTS:
        agrees = surprise < _quantile(surprise[:, far], share)
        for depth in _DEPTHS:
            if agrees[:, :depth].mean() > enrichment * share:
                return agrees & (np.arange(width) < depth)
    return None


def _levels_off(differences: Array) -> bool:
    """Whether agreement ends with the nearest rows. On a function's flat parts it goes on."""
    width = differences.shape[1]
    agrees = differences <= _quantile(differences[:, width // 2 :], 0.2, axis=1)
    middle, far = agrees[:, width // 4 : width // 2], agrees[:, width // 2 :]
    return bool(middle.mean() < _MOST_DECLINE * far.mean())
