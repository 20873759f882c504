"""What a workload should show. A target reads the figures of its contenders, by name."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from bench.contenders import ENGINES, PEERS


class Reading(NamedTuple):
    value: float
    own: dict
    rival_name: str = ""
    rival: dict | None = None


@dataclass(frozen=True)
class Target:
    what: str
    read: Callable  # To a Reading, or to None if a contender that it needs did not run.
    least: float = -math.inf
    most: float = math.inf
    speed_up: bool = False  # Whether the value is a peer's time over ours.

    @property
    def goal(self):
        """Empty for a figure that is only reported."""
        limits = [(">=", self.least), ("<=", self.most)]
        return ", ".join(f"{sign} {limit:g}" for sign, limit in limits if math.isfinite(limit))

    def met(self, reading):
        return self.least <= reading.value <= self.most


def against(names, compare, key="seconds", own="fastknn"):
    """Reads `compare(ours, rival's)` for the fastest rival among `names`."""

    def read(results):
        rivals = [name for name in names if name in results]
        if own not in results or not rivals:
            return None
        best = min(rivals, key=lambda name: results[name][key])
        return Reading(compare(results[own], results[best]), results[own], best, results[best])

    return read


def faster(times, than=PEERS, key="seconds", own="fastknn"):
    what = "speed-up" if own == "fastknn" else f"speed-up of {own}"
    what += "" if key == "seconds" else f", {key} alone"
    read = against(than, lambda ours, rival: rival[key] / ours[key], key, own)
    return Target(what, read, times, speed_up=set(than) <= set(PEERS))


def figure(key, least=-math.inf, most=math.inf, own="fastknn"):
    def read(results):
        return Reading(results[own][key], results[own]) if own in results else None

    return Target(key if own == "fastknn" else f"{key} of {own}", read, least, most)


def faster_at_recall(recall, times, than=PEERS, key="seconds"):
    """Each peer at its first setting that reaches `recall`, or ours if we reached less."""
    plain = faster(times, than, key)

    def read(results):
        if "fastknn" not in results:
            return None
        ours = next(p for p in results["fastknn"]["curve"] if p["setting"] == recall)
        points, needed = {"fastknn": ours}, min(recall, ours["recall"])
        for name in results.keys() & set(than):
            if enough := [p for p in results[name]["curve"] if p["recall"] >= needed]:
                points[name] = enough[0]
        return plain.read(points)

    return Target(f"{plain.what}, at recall {recall}", read, times, speed_up=True)


def _share_of_allowance(auto, forced):
    return (auto["seconds"] - forced["seconds"]) / max(0.15 * forced["seconds"], 0.002)


GOOD_PLAN = Target("planner's loss, in allowances", against(ENGINES, _share_of_allowance), most=1)
SAME_INERTIA = Target(
    "inertia over scikit-learn's",
    against(["scikit-learn"], lambda ours, peer: ours["inertia"] / peer["inertia"]),
    0.999,
    1.001,
)
DASK_OVERHEAD = Target(
    "time on Dask over the local time",
    against(["two-threads"], lambda dask, local: dask["seconds"] / local["seconds"], own="dask"),
    most=1.5,
)
