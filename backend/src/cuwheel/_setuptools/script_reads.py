"""Learn which files a project's build script reads or imports, since the sdist needs them too."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any


class ScriptReads:
    """The files in and near the project that are opened for reading, until ``stop``."""

    def __init__(self) -> None:
        self._opened: set[str] = set()
        self._watching = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Record for the length of the block, at most."""
        self._watching = True
        sys.addaudithook(self._record)  # It cannot be removed again, only silenced.
        try:
            yield
        finally:
            self.stop()

    def stop(self) -> None:
        """Record no more."""
        self._watching = False

    def files(self, root: Path) -> set[Path]:
        """Return the files, relative to the root, without those of Python and its packages."""
        # A project in a larger repository reads from the folders just above it.
        near = root.parent if len(root.parents) > 2 else root
        installed = [Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[1]]
        files = set()
        for name in self._opened:
            path = Path(os.path.normpath(root / _source_of(name)))
            relative = Path(os.path.relpath(path, root))
            if (
                (path.is_relative_to(near) or ".." in Path(name).parts)
                and not any(path.is_relative_to(f) and f not in root.parents for f in installed)
                and not any(map(_belongs_to_a_tool, relative.parts))
                and path.is_file()
            ):
                files.add(relative)
        return files

    def _record(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._watching and event == "open":
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                self._opened.add(os.fsdecode(path))


def _source_of(name: str) -> str:
    try:
        return source_from_cache(name)
    except ValueError:
        return name


def _belongs_to_a_tool(name: str) -> bool:
    is_hidden = name.startswith(".") and name != ".."
    return is_hidden or name.endswith(("-packages", ".dist-info", ".egg-info"))
