"""Searching among some rows: a rule against no rule, and a mask against faiss.

Each round has a fresh index, so that what a search sets up for its rule or mask is timed with it.
"""

from functools import partial

import numpy as np

from bench import oracle
from bench.contenders import FaissFlat
from bench.data import Data
from bench.targets import faster, figure
from bench.timing import figures, measure

K, RANDOM_GROUPS, PRICE_BANDS, SINGLE_QUERIES = 10, 100, 20, 100
RULES = {"Before": np.less, "Other": np.not_equal, "Same": np.equal}
CASES = [(rule, keys) for rule in RULES for keys in ("random", "natural")]
BUILDERS = {}


def _check(split, rows, eligible, strict):
    """`eligible(query)` is a mask of the rows."""
    for query in range(min(4, len(rows))):
        distances = oracle.distances(split.Q[[query]], split.X, split.metric)[0]
        allowed, found = eligible(query), rows[query][rows[query] >= 0]
        assert allowed[found].all()
        oracle.check_close(distances[found], np.sort(distances[allowed])[:K], strict)


def _keys(split, rule, kind):
    """Keys of the rows and of the queries. Natural ones are countries, prices or classes."""
    y = np.concatenate([split.y, split.y_true])
    if kind == "random":
        keys = np.random.default_rng(0).integers(
            len(y) if rule == "Before" else RANDOM_GROUPS, size=len(y)
        )
    elif y.dtype.kind == "f" and rule != "Before":
        keys = y.argsort().argsort() * PRICE_BANDS // len(y)
    else:
        keys = y
    return np.split(keys, [len(split.y)])


def rules(contender, split):
    fit = partial(contender.library.Index, split.X, split.metric)

    def search(among):
        return measure(fit, lambda index: index.query(split.Q, K, among=among, partial=True)[1])

    def ratio(rule, kind):
        row_keys, query_keys = _keys(split, rule, kind)
        result, rows = search(getattr(contender.library, rule)(row_keys, query_keys))
        _check(split, rows, lambda query: RULES[rule](row_keys, query_keys[query]), strict=True)
        return result["query"] / plain["query"]

    plain, _ = search(None)
    return plain | {_ratio_name(*case): ratio(*case) for case in CASES}


def _ratio_name(rule, kind):
    return f"{rule} on {kind} keys, over no rule"


def _mask(split, share):
    count = len(split.X)
    return np.random.default_rng(0).permutation(count) < max(K, share * count)


def masked(contender, split, share):
    """faiss gets the rows that the mask keeps, gathered into an index of their own."""
    mask = _mask(split, share)

    def gathered(_):
        kept = np.flatnonzero(mask)
        return kept[FaissFlat(contender, split.X[kept], split.metric).nearest(split.Q, K)[1]]

    if contender.ours:
        fit = partial(contender.library.Index, split.X, split.metric)
        result, rows = measure(fit, lambda index: index.query(split.Q, K, among=mask)[1])
    else:
        result, rows = measure(lambda: None, gathered)
    _check(split, rows, lambda _: mask, contender.ours)
    return result


def masked_row(contender, split, share):
    mask, library = _mask(split, share), contender.library
    if contender.ours:
        search = partial(library.Index(split.X, split.metric).query, among=mask)
    else:
        bits = np.packbits(mask, bitorder="little")
        selector = library.IDSelectorBitmap(len(bits), library.swig_ptr(bits))
        search = partial(
            FaissFlat(contender, split.X, split.metric).index.search,
            params=library.SearchParameters(sel=selector),
        )
    queries = split.Q[:SINGLE_QUERIES, None]
    result, rows = measure(lambda: None, lambda _: [search(row, K)[1][0] for row in queries])
    _check(split, rows, lambda _: mask, contender.ours)
    return figures([(0, seconds / len(queries)) for seconds in result["rounds"]])


_EMBEDDINGS = Data("wordnet_minilm", queries=2000)
WORKLOADS = {
    f"other/among-{data.source}": (
        data,
        {"fastknn": rules},
        *(figure(_ratio_name(*case), most=4) for case in CASES),
    )
    for data in (Data("cities"), Data("diamonds"), _EMBEDDINGS)
} | {
    f"other/among-mask-{100 * share:g}{suffix}": (
        _EMBEDDINGS,
        dict.fromkeys(["fastknn", "faiss"], partial(job, share=share)),
        faster(times, key="query"),
    )
    for share in (0.5, 0.05, 0.001)
    for suffix, job, times in (("", masked, 2), ("-row", masked_row, 1))
}
