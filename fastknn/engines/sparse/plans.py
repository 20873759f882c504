"""The ways to build this engine."""

from fastknn.engines.engine import BuildTask, Plan
from fastknn.engines.survey import Survey


def plan_sparse(task: BuildTask, survey: Survey, to_beat: float) -> list[Plan]:
    return []
