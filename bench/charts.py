"""The charts of the docs. Each takes finished records by workload and contender."""

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from bench.contenders import PEERS

RECALL_TICKS = (0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.998)


def peers(results):
    figure = Figure(figsize=(8.5, 1.6 + 0.36 * len(results)), layout="constrained")
    axes = figure.subplots()
    present = [name for name in PEERS if any(name in records for records in results.values())]
    for name, marker in zip(present, "osD^vP*X", strict=False):
        points = [
            (records[name]["seconds"] / records["fastknn"]["seconds"], line)
            for line, records in enumerate(results.values())
            if name in records
        ]
        axes.scatter(*zip(*points, strict=True), marker=marker, label=name, alpha=0.85, zorder=2)
    axes.axvline(1, color="black", label="fastknn")
    labels = [
        f"{name.split('-')[0]}, {records['fastknn']['rows']:,} x {records['fastknn']['columns']}"
        for name, records in results.items()
    ]
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Time of exact fit + query, relative to fastknn (further right is slower)")
    axes.grid(alpha=0.25)
    figure.legend(loc="outside upper center", ncols=4, frameon=False, handletextpad=0.3)
    return figure


def recall(results):
    lines = -(-len(results) // 2)
    figure = Figure(figsize=(11, 4.2 * lines), layout="constrained")
    for place, (workload, records) in enumerate(results.items(), 1):
        axes = figure.add_subplot(lines, min(2, len(results)), place)
        for name, record in records.items():
            curve = [point for point in record["curve"] if point["recall"] >= RECALL_TICKS[0]]
            axes.plot(
                [min(point["recall"], RECALL_TICKS[-1]) for point in curve],
                [record["queries"] / point["query"] for point in curve],
                marker="o",
                markersize=4,
                label=f"{name}, built in {record['fit']:.2g} s",
                **({"color": "black", "linewidth": 2.5} if name == "fastknn" else {}),
            )
        axes.set(title=workload, xlabel="Recall", ylabel="Queries a second")
        axes.set(xscale="logit", yscale="log")
        axes.set_xticks(RECALL_TICKS, [*map(str, RECALL_TICKS[:-1]), f"{RECALL_TICKS[-1]}+"])
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.25)
        axes.legend(fontsize=8)
    return figure
