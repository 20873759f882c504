"""Write the results of docs/benchmarks.md, with its charts and data, from the JSON of runs."""

import argparse
import csv
import json
import re
from pathlib import Path

from bench import table_report
from bench.workloads import GROUPS, WORKLOADS

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
MARKED = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
# The workloads that the page lists. Variants of them, and the other groups, are in the data file.
LISTED = re.compile(
    r"(exact|cliff|approximate)/|start/(?!native)|row/.*-query|other/(among-|[^-]*$)|tables/.*-"
)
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
    return table(HEADER, target_rows(results, entries))


def target_rows(results, entries):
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
                target.goal and ("yes" if target.met(reading) else "missed"),
            ]
        )
    return rows


def workload_table(results):
    """One line a workload: the times behind its first figure, and all its figures."""
    rows = []
    for name, records in results.items():
        if entries := list(readings({name: records})):
            first, shape = entries[0][2], next(iter(finished(records).values()))
            shown = [figure(target, reading) for _, target, reading in entries if target.goal]
            size = f"{shape['rows']:,} x {shape['columns']:,}"
            rival = f"{first.rival_name} {duration(first.rival)}" if first.rival else ""
            rows.append([name, size, duration(first.own), rival, "; ".join(shown)])
    return table(["Workload", "Rows x columns", "fastknn", "Against", "Figures (target)"], rows)


def figure(target, reading):
    what = "" if target.what == "speed-up" else f"{target.what.removeprefix('speed-up, ')} "
    text = f"{what}{number(reading.value)} ({target.goal})"
    return text if target.met(reading) else f"**{text}**"


def write_readings(results, path):
    """Every figure of the run, with the times behind it."""
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(
            [HEADER, *target_rows(results, readings(results))]
        )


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
    lost = sorted(
        (e for e in entries if e[1].speed_up and e[2].value < 1), key=lambda e: e[2].value
    )
    parts = [
        f"Measured on {cpu.get('brand_raw', machine['machine'])}, {cpu.get('count')} cores, "
        f"{machine['system']}, Python {machine['python_version']}. "
        f"Peers: {', '.join(sorted(versions))}.",
        status(results),
    ]
    charts = {"exact": "![Speed against the peers](peers.png)"}
    charts["approximate"] = "![Recall against queries a second](recall.png)"
    for group, title in GROUPS.items():
        members = in_group(results, group)
        if listed := {name: records for name, records in members.items() if LISTED.match(name)}:
            parts += [f"### {title}", *raw_tables(members), workload_table(listed)]
            parts += [charts[group]] if group in charts else []
    parts += ["### Where a peer wins", target_table(results, lost)]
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
    write_readings(results, page.with_suffix(".csv"))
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
