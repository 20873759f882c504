"""The wait for a first answer, from a wheel and from a checkout, and what shipped kernels cost."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

import fastknn
from bench import oracle
from bench.jobs.search import K
from bench.timing import figures

ROOT = Path(__file__).parents[2]
SCRIPT = ROOT / "bench" / "first_script.py"
ROUNDS = 7

ONE_ROW = """
import json, pickle, time
from fastknn import KNeighborsClassifier
start = time.perf_counter()
with open("model", "rb") as file:
    model, row = pickle.load(file)
label = model.predict(row).tolist()
print(json.dumps([time.perf_counter() - start, label]))
"""
FIT_AND_QUERY = f"""
import numpy as np
from bench.timing import measure
from fastknn import Index
X, Q = np.load("split.npz").values()
result, answer = measure(lambda: Index(X), lambda index: index.query(Q, {K}))
np.savez("answer", *answer)
print(result["seconds"])
"""


def python(folder, *arguments, **variables):
    """The seconds of a whole process, and what it printed, as JSON. Its cache is in `folder`."""
    defaults = {"PYTHONPATH": ROOT, "PYTHONSAFEPATH": 1, "NUMBA_CACHE_DIR": folder / "cache"}
    environment = os.environ | {name: str(value) for name, value in (defaults | variables).items()}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start = perf_counter()
    printed = subprocess.check_output([sys.executable, *arguments], cwd=folder, env=environment)
    return perf_counter() - start, json.loads(printed or "null")


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "-q", *arguments, "--no-deps"], check=True)


def from_wheel(contender, split):
    """The wheel is built with this environment's packages, so its time includes no download."""
    model, row = fastknn.KNeighborsClassifier(K).fit(split.X, split.y), split.Q[:1]
    with TemporaryDirectory() as name:
        folder, start = Path(name), perf_counter()
        pip("wheel", "--no-build-isolation", "--wheel-dir", folder, ROOT)
        building, [wheel] = perf_counter() - start, folder.glob("*.whl")
        size = wheel.stat().st_size
        pip("install", "--target", folder / "site", wheel)
        (folder / "model").write_bytes(pickle.dumps((model, row)))

        def run(*arguments, **variables):
            return python(folder, *arguments, PYTHONPATH=folder / "site", **variables)

        pairs = [(run(SCRIPT, "fastknn"), run(SCRIPT, "sklearn.neighbors")) for _ in range(ROUNDS)]
        unwritable = run(SCRIPT, "fastknn", NUMBA_CACHE_DIR=wheel)[1]  # A file, not a folder.
        loads = [run("-c", ONE_ROW)[1] for _ in range(ROUNDS)]
    assert all(label == model.predict(row).tolist() for _, label in loads)
    ours, theirs = zip(*pairs, strict=True)
    ratio = median(seconds for seconds, _ in ours) / median(seconds for seconds, _ in theirs)
    return figures([(seconds, 0) for seconds, _ in ours]) | {
        "script's time over scikit-learn's": ratio,
        "functions it compiles": ours[0][1]["compiled"] + unwritable["compiled"],
        "seconds to load a model and answer a row": median(seconds for seconds, _ in loads),
        "seconds to build the wheel": building,
        "MB of the wheel": size / 1e6,
    }


def from_checkout(contender, split):
    """The script, with a kernel cache that starts empty."""
    with TemporaryDirectory() as name:
        # This writes bytecode, as installing does.
        python(Path(name), "-c", "from fastknn import KNeighborsRegressor, NearestNeighbors")
        seconds, result = python(Path(name), SCRIPT, "fastknn")
    return figures([(seconds, 0)]) | {
        "seconds of compiling": result["compiling"],
        "seconds for iris": result["iris"],
    }


def against_native(contender, split):
    """Fit + query with the kernels that a wheel would hold, and with those for this very CPU."""
    times = {"": [], "native": []}
    with TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "split.npz", split.X, split.Q)
        for level in [*times] * 3:
            times[level].append(python(folder, "-c", FIT_AND_QUERY, FASTKNN_CPU_LEVEL=level)[1])
        with np.load(folder / "answer.npz") as saved:
            oracle.check_nearest(split, tuple(saved.values()), strict=True)
    ratio = min(times[""]) / min(times["native"])
    return figures([(seconds, 0) for seconds in times[""]]) | {"time over native kernels'": ratio}
