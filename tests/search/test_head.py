"""Heads keep to the errors that the reach allows for."""

import numpy as np
import pytest

from fastknn.kernels.jit import frozen
from fastknn.kernels.norms import Squares
from fastknn.kernels.projection import LONGEST
from fastknn.search.engines.head import make_head, project
from fastknn.search.engines.space import lengths_of, new_points


def stored_axes(head, width):
    axes = np.ascontiguousarray(head.axes.transpose(0, 2, 1)).reshape(-1, head.axes.shape[1])
    return (axes.view(np.int16) / LONGEST if head.short else axes.astype(float))[:, :width]


@pytest.mark.parametrize("short", [False, True])
@pytest.mark.parametrize(("width", "size"), [(16, 16), (49, 32), (301, 208), (4000, 48)])
def test_rounding_and_stretch_are_within_their_bounds(width, size, short):
    rng = np.random.default_rng(width)
    axes = np.linalg.qr(rng.normal(size=(width, size)))[0].T.astype(np.float32)
    head = make_head(axes, 16, short, rng)
    stored = stored_axes(head, width)
    assert np.linalg.norm(stored, 2) <= 1 + head.stretch < 1.001

    # Along an axis, a sum of products is as large as it can be; along a column, a value is.
    kinds = [stored[:12], -np.eye(12, width), np.ones((12, width)), rng.normal(size=(12, width))]
    points = new_points(48, width)
    points[:48, :width] = np.vstack(kinds) * np.tile(2.0 ** np.linspace(-45, 37, 12), 4)[:, None]
    heads, whole = np.empty((48, size), np.float32), points[:48, :width].astype(float)
    project(frozen(points), lengths_of(frozen(points), Squares()), head, heads)
    errors = np.linalg.norm(heads - whole @ stored.T, axis=1)
    assert (errors <= head.rounding * np.linalg.norm(whole, axis=1)).all()
