"""What classifiers and regressors share: weighted votes, batch by batch, and explaining them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from fastknn.estimators.base import Model, NeighborsBase
from fastknn.estimators.copies import NearestOthers
from fastknn.estimators.places import kept_neighbors
from fastknn.estimators.queries import KNeighborsMixin, RadiusNeighborsMixin, query_count
from fastknn.estimators.targets import Targets
from fastknn.estimators.weighting import ALL_WEIGHTLESS, Votes, check_weighting, weigh
from fastknn.runtime.arrays import Array, frozen

BATCH_NEIGHBORS = 2**22  # How many neighbours a prediction holds at a time.


class Predictor(NeighborsBase):
    """Predicts from votes, which it gathers in batches so that memory stays bounded."""

    weights: Any

    @property
    def _y(self) -> Array:
        """The targets or class numbers, under scikit-learn's name."""
        return frozen(self._fitted().targets.y.values)

    def _votes(self, model: Model, Q: Any, count: int) -> Iterator[tuple[slice, Votes]]:
        """Consecutive spans of the `count` queries, each with its votes."""
        raise NotImplementedError

    def _combine(
        self, model: Model, Q: Any, combine: Callable[[Targets, slice, Votes], Sequence[Array]]
    ) -> Sequence[Array]:
        """The arrays that `combine` makes of each batch, joined to one line a query."""
        count = query_count(model, Q)
        whole: list[Array] = []
        for span, votes in self._votes(model, Q, count):
            parts = combine(model.targets, span, votes)
            if votes.n_queries == count:
                return parts
            whole = whole or [np.empty((count, *part.shape[1:]), part.dtype) for part in parts]
            for array, part in zip(whole, parts, strict=True):
                array[span] = part
        return whole


class KNeighborsPredictor(Predictor, KNeighborsMixin):
    """Predicts from the weighted votes of the k nearest rows."""

    bandwidth: float | None

    def explain(self, X: Any) -> dict[str, Array]:
        """List the neighbours behind each prediction, as columns for `pandas.DataFrame`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), or None
            The queries. None stands for each training row, left out in turn.

        Returns
        -------
        dict of arrays with one line a neighbour, nearest first within a query
            `query` and `row` are positions in `X` and in the training rows. `index` is the row's
            label in the training frame, or its position. `share` is its part of the vote, and
            `target` its class or value: with several outputs, an array of them.
        """
        model, Q = self._prepare(X)
        targets = model.targets
        distances, rows = self._nearest_voters(model, Q, self._checked_k(model, Q))
        weights = self._weigh(targets, distances, rows).lines()[1]
        found = self._decoded(targets, targets.y.values[rows.ravel()])
        columns = {
            "query": np.repeat(np.arange(len(rows)), rows.shape[1]),
            "row": rows.ravel(),
            "index": targets.names_of(rows.ravel()),
            "distance": distances.ravel(),
            "share": (weights / weights.sum(axis=1, keepdims=True)).ravel(),
            "target": found if found.ndim == 1 else np.fromiter(found, object, len(found)),
        }
        known = ~np.isnan(columns["distance"])
        return columns if known.all() else {name: part[known] for name, part in columns.items()}

    def _decoded(self, targets: Targets, values: Array) -> Array:
        """Stored targets as the user gave them."""
        raise NotImplementedError

    def _check_settings(self) -> None:
        super()._check_settings()
        check_weighting(self.weights, self.bandwidth)

    def _finish(self, targets: Targets, first: bool) -> Targets:
        count = len(targets.y.values)
        if first and targets.weighted and not targets.row_weights(np.arange(count)).any():
            raise ValueError(ALL_WEIGHTLESS)
        return targets

    def _nearest_voters(self, model: Model, Q: Any, k: int) -> tuple[Array, Array]:
        """`_nearest` among the rows that have weight. Empty places have distance NaN."""
        voting = model.voting()
        if voting is model:
            return self._nearest(model, Q, k)
        if Q is None:
            return self._other_voters(model, np.arange(model.size), k)
        distances, rows = self._nearest(voting, Q, min(k, _count_voters(voting)))
        if rows.shape[1] == k:
            return distances, rows
        return kept_neighbors(distances, rows, np.ones(rows.shape, bool), k)

    def _other_voters(self, model: Model, own: Array, k: int) -> tuple[Array, Array]:
        """`_nearest_voters` of the training rows `own`, which ascend, each without itself."""
        voting, data = model.voting(), model.search.data
        if voting is model and len(own) == model.size > k:
            return self._nearest(model, None, k)
        queries = data if len(own) == model.size else data[own]
        distances, rows = self._nearest(voting, queries, min(k + 1, _count_voters(voting)))
        return kept_neighbors(distances, rows, rows != own[:, None], k)

    def _leaving_one_out(self, model: Model, k: int) -> NearestOthers:
        """`_other_voters` for any number of neighbours, of which only `k` have to exist."""
        graph: Any = model.search.data if self.metric == "precomputed" else None
        if not issparse(graph):
            return partial(self._other_voters, model)
        most = max(k, int(np.diff(graph.indptr).min()) - 1)

        def within_graph(own: Array, count: int) -> tuple[Array, Array]:
            distances, rows = self._other_voters(model, own, min(count, most))
            return kept_neighbors(distances, rows, np.ones(rows.shape, bool), count)

        return within_graph

    def _weigh(self, targets: Targets, distances: Array, rows: Array) -> Votes:
        by_row = targets.row_weights if targets.weighted else None
        return weigh(distances, rows, self.weights, self.bandwidth, by_row, n_jobs=self.n_jobs)

    def _votes(self, model: Model, Q: Any, count: int) -> Iterator[tuple[slice, Votes]]:
        k = self._checked_k(model, Q)
        parts = min(count, -(-count * k // BATCH_NEIGHBORS))
        for part in range(parts):
            span = slice(count * part // parts, count * (part + 1) // parts)
            if Q is None and parts > 1:
                found = self._other_voters(model, np.arange(span.start, span.stop), k)
            else:
                found = self._nearest_voters(model, Q if parts == 1 else Q[span], k)
            yield span, self._weigh(model.targets, *found)


def _count_voters(voting: Model) -> int:
    if not len(voting.search):
        raise ValueError(ALL_WEIGHTLESS)
    return len(voting.search)


class RadiusNeighborsPredictor(Predictor, RadiusNeighborsMixin):
    """Predicts from the weighted votes of the rows within a radius."""

    def _check_settings(self) -> None:
        super()._check_settings()
        if not (callable(self.weights) or self.weights in ("uniform", "distance", None)):
            raise ValueError(
                f"weights must be 'uniform', 'distance' or a callable, got {self.weights!r}"
            )

    def _votes(self, model: Model, Q: Any, count: int) -> Iterator[tuple[slice, Votes]]:
        # The first batch allows for every row being in range; later ones go by the one before.
        start, size = 0, max(1, BATCH_NEIGHBORS // model.size)
        while start < count:
            span = slice(start, min(start + size, count))
            distances, rows, offsets = self._within(model, Q, None, False, span)
            yield span, weigh(distances, rows, self.weights, offsets=offsets, n_jobs=self.n_jobs)
            start, size = span.stop, min(16 * size, 1 + size * BATCH_NEIGHBORS // (len(rows) + 1))
