"""What all estimators share: checking X, fitting, growing and pickling."""

import contextlib
import numbers
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.neighbors import BallTree, KDTree, sort_graph_by_row_values
from sklearn.neighbors._base import NeighborsBase as AnyNeighbors
from sklearn.utils.validation import check_is_fitted, check_non_negative

from fastknn.estimators.backends import routing
from fastknn.estimators.backends.lookup import Lookup, checked_among
from fastknn.estimators.backends.protocol import Backend
from fastknn.estimators.backends.voters import Voters
from fastknn.estimators.targets import Targets, joined
from fastknn.estimators.validation import naming_bad_column, plain_matrix, validated
from fastknn.estimators.voting.weighting import ALL_WEIGHTLESS
from fastknn.runtime.threads import check_n_jobs
from fastknn.search.checks import as_matrix
from fastknn.search.options import check_effort, checked_radii, checked_settings
from fastknn.search.request import Request

PICKLE_VERSION = 1

# Checks the targets of a batch, given the number of its first row.
ReadTargets = Callable[[int], Targets]


class Model(NamedTuple):
    """All that was fitted. It is replaced as a whole, so a query never sees half of a change."""

    backend: Backend
    size: int  # The number of rows.
    targets: Any  # `Targets`, or None without supervision.
    sparse: bool  # Whether it was fitted on sparse rows.
    cache: dict[str, Any]  # Worked out from the rest on first need.

    def rows(self) -> Any:
        """The training rows as one matrix, which a backend that has grown must first gather."""
        if "rows" not in self.cache:
            self.cache["rows"] = self.backend.data
        return self.cache["rows"]

    def voters(self, n_jobs: int | None) -> Backend | None:
        """The backend without the rows of weight zero. None if there are no such rows."""
        if not self.targets.weighted:
            return None
        voters = self.cache.get("voters", Voters()).updated(self.backend, self.targets, n_jobs)
        self.cache["voters"] = voters
        if voters.backend is not None and not len(voters.backend):
            raise ValueError(ALL_WEIGHTLESS)
        return voters.backend


