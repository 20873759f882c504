"""What a learner knows of its training rows besides their columns, and how it holds rows out."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.utils import column_or_1d

from fastknn.estimators.copies import find_copy_groups, nearest_others_in
from fastknn.estimators.labels import as_targets, encode_labels, real_targets
from fastknn.estimators.voting.weighting import checked_sample_weight
from fastknn.runtime.arrays import Array
from fastknn.search.index import Index
from fastknn.tuning.splits import Split, group_numbers

N_FOLDS = 5


class Examples(NamedTuple):
    """Each array has one entry a row."""

    y: Array  # Class numbers as integers, or values as floats.
    weights: Array
    groups: Array  # The rows of a group are always on the same side of a split.

    @property
    def has_classes(self) -> bool:
        return self.y.dtype.kind != "f"

    def take(self, rows: Array) -> Examples:
        return Examples(*(part[rows] for part in self))

    def standard_values(self) -> Array:
        """Values with mean 0 and variance 1, as far as they vary."""
        y = self.y / (np.abs(self.y).max() or 1)  # So that no square overflows.
        return (y - y.mean()) / (y.std() or 1)

    def target_columns(self, most: int) -> Array:
        """The standard values as one column, or an indicator for each of the commonest classes."""
        if not self.has_classes:
            return self.standard_values()[:, None]
        commonest = np.argsort(-np.bincount(self.y), kind="stable")
        return 1.0 * (self.y[:, None] == commonest[: 1 if len(commonest) == 2 else most])

    def with_copies_grouped(self, X: Array, n_jobs: int | None) -> Self:
        """These examples, with groups joined wherever rows of `X` are copies or near copies."""
        nearest = nearest_others_in(Index(X, n_jobs=n_jobs))
        copies = find_copy_groups(nearest, np.arange(len(X)), self.y)
        if copies is None:
            return self
        first_copy = self.groups.max() + 1
        size = first_copy + copies.max() + 1
        links = coo_array((np.ones(len(X)), (self.groups, first_copy + copies)), (size, size))
        joined = connected_components(links, directed=False)[1][self.groups]
        # Copies that chain most groups together would leave nothing to hold out.
        return self if np.bincount(joined).max() > len(X) / 2 else self._replace(groups=joined)

    def folds(self, rng: np.random.Generator) -> list[Split]:
        """Up to `N_FOLDS` splits that test each group once, with the classes spread evenly."""
        _, first_rows, groups = np.unique(self.groups, return_index=True, return_inverse=True)
        order = rng.permutation(len(first_rows))
        if self.has_classes:
            order = order[np.argsort(self.y[first_rows[order]], kind="stable")]
        folds = (np.argsort(order) % N_FOLDS)[groups]
        tested = [folds == fold for fold in range(folds.max() + 1)]
        return [(np.flatnonzero(~test), np.flatnonzero(test)) for test in tested if not test.all()]


def sample(rows: Array, most: int, rng: np.random.Generator) -> Array:
    """At most so many of `rows`, in their order."""
    return rows if len(rows) <= most else rows[np.sort(rng.choice(len(rows), most, False))]


def read_examples(
    y: Any, target_type: str, n_rows: int, groups: Any = None, sample_weight: Any = None
) -> Examples:
    """Check the arguments of a `fit` on a table of `n_rows`."""
    if target_type not in ("auto", "classes", "values"):
        raise ValueError(f"target_type must be 'auto', 'classes' or 'values', got {target_type!r}")
    y = one_output(y, n_rows)
    has_classes = _looks_like_classes(y) if target_type == "auto" else target_type == "classes"
    return Examples(
        encode_labels(y)[1] if has_classes else real_targets(y),
        checked_sample_weight(1 if sample_weight is None else sample_weight, n_rows),
        group_numbers(groups, n_rows),
    )


def one_output(y: Any, n_rows: int) -> Array:
    """`y` as a flat array with one entry a row."""
    y = as_targets(y)
    if y.size != len(y):
        raise ValueError(f"y must have one output, but has shape {y.shape}")
    if len(y) != n_rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} and {len(y)}")
    return y if y.ndim == 1 else column_or_1d(y, warn=True)


def rows_with_weight(examples: Examples) -> Array:
    """The rows that count. A row of weight zero is as good as absent."""
    rows = np.flatnonzero(examples.weights)
    if not len(rows):
        raise ValueError("sample_weight and class_weight leave all weights at zero")
    if len(rows) == 1:
        raise ValueError("Holding rows out needs at least 2 rows with weight, got n_samples = 1")
    if not np.ptp(examples.groups[rows]):
        raise ValueError("Holding groups out needs at least 2 groups with weight, got 1")
    return rows


def _looks_like_classes(y: Array) -> bool:
    """Floats are values, and so are integers that seldom repeat, such as prices."""
    if y.dtype.kind == "O":
        y = np.array(y.tolist())
    if y.dtype.kind in "iu":
        return len(np.unique(y)) <= max(10, math.isqrt(len(y)))
    return y.dtype.kind != "f"
