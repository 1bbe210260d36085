"""A stage with no links, which Windows lets few users make."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from cuwheel._engine.stage import WORK_DIR, Stage
from cuwheel._engine.store import digest_of


class UnlinkedStage(Stage):
    """Remembers where each name leads, so tools must be given ``path(name)``."""

    def __init__(self, temporary: Path, root: Path, cleanup: contextlib.ExitStack) -> None:
        super().__init__(temporary, None, cleanup)
        self.project_root = root

    def path(self, name: str) -> str:
        """Return the real path of a name."""
        name = Path(name).as_posix()
        for mounted, real in self._mounts.items():
            if f"{name}/".startswith(f"{mounted}/"):
                return os.path.normpath(real + name[len(mounted) :])
        start = self.folder if name.startswith(WORK_DIR) else self.project_root
        return os.path.normpath(start / name)

    def name_of(self, path: str | os.PathLike[str]) -> str:
        """Return a path as it is, with forward slashes."""
        return Path(path).as_posix()

    def as_included(self, name: str) -> str:
        """Return the real path of a name, as an ``#include`` takes it."""
        return Path(self.path(name)).as_posix()

    def including(self, name: str, ending: str) -> str:
        """Write a file with this ending that only includes a name, and return its own name."""
        text = f'#include "{self.as_included(name)}"\n'.encode()
        return self.write(f"included-{digest_of(text)[:12]}{ending}", text)

    def mount(self, name: str, target: str | os.PathLike[str]) -> str:
        """Let ``.cuwheel/<name>`` stand for a file or folder, and return that name."""
        self._mounts[f"{WORK_DIR}/{name}"] = os.path.abspath(target)
        return f"{WORK_DIR}/{name}"

    def folders(self, name: str) -> Iterator[str]:
        """Yield the real folders that together show what a folder of mounts would."""
        yield self.path(name)
        for mounted, real in self._mounts.items():
            inner = mounted.removeprefix(f"{name}/")
            if inner != mounted and Path(real).as_posix().endswith(f"/{inner}"):
                yield str(Path(real).parents[inner.count("/")])
