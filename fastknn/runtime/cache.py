"""Compiled kernels on disk: those that came with the package, and those compiled since.

numba's own cache checks only a function's own source file, and two processes that save at once can
mix up its entries. Here each build is one file, in a folder named after the compiler and the
instruction level, under a name that covers all the source that went into it.
"""

import contextlib
import hashlib
import os
import secrets
import sys
from pathlib import Path

import llvmlite.binding
import numba

from fastknn.runtime.stamp import code_stamp

_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE / "compiled"
# Not `platform.machine()`, which names the kernel's architecture also to a 32-bit Python.
ARCHITECTURE = llvmlite.binding.get_process_triple().split("-")[0]
_COMPILER = "-".join(
    [
        ARCHITECTURE,  # Each has a level "generic", and machines may share a cache.
        f"{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')}",
        f"{sys.platform}-numba{numba.__version__}-llvmlite{llvmlite.__version__}",
        f"O{int(numba.config.OPT)}{'-checked' if numba.config.BOUNDSCHECK else ''}",
    ]
)
# A kernel takes code from these packages and from its own, and from no others.
_SHARED_PACKAGES = ("runtime", "core", "cluster")
_DIGEST_SIZE = 32


def cache_folders() -> list[Path]:
    """Where new kernels go: into the first of these that can be written."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR) / "fastknn"]
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [_PACKAGE / "__pycache__", Path(user_cache) / "fastknn"]


def level_folder(level: str) -> str:
    """The name of the folder for an instruction level and this compiler."""
    return f"{level}-{_COMPILER}"


def has_shipped_kernels(level: str) -> bool:
    """Whether the package came with kernels for this instruction level and this compiler."""
    return os.path.isdir(SHIPPED / level_folder(level))


class KernelFiles:
    """The builds of one kernel. A missing, damaged or unwritable file only costs a compile."""

    def __init__(self, module: str, name: str, level: str) -> None:
        own = module.removeprefix("fastknn.").rpartition(".")[0]
        packages = (*_SHARED_PACKAGES, own) if own else _SHARED_PACKAGES
        # Read now: by the first call, the source on disk may no longer be the code that runs.
        self._stamp = module + "".join(map(code_stamp, packages))
        self._name, self._folder = name, level_folder(level)

    def _relative_path(self, signature: str) -> Path:
        digest = hashlib.sha256(f"{self._stamp}{signature}".encode()).hexdigest()
        return Path(self._folder, f"{self._name}-{digest[:24]}.kernel")

    def load(self, signature: str) -> bytes | None:
        for folder in (SHIPPED, *cache_folders()):
            with contextlib.suppress(OSError):
                content = (folder / self._relative_path(signature)).read_bytes()
                if hashlib.sha256(content[_DIGEST_SIZE:]).digest() == content[:_DIGEST_SIZE]:
                    return content[_DIGEST_SIZE:]
        return None

    def save(self, signature: str, build: bytes) -> None:
        for folder in cache_folders():
            path = folder / self._relative_path(signature)
            partial = path.with_suffix(f".{secrets.token_hex(8)}.partial")
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                try:
                    partial.write_bytes(hashlib.sha256(build).digest() + build)
                    partial.replace(path)
                finally:
                    partial.unlink(missing_ok=True)
                return
