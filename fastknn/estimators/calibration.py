"""Calibrating a regressor's intervals on its own training rows."""

from typing import Any

import numpy as np

from fastknn.estimators.base import Model
from fastknn.estimators.copies import WithoutCopies
from fastknn.estimators.voting.spread import Calibration, calibrate
from fastknn.search.rules import Rule

CALIBRATION_ROWS = 5000  # Enough to place 90% coverage within about 0.4 points.
_SETTINGS = "n_neighbors", "weights", "bandwidth", "ties", "degree", "n_probe", "recall"


def calibration_of(regressor: Any, model: Model, among: Any) -> Calibration:
    """The calibration under a checked `among`, kept until something that it depends on changes."""
    keys = among
    if isinstance(among, Rule):  # Each training row asks with its own key.
        keys, among = among.row_ranks, among.replaced(query_ranks=among.row_ranks)
    settings = [type(among), *(getattr(regressor, name) for name in _SETTINGS)]
    known, known_keys, calibration = model.cache.get("calibration", (None, None, None))
    if known != settings or not (known_keys is keys or np.array_equal(known_keys, keys)):
        calibration = _calibrate(regressor, model, among)
        model.cache["calibration"] = settings, keys, calibration
    return calibration


def _calibrate(regressor: Any, model: Model, among: Any) -> Calibration:
    training, y = regressor._lookup(model, None, among, voting=True), model.targets.y.values
    sample = voters = np.flatnonzero(model.targets.row_weights(np.arange(model.size)))
    if len(sample) > CALIBRATION_ROWS:
        # A fixed seed, since exact results must not depend on `random_state`.
        sample = np.sort(np.random.default_rng(0).choice(sample, CALIBRATION_ROWS, False))
    # Too wide an interval keeps its promise, so allow for new rows that have no equals.
    groups = regressor._copy_groups(model, voters, wanted=sample, off_grid=True)
    errors, stds = [], []
    for batch in regressor._batches(model, WithoutCopies.of(training, groups, sample)):
        if not batch.blank:
            estimates, std = regressor._estimates_and_std(batch)
            errors.append(np.abs(y[sample[batch.chosen]] - estimates))
            stds.append(std)
    if not errors:
        raise ValueError("Intervals need training rows that have neighbours with a vote")
    return calibrate(np.concatenate(errors), np.concatenate(stds))
