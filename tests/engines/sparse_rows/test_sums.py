"""The margin of the 16-bit sums, tested directly."""

import numpy as np
import pytest

from fastknn.core.rows import to_sparse
from fastknn.core.sparse_formulas import sparse_row
from fastknn.engines.sparse.build import build_postings
from fastknn.engines.sparse.codes import excess, sum_unit
from fastknn.engines.sparse.overlaps import COSINE, MANHATTAN, size_of
from fastknn.engines.sparse.postings import BLOCK, STRIP, size_range
from fastknn.engines.sparse.sums import (
    add_postings,
    find_terms,
    new_sums,
    new_terms,
    start_sums,
    weigh_terms,
)
from fastknn.runtime.jit import kernel


@kernel
def sum_first_block(postings, terms, columns, values, sums):
    """Fill the sums of one strip, and return their unit and their excess."""
    query = sparse_row(columns, values, 0, len(values), postings.width)
    largest = size_range(postings, 0, BLOCK)[1]
    find_terms(terms, postings, query)
    weigh_terms(terms, postings.kind, size_of(postings.kind, query), largest)
    start_sums(sums, terms, postings, 0, STRIP, 0)
    add_postings(sums, terms, postings, 0, True)
    return sum_unit(postings.kind, largest), excess(len(values))


def true_overlaps(X, q, kind):
    if kind == COSINE:
        return X @ q / np.linalg.norm(X, axis=1) / np.linalg.norm(q)
    return (np.minimum(abs(X), abs(q)) * (X * q > 0)).sum(axis=1)


@pytest.mark.parametrize("width", [2, 30, 3000])
@pytest.mark.parametrize("kind", [COSINE, MANHATTAN])
def test_a_sum_is_at_least_the_overlap_and_at_most_its_excess_more(kind, width):
    rng = np.random.default_rng(width)
    present = rng.random((STRIP, width)) < np.geomspace(0.01, 1, width)
    X = present * rng.standard_t(2, present.shape)
    postings, sums = build_postings(to_sparse(X), kind, 1), new_sums()
    assert len(postings.dense)
    assert postings.words.any()
    for q in [*X[:20], *-X[:20], *rng.normal(size=(20, width))]:
        query = to_sparse(q[None])
        unit, most = sum_first_block(postings, new_terms(width), query.columns, query.values, sums)
        above = sums[:STRIP] - true_overlaps(X[postings.ids], q, kind) / unit
        assert 0 <= above.min() <= above.max() <= most
