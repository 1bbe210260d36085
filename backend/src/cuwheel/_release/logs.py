"""A log for each piece of a release, which its errors name."""

import shlex
import shutil
import subprocess
import tempfile
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from cuwheel._console.credentials import without_credentials
from cuwheel._console.messages import chatter
from cuwheel._console.progress import working
from cuwheel.errors import CuwheelError

_LINES_SHOWN = 20
_NAMED = ".named"
"""This file says that an error has named one of the logs beside it."""


class Log:
    """The output of the programs that worked on one thing, such as ``cp312-aarch64-cu13``."""

    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self.path = folder / f"{name}.log"

    def write(self, text: str) -> None:
        """Add some lines, without the credentials in them."""
        with self.path.open("a", encoding="utf-8", errors="backslashreplace") as stream:
            stream.write(f"{without_credentials(text.rstrip())}\n")

    def run(
        self,
        what: str,
        command: Sequence[str | Path],
        variables: Mapping[str, str] | None = None,
        folder: str | Path | None = None,
        hint: str = "",
    ) -> str:
        """Run a program and return its output. If it fails, the error has the last lines."""
        self.write(f"$ {shlex.join(map(str, command))}")
        # Not a pipe, which a program's background job would hold open.
        with tempfile.TemporaryFile() as printed, working(f"{self.name}: {what}"):
            try:
                status = subprocess.call(
                    command,
                    cwd=folder,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=printed,
                    stderr=printed,
                )
            except OSError as error:
                raise CuwheelError(f"{what} does not start: {error}", hint) from None
            printed.seek(0)
            output = without_credentials(printed.read().decode(errors="backslashreplace"))
        if output:
            self.write(output)
            chatter(textwrap.indent(output, f"{self.name}: "))
        if status:
            ending = f"was ended by signal {-status}" if status < 0 else "failed"
            last_lines = output.splitlines()[-_LINES_SHOWN:]
            if last_lines:
                ending += ":\n  " + "\n  ".join(last_lines)
            raise CuwheelError(f"{what} {ending}", hint)
        return output

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Put this log's name before an error's message, and its path after it."""
        try:
            yield
        except CuwheelError as error:
            self.write(f"cuwheel: error: {error}")
            self.path.with_name(_NAMED).touch()
            message = f"{self.name}: {error.message}\nlog: {self.path}"
            raise type(error)(message, error.hint) from None


@contextmanager
def log_folder() -> Iterator[Path]:
    """Yield a temporary folder for the logs, which stays if an error has named one of them."""
    folder = Path(tempfile.mkdtemp(prefix="cuwheel-logs-"))
    keep = False
    try:
        yield folder
    except CuwheelError:
        keep = (folder / _NAMED).exists()
        raise
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)
