"""Running a search as a series of steps, which can be recorded and run again.

A step is a call that works on arrays which outlive it. It returns true if it must be called again,
which is how a long kernel gives way to Ctrl-C.
"""

from collections.abc import Callable
from typing import Any

from fastknn.runtime.jit import bind
from fastknn.runtime.threads import checkpoint

Do = Callable[..., None]


def do_now(function: Callable[..., Any], *args: Any) -> None:
    while function(*args):
        checkpoint()


class Recording:
    """Steps with their arguments. For one query, setting them up costs far more than they do."""

    def __init__(self) -> None:
        self._steps: list[Callable[[], Any]] = []

    def add(self, function: Callable[..., Any], *args: Any) -> None:
        """Stands in for `do_now`, and runs nothing."""
        self._steps.append(bind(function, *args))

    def play(self) -> None:
        for step in self._steps:
            while step():
                checkpoint()
