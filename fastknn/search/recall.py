"""Finding the least effort that keeps a recall, by trying it against exact answers.

Effort scales how far an approximate search looks. Its outcome is judged by *depth*, the root of
minus the log of the share of misses. That rises with effort almost in a line, from about zero or
above, so a short step from a try, or between two, needs no try of its own.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastknn.runtime.arrays import Array

TOLERANCE = 0.01
_LEAST_EFFORT, _MOST_EFFORT = 0.02, 0.9
_MOST_TRIES = 8
_MOST_WORK = 0.9
_USUAL_POWER = 1.5  # On images, descriptors and text, effort is about depth^1.5 / 8.


# From an effort to the sample's distances, and the work they took as a share of the exact search's.
Attempt = Callable[[float], tuple[Array, float]]


class _Try(NamedTuple):
    effort: float
    depth: float
    work: float


def sample_size(queries: int, k: int) -> int:
    """A larger sample costs more itself, but leaves less doubt for the whole batch to pay for.

    With few neighbours each, queries say less about the recall.
    """
    return min(max(round(0.45 * queries ** (2 / 3)), 200), 1000) * (1 if k >= 5 else 3)


def _depth(misses: float) -> float:
    return math.sqrt(-math.log(min(misses, 0.999)))


def share_missed(found: Array, exact: Array) -> Array:
    """For each query's distances. A row as near as the true k-th counts as found."""
    return (found > exact[:, -1:]).mean(axis=1)


def _misses(found: Array, exact: Array, allowed: float) -> float:
    """A sample's share of misses, raised so that it is within `allowed` only if it also shows the
    recall less the tolerance beyond sampling doubt."""
    misses = share_missed(found, exact)
    # Most misses come from a few queries. One more of those keeps a sample that met none of them
    # from showing no doubt. Its size comes from replays of real batches.
    error = np.append(misses, 0.7 + 0.8 / exact.shape[1]).std() / math.sqrt(len(misses))
    doubt = min(2.5 + 4 * allowed, 3.3) * error  # More certainty costs little at a low recall.
    return max(misses.mean(), (misses.mean() + doubt) * allowed / (allowed + TOLERANCE))


def calibrate(attempt: Attempt, exact: Array, recall: float) -> float | None:
    """About the least effort that keeps `recall` on a sample. None if exact search is as cheap."""
    wanted = _depth(1 - recall)
    effort, power = wanted**_USUAL_POWER / 8, _USUAL_POWER
    failed = held = None
    for _ in range(_MOST_TRIES):
        effort = min(max(effort, _LEAST_EFFORT), _MOST_EFFORT)
        distances, work = attempt(effort)
        depth = _depth(_misses(distances, exact, 1 - recall))
        if depth < wanted:
            failed = _Try(effort, depth, work)
            if effort == _MOST_EFFORT or work > _MOST_WORK:
                return None
        elif depth < 1.07 * wanted or effort == _LEAST_EFFORT:
            held = _Try(effort * wanted / depth, wanted, work)
            break
        else:
            held = _Try(effort, depth, work)
        if failed and held:
            share = (wanted - failed.depth) / (held.depth - failed.depth)
            between = _Try(
                *(low + share * (high - low) for low, high in zip(failed, held, strict=True))
            )
            if held.effort < 1.3 * failed.effort:
                held = between
                break
            effort = between.effort + (held.effort - between.effort) / 8
        else:
            # Aim a little high, as a try that holds can be the last. If not, take longer steps.
            effort *= min(1.03 * wanted / depth, 2) ** power
            power *= 2
    return held.effort if held and held.work <= _MOST_WORK else None
