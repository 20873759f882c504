"""Fit the planner's costs to timings, and print a new `COSTS` for `fastknn/engines/costs.py`.

It builds and queries every plausible plan, on one thread, for generated sets and for the real ones
that `bench.prepare` has built. Run it with nothing else running.
"""

import math
from time import perf_counter

import numpy as np
from scipy.optimize import nnls

from bench.data import Data, make_split
from fastknn.core.metrics import resolve_metric
from fastknn.core.source import Source
from fastknn.engines.costs import COSTS, TYPICAL_K, Work, expected_queries
from fastknn.engines.engine import BuildTask
from fastknn.engines.survey import SampleSurvey
from fastknn.search.batches import BatchRunner
from fastknn.search.planner import DENSE_ENGINES, ENGINES
from fastknn.search.request import Request

GENERATED = [
    (1500, 4),
    (2000, 16),
    (3000, 64),
    (20_000, 3),
    (20_000, 7),
    (20_000, 12),
    (10_000, 32),
]
GENERATED += [(100_000, 6), (100_000, 10), (60_000, 20), (30_000, 64), (8000, 256)]
SETS = [Data(kind, *shape) for kind in ("gauss", "mixture") for shape in GENERATED]
SETS += [
    Data(name) for name in ("digits", "california", "diamonds", "shuttle", "letter", "satellite")
]
SETS += [Data(name, 40_000) for name in ("cities", "sift", "wordnet_minilm", "fashion_mnist")]
SETS += [Data(name, metric="manhattan") for name in ("california", "letter", "satellite")]
PLAUSIBLE = 4  # Plans that are priced at more than so many times the best are not timed.
QUERIES = 2000
STIFFNESS = 0.3  # How much a cost is held to its present value, against one timing.


def best_of_three(call):
    seconds = math.inf
    for _ in range(3):
        start = perf_counter()
        result = call()
        seconds = min(seconds, perf_counter() - start)
    return seconds, result


def timed_plans(data):
    """Each plan, with the seconds of its build and of one query."""
    split = make_split(data)
    rows, request = split.X, Request(split.Q[:QUERIES], 1)
    metric = resolve_metric(data.metric, None, rows.shape[1])
    task = BuildTask(rows, metric, None, np.random.default_rng(0), 1)
    survey = SampleSurvey(rows, task.space, task.rng, 1)
    plans = [plan for name in DENSE_ENGINES for plan in ENGINES[name](task, survey, math.inf)]
    least = min(plan.cycles(len(rows)) for plan in plans)
    timings = []
    for plan in plans:
        if plan.cycles(len(rows)) <= PLAUSIBLE * least:
            building, engine = best_of_three(plan.build)
            runner = BatchRunner(engine, Source(rows, metric))
            querying, _ = best_of_three(lambda runner=runner: runner.nearest(request, TYPICAL_K))
            timings.append((plan, building, querying / len(request.queries)))
    return expected_queries(len(rows)), timings


def fit(works, seconds):
    """Costs that minimise the relative errors, in the unit of the work that is already priced."""
    shares = np.array(works) * COSTS / np.array(seconds)[:, None]
    shares /= np.median(shares.sum(axis=1))
    system = np.vstack([shares, STIFFNESS * np.eye(len(COSTS))])
    factors, _ = nnls(system, np.r_[np.ones(len(shares)), np.full(len(COSTS), STIFFNESS)])
    return Work(*(factors / factors[0] * COSTS))


def loss(costs, queries, timings):
    """The name of the plan that these costs choose, and its time over the best plan's."""
    prices = [
        np.dot(p.build_work, costs) + queries * np.dot(p.query_work, costs) for p, *_ in timings
    ]
    seconds = [building + queries * querying for _, building, querying in timings]
    chosen = np.argmin(prices)
    return f"{timings[chosen][0].name:20} {seconds[chosen] / min(seconds):.2f}"


def main():
    results = {data: timed_plans(data) for data in SETS if data.available}
    timings = [timing for _, some in results.values() for timing in some]
    works = [work for plan, *_ in timings for work in (plan.build_work, plan.query_work)]
    costs = fit(works, [seconds for _, *both in timings for seconds in both])
    print(f"{'':40}{'Present choice, and loss':28}Fitted")
    for data, result in results.items():
        name = f"{data.source} {data.rows or ''} {data.columns or ''} {data.metric}"
        print(f"{name:40}{loss(COSTS, *result):28}{loss(costs, *result)}")
    print(
        "COSTS = Work(",
        *(f"    {k}={float(f'{v:.2g}'):_g}," for k, v in costs._asdict().items()),
        ")",
        sep="\n",
    )


if __name__ == "__main__":
    main()
