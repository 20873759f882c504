"""Fast, exact k-nearest-neighbour search and prediction."""

import importlib
from typing import TYPE_CHECKING, Any

from fastknn.runtime.garbage import gc_paused as _gc_paused

with _gc_paused():
    from fastknn.search.index import Index
    from fastknn.search.kmeans import kmeans
    from fastknn.search.rules import Before, Other, Same

if TYPE_CHECKING:
    from sklearn.neighbors import (
        VALID_METRICS,
        VALID_METRICS_SPARSE,
        KernelDensity,
        NearestCentroid,
        NeighborhoodComponentsAnalysis,
        sort_graph_by_row_values,
    )

    from fastknn.estimators.classification import KNeighborsClassifier
    from fastknn.estimators.imputing import KNNImputer
    from fastknn.estimators.outliers import LocalOutlierFactor
    from fastknn.estimators.radius import RadiusNeighborsClassifier, RadiusNeighborsRegressor
    from fastknn.estimators.regression import KNeighborsRegressor
    from fastknn.estimators.trees import BallTree, KDTree
    from fastknn.estimators.unsupervised import (
        KNeighborsTransformer,
        NearestNeighbors,
        RadiusNeighborsTransformer,
        kneighbors_graph,
        radius_neighbors_graph,
    )
    from fastknn.runtime.config import show_config
    from fastknn.runtime.progress import progress
    from fastknn.tuning.auto.estimators import AutoKNeighborsClassifier, AutoKNeighborsRegressor
    from fastknn.tuning.choice import KNeighborsClassifierCV, KNeighborsRegressorCV
    from fastknn.tuning.editing import condense, edit
    from fastknn.tuning.metric.learner import MetricLearner
    from fastknn.tuning.scales import FeatureScaleSearch
    from fastknn.tuning.tables.encoder import TableEncoder

__version__ = "0.2.0"

# These need packages that are slow to import, such as scikit-learn, so each loads on first use.
_LAZY = {
    "AutoKNeighborsClassifier": "tuning.auto.estimators",
    "AutoKNeighborsRegressor": "tuning.auto.estimators",
    "BallTree": "estimators.trees",
    "FeatureScaleSearch": "tuning.scales",
    "KDTree": "estimators.trees",
    "KNNImputer": "estimators.imputing",
    "KNeighborsClassifier": "estimators.classification",
    "KNeighborsClassifierCV": "tuning.choice",
    "KNeighborsRegressor": "estimators.regression",
    "KNeighborsRegressorCV": "tuning.choice",
    "KNeighborsTransformer": "estimators.unsupervised",
    "LocalOutlierFactor": "estimators.outliers",
    "MetricLearner": "tuning.metric.learner",
    "NearestNeighbors": "estimators.unsupervised",
    "RadiusNeighborsClassifier": "estimators.radius",
    "RadiusNeighborsRegressor": "estimators.radius",
    "RadiusNeighborsTransformer": "estimators.unsupervised",
    "TableEncoder": "tuning.tables.encoder",
    "condense": "tuning.editing",
    "edit": "tuning.editing",
    "kneighbors_graph": "estimators.unsupervised",
    "progress": "runtime.progress",
    "radius_neighbors_graph": "estimators.unsupervised",
    "show_config": "runtime.config",
}
# The rest of `sklearn.neighbors`, as it is, so that one changed import moves any program over.
_FROM_SKLEARN = (
    "VALID_METRICS",
    "VALID_METRICS_SPARSE",
    "KernelDensity",
    "NearestCentroid",
    "NeighborhoodComponentsAnalysis",
    "sort_graph_by_row_values",
)

__all__ = [
    "VALID_METRICS",
    "VALID_METRICS_SPARSE",
    "AutoKNeighborsClassifier",
    "AutoKNeighborsRegressor",
    "BallTree",
    "Before",
    "FeatureScaleSearch",
    "Index",
    "KDTree",
    "KNNImputer",
    "KNeighborsClassifier",
    "KNeighborsClassifierCV",
    "KNeighborsRegressor",
    "KNeighborsRegressorCV",
    "KNeighborsTransformer",
    "KernelDensity",
    "LocalOutlierFactor",
    "MetricLearner",
    "NearestCentroid",
    "NearestNeighbors",
    "NeighborhoodComponentsAnalysis",
    "Other",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "Same",
    "TableEncoder",
    "condense",
    "edit",
    "kmeans",
    "kneighbors_graph",
    "progress",
    "radius_neighbors_graph",
    "show_config",
    "sort_graph_by_row_values",
]


def __getattr__(name: str) -> Any:
    if name in _FROM_SKLEARN:
        return getattr(importlib.import_module("sklearn.neighbors"), name)
    if name not in _LAZY:
        raise AttributeError(f"module 'fastknn' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"fastknn.{_LAZY[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY, *_FROM_SKLEARN})
