"""What all estimators share: checking X, fitting, growing and pickling."""

import contextlib
import copy
import numbers
import os
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.neighbors import BallTree, KDTree, sort_graph_by_row_values
from sklearn.neighbors._base import NeighborsBase as AnyNeighbors
from sklearn.utils.validation import check_is_fitted, check_non_negative

from fastknn.estimators import routing
from fastknn.estimators.pairwise import PairwiseSearch
from fastknn.estimators.routing import Search
from fastknn.estimators.targets import Targets, joined
from fastknn.estimators.validation import naming_bad_column, validated
from fastknn.estimators.voters import Voters
from fastknn.runtime.threads import check_n_jobs
from fastknn.search.checks import as_matrix
from fastknn.search.index import Index
from fastknn.search.options import check_effort, checked_radii, checked_settings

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

    def voting(self) -> "Model":
        """This model with a search that lacks the rows of weight zero: itself, if none has it."""
        if not self.targets.weighted:
            return self
        voters = self.cache.get("voters", Voters()).updated(self.search, self.targets)
        self.cache["voters"] = voters
        return self if voters.search is None else self._replace(search=voters.search)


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
    random_state: Any
    n_features_in_: int

    # What scikit-learn reads from a fitted estimator. It can use none of our engines.
    _fit_method, _tree = "brute", None

    @property
    def _fit_X(self) -> Any:
        return self._fitted().search.data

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
        # A frame is checked here, while its columns still have names.
        checks_values = issparse(X) or hasattr(X, "columns") or not indexed
        finite = "allow-nan" if self.metric == "nan_euclidean" else checks_values
        try:
            checked = validated(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=finite)
        except ValueError as error:
            if not re.search(r"\bX\b", str(error)):
                error.args = (f"X is not valid. {error}",)
            raise
        if precomputed:
            check_non_negative(checked, "precomputed distance matrix.")
        if issparse(checked):
            return sort_graph_by_row_values(checked, copy=True) if precomputed else checked
        with naming_bad_column(X, finite == "allow-nan"):
            return as_matrix(checked, "X")

    def _prepare(self, X: Any) -> tuple[Model, Any]:
        """The model that answers a call, and its checked queries. None stays None."""
        model, Q = self._fitted(), None
        if X is self:  # The training rows, each a neighbour of itself.
            Q = model.search.data
        elif X is not None:
            Q = self._checked(X)
            if not (type(Q) is np.ndarray or isinstance(model.search, PairwiseSearch)):
                model = self._for_sparse_queries(model)
        model.search.n_jobs = self.n_jobs
        return model, Q

    def _for_sparse_queries(self, model: Model) -> Model:
        if self.algorithm in routing.TREES:
            raise ValueError(f"{self.algorithm} does not take a sparse X: use algorithm='brute'")
        routing.check_sparse_metric(self.effective_metric_)
        if "scan" not in model.cache:
            model.cache["scan"] = model._replace(search=self._scan_of(model.search.data), cache={})
        return model.cache["scan"]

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
        if isinstance(X, AnyNeighbors):
            check_is_fitted(X)
            X = X._fit_X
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
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            search, size, targets, cache = self._model
            voters = cache.get("voters", Voters())
            if read_targets and targets:
                weightless = targets.weightless_classes()
                targets = self._finish(joined(targets, _read(read_targets, size, X)), False)
                if targets.weightless_classes() != weightless:
                    voters = Voters()
            search = self._grown(search, X)
            if voters.search is not None:
                voters = voters._replace(search=self._grown(voters.search, X))
            self._publish(Model(search, len(search), targets, {"voters": voters}))
        return self

    def _grown(self, search: Search, X: Any) -> Search:
        """A new search, with the rows of `search` and then those of `X`."""
        if isinstance(search, PairwiseSearch):
            return search.grown(routing.owned(X, self.effective_metric_))
        if issparse(X):
            raise ValueError("X is sparse, but the model was fitted on dense rows")
        search = copy.copy(search)
        search.add(X)
        return search

    def _finish(self, targets: Targets, first: bool) -> Targets:
        """A subclass's last say on all of its targets, in `fit` if `first`."""
        return targets

    def _start(self, search: Search, targets: Targets | None) -> None:
        # Changes take turns. A forked child gets its own lock, as it may inherit a held one.
        self._locks: dict[int, Any] = {}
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
