"""Cross-validation splits, as the tuning classes take them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from fastknn.kernels.jit import Array

Split = tuple[Array, Array]  # Training rows and test rows.


def draw_splits(
    cv: Any, X: Any, y: Any, groups: Any, classifier: bool
) -> tuple[Iterator[Split], int]:
    """The splits that `cv` stands for in scikit-learn, as row numbers, and how many there are."""
    splitter = check_cv(cv, y, classifier=classifier)
    count = splitter.get_n_splits(X, y, groups)
    if count == 0:
        raise ValueError("cv gives no splits. A generator of splits can be used only once.")
    numbers = np.arange(len(y))

    def checked() -> Iterator[Split]:
        for train, test in splitter.split(X, y, groups):
            if not (numbers[train].size and numbers[test].size):
                raise ValueError("cv gives a split with no training rows or no test rows")
            yield numbers[train], numbers[test]

    return checked(), count
