"""Starting, forking and ending a process, and the kernel cache, in processes of their own."""

import os
import py_compile
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import fastknn

BY_HASH = py_compile.PycInvalidationMode.UNCHECKED_HASH
SELECT = """
import sys, numpy as np
from fastknn.core.select import select_lines, select_nearest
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
    for path in tmp_path.rglob("*.kernel"):
        path.write_bytes(path.read_bytes()[:50])
    assert output(start(SELECT, NUMBA_CACHE_DIR=tmp_path)) == "compiled"
    assert output(start(SELECT, NUMBA_CACHE_DIR=tmp_path)) == "loaded"


def test_no_folder_needs_to_be_writable():
    # File modes do not stop a superuser, but a file in place of the folder does.
    assert output(start(SELECT, NUMBA_CACHE_DIR=__file__)) == "compiled"


@pytest.mark.parametrize("access", ["load8(a, 9)", "store(a, -1, load8(a, 0))"])
def test_vector_access_is_checked_under_the_flag(access, tmp_path):
    code = f"""
import numba, numpy as np
from fastknn.runtime.simd.memory import load8, store
@numba.njit
def touch(a):
    {access}
try:
    touch(np.zeros(16))
except IndexError:
    print("refused")
"""
    assert output(start(code, NUMBA_BOUNDSCHECK=1)) == "refused"


def test_kernels_compile_where_the_user_has_disabled_numba(tmp_path):
    assert output(start(SELECT, NUMBA_CACHE_DIR=tmp_path, NUMBA_DISABLE_JIT=1)) == "compiled"


def test_another_optimisation_level_has_its_own_cache(tmp_path):
    for level, expected in ((0, "compiled"), (1, "compiled")):
        assert output(start(SELECT, NUMBA_CACHE_DIR=tmp_path, NUMBA_OPT=level)) == expected


LARGE_INDEX = """
import atexit, sys, threading, numpy as np
from fastknn import Index
X = np.random.default_rng(0).random((200_000, 3))
"""


def test_an_exit_handler_can_save_and_a_late_thread_can_query(tmp_path):
    code = f"""{LARGE_INDEX}
index = Index(X[1:], n_jobs=2)
index.add(X[:1])
atexit.register(index.save, {str(tmp_path / "index")!r})
def late():
    threading.main_thread().join()
    print(index.query(X[:20_000], 1)[1][0, 0])
threading.Thread(target=late).start()
"""
    assert output(start(code)) == "199999"
    assert len(fastknn.Index.load(tmp_path / "index")) == 200_000


def test_calls_import_nothing_that_a_fork_could_interrupt():
    """A child waits for ever for an import that another thread began. No fork comes while numba's
    compiler lock is held, so imports under that are safe."""
    code = f"""{LARGE_INDEX}
import pickle
from numba.core.compiler_lock import global_compiler_lock
class Spy:
    def find_spec(name, *_):
        if not global_compiler_lock.is_locked():
            print(name)
sys.meta_path.insert(0, Spy)
for index in Index(X), Index(np.tile(X[:20_000], 30), algorithm="kmeans"):
    index.query(index.data[:3000], 3, recall=0.9)
    index.query_radius(index.data[:3000], 0.01)
    index.remove([1])
    pickle.loads(pickle.dumps(index))
"""
    assert output(start(code)) == ""


@pytest.mark.parametrize("with_source", [True, False])
def test_a_zip_import_loads_its_pickles_and_its_stamps_follow_the_code(with_source, tmp_path):
    code = """
import pickle, fastknn
from fastknn.search.storage.cache import STAMP
assert ".zip" in fastknn.__file__
assert len(pickle.loads(pickle.dumps(fastknn.Index([[0], [1]], algorithm="kd_tree")))) == 2
print(STAMP)
"""
    package, stamps = Path(fastknn.__file__).parent, set()
    for addition in ("", "EDITED = True\n"):
        with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
            for path in package.rglob("*.py"):
                name, text = path.relative_to(package.parent).as_posix(), path.read_text("utf-8")
                (source := tmp_path / "source.py").write_text(
                    text + addition * (path.name == "planner.py"), "utf-8"
                )
                if with_source:
                    archive.write(source, name)
                else:
                    archive.write(
                        py_compile.compile(source, dfile=name, invalidation_mode=BY_HASH),
                        f"{name}c",
                    )
        stamps.add(output(start(code, PYTHONPATH=tmp_path / "code.zip", PYTHONSAFEPATH=1)))
    assert len(stamps) == 2
