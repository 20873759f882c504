"""Files and pickles of an `Index`."""

import copy
import io
import json
import os
import pickle
import struct
import subprocess
import sys
import zlib
from pathlib import Path
from unittest import mock

import joblib
import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal

from fastknn import Index
from fastknn.search.options import ALGORITHMS
from fastknn.search.request import Request
from fastknn.search.storage import cache as structure_cache
from fastknn.search.storage import durable as storage
from fastknn.search.storage.archive import Archive, read_archive, write_archive
from fastknn.search.storage.checksums import checksum

FIXTURES = Path(__file__).parent / "fixtures"
X = np.random.default_rng(0).normal(size=(1000, 4))
Q = X[:20] + 0.1
mapped_or_not = pytest.mark.parametrize("mmap", [True, False])


@pytest.fixture
def index():
    index = Index(X[:900], "minkowski", {"p": 3, "w": [1, 2, 3, 4]}, "kd_tree", n_jobs=1)
    index.add(X[900:])
    index.remove([0, 5, 999])
    return index


@pytest.fixture
def path(index, tmp_path):
    index.save(tmp_path / "index")
    return tmp_path / "index"


@pytest.fixture
def rebuild():
    with mock.patch.object(storage, "build_structure", wraps=storage.build_structure) as spy:
        yield spy


def assert_same(loaded, index):
    assert (repr(loaded), loaded.n_jobs) == (repr(index), index.n_jobs)
    assert_array_equal(loaded.data, index.data, strict=True)
    assert_array_equal(loaded.query(Q, 5), index.query(Q, 5))
    assert_array_equal(loaded.add(Q), index.add(Q))


def header_of(path):
    """The header and where the arrays start, read as the documentation says."""
    content = path.read_bytes()
    end = 20 + struct.unpack_from("<I", content, 12)[0]
    return json.loads(content[20:end]), end


def rewrite_header(path, edit):
    (header, end), content = header_of(path), path.read_bytes()
    edit(header)
    text = json.dumps(header).encode()
    text += b" " * (-(20 + len(text)) % 64)
    sizes = struct.pack("<II", len(text), zlib.crc32(text))
    path.write_bytes(content[:12] + sizes + text + content[end:])


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x10
    path.write_bytes(content)


def damage(path, name):
    header, start = header_of(path)
    flip(path, start + header["arrays"][name]["offset"])


@mapped_or_not
def test_round_trip_uses_the_cache(index, path, mmap, rebuild):
    content, loaded = path.read_bytes(), Index.load(str(path), mmap)
    assert loaded.data.ctypes.data % 64 == 0
    assert_same(loaded, index)
    assert not rebuild.called
    assert path.read_bytes() == content


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("euclidean", None),
        ("cosine", None),
        ("minkowski", {"p": np.inf}),
        ("seuclidean", {"V": [1, 2, 3, 4]}),
        ("mahalanobis", {"VI": np.eye(4) + 0.5}),
    ],
)
def test_every_engine_and_kind_of_metric(algorithm, metric, params, tmp_path):
    index = Index(X, metric, params, algorithm)
    index.save(tmp_path / "index")
    assert_same(Index.load(tmp_path / "index"), index)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda i: pickle.loads(pickle.dumps(i))]
)
def test_copies_are_independent(index, clone, rebuild):
    assert_same(clone(index), index)
    assert not rebuild.called


def test_a_pickle_names_no_internal_class(index):
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module.partition(".")[0], name))
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(index))).load()
    assert [name for package, name in named if package != "numpy"] == ["Index"]


def test_joblib_maps_the_rows(index, tmp_path):
    joblib.dump(index, tmp_path / "index")
    loaded = joblib.load(tmp_path / "index", mmap_mode="r")
    owner = loaded.data
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    assert isinstance(owner, np.memmap)
    assert_same(loaded, index)


