"""The temporary folder in which every step runs.

It holds links to the project's top-level entries, and under ``.cuwheel/`` links to the toolkit,
Python's headers and so on. Commands therefore hold only relative paths, the same on every machine.
So do the cache keys, ``__FILE__`` in the binaries, and what ccache or distcc get to see.
"""

import os
import re
from pathlib import Path

WORK_DIR = ".cuwheel"


def plain_name(path: str) -> str:
    """A distinct name for the path that nvcc's inner tools neither split nor expand."""
    return re.sub(r"[^\w./-]", lambda found: f"+{ord(found[0]):x}+", path, flags=re.ASCII)


class Stage:
    def __init__(self, folder: Path, root: Path | None) -> None:
        self.folder = folder
        self.root = root
        self._mounts: dict[str, str] = {}
        self._written: set[str] = set()
        (folder / WORK_DIR).mkdir()
        for name in os.listdir(root) if root else ():
            if root and name != WORK_DIR:
                os.symlink(root / name, folder / name)

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def mount(self, name: str, target: str | os.PathLike[str]) -> str:
        """Link ``.cuwheel/<name>`` to a file or folder, once, and return that relative path."""
        mounted = f"{WORK_DIR}/{name}"
        if mounted not in self._mounts:
            self._mounts[mounted] = os.path.abspath(target)
            self.make_room_for(mounted)
            os.symlink(self._mounts[mounted], self.path(mounted))
        return mounted

    def write(self, name: str, content: bytes) -> str:
        """Put a generated file at ``.cuwheel/<name>``, and return that relative path."""
        written = f"{WORK_DIR}/{name}"
        self.make_room_for(written)
        Path(self.path(written)).write_bytes(content)
        self._written.add(written)
        return written

    def make_room_for(self, name: str) -> None:
        os.makedirs(os.path.dirname(self.path(name)), exist_ok=True)
        self._written.add(name)

    def owns(self, name: str) -> bool:
        """Whether the build made this file itself, so that nobody can be editing it."""
        return name in self._written and name not in self._mounts

    def name_of(self, path: str | os.PathLike[str]) -> str:
        """How a command names a path that the user gave, relative to the project's root."""
        text = os.path.normpath(path)
        if self.root is None:
            return text
        if os.path.isabs(text):
            return (
                os.path.relpath(text, self.root) if Path(text).is_relative_to(self.root) else text
            )
        parts = Path(text).parts
        if ups := parts.count(".."):
            above = self.mount(f"up{ups}", self.root.joinpath(*parts[:ups]).resolve())
            return os.path.join(above, *parts[ups:])
        return text

    def with_real_paths(self, text: str) -> str:
        """Spell out the mounted paths in a message or a command."""
        if WORK_DIR not in text or not self._mounts:
            return text
        longest_first = sorted(self._mounts, key=len, reverse=True)
        pattern = rf"(?:{'|'.join(map(re.escape, longest_first))})(?![\w.-])"
        return re.sub(pattern, lambda found: self._mounts[found[0]], text)
