"""Learning a metric, in rounds of one search and a few gradient steps.

NCA and MLKR weigh all pairs of rows. But only the nearest few dozen have any vote, and those
change slowly, so a round needs just their graph, and just for a sample of the rows.
"""

import numpy as np

from fastknn.runtime.arrays import Array
from fastknn.runtime.threads import checkpoint
from fastknn.tuning.examples import Examples, sample
from fastknn.tuning.metric.linear_map import LinearMap
from fastknn.tuning.metric.loss import search_graph
from fastknn.tuning.progress import Advance
from fastknn.tuning.splits import Split

MOST_TRAIN_ROWS = 100_000  # More than the rounds get to see.
_MOST_VOTERS, _MOST_QUERIES, _MOST_HELD_OUT = 4096, 1536, 1000
_BATCH, _LEAST_STEPS = 256, 3  # Queries in a step, and steps in a round.
_ROUNDS_A_CHECK = 4
_FIRST_CONTRAST = 2.0  # How much farther than the nearest neighbour the middle one starts.


def descend(
    metric: LinearMap,
    X: Array,
    examples: Examples,
    split: Split,
    n_rounds: int,
    rng: np.random.Generator,
    n_jobs: int | None,
    advance: Advance = lambda steps: None,
) -> int:
    """Fit `metric` on the split's training rows, stopped by its test rows. Give the rounds kept."""
    train = sample(split[0], MOST_TRAIN_ROWS, rng)
    groups = np.unique(examples.groups[train], return_inverse=True)[1]
    if not groups.any():  # No row has another group to vote on it.
        return 0
    examples = examples._replace(
        y=examples.y if examples.has_classes else examples.standard_values(),
        weights=np.maximum(examples.weights / examples.weights.max(), 1e-100),
    )
    examples = examples._replace(weights=examples.weights / examples.weights.mean())
    for done in range(n_rounds):
        checkpoint()
        voters, queries = _draw_sides(groups, rng)
        rows = train[np.concatenate([voters, queries])]
        drawn = X.take(rows, axis=0)
        points = metric.points(drawn, n_jobs)
        graph, distances = search_graph(points, examples.take(rows), len(voters), n_jobs)
        if done == 0:
            contrast = np.mean(distances[:, distances.shape[1] // 2] - distances[:, 0])
            metric.stretch(_FIRST_CONTRAST / contrast if contrast > 1e-6 else 1)
            check = _Check(metric, X, examples, (train, split[1]), rng, n_jobs)
        n_steps = max(_LEAST_STEPS, len(queries) // _BATCH)
        by_columns = np.asfortranarray(drawn)  # The order in which the gradient reads them.
        for step in range(n_steps):
            batch = graph.take(slice(step, None, n_steps))
            by_points = batch.losses_and_gradient(metric.points(drawn, n_jobs))[1]
            size = min(1, 2 * (1 - (done + step / n_steps) / n_rounds))  # Fades in the last half.
            metric.step(metric.gradient(by_columns, by_points, n_jobs), size)
        advance(1)
        is_due = done == 1 or (n_rounds - done - 1) % _ROUNDS_A_CHECK == 0
        if is_due and check.is_worse(done + 1) and done + 1 - check.kept_round > _ROUNDS_A_CHECK:
            break
    metric.parameters[:] = check.kept_parameters
    return check.kept_round


def _draw_sides(groups: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Voters and queries, from different groups.

    As each round draws anew, a metric gains little from pleasing particular pairs of rows.
    """
    count = groups.max() + 1
    votes = (rng.permutation(count) < count // 2)[groups]
    voters = sample(np.flatnonzero(votes), _MOST_VOTERS, rng)
    return voters, rng.permutation(sample(np.flatnonzero(~votes), _MOST_QUERIES, rng))


class _Check:
    """Judges a metric on held-out rows, and keeps its parameters if they do well.

    That is clearly better than the start, and not clearly worse than the best so far. Asking for
    the very best would stop by the luck of a few rows.
    """

    def __init__(
        self,
        metric: LinearMap,
        X: Array,
        examples: Examples,
        split: Split,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> None:
        voters = sample(split[0], _MOST_VOTERS, rng)
        rows = np.concatenate([voters, sample(split[1], _MOST_HELD_OUT, rng)])
        self._X, self._examples, self._n_voters = X[rows], examples.take(rows), len(voters)
        self._metric, self._n_jobs = metric, n_jobs
        self._first = self._best = self._losses()
        self.kept_round, self.kept_parameters = 0, metric.parameters.copy()

    def is_worse(self, rounds_done: int) -> bool:
        losses = self._losses()
        self._best = min(self._best, losses, key=np.sum)
        if _clearly_exceeds(losses, self._best):
            return True
        if _clearly_exceeds(self._first, losses):
            self.kept_round, self.kept_parameters = rounds_done, self._metric.parameters.copy()
        return False

    def _losses(self) -> Array:
        points = self._metric.points(self._X, self._n_jobs)
        graph, _ = search_graph(points, self._examples, self._n_voters, self._n_jobs)
        # The overall scale changes no neighbours, so no metric may win or lose by it.
        return min((graph.losses_and_gradient(points * by)[0] for by in (0.5, 1, 2)), key=np.sum)


def _clearly_exceeds(losses: Array, others: Array) -> bool:
    """Whether the same rows lose more, by over a standard error."""
    excess = losses - others
    return excess.mean() > excess.std() / np.sqrt(len(excess))