def test_a_mapped_index_outlives_its_file(index, path):
    loaded = Index.load(path)
    Index(-X).save(path)
    (rows,) = joblib.Parallel(2, "multiprocessing")([joblib.delayed(getattr)(loaded, "data")])
    assert_array_equal(rows, index.data)
    assert_same(loaded, index)


@mapped_or_not
def test_a_stale_cache_is_rebuilt(index, path, mmap, rebuild, monkeypatch):
    monkeypatch.setattr(structure_cache, "STAMP", "another release")
    assert_same(Index.load(path, mmap), index)
    assert rebuild.call_count == 1
    damage(path, "rows")
    with pytest.raises(ValueError, match="'rows' does not match its checksum"):
        Index.load(path, mmap)


def test_a_big_endian_file(index, path):
    archive = read_archive(path, False)
    for name, array in archive.arrays.items():
        archive.arrays[name] = array.astype(array.dtype.newbyteorder(">"))
    archive.header["cache"] = None
    write_archive(path, archive)
    assert_same(Index.load(path), index)


@pytest.mark.parametrize(
    "load",
    [
        lambda: Index.load(FIXTURES / "version1.fastknn"),
        lambda: Index.load(FIXTURES / "version1.fastknn", mmap=False),
        lambda: pickle.loads((FIXTURES / "version1.pickle").read_bytes()),
    ],
)
def test_version_1_still_loads(load):
    """Rows 0 to 5 were [n, 2n], under Manhattan weights [1, 10]. Rows 1 and 5 were removed."""
    index = load()
    assert_array_equal(index.data, np.uint8([[0, 0], [2, 4], [3, 6], [4, 8]]), strict=True)
    assert_array_equal(index.query([[1, 3]], 3), [[[11, 31, 32]], [[2, 0, 3]]])
    assert index.algorithm_ == "kd_tree"
    assert index.add([[0, 0]]).tolist() == [6]


@pytest.mark.parametrize(
    "load",
    [
        lambda: Index.load(FIXTURES / "version2.fastknn"),
        lambda: pickle.loads((FIXTURES / "version2.pickle").read_bytes()),
    ],
)
def test_version_2_still_loads(load):
    """Rows 0 to 3 had the int16 n + 1 in column 1000 n, for inner products. Row 1 was removed."""
    index, Q = load(), np.eye(1, 4000, 2000) - np.eye(1, 4000, 3000)
    assert (index.data.dtype, index.data.data.tolist()) == (np.int16, [1, 3, 4])
    assert_array_equal(index.query(Q, 3), [[[-3, 0, 4]], [[2, 0, 3]]])
    assert index.add(Q).tolist() == [4]


def test_the_cache_keeps_types_and_shares_arrays():
    links = np.arange(5, dtype=np.int32)
    scalars = (np.float32(0.1), np.int32(3), np.True_, np.inf, 2, "text", None)
    cache, arrays = structure_cache.pack_structure(
        Request(X, scalars, links, links[:]), {"rows": X}
    )
    assert len(arrays) == 2
    found = structure_cache.unpack_structure(json.loads(json.dumps(cache)), arrays, None)
    assert type(found) is Request
    assert [(type(value), value) for value in found[1]] == [(type(v), v) for v in scalars]
    assert np.shares_memory(found[0], X)
    assert_array_equal(found[3], links, strict=True)


@pytest.mark.parametrize(
    "edit",
    [
        lambda cache, arrays: arrays.update({"cache.1": arrays["cache.1"] + 1}),
        lambda cache, arrays: arrays.update({"cache.2": arrays["cache.2"][1:]}),
        lambda cache, arrays: arrays.update(rows=X[1:]),
        lambda cache, arrays: cache["structure"]["items"].__setitem__(1, 8),
    ],
)
def test_what_kernels_trust_is_always_checked(edit):
    cache, arrays = structure_cache.pack_structure((np.arange(5), 7, np.ones(3)), {"rows": X})
    edit(cache, arrays)
    with pytest.raises(ValueError, match="structure does not match its checksum"):
        structure_cache.unpack_structure(cache, arrays, None)


