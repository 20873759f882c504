"""The parameters of a metric, and Adam's steps on them."""

import numpy as np

from fastknn.core.tables import product_table
from fastknn.engines.ivf.pca import orthonormal
from fastknn.runtime.arrays import Array
from fastknn.tuning.examples import Examples

_SHARED_RATE, _SCALE_RATE = 0.08, 0.05  # The first steps of the scales' logarithms.
_MOMENTUM, _MEMORY = 0.8, 0.95  # Adam's two betas, short because there are few steps.


class LinearMap:
    """Maps rows to points: each column is scaled, and the row then multiplied by a matrix.

    A column's scale is the product of an overall one, one for its source and its own. These are
    learned as logarithms, so that a few steps can switch a useless column off.

    Parameters
    ----------
    sources : array of int
        A number for each column, which the columns that encode one thing share.
    start : array of shape (n_columns, n_components), or None
        The first matrix. None stands for the identity.
    matrix_rate : float
        How far a line of the matrix moves in one of the first steps. With 0 it stays at `start`.
    """

    def __init__(self, sources: Array, start: Array | None, matrix_rate: float) -> None:
        self._sources, self._learns_matrix = sources, matrix_rate > 0
        self._start = start
        self.n_components = len(sources) if start is None else start.shape[1]
        sizes = [1, sources.max() + 1, len(sources), 0]
        if start is not None and self._learns_matrix:
            sizes[-1] = start.size
        rates = _SHARED_RATE, _SHARED_RATE, _SCALE_RATE, matrix_rate / self.n_components**0.5
        self._rates = np.repeat(rates, sizes)
        self.parameters, self._mean, self._mean_square = np.zeros((3, sum(sizes)))
        self._overall, self._by_source, self._by_column, self._offsets = np.split(
            self.parameters, np.cumsum(sizes[:-1])
        )
        self._steps = 0

    @property
    def scales(self) -> Array:
        return np.exp(self._overall + self._by_source[self._sources] + self._by_column)

    @property
    def matrix(self) -> Array:
        """The whole map, scales included."""
        return self.scales[:, None] * self._unscaled()

    def points(self, X: Array, n_jobs: int | None) -> Array:
        if self._start is None:
            return X * self.scales.astype(np.float32)
        return product_table(X, self.matrix.T, n_jobs)

    def gradient(self, X: Array, by_points: Array, n_jobs: int | None) -> Array:
        """The gradient by `parameters`, from that by the points of `X`."""
        by_offsets = np.empty(0)
        if self._start is None:
            by_column = np.einsum("ij,ij->j", X, by_points) * self.scales
        else:
            by_matrix = product_table(X.T, by_points.T, n_jobs) * self.scales[:, None]
            by_column = (by_matrix * self._unscaled()).sum(axis=1)
            by_offsets = by_matrix.ravel() if self._learns_matrix else by_offsets
        by_source = np.bincount(self._sources, by_column)
        return np.concatenate([[by_column.sum()], by_source, by_column, by_offsets])

    def stretch(self, factor: float) -> None:
        self._overall += np.log(factor)

    def step(self, gradient: Array, size: float) -> None:
        """One step of Adam, with its rates times `size`."""
        self._steps += 1
        self._mean += (1 - _MOMENTUM) * (gradient - self._mean)
        self._mean_square += (1 - _MEMORY) * (gradient**2 - self._mean_square)
        mean = self._mean / (1 - _MOMENTUM**self._steps)
        mean_square = self._mean_square / (1 - _MEMORY**self._steps)
        self.parameters -= size * self._rates * mean / (np.sqrt(mean_square) + 1e-8)

    def _unscaled(self) -> Array:
        if self._start is None:
            return np.eye(self.n_components)
        if not self._learns_matrix:
            return self._start
        return self._start + self._offsets.reshape(self._start.shape)


def leading_axes(X: Array, examples: Examples, count: int) -> Array:
    """A start of `count` components: directions that go with the target, or else spread widely."""
    if count >= X.shape[1]:
        return np.eye(X.shape[1])
    rows = np.linspace(0, len(X) - 1, min(len(X), 4000)).astype(int)
    centred = X[rows] - X[rows].mean(axis=0)
    covariances = product_table(examples.take(rows).target_columns(64).T, centred.T)
    parts = [part / (np.sqrt(np.square(part).sum()) or 1) for part in (centred, covariances)]
    both = np.vstack(parts)
    axes = np.random.default_rng(0).normal(size=(count, X.shape[1]))
    for _ in range(5):  # Orthogonal iteration, towards the leading singular vectors of both.
        axes = orthonormal(product_table(product_table(axes, both), both.T))
    return axes.T


def leading_columns(X: Array, examples: Examples, count: int) -> Array:
    """A start that picks the `count` columns which, each alone, go most with the target."""
    covariances = product_table(examples.target_columns(64).T, (X - X.mean(axis=0)).T)
    start = np.zeros((X.shape[1], count))
    start[np.argsort(-np.square(covariances).sum(axis=0), kind="stable")[:count], range(count)] = 1
    return start
