"""scikit-learn's own checks and tests, run from the installed package."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastknn

ESTIMATORS = [
    fastknn.NearestNeighbors(),
    fastknn.KNeighborsClassifier(),
    fastknn.KNeighborsRegressor(),
    fastknn.KNeighborsTransformer(),
    fastknn.RadiusNeighborsClassifier(),
    fastknn.RadiusNeighborsRegressor(),
    fastknn.RadiusNeighborsTransformer(),
    fastknn.KNeighborsClassifier(weights="gaussian", class_weight="balanced", tie_break="nearest"),
    fastknn.KNeighborsClassifier(ties="share"),
    fastknn.KNeighborsRegressor(ties="share", degree=1),
    fastknn.LocalOutlierFactor(),
    fastknn.LocalOutlierFactor(novelty=True),
    fastknn.KNNImputer(),
]


def expected_failures(estimator):
    reason = "a weight multiplies a vote, while repeated rows would take up more of the k places"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "modules",
    [
        ["sklearn.neighbors.tests.test_neighbors"],
        ["sklearn.neighbors.tests.test_lof", "sklearn.impute.tests.test_knn"],
    ],
    ids=["neighbors", "outliers and imputing"],
)
def test_scikit_learns_own_tests(modules, tmp_path):
    """In a process of its own, which `swap_plugin.py` patches. It also lists the exceptions."""
    folders = [Path(__file__).parent, Path(fastknn.__file__).parents[1]]
    settings = {
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = (
        "-m pytest -q --tb=short --disable-warnings -p swap_plugin -p no:cacheprovider --pyargs"
    )
    run = subprocess.run(
        [sys.executable, *command.split(), *modules],
        cwd=tmp_path,
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-10_000:] + run.stderr
