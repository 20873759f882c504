"""Every workload: its data, who runs which job on it, and its targets."""

from dataclasses import dataclass, replace
from functools import partial

from bench import other_rows
from bench.contenders import ENGINES, GRAPHS, OPTIMISERS, PARTITIONS, exact_peers
from bench.data import Data
from bench.jobs import (
    approximate,
    forms,
    lifecycle,
    modelling,
    scaling,
    search,
    start_up,
    sweep,
    tables,
)
from bench.prepare import RAW_TABLES
from bench.targets import (
    DASK_OVERHEAD,
    GOOD_PLAN,
    SAME_INERTIA,
    Target,
    against,
    faster,
    faster_at_recall,
    figure,
)

GROUPS = {
    "exact": "Exact search",
    "shapes": "Other sizes, widths and dtypes",
    "plan": "The planner, over 20 shuffles",
    "k": "Other k, and self queries",
    "few": "Fit and 1,000 queries",
    "row": "One row at a time",
    "cliff": "Far groups, and queries unlike the rows",
    "classify": "Classification",
    "threads": "Threads and Dask",
    "kmeans": "k-means",
    "start": "Start-up",
    "scale": "Scale and memory",
    "metric": "Other metrics, radius queries and graphs",
    "model": "Choosing k, feature scales, intervals and editing",
    "tables": "Raw tables and learned metrics",
    "approximate": "Approximate search",
    "recall": "The recall that is asked for",
    "change": "Growing, saving and loading",
    "scaling": "What 16 threads would gain, by calculation",
    "sweep": "Every method and kind of input",
    "other": "Sparse rows, bits, inner products and holes",
}


@dataclass(frozen=True)
class Workload:
    data: Data
    jobs: dict  # By contender.
    targets: tuple


WORKLOADS = {}


def add(name, data, jobs, *targets):
    WORKLOADS[name] = Workload(data, jobs, targets)


def run(job, *contenders, **options):
    return dict.fromkeys(contenders or ["fastknn"], partial(job, **options))


def race(job, data, *, without=(), **options):
    """fastknn and every exact peer that suits `data`."""
    peers = [name for name in exact_peers(data.columns, data.metric) if name not in without]
    return run(job, "fastknn", *peers, **options)


# Name: data, and the speed-up over the best peer that fit + query should show.
EXACT = {
    "cities": (Data("cities", columns=2), 3),
    "motorcycle": (Data("motorcycle", columns=3), 3),
    "skin": (Data("skin", columns=3), 3),
    "gauss-1Mx3": (Data("gauss", 1_000_000, 3), 6),
    "california": (Data("california", columns=8), 4),
    "diamonds": (Data("diamonds", columns=9), 4),
    "shuttle": (Data("shuttle", columns=9), 4),
    "letter": (Data("letter", columns=16), 7),
    "satellite": (Data("satellite", columns=36), 3),
    "gauss-200kx16": (Data("gauss", 200_000, 16), 8),
    "gauss-100kx64": (Data("gauss", 100_000, 64), 3.5),
    "sift": (Data("sift", columns=128), 7),
    "wordnet_minilm": (Data("wordnet_minilm", columns=384), 5),
    "fashion_mnist": (Data("fashion_mnist", columns=784), 14),
}
SETS = {name: data for name, (data, _) in EXACT.items()}
SETS |= {"digits": Data("digits", columns=64), "mixture": Data("mixture", 20_000, 64)}
VECTORS = ("fashion_mnist", "sift", "wordnet_minilm")
SKLEARN = ["scikit-learn", "scikit-learn-serial"]
QUERY_ALONE = faster(2, key="query")


def of(name, **changes):
    return replace(SETS[name], **changes)


for name, (data, times) in EXACT.items():
    jobs = race(search.nearest, data, patience=7) | run(search.nearest, *ENGINES, patience=4)
    add(f"exact/{name}", data, jobs, faster(times), QUERY_ALONE, GOOD_PLAN)

