"""Progress bars for slow calls.

A thread of its own draws them. It learns which call is running from the caller's stack, and how far
that has come from `threads.run`, so no fit or query has any code for it.
"""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType

from tqdm.auto import tqdm

from fastknn.runtime.threads import TALLIES, Tally

_DELAY, _INTERVAL = 1.0, 0.1  # Seconds before a bar appears, and between two looks.
_FORMAT = "{l_bar}{bar}| {n_fmt}/{total_fmt}{postfix}"


@contextlib.contextmanager
def progress() -> Iterator[None]:
    """Within `with progress():`, any fit or query that takes over a second shows a bar.

    The bar counts the tasks of the call's current step. A query is mostly one step, and a fit
    several. It goes to stderr, or into the notebook, and is cleared when the call returns. Only the
    calls of the thread that entered the block are shown.
    """
    thread = threading.get_ident()
    if thread in TALLIES:  # An outer block is at work already.
        yield
        return
    watcher = _Watcher(thread)
    watcher.start()
    try:
        TALLIES[thread] = watcher.tally
        yield
    finally:
        TALLIES.pop(thread, None)
        watcher.dismissed.set()
        watcher.join()


class _Watcher(threading.Thread):
    def __init__(self, watched: int) -> None:
        super().__init__(name="fastknn progress", daemon=True)
        self.tally, self.dismissed, self._watched = Tally(), threading.Event(), watched

    def run(self) -> None:
        while not self.dismissed.wait(_INTERVAL):
            if call := self._running_call():
                self._follow(call)

    def _running_call(self) -> FrameType | None:
        """The outermost frame of this package in the watched thread."""
        frame, call = sys._current_frames().get(self._watched), None
        while frame:
            if frame.f_globals.get("__name__", "").startswith("fastknn."):
                call = frame
            frame = frame.f_back
        return call

    def _follow(self, call: FrameType) -> None:
        """Return when `call` does."""
        start, bar = time.monotonic() - _INTERVAL, None
        earlier_steps = self.tally.steps - self.tally.in_step
        title = f"fastknn {call.f_code.co_name.replace('__init__', 'fit')}"
        while not self.dismissed.wait(_INTERVAL) and self._running_call() is call:
            if (seconds := time.monotonic() - start) < _DELAY:
                continue
            if bar is None:
                bar = tqdm(desc=title, total=1, leave=False, bar_format=_FORMAT)
            step = self.tally.steps - earlier_steps
            finished = self.tally.finished if step else [False]
            bar.n, bar.total = sum(finished), len(finished)
            bar.set_postfix_str(f"step {max(step, 1)}, {tqdm.format_interval(seconds)}")
        if bar is not None:
            bar.close()
