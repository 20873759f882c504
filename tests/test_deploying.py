"""The list of what is common, the command and the build hook, and the page on deployment."""

import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import fastknn
from fastknn.runtime.cpu import GENERIC, HOST_LEVELS, LEVEL

ROOT = Path(__file__).parents[1]


def python(*arguments, cwd, **variables):
    variables = {name: str(value) for name, value in {"PYTHONPATH": ROOT, **variables}.items()}
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )


UNREACHED = """
import importlib, pkgutil, fastknn
from fastknn.precompile.common import CALLS
from fastknn.runtime.numba_internals import Kernel
for call in CALLS:
    call()
for found in pkgutil.walk_packages(fastknn.__path__, "fastknn."):
    if not found.name.startswith(("fastknn.distributed", "fastknn.plot")):
        for name, value in vars(importlib.import_module(found.name)).items():
            if isinstance(value, Kernel) and not value.overloads:
                print(name)
"""
RARE_KERNELS = {"widen_matrix"}  # For float16.


def test_the_list_reaches_every_kernel(tmp_path):
    done = python("-c", UNREACHED, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) <= RARE_KERNELS, "add a call to fastknn/precompile/common.py"


def test_precompile_says_when_it_cannot_write(tmp_path):
    done = python("-m", "fastknn.precompile", cwd=tmp_path, NUMBA_CACHE_DIR=__file__)
    assert done.returncode == 1
    assert "set NUMBA_CACHE_DIR" in done.stderr


ONE_CALL = """
import numpy as np
from fastknn.core.space import as_points, euclidean_lengths
from fastknn.core.tables import distance_table
def call():
    euclidean_lengths(as_points(distance_table(np.eye(2), np.eye(2))))
def run_call(call):
    call()
CALLS = [call]
"""
FROM_THE_WHEEL = """
import fastknn
from fastknn.precompile.common import call
call()
fastknn.show_config()
"""


def test_a_wheel_holds_the_kernels_of_each_level_and_an_editable_install_none(tmp_path):
    """With a list of one call, which reaches a kernel for each level and one for several."""
    source, site, cache = tmp_path / "source", tmp_path / "site", tmp_path / "cache"
    shutil.copytree(ROOT / "fastknn", source / "fastknn", ignore=lambda *_: ["__pycache__"])
    for name in ("pyproject.toml", "hatch_build.py", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    (source / "fastknn/precompile/common.py").write_text(ONE_CALL)
    build = (
        "import hatchling.build as b; b.build_wheel('../wheel'); b.build_editable('../editable')"
    )
    done = python("-c", build, cwd=source, PYTHONPATH="", NUMBA_OPT=0)
    assert done.returncode == 0, done.stderr

    [wheel], [editable] = (tmp_path.glob(f"{kind}/*.whl") for kind in ("wheel", "editable"))
    assert f"-cp3{sys.version_info.minor}-" in wheel.name
    assert editable.name.endswith("-py3-none-any.whl")
    shutil.unpack_archive(wheel, site, "zip")
    with zipfile.ZipFile(editable) as archive:
        assert not any("compiled" in name for name in archive.namelist())

    levels = [level.name for level in HOST_LEVELS if level != GENERIC] or ["generic"]
    assert len(list((site / "fastknn/compiled").iterdir())) == len(levels)
    for level in levels:
        settings = {"PYTHONPATH": site, "NUMBA_CACHE_DIR": cache, "FASTKNN_CPU_LEVEL": level}
        done = python("-c", FROM_THE_WHEEL, cwd=tmp_path, **settings)
        assert re.search("shipped kernels: [23] in", done.stdout), done.stdout + done.stderr
        assert not cache.exists()


def test_show_config_names_versions_level_threads_and_folders(capsys):
    fastknn.show_config()
    printed = capsys.readouterr().out
    for pattern in (r"numba: 0\.\d+", f"level: {LEVEL.name}", r"threads: \d", r"kernels: \d+ in"):
        assert re.search(pattern, printed)


@pytest.mark.skipif(sys.platform == "win32", reason="no fork")
def test_the_forking_server_of_the_docs_answers(tmp_path):
    page = (ROOT / "docs/deploying.md").read_text(encoding="utf-8")
    snippets = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    fitting, app = (snippet for snippet in snippets if "model.pickle" in snippet)
    assert python("-c", fitting, cwd=tmp_path).returncode == 0
    (tmp_path / "app.py").write_text(app)
    command = re.search(r"^gunicorn .*", page, re.MULTILINE)[0]
    folders = dict.fromkeys(["HOME", "XDG_RUNTIME_DIR"], str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address, descriptor = listener.getsockname(), listener.fileno()
        server = subprocess.Popen(
            [
                sys.executable,
                "-m",
                *command.replace("127.0.0.1:8000", f"fd://{descriptor}").split(),
            ],
            cwd=tmp_path,
            env=os.environ | folders | {"PYTHONPATH": str(ROOT)},
            pass_fds=[descriptor],
        )
    try:
        for _ in range(6):
            connection = http.client.HTTPConnection(*address, timeout=120)
            connection.request("POST", "/", json.dumps([[5.1, 3.5, 1.4, 0.2], [7.7, 3, 6.1, 2.3]]))
            assert json.load(connection.getresponse()) == [0, 2]
            connection.close()
    finally:
        server.terminate()
        server.wait()
