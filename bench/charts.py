"""The charts of the README and the docs."""

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from bench import table_report

OURS, THEIRS = "#1f6fb4", "#d9731a"
RECALL_TICKS = (0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.998)


def _lines(labels, xlabel):
    """Axes for ratios, with a line for each label and a rule at 1."""
    figure = Figure(figsize=(8.5, 1.2 + 0.235 * len(labels)), layout="constrained")
    axes = figure.subplots()
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xscale="log", ylim=(len(labels) - 0.4, -0.6), xlabel=xlabel)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(which="both", length=0)
    axes.spines[:].set_visible(False)
    axes.grid(axis="x", alpha=0.25)
    axes.set_axisbelow(True)
    return figure, axes


def speed(kinds, done):
    """A bar for each speed-up in `kinds`, and a dot for that over scikit-learn."""
    lines = [line for kind, results in kinds.items() for line in (kind, *results)]
    bars = {at: line for at, line in enumerate(lines) if not isinstance(line, str)}
    labels = [
        f"{line.workload.partition('/')[2].split('-')[0]}, {line.size}" if at in bars else line
        for at, line in enumerate(lines)
    ]
    figure, axes = _lines(labels, "How many times as fast fastknn fits and answers, exactly")
    for at, label in enumerate(axes.get_yticklabels()):
        label.set(fontweight="normal" if at in bars else "bold", fontsize=9)
    axes.axvline(1, color="black", linewidth=1)
    widths = [result.value - 1 for result in bars.values()]
    axes.barh(
        list(bars), widths, 0.7, left=1, color=OURS, label="Against the fastest other library"
    )
    dots = [
        (record["seconds"] / done[result.workload]["fastknn"]["seconds"], at)
        for at, result in bars.items()
        for who, record in done[result.workload].items()
        if who in ("scikit-learn", "scikit-learn-imputer")
    ]
    if dots:
        axes.scatter(*zip(*dots, strict=True), 22, THEIRS, label="Against scikit-learn", zorder=3)
    rivals = [f"{it.value:.1f}x {it.rival.partition(' ')[0]}" for it in bars.values()]
    right = axes.secondary_yaxis("right")
    right.set_ticks(list(bars), rivals, fontsize=9, color=OURS)
    right.tick_params(length=0)
    right.spines[:].set_visible(False)
    least, most = axes.get_xlim()
    axes.set_xticks([tick for tick in (1, 2, 5, 10, 20, 50, 100, 200, 500) if tick < most])
    axes.set_xlim(min(least, 1), most)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def errors(tables):
    """The errors of fastknn and of a plain kNN over boosting's, for each raw table."""
    found = [table_report.errors(*records) for records in tables.values()]
    figure, axes = _lines(list(tables), "Held-out error over gradient boosting's (left is better)")
    ours, plain = ([it[who] / it["boosting"] for it in found] for who in ("fastknn", "plain kNN"))
    places = range(len(found))
    axes.hlines(places, ours, plain, color="lightgrey", zorder=1)
    axes.scatter(ours, places, 45, OURS, label="fastknn's automatic models", zorder=3)
    axes.scatter(plain, places, 30, THEIRS, marker="s", label="Plain kNN, tuned", zorder=2)
    axes.axvline(1, color="black", linewidth=1, label="Gradient boosting")
    axes.set_xticks([0.5, 0.7, 1, 1.5, 2, 3])
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def recall(results):
    """Queries a second against recall, from finished records by workload and contender."""
    lines = -(-len(results) // 2)
    figure = Figure(figsize=(11, 4.8 * lines), layout="constrained")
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
        axes.set(title=workload.partition("/")[2], xlabel="Recall", ylabel="Queries a second")
        axes.set(xscale="logit", yscale="log")
        axes.set_xticks(RECALL_TICKS, [*map(str, RECALL_TICKS[:-1]), f"{RECALL_TICKS[-1]}+"])
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.25)
        axes.legend(
            fontsize=8, ncols=2, frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.15)
        )
    return figure
