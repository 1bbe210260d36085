"""Find the PyTorch of the environment for which an isolated build was started.

No frontend tells a backend which environment that is, so each is recognised by what it leaves.
"""

import os
import re
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

from cuwheel._torch.installation import PyTorch, first_torch

# Only the environment's own Python knows its .pth files, and whether it sees the system's packages.
_PRINT_TORCH_FOLDER = """\
import importlib.util, os, sys
spec = importlib.util.find_spec("torch")
if spec and spec.origin and sys.implementation.cache_tag == sys.argv[1]:
    sys.stdout.buffer.write(b"\\n" + os.fsencode(os.path.dirname(spec.origin)))
"""
_UV_SYSTEM_LOCK = re.compile(r"uv-[0-9a-f]+\.lock")
_UV_SYNCING_COMMANDS = {"add", "remove", "run", "sync"}


def torch_outside_isolation() -> PyTorch | None:
    """Return the PyTorch that the wheel will be installed beside, if there is one already."""
    for python in _likely_pythons():
        torch = _torch_of(python)
        if torch:
            locked = version_locked_by_uv()
            if locked and torch.version.partition("+")[0] != locked:
                return None  # uv is about to replace it.
            return torch
    return None


def version_locked_by_uv() -> str:
    """Return the version of PyTorch that a running ``uv sync`` will install, if that is certain.

    uv builds the project before it installs any of its dependencies.
    """
    uv = _uv_process()
    if uv is None:
        return ""
    words = os.fsdecode((uv / "cmdline").read_bytes()).split("\0")
    if "pip" in words or _UV_SYNCING_COMMANDS.isdisjoint(words):
        return ""
    for folder in (Path.cwd(), *Path.cwd().parents):  # A workspace has one file, at its top.
        with suppress(OSError, ValueError, KeyError):
            packages = tomllib.loads((folder / "uv.lock").read_text("utf-8-sig"))["package"]
            versions: set[str] = set()
            for package in packages:
                if package["name"] == "torch":
                    versions.add(package["version"].partition("+")[0])
            return versions.pop() if len(versions) == 1 else ""
    return ""


def _likely_pythons() -> list[Path]:
    """List the interpreters that may have started the build, the likeliest first."""
    uv = _uv_process()
    if uv:
        return _pythons_under_uv(uv)
    # pip builds with its own Python, and only hides that environment from the import path.
    # Other frontends make a new environment, whose pyvenv.cfg may name the Python that made it.
    makers = re.findall(r"^command = (.+[/\\][^/\\]+) -m venv ", _own_configuration(), re.M)
    pythons = [Path(python) for python in (sys.executable, *makers)]
    if os.name == "nt":  # There an environment is on PATH, whoever has started the build.
        return pythons + [Path(folder, "python.exe") for folder in os.get_exec_path()]
    return pythons + _active("VIRTUAL_ENV", "CONDA_PREFIX")


def _pythons_under_uv(uv: Path) -> list[Path]:
    """uv overwrites ``VIRTUAL_ENV``, but holds a lock on the environment that it installs into."""
    base = Path(sys.executable).resolve()
    files = _open_files(uv)
    for file in files:
        if file.name == ".lock" and file.with_name("pyvenv.cfg").is_file():
            return [file.parent / "bin/python"]
    if any(_UV_SYSTEM_LOCK.fullmatch(file.name) for file in files):
        return [base]
    # `uv build` and `--target` lock none. An active environment is still on PATH.
    active = []
    for folder in os.get_exec_path():
        if (Path(folder).parent / "pyvenv.cfg").is_file():
            active.append(Path(folder, "python"))
    return [*active, *_active("CONDA_PREFIX"), Path(".venv/bin/python").absolute(), base]


def _active(*variables: str) -> list[Path]:
    """List the Pythons of the environments that these variables name."""
    return [Path(os.environ[name], "bin/python") for name in variables if os.environ.get(name)]


def _own_configuration() -> str:
    file = Path(sys.prefix, "pyvenv.cfg")
    return file.read_text("utf-8", "replace") if file.is_file() else ""


def _uv_process() -> Path | None:
    """Return the folder in ``/proc`` of the uv that made this environment and runs this hook."""
    if not re.search(r"^uv = ", _own_configuration(), re.M):
        return None
    process = Path("/proc", str(os.getppid()))
    with suppress(OSError):
        # The hook may have forked.
        while (process / "cmdline").read_bytes() == Path("/proc/self/cmdline").read_bytes():
            status = (process / "status").read_text("utf-8", "replace")
            process = Path("/proc", re.findall(r"^PPid:\s*(\d+)", status, re.M)[0])
        if (process / "exe").readlink().name == "uv":
            return process
    return None


def _open_files(process: Path) -> list[Path]:
    files = []
    with suppress(OSError):
        for descriptor in (process / "fd").iterdir():
            with suppress(OSError):  # It may have been closed since.
                files.append(descriptor.readlink())
    return files


def _torch_of(python: Path) -> PyTorch | None:
    """Ask an interpreter where its PyTorch is. One of another Python version has none for us."""
    # -E drops the variables with which pip hides its environment.
    command = [str(python), "-E", "-P", "-c", _PRINT_TORCH_FOLDER, sys.implementation.cache_tag]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError:
        return None
    folder = os.fsdecode(done.stdout).rpartition("\n")[2]
    return first_torch([Path(folder)]) if folder else None
