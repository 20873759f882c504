"""What classifiers and regressors share: weighted votes, batch by batch, and explaining them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastknn.estimators.backends.lookup import Chosen, Lookup, checked_among
from fastknn.estimators.backends.routing import is_signed
from fastknn.estimators.base import Model, NeighborsBase
from fastknn.estimators.batches import Found, distinct_queries, nearest_batches, tied_batches
from fastknn.estimators.copies import NearestOthers
from fastknn.estimators.labels import decode_labels
from fastknn.estimators.queries import KNeighborsMixin
from fastknn.estimators.targets import Targets
from fastknn.estimators.voting.ties import share_places
from fastknn.estimators.voting.weighting import (
    ALL_WEIGHTLESS,
    Votes,
    check_option,
    check_weighting,
    weigh,
)
from fastknn.runtime.arrays import Array, frozen
from fastknn.search.index import Index
from fastknn.search.request import Request

TIES = ("first", "share")


class Batch(NamedTuple):
    """Some of the queries of a `lookup`, with their neighbours' votes."""

    model: Model
    lookup: Lookup
    chosen: Chosen
    distances: Array
    votes: Votes
    blank: bool = False  # Whether these queries have no votes, and `votes` only stands in.


Combine = Callable[[Batch], Sequence[Array]]  # Makes arrays with one line a query.


def _blank_batch(model: Model, lookup: Lookup, chosen: Array) -> Batch:
    """Each query gets one vote from row 0, so that a `Combine` gives its usual shapes."""
    distances, rows = np.zeros((len(chosen), 1)), np.zeros((len(chosen), 1), np.int64)
    return Batch(model, lookup, chosen, distances, weigh(distances, rows), blank=True)


def no_votes(query: int) -> ValueError:
    return ValueError(
        f"query {query} has no neighbors that vote: no row is eligible, or all lie at no known "
        "distance (NaN). With partial=True, values and probabilities are NaN there."
    )


def _check_may_be_blank(batch: Batch, numbers: Array | None = None) -> None:
    """Raise unless the call was `partial`. `numbers` are the caller's, of the lookup's queries."""
    if not batch.lookup.request.partial:
        numbers = np.arange(len(batch.lookup)) if numbers is None else numbers
        raise no_votes(numbers[batch.chosen][0])


class Predictor(NeighborsBase):
    """Predicts from votes, which it gathers in batches so that memory stays bounded."""

    weights: Any

    @property
    def _y(self) -> Array:
        """The targets or class numbers, under scikit-learn's name."""
        return frozen(self._fitted().targets.y.values)

    def _batches(self, model: Model, lookup: Lookup) -> Iterator[Batch]:
        """Batches that hold each query once."""
        raise NotImplementedError

    def _predict(
        self, X: Any, combine: Combine, among: Any, partial: bool = False
    ) -> Sequence[Array]:
        """`_combine` for the queries `X`."""
        return self._combine(*self._prepare(X, among, partial, voting=True), combine)

    def _combine(
        self, model: Model, lookup: Lookup, combine: Combine, numbers: Array | None = None
    ) -> Sequence[Array]:
        """The arrays that `combine` makes of each batch, joined to one line a query.

        Errors call the queries by their `numbers`, or else by their positions.
        """
        count = len(lookup)
        whole: list[Array] = []
        for batch in self._batches(model, lookup):
            if batch.blank:
                _check_may_be_blank(batch, numbers)
                parts: Sequence[Array] = [np.full(part.shape, np.nan) for part in combine(batch)]
            else:
                parts = combine(batch)
            if len(parts[0]) == count:
                return parts
            whole = whole or [np.empty((count, *part.shape[1:]), part.dtype) for part in parts]
            for array, part in zip(whole, parts, strict=True):
                array[batch.chosen] = part
        return whole