for name, data, times in [
    ("digits", of("digits"), 1.5),
    ("motorcycle-30k", of("motorcycle", rows=30_000, queries=7500), 2),
    ("gauss-300kx6", Data("gauss", 300_000, 6, 20_000), 2),
    ("gauss-50kx32", Data("gauss", 50_000, 32), 2),
    ("mixture-100kx24", Data("mixture", 100_000, 24), 2),
    ("student-100kx64", Data("student", 100_000, 64), 3),
    ("sift-50k", of("sift", rows=50_000), 2),
    ("wordnet_minilm-1536", of("wordnet_minilm", columns=1536, queries=5000), 3),
    ("fashion_mnist-15k", of("fashion_mnist", rows=15_000), 2),
    ("fashion_mnist-uint8", of("fashion_mnist", dtype="uint8"), 5),
    ("fashion_mnist-float64", of("fashion_mnist", dtype="float64"), 5),
]:
    add(f"shapes/{name}", data, race(search.nearest, data), faster(times), QUERY_ALONE)

for name in ("california", "diamonds", "shuttle", "letter", "satellite", "digits"):
    add(f"plan/{name}", of(name), run(search.plans), figure("share of shuffles with one engine", 1))

for name in ("cities", "letter", "fashion_mnist"):
    for k in (1, 100, 1000):
        data = of(name, queries=4000 if k == 1000 else None)
        add(f"k/{name}-{k}", data, race(search.nearest, data, k=k), faster(2))
    data = of(name, self_query=True)
    add(f"k/{name}-self", data, race(search.self_query, data), faster(2))

for name in EXACT:
    data = of(name, queries=1000)
    add(f"few/{name}", data, race(search.nearest, data, patience=3), faster(1))

for name in ("digits", "cities", "letter", "fashion_mnist"):
    data = of(name, queries=200)
    jobs = race(search.one_query, data, without=["scikit-learn"])
    add(f"row/{name}-query", data, jobs | run(search.one_query, SKLEARN[1]), faster(1))
    add(f"row/{name}-predict", data, run(search.one_prediction, "fastknn", SKLEARN[1]), faster(10))

add(
    "row/letter-changing-k",
    of("letter", queries=200),
    run(search.changing_k),
    figure("time over one k's", most=1.1),
)

for name in ("timestamps", "sentinel-queries", "far-queries"):
    data = Data("uniform", 300_000, 2, 30_000, distortion=name)
    add(f"cliff/{name}", data, run(search.nearest, "fastknn", "scipy"), faster(1))
for name in ("far-half", "far-queries"):
    data = Data("student", 80_000, 32, 8000, distortion=name)
    add(f"cliff/wide-{name}", data, run(search.nearest, "fastknn", "scikit-learn"), faster(1))
data = of("sift", queries=2000, distortion="short-queries")
add("cliff/sift-short-queries", data, run(search.nearest, "fastknn", "scikit-learn"), faster(1))

add(
    "classify/iris",
    Data("iris"),
    run(search.classify, "fastknn", "one-probe", "numpy", k=8),
    *(faster(100, own=own) for own in ("fastknn", "one-probe")),
    *(figure("accuracy", 0.96, own=own) for own in ("fastknn", "one-probe")),
)

jobs = run(search.nearest, "two-threads", "one-thread")
target = faster(1.8, ["one-thread"], "query", "two-threads")
add("threads/fashion_mnist", of("fashion_mnist"), jobs, target)
jobs = run(search.nearest, "two-threads") | run(lifecycle.on_dask, "dask")
add("threads/sift-dask", of("sift"), jobs, DASK_OVERHEAD)

for name in ("gauss-1Mx3", "gauss-200kx16", "sift", "fashion_mnist"):
    jobs = run(search.nearest, "two-threads", "one-thread")
    add(
        f"threads/{name}-fit",
        of(name, queries=50),
        jobs,
        faster(1.7, ["one-thread"], "fit", "two-threads"),
    )

for name in ("cities", "california", "diamonds", "letter", "satellite"):
    jobs = run(search.nearest, "two-threads", "one-thread")
    never_slower = faster(0.97, ["one-thread"], "fit", "two-threads")  # Less a little for noise.
    add(f"threads/{name}-fit", of(name, queries=50), jobs, never_slower)

for name, data in {
    "gauss-10Mx3": Data("gauss", 10_000_000, 3, 1_000_000),
    "mixture-1Mx128": Data("mixture", 1_000_000, 128, 20_000),
    **{name: SETS[name] for name in ("gauss-1Mx3", "skin", "gauss-100kx64", *VECTORS)},
}.items():
    add(f"scaling/{name}", data, run(scaling.many_threads), *scaling.TARGETS)

