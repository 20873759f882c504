"""Rows that are not plain dense vectors. Each module of this package is one kind, and has:

- `BUILDERS`: for each data set, a function from a temporary folder to a dictionary of arrays.
- `WORKLOADS`: for each name, a tuple of its `Rows`, its jobs by contender, and then its targets.

It calls `add_peers` first. A job takes (contender, split), as those of `bench.jobs` do.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.contenders import CONTENDERS, PEERS
from bench.prepare import CACHE


@dataclass(frozen=True)
class Rows:
    """The data of a workload. `make(arrays, scale)` turns a built set into a `bench.data.Split`."""

    source: str
    make: Callable

    @property
    def available(self):
        return (CACHE / f"{self.source}.npz").exists()

    def split(self, scale):
        with np.load(CACHE / f"{self.source}.npz") as arrays:
            return self.make(dict(arrays), scale)


def add_peers(peers):
    """Enter a dictionary of contenders."""
    CONTENDERS.update(peers)
    PEERS.extend(peers)


def _kinds():
    return [import_module(f"{__name__}.{kind.name}") for kind in pkgutil.iter_modules(__path__)]


def workloads():
    return {name: parts for kind in _kinds() for name, parts in kind.WORKLOADS.items()}


def _build(make, name):
    with TemporaryDirectory() as folder:
        arrays = make(Path(folder))
    CACHE.mkdir(parents=True, exist_ok=True)
    unfinished = CACHE / f"{name}.partial.npz"
    np.savez(unfinished, **arrays)
    unfinished.replace(CACHE / f"{name}.npz")


def builders():
    """For each data set, a function of its name that builds it into the cache."""
    makers = {name: make for kind in _kinds() for name, make in kind.BUILDERS.items()}
    return {name: partial(_build, make) for name, make in makers.items()}
