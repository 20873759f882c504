"""Cross-validation splits, as the tuning classes take them."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn import get_config
from sklearn.model_selection import LeaveOneGroupOut, check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing

from fastknn.runtime.arrays import Array
from fastknn.search.key_ranks import KeyRanks

Split = tuple[Array, Array]  # Training rows and test rows.


class SplitterMixin:
    """For an estimator whose `fit` passes metadata, such as `groups`, on to its `cv`."""

    cv: Any
    __metadata_request__fit: ClassVar = {"groups": UNUSED}  # The splitter asks for them.

    def get_metadata_routing(self) -> MetadataRouter:
        """Tell scikit-learn's metadata routing that `fit` calls the splitter."""
        calls = MethodMapping().add(caller="fit", callee="split")
        calls.add(caller="fit_transform", callee="split")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        splitter = LeaveOneGroupOut() if self.cv is None else self.cv  # It asks for `groups`.
        return router.add(splitter=splitter, method_mapping=calls)

    def _split_params(self, groups: Any, params: dict[str, Any]) -> dict[str, Any]:
        """The keywords for the splitter, from those of `fit`."""
        given = params if groups is None else {"groups": groups, **params}
        if get_config()["enable_metadata_routing"]:
            return dict(process_routing(self, "fit", **given)["splitter"]["split"])
        if params:
            raise TypeError(f"fit takes {sorted(params)} only with enable_metadata_routing=True")
        return given


def group_numbers(groups: Any, n_rows: int) -> Array:
    """A number from 0 up for each row's group. Without `groups`, each row is its own."""
    if groups is None:
        return np.arange(n_rows)
    if np.shape(groups) != (n_rows,):
        raise ValueError(f"groups has shape {np.shape(groups)}, but X has {n_rows} rows")
    try:  # As ordered keys they may be floats, which scikit-learn's splitters take too.
        ranks = KeyRanks(groups if isinstance(groups, list) else np.asarray(groups), True).rows
    except (TypeError, ValueError) as error:
        raise ValueError(f"groups contains missing values or mixed types: {error}") from error
    return np.unique(ranks, return_inverse=True)[1]


def draw_splits(
    cv: Any, X: Any, y: Any, params: dict[str, Any], classifier: bool
) -> tuple[Iterator[Split], int]:
    """The splits that `cv` stands for in scikit-learn, as row numbers, and how many there are."""
    splitter = check_cv(cv, y, classifier=classifier)
    count = splitter.get_n_splits(X, y, **params)
    if count == 0:
        raise ValueError("cv gives no splits. A generator of splits can be used only once.")
    numbers = np.arange(len(y))

    def checked() -> Iterator[Split]:
        for train, test in splitter.split(X, y, **params):
            if not (numbers[train].size and numbers[test].size):
                raise ValueError("cv gives a split with no training rows or no test rows")
            yield numbers[train], numbers[test]

    return checked(), count
