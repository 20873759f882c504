"""What the automatic classifier and regressor share: fitting, asking the members, explaining."""

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted

from fastknn.core.tables import product_table
from fastknn.estimators.backends.lookup import checked_among
from fastknn.estimators.supervised import no_votes
from fastknn.estimators.targets import Targets
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.threads import check_n_jobs
from fastknn.search.checks import check_count
from fastknn.search.options import seed_of
from fastknn.search.rules import Rule
from fastknn.tuning.auto.blend import Blend, fit_blend
from fastknn.tuning.auto.trials import answers_of
from fastknn.tuning.examples import N_FOLDS, Examples, one_output, rows_with_weight
from fastknn.tuning.splits import group_numbers
from fastknn.tuning.tables.codes import encode
from fastknn.tuning.tables.columns import Column, read_columns

_BATCH_ROWS = 2**16  # Queries that are encoded at a time.


class AutoBase(BaseEstimator):
    """Subclasses declare the parameters, and read their targets."""

    n_splits: int | None
    n_rounds: int
    random_state: Any
    n_jobs: int | None
    verbose: bool

    def fit(self, X: Any, y: Any, *, groups: Any = None, sample_weight: Any = None) -> Self:
        """Encode the table, learn metrics, choose k and the weights, and index all rows.

        Parameters
        ----------
        X : pandas or polars frame, or array-like of shape (n_samples, n_features)
            Numbers, text, categories, booleans and dates, with or without holes.
        y : array-like of shape (n_samples,)
        groups : array-like of shape (n_samples,), optional
            Rows of a group are held out together, so that every choice suits new groups. Copies
            of a row are found and grouped in any case.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's vote, and its part in every choice. Zero leaves a row out.
        """
        self._check_settings()
        rng = np.random.default_rng(seed_of(self.random_state))
        draft = copy.copy(self)  # So that a failed refit changes nothing.
        columns = read_columns(draft, X)
        n_rows = len(columns[0].values)
        targets = draft._read_targets(X, one_output(y, n_rows), sample_weight)
        weights = targets.row_weights(np.arange(n_rows))
        examples = Examples(targets.y.values, weights, group_numbers(groups, n_rows))
        rows = rows_with_weight(examples)
        if len(rows) < n_rows:
            columns, examples = [column.take(rows) for column in columns], examples.take(rows)
        blend = fit_blend(
            columns, examples, self.n_splits, self.n_rounds, rng, self.n_jobs, self.verbose
        )
        draft.kinds_ = [column.kind for column in columns]
        draft.members_, draft.feature_importances_ = blend.members, blend.importances
        draft._codes, draft._rows, draft._row_names = blend.codes, rows, targets.names_of(rows)
        draft._y, draft._n_rows = examples.y, n_rows
        draft._learn_from_held_out(blend)
        self.__dict__ = draft.__dict__
        return self

    def explain(self, X: Any, *, among: Any = None, partial: bool = False) -> dict[str, Array]:
        """List the training rows behind each prediction, as columns for `pandas.DataFrame`.

        `among` and `partial` are as in `KNeighborsClassifier.explain`.

        Returns
        -------
        dict of arrays with one line a neighbour, the largest share first within a query
            `query` and `row` are positions in `X` and in the training rows. `index` is the row's
            label in the training frame, or its position. `share` is its part in the prediction,
            and `target` its class or value. `distance` is a weighted mean over the metrics.
        """
        columns = self._columns(X)
        asked, size = list(self._members_with_points(columns)), len(self._rows)
        among = self._for_voters(among, len(columns[0].values))
        pairs, shares = [], []
        for member, points in asked:
            found = member["voter"].explain(points, among=among, partial=partial)
            pairs.append(found["query"] * size + found["row"])
            shares.append(member["weight"] * found["share"])
        distinct, places = np.unique(np.concatenate(pairs), return_inverse=True)
        share = np.bincount(places, np.concatenate(shares))
        order = np.lexsort((-share, distinct // size))
        query, row = np.divmod(distinct[order], size)
        distance = np.zeros(len(row))
        for member, points in asked:
            gaps = member["voter"]._fit_X[row] - points[query]
            distance += member["weight"] * np.linalg.norm(gaps, axis=1)
        return {
            "query": query,
            "row": self._rows[row],
            "index": self._row_names[row],
            "distance": distance,
            "share": share[order],
            "target": self.classes_[self._y[row]] if hasattr(self, "classes_") else self._y[row],
        }

    def _read_targets(self, X: Any, y: Array, sample_weight: Any) -> Targets:
        raise NotImplementedError

    def _learn_from_held_out(self, blend: Blend) -> None:
        raise NotImplementedError

    def _check_settings(self) -> None:
        check_n_jobs(self.n_jobs)
        check_count(self.n_rounds, "n_rounds")
        if self.n_splits is not None and check_count(self.n_splits, "n_splits") > N_FOLDS:
            raise ValueError(f"n_splits must be at most {N_FOLDS}, got {self.n_splits}")

    def _columns(self, X: Any) -> list[Column]:
        check_is_fitted(self)
        return read_columns(self, X, self.kinds_)

    def _members_with_points(self, columns: list[Column]) -> Iterator[tuple[dict[str, Any], Array]]:
        """Each member, with the queries in its metric."""
        encoded = [encode(columns, codes) for codes in self._codes]
        for member in self.members_:
            member["voter"].n_jobs = self.n_jobs
            yield member, product_table(encoded[member["fold"]], member["matrix"].T, self.n_jobs)

    def _for_voters(self, among: Any, n_queries: int) -> Any:
        """`among`, checked, and without the rows of weight zero, which the members lack."""
        among = checked_among(among, self._n_rows, n_queries)
        if isinstance(among, Rule):
            return among.replaced(row_ranks=frozen(among.row_ranks[self._rows]))
        return None if among is None else among[self._rows]

    def _answers(self, X: Any, among: Any, partial: bool, with_std: bool = False) -> Array:
        """The weighted mean of the members' `answers_of`."""
        columns, parts = self._columns(X), []
        n_classes, count = len(getattr(self, "classes_", ())), len(columns[0].values)
        among = self._for_voters(among, count)
        for rows in gen_batches(count, _BATCH_ROWS):
            asked = self._members_with_points([column.take(rows) for column in columns])
            rule = among.part(rows) if isinstance(among, Rule) else among
            options = n_classes, rule, with_std
            parts.append(sum(m["weight"] * answers_of(m["voter"], Q, *options) for m, Q in asked))
        answers = np.concatenate(parts)
        if not partial and (blank := np.isnan(answers).any(axis=1)).any():
            raise no_votes(int(blank.argmax()))
        return answers

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
