"""Keeping the process's warning filters as they were, while threads call scikit-learn.

Its input checks swap the filters out and back. Two that overlap can leave them swapped, and so
would a `warnings.catch_warnings` of our own around them.
"""

import os
import threading
import warnings


class _Guard:
    """The first thread to enter notes the filters, and the last one to leave puts them back."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._inside = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._filters = warnings.filters
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            if self._inside == 1:
                warnings.filters = self._filters
            self._inside = max(0, self._inside - 1)  # A fork in between has reset the count.


keep_warning_filters = _Guard()

if hasattr(os, "register_at_fork"):  # A child inherits the count without the threads.
    os.register_at_fork(after_in_child=keep_warning_filters.reset)
