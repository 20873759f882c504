"""Dense rows under the inner product: the two factors of a low-rank model of text."""

from functools import partial

import numpy as np
from sklearn.utils.extmath import randomized_svd

from bench.contenders import Contender
from bench.jobs.similarity import workloads
from bench.other_rows import add_peers
from bench.other_rows.sparse import glosses_tfidf, matrix


def _factors(folder, rows, queries):
    """Rank 64, of the TF-IDF of the glosses of WordNet (Princeton University).

    The lengths of the words' factors are very unequal, and those of the glosses' mildly so.
    """
    U, S, Vt = randomized_svd(matrix(glosses_tfidf(folder)), 64, n_iter=4, random_state=0)
    factors = {"glosses": U * S**0.5, "words": np.random.default_rng(7).permutation(Vt.T * S**0.5)}
    X, Q = map(np.ascontiguousarray, (factors[rows], factors[queries][:10_000]))
    return {"X": X, "Q": Q}


BUILDERS = {
    "mips_words": partial(_factors, rows="words", queries="glosses"),
    "mips_glosses": partial(_factors, rows="glosses", queries="words"),
}


class FaissProducts:
    def __init__(self, contender, X, metric):
        contender.library.cvar.distance_compute_blas_threshold = 20
        self.index = contender.library.IndexFlatIP(X.shape[1])
        self.index.add(X)

    def nearest(self, Q, k):
        return self.index.search(Q, k)[1]

    def within(self, Q, radius):
        starts, _, rows = self.index.range_search(Q, -radius)
        return np.split(rows, starts[1:-1].astype(int))


add_peers({"faiss-products": Contender("faiss-cpu", "faiss", FaissProducts)})

WORKLOADS = {
    **workloads("mips_words", "inner_product", ["faiss-products"], 10),
    **workloads("mips_glosses", "inner_product", ["faiss-products"], 3),
}
