"""Choosing the training rows to keep: dropping noise, and dropping what 1-NN does not need."""

from typing import Any

import numpy as np
from scipy import sparse

from fastknn.core.metrics import resolve_metric
from fastknn.core.rows import Rows, SparseRows, to_scipy
from fastknn.estimators.backends.lookup import Lookup
from fastknn.estimators.batches import distinct_queries, tied_batches
from fastknn.estimators.copies import find_copy_groups, nearest_others_in, nearest_outside
from fastknn.estimators.labels import encode_labels
from fastknn.estimators.voting.weighting import check_option
from fastknn.runtime.arrays import Array
from fastknn.search.checks import as_rows, check_count, checked_rows
from fastknn.search.index import Index
from fastknn.search.request import Request


def edit(
    X: Any,
    y: Any,
    n_neighbors: int = 3,
    *,
    method: str = "wilson",
    metric: str = "euclidean",
    metric_params: dict[str, Any] | None = None,
    n_jobs: int | None = None,
) -> Array:
    """Drop the rows that their neighbours contradict. A class that would vanish keeps one row.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,)
        Class labels.
    n_neighbors : int, default=3
        How many other rows vote on each row, under "wilson".
    method : {"wilson", "tomek"}, default="wilson"
        "wilson" drops a row when another class has more of its neighbours than its own class has,
        so a tie keeps it. A row's copies do not vote on it. "tomek" drops both ends of each Tomek
        link: two rows of different classes, neither of which has any row nearer than the other.
        Equal rows with different labels are a link.
    metric, metric_params, n_jobs
        As for `Index`.

    Returns
    -------
    ndarray of int
        The numbers of the kept rows, in ascending order.

    Examples
    --------
    >>> edit([[0], [1], [2], [3], [10], [11], [12]], list("aababbb"))
    array([0, 1, 3, 4, 5, 6])
    >>> edit([[0], [2], [5], [6], [9], [11]], list("aaabbb"), method="tomek")
    array([0, 1, 4, 5])
    """
    check_option("method", method, ("wilson", "tomek"))
    k = check_count(n_neighbors, "n_neighbors")
    index = Index(X, metric, metric_params, n_jobs=n_jobs)
    classes = _class_numbers(y, len(index))
    kept, merit = _unlinked(index, classes) if method == "tomek" else _upheld(index, classes, k)
    lost = np.flatnonzero(np.bincount(classes, kept)[classes] == 0)
    kept[lost[_least_of_each(classes[lost], -merit[lost])]] = True
    return np.flatnonzero(kept)


def _upheld(index: Index, classes: Array, k: int) -> tuple[Array, Array]:
    """Which rows are not outvoted, and each row's votes for its own class."""
    if k >= len(index):
        raise ValueError(f"n_neighbors is {k}, but each row of X has only {len(index) - 1} others")
    nearest, rows = nearest_others_in(index), np.arange(len(index))
    votes = classes[nearest_outside(nearest, find_copy_groups(nearest, rows, classes), rows, k)[1]]
    support = (votes == classes[:, None]).sum(axis=1)

    # In a sorted line, a class with more than s votes stands at two places that are s apart.
    doubtful = np.flatnonzero(2 * support < k)
    lines, later = np.sort(votes[doubtful]), np.arange(k) + support[doubtful, None]
    repeats = (lines == np.take_along_axis(lines, later % k, axis=1)) & (later < k)
    kept = np.ones(len(index), bool)
    kept[doubtful] = ~repeats.any(axis=1)
    return kept, support


def _unlinked(index: Index, classes: Array) -> tuple[Array, Array]:
    """Which rows are in no Tomek link, and each row's distance to the nearest other."""
    if len(index) == 1:
        return np.ones(1, bool), np.zeros(1)
    lookup = Lookup(index, Request(None, index.n_jobs))
    gaps = lookup.nearest(1)[0][:, 0]
    distinct, sets = distinct_queries(lookup, [classes])
    linked = np.zeros(len(distinct), bool)
    for chosen, distances, rows in tied_batches(lookup.part(distinct), 1):
        own = distinct[chosen, None]
        mutual = (distances <= gaps[own]) & (distances <= gaps[rows])
        linked[chosen] = (mutual & (classes[rows] != classes[own])).any(axis=1)
    return ~linked[sets], gaps


