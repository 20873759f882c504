"""Answering equal queries once. Where the rows repeat, so do queries from the same source."""

from collections.abc import Callable

import numpy as np

from fastknn.core.duplicates import distinct_rows, has_many_copies
from fastknn.core.rows import take
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.jit import kernel
from fastknn.runtime.simd.memory import item, prefetch_line, put
from fastknn.runtime.threads import run_spans
from fastknn.search.request import Answer, Request

FEWEST_QUERIES = 1024
# With a greater share of the queries, copying answers costs more than it saves. The share is high
# because some repeats are slow: under the cosine, a query of zeros ties with every row.
_MOST_DISTINCT = 0.98
_LEAD = 8  # Answers that are fetched ahead.


def answer_repeats(search: Callable[[Request, int], Answer], request: Request, k: int) -> Answer:
    """`search(request, k)`, from a search for its distinct queries if they are few enough."""
    queries, n_jobs, own = request.queries, request.n_jobs, request.own
    differs_by_query = not (request.among is request.max_distance is None)
    if differs_by_query or not isinstance(queries, np.ndarray) or queries.itemsize > 8:
        return search(request, k)
    if not has_many_copies(queries, np.random.default_rng(0), n_jobs):
        return search(request, k)
    queries = np.ascontiguousarray(queries, queries.dtype.newbyteorder("="))
    distinct, places = distinct_rows(queries, n_jobs)
    if len(distinct) > _MOST_DISTINCT * len(queries):
        return search(request, k)
    shared = request._replace(queries=take(queries, distinct, n_jobs), own=None)
    if own is not None:
        return _without_own(search(shared, k + 1), places, frozen(own, np.int64), n_jobs)
    distances, rows = search(shared, k)
    return take(distances, places, n_jobs), take(rows, places, n_jobs)


def _without_own(shared: Answer, places: Array, own: Array, n_jobs: int | None) -> Answer:
    """Each query's answer, from the `shared` one at its place, which has one neighbour more."""
    shape = len(own), shared[1].shape[1] - 1
    distances, rows = np.empty(shape), np.empty(shape, np.int64)

    def copy(span: slice) -> None:
        copy_without_own(*shared, places[span], own[span], distances[span], rows[span])

    run_spans(copy, len(own), 20 + 10 * shape[1], n_jobs)
    return distances, rows


@kernel
def copy_without_own(
    shared_distances: Array,
    shared_rows: Array,
    places: Array,
    own: Array,
    distances: Array,
    rows: Array,
) -> None:
    k = rows.shape[1]
    for query in range(len(own)):
        later = item(places, min(query + _LEAD, len(own) - 1))
        prefetch_line(shared_distances, later)
        prefetch_line(shared_rows, later)
        start, is_past = np.int64(item(places, query)) * (k + 1), False
        for place in range(k):
            is_past |= item(shared_rows, start + place) == item(own, query)
            put(distances, query * k + place, item(shared_distances, start + place + is_past))
            put(rows, query * k + place, item(shared_rows, start + place + is_past))
