"""A pytest plugin that puts our classes into scikit-learn, for its own test files to use."""

from fnmatch import fnmatch

import pytest
from sklearn import impute, neighbors

import fastknn
from fastknn.core.metrics import INDEXED_METRICS
from fastknn.search import index

# These run in full, but with any wording accepted for their errors and warnings.
OWN_WORDING = {
    "test_KNeighborsClassifier_raise_on_all_zero_weights",
    "test_nearest_neighbors_validate_params",
    "test_neighbors_minkowski_semimetric_algo_error",
    "test_neighbors_minkowski_semimetric_algo_warn",
}
# Tests whose names match these patterns may fail.
EXCEPTIONS = {
    "test_auto_algorithm*": "reads scikit-learn's private choice of engine",
    "test_k_and_radius_neighbors_duplicates*": "ends by expecting row 1 as the neighbour of the "
    "last of three equal rows; ties go to the lowest row, as docs/migrating.md says",
    "test_*_brute_backend*mahalanobis*": "passes a VI that is not positive semi-definite, which we "
    "refuse, as docs/migrating.md says",
}

# All of ours are loaded before any is put in, since they derive from the originals.
OURS = {name: getattr(fastknn, name) for name in neighbors.__all__}
impute.KNNImputer = fastknn.KNNImputer
vars(neighbors).update(OURS)


@pytest.fixture(autouse=True, params=["default", "kmeans", "kd_tree", "ball_tree", "brute"])
def adapted(request, monkeypatch):
    """Run each test as it is, and again with each engine forced on every Index."""
    for name in {"KNeighborsRegressor", "KNNImputer"} & set(vars(request.module)):
        assert getattr(request.module, name) is getattr(fastknn, name)
    if request.node.originalname in OWN_WORDING:
        for name in ("raises", "warns"):
            expect = getattr(pytest, name)
            monkeypatch.setattr(pytest, name, lambda kind, match, expect=expect: expect(kind))
    if (engine := request.param) != "default":
        check = index.checked_settings
        monkeypatch.setattr(index, "checked_settings", lambda _, *rest: check(engine, *rest))


def is_repeat(item):
    """Whether an engine is forced on a metric that never reaches it, or on a common check."""
    params = item.callspec.params
    metric = params.get("metric", "l2")
    has_holes = metric == "nan_euclidean" or "impute" in item.module.__name__
    is_needless = has_holes or metric not in INDEXED_METRICS or "check" in params
    return params["adapted"] != "default" and is_needless


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not is_repeat(item)]
    for item in items:
        for pattern, reason in EXCEPTIONS.items():
            if fnmatch(item.name, pattern):
                item.add_marker(pytest.mark.xfail(reason=reason))
