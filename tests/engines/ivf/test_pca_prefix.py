"""PCA prefixes keep to the errors that the prune radius allows for."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.linalg import hadamard

from fastknn.core.margins import Margins, prune_radius_for
from fastknn.core.space import as_points, euclidean_lengths, new_points
from fastknn.core.tables import SEGMENT
from fastknn.engines.ivf.pca import principal_axes
from fastknn.engines.ivf.pca_prefix import make_prefix
from fastknn.engines.ivf.projection import LONGEST
from fastknn.runtime.arrays import padded

# In place of a generator, this leaves the axes as they are.
NO_TURN = SimpleNamespace(standard_normal=lambda shape, dtype: np.eye(*shape, dtype=dtype))


def stored_axes(prefix, width):
    axes = np.ascontiguousarray(prefix.axes.transpose(0, 2, 1)).reshape(-1, prefix.axes.shape[1])
    return (axes.view(np.int16) / LONGEST if prefix.short else axes.astype(float))[:, :width]


def prefixes_of(rows, prefix):
    points, out = as_points(rows), new_points(len(rows), prefix.size)
    prefix.project(points, euclidean_lengths(points), out[: padded(len(rows), 6)])
    return out[: len(rows)].astype(float)


def radius(prefix, distance, length):
    """With no margins but the prefix's."""
    margins = prefix.widened(Margins())
    return prune_radius_for(margins, distance, margins.rounding * length)


def random_axes(size, width, rng):
    return np.linalg.qr(rng.normal(size=(width, size)))[0].T.astype(np.float32)


def spike(width, rest):
    """A point of about unit length whose other columns are `rest` steps of 16 bits."""
    return np.r_[1, np.full(width - 1, rest / LONGEST)]


def assert_within_radius(prefix, query, row):
    pair = np.float32([query, row]).astype(float)
    gap = np.linalg.norm(np.subtract(*prefixes_of(pair, prefix)))
    assert gap <= radius(prefix, np.linalg.norm(pair[0] - pair[1]), np.linalg.norm(pair[0]))


@pytest.mark.parametrize("short", [False, True])
@pytest.mark.parametrize(
    ("width", "size"), [(16, 16), (49, 32), (208, 208), (301, 208), (4000, 48)]
)
def test_rounding_and_stretch_are_within_their_bounds(width, size, short):
    rng = np.random.default_rng(width)
    prefix = make_prefix(random_axes(size, width, rng), 16, short, rng)
    stored = stored_axes(prefix, width)
    assert np.linalg.norm(stored, 2) <= 1 + prefix.stretch < 1.001

    # Along an axis, a sum of products is as large as it can be; along a column, a value is.
    kinds = [stored[:12], -np.eye(12, width), np.ones((12, width)), rng.normal(size=(12, width))]
    kinds.append(np.tile(spike(width, 0.499), (12, 1)))  # And here 16 bits lose all they can.
    sizes = np.tile(2.0 ** np.linspace(-45, 37, 12), len(kinds))[:, None]
    rows = np.float32(np.vstack(kinds) * sizes).astype(float)
    errors = np.linalg.norm(prefixes_of(rows, prefix) - rows @ stored.T, axis=1)
    assert (errors <= prefix.rounding * np.linalg.norm(rows, axis=1)).all()


@pytest.mark.parametrize("size", [16, 64])
def test_rounding_allows_for_all_sums_rounding_up_at_once(size):
    # The segments' sums cancel, but their errors do not, so the error grows with sqrt(size).
    # Each starts at its sign, and then adds just over half a unit in the last place if that is
    # positive, and just under if not: all round up.
    segment, signs = np.r_[1, np.full(SEGMENT - 1, 2.0**-12)], hadamard(size)[:, :, None]
    axes = signs * segment * (1 + signs * (segment < 1) * 2.0**-12) / size**0.5
    prefix = make_prefix(np.float32(axes.reshape(size, -1)), 16, False, NO_TURN)
    row = np.tile(segment, size)
    error = np.linalg.norm(prefixes_of(row[None], prefix) - stored_axes(prefix, len(row)) @ row)
    assert 0.4 < error / (prefix.rounding * np.linalg.norm(row)) <= 1


def test_radius_allows_for_two_prefixes_that_round_apart():
    rng = np.random.default_rng(0)
    prefix = make_prefix(random_axes(48, 48, rng), 16, True, rng)
    assert_within_radius(prefix, spike(48, 0.499), spike(48, 0.501))


def test_radius_allows_for_a_row_whose_prefix_rounds_outwards():
    # Axes that are not turned have no skew, whose margin would cover this.
    prefix = make_prefix(np.eye(48, dtype=np.float32), 16, True, NO_TURN)
    assert prefix.stretch == 0
    assert_within_radius(prefix, np.zeros(48), np.ones(48))


@pytest.mark.parametrize("short", [False, True])
def test_radius_allows_for_skewed_axes(short):
    rng = np.random.default_rng(0)
    axes = random_axes(16, 49, rng)
    axes[0] += axes[1] / 100
    prefix = make_prefix(axes, 16, short, rng)
    most_stretched = np.linalg.svd(stored_axes(prefix, 49))[2][0]
    assert_within_radius(prefix, np.zeros(49), most_stretched)


@pytest.mark.parametrize(("rank", "noise"), [(3, 0), (10, 0.01), (10, 0.1), (20, 0.1), (20, 0.3)])
def test_axes_are_orthonormal_on_rows_of_nearly_low_rank(rank, noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1024, rank)) @ rng.normal(size=(rank, 600))
    axes, _ = principal_axes(np.float32(X + noise * rng.normal(size=X.shape)), 160, rng, 1)
    assert np.abs(axes.astype(float) @ axes.T - np.eye(160)).max() < 1e-4