def test_a_cache_cannot_name_an_outside_class():
    cache, arrays = structure_cache.pack_structure(os.terminal_size((1, 1)), {"rows": X})
    with pytest.raises(KeyError, match="terminal_size"):
        structure_cache.unpack_structure(cache, arrays, None)


@mapped_or_not
def test_every_array_is_checked_unless_the_user_declines(index, path, mmap):
    for name, entry in header_of(path)[0]["arrays"].items():
        if all(entry["shape"]):
            damage(path, name)
            with pytest.raises(ValueError, match=f"'{name}' does not match its checksum"):
                Index.load(path, mmap)
            damage(path, name)
    damage(path, "rows")
    assert (Index.load(path, mmap, verify=False).data != index.data).sum() == 1


@pytest.mark.parametrize("changed", [False, True])
def test_no_save_gives_damage_a_new_checksum(path, changed):
    damage(path, "rows")
    loaded = copy.copy(Index.load(path, verify=False))
    if changed:
        loaded.add(X)  # Enough for a rebuild, which copies the damaged rows.
    for write in (pickle.dumps, lambda index: index.save(path.with_name("other"))):
        with pytest.raises(ValueError, match="index is damaged: the array 'rows'"):
            write(loaded)


def test_a_damaged_pickle_is_refused(index):
    content = bytearray(pickle.dumps(index))
    content[content.index(index.data[500].tobytes())] ^= 1
    with pytest.raises(ValueError, match="pickled Index is damaged: the array 'rows'"):
        pickle.loads(content)


@pytest.mark.parametrize("size", [0, 1, 2**22, 2**22 + 1, 3 * 2**22 + 77])
def test_checksums_in_pieces_are_those_of_zlib(size):
    content = np.random.default_rng(size).bytes(size)
    assert checksum(np.frombuffer(content, np.uint8), 2) == zlib.crc32(content)


@pytest.mark.skipif(os.name != "posix", reason="needs to open a folder")
def test_a_save_syncs_the_file_and_then_its_folder(index, tmp_path):
    synced = []
    with mock.patch("os.fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino)):
        index.save(tmp_path / "new")
    assert synced == [(tmp_path / "new").stat().st_ino, tmp_path.stat().st_ino]


def test_mahalanobis_gives_the_same_bits_in_a_worker_with_other_blas_threads():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1520, 8)) @ rng.normal(size=(8, 300)) + rng.random((1520, 300)) / 9
    params = {"VI": np.linalg.inv(0.7 * np.eye(300) + 0.3)}  # 299 equal eigenvalues.
    index = Index(rows[20:], "mahalanobis", params)
    answers = joblib.Parallel(2)([joblib.delayed(index.query)(rows[:20], 5)] * 2)
    assert_array_equal(answers[0], index.query(rows[:20], 5))
    oracle.assert_nearest(answers[0], rows[20:], rows[:20], "mahalanobis", **params)


@pytest.mark.parametrize("name", ["numbers", "metric.w"])
def test_an_unverified_load_still_checks_numbers_and_settings(path, name):
    damage(path, name)
    with pytest.raises(ValueError, match=f"{name}' does not match its checksum"):
        Index.load(path, verify=False)


def test_a_flipped_bit_is_found_by_a_full_load_and_never_crashes(path):
    size, start = path.stat().st_size, header_of(path)[1]
    for offset in [*range(24), *range(24, size, 211), size - 1]:
        flip(path, offset)
        with pytest.raises(ValueError, match=r"damaged|not a fastknn index"):
            Index.load(path, mmap=False)
        try:
            loaded = Index.load(path, verify=False)
        except ValueError:
            pass
        else:
            assert offset >= start
            assert loaded.query(Q, 3)[1].shape == (20, 3)
        flip(path, offset)