class KNeighborsPredictor(Predictor, KNeighborsMixin):
    """Predicts from the weighted votes of the k nearest rows."""

    bandwidth: float | None
    ties: str = "first"  # Older pickles lack it.

    def explain(self, X: Any, *, among: Any = None, partial: bool = False) -> dict[str, Array]:
        """List the neighbours behind each prediction, as columns for `pandas.DataFrame`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), or None
            The queries. None stands for each training row, left out in turn.
        among : optional
            As in `kneighbors`.
        partial : bool, default=False
            Whether a query with no eligible row gets no lines. If not, it raises a ValueError.

        Returns
        -------
        dict of arrays with one line a neighbour, nearest first within a query
            `query` and `row` are positions in `X` and in the training rows. `index` is the row's
            label in the training frame, or its position. `share` is its weight in the prediction,
            which `degree=1` can make negative. `target` is its class or value: with several
            outputs, an array of them.
        """
        model, lookup = self._prepare(X, among, partial, voting=True)
        parts = []
        for batch in self._batches(model, lookup):
            if batch.blank:
                _check_may_be_blank(batch)
            rows, weights = self._final_votes(batch).lines()
            queries = np.arange(len(lookup))[batch.chosen, None].repeat(rows.shape[1], axis=1)
            columns = queries, rows, batch.distances, weights / weights.sum(axis=1, keepdims=True)
            voted = ~np.isnan(batch.distances) & (not batch.blank)
            parts.append([column[voted] for column in columns])
        joined = list(map(np.concatenate, zip(*parts, strict=True)))
        order = joined[0].argsort(kind="stable")
        queries, rows, distances, shares = (column[order] for column in joined)
        targets, values = model.targets, model.targets.y.values[rows]
        found = decode_labels(targets.classes, values) if targets.classes else values
        return {
            "query": queries,
            "row": rows,
            "index": targets.names_of(rows),
            "distance": distances,
            "share": shares,
            "target": found if found.ndim == 1 else np.fromiter(found, object, len(found)),
        }

    def _final_votes(self, batch: Batch) -> Votes:
        """The votes whose weights give the prediction."""
        return batch.votes

    def _estimates(self, batch: Batch) -> Array:
        """The predicted values, or class numbers."""
        raise NotImplementedError

    def _check_settings(self) -> None:
        super()._check_settings()
        check_weighting(self.weights, self.bandwidth, is_signed(self.metric))
        check_option("ties", self.ties, TIES)

    def _complete_targets(self, targets: Targets, first: bool) -> Targets:
        count = len(targets.y.values)
        if first and targets.weighted and not targets.row_weights(np.arange(count)).any():
            raise ValueError(ALL_WEIGHTLESS)
        return targets

    def _predict(
        self, X: Any, combine: Combine, among: Any, partial: bool = False
    ) -> Sequence[Array]:
        model, lookup = self._prepare(X, among, partial, voting=True)
        if self.ties != "share" or len(lookup) == 1:
            return self._combine(model, lookup, combine)
        distinct, inverse = distinct_queries(lookup, self._query_traits(model, lookup))
        parts = self._combine(model, lookup.part(distinct), combine, distinct)
        return [part[inverse] for part in parts]

    def _query_traits(self, model: Model, lookup: Lookup) -> list[Array]:
        """What a prediction depends on, apart from the query: the vote that is left out."""
        if not lookup.leaves_out:
            return []
        return [model.targets.y.values, model.targets.row_weights(np.arange(model.size))]

    def _batches(self, model: Model, lookup: Lookup) -> Iterator[Batch]:
        k = self._checked_k(model, lookup)
        for chosen, distances, rows in self._search(lookup, k):
            if np.count_nonzero(blank := np.isnan(distances[:, 0])):
                chosen = np.arange(len(lookup))[chosen]
                yield _blank_batch(model, lookup, chosen[blank])
                chosen, distances, rows = chosen[~blank], distances[~blank], rows[~blank]
            if len(rows):
                yield self._weigh(model, lookup, (chosen, distances, rows), k)

    def _nearest_voters(self, model: Model, voters: Array) -> NearestOthers:
        """The search in which to look for copies among the rows that vote."""
        if not is_signed(self.metric):
            return self._lookup(model, None, voting=True).nearest_to
        # A product does not tell how near two rows are.
        request = Request(None, self.n_jobs, among=checked_among(voters, model.size))
        return Lookup(Index(model.rows(), n_jobs=self.n_jobs), request).nearest_to

    def _search(self, lookup: Lookup, k: int) -> Iterable[Found]:
        """The neighbours that `_weigh` needs for any number of places up to `k`."""
        if self.ties == "first":
            return nearest_batches(lookup, k)
        check_option("ties", self.ties, TIES)
        return tied_batches(lookup, k)

    def _weigh(self, model: Model, lookup: Lookup, found: Found, k: int) -> Batch:
        (chosen, distances, rows), places = found, None
        if distances.shape[1] > k:  # Only lines whose ties are shared.
            distances, places = share_places(distances, k)
        by_row = model.targets.row_weights if model.targets.weighted else None
        votes = weigh(
            distances, rows, self.weights, self.bandwidth, by_row, places=places, n_jobs=self.n_jobs
        )
        return Batch(model, lookup, chosen, distances, votes)
