"""One benchmark for each workload and contender. A missed target does not fail it."""

import pytest

from bench.contenders import CONTENDERS
from bench.workloads import WORKLOADS


class ReplayClock:
    """Shows pytest-benchmark the times that were taken inside a contender's process."""

    now = 0.0

    @classmethod
    def read(cls):
        return cls.now

    @classmethod
    def advance(cls, rounds):
        cls.now += next(rounds)


@pytest.mark.benchmark(timer=ReplayClock.read)
def test(workload, contender, benchmark, in_own_process, version_of, records, pytestconfig):
    data, entry = WORKLOADS[workload].data, CONTENDERS[contender]
    record = {"workload": workload, "contender": contender, "problem": "failed"}
    record |= {"package": entry.package, "version": version_of(entry)}
    record["scale"] = pytestconfig.getoption("scale")
    records.append(record)
    if not (data.available and record["version"]):
        record["problem"] = "missing"
        record["lacks"] = entry.package if data.available else data.source
        pytest.skip(f"{record['lacks']} is missing")

    result = in_own_process(workload, contender)
    rounds = result.pop("rounds")
    record |= result | {"problem": None}
    benchmark.group = workload
    benchmark.pedantic(ReplayClock.advance, (iter(rounds),), rounds=len(rounds))
