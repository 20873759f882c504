"""Write every figure and chart of the README and the docs from the JSON of a run.

A page marks each place to fill with `<!-- name -->` and `<!-- end -->`. `parts` has the names.
"""

import argparse
import csv
import json
import re
from pathlib import Path

from bench import results as figures
from bench import table_report
from bench.results import by_workload, finished, number, worst_ratios
from bench.workloads import GROUPS, WORKLOADS

ROOT = Path(__file__).parents[1]
PAGES = ("README.md", "docs/benchmarks.md", "bench/README.md")
MARKED = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
HEADER = ["Workload", "Rows x columns", "fastknn", "Against", "Figure", "Value", "Target"]
NOT_MEASURED = "The last run did not measure this."
# The workloads that get a line and a bar. A dash in other/ marks a variant, such as another k.
KINDS = {
    "Dense rows": r"exact/.*",
    "Sparse text": r"other/(glosses|names)[^-]*",
    "Bits, eight a column": r"other/(phash|minilm|moses)[^-]*",
    "Inner products": r"other/mips[^-]*",
    "Imputing": r"other/impute[^-]*",
    "Outliers": r"other/outliers[^-]*",
    "Radius counts": r"other/count[^-]*",
}


def all_results(done):
    return [*figures.of_targets(done), *table_report.of_each(done), *table_report.of_all(done)]


def by_kind(results):
    """For each kind of rows, its workloads' speed-ups of fit + query."""
    whole = [result for result in results if result.speed_up and result.what == "speed-up"]
    kinds = {k: [it for it in whole if re.fullmatch(p, it.workload)] for k, p in KINDS.items()}
    return {kind: members for kind, members in kinds.items() if members}


def table(header, rows):
    lines = [f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *rows]]
    return "\n".join(lines) if rows else ""


def cells(result):
    return [*result[:5], number(result.value), result.goal]


def judged(result):
    """A figure and its target, in bold if it misses."""
    text = number(result.value) + (f" ({result.goal})" if result.goal else "")
    return text if result.met else f"**{text}**"


def span(results):
    low, high = (f"{pick(it.value for it in results):.2g}" for pick in (min, max))
    return " to ".join(f"{float(end):,g}" for end in dict.fromkeys([low, high]))


def speed_table(results):
    chosen = [result for members in by_kind(results).values() for result in members]
    chosen += [result for result in results if re.fullmatch(r"row/.*-query", result.workload)]
    rows = [[*result[:4], judged(result)] for result in chosen]
    return table([*HEADER[:3], "Fastest peer", "Speed-up (target)"], rows)


def recall_table(results):
    found = {(it.workload, it.what): it for it in results if it.group == "approximate"}
    rows = [
        [*first[:4], judged(first), judged(second)]
        for (name, what), first in found.items()
        if what == "speed-up, at recall 0.95"
        and (second := found.get((name, "speed-up, at recall 0.99")))
    ]
    return table([*HEADER[:3], "Fastest peer", "Speed-up at recall 0.95", "At 0.99"], rows)


def error_table(done):
    header = ["Table", "Error of plain kNN", "Of boosting", "Of fastknn"]
    rows = [
        [
            name,
            *(f"{error:.4f}" for error in table_report.errors(ours, boosting).values()),
            *(f"{record['seconds']:.1f} s" for record in (boosting, ours)),
        ]
        for name, (ours, boosting) in table_report.measured(done).items()
    ]
    return table([*header, "Time of boosting", "Of fastknn"], rows)


def scaling_table(results):
    """A line for each kind of gain from threads, with its range over the workloads."""
    kinds = {}
    for result in results:
        if result.group == "scaling" or "two-threads" in result.what:
            what = result.what.replace("speed-up of two-threads", "measured gain of 2 threads")
            kinds.setdefault(what.removesuffix(" alone"), []).append(result)
    rows = [
        [what, span(members), min(members, key=lambda it: it.value).workload, met(members)]
        for what, members in kinds.items()
    ]
    return table(["Figure", "Range", "Lowest on", "Targets met"], rows)


def met(results):
    verdicts = [result.met for result in results if result.goal]
    return f"{sum(verdicts)} of {len(verdicts)}" if verdicts else ""


def group_table(results):
    rows = []
    for group in dict.fromkeys(result.group for result in results):
        members = [result for result in results if result.group == group]
        ratios = worst_ratios(members)
        rows.append([group, GROUPS.get(group, ""), span(ratios) if ratios else "", met(members)])
    return table(["Group", "Subject", "Speed-ups", "Targets met"], rows)


def loss_table(results, most=8):
    ratios = worst_ratios(results)
    lost = [result for result in ratios if result.value < 1]
    rows = [[*result[:5], number(result.value)] for result in lost[:most]]
    lead = f"A peer is faster on {len(lost)} of the {len(ratios)} workloads that have one."
    lead += f" These are the worst {most}." if len(lost) > most else ""
    return f"{lead}\n\n{table(HEADER[:6], rows)}".strip()


def machine(info):
    cpu = info["cpu"]
    flags = cpu.get("flags", ())
    vectors = " with AVX-512" if "avx512f" in flags else " with AVX2" if "avx2" in flags else ""
    return f"{cpu.get('count')} cores of an {cpu.get('brand_raw', info['machine'])} CPU{vectors}"


