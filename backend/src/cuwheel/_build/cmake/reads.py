"""Learn what CMake itself has read of a project, which neither ninja nor CMake's API lists."""

import glob
import itertools
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from cuwheel._scan import source_rule

_READS_A_FILE = re.compile(r"READ|STRINGS|SIZE|MD5|SHA\w+|COPY_FILE")
_COMMANDS = ("file", "include", "if", "elseif", "execute_process")
_CODE_ENDINGS = (*source_rule.SOURCE_SUFFIXES, *source_rule.HEADER_SUFFIXES)


@dataclass
class CMakeReads:
    """What a core's install depends on, by absolute paths."""

    root: Path
    files: set[str] = field(default_factory=set)
    absent: set[str] = field(default_factory=set)
    """The files that it has looked for in vain."""
    folders: set[str] = field(default_factory=set)
    """The folders that it copies or globs, in which any new file may count."""

    @property
    def own_files(self) -> set[Path]:
        """The project's files, by paths that start at its root."""
        paths = [Path(name) for name in self.files if os.path.isfile(name)]
        return {path.relative_to(self.root) for path in paths if path.is_relative_to(self.root)}

    def add_trace(self, trace: Path, source: Path) -> None:
        """Add what the commands in a ``--trace-expand`` name."""
        with trace.open(encoding="utf-8", errors="surrogateescape") as lines:
            for line in lines:
                call = json.loads(line)
                command = call.get("cmd", "").lower()
                if command in _COMMANDS and call["args"]:
                    starts = (os.path.dirname(call["file"]), str(source))
                    words = ";".join(call["args"]).split(";")  # An argument may be a list.
                    self._add_call(command, words, starts)

    def add_copied(self, path: str | Path) -> None:
        """Add a file that is installed or copied, or a folder with all that it holds."""
        if not Path(path).is_relative_to(self.root):
            return
        if os.path.isfile(path):
            self.files.add(str(path))
        elif os.path.isdir(path):
            self.folders.add(str(path))
            for file in source_rule.files_below(Path(path)):
                self.files.add(str(file))
                self.folders.update(str(each) for each in file.parents if each.is_relative_to(path))
        else:
            self.absent.add(str(path))

    def _add_call(self, command: str, words: list[str], starts: tuple[str, ...]) -> None:
        action = words[0] if command == "file" else ""
        if command in ("if", "elseif"):
            asked = [path for word, path in itertools.pairwise(words) if word == "EXISTS"]
            self.absent.update(self._own(asked, starts, exist=False))
        elif command == "include" and "OPTIONAL" in words:
            self.absent.update(self._own(words[:1], starts, exist=False))
        elif command == "execute_process" or _READS_A_FILE.fullmatch(action):
            named = words[1:2] if action else words
            for path in self._own(named, starts, exist=True):
                if os.path.isfile(path):
                    self.files.add(path)
        elif action in ("COPY", "INSTALL") and "DESTINATION" in words:
            for path in self._own(words[1 : words.index("DESTINATION")], starts, exist=True):
                self.add_copied(path)
        elif action.startswith("GLOB"):
            folders = []
            for pattern in words[2:]:
                # The folders of sources are listed anyway, and only for new sources.
                if glob.has_magic(pattern) and not pattern.endswith(_CODE_ENDINGS):
                    folders.append(os.path.dirname(pattern) or ".")
            self.folders.update(self._own(folders, starts[:1], exist=True))

    def _own(self, words: Iterable[str], starts: tuple[str, ...], exist: bool) -> list[str]:
        """Return the project's paths that the words may mean, of those that exist or do not."""
        paths = []
        for word in words:
            if not word:
                continue
            for start in starts:
                path = os.path.normpath(os.path.join(start, word))
                if Path(path).is_relative_to(self.root) and os.path.exists(path) == exist:
                    paths.append(path)
        return paths
