"""Fast, exact k-nearest-neighbour search and prediction."""

from fastknn.runtime.garbage import gc_paused as _gc_paused

with _gc_paused():
    from fastknn.search.index import Index
    from fastknn.search.kmeans import kmeans
    from fastknn.search.rules import Before, Other, Same

# The others need packages that are slow to import, so each loads on first use. Those of
# `sklearn.neighbors` are offered as they are, so that one changed import moves any program over.
lazy from sklearn.neighbors import (
    VALID_METRICS,
    VALID_METRICS_SPARSE,
    KernelDensity,
    NearestCentroid,
    NeighborhoodComponentsAnalysis,
    sort_graph_by_row_values,
)

lazy from fastknn.estimators.classification import KNeighborsClassifier
lazy from fastknn.estimators.imputing import KNNImputer
lazy from fastknn.estimators.outliers import LocalOutlierFactor
lazy from fastknn.estimators.radius import RadiusNeighborsClassifier, RadiusNeighborsRegressor
lazy from fastknn.estimators.regression import KNeighborsRegressor
lazy from fastknn.estimators.trees import BallTree, KDTree
lazy from fastknn.estimators.unsupervised import (
    KNeighborsTransformer,
    NearestNeighbors,
    RadiusNeighborsTransformer,
    kneighbors_graph,
    radius_neighbors_graph,
)
lazy from fastknn.runtime.config import show_config
lazy from fastknn.runtime.progress import progress
lazy from fastknn.tuning.auto.estimators import AutoKNeighborsClassifier, AutoKNeighborsRegressor
lazy from fastknn.tuning.choice import KNeighborsClassifierCV, KNeighborsRegressorCV
lazy from fastknn.tuning.editing import condense, edit
lazy from fastknn.tuning.metric.learner import MetricLearner
lazy from fastknn.tuning.scales import FeatureScaleSearch
lazy from fastknn.tuning.tables.encoder import TableEncoder

__version__ = "0.2.0"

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