def speed_sentence(results, info):
    kinds = by_kind(results)
    if not (dense := kinds.pop("Dense rows", None)) or not kinds:
        return ""
    others = [result for members in kinds.values() for result in members]
    text = (
        f"On {machine(info)}, exact fit + query is {span(dense)} times as fast as the\n"
        f"fastest other library on dense rows, and {span(others)} times on the other jobs."
    )
    near = [it for it in results if it.what.startswith("speed-up, at recall")]
    return text + (f"\nAt a recall of 0.95 or 0.99, it is {span(near)} times." if near else "")


def error_sentence(done):
    if not (totals := table_report.of_all(done)):
        return ""
    plain, boosting, time = (f"{result.value:.2f}" for result in totals)
    pairs = table_report.measured(done).values()
    wins = sum(ours["error"] < theirs["error"] for ours, theirs in pairs)
    slower = sum(ours["seconds"] > theirs["seconds"] for ours, theirs in pairs)
    return (
        f"The automatic models beat gradient boosting on {wins} of {len(pairs)} raw tables. As a "
        f"geometric mean, their error\nis {boosting} of boosting's and {plain} of a tuned plain "
        f"kNN's. They are slower than boosting on {slower} tables,\nand take {time} times its "
        "total time. Their defaults were chosen on these tables."
    )


def status(run, results):
    """How many targets were met, and what was missing, failed or scaled down."""
    records = {f"{name}:{who}": r for name, entries in run.items() for who, r in entries.items()}
    covered = f"{sum(map(bool, finished(run).values()))} of {len(WORKLOADS)} workloads"
    lines = [f"The run covers {covered}, and meets {met(results) or 'none'} of their targets."]
    for label, names in {
        "Missing peers and data sets": {r["lacks"] for r in records.values() if "lacks" in r},
        "Failed": {name for name, r in records.items() if r["problem"] == "failed"},
        "Peers that missed true neighbours, whose times still count": {
            name for name, r in records.items() if r.get("inexact")
        },
        "Sizes were scaled by": {f"{r['scale']:g}" for r in records.values() if r["scale"] != 1},
    }.items():
        if names:
            lines.append(f"{label}: {', '.join(sorted(names))}.")
    return "\n".join(lines)


def setting(done, info):
    records = [record for entries in done.values() for record in entries.values()]
    versions = {f"{r['package']} {r['version']}" for r in records if r["package"] != "fastknn"}
    return (
        f"Measured on {machine(info)}, under {info['system']} and Python "
        f"{info['python_version']}.\nPeers: {', '.join(sorted(versions, key=str.lower))}."
    )


def parts(run, results, info):
    """The text for each marked place."""
    done = finished(run)
    return {
        "speed_sentence": speed_sentence(results, info),
        "error_sentence": error_sentence(done),
        "speed_table": speed_table(results),
        "recall_table": recall_table(results),
        "error_table": error_table(done),
        "scaling_table": scaling_table(results),
        "group_table": group_table(results),
        "loss_table": loss_table(results),
        "setting": f"{setting(done, info)}\n{status(run, results)}",
    }


def fill(page, texts):
    def filled(mark):
        if not texts[mark[2]]:
            print(f"Not measured: {mark[2]}, in {page.name}.")
        return f"{mark[1]}{texts[mark[2]] or NOT_MEASURED}\n{mark[3]}"

    page.write_text(MARKED.sub(filled, page.read_text(encoding="utf-8")), encoding="utf-8")


def with_every_time(done, results):
    """The results and all other contenders' times, workload by workload."""
    places = {name: place for place, name in enumerate(done)}
    everything = [*results, *figures.of_other_contenders(done, results)]
    return sorted(everything, key=lambda result: places.get(result.workload, len(places)))


def full_table(results):
    rows = [[*cells(it), it.goal and ("yes" if it.met else "missed")] for it in results]
    return [*HEADER, "Met"], rows


def write_data(path, results):
    header, rows = full_table(results)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def draw_charts(folder, done, results):
    from bench import charts  # Only this needs matplotlib.

    curves = {n: r for n, r in done.items() if n.startswith("approximate/") and "fastknn" in r}
    for name, draw, data in [
        ("speed.png", lambda kinds: charts.speed(kinds, done), by_kind(results)),
        ("errors.png", charts.errors, table_report.measured(done)),
        ("recall.png", charts.recall, curves),
    ]:
        if data:
            draw(data).savefig(folder / name, dpi=110)
        else:
            print(f"Not measured: {name} is still that of an earlier run.")


def summary(run):
    """All figures, for the end of a run. A workload that gave none still shows its times."""
    done = finished(run)
    results = all_results(done)
    named = {result.workload for result in results}
    bare = figures.of_other_contenders({n: r for n, r in done.items() if n not in named}, [])
    return f"{table(*full_table([*results, *bare]))}\n\n{status(run, results)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="later files override, by workload")
    parser.add_argument("--root", type=Path, default=ROOT, help="the checkout to write into")
    arguments = parser.parse_args()
    files = [json.loads(path.read_text(encoding="utf-8")) for path in arguments.runs]
    run = by_workload([file["records"] for file in files])
    done = finished(run)
    results = all_results(done)

    for title, chosen in {
        "The ten worst ratios to a peer": worst_ratios(results)[:10],
        "Every missed target": [result for result in results if not result.met],
    }.items():
        print(f"{title}:\n\n{table(HEADER, [cells(it) for it in chosen]) or 'None.'}\n")
    print(status(run, results))

    texts = parts(run, results, files[-1]["machine_info"])
    for page in PAGES:
        fill(arguments.root / page, texts)
    write_data(arguments.root / "docs" / "benchmarks.csv", with_every_time(done, results))
    draw_charts(arguments.root / "docs", done, results)


if __name__ == "__main__":
    main()
