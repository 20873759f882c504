"""What to look at, or to put in a report, when a deployment is slower than it should be."""

import glob
import importlib.metadata
import platform
from pathlib import Path

from fastknn.runtime.cache import SHIPPED, cache_folders, level_folder
from fastknn.runtime.cpu import BASE_LEVEL, HOST_LEVELS, LEVEL
from fastknn.runtime.threads import thread_count

_PACKAGES = ("fastknn", "numba", "llvmlite", "numpy", "scipy", "scikit-learn")


def show_config() -> None:
    """Print versions, the instruction level, the threads, and where kernels come from."""
    levels = ", ".join(level.name for level in HOST_LEVELS)
    lines = [
        *((name, _version(name)) for name in _PACKAGES),
        ("python", f"{platform.python_version()} on {platform.platform()}"),
        ("instruction level", f"{LEVEL.name} (this CPU runs {levels})"),
        ("threads", f"{thread_count(None)} by default, on {thread_count(-1)} cores"),
        ("shipped kernels", _kernels_in(SHIPPED)),
        *(("cached kernels", _kernels_in(folder)) for folder in cache_folders()),
    ]
    for name, value in lines:
        print(f"{name:>17}: {value}")


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _kernels_in(folder: Path) -> str:
    """How many files are for this instruction level and compiler, and what else is there."""
    usable = {level_folder(level.name) for level in (LEVEL, BASE_LEVEL)}
    builds = [Path(path) for path in glob.glob("*/*.kernel", root_dir=folder)]
    count = sum(build.parent.name in usable for build in builds)
    others = ", ".join(sorted({build.parent.name for build in builds} - usable))
    return f"{count} in {folder}" + (f" (not used here: {others})" if others else "")
