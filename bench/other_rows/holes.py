"""Rows with holes: imputing them, and searching under `nan_euclidean`."""

from dataclasses import dataclass

import numpy as np

from bench.contenders import Contender
from bench.data import Data, Split
from bench.other_rows import add_peers
from bench.targets import faster, figure
from bench.timing import measure, measure_batch, measure_memory

K, CHECKED = 5, 64
PATIENCE = 10.0  # Seconds, past which a peer is timed on a part of the rows.


@dataclass(frozen=True)
class Holed:
    """A standardised set that has lost a share of its values at random. `y` keeps them all."""

    data: Data
    share: float
    held_out: bool = False  # Whether the queries stay apart. If not, all rows are both.

    @property
    def source(self):
        return self.data.source

    @property
    def available(self):
        return self.data.available

    def split(self, scale):
        split = self.data.split(scale)
        full = np.vstack([split.X, split.Q]).astype(np.float64)
        full = (full - full.mean(axis=0)) / full.std(axis=0)
        holed = np.where(np.random.default_rng(8).random(full.shape) < self.share, np.nan, full)
        cut = len(split.X)
        rows, asked = (slice(cut), slice(cut, None)) if self.held_out else (slice(None),) * 2
        return Split(holed[rows], full[rows], holed[asked], full[asked], "nan_euclidean", None)


add_peers(
    {
        "faiss-imputer": Contender("faiss-imputer", "faiss_imputer"),
        "scikit-learn-imputer": Contender("scikit-learn", "sklearn.impute"),
    }
)


def _distances(X, query):
    squares = (X - query) ** 2
    with np.errstate(invalid="ignore"):
        return np.sqrt(np.nansum(squares, axis=1) / (~np.isnan(squares)).mean(axis=1))


def _imputer(contender):
    if contender.package == "faiss-imputer":  # By default only complete rows would be donors.
        return contender.library.FaissImputer(n_neighbors=K, donor_policy="available")
    return contender.library.KNNImputer(n_neighbors=K)


def _check_filled(split, filled, strict):
    """Peers may choose other donors where distances tie, or nearly do."""
    right = []
    for query, answer in zip(split.Q[:CHECKED], filled, strict=False):
        nearest = split.X[np.argsort(_distances(split.X, query), kind="stable")]
        for column in np.flatnonzero(np.isnan(query)):
            values = nearest[:, column]
            right.append(abs(values[~np.isnan(values)][:K].mean() - answer[column]) < 1e-5)
    assert np.mean(right) >= (1 if strict else 0.8)


def impute(contender, split):
    result, filled = measure_batch(
        lambda: _imputer(contender).fit(split.X),
        lambda model, Q: model.transform(Q),
        split.Q,
        None if contender.ours else PATIENCE,
    )
    _check_filled(split, filled, contender.ours)
    return result


def footprint(contender, split):
    result, filled = measure_memory(
        lambda: _imputer(contender).fit(split.X), lambda model: model.transform(split.Q)
    )
    _check_filled(split, filled, strict=True)
    return result


def search(contender, split):
    """The time with holes, against that for the same rows without."""
    Index = contender.library.Index
    whole, _ = measure(lambda: Index(split.y), lambda index: index.query(split.y_true, 10))
    result, (distances, _) = measure(
        lambda: Index(split.X, split.metric), lambda index: index.query(split.Q, 10)
    )
    expected = [np.sort(_distances(split.X, query))[:10] for query in split.Q[:CHECKED]]
    np.testing.assert_allclose(distances[: len(expected)], expected, rtol=1e-9)
    return result | {"time over that without holes": result["seconds"] / whole["seconds"]}


_race = dict.fromkeys(["fastknn", "faiss-imputer", "scikit-learn-imputer"], impute)

BUILDERS = {}
WORKLOADS = {
    "other/impute_california": (Holed(Data("california"), 0.1), _race, faster(25)),
    "other/impute_satellite": (Holed(Data("satellite"), 0.1), _race, faster(10)),
    "other/impute_200kx20": (
        Holed(Data("mixture", 160_000, 20, 40_000), 0.1),
        {"fastknn": footprint},
        figure("peak MB", most=500),
    ),
    "other/holes_california": (
        Holed(Data("california"), 0.05, held_out=True),
        {"fastknn": search},
        figure("time over that without holes", most=10),
    ),
}
