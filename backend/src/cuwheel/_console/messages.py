"""Messages for the person who is watching."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence

from cuwheel._console.credentials import without_credentials

given_warnings: list[str] = []
"""All that this process has warned of, for a hook to hand on to the release that calls it."""


def say(text: str) -> None:
    """Print a line on standard error, without the credentials of any address in it."""
    # One write, so that lines from parallel steps never interleave.
    sys.stderr.write(f"{without_credentials(text)}\n")
    sys.stderr.flush()


def warn(text: str) -> None:
    """Print a warning."""
    given_warnings.append(without_credentials(text))
    say(f"cuwheel: warning: {text}")


def relay(command: Sequence[str | os.PathLike[str]], variables: Mapping[str, str]) -> int:
    """Run a program, say each line that it prints, and return its exit status."""
    with subprocess.Popen(
        command,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="backslashreplace",
    ) as process:
        try:
            for line in process.stdout or ():
                say(line.removesuffix("\n"))
        except BaseException:
            process.terminate()
            raise
    return process.returncode
