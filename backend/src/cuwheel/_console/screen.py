"""The one writer of standard error: lines that stay, and below them live lines that change."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator

from cuwheel._console import records, terminal
from cuwheel._console.credentials import without_credentials

Panel = Callable[[], list[str]]
"""Returns some live lines as they are now. Any thread may call it."""

_REDRAW_SECONDS = 0.1


class Screen:
    """Keeps messages and live lines from garbling one another."""

    def __init__(self) -> None:
        self.relayed_to = ""
        """``records.TERMINAL`` or ``records.LOG``, in a hook that ``cuwheel build`` listens to."""
        self._lock = threading.RLock()
        self._panels: list[Panel] = []
        self._drawn: list[str] = []
        self._stop_redrawing = threading.Event()
        self._redrawer: threading.Thread | None = None

    @property
    def is_live(self) -> bool:
        """Whether anybody would see live lines."""
        if self.relayed_to:
            return self.relayed_to == records.TERMINAL
        return terminal.is_terminal()

    def write(self, text: str, kind: records.Kind = records.Kind.MESSAGE) -> None:
        """Print some lines that stay, without the credentials of any address in them."""
        text = without_credentials(text)
        with self._lock:
            if self.relayed_to:
                sys.stdout.flush()  # What a setup.py has printed must arrive before an error.
                _send(records.encoded(kind, text))
            elif self._drawn:
                self._drawn = []
                _send(f"{terminal.ERASE_BELOW}{text}\n")
                self.redraw()
            else:
                _send(f"{text}\n")

    @contextlib.contextmanager
    def showing(self, panel: Panel) -> Iterator[None]:
        """Keep a panel's lines up to date for the length of a block. A log gets nothing."""
        if not self.is_live:
            yield
            return
        try:
            self._add(panel)
            yield
        finally:
            self._remove(panel)

    def clear(self) -> None:
        """Take all live lines away, also those of threads that are still at work."""
        for panel in list(self._panels):
            self._remove(panel)

    def redraw(self) -> None:
        """Draw the live lines, if they have changed."""
        with self._lock:
            lines: list[str] = []
            for panel in self._panels:
                lines += [without_credentials(line) for line in panel()]
            if lines == self._drawn:
                return
            if self.relayed_to:
                _send(records.encoded(records.Kind.LIVE_LINES, records.LINE_BREAK.join(lines)))
            elif terminal.is_in_background():
                lines = []
            elif lines:
                self._drawn = lines  # Before the write, so that a Ctrl-C during it erases them.
                _send(terminal.drawing(lines))
            else:
                _send(terminal.ERASE_BELOW)
            self._drawn = lines

    def _add(self, panel: Panel) -> None:
        with self._lock:
            self._panels.append(panel)
            if self._redrawer is None:
                self._stop_redrawing = threading.Event()
                redrawer = threading.Thread(
                    target=self._keep_redrawing, args=[self._stop_redrawing], daemon=True
                )
                redrawer.start()
                self._redrawer = redrawer

    def _remove(self, panel: Panel) -> None:
        ended = None
        with self._lock:
            if panel in self._panels:
                self._panels.remove(panel)
            if not self._panels:
                self._stop_redrawing.set()
                ended = self._redrawer
                self._redrawer = None
            with contextlib.suppress(OSError):  # A closed terminal must not stop the clean-up.
                self.redraw()
        # No thread may be left: a process with two cannot fork safely.
        if ended:
            ended.join()

    def _keep_redrawing(self, stop: threading.Event) -> None:
        if sys.platform != "win32":
            # When the main thread blocks these for a moment, they must not go to this thread.
            signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
        while not stop.wait(_REDRAW_SECONDS):
            with contextlib.suppress(OSError):
                self.redraw()


def _send(text: str) -> None:
    # One write, so that the lines of parallel processes never interleave.
    sys.stderr.write(text)
    sys.stderr.flush()


screen = Screen()
