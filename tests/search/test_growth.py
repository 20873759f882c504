"""Adding and removing rows."""

import copy
import multiprocessing
import pickle
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from numpy.testing import assert_array_equal
from oracle import nearest

from fastknn import Index
from fastknn.search import growth
from fastknn.search.options import ALGORITHMS

SEEDS = st.integers(0, 2**16)


def points(count, seed=0):
    """Small whole numbers, so that ties are common and distances have one right value."""
    return np.random.default_rng(seed).integers(0, 12, (count, 3)).astype(np.float64)


@pytest.fixture
def builds(monkeypatch):
    """The number of rows in each build that changes or queries cause."""
    sizes, build = [], growth.build_structure

    def counted(rows, *rest):
        sizes.append(len(rows))
        return build(rows, *rest)

    monkeypatch.setattr(growth, "build_structure", counted)
    return sizes


class IndexAgainstOracle(RuleBasedStateMachine):
    def __init__(self, algorithm, folder):
        super().__init__()
        self.rows, self.numbers, self.end = points(600), np.arange(600), 600
        self.index = Index(self.rows.astype(np.uint8), algorithm=algorithm)
        self.path = Path(tempfile.mkdtemp(dir=folder)) / "index"

    def oracle(self, Q):
        distances, positions = nearest(self.rows, Q, len(self.rows))
        return distances, self.numbers[positions]

    @rule(
        count=st.sampled_from([0, 1, 1, 5, 150, 700]), shift=st.sampled_from([0, 0, 0.5]), s=SEEDS
    )
    def add(self, count, shift, s):
        rows, numbers = points(count, s) + shift, np.arange(self.end, self.end + count)
        assert_array_equal(self.index.add(rows), numbers)
        self.rows, self.numbers = np.vstack([self.rows, rows]), np.append(self.numbers, numbers)
        self.end += count

    @rule(share=st.sampled_from([0.002, 0.05, 0.5, 0.99, 1]), seed=SEEDS)
    def remove(self, share, seed):
        gone = np.random.default_rng(seed).random(len(self.rows)) < share
        self.index.remove(self.numbers[gone][::-1])
        self.rows, self.numbers = self.rows[~gone], self.numbers[~gone]

    @rule(mmap=st.booleans())
    def save_and_load(self, mmap):
        self.index.save(self.path)
        self.index = Index.load(self.path, mmap)

    @rule()
    def pickle_and_unpickle(self):
        self.index = pickle.loads(pickle.dumps(self.index))

    @rule(count=st.sampled_from([1, 40, 300]), k=st.integers(1, 20), seed=SEEDS)
    def query(self, count, k, seed):
        Q, k, algorithm = points(count, seed), min(k, len(self.rows)), self.index.algorithm_
        if k:
            assert_array_equal(self.index.query(Q, k), [part[:, :k] for part in self.oracle(Q)])
        assert self.index.algorithm_ == algorithm

    @rule(radius=st.sampled_from([0, 1, 3]), sort=st.booleans(), seed=SEEDS)
    def query_radius(self, radius, sort, seed):
        Q = points(4, seed)
        found = zip(*self.index.query_radius(Q, radius, sort), *self.oracle(Q), strict=True)
        for distances, rows, all_distances, all_rows in found:
            count = (all_distances <= radius).sum()
            order = np.arange(count) if sort else all_rows[:count].argsort()
            assert_array_equal([distances, rows], [all_distances[order], all_rows[order]])

    @rule()
    def query_own_rows(self):
        if len(self.rows) > 2:
            numbers = self.oracle(self.rows[-9:])[1]
            others = numbers[numbers != self.numbers[-9:, None]].reshape(len(numbers), -1)
            assert_array_equal(self.index.query(None, 2)[1][-9:], others[:, :2])

    @invariant()
    def holds_the_live_rows(self):
        assert len(self.index) == len(self.rows)
        assert_array_equal(self.index.data, self.rows)
        assert_array_equal(self.index.row_numbers, self.numbers)
        self.query(2, 5, self.end)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_any_sequence_of_changes(algorithm, tmp_path):
    run_state_machine_as_test(
        lambda: IndexAgainstOracle(algorithm, tmp_path),
        settings=settings(
            max_examples=10, stateful_step_count=25, deadline=None, derandomize=True, database=None
        ),
    )


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "haversine"])
def test_three_parts_with_removals_equal_a_fresh_fit(metric, builds):
    X = np.random.default_rng(0).uniform(-1, 1, (20_320, 2))
    index = Index(X[:20_000], metric=metric)
    index.add(X[20_000:20_300])
    index.query(X[:150], 1)
    index.add(X[20_300:])
    gone = [0, 7, 20_000, 20_299, 20_300, 20_319]
    index.remove(gone)
    live = np.delete(np.arange(len(X)), gone)
    fresh = Index(X[live], metric=metric)
    distances, rows = fresh.query(X[gone], 400)
    assert_array_equal(index.query(X[gone], 400), (distances, live[rows]))
    for sort in (True, False):
        distances, rows, offsets = fresh.query_radius_flat(X[gone], 0.2, sort)
        found = index.query_radius_flat(X[gone], 0.2, sort)
        assert_array_equal(np.concatenate(found), np.concatenate([distances, live[rows], offsets]))
    assert builds == [300]


