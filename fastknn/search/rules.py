"""The rules that `among` takes: which rows each query may have as neighbours."""

import operator
from collections.abc import Iterator, Set
from typing import Any, ClassVar, Self

import numpy as np

from fastknn.core.keys import BEFORE, OTHER, SAME
from fastknn.runtime.arrays import Array
from fastknn.search.key_ranks import KeyRanks


class Rule:
    """A relation between a key for each row and a key for each query."""

    relation: ClassVar[int]

    def __init__(self, row_keys: Any, query_keys: Any = None) -> None:
        self._ranks = KeyRanks(row_keys, ordered=self.relation == BEFORE)
        self.row_ranks, self.n_ranks = self._ranks.rows, self._ranks.count
        self.query_ranks = None if query_keys is None else self._ranks.of_queries(query_keys)

    def for_queries(self, query_keys: Any) -> Self:
        """The same rule for other `query_keys`, without reading the rows' keys again."""
        return self.replaced(query_ranks=self._ranks.of_queries(query_keys))

    def __repr__(self) -> str:
        queries = "" if self.query_ranks is None else f" and {len(self.query_ranks):,} queries"
        return f"<{type(self).__name__} for {len(self.row_ranks):,} rows{queries}>"

    def allows(self, row_ranks: Array, query_ranks: Array) -> Array:
        """Whether rows are eligible for queries, by NumPy's broadcasting."""
        compare = {SAME: operator.eq, OTHER: operator.ne, BEFORE: operator.lt}[self.relation]
        return compare(row_ranks, query_ranks)

    def replaced(self, **ranks: Array) -> Self:
        """The same rule with other `row_ranks` or `query_ranks`."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), **ranks)
        return twin

    def part(self, chosen: Any) -> Self:
        """The same rule for some of the queries."""
        ranks = self.query_ranks
        return self if ranks is None else self.replaced(query_ranks=ranks[chosen])

    def checked(self, n_rows: int, n_queries: int, own: Array | None) -> Self:
        """The rule with a key for each query. `own` are their row numbers, if they are rows."""
        if len(self.row_ranks) != n_rows:
            raise ValueError(
                f"among has {len(self.row_ranks)} row keys, but needs one for each of the {n_rows} "
                "rows that were ever added"
            )
        if self.query_ranks is None:
            if own is None:
                raise ValueError("among needs query_keys, unless the rows are their own queries")
            return self.replaced(query_ranks=self.row_ranks[own])
        if len(self.query_ranks) != n_queries:
            raise ValueError(
                f"among has {len(self.query_ranks)} query keys for {n_queries} queries"
            )
        return self


_PARAMETERS = """
    Parameters
    ----------
    row_keys : array-like of shape (n_rows,)
        {kinds}. None may be missing.
        One for each row number that was ever given out. They are copied.
    query_keys : array-like of shape (n_queries,), optional
        Keys of the same kind. They may be left out where the rows are their own queries.
"""
_KINDS = "Integers, text, categories or dates"


class Same(Rule):
    __doc__ = f"""Search only the rows whose key equals the query's: within a tenant, say.
{_PARAMETERS.format(kinds=_KINDS)}"""
    relation = SAME


class Other(Rule):
    __doc__ = f"""Search only the rows whose key differs from the query's: outside its group.
{_PARAMETERS.format(kinds=_KINDS)}"""
    relation = OTHER


class Before(Rule):
    __doc__ = f"""Search only the rows whose key is less than the query's: in its past.
{_PARAMETERS.format(kinds=f"{_KINDS}, or floats. Ordered categories keep their order")}"""
    relation = BEFORE


def checked_mask(among: Any, n_rows: int) -> Array:
    """A mask or row numbers, as a new mask."""
    given = np.asarray(list(among) if isinstance(among, Set | Iterator) else among)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "biu"):
        raise TypeError(
            "among must be a boolean mask, row numbers, or Same, Other or Before, "
            f"not {given.dtype} of shape {given.shape}"
        )
    if given.dtype == bool:
        if len(given) != n_rows:
            raise ValueError(
                f"among is a mask of length {len(given)}, but needs an entry for each of the "
                f"{n_rows} rows that were ever added"
            )
        return given.copy()
    if len(unknown := given[(given < 0) | (given >= n_rows)]):
        raise ValueError(f"among has the row {unknown[0]}, which was never added")
    mask = np.zeros(n_rows, bool)
    mask[given.astype(np.intp)] = True
    return mask
