"""Watch what a project's own code reads: its ``setup.py``, its generators and what they start."""

import contextlib
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

from cuwheel._engine.files import recorder_signature
from cuwheel._engine.recorder.library import LOG_VARIABLE, RecorderLibrary
from cuwheel._engine.recorder.log import read_notes, why_unwatched
from cuwheel._engine.recorder.own_programs import watching_children
from cuwheel._engine.stage import Stage, open_stage
from cuwheel._planner.configured_engine import engine_for
from cuwheel._settings.model import Settings

_CUWHEEL = os.path.join(Path(__file__).parents[1], "")
_CORE = tuple(os.path.join(_CUWHEEL, name) for name in ("_engine", "_planner", "_toolchain"))
_SETUPTOOLS = f"{os.sep}setuptools{os.sep}"
_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")
# Asked only for a version or a library's name. git looks at every file, and ldconfig is static.
_PASSED_OVER = ("git", "ldconfig")


class OwnReads:
    """The paths that this code was seen to use. All but ``opened`` are absolute."""

    def __init__(self) -> None:
        self.files: set[str] = set()
        self.absent: set[str] = set()
        self.listed: set[str] = set()
        self.unharmed: set[str] = set()
        """The files that are now as they were when read, even if they changed before that."""
        self.written: set[str] = set()
        self.opened: set[str] = set()
        """All that this process has opened to read, whichever code asked, and as that named it."""
        self.blind_spot = ""
        """Why the code may have read more than was seen, if it may."""
        self._programs: set[str] = set()
        self._log = ""
        self._is_watching = False

    @contextlib.contextmanager
    def watching(self, settings: Settings) -> Iterator[None]:
        """Watch this process, and by the recorder its children too."""
        with self._recording(settings), self.watching_this_process():
            yield

    @contextlib.contextmanager
    def watching_this_process(self) -> Iterator[None]:
        """Watch by Python's audit events, until the block ends or ``stop`` is called."""
        sys.addaudithook(self._on_event)  # It cannot be removed again, only silenced.
        self._is_watching = True
        try:
            yield
        finally:
            self.stop()

    def stop(self) -> None:
        """Watch this process no longer."""
        self._is_watching = False

    def opened_near(self, root: Path) -> set[Path]:
        """Return the opened files in and near a project, from its root, without any tool's."""
        # A project in a larger repository reads from the folders just above it.
        near = root.parent if len(root.parents) > 2 else root
        installed = [Path(sys.prefix), Path(sys.base_prefix), Path(_CUWHEEL)]
        installed = [folder for folder in installed if folder not in root.parents]
        files = set()
        for name in self.opened:
            path = Path(os.path.normpath(root / _source_of(name)))
            if not path.is_relative_to(near) and ".." not in Path(name).parts:
                continue
            if any(path.is_relative_to(folder) for folder in installed):
                continue
            relative = Path(os.path.relpath(path, root))
            if path.is_file() and not any(_belongs_to_a_tool(part) for part in relative.parts):
                files.add(relative)
        return files

    @contextlib.contextmanager
    def _recording(self, settings: Settings) -> Iterator[None]:
        if sys.platform != "linux":
            yield
            return
        found = [shutil.which(name) for name in ("gcc", "cc", "clang")]
        compilers = [path for path in found if path]
        recorder = RecorderLibrary(engine_for(settings).store, compilers)
        with contextlib.closing(recorder), open_stage() as stage:
            self._log = stage.path(stage.write("log", b""))
            with watching_children(recorder, self._log):
                yield
            self._read_log(stage)

    def _read_log(self, stage: Stage) -> None:
        notes = []
        for note in read_notes([self._log], stage):
            if note.program not in _PASSED_OVER and os.path.basename(note.name) not in _PASSED_OVER:
                notes.append(note)
        for program in sorted(self._programs):
            if not self.blind_spot:
                self.blind_spot = why_unwatched(notes, program, stage) or ""
        for note in notes:
            if not os.path.isabs(note.name):
                continue
            if note.action == "w":  # Written.
                self.written.add(note.name)
            elif note.kind == "-":  # Not there.
                self.absent.add(note.name)
            elif note.kind == "d" and note.action == "l":  # A directory was listed.
                self.listed.add(note.name)
            elif note.kind == "f":  # A regular file.
                self.files.add(note.name)
                with contextlib.suppress(OSError):
                    if recorder_signature(os.stat(note.name)) == note.signature:
                        self.unharmed.add(note.name)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_watching:
            return
        if event == "open":
            path, _, flags = arguments[:3]
            if not isinstance(path, int):  # A number is a descriptor.
                self._on_open(os.fsdecode(path), flags)
        elif event == "os.rename":
            destination = arguments[1]
            self.written.add(os.path.abspath(os.fsdecode(destination)))
        elif event in ("os.listdir", "os.scandir"):
            path = arguments[0]
            if not isinstance(path, int) and _is_own_code(_caller()):
                self.listed.add(os.path.abspath(os.fsdecode(path or ".")))
        elif event == "subprocess.Popen":
            program, _, folder, variables = arguments
            self._on_start(os.fsdecode(program or ""), folder, variables or os.environ)

    def _on_open(self, name: str, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_RDWR):
            self.written.add(os.path.abspath(name))
            return
        self.opened.add(name)
        if _is_own_code(_caller()):
            path = _source_of(os.path.abspath(name))
            if os.path.isfile(path):
                self.files.add(path)
            elif not os.path.exists(path):
                self.absent.add(path)

    def _on_start(self, program: str, folder: Any, variables: Mapping[str, str]) -> None:
        # The engine watches the programs of its steps by itself.
        if os.path.basename(program) in _PASSED_OVER or _caller().startswith(_CORE):
            return
        if self._log and variables.get(LOG_VARIABLE) == self._log:
            if os.sep in program:
                program = os.path.abspath(os.path.join(os.fsdecode(folder or "."), program))
            found = shutil.which(program, path=variables.get("PATH"))
            if found:
                self._programs.add(found)
        elif _is_own_code(_caller()):
            self.blind_spot = f"{program or 'a program'} cannot be watched"


def is_project_file(path: Path) -> bool:
    """Whether a path from the root is the project's, and not of a tool that is installed there."""
    for name in path.parts[:-1]:
        if name.startswith(".") or name.endswith("-packages") or name == "__pycache__":
            return False
    return True


def _belongs_to_a_tool(name: str) -> bool:
    is_hidden = name.startswith(".") and name != ".."
    return is_hidden or name.endswith(("-packages", ".dist-info", ".egg-info"))


def _source_of(path: str) -> str:
    """Return the source of a file of bytecode, and any other file as it is."""
    try:
        return source_from_cache(path)
    except ValueError:
        return path


def _caller() -> str:
    """Return the file of the nearest code on the stack that is not the standard library's."""
    frame: FrameType | None = sys._getframe()  # noqa: SLF001
    while frame:
        file = frame.f_code.co_filename
        is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
        if not (is_standard or file.startswith("<frozen") or file == __file__):
            return file
        frame = frame.f_back
    return _CUWHEEL


def _is_own_code(file: str) -> bool:
    """Whether code is the project's, or a library that it calls, such as Cython or Jinja."""
    return not file.startswith(_CUWHEEL) and _SETUPTOOLS not in file
