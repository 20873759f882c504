"""Finding the least effort that keeps a recall, by trying it against exact answers."""

import math
from collections.abc import Callable

import numpy as np

from fastknn.kernels.jit import Array
from fastknn.search.engines.scanning import Approximation

# True neighbours lie in cells well within the reach, their rests point much the same way but not
# exactly, and byte errors mostly cancel. One ladder relaxes all three, at the rates at which they
# cost about the same recall on images, descriptors and text. Its last step is the exact search.
LADDER = (
    *(
        Approximation(share, 0.85 - share / 2, max(0.64 - share, 0.0))
        for share in np.geomspace(0.03, 0.95, 60).tolist()
    ),
    Approximation(),
)
LEAST_WORK = 10_000  # A query with a shorter full scan has little to save but fixed costs.
SAMPLE = 400
CHECKED_BATCH = 1000  # From this size, a batch checks the effort on a sample of its own.
_TOLERANCE = 0.01


def keeps_recall(found: Array, exact: Array, recall: float) -> bool:
    """Whether a sample shows the recall, and the recall less the tolerance beyond sampling doubt.

    A row as near as the true k-th counts as found.
    """
    shares = (found <= exact[:, -1:]).mean(axis=1)
    # One more query with nothing found keeps a lucky sample from showing no doubt at all.
    doubt = 2.5 * np.append(shares, 0).std() / math.sqrt(len(shares))
    mean = shares.mean()
    return bool(mean >= recall and mean - doubt >= recall - _TOLERANCE)


def least_step(
    distances: Callable[[Approximation], Array], recall: float, start: int | None
) -> int:
    """The lowest step of `LADDER` at which a sample keeps `recall`, from `start` if it is given.

    `distances` searches for the sample.
    """
    exact, last = distances(LADDER[-1]), len(LADDER) - 1
    failed, kept, stride = -1 if start is None else start - 1, last, 1
    while kept - failed > 1:
        # A start is usually right or nearly so: stride away from it before halving.
        step = (failed + kept) // 2 if start is None else min(failed + stride, (failed + kept) // 2)
        if keeps_recall(distances(LADDER[step]), exact, recall):
            kept = step
        else:
            failed, stride = step, 2 * stride
    return kept
