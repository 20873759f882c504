"""Write the tables and charts of docs/benchmarks.md from the JSON of one or more runs."""

import argparse
import json
import re
from pathlib import Path

from bench import table_report
from bench.contenders import CONTENDERS
from bench.workloads import GROUPS, WORKLOADS

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
MARKED = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
HEADER = ["Workload", "Rows x columns", "fastknn", "Against", "Figure", "Value", "Target", "Met"]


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


def finished(records):
    return {name: record for name, record in records.items() if not record["problem"]}


def readings(results):
    """Each (workload, target, reading) that the results allow."""
    for name, records in results.items():
        for target in WORKLOADS[name].targets:
            if reading := target.read(finished(records)):
                yield name, target, reading


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(record):
    """Fit + query. A dagger marks a time scaled up from a part of the job."""
    unit, size = ("µs", 1e-6) if record["seconds"] < 1e-3 else ("ms", 1e-3)
    parts = [record["fit"], record["query"]]
    if min(parts) < 1e-5:  # The job has only one step.
        parts = [record["seconds"]]
    mark = f" †{number(100 * record['share'])}%" if record["share"] < 1 else ""
    return f"{' + '.join(number(part / size) for part in parts)} {unit}{mark}"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def target_table(results, entries):
    rows = []
    for name, target, reading in entries:
        shape = next(iter(finished(results[name]).values()))
        rows.append(
            [
                name,
                f"{shape['rows']:,} x {shape['columns']:,}",
                duration(reading.own),
                f"{reading.rival_name} {duration(reading.rival)}" if reading.rival else "",
                target.what,
                f"{reading.value:.4g}" if abs(reading.value) < 1.01 else number(reading.value),
                target.goal,
                target.goal and ("yes" if target.met(reading) else "**missed**"),
            ]
        )
    return table(HEADER, rows)


def time_table(results):
    """Every contender's time on every workload."""
    done = {name: finished(records) for name, records in results.items()}
    names = [name for name in CONTENDERS if any(name in records for records in done.values())]
    rows = [
        [workload, *(duration(records[name]) if name in records else "" for name in names)]
        for workload, records in done.items()
        if records
    ]
    return table(["Workload", *names], rows)


def accuracy_table(results):
    rows = []
    for name, records in results.items():
        if ours := finished(records).get("fastknn"):
            rows.append([name, "exact", "1", f"{ours['exact accuracy']:.4f}"])
            rows += [
                [name, str(point["setting"]), f"{point['recall']:.4f}", f"{point['accuracy']:.4f}"]
                for point in ours["curve"]
            ]
    return table(["Workload", "Recall asked for", "Recall", "Accuracy of the vote"], rows)


def raw_tables(results):
    """The errors on each raw table, and the targets for all of them. Empty if none was run."""
    measured = table_report.measured({name: finished(r) for name, r in results.items()})
    parts = table_report.error_rows(measured), table_report.target_rows(measured)
    return [table(header, rows) for header, rows in parts if rows]


def in_group(results, group):
    return {name: records for name, records in results.items() if name.startswith(f"{group}/")}


def status(results):
    """How many targets were met, and what was missing, failed or scaled down."""
    records = [record for entries in results.values() for record in entries.values()]
    verdicts = [target.met(reading) for _, target, reading in readings(results) if target.goal]
    verdicts += table_report.verdicts({name: finished(r) for name, r in results.items()})
    lines = [f"{sum(verdicts)} of {len(verdicts)} measured targets are met."]
    for label, names in {
        "Missing peers and data sets": {r["lacks"] for r in records if "lacks" in r},
        "Failed": {
            f"{r['workload']}:{r['contender']}" for r in records if r["problem"] == "failed"
        },
        "Peers that missed true neighbours, whose times still count": {
            f"{r['workload']}:{r['contender']}" for r in records if r.get("inexact")
        },
        "Sizes were scaled by": {f"{r['scale']:g}" for r in records if r["scale"] != 1},
    }.items():
        if names:
            lines.append(f"{label}: {', '.join(sorted(names))}.")
    return "\n\n".join(lines)


def summary(results):
    """For the terminal. Workloads that gave no reading still show their times."""
    entries = list(readings(results))
    lines = [target_table(results, entries)] if entries else []
    for name in [name for name in results if name not in {entry[0] for entry in entries}]:
        lines += [f"{name}:{who} {duration(r)}" for who, r in finished(results[name]).items()]
    return "\n\n".join(["\n".join(lines), *raw_tables(results), status(results)])


def document(results, machine):
    records = [record for entries in results.values() for record in finished(entries).values()]
    versions = {f"{r['package']} {r['version']}" for r in records if r["package"] != "fastknn"}
    cpu, entries = machine["cpu"], list(readings(results))
    worst = sorted((e for e in entries if e[1].speed_up), key=lambda entry: entry[2].value)[:10]
    parts = [
        f"Measured on {cpu.get('brand_raw', machine['machine'])}, {cpu.get('count')} cores, "
        f"{machine['system']}, Python {machine['python_version']}. "
        f"Peers: {', '.join(sorted(versions))}.",
        status(results),
        "### The ten worst ratios to a peer",
        target_table(results, worst),
    ]
    for group, title in GROUPS.items():
        members = in_group(results, group)
        if chosen := [entry for entry in entries if entry[0] in members]:
            parts += [f"### {title}", target_table(results, chosen)]
            if group == "exact":
                parts += ["![Speed against the peers](peers.png)", time_table(members)]
            if group == "tables":
                parts += raw_tables(members)
            if group == "approximate":
                parts += ["![Recall against queries a second](recall.png)", accuracy_table(members)]
    return "\n" + "\n\n".join(parts) + "\n\n"


def main():
    from bench import charts

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="later files override, by workload")
    parser.add_argument("--page", type=Path, default=PAGE, help="the charts go beside it")
    arguments = parser.parse_args()
    runs = [json.loads(path.read_text(encoding="utf-8")) for path in arguments.runs]
    results = by_workload([run["records"] for run in runs])
    page, tables = arguments.page, document(results, runs[-1]["machine_info"])
    text, found = MARKED.subn(lambda _: tables, page.read_text(encoding="utf-8"))
    if not found:
        parser.error(f"{page} has no markers for the results")
    page.write_text(text, encoding="utf-8")
    for group, draw, name in [
        ("exact", charts.peers, "peers.png"),
        ("approximate", charts.recall, "recall.png"),
    ]:
        done = {name: finished(records) for name, records in in_group(results, group).items()}
        if done := {n.partition("/")[2]: r for n, r in done.items() if "fastknn" in r}:
            draw(done).savefig(page.with_name(name), dpi=110)
    print(status(results))


if __name__ == "__main__":
    main()
