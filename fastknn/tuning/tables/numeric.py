"""The encoding of a column of numbers or dates.

A code is a dict of plain values, which is all that a pickle needs to hold.
"""

from typing import Any

import numpy as np

from fastknn.runtime.arrays import Array
from fastknn.tuning.examples import Examples
from fastknn.tuning.tables.columns import DATE, Column

# Values are linear up to about this many typical deviations from the median, and logarithmic
# beyond. Normal data hardly notices, while a long tail can no longer squash the other rows.
_LINEAR_DEVIATIONS = 8
_CYCLES = {"day": 86_400.0, "week": 7 * 86_400.0, "year": 365.2425 * 86_400}  # In seconds.


def fit_numbers(column: Column, n_pieces: int) -> dict[str, Any]:
    """The code of a column. Its `names` have one entry an output, and begin with the pieces."""
    known = np.sort(column.values[~np.isnan(column.values)])
    code: dict[str, Any] = {"names": [], "n_pieces": 0, "periods": []}
    code["marks_holes"] = 0 < len(known) < len(column.values)
    if len(known) and known[0] < known[-1]:
        median = known[len(known) // 2]
        width = np.median(np.abs(known[known != median] - median))
        softened = _softened(known, median, width)
        deviation = softened.clip(-2, 2).std()  # Clipped, so that no wild value inflates it.
        edges = _edges(softened / deviation, n_pieces)
        code |= {"median": median, "width": width, "deviation": deviation, "edges": edges}
        code["n_pieces"] = count = len(edges) - 1
        code["names"] += [f"_piece{piece}" for piece in range(count)] if count > 1 else [""]
        for name, period in _CYCLES.items() if column.kind == DATE else ():
            if known[-1] - known[0] > period and np.ptp(known % period):
                code["periods"].append(period)
                code["names"] += [f"_{name}_cos", f"_{name}_sin"]
    code["names"] += ["_missing"] * code["marks_holes"]
    return code


def encode_numbers(column: Column, code: dict[str, Any]) -> Array:
    """The pieces, the place in each cycle, and the mark of a hole. Holes lie at the median."""
    holes, parts = np.isnan(column.values), []
    if code["n_pieces"]:
        softened = _softened(column.values, code["median"], code["width"]) / code["deviation"]
        softened[holes] = 0
        parts += [softened] if code["n_pieces"] == 1 else list(_pieces(softened, code["edges"]))
    for period in code["periods"]:
        angles = 2 * np.pi * (column.values % period) / period
        parts += [np.where(holes, 0, wave(angles)) for wave in (np.cos, np.sin)]
    return np.array(parts + [holes] * code["marks_holes"], np.float32).T


def is_identifier(column: Column, examples: Examples | None) -> bool:
    """Whether a column numbers its rows, and the target does not follow those numbers."""
    values = column.values
    if column.kind == DATE or (values % 1 != 0).any():
        return False
    # Copies of a row share its number.
    rows = slice(None) if examples is None else np.unique(examples.groups, return_index=True)[1]
    values = values[rows]
    order = np.argsort(values)
    steps = np.diff(values[order])
    # Measurements that lie this close together would have some equal pairs by chance.
    if not steps.all() or (steps == 1).sum() < 15:
        return False
    if examples is None:
        return True
    y = examples.target_columns(16)[rows][order]
    y = y - y.mean(axis=0)
    # Without a relation, the correlation of successive targets is within 4 standard errors of 0.
    return bool((y[1:] * y[:-1]).sum() <= 4 * np.square(y).sum() / np.sqrt(len(y)))


def _softened(values: Array, median: float, width: float) -> Array:
    with np.errstate(over="ignore"):
        scaled = (values - median) / width / _LINEAR_DEVIATIONS
    return np.arcsinh(np.maximum(np.minimum(scaled, 1e300), -1e300))  # Quicker than `clip`.


def _pieces(values: Array, edges: Array) -> Array:
    """How much of the way from 0 to each value lies in each piece."""
    low, high = edges[:-1, None], edges[1:, None]
    return values.clip(low, high) - np.clip(0, low, high)


def _edges(ascending: Array, n_pieces: int) -> Array:
    """Where pieces meet. They hold equally many rows, and the outer two have no end."""
    inner = ascending[(ascending > ascending[0]) & (ascending < ascending[-1])]
    knots = inner[len(inner) * np.arange(1, n_pieces) // n_pieces] if len(inner) else []
    return np.array([-np.inf, *np.unique(knots), np.inf])