@pytest.mark.parametrize(
    ("stored", "row", "widened"),
    [
        ("uint8", [[255]], "uint8"),
        ("uint8", [[3.0]], "uint8"),
        ("uint8", [[True]], "uint8"),
        ("uint8", np.int8([[-1]]), "int16"),
        ("uint8", [[256]], "int64"),
        ("uint8", np.float32([[0.5]]), "float32"),
        ("float32", np.array([[0.5]], ">f8"), "float32"),
        ("float32", [[0.1]], "float64"),
        ("float32", [[1e100]], "float64"),
        ("float32", [[2**24 + 1]], "float64"),
    ],
)
def test_add_widens_only_when_it_must(stored, row, widened):
    index = Index(np.array([[1]], stored))
    index.add(np.array([[2]], stored))
    index.add(row)
    expected = np.array([[1], [2], *row], widened)
    assert_array_equal(index.data, expected, strict=True)
    assert_array_equal(pickle.loads(pickle.dumps(index)).data, expected, strict=True)


def test_copies_grow_apart_without_building(builds):
    first = Index([[0]])
    first.add([[1]])
    second, third = copy.copy(first), copy.copy(first)
    for value, index in enumerate([second, first, third], 2):
        index.add([[value]])
    third.remove(1)
    held = [index.data.ravel().tolist() for index in (first, second, third)]
    assert held == [[0, 1, 3], [0, 1, 2], [0, 4]]
    assert not builds


def test_added_rows_are_copied():
    index, row = Index(points(5)), np.ones((1, 3))
    index.add(row)
    row[:] = 7
    assert index.data[-1].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("change", "argument", "message"),
    [
        ("add", np.float32([[0, 0], [np.nan, 0]]), "X contains NaN"),
        ("add", [[0.1, 0], [np.inf, 0]], "X contains infinity"),
        ("add", [[0.1, 0], [120, 200]], "radians"),
        ("add", [[0, 0, 0]], "X has 3 columns"),
        ("add", [0, 0], "X must be 2-D"),
        ("add", [["a", "b"]], "X must hold numbers"),
        ("remove", [0, 1], "row 1 is not in the index"),
        ("remove", [0, 4], "row 4 is not in the index"),
        ("remove", [-1, 3], "row -1 is not in the index"),
        ("remove", [0.0], "rows must be integer"),
        ("remove", [True, False, True], "for a mask"),
    ],
)
def test_a_rejected_change_alters_nothing(change, argument, message):
    X = np.float32([[0, 0], [0, 1], [1, 0], [1, 1]])
    index = Index(X[:3], metric="haversine")
    index.add(X[3:])
    index.remove(1)
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(index, change)(argument)
    assert_array_equal(index.data, X[[0, 2, 3]], strict=True)
    assert index.add(X[:1]).tolist() == [4]


def test_an_interrupted_rebuild_alters_nothing():
    index = Index(points(10))
    interrupted = mock.patch.object(growth, "build_structure", side_effect=KeyboardInterrupt)
    with interrupted, pytest.raises(KeyboardInterrupt):
        index.add(points(5000))
    assert index.add(points(1)).tolist() == [10]


@pytest.mark.parametrize("rows", [[1, 2, 1], {1, 2}, range(1, 3), np.uint8([[2], [1]])])
def test_remove_takes_any_collection(rows):
    index = Index(points(4))
    index.remove(rows)
    index.remove([])
    assert index.row_numbers.tolist() == [0, 3]


def test_an_emptied_index_goes_on():
    index = Index(points(3))
    index.remove([0, 1, 2])
    with pytest.raises(ValueError, match="only 0 rows"):
        index.query(points(1), 1)
    with pytest.raises(ValueError, match="Q contains NaN"):
        index.query_radius([[np.nan, 0, 0]], 1)
    index.add(points(1))
    assert index.query(points(1), 1)[1].tolist() == [[3]]


def test_single_adds_build_a_constant_number_of_rows_each(builds):
    index, X = Index(points(10)), points(20_000)
    for at in range(len(X)):
        index.add(X[at : at + 1])
    assert len(X) / 2 < builds[-1] < sum(builds) < 3 * len(X)


def test_queries_between_adds_index_the_tail_alone(builds):
    index, X = Index(points(10_000)), points(500)
    for at in range(len(X)):
        index.add(X[at : at + 1])
        index.query(X[:1], 1)
    assert 1 <= len(builds) <= 5
    assert max(builds) <= len(X)


def test_a_large_batch_first_rebuilds(builds):
    index = Index(points(2000))
    index.add(points(500))
    for _ in range(2):
        index.query(points(2000), 5)
    assert builds == [2500]


def test_an_approximate_query_searches_a_few_new_rows_without_a_rebuild(builds):
    X = np.random.default_rng(0).normal(size=(3020, 8))
    index = Index(X[:3000], n_clusters=50)
    index.add(X[3000:])
    assert index.query(X[-20:], 5, n_probe=1)[1][:, 0].tolist() == list(range(3000, 3020))
    assert max(builds, default=0) <= 20


def test_threads_see_whole_changes():
    """Rows come and go at the query in eights, so a reader must count a multiple of eight."""
    index, spot = Index(points(300) + 1), np.zeros((1, 3))
    done = threading.Event()

    def write():
        kept = []
        for _ in range(150):
            kept.extend(index.add(spot.repeat(8, axis=0)))
            index.remove(index.add(spot.repeat(8, axis=0)))
        return kept

    def read():
        counts = set()
        while not done.is_set():
            counts.add(len(index.query_radius(spot, 0)[1][0]))
            counts.add(int((index.query(spot, 296)[0] == 0).sum()))
        return counts

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            kept = [
                n for writer in [pool.submit(write), pool.submit(write)] for n in writer.result()
            ]
        finally:
            done.set()
    assert {count % 8 for reader in readers for count in reader.result()} == {0}
    assert index.query_radius(spot, 0)[1][0].tolist() == sorted(kept)
    assert len(set(kept)) == 2400


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_change_can_add():
    index = Index(points(5))
    child = multiprocessing.get_context("fork").Process(target=index.add, args=(points(1),))
    with index._rows._lock:
        child.start()
    child.join(60)
    exit_code = child.exitcode
    child.kill()
    assert exit_code == 0
