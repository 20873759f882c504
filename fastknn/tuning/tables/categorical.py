"""The encoding of a column of text or categories.

A code is a dict of plain values. Its `table` has a line for each of its `levels`, and a last one
for all other levels.
"""

from typing import Any

import numpy as np
from sklearn.preprocessing import TargetEncoder

from fastknn.runtime.arrays import Array
from fastknn.tuning.examples import Examples
from fastknn.tuning.splits import Split
from fastknn.tuning.tables.columns import Column

_MOST_INDICATORS = 24
_LEAST_SHARE = 0.005  # Of the rows, for a level to get an indicator.
_MOST_CLASSES = 8  # That get a column of target means each.
_PRIOR_ROWS = 10.0  # A level's mean target is shrunk as if it had so many more, average rows.
_TARGET_SCALE = 2  # A column that explains a quarter of the target spreads as a standard one.


def fit_levels(column: Column) -> dict[str, Any]:
    """The code that gives each common level an indicator. It knows the levels that repeat."""
    counts = np.bincount(column.values, minlength=len(column.levels))
    # Ties go by name, so that the order of the rows does not matter.
    repeated = np.flatnonzero(counts > 1).tolist()
    known = sorted(repeated, key=lambda at: (-counts[at], str(column.levels[at])))
    levels, present = [column.levels[at] for at in known], np.count_nonzero(counts)
    common = min(_MOST_INDICATORS, int((counts[known] >= _LEAST_SHARE * counts.sum()).sum()))
    if present == 1:
        levels, common = [], 0
    table = np.eye(len(levels) + 1, common, dtype=np.float32)
    if present == common == 2:  # One column holds both, as far apart as two indicators would.
        table = (table[:, :1] - table[:, 1:]) * np.float32(0.5**0.5)
    names = [f"_{'nan' if level is None else level}" for level in levels[: table.shape[1]]]
    return {"names": names, "levels": levels, "table": table, "has_rare": len(levels) > common}


def encode_levels(column: Column, code: dict[str, Any]) -> Array:
    return code["table"][_lines(column, code)]


def wants_target_means(code: dict[str, Any], examples: Examples) -> bool:
    """Means tell rare levels apart, and for real targets they put any levels in order."""
    return code["has_rare"] or (len(code["levels"]) > 2 and not examples.has_classes)


def with_target_means(
    column: Column, code: dict[str, Any], examples: Examples, folds: list[Split]
) -> tuple[dict[str, Any], Array]:
    """`code` with each level's mean target added, and those means for the training rows.

    A training row's mean comes from the other folds, since it would otherwise hold its own target.
    """
    lines, targets = _lines(column, code), examples.target_columns(_MOST_CLASSES)
    targets = targets * (_TARGET_SCALE / (np.sqrt(targets.var(axis=0).sum()) or 1))

    def means(rows: Array | slice) -> Array:
        categories = [np.arange(len(code["table"]))]
        encoder = TargetEncoder(categories, target_type="continuous", smooth=_PRIOR_ROWS)
        table = np.zeros((len(code["table"]), targets.shape[1]), np.float32)
        for at, target in enumerate(targets[rows].T):
            encoder.fit(lines[rows, None], target)
            table[:-1, at] = encoder.encodings_[0][:-1] - encoder.target_mean_
        return table

    out_of_fold = np.zeros(targets.shape, np.float32)
    for train, test in folds:
        out_of_fold[test] = means(train)[lines[test]]
    names = code["names"] + [f"_target{at}" for at in range(targets.shape[1])]
    table = np.hstack([code["table"], means(slice(None))])
    return code | {"names": names, "table": table}, out_of_fold


def _lines(column: Column, code: dict[str, Any]) -> Array:
    """Each row's line in the code's table."""
    lines = {level: line for line, level in enumerate(code["levels"])}
    return np.array([lines.get(level, len(lines)) for level in column.levels])[column.values]
