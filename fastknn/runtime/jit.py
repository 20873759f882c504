"""The compile policy: what a kernel, a helper and an instruction are.

The name of each must be unique in the package. Each takes code only from its own folder and from
`runtime`, `core` and `cluster`, since the cache notices changes in no others.
"""

from collections.abc import Callable
from typing import Any

from numba.extending import intrinsic

import fastknn.runtime.record_access  # noqa: F401
from fastknn.runtime.cpu import BASE_LEVEL, LEVEL
from fastknn.runtime.numba_internals import Kernel, define_function, helper_call


def kernel(function: Callable[..., Any]) -> Any:
    """Compile, on first use, a function that Python or a record's callback calls."""
    return Kernel(function, BASE_LEVEL)


def wide_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that gains from the widest vectors, and so is built for each instruction level."""
    return Kernel(function, LEVEL)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function into the kernels that call it."""
    define_function(function, *helper_call(function, inline=True))
    return function


def subroutine(function: Callable[..., Any]) -> Any:
    """A helper that is too long to copy into each place that calls it."""
    define_function(function, *helper_call(function, inline=False))
    return function


def instruction(define: Callable[..., Any]) -> Any:
    """Let kernels call LLVM code. From types, `define` gives a signature and a generator."""
    return intrinsic(define)
