"""A pytest plugin that puts our classes into `sklearn.neighbors`, for its own test file to use."""

from fnmatch import fnmatch

import pytest
from sklearn import neighbors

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

for name in set(fastknn.__all__) & set(neighbors.__all__):
    setattr(neighbors, name, getattr(fastknn, name))


@pytest.fixture(autouse=True, params=["default", "kmeans", "kd_tree", "ball_tree", "brute"])
def adapted(request, monkeypatch):
    """Run each test as it is, and again with each engine forced on every Index."""
    assert request.module.KNeighborsRegressor is fastknn.KNeighborsRegressor
    if request.node.originalname in OWN_WORDING:
        for name in ("raises", "warns"):
            expect = getattr(pytest, name)
            monkeypatch.setattr(pytest, name, lambda kind, match, expect=expect: expect(kind))
    if (engine := request.param) != "default":
        check = index.checked_settings
        monkeypatch.setattr(index, "checked_settings", lambda _, *rest: check(engine, *rest))


def is_repeat(params):
    """Whether an engine is forced on a metric that never reaches an Index."""
    return params["adapted"] != "default" and params.get("metric", "l2") not in INDEXED_METRICS


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not is_repeat(item.callspec.params)]
    for item in items:
        for pattern, reason in EXCEPTIONS.items():
            if fnmatch(item.name, pattern):
                item.add_marker(pytest.mark.xfail(reason=reason))
