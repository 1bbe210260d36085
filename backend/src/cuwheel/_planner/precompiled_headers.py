"""Have gcc read PyTorch's headers once for the many C++ files that start with the same ones.

A precompiled header takes 600 MB and as long as two compiles. So it is no step, and is never
cached: the first compile makes it if enough others still wait, and the last one deletes it. Those
that start in between do without. Their objects are the same either way.
"""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from cuwheel._engine.recorder.log import Observations
from cuwheel._engine.runner import Runner
from cuwheel._engine.stage import Stage
from cuwheel._engine.step import Report, Step
from cuwheel._planner.compile import user_flags
from cuwheel._planner.depfile import headers_in
from cuwheel._planner.target import SourceFile
from cuwheel._planner.tools import Tools
from cuwheel._scan.leading_includes import leading_includes
from cuwheel._settings.model import BuildOptions

_LEAST_WAITING = 5
"""With fewer files left to use it, making one takes longer than it saves."""
_ON_DISK = threading.Semaphore(2)
_HEAVY = re.compile(
    r"torch/(?:extension|script|torch|all|types|python|library|autograd|serialize/tensor)\.h"
    r"|ATen/ATen\.h"
)
# Flags that put other text first or change the search for headers, and those under which the
# object would show that a precompiled header was used, as debug information does.
_RULES_OUT = re.compile(r"-(?:include|imacros|iquote|I-|U|Wp,|Xpreprocessor|g(?!0)|flto)|@")
_ONE_MODULES_OWN = "-DTORCH_EXTENSION_NAME="


class PrecompiledHeaders:
    """Those of one plan."""

    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._headers: dict[tuple[tuple[str, ...], ...], _Header] = {}

    def sped_up(self, step: Step, source: SourceFile, options: BuildOptions) -> Step:
        """Return a C++ file's compile, which may share a header with those that start alike."""
        tools = self._tools
        compiler = tools.toolchain.cxx
        flags = step.command[:-4]  # Without `-c <source> -o <object>`.
        is_plain_gcc = compiler.family == "gcc" and not tools.prefix.words(compiler, nvcc=False)
        given = user_flags(tools, compiler, "CXXFLAGS", options.cxx_flags)
        is_ruled_out = any(_RULES_OUT.match(flag) for flag in given)
        if not is_plain_gcc or tools.toolchain.debug or is_ruled_out:
            return step
        macros = [flag[2:].partition("=")[0] for flag in flags if flag.startswith("-D")]
        folders = [Path(tools.stage.path(folder)) for folder in options.include_dirs]
        names = leading_includes(Path(tools.stage.path(source.name)), folders, macros)
        while names and not _HEAVY.fullmatch(names[-1]):
            names.pop()
        if not names:
            return step
        # gcc itself passes over a precompiled header that mentions a macro which differs.
        flags = tuple(flag for flag in flags if not flag.startswith(_ONE_MODULES_OWN))
        key = flags, tuple(names)
        if key not in self._headers:
            file = f"{tools.stage.tools_temporary}/precompiled-{len(self._headers)}.h"
            self._headers[key] = _Header(tools.stage, file, flags, names)
        header = self._headers[key]

        def perform(ready: Step, runner: Runner) -> Report:
            with header.in_use(runner) as is_there:
                if not is_there:
                    return step.perform(ready, runner)
                # By its full path, or gcc would put ./ before it and it would count as an input.
                command = (*ready.command, "-include", tools.stage.path(header.file))
                log, read = step.perform(replace(ready, command=command), runner)
            runner.seen.add(header.seen)
            return Report(log, [*read, *header.files_read])

        return replace(step, perform=perform, kin=header)


class _Header:
    """Some includes, and the flags to compile them with."""

    def __init__(self, stage: Stage, file: str, flags: Sequence[str], names: Sequence[str]) -> None:
        self.file = file
        self.seen = Observations()
        """What making it has read, and so what each file that uses it depends on."""
        self.files_read: list[str] = []
        self._stage = stage
        self._flags = flags
        self._names = names
        self._lock = threading.Lock()
        self._is_begun = False
        self._is_there = False
        self._holds_room = False
        """Whether it has one of the places in ``_ON_DISK``."""
        self._is_wanted_later = False
        self._users = 0

    @contextmanager
    def in_use(self, runner: Runner) -> Iterator[bool]:
        """Make it if that pays, and yield whether it is there."""
        waiting = runner.usage.kin_waiting
        with self._lock:
            self._users += 1
            self._is_wanted_later = waiting > 0
            must_make = False
            if waiting >= _LEAST_WAITING and not self._is_begun:
                must_make = self._take_room()
        try:
            if must_make:
                self._make(runner.sibling())
            yield self._is_there
        finally:
            with self._lock:
                self._users -= 1
                if not self._users and not self._is_wanted_later:
                    self._delete()

    def _take_room(self) -> bool:
        self._holds_room = _ON_DISK.acquire(blocking=False)
        self._is_begun = self._holds_room
        self._stage.cleanup.callback(self._delete)  # The build may fail before its last user.
        return self._holds_room

    def _make(self, runner: Runner) -> None:
        """Compile it. After a failure, such as a full disk, each file reads the headers itself."""
        path = self._stage.path(self.file)
        Path(path).write_text("".join(f"#include <{name}>\n" for name in self._names))
        outputs = ("-o", f"{self.file}.gch", "-MD", "-MF", f"{self.file}.d")
        status, output = runner.run([*self._flags, "-x", "c++-header", self.file, *outputs])
        if status == 0 and not output:  # A warning belongs into each file's own log.
            self.files_read = headers_in(f"{path}.d")
            self.seen = runner.seen
            self._is_there = True

    def _delete(self) -> None:
        if self._holds_room:
            self._is_there = False
            self._holds_room = False
            Path(self._stage.path(f"{self.file}.gch")).unlink(missing_ok=True)
            _ON_DISK.release()
