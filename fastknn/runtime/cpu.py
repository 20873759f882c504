"""Instruction levels. Kernels are built for a level, not a CPU, so they can move with an image."""

import ctypes
import os
import sys
from typing import NamedTuple

import llvmlite.binding
import numba

from fastknn.runtime.cache import ARCHITECTURE, has_shipped_kernels


class Level(NamedTuple):
    """A set of instructions that many CPUs share."""

    name: str
    cpu: str  # What LLVM calls it,
    features: frozenset[str]  # and its names for the instructions.


def _level(name: str, cpu: str, features: str = "") -> Level:
    return Level(name, cpu, frozenset(features.split()))


_V3 = "avx avx2 bmi bmi2 f16c fma lzcnt movbe popcnt"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"
GENERIC = _level("generic", "generic")
X86_V3 = _level("x86-64-v3", "x86-64-v3", _V3)
X86_VNNI = _level("x86-64-v4-vnni", "x86-64-v4", f"{_V4} avx512vnni")
ARM_DOTPROD = _level("armv8-dotprod", "generic", "neon dotprod")
_LEVELS = (X86_VNNI, X86_V3, ARM_DOTPROD, GENERIC)  # The best first.

_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20


def _has_arm_dot_product() -> bool:
    """LLVM cannot say: its list of features lacks this on Linux, and is empty on Apple's chips."""
    if sys.platform == "linux":
        return bool(ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_ASIMDDP)
    return sys.platform == "darwin"  # Every Mac from the M1 on has it.


def _host_features() -> frozenset[str]:
    """What this CPU has, unless the user has told numba otherwise."""
    listed = numba.config.CPU_FEATURES
    if listed is None and ARCHITECTURE in ("aarch64", "arm64"):
        return ARM_DOTPROD.features if _has_arm_dot_product() else frozenset()
    if listed is None and ARCHITECTURE == "x86_64":
        listed = llvmlite.binding.get_host_cpu_features().flatten()
    return frozenset(name[1:] for name in (listed or "").split(",") if name.startswith("+"))


def _chosen_level(asked: str | None) -> Level:
    if not asked:  # Kernels that are ready beat faster ones that would have to be compiled.
        return next((it for it in HOST_LEVELS if has_shipped_kernels(it.name)), HOST_LEVELS[0])
    if asked == "native":
        return Level(asked, llvmlite.binding.get_host_cpu_name(), HOST_LEVELS[0].features)
    levels = {level.name: level for level in HOST_LEVELS}
    if asked not in levels:
        raise ValueError(f"FASTKNN_CPU_LEVEL is {asked!r}, but this CPU runs {list(levels)}")
    return levels[asked]


_FEATURES = _host_features()
HOST_LEVELS = [level for level in _LEVELS if level.features <= _FEATURES]
LEVEL = _chosen_level(os.environ.get("FASTKNN_CPU_LEVEL"))
# Only the tiles gain from AVX-512, so all other kernels are built once for both levels.
BASE_LEVEL = X86_V3 if LEVEL == X86_VNNI else LEVEL
HAS_AVX2 = "avx2" in LEVEL.features
HAS_NEON = "neon" in LEVEL.features
