"""The raw tables side by side, and the targets that hold for all of them together."""

from statistics import geometric_mean

from bench.prepare import RAW_TABLES


def measured(results):
    """Our record and boosting's, for each raw table on which both finished."""
    found = {name: results.get(f"tables/{name.removeprefix('raw_')}", {}) for name in RAW_TABLES}
    return {
        name: (records["fastknn"], records["scikit-learn"])
        for name, records in found.items()
        if {"fastknn", "scikit-learn"} <= records.keys()
    }


def error_rows(tables):
    header = ["Table", "Made by", "Error of plain kNN", "Of boosting", "Of fastknn"]
    rows = [
        [
            name.removeprefix("raw_"),
            RAW_TABLES[name][-1],
            *(f"{error:.4f}" for error in (ours["plain error"], boosting["error"], ours["error"])),
            *(f"{record['seconds']:.1f} s" for record in (boosting, ours)),
        ]
        for name, (ours, boosting) in tables.items()
    ]
    return header + ["Time of boosting", "Of fastknn"], rows


def totals(tables):
    """Each figure's name, value and limit. There are none unless every table was measured."""
    if len(tables) < len(RAW_TABLES):
        return []
    ours, boosting = zip(*tables.values(), strict=True)
    over_plain = geometric_mean(record["error over plain kNN's"] for record in ours)
    over_boosting = geometric_mean(a["error"] / b["error"] for a, b in tables.values())
    time = sum(record["seconds"] for record in ours) / sum(record["seconds"] for record in boosting)
    return [
        ("Error over plain kNN's, geometric mean", over_plain, 0.60),
        ("Error over boosting's, geometric mean", over_boosting, 0.92),
        ("Total time over boosting's", time, 2),
    ]


def target_rows(tables):
    rows = [
        [what, f"{value:.3f}", f"<= {most:g}", "yes" if value <= most else "**missed**"]
        for what, value, most in totals(tables)
    ]
    return ["All raw tables", "Value", "Target", "Met"], rows


def verdicts(results):
    return [value <= most for _, value, most in totals(measured(results))]
