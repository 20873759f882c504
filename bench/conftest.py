"""Options, the contenders' processes, and the summary at the end of a run."""

import faulthandler
import functools
import multiprocessing
import pickle
import warnings
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from bench import report
from bench.contenders import CONTENDERS
from bench.oracle import InexactPeer
from bench.workloads import QUICK, WORKLOADS

LONGEST_JOB = 600  # Seconds, after which a job counts as hung.
RECORDS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run every workload")
    parser.addoption("--scale", type=float, default=1.0, help="multiply rows and queries by this")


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


def run_job(workload, contender, path):
    """Runs in the contender's process."""
    faulthandler.dump_traceback_later(LONGEST_JOB, exit=True)
    try:
        with path.open("rb") as file:
            split = pickle.load(file)
        with warnings.catch_warnings(record=True, action="always", category=InexactPeer) as caught:
            result = WORKLOADS[workload].jobs[contender](CONTENDERS[contender], split)
        result["inexact"] = any(warning.category is InexactPeer for warning in caught)
        rows, columns = split.X.shape
        return result | {"rows": rows, "columns": columns, "queries": split.Q.shape[0]}
    finally:
        faulthandler.cancel_dump_traceback_later()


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
        if contender not in processes:
            processes[contender] = ProcessPoolExecutor(1, spawn)
        try:
            return processes[contender].submit(run_job, workload, contender, path).result()
        except BrokenExecutor:
            del processes[contender]
            raise

    with TemporaryDirectory() as folder:
        yield run
        for process in processes.values():
            process.shutdown(wait=False)
