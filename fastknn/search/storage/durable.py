"""An index as a header and arrays: the one durable form of files and pickles."""

from typing import Any

import numpy as np

from fastknn.core.csr import is_canonical
from fastknn.core.metrics import resolve_metric
from fastknn.core.rows import Rows, SparseRows
from fastknn.runtime.arrays import Array, frozen
from fastknn.runtime.threads import check_n_jobs
from fastknn.search.checks import MOST_COLUMNS, MOST_ROWS, check_count, checked_rows, stored_dtype
from fastknn.search.frames import ColumnNames
from fastknn.search.growth import GrowingRows
from fastknn.search.options import checked_settings
from fastknn.search.planner import build_structure
from fastknn.search.searcher import Searcher
from fastknn.search.storage.archive import Archive
from fastknn.search.storage.cache import is_current, pack_structure, unpack_structure


def pack_index(growing: GrowingRows, n_jobs: int | None, columns: ColumnNames | None) -> Archive:
    """The live rows of an index, their numbers and its settings, with the cache beside them."""
    snapshot = growing.settle(n_jobs)
    searcher, numbers, _, size = snapshot.indexed[0]
    rows = searcher.rows
    cache, arrays = pack_structure((searcher.structure, searcher.learned()), _row_arrays(rows))
    if size != snapshot.end:
        arrays["numbers"] = snapshot.indexed[0].numbered(np.arange(len(numbers)))
    scalars = {}
    for name, value in growing.metric.params.items():
        if np.ndim(value):
            arrays[f"metric.{name}"] = frozen(value, np.float64)
        else:
            scalars[name] = float(value)
    header = {
        "metric": growing.metric.name,
        "metric_params": scalars,
        "algorithm": growing.settings.algorithm,
        "n_clusters": growing.settings.n_clusters,
        "seed": growing.settings.seed,
        "n_jobs": n_jobs,
        "columns": columns,
        "sparse": {"width": rows.width, "as_matrix": rows.as_matrix}
        if isinstance(rows, SparseRows)
        else None,
        "next_number": snapshot.end,
        "cache": cache,
    }
    return Archive(header, arrays, {})


def unpack_index(archive: Archive) -> tuple[GrowingRows, int | None, ColumnNames | None]:
    """What `pack_index` was given. The rows are read only if the cache cannot be used."""
    header = archive.header
    n_jobs = header["n_jobs"]
    check_n_jobs(n_jobs)
    seed = check_count(header["seed"], "seed", 0)
    settings = checked_settings(header["algorithm"], header["n_clusters"], seed)
    rows = _sparse_rows(archive) if header.get("sparse") else _dense_rows(archive.arrays["rows"])
    end = check_count(header["next_number"], "next_number", 0)
    numbers = _row_numbers(archive, len(rows), end)
    params: dict[str, Any] = dict(header["metric_params"])
    for name in archive.arrays:
        if name.startswith("metric."):
            params[name.removeprefix("metric.")] = np.array(archive.verified(name), np.float64)
    metric = resolve_metric(header["metric"], params, rows.shape[1])

    if is_current(header["cache"]):
        arrays = archive.arrays | _row_arrays(rows)
        structure, learned = unpack_structure(header["cache"], arrays, metric)
        searcher = Searcher(rows, metric, structure)
        searcher.resume(learned)
    else:
        for name in _row_arrays(rows):
            archive.verified(name)
        metric.check_form(rows, "X")
        checked_rows(rows, "X", n_jobs, False, metric)
        structure = build_structure(rows, metric, settings, n_jobs) if len(rows) else None
        searcher = Searcher(rows, metric, structure)
    growing = GrowingRows(searcher, numbers, end, settings)
    return growing, n_jobs, tuple(header.get("columns") or ()) or None


def _row_arrays(rows: Rows) -> dict[str, Array]:
    if not isinstance(rows, SparseRows):
        return {"rows": rows}
    return {f"rows.{name}": getattr(rows, name) for name in ("offsets", "columns", "values")}


def _sparse_rows(archive: Archive) -> SparseRows:
    """Kernels trust the offsets and columns, so those are always checked."""
    form, values = archive.header["sparse"], archive.arrays["rows.values"]
    offsets = frozen(np.require(archive.verified("rows.offsets"), np.int64, "A"))
    columns = frozen(np.require(archive.verified("rows.columns"), np.int32, "A"))
    width = check_count(form["width"], "the width")
    fits = offsets.ndim == 1 and len(offsets) and values.shape == columns.shape == (offsets[-1],)
    if not (fits and is_canonical(offsets, columns, min(width, 2**31))):
        raise ValueError("its sparse rows are malformed")
    values = frozen(np.require(values, stored_dtype(values.dtype), "A"))
    return SparseRows(offsets, columns, values, width, bool(form["as_matrix"]))


def _dense_rows(rows: Array) -> Array:
    if rows.dtype.kind not in "fiub" or rows.ndim != 2:
        raise ValueError(f"its rows have the dtype {rows.dtype} and the shape {rows.shape}")
    if len(rows) > MOST_ROWS or not 0 < rows.shape[1] <= MOST_COLUMNS:
        raise ValueError(f"its rows have the shape {rows.shape}")
    return frozen(np.require(rows, stored_dtype(rows.dtype), "A"))


def _row_numbers(archive: Archive, count: int, end: int) -> range | Array:
    if "numbers" not in archive.arrays:
        if end != count:
            raise ValueError("its row numbers are missing")
        return range(count)
    numbers = archive.verified("numbers")
    if numbers.dtype.kind != "i" or numbers.shape != (count,) or end > 2**62:
        raise ValueError("its row numbers do not fit its rows")
    if count and (numbers[0] < 0 or numbers[-1] >= end or (numbers[1:] <= numbers[:-1]).any()):
        raise ValueError(f"its row numbers do not ascend from 0 or more to under {end}")
    return frozen(numbers, np.int64)
