"""Run the ``generate`` commands.

They may read anything, so they run in every build. The steps that use their output are cached by
its content.
"""

import os
import platform
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from cuwheel._bindings.placeholders import GENERATED, with_site_folders
from cuwheel._console.progress import working
from cuwheel._settings.tables import TOP
from cuwheel._toolchain.file_dates import clear_dates
from cuwheel._toolchain.python import Python
from cuwheel._toolchain.toolchain import MACHINE_VARIABLE
from cuwheel.errors import ProjectError

PYTHON = "{python}"

_KEY = f"{TOP}.generate"
_LINES_SHOWN = 20


@contextmanager
def generated(
    commands: Sequence[Sequence[str]],
    root: Path,
    python: Python,
    major: int,
    environment: Mapping[str, str],
) -> Iterator[tuple[str, str]]:
    """Run the commands in a project's root. Yield the folder that they filled, and their output."""
    defaults = {"PYTHONHASHSEED": "0", MACHINE_VARIABLE: platform.machine()}
    # Python takes bytecode for fresh if its source has the old size and date, to the second.
    variables = {**defaults, **environment, "PYTHONDONTWRITEBYTECODE": "1"}
    with tempfile.TemporaryDirectory(prefix="cuwheel-generated-") as folder:

        def filled(word: str) -> str:
            word = word.replace(GENERATED, folder)
            word = word.replace(PYTHON, python.with_packages or python.executable)
            return with_site_folders(word, python, major, _KEY)

        outputs = []
        for command in commands:
            words = [filled(word) for word in command]
            shown = " ".join(command)
            with working(f"generating: {shown}"):
                outputs.append(_run(words, shown, root, variables))
        clear_dates(Path(folder))
        yield folder, "".join(outputs).rstrip()


def _run(words: list[str], shown: str, root: Path, variables: dict[str, str]) -> str:
    try:
        done = subprocess.run(
            words,
            cwd=root,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        hint = f'no shell runs it, so list each word by itself, as in ["{PYTHON}", "gen.py"]'
        if os.path.isfile(root / words[0]):
            hint = (
                f'put what runs it first, as in ["{PYTHON}", "gen.py"]; by itself it needs a ./, '
                "the right to run, and a #! line that does not end in CRLF"
            )
        raise ProjectError(f"{_KEY}: `{shown}` cannot start: {error.strerror}", hint) from None
    if done.returncode:
        output = "".join(f"\n  {line}" for line in done.stdout.splitlines()[-_LINES_SHOWN:])
        raise ProjectError(f"{_KEY}: `{shown}` failed with status {done.returncode}{output}")
    return done.stdout