class NeighborsBase(BaseEstimator):
    """Base of the estimators. Subclasses declare the parameters, and read their targets.

    Each public class also inherits from scikit-learn's of the same name, since other libraries
    test for that. It comes last among the bases, so that its fitting and searching never run.
    """

    algorithm: str
    leaf_size: int
    metric: Any
    p: float | None
    metric_params: dict[str, Any] | None
    n_jobs: int | None
    n_clusters: int | None
    n_probe: int | None
    recall: float | None
    random_state: Any
    n_features_in_: int

    # What scikit-learn reads from a fitted estimator. It can use none of our engines.
    _fit_method, _tree = "brute", None

    @property
    def _fit_X(self) -> Any:
        return self._fitted().backend.data

    def _check_settings(self) -> None:
        """Raise unless the parameters, other than the metric and the engine, are valid."""
        for name in ("n_neighbors", "leaf_size"):
            value = getattr(self, name, None)
            if value is not None and not (isinstance(value, numbers.Integral) and int(value) > 0):
                raise ValueError(f"{name} must be an integer from 1 up, got {value!r}")
        if getattr(self, "radius", None) is not None:
            checked_radii(self.radius, 1, routing.is_signed(self.metric))
        check_effort(self.algorithm, self.n_probe, self.recall)
        check_n_jobs(self.n_jobs)

    def _fitted(self) -> Model:
        if "_model" not in vars(self):
            check_is_fitted(self)
        return self._model

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def _metric(self) -> tuple[Any, dict[str, Any]]:
        return self.effective_metric_, self.effective_metric_params_

    def _checked(self, X: Any, reset: bool = False) -> Any:
        """`X` as a matrix. Where an `Index` will check the values, they are not read here."""
        indexed = routing.is_indexed(*self._metric())
        if (
            indexed
            and (type(X) is np.ndarray or issparse(X))
            and X.ndim == 2
            and 0 not in X.shape
            and X.dtype.kind in "fiub"
            and "feature_names_in_" not in vars(self)
        ):
            if reset:
                self.n_features_in_ = X.shape[1]
            if X.shape[1] == self.n_features_in_:
                return X if type(X) is np.ndarray else X.tocsr()
        if not reset and self.effective_metric_ != "precomputed":
            matrix = plain_matrix(self, X)
            if matrix is not None:
                return matrix
        if isinstance(X, np.ma.MaskedArray):
            X = as_matrix(X, "X")
        precomputed = self.effective_metric_ == "precomputed"
        if precomputed and issparse(X) and X.format not in ("csr", "csc", "coo", "lil"):
            raise TypeError(
                f"X in {X.format!r} format is not supported due to its handling of explicit zeros"
            )
        # A frame is checked here, while its columns still have names.
        checks_values = issparse(X) or hasattr(X, "columns") or not indexed
        finite = "allow-nan" if self.metric == "nan_euclidean" else checks_values
        try:
            checked = validated(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=finite)
        except ValueError as error:
            error.args = (f"X is not valid. {error}",)  # Not all of scikit-learn's errors name it.
            raise
        if precomputed:
            check_non_negative(checked, "precomputed distance matrix.")
        if issparse(checked):
            return sort_graph_by_row_values(checked, copy=True) if precomputed else checked
        with naming_bad_column(X, finite == "allow-nan"):
            return as_matrix(checked, "X")

    def _prepare(
        self, X: Any, among: Any = None, partial: bool = False, voting: bool = False
    ) -> tuple[Model, Lookup]:
        """The model that answers a call, and the `_lookup` of its checked queries."""
        model, Q = self._fitted(), None
        if X is not None:
            Q = self._checked(X)
            if type(Q) is not np.ndarray and not model.sparse and self.algorithm in routing.TREES:
                raise ValueError(f"{self.algorithm} does not take a sparse X: use algorithm='auto'")
        return model, self._lookup(model, Q, among, partial, voting)

    def _lookup(
        self, model: Model, Q: Any, among: Any = None, partial: bool = False, voting: bool = False
    ) -> Lookup:
        """The search for `Q`: if that is None, for each training row without itself.

        With `voting`, rows of weight zero are not neighbours.
        """
        if among is not None:
            among = checked_among(among, model.size, None if Q is None else Q.shape[0])
        voters, own = model.voters(self.n_jobs) if voting else None, None
        if voters is not None and Q is None:  # The voters lack some of these queries.
            Q, own = model.rows(), np.arange(model.size)
            own[model.targets.row_weights(own) == 0] = -1
        effort = None if model.sparse else self.n_probe, self.recall  # Sparse rows get no cells.
        request = Request(Q, self.n_jobs, own, None, *effort, "X", among, None, bool(partial))
        return Lookup(model.backend if voters is None else voters, request)

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _fit(self, X: Any, read_targets: ReadTargets | None = None) -> Self:
        if isinstance(X, AnyNeighbors):
            check_is_fitted(X)
            X = X._fit_X
        elif isinstance(X, BallTree | KDTree):
            X = np.asarray(X.data)
        with self._all_or_nothing():
            self._check_settings()
            settings = checked_settings(self.algorithm, self.n_clusters, self.random_state)
            if self.n_probe is not None:
                settings = settings._replace(algorithm="kmeans")
            metric, params = routing.effective_metric(self.metric, self.p, self.metric_params)
            routing.check_metric(settings.algorithm, metric, params)
            self.effective_metric_, self.effective_metric_params_ = metric, params
            X = self._checked(X, reset=True)
            targets = (
                self._complete_targets(_read(read_targets, 0, X), True) if read_targets else None
            )
            backend = routing.build_backend(X, metric, params, settings, self.n_jobs)
            self._start(backend, targets, issparse(X))
        return self

    def _partial_fit(self, X: Any, read_targets: ReadTargets | None = None) -> Self:
        if "_model" not in vars(self):
            return self._fit(X, read_targets)
        X = self._checked(X)
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            backend, size, targets, sparse, cache = self._model
            if issparse(X) and not routing.is_indexed(*self._metric()):
                routing.check_sparse_metric(self.effective_metric_)
            voters = cache.get("voters", Voters())
            if read_targets and targets:
                weightless = targets.weightless_classes()
                targets = self._complete_targets(
                    joined(targets, _read(read_targets, size, X)), False
                )
                if targets.weightless_classes() != weightless:
                    voters = Voters()
            backend = backend.with_rows(X, self.n_jobs)
            if voters.backend is not None:
                voters = voters._replace(backend=voters.backend.with_rows(X, self.n_jobs))
            self._publish(Model(backend, len(backend), targets, sparse, {"voters": voters}))
        return self

    def _complete_targets(self, targets: Targets, first: bool) -> Targets:
        """Add what depends on all the targets, such as class weights. `first` means in `fit`."""
        return targets

    def _start(self, backend: Backend, targets: Targets | None, sparse: bool) -> None:
        # Changes take turns. A forked child gets its own lock, as it may inherit a held one.
        self._locks: dict[int, Any] = {}
        self._publish(Model(backend, len(backend), targets, sparse, {}))

    def _publish(self, model: Model) -> None:
        self._model = model
        self.n_samples_fit_, self.algorithm_ = model.size, model.backend.algorithm_

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "_pickle_version": PICKLE_VERSION}
        if model := state.pop("_model", None):
            del state["_locks"]
            state["_rows"], state["_sparse"] = routing.to_pickled(model.backend), model.sparse
            state["_targets"] = model.targets and model.targets.as_plain()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        check_pickle_version(state.pop("_pickle_version", None))
        rows, targets = state.pop("_rows", None), state.pop("_targets", None)
        sparse = state.pop("_sparse", issparse(rows))
        super().__setstate__(state)
        if rows is not None:
            backend = routing.from_pickled(rows, *self._metric(), self.n_jobs)
            self._start(backend, targets and Targets.from_plain(targets), sparse)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags


def check_pickle_version(version: Any) -> None:
    if version != PICKLE_VERSION:
        raise ValueError(
            f"This pickle has format version {version!r}, but this release of fastknn reads "
            f"version {PICKLE_VERSION}. Load it with the release that wrote it, or a newer one."
        )


def _read(read_targets: ReadTargets, first_row: int, X: Any) -> Targets:
    targets = read_targets(first_row)
    if (count := len(targets.y.values)) != X.shape[0]:
        raise ValueError(f"X and y have inconsistent numbers of samples: {X.shape[0]} and {count}")
    return targets


def can_grow(estimator: NeighborsBase) -> bool:
    """Whether `partial_fit` is offered: a precomputed matrix has one column a training row."""
    return estimator.metric != "precomputed"
