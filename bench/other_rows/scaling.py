"""What 16 threads would gain on a large workload of each engine for other rows."""

from functools import partial

from bench.data import Data
from bench.jobs import similarity
from bench.jobs.scaling import TARGETS, many_threads
from bench.other_rows import Rows, sparse
from bench.other_rows.holes import Holed


def _workload(data, **options):
    return data, {"fastknn": partial(many_threads, **options)}, *TARGETS


def _tenfold(source, make_split, **options):
    return Rows(source, partial(make_split, queries=10_000, times=10, **options))


BUILDERS = {}
WORKLOADS = {
    "scaling/glosses_tfidf-tenfold": _workload(_tenfold("glosses_tfidf", sparse.make_split)),
    "scaling/moses_morgan2048-tenfold": _workload(
        _tenfold("moses_morgan2048", similarity.make_split, metric="jaccard"),
        metric_params={"n_bits": 2048},
    ),
    "scaling/mips_glosses-tenfold": _workload(
        _tenfold("mips_glosses", similarity.make_split, metric="inner_product")
    ),
    "scaling/holes-1Mx8": _workload(
        Holed(Data("mixture", 1_000_000, 8, 10_000), 0.05, held_out=True)
    ),
}
