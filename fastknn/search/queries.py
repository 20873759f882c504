"""The three kinds of query on a growing index: checking a request, and answering it."""

from typing import Any

import numpy as np

from fastknn.core.metrics import Metric
from fastknn.engines.costs import TYPICAL_K
from fastknn.runtime.arrays import Array
from fastknn.search.checks import MOST_RESULTS, check_count, check_result_size
from fastknn.search.growth import GrowingRows
from fastknn.search.options import check_effort, checked_radii
from fastknn.search.request import Answer, Request
from fastknn.search.rules import Rule, checked_mask
from fastknn.search.snapshot import Snapshot, live_numbers

_LARGEST_DISTANCE = np.finfo(np.float64).max


def find_nearest(rows: GrowingRows, request: Request, k: int) -> Answer:
    snapshot, (queries, _, own, _, n_probe, recall, _, among, max_distance, _) = (
        rows.snapshot,
        request,
    )
    # Most calls have nothing to prepare, and for one row the steps below would double their time.
    is_plain = own is n_probe is recall is among is max_distance is None and queries is not None
    if (
        is_plain
        and snapshot.plain
        and type(k) is int
        and 0 < k <= snapshot.size
        and k * len(queries) <= MOST_RESULTS
    ):
        return snapshot.plain.nearest(request, k)
    if n_probe is not None or recall is not None:
        check_effort(rows.settings.algorithm, n_probe, recall)
    if type(k) is not int or k < 1:
        k = check_count(k, "k")
    snapshot, request = _prepared(rows, request, k)
    count, selects = len(request.queries), request.alive is not None or request.among is not None
    if request.max_distance is not None:
        radii = _radii(rows.metric, request.max_distance, count, "max_distance")
        request = request._replace(max_distance=radii, partial=True)
    if k >= snapshot.size and not request.partial:
        eligible = snapshot.size - (request.own is not None and bool((request.own >= 0).any()))
        if k > eligible:
            raise ValueError(f"k is {k}, but only {max(eligible, 0)} rows can be neighbours")
    if k * count > MOST_RESULTS:
        check_result_size(k * count, "k times the number of queries")
    distances, found = answer = snapshot.nearest(request, k)
    if selects and not request.partial:
        check_full(found)
    if rows.metric.allows_nan:  # Kernels make an unknown distance infinite.
        distances[(distances == np.inf) & (found >= 0)] = np.nan
    return answer


def find_within(
    rows: GrowingRows, request: Request, radius: Any, sort: bool
) -> tuple[Array, Array, Array]:
    snapshot, request = _prepared(rows, request, TYPICAL_K)
    return snapshot.within(request, _radii(rows.metric, radius, len(request.queries)), sort)


def count_within(rows: GrowingRows, request: Request, radius: Any) -> Array:
    # A row is always within its own radius where it is at distance 0 from itself. It is quicker
    # to count it and take it off, since whole nodes can then be counted.
    counts_own = request.queries is None and request.among is None and rows.metric.is_tight
    snapshot, request = _prepared(rows, request, TYPICAL_K)
    request = request._replace(own=None) if counts_own else request
    return (
        snapshot.count_within(request, _radii(rows.metric, radius, len(request.queries)))
        - counts_own
    )


def check_full(rows: Array, first: int = 0) -> None:
    """Raise if some query of an answer was padded. The queries are numbered from `first`."""
    if len(short := np.flatnonzero(rows[:, -1] < 0)):
        raise ValueError(
            f"query {first + short[0]} has only {np.sum(rows[short[0]] >= 0)} eligible rows, but "
            f"needs {rows.shape[1]} neighbours. Pass partial=True to take those that there are."
        )


def _prepared(rows: GrowingRows, request: Request, k: int) -> tuple[Snapshot, Request]:
    """The snapshot to search, and the request as it takes it: with its queries at hand, `own` rows
    as positions, and a mask as `alive`."""
    snapshot, given = rows.snapshot, request
    if request.queries is None or request.own is not None:
        snapshot = rows.settle(request.n_jobs)
        request = snapshot.indexed[0].leaving_out(request)
    elif not snapshot.settled:
        snapshot = rows.built_for(request, k)
    if request.among is None:
        return snapshot, request
    if not isinstance(request.among, Rule):
        return snapshot, request._replace(
            alive=checked_mask(request.among, snapshot.end), among=None
        )
    own = None
    if given.queries is None:
        own = live_numbers(snapshot.indexed) if given.own is None else given.own
    return snapshot, request._replace(
        among=request.among.checked(snapshot.end, len(request.queries), own)
    )


def _radii(metric: Metric, radius: Any, count: int, name: str = "radius") -> Array:
    radii = checked_radii(radius, count, metric.is_signed, name)
    return np.minimum(radii, _LARGEST_DISTANCE) if metric.allows_nan else radii
