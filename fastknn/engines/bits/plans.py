"""The ways to build this engine."""

import numpy as np

from fastknn.core.bit_formulas import bit_jaccard
from fastknn.core.rows import BitRows
from fastknn.engines.bits.engine import BitsEngine
from fastknn.engines.bits.planes import build_planes, usual_bits
from fastknn.engines.costs import Work
from fastknn.engines.engine import BuildTask, Plan
from fastknn.engines.survey import Survey


def plan_bits(task: BuildTask, survey: Survey, to_beat: float) -> list[Plan]:
    if not isinstance(task.rows, BitRows):
        return []
    words, is_jaccard = task.rows.words.view(np.int64), task.metric.bit_formula is bit_jaccard

    def build() -> BitsEngine:
        # Only a query's set bits cost time, and inverting a column changes no Hamming distance.
        flips = np.zeros(words.shape[1], np.int64) if is_jaccard else usual_bits(words)
        return BitsEngine(build_planes(words, flips, task.n_jobs), is_jaccard)

    return [Plan("bit_planes", Work(cycles=10 * words.size), Work(cycles=words.size / 16), build)]
