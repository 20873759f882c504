"""The search for one multiplier a column."""

import copy
import math
import numbers
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    OneToOneFeatureMixin,
    TransformerMixin,
    is_classifier,
    is_regressor,
)
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from fastknn.estimators.labels import as_targets
from fastknn.estimators.public import public, store_parameters
from fastknn.estimators.validation import validated
from fastknn.estimators.warning_filters import keep_warning_filters
from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import check_n_jobs, thread_count
from fastknn.search.checks import check_count
from fastknn.search.options import seed_of
from fastknn.tuning.objective import Objective, sampled_splits
from fastknn.tuning.optimisers import Problem, anneal, evolve
from fastknn.tuning.progress import progress_bar
from fastknn.tuning.splits import SplitterMixin

# Shares of the widest column's spread at the start. Below the knee, a column hardly counts.
_KNEE, _CEILING = 0.03, 100.0


class _Axes(NamedTuple):
    """The optimisers' coordinates: a scale is `knee * sinh(coordinate)`.

    Above the knee a step multiplies the scale, whatever its units. Below, it can reach zero.
    """

    knee: Array
    low: Array
    high: Array

    def point(self, scales: Array) -> Array:
        return np.arcsinh(scales / self.knee)

    def scales(self, point: Array) -> Array:
        return np.clip(self.knee * np.sinh(point), self.low, self.high)


