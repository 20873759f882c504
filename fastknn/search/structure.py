"""What is derived from the rows to search them, and what the user chose about it."""

from typing import NamedTuple

from fastknn.core.space import Space
from fastknn.engines.ivf.cells import Cells
from fastknn.engines.tree.walk import Tree
from fastknn.runtime.arrays import Array


class Settings(NamedTuple):
    """What the user chose about the engine."""

    algorithm: str
    n_clusters: int | None
    seed: int


class Structure(NamedTuple):
    """NamedTuples, nested, of read-only arrays, scalars and None: storage flattens it blindly."""

    algorithm: str
    seed: int
    space: Space
    next_copy: Array  # Empty unless the engine holds only the lowest of equal rows.
    engine: Tree | Cells
