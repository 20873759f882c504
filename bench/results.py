"""From the records of a run to its figures, each with its target and the times behind it."""

from typing import NamedTuple

from bench.workloads import WORKLOADS


class Result(NamedTuple):
    """One figure of one workload: a line of docs/benchmarks.csv."""

    workload: str
    size: str
    own: str  # fastknn's time.
    rival: str  # The name and time of the contender that it is compared with.
    what: str
    value: float
    goal: str = ""  # Empty for a figure that is only reported.
    met: bool = True
    speed_up: bool = False  # Whether the value is a peer's time over ours.

    @property
    def group(self):
        return self.workload.partition("/")[0]


def by_workload(runs):
    """Records by workload and contender. A later run replaces the workloads that it measured."""
    merged = {}
    for records in runs:
        workloads = {}
        for record in records:
            workloads.setdefault(record["workload"], {})[record["contender"]] = record
        merged |= {
            name: entries
            for name, entries in workloads.items()
            if name not in merged or any(r["problem"] != "missing" for r in entries.values())
        }
    return {name: merged[name] for name in WORKLOADS if name in merged}


def finished(run):
    """The run without the contenders that failed or were missing."""
    return {
        name: {who: record for who, record in records.items() if not record["problem"]}
        for name, records in run.items()
    }


def number(value):
    """Three digits, or four where three would round a near miss to 1."""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.4g}" if 0.99 < value < 1.01 else f"{value:.3g}"


def duration(record):
    """Fit + query. A dagger marks a time scaled up from a part of the job."""
    unit, size = ("µs", 1e-6) if record["seconds"] < 1e-3 else ("ms", 1e-3)
    parts = [record["fit"], record["query"]]
    if min(parts) < 1e-5:  # The job has only one step.
        parts = [record["seconds"]]
    mark = f" †{number(100 * record['share'])}%" if record["share"] < 1 else ""
    return f"{' + '.join(number(part / size) for part in parts)} {unit}{mark}"


def size(records):
    record = next(iter(records.values()))
    return f"{record['rows']:,} x {record['columns']:,}"


def of_targets(done):
    """Each figure that the workloads' targets can read from the finished records."""
    for name, records in done.items():
        for target in WORKLOADS[name].targets:
            if reading := target.read(records):
                rival = f"{reading.rival_name} {duration(reading.rival)}" if reading.rival else ""
                times = name, size(records), duration(reading.own), rival
                verdict = target.goal, target.met(reading), target.speed_up
                yield Result(*times, target.what, reading.value, *verdict)


def of_other_contenders(done, results):
    """The times that none of `results` shows, such as those of the slower peers."""
    shown = {(result.workload, result.rival.partition(" ")[0]) for result in results}
    shown |= {(result.workload, "fastknn") for result in results}
    for name, records in done.items():
        own = duration(records["fastknn"]) if "fastknn" in records else ""
        for who, record in records.items():
            if (name, who) not in shown:
                rival = f"{who} {duration(record)}"
                yield Result(
                    name, size(records), own, rival, f"seconds of {who}", record["seconds"]
                )


def worst_ratios(results):
    """Each workload's least speed-up over a peer, the worst first."""
    worst = {}
    for result in sorted((it for it in results if it.speed_up), key=lambda it: it.value):
        worst.setdefault(result.workload, result)
    return list(worst.values())
