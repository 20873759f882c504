"""Answering equal queries once. Where the rows repeat, so do queries from the same source."""

from collections.abc import Callable

import numpy as np

from fastknn.core.duplicates import distinct_rows, has_many_copies
from fastknn.core.rows import take
from fastknn.search.request import Answer, Request

FEWEST_QUERIES = 1024
_MOST_DISTINCT = 0.8  # With a greater share of the queries, copying answers costs what it saves.


def answer_repeats(search: Callable[[Request], Answer], request: Request) -> Answer:
    """`search(request)`, from a search for its distinct queries if they are few enough."""
    queries, n_jobs = request.queries, request.n_jobs
    differs_by_query = not (request.own is request.among is request.max_distance is None)
    if differs_by_query or not isinstance(queries, np.ndarray) or queries.itemsize > 8:
        return search(request)
    if not has_many_copies(queries, np.random.default_rng(0), n_jobs):
        return search(request)
    queries = np.ascontiguousarray(queries, queries.dtype.newbyteorder("="))
    distinct, places = distinct_rows(queries, n_jobs)
    if len(distinct) > _MOST_DISTINCT * len(queries):
        return search(request)
    distances, rows = search(request._replace(queries=take(queries, distinct, n_jobs)))
    return take(distances, places, n_jobs), take(rows, places, n_jobs)
