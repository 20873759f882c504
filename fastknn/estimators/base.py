"""What all estimators share: checking X, fitting, growing and pickling."""

import contextlib
import copy
import numbers
import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.neighbors import BallTree, KDTree, sort_graph_by_row_values
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from fastknn.estimators import routing
from fastknn.estimators.pairwise import PairwiseSearch
from fastknn.estimators.routing import Search
from fastknn.estimators.targets import Targets, joined
from fastknn.search.checks import as_matrix
from fastknn.search.index import Index
from fastknn.search.options import check_effort, checked_radii, checked_settings
from fastknn.search.threads import check_n_jobs

PICKLE_VERSION = 1

Result = TypeVar("Result")
# Checks the targets of a batch, given the number of its first row.
ReadTargets = Callable[[int], Targets]


class Model(NamedTuple):
    """All that was fitted. It is replaced as a whole, so a query never sees half of a change."""

    search: Search
    size: int  # The number of rows.
    targets: Any  # `Targets`, or None without supervision.
    cache: dict[str, Any]  # Worked out from the rest on first need.

    def ask(self, method: Callable[..., Result], *args: Any) -> Result:
        """Call a query `method` of `search`. An `Index` calls the queries Q, our users X."""
        try:
            return method(*args)
        except ValueError as error:
            if isinstance(self.search, Index):
                error.args = (re.sub(r"\bQ\b", "X", str(error)),)
            raise


