"""Finding the least effort that keeps a recall, by trying it against exact answers.

Effort is the share of the reach within which cells are scanned. Its outcome is judged by *depth*,
the root of minus the log of the share of misses, which rises with it almost in a line.
"""

import math
from collections.abc import Callable

import numpy as np

from fastknn.kernels.jit import Array

_TOLERANCE = 0.01
_LEAST_EFFORT, _MOST_EFFORT = 0.02, 0.9
_MOST_TRIES = 8
_USUAL_POWER = 1.5  # On images, descriptors and text, effort is about depth^1.5 / 8.


def sample_size(queries: int, k: int) -> int:
    """A larger sample costs more itself, but leaves less doubt for the whole batch to pay for.

    With few neighbours each, queries say less about the recall.
    """
    return min(max(round(0.45 * queries ** (2 / 3)), 200), 1000) * (1 if k >= 5 else 3)


def _depth(misses: float) -> float:
    return math.sqrt(-math.log(min(misses, 0.999)))


def _misses(found: Array, exact: Array, allowed: float) -> float:
    """A sample's share of misses, raised so that it is within `allowed` only if it also shows the
    recall less the tolerance beyond sampling doubt. A row as near as the true k-th counts as found.
    """
    misses = (found > exact[:, -1:]).mean(axis=1)
    # One more query with half its rows missed keeps a lucky sample from showing no doubt.
    doubt = 2.5 * np.append(misses, 0.5).std() / math.sqrt(len(misses))
    return max(misses.mean(), (misses.mean() + doubt) * allowed / (allowed + _TOLERANCE))


def calibrate(distances: Callable[[float], Array], exact: Array, recall: float) -> float | None:
    """About the least effort at which a sample's `distances` keep `recall`. None if none does."""
    wanted = _depth(1 - recall)
    effort, power = wanted**_USUAL_POWER / 8, _USUAL_POWER
    failed = held = None  # Each an effort and its depth.
    for _ in range(_MOST_TRIES):
        effort = min(max(effort, _LEAST_EFFORT), _MOST_EFFORT)
        depth = _depth(_misses(distances(effort), exact, 1 - recall))
        if depth < wanted:
            failed = effort, depth
            if effort == _MOST_EFFORT:
                break
        else:
            held = effort, depth
            if depth < 1.07 * wanted or effort == _LEAST_EFFORT:
                return effort * wanted / depth  # Depth falls no faster than effort does.
        if failed and held:
            (low, shallow), (high, deep) = failed, held
            effort = low + (high - low) * (wanted - shallow) / (deep - shallow)
            if high < 1.3 * low:
                return effort
            effort += (high - effort) / 8
        else:
            # Aim a little high, as a try that holds can be the last. If not, take longer steps.
            effort *= min(1.03 * wanted / depth, 2) ** power
            power *= 2
    return held and held[0]
