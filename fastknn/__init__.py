"""Fast, exact k-nearest-neighbour search and prediction."""

import importlib
from typing import TYPE_CHECKING, Any

from fastknn.search.index import Index
from fastknn.search.kmeans import kmeans

if TYPE_CHECKING:
    from fastknn.estimators.classification import KNeighborsClassifier, RadiusNeighborsClassifier
    from fastknn.estimators.regression import KNeighborsRegressor, RadiusNeighborsRegressor
    from fastknn.estimators.unsupervised import (
        KNeighborsTransformer,
        NearestNeighbors,
        RadiusNeighborsTransformer,
        kneighbors_graph,
        radius_neighbors_graph,
    )
    from fastknn.tuning.choice import KNeighborsClassifierCV, KNeighborsRegressorCV
    from fastknn.tuning.editing import condense, edit
    from fastknn.tuning.scales import FeatureScaleSearch

# These need scikit-learn, which is slow to import, so each loads on first use.
_LAZY = {
    "FeatureScaleSearch": "tuning.scales",
    "KNeighborsClassifier": "estimators.classification",
    "KNeighborsClassifierCV": "tuning.choice",
    "KNeighborsRegressor": "estimators.regression",
    "KNeighborsRegressorCV": "tuning.choice",
    "KNeighborsTransformer": "estimators.unsupervised",
    "NearestNeighbors": "estimators.unsupervised",
    "RadiusNeighborsClassifier": "estimators.classification",
    "RadiusNeighborsRegressor": "estimators.regression",
    "RadiusNeighborsTransformer": "estimators.unsupervised",
    "condense": "tuning.editing",
    "edit": "tuning.editing",
    "kneighbors_graph": "estimators.unsupervised",
    "radius_neighbors_graph": "estimators.unsupervised",
}

__all__ = [
    "FeatureScaleSearch",
    "Index",
    "KNeighborsClassifier",
    "KNeighborsClassifierCV",
    "KNeighborsRegressor",
    "KNeighborsRegressorCV",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "condense",
    "edit",
    "kmeans",
    "kneighbors_graph",
    "radius_neighbors_graph",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'fastknn' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"fastknn.{_LAZY[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
