"""The ways to build this engine."""

import numpy as np

from fastknn.engines.costs import Work, building_cycles
from fastknn.engines.engine import BuildTask, Plan
from fastknn.engines.holes.build import build_blocks, fit_space_with_holes
from fastknn.engines.holes.engine import HolesEngine, scanning_cycles
from fastknn.engines.survey import Survey


def plan_holes(task: BuildTask, survey: Survey, to_beat: float) -> list[Plan]:
    rows = task.rows
    if not (task.metric.allows_nan and isinstance(rows, np.ndarray)):
        return []

    def build() -> HolesEngine:
        space = fit_space_with_holes(rows, task.metric)
        return HolesEngine(space, build_blocks(rows, space, task.n_jobs))

    building, querying = building_cycles(*rows.shape), scanning_cycles(*rows.shape)
    return [Plan("holes", Work(cycles=building), Work(cycles=querying), build)]
