"""Compile the common kernels into the cache, so that no later call waits for them."""

import argparse
import multiprocessing
import os
import random
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tqdm import tqdm

from fastknn.precompile.common import CALLS, run_call
from fastknn.runtime.cache import cache_folders
from fastknn.runtime.cpu import GENERIC, HOST_LEVELS, LEVEL, Level
from fastknn.runtime.threads import thread_count


def main() -> None:
    parser = argparse.ArgumentParser("python -m fastknn.precompile", description=__doc__)
    parser.add_argument(
        "--all-levels",
        action="store_true",
        help="also for older CPUs: each instruction level that this one runs",
    )
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: one a core)")
    options = parser.parse_args()
    if options.jobs == 0:
        parser.error("--jobs cannot be 0")
    folder = _writable_cache()
    vector_levels = [level for level in HOST_LEVELS if level != GENERIC]
    for level in (vector_levels or [GENERIC]) if options.all_levels else [LEVEL]:
        _compile_for(level, min(thread_count(options.jobs), len(CALLS)))
    print(f"The common kernels are ready. Any that were missing are now in {folder}")


def _writable_cache() -> Path:
    for folder in cache_folders():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=folder):
                return folder
        except OSError:
            continue
    tried = " or ".join(map(str, cache_folders()))
    sys.exit(f"cannot write to {tried}: set NUMBA_CACHE_DIR to a folder for the kernels")


def _compile_for(level: Level, processes: int) -> None:
    """In new processes, since a level is chosen on import, and numba compiles on one core."""
    os.environ["FASTKNN_CPU_LEVEL"] = level.name
    # Calls that are next to each other share kernels, which two processes would both compile.
    calls = random.Random(0).sample(CALLS, len(CALLS))
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        list(tqdm(pool.map(run_call, calls), level.name, len(calls), unit="call", disable=None))


if __name__ == "__main__":
    main()
