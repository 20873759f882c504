"""The progress bar of the tuning classes."""

import contextlib
from collections.abc import Callable, Iterator

from tqdm.auto import tqdm

Advance = Callable[..., None]  # Takes a number of steps, and by keyword any figures to show.


@contextlib.contextmanager
def progress_bar(title: str, total: int, shown: bool) -> Iterator[Advance]:
    """A function that advances a bar of `total` steps."""
    if not shown:  # Even a disabled tqdm imports modules, takes a lock and starts a thread.
        yield lambda steps, **figures: None
        return
    with tqdm(desc=title, total=total) as bar:

        def advance(steps: int, **figures: float) -> None:
            bar.set_postfix(figures, refresh=False)
            bar.update(steps)

        yield advance
