"""Options, the contenders' processes, and the summary at the end of a run."""

import functools
import json
import multiprocessing
import pickle
import subprocess
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from packaging.utils import canonicalize_name

from bench import report
from bench.contenders import CONTENDERS
from bench.job import run_job
from bench.prepare import ROOT
from bench.workloads import QUICK, WORKLOADS

RECORDS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run every workload")
    parser.addoption("--scale", type=float, default=1.0, help="multiply rows and queries by this")
    parser.addoption("--peer-python", help="another Python, for peers that this one lacks")


def pytest_configure(config):
    config.stash[RECORDS] = []
    config.option.benchmark_quiet = True  # The summary below replaces a table for each workload.


def pytest_generate_tests(metafunc):
    names = WORKLOADS if metafunc.config.getoption("full") else QUICK
    entries = [(name, contender) for name in names for contender in WORKLOADS[name].jobs]
    metafunc.parametrize(("workload", "contender"), entries, ids=map(":".join, entries))


@pytest.fixture
def records(request):
    return request.config.stash[RECORDS]


def pytest_benchmark_update_json(config, output_json):
    output_json["records"] = config.stash[RECORDS]  # Unlike "benchmarks", these name what failed.


def pytest_terminal_summary(terminalreporter, config):
    if records := config.stash[RECORDS]:
        terminalreporter.write_line(report.summary(report.by_workload([records])))
        if not config.getoption("full"):
            unbuilt = sorted({w.data.source for w in WORKLOADS.values() if not w.data.available})
            note = f" Sets that it would miss: {', '.join(unbuilt)}." if unbuilt else ""
            terminalreporter.write_line(f"--full adds the real data sets and large jobs.{note}")


def run_named_job(workload, contender, path):
    """By name, since not every job can be pickled."""
    return run_job(WORKLOADS[workload].jobs[contender], CONTENDERS[contender], path)


def run_on(python, workload, contender, path):
    job = pickle.dumps((WORKLOADS[workload].jobs[contender], CONTENDERS[contender]))
    result = path.with_name("result")
    command = [python, "-m", "bench.job", path, result]
    subprocess.run(command, input=job, cwd=ROOT, check=True)
    return pickle.loads(result.read_bytes())


@pytest.fixture(scope="session")
def version_of(pytestconfig):
    """A function that gives a contender's version: here, or else on the peers' Python, or None."""
    elsewhere = {}
    if python := pytestconfig.getoption("peer_python"):
        code = "import platform; print(platform.python_version())"
        release = subprocess.check_output([python, "-c", code], text=True).strip()
        listed = subprocess.check_output([python, "-m", "pip", "list", "--format=json"])
        for package in json.loads(listed):
            name = canonicalize_name(package["name"])
            elsewhere[name] = f"{package['version']} on Python {release}"
    return lambda entry: entry.version or elsewhere.get(canonicalize_name(entry.package))


@pytest.fixture(scope="session")
def in_own_process(pytestconfig):
    """A function that runs a workload's job in the contender's process, which is then kept."""
    processes, spawn = {}, multiprocessing.get_context("spawn")

    @functools.lru_cache(maxsize=1)
    def stage(data):
        path = Path(folder) / "split"
        with path.open("wb") as file:
            pickle.dump(data.split(pytestconfig.getoption("scale")), file, protocol=5)
        return path

    def run(workload, contender):
        path = stage(WORKLOADS[workload].data)
        if not CONTENDERS[contender].version:
            return run_on(pytestconfig.getoption("peer_python"), workload, contender, path)
        if contender not in processes:
            processes[contender] = ProcessPoolExecutor(1, spawn)
        try:
            return processes[contender].submit(run_named_job, workload, contender, path).result()
        except BrokenExecutor:
            del processes[contender]
            raise

    with TemporaryDirectory() as folder:
        yield run
        for process in processes.values():
            process.shutdown(wait=False)