@pytest.mark.parametrize("algorithm", ALGORITHMS[1:])
def test_a_ruined_array_in_a_mapped_file_is_refused_or_survived(algorithm, tmp_path):
    path, refused = tmp_path / "index", 0
    Index(X, algorithm=algorithm).save(path)
    header, arrays, _ = read_archive(path, False)
    for name, array in arrays.items():
        noise = np.frombuffer(np.random.default_rng(0).bytes(array.nbytes), array.dtype)
        write_archive(path, Archive(header, {**arrays, name: noise.reshape(array.shape)}, {}))
        if array.size and array.dtype.kind in "iu" and array.itemsize > 1:
            with pytest.raises(ValueError, match="structure does not match its checksum"):
                Index.load(path, verify=False)
            refused += 1
        else:
            with np.errstate(all="ignore"):
                assert Index.load(path, verify=False).query(Q, 3)[1].max() < len(X)
    assert refused


@mapped_or_not
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda content: b"", "not a fastknn index"),
        (lambda content: pickle.dumps(X), "not a fastknn index"),
        (lambda content: content[:10], "truncated"),
        (lambda content: content[:100], "truncated"),
        (lambda content: content[:-1], "truncated"),
        (lambda content: content + b"\0", "too long"),
        (lambda content: content[:8] + b"\3" + content[9:], "version 3.*newer fastknn"),
    ],
)
def test_other_files_are_refused(path, mmap, edit, message):
    path.write_bytes(edit(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        Index.load(path, mmap)


@mapped_or_not
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda header: header["arrays"]["rows"].update(offset=64), "offset"),
        (lambda header: header["arrays"]["rows"].update(dtype="|O"), "dtype"),
        (lambda header: header["arrays"]["rows"].update(shape=[-997, -4]), "shape"),
        (lambda header: header["arrays"]["rows"].update(shape=[997 * 4]), "shape"),
        (lambda header: header["arrays"]["rows"].update(shape=[10**15, 4]), "offset"),
        (lambda header: header.update(next_number=10), "row numbers"),
        (lambda header: header.update(algorithm="other"), "algorithm"),
        (lambda header: header.pop("metric"), "malformed"),
    ],
)
def test_a_wrong_header_is_refused(path, mmap, edit, message):
    rewrite_header(path, edit)
    with pytest.raises(ValueError, match=f"is damaged: .*{message}"):
        Index.load(path, mmap)


@pytest.mark.parametrize("edit", [np.flip, np.zeros_like, np.float64, lambda n: n - 9, np.diff])
def test_wrong_row_numbers_are_refused(index, edit):
    state = index.__getstate__()
    del state["checksums"]
    state["arrays"]["numbers"] = edit(state["arrays"]["numbers"])
    with pytest.raises(ValueError, match="pickled Index is damaged: its row numbers"):
        Index.__new__(Index).__setstate__(state)


def test_a_newer_pickle_is_refused(index):
    with pytest.raises(ValueError, match="newer fastknn"):
        Index.__new__(Index).__setstate__({**index.__getstate__(), "version": 3})


def test_a_failed_save_leaves_only_the_old_file(path):
    content = path.read_bytes()
    with mock.patch("os.fsync", side_effect=OSError("full")), pytest.raises(OSError, match="full"):
        Index(X).save(path)
    assert path.read_bytes() == content
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
def test_a_save_killed_halfway_leaves_the_old_file(path):
    script = """
import resource, signal, sys, fastknn
index = fastknn.Index.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # Die on writing past the limit.
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
index.save(sys.argv[1])
"""
    content = path.read_bytes()
    child = subprocess.run([sys.executable, "-c", script, path], cwd=Path(__file__).parents[2])
    assert child.returncode < 0
    assert [partial.stat().st_size for partial in path.parent.glob("*.partial")] == [9000]
    assert path.read_bytes() == content


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_save_keeps_links_and_permissions(path):
    link = path.with_name("link")
    link.symlink_to(path)
    path.chmod(0o600)
    Index(X[:7]).save(link)
    assert len(Index.load(path)) == 7
    assert path.stat().st_mode & 0o777 == 0o600


def test_save_replaces_only_files(index, tmp_path):
    with pytest.raises(ValueError, match="not a regular file"):
        index.save(tmp_path)