for name, clusters in [("mixture", 128), ("sift", 512), ("fashion_mnist", 256)]:
    jobs = run(search.kmeans, "fastknn", "scikit-learn", "faiss", clusters=clusters)
    add(f"kmeans/{name}", of(name), jobs, faster(2), SAME_INERTIA)

add(
    "start/wheel",
    Data("mixture", 20_000, 128, 1000),
    run(start_up.from_wheel),
    figure("script's time over scikit-learn's", most=1.15),
    figure("functions it compiles", most=0),
    figure("seconds to load a model and answer a row", most=0.2),
    figure("seconds to build the wheel", most=120),
    figure("MB of the wheel", most=15),
)
add(
    "start/checkout",
    SETS["digits"],
    run(start_up.from_checkout),
    figure("seconds of compiling"),
    figure("seconds for iris", most=3),
)
for name, (data, _) in EXACT.items():
    native = figure("time over native kernels'", most=1.05)
    add(f"start/native-{name}", data, run(start_up.against_native), native)

MEMORY = figure("share of the memory bound", most=1), figure("scratch MB a thread", most=100)
LINEAR = figure("fit time over a tenth's", most=15)
for name, data, target in [
    ("fashion_mnist", of("fashion_mnist"), figure("bytes a value", most=2)),
    ("gauss-10Mx3", Data("gauss", 10_000_000, 3, 1_000_000), LINEAR),
    ("mixture-2Mx128", Data("mixture", 2_000_000, 128, 2000), LINEAR),
    ("identical-1Mx3", Data("identical", 1_000_000, 3), figure("seconds", most=1)),
]:
    add(f"scale/{name}", data, run(search.footprint), target, *MEMORY)

for name, data, job, without in [
    ("wordnet_minilm-cosine", of("wordnet_minilm", metric="cosine"), search.nearest, []),
    ("cities-haversine", of("cities", metric="haversine"), search.nearest, []),
    ("letter-manhattan", of("letter", metric="manhattan"), search.nearest, []),
    ("sift-manhattan", of("sift", metric="manhattan", queries=2000), search.nearest, []),
    ("motorcycle-radius", of("motorcycle"), search.within, ["pykdtree"]),
    ("letter-radius", of("letter"), search.within, ["pykdtree"]),
    ("fashion_mnist-radius", of("fashion_mnist"), search.within, []),
]:
    add(f"metric/{name}", data, race(job, data, without=without), faster(3, SKLEARN), faster(2))
for name in ("digits", "cities", "letter"):
    jobs = run(search.graph, "fastknn", "scikit-learn", "intelex")
    add(f"metric/{name}-graph", of(name, self_query=True), jobs, faster(3, SKLEARN), faster(2))

for name, choosing, editing in [("digits", 1, 1), ("letter", 100, 5)]:
    jobs = run(modelling.choose_k, "fastknn", "scikit-learn")
    add(f"model/{name}-choose-k", of(name), jobs, faster(choosing))
    jobs = run(modelling.edit, "fastknn", "imbalanced-learn")
    add(f"model/{name}-edit", of(name), jobs, faster(editing))
add(
    "model/letter-condense",
    of("letter"),
    run(modelling.condense),
    figure("share of rows kept", most=0.18),
    figure("points lost", most=3.5),
    figure("seconds", most=1),
)
for name, score in [("california", 0.84), ("diamonds", 0.978)]:
    add(
        f"model/{name}-scales",
        of(name),
        run(modelling.learn_scales, *OPTIMISERS) | run(modelling.evolve_scales, "pykdtree"),
        *(faster(10, own=method) for method in OPTIMISERS),
        *(figure("held-out R²", score, own=method) for method in OPTIMISERS),
    )
    for k in (5, 30):
        jobs = run(modelling.intervals, k=k)
        add(f"model/{name}-intervals-{k}", of(name), jobs, figure("coverage", 0.88, 0.93))

for source in RAW_TABLES:  # `bench.table_report` has the targets for all of them together.
    jobs = run(tables.raw_table, "fastknn", "scikit-learn")
    target = figure("error over plain kNN's", most=1.05)
    add(f"tables/{source.removeprefix('raw_')}", Data(source), jobs, target)
