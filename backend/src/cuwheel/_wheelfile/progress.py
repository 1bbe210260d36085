"""One line of progress, drawn only on a terminal."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cuwheel._wheelfile.sizes import format_size

ProgressCallback = Callable[[int], None]

_WIDTH = 30


@contextmanager
def progress(label: str, total: int) -> Iterator[ProgressCallback]:
    """Yield a function that any thread may call with the number of bytes it has just handled."""
    if not sys.stderr.isatty():
        yield lambda _count: None
        return
    lock = threading.Lock()
    done, shown = 0, -1

    def advance(count: int) -> None:
        nonlocal done, shown
        with lock:
            done += count
            percent = 100 * done // max(total, 1)
            if percent != shown:
                shown = percent
                _draw(f"{label} {percent:3}% of {format_size(total)}")

    try:
        yield advance
    finally:
        _draw("")


def _draw(text: str) -> None:
    """Overwrite the terminal's current line, with spaces: Windows' console prints escape codes."""
    sys.stderr.write(f"\r{text:<{_WIDTH}}\r")
    sys.stderr.flush()
