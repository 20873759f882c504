"""The manual's recipes for packages that the test extra leaves out, as they are slow to install."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness

import fastknn

PAGE = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text(encoding="utf-8")
X = load_digits().data[:500] + np.random.default_rng(0).normal(0, 0.1, (500, 64))  # No ties.


def run_recipe(package):
    pytest.importorskip(package)
    names = {"X": X, "Index": fastknn.Index, "KNeighborsTransformer": fastknn.KNeighborsTransformer}
    exec(re.search(rf"```py\n(import {package}\n.*?)```", PAGE, re.DOTALL)[1], names)
    return names


def test_umap_embeds_our_graph():
    assert trustworthiness(X, run_recipe("umap")["embedding"]) > 0.95


def test_scanpy_gets_the_graph_of_its_own_15_neighbours():
    names = run_recipe("scanpy")
    scanpy, ours = names["scanpy"], names["cells"]
    theirs = scanpy.pp.neighbors(scanpy.AnnData(X), n_neighbors=15, use_rep="X", copy=True)
    assert_allclose(
        *(cells.obsp["connectivities"].toarray() for cells in (ours, theirs)), atol=1e-4
    )
