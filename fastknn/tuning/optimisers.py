"""Two optimisers of floats within bounds, for errors that have no gradient.

Both begin at given points, and move by normal steps that shrink as the budget runs out: wide ones
find the valley, and narrow ones its floor.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastknn.runtime.arrays import Array

_LAST_STEP = 0.3  # As a share of the first.
# Steps alone cannot cross a plateau, such as that of a column too weak to count. So a coordinate
# that changes may leap: to its lower bound, or to a step from the value of another coordinate.
_FLOOR_CHANCE, _COPY_CHANCE = 0.07, 0.2


class Problem(NamedTuple):
    """What to minimise, where, and with how much work."""

    errors: Callable[[Array], Array]  # One error for each line of points.
    low: Array
    high: Array
    starts: Array  # One line a point, within the bounds.
    start_errors: Array
    budget: int  # The points that may be passed to `errors`, in all.
    step: float  # The standard deviation of the first steps.


def _mutated(
    points: Array, rate: float, spent: int, problem: Problem, rng: np.random.Generator
) -> Array:
    """`points` with one coordinate of each moved, and each of the others with chance `rate`."""
    changed = rng.random(points.shape) < rate
    free = np.flatnonzero(problem.low < problem.high)
    if len(free):
        changed[np.arange(len(points)), rng.choice(free, len(points))] = True
    origins = np.where(
        rng.random(points.shape) < _COPY_CHANCE, rng.permuted(points, axis=1), points
    )
    moved = rng.normal(origins, problem.step * _LAST_STEP ** (spent / problem.budget))
    moved = problem.low + abs(moved - problem.low)  # Clipping would often repeat a point.
    moved = np.where(rng.random(points.shape) < _FLOOR_CHANCE, problem.low, moved)
    return np.clip(np.where(changed, moved, points), problem.low, problem.high)


def evolve(
    problem: Problem,
    rng: np.random.Generator,
    population_size: int,
    elite_size: int,
    mutation_rate: float,
    crossover_rate: float,
) -> tuple[Array, float]:
    """The best point that a genetic search finds, and its error.

    Each generation keeps its `elite_size` best points, and fills up with their children. A child
    copies one parent or, with chance `crossover_rate`, blends two; then it mutates.
    """
    points, errors, spent = problem.starts, problem.start_errors, 0
    while spent < problem.budget:
        elite = np.argsort(errors, kind="stable")[:elite_size]
        count = min(population_size - len(elite), problem.budget - spent)
        mothers, fathers = points[rng.choice(elite, (2, count))]
        # A blend may reach past either parent, or the population could only contract.
        blend = rng.uniform(-0.5, 1.5, mothers.shape) * (rng.random((count, 1)) < crossover_rate)
        children = mothers + blend * (fathers - mothers)
        children = _mutated(children, mutation_rate, spent, problem, rng)
        points = np.concatenate([points[elite], children])
        errors = np.concatenate([errors[elite], problem.errors(children)])
        spent += count
    return points[errors.argmin()], float(errors.min())


def anneal(
    problem: Problem,
    rng: np.random.Generator,
    temperature: float,
    cooling: float,
    mutation_rate: float,
) -> tuple[Array, float]:
    """The best point that simulated annealing visits, and its error.

    A step that adds Δ to the error is taken with probability exp(-Δ/T). T begins at `temperature`
    and is multiplied by `cooling` after each step.
    """
    point, error = problem.starts[problem.start_errors.argmin()], problem.start_errors.min()
    best, least = point, error
    for spent in range(problem.budget):
        trial = _mutated(point[None], mutation_rate, spent, problem, rng)
        trial_error = problem.errors(trial)[0]
        # An exponential draw exceeds Δ/T with probability exp(-Δ/T); this form allows T = 0.
        if trial_error <= error + temperature * rng.exponential():
            point, error = trial[0], trial_error
        if error < least:
            best, least = point, error
        temperature *= cooling
    return best, float(least)
