"""What makes a class public: its parameters, its name in pickles and its shared docstrings."""

import inspect
from typing import Any

_ENTRIES = {
    "n_neighbors": """\
n_neighbors : int, default=5
    How many neighbours a query gets.""",
    "radius": """\
radius : float, default=1.0
    The largest distance at which a row is a neighbour.""",
    "weights": """\
weights : {"uniform", "distance", "gaussian"} or callable, default="uniform"
    Equal weights, 1 / d, a Gaussian of d, or a function from an array of distances to weights.
bandwidth : float, optional
    The standard deviation of Gaussian weights. By default it follows the k-th distance.
ties : {"first", "share"}, default="first"
    Of the rows tied at the k-th distance, either the first ones take the last places, or all
    share them. Then predictions do not depend on the order of the rows.""",
    "radius_weights": """\
weights : {"uniform", "distance"} or callable, default="uniform"
    Equal weights, 1 / d, or a function from an object array of distances to weights.""",
    "mode": """\
mode : {"distance", "connectivity"}, default="distance"
    Whether the graph stores distances or ones.""",
    "search": """\
algorithm : {"auto", "kmeans", "kd_tree", "ball_tree", "brute"}, default="auto"
    The search engine. Exact results are the same for all of them.
leaf_size : int, default=30
    Accepted for scikit-learn's sake. The trees size their own leaves.
metric : str or callable, default="minkowski"
    Any metric of scikit-learn's neighbours estimators, or "inner_product". Those of `Index` are
    indexed; the others take a full scan.
p : float, default=2
    The power of the Minkowski metric.
metric_params : dict, optional
    More arguments for the metric, such as `w`, `V`, `VI` or `n_bits`.
n_jobs : int, optional
    Threads for fitting and queries. By default every core that the process may use.
n_clusters : int, optional
    How many k-means cells to build. Makes "auto" mean "kmeans".
random_state : int, Generator, RandomState or None, default=0
    Seeds the building of the index. Exact results do not depend on it.""",
    "effort": """\
n_probe : int, optional
    Search approximately, in this many nearest cells. Makes "auto" mean "kmeans".
recall : float in (0, 1], optional
    Search approximately, finding this share of the true neighbours on average.""",
    "radius_effort": """\
n_probe, recall : optional
    Checked as on the k-neighbours estimators. Radius search is exact, which meets any of them.""",
    "attributes": """\
algorithm_ : str
    The engine that runs.
effective_metric_ : str or callable
    The metric in use, such as "euclidean" for "minkowski" with `p=2`.
effective_metric_params_ : dict
    Its arguments.
n_features_in_, n_samples_fit_ : int
    The numbers of training columns and rows.
feature_names_in_ : ndarray of str
    The training frame's column names, if they are all strings.""",
    "candidates": """\
n_neighbors : int or sequence of int, default=30
    The values of k to try: 1 up to an integer, or a sequence as given. Those larger than a
    training fold are dropped.
weights : sequence, default=("uniform", "distance", "gaussian")
    The weightings to try, by name or as callables. Under "inner_product" the default
    stands for "uniform" alone.
cv : int, splitter or iterable of splits, optional
    As in scikit-learn. By default each row is left out with its copies, and with its group if
    `fit` gets `groups`, and the pooled predictions are scored once.""",
    "choice": """\
best_params_, best_score_, best_index_, cv_results_, n_splits_
    As in `GridSearchCV`, without the timings. The first best candidate wins.
best_estimator_ : estimator
    The winner, fitted on all rows. It answers every query.
n_features_in_, feature_names_in_
    As for `best_estimator_`.""",
    "classes": """\
classes_ : ndarray, or a list with one an output
    The sorted class labels.
outputs_2d_ : bool
    Whether there are several outputs.""",
}


def public[Public](item: Public) -> Public:
    """Fill in the `{entries}` of a class's docstring, and name it `fastknn.<name>`.

    Pickles record that name, so they survive a change of layout.
    """
    item.__module__ = "fastknn"
    item.__doc__ = inspect.cleandoc(item.__doc__ or "")
    for name, entry in _ENTRIES.items():
        item.__doc__ = item.__doc__.replace(f"{{{name}}}", entry)
    return item


def store_parameters(estimator: Any, arguments: dict[str, Any]) -> None:
    """Store a constructor's `locals()` unchanged, as scikit-learn asks."""
    for name, value in arguments.items():
        if name != "self":
            setattr(estimator, name, value)
