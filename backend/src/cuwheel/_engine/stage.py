"""The temporary folder in which the steps of one plan run.

It holds links to the project's top-level entries, and under ``.cuwheel/`` links to the toolkit,
Python's headers and so on. Commands therefore hold only relative paths, the same on every machine.
So do the cache keys, ``__FILE__`` in the binaries, and what ccache or distcc get to see.

A *name* is a path as a command spells it: relative to the stage, or absolute.
"""

import contextlib
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

WORK_DIR = ".cuwheel"

_NESTED_FOLDER = ".stage"


@contextlib.contextmanager
def open_stage(root: Path | None = None) -> Iterator["Stage"]:
    """Make a stage that looks like the project at ``root``, or an empty one, for a while."""
    with contextlib.ExitStack() as cleanup:
        temporary = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="cuwheel-"))
        yield Stage(Path(temporary).resolve(), root, cleanup)


class Stage:
    """The working folder of steps. Each name in it has one meaning, or adding it is an error."""

    tools_temporary = f"{WORK_DIR}/tmp"

    def __init__(self, temporary: Path, root: Path | None, cleanup: contextlib.ExitStack) -> None:
        self.root = root
        self.temporary = temporary
        # As deep as the project, so that each `..` has a folder of ours to lead to.
        depth = len(root.parents) if root else 0
        nested = [_NESTED_FOLDER] * depth
        self.folder = temporary.joinpath(*nested)
        self.cleanup = cleanup
        """For whatever must end with the stage, such as a helper process."""
        self._mounts: dict[str, str] = {}
        self._mount_prefixes: tuple[str, ...] = ()
        self._texts: dict[str, bytes] = {}
        self._made_here: set[str] = set()
        self._parents_linked = root is None
        self._lock = threading.Lock()
        (self.folder / self.tools_temporary).mkdir(parents=True)
        if root:
            _link_entries(root, self.folder)

    def path(self, name: str) -> str:
        """Return the path at which this process finds a name."""
        if ".." in name and os.path.normpath(name).startswith(".."):
            self.link_parents()
        return os.path.join(self.folder, name)

    def name_of(self, path: str | os.PathLike[str]) -> str:
        """Return the name of a path that the user gave, which starts at the project's root."""
        name = os.path.normpath(path)
        if self.root is None:
            return name
        if Path(name).is_relative_to(self.root):
            return os.path.relpath(name, self.root)
        # Link `../x` by its name, since `link_parents` misses it if the parent may not be listed.
        above = re.match(r"(?:\.\./)+[^/]+", name)
        if above:
            with contextlib.suppress(OSError):
                os.symlink(self.root / above[0], self.path(above[0]))
        return name

    def as_included(self, name: str) -> str:
        """Return the path by which a file that was written into the stage includes a name."""
        return os.path.join("..", name)

    def link_parents(self) -> None:
        """Make ``..`` show what the project's parent holds, and so on upwards.

        This waits until it is needed, since a parent may have thousands of entries.
        """
        with self._lock:
            if self.root and not self._parents_linked:
                for real, staged in zip(self.root.parents, self.folder.parents, strict=False):
                    with contextlib.suppress(PermissionError):
                        _link_entries(real, staged)
            self._parents_linked = True

    def mount(self, name: str, target: str | os.PathLike[str]) -> str:
        """Link ``.cuwheel/<name>`` to a file or folder, and return that name."""
        mounted = f"{WORK_DIR}/{name}"
        real = os.path.abspath(target)
        if mounted not in self._mounts:
            os.makedirs(os.path.dirname(self.path(mounted)), exist_ok=True)
            os.symlink(real, self.path(mounted))
            self._mounts[mounted] = real
            self._mount_prefixes += (f"{mounted}/",)
        elif self._mounts[mounted] != real:
            raise ValueError(f"{mounted} is {self._mounts[mounted]}, and cannot also be {real}")
        return mounted

    def write(self, name: str, content: bytes) -> str:
        """Put a generated file at ``.cuwheel/<name>``, and return that name."""
        written = f"{WORK_DIR}/{name}"
        if written in self._texts:  # A running step may be reading it.
            if self._texts[written] != content:
                raise ValueError(f"{written} was written before, with other content")
            return written
        self._texts[written] = content
        self.make_room_for(written)
        Path(self.path(written)).write_bytes(content)
        os.utime(self.path(written), (0, 0))  # gcc goes by dates to tell equal headers apart.
        return written

    def borrow(self, name: str, path: str) -> str:
        """Make another stage's output a file of this build at ``.cuwheel/<name>``."""
        borrowed = f"{WORK_DIR}/{name}"
        if not self.owns(borrowed):
            self.make_room_for(borrowed)
            os.symlink(path, self.path(borrowed))
        return borrowed

    def read_text(self, name: str) -> str:
        """Return the text of a file, such as a step's output."""
        return Path(self.path(name)).read_text("utf-8", "replace")

    def make_room_for(self, name: str) -> None:
        """Create the folder of a file that the build is about to make."""
        os.makedirs(os.path.dirname(self.path(name)), exist_ok=True)
        self._made_here.add(name)

    def owns(self, name: str) -> bool:
        """Whether the build made this file itself, so that nobody can be editing it."""
        return name in self._made_here

    def is_in_work_dir(self, name: str) -> bool:
        """Whether a name lies where steps write, and not in the project or behind a mount."""
        if not name.startswith(WORK_DIR) or f"{name}/".startswith(self._mount_prefixes):
            return False
        folder = f"{os.path.normpath(name)}/"  # `..` may lead out, or into a mount.
        return folder.startswith(f"{WORK_DIR}/") and not folder.startswith(self._mount_prefixes)

    def with_real_paths(self, text: str) -> str:
        """Replace the mounted names in a message or a command with the paths they lead to."""
        text = text.replace(f"{self.folder}/", "").replace(f"{WORK_DIR}/../", "")
        if WORK_DIR not in text or not self._mounts:
            return text
        longest_first = sorted(self._mounts, key=len, reverse=True)
        any_mount = "|".join(re.escape(name) for name in longest_first)
        pattern = rf"(?:{any_mount})(?![\w.-])"
        return re.sub(pattern, lambda found: self._mounts[found[0]], text)


def _link_entries(real: Path, staged: Path) -> None:
    for name in os.listdir(real):
        with contextlib.suppress(FileExistsError):
            os.symlink(f"{real}/{name}", f"{staged}/{name}")
