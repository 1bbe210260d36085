"""Run a build frontend, and show what cuwheel's hooks say below it."""

import os
import subprocess
from collections.abc import Mapping, Sequence

from cuwheel._console import records
from cuwheel._console.messages import is_verbose, say
from cuwheel._console.screen import screen


def relay_setting() -> str:
    """Return the ``KEY=VALUE`` that the frontend must pass to the hooks."""
    return f"{records.SETTING}={records.TERMINAL if screen.is_live else records.LOG}"


def relay(command: Sequence[str | os.PathLike[str]], variables: Mapping[str, str]) -> int:
    """Run the frontend, and return its exit status. Its chatter shows if it fails."""
    listener = _Listener()
    with (
        screen.showing(listener.live_lines),
        subprocess.Popen(
            command,
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="backslashreplace",
        ) as process,
    ):
        try:
            for line in process.stdout or ():
                listener.hear(line.removesuffix("\n"))
        except BaseException:
            process.terminate()
            raise
    listener.finish(has_failed=process.returncode != 0)
    return process.returncode


class _Listener:
    """Sorts the lines of the frontend's pipe."""

    def __init__(self) -> None:
        self._live: list[str] = []
        self._chatter: list[str] = []
        self._error: list[str] = []
        self._has_records = False

    def live_lines(self) -> list[str]:
        """Return the hook's live lines."""
        return self._live

    def hear(self, line: str) -> None:
        """Show a line, or hold it back."""
        theirs, kind, text = records.decoded(line)
        if theirs or kind is None:
            if is_verbose():
                say(theirs)
            elif not self._error:  # After our own error, the frontend only says that we failed.
                self._chatter.append(theirs)
        if kind is None:
            return
        self._has_records = True
        if kind is records.Kind.LIVE_LINES:
            self._live = text.split(records.LINE_BREAK) if text else []
        elif kind is records.Kind.ERROR:
            self._error.append(text)
        else:
            say(text)

    def finish(self, has_failed: bool) -> None:
        """Show what was held back, if it may matter. The error comes last, where people look."""
        # The project may have pinned an earlier cuwheel, whose warnings are among the chatter.
        if has_failed or not self._has_records:
            for line in (*self._chatter, *self._error):
                say(line)
