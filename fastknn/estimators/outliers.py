"""The local outlier factor: scikit-learn's arithmetic, on our neighbours."""

import numbers
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import neighbors
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fastknn.estimators.backends.routing import is_signed
from fastknn.estimators.public import public, store_parameters
from fastknn.estimators.queries import KNeighborsMixin
from fastknn.runtime.arrays import Array


@public
class LocalOutlierFactor(KNeighborsMixin, neighbors.LocalOutlierFactor):
    """Find the rows that lie in thinner places than their neighbours do.

    Parameters
    ----------
    n_neighbors : int, default=20
        How many neighbours measure a density. With fewer other rows, all are used.
    contamination : "auto" or float in (0, 0.5], default="auto"
        The share of training rows to call outliers. "auto" takes those with a factor above 1.5.
    novelty : bool, default=False
        False offers `fit_predict`, which judges the training rows. True offers `predict`,
        `decision_function` and `score_samples`, which judge new ones.
    {search}
    {effort}

    Attributes
    ----------
    negative_outlier_factor_ : ndarray of shape (n_samples,)
        Near -1 for a training row that is as dense as its neighbours, and lower for an outlier.
    offset_ : float
        The score below which a row is an outlier.
    n_neighbors_ : int
        The number of neighbours in use.
    {attributes}

    Examples
    --------
    >>> LocalOutlierFactor(n_neighbors=2).fit_predict([[0], [1], [2], [50]])
    array([ 1,  1,  1, -1])
    """

    # The search has more settings than scikit-learn's, and checks them itself.
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        name: neighbors.LocalOutlierFactor._parameter_constraints[name]
        for name in ("contamination", "novelty")
    } | {"n_neighbors": [numbers.Integral]}

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: float | str = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        n_clusters: int | None = None,
        n_probe: int | None = None,
        recall: float | None = None,
        random_state: Any = 0,
    ) -> None:
        store_parameters(self, locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index a copy of the rows of `X`, dense or sparse, and score each. `y` is ignored."""
        if is_signed(self.metric):
            raise ValueError(f"A density needs distances from zero up, so not {self.metric!r}")
        with self._all_or_nothing():
            super().fit(X)
            _check_known(self._distances_fit_X_)
        return self

    @available_if(neighbors.LocalOutlierFactor._check_novelty_score_samples)
    def score_samples(self, X: Any) -> Array:
        """The negative outlier factor of each new row of `X`. It needs `novelty=True`."""
        # scikit-learn's first makes `X` a finite array, which loses its names and refuses holes.
        check_is_fitted(self)
        if X is None:
            raise ValueError("X is None: the training rows' scores are `negative_outlier_factor_`")
        distances, rows = self.kneighbors(X, self.n_neighbors_)
        _check_known(distances)
        densities = self._local_reachability_density(distances.astype(self._lrd.dtype), rows)
        return -np.mean(self._lrd[rows] / densities[:, None], axis=1)


def _check_known(distances: Array) -> None:
    if len(unknown := np.flatnonzero(np.isnan(distances[:, -1]))):
        raise ValueError(
            f"Row {unknown[0]} of X has no density: it shares a column with fewer than "
            f"{distances.shape[1]} other rows, or the metric gives NaN for it"
        )
