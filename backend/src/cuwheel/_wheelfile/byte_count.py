"""A bar for the bytes of a wheel, drawn only on a terminal."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cuwheel._console.progress import transferring
from cuwheel._console.screen import screen
from cuwheel._wheelfile.sizes import format_size

ProgressCallback = Callable[[int], None]


@contextmanager
def progress(label: str, total: int) -> Iterator[ProgressCallback]:
    """Yield a function that any thread may call with the number of bytes it has just handled."""
    lock = threading.Lock()
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        with lock:
            done += count

    with transferring(label, total, format_size(total), lambda: done):
        yield advance
        screen.redraw()  # The bar is seen to end full.
