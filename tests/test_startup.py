"""The kernel cache and bounds checks, each in processes of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import fastknn

SELECT = """
import sys, numpy as np
from fastknn.kernels.topk import select_lines
from fastknn.search.select import select_nearest
assert select_nearest(np.array([[3.0, 1, 2]]), None, 2)[1].tolist() == [[1, 2]]
assert "sklearn" not in sys.modules
print("compiled" if select_lines.stats.cache_misses else "loaded")
"""


def start(code, **variables):
    variables = {name: str(value) for name, value in variables.items()}
    environment = {**os.environ, "PYTHONPATH": str(Path(fastknn.__file__).parents[1]), **variables}
    return subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE)


def output(process):
    text = process.communicate()[0].decode().strip()
    assert process.returncode == 0
    return text


def test_the_cache_survives_two_first_runs_at_once_and_truncation(tmp_path):
    first_runs = [start(SELECT, NUMBA_CACHE_DIR=tmp_path) for _ in range(2)]
    assert "compiled" in list(map(output, first_runs))
    assert output(start(SELECT, NUMBA_CACHE_DIR=tmp_path)) == "loaded"
    for path in tmp_path.rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:50])
    assert output(start(SELECT, NUMBA_CACHE_DIR=tmp_path)) == "compiled"
    assert output(start(SELECT, NUMBA_CACHE_DIR=tmp_path)) == "loaded"


def test_no_folder_needs_to_be_writable():
    # File modes do not stop a superuser, so the refusal is made where numba probes for it.
    refuse = "import os\ndef refuse(*_, **__): raise PermissionError\nos.makedirs = refuse\n"
    assert output(start(refuse + SELECT)) == "compiled"


@pytest.mark.parametrize("access", ["load8(a, 9)", "store(a, -1, load8(a, 0))"])
def test_vector_access_is_checked_under_the_flag(access, tmp_path):
    code = f"""
import numba, numpy as np
from fastknn.kernels.memory import load8, store
@numba.njit
def touch(a):
    {access}
try:
    touch(np.zeros(16))
except IndexError:
    print("refused")
"""
    assert output(start(code, NUMBA_BOUNDSCHECK=1)) == "refused"
