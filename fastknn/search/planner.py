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
from fastknn.core.space import fit_space
from fastknn.engines.costs import survey_cycles
from fastknn.engines.engine import BuildTask, Engine, Plan, Planner
from fastknn.engines.ivf.plans import plan_flat, plan_ivf
from fastknn.engines.survey import FEWEST_ROWS, SampleSurvey, Survey
from fastknn.engines.tree.engine import plan_tree
from fastknn.engines.tree.shapes import Balls, Boxes
from fastknn.runtime.arrays import Array

# Every engine, by the name that `algorithm` gives it. Those whose plans cost most to make are last.
ENGINES: dict[str, Planner] = {
    "kd_tree": partial(plan_tree, Boxes()),
    "ball_tree": partial(plan_tree, Balls()),
    "brute": plan_flat,
    "kmeans": plan_ivf,
}
_FEWEST_DIMENSIONS = 2


class Settings(NamedTuple):
    """What the user chose about the engine."""

    algorithm: str
    n_clusters: int | None
    seed: int


class Structure(NamedTuple):
    """All that is derived from the rows to search them."""

    seed: int
    next_copy: Array  # Empty unless the engine holds only the lowest of equal rows.
    engine: Engine


def build_structure(
    rows: Array, metric: Metric, settings: Settings, n_jobs: int | None
) -> Structure:
    """Plan and build the search over C-ordered rows. Threads do not change the outcome."""
    rng = np.random.default_rng(settings.seed)
    next_copy = find_duplicates(rows, rng)
    if len(next_copy):
        lowest = lowest_copies(next_copy)
        rows = rows.take(lowest, axis=0)
    task = BuildTask(rows, fit_space(rows, metric), settings.n_clusters, rng, n_jobs)
    names = list(ENGINES) if settings.algorithm == "auto" else [settings.algorithm]
    plan = _plan_by_shape(task, names) or _plan_by_survey(task, names)
    assert plan.build is not None
    engine = plan.build()
    return Structure(
        settings.seed, next_copy, engine.renumbered(lowest) if len(next_copy) else engine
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


def _plan_by_survey(task: BuildTask, names: Sequence[str]) -> Plan:
    survey = SampleSurvey(task.rows, task.space, task.rng)
    return min(priced_plans(task, names, survey), key=operator.itemgetter(0))[1]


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
