"""A disk cache of compiled kernels that is safe to share.

numba checks only a function's own source file before it reuses a cache, and two processes that
save different signatures at once can mix up their entries. So each build gets files of its own,
named after all kernel sources, the compiler settings and the signature.
"""

import contextlib
import hashlib
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.registry import cpu_target

from fastknn.runtime.stamp import code_stamp

TARGET = cpu_target.target_context.codegen().magic_tuple()  # Platform, CPU and its features.
_COMPILER = (numba.__version__, llvmlite.__version__, numba.config.OPT, numba.config.BOUNDSCHECK)
_STAMP = repr((*map(code_stamp, ("runtime", "core", "cluster")), TARGET, _COMPILER))


class BuildCache(NullCache):
    """One numba cache a signature. A missing, damaged or unwritable one only costs a compile."""

    def __init__(self, function: Any) -> None:
        self._name = function.__name__
        self._stamp = _STAMP + code_stamp(
            function.__module__.partition(".")[2].rpartition(".")[0] or "runtime"
        )

    def _files(self, signature: Any) -> FunctionCache:
        def stand_in() -> None: ...

        digest = hashlib.sha256(f"{self._stamp}{signature}".encode()).hexdigest()
        stand_in.__qualname__ = f"{self._name}_{digest[:16]}"
        return FunctionCache(stand_in)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with contextlib.suppress(Exception):
            # The public method first loads all of numba's compiler, which no kernel needs to run.
            return self._files(sig)._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            files = self._files(sig)
            files.flush()
            files.save_overload(sig, data)
