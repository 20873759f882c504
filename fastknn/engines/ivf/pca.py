"""Principal axes, on our own tile and threads.

BLAS would bring threads that spin on the cores which ours need next, and limiting those changes
a setting of the whole process, under the feet of other threads.
"""

import numpy as np

from fastknn.core.factorisation import gram_schmidt
from fastknn.core.space import as_points
from fastknn.core.tables import product_table
from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import divide, run

_ITERATIONS = 3
_PIECE_VALUES, _TYPICAL_ROWS = 2**17, 128


def principal_axes(
    sample: Array, count: int, rng: np.random.Generator, n_jobs: int | None
) -> tuple[Array, float]:
    """About the `count` leading principal axes of a sample, and the share of variance in them.

    The sample is used up.
    """
    centred, total = _centred(sample, n_jobs)
    basis = None
    if centred.shape[1] > 1.5 * count:
        # Rows lean to the leading axes, so one power step from them finds a subspace with most.
        start = centred[:count] + _noise(rng, centred[:count].shape, 2**-12)
        stepped = product_table(product_table(start, centred, n_jobs), centred.T, n_jobs)
        basis = orthonormal(stepped + _noise(rng, stepped.shape, total * 2**-30))
        centred = product_table(centred, basis, n_jobs)
    scatter = product_table(centred.T, centred.T, n_jobs) / np.float32(total)
    axes = _leading_eigenvectors(scatter, count, n_jobs)
    variances = np.einsum("ij,ij->i", product_table(axes, scatter, n_jobs), axes)
    axes = axes[np.argsort(-variances, kind="stable")]
    return axes if basis is None else product_table(axes, basis.T, n_jobs), float(variances.sum())


def _centred(sample: Array, n_jobs: int | None) -> tuple[Array, float]:
    """The sample less its mean, in place, and the sum of its squares.

    Rows are first cut to a typical length, so no outlier moves the mean or takes an axis.
    """
    pieces = np.array_split(sample, 1 + sample.size // _PIECE_VALUES)  # For any number of threads.
    threads, some = divide(sample.size, 4, n_jobs)[1], np.sort(_lengths(sample[:_TYPICAL_ROWS]))

    def shorten(piece: Array) -> Array:
        piece /= np.maximum(_lengths(piece), 2 * some[len(some) // 2])[:, None]
        return piece.sum(axis=0)

    def centre(piece: Array) -> float:
        piece -= mean
        return float(np.einsum("ij,ij->", piece, piece))

    mean = sum(run(shorten, pieces, threads)) / len(sample)
    return sample, sum(run(centre, pieces, threads)) + 2**-40


def _lengths(points: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", points, points)) + np.float32(2**-40)


def _leading_eigenvectors(scatter: Array, count: int, n_jobs: int | None) -> Array:
    """Orthogonal iteration. It is slow to tell like eigenvalues apart, where it matters least."""
    scatter = scatter + np.float32(2**-20) * np.eye(len(scatter), dtype=np.float32)  # Full rank.
    axes = scatter[np.argsort(-scatter.diagonal(), kind="stable")[:count]]
    for _ in range(_ITERATIONS):
        axes = orthonormal(axes)
        for _ in range(2):
            axes = product_table(axes, scatter, n_jobs)
            axes /= np.sqrt(np.einsum("ij,ij->i", axes, axes))[:, None]
    return orthonormal(axes)


def _noise(rng: np.random.Generator, shape: tuple[int, ...], size: float) -> Array:
    return (rng.random(shape, np.float32) - np.float32(0.5)) * np.float32(size)


def orthonormal(vectors: Array) -> Array:
    """Orthonormal vectors, of which the first few always span the first few `vectors`."""
    count, width = vectors.shape
    points = as_points(vectors)
    gram_schmidt(points, count, np.empty(count, np.float32))
    return points[:count, :width]
