"""Exact search, classification and k-means."""

import itertools
from collections import Counter
from functools import partial

import numpy as np

from bench import oracle
from bench.contenders import THREADS, Core, Estimator
from bench.timing import figures, measure, measure_batch, measure_call, measure_memory, once

K = 10


def _patience(contender, seconds):
    """fastknn's own times are never scaled, except those of an engine that was forced on it."""
    return None if contender.ours and "algorithm" not in contender.settings else seconds


def _fit(contender, split):
    return lambda: contender.build(contender, split.X, split.metric)


def _as_matrices(answer, k):
    return answer[0], np.reshape(answer[1], (-1, k))


def nearest(contender, split, k=K, patience=1.5):
    result, answer = measure_batch(
        _fit(contender, split),
        lambda index, Q: index.nearest(Q, k),
        split.Q,
        _patience(contender, patience),
    )
    oracle.check_nearest(split, _as_matrices(answer, k), contender.ours)
    return result


def self_query(contender, split):
    if not contender.ours:  # Peers find each row itself too, and dropping it is not timed.
        return nearest(contender, split, K + 1)
    result, answer = measure(_fit(contender, split), lambda index: index.nearest(None, K))
    oracle.check_nearest(split, answer, strict=True, skip=1)
    return result


def within(contender, split):
    radius = oracle.typical_radius(split, 30)
    result, rows = measure_batch(
        _fit(contender, split),
        lambda index, Q: index.within(Q, radius),
        split.Q,
        _patience(contender, 1.5),
    )
    oracle.check_within(split, rows, radius, contender.ours)
    return result


def plans(contender, split, shuffles=20):
    """How steadily the planner chooses, over shuffles of the rows and seeds."""
    rng, rounds, chosen = np.random.default_rng(0), [], Counter()
    for seed in range(shuffles):
        fit = partial(contender.library.Index, rng.permutation(split.X), random_state=seed)
        seconds, index = once(fit)
        rounds.append((seconds, 0))
        chosen[index.algorithm_] += 1
    return figures(rounds) | {"share of shuffles with one engine": max(chosen.values()) / shuffles}


def graph(contender, split):
    result, matrix = measure(
        _fit(contender, split), lambda index: index.model.kneighbors_graph(None, K, "distance")
    )
    answer = matrix.data.reshape(-1, K), matrix.indices.reshape(-1, K)
    oracle.check_nearest(split, answer, contender.ours, skip=1)
    return result


def _one_at_a_time(contender, call, Q):
    result, answers = measure_batch(
        lambda: None,
        lambda _, part: [call(row) for row in part[:, None]],
        Q,
        _patience(contender, 0.7),
    )
    rounds = [(0, seconds / len(Q)) for seconds in result["rounds"]]
    return figures(rounds), answers


def one_query(contender, split):
    index = (Core if contender.ours else contender.build)(contender, split.X, split.metric)
    result, answers = _one_at_a_time(contender, lambda row: index.nearest(row, K), split.Q)
    oracle.check_nearest(split, [*map(np.vstack, zip(*answers, strict=True))], contender.ours)
    return result


def changing_k(contender, split):
    """Single rows that cycle through five values of k, against the largest alone."""
    index = Core(contender, split.X, split.metric)

    def timed(sizes):
        calls = list(zip(split.Q[:, None], itertools.cycle(sizes)))
        result, _ = measure_call(lambda: [index.nearest(row, k) for row, k in calls])
        return figures([(0, seconds / len(calls)) for seconds in result["rounds"]])

    changing, steady = timed([2, 4, 6, 8, K]), timed([K])
    return changing | {"time over one k's": changing["seconds"] / steady["seconds"]}


def one_prediction(contender, split):
    model = contender.estimator("KNeighborsClassifier", n_neighbors=K).fit(split.X, split.y)
    result, labels = _one_at_a_time(contender, model.predict, split.Q)
    oracle.check_votes(split, np.concatenate(labels), K)
    return result


def classify(contender, split, k):
    if contender.build is Estimator:
        model = contender.estimator("KNeighborsClassifier", n_neighbors=k)
        result, labels = measure(lambda: model.fit(split.X, split.y), lambda m: m.predict(split.Q))
    else:
        result, labels = measure(
            _fit(contender, split),
            lambda index: oracle.majority(split.y[index.nearest(split.Q, k)[1]]),
        )
    oracle.check_votes(split, labels, k)
    return result | {"accuracy": np.mean(labels == split.y_true)}


def footprint(contender, split):
    """Memory against its bound, and fitting time against that for a tenth of the rows."""
    X, Q = split.X, split.Q
    tenth, _ = measure_memory(
        lambda: Core(contender, X[: len(X) // 10], split.metric), lambda _: None
    )
    result, answer = measure_memory(
        lambda: Core(contender, X, split.metric), lambda index: index.nearest(Q, K)
    )
    oracle.check_nearest(split, answer, strict=True)
    extra = result["held"] * 1e6 - X.nbytes
    return result | {
        "share of the memory bound": extra / (5 * X.size + 64 * len(X) + 16e6),
        "bytes a value": extra / X.size,
        "scratch MB a thread": result["scratch"] / THREADS,
        "fit time over a tenth's": result["fit"] / tenth["fit"],
    }


def kmeans(contender, split, clusters, iterations=10):
    X, start = split.X, split.X[:clusters].copy()

    def with_fastknn():
        return contender.library.kmeans(X, clusters, init=start, max_iter=iterations, tol=0).centers

    def with_scikit_learn():
        from sklearn.cluster import KMeans

        return KMeans(clusters, init=start, max_iter=iterations, tol=0).fit(X).cluster_centers_

    def with_faiss():
        limits = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X)}
        model = contender.library.Kmeans(X.shape[1], clusters, niter=iterations, **limits)
        model.train(X, init_centroids=start.astype(np.float32))
        return model.centroids

    fits = {"fastknn": with_fastknn, "scikit-learn": with_scikit_learn, "faiss-cpu": with_faiss}
    result, centres = measure_call(fits[contender.package])
    sample = X[:: max(1, len(X) // 5000)]
    inertia, before = (np.mean(oracle.distances(sample, c).min(1) ** 2) for c in (centres, start))
    assert inertia < before
    return result | {"inertia": inertia}
