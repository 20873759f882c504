"""A new user's first script: `python first_script.py fastknn`, or `sklearn.neighbors`.

It prints, as JSON, the seconds that iris took, and how much numba compiled. It needs nothing from
this folder, so that it can run on an installed package.
"""

import importlib
import json
import sys
from time import perf_counter

import numpy as np
from sklearn.datasets import load_diabetes, load_digits, load_iris

knn = importlib.import_module(sys.argv[1])
Classifier = knn.KNeighborsClassifier


def script():
    X, y = load_iris(return_X_y=True)
    start = perf_counter()
    Classifier().fit(X, y).predict(X)
    iris = perf_counter() - start
    knn.NearestNeighbors(radius=0.5).fit(X).radius_neighbors(X)

    X, y = load_digits(return_X_y=True)
    for metric in ("euclidean", "manhattan", "cosine"):
        Classifier(metric=metric).fit(X, y).predict(X)

    X, y = load_diabetes(return_X_y=True)
    knn.KNeighborsRegressor(weights="distance").fit(X, y).predict(X)

    X = np.random.default_rng(0).random((20_000, 128), np.float32)
    knn.NearestNeighbors().fit(X).kneighbors(X[:1000])
    return {"iris": iris}


if sys.argv[1] == "fastknn":
    from numba.core import event

    timer = event.TimingListener()
    with (
        event.install_recorder("numba:compile") as recorder,
        event.install_listener("numba:compile", timer),
    ):
        result = script()
    result["compiled"] = len(recorder.buffer) // 2
    result["compiling"] = timer.duration if timer.done else 0.0
else:
    result = script()
print(json.dumps(result))
