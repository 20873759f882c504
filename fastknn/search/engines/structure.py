"""What is derived from the rows to search them, and what the user chose about it."""

from typing import NamedTuple

from fastknn.kernels.jit import Array
from fastknn.kernels.walk import Tree
from fastknn.search.engines.cells import Cells
from fastknn.search.engines.space import Space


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
