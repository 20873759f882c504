"""Fast, exact k-nearest-neighbour search and prediction."""

import importlib
from typing import TYPE_CHECKING, Any

from fastknn.search.index import Index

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

# These need scikit-learn, which is slow to import, so each loads on first use.
_LAZY = {
    "KNeighborsClassifier": "estimators.classification",
    "KNeighborsRegressor": "estimators.regression",
    "KNeighborsTransformer": "estimators.unsupervised",
    "NearestNeighbors": "estimators.unsupervised",
    "RadiusNeighborsClassifier": "estimators.classification",
    "RadiusNeighborsRegressor": "estimators.regression",
    "RadiusNeighborsTransformer": "estimators.unsupervised",
    "kneighbors_graph": "estimators.unsupervised",
    "radius_neighbors_graph": "estimators.unsupervised",
}

__all__ = [
    "Index",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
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
