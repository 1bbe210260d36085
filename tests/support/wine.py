"""Run Python for Windows under Wine, with this library, setuptools and packaging on its path."""

import atexit
import functools
import importlib.util
import os
import subprocess
import tempfile
from pathlib import Path

from support.environments import once
from support.needs import missing, need_program
from support.projects import REPOSITORY

_PYTHON = REPOSITORY / ".tools/windows/python.exe"
# Outside the checkout, since it holds a link to the root folder.
_PREFIX = Path.home() / ".cache/cuwheel-tests/wine"
_WINE_VARIABLES = {
    "WINEPREFIX": str(_PREFIX),
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "mscoree,mshtml=",  # Or it would offer to download .NET and a browser.
}
# Wine's WMI is incomplete and it lacks CopyFile2. Python does without what it cannot find.
_SITECUSTOMIZE = """\
import _winapi, os, sys
sys.modules["_wmi"] = None
del _winapi.CopyFile2
if "STANDIN_PROGRAM_FILES" in os.environ:  # Wine sets this one anew for each program.
    os.environ["ProgramFiles(x86)"] = os.environ["STANDIN_PROGRAM_FILES"]
"""


def windows_path(path):
    """The name that a Windows program has for a file of this machine."""
    return "Z:" + str(Path(path).absolute()).replace("/", "\\")


def windows_python(*arguments, cwd, path=(), packages=(), programs=(), check=True, **variables):
    """Run it in `cwd`, with the folders in `path` first on its import path.

    A Path among the arguments gets its Windows name. `packages` are taken from the tests' own
    environment, and `programs` are folders for PATH. With `check`, the run must succeed.
    """
    wine = need_program("wine")
    if not _PYTHON.exists():
        missing("no Python for Windows; run .ci/install-tools")
    _keep_running(wine)
    settings = os.environ | _WINE_VARIABLES
    settings |= {
        "WINEPATH": ";".join(map(windows_path, [_PYTHON.with_name("Library") / "bin", *programs])),
        "PYTHONIOENCODING": "utf-8",
    }
    words = [windows_path(each) if isinstance(each, Path) else str(each) for each in arguments]
    folders = [*path, REPOSITORY / "backend/src", _libraries(*packages)]
    settings["PYTHONPATH"] = ";".join(map(windows_path, folders))
    # Or each start would compile cuwheel, setuptools and PyTorch for this other Python.
    settings["PYTHONPYCACHEPREFIX"] = windows_path(Path(_scratch().name, "bytecode"))
    for name in ("CUDA_PATH", "CUDA_HOME", "CUWHEEL_SYSTEM_DIRS", "PYTHONDONTWRITEBYTECODE"):
        settings.pop(name, None)
    settings |= {name: str(value) for name, value in variables.items()}
    pipes = {"input": "", "capture_output": True, "encoding": "utf-8", "errors": "replace"}
    result = subprocess.run([wine, _PYTHON, *words], cwd=cwd, env=settings, **pipes)
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


@functools.cache
def _scratch():
    """A folder that lasts as long as this process."""
    return tempfile.TemporaryDirectory(prefix="wine-")


@functools.cache
def _libraries(*more):
    """Link the tests' own pure-Python packages, with the metadata that holds their entry points."""
    folder = Path(tempfile.mkdtemp(dir=_scratch().name))
    (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    for name in ("packaging", "setuptools", "_distutils_hack", *more):
        origin = Path(importlib.util.find_spec(name).origin)
        package = origin.parent if origin.stem == "__init__" else origin
        for each in (package, *package.parent.glob(f"{name}-*.dist-info")):
            if not (folder / each.name).exists():
                (folder / each.name).symlink_to(each)
    return folder


def _start(wine, variables):
    """Start Wine's services, which would otherwise hold a program's pipes open for some seconds."""
    nowhere = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    command = [wine, "cmd", "/c", "exit"]
    if subprocess.run(command, env=variables, **nowhere).returncode:  # They were just ending.
        subprocess.run(command, env=variables, check=True, **nowhere)


@functools.cache
def _keep_running(wine):
    """Leave a shell open as long as this process lives, or Wine would restart between programs."""
    variables = os.environ | _WINE_VARIABLES
    _PREFIX.parent.mkdir(parents=True, exist_ok=True)
    once(_PREFIX, lambda _: _start(wine, variables))  # The first start fills the prefix.
    _start(wine, variables)
    nowhere = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    shell = subprocess.Popen([wine, "cmd"], env=variables, stdin=subprocess.PIPE, **nowhere)
    atexit.register(shell.communicate, b"exit\n")
