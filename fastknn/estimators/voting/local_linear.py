"""Local linear regression: a ridge line through each query's weighted neighbours.

The line's value at the query is linear in the neighbours' targets. So it is one more weighted mean,
with signed weights that depend on the rows alone and serve every output.
"""

import math

import numpy as np

from fastknn.estimators.voting.weighting import Votes
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.jit import helper, kernel
from fastknn.runtime.threads import run_spans

# The penalty on the slopes, counted in neighbours that lie level. docs/prediction.md says why.
RIDGE = 3.0
_LEAST_PENALTY = 1e-280  # Below this the neighbours lie on the query, and have no slope.
_SPAN_VALUES = 2**17  # Neighbours' coordinates that a thread holds at a time.


def line_votes(votes: Votes, rows: Array, queries: Array, n_jobs: int | None = 1) -> Votes:
    """`votes` with the signed weights whose mean is the line's value at each of the `queries`."""
    count, k, width = votes.n_queries, int(votes.mean_size), rows.shape[1]
    signed, order = np.empty((count, k)), min(k, width)

    def fill(span: slice) -> None:
        neighbors, signed[span] = votes.lines(span)
        offsets = np.subtract(rows[neighbors], queries[span, None], dtype=np.float64, order="C")
        scratch = np.empty((order, order)), np.empty(width), np.empty(k)
        tilt_weights(offsets, signed[span], RIDGE, *scratch)

    run_spans(fill, count, k * width * (10 + order), n_jobs, max(1, _SPAN_VALUES // (k * width)))
    return votes._replace(weights=frozen(signed.ravel()))


@kernel
def tilt_weights(
    offsets: Array, weights: Array, ridge: float, gram: Array, gap: Array, tilt: Array
) -> None:
    """Turn each query's `weights` into its line's. `offsets` are its neighbours less the query.

    With weights w that sum to 1, the centred offsets times √w as A, and the `gap` g from their
    centre to the query, the new weights are w + √w A (AᵀA + λ)⁻¹ g. All else is overwritten.
    """
    count, k, width = offsets.shape
    for query in range(count):
        A, w = offsets[query], weights[query]
        penalty = ridge * centre_neighbors(A, w, gap)
        if not _LEAST_PENALTY < penalty < math.inf:
            continue
        if width <= k:
            solve_ridge(A, penalty, gram, gap)
            multiply_vector(A, gap, tilt)
        else:  # The same, through the smaller matrix: (AAᵀ + λ)⁻¹ A g.
            multiply_vector(A, gap, tilt)
            solve_ridge(A.T, penalty, gram, tilt)
        for i in range(k):
            w[i] += math.sqrt(w[i]) * tilt[i]


@helper
def centre_neighbors(A: Array, w: Array, gap: Array) -> float:
    """Make A, w and g as `tilt_weights` defines them. Return one neighbour's part of AᵀA's scale.

    That scale is measured from the query, not from the centre, so the line levels off for a query
    that lies far outside its neighbours.
    """
    k, width = A.shape
    total, concentration, mean_square = 0.0, 0.0, 0.0
    for i in range(k):
        total += w[i]
    for j in range(width):
        gap[j] = 0.0
    for i in range(k):
        w[i] /= total
        concentration += w[i] * w[i]  # One over the effective number of neighbours.
        for j in range(width):
            gap[j] -= w[i] * A[i, j]
            mean_square += w[i] * A[i, j] * A[i, j]
    for i in range(k):
        root = math.sqrt(w[i])
        for j in range(width):
            A[i, j] = root * (A[i, j] + gap[j])
    return concentration * mean_square / width


@helper
def multiply_vector(A: Array, vector: Array, out: Array) -> None:
    for i in range(len(out)):
        total = 0.0
        for j in range(len(vector)):
            total += A[i, j] * vector[j]
        out[i] = total


@helper
def solve_ridge(A: Array, penalty: float, gram: Array, b: Array) -> None:
    """Overwrite `b` with (AᵀA + penalty)⁻¹ b. That matrix is positive definite: no pivoting."""
    n = len(b)
    for i in range(n):
        for j in range(i + 1):
            gram[i, j] = penalty if i == j else 0.0
    for row in range(len(A)):
        for i in range(n):
            value = A[row, i]
            if value != 0:
                for j in range(i + 1):
                    gram[i, j] += value * A[row, j]
    # Gaussian elimination from the last unknown up, which by symmetry needs only the lower half.
    for last in range(n - 1, 0, -1):
        for i in range(last):
            factor = gram[last, i] / gram[last, last]
            b[i] -= factor * b[last]
            for j in range(i + 1):
                gram[i, j] -= factor * gram[last, j]
    for i in range(n):
        for j in range(i):
            b[i] -= gram[i, j] * b[j]
        b[i] /= gram[i, i]
