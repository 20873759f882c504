"""The raw tables side by side, and the targets that hold for all of them together."""

from statistics import geometric_mean

from bench.prepare import RAW_TABLES
from bench.results import Result, duration, size


def measured(done):
    """Our record and boosting's, for each raw table on which both finished."""
    names = [name.removeprefix("raw_") for name in RAW_TABLES]
    found = {name: done.get(f"tables/{name}", {}) for name in names}
    return {
        name: (records["fastknn"], records["scikit-learn"])
        for name, records in found.items()
        if {"fastknn", "scikit-learn"} <= records.keys()
    }


def errors(ours, boosting):
    return {
        "plain kNN": ours["plain error"],
        "boosting": boosting["error"],
        "fastknn": ours["error"],
    }


def of_each(done):
    for name, (ours, boosting) in measured(done).items():
        times = size({"fastknn": ours}), duration(ours), f"scikit-learn {duration(boosting)}"
        for who, error in errors(ours, boosting).items():
            yield Result(f"tables/{name}", *times, f"error of {who}", error)


def of_all(done):
    """The figures of all tables together. There are none unless every table was measured."""
    if len(pairs := measured(done).values()) < len(RAW_TABLES):
        return []
    over_plain = geometric_mean(ours["error"] / ours["plain error"] for ours, _ in pairs)
    over_boosting = geometric_mean(ours["error"] / theirs["error"] for ours, theirs in pairs)
    ours, theirs = (sum(it["seconds"] for it in records) for records in zip(*pairs, strict=True))
    return [
        Result("tables/all", "", "", "", what, value, f"<= {most:g}", value <= most)
        for what, value, most in [
            ("error over plain kNN's, geometric mean", over_plain, 0.60),
            ("error over boosting's, geometric mean", over_boosting, 0.92),
            ("total time over boosting's", ours / theirs, 2),
        ]
    ]
