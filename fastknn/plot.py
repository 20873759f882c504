"""Pictures of models and searches. They need matplotlib: `pip install "fastknn[plot]"`.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.base import is_classifier
from sklearn.decomposition import PCA
from sklearn.utils.validation import check_is_fitted

from fastknn.search.checks import check_count
from fastknn.search.index import Index
from fastknn.search.kmeans import kmeans

__all__ = ["clusters", "feature_importances", "feature_scales", "score_by_k", "target_distribution"]

# Users' names are shown as they are: matplotlib would read "$ to $" as a formula.
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_MOST_DOTS = 20_000


def score_by_k(model: Any, ax: Axes | None = None) -> Axes:
    """The cross-validated score against k, one line a weighting, with the best one marked.

    Parameters
    ----------
    model : fitted KNeighborsClassifierCV or KNeighborsRegressorCV
    ax : Axes, optional
    """
    check_is_fitted(model, "cv_results_")
    ax, results = _axes(ax), model.cv_results_
    sizes, scores = results["param_n_neighbors"], results["mean_test_score"]
    weightings = list(results["param_weights"])
    lines, names = [], []
    for weights in dict.fromkeys(weightings):
        own = np.flatnonzero([other == weights for other in weightings])
        own = own[np.argsort(sizes[own])]
        lines += ax.plot(sizes[own], scores[own], marker=".")
        names.append(getattr(weights, "__name__", str(weights)))
    best = model.best_params_["n_neighbors"]
    lines += ax.plot(best, model.best_score_, "ko", markersize=11, fillstyle="none")
    for text in ax.legend(lines, [*names, f"best: k = {best}"]).get_texts():
        text.set(**_PLAIN)
    default = "accuracy" if is_classifier(model) else "R²"
    name = (
        model.scoring if isinstance(model.scoring, str) else "score" if model.scoring else default
    )
    ax.set(xlabel="Neighbours (k)", ylabel=f"Cross-validated {name}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def feature_scales(search: Any, names: Sequence[str] | None = None, ax: Axes | None = None) -> Axes:
    """One bar a column, marked with its scale.

    A bar's length is the column's spread after scaling, since scales in different units cannot
    be compared.

    Parameters
    ----------
    search : fitted FeatureScaleSearch
    names : sequence of str, optional
        The columns' names, by default those of the training frame.
    ax : Axes, optional
    """
    shown = search.get_feature_names_out() if names is None else list(names)
    check_is_fitted(search, "scales_")
    if len(shown) != len(search.scales_):
        raise ValueError(f"names has {len(shown)} entries for {len(search.scales_)} columns")
    ax = _axes(ax)
    _named_bars(
        ax, shown, search.spreads_, [f"\N{MULTIPLICATION SIGN} {s:.3g}" for s in search.scales_]
    )
    ax.set_xlabel("Standard deviation after scaling")
    return ax


def feature_importances(model: Any, most: int = 20, ax: Axes | None = None) -> Axes:
    """One bar for each of the columns that have the most say in a learned metric.

    Parameters
    ----------
    model : fitted AutoKNeighborsClassifier, AutoKNeighborsRegressor or MetricLearner
    most : int, default=20
        How many columns to show.
    ax : Axes, optional
    """
    check_is_fitted(model, "feature_importances_")
    shares = model.feature_importances_
    names = getattr(model, "feature_names_in_", [f"x{at}" for at in range(len(shares))])
    shown = np.argsort(-shares, kind="stable")[: check_count(most, "most")]
    ax = _axes(ax)
    _named_bars(ax, np.take(names, shown), shares[shown], [f"{s:.0%}" for s in shares[shown]])
    ax.set_xlabel("Share of the spread in the learned metric")
    return ax


def target_distribution(model: Any, query: Any, ax: Axes | None = None) -> Axes:
    """How the weight of one query's neighbours is spread over classes or target values.

    Parameters
    ----------
    model : fitted k-neighbours classifier or regressor, with one output
    query : array-like of shape (n_columns,) or (1, n_columns)
    ax : Axes, optional
    """
    neighbors = model.explain(_one_row(query))
    if np.size(neighbors["target"][0]) != 1:
        raise ValueError("target_distribution needs a model with one output")
    values, places = np.unique(np.hstack(neighbors["target"]), return_inverse=True)
    ax, shares = _axes(ax), np.bincount(places.ravel(), neighbors["share"])
    if is_classifier(model):
        _named_bars(ax, values, shares, [f"{share:.0%}" for share in shares])
        ax.set_xlabel("Share of the vote")
        return ax
    margin = 0.1 * (np.ptp(values) or 1)
    steps = [values[0] - margin, *values, values[-1] + margin]
    ax.step(steps, [0, *shares.cumsum(), 1], where="post", label="share up to this value")
    ax.vlines(values, 0, shares, "C1", linewidth=3, label="neighbours")
    ax.axvline(values @ shares, color="black", linestyle=":", label="prediction")
    ax.set(xlabel="Target", ylabel="Share of the weight", ylim=(0, 1.03))
    _legend_above(ax)
    return ax


def clusters(
    X: Any, query: Any, k: int = 10, n_clusters: int | None = None, ax: Axes | None = None
) -> Axes:
    """The k-means clusters of `X`, with a query and its `k` nearest rows by Euclidean distance.

    Clusters and neighbours are found in all columns. More than two columns are drawn on their
    first two principal components, and more than 20,000 rows as a sample.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
    query : array-like of shape (n_columns,) or (1, n_columns)
    k : int, default=10
    n_clusters : int, optional
        By default the square root of the number of rows, up to 20.
    ax : Axes, optional
    """
    index, query = Index(X, algorithm="brute"), _one_row(query)
    rows, nearest = index.data, index.query(query, k)[1][0]
    if min(rows.shape) < 2:
        raise ValueError(f"X needs at least 2 rows and 2 columns, but has shape {rows.shape}")
    found = kmeans(rows, min(20, math.isqrt(len(rows))) if n_clusters is None else n_clusters)
    drawn = np.random.default_rng(0).permutation(len(rows))[:_MOST_DOTS]
    parts = [rows[drawn], found.centers, rows[nearest], np.asarray(query, np.float64)]
    names = getattr(X, "columns", ("Column 0", "Column 1"))
    if rows.shape[1] > 2:
        parts = list(map(PCA(2, random_state=0).fit(parts[0]).transform, parts))
        names = "First principal component", "Second principal component"
    colours = plt.get_cmap("tab20")(found.labels[drawn] % 20)
    styles: list[dict[str, Any]] = [
        {"s": 16 if len(drawn) < 2000 else 5, "c": colours, "linewidths": 0},
        {"label": "cluster centres", "c": "black", "marker": "+"},
        {"label": "neighbours", "s": 50, "facecolors": "none", "edgecolors": "black"},
        {"label": "query", "s": 130, "c": "red", "marker": "*", "edgecolors": "white"},
    ]
    ax = _axes(ax)
    for part, style in zip(parts, styles, strict=True):
        ax.scatter(part[:, 0], part[:, 1], **style)
    ax.set_xlabel(str(names[0]), **_PLAIN)
    ax.set_ylabel(str(names[1]), **_PLAIN)
    ax.set_aspect("equal", "datalim")  # So that near rows look near.
    _legend_above(ax)
    return ax


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _legend_above(ax: Axes) -> None:
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)


def _one_row(query: Any) -> Any:
    if np.ndim(query) == 1:  # A pandas Series becomes a frame, so that its names are checked.
        named = hasattr(query, "index") and hasattr(query, "to_frame")
        query = query.to_frame().T if named else np.reshape(query, (1, -1))
    if np.ndim(query) != 2 or len(query) != 1:
        raise ValueError(f"query must be one row, but has shape {np.shape(query)}")
    return query


def _named_bars(ax: Axes, names: Iterable[Any], lengths: Any, marks: list[str]) -> None:
    places = np.arange(len(lengths))
    ax.bar_label(ax.barh(places, lengths), marks, padding=3)
    ax.set_yticks(places, [str(name) for name in names], **_PLAIN)
    ax.yaxis.set_inverted(True)
    ax.margins(x=0.18)
