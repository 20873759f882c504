"""The transformer that encodes a raw table."""

import copy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastknn.estimators.public import public
from fastknn.runtime.arrays import Array
from fastknn.search.checks import check_count
from fastknn.search.options import seed_of
from fastknn.tuning.examples import read_examples
from fastknn.tuning.tables.codes import encode, fit_codes, sources, with_copies_grouped
from fastknn.tuning.tables.columns import CATEGORY, read_columns


@public
class TableEncoder(TransformerMixin, BaseEstimator):
    """Turn a raw table into rows of float32 numbers that can be searched.

    Numbers are standardised, with long tails drawn in and holes at the median. Dates also give
    their place in the day, week and year. Common levels of text and categories get an indicator,
    and with a target, levels also get their mean target. Constants and identifiers are dropped.

    Parameters
    ----------
    n_pieces : int, default=1
        Cut each number into up to so many columns, which add up to it. Each covers one range of
        values, so a `MetricLearner` can stretch some ranges and shrink others.
    target_type : {"auto", "classes", "values"}, default="auto"
        What `y` holds. "auto" takes floats, and integers that seldom repeat, for values.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the folds from which training rows get their mean targets.

    Attributes
    ----------
    kinds_ : list of str
        How each column of the table is read: as a "number", "date" or "category".
    sources_ : ndarray of shape (n_encoded_columns,)
        The position in the table of the column behind each encoded one.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from fastknn import TableEncoder
    >>> rows = [[1.5, "red"], [None, "red"], [2.5, "blue"], [4.0, "blue"]]
    >>> TableEncoder().fit(rows).get_feature_names_out().tolist()
    ['x0', 'x0_missing', 'x1_blue']
    """

    def __init__(
        self, n_pieces: int = 1, *, target_type: str = "auto", random_state: Any = 0
    ) -> None:
        self.n_pieces = n_pieces
        self.target_type = target_type
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, groups: Any = None) -> Self:
        """Learn the encoding. `X`, `y` and `groups` are as in `fit_transform`."""
        self._fit(X, y, groups)
        return self

    def fit_transform(self, X: Any, y: Any = None, *, groups: Any = None) -> Array:
        """Learn the encoding, and encode the training rows without their own targets.

        `fit(X, y).transform(X)` differs: it lets a row's target into its own mean target.

        Parameters
        ----------
        X : pandas or polars frame, or array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,), optional
            Without it, rare levels are not told apart.
        groups : array-like of shape (n_samples,), optional
            A row gets its mean targets from other groups than its own.
        """
        return self._fit(X, y, groups)

    def transform(self, X: Any) -> Array:
        """Encode the new rows `X`, which may have holes and levels that training never saw."""
        check_is_fitted(self)
        return encode(read_columns(self, X, self.kinds_), self._codes)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The encoded columns' names, each of which begins with that of its source.

        `input_features` names the input columns, as in scikit-learn.
        """
        stems = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        pairs = zip(stems, self._codes, strict=True)
        names = [f"{stem}{ending}" for stem, code in pairs for ending in code["names"]]
        return np.array(names or ["constant"], object)

    def _fit(self, X: Any, y: Any, groups: Any) -> Array:
        n_pieces = check_count(self.n_pieces, "n_pieces")
        rng = np.random.default_rng(seed_of(self.random_state))
        draft = copy.copy(self)  # So that a failed refit changes nothing.
        columns, examples = read_columns(draft, X), None
        draft.kinds_ = [column.kind for column in columns]
        if y is not None:
            examples = read_examples(y, self.target_type, len(columns[0].values), groups)
            if CATEGORY in draft.kinds_:
                examples = with_copies_grouped(examples, columns, None)
        draft._codes, encoded = fit_codes(columns, n_pieces, examples, rng)
        draft.sources_ = sources(draft._codes)
        self.__dict__ = draft.__dict__
        return encoded

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
