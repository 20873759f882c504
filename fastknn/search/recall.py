"""Finding the least effort that keeps a recall, by trying it against exact answers."""

import math
from collections.abc import Callable

import numpy as np

from fastknn.kernels.jit import Array
from fastknn.search.engines.scanning import Approximation

_TOLERANCE = 0.01
_SMALLEST_SHARE, _LARGEST_SHARE = 0.02, 0.9
_MOST_TRIES = 10


def _approximation(share: float) -> Approximation:
    """True neighbours lie in cells well within the reach, their rests point only partly the same
    way, and byte errors mostly cancel. One number relaxes all three, at the rates that were fastest
    on images, descriptors and text."""
    return Approximation(share, min(1.4 - share, 1.0), max(0.65 - share, 0.0))


def sample_size(k: int) -> int:
    """With few neighbours each, queries say less about the recall."""
    return 320 if k >= 5 else 800


def _shortfall(found: Array, exact: Array, recall: float) -> float:
    """The log of a sample's share of misses over the most it may have: at most 0 if it is good.

    It must show the recall, and show the recall less the tolerance beyond sampling doubt. A row as
    near as the true k-th counts as found.
    """
    misses = (found > exact[:, -1:]).mean(axis=1)
    # One more query with half its rows missed keeps a lucky sample from showing no doubt.
    doubt = 2.5 * np.append(misses, 0.5).std() / math.sqrt(len(misses))
    mean, allowed = misses.mean() + 1e-9, 1 - recall
    return math.log(max(mean / allowed, (mean + doubt) / (allowed + _TOLERANCE)))


def calibrate(distances: Callable[[Approximation], Array], recall: float) -> Approximation:
    """About the cheapest search that keeps `recall` on the sample that `distances` searches for."""
    exact, best = distances(Approximation()), Approximation()
    # Misses fall by about a factor of e for each twelfth of the reach. That gives the first guess
    # and the size of each step. The shares that failed and held so far bracket the next one.
    share, failed, held = -math.log(1 - recall) / 12, 0.0, 1.0
    for _ in range(_MOST_TRIES):
        share = max(share, _SMALLEST_SHARE)
        if share > _LARGEST_SHARE:
            break
        shortfall = _shortfall(distances(_approximation(share)), exact, recall)
        if shortfall > 0:
            failed = share
        else:
            held, best = share, _approximation(share)
            if shortfall > -0.25 or share == _SMALLEST_SHARE:
                break
        if held - failed < 0.02:
            break
        share += (
            max((shortfall + 0.1) / 12, -share / 2) if shortfall <= 0 else (shortfall + 0.1) / 8
        )
        share = share if failed < share < held else (failed + held) / 2
    return best
