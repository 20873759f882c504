"""Classify with exact search, and with the nearest cluster alone. Needs no download.

The iris measurements are Anderson's, published by Fisher; the digits are Alpaydin and Kaynak's.
Both come with scikit-learn.
"""

from timeit import repeat

import numpy as np
from sklearn.datasets import load_digits, load_iris

from fastknn import KNeighborsClassifier


class PlainKNN:
    """All distances, then a sort."""

    def __init__(self, k):
        self.k = k

    def fit(self, X, y):
        self.X, self.y = X, y
        return self

    def predict(self, queries):
        nearest = (np.linalg.norm(self.X - query, axis=1).argsort()[: self.k] for query in queries)
        return np.array([np.bincount(self.y[rows]).argmax() for rows in nearest])


def show(name, model, train, test, rounds=4):
    """Print the accuracy, and the best time of fit + predict: a first round may compile."""
    queries, labels = test
    answers = []

    def fit_and_predict():
        answers.append(model.fit(*train).predict(queries))

    seconds = min(repeat(fit_and_predict, number=1, repeat=rounds))
    errors = np.sum(answers[-1] != labels)
    accuracy = 1 - errors / len(labels)
    print(f"  {name:<16} accuracy {accuracy:.3f}  {errors:3} errors  {seconds * 1000:8.1f} ms")


print("From a checkout, the first run compiles kernels, which later runs load from a cache.")

print("\nIris, repeated 100 times: 7,500 rows, 7,500 queries, k=8")
X, y = load_iris(return_X_y=True)
X, y = np.tile(X, (100, 1)), np.tile(y, 100)
train, test = (X[::2], y[::2]), (X[1::2], y[1::2])
show("plain NumPy", PlainKNN(8), train, test, rounds=1)
show("exact", KNeighborsClassifier(8), train, test)
show("nearest cluster", KNeighborsClassifier(8, n_clusters=750, n_probe=1), train, test)

X, y = load_digits(return_X_y=True)
cut = len(X) * 4 // 5
train, test = (X[:cut], y[:cut]), (X[cut:], y[cut:])
print(f"\nDigits: {cut:,} rows in {cut // 10} clusters, {len(X) - cut} queries, k=10")
show("exact", KNeighborsClassifier(10), train, test)
for n_probe in (1, 2, 4, 8, 16):
    model = KNeighborsClassifier(10, n_clusters=cut // 10, n_probe=n_probe)
    show(f"n_probe={n_probe}", model, train, test)
