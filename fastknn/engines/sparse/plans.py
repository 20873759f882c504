"""The way to build this engine."""

from fastknn.core.rows import SparseRows
from fastknn.engines.costs import Work
from fastknn.engines.engine import BuildTask, Plan
from fastknn.engines.sparse.build import VALUE_CYCLES, build_postings
from fastknn.engines.sparse.engine import ALGORITHM, SparseEngine
from fastknn.engines.sparse.overlaps import KINDS
from fastknn.engines.survey import Survey

# A query's cycles, roughly: for itself, for each row, and for each stored value.
_QUERY, _ROW, _VALUE = 5000, 1 / 8, 1 / 64


def plan_sparse(task: BuildTask, survey: Survey, to_beat: float) -> list[Plan]:
    rows, kind = task.rows, KINDS.get(task.metric.formula)
    if not isinstance(rows, SparseRows) or kind is None:
        return []
    cycles = _QUERY + _ROW * len(rows) + _VALUE * rows.size

    def build() -> SparseEngine:
        return SparseEngine(build_postings(rows, kind, task.n_jobs), cycles)

    return [Plan(ALGORITHM, Work(cycles=VALUE_CYCLES * rows.size), Work(cycles=cycles), build)]
