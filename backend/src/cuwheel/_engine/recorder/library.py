"""Build the library that watches programs, and put it into them."""

import os
import platform
import re
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from cuwheel._engine.store import Store, digest_of

LOG_VARIABLE = "_CUWHEEL_LOG"

_SOURCE = Path(__file__).with_name("preload.c")
# In an older glibc, LD_AUDIT slows every call between libraries, and breaks some on Arm.
_FIRST_GLIBC_TO_AUDIT = (2, 35)
_SPARE_TLS = "glibc.rtld.optional_static_tls"
_SPARE_TLS_BYTES = 2**16


class RecorderLibrary:
    """preload.c, compiled when a step first misses, and then kept in the cache."""

    def __init__(self, store: Store, c_compilers: Sequence[str]) -> None:
        self._store = store
        self._c_compilers = c_compilers
        self._lock = threading.Lock()
        self._tried = False
        self._descriptor: int | None = None

    @property
    def path(self) -> str:
        """Where programs find it."""
        return f"/proc/{os.getpid()}/fd/{self._descriptor}"

    def variables(self, log: str, environment: Mapping[str, str]) -> dict[str, str] | None:
        """Return the variables that make a program write to ``log``; None if nothing can."""
        with self._lock:
            if not self._tried:
                self._tried = True
                self._load()
        if self._descriptor is None:
            return None
        variables = {LOG_VARIABLE: log}
        variables["LD_PRELOAD"] = self._appended_to(environment.get("LD_PRELOAD"))
        if _can_audit():
            variables["LD_AUDIT"] = self._appended_to(environment.get("LD_AUDIT"))
            variables["GLIBC_TUNABLES"] = _with_spare_tls(environment.get("GLIBC_TUNABLES", ""))
        return variables

    def close(self) -> None:
        """Free the library."""
        if self._descriptor is not None:
            os.close(self._descriptor)

    def _appended_to(self, libraries: str | None) -> str:
        # After the user's own, since a sanitizer's runtime insists on being first.
        return f"{libraries}:{self.path}" if libraries else self.path

    def _load(self) -> None:
        system = f"{os.uname().machine} {platform.libc_ver()}"
        name = f"recorder/{digest_of(_SOURCE.read_bytes() + system.encode())}"
        code: bytes | memoryview | None = self._store.read(name)
        if code is None:
            code = self._compile()
            if code:
                self._store.write(name, code)
        self._store.mark_used(name)
        if code:
            self._descriptor = _nameless_file()
            os.write(self._descriptor, code)

    def _compile(self) -> bytes | None:
        with tempfile.TemporaryDirectory(prefix="cuwheel-") as folder:
            output = Path(folder, "recorder.so")
            for compiler in self._c_compilers:
                command = [compiler, "-x", "c", "-shared", "-fPIC", str(_SOURCE), "-ldl", "-o"]
                done = subprocess.run([*command, output], capture_output=True, check=False)
                if done.returncode == 0:
                    return output.read_bytes()
        return None


def _nameless_file() -> int:
    """Open a file in memory, since a temporary folder may forbid running code."""
    if hasattr(os, "memfd_create"):  # Not in conda's or uv's Pythons, built for an old glibc.
        return os.memfd_create("cuwheel-recorder")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _with_spare_tls(tunables: str) -> str:
    """Add room for the thread-local data of a program's libraries, such as jemalloc's 2.6 kB.

    With an auditor, the loader fixes that room before it has seen them (glibc's bug 31991).
    """
    given = [int(size) for size in re.findall(rf"{re.escape(_SPARE_TLS)}=(\d+)", tunables)]
    ours = f"{_SPARE_TLS}={max([_SPARE_TLS_BYTES, *given])}"
    return f"{tunables}:{ours}" if tunables else ours


def _can_audit() -> bool:
    name, version = platform.libc_ver()
    if name != "glibc":
        return False
    major_and_minor = tuple(int(number) for number in version.split(".")[:2])
    return major_and_minor >= _FIRST_GLIBC_TO_AUDIT