class NeighborsBase(MultiOutputMixin, BaseEstimator):
    """Base of the estimators. Subclasses declare the parameters, and read their targets."""

    algorithm: str
    leaf_size: int
    metric: Any
    p: float | None
    metric_params: dict[str, Any] | None
    n_jobs: int | None
    n_clusters: int | None
    random_state: Any
    n_features_in_: int

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()` as the parameters."""
        for name, value in arguments.items():
            if value is not self:
                setattr(self, name, value)

    def _check_settings(self) -> None:
        """Raise unless the parameters, other than the metric and the engine, are valid."""
        for name in ("n_neighbors", "leaf_size"):
            value = getattr(self, name, None)
            if value is not None and not (isinstance(value, numbers.Integral) and int(value) > 0):
                raise ValueError(f"{name} must be an integer from 1 up, got {value!r}")
        if getattr(self, "radius", None) is not None:
            checked_radii(self.radius, 1)
        check_effort(self.algorithm, getattr(self, "n_probe", None), getattr(self, "recall", None))
        check_n_jobs(self.n_jobs)

    def _fitted(self) -> Model:
        if "_model" not in vars(self):
            check_is_fitted(self)
        return self._model

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def _checked(self, X: Any, reset: bool = False) -> Any:
        """`X` as a matrix. Where an `Index` will check the values, they are not read here."""
        indexed = routing.is_indexed(self.effective_metric_, self.effective_metric_params_)
        if (
            indexed
            and type(X) is np.ndarray
            and X.ndim == 2
            and X.size
            and X.dtype.kind in "fiub"
            and "feature_names_in_" not in vars(self)
        ):
            if reset:
                self.n_features_in_ = X.shape[1]
            if X.shape[1] == self.n_features_in_:
                return X
        if isinstance(X, np.ma.MaskedArray):
            X = as_matrix(X, "X")
        precomputed = self.effective_metric_ == "precomputed"
        if precomputed and issparse(X) and X.format not in ("csr", "csc", "coo", "lil"):
            raise TypeError(
                f"X in {X.format!r} format is not supported due to its handling of explicit zeros"
            )
        finite = "allow-nan" if self.metric == "nan_euclidean" else issparse(X) or not indexed
        try:
            X = validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=finite)
        except ValueError as error:
            if not re.search(r"\bX\b", str(error)):
                error.args = (f"X is not valid. {error}",)
            raise
        if precomputed:
            check_non_negative(X, "precomputed distance matrix.")
        if not issparse(X):
            return as_matrix(X, "X")
        return sort_graph_by_row_values(X, copy=True) if precomputed else X

    def _prepare(self, X: Any) -> tuple[Model, Any]:
        """The model that answers a call, and its checked queries. None stays None."""
        model = self._fitted()
        model.search.n_jobs = self.n_jobs
        if X is None:
            return model, None
        if X is self:  # The training rows, each a neighbour of itself.
            return model, model.search.data
        Q = self._checked(X)
        if type(Q) is np.ndarray or isinstance(model.search, PairwiseSearch):
            return model, Q
        if self.algorithm in routing.TREES:
            raise ValueError(f"{self.algorithm} does not take a sparse X: use algorithm='brute'")
        routing.check_sparse_metric(self.effective_metric_)
        return model._replace(search=self._scan_of(model.search.data)), Q

    def _scan_of(self, rows: Any) -> PairwiseSearch:
        metric, params = self.effective_metric_, self.effective_metric_params_
        return PairwiseSearch((rows,), metric, params, self.n_jobs)

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _fit(self, X: Any, read_targets: ReadTargets | None = None) -> Self:
        if isinstance(X, NeighborsBase):
            X = X._fitted().search.data
        elif isinstance(X, BallTree | KDTree):
            X = np.asarray(X.data)
        with self._all_or_nothing():
            self._check_settings()
            settings = checked_settings(self.algorithm, self.n_clusters, self.random_state)
            if getattr(self, "n_probe", None) is not None:
                settings = settings._replace(algorithm="kmeans")
            metric, params = routing.effective_metric(self.metric, self.p, self.metric_params)
            routing.check_metric(settings.algorithm, metric, params)
            self.effective_metric_, self.effective_metric_params_ = metric, params
            X = self._checked(X, reset=True)
            targets = self._finish(_read(read_targets, 0, X), True) if read_targets else None
            self._start(routing.build_search(X, metric, params, settings, self.n_jobs), targets)
        return self

    def _partial_fit(self, X: Any, read_targets: ReadTargets | None = None) -> Self:
        if "_model" not in vars(self):
            return self._fit(X, read_targets)
        X = self._checked(X)
        with self._locks[os.getpid()]:
            search, size, targets, _ = self._model
            if read_targets and targets:
                more = _read(read_targets, size, X)
                targets = self._finish(joined(targets, more), False)
            if isinstance(search, PairwiseSearch):
                search = search.grown(routing.owned(X, self.effective_metric_))
            elif issparse(X):
                raise ValueError("X is sparse, but the model was fitted on dense rows")
            else:
                search = copy.copy(search)
                search.add(X)
            self._publish(Model(search, len(search), targets, {}))
        return self

    def _finish(self, targets: Targets, first: bool) -> Targets:
        """A subclass's last say on all of its targets, in `fit` if `first`."""
        return targets

    def _start(self, search: Search, targets: Targets | None) -> None:
        # Changes take turns. A forked child gets its own lock, as it may inherit a held one.
        self._locks: dict[int, Any] = defaultdict(threading.Lock)
        self._publish(Model(search, len(search), targets, {}))

    def _publish(self, model: Model) -> None:
        self._model = model
        self.n_samples_fit_, self.algorithm_ = model.size, model.search.algorithm_

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "_pickle_version": PICKLE_VERSION}
        if model := state.pop("_model", None):
            del state["_locks"]
            search, _, targets, _ = model
            state["_rows"] = search if isinstance(search, Index) else search.data
            state["_targets"] = targets and targets.as_plain()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_pickle_version", None)
        if version != PICKLE_VERSION:
            raise ValueError(
                f"This pickle has format version {version!r}, but this release of fastknn reads "
                f"version {PICKLE_VERSION}. Load it with the release that wrote it, or a newer one."
            )
        rows, targets = state.pop("_rows", None), state.pop("_targets", None)
        super().__setstate__(state)
        if rows is not None:
            search = rows if isinstance(rows, Index) else self._scan_of(rows)
            self._start(search, targets and Targets.from_plain(targets))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags


def _read(read_targets: ReadTargets, first_row: int, X: Any) -> Targets:
    targets = read_targets(first_row)
    if (count := len(targets.y.values)) != X.shape[0]:
        raise ValueError(f"X and y have inconsistent numbers of samples: {X.shape[0]} and {count}")
    return targets


def can_grow(estimator: NeighborsBase) -> bool:
    """Whether `partial_fit` is offered: a precomputed matrix has one column a training row."""
    return estimator.metric != "precomputed"
