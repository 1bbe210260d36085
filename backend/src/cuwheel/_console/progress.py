"""Live lines that say what is running, for how long, and what is left."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from cuwheel._console.screen import screen

_BAR_WIDTH = 20


class Progress:
    """Some work: its title, how many of its pieces are done, and which of them are running."""

    def __init__(self, title: str, total: int, unit: str) -> None:
        self.title = title
        self.total = total
        self.done = 0
        self._unit = unit
        self._since = time.monotonic()
        self._running: dict[Hashable, tuple[str, float]] = {}
        self._lock = threading.Lock()

    def start(self, piece: Hashable, title: str) -> None:
        """Give a piece a line of its own, with its time."""
        with self._lock:
            self._running[piece] = title, time.monotonic()

    def end(self, piece: Hashable) -> None:
        """Take a piece's line away."""
        with self._lock:
            del self._running[piece]

    def advance(self) -> None:
        """Count one more piece as done."""
        with self._lock:
            self.done += 1

    def lines(self) -> list[str]:
        """Return a line for the whole, and one for each running piece, the oldest first."""
        head = self.title
        if self.total:
            left = self.total - self.done
            head += f" {_bar(self.done, self.total)} {left} of {self.total} {self._unit} left"
        lines = [f"{head} ({_time_since(self._since)})"]
        with self._lock:
            for title, since in self._running.values():
                lines.append(f"  {title} ({_time_since(since)})")
        return lines


@contextmanager
def working(title: str, total: int = 0, unit: str = "") -> Iterator[Progress]:
    """Show some work on a terminal for the length of a block. With a ``total`` it has a bar."""
    progress = Progress(title, total, unit)
    with screen.showing(progress.lines):
        yield progress


@contextmanager
def transferring(title: str, total: int, size: str, done: Callable[[], int]) -> Iterator[None]:
    """Show a bar for ``total`` bytes, which ``size`` puts into words and ``done`` counts."""
    since = time.monotonic()

    def lines() -> list[str]:
        count = min(done(), total)
        percent = 100 * count // max(total, 1)
        return [f"{title} {percent:3}% of {size} {_bar(count, total)} ({_time_since(since)})"]

    with screen.showing(lines):
        yield


def _bar(done: int, total: int) -> str:
    filled = _BAR_WIDTH * done // max(total, 1)
    return f"[{'#' * filled:-<{_BAR_WIDTH}}]"


def _time_since(start: float) -> str:
    minutes, seconds = divmod(int(time.monotonic() - start), 60)
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
