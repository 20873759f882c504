"""Arrays in the forms that kernels take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def frozen(array: Any, dtype: Any = None) -> Array:
    """A read-only view in C order, copied if need be: the one form that kernels take as input.

    numba compiles a kernel again for each memory order, and for read-only arrays.
    """
    view = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view