def condense(
    X: Any,
    y: Any,
    *,
    metric: str = "euclidean",
    metric_params: dict[str, Any] | None = None,
    n_jobs: int | None = None,
) -> Array:
    """Keep a subset on which 1-NN still classifies every row correctly.

    This is Hart's rule, applied in rounds as in Angiulli's FCNN. It begins with one row of each
    class. In each round, every kept row adds one of the rows that it misclassifies. Only rows at
    distance 0 from a row of another class can stay misclassified.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,)
        Class labels.
    metric, metric_params, n_jobs
        As for `Index`.

    Returns
    -------
    ndarray of int
        The numbers of the kept rows, in ascending order. Keep that order: it settles ties.

    Examples
    --------
    >>> condense([[0], [1], [2], [10], [11], [12]], list("aaabbb"))
    array([1, 4])
    """
    rows = as_rows(X, "X", allow_nan=metric == "nan_euclidean")
    resolved = resolve_metric(metric, metric_params, rows.shape[1])
    if resolved.is_signed:
        raise ValueError(f"condense needs each row to be nearest to itself, so not {metric!r}")
    rows = checked_rows(rows, "X", n_jobs, False, resolved)
    classes = _class_numbers(y, len(rows))
    kept = np.zeros(len(rows), bool)
    nearest, nearest_distance = np.zeros(len(rows), np.intp), np.full(len(rows), np.inf)
    wrong, groups = np.arange(len(rows)), classes
    while len(wrong):
        added = np.sort(wrong[_most_central(rows[wrong], groups)])
        kept[added] = True
        index = Index(rows[added], metric, metric_params, n_jobs=n_jobs)
        distances, places = (found[:, 0] for found in index.query(rows, 1))
        distances = np.nan_to_num(distances, nan=np.finfo(float).max)  # Such rows come last.
        closer = (distances < nearest_distance) | (
            (distances == nearest_distance) & (added[places] < nearest)
        )
        nearest[closer], nearest_distance[closer] = added[places[closer]], distances[closer]
        wrong = np.flatnonzero((classes[nearest] != classes) & (nearest_distance > 0) & ~kept)
        groups = nearest[wrong]
    return np.flatnonzero(kept)


def _class_numbers(y: Any, count: int) -> Array:
    labels = encode_labels(y)[1]
    if labels.shape not in ((count,), (count, 1)):
        raise ValueError(f"y must hold one label for each of {count} rows, not {labels.shape}")
    return labels.ravel()


def _least_of_each(groups: Array, values: Array) -> Array:
    """The first place of each group's smallest value."""
    order = np.lexsort((values, groups))
    return order[np.unique(groups[order], return_index=True)[1]]


def _most_central(rows: Rows, groups: Array) -> Array:
    """The place of the row that is nearest to its group's mean, for each group.

    Such a row splits its group. The row nearest to the class border can take one round a row.
    """
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if isinstance(rows, SparseRows):  # |x - mean|², less the |mean|² that a group shares.
        matrix = sparse.csr_array(to_scipy(rows), dtype=np.float64)
        means = sparse.csr_array((1 / sizes[groups], (groups, np.arange(len(rows))))) @ matrix
        owners = rows.row_of_each_value()
        centres = means[groups[owners], matrix.indices] if rows.size else 0
        terms = matrix.data * (matrix.data - 2 * centres)
        return _least_of_each(groups, np.bincount(owners, terms, len(rows)))
    offsets = np.zeros(len(rows))
    for column in map(np.nan_to_num, rows.T):
        offsets += (column - (np.bincount(groups, column) / sizes)[groups]) ** 2
    return _least_of_each(groups, offsets)
