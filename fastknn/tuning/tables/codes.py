"""The encoding of a whole table: one code a column."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fastknn.runtime.arrays import Array
from fastknn.tuning.examples import Examples
from fastknn.tuning.tables import categorical, numeric
from fastknn.tuning.tables.columns import CATEGORY, Column

Codes = list[dict[str, Any]]

_BLOCK_ROWS = 2**14  # Written column by column, so many rows still fit in the cache.


def fit_codes(
    columns: list[Column], n_pieces: int, examples: Examples | None, rng: np.random.Generator
) -> tuple[Codes, Array]:
    """Each column's code, and the encoded training rows. Without `examples` no target is used."""
    codes = [
        categorical.fit_levels(c) if c.kind == CATEGORY else numeric.fit_numbers(c, n_pieces)
        for c in columns
    ]
    unnumbered = [
        {"names": []} if c.kind != CATEGORY and numeric.is_identifier(c, examples) else code
        for c, code in zip(columns, codes, strict=True)
    ]
    if any(code["names"] for code in unnumbered):  # Else such numbers are all there is to go by.
        codes = unnumbered
    out_of_fold, folds = {}, None
    for at, column in enumerate(columns):
        is_category = column.kind == CATEGORY
        if examples and is_category and categorical.wants_target_means(codes[at], examples):
            folds = folds or examples.folds(rng)
            codes[at], out_of_fold[at] = categorical.with_target_means(
                column, codes[at], examples, folds
            )
    encoded, ends = encode(columns, codes), _widths(codes).cumsum()
    for at, means in out_of_fold.items():
        encoded[:, ends[at] - means.shape[1] : ends[at]] = means
    return codes, encoded


def encode(columns: list[Column], codes: Codes) -> Array:
    """The rows in float32. If no column says anything, they are one column of zeros."""
    edges = [0, *accumulate(len(code["names"]) for code in codes)]
    encoded = np.zeros((len(columns[0].values), max(1, edges[-1])), np.float32)
    for start in range(0, len(encoded), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        for column, code, (first, end) in zip(columns, codes, pairwise(edges), strict=True):
            apply = categorical.encode_levels if column.kind == CATEGORY else numeric.encode_numbers
            if first < end:
                encoded[rows, first:end] = apply(column.take(rows), code)
    return encoded


def sources(codes: Codes) -> Array:
    """For each encoded column, the table's column that it comes from."""
    found = np.repeat(np.arange(len(codes)), _widths(codes))
    return found if len(found) else np.zeros(1, int)


def wholes(codes: Codes) -> Array:
    """A number for each encoded column, which the pieces of one value share."""
    is_new = [
        not 0 < at < code.get("n_pieces", 0) for code in codes for at in range(len(code["names"]))
    ]
    return np.cumsum(is_new or [True]) - 1


def with_copies_grouped(examples: Examples, columns: list[Column], n_jobs: int | None) -> Examples:
    """`examples` with the copies of a row in one group, also where identifiers tell them apart."""
    _, encoded = fit_codes(columns, 1, None, np.random.default_rng(0))
    return examples.with_copies_grouped(encoded, n_jobs)


def _widths(codes: Codes) -> Array:
    return np.array([len(code["names"]) for code in codes])
