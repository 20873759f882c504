"""The rows that vote: all but those of weight zero, which take none of a query's k places."""

import copy
from typing import NamedTuple

import numpy as np

from fastknn.estimators.routing import Search
from fastknn.estimators.targets import Targets


class Voters(NamedTuple):
    """A search without the weightless rows, in which the others keep their numbers.

    New rows are weighed by the next prediction, so that adding one takes constant time.
    """

    search: Search | None = None  # None while every row votes.
    n_weighed: int = 0  # Rows from this number on are in the search, whatever they weigh.

    def updated(self, whole: Search, targets: Targets) -> "Voters":
        """The voters among all rows of the search `whole`, on as many threads as it has."""
        size = len(targets.y.values)
        search = whole if self.search is None else self.search
        if self.n_weighed == size and search.n_jobs == whole.n_jobs:
            return self
        rows = np.arange(self.n_weighed, size)
        weightless = rows[targets.row_weights(rows) == 0]
        if self.search is None and not len(weightless):
            return Voters(None, size)
        search = copy.copy(search)
        search.n_jobs = whole.n_jobs
        search.remove(weightless)
        return Voters(search, size)
