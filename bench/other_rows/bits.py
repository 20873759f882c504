"""Packed bits: hashes under the Hamming distance, and fingerprints under Jaccard's."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import fft, sparse

from bench.contenders import THREADS, Contender
from bench.jobs.similarity import workloads
from bench.other_rows import add_peers
from bench.prepare import CACHE, build, pip_install


def _shuffled_rows(name):
    if not (CACHE / f"{name}.npz").exists():
        build(name)
    with np.load(CACHE / f"{name}.npz") as arrays:
        return np.random.default_rng(7).permutation(arrays["X"].astype(np.float32))


def phash64(folder):
    """Perceptual hashes of Fashion-MNIST (Zalando Research): low DCT terms against their median."""
    terms = fft.dctn(_shuffled_rows("fashion_mnist").reshape(-1, 28, 28), axes=(1, 2))
    low = terms[:, :8, :8].reshape(-1, 64)
    return {"X": np.packbits(low > np.median(low, axis=1, keepdims=True), axis=1)}


def minilm_bits384(folder):
    """Signs of MiniLM's embeddings of the definitions of WordNet (Princeton University)."""
    return {"X": np.packbits(_shuffled_rows("wordnet_minilm") > 0, axis=1)}


def minilm_bits1024(folder):
    """Signs of random projections of the same embeddings."""
    X = _shuffled_rows("wordnet_minilm")
    directions = np.random.default_rng(7).standard_normal((X.shape[1], 1024), np.float32)
    return {"X": np.packbits(X @ directions > 0, axis=1)}


def moses_morgan2048(folder):
    """RDKit's Morgan fingerprints of ZINC molecules from MOSES (Insilico Medicine)."""
    import pandas as pd
    from rdkit.Chem import MolFromSmiles
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

    pip_install("--no-deps", "--target", folder, "molsets")
    smiles = pd.read_csv(folder / "moses/dataset/data/test.csv.gz")["SMILES"].to_numpy()
    chosen = np.random.default_rng(7).permutation(smiles)[:102_000]
    fingerprint = GetMorganGenerator(radius=2, fpSize=2048).GetFingerprintAsNumPy
    return {"X": np.array([np.packbits(fingerprint(MolFromSmiles(text))) for text in chosen])}


BUILDERS = {
    make.__name__: make for make in (phash64, minilm_bits384, minilm_bits1024, moses_morgan2048)
}


class FaissBits:
    def __init__(self, contender, X, metric):
        self.index = contender.library.IndexBinaryFlat(8 * X.shape[1])
        self.index.add(X)

    def nearest(self, Q, k):
        return self.index.search(Q, k)[1]

    def within(self, Q, radius):
        starts, _, rows = self.index.range_search(Q, math.floor(radius * self.index.d) + 1)
        return np.split(rows, starts[1:-1].astype(int))


class Similaripy:
    def __init__(self, contender, X, metric):
        self.jaccard, self.columns = contender.library.jaccard, self._matrix(X).T.tocsr()

    @staticmethod
    def _matrix(packed):
        return sparse.csr_matrix(np.unpackbits(packed, axis=1).view(bool), dtype=np.float32)

    def nearest(self, Q, k, threshold=0.0):
        options = {"verbose": False, "format_output": "csr", "num_threads": THREADS}
        found = self.jaccard(self._matrix(Q), self.columns, k, threshold=threshold, **options)
        return np.split(found.indices, found.indptr[1:-1])

    def within(self, Q, radius):
        # It needs a limit on each row's count. No row of this set comes near this one.
        return self.nearest(Q, 200, 1 - radius)


class FPSim2:
    """Its search function, on its layout: its engine reads only files that it made of molecules."""

    def __init__(self, contender, X, metric):
        rows = self._laid_out(X)
        self.search = contender.library.GenericSearch
        self.rows = rows[np.argsort(rows[:, -1], kind="stable")]
        self.sizes = self.rows[:, -1].astype(np.float64)

    @staticmethod
    def _laid_out(packed):
        words = packed.view(np.uint64)
        numbers = np.arange(len(words), dtype=np.uint64)
        return np.column_stack([numbers, words, np.bitwise_count(words).sum(axis=1)])

    def nearest(self, Q, k, threshold=0.0):
        def ask(query):
            sizes = [query[-1] * threshold, query[-1] / max(threshold, 1e-9) + 0.001]
            bounds = np.searchsorted(self.sizes, sizes)
            return self.search(query, self.rows, threshold, k, 0, *bounds)["mol_id"]

        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(ask, self._laid_out(Q)))

    def within(self, Q, radius):
        return self.nearest(Q, 0, 1 - radius)


add_peers(
    {
        "faiss-bits": Contender("faiss-cpu", "faiss", FaissBits),
        "similaripy": Contender("similaripy", "similaripy", Similaripy),
        "FPSim2": Contender("FPSim2", "FPSim2.FPSim2lib", FPSim2),
    }
)

WORKLOADS = {
    **workloads("phash64", "hamming", ["faiss-bits"], 5),
    **workloads("minilm_bits384", "hamming", ["faiss-bits"], 7),
    **workloads("minilm_bits1024", "hamming", ["faiss-bits"], 7),
    **workloads("moses_morgan2048", "jaccard", ["similaripy", "FPSim2"], 15, queries=2000),
}
