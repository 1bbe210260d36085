"""Run a command in a real terminal, tmux, and read its screen."""

import shlex
import time

from support.needs import need_program
from support.projects import run


class Terminal:
    """One window of a tmux server of its own, which stays open after its command has ended."""

    def __init__(self, socket, command, cwd, env=None, columns=200, rows=12):
        self._tmux = [need_program("tmux"), "-f", "/dev/null", "-S", socket]
        script = f"trap : INT; {shlex.join(map(str, command))}; echo ended with $?; sleep 600"
        window = ["new-session", "-d", "-x", columns, "-y", rows, "-c", cwd, "sh", "-c", script]
        run(*self._tmux, *window, env={"CI": None, "TMUX": None} | (env or {}))

    def text(self):
        """All that a user could scroll to."""
        return run(*self._tmux, "capture-pane", "-p", "-J", "-S", "-").stdout.rstrip()

    def wait_for(self, pattern):
        deadline = time.monotonic() + 180
        while True:
            text = self.text()
            if pattern.search(text):
                return text
            assert "ended with" not in text, text
            assert time.monotonic() < deadline, text
            time.sleep(0.1)

    def press(self, key):
        run(*self._tmux, "send-keys", key)

    def close(self):
        run(*self._tmux, "kill-server")
