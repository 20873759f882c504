"""Searching for training rows as if they were new: each without itself and its copies."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastknn.estimators.backends.filtering import kept_flat, kept_neighbors
from fastknn.estimators.backends.lookup import Chosen, Lookup
from fastknn.estimators.copies import nearest_outside
from fastknn.estimators.lookalikes import Lookalikes
from fastknn.runtime.arrays import Array


@dataclass
class WithoutCopies(Lookup):
    """The lookup of the training rows `own`, each without its group and its lookalikes."""

    training: Lookup  # Of all training rows.
    own: Array
    groups: Array | None
    lookalikes: Lookalikes | None

    @classmethod
    def of(
        cls,
        training: Lookup,
        own: Array,
        groups: Array | None,
        lookalikes: Lookalikes | None = None,
    ) -> Self:
        return cls(training.backend, training.part(own).request, training, own, groups, lookalikes)

    def part(self, chosen: Chosen) -> Self:
        return replace(super().part(chosen), own=self.own[chosen])

    def nearest(self, k: int) -> tuple[Array, Array]:
        return nearest_outside(self._nearest_unlike, self.groups, self.own, k)

    def within(self, radius: Any, sort: bool) -> tuple[Array, Array, Array]:
        distances, rows, offsets = super().within(radius, True)
        own, keep = self.own.repeat(np.diff(offsets)), np.ones(len(rows), bool)
        if self.groups is not None:
            keep &= self.groups[rows] != self.groups[own]
        if self.lookalikes:
            places = np.arange(len(rows)) - offsets[:-1].repeat(np.diff(offsets))
            keep &= ~self.lookalikes.marks(own, rows, places)
        return kept_flat(distances, rows, offsets, keep)

    def _nearest_unlike(self, own: Array, k: int) -> tuple[Array, Array]:
        if not self.lookalikes:
            return self.training.nearest_to(own, k)
        distances, rows = self.training.nearest_to(own, k + self.lookalikes.depth)
        marked = self.lookalikes.marks(own[:, None], rows, np.arange(rows.shape[1]))
        return kept_neighbors(distances, rows, ~marked, k)