for name, data, rival, times in [
    ("california", of("california"), "genetic", 10),
    ("diamonds", of("diamonds"), "genetic", 10),
    ("letter", of("letter", rows=5000), "scikit-learn", 50),
]:
    errors = against([rival], lambda ours, theirs: ours["error"] / theirs["error"])
    add(
        f"tables/{name}-metric",
        data,
        run(tables.learn_metric, "fastknn", rival),
        faster(times, [rival]),
        Target("held-out error over the rival's", errors, most=1),
    )
for kind in ("classes", "values"):
    jobs = run(tables.many_rows, classes=kind == "classes")
    targets = figure("fit", most=60), figure("error")
    add(f"tables/gauss-1Mx20-{kind}", Data("gauss", 1_000_000, 20, 2000), jobs, *targets)

PROMISE = figure("least recall minus its target", -0.01)
for name in ("mixture", *VECTORS):
    add(
        f"approximate/{name}",
        of(name),
        run(approximate.asked_curve) | run(approximate.tuned_curve, *GRAPHS, *PARTITIONS),
        *(faster_at_recall(recall, 3) for recall in (0.95, 0.99)),
        *(faster_at_recall(recall, 2, PARTITIONS, "query") for recall in (0.95, 0.99)),
        *(faster_at_recall(recall, 1, ["symphonyqg"], "query") for recall in (0.95, 0.99)),
    )
    data = of(name, queries=5000)
    for metric in ("euclidean", "cosine"):
        jobs = run(approximate.promise)
        add(f"recall/{name}-{metric}", replace(data, metric=metric), jobs, PROMISE)
    jobs = run(approximate.promise, unseen_classes=True)
    add(f"recall/{name}-unseen-classes", data, jobs, PROMISE)

for name in ("cities", "sift"):
    data = of(name, queries=2000)
    target = figure("refit time over an add's", 1000)
    add(f"change/{name}-adds", data, run(lifecycle.single_adds), target)
    target = figure("query time over a fresh fit's", most=1.5)
    add(f"change/{name}-doubled", data, run(lifecycle.doubled), target)
    add(f"change/{name}-remove", data, run(lifecycle.removal), figure("seconds"))
add(
    "change/mixture-1Mx128-load",
    Data("mixture", 1_000_000, 128, 200),
    run(lifecycle.mapped_load),
    figure("seconds", most=0.1),
    figure("seconds to save"),
)

LARGE = Data("mixture", 30_000, 12, 2000)
UNINDEXED = ("sparse", "canberra")
for size, data, peers in [
    ("row", LARGE, SKLEARN[1:]),
    ("small", Data("mixture", 500, 12), SKLEARN[1:]),
    ("large", LARGE, ["scikit-learn", "intelex"]),
]:
    for name, case in sweep.CASES.items():
        indexed_batch = size == "large" and name not in UNINDEXED
        # intelex has no radius estimators or transformers of its own.
        lacking = case.by_radius or "Transformer" in case.estimator or name in UNINDEXED
        jobs = run(sweep.sweep, "fastknn", *peers[: 1 if lacking else 2], name=name, size=size)
        add(f"sweep/{size}-{name}", data, jobs, faster(2 if indexed_batch else 1))
for name in [name for name in sweep.CASES if name not in UNINDEXED]:
    jobs = run(sweep.sweep, name=name, size="tenfold")
    add(f"sweep/tenfold-{name}", Data("mixture", 300_000, 12, 20_000), jobs, figure("peak MB"))
for size, rows in {"row": 1000, "small": 300, "large": 10_000}.items():
    data = Data("mixture", rows, 9, min(rows // 3, 1000))
    for name, task in forms.tasks().items():
        # With many rows, the form of the input hardly counts.
        for form in task.forms if size != "large" else task.forms[-1:] * task.has_large:
            options = {"name": name, "form": form, "size": size}
            jobs = run(forms.through_form, "fastknn", SKLEARN[1], **options)
            add(f"sweep/{name}-{form}-{size}", data, jobs, faster(1))

for name, parts in other_rows.workloads().items():
    add(name, *parts)

# What `pytest bench` runs without --full: generated and bundled data only.
QUICK = [
    name
    for name, workload in WORKLOADS.items()
    if workload.data.source in ("digits", "iris")
    or workload.data in (SETS["mixture"], of("mixture", queries=5000))
    or name in ("exact/gauss-1Mx3", "shapes/gauss-50kx32", "start/checkout")
    or name.startswith("sweep/small")
]
