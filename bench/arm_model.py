"""What llvm-mca's models of ARM cores make of the inner loops. Nothing is timed.

Run it on ARM, or as `.ci/arm-python -m bench.arm_model`, with llvm-mca 19 or later on the PATH.
A model knows a core's pipelines, but no caches. LLVM's for Apple's chips is that of the A7.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile

import numba
import numpy as np

from fastknn.core.codecs.codec import Tile
from fastknn.core.codecs.float32 import Products
from fastknn.core.codecs.int8_neon import Int8Neon
from fastknn.core.codecs.panels import filter_slab, new_queries, pack
from fastknn.core.shortlist import new_shortlist
from fastknn.core.space import as_points, euclidean_lengths, new_points
from fastknn.core.tables import fill_table
from fastknn.engines.ivf.pca_prefix import make_prefix
from fastknn.engines.ivf.projection import project_points
from fastknn.runtime.cpu import ARM_DOTPROD, LEVEL

CORES = {
    "Graviton 2": "neoverse-n1",
    "Graviton 3": "neoverse-v1",
    "Graviton 4": "neoverse-v2",
    "Apple M1": "apple-m1",
}
PRODUCTS = {"sdot": 16, "fmla": 4, "smull": 4, "smull2": 4}  # Of one instruction.
ROWS = np.eye(16, dtype=np.float32)
_TURNS = 1000
_LOOP = re.compile(r"^(\.?LBB\w+):\n((?:\t.*\n)*?\t.*\1\n)", re.MULTILINE)  # With no other label.


def last_build(kernel) -> str:
    return kernel.inspect_asm(kernel.signatures[-1])


def tile_assembly(codec) -> str:
    panel = pack(codec, as_points(ROWS).__getitem__, np.arange(16), np.array([16]), ROWS[:1], 1)
    queries, limits = new_queries(codec, 1, 16), np.zeros(8, np.float32)
    tile = Tile(*panel, queries, limits, new_shortlist(64), np.zeros(6, np.int64))
    filter_slab(codec, tile, 0, 0, 0)
    return last_build(filter_slab)


def projection_assembly(short: bool) -> str:
    prefix, points = make_prefix(ROWS, 16, short, np.random.default_rng(0)), as_points(ROWS)
    prefix.project(points, euclidean_lengths(points), new_points(16, 16)[:18])
    return last_build(project_points if short else fill_table)


def inner_loop(assembly: str) -> list[str]:
    """The instructions of the loop with the most products."""
    bodies = (
        re.findall(r"^\t([a-z].*)", body, re.MULTILINE) for _, body in _LOOP.findall(assembly)
    )
    return max(bodies, key=products)


def products(loop: list[str]) -> int:
    return sum(PRODUCTS.get(re.split(r"[\s.]", line)[0], 0) for line in loop)


def cycles(loop: list[str], core: str) -> float:
    command = ["llvm-mca", "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={_TURNS}"]
    report = subprocess.check_output(command, input="\n".join(loop), text=True)
    return int(re.search(r"Total Cycles: +(\d+)", report)[1]) / _TURNS


def print_line(*cells) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.arm_model", description=__doc__)
    parser.add_argument("--assembly", action="store_true", help="also print each loop")
    options = parser.parse_args()
    if LEVEL != ARM_DOTPROD:
        sys.exit(f"this needs {ARM_DOTPROD.name}, not {LEVEL.name}: use .ci/arm-python")
    if not shutil.which("llvm-mca"):
        sys.exit("llvm-mca is not on the PATH")
    with tempfile.TemporaryDirectory() as empty:
        numba.config.CACHE_DIR = empty  # A kernel that is loaded has no assembly to show.
        loops = {
            "8-bit tile": inner_loop(tile_assembly(Int8Neon())),
            "float32 tile": inner_loop(tile_assembly(Products())),
            "16-bit projection": inner_loop(projection_assembly(short=True)),
            "float32 projection": inner_loop(projection_assembly(short=False)),
        }

    print("A model, not a timing: cycles for one turn of the loop (and products a cycle).\n")
    print_line("Inner loop", "Products", "Instructions", "On the stack", *CORES)
    print_line(*["---"] * (4 + len(CORES)))
    for name, loop in loops.items():
        count, spills = products(loop), sum("[sp" in line for line in loop)
        modelled = (cycles(loop, core) for core in CORES.values())
        print_line(
            name, count, len(loop), spills, *(f"{c:.1f} ({count / c:.1f})" for c in modelled)
        )
    if options.assembly:
        for name, loop in loops.items():
            print(f"\n{name}:", *loop, sep="\n    ")


if __name__ == "__main__":
    main()
