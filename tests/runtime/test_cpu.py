"""Which instruction level an ARM machine gets. `.ci/arm` also tries two emulated CPUs."""

import runpy
from types import SimpleNamespace

import pytest

from fastknn.runtime import cache, cpu

# Linux's AT_HWCAP.
GRAVITON_2, RASPBERRY_PI_4, RASPBERRY_PI_4_IN_32_BITS = 0x10119FFF, 0x887, 0x3FB0D6


@pytest.mark.parametrize(
    ("architecture", "system", "capabilities", "has_dot_product"),
    [
        ("aarch64", "linux", GRAVITON_2, True),
        ("aarch64", "linux", RASPBERRY_PI_4, False),
        ("armv7l", "linux", RASPBERRY_PI_4_IN_32_BITS, False),
        ("arm64", "darwin", None, True),
        ("aarch64", "freebsd14", None, False),
        ("aarch64", "win32", None, False),
    ],
)
def test_the_dot_product_is_used_only_where_it_is_sure_to_run(
    architecture, system, capabilities, has_dot_product, monkeypatch
):
    libc = SimpleNamespace(getauxval={16: capabilities}.get)
    monkeypatch.setattr(cpu.numba.config, "CPU_FEATURES", None)
    monkeypatch.setattr(cpu, "ARCHITECTURE", architecture)
    monkeypatch.setattr(cpu, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(cpu, "ctypes", SimpleNamespace(CDLL=lambda _: libc))
    assert cpu._host_features() == (cpu.ARM_DOTPROD.features if has_dot_product else set())


def test_another_architecture_has_its_own_generic_kernels(monkeypatch):
    monkeypatch.setattr("llvmlite.binding.get_process_triple", lambda: "riscv64-unknown-linux-gnu")
    elsewhere = runpy.run_path(cache.__file__)
    assert elsewhere["level_folder"]("generic") != cache.level_folder("generic")
