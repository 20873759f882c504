"""Calibrating a regressor's intervals on its own training rows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastknn.estimators.base import Model
from fastknn.estimators.copies import sample_copies
from fastknn.estimators.left_out import WithoutCopies
from fastknn.estimators.lookalikes import Lookalikes, find_lookalikes
from fastknn.estimators.voting.spread import Calibration, calibrate
from fastknn.runtime.arrays import Array
from fastknn.search.rules import Rule

CALIBRATION_ROWS = 5000  # Enough to place 90% coverage within about 0.4 points.
_SETTINGS = "n_neighbors", "weights", "bandwidth", "ties", "degree", "n_probe", "recall"


def calibration_of(regressor: Any, model: Model, among: Any) -> Calibration:
    """The calibration of a `KNeighborsRegressor` under a checked `among`."""
    settings = [getattr(regressor, name) for name in _SETTINGS]
    return remembered(model, settings, among, lambda rule: _calibrate(regressor, model, rule))


def remembered(
    model: Model, settings: list[Any], among: Any, make: Callable[[Any], Calibration]
) -> Calibration:
    """`make(among)` for the training rows as queries, kept until `settings` or `among` change."""
    keys, settings = among, [type(among), *settings]
    if isinstance(among, Rule):
        keys, among = among.row_ranks, among.replaced(query_ranks=among.row_ranks)
    known, known_keys, calibration = model.cache.get("calibration", (None, None, None))
    if known != settings or not (known_keys is keys or np.array_equal(known_keys, keys)):
        calibration = make(among)
        model.cache["calibration"] = settings, keys, calibration
    return calibration


def left_out_answers(
    regressor: Any,
    model: Model,
    among: Any,
    groups: Array | None,
    rows: Array,
    lookalikes: Lookalikes | None = None,
) -> Sequence[Array]:
    """Estimates and deviations for training `rows`, each without its group. NaN with no votes."""
    training = regressor._lookup(model, None, among, partial=True, voting=True)
    lookup = WithoutCopies.of(training, rows, groups, lookalikes)
    return regressor._combine(model, lookup, regressor._estimates_and_std)


def calibrate_on(y: Array, estimates: Array, deviations: Array) -> Calibration:
    """`calibrate` on the rows that have an estimate."""
    known = ~np.isnan(estimates.reshape(len(y), -1)[:, 0])
    if not known.any():
        raise ValueError("Intervals need training rows that have neighbours with a vote")
    return calibrate(np.abs(y - estimates)[known], deviations[known])


def _calibrate(regressor: Any, model: Model, among: Any) -> Calibration:
    sample = voters = np.flatnonzero(model.targets.row_weights(np.arange(model.size)))
    if len(sample) > CALIBRATION_ROWS:
        # A fixed seed, since exact results must not depend on `random_state`.
        sample = np.sort(np.random.default_rng(0).choice(sample, CALIBRATION_ROWS, False))
    # Too wide an interval keeps its promise, so allow for new rows that have no equals.
    y, groups, lookalikes = model.targets.y.values, None, None
    if copies := sample_copies(regressor._nearest_voters(model, voters), voters, y, off_grid=True):
        groups, lookalikes = copies.groups(sample), find_lookalikes(copies)
    answers = left_out_answers(regressor, model, among, groups, sample, lookalikes)
    return calibrate_on(y[sample], *answers)
