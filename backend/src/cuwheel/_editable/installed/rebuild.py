"""Run the install's build again, in a process of its own, and one at a time."""

import contextlib
import importlib
import os
import re
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

from . import state
from .state import BUILDING, first_change, is_being_built

PACKAGE_PREFIX = "_cuwheel_editable_"
"""With the project's name after it, the name of an install's copy of this folder."""

_FOLDER = os.path.dirname(__file__)
_PROGRESS_LINE = re.compile(r"\[\d+/\d+\] ")
_FAILURE_HOLDS_SECONDS = 2

# The child starts with no code of the project's on its path, as the hooks expect.
_CALL_THE_HOOK = """\
import ast, importlib, os, site, sys, tomllib
folder, settings, *sites = sys.argv[1:]
for each in sites:
    site.addsitedir(each)
with open("pyproject.toml", "rb") as stream:
    try:
        table = tomllib.load(stream).get("build-system", {})
    except ValueError:
        table = {}  # cuwheel says what is wrong with it.
sys.path[:0] = [os.path.abspath(each) for each in table.get("backend-path", ())]
module, _, inner = table.get("build-backend", "cuwheel.backend").partition(":")
backend = importlib.import_module(module)
if inner:
    for name in inner.split("."):
        backend = getattr(backend, name)
backend.build_editable(folder, ast.literal_eval(settings))
"""


class _Failure:
    """The last failed rebuild, whose error is raised again if an import soon finds no new change.

    pytest retries a failed import for each test file, and would otherwise build each time.
    """

    message = ""
    signatures: object = None
    last_raised = 0.0


def rebuild(recipe: state.Recipe, name: str) -> None:
    """Bring the binaries up to date for the import of ``name``, or raise an ``ImportError``."""
    signatures = _signatures()
    is_recent = time.monotonic() < _Failure.last_raised + _FAILURE_HOLDS_SECONDS
    if not is_recent or signatures != _Failure.signatures:
        _Failure.message = _rebuild_once(recipe, name)
    if _Failure.message:
        _Failure.signatures = signatures
        _Failure.last_raised = time.monotonic()
        raise ImportError(_Failure.message, name=name)
    _show_python_the_new_files(recipe)


@contextlib.contextmanager
def building(root: str) -> Iterator[None]:
    """Hold the project's lock, so that no other process builds it in place at the same time."""
    if is_being_built(root):
        yield
        return
    earlier = os.environ.get(BUILDING)
    with _locked(root):
        os.environ[BUILDING] = f"{earlier}\n{root}" if earlier else root
        try:
            yield
        finally:
            if earlier is None:
                del os.environ[BUILDING]
            else:
                os.environ[BUILDING] = earlier


@contextlib.contextmanager
def _locked(root: str) -> Iterator[None]:
    if sys.platform == "win32":
        import msvcrt

        # A byte far past the end, since Windows lets nobody else read a locked one.
        with open(os.path.join(root, "pyproject.toml"), "rb", buffering=0) as stream:
            stream.seek(2**30)
            while True:
                with contextlib.suppress(PermissionError):
                    msvcrt.locking(stream.fileno(), msvcrt.LK_NBLCK, 1)
                    break
                time.sleep(0.1)
            yield
    else:
        import fcntl

        descriptor = os.open(root, os.O_RDONLY)  # The folder itself, which leaves no file behind.
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # Or a forked child would go on holding it.
            os.close(descriptor)


def _show_python_the_new_files(recipe: state.Recipe) -> None:
    """Have Python list its folders anew.

    A strict install's folder of links is not on ``sys.path`` if it was gone when Python started.
    """
    links = os.path.join(recipe.root, "build", "__editable__")
    for path_file in Path(_FOLDER).parent.glob("__editable__.*.pth"):
        for line in os.fsdecode(path_file.read_bytes()).splitlines():
            if line.startswith(links) and line not in sys.path:
                sys.path.append(line)
    importlib.invalidate_caches()


def _signatures() -> list[state.Signature | None]:
    watched = state.parse_watched(state.read_state())
    return [state.signature_of(path) for path in (*watched.files, *watched.folders)]


def _rebuild_once(recipe: state.Recipe, name: str) -> str:
    """Rebuild, unless another process has just done so. Return the message of a failure."""
    if not os.path.isfile(os.path.join(recipe.root, "pyproject.toml")):
        return f"{name} was installed in place from {recipe.root}, which has no pyproject.toml"
    with building(recipe.root), tempfile.TemporaryDirectory(prefix="cuwheel-") as folder:
        change = first_change().removeprefix(os.path.join(recipe.root, ""))
        if not change:
            return ""
        _show(f"cuwheel: rebuilding {name}, since {change}\n")
        status, output = _run_build(recipe, folder)
        if status == 0:
            _update_install(folder)
            return ""
    for site in recipe.sites:
        if not os.path.isdir(site):
            output += f"\n  The build's requirements lay in {site}, which is gone."
    return (
        f"{name} is out of date, since {change}, and rebuilding it failed:\n\n{output}\n"
        "  If the build lacks a requirement, install the project in place again.\n"
        "  CUWHEEL_REBUILD=0 imports the old binaries."
    )


def _run_build(recipe: state.Recipe, folder: str) -> tuple[int, str]:
    """Have the project's backend write an editable wheel. Return its status and its messages."""
    command = [sys.executable, "-P", "-c", _CALL_THE_HOOK, folder, repr(recipe.settings)]
    process = subprocess.Popen(
        [*command, *recipe.sites],
        cwd=recipe.root,
        env=_variables(recipe),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    messages = []
    with process:
        try:
            for line in process.stdout or ():
                if is_terminal:
                    _show(line)
                if not _PROGRESS_LINE.match(line):
                    messages.append(line)
        except BaseException:
            process.terminate()
            raise
    return process.returncode, "".join(messages)


def _variables(recipe: state.Recipe) -> dict[str, str]:
    """Return today's variables, with those that steer the build as they were at the install."""
    variables = {}
    for name, value in os.environ.items():
        if name == "CUWHEEL_VERBOSE" or not name.startswith("CUWHEEL_"):
            variables[name] = value
    for name, at_install in recipe.variables.items():
        if at_install is None:
            variables.pop(name, None)
        else:
            variables[name] = at_install
    return variables


def _update_install(folder: str) -> None:
    """Install the new wheel's copy of this folder, and delete the binaries that it lacks."""
    old = state.parse_watched(state.read_state())
    (wheel,) = [name for name in os.listdir(folder) if name.endswith(".whl")]
    files = {}
    with zipfile.ZipFile(os.path.join(folder, wheel)) as archive:
        for name in archive.namelist():
            top, _, leaf = name.partition("/")
            if top.startswith(PACKAGE_PREFIX) and leaf:
                files[leaf] = archive.read(name)
    if not files:  # The project has turned `rebuild` off.
        with contextlib.suppress(OSError):
            os.unlink(f"{_FOLDER}.pth")
        return
    new = state.parse_watched(files[state.FILE_NAME])
    if new.files:  # It is empty if the new state has a format that this code cannot read.
        for path in set(old.outputs) - set(new.outputs):
            built_digest, _ = old.files[path]
            if state.digest_of(path) == built_digest:
                os.unlink(path)
    for name, content in files.items():
        state.replace_own_file(name, content)


def _show(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)
