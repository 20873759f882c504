"""Frames given to an `Index`."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fastknn import Index

each_library = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])


@each_library
def test_columns_must_keep_their_names_and_order(frame, tmp_path):
    index = Index(frame({"a": [0, 5], "b": [5, 0]}))
    index.save(tmp_path / "index")
    copies = [Index.load(tmp_path / "index"), pickle.loads(pickle.dumps(index)), copy.copy(index)]
    for each in [index, *copies]:
        for call in (
            lambda Q, i=each: i.query(Q, 1),
            lambda Q, i=each: i.query_radius(Q, 1),
            each.add,
        ):
            with pytest.raises(ValueError, match="another order"):
                call(frame({"b": [5], "a": [0]}))
            with pytest.raises(ValueError, match=r"lacks \['b'\] and has the unknown \['c'\]"):
                call(frame({"a": [0], "c": [5]}))
        assert each.query(frame({"a": [5], "b": [1]}), 1)[1] == each.query([[5, 1]], 1)[1] == 1


@each_library
@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1.0, np.nan], "NaN in column 'size'.*TableEncoder"),
        ([1, None], "NaN in column 'size'.*TableEncoder"),
        (["small", "large"], "text .* in column 'size'.*TableEncoder"),
        ([1.0, np.inf], "infinity in column 'size'"),
    ],
)
def test_a_bad_column_is_named(frame, column, message):
    good, bad = frame({"x": [0, 1], "size": [0, 1]}), frame({"x": [0, 1], "size": column})
    for call in (Index, Index(good).add, lambda Q: Index(good).query(Q, 1)):
        with pytest.raises(ValueError, match=message):
            call(bad)
