"""imbalanced-learn's samplers, with our estimators in place of scikit-learn's.

It needs an older scikit-learn than the other tests run on, so `.ci/run` installs it last.
"""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import neighbors

import fastknn

over_sampling = pytest.importorskip("imblearn.over_sampling")
under_sampling = pytest.importorskip("imblearn.under_sampling")

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 3))
LABELS = (X[:, 0] + rng.normal(size=120) > 0.8).astype(int)


@pytest.mark.parametrize(
    ("sampler", "parameter", "name"),
    [
        (under_sampling.CondensedNearestNeighbour, "n_neighbors", "KNeighborsClassifier"),
        (under_sampling.OneSidedSelection, "n_neighbors", "KNeighborsClassifier"),
        (under_sampling.NeighbourhoodCleaningRule, "n_neighbors", "NearestNeighbors"),
        (under_sampling.EditedNearestNeighbours, "n_neighbors", "NearestNeighbors"),
        (under_sampling.AllKNN, "n_neighbors", "NearestNeighbors"),
        (under_sampling.NearMiss, "n_neighbors", "NearestNeighbors"),
        (over_sampling.SMOTE, "k_neighbors", "NearestNeighbors"),
        (over_sampling.ADASYN, "n_neighbors", "NearestNeighbors"),
        (over_sampling.BorderlineSMOTE, "m_neighbors", "NearestNeighbors"),
    ],
)
def test_imbalanced_learn(sampler, parameter, name):
    starts_from_two_rows = sampler is under_sampling.CondensedNearestNeighbour
    size = 1 if starts_from_two_rows else 3

    def resampled(module):
        made = sampler(**{parameter: getattr(module, name)(n_neighbors=size)})
        if "random_state" in made.get_params():
            made.set_params(random_state=0)
        return made.fit_resample(X, LABELS)[0]

    assert_array_equal(resampled(fastknn), resampled(neighbors))
