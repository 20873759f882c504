"""The rows that vote: all but those of weight zero, which take none of a query's k places."""

from typing import NamedTuple

import numpy as np

from fastknn.estimators.backends.protocol import Backend
from fastknn.estimators.targets import Targets


class Voters(NamedTuple):
    """A backend without the weightless rows, in which the others keep their numbers.

    New rows are weighed by the next prediction, so that adding one takes constant time.
    """

    backend: Backend | None = None  # None while every row votes.
    n_weighed: int = 0  # Rows from this number on are in the backend, whatever they weigh.

    def updated(self, whole: Backend, targets: Targets, n_jobs: int | None) -> Voters:
        """The voters among all rows of `whole`."""
        size = len(targets.y.values)
        if self.n_weighed == size:
            return self
        rows = np.arange(self.n_weighed, size)
        weightless = rows[targets.row_weights(rows) == 0]
        if not len(weightless):
            return Voters(self.backend, size)
        backend = whole if self.backend is None else self.backend
        return Voters(backend.without_rows(weightless, n_jobs), size)
