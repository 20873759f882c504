"""Choosing an engine by counting work, and building the choice. Nothing is ever timed, so a seed
always gives the same plan."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fastknn.core.duplicates import find_duplicates, lowest_copies
from fastknn.core.metrics import Metric
from fastknn.core.rows import Rows, SparseRows, take
from fastknn.core.source import fastest_form, source_of
from fastknn.engines.bits.plans import plan_bits
from fastknn.engines.costs import TYPICAL_K, Work
from fastknn.engines.engine import BuildTask, Engine, Plan, Planner
from fastknn.engines.exhaustive import Exhaustive
from fastknn.engines.holes.plans import plan_holes
from fastknn.engines.inner_product.plans import plan_inner_product
from fastknn.engines.ivf.plans import plan_flat, plan_ivf
from fastknn.engines.sparse.duplicates import find_sparse_duplicates
from fastknn.engines.sparse.plans import plan_sparse
from fastknn.engines.survey import FEWEST_ROWS, SampleSurvey, Survey
from fastknn.engines.tree.engine import plan_tree
from fastknn.engines.tree.shapes import Balls, Boxes
from fastknn.runtime.arrays import Array
from fastknn.search.batches import BatchRunner
from fastknn.search.request import Request

# Every engine, by the name that `algorithm` gives it. Those whose plans cost most to make are last.
ENGINES: dict[str, Planner] = {
    "kd_tree": partial(plan_tree, Boxes()),
    "ball_tree": partial(plan_tree, Balls()),
    "brute": plan_flat,
    "postings": plan_sparse,
    "bit_planes": plan_bits,
    "by_length": plan_inner_product,
    "holes": plan_holes,
    "kmeans": plan_ivf,
}
DENSE_ENGINES = ("kd_tree", "ball_tree", "brute", "kmeans")  # Those that a user can choose among.
_AUTOMATIC = ("kd_tree", "brute", "kmeans")  # Balls never bound as tightly as boxes.
_FEWEST_DIMENSIONS = 2
# However the rows lie, the tree wins up to the first width. Up to the second, it does while their
# count times 2^width is small.
_TREE_WIDTH, _SMALL_TREE_WIDTH, _SMALL_TREE = 4, 10, 2**21
_TRIED_WIDTH, _TRIED_QUERIES = 12, 32  # From this width, a tree is tried before it is chosen.
_COUNTED_SHARE = 0.7  # A walk counts each leaf as full, and so overstates its work.
_SMALL_ROWS, _SMALL_VALUES = 2048, 2**17


class Settings(NamedTuple):
    """What the user chose about the engine."""

    algorithm: str
    n_clusters: int | None
    seed: int


class Structure(NamedTuple):
    """All that is derived from the rows to search them."""

    seed: int
    rows: Rows  # In the form that is searched.
    next_copy: Array  # Empty unless the engine holds only the lowest of equal rows.
    engine: Engine


def build_structure(
    rows: Rows, metric: Metric, settings: Settings, n_jobs: int | None
) -> Structure:
    """Plan and build the search over stored rows. Threads do not change the outcome."""
    rows = fastest_form(rows, metric, n_jobs)
    return Structure(settings.seed, rows, *build_engine(rows, metric, settings, n_jobs))


def build_engine(
    rows: Rows, metric: Metric, settings: Settings, n_jobs: int | None
) -> tuple[Array, Engine]:
    """The links between equal rows, and the engine, for rows in the form that is searched."""
    rng = np.random.default_rng(settings.seed)
    find = find_sparse_duplicates if isinstance(rows, SparseRows) else find_duplicates
    next_copy = find(rows, rng, n_jobs)
    if len(next_copy):
        lowest = lowest_copies(next_copy)
        rows = take(rows, lowest, n_jobs)
    plan = _plan(BuildTask(rows, metric, settings.n_clusters, rng, n_jobs), settings.algorithm)
    engine = plan.build() if plan else Exhaustive.of(source_of(rows, metric))
    return next_copy, engine.renumbered(lowest) if len(next_copy) else engine


def _plan(task: BuildTask, algorithm: str) -> Plan | None:
    """The cheapest. Rows without a space have one engine at most, whatever the `algorithm`."""
    names = (algorithm,) if algorithm in DENSE_ENGINES else _AUTOMATIC
    if names is _AUTOMATIC and task.has_space and _suits_a_tree(len(task.rows), task.space.width):
        names = ("kd_tree",)
    survey = _survey(task, names)
    best = _cheapest(task, survey, names if task.has_space else tuple(ENGINES), None)
    is_doubtful = names is _AUTOMATIC and survey.probes and survey.width >= _TRIED_WIDTH
    if best and is_doubtful and best.name == "kd_tree":
        return _cheapest(task, survey, ("brute", "kmeans"), _tried(best, task))
    return best


def _suits_a_tree(count: int, width: int) -> bool:
    return width <= _TREE_WIDTH or (width <= _SMALL_TREE_WIDTH and count << width <= _SMALL_TREE)


def _cheapest(
    task: BuildTask, survey: Survey, names: Sequence[str], best: Plan | None
) -> Plan | None:
    least = best.cycles(survey.rows) if best else math.inf
    for name in names:
        for plan in ENGINES[name](task, survey, least):
            if (cycles := plan.cycles(survey.rows)) < least:
                best, least = plan, cycles
    return best


def _tried(plan: Plan, task: BuildTask) -> Plan:
    """A tree's plan once it is built, with the work that some queries then take.

    On wide rows, cuts slice through clusters and leave boxes that no sample shows to be loose.
    """
    engine, source = plan.build(), source_of(task.rows, task.metric)
    queries = task.rows[task.rng.integers(len(task.rows), size=_TRIED_QUERIES)]
    counted: list[int] = []
    BatchRunner(engine, source).nearest(Request(queries, 1), TYPICAL_K, counted)
    work = Work(cycles=_COUNTED_SHARE * sum(counted) / len(queries))
    if source.fallback.wasted:  # Blurred queries will move to a finer tree, so this proves nothing.
        work = plan.query_work
    return Plan(plan.name, Work(), work, lambda: engine)  # Building it is no longer a cost.


def _survey(task: BuildTask, names: Sequence[str]) -> Survey:
    """Of a sample, unless a tree is already chosen, or a wrong choice costs less than a sample."""
    if not task.has_space:
        return Survey(len(task.rows), task.rows.shape[1], _FEWEST_DIMENSIONS)
    count, width = len(task.rows), task.space.width
    is_small = count < FEWEST_ROWS or (count <= _SMALL_ROWS and count * width <= _SMALL_VALUES)
    if is_small or names in (("kd_tree",), ("ball_tree",)):
        return Survey(count, width, width)
    return SampleSurvey(task.rows, task.space, task.rng, task.n_jobs)