@public
class FeatureScaleSearch(SplitterMixin, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Multiply each column by the scale that minimises an estimator's cross-validated error.

    The error is the mean squared error of a regressor, or the error rate of a classifier. All
    candidates are scored on the same splits. The raw and the standardised scales go first, and
    the result is never worse than either on those splits.

    Parameters
    ----------
    estimator : classifier or regressor
        The model that the scales are for. It is cloned, and stays unfitted. If it takes NaN, as
        under `metric="nan_euclidean"`, so does the search.
    method : {"genetic", "annealing"}, default="genetic"
    bounds : (low, high) or array-like of shape (n_columns, 2), default=None
        The range of every scale, or of each. By default a scale runs from 0 to where its column
        spreads 100 times as wide as any column at the better start. A start that is out of
        bounds is multiplied by one factor to fit, as far as that is possible, and then clipped.
    cv : int, splitter or iterable of splits, default=None
        None is leave-one-out for a neighbours estimator on up to `max_test_rows` rows. Otherwise
        it takes shuffled fifths of the rows in turn, until `max_test_rows` are tested. Copies of
        a tested row are left out with it, and always call for the fifths. If `fit` gets `groups`,
        None is `GroupKFold`, of up to five folds.
    random_state : int, RandomState, Generator or None, default=0
    verbose : bool, default=False
        Whether to show a progress bar.
    max_evaluations : int, default=600
        How many candidates are scored, with the two starts.
    max_train_rows : int, default=20000
        Larger training folds are sampled down to this.
    max_test_rows : int, default=5000
        Test folds are sampled down to this, all together.
    step : float, default=1.2
        The size of the first random steps, as the logarithm of a factor. Later ones are smaller.
    mutation_rate : float, default=0.15
        A mutation or step changes one scale, and each of the others with this chance.
    population_size : int, default=16
        Genetic: the candidates in a generation.
    elite_size : int, default=4
        Genetic: how many of them survive and breed.
    crossover_rate : float, default=0.7
        Genetic: the chance that a child blends two parents, instead of copying one.
    temperature : float, default=0.01
        Annealing: the first temperature, as a share of the better start's error.
    cooling : float, default=0.99
        Annealing: the factor on the temperature after each step.
    n_jobs : int, default=None
        Threads, as for `Index`. The result does not depend on them.

    Attributes
    ----------
    scales_ : ndarray of shape (n_columns,)
        The multipliers. Zero switches a column off.
    best_error_ : float
        Their error. The search has fitted the splits, so new rows will do somewhat worse.
    start_errors_ : dict
        The errors of the "raw" and the "standardised" scales.
    history_ : ndarray of shape (max_evaluations,)
        The least error so far, after each evaluation.
    spreads_ : ndarray of shape (n_columns,)
        Each column's standard deviation after scaling: its say in the distance, free of units.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from fastknn import KNeighborsRegressor
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> search = FeatureScaleSearch(KNeighborsRegressor(), max_evaluations=100).fit(X, X[:, 0])
    >>> bool(search.scales_[1] < search.scales_[0] / 10)
    True
    """

    def __init__(
        self,
        estimator: Any,
        method: str = "genetic",
        bounds: Any = None,
        cv: Any = None,
        random_state: Any = 0,
        verbose: bool = False,
        *,
        max_evaluations: int = 600,
        max_train_rows: int = 20_000,
        max_test_rows: int = 5000,
        step: float = 1.2,
        mutation_rate: float = 0.15,
        population_size: int = 16,
        elite_size: int = 4,
        crossover_rate: float = 0.7,
        temperature: float = 0.01,
        cooling: float = 0.99,
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    def fit(self, X: Any, y: Any, *, groups: Any = None, **params: Any) -> Self:
        """Search for scales on `X` and `y`. `groups` and routed `params` go to the splitter."""
        self._check_settings()
        split_params = self._split_params(groups, params)
        draft = copy.copy(self)  # So that a failed refit changes nothing.
        if isinstance(y, list | tuple):
            y = as_targets(y)  # So that NaN does not become text.
        X, y = validated(
            draft,
            X,
            y,
            order="C",
            dtype=np.float64,
            multi_output=True,
            y_numeric=is_regressor(self.estimator),
            ensure_min_samples=2,
            ensure_all_finite=self._finite(),
        )
        bounds = _checked_bounds(self.bounds, X.shape[1])
        rng = np.random.default_rng(seed_of(self.random_state))
        limits = self.max_train_rows, self.max_test_rows
        holes = np.isnan(X)
        scaler = StandardScaler().fit(np.where(holes.all(axis=0), 0, X) if holes.any() else X)
        filled = np.where(holes, scaler.mean_, X) if holes.any() else X  # For finding copies.
        splits = sampled_splits(
            self.estimator, self.cv, filled, y, split_params, *limits, rng, self.n_jobs
        )
        bar = progress_bar("Feature scales", self.max_evaluations, self.verbose)
        with bar as advance, keep_warning_filters:
            objective = Objective(self.estimator, X, y, splits, thread_count(self.n_jobs), advance)
            scales = self._search(objective, scaler, bounds, rng)
        self.__dict__ = draft.__dict__
        self.history_ = np.minimum.accumulate(objective.history)
        self.best_error_ = float(self.history_[-1])
        self.start_errors_ = dict(zip(("raw", "standardised"), objective.history, strict=False))
        self.spreads_ = scales * np.sqrt(scaler.var_)
        self.scales_ = scales
        return self

    def transform(self, X: Any) -> Array:
        """`X` times `scales_`, in float64."""
        check_is_fitted(self, "scales_")
        X = validated(self, X, dtype=np.float64, reset=False, ensure_all_finite=self._finite())
        return X * self.scales_

    def _finite(self) -> bool | str:
        return "allow-nan" if get_tags(self).input_tags.allow_nan else True

    def _search(
        self, objective: Objective, scaler: Any, bounds: Array | None, rng: np.random.Generator
    ) -> Array:
        spread = scaler.scale_  # 1 for a constant column, which must not count as the widest.
        varies = spread == np.sqrt(scaler.var_)
        starts = np.stack([np.ones(len(spread)), 1 / spread])
        if bounds is not None:
            starts = np.stack([_fitted_within(start, *bounds) for start in starts])
        errors = objective(starts)
        widest = (starts * spread * varies).max(axis=1)
        widest[widest == 0] = 1
        unit = widest[errors.argmin()] / spread
        low, high = (0 * unit, _CEILING * unit) if bounds is None else bounds
        axes = _Axes(_KNEE * unit, low, high)
        # A common factor changes no neighbours, and brings the starts close enough to breed.
        alike = np.clip(starts * (widest[errors.argmin()] / widest)[:, None], low, high)
        problem = Problem(
            errors=lambda points: objective(axes.scales(points)),
            low=axes.point(low),
            high=axes.point(high),
            starts=axes.point(alike),
            start_errors=errors,
            budget=self.max_evaluations - len(starts),
            step=self.step,
        )
        if self.method == "genetic":
            sizes = self.population_size, self.elite_size
            point, error = evolve(problem, rng, *sizes, self.mutation_rate, self.crossover_rate)
        else:
            heat = self.temperature * errors.min()
            point, error = anneal(problem, rng, heat, self.cooling, self.mutation_rate)
        return axes.scales(point) if error < errors.min() else starts[errors.argmin()]

    def _check_settings(self) -> None:
        known = _has_tags(self.estimator)
        if not (known and (is_classifier(self.estimator) or is_regressor(self.estimator))):
            raise TypeError(f"estimator must be a classifier or regressor, got {self.estimator!r}")
        if self.method not in ("genetic", "annealing"):
            raise ValueError(f"method must be 'genetic' or 'annealing', got {self.method!r}")
        check_n_jobs(self.n_jobs)
        check_count(self.max_evaluations, "max_evaluations", 2)
        check_count(self.max_train_rows, "max_train_rows")
        check_count(self.max_test_rows, "max_test_rows")
        elite_size = check_count(self.elite_size, "elite_size")
        check_count(self.population_size, "population_size (above elite_size)", elite_size + 1)
        for name in ("mutation_rate", "crossover_rate", "cooling", "step", "temperature"):
            value, most = getattr(self, name), math.inf if name in ("step", "temperature") else 1
            finite = isinstance(value, numbers.Real) and math.isfinite(value)
            if not (finite and 0 <= value <= most):
                raise ValueError(f"{name} must be a finite number from 0 to {most}, got {value!r}")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if _has_tags(self.estimator):
            tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        return tags


def _has_tags(estimator: Any) -> bool:
    return hasattr(estimator, "__sklearn_tags__") and not isinstance(estimator, type)


def _checked_bounds(bounds: Any, width: int) -> Array | None:
    """Two lines: each column's lower bound, and its upper one."""
    if bounds is None:
        return None
    form = f"bounds must be (low, high), or one such pair for each of the {width} columns"
    try:
        pairs = np.asarray(bounds, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{form}: {error}") from error
    if pairs.shape not in ((2,), (width, 2)):
        raise ValueError(f"{form}, but has shape {pairs.shape}")
    if not (np.isfinite(pairs) & (pairs >= 0)).all():
        raise ValueError("bounds must be finite and not negative")
    low, high = lines = np.broadcast_to(pairs, (width, 2)).T
    if (low > high).any():
        raise ValueError("bounds has a low above its high")
    if not high.any():
        raise ValueError("bounds must allow some scale above 0")
    return lines


def _fitted_within(scales: Array, low: Array, high: Array) -> Array:
    """`scales` within bounds: by a common factor, which keeps the neighbours, and then clipped."""
    used = high > 0
    factor = min(max(1.0, (low / scales).max()), (high / scales)[used].min())
    return np.clip(scales * factor, low, high)
