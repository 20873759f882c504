"""Approximate search. Recall is counted against fastknn's exact answer, itself checked."""

import itertools

import numpy as np

from bench import oracle
from bench.jobs.search import K
from bench.timing import figures, measure, measure_call, once
from fastknn import Index

RECALLS = (0.8, 0.9, 0.95, 0.99)
EFFORTS = (1, 2, 3, 4, 6, 8, 11, 15, 20, 27, 36, 48, 64, 85, 113, 150, 200, 270, 360, 480)
SCORED = 2000  # Recall and accuracy along a curve are counted on this many queries.


def exact(split, index, k, queries=None):
    answer = index.query(split.Q[:queries], k)
    oracle.check_nearest(split, answer, strict=True)
    return answer


def recall(distances, true_distances):
    """A tie with the k-th true distance counts as found."""
    return np.mean(distances <= true_distances[:, -1:] * (1 + 1e-9))


def scorer(split):
    """A function from rows to their recall and accuracy, and the exact search's accuracy."""
    true_distances, true_rows = exact(split, Index(split.X), K, SCORED)

    def score(rows):
        rows = np.asarray(rows[:SCORED], np.int64)
        real = (rows >= 0) & (rows < len(split.X))  # Peers pad short answers.
        rows = np.where(real, rows, 0)
        found = np.vstack(
            [oracle.distances(split.Q[[query]], split.X[near]) for query, near in enumerate(rows)]
        )
        return {
            "recall": recall(np.where(real, found, np.inf), true_distances),
            "accuracy": np.mean(oracle.majority(split.y[rows]) == split.y_true[:SCORED]),
        }

    return score, score(true_rows)["accuracy"]


def asked_curve(contender, split):
    """A fresh index for each round, so the time of the query includes all calibration."""
    (score, accuracy), curve = scorer(split), []
    for target in RECALLS:
        timing, (_, rows) = measure(
            lambda: Index(split.X),
            lambda index, target=target: index.query(split.Q, K, recall=target),
        )
        curve.append({"setting": target, **timing, **score(rows)})
    return curve[RECALLS.index(0.95)] | {"curve": curve, "exact accuracy": accuracy}


def tuned_curve(contender, split):
    """A build, then rising effort. Only settings in the range of interest get all queries."""
    (score, _), curve, library = scorer(split), [], contender.library
    building, search = measure_call(lambda: contender.build(library, split.X))
    for effort in EFFORTS:
        Q = split.Q[:SCORED]
        seconds, rows = once(lambda Q=Q, effort=effort: search(Q, K, effort))
        scores = score(rows)
        if scores["recall"] >= 0.94 and seconds * len(split.Q) / len(Q) < 1:
            Q = split.Q
            seconds = measure_call(lambda Q=Q, effort=effort: search(Q, K, effort))[0]["seconds"]
        point = figures([(building["seconds"], seconds)], len(Q) / len(split.Q))
        curve.append({"setting": effort, **point, **scores})
        if scores["recall"] >= RECALLS[-1] or seconds > 3:
            break
    assert curve[-1]["recall"] > 0.8, "the peer is set up wrongly"
    return next((p for p in curve if p["recall"] >= 0.95), curve[-1]) | {"curve": curve}


def promise(contender, split, unseen_classes=False):
    """The recall reached minus the recall asked for, over every target and k."""
    if unseen_classes:
        left_out = np.isin(split.y, np.unique(split.y)[::4])
        X, Q = split.X[~left_out], split.X[left_out][: len(split.Q)]
        split = split._replace(X=X, Q=Q, truth=oracle.truth(X, Q, split.metric))
    seconds, index = once(lambda: Index(split.X, split.metric))
    true_distances, _ = exact(split, index, 100)
    reached = []
    for k, target in itertools.product((K,) if unseen_classes else (1, K, 100), RECALLS):
        distances, rows = index.query(split.Q, k, recall=target)
        true = oracle.distances(split.Q[:1], split.X[rows[0]], split.metric)
        np.testing.assert_allclose(distances[:1], true, 1e-9, 1e-12)
        reached.append((k, target, recall(distances, true_distances[:, :k])))
    worst = min(found - target for _, target, found in reached)
    return figures([(seconds, 0)]) | {"reached": reached, "least recall minus its target": worst}
