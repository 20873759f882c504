"""Choosing an engine by counting work, and building the choice. Nothing is ever timed, so a seed
always gives the same plan."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fastknn.core.duplicates import find_duplicates, lowest_copies
from fastknn.core.metrics import Metric
from fastknn.core.rows import Rows, SparseRows, take
from fastknn.core.source import fastest_form, source_of
from fastknn.engines.bits.plans import plan_bits
from fastknn.engines.costs import survey_cycles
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
_FEWEST_DIMENSIONS = 2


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
        lowest = lowest_copies(next_copy, n_jobs)
        rows = take(rows, lowest, n_jobs)
    plan = _plan(BuildTask(rows, metric, settings.n_clusters, rng, n_jobs), settings.algorithm)
    engine = plan.build() if plan and plan.build else Exhaustive.of(source_of(rows, metric))
    return next_copy, engine.renumbered(lowest) if len(next_copy) else engine


def _plan(task: BuildTask, algorithm: str) -> Plan | None:
    """Rows without a space have one engine at most, whatever the `algorithm`."""
    if not task.has_space:
        guess = Survey(len(task.rows), task.rows.shape[1], _FEWEST_DIMENSIONS)
        return _cheapest(priced_plans(task, list(ENGINES), guess))
    names = [algorithm] if algorithm in DENSE_ENGINES else DENSE_ENGINES
    return _plan_by_shape(task, names) or _cheapest(
        priced_plans(task, names, SampleSurvey(task.rows, task.space, task.rng, task.n_jobs))
    )


def priced_plans(task: BuildTask, names: Sequence[str], survey: Survey) -> list[tuple[float, Plan]]:
    """The plans of the named engines, each with its cycles."""
    priced: list[tuple[float, Plan]] = []
    for name in names:
        to_beat = min([cycles for cycles, _ in priced], default=math.inf)
        priced += [
            (plan.cycles(survey.rows), plan) for plan in ENGINES[name](task, survey, to_beat)
        ]
    return priced


def _cheapest(priced: list[tuple[float, Plan]]) -> Plan | None:
    return min(priced, key=operator.itemgetter(0))[1] if priced else None


def _plan_by_shape(task: BuildTask, names: Sequence[str]) -> Plan | None:
    """The plan that risks least, unless it risks more than a survey of the rows would cost.

    The risk is what a plan loses to the best one, if the rows fill few or all of their dimensions.
    """
    count, width = len(task.rows), task.space.width
    risks: dict[str, float] = {}
    plans: dict[str, Plan] = {}
    for dimensions in {min(_FEWEST_DIMENSIONS, width), width}:
        priced = priced_plans(task, names, Survey(count, width, dimensions))
        least = min(cycles for cycles, _ in priced)
        for cycles, plan in priced:
            if plan.build is not None:
                plans[plan.name] = plan
                risks[plan.name] = max(risks.get(plan.name, 0), cycles - least)
    safest = min(risks, key=risks.__getitem__)
    return (
        plans[safest]
        if count < FEWEST_ROWS or risks[safest] <= survey_cycles(count, width)
        else None
    )
