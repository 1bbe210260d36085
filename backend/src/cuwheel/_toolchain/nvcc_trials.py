"""Learn by trial whether nvcc takes options that NVIDIA does not document, and remember it."""

import contextlib
import functools
import hashlib
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from cuwheel._toolchain.probe import ask
from cuwheel._toolchain.toolkit import Toolkit
from cuwheel.errors import ToolchainError

_FOLDER = "nvcc-trials-v1"
_ANSWERS = {b"yes": True, b"no": False}
# Nine tenths of a trial would go into cuda_runtime.h, so the first one defines its include guard.
_QUICKLY = "-D__CUDA_RUNTIME_H__"
_MACHINE_TROUBLE = re.compile(
    r"Killed|due to signal|out of memory|memory exhausted|No space left|Cannot allocate|quota"
    r"|failed:\s*$"  # A refusal gives its reason, and a killed nvcc says nothing.
)


def accepts(toolkit: Toolkit, flags: Sequence[str], host_compiler: str, cache: Path | None) -> bool:
    """Whether nvcc compiles with these flags. The answer is noted in ``cache``, if there is one."""
    programs = [*toolkit.programs, Path(host_compiler)]
    identities = [_identity(program) for program in programs]
    key = hashlib.sha256(repr([*identities, *flags]).encode()).hexdigest()
    return _answer(key, toolkit.nvcc, tuple(flags), host_compiler, cache)


def _identity(program: Path) -> tuple[object, ...]:
    try:
        status = os.stat(program)
    except OSError:
        return (str(program),)
    return os.path.realpath(program), status.st_size, status.st_mtime_ns, status.st_ctime_ns


@functools.cache
def _answer(
    key: str, nvcc: Path, flags: tuple[str, ...], host_compiler: str, cache: Path | None
) -> bool:
    note = cache / _FOLDER / key if cache else None
    if note:
        # A note that is empty or cut short is no answer, so it needs no atomic write.
        with contextlib.suppress(OSError, KeyError):
            return _ANSWERS[note.read_bytes()]
    accepted = _try(nvcc, flags, host_compiler)
    if accepted is None:
        return True  # The real compile then shows what is wrong with this machine.
    if note:
        with contextlib.suppress(OSError):
            note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            note.write_bytes(b"yes" if accepted else b"no")
    return accepted


def _try(nvcc: Path, flags: Sequence[str], host_compiler: str) -> bool | None:
    """Return whether nvcc takes the flags; None if it fails for another reason."""
    if not _failure(nvcc, [_QUICKLY, *flags], host_compiler):
        return True
    # The flags are to blame only if the same compile works without them, and then fails again.
    if _failure(nvcc, [], host_compiler):
        return None
    failure = _failure(nvcc, flags, host_compiler)
    if _MACHINE_TROUBLE.search(failure):
        return None
    return not failure


def _failure(nvcc: Path, flags: Sequence[str], host_compiler: str) -> str:
    """Run all of nvcc's own programs on an empty source. Return the error, if there is one."""
    start = [f"-ccbin={host_compiler}", "-allow-unsupported-compiler", "--objdir-as-tempdir"]
    try:
        with tempfile.TemporaryDirectory(prefix="cuwheel-") as folder:
            Path(folder, "trial.cu").touch()
            ask(nvcc, *start, *flags, "-cuda", "trial.cu", "-o", "trial.ii", folder=folder)
    except (ToolchainError, OSError) as error:
        return str(error)
    return ""
