import numpy as np
import pytest

from fastknn.tuning.optimisers import Problem, anneal, evolve

OPTIMISERS = {
    "genetic": lambda problem, rng: evolve(problem, rng, 16, 4, 0.15, 0.7),
    "annealing": lambda problem, rng: anneal(problem, rng, 1.0, 0.99, 0.15),
}
each_optimiser = pytest.mark.parametrize("optimise", OPTIMISERS.values(), ids=OPTIMISERS)


def posed(function, start, budget, low=0.0, high=10.0):
    """A problem, and the list that collects the points it is asked about."""
    seen, starts = [], np.array([start], float)

    def errors(points):
        seen.extend(points)
        return function(points)

    low, high = (np.broadcast_to(bound, len(start)) for bound in (low, high))
    return Problem(errors, low, high, starts, function(starts), budget, 1.0), seen


@each_optimiser
def test_finds_a_fractional_minimum_and_one_on_the_bounds(optimise):
    problem, seen = posed(lambda x: ((x - [2.5, -3, 14, 7.25]) ** 2).sum(1), [5] * 4, 1003)
    point, error = optimise(problem, np.random.default_rng(0))
    np.testing.assert_allclose(point, [2.5, 0, 10, 7.25], atol=0.1)
    assert len(seen) == 1003
    assert (np.min(seen), np.max(seen)) == (0, 10)
    assert error == problem.errors(np.array(seen)).min()


@each_optimiser
def test_keeps_a_start_that_nothing_beats(optimise):
    problem, _ = posed(lambda x: abs(x - 3).sum(1), [3, 3], 50)
    point, error = optimise(problem, np.random.default_rng(0))
    assert (point.tolist(), error) == ([3, 3], 0)


@each_optimiser
def test_equal_bounds_hold_a_coordinate(optimise):
    problem, seen = posed(lambda x: x.sum(1), [4, 4], 50, low=[4, 0], high=[4, 9])
    optimise(problem, np.random.default_rng(0))
    assert {point[0] for point in seen} == {4}


@pytest.mark.parametrize(("temperature", "chance"), [(0, 0), (1, np.exp(-1)), (4, np.exp(-0.25))])
def test_annealing_takes_a_worse_step_with_the_boltzmann_chance(temperature, chance):
    rng, taken = np.random.default_rng(0), []
    for _ in range(1000):
        problem, seen = posed(lambda x: 1.0 * (x != 5).any(1), [5] * 3, 2)
        anneal(problem, rng, temperature, 1.0, 0.0)
        # A step moves one coordinate, so the other two show where the second began.
        first = seen[0] != 5
        if (seen[1] != 5)[~first].any():
            taken.append(seen[1][first] != 5)
    assert np.mean(taken) == pytest.approx(chance, abs=0.05)


def test_cooling_ends_the_wandering():
    def last_errors(cooling):
        problem, seen = posed(lambda x: abs(x - 5).sum(1), [5] * 3, 400, low=4, high=10)
        anneal(problem, np.random.default_rng(0), 100.0, cooling, 0.0)
        return problem.errors(np.array(seen[-100:])).mean()

    assert last_errors(0.9) < last_errors(1.0) / 2


@pytest.mark.parametrize("rate", [0, 1])
def test_crossover_mixes_parents(rate):
    problem, seen = posed(lambda x: np.zeros(len(x)), [3] * 6, 40)
    problem = problem._replace(starts=np.array([[3.0] * 6, [6.0] * 6]), start_errors=np.zeros(2))
    evolve(problem, np.random.default_rng(0), 42, 2, 0.0, rate)
    new_values = (~np.isin(seen, [3, 6])).sum(1)
    assert new_values.max() == (6 if rate else 1)
