"""Running one job, in a contender's own process.

As a script it serves a peer that needs another Python, which cannot import fastknn. It then reads
the pickled job and contender from its input, and writes the figures to a file.
"""

import faulthandler
import pickle
import sys
import warnings
from pathlib import Path

from bench.oracle import InexactPeer

LONGEST_JOB = 600  # Seconds, after which a job counts as hung.


def run_job(job, contender, split_path):
    faulthandler.dump_traceback_later(LONGEST_JOB, exit=True)
    try:
        with split_path.open("rb") as file:
            split = pickle.load(file)
        with warnings.catch_warnings(record=True, action="always", category=InexactPeer) as caught:
            result = job(contender, split)
        result["inexact"] = any(warning.category is InexactPeer for warning in caught)
        rows, columns = split.X.shape
        return result | {"rows": rows, "columns": columns, "queries": split.Q.shape[0]}
    finally:
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    split_path, result_path = map(Path, sys.argv[1:])
    result_path.write_bytes(pickle.dumps(run_job(*pickle.load(sys.stdin.buffer), split_path)))
